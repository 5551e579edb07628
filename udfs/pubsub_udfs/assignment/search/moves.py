"""Ways to ruin part of a plan. Each leaves the filters nested and some rows waiting."""

import numpy as np

from pubsub_udfs import bits, chance
from pubsub_udfs.assignment import boxes
from pubsub_udfs.assignment.filters import holding_slot
from pubsub_udfs.assignment.measure import hull_size
from pubsub_udfs.assignment.search.state import (
    State,
    grow,
    recost,
    refresh,
    remember,
    shrink,
    shrink_above,
)
from pubsub_udfs.compiled import helper, inlined

# The chance of each move on a leaf, as running totals. The rest are cuts.
_SWAP_ANY, _SWAP_RELATED, _SWAP_LEAVES, _ANNEX = 0.05, 0.10, 0.12, 0.17
_BAR, _CUT_MORE, _EMPTY, _SIBLING = 0.25, 0.5, 0.25, 0.25
_MOST_CUTS = 4
_SLOTS_COMPARED = 24


@inlined
def ruin(state: State) -> None:
    tree = state.filters.tree
    bits.fill(state.barred, 0)
    slot, draw = _any_slot(state), chance.uniform(state.rng)
    broker, swapped = tree.broker_of[slot], False
    if broker >= tree.leaves:
        _cut(state, slot)
        if draw < 0.5:
            _clip_below(state, broker)
        else:
            _regroup(state, broker)
    elif draw < _SWAP_RELATED:
        _swap(
            state, slot, _any_leaf_slot(state) if draw < _SWAP_ANY else _related_slot(state, slot)
        )
        swapped = True
    elif draw < _SWAP_LEAVES:
        _swap_leaves(state, broker, chance.below(state.rng, tree.leaves))
        swapped = True
    elif draw < _ANNEX:
        _annex(state, slot)
    else:
        _cut_around(state, slot)
    for leaf in range(tree.leaves):
        if state.journal.changed[leaf]:
            # A rectangle that was just moved or stretched has yet to be offered any rows.
            keep = swapped or state.journal.stale[leaf]
            refresh(state, leaf)
            if not keep:
                shrink(state, leaf)
    shrink_above(state)


@helper
def recall(state: State) -> bool:
    """Grow a leaf to hold one of its own rows that another has. False if it has all of them."""
    net, demand = state.flow, state.rows.demand
    leaf = chance.below(state.rng, len(net.room))
    for w in range(len(net.frontier)):
        net.frontier[w] = net.home[leaf, w] & ~net.held[leaf, w]
    count = bits.members(net.frontier, state.queue)
    if not count:
        return False
    row = state.queue[chance.below(state.rng, count)]
    bits.fill(state.barred, 0)
    for other in range(len(net.room)):
        if other == leaf or bits.has(net.held[other], row):
            remember(state, other)
    for interest in range(demand.first[row], demand.first[row + 1]):
        grow(state, leaf, demand.interests[interest])
    return True


@inlined
def _cut_around(state: State, slot: int) -> None:
    if chance.uniform(state.rng) < _BAR:
        bits.add(state.barred, state.filters.tree.broker_of[slot])
    for _ in range(_MOST_CUTS - 1):
        if chance.uniform(state.rng) > _CUT_MORE:
            break
        other = _related_slot(state, slot)
        if other != slot:
            _cut(state, other)
    _cut(state, slot)


@inlined
def _any_slot(state: State) -> int:
    """A slot in use, unless very few are."""
    rects, slot = state.filters.rects, 0
    for _ in range(64):
        slot = chance.below(state.rng, len(rects))
        if not boxes.is_empty(rects[slot]):
            break
    return slot


@inlined
def _any_leaf_slot(state: State) -> int:
    tree = state.filters.tree
    return chance.below(state.rng, tree.first_slot[tree.leaves])


