"""Simulated annealing on the true cost."""
