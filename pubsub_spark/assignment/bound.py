"""The driver's side of `pubsub_udfs.assignment.bounds`."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np

from pubsub_spark.assignment.problem import Problem, Solution
from pubsub_udfs.assignment.bounds import combined, sketch
from pubsub_udfs.assignment.bounds.sketch import Sketch
from pubsub_udfs.assignment.categories import folding

# Past this many, or fewer above two attributes, those with the most choices are left out.
_SKETCH_ROWS = 12_000_000
_FULL_EFFORT_ROWS, _LEAST_EFFORT = 20_000, 0.1
# Scoring a table of many blocks leaves no core idle.
_BLOCKS_EFFORT, _REVISED_EFFORT = 0.5, 0.4


@contextmanager
def proving(
    problem: Problem, solution: Solution, wanted: bool
) -> Iterator[Callable[[], float | None]]:
    """Yield a function that waits for the bound. A thread works on it while Spark scores."""
    run, blocks, limit = problem.run, problem.blocks, solution.load_limit
    wanted &= limit is None or limit.possible
    if not wanted or not problem.size or not len(blocks.first(1)[0].interests):
        yield lambda: 0.0 if wanted else None
        return
    assert limit is not None
    run.progress.update("bounding", 0.88)
    most = 0 if run.stopped_early else 1 if blocks.count == 1 else _BLOCKS_EFFORT
    most *= _REVISED_EFFORT if problem.left is not None and blocks.count > 1 else 1
    effort = max(min(most, run.effort, problem.size / _FULL_EFFORT_ROWS), _LEAST_EFFORT)
    [sample], ordered = blocks.first(1), not problem.space.categories
    if fold := folding.choose(problem.traffic.scale.finest, len(problem.space.categories)):
        sample, blocks = fold.view(sample), blocks.through(fold)
    edges, regions = combined.lay_out(sample, problem.routes.serving, effort, ordered)
    most_rows = _SKETCH_ROWS * 2 // max(2, len(edges))
    draw = partial(sketch.draw, edges, regions, most_rows // blocks.count + 1)
    drawn = Sketch(*map(np.concatenate, zip(*blocks.survey(draw, Sketch), strict=True)))
    space, tree = problem.traffic.on_grid(edges, fold), problem.brokers.tree
    # Every plan with no violations is within these, whichever load factor it settles for.
    factor = max(limit.factor, problem.settings.max_load_factor or 1)
    task = partial(combined.lower_bound, space, drawn, regions, tree, problem.capacities(factor))
    with ThreadPoolExecutor(1) as thread:
        proof = thread.submit(task, effort, ordered)
        yield lambda: proof.result() * problem.brokers.mean_price
