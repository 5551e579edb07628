"""A progress bar for people who are watching, and the note about first-run compilation."""

import logging
import sys
import warnings
from typing import Any

from numba.core import event
from tqdm import TqdmWarning

_log = logging.getLogger("pubsub_spark")


class Progress:
    """`show=None` draws the bar in terminals and notebooks only."""

    def __init__(self, show: bool | None) -> None:
        self._bar = _open_bar() if show or (show is None and _watched()) else None
        self._notice = _CompileNotice(silent=show is False)
        event.register("numba:compile", self._notice)

    def update(self, phase: str, done: float, cost: float | None = None) -> None:
        """`done` is the fraction of the whole run; the bar never moves back."""
        if self._bar is None or self._bar.disable:  # as by TQDM_DISABLE
            return
        self._bar.set_description_str(phase, refresh=not self._bar.desc.startswith(phase))
        if cost is not None:
            self._bar.set_postfix_str(f"cost {cost:.5g}", refresh=False)
        self._bar.update(max(0.0, done - self._bar.n))

    def close(self) -> None:
        event.unregister("numba:compile", self._notice)
        if self._bar is not None:
            self._bar.close()


def _open_bar() -> Any:
    with warnings.catch_warnings():
        # Without notebook widgets tqdm warns, and then draws a text bar that serves as well.
        warnings.simplefilter("ignore", TqdmWarning)
        from tqdm.auto import tqdm
    layout = "{desc:<12} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    return tqdm(total=1.0, bar_format=layout, leave=False, miniters=0)


def _watched() -> bool:
    ipython = sys.modules.get("IPython")
    in_notebook = ipython is not None and ipython.get_ipython() is not None
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())


class _CompileNotice(event.Listener):
    told = False

    def __init__(self, silent: bool) -> None:
        self._silent = silent

    def on_start(self, happening: Any) -> None:
        ours = happening.data["dispatcher"].py_func.__module__.startswith("pubsub_udfs")
        if ours and not self._silent and not _CompileNotice.told:
            _CompileNotice.told = True
            _log.warning(
                "pubsub-spark is compiling its kernels. That takes about half a minute, "
                "on the first run only."
            )

    def on_end(self, happening: Any) -> None:
        pass
