"""A block of subscribers."""

from typing import Any, NamedTuple

import numpy as np

from pubsub_udfs import bits
from pubsub_udfs.arrays import Bits, Flags, Floats, Ints, Small, offsets, ranges
from pubsub_udfs.assignment.model import Demand
from pubsub_udfs.places import Origins

NO_LEAF = -1


class Routes(NamedTuple):
    """The way from the publisher to a subscriber through each leaf."""

    last_hop: Origins
    upstream: Floats
    serving: Flags  # False for a drained leaf
    max_detour: float

    def usable(self, zone: Bits) -> Flags:
        """The leaves that some rows may use, latency aside. It broadcasts over those rows."""
        if not zone.shape[1]:
            return self.serving
        return self.serving & bits.unpack(zone, len(self.serving))


class Block(NamedTuple):
    """Those with most interests come first, which keeps a `BoxIndex` small; then by key."""

    number: int
    key: Ints
    place: np.ndarray
    zone: Bits  # the leaves that its zone allows; no words without zones
    least: Floats  # latency through the best leaf
    limit: Floats  # the most latency allowed
    eligible: Bits
    leaf: Ints
    home: np.ndarray  # in a re-plan, the leaf that it has now
    freedom: np.ndarray  # and what it may do there
    first: Ints  # as in a `Demand`. The rest are for each interest.
    interests: Floats
    fine: Floats  # the same on the finest scale; no columns if that is no different
    numbers: Small  # of its value in each category
    tag: Ints  # one column, by which to find it in a table of interests; or none

    @property
    def demand(self) -> Demand:
        return Demand(self.first, self.interests, self.eligible)

    @property
    def finest(self) -> Floats:
        return self.fine if self.fine.shape[1] else self.interests

    @property
    def leaf_of_interests(self) -> Ints:
        return self.leaf.repeat(np.diff(self.first))

    def take(self, rows: Ints) -> "Block":
        counts = np.diff(self.first)[rows]
        picked = ranges(self.first[rows], counts)
        fields: tuple[Any, ...] = self
        own = (field[rows] for field in fields[_OF_ROWS])
        theirs = (field[picked] for field in fields[_OF_INTERESTS])
        return Block._make([self.number, *own, offsets(counts), *theirs])


_FIRST = Block._fields.index("first")
_OF_ROWS, _OF_INTERESTS = slice(1, _FIRST), slice(_FIRST + 1, None)


def merge(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    fields = list(zip(*blocks, strict=True))
    first = offsets(np.concatenate([np.diff(block.first) for block in blocks]))
    own, theirs = (map(np.concatenate, fields[some]) for some in (_OF_ROWS, _OF_INTERESTS))
    return Block._make([0, *own, first, *theirs])
