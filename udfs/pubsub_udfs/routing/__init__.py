"""Kernels for content-aware routing trees."""
