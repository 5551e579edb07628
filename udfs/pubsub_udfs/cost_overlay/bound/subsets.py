"""A small stream's exact cost with each user held at each broker, after Dreyfus and Wagner."""

import numpy as np

from pubsub_udfs.arrays import Floats, Ints
from pubsub_udfs.compiled import helper, inlined


def work(sizes: Ints, brokers: int) -> Floats:
    sizes = np.minimum(sizes, 30)
    return (3.0**sizes / 2 + 2.0**sizes * (4 + brokers / 4)) * (brokers + 16)


@helper
def held(reach: Floats, offers: Floats, count: int, table: Floats) -> None:
    """Add to each user's offer at each broker the least that the others and the tree cost.

    A row of `table` is a set of users: the least cost of them and a tree to each broker.
    """
    everyone, joined = (1 << count) - 1, table[0]
    for user in range(count):
        _spread(reach, offers[user], table[1 << user])
    for group in range(3, everyone):
        lowest = group & -group
        part = group - lowest
        if part:
            for broker in range(len(joined)):
                joined[broker] = np.inf
            while part:
                _join(table[part], table[group - part], joined)
                part = (part - 1) & (group - lowest)
            _spread(reach, joined, table[group])
    for user in range(count):
        for broker in range(len(joined)):
            offers[user, broker] += table[everyone - (1 << user), broker]


@inlined
def _join(one: Floats, other: Floats, least: Floats) -> None:
    for broker in range(len(least)):
        both = one[broker] + other[broker]
        least[broker] = both if both < least[broker] else least[broker]


@helper
def _spread(reach: Floats, cost: Floats, least: Floats) -> None:
    """By the triangle inequality, a broker that is reached for less need not be a start."""
    best = 0
    for broker in range(len(cost)):
        if cost[broker] < cost[best]:
            best = broker
    for broker in range(len(cost)):
        least[broker] = cost[best] + reach[best, broker]
    for start in range(len(cost)):
        if cost[start] < least[start]:
            base, further = cost[start], reach[start]
            for broker in range(len(cost)):
                way = base + further[broker]
                least[broker] = way if way < least[broker] else least[broker]
