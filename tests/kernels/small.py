"""Seeded problems that are small enough to solve exactly, with and without events."""

from typing import NamedTuple

import numpy as np

from pubsub_udfs import bits
from pubsub_udfs.arrays import offsets
from pubsub_udfs.assignment import boxes, exact, grid, measure, model, patches
from pubsub_udfs.assignment.block import Block
from pubsub_udfs.assignment.bounds import combined, sketch
from pubsub_udfs.assignment.capacity import balance, unlimited
from pubsub_udfs.assignment.categories import folding
from pubsub_udfs.assignment.categories.sets import Values
from pubsub_udfs.assignment.categories.spelling import Spelling
from tests import naive
from tests.kernels import instances

TREES = [[-1, -1], [-1, -1, -1], [3, 3, -1, -1], [3, 3, 4, 4, -1]]
# A category's values are 0 to 3, and each is a quarter of its axis.
VALUES = 4


class Case(NamedTuple):
    bounds: np.ndarray  # boxes, as the user has them; a category is last, and any is infinite
    events: np.ndarray | None
    scale: measure.Scale
    values: Values
    block: Block
    tree: model.Tree
    capacity: np.ndarray

    def measure(self, rectangles):
        if self.events is None:
            return naive.union_volume(rectangles, range(VALUES)) / VALUES**self.values.categories
        return naive.passing(rectangles, self.events[:, :-1], self.events[:, -1])

    def interests(self):
        """A list for each subscriber."""
        found = [
            list(zip(*pair, strict=True))
            for pair in zip(*boxes.to_bounds(self.bounds), strict=True)
        ]
        for own in found if self.values.categories else []:
            own[-1] = naive.ANY if np.isinf(own[-1][0]) else frozenset(own[-1])
        return [found[a:b] for a, b in zip(self.block.first, self.block.first[1:], strict=False)]

    def brute_force(self):
        return naive.least_cost(
            self.interests(),
            instances.choices(self.block.eligible, self.tree.leaves),
            self.tree.parent.tolist(),
            np.diff(self.tree.first_slot).tolist(),
            self.capacity,
            self.measure,
            self.tree.price.tolist(),
        )

    def on_grid(self, edges, fold=None):
        mass = grid.volumes(edges)
        if self.events is not None:
            mass = grid.event_masses(self.scale.finest, edges, self.events, fold).reshape(
                mass.shape
            )
        return grid.Grid(edges, mass)

    def patches(self):
        if self.events is None:
            return patches.of_grid(self.on_grid(grid.choose_edges(self.block.finest, 99)))
        points = self.scale.finest.boxes(self.events[:, :-1], self.events[:, :-1])
        return patches.of_events(points, self.events[:, -1], self.block.finest)

    def optimum(self):
        spelling, found = (
            Spelling(self.values, self.block.finest, self.block.numbers),
            self.patches(),
        )
        demand = self.block.demand._replace(interests=spelling.interests())
        found = found._replace(boxes=spelling.patches(found.boxes))
        return exact.solve(demand, self.tree, self.capacity, found)

    def sketched(self, side=99):
        fold, ordered = (
            folding.choose(self.scale.finest, self.values.categories),
            not self.values.categories,
        )
        block = fold.view(self.block) if fold else self.block
        edges, regions = combined.lay_out(block, np.ones(self.tree.leaves, bool), 1, ordered)
        edges = grid.choose_edges(block.finest, side) if ordered else edges
        return self.on_grid(edges, fold), sketch.draw(edges, regions, 10**6, block), regions

    def lower_bound(self, side=99):
        ordered = not self.values.categories
        return combined.lower_bound(*self.sketched(side), self.tree, self.capacity, 0.1, ordered)


def make(bounds, flags, parent, slots, factor, events=None, counts=None, price=None, categories=0):
    rows, dims = len(flags), bounds.shape[1] // 2
    last = np.arange(dims) >= dims - categories
    scale = measure.Scale(np.zeros(dims), np.where(last, VALUES - 1.0, 1), 1.0 * last)
    if events is not None:
        scale, _ = measure.from_events(events[:, :-1], events[:, -1])
    share = np.tile(np.r_[np.full(VALUES, 1 / VALUES), 0], categories)
    values, ends = Values(np.arange(categories + 1) * (VALUES + 1), share), boxes.to_bounds(bounds)
    unread = dict.fromkeys(["place", "zone", "least", "limit", "home", "freedom"], np.zeros(rows))
    block = Block(
        number=0,
        key=np.arange(rows),
        eligible=bits.pack(flags),
        leaf=np.full(rows, -1),
        first=offsets(np.ones(rows, int) if counts is None else counts),
        interests=scale.boxes(*ends),
        fine=scale.finest.boxes(*ends),
        numbers=values.numbers(ends[0]),
        tag=np.zeros((len(bounds), 0)),
        **unread,
    )
    quota = unlimited(np.full(flags.shape[1], 1 / flags.shape[1]), rows)
    capacity = quota.capacities(balance(block.eligible, quota, factor)[0].factor)
    tree = model.make_tree(np.array(parent), np.broadcast_to(slots, len(parent)).copy(), price)
    return Case(bounds, events, scale, values, block, tree, capacity)


def case(seed, interests=5, rows=5, *, constrained=False, categories=0):
    """If `constrained`, brokers have prices, and a subscriber has up to two interests."""
    rng = np.random.default_rng(seed)
    parent, dims = TREES[seed % len(TREES)], rng.choice([1, 2, 2, 2, 3]) - categories
    bounds, counts, price = instances.random_boxes(rng, interests, dims), None, None
    if categories:
        value = rng.integers(VALUES + 1, size=interests)
        low, high = (np.where(value < VALUES, value, side) for side in (-np.inf, np.inf))
        bounds = np.c_[bounds[:, :dims], -low, bounds[:, dims:], high]
    if constrained:
        counts, price = np.r_[2, rng.integers(0, 3, rows - 1)], rng.integers(0, 5, len(parent)) / 2
        bounds = bounds[rng.integers(interests, size=counts.sum())]
    else:
        bounds = bounds[np.r_[:interests, rng.integers(interests, size=rows - interests)]]
    flags = instances.random_choices(rng, rows, len(set(range(len(parent))) - set(parent)))
    events = None
    if seed % 3 == 0:  # many on the very bounds of interests
        points = rng.integers(0, 32, (60, dims)) / 32
        events = np.c_[
            points, rng.integers(0, VALUES + 1, (60, categories)), rng.integers(1, 4, 60)
        ]
    slots, factor = rng.integers(1, 4, len(parent)), rng.choice([1, 1.3, 3])
    return make(bounds, flags, parent, slots, factor, events, counts, price, categories)
