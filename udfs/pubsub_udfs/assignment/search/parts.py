"""Cutting a plan into parts that can be searched side by side.

A part is some of the publisher's subtrees, with the rows that their leaves hold. Parts share
no broker and no row, so improvements to each add up. A move in a small part is also cheaper.
"""

from typing import NamedTuple

import numpy as np

from pubsub_udfs import bits
from pubsub_udfs.arrays import Floats, Ints
from pubsub_udfs.assignment import flow
from pubsub_udfs.assignment.box_index import index_rows
from pubsub_udfs.assignment.filters import make_filters
from pubsub_udfs.assignment.model import Tree, make_tree
from pubsub_udfs.assignment.search.state import State, make_state

_AFFINITY_ROWS = 2_000


class Part(NamedTuple):
    state: State
    slots: Ints  # the positions of its slots, leaves and rows in the whole plan
    leaves: Ints
    rows: Ints

    def write(self, rects: Floats, leaf: Ints) -> None:
        rects[self.slots] = self.state.filters.rects
        leaf[self.rows] = self.leaves[flow.holders(self.state.flow, len(self.rows))]


def split(state: State, leaf: Ints, count: int, rng: np.random.Generator) -> list[Ints]:
    """Up to `count` groups of brokers with about as many leaves each.

    Half the time, subtrees that could trade rows stay together; else they mix at random.
    """
    tree = state.filters.tree
    top = _tops(tree)
    subtrees, subtree = np.unique(top, return_inverse=True)
    leaves = np.bincount(subtree[: tree.leaves], minlength=len(subtrees))
    order = rng.permutation(len(subtrees))
    if count > 1 and rng.random() < 0.5:
        order = _chain(_affinity(state, subtree[leaf], subtree, len(subtrees)), leaves, count, rng)
    group = np.zeros(len(subtrees), np.int64)
    group[order] = (np.cumsum(leaves[order]) - leaves[order]) * count // tree.leaves
    return [np.flatnonzero(group[subtree] == g) for g in np.unique(group)]


def _tops(tree: Tree) -> Ints:
    top = np.arange(len(tree.parent))
    while (climbing := tree.parent[top] >= 0).any():
        top[climbing] = tree.parent[top[climbing]]
    return top


def _affinity(state: State, home: Ints, subtree: Ints, count: int) -> Floats:
    """How many of each subtree's rows another could take as it stands."""
    net, size = state.flow, state.rows.demand.size
    rows = np.arange(0, size, max(1, size // _AFFINITY_ROWS))
    covering = (net.cover[:, rows >> 6] >> (rows & 63)) & 1
    leaf, at = np.nonzero(covering)
    pairs = home[rows[at]] * count + subtree[leaf]
    shared = np.bincount(pairs, 1 / covering.sum(0)[at], count**2).reshape(count, count)
    return np.asarray(shared + shared.T, float)


def _chain(affinity: Floats, leaves: Ints, count: int, rng: np.random.Generator) -> Ints:
    """An order in which each subtree tends to be close to those before it in its group."""
    weight, pull = affinity.sum(axis=1) + 1e-9, np.zeros(len(leaves))
    order, left, taken, group = [], np.ones(len(leaves), bool), 0, 0
    for _ in range(len(leaves)):
        if taken * count // leaves.sum() > group:
            group, pull = group + 1, np.zeros(len(leaves))
        chance = (pull / weight + 0.05) * rng.random(len(leaves))
        order.append(int(np.argmax(np.where(left, chance, -1))))
        left[order[-1]] = False
        pull += affinity[order[-1]]
        taken += leaves[order[-1]]
    return np.array(order)


def extract(state: State, leaf: Ints, brokers: Ints, rng: Ints) -> Part | None:
    """None if the brokers hold no row. `leaf` is each row's in the state."""
    tree, net, size = state.filters.tree, state.flow, state.rows.demand.size
    leaves = brokers[brokers < tree.leaves]
    rows = np.flatnonzero(np.isin(leaf, leaves))
    if not len(rows):
        return None
    demand = state.rows.demand.take(rows)
    eligible = bits.select(demand.eligible, leaves)
    parent = np.where(tree.parent[brokers] < 0, -1, np.searchsorted(brokers, tree.parent[brokers]))
    slots = np.flatnonzero(np.isin(tree.broker_of, brokers))
    own_tree = make_tree(parent, np.diff(tree.first_slot)[brokers], tree.price[brokers])
    home = None
    if len(state.home):  # a row whose home is in another part stays away
        home = np.where(
            np.isin(state.home[rows], leaves), np.searchsorted(leaves, state.home[rows]), -1
        )
    own = make_state(
        index_rows(demand._replace(eligible=eligible), len(leaves)),
        make_filters(own_tree, state.filters.measure, state.filters.rects[slots]),
        net.room[leaves] + bits.sizes(net.held[leaves] & net.counted),
        bits.unpack(net.counted, size)[rows],
        rng,
        home,
    )
    flow.seat(own.flow, np.searchsorted(leaves, leaf[rows]))
    return Part(own, slots, leaves, rows)
