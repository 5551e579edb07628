"""What the user runs today: the evaluator's `assignments` and `filters` tables."""

import itertools
from functools import reduce
from operator import and_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pubsub_spark.assignment.brokers import MAX_BROKERS, MAX_FILTERS, Brokers
from pubsub_spark.assignment.rectangles import Rectangle, portable_bounds, read_rectangle
from pubsub_spark.errors import InputError, LimitError
from pubsub_spark.runtime.snapshots import Workspace
from pubsub_spark.tables.assignments import join_brokers, require_known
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
    names = [*brokers.names, brokers.publisher]
    joined, at = join_brokers(subscribers, text, table, names, workspace), F.col("position")
    leaf = F.when(at.isNull(), NO_LEAF).when(at < brokers.tree.leaves, at).otherwise(NOT_A_LEAF)
    return joined.withColumn("leaf", leaf)


def read_filters(
    table: Table, attributes: list[Attribute], brokers: Brokers
) -> tuple[list[Rectangle], list[Attribute]]:
    """The distinct deployed rectangles, and the attributes in that table's types."""
    pairs = [(f"{a.name}_min", f"{a.name}_max") for a in attributes]
    table.accept_renames(["broker", *itertools.chain(*pairs)])
    broker = table.identify("broker")
    require_known(table, broker, [*brokers.names, brokers.publisher])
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
