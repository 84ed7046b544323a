"""Vectors and small matrices."""

import numpy as np

from .._graph.arrays import Symbolic, stop_gradient, traced, where, with_derivative
from .._graph.matrices import product
from .._graph.special import by_precision


def cross(a: Symbolic, b: Symbolic) -> Symbolic:
    return traced([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def hat(v: Symbolic) -> Symbolic:
    """The matrix of `cross(v, ...)`."""
    return traced([[0, -v[2], v[1]], [v[2], 0, -v[0]], [-v[1], v[0], 0]])


def vee(m: Symbolic) -> Symbolic:
    """The inverse of `hat`, from the antisymmetric part."""
    return m[(2, 0, 1), (1, 2, 0)] * 0.5 - m[(1, 2, 0), (2, 0, 1)] * 0.5


def mirrored(m: Symbolic) -> Symbolic:
    """The symmetric matrix with this lower triangle."""
    return where(np.tri(len(m), dtype=bool), m, m.T)


def congruence(J: Symbolic, C: Symbolic) -> Symbolic:
    """J C J', exactly symmetric, from the symmetric part of C."""
    C = mirrored(where(np.eye(len(C), dtype=bool), C, C * 0.5 + C.T * 0.5))
    return mirrored(product(product(J, C), J.T))


def adjugate(m: Symbolic) -> Symbolic:
    """Of a symmetric 3x3."""
    return mirrored(np.stack([cross(m[1], m[2]), cross(m[2], m[0]), cross(m[0], m[1])]))


def pairwise_sum(terms: Symbolic) -> Symbolic:
    """Its additions run side by side, where those of `sum` wait for each other."""
    half = len(terms) // 2
    return pairwise_sum(terms[:half]) + pairwise_sum(terms[half:]) if half else terms[0]


def all_finite(*values: Symbolic) -> Symbolic:
    return np.isfinite(traced([item for value in values for item in np.ravel(value)])).all()


def _rescaling(v: Symbolic) -> Symbolic:
    squared = stop_gradient(v @ v)
    up = where(squared < by_precision(2.0**-60, 2.0**-500), by_precision(2.0**90, 2.0**700), 1)
    return where(squared > by_precision(2.0**60, 2.0**500), by_precision(2.0**-70, 2.0**-600), up)


def rescaled(v: Symbolic) -> Symbolic:
    """`v` times a power of two, such that its squared norm neither overflows nor underflows."""
    return v * _rescaling(v)


def length(v: Symbolic) -> Symbolic:
    """The norm of a vector of any size, with derivative 0 at zero."""
    value = np.sqrt(rescaled(v) @ rescaled(v)) / _rescaling(v)
    return with_derivative(v, [value], lambda v, _, moved: [normalize(v) @ moved])[0]


def unit(v: Symbolic) -> Symbolic:
    """NaN for a zero vector."""
    v = rescaled(v)
    return v * (1 / np.sqrt(v @ v))


def is_zero(v: Symbolic) -> Symbolic:
    return (v == 0).all()


def normalize(v: Symbolic) -> Symbolic:
    return where(is_zero(v), 0, unit(v))


def determinant(m: Symbolic) -> Symbolic:
    """By cofactors, which is cheap, and accurate only far from singular matrices."""
    if len(m) == 1:
        return m[0, 0]
    minors = [m[1:, [c for c in range(len(m)) if c != column]] for column in range(len(m))]
    return traced(sum((-1) ** column * (m[0, column] * determinant(minor)) for column, minor in enumerate(minors)))
