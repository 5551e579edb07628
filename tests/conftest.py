import os
import sys

import pytest
from hypothesis import settings

from pubsub_spark.assignment import problem

os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
settings.register_profile("quick", deadline=None, derandomize=True, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def spark(spark_session):
    spark_session.sparkContext.setLogLevel("ERROR")
    return spark_session


@pytest.fixture
def distributed(monkeypatch):
    """Send even a small table down the path of a large one."""
    monkeypatch.setattr(problem, "DRIVER_ROWS", 10)
    monkeypatch.setattr(problem, "BLOCK_ROWS", 150)
    monkeypatch.setattr("pubsub_spark.assignment.auto._SAMPLE_PER_LEAF", 1)
    monkeypatch.setattr("pubsub_spark.assignment.traffic.DRIVER_EVENTS", 100)
