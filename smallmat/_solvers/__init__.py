"""Solvers, which call kernels in a loop until they have an answer."""
