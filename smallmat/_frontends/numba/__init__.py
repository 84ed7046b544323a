"""Calls inside a user's `@numba.njit`."""
