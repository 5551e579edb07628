"""Sets of values, beside the boxes of a filter.

The values of all categories are numbered together. Each category's last number stands for "any"
in an interest, and for an unlisted value in an event. A set that has it has the whole category, so
a rectangle holds an interest, or passes an event, just when its set has all of their numbers.

In a box, categories are the last axes. Interests have their numbers there, which the search for
boxes and the bound use. A rectangle that comes with a set is open on those axes.
"""

from typing import NamedTuple

import numpy as np

from pubsub_udfs import bits
from pubsub_udfs.arrays import Bits, Flags, Floats, Ints, Small
from pubsub_udfs.assignment import boxes
from pubsub_udfs.assignment.hulls import holding
from pubsub_udfs.assignment.model import Tree
from pubsub_udfs.compiled import inlined, kernel


class Values(NamedTuple):
    first: Ints  # category c has the numbers first[c]:first[c + 1]
    share: Floats  # of the traffic, for each number; a category's add up to one

    @property
    def categories(self) -> int:
        return len(self.first) - 1

    @property
    def anything(self) -> Ints:
        return self.first[1:] - 1

    def category_of(self, numbers: np.ndarray) -> Ints:
        return np.searchsorted(self.first, numbers, "right") - 1

    def numbers(self, points: Floats) -> Small:
        """From the last axes, on which each category counts from 0 and any is infinite."""
        own = points[:, points.shape[1] - self.categories :]
        found = np.where(np.isinf(own), self.anything, own + self.first[:-1])
        return np.ascontiguousarray(found, np.int32)

    def ranged(self, sides: int) -> Flags:
        """Which sides of a box are those of ranges."""
        return np.tile(np.arange(sides // 2) < sides // 2 - self.categories, 2)

    def no_sets(self, slots: int) -> Bits:
        return np.zeros((slots, bits.words_for(len(self.share))), np.int64)

    def closed(self, sets: Bits) -> Bits:
        """With every value of a category wherever any is wanted."""
        category, sets = self.category_of(np.arange(len(self.share))), sets.copy()
        for own, number in enumerate(self.anything.tolist()):
            sets[(sets[:, number >> 6] >> (number & 63)) & 1 == 1] |= bits.pack(category == own)
        return sets


class Cover(NamedTuple):
    """Every slot's rectangle. Without categories the sets have no words."""

    rects: Floats
    sets: Bits

    def take(self, slots: Ints | slice) -> "Cover":
        return Cover(self.rects[slots], self.sets[slots])


def holding_slots(tree: Tree, cover: Cover, held: Floats, numbers: Small, broker: Ints) -> Ints:
    """For each interest, the first slot of the given broker that holds it, or -1."""
    out = np.full(len(held), -1)
    _holding_slots(tree.first_slot, cover, held, numbers, broker, out)
    return out


def slots_above(tree: Tree, cover: Cover) -> Ints:
    """For each slot, the first one of its broker's parent that holds it."""
    above, parent = np.full(len(cover.rects), -1), tree.parent[tree.broker_of]
    for broker in range(tree.leaves, len(tree.parent)):
        below = np.flatnonzero(parent == broker)
        first, stop = tree.first_slot[broker : broker + 2]
        found = first_holding(cover.take(slice(first, stop)), cover.take(below))
        above[below] = np.where(found < 0, -1, first + found)
    return above


def first_holding(outer: Cover, inner: Cover) -> Ints:
    """For each inner rectangle, the first outer one that holds it, or -1."""
    found, inside = np.full(len(inner.rects), -1), holding(outer.rects, inner.rects)
    for at in reversed(range(len(inside))):
        found[inside[at] & ~(inner.sets & ~outer.sets[at]).any(axis=1)] = at
    return found


@inlined
def holds(cover: Cover, slot: int, box: Floats, numbers: Small) -> bool:
    for number in numbers:
        if not bits.has(cover.sets[slot], number):
            return False
    return boxes.inside(box, cover.rects[slot])


@kernel
def _holding_slots(
    first_slot: Ints, cover: Cover, held: Floats, numbers: Small, broker: Ints, out: Ints
) -> None:
    for i in range(len(out)):
        if broker[i] >= 0:
            for slot in range(first_slot[broker[i]], first_slot[broker[i] + 1]):
                if holds(cover, slot, held[i], numbers[i]):
                    out[i] = slot
                    break
