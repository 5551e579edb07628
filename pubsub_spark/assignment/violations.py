"""The constraints that a plan can break, and who breaks them."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, StringType

from pubsub_spark.assignment import deployed
from pubsub_spark.assignment.deployed import Given
from pubsub_spark.assignment.load import least_load
from pubsub_spark.assignment.problem import Problem
from pubsub_spark.runtime.transfer import from_rows, row_count, stacked
from pubsub_udfs.arrays import Ints
from pubsub_udfs.assignment.block import NO_LEAF
from pubsub_udfs.assignment.capacity import LoadLimit, unlimited

# A broker's position, what it has, and what it may have.
BrokerFault = tuple[Any, Any, Any]


class Kind(NamedTuple):
    name: str
    count: int  # type: ignore[assignment]
    offenders: DataFrame | list[BrokerFault]


def is_late() -> Column:
    return F.col("latency") > F.col("limit")


def of_subscribers(placed: DataFrame, groups: list[Row]) -> list[Kind]:
    kinds = [Kind("latency", sum(group.late for group in groups), placed.where(is_late()))]
    kinds.append(Kind("zone", sum(group.barred for group in groups), placed.where("barred")))
    for name, leaf in (("unassigned", NO_LEAF), ("not_a_leaf", deployed.NOT_A_LEAF)):
        count = sum(group.rows for group in groups if group.leaf == leaf)
        kinds.append(Kind(name, count, placed.where(F.col("leaf") == leaf)))
    return kinds


def of_loads(problem: Problem, load: Ints, known: LoadLimit | None) -> list[Kind]:
    """Past `max_load_factor` or, without one, past both `load_factor` and the least possible;
    and past `max_subscribers`."""
    settings, fair = problem.settings, unlimited(problem.brokers.shares, problem.size)
    capacity = fair.capacities(settings.max_load_factor or settings.load_factor)
    if settings.max_load_factor is None and (load > capacity).any():
        limit = known or least_load(problem, settings.load_factor)[0]
        capacity = fair.capacities(limit.factor if limit.possible else np.inf)
    return [
        _brokers(name, [(b, load[b], most[b]) for b in np.flatnonzero(load > most)])
        for name, most in (("load", capacity), ("max_subscribers", problem.brokers.limits))
    ]


def of_filters(problem: Problem, placed: DataFrame, given: Given) -> list[Kind]:
    tree, own = problem.brokers.tree, defaultdict(list)
    for rectangle in given.rectangles:
        own[rectangle.broker].append(rectangle)
    allowed = np.diff(tree.first_slot)
    crowded = [(b, len(mine), allowed[b]) for b, mine in own.items() if len(mine) > allowed[b]]
    outside = {
        b: sum(not any(r.holds(child) for r in own.get(tree.parent[b], [])) for child in mine)
        for b, mine in own.items()
        if tree.parent[b] >= 0
    }
    missed = _uncovered(problem, placed, given)
    return [
        Kind("uncovered", row_count(missed), missed),
        _brokers("nesting", [(b, count, 0) for b, count in outside.items() if count]),
        _brokers("filter_count", crowded),
    ]


def _uncovered(problem: Problem, placed: DataFrame, given: Given) -> DataFrame:
    interests = problem.interests
    if interests.tag is None:
        return deployed.uncovered(placed, problem.space, given)
    leaves = placed.select(problem.id.alias("owner"), "leaf")
    theirs = interests.table.frame.withColumn("owner", interests.owner).join(leaves, "owner")
    owners = deployed.uncovered(theirs, problem.space, given).select("owner")
    missed = placed.withColumn("owner", problem.id).join(owners, "owner", "left_semi")
    return problem.run.workspace.snapshot(missed)


def _brokers(name: str, faults: list[BrokerFault]) -> Kind:
    return Kind(name, len(faults), faults)


def to_frame(problem: Problem, kinds: list[Kind]) -> DataFrame:
    """kind, id, broker, value, limit."""
    rows = [
        (kind.name, None, problem.brokers.ids[broker], float(value), float(limit))
        for kind in kinds
        if isinstance(kind.offenders, list)
        for broker, value, limit in kind.offenders
    ]
    brokers = from_rows(
        problem.run.spark,
        rows,
        kind=StringType(),
        id=problem.subscribers.type("id"),
        broker=problem.brokers.id_type,
        value=DoubleType(),
        limit=DoubleType(),
    )
    subscribers = [
        kind.offenders.select(
            F.lit(kind.name),
            problem.subscribers.raw("id"),
            "broker",
            *(F.when(F.lit(kind.name == "latency"), F.col(c)) for c in ("latency", "limit")),
        )
        for kind in kinds
        if kind.count and not isinstance(kind.offenders, list)
    ]
    return stacked([brokers, *subscribers])
