"""The rotation nearest to a matrix."""

from collections.abc import Sequence

import numpy as np

from .._graph.arrays import Symbolic, stop_gradient, traced, where
from .._graph.graph import iterate
from .._graph.special import epsilon
from .linear import determinant, normalize, solve
from .so3 import _best_row, _outer_product, conjugate, from_moderate_quaternion, from_parts, multiply

_UPPER = np.triu_indices(4)


def _symmetric(upper: Sequence[object] | Symbolic) -> Symbolic:
    matrix = traced(np.zeros((4, 4)))
    matrix[_UPPER] = matrix[_UPPER[::-1]] = upper
    return matrix


def _square(*upper: Symbolic) -> tuple[Symbolic, Symbolic]:
    squared = _symmetric(upper) @ _symmetric(upper)
    trace = np.trace(squared)
    return squared[_UPPER] * (1 / trace), ~(trace < 1 - np.sqrt(epsilon()))


def nearest(m: Symbolic) -> Symbolic:
    """The best quaternion is the top eigenvector of a 4x4 matrix, which repeated squaring finds.

    Newton steps with a fixed Hessian then polish it. Each makes one more order of derivative right.
    """
    m = normalize(m.ravel()).reshape(3, 3) * 3**0.5
    start = _outer_product(m * where(determinant(m) < 0, 0.5, 1))  # keeps the top eigenvalue the largest in size
    q = _best_row(_symmetric(iterate(_square, _square(*start[_UPPER])[0], limit=40)))
    q = stop_gradient(q * (1 / np.sqrt(q @ q)))
    left = stop_gradient(from_parts(q[:3], q[3]).T @ m)
    curvature = 2 * np.trace(left) * np.eye(3) - (left + left.T)
    inverse = where(determinant(curvature) > 512 * epsilon(), solve(curvature, np.eye(3)), 0)  # else it is not unique
    for _ in range(3):
        slope = multiply(conjugate(q), _outer_product(m) @ q)[:3]
        q = multiply(q, np.append(inverse @ slope, 1))
    return from_moderate_quaternion(q)
