"""The Spark that the tests share: in this process, or behind a Connect server of its own."""

import os
import shlex
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

from tests import live

_JARS = Path(__file__).parents[1].glob(f"build/graphframes/spark{pyspark.__version__[0]}/*.jar")
_SMALL = {
    "spark.master": "local[2]",
    "spark.jars": ",".join(map(str, _JARS)),
    "spark.driver.memory": "3g",
    "spark.sql.shuffle.partitions": "2",
    "spark.default.parallelism": "2",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
}
# On tiny tables, compiling a query and planning it again take longer than running it.
INTERPRETED = {
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
}


def _flags(config):
    return [word for item in (_SMALL | config).items() for word in ("--conf", "=".join(item))]


@contextmanager
def classic(config):
    os.environ["PYSPARK_SUBMIT_ARGS"] = shlex.join([*_flags(config), "pyspark-shell"])
    session = SparkSession.builder.getOrCreate()
    del os.environ["PYSPARK_SUBMIT_ARGS"]  # jobs that tests start have their own settings
    yield session
    session.stop()


@contextmanager
def connect(config):
    host, port = live.HOST, live.free_ports(["connect"])["connect"]
    binding = {"address": host, "port": str(port)}
    config = config | {f"spark.connect.grpc.binding.{name}": own for name, own in binding.items()}
    submit = Path(pyspark.__file__).with_name("bin") / "spark-submit"
    main = ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    home = {"SPARK_HOME": str(submit.parents[1])}
    with subprocess.Popen([submit, *_flags(config), *main], env=os.environ | home) as server:
        try:
            while not _listens(host, port):
                assert server.poll() is None, "the Connect server did not start"
                time.sleep(0.2)
            os.environ["SPARK_REMOTE"] = f"sc://{host}:{port}"  # where the notebooks find it too
            session = SparkSession.builder.getOrCreate()
            yield session
            session.stop()
        finally:
            server.terminate()


def _listens(*address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0
