"""A long-lived session is left as it was found, even one that refuses to cache."""

import gc
import time

import pytest

import pubsub_spark as pubsub
from pubsub_spark.runtime.progress import Progress
from tests.operating import plans


def stored_blocks(spark):
    """Spark frees a checkpoint when the JVM collects the last reference to it."""
    gc.collect()
    spark.sparkContext._jvm.System.gc()
    return {info.id() for info in spark.sparkContext._jsc.sc().getRDDStorageInfo()}


@pytest.fixture
def unchanged(spark, pytestconfig):
    if pytestconfig.getoption("session") == "connect":
        pytest.skip("a Connect client cannot see Spark's storage")
    settings, before = spark.sql("set").collect(), stored_blocks(spark)
    yield
    deadline = time.monotonic() + 60
    while (left := stored_blocks(spark) - before) and time.monotonic() < deadline:
        time.sleep(0.5)
    assert not left
    assert spark.sql("set").collect() == settings


@pytest.mark.slow
@pytest.mark.usefixtures("unchanged")
def test_nothing_stays_after_fifty_plans_are_released():
    kinds = [*plans.KINDS.values(), *[plans.routing] * 46]
    kept = [make(effort=0) for make in kinds]
    for plan in kept:
        plan.unpersist()
    assert all(plan.summary.violations == {} for plan in kept)


@pytest.mark.usefixtures("unchanged")
@pytest.mark.parametrize("error", [KeyboardInterrupt, pubsub.InputError])
def test_nothing_stays_after_a_failure_or_an_interrupt(monkeypatch, error):
    def stop(_, phase, *figures):
        if phase == "scoring":
            raise error

    monkeypatch.setattr(Progress, "update", stop)
    with pytest.raises(error):
        plans.assignment(effort=0)


@pytest.mark.slow
@pytest.mark.usefixtures("distributed")
@pytest.mark.parametrize("kind", plans.KINDS)
def test_scratch_is_enough_where_caching_is_refused(spark, monkeypatch, tmp_path, kind):
    def refuse(*_, **__):
        raise RuntimeError("not supported on serverless")

    for name in ("cache", "persist", "localCheckpoint", "checkpoint"):
        monkeypatch.setattr(type(spark.range(0)), name, refuse, raising=False)
    options = {"scratch": tmp_path / "scratch", "effort": 0}
    current = pubsub.load(spark, plans.SAVED / "format-1" / kind, scratch=options["scratch"])
    plan = plans.KINDS[kind](current=current, **options)
    current.unpersist()
    plan.save(tmp_path / "plan")
    assert plan.summary.violations == {}
    plan.unpersist()
    assert not list(options["scratch"].iterdir())
