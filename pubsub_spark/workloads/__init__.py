"""Seeded synthetic tables to try the planners on.

Rows are generated on Spark from hashes of their ids, so any size works, and the same seed gives
the same rows on any cluster. Tables made with the same seed share one network.
"""

from pubsub_spark.workloads.adversarial import counterexample
from pubsub_spark.workloads.network import brokers
from pubsub_spark.workloads.subscribers import clustered, feeds, groups, hot_spots
from pubsub_spark.workloads.topics import subscriptions

__all__ = [
    "brokers",
    "clustered",
    "counterexample",
    "feeds",
    "groups",
    "hot_spots",
    "subscriptions",
]
