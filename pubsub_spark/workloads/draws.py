"""Random columns that depend only on a row's `id`, a seed and a label."""

import math
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pubsub_spark.runtime import options
from pubsub_spark.runtime.transfer import from_arrow
from pubsub_udfs.arrays import Floats, Ints


def rows(spark: SparkSession, name: str, count: int) -> DataFrame:
    return spark.range(options.whole_number(name, count, least=0))


def generator(seed: int, label: str) -> np.random.Generator:
    """For the small tables that are made on the driver."""
    return np.random.default_rng([options.whole_number("seed", seed) % 2**64, *label.encode()])


def uniform(seed: int, label: str) -> Column:
    """In (0, 1)."""
    return (F.shiftrightunsigned(F.xxhash64(F.lit(f"{seed} {label}"), "id"), 12) + 0.5) / 2.0**52


def normal(seed: int, label: str) -> Column:
    radius = F.sqrt(-2 * F.log(uniform(seed, f"{label} radius")))
    return radius * F.cos(2 * math.pi * uniform(seed, f"{label} angle"))


def zipf(count: int, exponent: float) -> Floats:
    weights = np.arange(1, count + 1) ** -exponent
    return weights / weights.sum()


def pick(
    frame: DataFrame,
    seed: int,
    label: str,
    weights: Floats,
    columns: Mapping[str, np.ndarray],
    given: Column | None = None,
) -> DataFrame:
    """Add the columns of one row of a small table, drawn by weight with the alias method.

    With `given`, `weights` has a row for each of its values, 0, 1, ...
    """
    weights = np.atleast_2d(weights)
    count = weights.shape[1]
    keep, alias = map(np.concatenate, zip(*map(_alias_table, weights), strict=True))
    own = np.tile(np.arange(count), len(weights))
    table = {"_cell": np.arange(len(own)), "_keep": keep}
    for name, values in columns.items():
        table |= {f"_own_{name}": values[own], f"_alias_{name}": values[alias]}
    cell = F.floor(uniform(seed, f"{label} cell") * count) + (0 if given is None else given * count)
    cells = F.broadcast(from_arrow(frame.sparkSession, pa.table(table)))
    kept = uniform(seed, f"{label} coin") < F.col("_keep")
    drawn = [
        F.when(kept, F.col(f"_own_{name}")).otherwise(F.col(f"_alias_{name}")).alias(name)
        for name in columns
    ]
    return frame.withColumn("_cell", cell).join(cells, "_cell").select(*frame.columns, *drawn)


def _alias_table(weights: Floats) -> tuple[Floats, Ints]:
    keep, alias = weights * (len(weights) / weights.sum()), np.arange(len(weights))
    light, heavy = np.flatnonzero(keep < 1).tolist(), np.flatnonzero(keep >= 1).tolist()
    while light and heavy:
        cell = light.pop()
        alias[cell] = heavy[-1]
        keep[heavy[-1]] -= 1 - keep[cell]
        if keep[heavy[-1]] < 1:
            light.append(heavy.pop())
    return keep, alias
