"""Pictures and pages. Only `summary` works without the [report] extra."""
