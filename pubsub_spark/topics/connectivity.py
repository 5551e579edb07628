"""Each topic's own graph: its subscribers, and the links between them."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pubsub_spark.graph import grouped
from pubsub_spark.graph.grouped import Graphs
from pubsub_spark.runtime.snapshots import Workspace
from pubsub_spark.topics.problem import Subscriptions


def labelled(
    subscriptions: Subscriptions, links: DataFrame, engine: str, workspace: Workspace
) -> DataFrame:
    """The keys `topic` and `node`, and a `label` that is the same within a piece of a topic."""
    found = grouped.components(_graphs(subscriptions, links), engine, workspace)
    return found.toDF("topic", "node", "label")


def named_components(subscriptions: Subscriptions, labels: DataFrame) -> DataFrame:
    """topic, node, component: the least node of the piece, whichever engine labelled it."""
    nodes = subscriptions.nodes.beside(labels, "node", name="name")
    least = nodes.groupBy("topic", "label").agg(F.min("name").alias("component"))
    named = subscriptions.topics.beside(
        nodes.join(least, ["topic", "label"]), "topic", title="name"
    )
    return named.select("title", "name", "component").toDF("topic", "node", "component")


def cut_apart(subscriptions: Subscriptions, labels: DataFrame) -> DataFrame:
    """topic, pieces, cut_off: how many of its subscribers are outside the largest piece."""
    pieces = labels.groupBy("topic", "label").count().groupBy("topic")
    counts = pieces.agg(
        F.count("label").alias("pieces"), (F.sum("count") - F.max("count")).alias("cut_off")
    )
    named = subscriptions.topics.beside(counts.where("pieces > 1"), "topic", title="name")
    return named.select(F.col("title").alias("topic"), "pieces", "cut_off")


def routes(subscriptions: Subscriptions, links: DataFrame) -> DataFrame:
    trees = grouped.shallow_trees(_graphs(subscriptions, links)).toDF("group", "a", "b")
    trees = subscriptions.topics.beside(trees, "group", topic="name")
    trees = subscriptions.nodes.beside(
        subscriptions.nodes.beside(trees, "a", src="name"), "b", dst="name"
    )
    return trees.select("topic", "src", "dst")


def _graphs(subscriptions: Subscriptions, links: DataFrame) -> Graphs:
    """A link's topics are those of its end with fewer that the other end has too. That way round,
    a node with every topic does not multiply its links by them."""
    nodes, pairs = subscriptions.nodes, subscriptions.pairs
    sized = nodes.beside(nodes.beside(links.select("a", "b"), "a", here="size"), "b", there="size")
    narrow = F.col("here") <= F.col("there")
    ends = sized.select(
        F.when(narrow, F.col("a")).otherwise(F.col("b")).alias("src"),
        F.when(narrow, F.col("b")).otherwise(F.col("a")).alias("dst"),
    )
    edges = ends.join(pairs.toDF("src", "group"), "src").join(
        pairs.toDF("dst", "group"), ["dst", "group"]
    )
    return Graphs(
        pairs.select("topic", "node").toDF("group", "id"),
        edges.select("group", "src", "dst"),
        subscriptions.rows,
        subscriptions.topics.over(grouped.ALONE),
    )
