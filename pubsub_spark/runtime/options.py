"""Checks on the options that users pass."""

import math
from collections.abc import Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import TypeVar

from pubsub_spark.errors import InputError

Choice = TypeVar("Choice")


def number(name: str, value: object, *, least: float, infinite: bool = False) -> float:
    if isinstance(value, Real | Decimal) and not isinstance(value, bool):
        result = float(value)
        if result >= least and (infinite or math.isfinite(result)):
            return result
    raise InputError(f"{name} must be a number of at least {least:g}, not {value!r}.")


def whole_number(name: str, value: object, *, least: int | None = None) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    if least is not None and int(value) < least:
        raise InputError(f"{name} must be at least {least}, not {value!r}.")
    return int(value)


def choice(name: str, value: object, choices: Mapping[str, Choice]) -> Choice:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; not {value!r}.")
    return choices[value]
