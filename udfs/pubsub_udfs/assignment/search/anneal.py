"""The search's entry points."""

import numpy as np

from pubsub_udfs import bits, chance
from pubsub_udfs.arrays import Floats
from pubsub_udfs.assignment.search.moves import ruin
from pubsub_udfs.assignment.search.repair import FEWEST_CHOICES, Style, repair
from pubsub_udfs.assignment.search.state import State, commit, recost, refit, undo
from pubsub_udfs.compiled import kernel
from pubsub_udfs.references import by_reference


@kernel
def anneal(whole: State, work: int, temperature: float, stats: Floats) -> None:
    state = by_reference(whole)
    rng, knobs = state.rng, state.knobs
    if work < 0:
        for broker in range(len(state.cost)):
            recost(state, broker)
        for leaf in range(state.filters.tree.leaves):
            refit(state, leaf, leaf < 0)
    stop = state.flow.work[0] + work
    while work < 0 or state.flow.work[0] < stop:
        before, began = state.total[0], state.flow.work[0]
        limit = before - temperature * np.log(1 - chance.uniform(rng))
        kind = 10
        if work < 0:
            style = Style(FEWEST_CHOICES, 0, 0.01, 4.0, np.inf)
            limit = np.inf
        else:
            kind = ruin(state)
            style = Style(
                chance.below(rng, 3),
                chance.below(rng, state.filters.rects.shape[1]),
                knobs[16],
                knobs[17] if chance.uniform(rng) < knobs[18] else 1.0,
                limit + knobs[19] * temperature,
            )
        state.flow.work[0] += 300 + 4 * len(state.cost)
        stats[kind, 0] += 1
        if state.total[0] <= style.limit and repair(state, style) and state.total[0] <= limit:
            commit(state)
            stats[kind, 1] += abs(state.total[0] - before) > 1e-12
            stats[kind, 2] += max(before - state.total[0], 0)
        else:
            undo(state)
        stats[kind, 3] += state.flow.work[0] - began
        if work < 0:
            return
