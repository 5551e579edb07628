"""FilterAssignHelper (section 4.1): filters for one coreset, by LP and randomised rounding."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pubsub_udfs import bits
from pubsub_udfs.arrays import Flags, Floats, Ints
from pubsub_udfs.assignment import boxes, model
from pubsub_udfs.assignment.capacity import balance, unlimited
from pubsub_udfs.assignment.filters import no_rects
from pubsub_udfs.assignment.hulls import holding
from pubsub_udfs.assignment.market import Market
from pubsub_udfs.assignment.measure import Measure, sizes
from pubsub_udfs.assignment.model import Demand, Tree
from pubsub_udfs.assignment.slp import candidates, relaxation
from pubsub_udfs.assignment.slp.relaxation import Fractions

_ROUNDINGS = 200


class Level(NamedTuple):
    """The children of one broker, as the leaves of a one-level problem."""

    measure: Measure
    slots: Ints
    shares: Floats
    price: Floats
    load_factor: float
    super_interests: int


class Rounded(NamedTuple):
    """Filters that may have more rectangles than their brokers have slots."""

    broker: Ints  # ascending
    rects: Floats
    lp_value: float

    def as_slots(self, level: Level) -> tuple[Tree, Floats]:
        """Each broker has at least its own slots, and its rectangles in the first of them."""
        counts = np.bincount(self.broker, minlength=len(level.slots))
        slots = np.maximum(counts, level.slots)
        tree = model.make_tree(np.full(len(slots), -1), slots, level.price)
        rects, owner = no_rects(tree, self.rects.shape[1]), tree.broker_of
        rects[np.arange(len(owner)) - tree.first_slot[owner] < counts[owner]] = self.rects
        return tree, rects

    def expanded(self, epsilon: float, whole: Floats) -> "Rounded":
        """Each side longer by that fraction, within the box of the whole event space."""
        low, high = boxes.to_bounds(self.rects)
        grown = self.rects + np.tile(high - low, 2) * epsilon / 2
        return self._replace(rects=np.minimum(grown, whole))


def assign_filters(
    level: Level, sample: Demand, network: Floats, counted: Flags, rng: np.random.Generator
) -> Rounded:
    """`sample` is the paper's Sa, with one interest for each row, and `counted` marks Sb."""
    rects = candidates.generate(sample.interests, network, level.super_interests, rng)
    market, homes = make_market(level, sample, counted, rects)
    fractions = relaxation.solve(market, homes)
    taken = _round(market, fractions, sample.size, rng)
    broker, chosen = fractions.broker[taken], rects[fractions.candidate[taken]]
    return Rounded(broker, chosen, fractions.value)


def make_market(
    level: Level, sample: Demand, counted: Flags, rects: Floats
) -> tuple[Market, sparse.spmatrix]:
    """Like rows are one buyer. The load factor is raised to the least that the sample allows."""
    brokers = len(level.shares)
    interests, interest = np.unique(sample.interests, axis=0, return_inverse=True)
    kinds = np.column_stack([interest.ravel(), sample.eligible])
    _, first, buyer = np.unique(kinds, axis=0, return_index=True, return_inverse=True)
    buyer, eligible = buyer.ravel(), bits.unpack(sample.eligible[first], brokers)
    load = np.bincount(buyer, counted).astype(float)
    quota = unlimited(level.shares, int(counted.sum()))
    limit, leaf = balance(sample.eligible[counted], quota, level.load_factor)
    idle = np.flatnonzero(load == 0)
    at = np.r_[leaf, eligible[idle].argmax(axis=1)], np.r_[buyer[counted], idle]
    homes = sparse.csr_matrix((1 / np.maximum(load, 1)[at[1]], at), (brokers, len(load)))
    market = Market(
        holds=holding(rects, interests),
        cost=sizes(level.measure, rects),
        own=np.zeros(len(interests)),
        interest=interest.ravel()[first],
        load=load,
        eligible=eligible.T,
        slots=level.slots.astype(float),
        rate=level.price,
        capacity=np.minimum(limit.factor * level.shares, 1) * counted.sum() * (1 + 1e-9),
    )
    return market, homes


def _round(market: Market, fractions: Fractions, rows: int, rng: np.random.Generator) -> Flags:
    """Round until every row is covered. Each try succeeds about one time in three, or more."""
    covers = market.holds[fractions.candidate][:, market.interest]
    covers &= market.eligible[fractions.broker]
    chance = 1 - (1 - fractions.part) ** max(1, math.log(rows))
    for _ in range(_ROUNDINGS):
        taken = rng.random(len(chance)) < chance
        if covers[taken].any(axis=0).all():
            return taken
    return np.ones(len(chance), bool)
