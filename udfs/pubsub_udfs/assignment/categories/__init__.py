"""Attributes whose values have no order, so that a filter holds a set of them."""
