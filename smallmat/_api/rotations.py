"""Rotations as matrices, rotation vectors, quaternions, Euler angles and the 6D form."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np

from .._core.arrays import Array, ArrayLike
from .._core.records import Pose, PoseOrRotation, Quat, Record, Rot3, Scalar, Vec3
from .._dispatch.batch_rules import LeadingAxes
from .._dispatch.public import exposes
from .._formulas import directions, euler, linear, se3, so3
from .._formulas.euler import EulerSequence
from .._graph.arrays import Symbolic
from .._graph.special import epsilon

__all__ = [
    "euler_to_matrix",
    "look_at",
    "matrix_to_euler",
    "matrix_to_quat",
    "matrix_to_rot6d",
    "matrix_to_rpy",
    "pose_from_quat",
    "pose_to_quat",
    "quat_conjugate",
    "quat_multiply",
    "quat_rotate",
    "quat_to_matrix",
    "quat_to_rotvec",
    "rot6d_to_matrix",
    "rotation_angle",
    "rotvec_to_quat",
    "rpy_to_matrix",
    "shortest_arc",
    "slerp",
    "so3_exp",
    "so3_log",
]

_Order = Literal["xyzw", "wxyz"]
_Layout = Literal["rows", "columns", "interleaved"]
_SixNumbers = Annotated[Symbolic, Record((6,))]
_RotationOrPose = Annotated[Symbolic, Record((3, 3), (4, 4), (3, 4), rigid=True)]
VectorOrColumn = Annotated[Symbolic, Record((3,), (3, 1))]
"""OpenCV's rvec and tvec are columns. The last axis tells the two apart, so `(3, 3)` is three vectors."""


def _is_plain_rotation(variant: Mapping[str, object]) -> bool:
    return variant["R"] == (3, 3)


def _is_yaw_pitch_roll(variant: Mapping[str, object]) -> bool:
    return variant["seq"] == "ZYX" and not variant["degrees"] and variant.get("R", (3, 3)) == (3, 3)


def _to_xyzw(q: Quat, order: _Order) -> Quat:
    return q if order == "xyzw" else np.roll(q, -1)


def _from_xyzw(q: Quat, order: _Order) -> Quat:
    return q if order == "xyzw" else np.roll(q, 1)


def _so3_exp(rotvec: VectorOrColumn) -> Rot3:
    return so3.exp(rotvec.ravel())


