"""Documents in blocks, each with the brokers and trees at which its terms are wanted."""

import math
from functools import partial

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pubsub_spark.routing.problem import Problem
from pubsub_spark.runtime.blocks import Blocks
from pubsub_udfs.arrays import Ints, offsets
from pubsub_udfs.graph.network import Sets
from pubsub_udfs.passes import Count
from pubsub_udfs.routing import tally
from pubsub_udfs.routing.tally import Block, Ideal, Links, Traffic

# In one block: the terms of its documents, and the places that want them.
BLOCK_TERMS, _BLOCK_PLACES = 30_000, 6_000_000
# For the bounds of all documents at effort 1, but for each at least so much.
_BOUND_WORK, _LEAST_BOUND_WORK = 1.2e10, 2e4


class Matched:
    """Every match is found within a task, so no table of all matches is ever made."""

    def __init__(self, problem: Problem, groups: DataFrame) -> None:
        """`groups` is the subscriptions with the number of their `tree`."""
        graph, workspace = problem.brokers.network, problem.run.workspace
        self._links, self._documents = (
            Links(graph.vertices, graph.ends, graph.cost),
            problem.documents.rows,
        )
        place = (F.col("tree").cast("long") * graph.vertices + F.col("broker")).alias("place")
        terms = groups.select(place, F.explode("terms").alias("term"))
        wanted = terms.groupBy("term").agg(F.collect_set("place").alias("places"))
        has = problem.documents.frame.select("key", "broker", "size", F.explode("terms"))
        has = has.toDF("document", "origin", "size", "term")
        count = max(1, math.ceil(problem.documents.terms / BLOCK_TERMS))
        if problem.subscriptions.terms > _BLOCK_PLACES:
            wanted = workspace.snapshot(wanted)
            count = max(count, _blocks_for(wanted, has))
        has = has.withColumn("key", F.pmod("document", F.lit(count)))
        own = has.join(wanted, "term", "left_semi").withColumn(
            "places", F.array().cast("array<long>")
        )
        needed = has.select("key", "term").distinct().join(wanted, "term")
        needed = needed.withColumns({"document": F.lit(0), "origin": F.lit(-1), "size": F.lit(0.0)})
        self._blocks = Blocks.build(
            workspace, own.unionByName(needed), count, tally.build, (Block, Count)
        )[0]

    def traffic(self, trees: list[Ints]) -> Traffic:
        first = offsets(np.array([len(tree) for tree in trees], np.int64))
        forests = Sets(first, np.concatenate([[], *trees]).astype(np.int32))
        found = self._blocks.survey(partial(tally.traffic, self._links, forests), Traffic)
        return Traffic(math.fsum(own.cost for own in found), sum(own.duplicates for own in found))

    def ideal(self, bounded: bool, by_link: bool = False) -> Ideal:
        """Unless `bounded`, no work is spent on the bound."""
        work = max(_LEAST_BOUND_WORK, _BOUND_WORK / max(1, self._documents)) * bounded
        found = self._blocks.survey(partial(tally.ideal, self._links, work, by_link), Ideal)
        return Ideal(
            math.fsum(own.cost for own in found),
            math.fsum(own.lower_bound for own in found),
            sum((own.multiplicity for own in found), np.zeros(len(self._links.cost) * by_link)),
        )


def _blocks_for(wanted: DataFrame, has: DataFrame) -> int:
    """Blocks may all want the same terms, so more of them help only if no block can hold all."""
    uses = has.groupBy("term").count().join(wanted, "term")
    once, always = uses.agg(
        F.sum(F.size("places")), F.sum(F.size("places") * F.col("count"))
    ).collect()[0]
    return math.ceil(always / _BLOCK_PLACES) if (once or 0) > _BLOCK_PLACES else 1
