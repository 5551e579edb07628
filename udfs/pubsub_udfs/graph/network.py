"""An undirected graph with costs, as the kernels see it."""

from typing import NamedTuple

import numpy as np

from pubsub_udfs.arrays import Floats, Ints, Small, distinct, offsets, ranges

NONE = -1


class Network(NamedTuple):
    """Each link is an arc in both directions."""

    first: Ints  # vertex v has the arcs first[v]:first[v + 1]
    target: Small  # these are for each arc
    link: Small
    twin: Small  # the arc the other way
    length: Floats
    ends: Small  # these are for each link
    cost: Floats

    @property
    def vertices(self) -> int:
        return len(self.first) - 1


def build(vertices: int, ends: np.ndarray, cost: Floats) -> Network:
    """`ends` has a row for each link."""
    ends, cost = np.array(ends, np.int32, order="C").reshape(-1, 2), np.array(cost, np.float64)
    halves = np.argsort(ends.ravel(), kind="stable")
    arc = np.empty(len(halves), np.int32)
    arc[halves] = np.arange(len(halves))
    first = offsets(np.bincount(ends.ravel(), minlength=vertices))
    link = (halves // 2).astype(np.int32)
    return Network(first, ends.ravel()[halves ^ 1], link, arc[halves ^ 1], cost[link], ends, cost)


class Sets(NamedTuple):
    """Lists of numbers, such as each group's terminals."""

    first: Ints  # set s is items[first[s]:first[s + 1]]
    items: Small

    @property
    def sizes(self) -> Ints:
        return np.diff(self.first)

    @property
    def owners(self) -> Ints:
        """The set that each item is in."""
        return np.repeat(np.arange(len(self.first) - 1), self.sizes)

    def at(self, number: int) -> Small:
        return self.items[self.first[number] : self.first[number + 1]]

    def take(self, numbers: Ints) -> "Sets":
        sizes = self.first[numbers + 1] - self.first[numbers]
        return Sets(offsets(sizes), self.items[ranges(self.first[numbers], sizes)])


def sets(count: int, owner: np.ndarray, item: np.ndarray) -> Sets:
    """From pairs, which may repeat. Each set is sorted."""
    width = int(item.max(initial=0)) + 1
    owner, item = np.divmod(distinct(owner.astype(np.int64) * width + item), width)
    return Sets(offsets(np.bincount(owner, minlength=count)), item.astype(np.int32))
