"""Breadth-first searches along one topic's strands, and the labels and pieces that they keep."""

from pubsub_udfs.compiled import helper, inlined
from pubsub_udfs.topics.search.overlay import CLOCK, IDLE, LOOSE, NONE, SPARE_PIECES, WORK, Overlay


@helper
def flood(overlay: Overlay, start: int, most: int) -> int:
    """List up to `most` of a piece in the first queue, nearest first, and return how many."""
    strands, seen, queue = overlay.strands, overlay.walks.seen, overlay.walks.queues[0]
    overlay.counts[CLOCK] += 2
    clock, done, count = overlay.counts[CLOCK], 0, 1
    queue[0], seen[start], overlay.walks.via[start] = start, clock, NONE
    while done < count < most:
        arc = strands.first_arc[queue[done]]
        while arc != NONE:
            target = strands.target[arc]
            if seen[target] != clock:
                queue[count], seen[target], overlay.walks.via[target] = target, clock, arc
                count += 1
            arc = strands.next_arc[arc]
        done += 1
    overlay.counts[WORK] += 4 * count
    return count


@helper
def meet(overlay: Overlay, a: int, b: int) -> tuple[int, int, int]:
    """Search from both. Return the arc where they meet, or else NONE, the side that ran out,
    and the size of its piece, which is then in that side's queue."""
    strands, seen, via, queues = (
        overlay.strands,
        overlay.walks.seen,
        overlay.walks.via,
        overlay.walks.queues,
    )
    overlay.counts[CLOCK] += 2
    clock = overlay.counts[CLOCK]
    queues[0, 0], seen[a], via[a] = a, clock, NONE
    queues[1, 0], seen[b], via[b] = b, clock + 1, NONE
    side, done, count, other_done, other_count = 0, 0, 1, 0, 1
    while done < count:
        arc = strands.first_arc[queues[side, done]]
        while arc != NONE:
            target = strands.target[arc]
            if seen[target] < clock:
                queues[side, count], seen[target], via[target] = target, clock + side, arc
                count += 1
            elif seen[target] != clock + side:
                overlay.counts[WORK] += 4 * (count + other_count)
                return arc, side, count
            arc = strands.next_arc[arc]
        done += 1
        if other_count < count and done < count:
            side, done, count, other_done, other_count = (
                1 - side,
                other_done,
                other_count,
                done,
                count,
            )
    overlay.counts[WORK] += 4 * (count + other_count)
    return NONE, side, count


@helper
def flip_path(overlay: Overlay, meeting: int, mask: int, weight: int) -> None:
    """XOR the labels on the path that `meet` found."""
    flip(overlay, meeting >> 1, mask, weight)
    for end in range(2):
        arc = overlay.walks.via[overlay.strands.target[meeting ^ end]]
        while arc != NONE:
            flip(overlay, arc >> 1, mask, weight)
            arc = overlay.walks.via[overlay.strands.target[arc ^ 1]]


@inlined
def flip(overlay: Overlay, strand: int, mask: int, weight: int) -> None:
    label, link = overlay.strands.label[strand], overlay.strands.link[strand]
    overlay.strands.label[strand] = label ^ mask
    overlay.links.loss[link] += weight * (int(label == mask) - int(label == 0))
    if label == 0 and overlay.links.loss[link] == 0:
        note_idle(overlay, link)


@inlined
def note_idle(overlay: Overlay, link: int) -> None:
    if overlay.counts[IDLE] < len(overlay.links.idle):
        overlay.links.idle[overlay.counts[IDLE]] = link
        overlay.counts[IDLE] += 1


@helper
def new_piece(overlay: Overlay, side: int, size: int) -> None:
    """Make a piece of the members in a queue. A topic's first is its main one."""
    pieces, counts, members = overlay.pieces, overlay.counts, overlay.walks.queues[side, :size]
    counts[SPARE_PIECES] -= 1
    piece, topic = pieces.spare[counts[SPARE_PIECES]], overlay.members.topic[members[0]]
    for member in members:
        pieces.piece[member] = piece
    pieces.size[piece], pieces.member[piece], pieces.place[piece] = size, members[0], NONE
    if pieces.in_topic[topic]:
        pieces.loose[counts[LOOSE]], pieces.place[piece] = piece, counts[LOOSE]
        counts[LOOSE] += 1
    pieces.in_topic[topic] += 1


@helper
def merge_pieces(overlay: Overlay, a: int, b: int) -> None:
    """Before a strand joins these two members."""
    pieces, counts = overlay.pieces, overlay.counts
    if pieces.size[pieces.piece[a]] > pieces.size[pieces.piece[b]]:
        a, b = b, a
    small, large = pieces.piece[a], pieces.piece[b]
    for member in overlay.walks.queues[0, : flood(overlay, a, pieces.size[small])]:
        pieces.piece[member] = large
    pieces.size[large] += pieces.size[small]
    pieces.in_topic[overlay.members.topic[a]] -= 1
    pieces.spare[counts[SPARE_PIECES]] = small
    counts[SPARE_PIECES] += 1
    gone = small if pieces.place[small] != NONE else large
    counts[LOOSE] -= 1
    last = pieces.loose[counts[LOOSE]]
    pieces.loose[pieces.place[gone]], pieces.place[last] = last, pieces.place[gone]
    pieces.place[gone] = NONE
