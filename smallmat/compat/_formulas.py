"""Where the peers' maths is not smallmat's: they normalise less, and choose other signs. Quaternions are xyzw here.

Each of `so3.quaternion_rows` is a multiple of the quaternion, so a peer's sign comes from the row that it picks.
"""

import functools

import numpy as np

from .._formulas import so3
from .._formulas.linear import cross, hat, is_zero
from .._graph.arrays import Symbolic, norm, where


def xyzw(q: Symbolic) -> Symbolic:
    return q[[1, 2, 3, 0]]


def wxyz(q: Symbolic) -> Symbolic:
    return q[[3, 0, 1, 2]]


def over_norm(v: Symbolic, least: Symbolic | float) -> Symbolic:
    """The vector over its norm, or over `least` if that is larger, as in torch's `normalize`."""
    return v * (1 / where(norm(v) < least, least, norm(v)))


def gram_schmidt(a: Symbolic, b: Symbolic, least: Symbolic | float) -> Symbolic:
    first = over_norm(a, least)
    second = over_norm(b - first * (first @ b), least)
    return np.stack([first, second, cross(first, second)])


def sandwich(q: Symbolic) -> Symbolic:
    """The matrix that takes v to q v q*: the rotation, times the squared norm."""
    v, w = q[:3], q[3]
    return (w * w - v @ v) * np.eye(3) + np.outer(2 * v, v) + hat(2 * v * w)


def signed_log(q: Symbolic) -> Symbolic:
    """The rotation vector, with an angle up to 2 pi. A whole turn has no axis, and gives zero."""
    return where(is_zero(q[:3]) & (q[3] <= 0), 0, so3.log_signed_quaternion(q))


def euler_quaternion(angles: Symbolic, seq: str) -> Symbolic:
    """Its sign is continuous in the angles. Lower case turns about fixed axes."""
    axes = np.eye(3)[["xyz".index(axis) for axis in seq.lower()]]
    turns = [np.append(np.sin(x / 2) * axis, np.cos(x / 2)) for axis, x in zip(axes, angles)]
    return functools.reduce(so3.multiply, turns[::-1] if seq.islower() else turns)


def inverse_sine(x: Symbolic, most: Symbolic | float = 1) -> Symbolic:
    """The arc sine of `x` clamped from above, with derivative 0 there."""
    return where(x >= most, np.arcsin(most), np.arcsin(x))


def inverse_cosine(x: Symbolic) -> Symbolic:
    """The arc cosine of `x` clamped to the domain, with derivative 0 at its ends."""
    return where(x >= 1, 0, where(x <= -1, np.pi, np.arccos(x)))
