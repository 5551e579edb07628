"""Maximum flow from subscribers to leaves, on bitsets, one augmenting path for many rows."""

from typing import NamedTuple

import numpy as np

from pubsub_udfs import bits
from pubsub_udfs.arrays import Bits, Flags, Ints
from pubsub_udfs.compiled import helper, inlined, kernel, wide
from pubsub_udfs.references import by_reference

UNREACHED = -1
_DEAD_END = -2
_SOURCES_COMPARED = 4


class Flow(NamedTuple):
    cover: Bits  # for each leaf, the rows that it may take
    held: Bits  # and those that it has
    room: Ints  # and how many more counted rows fit
    counted: Bits  # the rows that count towards load
    waiting: Bits  # the rows that no leaf has
    home: Bits  # in a re-plan, for each leaf, the rows that would rather be there; else empty
    level: Ints  # after a failed `settle`, not UNREACHED for the full leaves in the way
    saved_held: Bits  # for `undo`
    saved_room: Ints
    saved: Flags
    frontier: Bits  # scratch
    words: Ints
    path: Ints
    work: Ints  # one counter, of words read


def make_flow(cover: Bits, capacity: Ints, counted: Flags, home: Ints | None = None) -> Flow:
    leaves, words = cover.shape
    homes = np.zeros((0 if home is None else leaves, words), np.int64)
    if home is not None:
        _mark(home, homes)
    return Flow(
        cover=cover,
        held=np.zeros_like(cover),
        room=capacity.copy(),
        counted=bits.pack(counted),
        waiting=bits.pack(np.ones(len(counted), bool)),
        home=homes,
        level=np.full(leaves, UNREACHED),
        saved_held=np.zeros_like(cover),
        saved_room=capacity.copy(),
        saved=np.zeros(leaves, bool),
        frontier=np.zeros(words, np.int64),
        words=np.zeros(words + 1, np.int64),
        path=np.zeros(leaves + 1, np.int64),
        work=np.zeros(1, np.int64),
    )


@kernel
def _mark(leaves: Ints, out: Bits) -> None:
    for row, leaf in enumerate(leaves):
        if leaf >= 0:
            bits.add(out[leaf], row)


@kernel
def seat(flow: Flow, leaves: Ints) -> None:
    """Start a new flow with rows at the given leaves, as far as they fit. -1 is none."""
    for row, leaf in enumerate(leaves):
        weight = int(bits.has(flow.counted, row))
        if leaf >= 0 and flow.room[leaf] >= weight:
            flow.held[leaf, row >> 6] |= 1 << (row & 63)
            bits.discard(flow.waiting, row)
            flow.room[leaf] -= weight


def holders(flow: Flow, rows: int) -> Ints:
    """The leaf that has each row, or -1."""
    leaf = np.full(rows, -1)
    _holders(flow.held, leaf, np.zeros(rows, np.int64))
    return leaf


@kernel
def _holders(held: Bits, out: Ints, rows: Ints) -> None:
    for leaf in range(len(held)):
        for i in range(bits.members(held[leaf], rows)):
            out[rows[i]] = leaf


@kernel
def maximise(flow: Flow) -> bool:
    """Place as many waiting rows as possible, and say whether that was all of them."""
    return settle(by_reference(flow), wide(0))


@helper
def settle(flow: Flow, start: int) -> bool:
    """`maximise`, offering rows to the leaves in turn from `start`."""
    if _place_directly(flow, start):
        return True
    while True:
        depth = _label(flow)
        if depth < 0:
            return False
        left = bits.size_of(flow.waiting)
        for leaf in range(len(flow.room)):
            while flow.level[leaf] == depth and flow.room[leaf] > 0:
                left -= _augment(flow, leaf, min(left, flow.room[leaf]))
                if left == 0:
                    return True


@helper
def evict_uncovered(flow: Flow, leaf: int) -> None:
    _save(flow, leaf)
    held, cover, waiting, counted = flow.held[leaf], flow.cover[leaf], flow.waiting, flow.counted
    freed = 0
    for w in range(len(held)):
        out = held[w] & ~cover[w]
        held[w] ^= out
        waiting[w] |= out
        freed += bits.popcount(out & counted[w])
    flow.room[leaf] += freed


