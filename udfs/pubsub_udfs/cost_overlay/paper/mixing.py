"""Steiner-tree mixing: each publisher's tree on each channel votes for its users' brokers."""

from typing import NamedTuple

import numpy as np

from pubsub_udfs import chance
from pubsub_udfs.arrays import Flags, Floats, Ints, Small, runs
from pubsub_udfs.compiled import helper, inlined, kernel
from pubsub_udfs.cost_overlay import access, presence
from pubsub_udfs.cost_overlay.access import Tariff
from pubsub_udfs.cost_overlay.model import NOWHERE, Crowd, Model, Ties, thinned
from pubsub_udfs.cost_overlay.paper.packing import admits, seat
from pubsub_udfs.cost_overlay.presence import Cells
from pubsub_udfs.cost_overlay.seating import cheapest_with_room
from pubsub_udfs.references import by_reference

# A channel with more publishers has trees for a sample of this many, by rate.
PUBLISHERS = 32
_PART_CELLS = 4_000_000


class Part(NamedTuple):
    """Some channels, for one task, with the spot of each tie's user."""

    first: Ints
    other: Small
    rate: Floats
    listens: Flags
    spots: Floats


class _Growth(NamedTuple):
    reach: Floats
    hop: Small
    price: Floats  # of each member at each broker
    away: Floats  # its shortest path to each broker
    gate: Ints  # and the broker that it attaches to for that
    votes: Floats
    inside: Flags  # for each broker
    waiting: Flags  # for each member
    nearest: Ints  # of the tree's brokers


def parts(model: Model) -> list[Part]:
    ties, brokers = model.by_channel, len(model.crowd.capacity)
    found = []
    for run in runs(ties.sizes, max(1, min(_PART_CELLS // brokers, len(ties.other) // 4))):
        some = ties.part(run)
        found.append(Part(*some, model.crowd.spots[some.other]))
    return found


def vote(tariff: Tariff, reach: Floats, hop: Small, part: Part) -> Cells:
    """Phase 1: the traffic between each user and broker, over all of this part's trees."""
    cells, weights = [], []
    for own in map(slice, part.first, part.first[1:]):
        price = access.prices(tariff, part.spots[own])
        votes = _trees(reach, hop, price, thinned(part.rate[own], PUBLISHERS), part.listens[own])
        member, broker = np.nonzero(votes)
        cells.append(part.other[own][member] * np.int64(len(reach)) + broker)
        weights.append(votes[member, broker])
    cell, weight = np.concatenate([np.zeros(0, np.int64), *cells]), np.concatenate([[], *weights])
    return presence.merged([Cells(cell, weight, np.zeros(len(cell), bool))])


@kernel
def draw(crowd: Crowd, votes: Ties, order: Ints, rng: Ints) -> Small:
    """Phase 2: by the votes for brokers with room, or else the cheapest that has some."""
    home, brokers = np.full(len(order), NOWHERE, np.int32), len(crowd.capacity)
    load, free = np.zeros(brokers), np.zeros(brokers)
    for user in order:
        chosen, total = cheapest_with_room(crowd, free, load, user)[0], 0.0
        for at in range(votes.first[user], votes.first[user + 1]):
            if admits(crowd, load, user, votes.other[at]):
                total += votes.rate[at]
                chosen = votes.other[at] if chance.uniform(rng) * total < votes.rate[at] else chosen
        seat(crowd, home, load, user, chosen)
    return home


@kernel
def _trees(reach: Floats, hop: Small, price: Floats, rate: Floats, listens: Flags) -> Floats:
    members, brokers = price.shape
    whole = _Growth(
        reach,
        hop,
        price,
        np.full(price.shape, np.inf),
        np.zeros(price.shape, np.int64),
        np.zeros(price.shape),
        np.zeros(brokers, np.bool_),
        np.zeros(members, np.bool_),
        np.zeros(members, np.int64),
    )
    growth = by_reference(whole)
    for member in range(members):
        if listens[member]:
            _find_paths(growth, member)
    for source in range(members):
        if rate[source]:
            for member in range(members):
                growth.waiting[member] = listens[member] and member != source
            _grow(growth, source, rate[source])
    return whole.votes


@inlined
def _find_paths(growth: _Growth, member: int) -> None:
    away, gate = growth.away[member], growth.gate[member]
    for broker, price in enumerate(growth.price[member]):
        if price <= away[broker]:
            for other in range(len(away)):
                if price + growth.reach[broker, other] < away[other]:
                    away[other], gate[other] = price + growth.reach[broker, other], broker


@inlined
def _grow(growth: _Growth, source: int, rate: float) -> None:
    """Algorithm 3: Prim's over shortest paths, in which a user once attached is its broker."""
    root, least = int(np.argmin(growth.price[source])), np.inf
    for member in range(len(growth.waiting)):
        for broker in range(len(growth.inside) * growth.waiting[member]):
            if growth.price[source, broker] + growth.away[member, broker] < least:
                root, least = broker, growth.price[source, broker] + growth.away[member, broker]
    growth.votes[source, root] += rate
    growth.inside[:], growth.nearest[:] = False, root
    growth.inside[root] = True
    while True:
        # Users nearer than the nearest that needs a new broker change nothing, so go together.
        far, least = -1, np.inf
        for member, near in enumerate(growth.nearest):
            new = growth.waiting[member] and not growth.inside[growth.gate[member, near]]
            if new and growth.away[member, near] < least:
                far, least = member, growth.away[member, near]
        for member, near in enumerate(growth.nearest):
            if growth.waiting[member] and (growth.away[member, near] < least or member == far):
                growth.votes[member, growth.gate[member, near]] += rate
                growth.waiting[member] = False
        if far < 0:
            return
        _extend(growth, growth.nearest[far], growth.gate[far, growth.nearest[far]])


@helper
def _extend(growth: _Growth, here: int, end: int) -> None:
    while here != end:
        here = growth.hop[here, end]
        growth.inside[here] = True
        for member, near in enumerate(growth.nearest):
            if growth.waiting[member] and growth.away[member, here] < growth.away[member, near]:
                growth.nearest[member] = here
