"""How well a pose explains a match, and which way it should move to explain it better.

A match is six numbers: a point and its unit ray, or else two unit rays. A step is (v, w) in the axes of the camera
that has the last ray, so a far origin of the world costs no digits.
"""

import math
from typing import Annotated

import numpy as np

from .._core.records import Mat4, Record, Scalar, Vec3
from .._graph.arrays import Symbolic, traced, where
from . import procrustes, se3, so3
from .elimination import solve_definite
from .epipolar import sampson_terms
from .linear import cross, hat, mirrored, unit
from .losses import LOSSES

Match = Annotated[Symbolic, Record((6,))]
_System = Annotated[Symbolic, Record((6, 7))]  # [H | g]


def point_misfit(cam_from_world: Symbolic, match: Symbolic) -> Symbolic:
    """The squared sine of the angle between the ray and the point, or inf past a right angle."""
    seen = se3.apply(cam_from_world, match[:3])
    along, across = seen @ match[3:], cross(seen, match[3:])
    return where(along > 0, across @ across / (seen @ seen), math.inf)


def essential_misfit(E: Symbolic, match: Symbolic) -> Symbolic:
    value, slope = sampson_terms(E, match[:3], match[3:])
    return value * value / slope


def _meet_ahead(t: Symbolic, a: Symbolic, b: Symbolic) -> Symbolic:
    """Whether the ray `a` from the point `t` and the ray `b` from the origin come nearest at positive depths."""
    return ((a @ b) * (t @ b) > t @ a) & (t @ b > (a @ b) * (t @ a))


def ray_misfit(b_from_a: Symbolic, match: Symbolic) -> Symbolic:
    """The squared Sampson error. Rays that diverge must instead turn until they are parallel, and meet at infinity."""
    R, t = se3.split(b_from_a)
    a, b = R @ match[:3], match[3:]
    return where(_meet_ahead(t, a, b), essential_misfit(hat(t), np.append(a, b)), (a - b) @ (a - b) * 0.5)


def support(misfit: Symbolic, limit: Symbolic) -> Symbolic:
    """1 for a perfect match and 0 for an outlier, as in Torr and Zisserman's MSAC."""
    return where(misfit < limit * limit, 1 - misfit * (1 / (limit * limit)), 0)


def _weighed(misfit: Symbolic, limit: Symbolic, H: Symbolic, g: Symbolic, axes: int) -> tuple[Symbolic, Symbolic]:
    """Weighted [H | g], and the totals (cost, inliers, their squared errors). Every outlier costs the same.

    The loss is wider for an error along two `axes` than along one, as the same noise makes that error longer.
    """
    is_inlier, scale = misfit < limit * limit, limit * (axes * math.sqrt(0.5))
    cost, weight = LOSSES["geman_mcclure"](where(is_inlier, misfit, limit * limit), scale)
    system = where(is_inlier, np.column_stack([mirrored(H), g]) * weight, 0)
    return system, traced([cost, is_inlier, where(is_inlier, misfit, 0)])


def point_equations(cam_from_world: Mat4, match: Match, limit: Scalar) -> tuple[Symbolic, Symbolic]:
    """The residual is the unit vector u towards the point, less the ray. Its Jacobian is [(I - u u') / d | -hat(u)]."""
    seen = se3.apply(cam_from_world, match[:3])
    nearness = 1 / np.sqrt(seen @ seen)
    u, ray = seen * nearness, match[3:]
    across, mixed = np.eye(3) - np.outer(u, u), hat(u * nearness)
    H = np.vstack([np.hstack([across * (nearness * nearness), mixed.T]), np.hstack([mixed, across])])
    g = np.append((u * (u @ ray) - ray) * nearness, cross(ray, u))
    return _weighed(point_misfit(cam_from_world, match), limit, H, g, axes=2)


