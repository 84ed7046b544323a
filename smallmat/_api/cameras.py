"""Cameras in OpenCV's convention: x right, y down, z ahead, and the first pixel's centre at (0, 0)."""

import math
import warnings
from collections.abc import Mapping
from math import nan
from typing import Annotated, Literal, overload

import numpy as np

from .._core.arrays import Array, ArrayLike
from .._core.records import Mat3, Pose, PoseOrRotation, Record, Scalar, Vec2, Vec3
from .._dispatch.batch_rules import Image, LeadingAxes
from .._dispatch.public import exposes
from .._formulas import lenses, se3
from .._formulas.lenses import Lens, Model
from .._graph.arrays import OneOrMore, Symbolic, traced, where
from .._graph.special import LARGEST
from .._graph.zeros import TOLERANCE

__all__ = ["decompose_projection", "depth_to_points", "pixel_rays", "project", "reproject_depth", "unproject"]


def _check_intrinsics(what: str, K: np.ndarray) -> None:
    """A last element other than 1 gets only a warning, since it is never read."""
    if (lower := abs(np.tril(K, -1)).max((-1, -2)) > TOLERANCE).any():
        raise ValueError(f"{what}{np.argwhere(lower)[0].tolist() or ''} is not upper triangular; is it transposed?")
    if (scaled := abs(K[..., 2, 2] - 1) > 1e-6).any():
        advice = "if it was scaled with the image, scale only its first two rows"
        warnings.warn(f"{what}{np.argwhere(scaled)[0].tolist() or ''} does not end in 1; {advice}", stacklevel=2)


_COUNTS = sorted({count for counts in lenses.COUNTS.values() for count in counts})
_ROWS_AND_COLUMNS = tuple(shape for n in (0, *_COUNTS) for shape in ((1, n), (n, 1)))
_Distortion = Annotated[Symbolic, Record(*((n,) for n in _COUNTS), whole=((0,), *_ROWS_AND_COLUMNS))]
_Intrinsics = Annotated[
    Symbolic,
    Record(
        (3, 3), hint="for a (3, 4) or (4, 4) matrix use decompose_projection", check=_check_intrinsics, zeros="camera"
    ),
]
_Projection = Annotated[Symbolic, Record((3, 4), (4, 4))]


def _is_common_lens(variant: Mapping[str, object]) -> bool:
    common: dict[object, tuple[int, ...]] = {None: (5, 8), "radtan": (4, 5, 8), "fisheye": (4,)}
    counts, dist = common.get(variant["model"], ()), variant["dist"]
    return bool(counts) and (not isinstance(dist, tuple) or math.prod(dist) in counts)


def _filled(valid: Symbolic, fill: Scalar, *values: Symbolic, return_valid: bool) -> OneOrMore:
    """The results of a record, which is invalid too if any of them is not finite in the dtype that is returned."""
    valid = valid & (abs(np.hstack(values)) <= LARGEST).all()
    results = (*(where(valid, value, fill) for value in values), *[valid] * return_valid)
    return results if len(results) > 1 else results[0]


def _project(
    points: Vec3,
    K: _Intrinsics,
    cam_from_world: Pose | None,
    dist: _Distortion | None,
    model: Model | None,
    fill: Scalar,
    return_depth: bool,
    return_valid: bool,
) -> OneOrMore:
    point = points if cam_from_world is None else se3.apply(cam_from_world, points)
    pixel, valid = Lens(dist, model).project(point, K)
    return _filled(valid, fill, pixel, *[point[2]] * return_depth, return_valid=return_valid)


@overload
def project(
    points: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    cam_from_world: ArrayLike[Array] | None = None,
    dist: ArrayLike[Array] | None = None,
    model: Model | None = None,
    fill: float = nan,
    return_depth: Literal[False] = False,
    return_valid: Literal[False] = False,
    out: ArrayLike[Array] | None = None,
) -> Array: ...


