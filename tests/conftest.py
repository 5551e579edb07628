"""`--session` picks the kind of Spark that the tests share."""

import os
import shlex
import sys
from pathlib import Path

import pyspark
import pytest
from hypothesis import settings
from pyspark.sql import SparkSession

from pubsub_spark.assignment import reading
from pubsub_spark.graph import frames

os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
# The JVM's quick compiler alone: tests are short, and its thorough one would take a core.
os.environ.setdefault("SPARK_SUBMIT_OPTS", "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m")
_JARS = Path(__file__).parents[1].glob(f"build/graphframes/spark{pyspark.__version__[0]}/*.jar")
if jars := ",".join(map(str, _JARS)):
    os.environ.setdefault("PYSPARK_SUBMIT_ARGS", f"--jars {shlex.quote(jars)} pyspark-shell")
settings.register_profile("quick", deadline=None, derandomize=True, max_examples=60, database=None)
settings.load_profile("quick")

_CONFIG = {
    "spark.driver.memory": "3g",
    "spark.sql.shuffle.partitions": "2",
    "spark.default.parallelism": "2",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
}


def pytest_addoption(parser):
    parser.addoption("--session", choices=["classic", "connect"], default="classic")
    parser.addoption("--ansi", choices=["true", "false"], default="true")


@pytest.fixture(scope="session")
def spark(pytestconfig):
    builder = SparkSession.builder.config(map=_CONFIG)
    builder = builder.config("spark.sql.ansi.enabled", pytestconfig.getoption("ansi"))
    connect = pytestconfig.getoption("session") == "connect"
    session = (builder.remote if connect else builder.master)("local[2]").getOrCreate()
    yield session
    session.stop()


@pytest.fixture
def distributed(monkeypatch):
    """Send even a small table down the path of a large one."""
    monkeypatch.setattr(reading, "DRIVER_ROWS", 10)
    monkeypatch.setattr(reading, "BLOCK_ROWS", 150)
    monkeypatch.setattr("pubsub_spark.assignment.by_range._SAMPLE_PER_LEAF", 1)
    monkeypatch.setattr("pubsub_spark.assignment.traffic.DRIVER_EVENTS", 100)


@pytest.fixture(scope="session")
def graphframes(spark):
    if os.environ.get("REQUIRE_GRAPHFRAMES"):
        frames.require(spark)
    elif not frames.available(spark):
        pytest.skip("no GraphFrames jar; `make jars` gets it, with Gradle")
