"""Passes that tell the driver what its sample does not show."""

from collections.abc import Callable

import numpy as np

from pubsub_udfs import bits
from pubsub_udfs.arrays import Floats, Ints
from pubsub_udfs.assignment import census
from pubsub_udfs.assignment.block import Block
from pubsub_udfs.assignment.box_index import index_rows
from pubsub_udfs.assignment.capacity import spare
from pubsub_udfs.assignment.census import Census
from pubsub_udfs.assignment.coverage import uncovered
from pubsub_udfs.assignment.model import Demand, Tree

# The rows of a block that filters must hold, and the leaves that may hold each.
View = Callable[[Block], Demand]


def sparing(bottleneck: Ints, block: Block) -> Demand:
    """A view in which only the rows that must may use the bottleneck."""
    return block.demand._replace(eligible=spare(block.eligible, bottleneck))


def as_assigned(block: Block) -> Demand:
    """A view of the rows that have a leaf, each able to use only that one."""
    rows = np.flatnonzero(block.leaf >= 0)
    only = bits.singletons(block.leaf[rows], 64 * block.eligible.shape[1])
    return block.demand.take(rows)._replace(eligible=only)


def confined(leaves: Ints, most: int, block: Block) -> Census:
    """The rows that latency keeps among some leaves."""
    return census.take(block.eligible[census.within(block.eligible, leaves)], most)


def strays(view: View, tree: Tree, rects: Floats, most: int, block: Block) -> Demand:
    """Some of the rows that no filter holds."""
    demand = view(block)
    if not demand.size:
        return demand
    return demand.take(uncovered(index_rows(demand, tree.leaves), tree, rects)[:most])
