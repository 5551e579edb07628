"""The search: reconnect a loose piece, at the cost of the cheapest links in the way.

A topic's weight rises each time that it is found apart, so the cost of leaving it so keeps
growing until some other, easier topic gives way.
"""

from pubsub_udfs import chance
from pubsub_udfs.compiled import helper, inlined, kernel, wide
from pubsub_udfs.references import by_reference
from pubsub_udfs.topics.search import edits, walks
from pubsub_udfs.topics.search.overlay import (
    LINKS,
    LOOSE,
    NONE,
    SAVED,
    SPARE_STRANDS,
    STEP,
    WORK,
    Overlay,
)

CONNECTED, SPENT, CRAMPED = range(3)
_PROTECTED_STEPS = 3
_NEAR, _STARTS = 24, 2  # of a piece's members, how many are listed, and how many of those tried
_SCANNED, _SCANNED_FOR_OTHERS = 2_000, 64  # of a topic's members
_SAMPLED_LINKS = 48
_NEVER = 1 << 60


@kernel
def run(whole: Overlay, cap: int, fewest: int, work: int, widest: int) -> int:
    """Connect every topic with no degree over `cap`, and save the links. Then go on with one
    link fewer each time, down to `fewest`. Say why it ended.

    Work is counted in steps along arrays, so the result does not depend on the clock.
    """
    overlay = by_reference(whole)
    counts, links, stop = overlay.counts, overlay.links, overlay.counts[WORK] + work
    edits.drop_idle(overlay)
    for node in range(len(links.degree)):
        while links.degree[node] > cap:
            edits.drop(overlay, _cheapest_half(overlay, node)[0] >> 1)
    while counts[WORK] < stop:
        if not counts[LOOSE]:
            _save(overlay)
            if counts[LINKS] <= fewest:
                return CONNECTED
        if counts[LINKS] == len(links.order) or counts[SPARE_STRANDS] < widest:
            return CRAMPED
        if counts[LOOSE]:
            _reconnect(overlay, cap)
            edits.drop_idle(overlay)
        while fewest < counts[SAVED] <= counts[LINKS]:
            edits.drop(overlay, _cheap_link(overlay))
    return SPENT


@inlined
def _save(overlay: Overlay) -> None:
    count = overlay.counts[SAVED] = overlay.counts[LINKS]
    for i in range(count):
        link = overlay.links.order[i]
        overlay.saved[i, 0] = overlay.links.node[2 * link]
        overlay.saved[i, 1] = overlay.links.node[2 * link + 1]
    overlay.counts[WORK] += count // 2


@helper
def _reconnect(overlay: Overlay, cap: int) -> None:
    links, pieces = overlay.links, overlay.pieces
    overlay.counts[STEP] += 1
    overlay.counts[WORK] += 100
    member = wide(pieces.member[pieces.loose[chance.below(overlay.rng, overlay.counts[LOOSE])]])
    _raise_weight(overlay, overlay.interests.topic[member])
    own = _easy_member(overlay, member, cap)
    node, left = wide(overlay.interests.node[own]), wide(NONE)
    if links.degree[node] >= cap:
        half = _cheapest_half(overlay, node)[0]
        left = wide(links.node[half ^ 1])
        edits.drop(overlay, half >> 1)
    partner = _best_partner(overlay, own, left, cap)
    edits.add(overlay, node, partner, wide(1))
    if links.degree[partner] > cap:
        edits.drop(overlay, _cheapest_half(overlay, partner)[0] >> 1)


@inlined
def _raise_weight(overlay: Overlay, topic: int) -> None:
    interests, strands = overlay.interests, overlay.strands
    members = interests.members[interests.first_member[topic] : interests.first_member[topic + 1]]
    if len(members) > _SCANNED and chance.below(overlay.rng, len(members)) > _SCANNED:
        return  # it takes a walk over the whole topic, and a large one has many ways back
    overlay.weight[topic] += 1
    overlay.counts[WORK] += 3 * len(members)
    for member in members:
        arc = strands.first_arc[member]
        while arc != NONE:
            overlay.links.loss[strands.link[arc >> 1]] += arc & (strands.label[arc >> 1] == 0)
            arc = strands.next_arc[arc]


