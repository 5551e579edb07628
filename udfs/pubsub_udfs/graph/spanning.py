"""Kruskal's algorithm, on arrays and on a stream of links too long to hold."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pubsub_udfs.arrays import Flags, Ints, Small
from pubsub_udfs.compiled import inlined, kernel
from pubsub_udfs.passes import Batches


@inlined
def find(parent: Small, vertex: int) -> int:
    while parent[vertex] != vertex:
        parent[vertex] = parent[parent[vertex]]
        vertex = parent[vertex]
    return vertex


@inlined
def unite(parent: Small, a: int, b: int) -> bool:
    """Whether they were apart. The lesser root stays one."""
    a, b = find(parent, a), find(parent, b)
    parent[max(a, b)] = min(a, b)
    return a != b


def forest(vertices: int, ends: Small, order: np.ndarray) -> Ints:
    """The links that close no cycle with those before them in `order`."""
    order = order.astype(np.int64)
    return order[_joining(np.arange(vertices, dtype=np.int32), ends[order])]


@kernel
def _joining(parent: Small, ends: Small) -> Flags:
    kept = np.zeros(len(ends), np.bool_)
    for i in range(len(ends)):
        kept[i] = unite(parent, ends[i, 0], ends[i, 1])
    return kept


class _Numbers(NamedTuple):
    """A hash table from the key of a vertex to its number, in the order that they were met."""

    slots: Small  # a number, or -1
    keys: Ints  # of each number
    met: Ints  # how many


def sift(vertices: int, batches: Batches) -> Batches:
    """Of links that come cheapest first, those of the forest. Columns `a` and `b` are the hashes
    of their ends. Memory follows the number of vertices, of which there are at most so many."""
    slots = np.full(1 << (vertices * 3 // 2).bit_length(), -1, np.int32)
    numbers = _Numbers(slots, np.zeros(vertices, np.int64), np.zeros(1, np.int64))
    parent = np.arange(vertices, dtype=np.int32)
    for batch in batches:
        keys = np.c_[batch["a"].to_numpy(), batch["b"].to_numpy()]
        ends = _number(numbers, keys.ravel()).reshape(-1, 2)
        yield batch.filter(pa.array(_joining(parent, ends)))


@kernel
def _number(numbers: _Numbers, keys: Ints) -> Small:
    found, mask = np.zeros(len(keys), np.int32), len(numbers.slots) - 1
    for i, key in enumerate(keys):
        slot = key & mask
        while numbers.slots[slot] >= 0 and numbers.keys[numbers.slots[slot]] != key:
            slot = (slot + 1) & mask
        if numbers.slots[slot] < 0:
            numbers.slots[slot], numbers.keys[numbers.met[0]] = numbers.met[0], key
            numbers.met[0] += 1
        found[i] = numbers.slots[slot]
    return found
