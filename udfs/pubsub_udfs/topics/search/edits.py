"""Adding and dropping links."""

import numpy as np

from pubsub_udfs import chance
from pubsub_udfs.arrays import Ints, Small
from pubsub_udfs.compiled import helper, inlined, kernel, wide
from pubsub_udfs.references import by_reference
from pubsub_udfs.topics.interests import Interests, shared
from pubsub_udfs.topics.search import walks
from pubsub_udfs.topics.search.overlay import (
    FIXED,
    IDLE,
    LINKS,
    NONE,
    STEP,
    STRANDS,
    WORK,
    Overlay,
    allocate,
)


def load(interests: Interests, links: Small, weight: Ints, rng: Ints, fixed: int = 0) -> Overlay:
    """With room to grow by a quarter. Links are numbered as given, and the first are `fixed`."""
    strands = np.zeros(len(interests.audiences), np.int64)
    _count_strands(interests, links, strands)
    overlay = allocate(interests, len(links) * 5 // 4 + 64, strands * 9 // 8 + 1, weight, rng)
    _load(overlay, links, np.zeros(len(interests.node), np.int64))
    overlay.counts[FIXED] = fixed
    return overlay


def in_use(overlay: Overlay) -> Small:
    return overlay.links.order[: overlay.counts[LINKS]]


def current(overlay: Overlay) -> Small:
    return overlay.links.node.reshape(-1, 2)[in_use(overlay)]


@kernel
def _count_strands(whole: Interests, links: Small, out: Ints) -> None:
    interests, first = by_reference(whole), whole.first
    for i in range(len(links)):
        a, b = wide(links[i, 0]), wide(links[i, 1])
        own, other = shared(interests, first[a], a, first[b], b)
        while own != NONE:
            out[interests.topic[own]] += 1
            own, other = shared(interests, own + 1, a, other + 1, b)


@kernel
def _load(whole: Overlay, links: Small, sums: Ints) -> None:
    """Label a spanning forest's other strands at random, and its own from the leaves up."""
    overlay = by_reference(whole)
    strands, via = overlay.strands, overlay.walks.via
    for i in range(len(links)):
        add(overlay, wide(links[i, 0]), wide(links[i, 1]), wide(0))
    for start in range(len(via)):
        if overlay.pieces.piece[start] != NONE:
            continue
        size = walks.flood(overlay, start, len(via) + 1)
        weight = overlay.weight[overlay.members.topic[start]]
        walks.new_piece(overlay, wide(0), size)
        for at in range(size - 1, -1, -1):
            member = overlay.walks.queues[0, at]
            arc = strands.first_arc[member]
            while arc != NONE:
                target = strands.target[arc]
                if via[target] != arc and via[member] != arc ^ 1 and not strands.label[arc >> 1]:
                    mask = _fresh_label(overlay)
                    walks.flip(overlay, arc >> 1, mask, weight)
                    sums[member] ^= mask
                    sums[target] ^= mask
                arc = strands.next_arc[arc]
            if at and sums[member]:
                walks.flip(overlay, via[member] >> 1, sums[member], weight)
                sums[strands.target[via[member] ^ 1]] ^= sums[member]


@inlined
def _fresh_label(overlay: Overlay) -> int:
    return int(chance.uniform(overlay.rng) * 2.0**53) + 1


@helper
def add(overlay: Overlay, a: int, b: int, keeping: int) -> None:
    """Unless `keeping`, leave pieces and labels for later."""
    links, first, member = overlay.links, overlay.interests.first, overlay.members.of_subscription
    link = links.order[overlay.counts[LINKS]]
    overlay.counts[LINKS] += 1
    overlay.counts[WORK] += first[a + 1] - first[a] + first[b + 1] - first[b]
    links.first_strand[link], links.loss[link], links.born[link] = NONE, 0, overlay.counts[STEP]
    for half, node in ((2 * link, a), (2 * link + 1, b)):
        links.node[half], links.next_half[half] = node, links.first_half[node]
        links.first_half[node] = half
        links.degree[node] += 1
    own, other = shared(overlay.interests, first[a], a, first[b], b)
    while own != NONE:
        _add_strand(overlay, wide(link), wide(member[own]), wide(member[other]), keeping)
        own, other = shared(overlay.interests, own + 1, a, other + 1, b)


@inlined
def _add_strand(overlay: Overlay, link: int, own: int, other: int, keeping: int) -> None:
    links, strands, topic = overlay.links, overlay.strands, overlay.members.topic[own]
    strand, label = wide(strands.first_spare[topic]), 0
    if strand == NONE:
        strand = overlay.counts[STRANDS]
        overlay.counts[STRANDS] += 1
    else:
        strands.first_spare[topic] = strands.next_strand[strand]
    if keeping and overlay.pieces.piece[own] != overlay.pieces.piece[other]:
        walks.merge_pieces(overlay, own, other)
    elif keeping:
        label = _fresh_label(overlay)
        walks.flip_path(overlay, walks.meet(overlay, own, other)[0], label, overlay.weight[topic])
    links.loss[link] += overlay.weight[topic] * (label == 0)
    strands.label[strand], strands.link[strand] = label, link
    strands.next_strand[strand], links.first_strand[link] = links.first_strand[link], strand
    for arc, source, target in ((2 * strand, own, other), (2 * strand + 1, other, own)):
        strands.target[arc], strands.next_arc[arc] = target, strands.first_arc[source]
        strands.first_arc[source] = arc


@helper
def drop(overlay: Overlay, link: int) -> None:
    links = overlay.links
    for half in range(2 * link, 2 * link + 2):
        _unlist(links.first_half, links.next_half, links.node[half], half)
        links.degree[links.node[half]] -= 1
    overlay.counts[LINKS] -= 1
    end = overlay.counts[LINKS]
    last, place = links.order[end], links.place[link]
    links.order[place], links.place[last] = last, place
    links.order[end], links.place[link] = link, end
    while links.first_strand[link] != NONE:
        strand = wide(links.first_strand[link])
        links.first_strand[link] = overlay.strands.next_strand[strand]
        _drop_strand(overlay, strand)


@inlined
def _drop_strand(overlay: Overlay, strand: int) -> None:
    strands, pieces = overlay.strands, overlay.pieces
    a, b = wide(strands.target[2 * strand + 1]), wide(strands.target[2 * strand])
    topic = overlay.members.topic[a]
    _unlist(strands.first_arc, strands.next_arc, a, 2 * strand)
    _unlist(strands.first_arc, strands.next_arc, b, 2 * strand + 1)
    meeting, side, size = walks.meet(overlay, a, b)
    if meeting == NONE:
        pieces.size[pieces.piece[a]] -= size
        pieces.member[pieces.piece[a]] = a if side else b
        walks.new_piece(overlay, side, size)
    elif strands.label[strand]:  # its cycles go round by the other path
        walks.flip_path(overlay, meeting, strands.label[strand], overlay.weight[topic])
    strands.next_strand[strand], strands.first_spare[topic] = strands.first_spare[topic], strand


@helper
def drop_idle(overlay: Overlay) -> None:
    """Drop links that no topic needs."""
    while overlay.counts[IDLE]:
        overlay.counts[IDLE] -= 1
        link = wide(overlay.links.idle[overlay.counts[IDLE]])
        free = overlay.counts[FIXED] <= overlay.links.place[link] < overlay.counts[LINKS]
        if free and not overlay.links.loss[link]:
            drop(overlay, link)


@kernel
def drop_if_idle(whole: Overlay, links: Ints, most: int) -> None:
    """Up to so many of these, in turn."""
    overlay = by_reference(whole)
    for link in links:
        if most and not overlay.links.loss[link]:
            drop(overlay, link)
            most -= 1


@inlined
def _unlist(first: Small, following: Small, owner: int, item: int) -> None:
    at = first[owner]
    if at == item:
        first[owner] = following[item]
        return
    while following[at] != item:
        at = following[at]
    following[at] = following[item]
