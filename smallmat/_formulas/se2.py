"""Planar poses, as x, y and heading."""

import math

import numpy as np

from .._core.records import Pose2, Scalar, Vec2, Vec3
from .._graph.arrays import Symbolic, stop_gradient, traced, where
from .._graph.special import by_precision
from . import so3

# 2 pi, for float32 and float64, in parts so short that their products with a number of turns are exact.
_TURN = (
    (6.28125, 6.2831853069365025),
    (0.0019350051879882812, 2.4308402025215864e-10),
    (3.019813448190689e-07, 8.089064994844666e-21),
    (1.0253376273028358e-11, 3.39137106414756e-31),
)


def wrap(x: Scalar) -> Scalar:
    """The same direction in [-pi, pi], by Cody and Waite's reduction. An angle that is there keeps its bits."""
    held = stop_gradient(x)
    shift = by_precision(1.5 * 2.0**23, 1.5 * 2.0**52)  # adding it rounds to a whole number
    turns = where(abs(held) <= math.pi, 0, (held * (1 / math.tau) + shift) - shift)
    rest = held
    for single, double in _TURN:
        rest = rest - turns * by_precision(single, double)
    rest = where(rest > math.pi, math.pi, where(rest < -math.pi, -math.pi, rest))
    return rest + (x - held)  # the derivative is 1, even where rounding had to be clipped


def _turned(v: Symbolic, cosine: Symbolic | float, sine: Symbolic | float) -> Symbolic:
    return traced([cosine * v[0] - sine * v[1], cosine * v[1] + sine * v[0]])


def apply(a: Pose2, points: Vec2) -> Vec2:
    return _turned(points, np.cos(a[2]), np.sin(a[2])) + a[:2]


def compose(a: Pose2, b: Pose2) -> Pose2:
    return np.append(apply(a, b[:2]), wrap(a[2] + b[2]))


def between(a: Pose2, b: Pose2) -> Pose2:
    return np.append(_turned(b[:2] - a[:2], np.cos(a[2]), -np.sin(a[2])), wrap(b[2] - a[2]))


def invert(a: Pose2) -> Pose2:
    return between(a, traced([0, 0, 0]))


def exp(twist: Vec3) -> Pose2:
    """The chord of the arc: the velocity, turned by half the angle and shortened."""
    angle = twist[2]
    cosine, sine_ratio = so3.half_angle(angle * angle)
    return np.append(_turned(twist[:2], cosine, sine_ratio * angle) * (2 * sine_ratio), wrap(angle))


def log(a: Pose2) -> Vec3:
    angle = wrap(a[2])
    cosine, sine_ratio = so3.half_angle(angle * angle)
    return np.append(_turned(a[:2], cosine / (2 * sine_ratio), -0.5 * angle), angle)


def rotation(a: Symbolic) -> Symbolic:
    """The 3x3 turn about z."""
    return so3.about(np.eye(3)[2], np.cos(a[2]), np.sin(a[2]))
