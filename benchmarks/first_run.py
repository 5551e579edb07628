"""How long the first plan takes to compile its kernels, from an empty cache."""

import argparse
import os
import statistics
import tempfile


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache  # before Numba is imported
        from harness import header, on_disk, row, session, timed
        from numba.core import event

        import pubsub_spark as pubsub

        subscribers = on_disk(pubsub.workloads.clustered(session(), 1000))
        brokers = on_disk(pubsub.workloads.brokers(session()))

        def plan() -> None:
            pubsub.assign_subscribers(subscribers, brokers, attributes=["a1", "a2"])

        compiling: list[float] = []
        with event.install_timer("numba:compile", compiling.append):
            first = timed(plan)[1]
        header("First plan, seconds", "Of which compiling", "Median of the next nine")
        row(first, sum(compiling), statistics.median(timed(plan)[1] for _ in range(9)))


if __name__ == "__main__":
    main()
