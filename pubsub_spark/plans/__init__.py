"""What the plans of every problem share."""
