"""The published methods, from sections 3 and 6 of Yu, Agarwal and Yang."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from pubsub_spark.assignment.auto import fit_filters
from pubsub_spark.assignment.load import least_load
from pubsub_spark.assignment.problem import Problem, Solution, with_leaves
from pubsub_spark.runtime.transfer import collect_numbers
from pubsub_spark.tables.ids import id_order_columns
from pubsub_udfs import bits
from pubsub_udfs.arrays import Ints
from pubsub_udfs.assignment import greedy as kernels
from pubsub_udfs.assignment import nearest as last_hop
from pubsub_udfs.assignment.block import Block, merge
from pubsub_udfs.assignment.capacity import LoadLimit
from pubsub_udfs.assignment.categories import growth
from pubsub_udfs.assignment.categories.sets import Cover
from pubsub_udfs.assignment.placement import Loads


def online(problem: Problem) -> Solution:
    """Gr: each subscriber in turn goes where the filters grow least."""
    return _least_growth(problem, kernels.online)


def greedy(problem: Problem) -> Solution:
    """Gr*: the same, starting with the subscribers that have the fewest choices."""
    return _least_growth(problem, kernels.offline)


def ignore_latency(problem: Problem) -> Solution:
    """Gr with every serving leaf of its zone as a candidate."""
    return _least_growth(problem, kernels.online, anywhere=True)


def nearest(problem: Problem) -> Solution:
    """The closest leaf, whatever its load."""
    blocks, _ = problem.blocks.update(partial(last_hop.nearest, problem.routes), Loads)
    return fit_filters(problem, blocks)


def nearest_capped(problem: Problem) -> Solution:
    """The closest leaf that is still under the maximum load factor."""
    parts, block, arrivals = _all_rows(problem)
    leaf = np.zeros(problem.size, np.int64)
    capacity, rows = (
        problem.capacities(_most(problem)),
        (block.place[arrivals], block.zone[arrivals]),
    )
    leaf[arrivals] = last_hop.nearest_capped(problem.routes, capacity, *rows)
    return fit_filters(problem, with_leaves(problem.blocks, parts, leaf))


def balance(problem: Problem) -> Solution:
    """The least load factor that latency allows, by maximum flow."""
    limit, blocks = least_load(problem, 1.0)
    if not limit.possible:
        brokers = replace(problem.brokers, limits=problem.brokers.limits + np.inf)
        blocks = least_load(replace(problem, brokers=brokers), 1.0)[1]
    elif limit.factor <= problem.settings.load_factor:
        limit = LoadLimit(problem.settings.load_factor)
    return fit_filters(problem, blocks)._replace(load_limit=limit)


def _least_growth(
    problem: Problem,
    place: Callable[[kernels.Greedy, Ints], Iterator[int]],
    anywhere: bool = False,
) -> Solution:
    parts, block, arrivals = _all_rows(problem)
    demand = block.demand
    if anywhere:
        serving = np.tile(bits.pack(problem.routes.serving), (problem.size, 1))
        demand = demand._replace(eligible=serving & block.zone if problem.zoned else serving)
    tree, values = problem.search_tree, problem.traffic.values
    empty = Cover(problem.filters().rects, values.no_sets(len(tree.broker_of)))
    growing = growth.start(tree, problem.traffic.measure, values, empty, problem.whole)
    factors = problem.settings.load_factor, _most(problem)
    state = kernels.make_greedy(demand, block.numbers, growing, problem.quota, *factors)
    for done in place(state, arrivals):
        problem.run.progress.update("placing", 0.15 + 0.7 * done / problem.size)
    rects, sets = state.cover
    return Solution(with_leaves(problem.blocks, parts, state.leaf), rects, sets=sets)


def _most(problem: Problem) -> float:
    return problem.settings.max_load_factor or problem.settings.load_factor


def _all_rows(problem: Problem) -> tuple[list[Block], Block, Ints]:
    """The blocks, the same as one, and its rows by id: the order in which they arrive."""
    parts = problem.blocks.first(problem.blocks.count)
    block = merge(parts)
    by_id = problem.subscribers.frame.orderBy(*id_order_columns(problem.id))
    keys = collect_numbers(by_id.select(problem.key.alias("key")), problem.size, "subscribers")
    by_key = np.argsort(block.key)
    return parts, block, by_key[np.searchsorted(block.key[by_key], keys["key"].to_numpy())]
