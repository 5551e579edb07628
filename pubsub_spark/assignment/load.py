"""The least load factor that can be met, and what to tell the user when it is too high."""

import math

import numpy as np

from pubsub_spark.assignment.problem import Problem
from pubsub_spark.assignment.rounds import place_all
from pubsub_spark.errors import InfeasibleError, plural, some, warn
from pubsub_spark.runtime.blocks import Blocks
from pubsub_udfs.assignment.block import Block
from pubsub_udfs.assignment.capacity import LoadLimit, balance


def least_load(problem: Problem, wanted: float) -> tuple[LoadLimit, Blocks[Block]]:
    """The least load factor from `wanted` up that latency allows, and leaves that meet it.

    Subscribers that may use no leaf, which only the evaluator lets through, get none.
    """
    if problem.blocks.count > 1:
        blocks, _, limit = place_all(problem, problem.blocks, problem.floods(), LoadLimit(wanted))
        assert limit is not None
        return limit, blocks
    [block] = problem.blocks.first(1)
    limit, leaf = balance(block.eligible, problem.brokers.shares, wanted)
    return limit, problem.blocks.on_driver([block._replace(leaf=leaf)])


def refuse_past_maximum(problem: Problem, limit: LoadLimit) -> None:
    most = problem.settings.max_load_factor
    if most is not None and (problem.capacities(limit.factor) > problem.capacities(most)).any():
        raise InfeasibleError(f"max_load_factor={most:g} cannot be met. {_explain(problem, limit)}")


def warn_if_raised(problem: Problem, limit: LoadLimit) -> None:
    if limit.factor > problem.settings.load_factor:
        warn(
            f"load_factor={problem.settings.load_factor:g} cannot be met, so the plan has the "
            f"least that can. {_explain(problem, limit)}"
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
