"""Algorithm 2. Traffic between users is summed through their channels, never as a matrix."""

from typing import NamedTuple

import numpy as np

from pubsub_udfs.arrays import Floats, Ints, Small
from pubsub_udfs.compiled import helper, kernel, wide
from pubsub_udfs.cost_overlay import access
from pubsub_udfs.cost_overlay.model import NOWHERE, Model, Ties, sums
from pubsub_udfs.cost_overlay.paper.packing import admits, seat
from pubsub_udfs.cost_overlay.seating import cheapest_with_room

# Stands for a price of zero, by which the ratios cannot divide.
_FREE = 1e-30


class Clusters(NamedTuple):
    home: Small
    load: Floats
    size: Floats
    sent: Floats  # on each channel at each broker
    heard: Floats  # by how many


def cluster(model: Model, order: Ints) -> Small:
    """`order` is by id."""
    crowd, brokers = model.crowd, len(model.crowd.capacity)
    home, cells = np.full(len(order), NOWHERE, np.int32), (2, len(model.rate), brokers)
    clusters = Clusters(home, *np.zeros((2, brokers)), *np.zeros(cells, np.float32))
    sent = sums(model.by_user.owners, model.by_user.rate, len(order))
    lightest = crowd.traffic[crowd.traffic > 0].min(initial=np.inf)
    audience = model.by_channel.where(model.by_channel.listens)
    for broker in range(brokers):
        price = access.paid(crowd.tariff, crowd.spots, np.full(len(order), broker, np.int32))
        fits = crowd.traffic + lightest <= crowd.capacity[broker]
        price = np.where((home < 0) & fits, np.maximum(price, _FREE), np.inf)
        # No pair with this sender can have a greater ratio.
        most = sent / (price + price.min())
        _seed(model, audience, clusters, broker, price, most, np.argsort(-most, kind="stable"))
    for part in np.array_split(order, len(order) // 50_000 + 1):
        _grow(model, clusters, part)
    return home


@kernel
def _seed(
    model: Model,
    audience: Ties,
    clusters: Clusters,
    broker: int,
    price: Floats,
    most: Floats,
    senders: Ints,
) -> None:
    """Give a broker the pair of users with the most traffic for their two prices to it."""
    crowd, ties = model.crowd, model.by_user
    gets, best, pair = np.zeros(len(price)), 0.0, (0, 0)
    for sender in senders:
        if most[sender] <= best:
            break
        for adding in (True, False):
            for tie in range(ties.first[sender], ties.first[sender + 1]):
                first, stop = audience.first[ties.other[tie]], audience.first[ties.other[tie] + 1]
                for user in audience.other[first : stop if ties.rate[tie] else first]:
                    ratio = gets[user] / (price[sender] + price[user])
                    fits = crowd.traffic[sender] + crowd.traffic[user] <= crowd.capacity[broker]
                    if not adding and ratio > best and fits and user != sender:
                        best, pair = ratio, (sender, wide(user))
                    gets[user] = gets[user] + ties.rate[tie] if adding else 0.0
    if best:
        for user in pair:
            _join(model, clusters, user, broker)


@kernel
def _grow(model: Model, clusters: Clusters, users: Ints) -> None:
    """A user joins where its mean traffic with the members is greatest for the price."""
    crowd, ties, free = model.crowd, model.by_user, np.zeros(len(clusters.load))
    for user in users:
        if clusters.home[user] >= 0:
            continue
        chosen, best = cheapest_with_room(crowd, free, clusters.load, user)[0], 0.0
        for broker in range(len(free)):
            traffic = 0.0
            for tie in range(ties.first[user], ties.first[user + 1]):
                traffic += ties.rate[tie] * clusters.heard[ties.other[tie], broker]
                traffic += ties.listens[tie] * clusters.sent[ties.other[tie], broker]
            if traffic and admits(crowd, clusters.load, user, broker):
                price = max(_FREE, access.price(crowd.tariff, crowd.spots, user, broker))
                if traffic / clusters.size[broker] / price > best:
                    chosen, best = broker, traffic / clusters.size[broker] / price
        if chosen >= 0:
            _join(model, clusters, user, chosen)


@helper
def _join(model: Model, clusters: Clusters, user: int, broker: int) -> None:
    ties = model.by_user
    seat(model.crowd, clusters.home, clusters.load, user, broker)
    clusters.size[broker] += 1
    for tie in range(ties.first[user], ties.first[user + 1]):
        clusters.sent[ties.other[tie], broker] += ties.rate[tie]
        clusters.heard[ties.other[tie], broker] += ties.listens[tie]
