"""The result of planning or evaluating an assignment."""

from dataclasses import dataclass

from pyspark.sql import DataFrame

from pubsub_spark.plans.plan import Plan
from pubsub_spark.plans.summary import Summary


@dataclass(frozen=True, kw_only=True)
class AssignmentSummary(Summary):
    """An assignment's figures, beside those of every `Summary`.

    Attributes:
        bandwidth: The traffic into all brokers.
        bandwidth_unit: "volume", "event share" or "event weight".
        cost: What the planner minimises: each broker's bandwidth times its `price`, or else 1.
        priced: Whether the brokers have prices.
        subscribers: How many there are.
        load_factor: The largest ratio of a leaf's subscribers to its fair share.
        load_stddev: The standard deviation of the number of subscribers at each leaf.
        max_detour: The largest ratio of a subscriber's latency to its least possible, less one.
        rms_detour: The root mean square of those detours.
        lp_estimate: For `slp`, the value of its linear programs. It is not a bound.
    """

    bandwidth: float
    bandwidth_unit: str
    cost: float
    priced: bool
    subscribers: int
    load_factor: float
    load_stddev: float
    max_detour: float
    rms_detour: float
    lp_estimate: float | None = None


class AssignmentPlan(Plan):
    """Each subscriber's broker and each broker's filter."""

    problem = "subscriber assignment"
    objective = "cost"
    summary: AssignmentSummary

    @property
    def assignments(self) -> DataFrame:
        """The subscribers' own columns, then `broker`, `latency` and `detour` behind `prefix`."""
        return self._table("assignments")

    @property
    def filters(self) -> DataFrame:
        """A row for each rectangle: `broker`, `<attr>_min` and `<attr>_max` for each range, and
        an array of values for each category. Null is open."""
        return self._table("filters")

    @property
    def loads(self) -> DataFrame:
        """`broker`, `subscribers`, `load_factor`, `bandwidth`, `cost`; not for the publisher."""
        return self._table("loads")

    @property
    def unit(self) -> str:
        return "money" if self.summary.priced else self.summary.bandwidth_unit
