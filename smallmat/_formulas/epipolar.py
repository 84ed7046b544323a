"""Two views: the essential matrix E = hat(t) R of the pose `b_from_a`, for which matching rays have b' E a = 0."""

import numpy as np

from .._core.records import Mat3, Pose, Scalar, Vec3
from .._graph.arrays import Symbolic, traced, where, with_derivative
from .._graph.special import epsilon
from . import procrustes, se3
from .elimination import solve_definite
from .linear import hat, mirrored, unit
from .scaling import balance
from .spectral import eigh


def sampson_terms(E: Symbolic, a: Symbolic, b: Symbolic) -> tuple[Symbolic, Symbolic]:
    """b' E a for unit rays, and the squared length of its gradient as both rays turn."""
    in_b, in_a = E @ a, b @ E
    value = b @ in_b
    return value, in_b @ in_b + in_a @ in_a - 2 * value * value


def sampson_error(b_from_a: Pose, ray_a: Vec3, ray_b: Vec3) -> Scalar:
    """Hartley and Zisserman, "Multiple View Geometry", section 11.4.3, with spheres for the image planes."""
    R, t = se3.split(b_from_a)
    value, slope = sampson_terms(hat(unit(t)), R @ unit(ray_a), unit(ray_b))
    return where((value == 0) & (slope == 0), 0, value / np.sqrt(slope))  # both rays may lie along the baseline


def _least_vector_change(gram: Symbolic, t: Symbolic, moved: Symbolic) -> list[Symbolic]:
    """It needs no gap between the other two eigenvalues, which in an essential matrix are equal."""
    shifted, pull = gram - (t @ gram @ t) * np.eye(3) + np.outer(t, t), moved @ t
    return [solve_definite(shifted, t * (t @ pull) - pull)]


def poses(E: Mat3) -> Symbolic:
    """The four poses of the nearest essential matrix. See Hartley and Zisserman, section 9.6.2."""
    E = E * balance(E)[0]
    gram = mirrored(E @ E.T)
    values, vectors = eigh(gram)
    (t,) = with_derivative(gram, [vectors[:, 0]], _least_vector_change)
    R = procrustes.nearest(hat(t).T @ E)
    twisted = np.outer(2 * t, t @ R) - R  # after a half turn about the baseline
    found = traced([se3.join(rotation, sign * t) for rotation in (R, twisted) for sign in (1, -1)])
    return where(values[1] - values[0] > 16 * epsilon() * values[2], found, np.nan)
