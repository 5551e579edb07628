"""A Numba pipeline for functions that run only inside other compiled functions.

Numba optimises each function together with all that it calls, and emits machine code for it,
although a caller then links the source in and does both again. Leaving that to the outermost
caller halves the time to compile a deep search. This leans on Numba's internals, so versions
that it was not tested with get the ordinary pipeline.
"""

from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_NEWEST_TESTED = (0, 68)


class _Unloaded:
    """Stands for the code generator, which has no code from the library to attach data to."""

    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def set_env(self, name: str, environment: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)


class _Library(JITCodeLibrary):
    @property
    def codegen(self) -> _Unloaded:
        return _Unloaded(self._codegen)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _LinkOnly(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


PIPELINE = _LinkOnly if numba.version_info.short <= _NEWEST_TESTED else Compiler
