"""Our own solver: a search on the driver or, for a large table, one in each partition."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from pubsub_spark.runtime.blocks import Blocks
from pubsub_spark.topics import problem as reading
from pubsub_spark.topics.problem import Problem, Solution
from pubsub_spark.topics.proof import lower_bound
from pubsub_udfs import passes
from pubsub_udfs.passes import Count
from pubsub_udfs.topics import partition, start, stitches
from pubsub_udfs.topics.partition import Report, Solved
from pubsub_udfs.topics.search.schedule import Search
from pubsub_udfs.topics.stitches import Links, Offers, Ports

PARTITION_ROWS = 1_000_000
# At effort 1: for each of the driver's two searches on this many rows or more, and for each row
# of a partition.
_FULL_WORK, _FULL_ROWS, _ROUNDS, _WORK_PER_ROW = 8e8, 40_000, 40, 110
_LEAST_WORK = 0.002


def solve(problem: Problem) -> Solution:
    if problem.members.rows > reading.DRIVER_ROWS and problem.firewall is None:
        return _in_partitions(problem)
    run, interests = problem.run, problem.whole.interests
    scale = _scale(problem)
    rounds = math.ceil(_ROUNDS * max(scale, math.sqrt(scale)))
    with ThreadPoolExecutor(2) as threads:
        floor, first = threads.submit(lower_bound, problem), []
        for links in start.first_links(interests, floor.result, run.seed):
            first.append(links)
            run.progress.update("linking", 0.3 - 0.15 / len(first))
        search = Search(interests, np.concatenate(first), floor.result(), run.seed)
        at_floor = 0
        for number in range(rounds):
            at_floor += search.at_floor
            if at_floor > max(1, rounds // 2) or run.out_of_time():
                break
            search.run_round(_FULL_WORK * scale / rounds, number / rounds, threads.map)
            run.progress.update("searching", 0.3 + 0.6 * number / rounds, search.degree)
    return Solution(problem.as_frame(search.links), floor.result())


def whole_work(problem: Problem) -> float:
    """Of each lane in a search on the driver."""
    return _FULL_WORK * _scale(problem)


def _scale(problem: Problem) -> float:
    return problem.run.effort * min(1, max(_LEAST_WORK, problem.members.rows / _FULL_ROWS))


def _in_partitions(problem: Problem) -> Solution:
    run, members = problem.run, problem.members
    run.progress.update("searching", 0.2)
    count = max(2, math.ceil(members.rows / PARTITION_ROWS))
    # A node too large for one partition is in all of them, each time with some of its topics.
    spread = F.col("node").isin(list(members.nodes.over(PARTITION_ROWS // 4)))
    key = F.when(spread, F.xxhash64("node", "topic")).otherwise(F.col("node"))
    work = _WORK_PER_ROW * run.effort * members.rows / count
    deadline = time.time() + run.time_limit - run.seconds
    solve = partial(partition.solve, run.seed, work, deadline)
    rows = members.pairs.withColumn("key", key)
    blocks, reports = Blocks.build(run.workspace, rows, count, solve, (Solved, Report))
    run.stopped_early |= any(report.stopped_early for report in reports)
    run.progress.update("bounding", 0.75)
    worst = sorted(reports, key=lambda report: -report.degree)
    floor = lower_bound(problem, np.concatenate([report.suspects for report in worst]))
    inner = blocks.rows(stitches.inner_links, Links, stitches.LINKS_SCHEMA)
    return Solution(inner.union(_stitches(blocks)), floor)


def _stitches(blocks: Blocks[Solved]) -> DataFrame:
    """A topic has one row of ports in each partition, however popular it is."""
    ports = blocks.rows(stitches.ports, Ports, stitches.PORTS_SCHEMA)
    following = F.lead("entry").over(Window.partitionBy("topic").orderBy("number"))
    chained = ports.select("number", F.lit(stitches.STITCH), "topic", "exit", following).dropna()
    offers = blocks.rows(stitches.offers, Offers, stitches.OFFERS_SCHEMA)
    rows = offers.union(chained).where(F.col("key").between(0, blocks.count - 2))
    seams, _ = Blocks.build(blocks.workspace, rows, blocks.count, stitches.needed, (Links, Count))
    return seams.rows(passes.unchanged, Links, stitches.LINKS_SCHEMA)
