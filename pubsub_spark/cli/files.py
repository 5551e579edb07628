"""Tables from Parquet, JSON Lines and CSV files, and to CSV."""

import csv
import io
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, NumericType

from pubsub_spark.cli import sheets
from pubsub_spark.cli.sheets import Expected
from pubsub_spark.errors import InputError, some
from pubsub_spark.runtime.transfer import from_arrow

_SHEETS, _LINES = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson", ".json")


def read_on_driver(path: Path, expected: Expected, remote: bool) -> pa.Table | None:
    """None for Parquet that Spark can read itself. It needs no session, so it fails early."""
    try:
        if path.suffix.lower() in _SHEETS:
            return _unambiguous(sheets.parse(_text(path), expected), expected)
        if path.suffix.lower() in _LINES:
            return _unambiguous(_json_lines(_text(path), expected), expected)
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


def _json_lines(text: str, expected: Expected) -> pa.Table:
    if text.lstrip().startswith("["):
        raise ValueError("it is a JSON array, and JSON Lines has one object on each line")
    table = pyarrow.json.read_json(io.BytesIO(text.encode()))
    # Arrow takes some strings for timestamps. They are read as in a CSV file instead.
    guessed = [(own.name, pa.string()) for own in table.schema if pa.types.is_timestamp(own.type)]
    if guessed:
        plain = pyarrow.json.ParseOptions(explicit_schema=pa.schema(guessed))
        again = pyarrow.json.read_json(io.BytesIO(text.encode()), parse_options=plain)
        table = again.select(table.column_names)
    for at, own in enumerate(table.schema):
        if own.type == pa.string() and own.name.strip().casefold() in expected.numbers:
            dated = sheets.values(table[at].to_pandas(), own.name, numeric=True)
            table = table.set_column(at, own.name, dated)
    return table


def _unambiguous(table: pa.Table, expected: Expected) -> pa.Table:
    counts = Counter(name.strip().casefold() for name in table.column_names)
    if twice := [name for name in sorted(frozenset().union(*expected)) if counts[name] > 1]:
        raise ValueError(f"it has several columns called {some(twice)}, letter case aside")
    return table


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
