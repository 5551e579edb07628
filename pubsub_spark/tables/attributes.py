"""Event attributes, and the pairs of columns that bound them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from pubsub_spark.errors import InputError, LimitError, some
from pubsub_spark.tables.table import Table

AttributeSpec: TypeAlias = Sequence[str] | Mapping[str, tuple[str, str]]
MAX_ATTRIBUTES = 8

NUMBER, DATE, TIMESTAMP, LOCAL_TIMESTAMP = "double", "date", "timestamp", "timestamp_ntz"
_TEMPORAL: dict[type, str] = {
    T.DateType: DATE,
    T.TimestampType: TIMESTAMP,
    T.TimestampNTZType: LOCAL_TIMESTAMP,
}


@dataclass(frozen=True)
class Bound:
    """One side of a range. It is null where the range is open."""

    value: Column  # in the user's type, save that text is parsed
    type: T.DataType
    number: Column  # as a double: days or seconds since 1970, for dates and timestamps


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: str
    low: Bound
    high: Bound


def bound_columns(spec: AttributeSpec) -> dict[str, tuple[str, str]]:
    """The two columns that hold each attribute's range."""
    if isinstance(spec, str):
        spec = [spec]
    if not isinstance(spec, Mapping | Sequence) or not all(isinstance(n, str) for n in spec):
        raise InputError(f"attributes must be a list of names, such as ['price']; not {spec!r}.")
    if not spec:
        raise InputError("attributes is empty. Name at least one, such as ['price'].")
    if len(spec) > MAX_ATTRIBUTES:
        raise LimitError(f"There are {len(spec)} attributes; the limit is {MAX_ATTRIBUTES}.")
    if len({name.strip().casefold() for name in spec}) < len(spec):
        raise InputError(f"attributes repeats a name: {some(spec, shown=MAX_ATTRIBUTES)}.")
    if not isinstance(spec, Mapping):
        return {name: (f"{name}_min", f"{name}_max") for name in spec}
    for name, pair in spec.items():
        if not (isinstance(pair, tuple | list) and [type(part) for part in pair] == [str, str]):
            raise InputError(
                f"attributes: {name!r} needs the names of its lower and upper bound, "
                f"such as ('lo', 'hi'); not {pair!r}."
            )
    return dict(spec)


def read_attribute(table: Table, name: str, low: str, high: str, kind: str = "") -> Attribute:
    """Read a range from two columns, as the given kind or else as their own."""
    kinds = {_kind(table, c) for c in (low, high) if not isinstance(table.type(c), T.NullType)}
    if not kind and len(kinds) > 1:
        raise table.wrong_type(high, f"the same kind of value as {table.title(low)}")
    kind = kind or next(iter(kinds), NUMBER)
    (lower, lower_type), (upper, upper_type) = _value(table, low, kind), _value(table, high, kind)
    table.require(
        lower <= upper,
        f"{table.title(low)} above {table.title(high)}",
        "Swap or correct those bounds.",
        F.concat_ws(" > ", lower.cast("string"), upper.cast("string")),
    )
    return Attribute(name, kind, _bound(lower, lower_type), _bound(upper, upper_type))


def read_point(table: Table, name: str, kind: str) -> Column:
    """An event's value of one attribute, on the scale of `Bound.number`."""
    number = _bound(*_value(table, name, kind)).number
    fault = f"a null, NaN or infinite {table.title(name)}"
    table.require(number.isNotNull(), fault, "Every event needs a value of each attribute.")
    return number


def _kind(table: Table, column: str) -> str:
    found = table.type(column)
    if isinstance(found, T.NumericType | T.StringType | T.NullType):
        return NUMBER
    if type(found) not in _TEMPORAL:
        raise table.wrong_type(column, "numbers, dates or timestamps")
    return _TEMPORAL[type(found)]


def _value(table: Table, column: str, kind: str) -> tuple[Column, T.DataType]:
    found = table.type(column)
    untyped = isinstance(found, T.StringType | T.NullType)
    if not untyped and (_kind(table, column) == NUMBER) != (kind == NUMBER):
        raise table.wrong_type(column, "numbers" if kind == NUMBER else f"{kind}s")
    if kind != NUMBER:
        temporal = next(cls for cls, name in _TEMPORAL.items() if name == kind)
        return table.parsed(column, kind, f"a {kind}"), temporal()
    if untyped:
        return table.number(column), T.DoubleType()
    raw = table.raw(column)
    return (F.when(~F.isnan(raw), raw) if _floating(found) else raw), found


def _floating(kind: T.DataType) -> bool:
    return isinstance(kind, T.FloatType | T.DoubleType)


def _bound(value: Column, kind: T.DataType) -> Bound:
    if _floating(kind):
        value = F.when(F.abs(value) < float("inf"), value)
    if isinstance(kind, T.DateType):
        number = F.unix_date(value)
    elif isinstance(kind, T.TimestampType):
        number = F.unix_micros(value) / 1e6
    elif isinstance(kind, T.TimestampNTZType):
        # By its fields, since a cast would pass through the session's time zone.
        minutes = F.unix_date(value.cast("date")).cast("long") * 1440 + F.hour(value) * 60
        seconds = F.date_part(F.lit("SECOND"), value).cast("double")
        number = (minutes + F.minute(value)) * 60 + seconds
    else:
        number = value
    return Bound(value, kind, number.cast("double"))
