"""Vectors and small matrices."""

import numpy as np

from .._graph.arrays import Symbolic, stop_gradient, traced, where
from .._graph.special import by_precision


def cross(a: Symbolic, b: Symbolic) -> Symbolic:
    return traced([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def hat(v: Symbolic) -> Symbolic:
    """The matrix of `cross(v, ...)`."""
    return traced([[0, -v[2], v[1]], [v[2], 0, -v[0]], [-v[1], v[0], 0]])


def all_finite(*values: Symbolic) -> Symbolic:
    return np.isfinite(traced([item for value in values for item in np.ravel(value)])).all()


def rescaled(v: Symbolic) -> Symbolic:
    """`v` times a power of two, such that its squared norm neither overflows nor underflows."""
    squared = stop_gradient(v @ v)
    up = where(squared < by_precision(2.0**-60, 2.0**-500), by_precision(2.0**90, 2.0**700), 1)
    return v * where(squared > by_precision(2.0**60, 2.0**500), by_precision(2.0**-70, 2.0**-600), up)


def unit(v: Symbolic) -> Symbolic:
    """NaN for a zero vector."""
    v = rescaled(v)
    return v * (1 / np.sqrt(v @ v))


def is_zero(v: Symbolic) -> Symbolic:
    return (v == 0).all()


def normalize(v: Symbolic) -> Symbolic:
    return where(is_zero(v), 0, unit(v))


def determinant(m: Symbolic) -> Symbolic:
    if len(m) == 1:
        return m[0, 0]
    minors = [m[1:, [c for c in range(len(m)) if c != column]] for column in range(len(m))]
    return traced(sum((-1) ** column * (m[0, column] * determinant(minor)) for column, minor in enumerate(minors)))


def solve(m: Symbolic, right: Symbolic) -> Symbolic:
    """Elimination with row pivoting. Cofactors would square the condition number, and overflow sooner."""
    size = len(m)
    rows = list(np.concatenate([m, right], axis=1))
    pivots = []
    for k in range(size):
        for other in range(k + 1, size):
            swap = abs(rows[other][k]) > abs(rows[k][k])
            rows[k], rows[other] = where(swap, rows[other], rows[k]), where(swap, rows[k], rows[other])
        pivots.append(1 / rows[k][k])
        for other in range(k + 1, size):
            rows[other] = rows[other] - (rows[other][k] * pivots[k]) * rows[k]
    solution: dict[int, Symbolic] = {}
    for k in reversed(range(size)):
        solution[k] = (rows[k][size:] - sum(rows[k][j] * x for j, x in solution.items())) * pivots[k]
    return np.stack([solution[k] for k in range(size)])
