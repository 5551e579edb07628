"""A NamedTuple of arrays as bytes, in NumPy's own file format and without pickles."""

import io
from typing import Any, TypeVar

import numpy as np

Record = TypeVar("Record")


def pack(record: Any) -> bytes:
    buffer = io.BytesIO()
    for field in record:
        np.save(buffer, field, allow_pickle=False)
    return buffer.getvalue()


def unpack(kind: type[Record], packed: bytes) -> Record:
    buffer = io.BytesIO(packed)
    fields = [np.load(buffer) for _ in kind._fields]  # type: ignore[attr-defined]
    return kind(*(field.item() if field.ndim == 0 else field for field in fields))
