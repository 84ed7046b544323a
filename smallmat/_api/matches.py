"""The geometry of matches: the minimal solvers, and the error of a match between two views."""

from typing import Annotated

from .._core.arrays import Array, ArrayLike
from .._core.records import Record
from .._dispatch.public import exposes
from .._formulas import epipolar, five_points, three_points
from .._graph.arrays import Symbolic

__all__ = ["decompose_essential", "epipolar_error", "essential_5pt", "p3p"]

_Three = Annotated[Symbolic, Record((3, 3), hint="; for more matches, use estimate_pose")]
_Five = Annotated[Symbolic, Record((5, 3), hint="; for more matches, use estimate_relative_pose")]


def _p3p(points: _Three, rays: _Three) -> Symbolic:
    return three_points.poses(points, rays)


@exposes(_p3p)
def p3p(points: ArrayLike[Array], rays: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """Every pose `cam_from_world` `(..., 4, 4, 4)` that puts three points on their rays.

    There are up to four. They come first, by rising distance to the first point, and NaN fills the other places.
    Points on a line have none.

    Args:
        points: `(..., 3, 3)` in the world, a row for each match.
        rays: `(..., 3, 3)` in the camera's axes, of any length and direction, as from `pixel_rays`.
        out: Where to write the poses.

    Examples:
        >>> points = np.array([[1, 0, 0], [0, 2, 0], [-1, -1, 1]])
        >>> smallmat.p3p(points, points + [0, 0, 5])[:, 2, 3].round(3)
        array([3.98, 5.  ,  nan,  nan])
    """


def _essential_5pt(rays_a: _Five, rays_b: _Five) -> Symbolic:
    return five_points.essential_matrices(rays_a, rays_b)


@exposes(_essential_5pt)
def essential_5pt(rays_a: ArrayLike[Array], rays_b: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """Every essential matrix `(..., 10, 3, 3)` with `b @ E @ a = 0` for five pairs of rays `(..., 5, 3)`.

    There are up to ten. They come first, by rising `E[0, 0]`, and NaN fills the other places. Each has norm 1, and its
    largest element is positive. Prefer float64, since float32 misses some solutions.

    Examples:
        >>> a = np.array([[0, 0, 4], [1, 0, 5], [0, 2, 3], [-1, 1, 6], [2, -1, 4]])
        >>> E = smallmat.essential_5pt(a, a + [1, 0, 0])
        >>> np.nanmin(abs(abs(E) - abs(smallmat.hat([0.5**0.5, 0, 0]))).max((1, 2))).round(9).item()
        0.0
    """


@exposes(epipolar.poses)
def decompose_essential(E: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The four poses `b_from_a` `(..., 4, 4, 4)` of an essential matrix `(..., 3, 3)`, with translations of length 1.

    They are (R, t), (R, -t), (S, t) and (S, -t), where `hat(t) @ R` is a positive multiple of `E` and t's largest
    element is positive. Only one puts a scene in front of both cameras. Any other matrix stands for the nearest
    essential one, and gives NaN if that is not unique.

    Examples:
        >>> smallmat.decompose_essential(smallmat.hat([2, 0, 0]))[0].round(9) + 0
        array([[1., 0., 0., 1.],
               [0., 1., 0., 0.],
               [0., 0., 1., 0.],
               [0., 0., 0., 1.]])
    """


@exposes(epipolar.sampson_error)
def epipolar_error(
    b_from_a: ArrayLike[Array], ray_a: ArrayLike[Array], ray_b: ArrayLike[Array], *, out: ArrayLike[Array] | None = None
) -> Array:
    """Sampson's error `(...)`: how far two rays `(..., 3)` must turn to lie in one plane with the baseline.

    It is the root of the sum of both squared turns, in radians and to first order, with the sign of
    `ray_b @ hat(t) @ R @ ray_a`. No length matters, but a pose with no translation gives NaN.

    Examples:
        >>> sideways = smallmat.make_pose(np.eye(3), [1, 0, 0])
        >>> smallmat.epipolar_error(sideways, [0, 0, 1], [[0.2, 0, 1], [0, 0.01, 1]]).round(4) + 0
        array([ 0.    , -0.0071])
    """