@helper
def recall(flow: Flow, leaf: int) -> None:
    """A leaf takes back those of its own rows that it covers, as far as it has room."""
    back, room = flow.frontier, flow.room[leaf]
    for w in range(len(back)):
        back[w] = _first_members(
            flow.home[leaf, w] & flow.cover[leaf, w] & ~flow.held[leaf, w], room
        )
        room -= bits.popcount(back[w])
    flow.work[0] += len(back) // 2
    if room == flow.room[leaf]:
        return
    _save(flow, leaf)
    count = bits.occupied_words(back, flow.words)
    for other in range(len(flow.room)):
        if _meet(flow.held[other], back, flow.words, count):
            _save(flow, other)
            for w in flow.words[:count]:
                flow.room[other] += bits.popcount(flow.held[other, w] & back[w])
                flow.held[other, w] &= ~back[w]
    for w in flow.words[:count]:
        flow.held[leaf, w] |= back[w]
        flow.waiting[w] &= ~back[w]
    flow.room[leaf] = room
    flow.work[0] += count * len(flow.room)


@helper
def net_moves(flow: Flow) -> int:
    """How many more rows are away from home than at the last `commit`."""
    moves = 0
    for leaf in range(len(flow.home)):
        home, before, now = flow.home[leaf], flow.saved_held[leaf], flow.held[leaf]
        for w in range(len(home) * flow.saved[leaf]):
            moves += bits.popcount(home[w] & before[w]) - bits.popcount(home[w] & now[w])
    return moves


@helper
def commit(flow: Flow) -> None:
    bits.fill(flow.saved, False)


@helper
def undo(flow: Flow) -> None:
    """Return to the last `commit`, at which no row was waiting."""
    for leaf in range(len(flow.room)):
        if flow.saved[leaf]:
            bits.copy(flow.saved_held[leaf], flow.held[leaf])
            flow.room[leaf] = flow.saved_room[leaf]
            flow.saved[leaf] = False
    bits.fill(flow.waiting, 0)


@inlined
def _save(flow: Flow, leaf: int) -> None:
    if not flow.saved[leaf]:
        flow.saved[leaf] = True
        flow.saved_room[leaf] = flow.room[leaf]
        bits.copy(flow.held[leaf], flow.saved_held[leaf])
        flow.work[0] += len(flow.waiting) // 4


@inlined
def _first_members(word: int, most: int) -> int:
    if bits.popcount(word) <= most:
        return word
    rest = word
    for _ in range(most):
        rest &= rest - 1
    return word ^ rest


@helper
def _place_directly(flow: Flow, start: int) -> bool:
    leaves, waiting = len(flow.room), flow.waiting
    count = bits.occupied_words(waiting, flow.words)
    for turn in range(leaves):
        leaf = start + turn if start + turn < leaves else start + turn - leaves
        cover, took = flow.cover[leaf], False
        flow.work[0] += count
        for w in flow.words[:count]:
            offered = waiting[w] & cover[w]
            if offered:
                load = _first_members(offered & flow.counted[w], flow.room[leaf])
                taken = load | (offered & ~flow.counted[w])
                if taken:
                    _save(flow, leaf)
                    flow.held[leaf, w] |= taken
                    waiting[w] ^= taken
                    flow.room[leaf] -= bits.popcount(load)
                    took = True
        if took:
            count = _drop_empty_words(waiting, flow.words, count)
        if count == 0:
            return True
    return False


@inlined
def _drop_empty_words(rows: Bits, words: Ints, count: int) -> int:
    kept = 0
    for i in range(count):
        words[kept] = words[i]
        kept += rows[words[i]] != 0
    return kept


