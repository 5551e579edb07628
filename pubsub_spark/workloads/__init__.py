"""Seeded synthetic tables to try the planners on.

The same seed gives the same rows on any cluster, and tables made with it share one network.
Subscribers, users and topics are generated on Spark from hashes of their ids, so any size works.
The tables for routing trees are made on the driver.
"""

from pubsub_spark.workloads.adversarial import counterexample
from pubsub_spark.workloads.markets import watchlists
from pubsub_spark.workloads.network import brokers
from pubsub_spark.workloads.overlays import quadratic, rooms
from pubsub_spark.workloads.routing import keywords, transit_stub
from pubsub_spark.workloads.subscribers import clustered, feeds, groups, hot_spots
from pubsub_spark.workloads.topics import subscriptions

__all__ = [
    "brokers",
    "clustered",
    "counterexample",
    "feeds",
    "groups",
    "hot_spots",
    "keywords",
    "quadratic",
    "rooms",
    "subscriptions",
    "transit_stub",
    "watchlists",
]
