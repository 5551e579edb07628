"""GraphFrames, where the session has it."""

from typing import Any

from pyspark.sql import DataFrame, SparkSession

from pubsub_spark.errors import PubSubError
from pubsub_spark.runtime import options
from pubsub_spark.runtime.snapshots import Workspace

# For each line of Spark, the jar's name and version. `build.gradle` has the same.
_RELEASES = {"3": ("spark3_2.12", "0.11.0"), "4": ("spark4_2.13", "0.12.3")}


def graph_frame(vertices: DataFrame, edges: DataFrame) -> Any:
    """Raises an error that says what to install, if the package or its jar is missing."""
    line, version = _RELEASES.get(vertices.sparkSession.version.split(".")[0], _RELEASES["4"])
    remedy = (
        f"Install graphframes-py=={version} with pip, and the Maven package "
        f"io.graphframes:graphframes-{line}:{version} as a cluster library or in "
        "spark.jars.packages before the session starts. For Spark Connect, see docs/graphs.md."
    )
    try:
        from graphframes import GraphFrame
    except ImportError as error:
        raise PubSubError(f"GraphFrames is not installed. {remedy}") from error
    try:
        graph = GraphFrame(vertices, edges)
        graph.triplets.schema  # noqa: B018 (on Spark Connect, the first use of the jar)
    except Exception as error:  # each kind of session raises its own
        raise PubSubError(f"This session cannot load the GraphFrames jar. {remedy}") from error
    return graph


def require(spark: SparkSession) -> None:
    graph_frame(spark.range(0), spark.range(0).selectExpr("id as src", "id as dst"))


def available(spark: SparkSession) -> bool:
    try:
        require(spark)
    except PubSubError:
        return False
    return True


def check_engine(spark: SparkSession, engine: str) -> None:
    options.choice("engine", engine, dict.fromkeys(["auto", "graphframes", "dataframe"]))
    if engine == "graphframes":
        require(spark)


def chosen(spark: SparkSession, engine: str, too_large: bool) -> bool:
    """Whether to use GraphFrames, given whether the graph outgrows the other engine."""
    return engine == "graphframes" or (engine == "auto" and too_large and available(spark))


def components(vertices: DataFrame, edges: DataFrame, workspace: Workspace) -> DataFrame:
    """The vertices, whose ids are longs, and their `component`."""
    # Any other threshold would switch adaptive execution off in the user's session.
    found = graph_frame(vertices, edges).connectedComponents(
        broadcastThreshold=-1, use_local_checkpoints=True
    )
    try:
        return workspace.snapshot(found)
    finally:
        found.unpersist()


def edges_of(links: Any, loops: bool = False) -> Any:
    """The edges of a GraphFrame, or anything else as it is. `loops` adds one at each vertex, so
    that those with no edge are known too."""
    if "GraphFrame" not in (kind.__name__ for kind in type(links).__mro__):
        return links
    own = links.vertices.selectExpr("id as src", "id as dst")
    return links.edges.unionByName(own, allowMissingColumns=True) if loops else links.edges
