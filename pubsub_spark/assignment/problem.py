"""From the user's tables to the problem that every method is given."""

import itertools
import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from pyspark.sql import Column
from pyspark.sql import functions as F

from pubsub_spark.assignment.brokers import Brokers, read_brokers
from pubsub_spark.assignment.deployed import join_assignments
from pubsub_spark.assignment.traffic import (
    Traffic,
    event_traffic,
    extent_aggregates,
    uniform_traffic,
)
from pubsub_spark.errors import InfeasibleError, InputError, LimitError
from pubsub_spark.runtime import options
from pubsub_spark.runtime.blocks import Blocks
from pubsub_spark.runtime.run import Run
from pubsub_spark.tables import ids
from pubsub_spark.tables.attributes import Attribute, AttributeSpec, bound_columns, read_attribute
from pubsub_spark.tables.places import PLACE_COLUMNS, place_kind, read_place, refuse_unknown_sites
from pubsub_spark.tables.table import Check, Table
from pubsub_udfs.arrays import Floats, Ints
from pubsub_udfs.assignment import block
from pubsub_udfs.assignment.block import NO_LEAF, Block, Faults, Routes
from pubsub_udfs.assignment.capacity import LoadLimit, capacities
from pubsub_udfs.assignment.filters import Filters, make_filters, no_rects
from pubsub_udfs.assignment.placement import Loads, given_leaves

ADDED_COLUMNS = ("broker", "latency", "detour")
# Up to this many subscribers are one block, on the driver. More are split into blocks on Spark.
DRIVER_ROWS = 200_000
BLOCK_ROWS = 125_000
_BLOCK_BYTES = 32 << 20
_REPORT_WORDS = 5_000_000


@dataclass(frozen=True)
class Settings:
    """The options that define the problem, checked before any Spark job runs."""

    attributes: AttributeSpec
    publisher: object
    max_detour: float
    max_filters: int
    load_factor: float
    max_load_factor: float | None
    prefix: str

    def __post_init__(self) -> None:
        bound_columns(self.attributes)
        self._keep_number("max_detour", 0)
        options.whole_number("max_filters", self.max_filters, least=1)
        self._keep_number("load_factor", 1)
        if self.max_load_factor is not None:
            most = self._keep_number("max_load_factor", 1)
            if most < self.load_factor:
                raise InputError(
                    f"max_load_factor={most:g} is below load_factor={self.load_factor:g}. "
                    "Lower load_factor too."
                )
        if not isinstance(self.prefix, str):
            raise InputError(f"prefix must be a string, not {self.prefix!r}.")

    def _keep_number(self, name: str, least: float) -> float:
        """As a float, whatever kind of number it came as."""
        value = options.number(name, getattr(self, name), least=least, infinite=True)
        object.__setattr__(self, name, value)
        return value


@dataclass(frozen=True)
class Problem:
    run: Run
    settings: Settings
    brokers: Brokers
    routes: Routes
    traffic: Traffic
    subscribers: Table
    attributes: list[Attribute]
    size: int
    id: Column  # as text
    key: Column
    blocks: Blocks[Block]

    @property
    def sets_per_block(self) -> int:
        """How many sets of leaves, with their counts, each block may send to the driver."""
        return _REPORT_WORDS // ((self.brokers.tree.leaves // 64 + 4) * self.blocks.count) + 1

    def capacities(self, factor: float) -> Ints:
        return capacities(self.brokers.shares, self.size, factor)

    def filters(self, rects: Floats | None = None) -> Filters:
        tree = self.brokers.tree
        rects = no_rects(tree, 2 * len(self.attributes)) if rects is None else rects
        return make_filters(tree, self.traffic.measure, rects)

    def floods(self) -> Floats:
        """Rectangles by which every broker lets everything through."""
        tree, unbounded = self.brokers.tree, np.full((1, len(self.attributes)), np.inf)
        rects = no_rects(tree, 2 * len(self.attributes))
        rects[tree.first_slot[:-1]] = self.traffic.scale.boxes(-unbounded, unbounded)
        return rects

    def unsolved(self) -> "Solution":
        """The blocks as they came: empty, or with the leaves that the user chose."""
        return Solution(self.blocks, self.floods())


class Solution(NamedTuple):
    """What a method returns."""

    blocks: Blocks[Block]  # with each row's leaf
    rects: Floats  # nested, and holding each row at its leaf
    load_limit: LoadLimit | None = None  # the least possible, if the method came to know it
    lower_bound: float | None = None  # if it proved one
    lp_estimate: float | None = None


def with_leaves(blocks: Blocks[Block], parts: list[Block], leaf: Ints) -> Blocks[Block]:
    """Write back leaves that were chosen on the driver, for the rows of `parts` in order."""
    leaves = np.split(leaf.astype(np.int16), np.cumsum([len(part.key) for part in parts])[:-1])
    by_block = {part.number: own for part, own in zip(parts, leaves, strict=True)}
    return blocks.update(partial(given_leaves, by_block), Loads)[0]


