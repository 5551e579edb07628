"""An ETL chain: raw registrations in, and a plan, a routing table and a report out.

A run re-plans from the plan that the last one saved. The input is synthetic.
"""

import argparse
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import pubsub_spark as pubsub


def extract(spark: SparkSession, devices: int) -> DataFrame:
    """Stands for a log, in which some devices have signed off since they registered."""
    first = pubsub.workloads.hot_spots(spark, devices).withColumns(
        {"at": F.lit(0), "online": F.lit(True)}
    )
    gone = first.where("id % 10 = 0").withColumns({"at": F.lit(1), "online": F.lit(False)})
    return first.unionByName(gone)


def transform(log: DataFrame) -> DataFrame:
    latest = log.groupBy("id").agg(F.max_by(F.struct(*log.columns), "at").alias("last"))
    return latest.select("last.*").where("online").drop("at", "online")


def run(spark: SparkSession, folder: Path, devices: int = 20_000) -> pubsub.Plan:
    saved, scratch = folder / "plan", folder / "scratch"
    current = pubsub.load(spark, saved, scratch=scratch) if saved.exists() else None
    plan = pubsub.assign_subscribers(
        transform(extract(spark, devices)),
        pubsub.workloads.brokers(spark, 12),
        attributes=["x", "y"],
        load_factor=3,
        current=current,
        max_moves=devices // 100 if current else None,
        scratch=scratch,
    )
    try:
        plan.save(saved, overwrite=True)
        plan.assignments.select("id", "broker").write.parquet(str(folder / "homes"), "overwrite")
        plan.report(folder / "report.html")
    finally:
        for own in filter(None, (plan, current)):
            own.unpersist()
    return plan


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="one that the driver and executors all see")
    print(run(SparkSession.builder.getOrCreate(), parser.parse_args().folder.resolve()).summary)
