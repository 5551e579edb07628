"""The problem that every method is given, and the solution that it returns."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame

from pubsub_spark.assignment.brokers import Brokers
from pubsub_spark.assignment.settings import Settings
from pubsub_spark.assignment.space import Space
from pubsub_spark.assignment.traffic import Traffic
from pubsub_spark.plans.revising import UNMOVED, Moved
from pubsub_spark.runtime.blocks import Blocks
from pubsub_spark.runtime.run import Run
from pubsub_spark.tables.table import Table
from pubsub_udfs.arrays import Bits, Floats, Ints
from pubsub_udfs.assignment.block import Block, Routes
from pubsub_udfs.assignment.capacity import LoadLimit, Quota
from pubsub_udfs.assignment.categories.sets import Cover
from pubsub_udfs.assignment.filters import Filters, make_filters, no_rects
from pubsub_udfs.assignment.model import Tree
from pubsub_udfs.assignment.placement import Loads, given_leaves

ADDED_COLUMNS = ("broker", "latency", "detour")
_REPORT_WORDS = 5_000_000
# Of the mean price. A search keeps even a free broker's filter tight.
_LEAST_PRICE = 1e-6


class Interests(NamedTuple):
    """The table that has the attributes: `interests`, or else `subscribers` itself."""

    table: Table
    count: int  # type: ignore[assignment]
    owner: Column  # a subscriber's id, as text
    tag: Column | None  # a hash of the row, in a table of their own


@dataclass(frozen=True)
class Problem:
    run: Run
    settings: Settings
    brokers: Brokers
    routes: Routes
    traffic: Traffic
    subscribers: Table
    interests: Interests
    space: Space
    size: int
    id: Column  # as text
    key: Column
    blocks: Blocks[Block]
    zones: DataFrame | None  # each one's set of leaves
    left: DataFrame | None  # in a re-plan, the subscribers that are gone
    loose: int  # and how many have no leaf to stay at

    @property
    def zoned(self) -> bool:
        return self.zones is not None

    @property
    def sets_per_block(self) -> int:
        """How many sets of leaves, with their counts, each block may send to the driver."""
        return _REPORT_WORDS // ((self.brokers.tree.leaves // 64 + 4) * self.blocks.count) + 1

    @property
    def quota(self) -> Quota:
        return Quota(self.brokers.shares, self.brokers.limits, self.size)

    def capacities(self, factor: float) -> Ints:
        return self.quota.capacities(factor)

    @property
    def per_cost(self) -> float:
        """A cost of one in the kernels, as the user counts it."""
        return self.traffic.per_measure * self.brokers.mean_price

    @property
    def search_tree(self) -> Tree:
        tree = self.brokers.tree
        return tree._replace(price=np.maximum(tree.price, _LEAST_PRICE))

    @property
    def whole(self) -> Floats:
        """The box of the whole event space."""
        unbounded = np.full((1, len(self.space.axes)), np.inf)
        return self.traffic.scale.boxes(-unbounded, unbounded)[0]

    def filters(self, rects: Floats | None = None) -> Filters:
        rects = no_rects(self.brokers.tree, len(self.whole)) if rects is None else rects
        return make_filters(self.search_tree, self.traffic.measure, rects)

    def floods(self) -> Floats:
        """Rectangles by which every broker lets everything through."""
        rects = no_rects(self.brokers.tree, len(self.whole))
        rects[self.brokers.tree.first_slot[:-1]] = self.whole
        return rects

    def unsolved(self) -> "Solution":
        """The blocks as they came: empty, or with the leaves that the user chose."""
        rects = self.floods()
        return Solution(self.blocks, rects, sets=~self.traffic.values.no_sets(len(rects)))


class Solution(NamedTuple):
    """What a method returns."""

    blocks: Blocks[Block]  # with each row's leaf
    rects: Floats  # nested, and holding each row at its leaf
    load_limit: LoadLimit | None = None  # the least possible, if the method came to know it
    lower_bound: float | None = None  # if it proved one
    lp_estimate: float | None = None
    sets: Bits | None = None  # beside `rects`, if there are categories
    moved: Moved = UNMOVED

    @property
    def cover(self) -> Cover:
        none = np.zeros((len(self.rects), 0), np.int64)
        return Cover(self.rects, none if self.sets is None else self.sets)


def with_leaves(blocks: Blocks[Block], parts: list[Block], leaf: Ints) -> Blocks[Block]:
    """Write back leaves that were chosen on the driver, for the rows of `parts` in order."""
    leaves = np.split(leaf.astype(np.int16), np.cumsum([len(part.key) for part in parts])[:-1])
    by_block = {part.number: own for part, own in zip(parts, leaves, strict=True)}
    return blocks.update(partial(given_leaves, by_block), Loads)[0]
