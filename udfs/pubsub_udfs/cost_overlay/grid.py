"""The grid whose cells are sub-channels."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from pubsub_udfs.arrays import Floats
from pubsub_udfs.cost_overlay.model import sums


def cuts(points: Floats, weight: Floats, most: int) -> list[Floats]:
    """For each attribute, the values at which a new slot starts: with `most` cells at most."""
    axes = [np.unique(values, return_inverse=True) for values in points.T]
    counts, weight = (
        _slot_counts([len(values) for values, _ in axes], most),
        weight + (not weight.any()),
    )
    return [
        _quantiles(values, sums(at, weight, len(values)), count)
        for (values, at), count in zip(axes, counts, strict=True)
    ]


def slot_udf(starts: Floats) -> Callable[[pd.Series], pd.Series]:
    def slot(values: pd.Series) -> pd.Series:
        return pd.Series(np.searchsorted(starts, values.to_numpy(), "right").astype(np.int32))

    return slot


def _slot_counts(distinct: list[int], most: int) -> list[int]:
    """As even as can be, with none for values that an attribute does not have."""
    counts = [1] * len(distinct)
    for done, axis in enumerate(np.argsort(distinct, kind="stable")):
        even = int((most // math.prod(counts)) ** (1 / (len(counts) - done)) + 1e-9)
        counts[axis] = max(1, min(distinct[axis], even))
    return counts


def _quantiles(values: Floats, weight: Floats, count: int) -> Floats:
    if len(values) <= count:
        return values[1:]
    slot = (np.cumsum(weight) - weight / 2) * count // weight.sum()
    return values[1:][np.diff(np.minimum(slot, count - 1)) > 0]
