"""Methods on stored instances: a folder for each, with a `subscriptions.parquet`."""

import argparse
from pathlib import Path

from harness import header, row, session

import pubsub_spark as pubsub


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=Path, required=True, metavar="DIR")
    parser.add_argument("--methods", nargs="+", default=["auto", "greedy"])
    options = parser.parse_args()
    header("Instance", "Method", "Largest degree", "Lower bound", "Mean degree", "Seconds")
    for path in sorted(options.instances.glob("*/subscriptions.parquet")):
        table = session().read.parquet(str(path))
        for method in options.methods:
            found = pubsub.build_topic_overlay(table, method=method, progress=False).summary
            figures = found.max_degree, found.lower_bound or "", found.mean_degree, found.seconds
            row(path.parent.name, method, *figures)


if __name__ == "__main__":
    main()
