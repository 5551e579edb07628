"""The rows that a search may work on, and small working sets that stand for them."""

import numpy as np

from pubsub_udfs.arrays import Flags, Floats, Ints
from pubsub_udfs.assignment import boxes, model
from pubsub_udfs.assignment.box_index import Rows, index_rows
from pubsub_udfs.assignment.coverage import uncovered
from pubsub_udfs.assignment.model import Demand, Tree

_WITNESSES_PER_LEAF = 3


class Pool:
    """A working set is an even sample, which carries the load, and the witnesses: rows that
    some earlier filters missed. They must be covered, but weigh nothing."""

    def __init__(self, demand: Demand, tree: Tree) -> None:
        self._tree = tree
        self._arrange(demand, np.arange(demand.size), np.zeros(demand.size, bool))
        self.size = demand.size

    def add(self, extra: Demand) -> None:
        """Rows that must be covered, though the others already stand for their load."""
        demand = model.concatenate([self.rows.demand, extra])
        given = np.r_[self._given, np.full(extra.size, -1)]
        self._arrange(demand, given, np.r_[self._witness, np.zeros(extra.size, bool)])

    def as_given(self, values: Ints) -> Ints:
        """From a value for each of `rows` to one for each row first given, in that order."""
        ordered = np.zeros(self.size, np.int64)
        ordered[self._given[self.counted]] = values[self.counted]
        return ordered

    def add_witnesses(self, rects: Floats, rng: np.random.Generator) -> None:
        missed = uncovered(self.rows, self._tree, rects)
        self._witness[rng.permutation(missed)[: _WITNESSES_PER_LEAF * self._tree.leaves]] = True

    def working_set(self, size: int, rng: np.random.Generator) -> tuple[Rows, Flags]:
        """Some rows, and which `size` of them count."""
        if size >= self.size:
            return self.rows, self.counted
        counted = np.zeros(len(self.counted), bool)
        positions = (np.arange(size) + rng.random()) * (self.size / size)
        counted[self._strata[np.minimum(positions.astype(np.int64), self.size - 1)]] = True
        chosen = np.flatnonzero(counted | self._witness)
        return index_rows(self.rows.demand.take(chosen), self._tree.leaves), counted[chosen]

    def _arrange(self, demand: Demand, given: Ints, witness: Flags) -> None:
        order = _along_a_curve(demand)
        self.rows = index_rows(demand.take(order), self._tree.leaves)
        self._given, self._witness = given[order], witness[order]
        self.counted = self._given >= 0
        # Every k-th row of this order is spread evenly over both interests and freedom.
        strata = np.argsort(np.log2(self.rows.choices).astype(np.int8), kind="stable")
        self._strata = strata[self.counted[strata]]


def _along_a_curve(demand: Demand) -> Ints:
    """Z-order, so that the rows inside a rectangle share few words of a bitset.

    Subscribers with more interests come first, which keeps the index's later layers short.
    """
    counts = np.diff(demand.first)
    first = np.zeros((demand.size, demand.interests.shape[1]))
    first[counts > 0] = demand.interests[demand.first[:-1][counts > 0]]
    low, high = boxes.to_bounds(first)
    depth = min(10, 60 // low.shape[1])
    ranks = [(np.searchsorted(np.sort(c), c) << depth) // len(c) for c in (low + high).T]
    code = np.zeros(demand.size, np.int64)
    for bit in reversed(range(depth)):
        for rank in ranks:
            code = code * 2 + ((rank >> bit) & 1)
    return np.lexsort((first.sum(axis=1), code, -counts))
