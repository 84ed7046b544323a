"""What takes a function: fusing, differentiating, summing, warming, and calling it inside Numba."""
