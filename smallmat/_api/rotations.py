"""Rotations as matrices, rotation vectors, quaternions, roll-pitch-yaw and the 6D form."""

from typing import Annotated, Literal

import numpy as np

from .._core.arrays import Array, ArrayLike
from .._core.records import Pose, Quat, Record, Rot3, Scalar, Values, Vec3
from .._dispatch.public import exposes
from .._dispatch.rules import LeadingAxes
from .._formulas import se3, so3

__all__ = [
    "matrix_to_quat",
    "matrix_to_rot6d",
    "matrix_to_rpy",
    "pose_from_quat",
    "pose_to_quat",
    "quat_conjugate",
    "quat_multiply",
    "quat_rotate",
    "quat_to_matrix",
    "rot6d_to_matrix",
    "rpy_to_matrix",
    "slerp",
    "so3_exp",
    "so3_log",
]

_Order = Literal["xyzw", "wxyz"]
_Layout = Literal["rows", "columns", "interleaved"]
_SixNumbers = Annotated[Values, Record((6,))]


def _to_xyzw(q: Quat, order: _Order) -> Quat:
    return q if order == "xyzw" else np.roll(q, -1)


def _from_xyzw(q: Quat, order: _Order) -> Quat:
    return q if order == "xyzw" else np.roll(q, 1)


def _so3_exp(rotvec: Vec3) -> Rot3:
    return so3.exp(rotvec)


