"""Tables from Parquet, JSON Lines and CSV files, and to CSV."""

import csv
import io
from pathlib import Path

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, NumericType

from pubsub_spark.cli import sheets
from pubsub_spark.cli.sheets import Expected
from pubsub_spark.errors import InputError
from pubsub_spark.runtime.transfer import from_arrow

_SHEETS, _LINES = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson", ".json")


def read_on_driver(path: Path, expected: Expected, remote: bool) -> pa.Table | None:
    """None for Parquet that Spark can read itself. It needs no session, so it fails early."""
    try:
        if path.suffix.lower() in _SHEETS:
            return sheets.parse(_text(path), expected)
        if path.suffix.lower() in _LINES:
            return pyarrow.json.read_json(io.BytesIO(_text(path).encode()))
        if path.is_file() and path.suffix.lower() not in (".parquet", ".pq"):
            raise ValueError("it is not named .parquet, .csv or .jsonl")
        dataset = pyarrow.parquet.ParquetDataset(path)
        if not dataset.files:
            raise ValueError("it has no Parquet file")
        return dataset.read() if remote else None
    except FileNotFoundError:
        raise InputError(f"There is no file {str(path)!r}.") from None
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {str(path)!r}: {str(error).splitlines()[0]}") from error


def on_spark(spark: SparkSession, path: Path, table: pa.Table | None) -> DataFrame:
    return spark.read.parquet(str(path.resolve())) if table is None else from_arrow(spark, table)


def _text(path: Path) -> str:
    raw = path.read_bytes()
    if raw[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return raw.decode("utf-16")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252")


def write_csv(frame: DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a quote before it."""
    numbered = frame.toDF(*(f"_{i}" for i in range(len(frame.columns))))
    cells = numbered.select(*(_cell(own.name, own.dataType) for own in numbered.schema))
    with path.open("w", newline="", encoding="utf-8-sig") as stream:
        writer = csv.writer(stream)
        writer.writerow(map(_defused, frame.columns))
        numeric = [isinstance(own.dataType, NumericType) for own in frame.schema]
        for row in cells.toLocalIterator():
            writer.writerow(
                own if number or own is None else _defused(own)
                for own, number in zip(row, numeric, strict=True)
            )


def _cell(name: str, kind: DataType) -> Column:
    return F.to_json(name) if isinstance(kind, ArrayType) else F.col(name).cast("string")


def _defused(text: str) -> str:
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") or text[:1] in ("\t", "\r") else text
