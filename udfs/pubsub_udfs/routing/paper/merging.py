"""Algorithm 2: merge the pair of clusters that saves the largest part of its cost."""

import heapq
import itertools
from collections.abc import Callable

import numpy as np

from pubsub_udfs.arrays import Ints
from pubsub_udfs.routing.paper.clusters import Cluster, Tick

# Past this many clusters, a pair with no document in common is not priced. It shares no traffic.
_ALL_PAIRS = 24


def merged(
    start: list[Ints], price: Callable[[Ints], Cluster], most: int, tick: Tick
) -> list[Cluster]:
    """Until no merge saves anything and there are at most so many. Where no pair is priced, as
    when time is up, the two cheapest merge."""
    clusters = dict(enumerate(map(price, start)))
    offers: list[tuple[float, int, int]] = []
    offered: set[tuple[int, int]] = set()

    def union(a: int, b: int) -> Cluster:
        return price(np.r_[clusters[a].units, clusters[b].units])

    def offer(a: int, b: int) -> None:
        wanted = (a, b) not in offered and (len(clusters) <= _ALL_PAIRS or _share(clusters, a, b))
        if wanted and not tick(1 - len(clusters) / len(start)):
            apart = clusters[a].cost + clusters[b].cost
            heapq.heappush(offers, ((union(a, b).cost - apart) / (apart or 1), a, b))
            offered.add((a, b))

    for name in itertools.count(len(start)):
        every = len(clusters) in (len(start), _ALL_PAIRS)
        for a, b in itertools.combinations(clusters, 2) if every else ():
            offer(a, b)
        while offers and not (offers[0][1] in clusters and offers[0][2] in clusters):
            heapq.heappop(offers)
        if len(clusters) <= most and not (offers and offers[0][0] < 0):
            break
        a, b = offers[0][1:] if offers else sorted(clusters, key=lambda c: clusters[c].cost)[:2]
        clusters[name] = union(a, b)
        del clusters[a], clusters[b]
        for other in list(clusters)[:-1]:
            offer(other, name)
    return list(clusters.values())


def _share(clusters: dict[int, Cluster], a: int, b: int) -> bool:
    few, many = clusters[a].documents, clusters[b].documents
    return bool(len(many) and (many.take(many.searchsorted(few), mode="clip") == few).any())
