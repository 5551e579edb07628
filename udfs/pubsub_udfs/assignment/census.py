"""Subscribers counted by the set of leaves open to them, which is all that loads depend on.

A census may leave out rare sets to stay small. What it shows to be overloaded then still is.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components, maximum_flow

from pubsub_udfs import bits
from pubsub_udfs.arrays import Bits, Flags, Ints
from pubsub_udfs.assignment.capacity import LoadLimit, Quota

# The most arcs in a flow on the driver.
MOST_MEMBERS = 2_000_000


class Census(NamedTuple):
    sets: Bits
    counts: Ints


class Jam(NamedTuple):
    """Leaves that cannot hold all the subscribers that are open to no others."""

    leaves: Ints
    stuck: int


def take(sets: Bits, most: int) -> Census:
    sets = sets[sets.any(axis=1)]
    merged = _merged(Census(sets, np.ones(len(sets), np.int64)))
    return Census(merged.sets[:most], merged.counts[:most])


def within(sets: Bits, leaves: Ints) -> Flags:
    outside = sets & ~bits.from_members(leaves, sets.shape[1])
    return (bits.sizes(sets) > 0) & (bits.sizes(outside) == 0)


def combine(parts: list[Census]) -> Census:
    merged = _merged(Census(*map(np.concatenate, zip(*parts, strict=True))))
    kept = np.cumsum(bits.sizes(merged.sets)) <= MOST_MEMBERS
    return Census(merged.sets[kept], merged.counts[kept])


def equal_runs(sets: Bits) -> tuple[Ints, Ints]:
    """An order that brings equal rows together, and where in it each run starts."""
    order = np.lexsort(sets.T)
    changes = (sets[order[1:]] != sets[order[:-1]]).any(axis=1)
    return order, np.flatnonzero(np.r_[True, changes][: len(sets)])


def _merged(census: Census) -> Census:
    """Distinct sets, starting with those that have the most subscribers for their size."""
    order, starts = equal_runs(census.sets)
    sets, counts = census.sets[order[starts]], np.add.reduceat(census.counts[order], starts)
    order = np.argsort(-counts / bits.sizes(sets), kind="stable")
    return Census(sets[order], counts[order])


def jams(census: Census, capacity: Ints) -> list[Jam]:
    """The separate pieces of a minimum cut; none if everybody fits."""
    leaves, count = len(capacity), len(census.counts)
    source, sink = leaves + count, leaves + count + 1
    group, leaf = np.nonzero(bits.unpack(census.sets, leaves))
    tails = np.r_[np.full(count, source), leaves + group, np.arange(leaves)]
    heads = np.r_[leaves + np.arange(count), leaf, np.full(leaves, sink)]
    widths = np.r_[census.counts, census.counts[group] + 1, capacity].astype(np.int32)
    graph = sparse.csr_matrix((widths, (tails, heads)), (sink + 1, sink + 1))
    residual = (graph - maximum_flow(graph, source, sink).flow) > 0
    reached = np.sort(breadth_first_order(residual, source)[0])[:-1]
    pieces, piece = connected_components(graph[reached][:, reached], directed=False)
    members = [reached[piece == number] for number in range(pieces)]
    return [Jam(m[m < leaves], int(census.counts[m[m >= leaves] - leaves].sum())) for m in members]


def least_factor(census: Census, quota: Quota, wanted: float) -> LoadLimit:
    """The least load factor from `wanted` up at which nothing jams."""
    limit = LoadLimit(wanted)
    while limit.possible and (found := jams(census, quota.capacities(limit.factor))):
        limits = [quota.raised(limit, jam.leaves, jam.stuck) for jam in found]
        limit = max(limits, key=lambda limit: (not limit.possible, limit.factor))
    return limit
