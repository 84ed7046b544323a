"""Statistics and fits of whole sets of points, rotations and rays. Each is a few kernels that add up, and one more."""

from collections.abc import Callable, Mapping
from math import nan
from typing import Annotated, Literal, TypeVar, overload

import numpy as np

from .._core.arrays import Array, ArrayLike
from .._core.records import Pose, PoseOrRotation, Record, Scalar, Vec3
from .._dispatch.batch_rules import OverPoints
from .._dispatch.public import kernel, made_of
from .._formulas import moments, procrustes
from .._formulas.linear import all_finite, mirrored
from .._graph.arrays import OneOrMore, Symbolic, cast, where
from .._graph.opcodes import Type
from .._graph.routines import computed_in

__all__ = ["align_points", "covariance", "fit_rotation", "mean_rotation", "triangulate"]

_Point = Annotated[Symbolic, Record((1,), (2,), (3,), (4,))]
_Totals = Annotated[Symbolic, Record((2,), (3,), (4,), (5,))]
_Moments = Annotated[Symbolic, Record((2, 2), (3, 3), (4, 4), (5, 5), dtype=np.float64)]
_PairMoments = Annotated[Symbolic, Record((4, 4), dtype=np.float64)]
_Correlation = Annotated[Symbolic, Record((3, 3), dtype=np.float64)]
_Spread = Annotated[Symbolic, Record((), dtype=np.float64)]
_Weight = Annotated[Symbolic, Record((1,))]
_Array = TypeVar("_Array")
_PairTotals = Annotated[Symbolic, Record((7,))]
_Terms = Annotated[Symbolic, Record((3, 4))]
_OVER_POINTS = OverPoints("points", "src", "dst", "R", "weights")
_OVER_VIEWS = OverPoints("world_from_cam", "rays", "weights", axis="V")


def _wide(*records: Symbolic) -> Symbolic:
    """Moments square a cloud's condition number, so they are formed in float64, whatever the call's dtype."""
    return cast(np.concatenate(records), Type.FLOAT64)


def _solved(formula: Callable[..., object], *records: Symbolic) -> tuple[Symbolic, ...]:
    """The fit in float64, rounded to the call's dtype."""
    return tuple(cast(x, Type.REAL) for x in computed_in(Type.FLOAT64, formula, *records))


def _constant(value: _Array) -> _Array:
    """Detach it, so that autograd does not go back through a pass on which no gradient depends."""
    return value.detach() if hasattr(value, "detach") else value


def _in_space(variant: Mapping[str, object]) -> bool:
    return all(
        variant.get(name, shape) == shape for name, shape in (("points", (3,)), ("totals", (4,)), ("sums", (4, 4)))
    )


@kernel(_OVER_POINTS, warm=_in_space)
def _point_totals(points: _Point, weights: Scalar | None) -> Symbolic:
    return moments.totals(points, weights)


@kernel(_OVER_POINTS, warm=_in_space)
def _point_moments(points: _Point, weights: Scalar | None, totals: _Totals) -> Symbolic:
    weight, offset = moments.weighed(weights, _wide(points) - moments.centre(totals))
    return mirrored(moments.products(offset, offset, weight))


@kernel(warm=_in_space)
def _mean_and_covariance(totals: _Totals, sums: _Moments) -> tuple[Symbolic, ...]:
    def fit(centre: Symbolic, sums: Symbolic) -> tuple[Symbolic, Symbolic]:
        offset, _, covariance = moments.central(sums, 1 / sums[-1, -1])
        return centre + offset, mirrored(covariance)

    return _solved(fit, moments.centre(totals), sums)


