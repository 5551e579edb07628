"""Each kind of plan's panels, as one figure."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import pandas as pd

from pubsub_spark.errors import PubSubError
from pubsub_spark.plans.plan import Plan

try:
    from matplotlib.figure import Figure
except ModuleNotFoundError as error:
    raise PubSubError("Pictures need Matplotlib, which is the [report] extra.") from error

from pubsub_spark.report import assignment, cost_overlay, networks
from pubsub_spark.report.drawing import BLUE, RED, Panel, label

_PANELS: dict[str, Callable[[Any], list[Panel]]] = {
    "subscriber assignment": assignment.panels,
    "topic overlay": networks.topic_panels,
    "routing trees": networks.routing_panels,
    "cost overlay": cost_overlay.panels,
}
_BESIDE_TITLE: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderpad": 0}


class Picture(Figure):
    """It shows in a notebook without pyplot, whose state is the user's."""

    def png(self) -> bytes:
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(buffer, format="png", dpi=130)
        return buffer.getvalue()

    _repr_png_ = png


def panels(plan: Plan) -> list[Panel]:
    return _PANELS[plan.problem](plan)


def of_plan(plan: Plan) -> Picture:
    return drawn(panels(plan))


def drawn(given: list[Panel]) -> Picture:
    columns, rows = min(2, len(given)), (len(given) + 1) // 2
    figure = Picture(figsize=(6 * columns, 4 * rows), layout="constrained")
    for number, panel in enumerate(given):
        axes = figure.add_subplot(rows, columns, number + 1)
        axes.set_title(panel.title, loc="left", fontweight="bold", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        panel.draw(axes)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(**_BESIDE_TITLE, ncols=2, frameon=False, fontsize="small")
    return figure


def of_comparison(table: pd.DataFrame, first: Plan) -> Picture:
    def draw(axes: Any) -> None:
        colours = [RED if count else BLUE for count in table["violations"]]
        bars = axes.barh(range(len(table)), table[first.objective], color=colours)
        axes.set_yticks(range(len(table)), list(map(label, table.index)), parse_math=False)
        notes = map(_note, table["saving"].fillna(0), table["violations"])
        axes.bar_label(bars, list(notes), padding=4)
        axes.margins(x=0.3)
        axes.invert_yaxis()
        axes.set_xlabel(first.unit)

    return drawn([Panel(first._goal.capitalize(), draw)])


def _note(saving: float, violations: int) -> str:
    return ", ".join([f"{-saving:+.0%}"] * bool(saving) + ["breaks limits"] * bool(violations))
