"""The driver's side of `pubsub_udfs.assignment.placement`: exact loads for a table of any size."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.csgraph import dijkstra

from pubsub_spark.assignment.problem import Problem
from pubsub_spark.runtime.blocks import Blocks
from pubsub_udfs import bits
from pubsub_udfs.arrays import Bits, Floats, Ints
from pubsub_udfs.assignment import free_moves, placement
from pubsub_udfs.assignment.block import Block
from pubsub_udfs.assignment.capacity import LoadLimit
from pubsub_udfs.assignment.filters import Filters, nest
from pubsub_udfs.assignment.placement import Guide, Offers, Standing

Step = Callable[[Block], tuple[Block, Standing]]


class Placement(NamedTuple):
    blocks: Blocks[Block]
    rects: Floats
    limit: LoadLimit
    load: Ints


def place_all(
    problem: Problem, blocks: Blocks[Block], rects: Floats, limit: LoadLimit
) -> Placement:
    """Give every row a leaf within the load limit, growing the filters as little as we can.

    The limit is raised only when the overloaded leaves hold nobody who may go elsewhere, so it
    ends at the exact minimum. Every round lowers the overload.
    """
    filters, room = problem.filters(rects), problem.capacities(limit.factor) / problem.size
    step = partial(placement.place, filters, room, limit.bottleneck, problem.sets_per_block)
    return _until_even(problem, blocks, filters, limit, step)


def even_out(problem: Problem, blocks: Blocks[Block], rects: Floats, limit: LoadLimit) -> Placement:
    """The same, starting from the leaves that the rows have."""
    filters = problem.filters(rects)
    step = partial(placement.stand, filters, problem.sets_per_block)
    return _until_even(problem, blocks, filters, limit, step)


def _until_even(
    problem: Problem, blocks: Blocks[Block], filters: Filters, limit: LoadLimit, step: Step
) -> Placement:
    groups = problem.sets_per_block
    given, overload, stalls = blocks, np.inf, 0
    for number in itertools.count():
        moved, reports = blocks.update(step, Standing)
        if blocks is not given:
            blocks.release()
        blocks, load = moved, np.sum([report.load for report in reports], axis=0)
        # Free moves are planned, and so must be made, under the filters that found the groups.
        reported, filters = filters, _grown(problem, reports)
        before, overload = overload, (load - problem.capacities(limit.factor)).clip(0).sum()
        stalls += overload > before / 2
        may_move = np.bitwise_or.reduce([report.may_move for report in reports])
        fits = _trusted_fits(reports, stalls)
        limit, guide = _guide(problem, load, may_move, fits, limit, number)
        if (guide.room >= 0).all() or not limit.possible:
            break
        may_be_free = ((guide.room < 0) & (guide.growths == 0)).any()
        if may_be_free and (moves := free_moves.plan([r.groups for r in reports], guide.room)):
            step, filters = partial(placement.shift, reported, moves, groups), reported
        else:
            offers = blocks.survey(partial(placement.offers, filters, guide), Offers)
            step = partial(placement.move, filters, guide, _quotas(offers, guide.room), groups)
    return Placement(blocks, filters.rects, limit, load)


def hold_all(problem: Problem, blocks: Blocks[Block], rects: Floats) -> Floats:
    """Grow the filters to hold every row at the leaf that it has."""
    reports = blocks.survey(partial(placement.grown_rects, problem.filters(rects)), Standing)
    return _grown(problem, reports).rects


def _grown(problem: Problem, reports: list[Standing]) -> Filters:
    filters = problem.filters(np.max([report.rects for report in reports], axis=0))
    nest(filters)
    return filters


def _trusted_fits(reports: list[Standing], stalls: int) -> Bits:
    """The free moves to count on. Rounds stall on ways out that only a few rows have, so after
    one we count only on those that every block has, and after more on none."""
    fits = np.array([report.fits for report in reports])
    if stalls > 2:
        return np.zeros_like(fits[0])
    return (np.bitwise_and if stalls else np.bitwise_or).reduce(fits)


def _guide(
    problem: Problem, load: Ints, may_move: Bits, fits: Bits, limit: LoadLimit, number: int
) -> tuple[LoadLimit, Guide]:
    """Distances to room, once the limit is high enough for every overloaded leaf to have one."""
    leaves = len(load)
    costs = np.where(bits.unpack(fits, leaves), 1, leaves).astype(np.float32)
    moves = sparse.csr_matrix(costs * bits.unpack(may_move, leaves))
    while True:
        room = problem.capacities(limit.factor) - load
        distance = _distances(moves.T, np.flatnonzero(room > 0))
        trapped = np.flatnonzero((room < 0) & np.isinf(distance))
        if not len(trapped) or not limit.possible:
            growths = (np.minimum(distance, leaves**2) // leaves).astype(np.int64)
            return limit, Guide(growths, distance, room, number)
        closed = np.isfinite(_distances(moves, trapped))
        stuck = int(load[closed].sum())
        limit = problem.quota.raised(limit, np.flatnonzero(closed), stuck)


def _distances(graph: sparse.spmatrix, sources: Ints) -> Floats:
    if not len(sources):
        return np.full(graph.shape[0], np.inf)
    return dijkstra(graph, indices=sources, min_only=True)


def _quotas(offers: list[Offers], room: Ints) -> dict[int, Offers]:
    """How many of each offer each block takes up."""
    codes, at = np.unique(np.concatenate([o.codes for o in offers]), return_inverse=True)
    counts = np.bincount(at, np.concatenate([o.counts for o in offers]))
    wanted, quotas = _cheapest_flow(codes, counts, room), {}
    for number, offer in enumerate(offers):
        at = np.searchsorted(codes, offer.codes)
        taken = np.minimum(wanted[at], offer.counts)
        wanted[at] -= taken
        if taken.any():
            quotas[number] = Offers(offer.codes[taken > 0], taken[taken > 0])
    return quotas


def _cheapest_flow(codes: Ints, counts: np.ndarray, room: Ints) -> Ints:
    """Move as much of the overload as the offers allow, by the cheapest of them.

    The matrix is a network's, so the simplex method ends on whole numbers.
    """
    leaves, arcs = len(room), np.arange(len(codes))
    source, target, grade = placement.decode(codes, leaves)
    gain = sparse.csr_matrix(
        (np.repeat([1.0, -1.0], len(arcs)), (np.r_[target, source], np.r_[arcs, arcs])),
        shape=(leaves, len(arcs)),
    )
    cost = 1.0 + grade**2
    result = linprog(
        np.r_[cost, np.full(leaves, cost.max() * leaves + 1)],  # then what stays overloaded
        A_ub=sparse.hstack([gain, -sparse.identity(leaves)]),
        b_ub=room,
        bounds=np.c_[np.zeros(len(arcs) + leaves), np.r_[counts, np.maximum(-room, 0)]],
        method="highs-ds",
    )
    return np.rint(result.x[: len(arcs)]).astype(np.int64)
