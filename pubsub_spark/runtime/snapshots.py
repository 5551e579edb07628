"""The one place where a frame is materialised, so that it stays fixed and its lineage ends."""

import os
import uuid
from functools import cached_property

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from pubsub_spark.errors import InputError, LimitError
from pubsub_spark.runtime import parquet
from pubsub_spark.runtime.transfer import reads_arrow

DRIVER_SNAPSHOT_ROWS = 200_000


class Workspace:
    """Takes snapshots and owns them: in `scratch`, else in checkpoints, else on the driver.

    Spark frees a checkpoint once nothing refers to it, so only files need releasing.
    """

    def __init__(self, spark: SparkSession, scratch: str | os.PathLike[str] | None) -> None:
        self.spark = spark
        self._scratch = None if scratch is None else os.fspath(scratch).rstrip("/")
        self._files: list[tuple[str, DataFrame | None]] = []

    def snapshot(self, frame: DataFrame) -> DataFrame:
        if self._scratch is not None:
            return self._through_files(frame)
        if self._can_checkpoint:
            return frame.localCheckpoint(eager=True)
        return self._through_driver(frame)

    def hand_over(self, frames: list[DataFrame]) -> "Workspace":
        """Move some snapshots to a new workspace, which outlives this one."""
        heir = Workspace(self.spark, self._scratch)
        heir._files = self._take(frames)
        return heir

    def hand_over_all(self) -> "Workspace":
        return self.hand_over([frame for _, frame in self._files if frame is not None])

    def takes(self, rows: int) -> bool:
        """Whether a snapshot of that size is possible."""
        return self._scratch is not None or self._can_checkpoint or rows <= DRIVER_SNAPSHOT_ROWS

    def release(self, frame: DataFrame) -> None:
        for path, _ in self._take([frame]):
            parquet.delete(self.spark, path)

    def close(self) -> None:
        while self._files:
            parquet.delete(self.spark, self._files.pop()[0])

    def _take(self, frames: list[DataFrame]) -> list[tuple[str, DataFrame | None]]:
        wanted = {id(frame) for frame in frames}
        taken = [entry for entry in self._files if id(entry[1]) in wanted]
        self._files = [entry for entry in self._files if id(entry[1]) not in wanted]
        return taken

    @cached_property
    def _can_checkpoint(self) -> bool:
        try:
            self.spark.range(1).localCheckpoint(eager=False)
        except Exception:  # each platform that forbids it raises an error of its own
            return False
        return True

    def _through_files(self, frame: DataFrame) -> DataFrame:
        path = f"{self._scratch}/pubsub-{uuid.uuid4().hex}"
        if not self._files:
            parquet.probe(self.spark, path, f"scratch: Spark cannot write to {self._scratch!r}")
        self._files.append((path, None))
        try:
            parquet.write(frame, path)
        except AnalysisException as error:
            raise InputError(
                f"scratch holds tables as Parquet, which refused a column's type. Cast or drop "
                f"that column. _0 is a table's first: {error}"
            ) from error
        copy = parquet.read(self.spark, path, frame.schema)
        self._files[-1] = (path, copy)
        return copy

    def _through_driver(self, frame: DataFrame) -> DataFrame:
        head = frame.limit(DRIVER_SNAPSHOT_ROWS + 1)
        rows = head.toArrow() if reads_arrow(self.spark) else head.collect()
        if len(rows) > DRIVER_SNAPSHOT_ROWS:
            raise LimitError(
                f"This session cannot checkpoint, and a table has more than "
                f"{DRIVER_SNAPSHOT_ROWS:,} rows. Pass scratch=, a directory that Spark can write."
            )
        return self.spark.createDataFrame(rows, frame.schema)
