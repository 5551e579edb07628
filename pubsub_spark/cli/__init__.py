"""The `pubsub-spark` command."""
