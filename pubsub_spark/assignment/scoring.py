"""The one evaluator: from any method's solution, or the user's own, to a plan."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, LongType

from pubsub_spark.assignment import rectangles, violations
from pubsub_spark.assignment.plan import AssignmentPlan, AssignmentSummary
from pubsub_spark.assignment.problem import ADDED_COLUMNS, Problem, Solution
from pubsub_spark.assignment.rectangles import Rectangle
from pubsub_spark.plans.summary import gap
from pubsub_spark.runtime.transfer import collect_rows, from_rows
from pubsub_spark.tables.attributes import Attribute
from pubsub_udfs.arrays import Floats, Ints
from pubsub_udfs.assignment import block


class Given(NamedTuple):
    """Filters that the user runs, to be scored in place of the solution's."""

    rectangles: list[Rectangle]
    attributes: list[Attribute]


def score(
    problem: Problem,
    solution: Solution,
    method: str,
    proof: Callable[[], float | None],
    given: Given | None = None,
) -> AssignmentPlan:
    """`proof` gives the lower bound. It is asked last, so it can be worked out meanwhile."""
    run, brokers, dims = problem.run, problem.brokers, len(problem.attributes)
    run.progress.update("scoring", 0.9)
    placed = _place_subscribers(problem, solution)
    groups = _slot_totals(problem, placed)
    served = [group for group in groups if group.leaf >= 0]
    load = np.zeros(brokers.tree.leaves, np.int64)
    np.add.at(load, [group.leaf for group in served], [group.rows for group in served])

    if given is None:
        slots = {g.slot: rectangles.read_rectangle(g.leaf, g, dims) for g in served}
        filters = Given(rectangles.nested(brokers.tree, solution.rects, slots), problem.attributes)
    else:
        filters = given
    bandwidths = problem.traffic.bandwidths(
        *rectangles.as_slots(brokers.tree, filters.rectangles, dims)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        load_factors = np.where(load > 0, load / (brokers.shares * problem.size), 0.0)

    found = violations.of_subscribers(placed, groups)
    found += violations.of_loads(problem, load, solution.load_limit)
    if given is not None:
        found += violations.of_filters(problem, placed, *given)
    named = [(brokers.ids[rectangle.broker], rectangle) for rectangle in filters.rectangles]
    tables = {
        "assignments": _assignments(problem, placed),
        "filters": rectangles.to_frame(run.spark, filters.attributes, brokers.id_type, named),
        "loads": _loads(problem, load, load_factors, bandwidths),
        "problems": violations.to_frame(problem, found),
    }
    bandwidth, lower_bound = float(bandwidths.sum()), proof()
    if solution.lower_bound is not None:  # a solver's own may pass its plan by rounding
        lower_bound = min(solution.lower_bound, bandwidth)
    summary = AssignmentSummary(
        method=method,
        lower_bound=lower_bound,
        gap=gap(bandwidth, lower_bound),
        lp_estimate=solution.lp_estimate,
        violations={kind.name: kind.count for kind in found if kind.count},
        stopped_early=run.stopped_early,
        bandwidth=bandwidth,
        bandwidth_unit=problem.traffic.unit,
        subscribers=problem.size,
        load_factor=float(load_factors.max()),
        load_stddev=float(load.std()),
        max_detour=max((group.max_detour for group in served), default=0.0),
        rms_detour=math.sqrt(math.fsum(group.squares for group in served) / max(1, load.sum())),
        seconds=run.seconds,
    )
    return AssignmentPlan(summary, tables, run.workspace.hand_over([placed]))


def _place_subscribers(problem: Problem, solution: Solution) -> DataFrame:
    """A snapshot of the subscribers, with the columns of `block.Placed` and the broker's id."""
    brokers = problem.brokers
    describe = partial(block.placed, problem.routes, brokers.tree, solution.rects)
    chosen = solution.blocks.rows(describe, block.Placed, block.PLACED_SCHEMA)
    leaves = list(enumerate(brokers.ids[: brokers.tree.leaves]))
    names = from_rows(problem.run.spark, leaves, leaf=LongType(), broker=brokers.id_type)
    joined = problem.subscribers.frame.withColumn("key", problem.key).join(chosen, "key")
    joined = joined.join(F.broadcast(names), "leaf", "left").drop("key")
    served = {name: F.when(F.col("leaf") >= 0, F.col(name)) for name in ("latency", "detour")}
    return problem.run.workspace.snapshot(joined.withColumns(served))


def _slot_totals(problem: Problem, placed: DataFrame) -> list[Row]:
    totals = placed.groupBy("leaf", "slot").agg(
        F.count(F.lit(1)).alias("rows"),
        F.count(F.when(violations.is_late(), 1)).alias("late"),
        F.max("detour").alias("max_detour"),
        F.sum(F.pow("detour", 2)).alias("squares"),
        *rectangles.hull_aggregates(problem.attributes),
    )
    return collect_rows(totals, len(problem.brokers.tree.broker_of) + 2, "filters")


def _assignments(problem: Problem, placed: DataFrame) -> DataFrame:
    added: list[Column] = [F.col(c).alias(problem.settings.prefix + c) for c in ADDED_COLUMNS]
    return placed.select(*problem.subscribers.own_columns(), *added)


def _loads(problem: Problem, load: Ints, load_factors: Floats, bandwidths: Floats) -> DataFrame:
    inner = len(bandwidths) - len(load)
    columns = (load.tolist() + [0] * inner, load_factors.tolist() + [0.0] * inner)
    return from_rows(
        problem.run.spark,
        list(zip(problem.brokers.ids, *columns, bandwidths.tolist(), strict=True)),
        broker=problem.brokers.id_type,
        subscribers=LongType(),
        load_factor=DoubleType(),
        bandwidth=DoubleType(),
    )
