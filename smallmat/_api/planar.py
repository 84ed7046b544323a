"""Planar poses, as x, y and heading."""

from typing import Annotated

import numpy as np

from .._core.arrays import Array, ArrayLike
from .._core.records import Mat3, Pose, Pose2, Record
from .._dispatch.batch_rules import LeadingAxes
from .._dispatch.public import exposes
from .._formulas import se2, se3
from .._graph.arrays import Symbolic, where
from .._graph.zeros import TOLERANCE

__all__ = [
    "matrix_to_se2",
    "pose_to_se2",
    "se2_between",
    "se2_compose",
    "se2_exp",
    "se2_invert",
    "se2_log",
    "se2_to_matrix",
    "se2_to_pose",
    "se2_transform",
    "wrap_angle",
]

_PlanarMatrix = Annotated[Symbolic, Record((3, 3), (2, 3), hint="for a (4, 4) pose use pose_to_se2")]
_SpatialPose = Annotated[
    Symbolic, Record((4, 4), (3, 4), rigid=True, hint="for a (3, 3) planar pose use matrix_to_se2")
]


@exposes(se2.wrap)
def wrap_angle(x: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`x` `(...)` less the whole turns that bring it into [-pi, pi]. An angle that is there already is unchanged.

    Past 600 turns in float32, or a million in float64, the error can be as large as the rounding of `x` itself.

    Examples:
        >>> smallmat.wrap_angle([1, 4, -7]).round(4)
        array([ 1.    , -2.2832, -0.7168])
    """


@exposes(se2.compose)
def se2_compose(a: ArrayLike[Array], b: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """Where a body at the planar pose `a` `(..., 3)` is after the step `b`, which is given in its own axes.

    A planar pose is x, y and heading. Every heading that comes back is in [-pi, pi].

    Examples:
        >>> smallmat.se2_compose([1, 0, np.pi / 2], [2, 0, 0]).round(4)
        array([1.    , 2.    , 1.5708])
    """


@exposes(se2.between)
def se2_between(a: ArrayLike[Array], b: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`se2_compose(se2_invert(a), b)`, the planar pose `b` `(..., 3)` seen from `a`.

    The positions are subtracted first, so nearby poses far from the origin keep their precision.

    Examples:
        >>> smallmat.se2_between([5e6, 0, 0], [5e6 + 1, 2, 0.5])
        array([1. , 2. , 0.5])
    """


@exposes(se2.invert)
def se2_invert(a: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The planar pose `(..., 3)` that undoes `a`.

    Examples:
        >>> smallmat.se2_invert([1, 2, np.pi / 2]).round(4)
        array([-2.    ,  1.    , -1.5708])
    """


@exposes(se2.apply, LeadingAxes("points"))
def se2_transform(a: ArrayLike[Array], points: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """Points `(..., 2)` turned and then moved by planar poses `(..., 3)`, lined up as in `transform_points`.

    Examples:
        >>> smallmat.se2_transform([1, 0, np.pi / 2], [[2, 0], [3, 0]])
        array([[1., 2.],
               [1., 3.]])
    """


@exposes(se2.exp)
def se2_exp(twist: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The planar pose `(..., 3)` at the end of the arc that a twist `[vx, vy, w]` `(..., 3)` drives in unit time.

    Examples:
        >>> smallmat.se2_exp([np.pi / 2, 0, np.pi / 2]).round(4)
        array([1.    , 1.    , 1.5708])
    """


@exposes(se2.log)
def se2_log(a: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The twist `[vx, vy, w]` `(..., 3)` whose `se2_exp` is the planar pose `a`, with `w` in [-pi, pi].

    Examples:
        >>> smallmat.se2_log(smallmat.se2_exp([1, 2, 0.5]))
        array([1. , 2. , 0.5])
    """


def _se2_to_matrix(a: Pose2) -> Mat3:
    return np.column_stack([se2.rotation(a)[:, :2], np.append(a[:2], 1)])


@exposes(_se2_to_matrix)
def se2_to_matrix(a: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The matrix `(..., 3, 3)` by which a planar pose `(..., 3)` acts on columns `[x, y, 1]`.

    Examples:
        >>> smallmat.se2_to_matrix([1, 2, np.pi / 6])[0].round(3)
        array([ 0.866, -0.5  ,  1.   ])
    """


def _matrix_to_se2(m: _PlanarMatrix) -> Pose2:
    pose = np.append(m[:2, 2], np.arctan2(m[1, 0] - m[0, 1], m[0, 0] + m[1, 1]))
    is_transposed = (abs(m[2:, :2]) > TOLERANCE).any() & (abs(m[:2, 2]) <= TOLERANCE).all() if len(m) == 3 else False
    return where(is_transposed, np.nan, pose)


@exposes(_matrix_to_se2)
def matrix_to_se2(m: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The planar pose `(..., 3)` of a matrix `(..., 3, 3)` or `(..., 2, 3)`, with the nearest rotation's heading.

    A matrix that is transposed, with its translation in the last row, gives NaN.

    Examples:
        >>> smallmat.matrix_to_se2([[0, -1, 1], [1, 0, 2], [0, 0, 1]]).round(4)
        array([1.    , 2.    , 1.5708])
    """


def _se2_to_pose(a: Pose2) -> Pose:
    return se3.join(se2.rotation(a), np.append(a[:2], 0))


@exposes(_se2_to_pose)
def se2_to_pose(a: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The pose `(..., 4, 4)` of a planar pose `(..., 3)`: at z = 0, and turned about z.

    Examples:
        >>> smallmat.se2_to_pose([1, 2, 0.5])[:, 3]
        array([1., 2., 0., 1.])
    """


def _pose_to_se2(T: _SpatialPose) -> Pose2:
    return np.append(T[:2, 3], np.arctan2(T[1, 0], T[0, 0]))


@exposes(_pose_to_se2)
def pose_to_se2(T: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """A pose `(..., 4, 4)` seen from above, as `(..., 3)`: x, y, and the heading of its x axis, which is its yaw.

    Examples:
        >>> smallmat.pose_to_se2(smallmat.make_pose(smallmat.rpy_to_matrix([0.1, 0.2, 0.3]), [1, 2, 3]))
        array([1. , 2. , 0.3])
    """
