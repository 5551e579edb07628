"""Kernels for overlays of least cost, whose users both publish and subscribe."""
