"""Overlays of least cost: a broker for each user, and routes between brokers."""
