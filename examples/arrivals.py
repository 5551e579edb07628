"""Place new subscribers from a stream as they come, and re-plan every few batches."""

import argparse
import tempfile
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

import pubsub_spark as pubsub

OPTIONS = {"attributes": ["x", "y"], "load_factor": 3}


def run(
    spark: SparkSession, folder: Path, days: int, size: int, effort: float = 1.0
) -> pubsub.Plan:
    inbox, placed, saved = (str(folder / name) for name in ("inbox", "placed", "plan"))
    everyone = pubsub.workloads.hot_spots(spark, size + days * size // 20)
    brokers, first = pubsub.workloads.brokers(spark, 12), everyone.where(f"id < {size}")
    pubsub.assign_subscribers(first, brokers, **OPTIONS, effort=effort).save(saved)

    for day in range(days):
        start = size + day * size // 20
        everyone.where(everyone.id.between(start, start + size // 20 - 1)).write.parquet(
            inbox, "append"
        )

        # A query keeps the plan that it started with, so each new plan gets a new start.
        plan = pubsub.load(spark, saved)
        stream = plan.place(spark.readStream.schema(everyone.schema).parquet(inbox))
        writer = stream.writeStream.option("checkpointLocation", str(folder / "progress"))
        writer.trigger(availableNow=True).start(placed).awaitTermination()

        arrivals = spark.read.parquet(placed)
        arrivals.groupBy("status").count().show()
        revised = pubsub.assign_subscribers(
            first.unionByName(arrivals.select(first.columns)),
            brokers,
            **OPTIONS,
            current=connected(plan, arrivals),
            max_moves=size // 100,
            effort=effort,
        )
        revised.changes.groupBy("reason").count().show()
        revised.save(saved, overwrite=True)
        plan.unpersist()
    return revised


def connected(plan: pubsub.AssignmentPlan, arrivals: DataFrame) -> DataFrame:
    """Where everyone is now: as planned, or else as placed since."""
    planned = plan.assignments.select("id", "broker")
    return planned.union(arrivals.join(planned, "id", "left_anti").select("id", "broker"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=3)
    parser.add_argument("--subscribers", type=int, default=2_000)
    given = parser.parse_args()
    session = SparkSession.builder.config("spark.sql.shuffle.partitions", 4).getOrCreate()
    with tempfile.TemporaryDirectory() as scratch:
        print(run(session, Path(scratch), given.days, given.subscribers))
