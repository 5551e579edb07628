"""Passes that tell the driver what its sample does not show."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pubsub_udfs import bits
from pubsub_udfs.arrays import Bits, Floats, Ints
from pubsub_udfs.assignment import census
from pubsub_udfs.assignment.block import Block
from pubsub_udfs.assignment.box_index import index_rows
from pubsub_udfs.assignment.capacity import spare
from pubsub_udfs.assignment.census import Census
from pubsub_udfs.assignment.coverage import leaf_covers
from pubsub_udfs.assignment.model import Demand, Tree

# The rows of a block that filters must hold, and the leaves that may hold each.
View = Callable[[Block], Demand]


class Findings(NamedTuple):
    first: Ints  # these three are the `strays`
    interests: Floats
    eligible: Bits
    sets: Bits  # and these two the `covers`
    counts: Ints

    @property
    def strays(self) -> Demand:
        """Some of the rows that no filter holds."""
        return Demand(self.first, self.interests, self.eligible)

    @property
    def covers(self) -> Census:
        """The others, by the leaves that hold them."""
        return Census(self.sets, self.counts)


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


def check(view: View, tree: Tree, rects: Floats, strays: int, sets: int, block: Block) -> Findings:
    demand = view(block)
    covering = demand.eligible
    if demand.size:
        cover = leaf_covers(index_rows(demand, tree.leaves), tree, rects)
        covering = bits.transpose(cover, demand.size)
    missed = demand.take(np.flatnonzero(~covering.any(axis=1))[:strays])
    return Findings(*missed, *census.take(covering, sets))
