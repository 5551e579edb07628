"""A large table as a few blocks of NumPy arrays, and passes over them.

Rows go to blocks by the hash of their id. So a block's content does not depend on how the
input was partitioned, each block is a uniform sample of the table, and a pass costs no
conversion of rows. A table of one block stays on the driver, where a pass is a plain call.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import BinaryType, LongType

from pubsub_spark.runtime.snapshots import Workspace
from pubsub_spark.runtime.transfer import from_rows, stacked, to_arrow
from pubsub_udfs import passes
from pubsub_udfs.packing import pack, unpack

Block = TypeVar("Block")
Other = TypeVar("Other")
Report = TypeVar("Report")

_STORED = "number long, block binary, report binary"
_BUNDLES = "number long, table long, rows binary"
# Few enough for a driver with the default heap of 1 GB.
_BLOCKS_PER_COLLECT = 4
_MOST_TASKS, _FEW_TASKS, _BLOCKS_PER_TASK = 32, 8, 3


@dataclass(frozen=True)
class Blocks(Generic[Block]):
    """Blocks and reports are NamedTuples of arrays; functions come from `pubsub_udfs`."""

    workspace: Workspace
    kind: type[Block]
    count: int
    stored: DataFrame | list[Block]
    lenses: tuple[passes.Lens, ...] = ()

    @classmethod
    def build(
        cls,
        workspace: Workspace,
        rows: DataFrame,
        count: int,
        function: Callable[[int, Any], tuple[Block, Report]],
        kinds: tuple[type[Block], type[Report]],
    ) -> tuple["Blocks[Block]", list[Report]]:
        """Split numeric rows by their `key`, and call `function(number, pandas frame)` on each."""
        if count == 1:
            block, report = function(0, rows.toPandas())
            return cls(workspace, kinds[0], 1, [block]), [report]
        numbered = rows.withColumn("number", F.pmod("key", F.lit(count)))
        numbered = numbered.repartition(count, "number")
        return cls._grouped(workspace, numbered, count, function, kinds)

    @classmethod
    def gather(
        cls,
        workspace: Workspace,
        frames: list[DataFrame],
        count: int,
        function: Callable[..., tuple[Block, Report]],
        kinds: tuple[type[Block], type[Report]],
    ) -> tuple["Blocks[Block]", list[Report]]:
        """The same for several frames of any types: `function(number, *Arrow tables)`."""
        if count == 1:
            block, report = function(0, *map(to_arrow, frames))
            return cls(workspace, kinds[0], 1, [block]), [report]
        bundles = [
            frame.mapInArrow(partial(passes.bundle, table, count), _BUNDLES)
            for table, frame in enumerate(frames)
        ]
        schemas = [to_arrow_schema(frame.schema) for frame in frames]
        build = partial(passes.unbundled, function, schemas)
        # Starting a Python task takes as long as a pass over a block, so many blocks share one.
        tasks = max(min(count, _FEW_TASKS), count // _BLOCKS_PER_TASK)
        numbered = stacked(bundles).repartition(tasks, "number")
        return cls._grouped(workspace, numbered, count, build, kinds)

    @classmethod
    def _grouped(
        cls,
        workspace: Workspace,
        numbered: DataFrame,
        count: int,
        function: Callable[[int, Any], tuple[Block, Report]],
        kinds: tuple[type[Block], type[Report]],
    ) -> tuple["Blocks[Block]", list[Report]]:
        built = numbered.groupBy("number").applyInPandas(passes.builder(function), _STORED)
        stored = workspace.snapshot(built)
        return cls(workspace, kinds[0], count, stored), _collect(stored, "report", kinds[1])

    @classmethod
    def scatter(
        cls, workspace: Workspace, kind: type[Block], blocks: list[Block]
    ) -> "Blocks[Block]":
        """From the driver to Spark, to be worked on in parallel tasks."""
        if len(blocks) <= 1:
            return cls(workspace, kind, len(blocks), blocks)
        rows = [(number, pack(block)) for number, block in enumerate(blocks)]
        stored = from_rows(workspace.spark, rows, number=LongType(), block=BinaryType())
        return cls(workspace, kind, len(blocks), stored.repartition(min(len(blocks), _MOST_TASKS)))

    def on_driver(self, blocks: list[Block]) -> "Blocks[Block]":
        return Blocks(self.workspace, self.kind, len(blocks), blocks)

    def through(self, lens: passes.Lens) -> "Blocks[Block]":
        """The same storage, of which passes see and change only what the lens shows."""
        return replace(self, lenses=(*self.lenses, lens))

    def whole(self) -> "Blocks[Block]":
        return replace(self, lenses=())

    def first(self, count: int) -> list[Block]:
        return [self._head, *self._fetch(1, count)]

    @cached_property
    def _head(self) -> Block:
        return self._fetch(0, 1)[0]

    def _fetch(self, first: int, stop: int) -> list[Block]:
        view = self._seen(passes.unchanged)
        if isinstance(self.stored, list):
            return [view(block) for block in self.stored[first:stop]]
        blocks: list[Block] = []
        for start in range(first, stop, _BLOCKS_PER_COLLECT):
            some = F.col("number").between(start, min(stop, start + _BLOCKS_PER_COLLECT) - 1)
            blocks += map(view, _collect(self.stored.where(some), "block", self.kind))
        return blocks

    def _seen(self, function: Callable[[Block], Report]) -> Callable[[Block], Report]:
        for lens in reversed(self.lenses):
            function = partial(passes.seen, lens, function)
        return function

    def survey(self, function: Callable[[Block], Report], kind: type[Report]) -> list[Report]:
        """One report for each block, in the blocks' order."""
        function = self._seen(function)
        if isinstance(self.stored, list):
            return [function(block) for block in self.stored]
        body = partial(passes.survey, function, self.kind)
        return _collect(self._inputs.mapInArrow(body, _STORED), "report", kind)

    def update(
        self, function: Callable[[Block], tuple[Block, Report]], kind: type[Report]
    ) -> tuple["Blocks[Block]", list[Report]]:
        for lens in reversed(self.lenses):
            function = partial(passes.changed, lens, function)
        if isinstance(self.stored, list):
            results = [function(block) for block in self.stored]
            return replace(self, stored=[block for block, _ in results]), [r for _, r in results]
        body = partial(passes.update, function, self.kind)
        stored = self.workspace.snapshot(self._inputs.mapInArrow(body, _STORED))
        return replace(self, stored=stored), _collect(stored, "report", kind)

    def convert(
        self,
        function: Callable[[Block], tuple[Other, Report]],
        kinds: tuple[type[Other], type[Report]],
    ) -> tuple["Blocks[Other]", list[Report]]:
        """Blocks of another kind, from what the lenses show."""
        plain: Blocks[Any] = self.whole()
        made, reports = plain.update(self._seen(function), kinds[1])
        return replace(made, kind=kinds[0]), reports

    def rows(self, function: Callable[[Block], Report], kind: type[Report], ddl: str) -> DataFrame:
        """A frame whose columns are the fields of each block's report."""
        function = self._seen(function)
        if not isinstance(self.stored, list):
            rows = self._inputs.mapInArrow(partial(passes.rows, function, self.kind), ddl)
            return rows.hint("shuffle_hash")  # to be joined without sorting
        reports = [(pack(function(block)),) for block in self.stored]
        packed = from_rows(self.workspace.spark, reports, block=BinaryType())
        rows = packed.mapInArrow(partial(passes.rows, None, kind), ddl)
        return F.broadcast(rows) if self.count == 1 else rows

    def release(self) -> None:
        if not isinstance(self.stored, list):
            self.workspace.release(self.stored)

    @property
    def _inputs(self) -> DataFrame:
        assert not isinstance(self.stored, list)
        return self.stored.select("number", "block")


def _collect(stored: DataFrame, column: str, kind: type[Report]) -> list[Report]:
    """Bounded by the number of blocks, and by what the caller puts in a report."""
    rows = sorted(stored.select("number", column).collect(), key=lambda row: row[0])
    return [unpack(kind, row[1]) for row in rows]