@made_of(_point_totals, _point_moments, _mean_and_covariance)
def covariance(points: ArrayLike[Array], *, weights: ArrayLike[Array] | None = None) -> tuple[Array, Array]:
    """The mean `(..., d)` and covariance `(..., d, d)` of points `(..., N, d)`, with d from 1 to 4.

    The covariance is divided by the total weight. A point whose weight `(..., N)` is 0 has no effect, even if it is
    NaN. No points, weights that are all 0, or a negative weight give NaN, as in every fit.

    For each point's neighbourhood, pass `take(cloud, neighbours)`.

    Examples:
        >>> smallmat.covariance([[1e9, 0], [1e9 + 2, 0]])[1]
        array([[1., 0.],
               [0., 0.]])
    """
    totals = _constant(_point_totals(points, weights))
    return _mean_and_covariance(totals, _point_moments(points, weights, totals))


@kernel(_OVER_POINTS)
def _pair_totals(src: Vec3, dst: Vec3, weights: Scalar | None) -> Symbolic:
    return moments.totals(np.concatenate([src, dst]), weights)


@kernel(_OVER_POINTS)
def _pair_moments(src: Vec3, dst: Vec3, weights: Scalar | None, totals: _PairTotals) -> tuple[Symbolic, Symbolic]:
    weight, offsets = moments.weighed(weights, _wide(src, dst) - moments.centre(totals))
    return moments.products(offsets[3:], offsets[:3], weight), (offsets[:3] * weight) @ offsets[:3]


@kernel()
def _alignment(totals: _PairTotals, sums: _PairMoments, spread: _Spread, scale: bool) -> Symbolic:
    return _solved(moments.similarity, moments.centre(totals), sums, *[spread] * scale)[0]


@made_of(_pair_totals, _pair_moments, _alignment)
def align_points(
    src: ArrayLike[Array],
    dst: ArrayLike[Array],
    *,
    weights: ArrayLike[Array] | None = None,
    scale: bool = False,
    out: ArrayLike[Array] | None = None,
) -> Array:
    """The pose `dst_from_src` `(..., 4, 4)` with the least weighted squared distance between points `(..., N, 3)`.

    With `scale` it is the similarity `[sR | t]`. The rotation is always proper, and where several fit equally it is
    one of them. A pair whose weight `(..., N)` is 0 has no effect, even if it is NaN.

    Examples:
        >>> smallmat.align_points(np.eye(3), 2 * np.eye(3) + [5, 0, 0], scale=True)[0].round(9) + 0
        array([2., 0., 0., 5.])
    """
    totals = _constant(_pair_totals(src, dst, weights))
    return _alignment(totals, *_pair_moments(src, dst, weights, totals), scale, out=out)


@kernel(_OVER_POINTS)
def _correlation(src: Vec3, dst: Vec3, weights: Scalar | None) -> tuple[Symbolic, Symbolic]:
    weight, src, dst = moments.weighed(weights, _wide(src), _wide(dst))
    return np.outer(dst * weight, src), np.reshape(weight, 1)


@kernel()
def _nearest_rotation(sums: _Correlation, weight: _Weight) -> Symbolic:
    return where(weight[0] > 0, _solved(procrustes.nearest, sums)[0], nan)


@made_of(_correlation, _nearest_rotation)
def fit_rotation(
    src: ArrayLike[Array],
    dst: ArrayLike[Array],
    *,
    weights: ArrayLike[Array] | None = None,
    out: ArrayLike[Array] | None = None,
) -> Array:
    """The rotation `(..., 3, 3)` that takes the vectors `src` `(..., N, 3)` nearest to `dst`, with no centring.

    Examples:
        >>> smallmat.fit_rotation([[1, 0, 0], [0, 1, 0]], [[0, 1, 0], [-1, 0, 0]]).round(9)[1] + 0
        array([1., 0., 0.])
    """
    return _nearest_rotation(*_correlation(src, dst, weights), out=out)


@kernel(_OVER_POINTS)
def _rotation_totals(R: PoseOrRotation, weights: Scalar | None) -> tuple[Symbolic, Symbolic]:
    weight, R = moments.weighed(weights, R[:3, :3])
    return _wide(R) * weight, np.reshape(weight, 1)