@inlined
def _easy_member(overlay: Overlay, member: int, cap: int) -> int:
    """Of a few in a piece, the one that gives up least to take a link."""
    count, best, least = walks.flood(overlay, member, wide(_NEAR)), member, _NEVER
    for _ in range(min(count, _STARTS)):
        other = overlay.walks.queues[0, chance.below(overlay.rng, count)]
        loss = _eviction_loss(overlay, wide(overlay.interests.node[other]), cap)
        if loss < least:
            best, least = other, loss
    overlay.pieces.member[overlay.pieces.piece[member]] = best  # so that large pieces are roamed
    return best


@helper
def _best_partner(overlay: Overlay, own: int, left: int, cap: int) -> int:
    """A node in another piece of this subscription's topic, and not `left` if there is a choice."""
    interests, piece = overlay.interests, overlay.pieces.piece
    node, topic = wide(interests.node[own]), interests.topic[own]
    members = interests.members[interests.first_member[topic] : interests.first_member[topic + 1]]
    _tally(overlay, node, own, wide(1))
    best, most, at = NONE, -_NEVER, chance.below(overlay.rng, len(members))
    for tried in range(len(members)):
        if tried > _SCANNED and best != NONE:
            break
        at = at + 1 if at + 1 < len(members) else 0
        other = wide(interests.node[members[at]])
        if overlay.gain[other] > most and piece[members[at]] != piece[own]:
            score = overlay.gain[other] - _eviction_loss(overlay, other, cap)
            score = 1 - _NEVER if other == left else score
            if score > most:
                best, most = other, score
    overlay.counts[WORK] += min(len(members), _SCANNED)
    _tally(overlay, node, own, wide(0))
    return best


@helper
def _tally(overlay: Overlay, node: int, skipped: int, keep: int) -> None:
    """For other nodes, the weight of this one's other topics that a link would join; or zero."""
    interests, pieces = overlay.interests, overlay.pieces
    overlay.counts[WORK] += interests.first[node + 1] - interests.first[node]
    for own in range(interests.first[node], interests.first[node + 1]):
        topic, piece = interests.topic[own], pieces.piece[own]
        if own == skipped or pieces.in_topic[topic] == 1:
            continue
        members = interests.members[
            interests.first_member[topic] : interests.first_member[topic + 1]
        ]
        if len(members) <= (_SCANNED_FOR_OTHERS if pieces.place[piece] == NONE else 4 * _SCANNED):
            overlay.counts[WORK] += len(members)
            for member in members:
                other, joins = interests.node[member], pieces.piece[member] != piece
                overlay.gain[other] = keep * (overlay.gain[other] + overlay.weight[topic] * joins)


@inlined
def _eviction_loss(overlay: Overlay, node: int, cap: int) -> int:
    return _cheapest_half(overlay, node)[1] if overlay.links.degree[node] >= cap else 0


@helper
def _cheapest_half(overlay: Overlay, node: int) -> tuple[int, int]:
    """The node's end of its link of least loss, the oldest of equals, and that loss."""
    links = overlay.links
    best, least, half = NONE, _NEVER, wide(links.first_half[node])
    overlay.counts[WORK] += 2 * links.degree[node]
    while half != NONE:
        loss = _guarded_loss(overlay, half >> 1)
        if loss <= least:
            best, least = half, loss
        half = links.next_half[half]
    return best, least


@inlined
def _cheap_link(overlay: Overlay) -> int:
    best, least = NONE, _NEVER
    overlay.counts[WORK] += 4 * _SAMPLED_LINKS
    for _ in range(_SAMPLED_LINKS):
        link = wide(overlay.links.order[chance.below(overlay.rng, overlay.counts[LINKS])])
        loss = _guarded_loss(overlay, link)
        if loss < least:
            best, least = link, loss
    return best


@inlined
def _guarded_loss(overlay: Overlay, link: int) -> int:
    born = overlay.links.born[link]
    young = born > 0 and overlay.counts[STEP] - born < _PROTECTED_STEPS
    return overlay.links.loss[link] + young * (1 << 40)
