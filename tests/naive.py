"""Slow, obvious versions of what the library computes. They share no code with it."""

import functools
import itertools
import math
from collections import Counter

import networkx as nx

ANY = frozenset(["any value"])  # the whole of a category


def holds(outer, inner):
    """A rectangle has a side for each attribute: (low, high), or a frozenset of values."""
    return all(
        (a == ANY or b <= a) if isinstance(a, frozenset) else (a[0] <= b[0] and b[1] <= a[1])
        for a, b in zip(outer, inner, strict=True)
    )


def union_volume(rectangles, values=()):
    """A category has one cell for each of the `values`."""

    def cells(sides):
        if isinstance(sides[0], frozenset):
            return [frozenset([value]) for value in values]
        return itertools.pairwise(sorted({x for side in sides for x in side}))

    return sum(
        math.prod(1 if isinstance(side, frozenset) else side[1] - side[0] for side in cell)
        for cell in itertools.product(*map(cells, zip(*rectangles, strict=True)))
        if any(holds(rectangle, cell) for rectangle in rectangles)
    )


def passes(rectangles, point):
    def sides(own):
        pairs = zip(own, point, strict=True)
        return [frozenset([x]) if isinstance(side, frozenset) else (x, x) for side, x in pairs]

    return any(holds(own, sides(own)) for own in rectangles)


def passing(rectangles, points, weights):
    return sum(w for point, w in zip(points, weights, strict=True) if passes(rectangles, point))


def placeable(choices, capacity):
    """The most subscribers that can each have one of their choices."""
    graph = nx.DiGraph()
    for group, count in Counter(map(frozenset, choices)).items():
        graph.add_edge("source", group, capacity=count)
        graph.add_edges_from((group, ("leaf", leaf)) for leaf in group)
    for leaf, room in capacity.items():
        graph.add_edge(("leaf", leaf), "sink", capacity=int(room))
    return nx.maximum_flow_value(graph, "source", "sink")


def least_load_factor(choices, weights, most=None):
    """None if the hard limits in `most` cannot be met."""
    fair = {leaf: len(choices) * w / sum(weights.values()) for leaf, w in weights.items() if w}

    def fits(factor):
        room = {
            b: min(factor * share + 1e-9, (most or {}).get(b, 1e9)) for b, share in fair.items()
        }
        return placeable(choices, room) == len(choices)

    factors = sorted({n / share for share in fair.values() for n in range(1, len(choices) + 1)})
    while len(factors) > 1:
        half = (len(factors) + 1) // 2
        factors = factors[:half] if fits(factors[half - 1]) else factors[half:]
    return factors[0] if fits(factors[0]) else None


def distance(a, b):
    if "location" in a:
        return math.dist(a["location"], b["location"])
    lat, lon, other_lat, other_lon = map(math.radians, (a["lat"], a["lon"], b["lat"], b["lon"]))
    across = math.cos(lat) * math.cos(other_lat) * math.sin((lon - other_lon) / 2) ** 2
    return 2 * 6371.0088 * math.asin(math.sqrt(math.sin((lat - other_lat) / 2) ** 2 + across)) / 200


class Network:
    """Rows are dicts. Brokers have a `parent`. `allowed` has pairs of a zone and a broker."""

    def __init__(self, brokers, allowed=()):
        self.allowed = set(allowed)
        self.rows = {row["id"]: row for row in brokers}
        self.parent = {b["id"]: b["parent"] for b in brokers if b["parent"] is not None}
        leaves = [b for b in self.parent if b not in self.parent.values()]
        self.weights = {leaf: self.rows[leaf].get("weight", 1) for leaf in leaves}
        most = {leaf: self.rows[leaf].get("max_subscribers") for leaf in leaves}
        self.most = {leaf: limit for leaf, limit in most.items() if not is_null(limit)}

    def latency(self, broker, place):
        hop = distance(self.rows[broker], place)
        above = self.parent.get(broker)
        return hop if above is None else hop + self.latency(above, self.rows[broker])

    def choices(self, subscriber, max_detour):
        paths = {b: self.latency(b, subscriber) for b, weight in self.weights.items() if weight}
        if self.allowed and not is_null(zone := subscriber["zone"]):
            paths = {b: latency for b, latency in paths.items() if (zone, b) in self.allowed}
        limit = subscriber.get("max_latency")
        if is_null(limit):
            limit = min(paths.values()) * (1 + max_detour)
        return [leaf for leaf, latency in paths.items() if latency <= limit * (1 + 1e-9)]


def is_null(value):
    return value is None or value != value


