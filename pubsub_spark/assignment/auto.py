"""Our own solver: search on the driver, then check and place every row on Spark."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from pubsub_spark.assignment import load, rounds
from pubsub_spark.assignment.problem import Problem, Solution
from pubsub_spark.runtime.blocks import Blocks
from pubsub_udfs.arrays import Floats, Ints
from pubsub_udfs.assignment import census, checks, model
from pubsub_udfs.assignment.block import Block, merge
from pubsub_udfs.assignment.capacity import LoadLimit
from pubsub_udfs.assignment.checks import Findings
from pubsub_udfs.assignment.search.schedule import Search, Task

# Before each of these fractions of the search, Spark checks the filters on every row.
_CHECKS = (0.3, 0.55, 0.8, 0.93)
_STRAYS_PER_CHECK = 20_000
# The search sees at least a block. With many leaves it sees more, while its bitsets stay small.
_SAMPLE_PER_LEAF, _SAMPLE_BITS = 250, 3e8
# A sample's loads differ from the table's by chance, so the search leaves this many standard
# deviations of room.
_MARGIN = 0.3
# Leaves that a check finds overloaded shed their excess, and this fraction more.
_SHED_MORE = 0.003
# Filters alone are a far smaller search than filters and leaves together.
_FIT_EFFORT = 0.15


class _Table(NamedTuple):
    """All the rows, of which the search has a sample."""

    problem: Problem
    blocks: Blocks[Block]
    view: checks.View
    limit: LoadLimit | None


def solve(problem: Problem) -> Solution:
    blocks, wanted = problem.blocks, problem.settings.load_factor
    sample = _sample(problem, blocks)
    limit = load.load_floor(problem, wanted, sample)
    if load.past_maximum(problem, limit):
        load.refuse_past_maximum(problem, load.least_load(problem, wanted)[0])

    capacity = problem.capacities(limit.factor) * (len(sample.key) / problem.size)
    if blocks.count > 1:
        capacity = np.maximum(capacity - _MARGIN * np.sqrt(capacity), 0)
    task = Task(sample.demand, problem.filters(), capacity, limit.bottleneck)
    table = _Table(problem, blocks, partial(checks.sparing, limit.bottleneck), limit)
    rects, leaf = _search(task, 1.0, table)
    if blocks.count > 1:
        problem.run.progress.update("placing", 0.85)
        blocks, rects, limit = rounds.place_all(problem, blocks, rects, limit)
    else:
        blocks = blocks.on_driver([sample._replace(leaf=leaf)])
    load.refuse_past_maximum(problem, limit)
    load.warn_if_raised(problem, limit)
    return Solution(blocks, rects, limit)


def fit_filters(problem: Problem, blocks: Blocks[Block]) -> Solution:
    """Good filters for the leaves that the rows already have."""
    demand, filters = checks.as_assigned(_sample(problem, blocks)), problem.filters()
    rects = filters.rects
    if demand.size:
        task = Task(demand, filters, np.full(problem.brokers.tree.leaves, float(demand.size)))
        rects, _ = _search(task, _FIT_EFFORT, _Table(problem, blocks, checks.as_assigned, None))
    if blocks.count > 1:
        rects = rounds.hold_all(problem, blocks, rects)
    return Solution(blocks, rects)


def _sample(problem: Problem, blocks: Blocks[Block]) -> Block:
    leaves = problem.brokers.tree.leaves
    wanted = min(_SAMPLE_PER_LEAF * leaves, _SAMPLE_BITS / leaves)
    return merge(blocks.first(max(1, round(blocks.count * wanted / max(1, problem.size)))))


def _search(task: Task, effort: float, table: _Table) -> tuple[Floats, Ints]:
    run, sampled = table.problem.run, table.blocks.count > 1
    search = Search(task, run.seed, run.effort * effort)
    pending = {math.ceil(at * search.stages) for at in _CHECKS if sampled}
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for stage in run.stages(search.stages):
            if due := {check for check in pending if check <= stage}:
                pending -= due
                _correct(search, table, loads=stage >= search.stages * _CHECKS[2])
            cost = search.run_stage(stage, threads) * table.problem.traffic.per_measure
            run.progress.update("searching", 0.15 + 0.7 * stage / search.stages, cost)
    return search.finish()


def _correct(search: Search, table: _Table, loads: bool) -> None:
    """Tell the search of rows that its filters miss, and of leaves that they would overload."""
    problem, blocks, limit = table.problem, table.blocks, table.limit
    most = _STRAYS_PER_CHECK // blocks.count + 1
    sets = problem.sets_per_block if loads and limit else 0
    check = partial(checks.check, table.view, problem.brokers.tree, search.rects, most, sets)
    findings = blocks.survey(check, Findings)
    if loads and limit:
        capacity = problem.capacities(limit.factor)
        for jam in census.jams(census.combine([found.covers for found in findings]), capacity):
            search.shed(jam.leaves, 1 - capacity[jam.leaves].sum() / jam.stuck + _SHED_MORE)
    search.require(model.concatenate([found.strays for found in findings]))
