"""Rigid transforms. A pose's last row is never read."""

from math import factorial
from typing import Any

import numpy as np

from .._graph.arrays import traced, where
from .._graph.special import series
from . import so3
from .linear import cross

# The series of (1 - (x/2) cot(x/2)) / x^2 in x^2, from the Bernoulli numbers.
_BERNOULLI = (
    1 / 6,
    1 / 30,
    1 / 42,
    1 / 30,
    5 / 66,
    691 / 2730,
    7 / 6,
    3617 / 510,
    43867 / 798,
    174611 / 330,
    854513 / 138,
)
_LOG_SERIES = [b / factorial(2 * k + 2) for k, b in enumerate(_BERNOULLI)]


def split(T: Any) -> tuple[Any, Any]:
    return T[:3, :3], T[:3, 3]


def join(R: Any, t: Any) -> Any:
    return traced([*([*row, x] for row, x in zip(R, t)), [0, 0, 0, 1]])


def is_rotation(x: Any) -> bool:
    return bool(x.shape == (3, 3))


def apply(T: Any, point: Any) -> Any:
    R, t = split(T)
    return R @ point + t


def compose(a: Any, b: Any) -> Any:
    """Poses, or rotations."""
    return a @ b if is_rotation(a) else join(a[:3, :3] @ b[:3, :3], apply(a, b[:3, 3]))


def invert(T: Any) -> Any:
    R, t = split(T)
    return join(R.T, -(R.T @ t))


def between(a: Any, b: Any) -> Any:
    (Ra, ta), (Rb, tb) = split(a), split(b)
    return join(Ra.T @ Rb, Ra.T @ (tb - ta))


def exp(twist: Any) -> Any:
    v, w = twist[:3], twist[3:]
    squared = w @ w
    cosine, sine_ratio = so3.half_angle(squared)
    near = series(squared, [(-1) ** k / factorial(2 * k + 3) for k in range(9)], 5)
    third = where(squared < 1, near, (1 - 2 * sine_ratio * cosine) / squared)  # (x - sin x) / x^3
    swept = cross(w, v)
    return join(so3.exp(w), v + (2 * sine_ratio * sine_ratio) * swept + third * cross(w, swept))


def log(T: Any) -> Any:
    R, t = split(T)
    w, half_cotangent = so3.log_and_half_cotangent(R)
    squared, swept = w @ w, cross(w, t)
    second = where(squared < 1, series(squared, _LOG_SERIES, 6), (1 - half_cotangent) / squared)
    return np.concatenate([t - 0.5 * swept + second * cross(w, swept), w])
