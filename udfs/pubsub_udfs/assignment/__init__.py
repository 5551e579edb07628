"""Kernels and UDF bodies for subscriber assignment."""
