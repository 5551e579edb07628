"""Frames to and from Parquet, with any column names and types, through Spark alone."""

import contextlib
import re
import shutil
from collections import Counter
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, MapType, NullType, StringType, StructType

from pubsub_spark.errors import InputError

_MOMENT = "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"
_EXACT = {"timestampFormat": f"{_MOMENT}XXX", "timestampNTZFormat": _MOMENT}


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
    kept = (
        F.to_json(F.array(name), _EXACT).alias(name) if _hollow(own.dataType) else name
        for name, own in zip(names, frame.schema, strict=True)
        if own.dataType != NullType()
    )
    frame.toDF(*names).select(*kept).write.mode("overwrite").parquet(path)


def read(spark: SparkSession, path: str, schema: StructType) -> DataFrame:
    stored, columns = StructType(), []
    for name, kind in zip(
        stored_names(schema.names), (own.dataType for own in schema), strict=True
    ):
        if kind == NullType():
            columns.append(F.lit(None))
        elif _hollow(kind):
            stored.add(name, StringType())
            columns.append(F.from_json(name, ArrayType(kind), _EXACT)[0])
        else:
            stored.add(name, kind)
            columns.append(F.col(name))
    return spark.read.schema(stored).parquet(path).select(*columns).toDF(*schema.names)


def _hollow(kind: DataType) -> bool:
    """Whether it has a struct with no fields, like JSON's `{}`, which Parquet cannot hold."""
    if isinstance(kind, StructType):
        return not kind.fields or any(_hollow(own.dataType) for own in kind)
    if isinstance(kind, MapType):
        return _hollow(kind.valueType)
    return isinstance(kind, ArrayType) and _hollow(kind.elementType)


def probe(spark: SparkSession, path: str, fault: str) -> None:
    """Refuse a path that cannot be written. It is left with an empty table."""
    try:
        _blank(spark, path)
    except Exception as error:  # each file system and each kind of session has its own
        raise InputError(
            f"{fault}. Name a directory that the driver and every executor can write."
        ) from error


def delete(spark: SparkSession, path: str) -> None:
    """It never fails, so as not to hide an error that is being cleaned up after."""
    local = Path(path.removeprefix("file:"))
    if local.is_dir():
        shutil.rmtree(local, ignore_errors=True)
        return
    # The DataFrame API cannot delete, but it can overwrite with nothing.
    with contextlib.suppress(Exception):
        _blank(spark, path)


def _blank(spark: SparkSession, path: str) -> None:
    spark.range(0, numPartitions=1).write.mode("overwrite").parquet(path)
