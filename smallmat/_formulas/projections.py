"""Ideal projections, from a point in the camera to a plane and back. Each way also says whether its answer is valid."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from .._graph.arrays import Symbolic, norm, traced
from .._graph.special import epsilon
from . import so3
from .linear import all_finite, is_zero, rescaled


class Projection(Protocol):
    def flatten(self, point: Symbolic) -> tuple[Symbolic, Symbolic]:
        """A point that is not finite is either invalid or gives a result that is not finite."""

    def lift(self, xy: Symbolic) -> tuple[Symbolic, Symbolic]:
        """A vector along the ray, which is of unit length unless the projection is `Pinhole`."""


class Pinhole:
    def flatten(self, point: Symbolic) -> tuple[Symbolic, Symbolic]:
        return point[:2] * (1 / point[2]), (point[2] > 0) & (point[2] < math.inf)

    def lift(self, xy: Symbolic) -> tuple[Symbolic, Symbolic]:
        return np.append(xy, 1), traced(True)


class Equidistant:
    """The distance from the centre is the angle from the axis."""

    def flatten(self, point: Symbolic) -> tuple[Symbolic, Symbolic]:
        point = rescaled(point)
        return point[:2] * so3.arctan_ratio(point[:2] @ point[:2], point[2]), all_finite(point[2])

    def lift(self, xy: Symbolic) -> tuple[Symbolic, Symbolic]:
        cosine, sine_ratio = so3.half_angle(4 * (xy @ xy))
        return np.append(xy * (2 * sine_ratio), cosine), xy @ xy < math.pi**2


class Equirectangular:
    """The plane's coordinates are longitude and latitude."""

    def flatten(self, point: Symbolic) -> tuple[Symbolic, Symbolic]:
        x, y, z = rescaled(point)
        angles = traced([np.arctan2(*rescaled(point[::2])), np.arctan2(y, norm([x, z]))])
        return angles, all_finite(point) & ~is_zero(point)

    def lift(self, xy: Symbolic) -> tuple[Symbolic, Symbolic]:
        cosine, sine = np.cos(xy), np.sin(xy)
        half_turn = math.pi * (1 + 8 * epsilon())  # the seam and the poles are valid, however they round
        valid = (abs(xy[0]) <= half_turn) & (2 * abs(xy[1]) <= half_turn)
        return traced([cosine[1] * sine[0], sine[1], cosine[1] * cosine[0]]), valid


def _from_behind(point: Symbolic, xi: Symbolic) -> tuple[Symbolic, Symbolic]:
    """The direction of the point's place on the unit sphere from (0, 0, -xi), which must see the sphere's inside."""
    point = rescaled(point)
    distance = np.sqrt(point @ point)
    z = point[2] + xi * distance
    return np.append(point[:2], z), (distance + xi * point[2] > 0) & all_finite(z)


def _onto_sphere(v: Symbolic, xi: Symbolic) -> tuple[Symbolic, Symbolic]:
    """The inverse of `_from_behind`."""
    discriminant = v[2] * v[2] + ((1 - xi) * (1 + xi)) * (v[:2] @ v[:2])
    factor = (xi * v[2] + np.sqrt(discriminant)) / (v @ v)
    return v * factor - traced([0, 0, xi]), (discriminant > 0) & (factor > 0)


class Unified(NamedTuple):
    """The model of Mei and Rives (2007): a pinhole behind the centre of a sphere."""

    xi: Symbolic

    def flatten(self, point: Symbolic) -> tuple[Symbolic, Symbolic]:
        seen, valid = _from_behind(point, self.xi)
        return seen[:2] * (1 / seen[2]), valid & (seen[2] > 0)

    def lift(self, xy: Symbolic) -> tuple[Symbolic, Symbolic]:
        return _onto_sphere(np.append(xy, 1), self.xi)


class DoubleSphere(NamedTuple):
    """The model of Usenko, Demmel and Cremers (2018). Their bound on the angle is inexact, so both spheres test it."""

    xi: Symbolic
    alpha: Symbolic

    def flatten(self, point: Symbolic) -> tuple[Symbolic, Symbolic]:
        seen, valid = _from_behind(point, self.xi)
        distance, z, alpha = np.sqrt(seen @ seen), seen[2], self.alpha
        depth = alpha * distance + (1 - alpha) * z
        valid = valid & (depth > 0) & (alpha * z + (1 - alpha) * distance > 0) & all_finite(depth)
        return seen[:2] * (1 / depth), valid

    def lift(self, xy: Symbolic) -> tuple[Symbolic, Symbolic]:
        squared, alpha = xy @ xy, self.alpha
        discriminant = 1 - (2 * alpha - 1) * squared
        z = (1 - alpha * alpha * squared) / (alpha * np.sqrt(discriminant) + (1 - alpha))
        ray, valid = _onto_sphere(np.append(xy, z), self.xi)
        return ray, valid & (discriminant > 0)
