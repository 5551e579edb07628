"""What every planner returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from pyspark.sql import DataFrame

from pubsub_spark.errors import PubSubError
from pubsub_spark.plans.summary import Summary
from pubsub_spark.runtime.snapshots import Workspace


@dataclass(frozen=True, eq=False, repr=False)
class Plan(ABC):
    """An immutable result: a `summary`, and DataFrames that stay fixed until `unpersist`."""

    problem: ClassVar[str]
    objective: ClassVar[str]  # the field of the summary that the planner minimises

    summary: Summary
    _tables: dict[str, DataFrame] = field(repr=False)
    _workspace: Workspace = field(repr=False)

    @property
    def problems(self) -> DataFrame:
        """One row for each offender counted in `summary.violations`, with its `kind`."""
        return self._table("problems")

    @property
    @abstractmethod
    def unit(self) -> str:
        """What the objective is measured in."""

    def unpersist(self) -> None:
        """Release the plan's tables, in Spark's storage or in `scratch`. The summary stays."""
        self._tables.clear()
        self._workspace.close()

    def _table(self, name: str) -> DataFrame:
        if name not in self._tables:
            raise PubSubError(f"This plan's {name} table was released by unpersist().")
        return self._tables[name]

    def __repr__(self) -> str:
        return f"{type(self).__name__}\n  " + str(self.summary).replace("\n", "\n  ")
