"""Points and pixels. A point behind the camera projects like any other."""

from collections.abc import Sequence
from typing import Annotated

from torch import Tensor

from ..._core.records import Mat3, Record, Scalar, Vec2, Vec3
from ..._dispatch.batch_rules import BatchRule, Placement
from ..._dispatch.public import kernel
from ..._dispatch.shapes import Split, broadcast
from ..._graph.arrays import Symbolic, where
from .._errors import drop_in, require_shape
from ._formulas import project, ray, to_pixel

_One = Annotated[Symbolic, Record((1,))]


class _PerCloud(BatchRule):
    """An argument named, if it has fewer batch axes than the first, is shared along the last. Then NumPy's rule."""

    def __init__(self, *names: str) -> None:
        self._names = names

    def place(self, splits: Sequence[Split]) -> Placement:
        rank = len(splits[0].batch)
        batches = [x.batch + (1,) * (x.name in self._names and len(x.batch) < rank) for x in splits]
        batch = broadcast(splits, batches)
        return batch, [len(batch) - len(own) for own in batches]


_CAMERA = _PerCloud("camera_matrix")


@kernel(_CAMERA)
def _normalize(point_2d: Vec2, camera_matrix: Mat3) -> Symbolic:
    return ray(point_2d, camera_matrix)[:2]


@drop_in
def normalize_points_with_intrinsics(point_2d: Tensor, camera_matrix: Tensor) -> Tensor:
    """Where the rays of pixels `(..., 2)` cross the plane z = 1."""
    return _normalize(point_2d, camera_matrix)


@kernel(_CAMERA)
def _denormalize(point_2d_norm: Vec2, camera_matrix: Mat3) -> Symbolic:
    return to_pixel(point_2d_norm, camera_matrix)


@drop_in
def denormalize_points_with_intrinsics(point_2d_norm: Tensor, camera_matrix: Tensor) -> Tensor:
    """The inverse of `normalize_points_with_intrinsics`."""
    return _denormalize(point_2d_norm, camera_matrix)


@kernel(_CAMERA)
def _project(point_3d: Vec3, camera_matrix: Mat3) -> Symbolic:
    return project(point_3d, camera_matrix)


@drop_in
def project_points(point_3d: Tensor, camera_matrix: Tensor) -> Tensor:
    """Pixels `(..., 2)` of points `(..., 3)`. A z within 1e-8 of 0 counts as 1."""
    require_shape(point_3d.ndim >= 2, "point_3d", point_3d, "(..., N, 3)")
    return _project(point_3d, camera_matrix)


@kernel(_CAMERA)
def _unproject(point_2d: Vec2, depth: _One, camera_matrix: Mat3, normalize: bool) -> Symbolic:
    return ray(point_2d, camera_matrix, normalize) * depth


@drop_in
def unproject_points(point_2d: Tensor, depth: Tensor, camera_matrix: Tensor, normalize: bool = False) -> Tensor:
    """Points `(..., 3)` of pixels `(..., 2)`. The depth `(..., 1)` is z, or with `normalize` the distance."""
    require_shape(point_2d.ndim >= 2 or camera_matrix.ndim >= 3, "point_2d", point_2d, "(..., N, 2)")
    return _unproject(point_2d, depth, camera_matrix, bool(normalize))


@kernel(_PerCloud("plane_normals", "plane_offsets", "camera_matrix"))
def _plane_depth(
    points_uv: Vec2, plane_normals: Vec3, plane_offsets: _One, camera_matrix: Mat3, eps: Scalar
) -> Symbolic:
    slope = ray(points_uv, camera_matrix) @ plane_normals
    return plane_offsets[0] / where(abs(slope) < eps, where(slope < 0, -eps, eps), slope)


@drop_in
def depth_from_plane_equation(
    plane_normals: Tensor, plane_offsets: Tensor, points_uv: Tensor, camera_matrix: Tensor, eps: float = 1e-8
) -> Tensor:
    """The depths `(B, N)` at which the rays of pixels `(B, N, 2)` meet the planes `normal . x = offset`."""
    require_shape(plane_normals.ndim == 2, "plane_normals", plane_normals, "(B, 3)")
    require_shape(plane_offsets.ndim == 2, "plane_offsets", plane_offsets, "(B, 1)")
    require_shape(points_uv.ndim == 3, "points_uv", points_uv, "(B, N, 2)")
    require_shape(camera_matrix.ndim == 3, "camera_matrix", camera_matrix, "(B, 3, 3)")
    return _plane_depth(points_uv, plane_normals, plane_offsets, camera_matrix, eps)
