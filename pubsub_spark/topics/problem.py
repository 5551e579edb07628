"""From the user's subscriptions to the problem that every method is given."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pubsub_spark.errors import refuse_method_past
from pubsub_spark.runtime.run import Run
from pubsub_spark.runtime.transfer import collect_numbers, from_arrow
from pubsub_spark.tables import ids
from pubsub_spark.tables.table import Table
from pubsub_udfs.topics.interests import Keyed, from_pairs

# Up to this many subscriptions are solved whole, on the driver. The baselines take more.
DRIVER_ROWS, BASELINE_ROWS = 2_000_000, 10_000_000
_BROADCAST_BYTES = 50_000_000
# A whole level of an MQTT or NATS subscription.
_WILDCARD = r"(^|/)[+#](/|$)|(^|\.)[*>](\.|$)"


class Names(NamedTuple):
    """The distinct nodes, or topics."""

    frame: DataFrame  # key, name, size: how many rows have it
    distinct: int
    largest: int
    bytes: int

    def beside(self, frame: DataFrame, key: str, how: str = "inner", **columns: str) -> DataFrame:
        """Add some of our columns, under new names, to a frame with a column of keys."""
        own = self.frame.select(
            F.col("key").alias(key), *(F.col(c).alias(new) for new, c in columns.items())
        )
        return frame.join(F.broadcast(own) if self.bytes <= _BROADCAST_BYTES else own, key, how)

    def over(self, size: int) -> dict[int, int]:
        """The keys with more rows than that, which are few for a large `size`."""
        rows = self.frame.where(F.col("size") > size).collect() if self.largest > size else []
        return {row["key"]: row["size"] for row in rows}


class Subscriptions(NamedTuple):
    """Nodes and topics are known by their keys, which are hashes."""

    pairs: DataFrame  # node, topic; no row repeats
    rows: int
    nodes: Names
    topics: Names
    salts: tuple[int, int]
    snapshots: list[DataFrame]

    def key(self, text: Column) -> Column:
        return ids.key(text, *self.salts)


@dataclass(frozen=True)
class Problem:
    run: Run
    subscriptions: Subscriptions

    @cached_property
    def whole(self) -> Keyed:
        """On the driver."""
        refuse_method_past(self.subscriptions.rows, BASELINE_ROWS, "subscriptions")
        return collect_pairs(self.subscriptions.pairs, BASELINE_ROWS)

    def as_frame(self, links: np.ndarray) -> DataFrame:
        """From the numbers of nodes in `whole` to a frame of their keys."""
        a, b = self.whole.node_keys[links].T.copy()
        return from_arrow(self.run.spark, pa.table({"a": a, "b": b}))


class Solution(NamedTuple):
    """What a method returns."""

    links: DataFrame  # a, b; in either order, and perhaps more than once
    lower_bound: int | None = None
    bulk_threshold: int | None = None
    partitions: int | None = None
    potential_neighbor_ratio: float | None = None


def collect_pairs(pairs: DataFrame, limit: int) -> Keyed:
    found = collect_numbers(pairs.select("node", "topic"), limit, "subscriptions")
    return from_pairs(found["node"].to_numpy(np.int64), found["topic"].to_numpy(np.int64))


def read_subscriptions(table: Table, run: Run) -> Subscriptions:
    run.progress.update("reading", 0.0)
    table.accept_renames(["node", "topic"])
    node, topic = table.identify("node"), table.text("topic")
    if table.type("topic").typeName() == "string":
        remedy = "List the topics that it stands for instead."
        table.require(
            ~topic.rlike(_WILDCARD), f"a wildcard in {table.title('topic')}", remedy, topic
        )
    table = table.only("node", "topic").distinct().fixed(run.workspace)
    rows = table.validate()["rows"]
    for salt in itertools.count():  # until no two names have one key
        keys = [ids.key(text, run.seed, salt) for text in (node, topic)]
        nodes = _names(table, "node", keys[0], run)
        topics = _names(table, "topic", keys[1], run)
        if nodes and topics:
            break
    assert nodes
    assert topics
    pairs = table.frame.select(keys[0].alias("node"), keys[1].alias("topic"))
    snapshots = [table.frame, nodes.frame, topics.frame]
    return Subscriptions(pairs, rows, nodes, topics, (run.seed, salt), snapshots)


def _names(table: Table, column: str, key: Column, run: Run) -> Names | None:
    counted = table.frame.groupBy(table.raw(column)).count()
    frame = run.workspace.snapshot(
        counted.select(key, table.raw(column), "count").toDF("key", "name", "size")
    )
    size = F.sum(F.octet_length(F.col("name").cast("string")) + 24)
    rows, keys, largest, size = frame.agg(
        F.count("key"), F.count_distinct("key"), F.max("size"), size
    ).collect()[0]
    return Names(frame, rows, largest or 0, size or 0) if rows == keys else None
