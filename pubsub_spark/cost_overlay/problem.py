"""From the user's tables to the problem that every method is given."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, IntegralType, NullType, StringType

from pubsub_spark.cost_overlay.brokers import Brokers, read_brokers, refuse_pieces
from pubsub_spark.errors import (
    InputError,
    LimitError,
    refuse_method_past,
)
from pubsub_spark.runtime import options
from pubsub_spark.runtime.blocks import Blocks
from pubsub_spark.runtime.run import Run
from pubsub_spark.tables import ids
from pubsub_spark.tables.assignments import join_brokers
from pubsub_spark.tables.places import PLACE_COLUMNS, place_kind, read_place
from pubsub_spark.tables.table import Table
from pubsub_udfs.arrays import Floats, Ints
from pubsub_udfs.cost_overlay import core, intake
from pubsub_udfs.cost_overlay.block import Block, Weighing
from pubsub_udfs.cost_overlay.core import Core
from pubsub_udfs.cost_overlay.intake import Census, Stored
from pubsub_udfs.cost_overlay.model import NOWHERE, sums

CORES = {"spanning": core.SPANNING, "steiner": core.STEINER, "tree": core.TREE}
MAX_CHANNELS = 2_000_000
# A block has about this many users at most, and this many publications and subscriptions.
BLOCK_USERS, BLOCK_ROWS = 125_000, 2_500_000
# Sums in another order may pass a capacity that is exactly met.
_ROUNDING = 1e-12


class Settings(NamedTuple):
    core_price: float
    core: int
    prefix: str


def settings(core_price: float, core: str, prefix: str) -> Settings:
    if not isinstance(prefix, str):
        raise InputError(f"prefix must be a string, not {prefix!r}.")
    price = options.number("core_price", core_price, least=0)
    return Settings(price, options.choice("core", core, CORES), prefix)


class Channels(NamedTuple):
    hashes: Ints  # sorted
    names: pa.Array  # as text
    type: DataType  # in `publications`
    rate: Floats
    members: Ints
    listeners: Ints


@dataclass(frozen=True)
class Problem:
    run: Run
    prefix: str
    brokers: Brokers
    core: Core
    channels: Channels
    users: Table
    size: int
    id: Column  # as text
    key: Column
    blocks: Blocks[Block]
    demand: float
    capacity: Floats  # for the solvers, which need it finite


def read_problem(
    tables: Mapping[str, Table], settings: Settings, run: Run, max_users: int | None = None
) -> Problem:
    """With an `assignments` table, the blocks come with their brokers."""
    run.progress.update("reading", 0.0)
    users, latencies = tables["users"], tables.get("latencies")
    users.accept_renames(["id", *PLACE_COLUMNS])
    users.refuse_clashes(settings.prefix, ["broker"])
    text, kind = users.identify(), place_kind([users, tables["brokers"]], latencies)
    memberships = _Memberships(tables["publications"], tables["subscriptions"])
    brokers = read_brokers(tables["brokers"], kind, latencies, run.workspace)
    network = core.make_core(settings.core, settings.core_price, brokers.price)
    refuse_pieces(brokers, network.reach)

    place = read_place(users, kind, brokers.coordinates)
    users = users.fixed(run.workspace)
    salts, size = ids.unique_key(users, text, run.seed)
    refuse_method_past(size, max_users or size, "users")
    count = max(1, math.ceil(max(size / BLOCK_USERS, memberships.count() / BLOCK_ROWS)))
    key, rows = ids.key(text, *salts), users.frame.withColumn("position", F.lit(NOWHERE))
    if "assignments" in tables:
        rows = join_brokers(users, text, tables["assignments"], brokers.names, run.workspace)
    home = F.coalesce("position", F.lit(NOWHERE))
    columns = [place[i].alias(f"place{i}") for i in range(brokers.coordinates)]
    frames = [
        rows.select(key.alias("key"), home.alias("home"), *columns),
        *memberships.keyed(salts),
    ]
    stored, census = Blocks.gather(run.workspace, frames, count, intake.build, (Stored, Census))
    if any(own.faulty for own in census):
        memberships.refuse_strangers(users.frame.select(text.alias("id")))

    channels = _channels(census, memberships.channel_type)
    demand = math.fsum([*(channels.rate * channels.listeners), *(own.unheard for own in census)])
    capacity = np.minimum(brokers.capacity * (1 + _ROUNDING), 2 * demand)
    blocks: Blocks[Any] = stored.through(
        Weighing(brokers.tariff, capacity, channels.hashes, channels.rate)
    )
    return Problem(
        run,
        settings.prefix,
        brokers,
        network,
        channels,
        users,
        size,
        text,
        key,
        blocks,
        demand,
        capacity,
    )


class _Memberships:
    """Publications and subscriptions. They may be huge, so the blocks are their only snapshot."""

    def __init__(self, sent: Table, heard: Table) -> None:
        sent.accept_renames(["user", "channel", "rate"])
        heard.accept_renames(["user", "channel"])
        self._tables = sent, heard
        self._users = [table.identify("user") for table in self._tables]
        self._channels = [table.text("channel") for table in self._tables]
        if all(isinstance(table.type("channel"), IntegralType) for table in self._tables):
            self._channels = [table.raw("channel").cast("long") for table in self._tables]
        self._rate = sent.amount("rate", required=True)
        untyped = isinstance(sent.type("channel"), NullType)
        self.channel_type = StringType() if untyped else sent.type("channel")

    def count(self) -> int:
        """The rows of both, once they have passed their checks."""
        return sum(table.validate()["rows"] for table in self._tables)

    def keyed(self, salts: tuple[int, int]) -> list[DataFrame]:
        extras: tuple[list[Column], ...] = [self._rate.alias("rate")], []
        return [
            table.frame.select(ids.key(user, *salts).alias("key"), channel.alias("channel"), *extra)
            for table, user, channel, extra in zip(
                self._tables, self._users, self._channels, extras, strict=True
            )
        ]

    def refuse_strangers(self, users: DataFrame) -> None:
        for table, user in zip(self._tables, self._users, strict=True):
            unknown = table.frame.select(user.alias("id")).join(users, "id", "left_anti")
            ids.refuse_unknown(unknown, table.name, "user", "users")
        raise InputError(
            "publications or subscriptions changed while being read. Write them to a table first."
        )


def _channels(census: list[Census], kind: DataType) -> Channels:
    hashes, first, at = np.unique(np.concatenate([own.hashes for own in census]), True, True)
    if len(hashes) > MAX_CHANNELS:
        raise LimitError(f"There are {len(hashes):,} channels, and the limit is {MAX_CHANNELS:,}.")
    every = pa.concat_arrays([own.names for own in census])
    names = every.take(first)
    if len(clash := every.filter(pc.not_equal(every, names.take(at)))):
        raise InputError(f"Channel {clash[0].as_py()!r} has the same hash as another. Rename it.")
    fields = zip(*((own.rate, own.members, own.listeners) for own in census), strict=True)
    rate, members, listeners = (sums(at, np.concatenate(own), len(hashes)) for own in fields)
    return Channels(hashes, names, kind, rate, members.astype(np.int64), listeners.astype(np.int64))