@exposes(_so3_exp, warm=lambda variant: variant["rotvec"] == (3,))
def so3_exp(rotvec: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The rotation `(..., 3, 3)` by `|rotvec|` radians about `rotvec` `(..., 3)`, or OpenCV's `(..., 3, 1)`.

    Examples:
        >>> smallmat.so3_exp([0, 0, np.pi / 6])[:, 0].round(3)
        array([0.866, 0.5  , 0.   ])
    """


def _so3_log(R: _RotationOrPose) -> Vec3:
    return so3.log(R[:3, :3])


@exposes(_so3_log, warm=_is_plain_rotation)
def so3_log(R: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The rotation vector `(..., 3)` whose `so3_exp` is `R` `(..., 3, 3)`, or a pose's, with an angle in [0, pi].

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


def _matrix_to_quat(R: _RotationOrPose, order: _Order) -> Quat:
    return _from_xyzw(so3.to_quaternion(R[:3, :3]), order)


@exposes(_matrix_to_quat, warm=_is_plain_rotation)
def matrix_to_quat(R: ArrayLike[Array], *, order: _Order, out: ArrayLike[Array] | None = None) -> Array:
    """The unit quaternion `(..., 4)` of a rotation `(..., 3, 3)` or pose, with `w >= 0`, in either `order`.

    Examples:
        >>> smallmat.matrix_to_quat(np.eye(3), order="wxyz")
        array([1., 0., 0., 0.])
    """


def _rotvec_to_quat(rotvec: VectorOrColumn, order: _Order) -> Quat:
    return _from_xyzw(so3.exp_quaternion(rotvec.ravel()), order)


@exposes(_rotvec_to_quat, warm=lambda variant: variant["rotvec"] == (3,))
def rotvec_to_quat(rotvec: ArrayLike[Array], *, order: _Order, out: ArrayLike[Array] | None = None) -> Array:
    """The unit quaternion `(..., 4)` of a rotation vector `(..., 3)`. It is continuous, so `w` is negative past pi.

    Examples:
        >>> smallmat.rotvec_to_quat([0, 0, 1.5 * np.pi], order="xyzw").round(4)
        array([ 0.    ,  0.    ,  0.7071, -0.7071])
    """


def _quat_to_rotvec(q: Quat, order: _Order, shortest: bool) -> Vec3:
    q = linear.rescaled(_to_xyzw(q, order))
    return so3.log_quaternion(q)[0] if shortest else so3.log_signed_quaternion(q)


@exposes(_quat_to_rotvec)
def quat_to_rotvec(
    q: ArrayLike[Array], *, order: _Order, shortest: bool = True, out: ArrayLike[Array] | None = None
) -> Array:
    """The rotation vector `(..., 3)` of a quaternion `(..., 4)`, which is normalised first; zero gives NaN.

    The angle is in [0, pi]. With `shortest=False` a negative `w` gives an angle up to 2 pi, which undoes
    `rotvec_to_quat`.

    Examples:
        >>> smallmat.quat_to_rotvec([0, 0, 1, -1], order="xyzw", shortest=False) / np.pi
        array([0. , 0. , 1.5])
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


@exposes(so3.slerp)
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
    return euler.to_matrix(rpy, "xyz")


@exposes(_rpy_to_matrix)
def rpy_to_matrix(rpy: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`Rz(yaw) @ Ry(pitch) @ Rx(roll)`, as in URDF: `(..., 3)` radians give `(..., 3, 3)`.

    Examples:
        >>> smallmat.rpy_to_matrix([0, 0, np.pi / 6])[:2, 0].round(3)
        array([0.866, 0.5  ])
    """


def _matrix_to_rpy(R: _RotationOrPose) -> Vec3:
    return euler.from_matrix(R[:3, :3], "xyz", lock=0)


@exposes(_matrix_to_rpy, warm=_is_plain_rotation)
def matrix_to_rpy(R: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """Roll, pitch and yaw `(..., 3)` of a rotation `(..., 3, 3)` or pose, with pitch in [-pi/2, pi/2].

    In gimbal lock only their sum or difference is determined; the angles returned still rebuild `R`.

    Examples:
        >>> smallmat.matrix_to_rpy(smallmat.rpy_to_matrix([0.1, 0.2, 0.3]))
        array([0.1, 0.2, 0.3])
    """


def _euler_to_matrix(angles: Vec3, seq: EulerSequence, degrees: bool) -> Rot3:
    return euler.to_matrix(angles * (math.pi / 180 if degrees else 1), seq)


@exposes(_euler_to_matrix, warm=_is_yaw_pitch_roll)
def euler_to_matrix(
    angles: ArrayLike[Array], *, seq: EulerSequence, degrees: bool = False, out: ArrayLike[Array] | None = None
) -> Array:
    """The rotation `(..., 3, 3)` of Euler angles `(..., 3)`, one for each letter of `seq`, as in SciPy.

    Upper case turns about the moving axes: "ZYX" is `Rz(a) @ Ry(b) @ Rx(c)`.
    Lower case turns about the fixed ones: "zyx" is `Rx(c) @ Ry(b) @ Rz(a)`.

    Examples:
        >>> smallmat.euler_to_matrix([30, 0, 0], seq="ZYX", degrees=True)[:2, 0].round(3)
        array([0.866, 0.5  ])
    """


def _matrix_to_euler(R: _RotationOrPose, seq: EulerSequence, degrees: bool) -> Vec3:
    return euler.from_matrix(R[:3, :3], seq, lock=8 * epsilon()) * (180 / math.pi if degrees else 1)


@exposes(_matrix_to_euler, warm=_is_yaw_pitch_roll)
def matrix_to_euler(
    R: ArrayLike[Array], *, seq: EulerSequence, degrees: bool = False, out: ArrayLike[Array] | None = None
) -> Array:
    """The Euler angles `(..., 3)` of a rotation `(..., 3, 3)` or pose, for a `seq` of `euler_to_matrix`.

    The first and third are in [-pi, pi]. The second is in [-pi/2, pi/2], or in [0, pi] if `seq` ends as it starts.
    In gimbal lock, to within rounding, the third is 0. These are SciPy's choices.

    Examples:
        >>> R = smallmat.euler_to_matrix([50, 90, 20], seq="ZYX", degrees=True)
        >>> smallmat.matrix_to_euler(R, seq="ZYX", degrees=True)
        array([30., 90.,  0.])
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


def _matrix_to_rot6d(R: _RotationOrPose, layout: _Layout) -> _SixNumbers:
    R = R[:3, :3]
    return {"rows": R[:2], "columns": R.T[:2], "interleaved": R[:, :2]}[layout].ravel()


@exposes(_matrix_to_rot6d, warm=_is_plain_rotation)
def matrix_to_rot6d(R: ArrayLike[Array], *, layout: _Layout, out: ArrayLike[Array] | None = None) -> Array:
    """Two rows or columns of a rotation `(..., 3, 3)` or pose as `(..., 6)`, in a `layout` of `rot6d_to_matrix`.

    Examples:
        >>> smallmat.matrix_to_rot6d(np.eye(3), layout="interleaved")
        array([1., 0., 0., 1., 0., 0.])
    """


def _rotation_angle(a: PoseOrRotation, b: PoseOrRotation | None) -> Scalar:
    return so3.angle(a[:3, :3] if b is None else a[:3, :3].T @ b[:3, :3])


@exposes(_rotation_angle, warm=lambda variant: variant["a"] == (3, 3) and variant["b"] in (None, (3, 3)))
def rotation_angle(
    a: ArrayLike[Array], b: ArrayLike[Array] | None = None, *, out: ArrayLike[Array] | None = None
) -> Array:
    """The angle `(...)` in [0, pi] by which `a` turns, or from `a` to `b`. Each is a rotation `(..., 3, 3)` or a pose.

    Unlike the arccosine of a trace, it keeps its digits and a finite gradient at 0 and at pi.

    Examples:
        >>> print(smallmat.rotation_angle(smallmat.so3_exp([0, 0, 0.25]), smallmat.so3_exp([0, 0, 1])).round(6))
        0.75
    """


@exposes(directions.shortest_arc)
def shortest_arc(u: ArrayLike[Array], v: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The least rotation `(..., 3, 3)` that takes the direction of `u` `(..., 3)` to that of `v`.

    Opposite directions give one of the half turns that do so. A zero vector gives NaN.

    Examples:
        >>> smallmat.shortest_arc([2, 0, 0], [0, 3, 0]) @ [1, 0, 0]
        array([0., 1., 0.])
    """


def _look_at(eye: Vec3, target: Vec3, up: Vec3) -> Pose:
    return se3.join(directions.looking_along(target - eye, up), eye)


@exposes(_look_at)
def look_at(
    eye: ArrayLike[Array], target: ArrayLike[Array], up: ArrayLike[Array], *, out: ArrayLike[Array] | None = None
) -> Array:
    """`world_from_cam` `(..., 4, 4)` of a camera at `eye` `(..., 3)` whose z axis points at `target`.

    The axes are OpenCV's, so y points as nearly against `up` as it can. Where `up` is zero or along the line of sight,
    any roll is as good, and one is chosen. Where `eye` is `target`, the rotation is NaN.

    Examples:
        >>> smallmat.look_at([0, -5, 0], [0, 0, 0], [0, 0, 1])[:3, 1:] + 0
        array([[ 0.,  0.,  0.],
               [ 0.,  1., -5.],
               [-1.,  0.,  0.]])
    """
