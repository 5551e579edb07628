"""Plans in the form that brokers read."""

from pubsub_spark.export.bridges import mosquitto
from pubsub_spark.export.sql import selectors

__all__ = ["mosquitto", "selectors"]
