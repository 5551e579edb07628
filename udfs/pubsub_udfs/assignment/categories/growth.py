"""Least enlargement, as in an R-tree, for rectangles that have sets of values.

A rectangle's size is the traffic in its ranges, times each set's share of the traffic.
"""

from typing import NamedTuple

import numpy as np

from pubsub_udfs import bits
from pubsub_udfs.arrays import Floats, Ints, Small
from pubsub_udfs.assignment import boxes
from pubsub_udfs.assignment.categories import sets
from pubsub_udfs.assignment.categories.sets import Cover, Values
from pubsub_udfs.assignment.measure import Measure, hull_size, own_copy, size
from pubsub_udfs.assignment.model import Tree
from pubsub_udfs.compiled import helper, inlined, kernel
from pubsub_udfs.references import by_reference


class Growing(NamedTuple):
    tree: Tree
    measure: Measure
    values: Values
    cover: Cover
    shares: Floats  # of each slot's set in each category
    above: Ints  # the slot that each hangs on, or -1
    blank: Floats  # a box that is whole on the axes of categories, and empty on the others
    box: Floats  # scratch


def start(tree: Tree, measure: Measure, values: Values, cover: Cover, whole: Floats) -> Growing:
    """`whole` is the box of the whole event space."""
    shares = np.zeros((len(cover.sets), values.categories))
    for slot in np.flatnonzero(cover.sets.any(axis=1)):
        own = values.share * bits.unpack(cover.sets[slot], len(values.share))
        shares[slot] = np.add.reduceat(own, values.first[:-1])
    cover = Cover(np.minimum(cover.rects, whole), cover.sets.copy())
    blank = np.where(values.ranged(len(whole)), boxes.EMPTY, whole)
    above = np.full(len(cover.sets), -1)
    return Growing(tree, own_copy(measure), values, cover, shares, above, blank, blank.copy())


@helper
def path_growth(state: Growing, broker: int, box: Floats, numbers: Small, limit: float) -> float:
    """What holding an interest adds, from a broker up to the publisher. Gives up past `limit`."""
    boxes.hull(box, state.blank, state.box)
    slot, total = -1, 0.0
    while broker >= 0 and total <= limit:
        slot = _next_slot(state, broker, slot, numbers)
        total += state.tree.price[broker] * _enlargement(state, slot, numbers)
        broker = state.tree.parent[broker]
    return total


@helper
def widen(state: Growing, broker: int, box: Floats, numbers: Small) -> None:
    boxes.hull(box, state.blank, state.box)
    below = -1
    while broker >= 0:
        slot = _next_slot(state, broker, below, numbers)
        if below >= 0:
            state.above[below] = slot
        _take_in(state, slot, numbers)
        broker, below = state.tree.parent[broker], slot


@kernel
def hold(whole: Growing, interests: Floats, numbers: Small, leaf: Ints) -> None:
    """Grow the leaves alone, until each holds its interests."""
    state = by_reference(whole)
    for i in range(len(leaf)):
        if leaf[i] >= 0:
            boxes.hull(interests[i], state.blank, state.box)
            _take_in(state, _cheapest_slot(state, leaf[i], numbers[i]), numbers[i])


@inlined
def _next_slot(state: Growing, broker: int, below: int, numbers: Small) -> int:
    if below >= 0 and state.above[below] >= 0:
        return state.above[below]
    return _cheapest_slot(state, broker, numbers)


@helper
def _cheapest_slot(state: Growing, broker: int, numbers: Small) -> int:
    first, stop = state.tree.first_slot[broker], state.tree.first_slot[broker + 1]
    for slot in range(first, stop):
        if sets.holds(state.cover, slot, state.box, numbers):
            return slot
    best, least = first, np.inf
    for slot in range(first, stop):
        added = _enlargement(state, slot, numbers)
        if added < least:
            best, least = slot, added
    return best


@helper
def _enlargement(state: Growing, slot: int, numbers: Small) -> float:
    rect = state.cover.rects[slot]
    before, after = size(state.measure, rect), hull_size(state.measure, state.box, rect)
    for category in range(len(numbers)):
        before *= state.shares[slot, category]
        after *= _share_with(state, slot, category, numbers[category])
    return max(0.0, after - before)


@inlined
def _share_with(state: Growing, slot: int, category: int, number: int) -> float:
    if bits.has(state.cover.sets[slot], number):
        return state.shares[slot, category]
    if number == state.values.first[category + 1] - 1:
        return 1.0
    return state.shares[slot, category] + state.values.share[number]


@helper
def _take_in(state: Growing, slot: int, numbers: Small) -> None:
    first, own = state.values.first, state.cover.sets[slot]
    boxes.hull(state.box, state.cover.rects[slot], state.cover.rects[slot])
    for category in range(len(numbers)):
        number = numbers[category]
        if not bits.has(own, number):
            state.shares[slot, category] = _share_with(state, slot, category, number)
            anything = number == first[category + 1] - 1
            for added in range(first[category] if anything else number, number + 1):
                bits.add(own, added)
