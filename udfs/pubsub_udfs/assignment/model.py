"""The assignment problem as the kernels see it."""

from typing import NamedTuple

import numpy as np

from pubsub_udfs.arrays import Bits, Floats, Ints, offsets, ranges


class Demand(NamedTuple):
    """Subscribers. Each moves as one, with all of its interests, among its eligible leaves."""

    first: Ints  # subscriber i has interests first[i]:first[i + 1]
    interests: Floats  # boxes, in the coordinates of the measure
    eligible: Bits  # a set of leaves for each subscriber

    @property
    def size(self) -> int:
        return len(self.eligible)

    def take(self, rows: Ints) -> "Demand":
        counts = self.first[rows + 1] - self.first[rows]
        picked = ranges(self.first[rows], counts)
        return Demand(offsets(counts), self.interests[picked], self.eligible[rows])


class Tree(NamedTuple):
    """The brokers below the publisher, leaves first and every broker before its parent.

    A slot is room for one rectangle in a broker's filter.
    """

    leaves: int
    parent: Ints  # -1 under the publisher
    first_slot: Ints  # broker b has slots first_slot[b]:first_slot[b + 1]
    broker_of: Ints  # for each slot
    first_child: Ints  # broker b has children[first_child[b]:first_child[b + 1]]
    children: Ints
    price: Floats  # of traffic into each broker, as a multiple of the mean


def one_interest_each(interests: Floats, eligible: Bits) -> Demand:
    return Demand(np.arange(len(interests) + 1), interests, eligible)


def concatenate(parts: list[Demand]) -> Demand:
    return Demand(
        offsets(np.concatenate([np.diff(part.first) for part in parts])),
        np.concatenate([part.interests for part in parts]),
        np.concatenate([part.eligible for part in parts]),
    )


def make_tree(parent: Ints, max_filters: Ints, price: Floats | None = None) -> Tree:
    child_counts = np.bincount(parent[parent >= 0], minlength=len(parent))
    by_parent = np.argsort(parent, kind="stable")
    return Tree(
        leaves=int((child_counts == 0).sum()),
        parent=parent,
        first_slot=offsets(max_filters),
        broker_of=np.repeat(np.arange(len(parent)), max_filters),
        first_child=offsets(child_counts),
        children=by_parent[parent[by_parent] >= 0],
        price=np.ones(len(parent)) if price is None else price,
    )
