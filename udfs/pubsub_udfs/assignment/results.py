"""From a solved block back to rows."""

from typing import NamedTuple

import numpy as np

from pubsub_udfs.arrays import Flags, Floats, Ints
from pubsub_udfs.assignment.block import Block, Routes
from pubsub_udfs.assignment.categories.sets import Cover, Values, holding_slots
from pubsub_udfs.assignment.model import Tree
from pubsub_udfs.moves import LOOSE

PLACED_SCHEMA = (
    "key long, leaf long, slot long, latency double, detour double, limit double, barred boolean, "
    "forced boolean"
)
OUTERMOST_SCHEMA = "tag long, slot long"


class Placed(NamedTuple):
    """The columns that a plan adds to a subscriber."""

    key: Ints
    leaf: Ints
    slot: Ints  # the one that holds its interest, unless those have a table of their own
    latency: Floats
    detour: Floats
    limit: Floats
    barred: Flags  # from that leaf, by its zone
    forced: Flags  # in a re-plan, whether it had to move


class Outermost(NamedTuple):
    tag: Ints
    slot: Ints


def placed(routes: Routes, tree: Tree, cover: Cover, block: Block) -> Placed:
    latency = routes.last_hop.latency_from(block.leaf, block.place) + routes.upstream[block.leaf]
    with np.errstate(divide="ignore", invalid="ignore"):
        detour = np.where(latency <= block.least, 0.0, latency / block.least - 1)
    detour[np.isinf(latency)] = np.inf
    slots = np.full(len(block.key), -1) if block.tag.shape[1] else _slots(tree, cover, block)
    barred, at = np.zeros(len(block.key), bool), np.flatnonzero(block.leaf >= 0)
    if block.zone.shape[1]:
        barred[at] = (block.zone[at, block.leaf[at] >> 6] >> (block.leaf[at] & 63)) & 1 == 0
    return Placed(
        block.key, block.leaf, slots, latency, detour, block.limit, barred, block.freedom == LOOSE
    )


def outermost(values: Values, tree: Tree, cover: Cover, block: Block) -> Outermost:
    """The interests that may set a side of their rectangle, and at least one for each."""
    slots = _slots(tree, cover, block)
    order = np.argsort(slots, kind="stable")[np.count_nonzero(slots < 0) :]
    _, starts, sizes = np.unique(slots[order], return_index=True, return_counts=True)
    ranges = block.finest[order][:, values.ranged(block.finest.shape[1])]
    kept = (ranges == np.maximum.reduceat(ranges, starts).repeat(sizes, axis=0)).any(axis=1)
    kept[starts] = True
    return Outermost(block.tag[order[kept], 0], slots[order[kept]])


def _slots(tree: Tree, cover: Cover, block: Block) -> Ints:
    return holding_slots(tree, cover, block.interests, block.numbers, block.leaf_of_interests)
