"""Kernels for topic-connected overlays."""
