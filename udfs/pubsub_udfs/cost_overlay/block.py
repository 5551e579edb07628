"""Users in blocks, each with its channels, and the passes that read and score them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from pubsub_udfs.arrays import Flags, Floats, Ints, Small, offsets
from pubsub_udfs.cost_overlay import access, presence
from pubsub_udfs.cost_overlay.access import Tariff
from pubsub_udfs.cost_overlay.model import Crowd, Ties, sums
from pubsub_udfs.cost_overlay.presence import Cells

SEATS_SCHEMA = "key long, home int, unreachable boolean"
_SHOWN = 5


class Block(NamedTuple):
    number: int
    key: Ints  # sorted, so that users are in a random order
    home: Small
    spots: np.ndarray  # places, until `weigh`
    traffic: Floats  # what is sent, until `weigh`
    channels: Ints  # those that `other` refers to: hashes until `weigh`, and then numbers
    first: Ints
    other: Small
    rate: Floats
    listens: Flags

    @property
    def ties(self) -> Ties:
        channel = self.channels.astype(np.int32)[self.other]
        return Ties(self.first, channel, self.rate, self.listens)

    def crowd(self, tariff: Tariff, capacity: Floats) -> Crowd:
        return Crowd(tariff, np.ascontiguousarray(self.spots), self.traffic, capacity)


class Census(NamedTuple):
    """A block's channels, and its rows that refer to no user or have no valid rate."""

    hashes: Ints
    text: np.ndarray  # the UTF-8 of their names, end to end
    starts: Ints
    rate: Floats
    members: Ints
    listeners: Ints
    faulty: int

    @property
    def names(self) -> pa.Array:
        buffers = map(pa.py_buffer, (self.starts, self.text))
        return pa.LargeStringArray.from_buffers(len(self.hashes), *buffers)


class Weights(NamedTuple):
    """A block's demand, and a count and a few keys of each kind of user that is in trouble."""

    demand: float
    unknown_site: int
    unknown_site_keys: Ints
    unreachable: int
    unreachable_keys: Ints
    oversized: int
    oversized_keys: Ints
    oversized_traffic: Floats


class Tally(NamedTuple):
    access: float
    users: Ints
    load: Floats
    unassigned: int
    unreachable: int
    cell: Ints
    rate: Floats
    listens: Flags

    @property
    def cells(self) -> Cells:
        return Cells(self.cell, self.rate, self.listens)


class Seats(NamedTuple):
    key: Ints
    home: Small
    unreachable: Flags


def build(number: int, users: pa.Table, sent: pa.Table, heard: pa.Table) -> tuple[Block, Census]:
    """From `key`, `home` and a place; `key`, `channel` and `rate`; and `key` and `channel`."""
    users = users.sort_by("key")
    key, home, *place = (column.to_numpy() for column in users.columns)
    hashes, names, channel = _channels(
        pa.chunked_array(sent["channel"].chunks + heard["channel"].chunks, sent["channel"].type)
    )
    user = pd.Index(key).get_indexer(
        pd.Index(np.r_[sent["key"].to_numpy(), heard["key"].to_numpy()])
    )
    rate = np.r_[sent["rate"].to_numpy(), np.zeros(len(heard))]
    faulty = np.count_nonzero((user < 0) | ~(rate >= 0) | np.isinf(rate))
    ties = _ties(
        len(key), np.maximum(user, 0) * len(hashes) + channel, rate, len(sent), len(hashes)
    )
    block = Block(
        number,
        key,
        home.astype(np.int32),
        np.stack(place, 1),
        sums(ties.owners, ties.rate, len(key)),
        hashes,
        *ties,
    )
    starts, text = (
        np.frombuffer(own or b"", kind)
        for own, kind in zip(names.buffers()[1:], (np.int64, np.uint8), strict=True)
    )
    counts = (
        np.bincount(own, minlength=len(hashes)) for own in (ties.other, ties.other[ties.listens])
    )
    return block, Census(
        hashes, text, starts, sums(ties.other, ties.rate, len(hashes)), *counts, int(faulty)
    )


def _channels(column: pa.ChunkedArray) -> tuple[Ints, pa.Array, Ints]:
    """Their hashes in order, their names as text, and each row's place among those."""
    coded = column.combine_chunks().dictionary_encode()
    names = coded.dictionary.cast(pa.large_string())
    hashes = pd.util.hash_array(names.to_numpy(zero_copy_only=False), categorize=False).view(
        np.int64
    )
    order = np.argsort(hashes)
    return hashes[order], names.take(order), np.argsort(order)[coded.indices.to_numpy()]


def _ties(users: int, pair: Ints, rate: Floats, publications: int, channels: int) -> Ties:
    """Publications come first. Rates add up in an order that the rows' does not change."""
    order = np.argsort(pair)
    pair = pair[order]
    starts = np.diff(pair, prepend=-1) > 0
    tie, rate, known = np.cumsum(starts) - 1, rate[order], pair[starts]
    crowded = np.flatnonzero((np.bincount(tie, rate > 0) > 2)[tie])
    rate[crowded] = rate[crowded[np.lexsort((rate[crowded], tie[crowded]))]]
    user, channel = np.divmod(known, max(1, channels))
    listens = np.zeros(len(known), bool)
    listens[tie[order >= publications]] = True
    first = offsets(np.bincount(user, minlength=users))
    return Ties(first, channel.astype(np.int32), sums(tie, rate, len(known)), listens)


def weigh(
    tariff: Tariff, capacity: Floats, hashes: Ints, rate: Floats, block: Block
) -> tuple[Block, Weights]:
    """A user's traffic is what it sends, and all that others send on its channels."""
    block = block._replace(channels=np.searchsorted(hashes, block.channels))
    ties, unknown = block.ties, tariff.unknown(block.spots)
    traffic = sums(ties.owners, np.where(ties.listens, rate[ties.other], ties.rate), len(block.key))
    spots = tariff.spots(block.spots, block.traffic, traffic)
    room = tariff.most_room(spots, capacity)
    unreachable, oversized = room < 0, np.flatnonzero(traffic > room)
    largest = oversized[np.argsort(-traffic[oversized], kind="stable")[:_SHOWN]]
    return block._replace(spots=spots, traffic=traffic), Weights(
        float(traffic.sum()),
        int(unknown.sum()),
        block.key[unknown][:_SHOWN],
        int(unreachable.sum()),
        block.key[unreachable][:_SHOWN],
        len(oversized),
        block.key[largest],
        traffic[largest],
    )


def tally(tariff: Tariff, block: Block) -> Tally:
    brokers, seated = len(tariff.brokers), block.home >= 0
    price = access.paid(tariff, np.ascontiguousarray(block.spots), block.home)
    reached = np.isfinite(price)
    return Tally(
        float(block.traffic[reached] @ price[reached]),
        np.bincount(block.home[seated], minlength=brokers),
        sums(block.home[seated], block.traffic[seated], brokers),
        int((~seated).sum()),
        int((~reached).sum()),
        *presence.of(block.ties, block.home, brokers),
    )


def seats(tariff: Tariff, block: Block) -> Seats:
    price = access.paid(tariff, np.ascontiguousarray(block.spots), block.home)
    return Seats(block.key, block.home, np.isinf(price))