@helper
def _label(flow: Flow) -> int:
    """Search breadth first from the waiting rows. Return the first level with room, or -1."""
    frontier, level, counted = flow.frontier, flow.level, flow.counted
    bits.fill(level, UNREACHED)
    bits.copy(flow.waiting, frontier)
    for depth in range(len(level)):
        count = bits.occupied_words(frontier, flow.words)
        if count == 0:
            break
        found = False
        for leaf in range(len(level)):
            if level[leaf] == UNREACHED and _meet(flow.cover[leaf], frontier, flow.words, count):
                level[leaf] = depth
                found |= flow.room[leaf] > 0
        flow.work[0] += len(level) * (2 + min(count, len(frontier) // 4))
        if found:
            return depth
        bits.fill(frontier, 0)
        for leaf in range(len(level)):
            if level[leaf] == depth:
                held = flow.held[leaf]
                for w in range(len(frontier)):
                    frontier[w] |= held[w] & counted[w]
    return -1


@inlined
def _meet(a: Bits, b: Bits, words_of_b: Ints, count: int) -> bool:
    common = 0
    if count * 4 < len(b):
        for i in range(count):
            common |= a[words_of_b[i]] & b[words_of_b[i]]
    else:
        for w in range(len(b)):
            common |= a[w] & b[w]
    return common != 0


@inlined
def _movable(flow: Flow, rows: Bits, count: int) -> int:
    """How many of some rows are in the frontier, which has `count` occupied words."""
    frontier, total = flow.frontier, 0
    if count * 4 < len(rows):
        for w in flow.words[:count]:
            total += bits.popcount(rows[w] & frontier[w])
    else:
        for w in range(len(rows)):
            total += bits.popcount(rows[w] & frontier[w])
    flow.work[0] += 4 + min(count, len(rows) // 3)
    return total


@inlined
def _widest_source(flow: Flow, leaf: int, wanted: int) -> tuple[int, int]:
    """A leaf of the level below that can pass many rows to this one, and how many.
    At level 0 the waiting rows are the source."""
    frontier, cover, below = flow.frontier, flow.cover[leaf], flow.level[leaf] - 1
    for w in range(len(frontier)):
        frontier[w] = cover[w] & flow.counted[w]
    count = bits.occupied_words(frontier, flow.words)
    flow.work[0] += len(frontier) // 2
    if below < 0:
        return -1, _movable(flow, flow.waiting, count)
    best, widest, seen = -1, 0, 0
    for other in range(len(flow.room)):
        if flow.level[other] == below:
            width = _movable(flow, flow.held[other], count)
            seen += width > 0
            if width > widest:
                best, widest = other, width
            if widest >= wanted or seen == _SOURCES_COMPARED:
                break
    return best, widest


@helper
def _augment(flow: Flow, end: int, amount: int) -> int:
    """Shift up to `amount` rows along one path of rising levels, from the waiting ones to leaf
    `end`, and return how many. If the path breaks off, that leaf is not tried again."""
    path, depth, leaf = flow.path, flow.level[end], end
    for step in range(depth, -1, -1):
        path[step] = leaf
        leaf, width = _widest_source(flow, leaf, amount)
        if width == 0:
            flow.level[path[step]] = _DEAD_END
            return 0
        amount = min(amount, width)
    for step in range(depth + 1):
        _save(flow, path[step])
    for step in range(depth, -1, -1):
        source, left = flow.held[path[step - 1]] if step else flow.waiting, amount
        if step and len(flow.home):  # first those that are not at home
            left = _shift(flow, source, path[step], left, flow.home[path[step - 1]], wide(-1))
        if left:
            _shift(flow, source, path[step], left, flow.counted, wide(0))
    flow.room[end] -= amount
    return amount


@inlined
def _shift(flow: Flow, source: Bits, leaf: int, amount: int, among: Bits, flip: int) -> int:
    """Rows that are `among` some or, if `flip` is -1, are not. Return how many are still due."""
    flow.work[0] += len(source) // 2
    for w in range(len(source)):
        offered = source[w] & flow.cover[leaf, w] & flow.counted[w] & (among[w] ^ flip)
        if offered:
            taken = _first_members(offered, amount)
            source[w] ^= taken
            flow.held[leaf, w] |= taken
            amount -= bits.popcount(taken)
            if amount == 0:
                break
    return amount
