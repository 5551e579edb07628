"""The three ways in which a function is compiled."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from pubsub_udfs.link_only import PIPELINE

Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime a function cannot allocate, and so pays for no reference counting,
# which would otherwise dominate a search that passes tuples of arrays between small functions.
_INTERNAL = {
    "_nrt": False,
    "pipeline_class": PIPELINE,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
}


def kernel(function: Function) -> Function:
    """Compile an entry point: callable from Python, free of the GIL, and cached on disk."""
    options = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    # Numba notices edits to the entry point's own file only. Naming the cache file after all
    # of our sources keeps a stale callee from surviving in it.
    function.__qualname__ += f"_{_source_digest()}"
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # nowhere to write the cache, as on a read-only installation
        return cast(Function, numba.njit(**options)(function))


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. It may not allocate."""
    return cast(Function, numba.njit(**_INTERNAL)(function))


def inlined(function: Function) -> Function:
    """Compile a small `helper` that is copied into each caller."""
    return cast(Function, numba.njit(forceinline=True, **_INTERNAL)(function))


@intrinsic
def _short_loop(typing_context: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        return context.get_dummy_value()

    return numba.types.none(), emit


# Call this in the body of a loop of a few turns. It does nothing, but LLVM will not vectorise
# around it, which for such a loop would only multiply the code and the time to compile it.
short_loop: Any = _short_loop


# A helper is compiled anew for each constant or narrow integer that it is given, unless that
# passes through this.
wide: Any = np.int64


@functools.cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for source in _sources(resources.files("pubsub_udfs")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:8]


def _sources(folder: Traversable) -> Iterator[Traversable]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry)