@made_of(_rotation_totals, _nearest_rotation)
def mean_rotation(
    R: ArrayLike[Array], *, weights: ArrayLike[Array] | None = None, out: ArrayLike[Array] | None = None
) -> Array:
    """The chordal mean `(..., 3, 3)` of rotations `(..., N, 3, 3)`, or of poses' rotations: the nearest to their sum.

    Examples:
        >>> yaws = smallmat.so3_exp(np.radians([[0, 0, 170], [0, 0, -170]]))
        >>> np.degrees(smallmat.rotation_angle(smallmat.mean_rotation(yaws))).round(6).item()
        180.0
    """
    return _nearest_rotation(*_rotation_totals(R, weights), out=out)


@kernel(_OVER_VIEWS)
def _ray_totals(world_from_cam: Pose, rays: Vec3, weights: Scalar | None) -> Symbolic:
    return moments.totals(moments.ray_in_world(world_from_cam, rays), weights)


@kernel(_OVER_VIEWS)
def _ray_terms(world_from_cam: Pose, rays: Vec3, weights: Scalar | None, totals: _PairTotals) -> Symbolic:
    return moments.ray_terms(moments.ray_in_world(world_from_cam, rays), weights, moments.centre(totals))


@kernel()
def _crossing(terms: _Terms, totals: _PairTotals) -> Symbolic:
    return moments.nearest_to_rays(terms, moments.centre(totals))


@kernel(_OVER_VIEWS)
def _count_behind(world_from_cam: Pose, rays: Vec3, weights: Scalar | None, point: Vec3) -> Symbolic:
    ray = moments.ray_in_world(world_from_cam, rays)
    is_behind = (point - ray[:3]) @ ray[3:] <= 0
    return where(is_behind if weights is None else is_behind & (weights != 0), 1.0, 0.0)


@kernel()
def _if_ahead(point: Vec3, behind: Scalar, fill: Scalar, return_valid: bool) -> OneOrMore:
    valid = (behind == 0) & all_finite(point)
    return (where(valid, point, fill), valid) if return_valid else where(valid, point, fill)


@overload
def triangulate(
    world_from_cam: ArrayLike[Array],
    rays: ArrayLike[Array],
    *,
    weights: ArrayLike[Array] | None = None,
    fill: float = nan,
    return_valid: Literal[False] = False,
    out: ArrayLike[Array] | None = None,
) -> Array: ...


@overload
def triangulate(
    world_from_cam: ArrayLike[Array],
    rays: ArrayLike[Array],
    *,
    weights: ArrayLike[Array] | None = None,
    fill: float = nan,
    return_valid: Literal[True],
) -> tuple[Array, Array]: ...


@made_of(_ray_totals, _ray_terms, _crossing, _count_behind, _if_ahead)
def triangulate(
    world_from_cam: ArrayLike[Array],
    rays: ArrayLike[Array],
    *,
    weights: ArrayLike[Array] | None = None,
    fill: float = nan,
    return_valid: bool = False,
    out: ArrayLike[Array] | None = None,
) -> Array | tuple[Array, Array]:
    """The point `(..., 3)` with the least weighted sum of squared distances to the rays of V cameras.

    It is invalid, and gets `fill`, if the rays are parallel or it lies backward along one.

    Args:
        world_from_cam: `(..., V, 4, 4)`.
        rays: `(..., V, 3)` in each camera's axes, of any length and direction, as from `pixel_rays`.
        weights: `(..., V)`. A view of weight 0 has no effect, even if it is NaN.
        fill: The value of an invalid point.
        return_valid: Return `(points, valid)`.
        out: Where to write the points.

    Examples:
        >>> cameras = smallmat.make_pose(np.eye(3), [[0, 0, 0], [1, 0, 0]])
        >>> smallmat.triangulate(cameras, [[0.2, 0.1, 1], [0, 0.1, 1]]).round(9)
        array([1. , 0.5, 5. ])
    """
    totals = _constant(_ray_totals(world_from_cam, rays, weights))
    point = _crossing(_ray_terms(world_from_cam, rays, weights, totals), totals)
    return _if_ahead(point, _constant(_count_behind(world_from_cam, rays, weights, point)), fill, return_valid, out=out)
