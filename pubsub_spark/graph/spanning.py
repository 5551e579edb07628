"""Minimum spanning forests. Rows have the keys `a` and `b`, a `cost`, and whatever else.

Links are ranked by cost and then by their keys. No two rank alike, so there is just one forest,
and both engines find it.
"""

import math
from collections.abc import Sequence
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pubsub_spark.errors import LimitError
from pubsub_spark.graph import frames
from pubsub_spark.runtime.snapshots import Workspace
from pubsub_udfs.graph import spanning

MAX_VERTICES = 10_000_000
# A task sifts at least so many links, and so many for each vertex, or it would drop too few.
TASK_LINKS, _LINKS_PER_VERTEX = 1_000_000, 4


def by_kruskal(
    links: DataFrame, rows: int, vertices: int, ties: Sequence[str] = ("a", "b")
) -> DataFrame:
    """Tasks drop the links that close a cycle among their own, and one does so for the rest."""
    if vertices > MAX_VERTICES:
        raise LimitError(
            f"links has {vertices:,} vertices, and a task takes up to {MAX_VERTICES:,}. "
            "There is no limit with engine='graphframes'."
        )
    tasks = rows // max(TASK_LINKS, _LINKS_PER_VERTEX * vertices)
    while tasks > 1:
        links = _sifted(links.repartition(tasks, "a", "b"), vertices, ties)
        tasks = math.ceil(tasks / _LINKS_PER_VERTEX) * (tasks > 2 * _LINKS_PER_VERTEX)
    return _sifted(links.repartition(1), vertices, ties)


def by_boruvka(links: DataFrame, workspace: Workspace) -> DataFrame:
    """Each round takes every vertex's least link, and contracts their connected components.
    That at least halves the vertices. Once they fit in a task, Kruskal finishes."""
    own = F.struct(*links.columns).alias("own")
    # The first keys go on breaking ties, whatever their ends are contracted into.
    ties = F.col("a").alias("x"), F.col("b").alias("y")
    live = links.where("a != b").select("a", "b", "cost", *ties, own)
    chosen = []
    while True:
        ends = live.select(
            F.explode(F.array("a", "b")).alias("id"),
            F.struct("cost", "x", "y", "a", "b", "own").alias("link"),
        )
        least = workspace.snapshot(ends.groupBy("id").agg(F.min("link").alias("link")))
        chosen.append(least.select("link.own").distinct())
        edges = least.select(F.col("link.a").alias("src"), F.col("link.b").alias("dst"))
        piece = frames.components(least.select("id"), edges, workspace)
        for end in "ab":
            live = (
                live.join(piece.toDF(end, "piece"), end).drop(end).withColumnRenamed("piece", end)
            )
        live = workspace.snapshot(live.where("a != b"))
        vertices = piece.select("component").distinct().count()
        if vertices <= MAX_VERTICES or live.isEmpty():
            break
    forest = by_kruskal(live, live.count(), min(vertices, MAX_VERTICES), ("x", "y")).select("own")
    for some in chosen:
        forest = forest.union(some)
    return forest.select("own.*")


def _sifted(links: DataFrame, vertices: int, ties: Sequence[str]) -> DataFrame:
    ordered = links.sortWithinPartitions("cost", *ties)
    return ordered.mapInArrow(partial(spanning.sift, vertices), links.schema)
