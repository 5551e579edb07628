import pytest
from pyspark.sql import functions as F

import pubsub_spark as pubsub
from pubsub_spark.runtime import parquet, snapshots
from pubsub_spark.runtime.run import Run
from tests import cases

pytestmark = pytest.mark.usefixtures("spark")


def plan_for(subscribers, **options):
    options = {"attributes": ["x"], "effort": 0.01, "load_factor": 3} | options
    return pubsub.assign_subscribers(subscribers, cases.brokers(cases.FLAT), **options)


def test_a_plan_outlives_its_input(spark, tmp_path):
    spark.createDataFrame(cases.subscribers(30)).write.parquet(path := str(tmp_path / "in"))
    plan = plan_for(spark.read.parquet(path).withColumn("noise", F.expr("uuid()")))
    before = sorted(plan.assignments.collect())
    spark.range(1).write.mode("overwrite").parquet(path)
    assert sorted(plan.assignments.collect()) == before


@pytest.mark.usefixtures("distributed")
def test_scratch_holds_one_table_until_the_plan_is_released(tmp_path):
    plan = plan_for(cases.subscribers(200), scratch=tmp_path)
    assert plan.assignments.count() == 200
    assert len(list(tmp_path.iterdir())) == 1
    plan.unpersist()
    assert not list(tmp_path.iterdir())
    with pytest.raises(pubsub.PubSubError, match="released"):
        plan.assignments.count()


def test_a_failure_leaves_nothing_in_scratch(tmp_path):
    with pytest.raises(pubsub.InputError):
        plan_for(cases.subscribers(9).assign(id=1), scratch=tmp_path)
    assert not list(tmp_path.iterdir())


def test_without_checkpoints_a_large_table_asks_for_scratch(monkeypatch):
    monkeypatch.setattr(snapshots.Workspace, "_can_checkpoint", False)
    monkeypatch.setattr(snapshots, "DRIVER_SNAPSHOT_ROWS", 20)
    assert plan_for(cases.subscribers(20)).assignments.count() == 20
    with pytest.raises(pubsub.LimitError, match="Pass scratch="):
        plan_for(cases.subscribers(21))


@pytest.mark.parametrize(("progress", "shown"), [(True, True), (None, False)])
def test_progress_is_silent_in_batch_jobs_unless_asked_for(capsys, progress, shown):
    plan_for(cases.subscribers(9), progress=progress)
    assert ("searching" in capsys.readouterr().err) == shown


def test_a_search_short_of_time_skips_to_its_last_stages(spark, monkeypatch):
    clock = []
    monkeypatch.setattr(Run, "seconds", property(lambda _: len(clock)))
    run = Run(spark, seed=0, effort=1, time_limit=6, progress=False, scratch=None)
    for stage in run.stages(100):
        clock.append(stage)
    assert clock == [0, 1, 2, 97, 98, 99]
    assert run.stopped_early


def test_parquet_keeps_empty_structs_and_refuses_a_file_for_a_directory(spark, tmp_path):
    deep = "array(struct(struct() as a, timestamp'2024-01-31 01:02:03.456789' as b, id))"
    frame = spark.range(2).selectExpr("if(id = 0, struct(), null)", deep, "null")
    parquet.write(frame, str(tmp_path / "t"))
    assert set(map(str, parquet.read(spark, str(tmp_path / "t"), frame.schema).collect())) == set(
        map(str, frame.collect())
    )
    (tmp_path / "file").write_text("mine")
    with pytest.raises(pubsub.InputError, match="cannot save to"):
        plan_for(cases.subscribers(9)).save(tmp_path / "file")
    assert (tmp_path / "file").read_text() == "mine"
