"""Subscribers with only what the choice of sets needs, so that millions fit on the driver."""

from typing import NamedTuple

import numpy as np

from pubsub_udfs.arrays import Bits, Floats, Ints, Small, offsets
from pubsub_udfs.assignment.block import Block
from pubsub_udfs.assignment.categories.sets import Cover, Values, holding_slots
from pubsub_udfs.assignment.model import Tree


class Wants(NamedTuple):
    counts: Small  # these three are for each subscriber
    eligible: Bits
    leaf: Ints
    ranges: Floats  # these three for each interest: its box without the categories
    numbers: Small
    start: np.ndarray  # which of its leaf's rectangles it is in at first

    @property
    def first(self) -> Ints:
        return offsets(self.counts)


def of_block(values: Values, tree: Tree, cover: Cover, blocks: int, block: Block) -> Wants:
    """Nothing from past that many blocks. Interests start where `cover` holds them."""
    block = block if block.number < blocks else block.take(np.zeros(0, np.int64))
    counts, leaf = np.diff(block.first), block.leaf_of_interests
    numbers = block.numbers if cover.sets.shape[1] else block.numbers[:, :0].copy()
    start = holding_slots(tree, cover, block.interests, numbers, leaf) - tree.first_slot[leaf]
    ranges = block.interests[:, values.ranged(block.interests.shape[1])]
    return Wants(
        counts.astype(np.int32),
        block.eligible,
        block.leaf,
        np.ascontiguousarray(ranges),
        block.numbers,
        start.clip(0).astype(np.int8),
    )


def joined(parts: list[Wants]) -> Wants:
    return Wants(*map(np.concatenate, zip(*parts, strict=True)))
