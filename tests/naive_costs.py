"""The cost of an overlay, the slow and obvious way. It shares no code with the library."""

import itertools
import math
from typing import NamedTuple

import networkx as nx
import numpy as np


class Case(NamedTuple):
    down: np.ndarray  # the price to each user from each broker
    up: np.ndarray
    between: np.ndarray
    capacity: np.ndarray
    rates: dict  # (user, channel): rate
    wants: set  # (user, channel)
    core_price: float


def traffic(case):
    """What each user sends, and what it gets."""
    sent, got = np.zeros((2, len(case.down)))
    for (user, channel), rate in case.rates.items():
        sent[user] += rate
        for other, wanted in case.wants:
            got[other] += rate * (wanted == channel and other != user)
    return sent, got


def needs(case, home):
    """For each channel and broker that publishes it: the rate, and the brokers to be joined."""
    found = {}
    for (user, channel), rate in case.rates.items():
        ends = {home[user], *(home[other] for other, wanted in case.wants if wanted == channel)}
        before = found.get((channel, home[user]), (0,))[0]
        found[channel, home[user]] = before + rate, frozenset(ends)
    return found


def network(case):
    graph = nx.empty_graph(len(case.between))
    for a, b in itertools.combinations(graph, 2):
        if math.isfinite(case.between[a, b]):
            graph.add_edge(a, b, weight=(case.between[a, b] + case.between[b, a]) / 2)
    return graph


def _spanning(graph, ends):
    own = graph.subgraph(ends)
    return nx.minimum_spanning_tree(own) if nx.is_connected(own) else None


def _steiner(graph, ends):
    free = set(graph) - ends
    relays = (set(own) for n in range(len(free) + 1) for own in itertools.combinations(free, n))
    trees = [tree for own in relays if (tree := _spanning(graph, ends | own)) is not None]
    return min(trees, key=lambda tree: tree.size("weight"))


class Scorer:
    def __init__(self, case, core):
        self.case, self.core, self.known = case, core, {}
        self.sent, self.got = traffic(case)
        self.networks = [network(case)]
        if core == "tree":
            self.networks = list(nx.SpanningTreeIterator(self.networks[0]))

    def fits(self, home):
        load = np.bincount(home, self.sent + self.got, len(self.case.capacity))
        return (load <= self.case.capacity * (1 + 1e-9)).all() and self.access(home) < math.inf

    def access(self, home):
        down, up = (way[np.arange(len(home)), home] for way in (self.case.down, self.case.up))
        return self.sent @ up + self.got @ down if np.isfinite(down).all() else math.inf

    def cost(self, home):
        flows = needs(self.case, home).items()
        core = min(
            sum(rate * self._tree(at, source, ends) for (_, source), (rate, ends) in flows)
            for at in range(len(self.networks))
        )
        return self.access(home) + self.case.core_price * core

    def optimum(self):
        plans = itertools.product(range(len(self.case.capacity)), repeat=len(self.sent))
        return min((self.cost(home) for home in plans if self.fits(home)), default=None)

    def _tree(self, at, source, ends):
        if (at, source, ends) not in self.known:
            graph = self.networks[at]
            tree = _spanning(graph, ends) if self.core == "spanning" else None
            arcs = nx.bfs_edges(tree or _steiner(graph, ends), source)
            self.known[at, source, ends] = sum(self.case.between[arc] for arc in arcs)
        return self.known[at, source, ends]


def random_case(seed, users, brokers, channels=3, prices="plane", slack=1.6):
    """`prices`: "plane"; "wild", with no triangle inequality; "gaps"; or "one-way"."""
    rng = np.random.default_rng(seed)
    if prices == "plane":
        points = rng.random((users + brokers, 2))
        price = np.linalg.norm(points[:, None] - points, axis=2)
    else:
        price = rng.random((users + brokers,) * 2) ** 2
        price = price if prices == "one-way" else np.triu(price) + np.triu(price).T
        np.fill_diagonal(price, 0)
    if prices == "gaps":
        cut = np.triu(rng.random(price.shape) < 0.3, 2)
        cut[:, users] = False
        price[cut | cut.T] = np.inf
    pairs = list(itertools.product(range(users), range(channels)))
    chance = min(0.45, 2 / channels)
    case = Case(
        price[users:, :users].T,
        price[:users, users:],
        price[users:, users:],
        np.zeros(brokers),
        {pair: float(rng.lognormal()) for pair in pairs if rng.random() < chance},
        {pair for pair in pairs if rng.random() < chance},
        float(rng.choice([0.5, 1, 4])),
    )
    demand = sum(traffic(case)).sum()
    return case._replace(capacity=rng.uniform(0.8, 1.2, brokers) * slack * demand / brokers)
