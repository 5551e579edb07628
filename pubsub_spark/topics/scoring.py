"""The one evaluator: from any method's links, or the user's own, to a plan."""

from pyspark.sql import functions as F
from pyspark.sql.types import LongType, StringType

from pubsub_spark.plans.summary import gap
from pubsub_spark.runtime.transfer import from_rows
from pubsub_spark.topics import connectivity
from pubsub_spark.topics.deployed import undirected
from pubsub_spark.topics.plan import TopicPlan, TopicSummary
from pubsub_spark.topics.problem import Problem, Solution


def score(
    problem: Problem, solution: Solution, method: str, engine: str | None = None
) -> TopicPlan:
    """Given an `engine`, look for topics that are cut apart, as no method's are."""
    run, subscriptions = problem.run, problem.subscriptions
    run.progress.update("scoring", 0.9)
    nodes, topics = subscriptions.nodes, subscriptions.topics
    named = nodes.beside(nodes.beside(undirected(solution.links), "a", x="name"), "b", y="name")
    ordered = named.select(
        "a", "b", F.least("x", "y").alias("src"), F.greatest("x", "y").alias("dst")
    )
    links = run.workspace.snapshot(ordered)
    degrees = links.select(F.explode(F.array("a", "b")).alias("node")).groupBy("node").count()
    most, ends = (n or 0 for n in degrees.agg(F.max("count"), F.sum("count")).collect()[0])

    types = {
        "topic": topics.frame.schema["name"].dataType,
        "pieces": LongType(),
        "cut_off": LongType(),
    }
    problems, cut = from_rows(run.spark, [], kind=StringType(), **types), 0
    if engine is not None:
        labels = connectivity.labelled(subscriptions, links, engine, run.workspace)
        found = connectivity.cut_apart(subscriptions, labels)
        problems = run.workspace.snapshot(found.select(F.lit("disconnected").alias("kind"), "*"))
        cut = problems.count()
    summary = TopicSummary(
        method=method,
        lower_bound=solution.lower_bound,
        gap=gap(most, solution.lower_bound),
        violations={"disconnected": cut} if cut else {},
        stopped_early=run.stopped_early,
        max_degree=most,
        mean_degree=ends / max(1, nodes.distinct),
        links=ends // 2,
        nodes=nodes.distinct,
        topics=topics.distinct,
        bulk_threshold=solution.bulk_threshold,
        partitions=solution.partitions,
        potential_neighbor_ratio=solution.potential_neighbor_ratio,
        seconds=run.seconds,
    )
    tables = {
        "links": links,
        "problems": problems,
        "nodes": nodes.frame.select(F.col("name").alias("id")),
    }
    kept = run.workspace.hand_over([links, problems, *subscriptions.snapshots])
    return TopicPlan(summary, tables, kept, [subscriptions])
