"""Local search on a settled tree. A key vertex is a terminal or a fork; key paths join them."""

import numpy as np

from pubsub_udfs import chance
from pubsub_udfs.arrays import Ints
from pubsub_udfs.compiled import helper, inlined, wide
from pubsub_udfs.graph import heap, spanning
from pubsub_udfs.graph.network import NONE
from pubsub_udfs.graph.steiner import growth, state
from pubsub_udfs.graph.steiner.state import SIZE, WORK, Search

_GONE, _REST = -1, 0  # the part of a vertex that is being cut out, and of one above the cut
_SLACK = 1 - 1e-12


@helper
def descend(search: Search, root: int, stop: int, rng: Ints) -> float:
    """Until no move gains or the work is at `stop`. Return the cost."""
    tree, agenda, cost, before = search.tree, search.numbers[3], growth.settle(search, root), np.inf
    while cost < before * _SLACK:
        before, count = cost, search.counts[SIZE]
        for at in range(count):  # shuffled
            other = chance.below(rng, at + 1)
            agenda[at] = agenda[other]
            agenda[other] = tree.vertex[at]
        for vertex in agenda[:count]:
            for whole_fork in range(2 * (search.counts[WORK] < stop)):
                if _reroute(search, wide(tree.place[vertex]), whole_fork):
                    cost = growth.settle(search, root)
        for vertex in agenda[: _neighbours(search)]:
            if search.counts[WORK] < stop and _gain_of(search, wide(vertex)) > cost * (1 - _SLACK):
                state.enlist(search, vertex)
                cost = growth.settle(search, root)
    return cost


@inlined
def _passes_through(search: Search, place: int) -> bool:
    tree = search.tree
    return not search.terminal[tree.vertex[place]] and tree.size[place + 1] == tree.size[place] - 1


@helper
def _reroute(search: Search, place: int, whole_fork: int) -> bool:
    """Cut the key path above a key vertex, or all those at a fork that is no terminal. If the
    parts can be joined again for less, leave the tree so, unsettled."""
    tree, part, heads = search.tree, search.numbers[0], search.numbers[1]
    if place <= 0 or _passes_through(search, place):
        return False
    if whole_fork and search.terminal[tree.vertex[place]]:
        return False
    top, saved = place, search.cost[tree.link[place]]
    while _passes_through(search, tree.above[top]):
        top = wide(tree.above[top])
        saved += search.cost[tree.link[top]]
    stop, size, parts = top + tree.size[top], search.counts[SIZE], 1
    search.counts[WORK] += 10 + stop - top
    at = top
    while at < stop:
        saved += search.cost[tree.link[at]] * (at > place)
        if at < place + whole_fork or _passes_through(search, at):
            part[at], at = _GONE, at + 1
            continue
        heads[parts], parts = at, parts + 1
        for _ in range(tree.size[at]):
            part[at], at = parts - 1, at + 1
    if _rejoin(search, top, parts, saved * _SLACK):
        for at in range(top, stop):
            if part[at] == _GONE:
                tree.place[tree.vertex[at]] = NONE
        return True
    for at in range(size, search.counts[SIZE]):
        tree.place[tree.vertex[at]] = NONE
    search.counts[SIZE] = size
    return False


@inlined
def _part_of(search: Search, vertex: int, top: int) -> int:
    tree, place = search.tree, search.tree.place[vertex]
    if place == NONE:
        return _GONE
    listed = top <= place < top + tree.size[top] or place >= tree.size[0]
    return wide(search.numbers[0, place]) if listed else _REST


@inlined
def _rejoin(search: Search, top: int, parts: int, budget: float) -> bool:
    """Each part below the cut in turn takes its shortest path to any other."""
    tree, paths, part, joined = search.tree, search.paths, search.numbers[0], search.numbers[2]
    for number in range(parts):
        joined[number] = number
    for own in range(parts - 1, 0, -1):  # a root is the least of its set, so `own` is still one
        for at in range(top, top + tree.size[top]):
            if part[at] > 0 and spanning.find(joined, wide(part[at])) == own:
                state.record(search, tree.vertex[at], 0.0, NONE)
        for at in range(tree.size[0], search.counts[SIZE]):
            if spanning.find(joined, wide(part[at])) == own:
                state.record(search, tree.vertex[at], 0.0, NONE)
        search.counts[WORK] += tree.size[top]
        vertex = _nearest_other(search, top, budget)
        if vertex != NONE:
            budget -= paths.distance[vertex]
            spanning.unite(joined, own, _part_of(search, vertex, top))
            at = state.source(search.network, paths.via[vertex])
            while paths.via[at] != NONE:
                state.enlist(search, at)
                part[tree.place[at]] = own
                at = state.source(search.network, paths.via[at])
        state.clear_paths(search)
        if vertex == NONE:
            return False
    return True


@inlined
def _nearest_other(search: Search, top: int, budget: float) -> int:
    """From the vertices that are at no distance so far."""
    paths = search.paths
    for at in range(search.counts[state.TOUCHED]):
        state.relax(search, wide(paths.touched[at]), budget)
    while paths.waiting.size[0]:
        distance, vertex = heap.pop(paths.waiting)
        if distance <= paths.distance[vertex]:
            if _part_of(search, vertex, top) != _GONE:
                return vertex
            state.relax(search, vertex, budget)
    return NONE


@inlined
def _neighbours(search: Search) -> int:
    """List the vertices with three links or more to the tree. Two would be a key path."""
    network, tree, links, count = search.network, search.tree, search.paths.distance, 0
    for vertex in tree.vertex[: search.counts[SIZE]]:
        for other in network.target[network.first[vertex] : network.first[vertex + 1]]:
            if tree.place[other] == NONE:
                state.record(search, other, 1.0 if links[other] == np.inf else links[other] + 1, 0)
                search.numbers[3, count] = other
                count += links[other] == 3
    state.clear_paths(search)
    return count


@helper
def _gain_of(search: Search, vertex: int) -> float:
    """What the spanning tree saves with one more vertex (Chin and Houck)."""
    network, tree, count, gain = search.network, search.tree, search.counts[SIZE], 0.0
    dearest = search.amounts  # for each place, the dearest link on its way to the new vertex
    for at in range(count):
        dearest[at] = np.inf
    for arc in range(network.first[vertex], network.first[vertex + 1]):
        if tree.place[network.target[arc]] != NONE:
            dearest[tree.place[network.target[arc]]] = search.cost[network.link[arc]]
            gain -= search.cost[network.link[arc]]
    for at in range(count - 1, 0, -1):
        if dearest[at] < np.inf:
            own, other = max(dearest[at], search.cost[tree.link[at]]), dearest[tree.above[at]]
            gain += max(own, other) if other < np.inf else 0.0
            dearest[tree.above[at]] = min(own, other)
    search.counts[WORK] += count // 2
    return gain
