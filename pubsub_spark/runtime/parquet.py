"""Frames to and from Parquet, with any column names and types, through Spark alone."""

import contextlib
import re
import shutil
from collections import Counter
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import NullType, StructField, StructType


def stored_names(names: list[str]) -> list[str]:
    """Their own where they are plain and distinct, and else `_` and their position."""
    counts = Counter(name.lower() for name in names)
    return [
        name
        if re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) and counts[name.lower()] == 1
        else f"_{i}"
        for i, name in enumerate(names)
    ]


def write(frame: DataFrame, path: str) -> None:
    """Columns of nulls alone are left out, since Parquet has no type for them."""
    names = stored_names(frame.columns)
    kept = [n for n, own in zip(names, frame.schema, strict=True) if own.dataType != NullType()]
    frame.toDF(*names).select(*kept).write.mode("overwrite").parquet(path)


def read(spark: SparkSession, path: str, schema: StructType) -> DataFrame:
    fields = [
        StructField(name, own.dataType)
        for name, own in zip(stored_names(schema.names), schema, strict=True)
    ]
    stored = StructType([own for own in fields if own.dataType != NullType()])
    columns = (F.lit(None) if own.dataType == NullType() else F.col(own.name) for own in fields)
    return spark.read.schema(stored).parquet(path).select(*columns).toDF(*schema.names)


def delete(spark: SparkSession, path: str) -> None:
    """It never fails, so as not to hide an error that is being cleaned up after."""
    local = Path(path.removeprefix("file:"))
    if local.is_dir():
        shutil.rmtree(local, ignore_errors=True)
        return
    # The DataFrame API cannot delete, but it can overwrite with nothing.
    with contextlib.suppress(Exception):
        spark.range(0, numPartitions=1).write.mode("overwrite").parquet(path)
