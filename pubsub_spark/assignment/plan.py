"""The result of planning or evaluating an assignment."""

from dataclasses import dataclass

from pyspark.sql import DataFrame

from pubsub_spark.plans.plan import Plan
from pubsub_spark.plans.summary import Summary


@dataclass(frozen=True, kw_only=True)
class AssignmentSummary(Summary):
    """An assignment's figures, beside those of every `Summary`.

    Attributes:
        bandwidth: The traffic into all brokers, which the planner minimises.
        bandwidth_unit: "volume", "event share" or "event weight".
        subscribers: How many there are.
        load_factor: The largest ratio of a leaf's subscribers to its fair share.
        load_stddev: The standard deviation of the number of subscribers at each leaf.
        max_detour: The largest ratio of a subscriber's latency to its least possible, less one.
        rms_detour: The root mean square of those detours.
        lp_estimate: For `slp`, the value of its linear programs. It is not a bound.
    """

    bandwidth: float
    bandwidth_unit: str
    subscribers: int
    load_factor: float
    load_stddev: float
    max_detour: float
    rms_detour: float
    lp_estimate: float | None = None


class AssignmentPlan(Plan):
    """Each subscriber's broker and each broker's filter."""

    problem = "subscriber assignment"
    objective = "bandwidth"
    summary: AssignmentSummary

    @property
    def assignments(self) -> DataFrame:
        """The subscribers' own columns, then `broker`, `latency` and `detour` behind `prefix`."""
        return self._table("assignments")

    @property
    def filters(self) -> DataFrame:
        """`broker`, `<attr>_min`, `<attr>_max`, ...: a row for each rectangle; null is open."""
        return self._table("filters")

    @property
    def loads(self) -> DataFrame:
        """`broker`, `subscribers`, `load_factor`, `bandwidth`, for all but the publisher."""
        return self._table("loads")

    @property
    def unit(self) -> str:
        return self.summary.bandwidth_unit
