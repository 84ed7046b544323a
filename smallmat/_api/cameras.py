"""Cameras in OpenCV's convention: x right, y down, z ahead, and the first pixel's centre at (0, 0)."""

from math import nan
from typing import Annotated, Literal

from .._core.arrays import Array, ArrayLike
from .._core.records import Mat3, Pose, Record, Scalar, Values, Vec2, Vec3
from .._dispatch.public import exposes
from .._dispatch.rules import Image, LeadingAxes
from .._formulas import se3
from .._formulas.lenses import Lens
from .._formulas.linear import all_finite
from .._graph.arrays import traced, where

__all__ = ["depth_to_points", "pixel_rays", "project", "reproject_depth", "unproject"]

_Model = Literal["radtan", "fisheye"]
_Distortion = Annotated[
    Values, Record((4,), (5,), (8,), whole=tuple(shape for n in (4, 5, 8) for shape in ((1, n), (n, 1))))
]


def _filled(value: Values, valid: Values, fill: Scalar, return_valid: bool) -> Values:
    return (where(valid, value, fill), valid) if return_valid else where(valid, value, fill)


def _lift(lens: Lens, pixel: Values, depth: Scalar, K: Mat3, pose: Pose | None) -> tuple[Values, Values]:
    point, valid = lens.unproject(pixel, depth, K)
    point = point if pose is None else se3.apply(pose, point)
    return point, valid & all_finite(point)


def _project(
    points: Vec3,
    K: Mat3,
    cam_from_world: Pose | None,
    dist: _Distortion | None,
    model: _Model | None,
    fill: Scalar,
    return_valid: bool,
) -> Values:
    point = points if cam_from_world is None else se3.apply(cam_from_world, points)
    return _filled(*Lens(dist, model).project(point, K), fill, return_valid)


