"""kornia's pinhole, which has no skew and no invalid points, and its choice of a quaternion's sign."""

import numpy as np

from ..._formulas import so3
from ..._formulas.solutions import largest_row
from ..._graph.arrays import Symbolic, traced, where
from .._formulas import over_norm, wxyz, xyzw


def quaternion(R: Symbolic) -> Symbolic:
    """It is in wxyz order. Where the trace is positive w is too, and elsewhere the largest of the others."""
    rows, is_small = so3.quaternion_rows(R), np.trace(R) > 0
    row, pivot = largest_row(rows, (2, 1, 0))
    return wxyz(where(is_small, rows[3], row) * (0.5 / np.sqrt(where(is_small, rows[3, 3], pivot))))


def rotation(q: Symbolic) -> Symbolic:
    """The matrix of a wxyz quaternion. Zero gives the identity."""
    q = over_norm(xyzw(q), 1e-12)
    return so3.from_parts(q[:3], q[3])


def from_homogeneous(point: Symbolic, least: Symbolic | float) -> Symbolic:
    """A point at infinity is not divided."""
    return point[:-1] * where(abs(point[-1]) <= least, 1, 1 / point[-1])


def transformed(matrix: Symbolic, point: Symbolic) -> Symbolic:
    return from_homogeneous(matrix @ np.append(point, 1), 0)


def to_pixel(point: Symbolic, K: Symbolic) -> Symbolic:
    return point * np.diagonal(K)[:2] + K[:2, 2]


def project(point: Symbolic, K: Symbolic) -> Symbolic:
    return to_pixel(from_homogeneous(point, 1e-8), K)


def ray(pixel: Symbolic, K: Symbolic, is_unit: bool = False) -> Symbolic:
    direction = np.append((pixel - K[:2, 2]) / np.diagonal(K)[:2], 1)
    return direction * (1 / np.sqrt(direction @ direction)) if is_unit else direction


def to_grid(pixel: Symbolic, sizes: Symbolic, align_corners: bool) -> Symbolic:
    """The coordinates of `grid_sample`. With `align_corners`, an axis of one pixel is left as it is."""
    if align_corners:
        return where(sizes == 1, pixel, pixel * (2 / (sizes - 1)) - 1)
    return (2 * pixel + 1) / sizes - 1


def position(supplied: Symbolic) -> tuple[Symbolic, Symbolic]:
    """A pixel and its image's sizes, from what the rule for images supplies."""
    return traced(supplied[:2]), traced(supplied[2:])
