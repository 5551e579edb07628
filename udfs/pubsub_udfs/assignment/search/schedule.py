"""The whole search, as stages that cool and take in more rows."""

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

P = dict(t0=.05,t1=.002,n0=40,n1=160,f0=.3,f1=.7,stages=100,part=50,related=0,whole=0,minparts=2,fw=1)
STATS = np.zeros((11, 4))

class Search:
    def __init__(self, demand: Demand, filters: Filters, capacity: Floats, seed: int, work: float) -> None:
        self.pool = Pool(demand, filters.tree)
        self.filters, self.capacity, self.seed, self.work = filters, capacity, seed, work
        self.stages = int(P['stages'])
        self.rects = filters.rects.copy()
        self.rng = np.random.default_rng(seed % 2**64)

    def run_stage(self, stage: int, threads: Executor) -> float:
        done, leaves = stage / self.stages, self.filters.tree.leaves
        size = int(min(self.pool.size, leaves * P['n0'] if done < P['f0'] else leaves * P['n1'] if done < P['f1'] else self.pool.size))
        state = self._settled(size, stage)
        cooled = P['t0'] * (P['t1'] / P['t0']) ** (stage / (self.stages - 1))
        temperature = cooled * state.total[0] / max(1, np.count_nonzero(state.cost)) * (stage < self.stages - 1)
        work = int(self.work / self.stages)
        if self.rng.random() < P['whole']:
            rivals = [make_state(state.rows, make_filters(self.filters.tree, self.filters.measure, state.filters.rects), state.flow.room + parts.bits.sizes(state.flow.held & state.flow.counted), parts.bits.unpack(state.flow.counted, state.rows.demand.size), chance.generator(self.seed, stage, 1)), state]
            def go(s):
                if s is not state: anneal(s, -1, 0.0, STATS)
                anneal(s, work // 2, temperature, STATS)
            list(threads.map(go, rivals))
            best = min(rivals, key=lambda s: s.total[0])
            self.rects = best.filters.rects
            return best.total[0]
        groups = parts.split(state, max(int(P['minparts']), 2 * round(leaves / P['part'] / 2)), self.rng, P['related'])
        self.rects = state.filters.rects.copy()

        def improve(number: int) -> float:
            part = parts.extract(state, groups[number], chance.generator(self.seed, stage, number))
            if part is None:
                return 0.0
            anneal(part.state, -1, 0.0, STATS)
            anneal(part.state, work // len(groups), temperature, STATS)
            self.rects[part.slots] = part.state.filters.rects
            return part.state.total[0]

        return sum(threads.map(improve, range(len(groups))))

    def _settled(self, size: int, stage: int) -> State:
        if size < self.pool.size and stage:
            self.pool.add_witnesses(self.rects, self.rng)
        rows, counted = self.pool.working_set(size, self.rng)
        filters = make_filters(self.filters.tree, self.filters.measure, self.rects)
        capacity = np.rint(self.capacity * size / self.pool.size).astype(np.int64)
        state = make_state(rows, filters, capacity, counted, chance.generator(self.seed, stage))
        anneal(state, -1, 0.0, STATS)
        return state
