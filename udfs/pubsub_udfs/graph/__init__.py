"""Kernels for graphs."""
