"""The passes of iterative reweighted sampling (section 4.1.2).

A row's weight is two to the power of the number of rounds that missed it. It is worked out from
those rounds' filters in each pass, so no pass writes anything.
"""

from typing import NamedTuple

import numpy as np

from pubsub_udfs import chance
from pubsub_udfs.arrays import Bits, Flags, Floats, Ints
from pubsub_udfs.assignment.block import Block
from pubsub_udfs.assignment.box_index import index_rows
from pubsub_udfs.assignment.coverage import uncovered
from pubsub_udfs.assignment.model import Tree
from pubsub_udfs.compiled import kernel

Slots = tuple[Tree, Floats]


class Drawn(NamedTuple):
    """The rows with the earliest times in an exponential race, which is a draw by weight."""

    time: Floats
    key: Ints
    place: np.ndarray
    interests: Floats
    eligible: Bits

    def earliest(self, count: int) -> "Drawn":
        return self.take(np.lexsort((self.key, self.time))[:count])

    def take(self, rows: Ints | slice) -> "Drawn":
        return Drawn._make(field[rows] for field in self)


class Missed(NamedTuple):
    """Rows counted by how often their weight has doubled."""

    every: Ints
    missed: Ints


def join(parts: list[Drawn]) -> Drawn:
    return Drawn(*map(np.concatenate, zip(*parts, strict=True)))


def draw(history: list[Slots], salt: int, count: int, block: Block) -> Drawn:
    luck = np.zeros(len(block.key))
    _luck(block.key, salt, luck)
    time = -np.log1p(-luck) / 2.0 ** _misses(history, block).sum(axis=0)
    interests = block.interests[block.first[:-1]]
    return Drawn(time, block.key, block.place, interests, block.eligible).earliest(count)


def check(history: list[Slots], filters: Slots, block: Block) -> Missed:
    misses = _misses([*history, filters], block)
    doublings, levels = misses[:-1].sum(axis=0), len(history) + 1
    return Missed(*(np.bincount(d, minlength=levels) for d in (doublings, doublings[misses[-1]])))


def _misses(rounds: list[Slots], block: Block) -> Flags:
    misses = np.zeros((len(rounds), len(block.key)), bool)
    if misses.size:
        rows = index_rows(block.demand, rounds[0][0].leaves)
        for missed, (tree, rects) in zip(misses, rounds, strict=True):
            missed[uncovered(rows, tree, rects)] = True
    return misses


@kernel
def _luck(key: Ints, salt: int, out: Floats) -> None:
    for i in range(len(key)):
        out[i] = chance.hashed(key[i], salt)
