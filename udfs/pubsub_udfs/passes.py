"""The UDF bodies that run a function over stored blocks."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from pubsub_udfs.packing import pack, unpack

Batches = Iterator[pa.RecordBatch]
_BATCH_ROWS = 65_536


def builder(function: Callable[..., Any]) -> Callable[[pd.DataFrame], pd.DataFrame]:
    def build(rows: pd.DataFrame) -> pd.DataFrame:
        number = int(rows["number"].iloc[0])
        block, report = function(number, rows)
        return pd.DataFrame({"number": [number], "block": [pack(block)], "report": [pack(report)]})

    return build


def survey(function: Callable[..., Any], kind: type, batches: Batches) -> Batches:
    for batch in batches:
        for number, block in zip(batch["number"], _blocks(batch, kind), strict=True):
            yield _stored(number.as_py(), None, pack(function(block)))


def update(function: Callable[..., Any], kind: type, batches: Batches) -> Batches:
    for batch in batches:
        for number, block in zip(batch["number"], _blocks(batch, kind), strict=True):
            changed, report = function(block)
            yield _stored(number.as_py(), pack(changed), pack(report))


def rows(function: Callable[..., Any] | None, kind: type, batches: Batches) -> Batches:
    for batch in batches:
        for block in _blocks(batch, kind):
            columns = block if function is None else function(block)
            yield from pa.table(columns._asdict()).to_batches(_BATCH_ROWS)


def _blocks(batch: pa.RecordBatch, kind: type) -> Iterator[Any]:
    for packed in batch["block"]:
        yield unpack(kind, packed.as_py())


def _stored(number: int, block: bytes | None, report: bytes) -> pa.RecordBatch:
    columns = [pa.array([number]), pa.array([block], pa.binary()), pa.array([report], pa.binary())]
    return pa.RecordBatch.from_arrays(columns, ["number", "block", "report"])
