"""The `pubsub-spark` script. It is outside the package, which cannot load without PySpark."""

import sys


def main() -> int:
    try:
        from pubsub_spark.cli.main import main as run
    except ModuleNotFoundError as error:
        if error.name != "pyspark":
            raise
        print(error, file=sys.stderr)
        return 2
    return run()
