"""Transforms and distances. The distances are exact, so their `eps` is not used."""

import math
from typing import Annotated

import numpy as np
from torch import Tensor

from ..._core.records import LONGEST_SIDE, Mat4, Record, Vec3
from ..._dispatch.batch_rules import LeadingAxes
from ..._dispatch.public import kernel
from ..._dispatch.signature import require
from ..._formulas import se3
from ..._graph.arrays import Symbolic, norm, traced, where
from .._errors import drop_in, require_shape
from .._kernels import Vector
from ._formulas import transformed

__all__ = [
    "batched_dot_product",
    "batched_squared_norm",
    "compose_transformations",
    "euclidean_distance",
    "inverse_transformation",
    "point_line_distance",
    "relative_transformation",
    "squared_norm",
    "transform_points",
]

_Projective = Annotated[Symbolic, Record(("rows", "columns"), sizes=range(2, LONGEST_SIDE + 1))]
_PlanarPoint = Annotated[Symbolic, Record((2,), (3,))]


def _require_poses(first: Tensor, second: Tensor) -> None:
    require(2 <= first.ndim == second.ndim <= 3, "the poses must both be (4, 4), or both be (N, 4, 4)")


@kernel()
def _compose(trans_01: Mat4, trans_12: Mat4) -> Symbolic:
    return se3.compose(trans_01, trans_12)


@drop_in
def compose_transformations(trans_01: Tensor, trans_12: Tensor) -> Tensor:
    """The product of poses `(4, 4)` or `(N, 4, 4)`."""
    _require_poses(trans_01, trans_12)
    return _compose(trans_01, trans_12)


@kernel()
def _invert(trans_12: Mat4) -> Symbolic:
    return se3.invert(trans_12)


@drop_in
def inverse_transformation(trans_12: Tensor) -> Tensor:
    """The inverse of rigid poses `(4, 4)` or `(N, 4, 4)`."""
    require_shape(trans_12.ndim <= 3, "trans_12", trans_12, "(4, 4) or (N, 4, 4)")
    return _invert(trans_12)


@kernel()
def _between(trans_01: Mat4, trans_02: Mat4) -> Symbolic:
    return se3.between(trans_01, trans_02)


@drop_in
def relative_transformation(trans_01: Tensor, trans_02: Tensor) -> Tensor:
    """The inverse of the first pose, times the second."""
    _require_poses(trans_01, trans_02)
    return _between(trans_01, trans_02)


@kernel(LeadingAxes("points_1"))
def _transform(trans_01: _Projective, points_1: Vector) -> Symbolic:
    require(trans_01.shape[1] == len(points_1) + 1, "trans_01 must have one column more than points_1")
    return transformed(trans_01, points_1)


def _lined_up(matrices: Tensor, clouds: tuple[int, ...]) -> Tensor:
    """Matrices whose batch axes are the leading ones of the clouds, once axes of length 1 are set aside."""
    batch = tuple(matrices.shape[:-2])
    while batch[-1:] == (1,):
        batch = batch[:-1]
    if batch != clouds[: len(batch)]:
        batch = tuple([size for size in batch if size != 1])
    require_shape(batch == clouds[: len(batch)], "trans_01", matrices, "one matrix, or the leading axes of points_1")
    return matrices if matrices.ndim <= 3 else matrices.reshape(*batch, *matrices.shape[-2:])


@drop_in
def transform_points(trans_01: Tensor, points_1: Tensor) -> Tensor:
    """Points `(B, ..., N, d)` through matrices `(B, d + 1, d + 1)`, divided by the last coordinate unless it is 0."""
    require_shape(points_1.ndim >= 2, "points_1", points_1, "(..., N, d)")
    result = _transform(_lined_up(trans_01, tuple(points_1.shape[:-2])), points_1)
    return result.to(points_1.dtype) if result.dtype != points_1.dtype and points_1.is_floating_point() else result


@kernel()
def _to_line(point: _PlanarPoint, line: Vec3) -> Symbolic:
    point = np.append(point, 1)[:3]
    scale = norm(line[:2]) * abs(point[2])
    return where(scale == 0, math.inf, abs(point @ line) / scale)


@drop_in
def point_line_distance(point: Tensor, line: Tensor, eps: float = 1e-9) -> Tensor:
    """From points `(..., 2)`, or homogeneous ones `(..., 3)`, to the lines `a x + b y + c = 0` `(..., 3)`."""
    return _to_line(point, line)


def _kept(value: Symbolic, keepdim: bool) -> Symbolic:
    return traced([value]) if keepdim else value


@kernel()
def _dot(x: Vector, y: Vector | None, keepdim: bool) -> Symbolic:
    return _kept(x @ (x if y is None else y), keepdim)


@drop_in
def batched_dot_product(x: Tensor, y: Tensor, keepdim: bool = False) -> Tensor:
    """The dot product along the last axis."""
    return _dot(x, y, bool(keepdim))


@drop_in
def batched_squared_norm(x: Tensor, keepdim: bool = False) -> Tensor:
    """The squared norm along the last axis."""
    return _dot(x, None, bool(keepdim))


squared_norm = batched_squared_norm


@kernel()
def _distance(x: Vector, y: Vector, keepdim: bool) -> Symbolic:
    return _kept(norm(x - y), keepdim)


@drop_in
def euclidean_distance(x: Tensor, y: Tensor, keepdim: bool = False, eps: float = 1e-6) -> Tensor:
    """The distance along the last axis, with gradient 0 where it is 0."""
    return _distance(x, y, bool(keepdim))
