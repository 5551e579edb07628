"""Assignment with several interests each, a category, zones, hard limits and prices."""

import argparse
from functools import partial

from harness import header, on_disk, peak_gigabytes, row, session, timed

import pubsub_spark as pubsub

ATTRIBUTES = {"symbol": "category", "price": "range"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subscribers", type=int, default=1_000_000)
    parser.add_argument("--brokers", type=int, default=100)
    parser.add_argument("--symbols", type=int, default=5_000)
    parser.add_argument("--methods", nargs="+", default=["auto", "nearest", "greedy"])
    options = parser.parse_args()

    generate = partial(pubsub.workloads.watchlists, session())
    drawn = generate(options.subscribers, options.brokers, options.symbols)
    tables = {name: on_disk(frame) for name, frame in drawn._asdict().items()}
    assign = partial(pubsub.assign_subscribers, attributes=ATTRIBUTES, progress=False)
    for method in options.methods:  # compiles
        assign(**generate(500, 9, 50)._asdict(), method=method, effort=0.01)
    header("Method", "Seconds", "Cost", "Bound", "Load factor", "Violations", "Driver, GB")
    for method in options.methods:
        plan, seconds = timed(partial(assign, **tables, method=method))
        found = plan.summary
        figures = found.cost, found.lower_bound or "", found.load_factor, found.violations or ""
        row(method, seconds, *figures, peak_gigabytes())


if __name__ == "__main__":
    main()
