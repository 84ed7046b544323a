"""Polar and homogeneous coordinates, and those of `grid_sample`, whose `eps` kornia no longer uses either."""

from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from ..._core.records import LONGEST_SIDE, Record, Scalar
from ..._dispatch.errors import ArgumentError
from ..._dispatch.public import kernel
from ..._dispatch.signature import require
from ..._graph.arrays import Symbolic, stop_gradient, traced, where
from .._errors import drop_in, require_shape
from ._formulas import from_homogeneous, to_grid

__all__ = [
    "cart2pol",
    "convert_points_from_homogeneous",
    "convert_points_to_homogeneous",
    "denormalize_pixel_coordinates",
    "denormalize_pixel_coordinates3d",
    "normal_transform_pixel",
    "normal_transform_pixel3d",
    "normalize_pixel_coordinates",
    "normalize_pixel_coordinates3d",
    "pol2cart",
]

_Pixel = Annotated[Symbolic, Record((2,), (3,))]
_Homogeneous = Annotated[Symbolic, Record(("n",), sizes=range(2, LONGEST_SIDE + 1))]


@kernel()
def _cartesian(rho: Scalar, phi: Scalar) -> tuple[Symbolic, Symbolic]:
    return rho * np.cos(phi), rho * np.sin(phi)


@drop_in
def pol2cart(rho: Tensor, phi: Tensor) -> tuple[Tensor, Tensor]:
    """`(x, y)` from a radius and an angle."""
    return _cartesian(rho, phi)


@kernel()
def _polar(x: Scalar, y: Scalar, eps: Scalar) -> tuple[Symbolic, Symbolic]:
    squared = x * x + y * y
    rho, phi = np.sqrt(squared), np.arctan2(y, x)
    return where(squared > eps, rho, stop_gradient(rho)), where(squared > 0, phi, stop_gradient(phi))


@drop_in
def cart2pol(x: Tensor, y: Tensor, eps: float = 1e-8) -> tuple[Tensor, Tensor]:
    """`(radius, angle)`. The radius has no gradient where its square is at most `eps`."""
    return _polar(x, y, eps)


@kernel()
def _from_homogeneous(points: _Homogeneous, eps: Scalar) -> Symbolic:
    return from_homogeneous(points, eps)


@drop_in
def convert_points_from_homogeneous(points: Tensor, eps: float = 1e-8) -> Tensor:
    """Drops the last coordinate, and divides by it unless it is within `eps` of 0."""
    require_shape(points.ndim >= 2, "points", points, "(..., N, d)")
    return _from_homogeneous(points, eps)


@drop_in
def convert_points_to_homogeneous(points: Tensor) -> Tensor:
    """Appends a coordinate of 1."""
    require_shape(points.ndim >= 2, "points", points, "(..., N, d)")
    return torch.constant_pad_nd(points, (0, 1), 1)


def _require_sizes(sizes: list[int]) -> None:
    if min(sizes) <= 0:
        raise ArgumentError(f"the image's sizes are {sizes}, but they must be positive")


@kernel()
def _regrid(
    pixel_coordinates: _Pixel, first: Scalar, second: Scalar, third: Scalar | None, align_corners: bool, back: bool
) -> Symbolic:
    """Each size is an argument of its own, because autograd would first convert a list."""
    sizes = traced([first, second] if third is None else [first, second, third])
    require(len(pixel_coordinates) == len(sizes), f"pixel_coordinates must have shape (..., {len(sizes)})")
    if back:
        return where(sizes == 1, pixel_coordinates, (pixel_coordinates + 1) * ((sizes - 1) / 2))
    return to_grid(pixel_coordinates, sizes, align_corners)


@drop_in
def normalize_pixel_coordinates(
    pixel_coordinates: Tensor, height: int, width: int, eps: float = 1e-8, align_corners: bool = True
) -> Tensor:
    """Takes pixels `(..., 2)`, as (x, y), to the range from -1 to 1."""
    _require_sizes([height, width])
    return _regrid(pixel_coordinates, width, height, None, bool(align_corners), False)


@drop_in
def denormalize_pixel_coordinates(pixel_coordinates: Tensor, height: int, width: int, eps: float = 1e-8) -> Tensor:
    """The inverse of `normalize_pixel_coordinates` with `align_corners`."""
    _require_sizes([height, width])
    return _regrid(pixel_coordinates, width, height, None, True, True)


@drop_in
def normalize_pixel_coordinates3d(
    pixel_coordinates: Tensor, depth: int, height: int, width: int, eps: float = 1e-8
) -> Tensor:
    """Takes voxels `(..., 3)`, as (depth, x, y), to the range from -1 to 1."""
    _require_sizes([depth, height, width])
    return _regrid(pixel_coordinates, depth, width, height, True, False)


@drop_in
def denormalize_pixel_coordinates3d(
    pixel_coordinates: Tensor, depth: int, height: int, width: int, eps: float = 1e-8
) -> Tensor:
    """The inverse of `normalize_pixel_coordinates3d`."""
    _require_sizes([depth, height, width])
    return _regrid(pixel_coordinates, depth, width, height, True, True)


def _grid_matrix(
    sizes: list[int], device: torch.device | None, dtype: torch.dtype | None, align_corners: bool
) -> Tensor:
    _require_sizes(sizes)
    require(dtype is None or dtype.is_floating_point or dtype.is_complex, "dtype must be a floating-point one")
    rows = [[0.0] * len(sizes) + [1.0] for _ in range(len(sizes) + 1)]
    for k, size in enumerate(sizes):
        rows[k][k] = 2 / ((size - 1 if align_corners else size) or 2)
        rows[k][-1] = rows[k][k] * (1 - size) / 2  # the middle goes to 0
    return torch.tensor([rows], device=device, dtype=dtype or torch.get_default_dtype())


@drop_in
def normal_transform_pixel(
    height: int,
    width: int,
    eps: float = 1e-14,
    device: torch.device | None = None,
    dtype: torch.dtype | None = None,
    align_corners: bool = True,
) -> Tensor:
    """`normalize_pixel_coordinates` as a matrix `(1, 3, 3)`."""
    return _grid_matrix([width, height], device, dtype, align_corners)


@drop_in
def normal_transform_pixel3d(
    depth: int,
    height: int,
    width: int,
    eps: float = 1e-14,
    device: torch.device | None = None,
    dtype: torch.dtype | None = None,
    align_corners: bool = True,
) -> Tensor:
    """The matrix `(1, 4, 4)` that takes voxels, as (x, y, depth), to the range from -1 to 1."""
    return _grid_matrix([width, height, depth], device, dtype, align_corners)
