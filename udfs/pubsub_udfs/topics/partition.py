"""One hash partition of a large table: its own overlay, and where others may join it."""

import time
from typing import NamedTuple

import numpy as np
import pandas as pd

from pubsub_udfs.arrays import Ints
from pubsub_udfs.compiled import kernel
from pubsub_udfs.topics import bound, start
from pubsub_udfs.topics.attach import attach_tightly
from pubsub_udfs.topics.interests import Interests, degrees, from_pairs
from pubsub_udfs.topics.search.schedule import Search

_ROUNDS = 10
_SUSPECTS = 20


class Solved(NamedTuple):
    """By keys."""

    number: int
    links: Ints
    topic: Ints
    ports: Ints  # for each topic, the nodes that link to the partitions before and after
    offers: Ints  # the subscriptions of those nodes: side, node, topic


class Report(NamedTuple):
    degree: int
    suspects: Ints  # the keys of the nodes likeliest to need many links
    stopped_early: bool


def solve(
    seed: int, work: float, deadline: float, number: int, rows: pd.DataFrame
) -> tuple[Solved, Report]:
    """`deadline` is in seconds since the epoch."""
    interests, nodes, topics = from_pairs(rows["node"].to_numpy(), rows["topic"].to_numpy())
    hardest = start.hardest_first(interests)
    floor = bound.by_covering(interests, hardest, 2)
    first = attach_tightly(interests, floor, seed, number)
    search = Search(interests, first, floor, seed, lanes=1)
    done = 0
    while done < _ROUNDS and work and time.time() < deadline:
        search.run_round(work / _ROUNDS, done / _ROUNDS)
        done += 1
    degree, ports = degrees(search.links, interests.nodes), np.zeros((len(topics), 2), np.int64)
    suspects = hardest[np.argsort(-degree[hardest], kind="stable")[:_SUSPECTS]]
    _choose_ports(interests, degree, ports)
    report = Report(search.degree, nodes[suspects], bool(work) and done < _ROUNDS)
    offers = [
        np.c_[np.full(len(own), side), nodes[interests.node[own]], topics[interests.topic[own]]]
        for side in range(2)
        for own in [np.flatnonzero(np.isin(interests.node, ports[:, side]))]
    ]
    return Solved(number, nodes[search.links], topics, nodes[ports], np.vstack(offers)), report


@kernel
def _choose_ports(interests: Interests, degree: Ints, out: Ints) -> None:
    """The subscribers with fewest links, counting those that earlier ports will get."""
    for topic in range(len(out)):
        members = interests.members[
            interests.first_member[topic] : interests.first_member[topic + 1]
        ]
        for side in range(2):
            best = interests.node[members[0]]
            for member in members:
                if degree[interests.node[member]] < degree[best]:
                    best = interests.node[member]
            out[topic, side] = best
            degree[best] += 1