@overload
def project(
    points: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    cam_from_world: ArrayLike[Array] | None = None,
    dist: ArrayLike[Array] | None = None,
    model: Model | None = None,
    fill: float = nan,
    return_depth: Literal[False] = False,
    return_valid: Literal[True],
) -> tuple[Array, Array]: ...


@overload
def project(
    points: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    cam_from_world: ArrayLike[Array] | None = None,
    dist: ArrayLike[Array] | None = None,
    model: Model | None = None,
    fill: float = nan,
    return_depth: Literal[True],
    return_valid: Literal[False] = False,
) -> tuple[Array, Array]: ...


@overload
def project(
    points: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    cam_from_world: ArrayLike[Array] | None = None,
    dist: ArrayLike[Array] | None = None,
    model: Model | None = None,
    fill: float = nan,
    return_depth: Literal[True],
    return_valid: Literal[True],
) -> tuple[Array, Array, Array]: ...


@exposes(_project, LeadingAxes("points"), warm=lambda variant: _is_common_lens(variant) and not variant["return_depth"])
def project(
    points: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    cam_from_world: ArrayLike[Array] | None = None,
    dist: ArrayLike[Array] | None = None,
    model: Model | None = None,
    fill: float = nan,
    return_depth: bool = False,
    return_valid: bool = False,
    out: ArrayLike[Array] | None = None,
) -> Array | tuple[Array, ...]:
    """The pixels `(..., 2)`, as (column, row), at which a camera sees `points` `(..., 3)`.

    The camera's arguments line up with the leading axes of the points, as in `transform_points`.

    A point is invalid if it or its pixel is not finite, or it lies beyond the fold at which the lens's image turns
    back. "radtan" sees only `z > 0`; the other models see past 90 degrees. A pixel outside the image is still valid.

    A float64 `K`, which is NumPy's default, makes float64 results of float32 points.

    Args:
        points: In the world if `cam_from_world` is given, else in the camera: x right, y down, z ahead.
        K: `(..., 3, 3)`, of which fx, fy, cx, cy and the skew are read.
        cam_from_world: A pose, applied first.
        dist: `(..., k)`, the model's coefficients. None, or an empty array, means zeros.
        model: "radtan" takes OpenCV's 4, 5, 8, 12 or 14 coefficients, and is the default with all but 4.
            "fisheye" takes 4, 5 or 6, for odd powers of the angle. "thin_prism_fisheye" takes COLMAP's k1, k2, p1, p2,
            k3, k4, sx1, sy1. "double_sphere" takes xi, alpha. "unified" takes xi, k1, k2, p1, p2.
            "equirectangular" takes none: `K` maps longitude and latitude to pixels.
        fill: What an invalid record gets; its gradient is exactly 0. Pass a finite one in training,
            where a NaN survives multiplication by a mask.
        return_depth: Return `(pixels, depth)`, with `depth` `(...)` the z in the camera, or `fill` if invalid.
        return_valid: Return a bool `valid` `(...)` too, last.
        out: Where to write the pixels.

    Examples:
        >>> K = [[500, 0, 320], [0, 500, 240], [0, 0, 1]]
        >>> smallmat.project([[0.2, 0.1, 1], [0, 0, -1]], K)
        array([[420., 290.],
               [ nan,  nan]])
    """


def _unproject(
    pixels: Vec2,
    depth: Scalar,
    K: _Intrinsics,
    world_from_cam: Pose | None,
    dist: _Distortion | None,
    model: Model | None,
    fill: Scalar,
    return_valid: bool,
) -> OneOrMore:
    point, valid = Lens(dist, model).unproject(pixels, depth, K)
    point = point if world_from_cam is None else se3.apply(world_from_cam, point)
    return _filled(valid, fill, point, return_valid=return_valid)


@overload
def unproject(
    pixels: ArrayLike[Array],
    depth: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    world_from_cam: ArrayLike[Array] | None = None,
    dist: ArrayLike[Array] | None = None,
    model: Model | None = None,
    fill: float = nan,
    return_valid: Literal[False] = False,
    out: ArrayLike[Array] | None = None,
) -> Array: ...


