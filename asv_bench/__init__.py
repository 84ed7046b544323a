"""Benchmarks: the asv suite, and the side-by-side comparison of `make compare`."""
