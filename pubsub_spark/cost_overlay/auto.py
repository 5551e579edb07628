"""The default solver: a search on the driver, tolls for everyone else, and the bound."""

import math
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np

from pubsub_spark.cost_overlay import refusals
from pubsub_spark.cost_overlay.excerpts import Chosen
from pubsub_spark.cost_overlay.problem import Problem
from pubsub_spark.cost_overlay.scoring import Solution
from pubsub_spark.runtime.blocks import Blocks
from pubsub_udfs.arrays import Floats, Small
from pubsub_udfs.cost_overlay import excerpt, seating, tolls
from pubsub_udfs.cost_overlay.block import Block
from pubsub_udfs.cost_overlay.bound.proof import Proof, prove
from pubsub_udfs.cost_overlay.excerpt import Leftovers, Rest
from pubsub_udfs.cost_overlay.search import schedule
from pubsub_udfs.cost_overlay.tolls import Tolls

_ATTEMPTS = 6


def solve(problem: Problem, chosen: Chosen) -> Solution:
    run = problem.run
    first, model = tolls.solve(chosen.model.crowd), chosen.model

    def tick(done: float, cost: float) -> None:
        run.progress.update("searching", 0.2 + 0.6 * done, cost)

    with ThreadPoolExecutor(2) as threads, _proving(problem, chosen, first.charge) as proving:
        settings = schedule.Settings(
            run.seed, run.effort, threads, run.stages, run.out_of_time, tick
        )
        solver = schedule.Solver(model, model.keeping(chosen.whole), problem.core, settings)
        home, proof = solver.solve(first, proving)[: len(chosen.keys)], proving.result()

    run.progress.update("seating", 0.8)
    blocks, home, rest = _seat(problem, chosen, home, first, proof)
    return Solution(chosen.put(blocks, home), _bound(problem, chosen, proof, rest))


def _seat(
    problem: Problem, chosen: Chosen, home: Small, near: Tolls, proof: Proof
) -> tuple[Blocks[Block], Small, list[Rest]]:
    """The blocks seat the users that were not chosen, and the chosen make way if they must."""
    users, blocks = chosen.users, problem.blocks
    if len(home) == problem.size:
        found = home if users.fits(home) else seating.by_program(users)
        if found is not None and users.fits(found):
            return blocks, found, []
        raise refusals.not_packed(problem)
    room, demand = problem.capacity - users.load(home), problem.demand - users.traffic.sum()
    for attempt in range(_ATTEMPTS):
        left = Leftovers(np.maximum(0, room), demand, near, proof.charge)
        seated, rest = blocks.update(partial(excerpt.seat, chosen.choice, left), Rest)
        crowd = users._replace(capacity=problem.capacity - sum(own.load for own in rest))
        found = seating.fitted(crowd, near.charge, home, problem.run.seed)
        if crowd.fits(found):
            return seated, found, rest
        # Some block has more users with no other choice than its share. The others must yield.
        room = room - 2 ** (attempt + 1) * np.maximum(0, crowd.load(found) - crowd.capacity)
        seated.release()
    raise refusals.not_packed(problem)


def lower_bound(problem: Problem, chosen: Chosen) -> float | None:
    """Without a search. There is none if it is plain that no plan fits."""
    if not refusals.may_fit(problem, chosen.excerpt):
        return None
    problem.run.progress.update("bounding", 0.3)
    rest = []
    with _proving(problem, chosen, tolls.solve(chosen.model.crowd).charge) as proving:
        proof = proving.result()
    if len(chosen.keys) < problem.size:
        paid = partial(excerpt.paid_by_rest, chosen.choice, proof.charge)
        rest = problem.blocks.survey(paid, Rest)
    return _bound(problem, chosen, proof, rest)


@contextmanager
def _proving(problem: Problem, chosen: Chosen, charge: Floats) -> Iterator[Future[Proof]]:
    """In a thread, which an error or an interrupt stops."""
    run, ended = problem.run, threading.Event()

    def stop() -> bool:
        return ended.is_set() or run.out_of_time()

    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(prove, chosen.model, problem.core.floor, charge, run.effort, stop)
        finally:
            ended.set()


def _bound(problem: Problem, chosen: Chosen, proof: Proof, rest: list[Rest]) -> float:
    """The stand-ins only served to find the tolls. What the real users pay replaces theirs."""
    paid = math.fsum(own.paid for own in rest) - tolls.least_paid(chosen.stand_ins, proof.charge)
    return max(0.0, proof.bound(problem.capacity) + paid)
