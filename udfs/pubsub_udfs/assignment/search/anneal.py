"""Ruin and repair, accepted by simulated annealing."""

import numpy as np

from pubsub_udfs import chance
from pubsub_udfs.assignment.search.moves import ruin
from pubsub_udfs.assignment.search.repair import FEWEST_CHOICES, ORDERS, Style, repair
from pubsub_udfs.assignment.search.state import State, commit, recost, refresh, undo
from pubsub_udfs.compiled import inlined, kernel
from pubsub_udfs.references import by_reference

_NOISE = 0.2
_AVOID_FULL, _FULL_PENALTY = 0.3, 10.0


@kernel
def anneal(whole: State, work: int, temperature: float) -> None:
    """Place the rows of a new state, growing its filters as needed, then spend `work` on moves.

    Work is counted in words of memory read, so the result does not depend on the clock.
    """
    state = by_reference(whole)
    for broker in range(len(state.cost)):
        recost(state, broker)
        if broker < state.filters.tree.leaves:
            refresh(state, broker)
    # One call of `repair` serves the first placement and the moves, so it compiles only once.
    style, limit, stop = Style(FEWEST_CHOICES, 0, 0.01, 4.0, np.inf), np.inf, -1
    while True:
        if state.total[0] <= style.limit and repair(state, style) and state.total[0] <= limit:
            commit(state)
        else:
            undo(state)
        stop = stop if stop >= 0 else state.flow.work[0] + work
        if state.flow.work[0] >= stop:
            return
        limit = state.total[0] - temperature * np.log(1 - chance.uniform(state.rng))
        # The repair may overshoot a little, since it ends by shrinking what it can.
        style = _any_style(state, limit + temperature)
        ruin(state)
        state.flow.work[0] += 300 + 4 * len(state.cost)


@inlined
def _any_style(state: State, limit: float) -> Style:
    order = chance.below(state.rng, ORDERS)
    side = chance.below(state.rng, state.filters.rects.shape[1])
    penalty = _FULL_PENALTY if chance.uniform(state.rng) < _AVOID_FULL else 1.0
    return Style(order, side, _NOISE, penalty, limit)
