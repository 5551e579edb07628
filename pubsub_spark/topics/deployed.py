"""The links that the user runs today."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pubsub_spark.runtime.snapshots import Workspace
from pubsub_spark.tables import ids
from pubsub_spark.tables.table import Table
from pubsub_spark.topics.problem import Subscriptions


def read_links(table: Table, subscriptions: Subscriptions, workspace: Workspace) -> DataFrame:
    """`a` and `b`, the keys of each distinct link's ends."""
    table.accept_renames(["src", "dst"])
    src, dst = table.identify("src"), table.text("dst")
    table.require(src != dst, "a node linked to itself", "Drop those rows.")
    table = table.only("src", "dst").fixed(workspace)
    table.validate()
    ends = table.frame.select(F.explode(F.array(src, dst)).alias("id"))
    keyed = ends.withColumn("key", subscriptions.key(F.col("id")))
    unknown = subscriptions.nodes.beside(keyed, "key", "left_anti").select("id")
    ids.refuse_unknown(unknown, "links", "node", "subscriptions")
    return undirected(
        table.frame.select(subscriptions.key(src), subscriptions.key(dst)).toDF("a", "b")
    )


def undirected(links: DataFrame) -> DataFrame:
    ordered = links.select(F.least("a", "b").alias("a"), F.greatest("a", "b").alias("b"))
    return ordered.where("a != b").distinct()