@overload
def unproject(
    pixels: ArrayLike[Array],
    depth: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    world_from_cam: ArrayLike[Array] | None = None,
    dist: ArrayLike[Array] | None = None,
    model: Model | None = None,
    fill: float = nan,
    return_valid: Literal[True],
) -> tuple[Array, Array]: ...


@exposes(_unproject, LeadingAxes("pixels", "depth"), warm=_is_common_lens)
def unproject(
    pixels: ArrayLike[Array],
    depth: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    world_from_cam: ArrayLike[Array] | None = None,
    dist: ArrayLike[Array] | None = None,
    model: Model | None = None,
    fill: float = nan,
    return_valid: bool = False,
    out: ArrayLike[Array] | None = None,
) -> Array | tuple[Array, Array]:
    """The points `(..., 3)` seen at `pixels` `(..., 2)` with z equal to `depth` `(...)`: the inverse of `project`.

    A record is invalid, and gets `fill`, if it is not finite, its depth is not positive, or no ray ahead of the
    camera gives its pixel. Pass a finite `fill` in training. The other arguments are as in `project`.

    A float64 `K`, which is NumPy's default, makes float64 results of float32 pixels.

    Examples:
        >>> K = [[500, 0, 320], [0, 500, 240], [0, 0, 1]]
        >>> smallmat.unproject([420, 290], 2, K)
        array([0.4, 0.2, 2. ])
    """


def _pixel_rays(
    pixels: Vec2,
    K: _Intrinsics,
    world_from_cam: PoseOrRotation | None,
    dist: _Distortion | None,
    model: Model | None,
    fill: Scalar,
    return_valid: bool,
) -> OneOrMore:
    ray, valid = Lens(dist, model).ray(pixels, K)
    ray = ray if world_from_cam is None else world_from_cam[:3, :3] @ ray
    return _filled(valid, fill, ray, return_valid=return_valid)


@overload
def pixel_rays(
    pixels: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    world_from_cam: ArrayLike[Array] | None = None,
    dist: ArrayLike[Array] | None = None,
    model: Model | None = None,
    fill: float = nan,
    return_valid: Literal[False] = False,
    out: ArrayLike[Array] | None = None,
) -> Array: ...


@overload
def pixel_rays(
    pixels: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    world_from_cam: ArrayLike[Array] | None = None,
    dist: ArrayLike[Array] | None = None,
    model: Model | None = None,
    fill: float = nan,
    return_valid: Literal[True],
) -> tuple[Array, Array]: ...


@exposes(
    _pixel_rays, LeadingAxes("pixels"), warm=lambda variant: _is_common_lens(variant) and not variant["world_from_cam"]
)
def pixel_rays(
    pixels: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    world_from_cam: ArrayLike[Array] | None = None,
    dist: ArrayLike[Array] | None = None,
    model: Model | None = None,
    fill: float = nan,
    return_valid: bool = False,
    out: ArrayLike[Array] | None = None,
) -> Array | tuple[Array, Array]:
    """The unit bearings `(..., 3)` of `pixels` `(..., 2)`. Those of a wide lens may point past 90 degrees.

    They are in the camera's axes, or in the world's if the pose or rotation `world_from_cam` is given. A pixel that no
    ray gives is invalid and gets `fill`; pass a finite one in training. The other arguments are as in `project`.

    Examples:
        >>> K = [[500, 0, 320], [0, 500, 240], [0, 0, 1]]
        >>> smallmat.pixel_rays([695, 240], K)
        array([0.6, 0. , 0.8])
    """


def _depth_to_points(
    depth: Scalar,
    K: _Intrinsics,
    world_from_cam: Pose | None,
    dist: _Distortion | None,
    model: Model | None,
    fill: Scalar,
    supplied: tuple[Scalar, ...],
) -> OneOrMore:
    return _unproject(supplied[:2], depth, K, world_from_cam, dist, model, fill, return_valid=False)


