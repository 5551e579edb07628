"""Slow, obvious versions of what the library computes. They share no code with it."""

import functools
import itertools
import math
from collections import Counter

import networkx as nx


def holds(outer, inner):
    """A rectangle is a list of (low, high), one for each attribute."""
    return all(a <= c and d <= b for (a, b), (c, d) in zip(outer, inner, strict=True))


def union_volume(rectangles):
    cuts = [sorted({x for side in sides for x in side}) for sides in zip(*rectangles, strict=True)]
    return sum(
        math.prod(high - low for low, high in cell)
        for cell in itertools.product(*map(itertools.pairwise, cuts))
        if any(holds(rectangle, cell) for rectangle in rectangles)
    )


def passing(rectangles, points, weights):
    return sum(
        weight
        for point, weight in zip(points, weights, strict=True)
        if any(holds(rectangle, [(x, x) for x in point]) for rectangle in rectangles)
    )


def placeable(choices, capacity):
    """The most subscribers that can each have one of their choices."""
    graph = nx.DiGraph()
    for group, count in Counter(map(frozenset, choices)).items():
        graph.add_edge("source", group, capacity=count)
        graph.add_edges_from((group, ("leaf", leaf)) for leaf in group)
    for leaf, room in capacity.items():
        graph.add_edge(("leaf", leaf), "sink", capacity=int(room))
    return nx.maximum_flow_value(graph, "source", "sink")


def least_load_factor(choices, weights):
    fair = {leaf: len(choices) * w / sum(weights.values()) for leaf, w in weights.items() if w}
    factors = sorted({n / share for share in fair.values() for n in range(1, len(choices) + 1)})
    while len(factors) > 1:
        half = (len(factors) + 1) // 2
        capacity = {leaf: factors[half - 1] * share + 1e-9 for leaf, share in fair.items()}
        factors = factors[:half] if placeable(choices, capacity) == len(choices) else factors[half:]
    return factors[0]


def distance(a, b):
    if "location" in a:
        return math.dist(a["location"], b["location"])
    lat, lon, other_lat, other_lon = map(math.radians, (a["lat"], a["lon"], b["lat"], b["lon"]))
    across = math.cos(lat) * math.cos(other_lat) * math.sin((lon - other_lon) / 2) ** 2
    return 2 * 6371.0088 * math.asin(math.sqrt(math.sin((lat - other_lat) / 2) ** 2 + across)) / 200


class Network:
    """Rows are dicts. Brokers have a `parent`."""

    def __init__(self, brokers):
        self.rows = {row["id"]: row for row in brokers}
        self.parent = {b["id"]: b["parent"] for b in brokers if b["parent"] is not None}
        leaves = [b for b in self.parent if b not in self.parent.values()]
        self.weights = {leaf: self.rows[leaf].get("weight", 1) for leaf in leaves}

    def latency(self, broker, place):
        hop = distance(self.rows[broker], place)
        above = self.parent.get(broker)
        return hop if above is None else hop + self.latency(above, self.rows[broker])

    def choices(self, subscriber, max_detour):
        paths = {b: self.latency(b, subscriber) for b, weight in self.weights.items() if weight}
        limit = subscriber.get("max_latency")
        if limit is None or math.isnan(limit):
            limit = min(paths.values()) * (1 + max_detour)
        return [leaf for leaf, latency in paths.items() if latency <= limit * (1 + 1e-9)]


def rectangle(row, names):
    def bound(column, default):
        return default if row[column] is None or row[column] != row[column] else row[column]

    return [(bound(f"{n}_min", -math.inf), bound(f"{n}_max", math.inf)) for n in names]


def check_assignment(plan, network, names, *, max_detour=0.3, max_filters=3):
    """Assert that a plan meets latency, nesting and filter limits. Return what it comes to."""
    rows = [row.asDict() for row in plan.assignments.collect()]
    filters = {broker: [] for broker in network.parent}
    for row in plan.filters.collect():
        filters[row.broker].append(rectangle(row, names))
    for row in rows:
        assert row["broker"] in network.choices(row, max_detour)
        assert math.isclose(row["latency"], network.latency(row["broker"], row), abs_tol=1e-7)
        assert any(holds(outer, rectangle(row, names)) for outer in filters[row["broker"]])
    for broker, own in filters.items():
        assert len(own) <= network.rows[broker].get("max_filters", max_filters)
        above = filters.get(network.parent[broker], own)
        assert all(any(holds(outer, inner) for outer in above) for inner in own)
    per_weight = len(rows) / sum(network.weights.values())
    loads = Counter(row["broker"] for row in rows)
    load_factor = max(load / (per_weight * network.weights[b]) for b, load in loads.items())
    assert math.isclose(plan.summary.load_factor, load_factor)
    return rows, filters


def hull(rectangles):
    return [(min(s)[0], max(high for _, high in s)) for s in zip(*rectangles, strict=True)]


def _filters(held, slots):
    """Every way to put some rectangles into at most so many groups, as the groups' hulls."""
    found = set()
    for labels in itertools.product(range(slots), repeat=len(held)):
        groups = ([r for r, own in zip(held, labels, strict=True) if own == g] for g in set(labels))
        found.add(frozenset(tuple(hull(group)) for group in groups))
    return found


def least_bandwidth(interests, choices, parent, slots, capacity, measure=union_volume):
    """By brute force. Brokers are numbered, children first, and -1 is the publisher."""

    @functools.cache
    def options(broker, served):
        """The least cost of a subtree, for each filter that its top may have."""
        below = [options(child, served) for child, above in enumerate(parent) if above == broker]
        own = {tuple(interests[row]) for row, leaf in enumerate(served) if leaf == broker}
        least = {}
        for picks in itertools.product(*(found.items() for found in below)):
            held = own.union(*(rects for rects, _ in picks))
            for rects in filters(frozenset(held), slots[broker]):
                cost = price(rects) + sum(cost for _, cost in picks)
                least[rects] = min(cost, least.get(rects, math.inf))
        return least

    filters = functools.cache(lambda held, most: _filters(list(held), most))
    price = functools.cache(lambda rects: measure(list(rects)) if rects else 0)
    return min(
        sum(min(options(b, served).values()) for b, above in enumerate(parent) if above < 0)
        for served in itertools.product(*choices)
        if all(load <= capacity[leaf] for leaf, load in Counter(served).items())
    )


def topic_graphs(subscriptions, links):
    """For each topic, its subscribers and the links among them."""
    overlay, audiences = nx.Graph(map(tuple, links)), {}
    for node, topic in subscriptions:
        overlay.add_node(node)
        audiences.setdefault(topic, set()).add(node)
    return {topic: overlay.subgraph(nodes) for topic, nodes in audiences.items()}


def checked_degree(subscriptions, links):
    """Assert that links are distinct and connect every topic. Return the largest degree."""
    assert len({frozenset(link) for link in links if link[0] != link[1]}) == len(links)
    assert all(map(nx.is_connected, topic_graphs(subscriptions, links).values()))
    return max(Counter(itertools.chain(*links)).values(), default=0)


def best_overlay(subscriptions):
    """The least largest degree and then the fewest links, by brute force."""
    pairs = list(itertools.combinations({node for node, _ in subscriptions}, 2))
    found = (math.inf, 0)
    for count in range(len(pairs) + 1):
        for links in itertools.combinations(pairs, count):
            rank = max(Counter(itertools.chain(*links)).values(), default=0), count
            if rank < found and all(
                map(nx.is_connected, topic_graphs(subscriptions, links).values())
            ):
                found = rank
    return found
