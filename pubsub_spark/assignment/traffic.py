"""What a filter costs: its volume, or the events that pass it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pubsub_spark.errors import InputError, LimitError
from pubsub_spark.runtime.run import Run
from pubsub_spark.runtime.transfer import collect_numbers
from pubsub_spark.tables.attributes import Attribute, read_point
from pubsub_spark.tables.table import Table
from pubsub_udfs.arrays import Floats
from pubsub_udfs.assignment import boxes, grid, measure, traffic
from pubsub_udfs.assignment.grid import Edges, Grid
from pubsub_udfs.assignment.measure import Measure, Scale
from pubsub_udfs.assignment.model import Tree
from pubsub_udfs.assignment.union import union_volume

DRIVER_EVENTS = 200_000
# Among fractional values, a point is as wide as this part of its attribute's extent.
_POINT_WIDTH = 1e-3
# Among whole numbers it is 1 wide, unless a double would lose that beside the extent.
_LEAST_WIDTH = 1e-9
_GRAIN = 2.0**31 - 1
_UNION_STEPS = 200_000


@dataclass(frozen=True)
class Traffic:
    """`scale` and `measure` guide the solvers; `bandwidths` is exact."""

    unit: str
    scale: Scale
    measure: Measure
    per_measure: float  # a measure of one, in `unit`
    events: Floats | DataFrame | None = None  # the attributes, then a weight in `unit`

    def bandwidths(self, tree: Tree, rects: Floats) -> Floats:
        """For each broker, given each slot's box in the user's own coordinates."""
        if self.events is not None:
            return self._total(
                partial(traffic.passing_weight, tree.first_slot, rects), len(tree.parent)
            )
        return np.array([self._volume(own) for own in np.split(rects, tree.first_slot[1:-1])])

    def on_grid(self, edges: Edges) -> Grid:
        """`edges` are on the finest scale."""
        volumes = grid.volumes(edges)
        if self.events is None:
            return Grid(edges, volumes * self.per_measure)
        mass = self._total(partial(grid.event_masses, self.scale.finest, edges), volumes.size)
        if not isinstance(self.events, np.ndarray) and self.per_measure:
            # Rounded down, so that the order of Spark's sums cannot steer the bound.
            mass = np.floor(mass / self.per_measure * _GRAIN) / _GRAIN * self.per_measure
        return Grid(edges, mass.reshape(volumes.shape))

    def _total(self, function: Callable[[Floats], Floats], size: int) -> Floats:
        """The sum over batches of the events, wherever they are, of a vector of that size."""
        if isinstance(self.events, np.ndarray):
            return function(self.events)
        assert self.events is not None
        body = partial(traffic.total_udf, function, size)
        parts = self.events.mapInArrow(body, "position long, weight double")
        sums = parts.groupBy("position").agg(F.sum("weight").alias("weight"))
        found = collect_numbers(sums, size, "events")
        return found.sort_values("position")["weight"].to_numpy()

    def _volume(self, rects: Floats) -> float:
        (low, high), scale = boxes.to_bounds(rects), self.scale
        start = np.where(np.isinf(low), np.minimum(scale.low, high), low) - scale.low
        end = np.where(np.isinf(high), np.maximum(scale.high, low), high) - scale.low
        volume = union_volume(boxes.from_bounds(start, end + scale.padding), _UNION_STEPS)
        if volume is None:
            raise LimitError(
                f"A filter of {len(rects):,} rectangles overlaps itself in too many ways to "
                "measure its volume. Pass events= to measure traffic instead."
            )
        return volume


def extent_aggregates(attributes: list[Attribute]) -> dict[str, Column]:
    """What `uniform_traffic` needs to know about the subscribers."""
    aggregates: dict[str, Column] = {}
    for i, attribute in enumerate(attributes):
        low, high = attribute.low.number, attribute.high.number
        aggregates |= {
            f"least_low{i}": F.min(low),
            f"most_low{i}": F.max(low),
            f"least_high{i}": F.min(high),
            f"most_high{i}": F.max(high),
            f"points{i}": F.max(low == high),
            f"fractions{i}": F.max((low != F.rint(low)) | (high != F.rint(high))),
        }
    return aggregates


def uniform_traffic(dims: int, found: dict[str, Any]) -> Traffic:
    scale = Scale(*np.array([_extent(found, i) for i in range(dims)], float).T.copy())
    with np.errstate(over="ignore"):
        whole = float(scale.spans.prod())
    if not np.isfinite(whole):
        raise InputError(
            "subscribers: the bounds span a volume too large to measure. Use null, not a huge "
            "number, for an open bound; or pass events=."
        )
    return Traffic("volume", scale, measure.volume(), whole)


def _extent(found: dict[str, Any], i: int) -> tuple[float, float, float]:
    """The least and greatest finite bound, and the padding that gives a point some width."""
    ends = [found[f"{end}{i}"] for end in ("least_low", "most_low", "least_high", "most_high")]
    finite = [end for end in ends if end is not None]
    if not finite:
        return 0.0, 0.0, 1.0
    low, high = min(finite), max(finite)
    if not (found[f"points{i}"] or ends[1] == high or ends[2] == low):
        return low, high, 0.0
    if found[f"fractions{i}"] and high > low:
        return low, high, (high - low) * _POINT_WIDTH
    return low, high, max(1.0, (high - low) * _LEAST_WIDTH)


def event_traffic(table: Table, attributes: list[Attribute], run: Run) -> Traffic:
    names = [attribute.name for attribute in attributes]
    table.accept_renames([*names, "weight"])
    table = table.fixed(run.workspace)
    points = [read_point(table, a.name, a.kind).alias(f"x{i}") for i, a in enumerate(attributes)]
    # An attribute may itself be called weight.
    weighted = table.has("weight") and table.position("weight") not in map(table.position, names)
    weight = table.amount("weight", required=True) if weighted else F.lit(1.0)
    found = table.validate(total=F.sum(weight))
    if not found["rows"]:
        raise InputError("events is empty. Pass some events, or none for uniform traffic.")
    each = weight if weighted else F.lit(1 / found["rows"])
    events = table.frame.select(*points, each.alias("weight"))

    sample, whole = _priority_sample(events, run.seed)
    scale, estimate = measure.from_events(sample[:, :-1], sample[:, -1])
    if weighted:
        return Traffic("event weight", scale, estimate, found["total"], sample if whole else events)
    return Traffic("event share", scale, estimate, 1.0, sample if whole else events)


def _priority_sample(events: DataFrame, seed: int) -> tuple[Floats, bool]:
    """Distinct events with their weights, and whether that is all of them.

    Priority sampling (Duffield, Lund and Thorup) keeps every heavy event, and is unbiased.
    """
    *points, _ = events.columns
    draw = (F.shiftrightunsigned(F.xxhash64(F.lit(str(seed)), *events.columns), 11) + 1) / 2.0**53
    mass = F.col("weight") * F.col("count")
    ranked = events.groupBy(*events.columns).count()
    ranked = ranked.select(*points, mass.alias("mass"), (mass / draw).alias("priority"))
    top = ranked.orderBy(F.desc("priority"), *points).limit(DRIVER_EVENTS + 1)
    rows = collect_numbers(top, DRIVER_EVENTS + 1, "events").to_numpy(float)
    whole = len(rows) <= DRIVER_EVENTS
    if not whole:
        rows[:, -2] = np.maximum(rows[:, -2], rows[:, -1].min())
    sample = rows[:, :-1]
    return sample[np.lexsort(sample.T[::-1])], whole
