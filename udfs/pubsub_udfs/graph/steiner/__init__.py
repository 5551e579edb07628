"""Steiner trees: the cheapest links that join some terminals."""
