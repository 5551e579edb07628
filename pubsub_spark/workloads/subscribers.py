"""Subscribers after the three workload sets of Yu, Agarwal and Yang, and one of our own."""

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from pubsub_spark.runtime import options
from pubsub_spark.workloads import draws, network
from pubsub_udfs.arrays import Floats

_BOUNDS = ["x_min", "x_max", "y_min", "y_max"]
_TOPIC_DEPTH = 5
_HOTTEST_DROPPED = 100


def groups(
    spark: SparkSession, count: int, *, skew: str = "high", broad: str = "low", seed: int = 0
) -> DataFrame:
    """Workload set 1: topics in a hierarchy, whose popularity differs between continents.

    Topics are the cells of a quadtree over the unit square, with attributes `x` and `y`. The
    paper fitted their popularity to Google Groups; ours is a random cascade.

    Args:
        skew: "low" takes 55% off the variance of popularity among each topic's subtopics.
        broad: The share of each topic's subscribers that want its parent topic instead:
            "low" is 1% and "high" is 10%.
    """
    diffusion = options.choice("skew", skew, {"low": 0.55, "high": 0.0})
    generalisation = options.choice("broad", broad, {"low": 0.01, "high": 0.10})
    popularity = _popularity(draws.generator(seed, "topics"))
    weights = np.stack([_with_broad(_diffuse(p, diffusion), generalisation) for p in popularity])
    placed = network.at_any_site(draws.rows(spark, "count", count), seed)
    chosen = draws.pick(placed, seed, "topic", weights, _topic_bounds(), F.col("continent"))
    return chosen.select("id", network.location(), *_BOUNDS)


def _popularity(rng: np.random.Generator) -> Floats:
    """For each continent, the weight of each finest topic."""
    weights = np.ones((3, 1, 1))
    for level in range(1, _TOPIC_DEPTH + 1):
        side = 2**level
        taste = rng.normal(0, 0.8, (side, side)) + rng.normal(0, 0.4, (3, side, side))
        weights = np.kron(weights, np.ones((2, 2))) * np.exp(taste)
    # The paper leaves the hottest topics to broadcast.
    hottest = np.argsort(weights.sum(axis=0), axis=None)[-_HOTTEST_DROPPED:]
    weights.reshape(3, -1)[:, hottest] = 0
    return weights


def _parents(weights: Floats) -> Floats:
    return weights.reshape(len(weights) // 2, 2, -1, 2).sum(axis=(1, 3))


def _diffuse(weights: Floats, factor: float) -> Floats:
    if len(weights) == 1:
        return weights
    block = np.ones((2, 2))
    totals = np.kron(_parents(weights), block)
    share = np.divide(weights, totals, out=np.full_like(weights, 0.25), where=totals > 0)
    evened = 0.25 + (share - 0.25) * np.sqrt(1 - factor)
    return evened * np.kron(_diffuse(_parents(weights), factor), block)


def _with_broad(weights: Floats, fraction: float) -> Floats:
    """Weights for every level, finest first, up to the four broadest topics."""
    levels = []
    while len(weights) > 2:
        levels.append((weights * (1 - fraction)).ravel())
        weights = _parents(weights) * fraction
    return np.concatenate([*levels, weights.ravel()])


def _topic_bounds() -> dict[str, Floats]:
    levels = []
    for level in range(_TOPIC_DEPTH, 0, -1):
        x, y = np.divmod(np.arange(4**level), 2**level)
        levels.append(np.stack([x, x + 1, y, y + 1]) / 2**level)
    return dict(zip(_BOUNDS, np.hstack(levels), strict=True))


def feeds(spark: SparkSession, count: int, *, seed: int = 0) -> DataFrame:
    """Workload set 2: fifty feeds of Zipf popularity, each read from ten sites.

    A feed is a unit square, placed at random, in attributes `x` and `y`.
    """
    rng, sites = draws.generator(seed, "feeds"), network.site_columns(seed)
    readers = np.concatenate(
        [rng.choice(len(sites["continent"]), 10, replace=False) for _ in range(50)]
    )
    x, y = np.round(rng.uniform(0, 29, (2, 50)), 2).repeat(10, axis=1)
    table = {name: column[readers] for name, column in sites.items()}
    table |= dict(zip(_BOUNDS, (x, x + 1, y, y + 1), strict=True))
    weights = draws.zipf(50, 0.5).repeat(10)
    chosen = draws.pick(draws.rows(spark, "count", count), seed, "feed", weights, table)
    return chosen.select("id", network.location(), *_BOUNDS)


def hot_spots(spark: SparkSession, count: int, *, seed: int = 0) -> DataFrame:
    """Workload set 3: interests centred on a 10 by 10 grid in `x` and `y`, whatever the place.

    Cells, and each attribute's width among five, are drawn with Zipf popularity.
    """
    x, y = np.divmod(draws.generator(seed, "cells").permutation(100), 10)
    frame = network.at_any_site(draws.rows(spark, "count", count), seed)
    frame = draws.pick(frame, seed, "cell", draws.zipf(100, 0.5), {"x": x, "y": y})
    bounds = []
    for name in "xy":
        widths = {f"{name}_width": np.array([0.05, 0.1, 0.15, 0.2, 0.025])}
        frame = draws.pick(frame, seed, f"{name} width", draws.zipf(5, 0.5), widths)
        centre, half = (F.col(name) + 0.5) / 10, F.col(f"{name}_width") / 2
        bounds += [F.round(centre - half, 4), F.round(centre + half, 4)]
    return frame.select("id", network.location(), *bounds).toDF("id", "location", *_BOUNDS)


def clustered(spark: SparkSession, count: int, *, attributes: int = 2, seed: int = 0) -> DataFrame:
    """A hard case for compression: no two subscribers share an interest or a place.

    Interests are scattered around forty centres of Zipf popularity in the unit cube, with
    attributes `a1`, `a2` and so on.
    """
    names = [f"a{i + 1}" for i in range(options.whole_number("attributes", attributes, least=1))]
    rng = draws.generator(seed, "clusters")
    table = {"spread": rng.uniform(0.02, 0.08, 40)} | {n: rng.uniform(0.1, 0.9, 40) for n in names}
    frame = network.at_any_site(draws.rows(spark, "count", count), seed)
    frame = draws.pick(frame, seed, "cluster", draws.zipf(40, 0.8), table)
    moved = {
        c: F.col(c) + 4 * (draws.uniform(seed, c) - 0.5) for c in frame.columns if c[:2] == "at"
    }
    bounds = []
    for name in names:
        centre = F.col(name) + F.col("spread") * draws.normal(seed, name)
        centre = F.least(F.greatest(centre, F.lit(0.0)), F.lit(1.0))
        half = 0.0025 * F.pow(10, draws.uniform(seed, f"{name} width"))
        bounds.append(F.greatest(centre - half, F.lit(0.0)).alias(f"{name}_min"))
        bounds.append(F.least(centre + half, F.lit(1.0)).alias(f"{name}_max"))
    return frame.withColumns(moved).select("id", network.location(), *bounds)
