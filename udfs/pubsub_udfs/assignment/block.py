"""A block of subscribers: how one is made from rows, and turned back into rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pubsub_udfs import bits
from pubsub_udfs.arrays import Bits, Flags, Floats, Ints
from pubsub_udfs.assignment import model
from pubsub_udfs.assignment.filters import slots_holding
from pubsub_udfs.assignment.measure import Scale
from pubsub_udfs.assignment.model import Demand, Tree
from pubsub_udfs.places import Origins

NO_LEAF = -1
SHOWN = 5
# A latency that equals its limit on paper may pass it by rounding.
_TOLERANCE = 1e-10


class Routes(NamedTuple):
    """The way from the publisher to a subscriber through each leaf."""

    last_hop: Origins
    upstream: Floats
    serving: Flags  # False for a drained leaf
    max_detour: float


class Block(NamedTuple):
    """Subscribers in the order of their keys."""

    number: int
    key: Ints
    place: np.ndarray
    least: Floats  # latency through the best leaf
    limit: Floats  # the most latency allowed
    first: Ints  # these three are a `Demand`
    interests: Floats
    eligible: Bits
    leaf: Ints
    fine: Floats  # the interests on the finest scale; no columns if that is the same

    @property
    def demand(self) -> Demand:
        return Demand(self.first, self.interests, self.eligible)

    @property
    def finest(self) -> Floats:
        return self.fine if self.fine.shape[1] else self.interests

    def take(self, rows: Ints) -> "Block":
        fine = self.demand._replace(interests=self.fine).take(rows).interests
        own = self.key[rows], self.place[rows], self.least[rows], self.limit[rows]
        return Block(self.number, *own, *self.demand.take(rows), self.leaf[rows], fine)


class Faults(NamedTuple):
    """Counts of rows that cannot be planned, and the keys of a few of each."""

    repeated: int
    unknown_site: int
    unknown_site_keys: Ints
    stranded: int
    stranded_keys: Ints


class Placed(NamedTuple):
    """The columns that a plan adds to a subscriber."""

    key: Ints
    leaf: Ints
    slot: Ints
    latency: Floats
    detour: Floats
    limit: Floats


PLACED_SCHEMA = "key long, leaf long, slot long, latency double, detour double, limit double"


def build(routes: Routes, scale: Scale, number: int, rows: pd.DataFrame) -> tuple[Block, Faults]:
    """`rows` has key, leaf, max_latency (negative for none), and numbered place, low and high."""
    rows = rows.sort_values("key")
    key = rows["key"].to_numpy(np.int64)
    place = _matrix(rows, "place", routes.last_hop.places.dtype)
    least, limit, eligible = _eligibility(routes, place, rows["max_latency"].to_numpy(float))
    bounds = _matrix(rows, "low", float), _matrix(rows, "high", float)
    demand = model.one_interest_each(scale.boxes(*bounds), eligible)
    fine = scale.finest.boxes(*bounds) if scale.values else np.zeros((len(key), 0))
    leaf = rows["leaf"].to_numpy(np.int64)
    block = Block(number, key, place, least, limit, *demand, leaf, fine.astype(np.float32))
    unknown, stranded = key[routes.last_hop.unknown(place)], key[~eligible.any(axis=1)]
    repeated = int((key[1:] == key[:-1]).sum())
    return block, Faults(repeated, len(unknown), unknown[:SHOWN], len(stranded), stranded[:SHOWN])


def _matrix(rows: pd.DataFrame, prefix: str, kind: type | np.dtype) -> np.ndarray:
    return np.ascontiguousarray(rows.filter(regex=rf"^{prefix}\d").to_numpy(kind))


def _eligibility(
    routes: Routes, place: np.ndarray, max_latency: Floats
) -> tuple[Floats, Floats, Bits]:
    """The only place that decides which leaves a subscriber may use."""
    least, limit = np.zeros(len(place)), np.zeros(len(place))
    eligible = np.zeros((len(place), bits.words_for(len(routes.serving))), np.int64)
    upstream = np.where(routes.serving, routes.upstream, np.inf)
    for rows, latency in routes.last_hop.tiles(place):
        latency += upstream
        least[rows] = latency.min(axis=1)
        unlimited = np.isinf(routes.max_detour)
        by_detour = np.inf if unlimited else least[rows] * (1 + routes.max_detour)
        allowed = np.where(max_latency[rows] >= 0, max_latency[rows], by_detour)
        # Finite, so that even an unlimited subscriber needs a leaf that can reach it.
        limit[rows] = np.minimum(allowed * (1 + _TOLERANCE), np.finfo(float).max)
        eligible[rows] = bits.pack(latency <= limit[rows, None])
    return least, limit, eligible


def merge(blocks: list[Block]) -> Block:
    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(block, field) for block in blocks])

    if len(blocks) == 1:
        return blocks[0]
    demand = model.concatenate([block.demand for block in blocks])
    rows = map(joined, ("key", "place", "least", "limit"))
    return Block(0, *rows, *demand, joined("leaf"), joined("fine"))  # type: ignore[call-arg]


def placed(routes: Routes, tree: Tree, rects: Floats, block: Block) -> Placed:
    """`slot` is the one that holds the subscriber's first interest."""
    latency = routes.last_hop.latency_from(block.leaf, block.place) + routes.upstream[block.leaf]
    with np.errstate(divide="ignore", invalid="ignore"):
        detour = np.where(latency <= block.least, 0.0, latency / block.least - 1)
    detour[np.isinf(latency)] = np.inf
    slots = slots_holding(tree, rects, block.interests[block.first[:-1]], block.leaf)
    return Placed(block.key, block.leaf, slots, latency, detour, block.limit)
