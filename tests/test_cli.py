import pandas as pd

from pubsub_spark.cli.main import main


def test_the_demo_compares_three_plans_and_writes_one(spark, tmp_path, capsys):
    assert main(["demo", "--subscribers", "300", "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("synthetic", "nearest broker", "Gr*", "auto"))
    assert len(pd.read_parquet(tmp_path / "assignments")) == 300
    assert pd.read_parquet(tmp_path / "loads").subscribers.sum() == 300

    assert main(["demo", "--out", str(tmp_path)]) == 2
    assert "would overwrite" in capsys.readouterr().err


def test_a_bad_argument_gets_one_line(capsys):
    assert main(["demo", "--subscribers", "0"]) == 2
    assert capsys.readouterr().err.count("\n") == 1
