"""The exact weight of the events that pass each broker's filter."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from pubsub_udfs.arrays import Floats, Ints
from pubsub_udfs.assignment import boxes
from pubsub_udfs.assignment.filters import holding_slot
from pubsub_udfs.compiled import kernel


def passing_weight(first_slot: Ints, rects: Floats, events: Floats) -> Floats:
    """`events` has a column for each attribute, then the weight."""
    points, out = events[:, :-1], np.zeros(len(first_slot) - 1)
    _passing(first_slot, rects, boxes.from_bounds(points, points), events[:, -1].copy(), out)
    return out


def total_udf(
    function: Callable[[Floats], Floats], size: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    total = np.zeros(size)
    for batch in batches:
        total += function(np.column_stack([column.to_numpy() for column in batch.columns]))
    yield pa.RecordBatch.from_pydict({"position": np.arange(size), "weight": total})


@kernel
def _passing(first_slot: Ints, rects: Floats, points: Floats, weights: Floats, out: Floats) -> None:
    for broker in range(len(out)):
        for i in range(len(points)):
            if holding_slot(rects, points[i], first_slot[broker], first_slot[broker + 1]) >= 0:
                out[broker] += weights[i]
