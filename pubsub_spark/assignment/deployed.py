"""What the user runs today: the evaluator's `assignments` and `filters` tables."""

import itertools
from functools import reduce
from operator import and_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import LongType, StringType

from pubsub_spark.assignment.brokers import MAX_BROKERS, MAX_FILTERS, Brokers
from pubsub_spark.assignment.rectangles import Rectangle, portable_bounds, read_rectangle
from pubsub_spark.errors import SHOWN, InputError, LimitError, plural, some
from pubsub_spark.runtime.snapshots import Workspace
from pubsub_spark.runtime.transfer import from_rows
from pubsub_spark.tables import ids
from pubsub_spark.tables.attributes import Attribute, read_attribute
from pubsub_spark.tables.table import Table
from pubsub_udfs.assignment.block import NO_LEAF

# Stands for a leaf where a subscriber is attached to the publisher or an inner broker.
NOT_A_LEAF = -2
MAX_DEPLOYED_FILTERS = 1_000


def join_assignments(
    subscribers: Table, text: Column, table: Table, brokers: Brokers, workspace: Workspace
) -> DataFrame:
    """The subscribers' frame with each row's `leaf`."""
    table.accept_renames(["id", "broker"])
    table = table.fixed(workspace)
    subscriber, broker = table.identify(), table.text("broker", required=False)
    _require_known(table, broker, brokers)
    table.validate()

    leaves = [(name, i) for i, name in enumerate(brokers.names[: brokers.tree.leaves])]
    positions = from_rows(workspace.spark, leaves, broker=StringType(), leaf=LongType())
    pairs = table.frame.select(subscriber.alias("id"), broker.alias("broker")).dropna().distinct()
    by_id = pairs.join(F.broadcast(positions), "broker", "left").groupBy("id")
    chosen = by_id.agg(F.count("broker").alias("brokers"), F.max("leaf").alias("leaf"))
    own = subscribers.frame.withColumn("own_id", text)
    joined = workspace.snapshot(own.join(chosen, F.col("own_id") == F.col("id"), "full"))
    _refuse(joined, F.col("brokers") > 1, "repeated with different brokers", "Keep one for each.")
    _refuse(joined, F.col("own_id").isNull(), "unknown in subscribers", "Drop or add those.")
    missing = F.when(F.col("id").isNull(), NO_LEAF).otherwise(NOT_A_LEAF)
    return joined.withColumn("leaf", F.coalesce("leaf", missing))


def _require_known(table: Table, broker: Column, brokers: Brokers) -> None:
    known = broker.isin([*brokers.names, brokers.publisher])
    table.require(known, f"an unknown {table.title('broker')}", "Add it to brokers.", broker)


def _refuse(joined: DataFrame, bad: Column, fault: str, remedy: str) -> None:
    offenders = joined.where(bad).select("id").distinct()
    if count := offenders.count():
        shown = offenders.orderBy(*ids.id_order_columns(F.col("id"))).limit(SHOWN).collect()
        listed = some((row.id for row in shown), count)
        raise InputError(f"assignments: {plural(count, 'id')} {fault} ({listed}). {remedy}")


def read_filters(
    table: Table, attributes: list[Attribute], brokers: Brokers
) -> tuple[list[Rectangle], list[Attribute]]:
    """The distinct deployed rectangles, and the attributes in that table's types."""
    pairs = [(f"{a.name}_min", f"{a.name}_max") for a in attributes]
    table.accept_renames(["broker", *itertools.chain(*pairs)])
    broker = table.identify("broker")
    _require_known(table, broker, brokers)
    own = [
        read_attribute(table, a.name, *p, a.kind) for a, p in zip(attributes, pairs, strict=True)
    ]
    rows = table.collect(MAX_BROKERS * MAX_FILTERS, broker=broker, **portable_bounds(own))
    position = {name: i for i, name in enumerate(brokers.names)}
    if brokers.publisher in {row.broker for row in rows}:
        raise InputError(f"filters has rows for the publisher {brokers.publisher!r}. Drop them.")
    distinct = dict.fromkeys(read_rectangle(position[row.broker], row, len(own)) for row in rows)
    rectangles = sorted(distinct, key=lambda rectangle: (rectangle.broker, rectangle.box))
    for broker_at, group in itertools.groupby(rectangles, key=lambda r: r.broker):
        if len(list(group)) > MAX_DEPLOYED_FILTERS:
            raise LimitError(
                f"filters: broker {brokers.names[broker_at]!r} has more than "
                f"{MAX_DEPLOYED_FILTERS:,} rectangles, which is the limit."
            )
    return rectangles, own


def uncovered(placed: DataFrame, attributes: list[Attribute], filters: DataFrame) -> DataFrame:
    """The placed subscribers whose interest is in no rectangle of their leaf.

    `filters` has the broker's position, then each attribute's two bounds.
    """
    bounds = [f"bound{i}" for i in range(2 * len(attributes))]
    holds = [F.col("leaf") == F.col("position")]
    for attribute, low, high in zip(attributes, bounds[::2], bounds[1::2], strict=True):
        holds.append(F.col(low).isNull() | (F.col(low) <= attribute.low.value))
        holds.append(F.col(high).isNull() | (F.col(high) >= attribute.high.value))
    rectangles = F.broadcast(filters.toDF("position", *bounds))
    return placed.where(F.col("leaf") >= 0).join(rectangles, reduce(and_, holds), "left_anti")