@exposes(_project, LeadingAxes("points"))
def project(
    points: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    cam_from_world: ArrayLike[Array] | None = None,
    dist: ArrayLike[Array] | None = None,
    model: _Model | None = None,
    fill: float = nan,
    return_valid: bool = False,
    out: ArrayLike[Array] | None = None,
) -> Array:
    """The pixels `(..., 2)`, as (column, row), at which a camera sees `points` `(..., 3)`.

    The camera's arguments line up with the leading axes of the points, as in `transform_points`.

    A point is invalid if it is not finite, has `z <= 0` (a fisheye sees past 90 degrees), or lies beyond the radius
    at which the distortion stops growing. Falling outside the image does not make it invalid.

    Args:
        points: In the world if `cam_from_world` is given, else in the camera: x right, y down, z ahead.
        K: `(..., 3, 3)`, of which fx, fy, cx, cy and the skew are read.
        cam_from_world: A pose, applied first.
        dist: In OpenCV's order: 4, 5 or 8 coefficients for "radtan", 4 for "fisheye". None means zeros.
        model: Required with 4 coefficients, which fit both; otherwise it defaults to "radtan".
        fill: What an invalid record gets; its gradient is exactly 0. Pass a finite one in training,
            where a NaN survives multiplication by a mask.
        return_valid: Return `(pixels, valid)`, with `valid` a bool `(...)`.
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
    K: Mat3,
    world_from_cam: Pose | None,
    dist: _Distortion | None,
    model: _Model | None,
    fill: Scalar,
    return_valid: bool,
) -> Values:
    return _filled(*_lift(Lens(dist, model), pixels, depth, K, world_from_cam), fill, return_valid)


@exposes(_unproject, LeadingAxes("pixels", "depth"))
def unproject(
    pixels: ArrayLike[Array],
    depth: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    world_from_cam: ArrayLike[Array] | None = None,
    dist: ArrayLike[Array] | None = None,
    model: _Model | None = None,
    fill: float = nan,
    return_valid: bool = False,
    out: ArrayLike[Array] | None = None,
) -> Array:
    """The points `(..., 3)` seen at `pixels` `(..., 2)` with z equal to `depth` `(...)`: the inverse of `project`.

    A record is invalid, and gets `fill`, if it is not finite, its depth is not positive, or no ray ahead of the
    camera gives its pixel. Pass a finite `fill` in training. The other arguments are as in `project`.

    Examples:
        >>> K = [[500, 0, 320], [0, 500, 240], [0, 0, 1]]
        >>> smallmat.unproject([420, 290], 2, K)
        array([0.4, 0.2, 2. ])
    """


def _pixel_rays(
    pixels: Vec2, K: Mat3, dist: _Distortion | None, model: _Model | None, fill: Scalar, return_valid: bool
) -> Values:
    return _filled(*Lens(dist, model).ray(pixels, K), fill, return_valid)


@exposes(_pixel_rays, LeadingAxes("pixels"))
def pixel_rays(
    pixels: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    dist: ArrayLike[Array] | None = None,
    model: _Model | None = None,
    fill: float = nan,
    return_valid: bool = False,
    out: ArrayLike[Array] | None = None,
) -> Array:
    """The unit bearings `(..., 3)` of `pixels` `(..., 2)`, in the camera. A fisheye's may point past 90 degrees.

    A pixel that no ray gives is invalid and gets `fill`; pass a finite one in training. The other arguments are as
    in `project`.

    Examples:
        >>> K = [[500, 0, 320], [0, 500, 240], [0, 0, 1]]
        >>> smallmat.pixel_rays([695, 240], K)
        array([0.6, 0. , 0.8])
    """


def _depth_to_points(
    depth: Scalar,
    K: Mat3,
    world_from_cam: Pose | None,
    dist: _Distortion | None,
    model: _Model | None,
    fill: Scalar,
    supplied: tuple[Scalar, ...],
) -> Values:
    return _filled(*_lift(Lens(dist, model), supplied[:2], depth, K, world_from_cam), fill, return_valid=False)


@exposes(_depth_to_points, Image("depth"))
def depth_to_points(
    depth: ArrayLike[Array],
    K: ArrayLike[Array],
    *,
    world_from_cam: ArrayLike[Array] | None = None,
    dist: ArrayLike[Array] | None = None,
    model: _Model | None = None,
    fill: float = nan,
    out: ArrayLike[Array] | None = None,
) -> Array:
    """`unproject` at every pixel of a depth image: `(..., H, W)` gives `(..., H, W, 3)`.

    The camera's arguments line up with the leading axes of `depth.shape[:-2]`. Pixels with no positive depth get
    `fill`; pass a finite one in training.

    Examples:
        >>> smallmat.depth_to_points([[2, 2], [2, 0]], np.eye(3))[:, 1]
        array([[ 2.,  0.,  2.],
               [nan, nan, nan]])
    """


def _reproject_depth(
    depth: Scalar, K: Mat3, dst_from_src: Pose, K_dst: Mat3 | None, fill: Scalar, supplied: tuple[Scalar, ...]
) -> Values:
    pinhole = Lens(None, None)
    point, lifted = pinhole.unproject(traced(supplied[:2]), depth, K)
    point = se3.apply(dst_from_src, point)
    pixel, seen = pinhole.project(point, K if K_dst is None else K_dst)
    return where(lifted & seen, pixel, fill), where(lifted & seen, point[2], fill), lifted & seen


@exposes(_reproject_depth, Image("depth"))
def reproject_depth(
    depth: ArrayLike[Array],
    K: ArrayLike[Array],
    dst_from_src: ArrayLike[Array],
    *,
    K_dst: ArrayLike[Array] | None = None,
    fill: float = -1.0,
) -> tuple[Array, Array, Array]:
    """Where each pixel of a depth image `(..., H, W)` lands in a second pinhole camera, which defaults to the first.

    Returns `(pixels, depth, valid)` of shapes `(..., H, W, 2)`, `(..., H, W)` and `(..., H, W)`. Where either depth is
    not positive, pixels and depth get `fill`, with a gradient of exactly 0. Keep `fill` finite in training.

    Examples:
        >>> dst_from_src = smallmat.make_pose(np.eye(3), [1, 0, 0])
        >>> pixels, depth, valid = smallmat.reproject_depth([[2, 0]], np.eye(3), dst_from_src)
        >>> pixels[0]
        array([[ 0.5,  0. ],
               [-1. , -1. ]])
    """
