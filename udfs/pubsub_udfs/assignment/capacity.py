"""Load factors as whole numbers of subscribers, and the least one that can be met."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from pubsub_udfs import bits
from pubsub_udfs.arrays import Bits, Flags, Floats, Ints
from pubsub_udfs.assignment import flow


class LoadLimit(NamedTuple):
    """A load factor. If it had to be raised, `stuck` subscribers can use only `bottleneck`."""

    factor: float
    bottleneck: Ints = np.zeros(0, np.int64)
    stuck: int = 0


class Confined(NamedTuple):
    """Distinct sets of eligible leaves, and how many subscribers have each."""

    eligible: Bits
    counts: Ints


def capacities(shares: Floats, rows: int, factor: float) -> Ints:
    """`shares` sum to one. The nudge keeps 0.3 * 10 from rounding down to 2."""
    fair = shares * rows
    most = fair * min(factor, 1e300 / max(rows, 1)) * (1 + 1e-12)
    return np.floor(np.minimum(most, rows)).astype(np.int64)


def raised(shares: Floats, rows: int, bottleneck: Flags, stuck: int) -> LoadLimit:
    """The least load factor at which some leaves together hold `stuck` subscribers."""
    leaves = np.flatnonzero(bottleneck)
    fair = shares[leaves] * rows
    factor = stuck / fair.sum()
    while (held := capacities(shares[leaves], rows, factor)).sum() < stuck:
        factor = ((held + 1) / fair).min()
    return LoadLimit(float(factor), leaves, stuck)


def spare(eligible: Bits, bottleneck: Ints) -> Bits:
    """Take some leaves away from every subscriber that has another."""
    others = eligible & ~_as_set(bottleneck, eligible)
    return np.where(others.any(axis=1, keepdims=True), others, eligible)


def confined(eligible: Bits, leaves: Ints, most: int) -> Confined:
    """The subscribers that may use only the given leaves."""
    inside = eligible[~(eligible & ~_as_set(leaves, eligible)).any(axis=1) & eligible.any(axis=1)]
    return commonest(Confined(inside, np.ones(len(inside), np.int64)), most)


def commonest(sets: Confined, most: int) -> Confined:
    """Merge equal sets, and keep those with the most subscribers for their size."""
    words = sets.eligible.shape[1]
    distinct, at = np.unique(sets.eligible.view(f"V{8 * words}").ravel(), return_inverse=True)
    eligible = distinct.view(np.int64).reshape(-1, words)
    counts = np.bincount(at, sets.counts, len(eligible)).astype(np.int64)
    kept = np.argsort(-counts / bits.sizes(eligible), kind="stable")[:most]
    return Confined(eligible[kept], counts[kept])


def _as_set(leaves: Ints, like: Bits) -> Bits:
    return bits.pack(np.isin(np.arange(64 * like.shape[1]), leaves))


def least_for(sets: Confined, shares: Floats, rows: int, wanted: float) -> LoadLimit:
    """`balance` for some of a table's rows, given as counts. No plan for all has a lower factor."""
    leaves, count, limit = len(shares), len(sets.counts), LoadLimit(wanted)
    source, sink = leaves + count, leaves + count + 1
    group, leaf = np.nonzero(bits.unpack(sets.eligible, leaves))
    tails = np.r_[np.full(count, source), leaves + group, np.arange(leaves)]
    heads = np.r_[leaves + np.arange(count), leaf, np.full(leaves, sink)]
    while True:
        widths = np.r_[sets.counts, sets.counts[group] + 1, capacities(shares, rows, limit.factor)]
        graph = sparse.csr_matrix((widths.astype(np.int32), (tails, heads)), (sink + 1, sink + 1))
        result = maximum_flow(graph, source, sink)
        if result.flow_value == sets.counts.sum():
            return limit
        reached = np.zeros(sink + 1, bool)
        reached[breadth_first_order((graph - result.flow) > 0, source)[0]] = True
        limit = raised(shares, rows, reached[:leaves], int(sets.counts[reached[leaves:-2]].sum()))


def balance(eligible: Bits, shares: Floats, wanted: float) -> tuple[LoadLimit, Ints]:
    """The least load factor from `wanted` up that can be met, and leaves that meet it.

    When the maximum flow falls short, the leaves that it still reaches are full of subscribers
    that can go nowhere else. No plan avoids the factor that holds those, so raise it to that.
    """
    rows, limit = len(eligible), LoadLimit(wanted)
    capacity = capacities(shares, rows, wanted)
    net = _latency_flow(eligible, capacity)
    while not flow.maximise(net):
        reached = net.level != flow.UNREACHED
        stuck = int(capacity[reached].sum() + bits.sizes(net.waiting[None])[0])
        limit = raised(shares, rows, reached, stuck)
        extra = capacities(shares, rows, limit.factor) - capacity
        capacity += extra
        net.room[:] += extra
    return limit, flow.holders(net, rows)


def overloaded(eligible: Bits, shares: Floats, factor: float) -> Ints:
    """The leaves that cannot stay within a load factor."""
    net = _latency_flow(eligible, capacities(shares, len(eligible), factor))
    return np.flatnonzero((not flow.maximise(net)) & (net.level != flow.UNREACHED))


def _latency_flow(eligible: Bits, capacity: Ints) -> flow.Flow:
    counted = np.ones(len(eligible), bool)
    net = flow.make_flow(bits.transpose(eligible, len(capacity)), capacity, counted)
    net.waiting[:] = bits.pack(eligible.any(axis=1))
    return net
