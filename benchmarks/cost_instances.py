"""Methods on stored instances: a folder for each, of Parquet tables and an `instance.json`.

That file has `params`, the planner's options.
"""

import argparse
import json
from pathlib import Path

from harness import header, row, session

import pubsub_spark as pubsub


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=Path, required=True, metavar="DIR")
    parser.add_argument("--methods", nargs="+", default=["auto", "packing"])
    options = parser.parse_args()
    header("Instance", "Method", "Cost", "Lower bound", "Seconds")
    for path in sorted(options.instances.glob("*/instance.json")):
        params = json.loads(path.read_text())["params"]
        tables = {p.stem: session().read.parquet(str(p)) for p in path.parent.glob("*.parquet")}
        for method in options.methods:
            plan = pubsub.build_cost_overlay(**tables, **params, method=method, progress=False)
            found = plan.summary
            row(path.parent.name, method, found.cost, found.lower_bound or "", found.seconds)


if __name__ == "__main__":
    main()
