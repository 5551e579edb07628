"""Moving small tables between Spark and the driver. A collect has a limit, or a known size."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import DataType, StructField, StructType

from pubsub_spark.errors import LimitError


def stacked(frames: Iterable[DataFrame]) -> DataFrame:
    """One or more frames as one, by the position of their columns."""
    return reduce(lambda so_far, frame: so_far.union(frame), frames)


def row_count(frame: DataFrame) -> int:
    """On Spark 3.5, Connect gives a NumPy integer, which neither Spark nor JSON takes."""
    return int(frame.count())


def collect_rows(frame: DataFrame, limit: int, what: str) -> list[Row]:
    # One partition makes it one job, where a limit alone would scan in growing batches.
    rows = frame.coalesce(1).limit(limit + 1).collect()
    refuse_past(len(rows), limit, what)
    return rows


def collect_numbers(frame: DataFrame, limit: int, what: str) -> pd.DataFrame:
    """For numeric columns without nulls, which pandas holds exactly."""
    table = frame.limit(limit + 1).toPandas()
    refuse_past(len(table), limit, what)
    return table


def collect_arrow(frame: DataFrame, limit: int, what: str) -> pa.Table:
    """For columns of any type. Strings and decimals stay as they are."""
    table = to_arrow(frame.limit(limit + 1))
    refuse_past(len(table), limit, what)
    return table.combine_chunks()


def to_arrow(frame: DataFrame) -> pa.Table:
    """For a frame that is known to be small."""
    if reads_arrow(frame.sparkSession):
        return frame.toArrow()
    return _as_arrow(frame.collect(), frame.schema)


def _as_arrow(rows: Sequence[Sequence[Any]], schema: StructType) -> pa.Table:
    fields = to_arrow_schema(schema)
    columns = [pa.array([row[i] for row in rows], field.type) for i, field in enumerate(fields)]
    return pa.table(columns, schema=fields)


def refuse_past(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise LimitError(f"{what}: more than {limit:,} rows, which is the limit.")


def reads_arrow(spark: SparkSession) -> bool:
    """Whether Arrow tables convert to and from frames, as they do from Spark 4."""
    return hasattr(type(spark.range(0)), "toArrow")


def from_arrow(spark: SparkSession, table: pa.Table) -> DataFrame:
    if reads_arrow(spark):
        # Spark Connect will not take the schema from an empty table.
        return spark.createDataFrame(table, None if len(table) else from_arrow_schema(table.schema))
    rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    return spark.createDataFrame(rows, from_arrow_schema(table.schema))


def from_rows(spark: SparkSession, rows: Sequence[Sequence[Any]], **types: DataType) -> DataFrame:
    schema = StructType([StructField(name, kind) for name, kind in types.items()])
    if not reads_arrow(spark):
        return spark.createDataFrame(rows, schema)
    # Arrow makes a local relation, which later actions read without starting Python workers.
    return spark.createDataFrame(_as_arrow(rows, schema), schema)