@exposes(_depth_to_points, Image("depth"), warm=_is_common_lens)
def depth_to_points(
    depth: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    world_from_cam: ArrayLike[Array] | None = None,
    dist: ArrayLike[Array] | None = None,
    model: Model | None = None,
    fill: float = nan,
    out: ArrayLike[Array] | None = None,
) -> Array:
    """`unproject` at every pixel of a depth image: `(..., H, W)` gives `(..., H, W, 3)`.

    The camera's arguments line up with the leading axes of `depth.shape[:-2]`. Pixels with no positive depth get
    `fill`; pass a finite one in training.

    A float64 `K`, which is NumPy's default, makes float64 results of float32 depths.

    Examples:
        >>> smallmat.depth_to_points([[2, 2], [2, 0]], np.eye(3))[:, 1]
        array([[ 2.,  0.,  2.],
               [nan, nan, nan]])
    """


def _reproject_depth(
    depth: Scalar,
    K: _Intrinsics,
    dst_from_src: Pose,
    K_dst: _Intrinsics | None,
    fill: Scalar,
    normalized: bool,
    align_corners: bool,
    supplied: tuple[Scalar, ...],
) -> OneOrMore:
    pinhole = Lens(None, None)
    point, lifted = pinhole.unproject(traced(supplied[:2]), depth, K)
    point = se3.apply(dst_from_src, point)
    pixel, seen = pinhole.project(point, K if K_dst is None else K_dst)
    if not normalized:
        return _filled(lifted & seen, fill, pixel, point[2], return_valid=True)
    size = traced(supplied[2:])
    step = 2 / (np.maximum(size - 1, 1) if align_corners else size)
    first = -1 if align_corners else 0.5 * step - 1
    grid, depth, valid = _filled(lifted & seen, fill, first + step * pixel, point[2], return_valid=True)
    return where(valid, grid, first + step * fill), depth, valid


@exposes(
    _reproject_depth, Image("depth"), warm=lambda variant: not variant["normalized"] and not variant["align_corners"]
)
def reproject_depth(
    depth: ArrayLike[Array],
    K: ArrayLike[Array],
    dst_from_src: ArrayLike[Array],
    *,
    K_dst: ArrayLike[Array] | None = None,
    fill: float = -1.0,
    normalized: bool = False,
    align_corners: bool = False,
) -> tuple[Array, Array, Array]:
    """Where each pixel of a depth image `(..., H, W)` lands in a second pinhole camera, which defaults to the first.

    Returns `(pixels, depth, valid)` of shapes `(..., H, W, 2)`, `(..., H, W)` and `(..., H, W)`. Where either depth is
    not positive, pixels and depth get `fill`, with a gradient of exactly 0. Keep `fill` finite in training.

    With `normalized`, pixels come as `grid_sample`'s coordinates, for an image of `depth`'s size and the same
    `align_corners`. `fill` is still a pixel value and is converted likewise, so the default lies outside the image.

    A float64 `K`, which is NumPy's default, makes float64 results of float32 depths.

    Examples:
        >>> dst_from_src = smallmat.make_pose(np.eye(3), [1, 0, 0])
        >>> pixels, depth, valid = smallmat.reproject_depth([[2, 0]], np.eye(3), dst_from_src)
        >>> pixels[0]
        array([[ 0.5,  0. ],
               [-1. , -1. ]])
    """


def _decompose_projection(P: _Projection) -> tuple[Mat3, Pose]:
    return lenses.decompose(P)


@exposes(_decompose_projection)
def decompose_projection(P: ArrayLike[Array]) -> tuple[Array, Array]:
    """`(K, cam_from_world)` of a projection matrix `(..., 3, 4)`, which is `K @ cam_from_world[:3]` times any number.

    `K` `(..., 3, 3)` is upper triangular, with fx and fy positive and a last element of 1. The last row of a
    `(..., 4, 4)` is not read. Where the first three columns are singular, both results are NaN.

    Examples:
        >>> K, cam_from_world = smallmat.decompose_projection([[500, 0, 320, -250], [0, 500, 240, 0], [0, 0, 1, 0]])
        >>> print(K[0], cam_from_world[:3, 3])
        [500.   0. 320.] [-0.5  0.   0. ]
    """
