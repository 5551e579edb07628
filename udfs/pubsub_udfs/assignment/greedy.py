"""Gr and Gr*, from section 3 of Yu, Agarwal and Yang: least enlargement, one row at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pubsub_udfs import bits
from pubsub_udfs.arrays import Bits, Floats, Ints
from pubsub_udfs.assignment.filters import Filters, path_growth, widen
from pubsub_udfs.assignment.model import Demand
from pubsub_udfs.compiled import helper, kernel
from pubsub_udfs.references import by_reference

_SLICE = 50_000


class Greedy(NamedTuple):
    demand: Demand
    filters: Filters
    shares: Floats
    desired: Ints  # capacities at the desired load factor
    most: Ints  # and at the maximum
    load: Ints
    leaf: Ints  # the result


def make_greedy(
    demand: Demand, filters: Filters, shares: Floats, desired: Ints, most: Ints
) -> Greedy:
    load, leaf = np.zeros(len(shares), np.int64), np.full(demand.size, -1)
    return Greedy(demand, filters, shares, desired, most, load, leaf)


def online(state: Greedy, arrivals: Ints) -> Iterator[int]:
    """Gr. Yields the number of rows placed so far, so that the caller can show progress."""
    done = 0
    while done < len(arrivals):
        done += _place_until_full(state, arrivals[done : done + _SLICE])
        yield done


def offline(state: Greedy, arrivals: Ints) -> Iterator[int]:
    """Gr*: fewest candidate leaves first, reordered whenever a leaf fills."""
    eligible = state.demand.eligible[arrivals]
    full = state.load >= state.desired
    choices = bits.sizes(eligible & bits.pack(~full)).astype(np.int16)
    waiting, done = np.arange(len(arrivals)), 0
    while len(waiting):
        order = waiting[np.argsort(choices[waiting], kind="stable")]
        taken = 0
        while taken < len(order) and (full == (state.load >= state.desired)).all():
            taken += _place_until_full(state, arrivals[order[taken : taken + _SLICE]])
            yield done + taken
        done += taken
        waiting = waiting[state.leaf[arrivals[waiting]] < 0]
        for leaf in np.flatnonzero(full != (state.load >= state.desired)).tolist():
            full[leaf] = True
            choices[waiting] -= _may_use(eligible, waiting, leaf)


def _may_use(eligible: Bits, rows: Ints, leaf: int) -> np.ndarray:
    return ((eligible[rows, leaf >> 6] >> (leaf & 63)) & 1).astype(np.int16)


@kernel
def _place_until_full(whole: Greedy, rows: Ints) -> int:
    """Place rows in order, stopping after one that fills a leaf. Return how many were placed."""
    state = by_reference(whole)
    for done, row in enumerate(rows):
        leaf = _cheapest_candidate(state, row, state.desired)
        if leaf < 0:
            leaf = _cheapest_candidate(state, row, state.most)
        if leaf < 0:
            leaf = _least_loaded(state, row)
        for interest in range(state.demand.first[row], state.demand.first[row + 1]):
            widen(state.filters, leaf, state.demand.interests[interest])
        state.leaf[row] = leaf
        state.load[leaf] += 1
        if state.load[leaf] == state.desired[leaf]:
            return done + 1
    return len(rows)


@helper
def _cheapest_candidate(state: Greedy, row: int, capacity: Ints) -> int:
    demand = state.demand
    best, least, least_load = -1, np.inf, np.inf
    for leaf in range(len(capacity)):
        if bits.has(demand.eligible[row], leaf) and state.load[leaf] < capacity[leaf]:
            cost, load = 0.0, state.load[leaf] / state.shares[leaf]
            for interest in range(demand.first[row], demand.first[row + 1]):
                cost += path_growth(state.filters, leaf, demand.interests[interest], least)
            if cost < least or (cost == least and load < least_load):
                best, least, least_load = leaf, cost, load
    return best


@helper
def _least_loaded(state: Greedy, row: int) -> int:
    """The best effort, when even the maximum load factor leaves no candidate."""
    best, least = -1, np.inf
    for leaf in range(len(state.load)):
        if bits.has(state.demand.eligible[row], leaf):
            factor = (state.load[leaf] + 1) / state.shares[leaf]
            if best < 0 or factor < least:
                best, least = leaf, factor
    return best
