"""Running on Spark: snapshots, bounded transfers to and from the driver, and progress."""
