"""The pictures of topic overlays and routing trees."""

from pyspark.sql import functions as F

from pubsub_spark.report import drawing
from pubsub_spark.report.drawing import Panel, label
from pubsub_spark.routing.plan import RoutingPlan
from pubsub_spark.topics.plan import TopicPlan

_MOST_MEMBERS, _MOST_TREES, _MOST_BARS = 300, 3, 1_000


def topic_panels(plan: TopicPlan) -> list[Panel]:
    degrees = (
        plan.links.select(F.explode(F.array("src", "dst")).alias("node")).groupBy("node").count()
    )
    mark = "the largest cannot be lower", plan.summary.lower_bound
    found = [
        drawing.counts(
            "Degrees", "links", "nodes", drawing.histogram(degrees, F.col("count")), mark
        )
    ]
    members = plan._table("roles")
    sizes = members.groupBy("topic").count().where(F.col("count").between(2, _MOST_MEMBERS))
    for topic, _ in sizes.orderBy(F.desc("count"), "topic").limit(1).collect():
        # From its links, since the routes of all topics take long to make.
        nodes = [row.node for row in members.where(F.col("topic") == topic).collect()]
        links = plan.links.where(F.col("src").isin(nodes) & F.col("dst").isin(nodes)).collect()
        found += [drawing.tree(f"A tree for topic {label(topic)}", links)] if links else []
    return found


def routing_panels(plan: RoutingPlan) -> list[Panel]:
    sizes = (
        plan.groups.groupBy("tree")
        .count()
        .orderBy(F.desc("count"), "tree")
        .limit(_MOST_BARS)
        .collect()
    )
    found = [
        drawing.bars("Trees", "subscriptions", [row[0] for row in sizes], [row[1] for row in sizes])
    ]
    for name, _ in sizes[:_MOST_TREES]:
        links = plan.trees.where(F.col("tree") == name).select("src", "dst").collect()
        found += [drawing.tree(f"Tree {label(name)}", links)] if links else []
    return found
