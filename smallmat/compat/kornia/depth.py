"""Depth images. With `normalize_points`, a depth is the distance along the ray, and otherwise z."""

from typing import Annotated, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..._core.records import Mat3, Mat4, Record, Scalar
from ..._dispatch.batch_rules import Image, LeadingAxes
from ..._dispatch.errors import ArgumentTypeError
from ..._dispatch.public import kernel
from ..._dispatch.signature import require
from ..._formulas import se3
from ..._formulas.linear import cross
from ..._graph.arrays import Symbolic, traced
from .._errors import drop_in, require_shape
from .._formulas import over_norm
from ._cameras import depth_from_plane_equation
from ._formulas import from_homogeneous, position, project, ray, to_grid, transformed

__all__ = [
    "depth_from_disparity",
    "depth_from_plane_equation",
    "depth_to_3d",
    "depth_to_3d_v2",
    "depth_to_normals",
    "depth_warp",
    "unproject_meshgrid",
    "warp_frame_depth",
]

_Projection = Annotated[Symbolic, Record((3, 4))]
_IMAGE = Image("depth")
_SOBEL = np.outer((1, 2, 1), (-1, 0, 1)) / 8


class Pinhole(Protocol):
    """What is read of kornia's `PinholeCamera`."""

    @property
    def camera_matrix(self) -> Tensor: ...

    @property
    def extrinsics(self) -> Tensor: ...


def _require_cameras(camera_matrix: Tensor) -> None:
    require_shape(camera_matrix.ndim == 3, "camera_matrix", camera_matrix, "(B, 3, 3)")


def _only_channel(name: str, depth: Tensor) -> Tensor:
    require_shape(depth.ndim == 4 and depth.shape[1] == 1, name, depth, "(B, 1, H, W)")
    return depth.squeeze(1)


@kernel(_IMAGE)
def _points(depth: Scalar, camera_matrix: Mat3, normalize_points: bool, supplied: Symbolic) -> Symbolic:
    return ray(position(supplied)[0], camera_matrix, normalize_points) * depth