def rectangle(row, names):
    """`names` are of ranges, or map each name to its kind."""

    def side(name):
        if isinstance(names, dict) and names[name] == "category":
            own = row[name]
            return ANY if is_null(own) else frozenset(own if isinstance(own, list) else [own])
        low, high = row[f"{name}_min"], row[f"{name}_max"]
        return -math.inf if is_null(low) else low, math.inf if is_null(high) else high

    return [side(name) for name in names]


def check_assignment(plan, network, names, *, max_detour=0.3, max_filters=3, interests=None):
    """Assert that a plan meets every limit but the load factor. Return what it comes to."""
    rows = [row.asDict() for row in plan.assignments.collect()]
    filters = {broker: [] for broker in network.parent}
    for row in plan.filters.collect():
        filters[row.broker].append(rectangle(row, names))
    for row in rows:
        assert row["broker"] in network.choices(row, max_detour)
        assert math.isclose(row["latency"], network.latency(row["broker"], row), abs_tol=1e-7)
        own = [row] if interests is None else [i for i in interests if i["subscriber"] == row["id"]]
        for interest in own:
            assert any(holds(outer, rectangle(interest, names)) for outer in filters[row["broker"]])
    for broker, own in filters.items():
        assert len(own) <= network.rows[broker].get("max_filters", max_filters)
        above = filters.get(network.parent[broker], own)
        assert all(any(holds(outer, inner) for outer in above) for inner in own)
    per_weight = len(rows) / sum(network.weights.values())
    loads = Counter(row["broker"] for row in rows)
    assert all(loads[leaf] <= most for leaf, most in network.most.items())
    load_factor = max(load / (per_weight * network.weights[b]) for b, load in loads.items())
    assert math.isclose(plan.summary.load_factor, load_factor)
    return rows, filters


def hull(rectangles):
    def side(own):
        if isinstance(own[0], frozenset):
            return ANY if ANY in own else frozenset().union(*own)
        return min(own)[0], max(high for _, high in own)

    return [side(own) for own in zip(*rectangles, strict=True)]


def _filters(held, slots):
    """Every way to put some rectangles into at most so many groups, as the groups' hulls."""
    found = set()
    for labels in itertools.product(range(slots), repeat=len(held)):
        groups = ([r for r, own in zip(held, labels, strict=True) if own == g] for g in set(labels))
        found.add(frozenset(tuple(hull(group)) for group in groups))
    return found


def least_cost(interests, choices, parent, slots, capacity, measure=union_volume, prices=None):
    """By brute force, given a list of interests for each subscriber.

    Brokers are numbered, children first, and -1 is the publisher.
    """

    @functools.cache
    def options(broker, served):
        """The least cost of a subtree, for each filter that its top may have."""
        below = [options(child, served) for child, above in enumerate(parent) if above == broker]
        own = {
            tuple(r) for row, leaf in enumerate(served) if leaf == broker for r in interests[row]
        }
        least = {}
        for picks in itertools.product(*(found.items() for found in below)):
            held = own.union(*(rects for rects, _ in picks))
            for rects in filters(frozenset(held), slots[broker]):
                cost = price(rects) * (prices[broker] if prices else 1) + sum(
                    cost for _, cost in picks
                )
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


def matches(pattern, topic, syntax):
    between, one, rest = "/+#" if syntax == "mqtt" else ".*>"
    if syntax == "mqtt" and topic[0] == "$" and pattern[0] in (one, rest):
        return False
    levels = topic.split(between)
    for at, level in enumerate(wanted := pattern.split(between)):
        if level == rest:
            return len(levels) >= at + (syntax == "nats")
        if at == len(levels) or level not in (one, levels[at]):
            return False
    return len(levels) == len(wanted)


def fewest_relays(allowed, members):
    others = [node for node in allowed if node not in members]
    for count in range(len(others) + 1):
        for relays in itertools.combinations(others, count):
            if nx.is_connected(allowed.subgraph([*members, *relays])):
                return count
    return None


def deliveries(bridges, source):
    """Copies of a message at each node, and whether it stops. Bridges are (src, dst, way)."""
    arcs = [(a, b, i) for i, (a, b, way) in enumerate(bridges) if way != "in"]
    arcs += [(b, a, i) for i, (a, b, way) in enumerate(bridges) if way != "out"]
    seen, flying = Counter(), Counter([(source, None)])
    for _ in range(4 * len(arcs) + 1):
        before, flying = flying, Counter()
        for (node, came_by), copies in before.items():
            seen[node] += copies
            flying.update({(b, i): copies for a, b, i in arcs if a == node and i != came_by})
    return seen, not flying