def read_problem(
    tables: dict[str, Table], settings: Settings, run: Run, max_rows: int | None = None
) -> Problem:
    """With an `assignments` table, the blocks come with their leaves, and limits that cannot
    be met are left for the evaluator to report."""
    evaluating = "assignments" in tables
    run.progress.update("reading", 0.0)
    subscribers, latencies = tables["subscribers"], tables.get("latencies")
    pairs = bound_columns(settings.attributes)
    _check_columns(subscribers, pairs, settings.prefix)
    kind = place_kind([subscribers, tables["brokers"]], latencies)
    text = subscribers.identify()
    attributes = [read_attribute(subscribers, name, *pair) for name, pair in pairs.items()]
    brokers = read_brokers(
        tables["brokers"],
        kind,
        latencies,
        run.workspace,
        publisher=settings.publisher,
        max_filters=settings.max_filters,
    )
    numbers = _numeric_columns(subscribers, attributes, kind, brokers.last_hop.places.shape[1])

    subscribers = subscribers.fixed(run.workspace)
    found = subscribers.validate(**extent_aggregates(attributes))
    if max_rows is not None and found["rows"] > max_rows:
        raise LimitError(
            f"subscribers has {found['rows']:,} rows, but this method holds them all on the "
            f"driver and its limit is {max_rows:,}. Use method='auto', which has none."
        )
    if "events" in tables:
        traffic = event_traffic(tables["events"], attributes, run)
    else:
        traffic = uniform_traffic(len(attributes), found)
    rows = subscribers.frame.withColumn("leaf", F.lit(NO_LEAF))
    if evaluating:
        rows = join_assignments(subscribers, text, tables["assignments"], brokers, run.workspace)

    run.progress.update("latencies", 0.05)
    routes = Routes(brokers.last_hop, brokers.upstream, brokers.shares > 0, settings.max_detour)
    build = partial(block.build, routes, traffic.scale)
    count = _block_count(found["rows"], len(numbers), brokers.tree.leaves)
    for salt in itertools.count():
        key = ids.key(text, run.seed, salt)
        keyed = rows.select(key.alias("key"), "leaf", *numbers)
        blocks, faults = Blocks.build(run.workspace, keyed, count, build, (Block, Faults))
        if not any(fault.repeated for fault in faults):
            break
        ids.refuse_repeats(subscribers, text)  # else two ids share a key: hash them again
    unknown = ids.among(key, [fault.unknown_site_keys for fault in faults])
    refuse_unknown_sites(subscribers, unknown, sum(fault.unknown_site for fault in faults))
    if not evaluating:
        _refuse_stranded(subscribers, key, faults)
    return Problem(
        run,
        settings,
        brokers,
        routes,
        traffic,
        subscribers,
        attributes,
        found["rows"],
        text,
        key,
        blocks,
    )


def _check_columns(table: Table, pairs: dict[str, tuple[str, str]], prefix: str) -> None:
    table.accept_renames(["id", "max_latency", *PLACE_COLUMNS, *itertools.chain(*pairs.values())])
    table.refuse_clashes(prefix, ADDED_COLUMNS)


def _numeric_columns(
    table: Table, attributes: list[Attribute], kind: str, width: int
) -> list[Column]:
    """The columns that `block.build` reads, none of them null."""
    place = read_place(table, kind, width)
    limit = table.amount("max_latency", infinite=True) if table.has("max_latency") else F.lit(None)
    columns = [F.coalesce(limit, F.lit(-1.0)).alias("max_latency")]
    columns += [place[i].alias(f"place{i}") for i in range(width)]
    for i, attribute in enumerate(attributes):
        columns.append(F.coalesce(attribute.low.number, F.lit(-math.inf)).alias(f"low{i}"))
        columns.append(F.coalesce(attribute.high.number, F.lit(math.inf)).alias(f"high{i}"))
    return columns


def _block_count(rows: int, numbers: int, leaves: int) -> int:
    if rows <= DRIVER_ROWS:
        return 1
    row_bytes = 8 * (numbers + 4) + leaves // 8
    return max(2, math.ceil(rows / min(BLOCK_ROWS, _BLOCK_BYTES // row_bytes)))


def _refuse_stranded(table: Table, key: Column, faults: list[Faults]) -> None:
    if count := sum(fault.stranded for fault in faults):
        bad = ids.among(key, [fault.stranded_keys for fault in faults])
        check = Check(bad, "no latency from any serving leaf", "Add their sites' latencies.")
        if table.has("max_latency"):
            fault = f"no leaf that is reachable within {table.title('max_latency')}"
            check = Check(bad, fault, "Raise it, or add a broker nearby.", table.raw("max_latency"))
        raise InfeasibleError(table.describe(check, count))
