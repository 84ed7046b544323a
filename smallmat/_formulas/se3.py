"""Rigid transforms. A pose's last row is never read.

The exponential and the logarithm are those of Solà, Deray and Atchuthan, "A micro Lie theory" (2018).
"""

from math import factorial

import numpy as np

from .._core.records import Pose, Twist
from .._graph.arrays import Symbolic, traced, where
from .._graph.special import series
from . import so3
from .linear import cross

# The series of (1 - (x/2) cot(x/2)) / x^2 in x^2, from the Bernoulli numbers.
_BERNOULLI = (1 / 6, 1 / 30, 1 / 42, 1 / 30, 5 / 66, 691 / 2730, 7 / 6, 3617 / 510, 43867 / 798, 174611 / 330,
              854513 / 138)  # fmt: skip
_LOG_SERIES = [b / factorial(2 * k + 2) for k, b in enumerate(_BERNOULLI)]


def split(T: Symbolic) -> tuple[Symbolic, Symbolic]:
    return T[:3, :3], T[:3, 3]


def join(R: Symbolic, t: Symbolic) -> Symbolic:
    return traced([*([*row, x] for row, x in zip(R, t)), [0, 0, 0, 1]])


def is_rotation(x: Symbolic) -> bool:
    return bool(x.shape == (3, 3))


def apply(T: Symbolic, point: Symbolic) -> Symbolic:
    R, t = split(T)
    return R @ point + t


def compose(a: Symbolic, b: Symbolic) -> Symbolic:
    """The product of two poses, or of two rotations."""
    return a @ b if is_rotation(a) else join(a[:3, :3] @ b[:3, :3], apply(a, b[:3, 3]))


def invert(T: Symbolic) -> Symbolic:
    R, t = split(T)
    return join(R.T, -(R.T @ t))


def between(a: Symbolic, b: Symbolic) -> Symbolic:
    (Ra, ta), (Rb, tb) = split(a), split(b)
    return join(Ra.T @ Rb, Ra.T @ (tb - ta))


def _translation(v: Symbolic, w: Symbolic) -> Symbolic:
    """Where the twist (v, w) takes the origin."""
    squared = w @ w
    cosine, sine_ratio = so3.half_angle(squared)
    near = series(squared, [(-1) ** k / factorial(2 * k + 3) for k in range(9)], 5)
    third = where(squared < 1, near, (1 - 2 * sine_ratio * cosine) * (1 / squared))  # (x - sin x) / x^3
    swept = cross(w, v)
    return v + (2 * sine_ratio * sine_ratio) * swept + third * cross(w, swept)


def _velocity(t: Symbolic, w: Symbolic, half_cotangent: Symbolic) -> Symbolic:
    """The inverse of `_translation`."""
    squared, swept = w @ w, cross(w, t)
    second = where(squared < 1, series(squared, _LOG_SERIES, 6), (1 - half_cotangent) / squared)
    return t - 0.5 * swept + second * cross(w, swept)


def exp(twist: Twist) -> Pose:
    return join(so3.exp(twist[3:]), _translation(twist[:3], twist[3:]))


def log(T: Pose) -> Twist:
    R, t = split(T)
    w, half_cotangent = so3.log_quaternion(so3.scaled_quaternion(R))
    return np.concatenate([_velocity(t, w, half_cotangent), w])


def interpolate(a: Symbolic, b: Symbolic, s: Symbolic, screw: bool) -> Symbolic:
    """It works on quaternions and in the world's axes, which keeps the backward pass within a GPU's registers."""
    (Ra, ta), (Rb, tb) = split(a), split(b)
    start = so3.scaled_quaternion(Ra)
    w, half_cotangent = so3.log_quaternion(so3.multiply(so3.scaled_quaternion(Rb), so3.conjugate(start)))
    R = so3.from_moderate_quaternion(so3.multiply(so3.exp_quaternion(s * w), start))
    return join(R, ta + (_translation(s * _velocity(tb - ta, w, half_cotangent), s * w) if screw else s * (tb - ta)))
