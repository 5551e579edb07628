"""A first overlay among many nodes, from a list of the links that are allowed."""

import numpy as np

from pubsub_udfs.arrays import Flags, Ints, Small
from pubsub_udfs.compiled import helper, inlined, kernel
from pubsub_udfs.references import by_reference
from pubsub_udfs.topics.interests import Interests, shared


def sift(interests: Interests) -> Small:
    """Under a rising cap on degrees, take each link that joins pieces, the best first."""
    node = np.repeat(np.arange(interests.nodes), np.diff(interests.first_partner))
    links = np.c_[node, interests.partners][node < interests.partners]
    piece, degree = np.arange(len(interests.node)), np.zeros(interests.nodes, np.int64)
    gain, found, cap = np.zeros(len(links), np.int64), [np.zeros((0, 2), np.int64)], 0
    while len(links):
        taken = _take(interests, links, cap, piece, degree, gain)
        found.append(links[taken])
        left = np.flatnonzero(gain * ~taken)
        left = left[np.argsort(-gain[left], kind="stable")]
        links, gain, cap = links[left], gain[left], cap + 1 + cap // 8
    return np.concatenate(found).astype(np.int32)


@kernel
def _take(whole: Interests, links: Ints, cap: int, piece: Ints, degree: Ints, gain: Ints) -> Flags:
    """`gain` becomes the number of pieces that each link would join."""
    interests, taken = by_reference(whole), np.zeros(len(links), np.bool_)
    for i in range(len(links)):
        a, b = links[i, 0], links[i, 1]
        room = max(degree[a], degree[b]) < cap
        gain[i] = _joins(interests, a, b, piece, room)
        taken[i] = room and gain[i] > 0
        degree[a] += taken[i]
        degree[b] += taken[i]
    return taken


@helper
def _joins(interests: Interests, a: int, b: int, piece: Ints, joining: bool) -> int:
    count, (own, other) = 0, shared(interests, interests.first[a], a, interests.first[b], b)
    while own >= 0:
        here, there = _root(piece, own), _root(piece, other)
        count += here != there
        piece[here] = there if joining else here
        own, other = shared(interests, own + 1, a, other + 1, b)
    return count


@inlined
def _root(piece: Ints, member: int) -> int:
    while piece[member] != member:
        piece[member] = piece[piece[member]]
        member = piece[member]
    return member