def ray_equations(b_from_a: Mat4, match: Match, limit: Scalar) -> tuple[Symbolic, Symbolic]:
    """The residual is Sampson's error. Here w turns only the rotation, and v only the translation's direction."""
    R, t = se3.split(b_from_a)
    a, b = R @ match[:3], match[3:]
    value, slope = sampson_terms(hat(t), a, b)
    ratio, scale = value / slope, 1 / np.sqrt(slope)
    of_value = np.append(cross(a, b), cross(a, cross(b, t)))
    of_slope = np.append(a * (t @ a) + b * (t @ b), cross(a, t) * (t @ a)) + 2 * value * of_value  # times -1/2
    J = (of_value + ratio * of_slope) * scale
    J[:3] -= t * (t @ J[:3])
    return _weighed(ray_misfit(b_from_a, match), limit, np.outer(J, J), J * (value * scale), axes=1)


def _step(H: Symbolic, g: Symbolic, damping: Symbolic) -> tuple[Symbolic, Symbolic, Symbolic]:
    """Marquardt's step: its translation, its rotation, and about how far it should lower the cost."""
    step = solve_definite(H + np.diag(np.diagonal(H) * damping), -g)
    return step[:3], so3.exp(step[3:]), -0.5 * (g @ step)


def point_step(cam_from_world: Mat4, system: _System, damping: Scalar) -> tuple[Symbolic, Symbolic]:
    v, turn, gain = _step(system[:, :6], system[:, 6], damping)
    return se3.compose(se3.join(turn, v), cam_from_world), gain


def _with_length_held(system: Symbolic, t: Symbolic) -> Symbolic:
    """H, made definite. No match says how long the translation is."""
    H = traced(system[:, :6])
    H[:3, :3] += np.outer(t, t) * np.trace(H[:3, :3])
    return H


def ray_step(b_from_a: Mat4, system: _System, damping: Scalar) -> tuple[Symbolic, Symbolic]:
    R, t = se3.split(b_from_a)
    v, turn, gain = _step(_with_length_held(system, t), system[:, 6], damping)
    return se3.join(turn @ R, (t + v) * (1 / np.sqrt((t + v) @ (t + v)))), gain


def ray_leverage(b_from_a: Mat4, system: _System, match: Match, limit: Scalar) -> Symbolic:
    """From 0 for an outlier, to 1 for a match that alone fixes some direction of the pose."""
    covariance = solve_definite(_with_length_held(system, b_from_a[:3, 3]), np.eye(6))
    return (covariance * ray_equations(b_from_a, match, limit)[0][:, :6]).sum()


def plane_terms(b_from_a: Mat4, n: Vec3, match: Match, scale: Scalar) -> Symbolic:
    """[A | b] for the plane n'x = 1 that the match's point lies on. It weighs less far from the last n."""
    R, t = se3.split(b_from_a)
    a, across, turned = match[:3], cross(match[3:], t), cross(match[3:], R @ match[:3])
    gap = (turned + across * (n @ a)) * (1 / scale)
    return np.outer(a * (1 / (1 + gap @ gap)) ** 2, np.append(a * (across @ across), -(across @ turned)))


def twin(b_from_a: Symbolic, n: Symbolic) -> Symbolic:
    """The other pose that gives a plane the same homography, H = R + t n' (Faugeras and Lustman, 1988).

    H'H - I is n w' + w n', so w serves as a normal just as n does. H is a rotation in the plane across either.
    """
    R, t = se3.split(b_from_a)
    H, w = R + np.outer(t, n), unit(t @ R + n * 0.5)
    other = procrustes.nearest(H - np.outer(H @ w, w))
    return se3.join(other, unit((H - other) @ w))


def points_in_line(cam_from_world: Symbolic, p: Symbolic, q: Symbolic, match: Symbolic, angle: Symbolic) -> Symbolic:
    """Whether a match's point is as near to the line through those of `p` and `q` as the camera can tell."""
    line, seen = q[:3] - p[:3], se3.apply(cam_from_world, match[:3])
    offset = cross(line, match[:3] - p[:3])
    return offset @ offset < (angle * angle * (line @ line)) * (seen @ seen)


def rays_in_line(p: Symbolic, q: Symbolic, match: Symbolic, angle: Symbolic) -> Symbolic:
    """Whether, in both views, a match's ray is within that angle of the plane of those of `p` and `q`."""
    normals = [(cross(p[view], q[view]), match[view]) for view in (slice(3), slice(3, 6))]
    return traced([(n @ ray) * (n @ ray) < angle * angle * (n @ n) for n, ray in normals]).all()
