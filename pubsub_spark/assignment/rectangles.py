"""Filters in the user's own types, which the kernels' doubles cannot always hold."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame, Row, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from pubsub_spark.runtime.transfer import from_rows
from pubsub_spark.tables.attributes import Attribute, Bound
from pubsub_udfs.arrays import Floats
from pubsub_udfs.assignment.filters import no_rects, slots_holding
from pubsub_udfs.assignment.model import Tree, make_tree


class Rectangle(NamedTuple):
    broker: int  # its position in the tree
    low: tuple[Any, ...]  # exact values; None where open
    high: tuple[Any, ...]
    box: tuple[float, ...]  # the same as doubles, in the kernels' layout

    def holds(self, other: "Rectangle") -> bool:
        pairs = zip(self.low, other.low, self.high, other.high, strict=True)
        return all(
            (low is None or (inner_low is not None and low <= inner_low))
            and (high is None or (inner_high is not None and high >= inner_high))
            for low, inner_low, high, inner_high in pairs
        )


def everything(broker: int, dims: int) -> Rectangle:
    return Rectangle(broker, (None,) * dims, (None,) * dims, (math.inf,) * (2 * dims))


def portable_bounds(attributes: list[Attribute]) -> dict[str, Column]:
    """The columns that `read_rectangle` reads."""
    columns: dict[str, Column] = {}
    for i, attribute in enumerate(attributes):
        for side, bound in (("low", attribute.low), ("high", attribute.high)):
            columns |= {f"{side}{i}": _portable(bound), f"{side}{i}_number": bound.number}
    return columns


def hull_aggregates(attributes: list[Attribute]) -> list[Column]:
    """`portable_bounds` for the hull of a group of rows: open wherever one of them is."""
    return [
        F.when(
            F.count(column) == F.count(F.lit(1)),
            F.min(column) if name.startswith("low") else F.max(column),
        ).alias(name)
        for name, column in portable_bounds(attributes).items()
    ]


def read_rectangle(broker: int, row: Row, dims: int) -> Rectangle:
    low, high = ([row[f"{side}{i}"] for i in range(dims)] for side in ("low", "high"))
    box = [
        math.inf if (number := row[f"{side}{i}_number"]) is None else sign * number
        for side, sign in (("low", -1), ("high", 1))
        for i in range(dims)
    ]
    return Rectangle(broker, tuple(low), tuple(high), tuple(box))


def nested(tree: Tree, rects: Floats, leaf_slots: dict[int, Rectangle]) -> list[Rectangle]:
    """The leaves' rectangles and, grouped as in the solver's `rects`, their ancestors'."""
    above = slots_holding(tree, rects, rects, tree.parent[tree.broker_of])
    slots = dict(leaf_slots)
    for slot in range(len(rects)):
        if slot in slots and (parent := int(tree.parent[tree.broker_of[slot]])) >= 0:
            so_far = slots.get(above[slot], slots[slot])
            slots[above[slot]] = _hull(parent, so_far, slots[slot])
    return [slots[slot] for slot in sorted(slots)]


def _hull(broker: int, a: Rectangle, b: Rectangle) -> Rectangle:
    low = (None if None in pair else min(pair) for pair in zip(a.low, b.low, strict=True))
    high = (None if None in pair else max(pair) for pair in zip(a.high, b.high, strict=True))
    return Rectangle(broker, tuple(low), tuple(high), tuple(map(max, a.box, b.box)))


def as_slots(tree: Tree, rectangles: list[Rectangle], dims: int) -> tuple[Tree, Floats]:
    """A tree with a slot for each of the rectangles, which are in the order of their brokers."""
    counts = np.bincount([r.broker for r in rectangles], minlength=len(tree.parent))
    sized = make_tree(tree.parent, counts.astype(np.int64))
    rects = no_rects(sized, 2 * dims)
    rects[:] = np.array([rectangle.box for rectangle in rectangles]).reshape(rects.shape)
    return sized, rects


def to_frame(
    spark: SparkSession,
    attributes: list[Attribute],
    broker_type: T.DataType,
    rows: Iterable[tuple[Any, Rectangle]],
) -> DataFrame:
    """broker, then `<attribute>_min` and `<attribute>_max` for each attribute."""
    names = [f"{a.name}_{end}" for a in attributes for end in ("min", "max")]
    bounds = [bound for a in attributes for bound in (a.low, a.high)]
    types = {f"_{i}": T.LongType() if _zoned(b) else b.type for i, b in enumerate(bounds)}
    values = [
        (broker, *(value for pair in zip(r.low, r.high, strict=True) for value in pair))
        for broker, r in rows
    ]
    restored = [
        (F.timestamp_micros(column) if _zoned(bound) else F.col(column)).alias(name)
        for column, bound, name in zip(types, bounds, names, strict=True)
    ]
    return from_rows(spark, values, broker=broker_type, **types).select("broker", *restored)


def _zoned(bound: Bound) -> bool:
    return isinstance(bound.type, T.TimestampType)


def _portable(bound: Bound) -> Column:
    # PySpark returns a timestamp in the driver's local time, where one hour a year comes twice.
    return F.unix_micros(bound.value) if _zoned(bound) else bound.value
