"""Slow, obvious twins of the graph and routing code."""

import itertools
from collections import Counter

import networkx as nx
import numpy as np


def random_graph(seed, vertices, links, most=9):
    """Connected, with ties and some costs of zero."""
    random = np.random.default_rng(seed)
    graph = nx.gnm_random_graph(vertices, links - vertices + 1, seed=seed)
    graph.add_edges_from((v, int(random.integers(v))) for v in range(1, vertices))
    for a, b in graph.edges:
        graph[a][b]["weight"] = float(random.integers(most + 1))
    return graph


def weight(graph, links):
    return sum(graph[a][b]["weight"] for a, b in links)


def steiner_optimum(graph, terminals):
    others, best = set(graph) - set(terminals), np.inf
    for count in range(len(others) + 1):
        for extra in itertools.combinations(others, count):
            if nx.is_connected(part := graph.subgraph([*terminals, *extra])):
                best = min(best, nx.minimum_spanning_tree(part).size("weight"))
    return best


def steiner_cost(graph, terminals, links):
    """Of a tree whose leaves are all terminals, and which has every one."""
    tree = nx.Graph(list(map(tuple, links)))
    tree.add_nodes_from(terminals)
    assert nx.is_tree(tree)
    assert len(links) == len(tree.edges)
    assert all(degree > 1 or vertex in terminals for vertex, degree in tree.degree)
    return weight(graph, links)


def crossed(tree, origin, brokers):
    paths = nx.shortest_path(tree, origin)
    return {
        link for broker in brokers if broker in paths for link in nx.utils.pairwise(paths[broker])
    }


def routing_cost(graph, subscriptions, documents, groups, trees):
    """The cost and the duplicates. Rows are (id, broker, keywords), and a document's size."""
    cost, duplicates, group = 0.0, 0, dict(groups)
    own = {name: nx.Graph([ends for t, *ends in trees if t == name]) for name, *_ in trees}
    for _, origin, words, size in documents:
        arrivals = Counter()
        for name, tree in own.items():
            tree.add_node(origin)
            readers = [
                b for s, b, w in subscriptions if group.get(s) == name and set(w) & set(words)
            ]
            links = crossed(tree, origin, readers)
            cost += size * weight(graph, links)
            arrivals.update(b for _, b in links)
        duplicates += sum(arrivals.values()) - len(arrivals)
    return cost, duplicates
