"""The result of building or evaluating an overlay of least cost."""

from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame

from pubsub_spark.graph import frames
from pubsub_spark.plans.assigning import AssigningPlan
from pubsub_spark.plans.summary import Summary


@dataclass(frozen=True, kw_only=True)
class CostSummary(Summary):
    """The figures of an overlay, beside those of every `Summary`.

    Attributes:
        cost: The sum of the next two.
        access_cost: Over users, the traffic times the price to their broker.
        core_cost: Over links between brokers, the traffic times the price and `core_price`.
        peak_utilization: The largest part of its capacity that any broker's users take.
    """

    cost: float
    access_cost: float
    core_cost: float
    peak_utilization: float


class CostPlan(AssigningPlan):
    """A broker for each user, and the routes of each channel between brokers."""

    problem = "cost overlay"
    objective = "cost"
    summary: CostSummary
    summary_type = CostSummary

    @property
    def links(self) -> DataFrame:
        """`src`, `dst`, `traffic`: each pair of brokers once, with the traffic of both ways."""
        return self._table("links")

    @property
    def routes(self) -> DataFrame:
        """`channel`, `source`, `src`, `dst`: a tree, in the direction of flow, from each broker
        that publishes a channel to those that subscribe. It is made on first use."""
        return self._table("routes")

    @property
    def loads(self) -> DataFrame:
        """`broker`, `users`, `traffic`, `capacity`, `utilization`."""
        return self._table("loads")

    @property
    def graph(self) -> Any:
        """A GraphFrame of the brokers, as `id`, and `links`. It needs GraphFrames and its jar."""
        return frames.graph_frame(self._table("brokers").select("id"), self.links)

    @property
    def unit(self) -> str:
        return "traffic times price"
