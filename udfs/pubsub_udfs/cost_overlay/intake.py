"""From the rows of users, publications and subscriptions to one stored block."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from pubsub_udfs.arrays import Flags, Floats, Ints, Small, numbered, offsets
from pubsub_udfs.cost_overlay.model import Ties, sums


class Stored(NamedTuple):
    number: int
    key: Ints  # sorted, so that users are in a random order
    home: Small
    before: Small  # in a re-plan, `home` as it came
    freedom: np.ndarray
    place: np.ndarray
    sent: Floats
    channels: Ints  # the hashes of those that `other` refers to
    first: Ints
    other: np.ndarray  # in the narrowest type, since passes pay by the byte
    rate: Floats
    listens: Flags


class Census(NamedTuple):
    """A block's channels."""

    hashes: Ints
    starts: Ints
    text: np.ndarray  # the UTF-8 of their names, end to end
    rate: Floats
    members: Ints
    listeners: Ints
    unheard: float  # the rate from publishers that do not subscribe
    faulty: bool  # whether a row refers to no user or has no valid rate

    @property
    def names(self) -> pa.Array:
        buffers = map(pa.py_buffer, (self.starts, self.text))
        return pa.LargeStringArray.from_buffers(len(self.hashes), *buffers)


def build(
    most: int, number: int, users: pa.Table, sent: pa.Table, heard: pa.Table
) -> tuple[Stored, Census]:
    """From key, home, freedom and a place; key, channel and rate; and key and channel.

    The census is cut after one channel more than `most`, which tells the driver to refuse.
    """
    key, home, freedom, *place = (column.to_numpy() for column in users.sort_by("key").columns)
    both = pa.chunked_array(sent["channel"].chunks + heard["channel"].chunks, sent["channel"].type)
    hashes, names, channel = _channels(both.combine_chunks())
    user = pd.Index(key).get_indexer(np.r_[sent["key"].to_numpy(), heard["key"].to_numpy()])
    rate = np.r_[sent["rate"].to_numpy(), np.zeros(len(heard))]
    faulty = user.min(initial=0) < 0 or not ((rate >= 0) & (rate < np.inf)).all()
    ties = _ties(
        np.maximum(user, 0) * len(hashes) + channel, rate, len(sent), len(key), len(hashes)
    )
    total = sums(ties.owners, ties.rate, len(key))
    homes = home.astype(np.int32), home.astype(np.int16), freedom.astype(np.int8)
    stored = Stored._make([number, key, *homes, np.stack(place, 1), total, hashes, *ties])
    narrow = ties.other.astype(np.min_scalar_type(len(hashes)))
    kept, names = slice(most + 1), names.take(np.arange(min(most + 1, len(names))))
    return stored._replace(other=narrow), Census(
        hashes[kept],
        np.frombuffer(names.buffers()[1], np.int64),
        np.frombuffer(names.buffers()[2] or b"", np.uint8),
        sums(ties.other, ties.rate, len(hashes))[kept],
        np.bincount(ties.other, minlength=len(hashes))[kept],
        np.bincount(ties.other[ties.listens], minlength=len(hashes))[kept],
        float(ties.rate[~ties.listens].sum()),
        bool(faulty),
    )


def _channels(column: pa.Array) -> tuple[Ints, pa.Array, Ints]:
    """Their hashes in order, their names as text, and each row's place among those."""
    coded = column.dictionary_encode()
    names = coded.dictionary.cast(pa.large_string())
    texts = names.to_numpy(zero_copy_only=False)
    hashes = pd.util.hash_array(texts, categorize=False).view(np.int64)
    order = np.argsort(hashes)
    return hashes[order], names.take(order), np.argsort(order)[coded.indices.to_numpy()]


def _ties(pair: Ints, rate: Floats, publications: int, users: int, channels: int) -> Ties:
    """Publications come first. Rates add up in an order that the rows' does not change."""
    known, tie = numbered(pair)
    sending, rate = tie[:publications], rate[:publications].copy()
    crowded = np.flatnonzero((np.bincount(sending) > 2)[sending])
    order = crowded[np.argsort(rate[crowded])]
    sending[crowded], rate[crowded] = sending[order], rate[order]
    listens = np.zeros(len(known), bool)
    listens[tie[publications:]] = True
    user, channel = np.divmod(known, max(1, channels))
    first = offsets(np.bincount(user, minlength=users))
    return Ties(first, channel.astype(np.int32), sums(sending, rate, len(known)), listens)
