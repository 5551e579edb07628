"""Proven lower bounds on bandwidth."""
