"""An SRE's plan: audit today's Mosquitto bridges, and write configurations with no loop."""

import argparse
from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession

import pubsub_spark as pubsub

SUBSCRIPTIONS = [
    ("cloud", "plant/#"),
    ("office", "plant/+/alarm"),
    ("north", "orders"),
    ("south", "orders"),
]
PUBLICATIONS = [
    *((site, f"plant/{site}/{kind}") for site in ("north", "south") for kind in ("alarm", "heat")),
    ("office", "orders"),
]
FIREWALL = [
    ("north", "dmz"),
    ("south", "dmz"),
    ("north", "south"),
    ("dmz", "cloud"),
    ("cloud", "office"),
]
BRIDGES = [
    ("north", "dmz", "plant/#", "both"),
    ("south", "dmz", "plant/#", "both"),
    ("north", "south", "#", "both"),
    ("dmz", "cloud", "#", "out"),
    ("office", "cloud", "plant/+/alarm", "in"),
]


def audit_and_replace(folder: Path) -> dict[str, int]:
    given = {
        "subscriptions": pd.DataFrame(SUBSCRIPTIONS, columns=["node", "topic"]),
        "publications": pd.DataFrame(PUBLICATIONS, columns=["node", "topic"]),
        "allowed_links": pd.DataFrame(FIREWALL, columns=["src", "dst"]),
        "topic_syntax": "mqtt",
    }
    bridges = pd.DataFrame(BRIDGES, columns=["src", "dst", "topic", "direction"])
    today = pubsub.evaluate_topic_overlay(**given, links=bridges)
    problems = today.problems.select("kind", "topic", "node", "peer", "nodes")
    problems.orderBy("topic", "kind").show(truncate=False)

    plan = pubsub.build_topic_overlay(**given)
    # The plants take no incoming connections from outside, so they call the DMZ.
    addresses = {node: f"{node}.example.com" for node in ("dmz", "cloud", "office", "south")}
    files = pubsub.export.mosquitto(plan, addresses | {"north": None}, folder)
    print(files["north"].read_text())
    return today.summary.violations


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="build/bridges")
    SparkSession.builder.config("spark.sql.shuffle.partitions", 4).getOrCreate()
    print(audit_and_replace(parser.parse_args().folder))
