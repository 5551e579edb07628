"""Opening a saved plan."""

import os
from collections.abc import Iterator
from typing import Any

from pyspark.sql import SparkSession

from pubsub_spark.errors import InputError
from pubsub_spark.plans import storage
from pubsub_spark.plans.plan import Plan
from pubsub_spark.runtime.run import Run


def load(
    spark: SparkSession,
    path: str | os.PathLike[str],
    *,
    scratch: str | os.PathLike[str] | None = None,
) -> Plan:
    """Open the plan that `plan.save` last wrote there. It does all that a fresh one does.

    Its tables are copied, so later saves do not disturb it. A session that cannot checkpoint and
    has no `scratch` reads large ones in place, where they last until the second save from now.

    Raises:
        InputError: There is no plan there, it is damaged, or a newer release wrote it.
    """
    if not hasattr(spark, "read"):
        raise InputError(f"load takes a SparkSession and then a path, not {spark!r} first.")
    with Run(spark, progress=False, scratch=scratch) as run:
        stored = storage.load(path, run.workspace)
        kinds = {own.problem: own for own in _kinds(Plan) if hasattr(own, "problem")}
        try:
            kind: type[Plan] = kinds[stored.problem]
            summary = kind.summary_type(**stored.summary)
        except (KeyError, TypeError) as error:
            raise storage.damaged(path, repr(error)) from error
        return kind(summary, dict(stored.tables), run.workspace.hand_over_all(), stored.options)


def _kinds(base: Any) -> Iterator[type[Plan]]:
    for kind in base.__subclasses__():
        yield from _kinds(kind)
        yield kind
