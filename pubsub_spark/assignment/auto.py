"""Our own solver: search on the driver, then check and place every row on Spark."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from pubsub_spark.assignment import load, rounds
from pubsub_spark.assignment.problem import Problem, Solution
from pubsub_spark.runtime.blocks import Blocks
from pubsub_udfs.arrays import Floats, Ints
from pubsub_udfs.assignment import model, placement
from pubsub_udfs.assignment.block import Block
from pubsub_udfs.assignment.model import Demand
from pubsub_udfs.assignment.search.schedule import Search

# Before each of these fractions of the search, Spark looks for rows that the filters miss.
_CHECKS = (0.3, 0.55, 0.75, 0.88, 0.96)
_STRAYS_PER_CHECK = 20_000
# A sample's loads differ from the table's by chance, so the search leaves this many standard
# deviations of room.
_MARGIN = 0.5
# Filters alone are a far smaller search than filters and leaves together.
_FIT_EFFORT = 0.15


def solve(problem: Problem) -> Solution:
    limit, balanced = load.least_load(problem, problem.settings.load_factor)
    balanced.release()
    load.refuse_past_maximum(problem, limit)
    load.warn_if_raised(problem, limit)

    blocks = problem.blocks
    [block] = blocks.first(1)
    capacity = problem.capacities(limit.factor) * (len(block.key) / problem.size)
    if blocks.count > 1:
        capacity = np.maximum(capacity - _MARGIN * np.sqrt(capacity), 0)
    search = Search(block.demand, problem.filters(), capacity, problem.run.seed, problem.run.effort)
    rects, leaf = _run(search, problem, blocks, placement.as_eligible)
    if blocks.count == 1:
        return Solution(blocks.on_driver([block._replace(leaf=leaf)]), rects, limit)
    problem.run.progress.update("placing", 0.85)
    return rounds.place_all(problem, blocks, rects, limit)


def fit_filters(problem: Problem, blocks: Blocks[Block]) -> Solution:
    """Good filters for the leaves that the rows already have."""
    demand, filters = placement.as_assigned(blocks.first(1)[0]), problem.filters()
    rects = filters.rects
    if demand.size:
        room = np.full(problem.brokers.tree.leaves, float(demand.size))
        search = Search(demand, filters, room, problem.run.seed, problem.run.effort * _FIT_EFFORT)
        rects, _ = _run(search, problem, blocks, placement.as_assigned)
    if blocks.count == 1:
        return Solution(blocks, rects)
    return rounds.hold_all(problem, blocks, rects)


def _run(
    search: Search, problem: Problem, blocks: Blocks[Block], view: Callable[[Block], Demand]
) -> tuple[Floats, Ints]:
    checks = {math.ceil(at * search.stages) for at in _CHECKS} if blocks.count > 1 else set()
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for stage in problem.run.stages(search.stages):
            if due := {check for check in checks if check <= stage}:
                checks -= due
                most = _STRAYS_PER_CHECK // blocks.count + 1
                find = partial(placement.strays, view, problem.filters(search.rects), most)
                search.require(model.concatenate(blocks.survey(find, Demand)))
            cost = search.run_stage(stage, threads) * problem.traffic.per_measure
            problem.run.progress.update("searching", 0.15 + 0.7 * stage / search.stages, cost)
    return search.finish()
