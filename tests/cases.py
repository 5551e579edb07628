"""Small seeded inputs."""

import numpy as np
import pandas as pd

from tests import naive


def subscribers(count, names="xy", seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"id": range(count), "location": rng.uniform(0, 100, (count, 2)).tolist()})
    cluster = rng.integers(5, size=count)
    for name in names:
        low = rng.uniform(0, 80, 5)[cluster] + rng.uniform(0, 10, count)
        table[f"{name}_min"], table[f"{name}_max"] = low, low + rng.uniform(1, 5, count)
    return table


def brokers(parents, seed=0):
    """Broker i + 1 hangs on `parents[i]`; b0 publishes."""
    places = np.random.default_rng(seed).uniform(0, 100, (len(parents), 2)).tolist()
    return pd.DataFrame(
        {
            "id": [f"b{i}" for i in range(len(parents) + 1)],
            "parent": [None, *(f"b{parent}" for parent in parents)],
            "location": [[-150.0, 50.0], *places],
        }
    )


def network(table, allowed=None):
    pairs = [] if allowed is None else zip(allowed["zone"], allowed["broker"], strict=True)
    return naive.Network(table.to_dict("records"), pairs)


def pairs(plan):
    return sorted(map(tuple, plan.assignments.select("id", "broker").collect()))


FLAT = [0] * 6
UNBALANCED = [0, 0, 0, 1, 1, 2, 4, 4]
