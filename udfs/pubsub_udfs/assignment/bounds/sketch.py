"""Subscribers in a few bytes each, and the layers of brokers that they must all pass through."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pubsub_udfs import bits
from pubsub_udfs.arrays import Bits, Flags, Floats, Ints
from pubsub_udfs.assignment import grid
from pubsub_udfs.assignment.block import Block
from pubsub_udfs.assignment.bounds.regions import smallest_holding
from pubsub_udfs.assignment.grid import Edges
from pubsub_udfs.assignment.model import Tree

_CORNERS_AT_ONCE = 2_000_000


class Sketch(NamedTuple):
    held: np.ndarray  # each row's interest, shrunk to the grid
    region: np.ndarray


class Layer(NamedTuple):
    """Brokers of which none is above another, so that a subscriber's path has at most one."""

    members: Flags  # for each of its regions, smallest first, the brokers in it
    region: Ints  # for each of the sketch's regions; -1 if a path may pass the layer by
    capacity: Floats
    slots: Ints

    def rows(self, sketch: Sketch) -> Iterator[tuple[Ints, Ints]]:
        """Boxes and regions of the rows that must use the layer, a bounded number at a time."""
        chunk = _CORNERS_AT_ONCE >> max(2, sketch.held.shape[1] // 2)
        for start in range(0, len(sketch.region), chunk):
            region = self.region[sketch.region[start : start + chunk]]
            held = sketch.held[start : start + chunk]
            yield held[region >= 0].astype(np.int64), region[region >= 0]


def draw(edges: Edges, regions: Bits, most: int, block: Block) -> Sketch:
    """Up to `most` rows, fewest choices first, each with its first interest."""
    rows = np.flatnonzero((np.diff(block.first) > 0) & block.eligible.any(axis=1))
    region = smallest_holding(regions, block.eligible[rows])
    kept = np.argsort(region, kind="stable")[:most] if len(rows) > most else slice(None)
    held = grid.shrink(edges, block.finest[block.first[rows[kept]]])
    narrow = np.min_scalar_type(-max(map(len, edges)))
    return Sketch(held.astype(narrow), region[kept].astype(np.int16))


def layers(tree: Tree, regions: Bits, capacity: Ints) -> Iterator[Layer]:
    """The leaves, then the brokers of each height above them. Their bounds add up."""
    height = np.zeros(len(tree.parent) + 1, np.int64)  # the last stands for the publisher
    for broker, parent in enumerate(tree.parent):
        height[parent] = max(height[parent], height[broker] + 1)
    region, leaf = np.nonzero(bits.unpack(regions, tree.leaves))
    above = np.arange(tree.leaves)
    for level in range(height[-1]):
        above = np.where(height[above] < level, np.r_[tree.parent, -1][above], above)
        through = height[above] == level
        brokers, position = np.unique(above, return_inverse=True)
        members = np.zeros((len(regions), len(brokers)), bool)
        members[region, position[leaf]] = True
        bound = np.bincount(region, ~through[leaf], len(regions)) == 0
        if bound.any():
            used = members[bound].any(axis=0)
            room = np.bincount(position, capacity)[used]
            slots = np.diff(tree.first_slot)[brokers[used]]
            yield Layer(*_distinct(members[:, used], bound), room, slots)


def _distinct(members: Flags, kept: Flags) -> tuple[Flags, Ints]:
    sized = np.column_stack([members[kept].sum(axis=1), bits.pack(members[kept])])
    _, first, number = np.unique(sized, axis=0, return_index=True, return_inverse=True)
    region = np.full(len(members), -1)
    region[kept] = number.ravel()
    return members[kept][first], region
