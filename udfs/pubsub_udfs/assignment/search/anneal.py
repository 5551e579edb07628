"""Ruin and repair, accepted by simulated annealing."""

import numpy as np

from pubsub_udfs import chance
from pubsub_udfs.assignment import flow
from pubsub_udfs.assignment.search.moves import recall, ruin
from pubsub_udfs.assignment.search.repair import FEWEST_CHOICES, ORDERS, Style, repair
from pubsub_udfs.assignment.search.state import (
    MOVE_PRICE,
    MOVES_LEFT,
    State,
    commit,
    recost,
    refresh,
    undo,
)
from pubsub_udfs.compiled import inlined, kernel
from pubsub_udfs.references import by_reference

_NOISE = 0.2
_AVOID_FULL, _FULL_PENALTY = 0.3, 10.0
# In a re-plan: two chances, and how many moves a recall may hope to undo.
_HOMEWARD, _RECALL, _REFUNDS = 0.4, 0.08, 30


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
    style, limit, stop = Style(FEWEST_CHOICES, 0, 0.01, 4.0, False, np.inf), np.inf, -1
    while True:
        if state.total[0] <= style.limit and repair(state, style) and _affords(state, limit):
            commit(state)
        else:
            undo(state)
        stop = stop if stop >= 0 else state.flow.work[0] + work
        if state.flow.work[0] >= stop:
            return
        limit = state.total[0] - temperature * np.log(1 - chance.uniform(state.rng))
        # The repair may overshoot a little, since it ends by shrinking what it can.
        recalling = len(state.home) > 0 and chance.uniform(state.rng) < _RECALL
        style = _any_style(
            state, limit + temperature + recalling * _REFUNDS * state.terms[MOVE_PRICE]
        )
        if not (recalling and recall(state)):
            ruin(state)
        state.flow.work[0] += 300 + 4 * len(state.cost)


@inlined
def _affords(state: State, limit: float) -> bool:
    """And if so, take its moves from the budget."""
    moves = flow.net_moves(state.flow)
    within = state.total[0] + moves * state.terms[MOVE_PRICE] <= limit
    within &= moves <= state.terms[MOVES_LEFT] or limit == np.inf
    state.terms[MOVES_LEFT] -= moves * within
    return within


@inlined
def _any_style(state: State, limit: float) -> Style:
    order = chance.below(state.rng, ORDERS)
    side = chance.below(state.rng, state.filters.rects.shape[1])
    penalty = _FULL_PENALTY if chance.uniform(state.rng) < _AVOID_FULL else 1.0
    homeward = len(state.home) > 0 and chance.uniform(state.rng) < _HOMEWARD
    return Style(order, side, _NOISE, penalty, homeward, limit)
