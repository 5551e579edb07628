"""Seeded problems that are small enough to solve exactly, with and without events."""

from typing import NamedTuple

import numpy as np

from pubsub_udfs import bits
from pubsub_udfs.assignment import boxes, exact, grid, measure, model, patches
from pubsub_udfs.assignment.block import Block
from pubsub_udfs.assignment.bounds import combined, sketch
from pubsub_udfs.assignment.capacity import balance, capacities
from tests import naive
from tests.kernels import instances

TREES = [[-1, -1], [-1, -1, -1], [3, 3, -1, -1], [3, 3, 4, 4, -1]]


class Case(NamedTuple):
    bounds: np.ndarray  # boxes, as the user has them
    events: np.ndarray | None
    scale: measure.Scale
    block: Block
    tree: model.Tree
    capacity: np.ndarray

    def measure(self, rectangles):
        if self.events is None:
            return naive.union_volume(rectangles)
        return naive.passing(rectangles, self.events[:, :-1], self.events[:, -1])

    def brute_force(self):
        return naive.least_bandwidth(
            instances.rectangles(self.bounds),
            instances.choices(self.block.eligible, self.tree.leaves),
            self.tree.parent.tolist(),
            np.diff(self.tree.first_slot).tolist(),
            self.capacity,
            self.measure,
        )

    def on_grid(self, edges):
        mass = grid.volumes(edges)
        if self.events is not None:
            mass = grid.event_masses(self.scale.finest, edges, self.events).reshape(mass.shape)
        return grid.Grid(edges, mass)

    def patches(self):
        if self.events is None:
            return patches.of_grid(self.on_grid(grid.choose_edges(self.block.finest, 99)))
        points = self.scale.finest.boxes(self.events[:, :-1], self.events[:, :-1])
        return patches.of_events(points, self.events[:, -1], self.block.finest)

    def optimum(self):
        return exact.solve(
            self.block._replace(interests=self.block.finest),
            self.tree,
            self.capacity,
            self.patches(),
        )

    def sketched(self, side=99):
        edges = grid.choose_edges(self.block.finest, side)
        regions = combined.lay_out(self.block, np.ones(self.tree.leaves, bool), 1).regions
        return self.on_grid(edges), sketch.draw(edges, regions, 10**6, self.block), regions

    def lower_bound(self, side=99):
        return combined.lower_bound(*self.sketched(side), self.tree, self.capacity, 0.1)


def make(bounds, flags, parent, slots, factor, events=None):
    rows, dims = len(bounds), bounds.shape[1] // 2
    scale = measure.Scale(np.zeros(dims), np.ones(dims), np.zeros(dims))
    if events is not None:
        scale, _ = measure.from_events(events[:, :-1], events[:, -1])
    ends, nothing = boxes.to_bounds(bounds), np.zeros(rows)
    demand = model.one_interest_each(scale.boxes(*ends), bits.pack(flags))
    own = np.arange(rows), nothing, nothing, nothing
    block = Block(0, *own, *demand, np.full(rows, -1), scale.finest.boxes(*ends))
    shares = np.full(flags.shape[1], 1 / flags.shape[1])
    capacity = capacities(shares, rows, balance(block.eligible, shares, factor)[0].factor)
    tree = model.make_tree(np.array(parent), np.broadcast_to(slots, len(parent)).copy())
    return Case(bounds, events, scale, block, tree, capacity)


def case(seed, interests=5, rows=5):
    rng = np.random.default_rng(seed)
    parent, dims = TREES[seed % len(TREES)], rng.choice([1, 2, 2, 2, 3])
    bounds = instances.random_boxes(rng, interests, dims)
    bounds = bounds[np.r_[:interests, rng.integers(interests, size=rows - interests)]]
    flags = instances.random_choices(rng, rows, len(set(range(len(parent))) - set(parent)))
    events = None
    if seed % 3 == 0:  # many on the very bounds of interests
        events = np.c_[rng.integers(0, 32, (60, dims)) / 32, rng.integers(1, 4, 60)]
    slots = rng.integers(1, 4, len(parent))
    return make(bounds, flags, parent, slots, rng.choice([1, 1.3, 3]), events)
