"""The whole search, as stages that cool and take in more rows.

Early stages work on a fresh sample each, where a move is cheap and no one sample can be
overfitted. Every stage ends with valid filters for the rows that it saw.
"""

import math
from concurrent.futures import Executor

import numpy as np

from pubsub_udfs import chance
from pubsub_udfs.arrays import Floats, Ints
from pubsub_udfs.assignment import flow
from pubsub_udfs.assignment.filters import Filters, make_filters
from pubsub_udfs.assignment.model import Demand
from pubsub_udfs.assignment.search import parts
from pubsub_udfs.assignment.search.anneal import anneal
from pubsub_udfs.assignment.search.pool import Pool
from pubsub_udfs.assignment.search.state import State, make_state

# Temperatures, as fractions of a broker's mean cost.
_HOT, _COLD = 0.05, 0.002
# Until each fraction of the stages, a sample has this many rows per leaf.
_SAMPLES = ((0.3, 40), (0.7, 160))
_LEAST_SAMPLE = 2_000
_PART_LEAVES, _LEAST_PART_LEAVES = 50, 16
# The work at effort 1 on this many rows or more, and a hundred leaves.
_FULL_WORK, _FULL_ROWS, _FULL_STAGES = 8e9, 16_000, 100


class Search:
    """Call `run_stage` with rising numbers below `stages`, then `finish`."""

    def __init__(
        self, demand: Demand, filters: Filters, capacity: Floats, seed: int, effort: float
    ) -> None:
        self.pool = Pool(demand, filters.tree)
        self.rects = filters.rects
        self._filters, self._capacity, self._seed = filters, capacity, seed
        self._rng = np.random.default_rng(seed % 2**64)
        size = min(1, demand.size / _FULL_ROWS) ** 0.75 * max(1, filters.tree.leaves / 100) ** 0.5
        self.stages = math.ceil(
            _FULL_STAGES * min(math.sqrt(effort * size), 10 * max(1, effort / 100))
        )
        self._work = _FULL_WORK * effort * size / max(1, self.stages)
        self._best: tuple[float, Floats] | None = None  # among the stages that saw every row

    def require(self, extra: Demand) -> None:
        """Cover some more rows from now on, without counting them towards load."""
        if extra.size:
            self.pool.add(extra)
            self._best = None

    def run_stage(self, stage: int, threads: Executor) -> float:
        """Return the cost reached."""
        size = self._sample_size(stage)
        state = self._settled(size, stage)
        mean = state.total[0] / max(1, np.count_nonzero(state.cost))
        cooled = _HOT * (_COLD / _HOT) ** (stage / self.stages) * (stage < self.stages - 1)
        cost = self._improve(state, stage, mean * cooled, threads)
        if size == self.pool.size and (self._best is None or cost <= self._best[0]):
            self._best = cost, self.rects
        return cost

    def finish(self) -> tuple[Floats, Ints]:
        """Filters that hold every row, and a leaf for each row in the order given."""
        if self._best is not None:
            self.rects = self._best[1]
        state = self._settled(self.pool.size, self.stages)
        leaf = flow.holders(state.flow, state.rows.demand.size)
        return state.filters.rects, self.pool.as_given(leaf)

    def _sample_size(self, stage: int) -> int:
        for until, per_leaf in _SAMPLES:
            if stage + 1 <= until * self.stages:
                return min(self.pool.size, max(_LEAST_SAMPLE, per_leaf * self._filters.tree.leaves))
        return self.pool.size

    def _settled(self, size: int, stage: int) -> State:
        """A working set, placed under the current filters."""
        if size < self.pool.size and stage:
            self.pool.add_witnesses(self.rects, self._rng)
        rows, counted = self.pool.working_set(size, self._rng)
        filters = make_filters(self._filters.tree, self._filters.measure, self.rects)
        capacity = np.rint(self._capacity * (size / self.pool.size)).astype(np.int64)
        state = make_state(rows, filters, capacity, counted, chance.generator(self._seed, stage))
        anneal(state, 0, 0.0)
        return state

    def _improve(self, state: State, stage: int, temperature: float, threads: Executor) -> float:
        """Search parts side by side. A plan too small to split is searched twice instead."""
        leaves = state.filters.tree.leaves
        count = max(2, 2 * round(leaves / _PART_LEAVES / 2))
        groups = parts.split(state, count if leaves >= 2 * _LEAST_PART_LEAVES else 1, self._rng)
        rivals = len(groups) == 1
        groups *= 2 if rivals else 1

        def search(number: int) -> parts.Part | None:
            part = parts.extract(state, groups[number], chance.generator(self._seed, stage, number))
            if part is not None:
                anneal(part.state, int(self._work / len(groups)), temperature)
            return part

        found = [part for part in threads.map(search, range(len(groups))) if part is not None]
        if rivals:
            found = [min(found, key=lambda part: part.state.total[0])]
        self.rects = state.filters.rects.copy()
        for part in found:
            self.rects[part.slots] = part.state.filters.rects
        return sum(part.state.total[0] for part in found)
