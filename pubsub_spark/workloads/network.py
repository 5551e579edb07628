"""A synthetic Internet of three continents, embedded in five dimensions, and brokers on it."""

import math

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DoubleType, StringType
from scipy.spatial.distance import cdist

from pubsub_spark.runtime import options
from pubsub_spark.runtime.transfer import from_rows
from pubsub_spark.workloads import draws
from pubsub_udfs.arrays import Floats, Ints

# Asia, North America and Europe, in milliseconds, with the paper's shares of subscribers.
_CONTINENTS = np.array([[0.0, 0, 0, 0, 0], [150, 0, 0, 0, 0], [100, 130, 0, 0, 0]])
_SHARES = np.array([4, 1, 4]) / 9
_SPREAD = 14.0
_SITES = 484
PUBLISHER = "publisher"


def sites(seed: int) -> tuple[Ints, Floats]:
    """Each site's continent and coordinates."""
    continent = np.searchsorted(np.cumsum(_SHARES), (np.arange(_SITES) + 0.5) / _SITES)
    offsets = draws.generator(seed, "sites").normal(0, _SPREAD, (_SITES, _CONTINENTS.shape[1]))
    return continent, np.round(_CONTINENTS[continent] + offsets, 2)


def site_columns(seed: int) -> dict[str, np.ndarray]:
    continent, places = sites(seed)
    return {"continent": continent} | {f"at{i}": column for i, column in enumerate(places.T)}


def at_any_site(frame: DataFrame, seed: int) -> DataFrame:
    return draws.pick(frame, seed, "site", np.ones(_SITES), site_columns(seed))


def location() -> Column:
    return F.array(*[f"at{i}" for i in range(_CONTINENTS.shape[1])]).alias("location")


def brokers(
    spark: SparkSession, count: int = 100, *, fan_out: int | None = None, seed: int = 0
) -> DataFrame:
    """`id`, `parent`, `location`: a publisher in Europe, and brokers spread like subscribers.

    Args:
        count: Brokers, not counting the publisher.
        fan_out: The most children of any node. The tree follows the network, so it need not be
            balanced. By default every broker is attached to the publisher.
    """
    count = options.whole_number("count", count, least=1)
    fan_out = count if fan_out is None else options.whole_number("fan_out", fan_out, least=1)
    rng, (_, places) = draws.generator(seed, "brokers"), sites(seed)
    at = (np.arange(count) + rng.random(count)) * (_SITES / count)
    places = np.round(places[at.astype(int)] + rng.normal(0, 1, (count, places.shape[1])), 2)
    root = _CONTINENTS[-1]
    parent = _grow_tree(places, root, fan_out)
    names = [f"b{i + 1}" for i in range(count)] + [PUBLISHER]
    rows = [(names[i], names[parent[i]], places[i].tolist()) for i in range(count)]
    return from_rows(
        spark,
        [(PUBLISHER, None, root.tolist()), *rows],
        id=StringType(),
        parent=StringType(),
        location=ArrayType(DoubleType()),
    )


def _grow_tree(places: Floats, root: Floats, fan_out: int) -> Ints:
    """Split the brokers under a node into nearby groups, each headed by its closest member."""
    parent = np.full(len(places), -1)
    pending = [(-1, root, np.arange(len(places)))]
    while pending:
        node, place, members = pending.pop()
        groups = len(members)
        if groups > fan_out:
            groups = min(fan_out, math.ceil(groups / (fan_out + 1)))
        for group in _bisect(places, members, groups):
            head = group[cdist([place], places[group]).argmin()]
            parent[head] = node
            if len(group) > 1:
                pending.append((head, places[head], group[group != head]))
    return parent


def _bisect(places: Floats, members: Ints, groups: int) -> list[Ints]:
    if groups == 1:
        return [members]
    order = members[
        np.argsort(places[members, places[members].var(axis=0).argmax()], kind="stable")
    ]
    half = groups // 2
    cut = len(members) * half // groups
    return _bisect(places, order[:cut], half) + _bisect(places, order[cut:], groups - half)
