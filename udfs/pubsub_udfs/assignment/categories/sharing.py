"""Leaves at which subscribers share their values, so that each value goes to few brokers.

A broker pays for a value once, however many want it there. On that cost hardly any single move
gains, so a subscriber pays a part that falls with the number who share the value. Sweeps make the
fall ever steeper, until only the first one pays. Tolls that rise with load stand for capacity.
"""

from typing import NamedTuple

import numpy as np

from pubsub_udfs import bits, chance
from pubsub_udfs.arrays import Bits, Floats, Ints, Small, distinct, offsets
from pubsub_udfs.assignment import flow
from pubsub_udfs.assignment.block import Block
from pubsub_udfs.assignment.categories.sets import Values
from pubsub_udfs.assignment.categories.wants import Wants
from pubsub_udfs.assignment.model import Tree
from pubsub_udfs.assignment.placement import Loads, count_loads
from pubsub_udfs.compiled import helper, inlined, kernel
from pubsub_udfs.references import by_reference

# Beside n others, a subscriber pays (n + 1) ** -steepness of a value.
_GENTLE, _STEEP, _SHEER = 0.6, 3.0, 6.0
# At first, staying put seems dearer than it is by up to this much.
_NOISE = 1.5
# A toll grows e-fold with this part of the capacity, and never starts under this part of a cost.
_TOLL_WIDTH, _LEAST_TOLL = 0.03, 1e-4
# Of values and brokers. Values past that, which have the least traffic, steer nobody.
_MOST_CELLS = 8_000_000
_CLOSING_SWEEPS, _BLOCK_SWEEPS = 2, 6


class Carried(NamedTuple):
    """Which brokers carry the values that steer."""

    row: Small  # of `counts`, for each number; -1 if it has none
    weight: Floats  # these three are for each such row
    anything: Small  # the row of any value of its category; -1 for itself, or if nobody wants it
    counts: Small  # how many subscribers want it at or below each broker


class _Sweeping(NamedTuple):
    tree: Tree
    carried: Carried
    first: Ints  # subscriber i wants the rows wanted[first[i]:first[i + 1]] of `carried`
    wanted: Small
    eligible: Bits
    leaf: Ints
    room: Ints
    width: Floats  # these three are for each leaf
    base: Floats  # its toll when just full
    toll: Floats
    rng: Ints


