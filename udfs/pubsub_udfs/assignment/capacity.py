"""Load factors as whole numbers of subscribers, and the least one that can be met."""

from typing import NamedTuple

import numpy as np

from pubsub_udfs import bits
from pubsub_udfs.arrays import Bits, Floats, Ints
from pubsub_udfs.assignment import flow


class LoadLimit(NamedTuple):
    """A load factor. If it had to be raised, `stuck` subscribers can use only `bottleneck`."""

    factor: float
    bottleneck: Ints = np.zeros(0, np.int64)
    stuck: int = 0


def capacities(shares: Floats, rows: int, factor: float) -> Ints:
    """`shares` sum to one. The nudge keeps 0.3 * 10 from rounding down to 2."""
    fair = shares * rows
    most = fair * min(factor, 1e300 / max(rows, 1)) * (1 + 1e-12)
    return np.floor(np.minimum(most, rows)).astype(np.int64)


def raised(shares: Floats, rows: int, leaves: Ints, stuck: int) -> LoadLimit:
    """The least load factor at which some leaves together hold `stuck` subscribers."""
    fair = shares[leaves] * rows
    factor = stuck / fair.sum()
    while (held := capacities(shares[leaves], rows, factor)).sum() < stuck:
        factor = ((held + 1) / fair).min()
    return LoadLimit(float(factor), leaves, stuck)


def spare(eligible: Bits, bottleneck: Ints) -> Bits:
    """Take some leaves away from every subscriber that has another."""
    others = eligible & ~bits.from_members(bottleneck, eligible.shape[1])
    return np.where(others.any(axis=1, keepdims=True), others, eligible)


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
        limit = raised(shares, rows, np.flatnonzero(reached), stuck)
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
