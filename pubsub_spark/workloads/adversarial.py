"""The case from the supplement to Yu, Agarwal and Yang on which their greedy algorithm fails."""

import itertools

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, LongType, StringType

from pubsub_spark.errors import InputError
from pubsub_spark.runtime.transfer import from_rows
from pubsub_spark.workloads import draws
from pubsub_spark.workloads.network import PUBLISHER

# The brokers that can reach each interest's subscribers, and the order in which those arrive.
_REACHED_BY = ("12", "12", "13", "12", "12", "23", "12", "12", "13", "123", "123", "123")
_ARRIVALS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 11, 10, 9)


def counterexample(spark: SparkSession, count: int = 1_200) -> dict[str, DataFrame]:
    """`subscribers`, `brokers` and `latencies`, to plan on `x` and `y` with `load_factor=1`.

    Twelve unit squares lie on a diagonal, 100, 1,000 and 10 apart in turn. Each of three brokers
    must take four, and so cover two with one rectangle. The optimum, 369, pairs near ones;
    `greedy` is left with far ones, and costs 3,702,969.
    """
    rows = draws.rows(spark, "count", count)
    if not count or count % len(_ARRIVALS):
        raise InputError(f"count must be a positive multiple of 12, not {count}.")
    starts = [0, *itertools.accumulate(10 ** (i % 3 + 1) for i in range(1, 12))]
    interests = from_rows(
        spark,
        [(turn, f"near {_REACHED_BY[i]}", float(starts[i])) for turn, i in enumerate(_ARRIVALS)],
        turn=LongType(),
        site=StringType(),
        start=DoubleType(),
    )
    turn = F.floor(F.col("id") / (count // len(_ARRIVALS)))
    subscribers = rows.withColumn("turn", turn).join(F.broadcast(interests), "turn")
    bounds = [
        (F.col("start") + width).alias(f"{a}_{end}")
        for a in "xy"
        for end, width in (("min", 0), ("max", 1))
    ]
    brokers = [(PUBLISHER, None, PUBLISHER), *((f"b{b}", PUBLISHER, f"b{b}") for b in "123")]
    hops = [(PUBLISHER, f"b{b}", 1.0) for b in "123"]
    hops += [(f"b{b}", f"near {near}", 1.0) for near in sorted(set(_REACHED_BY)) for b in near]
    text = StringType()
    return {
        "subscribers": subscribers.select("id", "site", *bounds),
        "brokers": from_rows(spark, brokers, id=text, parent=text, site=text),
        "latencies": from_rows(spark, hops, src=text, dst=text, latency=DoubleType()),
    }