@helper
def _related_slot(state: State, slot: int) -> int:
    """Another slot of the same leaf, or one whose rectangle is close by."""
    filters, rects = state.filters, state.filters.rects
    leaf = filters.tree.broker_of[slot]
    if boxes.is_empty(rects[slot]) or chance.uniform(state.rng) < _SIBLING:
        first = filters.tree.first_slot[leaf]
        return first + chance.below(state.rng, filters.tree.first_slot[leaf + 1] - first)
    best, least = slot, np.inf
    for _ in range(_SLOTS_COMPARED):
        other = _any_leaf_slot(state)
        if other != slot and not boxes.is_empty(rects[other]):
            both = hull_size(filters.measure, rects[slot], rects[other])
            apart = both / (filters.sizes[slot] + filters.sizes[other] + 1e-300)
            if apart < least:
                best, least = other, apart
    state.flow.work[0] += 8 * _SLOTS_COMPARED
    return best


@helper
def _cut(state: State, slot: int) -> None:
    """Empty a slot, or pull in one side of it: usually a little, sometimes a lot."""
    rect = state.filters.rects[slot]
    remember(state, state.filters.tree.broker_of[slot])
    side = chance.below(state.rng, len(rect))
    width = rect[side] + rect[(side + len(rect) // 2) % len(rect)]
    if width <= 0 or chance.uniform(state.rng) < _EMPTY:
        boxes.clear(rect)
    else:
        rect[side] -= width * (1e-6 + 0.99 * chance.uniform(state.rng) ** 2)


@helper
def _swap(state: State, slot: int, other: int) -> None:
    """Trade two rectangles between their leaves."""
    tree, rects = state.filters.tree, state.filters.rects
    remember(state, tree.broker_of[slot])
    remember(state, tree.broker_of[other])
    for side in range(rects.shape[1]):
        rects[slot, side], rects[other, side] = rects[other, side], rects[slot, side]
    for moved in (slot, other):
        recost(state, tree.broker_of[moved])
        grow(state, tree.parent[tree.broker_of[moved]], rects[moved])


@helper
def _swap_leaves(state: State, leaf: int, other: int) -> None:
    first = state.filters.tree.first_slot
    for i in range(min(first[leaf + 1] - first[leaf], first[other + 1] - first[other])):
        _swap(state, first[leaf] + i, first[other] + i)


@helper
def _annex(state: State, slot: int) -> None:
    """Stretch a rectangle over a neighbour, and empty that."""
    tree, rects = state.filters.tree, state.filters.rects
    other = _related_slot(state, slot)
    if other == slot:
        return
    leaf = tree.broker_of[slot]
    remember(state, leaf)
    remember(state, tree.broker_of[other])
    boxes.hull(rects[slot], rects[other], rects[slot])
    boxes.clear(rects[other])
    recost(state, leaf)
    state.journal.stale[leaf] = True
    grow(state, tree.parent[leaf], rects[slot])


@helper
def _clip_below(state: State, top: int) -> None:
    """Restore nesting under a broker that shrank, by shrinking its descendants."""
    filters, tree, rects = state.filters, state.filters.tree, state.filters.rects
    part, largest = filters.stack[-1], filters.stack[-2]
    for broker in range(top - 1, -1, -1):
        parent = tree.parent[broker]
        if parent < 0 or not state.journal.changed[parent]:
            continue
        first, stop = tree.first_slot[parent], tree.first_slot[parent + 1]
        for slot in range(tree.first_slot[broker], tree.first_slot[broker + 1]):
            if holding_slot(rects, rects[slot], first, stop) < 0:
                remember(state, broker)
                boxes.clear(largest)
                most = 0.0
                for above in range(first, stop):
                    if boxes.intersect(rects[slot], rects[above], part):
                        kept = hull_size(filters.measure, part, part)
                        if kept > most:
                            most = kept
                            boxes.copy(part, largest)
                boxes.copy(largest, rects[slot])


@helper
def _regroup(state: State, broker: int) -> None:
    """Cut another of an inner broker's rectangles, then grow them back over its children's."""
    tree, rects = state.filters.tree, state.filters.rects
    first = tree.first_slot[broker]
    _cut(state, first + chance.below(state.rng, tree.first_slot[broker + 1] - first))
    shrink_above(state)
    children = tree.children[tree.first_child[broker] : tree.first_child[broker + 1]]
    start = chance.below(state.rng, len(children))
    for turn in range(len(children)):
        child = children[(start + turn) % len(children)]
        for below in range(tree.first_slot[child], tree.first_slot[child + 1]):
            grow(state, broker, rects[below])