@drop_in
def unproject_meshgrid(
    height: int,
    width: int,
    camera_matrix: Tensor,
    normalize_points: bool = False,
    device: torch.device | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The points `(B, H, W, 3)` at a depth of 1."""
    _require_cameras(camera_matrix)
    depth = torch.ones((), dtype=dtype, device=device or camera_matrix.device).expand(height, width)
    return _points(depth, camera_matrix, bool(normalize_points))


@drop_in
def depth_to_3d_v2(
    depth: Tensor, camera_matrix: Tensor, normalize_points: bool = False, xyz_grid: Tensor | None = None
) -> Tensor:
    """Points `(..., B, H, W, 3)` from depths `(..., H, W)`. A grid from `unproject_meshgrid` replaces the cameras."""
    require_shape(depth.ndim >= 2, "depth", depth, "(..., H, W)")
    if xyz_grid is not None:
        require_shape(xyz_grid.ndim >= 3 and xyz_grid.shape[-1] == 3, "xyz_grid", xyz_grid, "(..., H, W, 3)")
        return xyz_grid * depth.unsqueeze(-1)
    _require_cameras(camera_matrix)
    cameras = camera_matrix[(None,) * (depth.ndim - 3)] if depth.ndim > 3 else camera_matrix
    return _points(depth, cameras, bool(normalize_points))


@drop_in
def depth_to_3d(depth: Tensor, camera_matrix: Tensor, normalize_points: bool = False) -> Tensor:
    """Points `(B, 3, H, W)` from depths `(B, 1, H, W)`."""
    _require_cameras(camera_matrix)
    return _points(_only_channel("depth", depth), camera_matrix, bool(normalize_points)).permute(0, 3, 1, 2)


@kernel(_IMAGE)
def _normals(depth: Mat3, camera_matrix: Mat3, normalize_points: bool, supplied: Symbolic) -> Symbolic:
    """A record is the depths round a pixel, with the image's edge repeated."""
    pixel, sizes = position(supplied)
    pixels = [np.minimum(np.maximum(pixel + np.array([x, y]), 0), sizes - 1) for y in (-1, 0, 1) for x in (-1, 0, 1)]
    points = traced([ray(x, camera_matrix, normalize_points) * z for x, z in zip(pixels, np.ravel(depth))])
    return over_norm(cross(np.ravel(_SOBEL) @ points, np.ravel(_SOBEL.T) @ points), 1e-12)


@drop_in
def depth_to_normals(depth: Tensor, camera_matrix: Tensor, normalize_points: bool = False) -> Tensor:
    """Unit normals `(B, 3, H, W)` from depths `(B, 1, H, W)`, by Sobel's derivatives of the points."""
    _require_cameras(camera_matrix)
    image = _only_channel("depth", depth)
    require_shape(min(image.shape[1:]) >= 2, "depth", depth, "at least two rows and two columns")
    padded = functional.pad(depth if depth.is_floating_point() else depth.float(), (1, 1, 1, 1), mode="replicate")
    windows = padded.squeeze(1).unfold(1, 3, 1).unfold(2, 3, 1)
    return _normals(windows, camera_matrix, bool(normalize_points)).permute(0, 3, 1, 2)


def _widened(x: Tensor) -> Tensor:
    """A grid of halves would miss by whole pixels."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def _sampled(image: Tensor, grid: Tensor, align_corners: bool) -> Tensor:
    wide = _widened(image)
    return functional.grid_sample(wide, grid.to(wide.dtype), align_corners=align_corners).to(image.dtype)


@kernel(_IMAGE)
def _warp(
    depth: Scalar, src_trans_dst: Mat4, camera_matrix: Mat3, normalize_points: bool, supplied: Symbolic
) -> Symbolic:
    pixel, sizes = position(supplied)
    point = transformed(src_trans_dst, ray(pixel, camera_matrix, normalize_points) * depth)
    return to_grid(project(point, camera_matrix), sizes, True)


@drop_in
def warp_frame_depth(
    image_src: Tensor, depth_dst: Tensor, src_trans_dst: Tensor, camera_matrix: Tensor, normalize_points: bool = False
) -> Tensor:
    """The source images `(B, C, H, W)` as seen from the cameras that have the depths `(B, 1, H, W)`."""
    depth = _widened(_only_channel("depth_dst", depth_dst))
    is_alike = image_src.ndim == 4 and image_src.shape[2:] == depth.shape[1:]
    require_shape(is_alike, "image_src", image_src, "(B, C, H, W), with the H and W of depth_dst")
    require_shape(src_trans_dst.ndim == 3, "src_trans_dst", src_trans_dst, "(B, 4, 4)")
    _require_cameras(camera_matrix)
    return _sampled(image_src, _warp(depth, src_trans_dst, camera_matrix, bool(normalize_points)), True)


@kernel()
def _between_pinholes(K_dst: Mat3, dst_from_world: Mat4, K_src: Mat3, src_from_world: Mat4) -> Symbolic:
    """The 3x4 that takes a source pixel, as (x, y, 1) times its depth, to a homogeneous one."""
    R, t = se3.split(se3.compose(dst_from_world, se3.invert(src_from_world)))
    cofactors = np.stack([cross(K_src[k - 2], K_src[k - 1]) for k in range(3)])
    return K_dst @ np.column_stack([R @ cofactors.T / (K_src[0] @ cofactors[0]), t])


@kernel(_IMAGE)
def _warp_between(
    depth: Scalar, projection: _Projection, width: Scalar, height: Scalar, align_corners: bool, supplied: Symbolic
) -> Symbolic:
    point = se3.apply(projection, np.append(position(supplied)[0], 1) * depth)
    return to_grid(from_homogeneous(point, 1e-12), traced([width, height]), align_corners)


@drop_in
def depth_warp(
    pinhole_dst: Pinhole,
    pinhole_src: Pinhole,
    depth_src: Tensor,
    patch_dst: Tensor,
    height: int,
    width: int,
    align_corners: bool = True,
) -> Tensor:
    """The images `(B, C, H, W)` of `pinhole_dst` as seen from `pinhole_src`, which has the depths `(B, 1, H, W)`."""
    if not (hasattr(pinhole_dst, "extrinsics") and hasattr(pinhole_src, "extrinsics")):
        raise ArgumentTypeError("a pinhole must have a camera_matrix and extrinsics, as kornia's PinholeCamera has")
    depth = _widened(_only_channel("depth_src", depth_src))
    require_shape(depth.shape[1:] == (height, width), "depth_src", depth_src, "(B, 1, height, width)")
    projection = _between_pinholes(
        _widened(pinhole_dst.camera_matrix), pinhole_dst.extrinsics, pinhole_src.camera_matrix, pinhole_src.extrinsics
    )
    return _sampled(patch_dst, _warp_between(depth, projection, width, height, bool(align_corners)), align_corners)


@kernel(LeadingAxes("disparity"))
def _stereo_depth(disparity: Scalar, baseline: Scalar, focal: Scalar) -> Symbolic:
    return baseline * focal / (disparity + 1e-8)


@drop_in
def depth_from_disparity(disparity: Tensor, baseline: float | Tensor, focal: float | Tensor) -> Tensor:
    """`baseline * focal / (disparity + 1e-8)`. Each of the two is a number, or has one value for each image."""
    require_shape(disparity.ndim >= 2, "disparity", disparity, "(..., H, W)")
    for name, value in (("baseline", baseline), ("focal", focal)):
        if isinstance(value, Tensor):
            is_each = disparity.ndim >= 3 and value.shape == disparity.shape[:1]
            require_shape(is_each or value.shape in ((), (1,)), name, value, "(), (1,) or (B,)")
        else:
            require(isinstance(value, (int, float)) and not isinstance(value, bool), f"{name} must be a number")
    return _stereo_depth(disparity, baseline, focal)
