"""Mehlhorn's Steiner trees for a graph that outgrows a task, at most twice the least cost.

Each group has its own copy of the graph. Pregel finds every vertex's nearest terminal, a minimum
spanning forest joins those regions, and each link between regions is followed back to both ends.
"""

from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pubsub_spark.errors import SHOWN
from pubsub_spark.graph import frames, keyed, spanning, steiner
from pubsub_spark.graph.keyed import Keyed
from pubsub_spark.runtime.snapshots import Workspace
from pubsub_spark.tables.table import Table

_STATE = "struct<distance: double, hops: int, parent: long>"


def mehlhorn(graph: Keyed, table: Table, workspace: Workspace) -> DataFrame:
    terminals = _terminals(graph, table, workspace)
    copies = graph.links.crossJoin(terminals.select("group").distinct())
    copies = workspace.snapshot(copies.withColumns({end: _copy(F.col(end)) for end in "ab"}))
    paths = _nearest(copies, terminals, workspace)
    jumps = _jumps(paths.select("id", F.col("parent").alias("up")), workspace)
    region = jumps[-1].join(paths, "id").select("id", "up", "distance")
    between = copies.join(region.toDF("a", "x", "here"), "a").join(
        region.toDF("b", "y", "there"), "b"
    )
    between = between.where("x != y").select(
        F.least("x", "y").alias("a"),
        F.greatest("x", "y").alias("b"),
        F.struct(
            (F.col("here") + F.col("cost") + F.col("there")).alias("cost"), "a", "b", "group"
        ).alias("way"),
    )
    ways = (
        between.groupBy("a", "b")
        .agg(F.min("way").alias("way"))
        .withColumn("cost", F.col("way.cost"))
    )
    bridges = workspace.snapshot(
        _spanned(workspace.snapshot(ways), terminals, workspace).select("way.*")
    )
    _refuse_apart(terminals, bridges)

    used = bridges.select(F.explode(F.array("a", "b")).alias("id"))
    for jump in jumps:
        further = used.join(jump, "id").select("up")
        used = workspace.snapshot(used.union(further).distinct())
    steps = used.join(paths, "id").where("id != parent").select("id", "parent")
    either = (
        steps.union(steps.select("parent", "id")).union(bridges.select("a", "b")).toDF("a", "b")
    )
    return workspace.snapshot(graph.named(copies.join(either, ["a", "b"]), "group"))


def _copy(key: Column) -> Column:
    return F.xxhash64(key, F.col("group").cast("string"))


def _terminals(graph: Keyed, table: Table, workspace: Workspace) -> DataFrame:
    """group, and the `id` in that group's copy."""
    columns = steiner.terminal_columns(table)
    table = table.only("id", *["group"] * table.has("group")).fixed(workspace)
    table.validate()
    named = (column.alias(name) for name, column in columns.items())
    rows = table.frame.select(*named, keyed.key(table, "id", graph.salt).alias("key")).distinct()
    known = graph.links.select(F.explode(F.array("a", "b")).alias("key"))
    unknown = rows.join(known, "key", "left_anti").select("id").distinct()
    if count := unknown.count():
        shown = unknown.orderBy("id").limit(SHOWN).collect()
        raise steiner.unknown_terminals([row.id for row in shown], count)
    return workspace.snapshot(rows.select("group", _copy(F.col("key")).alias("id")))


def _nearest(copies: DataFrame, terminals: DataFrame, workspace: Workspace) -> DataFrame:
    """id, distance, hops, parent; for those that a terminal reaches, which is its own parent.
    Hops break ties, so that links of no cost make no cycle."""
    from graphframes.lib import Pregel

    def offer(near: Any, far: Any) -> Column:
        own = near("state")
        state = F.struct(own["distance"] + Pregel.edge("cost"), own["hops"] + 1, near("id")).cast(
            _STATE
        )
        return F.when(own.isNotNull() & (far("state").isNull() | (state < far("state"))), state)

    vertices = copies.select(F.explode(F.array("a", "b")).alias("id")).distinct()
    vertices = vertices.join(terminals.select("id", F.lit(True).alias("source")), "id", "left")
    start = F.when(F.col("source"), F.struct(F.lit(0.0), F.lit(0), F.col("id")).cast(_STATE))
    edges = copies.select("a", "b", "cost").toDF("src", "dst", "cost")
    pregel = frames.graph_frame(workspace.snapshot(vertices), edges).pregel
    pregel = pregel.setMaxIter(2**31 - 1).setEarlyStopping(True).setUseLocalCheckpoints(True)
    if hasattr(pregel, "required_edge_columns"):  # from GraphFrames 0.12, others are dropped
        pregel = pregel.required_edge_columns("cost")
    found = (
        pregel.setCheckpointInterval(1)
        .withVertexColumn("state", start, F.coalesce(Pregel.msg(), F.col("state")))
        .sendMsgToDst(offer(Pregel.src, Pregel.dst))
        .sendMsgToSrc(offer(Pregel.dst, Pregel.src))
        .aggMsgs(F.min(Pregel.msg()))
        .run()
    )
    try:
        return workspace.snapshot(found.where("state is not null").select("id", "state.*"))
    finally:
        found.unpersist()


def _jumps(parents: DataFrame, workspace: Workspace) -> list[DataFrame]:
    """id, up: 1, 2, 4 and more steps towards its terminal. The last is all the way."""
    jumps = [parents]
    while True:
        twice = jumps[-1].join(jumps[-1].toDF("up", "further"), "up")
        twice = workspace.snapshot(twice)
        if twice.where("up != further").isEmpty():
            return jumps
        jumps.append(twice.select("id", F.col("further").alias("up")))


def _spanned(ways: DataFrame, terminals: DataFrame, workspace: Workspace) -> DataFrame:
    if terminals.count() > spanning.MAX_VERTICES:
        return spanning.by_boruvka(ways, workspace)
    return spanning.by_kruskal(ways)


def _refuse_apart(terminals: DataFrame, bridges: DataFrame) -> None:
    signed = terminals.select("group", F.lit(1).alias("n")).union(
        bridges.select("group", F.lit(-1))
    )
    cut = signed.groupBy("group").agg(F.sum("n").alias("pieces")).where("pieces > 1")
    if count := cut.count():
        raise steiner.apart([row[0] for row in cut.orderBy("group").limit(SHOWN).collect()], count)
