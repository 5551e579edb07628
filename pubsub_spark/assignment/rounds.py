"""The driver's side of `pubsub_udfs.assignment.placement`: exact loads for a table of any size."""

import itertools
from functools import partial

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.csgraph import dijkstra

from pubsub_spark.assignment.problem import Problem
from pubsub_spark.runtime.blocks import Blocks
from pubsub_udfs import bits
from pubsub_udfs.arrays import Floats, Ints
from pubsub_udfs.assignment import placement
from pubsub_udfs.assignment.block import Block
from pubsub_udfs.assignment.capacity import LoadLimit, raised
from pubsub_udfs.assignment.filters import nest
from pubsub_udfs.assignment.placement import Guide, Offers, Standing


def place_all(problem: Problem, blocks: Blocks[Block], rects: Floats, limit: LoadLimit) -> tuple[Blocks[Block], Floats, LoadLimit]:
    """Give every row a leaf within the load limit, growing the filters as little as we can.

    The limit is raised only when the overloaded leaves hold nobody who may go elsewhere, so it
    ends at the exact minimum. No round raises the overload.
    """
    filters = problem.filters(rects)
    room_per_row = problem.capacities(limit.factor) / problem.size
    place = partial(placement.place, filters, room_per_row, limit.bottleneck)
    blocks, reports = blocks.update(place, Standing)
    for number in itertools.count():
        standing = _combined(reports)
        filters = problem.filters(standing.rects)
        nest(filters)
        limit, guide = _guide(problem, standing, limit, number)
        if (guide.room >= 0).all():
            break
        offers = blocks.survey(partial(placement.offers, filters, guide), Offers)
        quotas = _quotas(offers, guide.room)
        moved, reports = blocks.update(partial(placement.move, filters, guide, quotas), Standing)
        blocks.release()
        blocks = moved
    return blocks, filters.rects, limit


def hold_all(problem: Problem, blocks: Blocks[Block], rects: Floats) -> Floats:
    """Grow the filters to hold every row at the leaf that it has."""
    reports = blocks.survey(partial(placement.stand, problem.filters(rects)), Standing)
    filters = problem.filters(_combined(reports).rects)
    nest(filters)
    return filters.rects


def _combined(reports: list[Standing]) -> Standing:
    load, rects, may_move, fits = zip(*reports, strict=True)
    return Standing(
        np.sum(load, axis=0),
        np.max(rects, axis=0),
        np.bitwise_or.reduce(may_move),
        np.bitwise_or.reduce(fits),
    )


def _guide(
    problem: Problem, standing: Standing, limit: LoadLimit, number: int
) -> tuple[LoadLimit, Guide]:
    """Distances to room, once the limit is high enough for every overloaded leaf to have one."""
    leaves = len(standing.load)
    costs = np.where(bits.unpack(standing.fits, leaves), 1, leaves).astype(np.float32)
    moves = sparse.csr_matrix(costs * bits.unpack(standing.may_move, leaves))
    while True:
        room = problem.capacities(limit.factor) - standing.load
        distance = _distances(moves.T, np.flatnonzero(room > 0))
        trapped = np.flatnonzero((room < 0) & np.isinf(distance))
        if not len(trapped):
            growths = (np.minimum(distance, leaves**2) // leaves).astype(np.int64)
            return limit, Guide(growths, distance, room, number)
        closed = np.isfinite(_distances(moves, trapped))
        stuck = int(standing.load[closed].sum())
        limit = raised(problem.brokers.shares, problem.size, closed, stuck)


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


def _cheapest_flow(codes: Ints, counts: Floats, room: Ints) -> Ints:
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
