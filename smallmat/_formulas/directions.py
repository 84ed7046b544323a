"""Rotations that are given by directions, which may be parallel."""

import numpy as np

from .._core.records import Rot3, Vec3
from .._graph.arrays import Symbolic, where
from .._graph.special import epsilon
from . import so3
from .linear import cross, normalize, unit


def _normal(a: Symbolic, b: Symbolic) -> tuple[Symbolic, Symbolic]:
    """`cross(a, b)` for a unit `a`, and whether that is only rounding, in which case another normal of `a` stands in.

    Either way the result is perpendicular to `a` to the last digit.
    """
    normal = cross(a, b)
    is_parallel = normal @ normal <= (8 * epsilon()) ** 2 * (b @ b)
    stand_in = cross(a, where(abs(a[1]) < 0.75, (0, 1, 0), (0, 0, 1)))
    return where(is_parallel, stand_in, normal - a * (a @ normal)), is_parallel


def shortest_arc(u: Vec3, v: Vec3) -> Rot3:
    """Its quaternion is (a x b, 1 + a . b). Where the directions are opposed both parts cancel, and are rewritten."""
    a, b = unit(u), unit(v)
    cosine = a @ b
    normal, is_opposite = _normal(a, a + b)
    obtuse = np.append(normal, where(is_opposite, 0, normal @ normal / (1 - cosine)))
    return so3.from_quaternion(where(cosine < -0.5, obtuse, np.append(cross(a, b), 1 + cosine)))


def looking_along(forward: Symbolic, up: Symbolic) -> Symbolic:
    """The rotation whose columns are right, down and forward."""
    forward = unit(forward)
    right = unit(_normal(forward, normalize(up))[0])
    return np.stack([right, cross(forward, right), forward], axis=1)
