"""Algorithm 1, and the paper's yardstick. A user that finds no room is left with `NOWHERE`."""

import numpy as np

from pubsub_udfs import chance
from pubsub_udfs.arrays import Floats, Ints, Small
from pubsub_udfs.compiled import inlined, kernel
from pubsub_udfs.cost_overlay import access
from pubsub_udfs.cost_overlay.model import NOWHERE, Crowd
from pubsub_udfs.cost_overlay.seating import cheapest_with_room


@kernel
def pack(crowd: Crowd, order: Ints) -> Small:
    """Each user in turn takes the cheapest broker with room."""
    home, brokers = np.full(len(order), NOWHERE, np.int32), len(crowd.capacity)
    load, free = np.zeros(brokers), np.zeros(brokers)
    for user in order:
        seat(crowd, home, load, user, cheapest_with_room(crowd, free, load, user)[0])
    return home


@kernel
def at_random(crowd: Crowd, order: Ints, rng: Ints) -> Small:
    """Each takes any that it can reach and that has room."""
    home, load = np.full(len(order), NOWHERE, np.int32), np.zeros(len(crowd.capacity))
    for user in order:
        chosen, seen = NOWHERE, 0
        for broker in range(len(load)):
            if admits(crowd, load, user, broker):
                seen += 1
                chosen = broker if chance.below(rng, seen) == 0 else chosen
        seat(crowd, home, load, user, chosen)
    return home


@inlined
def admits(crowd: Crowd, load: Floats, user: int, broker: int) -> bool:
    if load[broker] + crowd.traffic[user] > crowd.capacity[broker]:
        return False
    return access.price(crowd.tariff, crowd.spots, user, broker) < np.inf


@inlined
def seat(crowd: Crowd, home: Small, load: Floats, user: int, broker: int) -> None:
    if broker >= 0:
        home[user] = broker
        load[broker] += crowd.traffic[user]
