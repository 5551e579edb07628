"""Each method, from the problem to groups and their trees."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pubsub_spark.routing import units
from pubsub_spark.routing.matching import Matched
from pubsub_spark.routing.problem import Problem
from pubsub_udfs.arrays import Ints
from pubsub_udfs.graph import paths, spanning
from pubsub_udfs.graph.steiner.quick import Quick
from pubsub_udfs.routing.paper import clusters, merging
from pubsub_udfs.routing.paper import overlap as jaccard
from pubsub_udfs.routing.paper import semcast as channels
from pubsub_udfs.routing.paper.clusters import Cluster, Pricer, Tick
from pubsub_udfs.routing.search import schedule
from pubsub_udfs.routing.tally import Ideal
from pubsub_udfs.routing.wants import Wants

# The most different subscriptions: where all pairs are compared, and where they are priced.
MAX_COMPARED, MAX_PRICED = 10_000, 2_000
_HYBRID_CLUSTERS = 100
# For each of the search's two lanes, at effort 1, on so many links and keywords or more.
_FULL_WORK, _FULL_SIZE, _LEAST_WORK = 8e9, 3_000, 0.02


class Solution(NamedTuple):
    groups: DataFrame  # the subscriptions, and the number of their `tree`
    trees: list[Ints]  # the links of each
    matched: Matched | None = None  # these two, if the method has needed them itself
    ideal: Ideal | None = None
    unfiltered_cost: float | None = None


def auto(problem: Problem, most: int) -> Solution:
    run, found = problem.run, units.bounded(problem)
    with ThreadPoolExecutor(2) as threads:
        tick = partial(_show, problem, "searching")
        routes = schedule.solve(
            found.wants,
            schedule.Settings(
                most,
                problem.keywords,
                work(problem, found.wants),
                run.seed,
                threads.map,
                run.out_of_time,
                tick,
            ),
        )
    return Solution(found.groups(problem, routes), routes.trees)


def work(problem: Problem, wants: Wants) -> float:
    size = len(wants.network.cost) + len(wants.corpus.terms.items)
    return problem.run.effort * _FULL_WORK * min(1, max(_LEAST_WORK, size / _FULL_SIZE))


def single(problem: Problem, most: int) -> Solution:
    """Algorithm 1, with the documents' Steiner trees in Spark tasks."""
    problem.run.progress.update("matching", 0.2)
    matched = Matched(problem, _together(problem))
    ideal = matched.ideal(bounded=False, by_link=True)
    tree = clusters.compute_tree(problem.brokers.network, ideal.multiplicity)
    return Solution(_together(problem), [tree], matched, ideal)


def shortest_path(problem: Problem, most: int) -> Solution:
    """From a broker drawn at random, as in the paper."""
    graph, random = problem.brokers.network, np.random.default_rng(problem.run.seed % 2**64)
    root = int(random.integers(graph.vertices))
    return Solution(_together(problem), [paths.shortest_path_tree(graph, root)])


def spanning_tree(problem: Problem, most: int) -> Solution:
    graph = problem.brokers.network
    tree = spanning.forest(graph.vertices, graph.ends, np.argsort(graph.cost, kind="stable"))
    return Solution(_together(problem), [tree])


def overlap(problem: Problem, most: int) -> Solution:
    """Algorithm 3."""

    def merge(pricer: Pricer, tick: Tick) -> list[Cluster]:
        return jaccard.cheapest_level(pricer, most, tick)

    return _clustered(problem, MAX_COMPARED, merge)


def cost_merge(problem: Problem, most: int) -> Solution:
    """Algorithm 2."""

    def merge(pricer: Pricer, tick: Tick) -> list[Cluster]:
        return pricer.finished(merging.merged(_alone(pricer), pricer.cluster, most, tick))

    return _clustered(problem, MAX_PRICED, merge)


def hybrid(problem: Problem, most: int) -> Solution:
    """Algorithm 3's merges down to a manageable number of clusters, and then Algorithm 2."""

    def merge(pricer: Pricer, tick: Tick) -> list[Cluster]:
        few = next(own for own in jaccard.levels(pricer) if len(own) <= _HYBRID_CLUSTERS)
        return pricer.finished(merging.merged(list(few.values()), pricer.cluster, most, tick))

    return _clustered(problem, MAX_COMPARED, merge)


def semcast(problem: Problem, most: int) -> Solution:
    """Channels are merged for as long as their unfiltered traffic falls."""
    found: list[Cluster] = []

    def merge(pricer: Pricer, tick: Tick) -> list[Cluster]:
        price = partial(channels.channel, pricer, Quick(pricer.graph))
        found.extend(merging.merged(_alone(pricer), price, most, tick))
        return found

    solution = _clustered(problem, MAX_PRICED, merge)
    return solution._replace(unfiltered_cost=float(sum(channel.cost for channel in found)))


def nothing(problem: Problem) -> Solution:
    return Solution(_together(problem), [])


def _clustered(
    problem: Problem, limit: int, merge: Callable[[Pricer, Tick], list[Cluster]]
) -> Solution:
    found = units.exact(problem, limit)
    if not len(found.wants.keys):
        return spanning_tree(problem, 1)

    def tick(done: float) -> bool:
        _show(problem, "clustering", done)
        return problem.run.out_of_time()

    routes = clusters.as_routes(merge(Pricer(found.wants), tick))
    return Solution(found.groups(problem, routes), routes.trees)


def _alone(pricer: Pricer) -> list[Ints]:
    return list(np.arange(pricer.units)[:, None])


def _together(problem: Problem) -> DataFrame:
    return problem.subscriptions.frame.withColumn("tree", F.lit(0))


def _show(problem: Problem, phase: str, done: float) -> None:
    problem.run.progress.update(phase, 0.15 + 0.7 * done)
