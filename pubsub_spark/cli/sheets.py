"""CSV as people save it. All cells stay text, but for arrays and dates where those are expected."""

import csv
import io
import itertools
import json
import re
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from pubsub_spark.errors import some, warn

_DELIMITERS, _MOST_TITLE_ROWS = ",;\t|", 50
_DECIMAL_COMMA = r"[-+]?(?:\d*|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][-+]?\d+)?"
_THOUSANDS_DOT = r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+"
_DEFUSED = re.compile(r"^'(?=\s*[-=+@]|[\t\r])")  # by `files.write_csv`
_MOMENT = r"\d{4}-\d\d-\d\d(?:[T ].+)?"


class Expected(NamedTuple):
    """A table's column names, in lower case."""

    texts: frozenset[str]
    numbers: frozenset[str]  # or dates
    arrays: frozenset[str]


def parse(text: str, expected: Expected) -> pa.Table:
    """Raises ValueError, saying why."""
    delimiter, above = _header(text, expected)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        names, *rows = _rows(reader, above)
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from error
    frame = pd.DataFrame(rows, columns=range(len(names)), dtype=object)
    frame = frame.where(frame.notna() & (frame != ""), None)
    plain = [name.casefold() for name in names]
    numbers = [at for at, name in enumerate(plain) if name in expected.numbers]
    if delimiter != ",":
        _with_decimal_points(frame, numbers, names)
    columns = [
        _arrays(frame[at], names[at])
        if name in expected.arrays
        else values(frame[at], names[at], at in numbers)
        for at, name in enumerate(plain)
    ]
    return pa.table(columns, names=[name or f"column_{at + 1}" for at, name in enumerate(names)])


def _header(text: str, expected: Expected) -> tuple[str, int]:
    """The delimiter and row that give most of the expected names."""
    known, head, found = frozenset().union(*expected), text[:100_000], []
    for delimiter in _DELIMITERS:
        rows = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=True)
        for at, row in enumerate(itertools.islice(rows, _MOST_TITLE_ROWS)):
            found.append((len(known & {cell.strip().casefold() for cell in row}), -at, delimiter))
    hits, at, delimiter = max(found, key=lambda own: own[:2], default=(0, 0, ","))
    if not hits:
        raise ValueError(f"it has no header row with a column such as {', '.join(sorted(known))}")
    return delimiter, -at


def _rows(reader: "csv._reader", above: int) -> list[list[str]]:  # type: ignore[name-defined]
    """From the header on, without blank rows and empty cells at the end."""
    rows: list[list[str]] = []
    short = []
    for row in itertools.islice(reader, above, None):
        cells = [_DEFUSED.sub("", cell.strip()) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if rows and len(cells) > len(rows[0]):
            raise ValueError(
                f"line {reader.line_num} has {len(cells)} cells, and the header {len(rows[0])}. "
                "Quote any value that has the delimiter in it."
            )
        if cells and rows and len(row) < len(rows[0]):
            short.append(reader.line_num)
        if cells:
            rows.append(cells + [""] * (len(rows[0]) - len(cells)) if rows else cells)
    if short:
        warn(
            f"Some lines under {some(rows[0])} stop short of that header ({some(short)}). "
            "Their last cells are read as empty, and an empty bound is open."
        )
    return rows


def _with_decimal_points(frame: pd.DataFrame, columns: list[int], names: list[str]) -> None:
    commas = {at: _matching(frame[at], _DECIMAL_COMMA) for at in columns}
    for at in columns * any(own.any() for own in commas.values()):
        if len(unsure := frame[at][_matching(frame[at], _THOUSANDS_DOT)]):
            raise ValueError(
                f"it has decimal commas, so {unsure.iloc[0]!r} in {names[at]!r} could be "
                "thousands. Save numbers without a thousands separator."
            )
        own = frame[at][commas[at]]
        frame.loc[commas[at], at] = [cell.replace(".", "").replace(",", ".") for cell in own]


def _matching(cells: pd.Series, pattern: str) -> pd.Series:
    match = re.compile(pattern).fullmatch
    return pd.Series([bool(cell and match(cell)) for cell in cells], cells.index, bool)


def values(cells: pd.Series, name: str, numeric: bool) -> pa.Array:
    """Text; or where numbers are expected and the first is a date, dates or timestamps."""
    texts, given = pa.array(cells, pa.string()), cells.dropna()
    if numeric and not len(given):
        return pa.nulls(len(cells))
    if not numeric or not re.fullmatch(_MOMENT, given.iloc[0]):
        return texts
    zoned = re.search(r"(Z|[-+]\d\d:?\d\d)$", given.iloc[0][10:])
    daily = given.str.len().max() == len("2024-01-31")
    try:
        return texts.cast(pa.date32() if daily else pa.timestamp("us", "UTC" if zoned else None))
    except pa.ArrowInvalid as error:
        raise ValueError(f"column {name!r}: {error}") from error


def _arrays(cells: pd.Series, name: str) -> pa.Array:
    """If the cells are written like `[1, 2]`. Otherwise the column means something else."""
    given = cells.dropna()
    if not len(given) or not given.iloc[0].startswith("["):
        return pa.array(cells, pa.string())
    try:
        lists = [cell and list(map(str, json.loads(cell))) for cell in cells]
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name!r} has a cell that is not a JSON array like [1.5, 2]") from error
    return pa.array(lists, pa.list_(pa.string()))
