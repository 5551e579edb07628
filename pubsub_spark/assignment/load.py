"""The least load factor that can be met, and what to tell the user when it is too high."""

import math
from functools import partial

import numpy as np

from pubsub_spark.assignment.problem import Problem
from pubsub_spark.assignment.rounds import place_all
from pubsub_spark.errors import InfeasibleError, plural, some
from pubsub_spark.runtime.blocks import Blocks
from pubsub_udfs.assignment import census, checks
from pubsub_udfs.assignment.block import Block
from pubsub_udfs.assignment.capacity import LoadLimit, balance, overloaded
from pubsub_udfs.assignment.census import Census


def load_floor(problem: Problem, wanted: float, sample: Block) -> LoadLimit:
    """A load factor from `wanted` up that no plan can beat, and almost always the least possible.

    The sample shows which leaves are under pressure, and one pass counts the rows confined there.
    """
    shares = problem.brokers.shares
    limit, _ = balance(sample.eligible, shares, wanted)
    if problem.blocks.count == 1:
        return limit
    noise = 3 / math.sqrt(len(sample.key) * limit.factor / len(shares) + 1)
    pressed = overloaded(sample.eligible, shares, limit.factor / (1 + noise))
    if not len(pressed):
        return LoadLimit(wanted)
    count = partial(checks.confined, pressed, problem.sets_per_block)
    confined = census.combine(problem.blocks.survey(count, Census))
    return census.least_factor(confined, shares, problem.size, wanted)


def least_load(
    problem: Problem, wanted: float, floor: LoadLimit | None = None
) -> tuple[LoadLimit, Blocks[Block]]:
    """The least load factor from `wanted` up that latency allows, and leaves that meet it.

    Subscribers that may use no leaf, which only the evaluator lets through, get none.
    """
    [block] = problem.blocks.first(1)
    if problem.blocks.count > 1:
        floor = floor or load_floor(problem, wanted, block)
        placed = place_all(problem, problem.blocks, problem.floods(), floor)
        return placed.limit, placed.blocks
    limit, leaf = balance(block.eligible, problem.brokers.shares, wanted)
    return limit, problem.blocks.on_driver([block._replace(leaf=leaf)])


def past_maximum(problem: Problem, limit: LoadLimit) -> bool:
    most = problem.settings.max_load_factor
    return most is not None and any(problem.capacities(limit.factor) > problem.capacities(most))


def refuse_past_maximum(problem: Problem, limit: LoadLimit) -> None:
    if past_maximum(problem, limit):
        raise InfeasibleError(
            f"max_load_factor={problem.settings.max_load_factor:g} cannot be met. "
            f"{_explain(problem, limit)}"
        )


def checked_floor(problem: Problem, sample: Block) -> LoadLimit:
    """`load_floor` from the desired load factor, unless that is already past the maximum."""
    wanted = problem.settings.load_factor
    floor = load_floor(problem, wanted, sample)
    if past_maximum(problem, floor):
        refuse_past_maximum(problem, least_load(problem, wanted, floor)[0])
    return floor


def excess_warning(problem: Problem, least: LoadLimit | None, reached: float, method: str) -> str:
    """What to tell the user about a plan's load factor, if anything."""
    wanted = problem.settings.load_factor
    if reached <= wanted * (1 + 1e-9):
        return ""
    if least is None or reached > least.factor * (1 + 1e-9):
        return f"method={method!r} reached a load factor of {reached:.4g}."
    return (
        f"load_factor={wanted:g} cannot be met, so the plan has the least that can. "
        f"{_explain(problem, least)}"
    )


def _explain(problem: Problem, limit: LoadLimit) -> str:
    names = [problem.brokers.names[leaf] for leaf in limit.bottleneck]
    fair = problem.brokers.shares[limit.bottleneck].sum() * problem.size
    least = f"{math.ceil(limit.factor * 1e4 - 1e-8) / 1e4:.10g}"  # up, so that it can be passed
    if len(names) == np.count_nonzero(problem.brokers.shares):
        return (
            f"The least possible load factor is {least}: {plural(problem.size, 'subscriber')} "
            f"cannot be shared more evenly among {plural(len(names), 'broker')} ({some(names)})."
        )
    return (
        f"The least possible load factor is {least}: within their latency limits, "
        f"{plural(limit.stuck, 'subscriber')} can use only {plural(len(names), 'broker')} "
        f"({some(names, shown=10)}), whose fair share is {fair:,.1f}. Add a broker near those, "
        f"raise their weight or max_detour, or accept a load factor of {least}."
    )
