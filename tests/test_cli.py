import csv
import json
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest

import pubsub_spark as pubsub
from pubsub_spark.cli import files
from pubsub_spark.cli.main import main
from pubsub_spark.cli.sheets import Expected

CLEAN = 'id,lat,seen,location\n007,1.5,2024-01-31,"[1.5, 2]"\nZoë,-2,,[3]\n'
EXPECTED = Expected(frozenset(["id"]), frozenset(["lat", "seen"]), frozenset(["location"]))


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return [
        list(own.values())
        for own in files.read_on_driver(tmp_path / "t.csv", EXPECTED, False).to_pylist()
    ]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace("\n", "\r"), "cp1252"),
        (
            "Fleet, as of May\n\n" + CLEAN.replace("\n", "\n,,,\n\n").replace("id,", " ID ,"),
            "utf-16",
        ),
        ("sep=;\nid;lat;seen;location;\n007;1,5;2024-01-31;[1.5, 2];\nZoë;-2;;[3]", "cp1252"),
    ],
)
def test_csv_as_people_save_it_gives_the_clean_table(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == [
        ["007", "1.5", date(2024, 1, 31), ["1.5", "2"]],
        ["Zoë", "-2", None, ["3"]],
    ]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("id;lat\na;1,5\nb;1.234\n", "'1.234' in 'lat' could be thousands"),
        ("id,lat\na,1,5\n", "line 2 has 3 cells"),
        ('id,lat\n"a,1\n', "line 2"),
        ("id,lat,ID\na,1,b\n", "several columns called 'id'"),
        ("id,seen\na,2024-02-30\n", "column 'seen'.*2024-02-30"),
        ("a,1\n", "no header row"),
        ("", "no header row"),
    ],
)
def test_csv_that_could_be_misread_is_refused(tmp_path, text, says):
    with pytest.raises(pubsub.InputError, match=says):
        read(tmp_path, text)


def test_a_row_that_stops_short_is_pointed_out(tmp_path):
    with pytest.warns(pubsub.PubSubWarning, match=r"stop short of that header \(3\)"):
        assert read(tmp_path, "id,lat\n'+44,\nb\n") == [["+44", None], ["b", None]]


def test_json_lines_have_dates_only_where_csv_has(tmp_path):
    row = {"id": "2024-01-01", "lat": "2024-01-01T00:00:00.250Z", "seen": "2024-01-31"}
    (tmp_path / "t.jsonl").write_text(json.dumps(row))
    [found] = files.read_on_driver(tmp_path / "t.jsonl", EXPECTED, False).to_pylist()
    assert [list(found.values())] == read(tmp_path, f"id,lat,seen\n{','.join(row.values())}")
    assert (found["id"], found["lat"].microsecond) == ("2024-01-01", 250_000)


def run(tmp_path, command, tables, *flags):
    for name, text in tables.items():
        (tmp_path / name).write_text(text)
    given = [word for name in tables for word in ("--" + Path(name).stem, str(tmp_path / name))]
    return main([command, *given, "--effort", "0.05", *flags])


@pytest.mark.parametrize(
    ("command", "tables", "flags", "expected"),
    [
        (
            "assign",
            {
                "subscribers.csv": "Device;lat;lon;lo;hi;kind\na;1;2;0,5;3;x\nb;1;2;7;8;\n",
                "brokers.jsonl": '{"id": 0, "lat": 0, "lon": 0}\n{"id": 1, "lat": 1, "lon": 1}\n',
            },
            "--attributes p:lo:hi kind:category --publisher 0 --columns subscribers.id=device",
            {"bandwidth": 3.5},
        ),
        (
            "route",
            {
                "links.csv": "src,dst,cost\na,b,2\nb,c,3\n",
                "subscriptions.csv": 'id,broker,keywords\n1,c,"x,y"\n',
                "documents.csv": "id,broker,keywords\n1,a,y\n",
            },
            "--max-trees 1",
            {"cost": 5},
        ),
        (
            "overlay",
            {
                "users.csv": "id,location\nann,[0]\nbob,[6]\n",
                "brokers.csv": "id,location\nwest,[1]\neast,[9]\n",
                "publications.csv": "user,channel,rate\nann,news,2\n",
                "subscriptions.csv": "user,channel\nbob,news\n",
            },
            "--core steiner",
            {"cost": 12},
        ),
    ],
)
def test_each_planner_runs_on_files(spark, tmp_path, capsys, command, tables, flags, expected):
    assert run(tmp_path, command, tables, "--json", *flags.split()) == 0
    printed = json.loads(capsys.readouterr().out)
    assert {name: printed[name] for name in expected} == pytest.approx(expected)


def test_out_has_the_plan_a_report_and_csv_with_no_formula(spark, tmp_path, capsys):
    tables, out = {"subscriptions.csv": "node,topic\n=1+1,t\n@b,t\n"}, tmp_path / "out"
    assert run(tmp_path, "topics", tables, "--out", str(out), "--csv") == 0
    with (out / "links.csv").open(encoding="utf-8-sig") as stream:
        assert list(csv.reader(stream)) == [["src", "dst"], ["'=1+1", "'@b"]]
    assert (out / "report.html").is_file()
    assert run(tmp_path, "topics", tables, "--out", str(out)) == 2
    assert "would overwrite" in capsys.readouterr().err
    again = "--current", str(out), "--out", str(out), "--max-moves", "0", "--json"
    assert run(tmp_path, "topics", tables, *again) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["moves"] == 0
    assert "of an earlier plan" in printed.err


def test_out_never_overwrites_an_input(tmp_path, capsys):
    tables = dict.fromkeys(["links.csv", "subscriptions.csv", "documents.csv"], "")
    words = "--out", str(tmp_path), "--csv", "--overwrite"
    assert run(tmp_path, "route", tables, *words) == 2
    assert "would overwrite the input" in capsys.readouterr().err


@pytest.mark.slow
def test_the_demo_compares_three_plans_and_writes_one(spark, tmp_path, capsys):
    assert main(["demo", "--subscribers", "300", "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("synthetic", "nearest broker", "Gr*", "auto"))
    assert pubsub.load(spark, tmp_path).assignments.count() == 300


@pytest.mark.parametrize("words", ["demo --subscribers 0", "topics --subscriptions nowhere.csv"])
def test_a_bad_argument_gets_one_line(capsys, words):
    assert main(words.split()) == 2
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize(
    ("before", "says"),
    [
        ("sys.modules['pyspark'] = None", "needs PySpark"),
        ("os.environ['JAVA_HOME'] = 'none'", "needs Java"),
    ],
)
def test_a_missing_pyspark_or_java_gets_one_line(tmp_path, before, says):
    (tmp_path / "s.csv").write_text("node,topic\na,t\n")
    code = f"import os, sys, pubsub_spark_cli; {before}; sys.exit(pubsub_spark_cli.main())"
    command = [sys.executable, "-c", code, "topics", "--subscriptions", tmp_path / "s.csv"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert says in done.stderr