@exposes(_so3_exp)
def so3_exp(rotvec: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The rotation `(..., 3, 3)` by `|rotvec|` radians about `rotvec` `(..., 3)`.

    Examples:
        >>> smallmat.so3_exp([0, 0, np.pi / 6])[:, 0].round(3)
        array([0.866, 0.5  , 0.   ])
    """


def _so3_log(R: Rot3) -> Vec3:
    return so3.log(R)


@exposes(_so3_log)
def so3_log(R: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The rotation vector `(..., 3)` whose `so3_exp` is `R` `(..., 3, 3)`, with an angle in [0, pi].

    Examples:
        >>> smallmat.so3_log([[0, -1, 0], [1, 0, 0], [0, 0, 1]]).round(4)
        array([0.    , 0.    , 1.5708])
    """


def _quat_to_matrix(q: Quat, order: _Order) -> Rot3:
    return so3.from_quaternion(_to_xyzw(q, order))


@exposes(_quat_to_matrix)
def quat_to_matrix(q: ArrayLike[Array], *, order: _Order, out: ArrayLike[Array] | None = None) -> Array:
    """The rotation `(..., 3, 3)` of a quaternion `(..., 4)`, which is normalised first; zero gives NaN.

    `order` is "xyzw" (SciPy, ROS) or "wxyz" (COLMAP, MuJoCo, PyTorch3D).
    It has no default: a wrong guess cannot be detected.

    Examples:
        >>> smallmat.quat_to_matrix([0, 0, 1, 0], order="xyzw").diagonal()
        array([-1., -1.,  1.])
    """


def _matrix_to_quat(R: Rot3, order: _Order) -> Quat:
    return _from_xyzw(so3.to_quaternion(R), order)


@exposes(_matrix_to_quat)
def matrix_to_quat(R: ArrayLike[Array], *, order: _Order, out: ArrayLike[Array] | None = None) -> Array:
    """The unit quaternion `(..., 4)` of a rotation `(..., 3, 3)`, with `w >= 0`, in the `order` "xyzw" or "wxyz".

    Examples:
        >>> smallmat.matrix_to_quat(np.eye(3), order="wxyz")
        array([1., 0., 0., 0.])
    """


def _pose_from_quat(t: Vec3, q: Quat, order: _Order) -> Pose:
    return se3.join(so3.from_quaternion(_to_xyzw(q, order)), t)


@exposes(_pose_from_quat)
def pose_from_quat(
    t: ArrayLike[Array], q: ArrayLike[Array], *, order: _Order, out: ArrayLike[Array] | None = None
) -> Array:
    """The pose `(..., 4, 4)` with translation `(..., 3)` and the rotation of a quaternion `(..., 4)`, normalised first.

    Examples:
        >>> smallmat.pose_from_quat([1, 2, 3], [0, 0, 0, 1], order="xyzw")[0]
        array([1., 0., 0., 1.])
    """


def _pose_to_quat(T: Pose, order: _Order) -> tuple[Vec3, Quat]:
    R, t = se3.split(T)
    return t, _from_xyzw(so3.to_quaternion(R), order)


@exposes(_pose_to_quat)
def pose_to_quat(T: ArrayLike[Array], *, order: _Order) -> tuple[Array, Array]:
    """`(t, q)` of a pose: its translation `(..., 3)` and its unit quaternion `(..., 4)`, with `w >= 0`.

    Examples:
        >>> smallmat.pose_to_quat(np.eye(4), order="xyzw")
        (array([0., 0., 0.]), array([0., 0., 0., 1.]))
    """


def _quat_multiply(a: Quat, b: Quat, order: _Order) -> Quat:
    return _from_xyzw(so3.multiply(_to_xyzw(a, order), _to_xyzw(b, order)), order)


@exposes(_quat_multiply)
def quat_multiply(
    a: ArrayLike[Array], b: ArrayLike[Array], *, order: _Order, out: ArrayLike[Array] | None = None
) -> Array:
    """The Hamilton product of quaternions `(..., 4)`; `b` acts first. Nothing is normalised.

    Examples:
        >>> smallmat.quat_multiply([1, 0, 0, 0], [0, 1, 0, 0], order="xyzw")
        array([0., 0., 1., 0.])
    """


def _quat_conjugate(q: Quat, order: _Order) -> Quat:
    return _from_xyzw(so3.conjugate(_to_xyzw(q, order)), order)


@exposes(_quat_conjugate)
def quat_conjugate(q: ArrayLike[Array], *, order: _Order, out: ArrayLike[Array] | None = None) -> Array:
    """The quaternion `(..., 4)` with its vector part negated, which is the inverse rotation. It is not normalised.

    Examples:
        >>> smallmat.quat_conjugate([1, 2, 3, 4], order="wxyz")
        array([ 1., -2., -3., -4.])
    """


def _quat_rotate(q: Quat, v: Vec3, order: _Order) -> Vec3:
    return so3.from_quaternion(_to_xyzw(q, order)) @ v


@exposes(_quat_rotate, LeadingAxes("v"))
def quat_rotate(
    q: ArrayLike[Array], v: ArrayLike[Array], *, order: _Order, out: ArrayLike[Array] | None = None
) -> Array:
    """Vectors `(..., 3)` rotated by a quaternion `(..., 4)`, normalised first and lined up as in `transform_points`.

    Examples:
        >>> smallmat.quat_rotate([0, 0, 1, 1], [1, 0, 0], order="xyzw")
        array([0., 1., 0.])
    """


def _slerp(q0: Quat, q1: Quat, s: Scalar) -> Quat:
    return so3.slerp(q0, q1, s)


@exposes(_slerp)
def slerp(
    q0: ArrayLike[Array], q1: ArrayLike[Array], s: ArrayLike[Array], *, out: ArrayLike[Array] | None = None
) -> Array:
    """The unit quaternion a fraction `s` `(...)` along the short arc from `q0` to `q1` `(..., 4)`, on `q0`'s side.

    Both are normalised first. Either component order works, and `s` may leave [0, 1].

    Examples:
        >>> smallmat.slerp([0, 0, 0, 1], [0, 0, 1, 0], 0.5).round(4)
        array([0.    , 0.    , 0.7071, 0.7071])
    """


def _rpy_to_matrix(rpy: Vec3) -> Rot3:
    return so3.from_rpy(rpy)


@exposes(_rpy_to_matrix)
def rpy_to_matrix(rpy: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`Rz(yaw) @ Ry(pitch) @ Rx(roll)`, as in URDF: `(..., 3)` radians give `(..., 3, 3)`.

    Examples:
        >>> smallmat.rpy_to_matrix([0, 0, np.pi / 6])[:2, 0].round(3)
        array([0.866, 0.5  ])
    """


def _matrix_to_rpy(R: Rot3) -> Vec3:
    return so3.to_rpy(R)


@exposes(_matrix_to_rpy)
def matrix_to_rpy(R: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """Roll, pitch and yaw `(..., 3)` of a rotation `(..., 3, 3)`, with pitch in [-pi/2, pi/2].

    In gimbal lock only their sum or difference is determined; the angles returned still rebuild `R`.

    Examples:
        >>> smallmat.matrix_to_rpy(smallmat.rpy_to_matrix([0.1, 0.2, 0.3]))
        array([0.1, 0.2, 0.3])
    """


def _rot6d_to_matrix(x: _SixNumbers, layout: _Layout) -> Rot3:
    rows = so3.gram_schmidt(*(x.reshape(3, 2).T if layout == "interleaved" else x.reshape(2, 3)))
    return rows if layout == "rows" else rows.T


@exposes(_rot6d_to_matrix)
def rot6d_to_matrix(x: ArrayLike[Array], *, layout: _Layout, out: ArrayLike[Array] | None = None) -> Array:
    """The rotation `(..., 3, 3)` that Gram-Schmidt makes of two vectors `(..., 6)`.

    `layout` says what they are: the first two "rows" (PyTorch3D), the first two "columns" (Zhou et al.), or
    `R[:, :2]` flattened, "interleaved" (SPIN).
    Zero or parallel vectors determine no rotation; the missing axes are zero.

    Examples:
        >>> smallmat.rot6d_to_matrix([2, 0, 0, 1, 3, 0], layout="rows").diagonal()
        array([1., 1., 1.])
    """


def _matrix_to_rot6d(R: Rot3, layout: _Layout) -> _SixNumbers:
    return {"rows": R[:2], "columns": R.T[:2], "interleaved": R[:, :2]}[layout].ravel()


@exposes(_matrix_to_rot6d)
def matrix_to_rot6d(R: ArrayLike[Array], *, layout: _Layout, out: ArrayLike[Array] | None = None) -> Array:
    """Two rows or columns of a rotation `(..., 3, 3)` as `(..., 6)`, in a `layout` of `rot6d_to_matrix`.

    Examples:
        >>> smallmat.matrix_to_rot6d(np.eye(3), layout="interleaved")
        array([1., 0., 0., 1., 0., 0.])
    """
