"""The driver's side of SLP, from sections 4 and 5 of Yu, Agarwal and Yang."""

from pubsub_spark.assignment.slp.descent import solve
from pubsub_spark.assignment.slp.tuning import Options

__all__ = ["Options", "solve"]
