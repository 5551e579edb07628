"""The public functions of topic overlays."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pyspark.sql import DataFrame

from pubsub_spark.errors import InputError, some
from pubsub_spark.graph import frames
from pubsub_spark.runtime import options
from pubsub_spark.runtime.run import Run
from pubsub_spark.tables.inputs import Frame, Renames, open_tables
from pubsub_spark.topics import auto, baselines, connectivity
from pubsub_spark.topics.deployed import read_links
from pubsub_spark.topics.plan import TopicPlan
from pubsub_spark.topics.problem import Problem, Solution, read_subscriptions
from pubsub_spark.topics.proof import lower_bound
from pubsub_spark.topics.scoring import score


class Method(NamedTuple):
    solve: Callable[..., Solution]
    takes: tuple[str, ...] = ()  # fields of a `Division`


METHODS = {
    "auto": Method(auto.solve),
    "greedy": Method(baselines.greedy),
    "divide": Method(baselines.divide, ("bulk_threshold", "partitions")),
    "representatives": Method(
        baselines.representatives, ("bulk_threshold", "partitions", "coverage")
    ),
    "fewest_links": Method(baselines.fewest_links),
    "ring_per_topic": Method(baselines.ring_per_topic),
}


def build_topic_overlay(
    subscriptions: Frame,
    *,
    columns: Renames | None = None,
    method: str = "auto",
    bulk_threshold: int | None = None,
    partitions: int | None = None,
    coverage: int | None = None,
    seed: int = 0,
    effort: float = 1.0,
    time_limit: float | None = None,
    progress: bool | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> TopicPlan:
    """Link nodes so that each topic's subscribers are connected among themselves.

    No node then relays a topic that it does not want. `auto` minimises the most links at any
    node, and then the number of links; `summary.lower_bound` is a proven limit on the first.
    The problem is NP-complete (Chen, Vitenberg and Jacobsen, "Scaling Construction of Low
    Fan-out Overlays for Topic-based Publish/Subscribe Systems"). The search takes a fixed number
    of steps, and a table of over two million rows is solved in partitions on Spark.

    Args:
        subscriptions: `node`, `topic`. Rows may repeat.
        columns: Our column names mapped to yours: `{"subscriptions": {"node": "host"}}`.
        method: "auto", or one of the paper's: "greedy", "divide", "representatives",
            "fewest_links" or "ring_per_topic".
        bulk_threshold: For "divide" and "representatives": nodes with more topics than this are
            not partitioned. By default, at most a fifth of the nodes.
        partitions: For the same two. By default, the number that the paper expects to be fastest.
        coverage: For "representatives": how many stand for each topic of a partition; 3.
        seed: The same rows, options and seed give the same plan, however they are partitioned.
        effort: Scales the number of steps in the search.
        time_limit: Seconds from the start of the call after which the search stops.
        progress: Whether to draw a bar. By default, only in terminals and notebooks.
        scratch: A directory for intermediate tables, in place of Spark's own storage.

    Raises:
        InputError: A table or option is malformed, or a topic has a wildcard.
        LimitError: The input is larger than a baseline's stated limit.

    Example:
        >>> import pubsub_spark as pubsub
        >>> subscriptions = spark.createDataFrame(
        ...     [(node, topic) for node in "abcd" for topic in ("news", "sport")],
        ...     "node string, topic string")
        >>> summary = pubsub.build_topic_overlay(subscriptions).summary
        >>> summary.max_degree, summary.links
        (2, 3)
    """
    chosen = options.choice("method", method, METHODS)
    division = baselines.Division(bulk_threshold, partitions, coverage)
    if unused := [name for name in division.given() if name not in chosen.takes]:
        raise InputError(f"method={method!r} has no use for {some(unused)}.")
    solve = partial(chosen.solve, chosen=division) if chosen.takes else chosen.solve
    spark, tables = open_tables({"subscriptions": subscriptions}, {}, columns)
    with Run(
        spark, seed=seed, effort=effort, time_limit=time_limit, progress=progress, scratch=scratch
    ) as run:
        problem = Problem(run, read_subscriptions(tables["subscriptions"], run))
        if problem.subscriptions.rows:
            return score(problem, solve(problem), method)
        nothing = problem.subscriptions.pairs.toDF("a", "b")
        return score(problem, Solution(nothing, 0 if method == "auto" else None), method)


def evaluate_topic_overlay(
    subscriptions: Frame,
    links: Frame | Any,
    *,
    engine: str = "auto",
    columns: Renames | None = None,
    seed: int = 0,
    progress: bool | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> TopicPlan:
    """Score the links that you already have, as a plan to `compare` with others.

    A topic that is cut apart is no error: `summary.violations` counts those, and `plan.problems`
    names them. Arguments not listed are those of `build_topic_overlay`.

    Args:
        links: `src`, `dst`, or a GraphFrame. Links have no direction, and may repeat.
        engine: As in `topic_components`.
    """
    spark, tables = open_tables(
        {"subscriptions": subscriptions, "links": frames.edges_of(links)}, {}, columns
    )
    frames.check_engine(spark, engine)
    with Run(spark, seed=seed, progress=progress, scratch=scratch) as run:
        problem = Problem(run, read_subscriptions(tables["subscriptions"], run))
        given = read_links(tables["links"], problem.subscriptions, run.workspace)
        return score(problem, Solution(given, lower_bound(problem)), "evaluated", engine)


def topic_components(
    subscriptions: Frame,
    links: Frame | Any,
    *,
    engine: str = "auto",
    columns: Renames | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> DataFrame:
    """`topic`, `node`, `component`: the least node that this one reaches within the topic.

    It is computed when called. With `scratch`, the result stays there until you delete it.

    Args:
        links: `src`, `dst`, or a GraphFrame. Links have no direction, and may repeat.
        engine: "graphframes"; "dataframe", which needs no jar and takes topics of up to five
            million subscribers; or "auto", for GraphFrames only past that. The result is the same.
    """
    spark, tables = open_tables(
        {"subscriptions": subscriptions, "links": frames.edges_of(links)}, {}, columns
    )
    frames.check_engine(spark, engine)
    with Run(spark, progress=False, scratch=scratch) as run:
        read = read_subscriptions(tables["subscriptions"], run)
        given = read_links(tables["links"], read, run.workspace)
        labels = run.workspace.snapshot(connectivity.labelled(read, given, engine, run.workspace))
        found = run.workspace.snapshot(connectivity.named_components(read, labels))
        run.workspace.hand_over([found])
        return found
