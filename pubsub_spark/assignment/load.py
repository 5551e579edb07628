"""The least load factor that can be met, and what to tell the user when it is too high."""

import math
from functools import partial

import numpy as np

from pubsub_spark.assignment.problem import Problem
from pubsub_spark.assignment.rounds import place_all
from pubsub_spark.errors import InfeasibleError, plural, some
from pubsub_spark.runtime.blocks import Blocks
from pubsub_udfs.arrays import Ints
from pubsub_udfs.assignment import census, checks
from pubsub_udfs.assignment.block import Block
from pubsub_udfs.assignment.capacity import LoadLimit, balance, overloaded
from pubsub_udfs.assignment.census import Census
from pubsub_udfs.assignment.placement import Loads, block_loads


def load_floor(problem: Problem, wanted: float, sample: Block) -> LoadLimit:
    """A load factor from `wanted` up that no plan can beat, and almost always the least possible.

    The sample shows which leaves are under pressure, and one pass counts the rows confined there.
    """
    quota = problem.quota.for_sample(len(sample.key))
    limit, _ = balance(sample.eligible, quota, wanted)
    if problem.blocks.count == 1:
        return limit
    noise = 3 / math.sqrt(len(sample.key) * limit.factor / len(quota.shares) + 1)
    tighter = quota._replace(most=quota.most / (1 + noise))
    pressed = overloaded(sample.eligible, tighter.capacities(limit.factor / (1 + noise)))
    if not len(pressed):
        return LoadLimit(wanted)
    count = partial(checks.confined, pressed, problem.sets_per_block)
    confined = census.combine(problem.blocks.survey(count, Census))
    return census.least_factor(confined, problem.quota, wanted)


def least_load(
    problem: Problem, wanted: float, floor: LoadLimit | None = None
) -> tuple[LoadLimit, Blocks[Block]]:
    """The least load factor from `wanted` up that can be met, and leaves that meet it.

    Subscribers that may use no leaf, which only the evaluator lets through, get none.
    """
    [block] = problem.blocks.first(1)
    if problem.blocks.count > 1:
        floor = floor or load_floor(problem, wanted, block)
        if not floor.possible:
            return floor, problem.blocks
        placed = place_all(problem, problem.blocks, problem.floods(), floor)
        return placed.limit, placed.blocks
    limit, leaf = balance(block.eligible, problem.quota, wanted)
    return limit, problem.blocks.on_driver([block._replace(leaf=leaf)])


def loads(problem: Problem, blocks: Blocks[Block]) -> Ints:
    reports = blocks.survey(partial(block_loads, problem.brokers.tree.leaves), Loads)
    return np.sum([report.load for report in reports], axis=0)


def _past_maximum(problem: Problem, limit: LoadLimit) -> bool:
    most = problem.settings.max_load_factor
    return most is not None and any(problem.capacities(limit.factor) > problem.capacities(most))


def refuse_unmet(problem: Problem, limit: LoadLimit) -> None:
    if not limit.possible:
        most = int(problem.brokers.limits[limit.bottleneck].sum())
        raise InfeasibleError(
            f"max_subscribers cannot be met: {_confined(problem, limit)}, whose max_subscribers "
            f"add up to {most:,}. The least possible sum is {limit.stuck:,}. Raise them, or add a "
            "broker that those subscribers may use."
        )
    if _past_maximum(problem, limit):
        raise InfeasibleError(
            f"max_load_factor={problem.settings.max_load_factor:g} cannot be met. "
            f"{_explain(problem, limit)}"
        )


def checked_floor(problem: Problem, sample: Block) -> LoadLimit:
    """`load_floor` from the desired load factor, unless that is already past the maximum."""
    wanted = problem.settings.load_factor
    floor = load_floor(problem, wanted, sample)
    if not floor.possible or _past_maximum(problem, floor):
        refuse_unmet(problem, least_load(problem, wanted, floor)[0])
    return floor


def excess_warning(problem: Problem, least: LoadLimit | None, reached: float, method: str) -> str:
    """What to tell the user about a plan's load factor, if anything."""
    wanted = problem.settings.load_factor
    if reached <= wanted * (1 + 1e-9):
        return ""
    if least is None or not least.possible or reached > least.factor * (1 + 1e-9):
        return f"method={method!r} reached a load factor of {reached:.4g}."
    return (
        f"load_factor={wanted:g} cannot be met, so the plan has the least that can. "
        f"{_explain(problem, least)}"
    )


def _explain(problem: Problem, limit: LoadLimit) -> str:
    names = [problem.brokers.names[leaf] for leaf in limit.bottleneck]
    fair = problem.brokers.shares[limit.bottleneck].sum() * problem.size
    least = f"{math.ceil(limit.factor * 1e4 - 1e-8) / 1e4:.10g}"  # up, so that it can be passed
    capped = problem.capacities(limit.factor) >= problem.brokers.limits
    hard = " and their max_subscribers" if capped[limit.bottleneck].any() else ""
    if len(names) == np.count_nonzero(problem.brokers.shares):
        return (
            f"The least possible load factor is {least}: {plural(problem.size, 'subscriber')} "
            f"cannot be shared more evenly among {plural(len(names), 'broker')} ({some(names)})"
            f"{hard.replace('and', 'within')}."
        )
    return (
        f"The least possible load factor is {least}: {_confined(problem, limit)}, whose fair share "
        f"is {fair:,.1f}. Add a broker near those, raise max_detour or their weight{hard}, or "
        f"accept a load factor of {least}."
    )


def _confined(problem: Problem, limit: LoadLimit) -> str:
    names = [problem.brokers.names[leaf] for leaf in limit.bottleneck]
    return (
        f"within their {'zones and ' * problem.zoned}latency limits, "
        f"{plural(limit.stuck, 'subscriber')} can use only {plural(len(names), 'broker')} "
        f"({some(names, shown=10)})"
    )