def steering(values: Values, numbers: Small, brokers: int) -> Carried:
    """Nothing is carried yet."""
    weight = values.share.copy()
    weight[values.anything] = 1
    wanted = distinct(numbers.ravel().astype(np.int64))
    kept = wanted[np.argsort(-weight[wanted], kind="stable")[: _MOST_CELLS // brokers]]
    row = np.full(len(weight), -1, np.int32)
    row[kept] = np.arange(len(kept))
    anything = values.anything[values.category_of(kept)]
    broader = np.where(anything == kept, -1, row[anything]).astype(np.int32)
    return Carried(row, weight[kept], broader, np.zeros((len(kept), brokers), np.int32))


class Sharing:
    """Call `sweep` as often as there is time for, then `finish`. Some plan must fit `capacity`."""

    def __init__(
        self, tree: Tree, carried: Carried, wants: Wants, capacity: Ints, *seeds: int
    ) -> None:
        rows, leaves = len(wants.leaf), tree.leaves
        owner = np.repeat(np.arange(rows), wants.counts)[:, None]
        wanted, width = carried.row[wants.numbers], max(1, len(carried.weight))
        owner, wanted = np.divmod(distinct((owner * width + wanted)[wanted >= 0]), width)
        self._capacity, self._unit = capacity, 0.0
        self._state = _Sweeping(
            tree,
            carried._replace(counts=carried.counts.copy()),
            offsets(np.bincount(owner, minlength=rows)),
            wanted.astype(np.int32),
            wants.eligible,
            np.full(rows, -1),
            capacity.copy(),
            np.maximum(1, _TOLL_WIDTH * capacity),
            np.zeros(leaves),
            np.zeros(leaves),
            chance.generator(*seeds),
        )
        _scatter(self._state)

    @property
    def carried(self) -> Carried:
        return self._state.carried

    @property
    def cost(self) -> float:
        """If each filter passed all of the values that are wanted below it, and no others."""
        carried = self._state.carried
        present = carried.counts > 0
        paid = present & ~(present[carried.anything] & (carried.anything >= 0)[:, None])
        return float(carried.weight @ paid @ self._state.tree.price)

    def sweep(self, done: float) -> None:
        """When that part of the sweeps is done."""
        state, steepness = self._state, _GENTLE * (_STEEP / _GENTLE) ** done
        unit = self._unit or state.carried.weight.sum() / max(1, len(state.leaf)) or 1.0
        state.base[:] = np.maximum(state.toll, _LEAST_TOLL * unit)
        paid = _sweep(state, self._parts(steepness), _NOISE * (1 - done), False)
        self._unit = paid / max(1, len(state.leaf))

    def finish(self) -> Ints:
        """Each row's leaf, within capacity."""
        state = self._state
        if (state.room < 0).any():
            _reseat(state, self._within_capacity())
        for _ in range(_CLOSING_SWEEPS):
            _sweep(state, self._parts(_SHEER), 0.0, True)
        return state.leaf

    def _parts(self, steepness: float) -> Floats:
        most = self._state.carried.counts.max(initial=0) + len(self._state.leaf)
        return np.arange(1, most + 2, dtype=np.float32) ** np.float32(-steepness)

    def _within_capacity(self) -> Ints:
        """By moves to leaves that have a row's values already, and failing that by any."""
        state, (rows, leaves) = self._state, (len(self._state.leaf), len(self._capacity))
        free = np.zeros_like(state.eligible)
        _find_free(state, free)
        net = flow.make_flow(bits.transpose(free, leaves), self._capacity, np.ones(rows, bool))
        flow.seat(net, state.leaf)
        if not flow.maximise(net):
            net.cover[:] = bits.transpose(state.eligible, leaves)
            flow.maximise(net)
        return flow.holders(net, rows)


def follow(
    tree: Tree,
    carried: Carried | None,
    slack: Ints,
    chosen: list[np.ndarray],
    seed: int,
    block: Block,
) -> tuple[Block, Loads]:
    """A block takes the leaves that were chosen for it, or else joins what is carried already.

    Its leaves are within capacity, and it may add `slack` to their loads.
    """
    if block.number < len(chosen):
        leaf = chosen[block.number].astype(np.int64)
    else:
        assert carried is not None
        none = np.zeros(0)
        wants = Wants(np.diff(block.first), block.eligible, block.leaf, none, block.numbers, none)
        capacity = count_loads(tree.leaves, block.leaf).load + slack
        sharing = Sharing(tree, carried, wants, capacity, seed, block.number)
        for done in np.linspace(0.7, 1, _BLOCK_SWEEPS):
            sharing.sweep(done)
        leaf = sharing.finish()
    return block._replace(leaf=leaf), count_loads(0, leaf)


@kernel
def _scatter(whole: _Sweeping) -> None:
    """Every row to any of its leaves."""
    state, choices = by_reference(whole), np.zeros(len(whole.room), np.int64)
    for row in range(len(state.leaf)):
        count = bits.members(state.eligible[row], choices)
        _count(state, row, choices[chance.below(state.rng, count)], 1)


@kernel
def _reseat(whole: _Sweeping, leaf: Ints) -> None:
    state = by_reference(whole)
    for row in range(len(leaf)):
        if leaf[row] != state.leaf[row]:
            _count(state, row, state.leaf[row], -1)
            _count(state, row, leaf[row], 1)


@kernel
def _sweep(whole: _Sweeping, parts: Floats, noise: float, strict: bool) -> float:
    """Move each row to its cheapest leaf; if `strict`, of those with room. Return what all pay."""
    state, paid, rows = by_reference(whole), 0.0, len(whole.leaf)
    for leaf in range(len(state.toll)):
        _set_toll(state, leaf, strict)
    start = chance.below(state.rng, rows)
    for turn in range(rows):
        row = start + turn - rows * (start + turn >= rows)
        home = state.leaf[row]
        _count(state, row, home, -1)
        _set_toll(state, home, strict)
        own = _cost(state, parts, row, home, np.inf)
        best, least = home, (own + state.toll[home]) * (1 + noise * chance.uniform(state.rng))
        for w in range(state.eligible.shape[1]):
            word = state.eligible[row, w]
            while word:
                leaf = w * 64 + bits.lowest(word)
                word &= word - 1
                if state.toll[leaf] < least and leaf != home:
                    cost = _cost(state, parts, row, leaf, least - state.toll[leaf])
                    if cost + state.toll[leaf] < least:
                        best, least, own = leaf, cost + state.toll[leaf], cost
        _count(state, row, best, 1)
        _set_toll(state, best, strict)
        paid += own
    return paid


@inlined
def _set_toll(state: _Sweeping, leaf: int, strict: bool) -> None:
    if strict:
        state.toll[leaf] = 0.0 if state.room[leaf] > 0 else np.inf
    else:
        excess = min(30.0, max(-30.0, (0.5 - state.room[leaf]) / state.width[leaf]))
        state.toll[leaf] = min(1e6, state.base[leaf] * np.exp(excess))


@inlined
def _cost(state: _Sweeping, parts: Floats, row: int, broker: int, limit: float) -> float:
    carried, total = state.carried, 0.0
    while broker >= 0:
        for at in range(state.first[row], state.first[row + 1]):
            value = state.wanted[at]
            part = carried.weight[value] * parts[carried.counts[value, broker]]
            if carried.anything[value] >= 0:
                part *= parts[carried.counts[carried.anything[value], broker]]
            total += part * state.tree.price[broker]
            if total >= limit:
                return total
        broker = state.tree.parent[broker]
    return total


@helper
def _count(state: _Sweeping, row: int, broker: int, change: int) -> None:
    state.leaf[row] = broker
    state.room[broker] -= change
    while broker >= 0:
        for at in range(state.first[row], state.first[row + 1]):
            state.carried.counts[state.wanted[at], broker] += change
        broker = state.tree.parent[broker]


@kernel
def _find_free(whole: _Sweeping, out: Bits) -> None:
    state, choices = by_reference(whole), np.zeros(len(whole.room), np.int64)
    counts, anything = state.carried.counts, state.carried.anything
    for row in range(len(out)):
        for leaf in choices[: bits.members(state.eligible[row], choices)]:
            free = True
            for value in state.wanted[state.first[row] : state.first[row + 1]]:
                free &= counts[value, leaf] > 0 or (
                    anything[value] >= 0 and counts[anything[value], leaf] > 0
                )
            if free:
                bits.add(out[row], leaf)
