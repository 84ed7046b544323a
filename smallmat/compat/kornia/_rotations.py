"""Angles and rotations. Nothing here is singular at the identity, so `eps` is used only to normalise."""

import warnings

import numpy as np
import torch
from torch import Tensor

from ..._api.matrices import hat
from ..._core.records import Mat3, Quat, Scalar, Vec3
from ..._dispatch.public import kernel
from ..._dispatch.signature import require
from ..._formulas import euler, so3
from ..._formulas.linear import determinant, is_zero
from ..._graph.arrays import Symbolic, traced, where
from ..._graph.special import epsilon
from .._errors import drop_in, require_shape
from .._formulas import euler_quaternion, over_norm, signed_log, wxyz, xyzw
from .._kernels import exp_matrix, exp_wxyz
from ._formulas import quaternion, rotation

__all__ = [
    "angle_axis_to_quaternion",
    "angle_axis_to_rotation_matrix",
    "angle_to_rotation_matrix",
    "axis_angle_to_quaternion",
    "axis_angle_to_rotation_matrix",
    "deg2rad",
    "euler_from_quaternion",
    "normalize_quaternion",
    "quaternion_exp_to_log",
    "quaternion_from_euler",
    "quaternion_log_to_exp",
    "quaternion_to_angle_axis",
    "quaternion_to_axis_angle",
    "quaternion_to_rotation_matrix",
    "rad2deg",
    "rotation_matrix_to_angle_axis",
    "rotation_matrix_to_axis_angle",
    "rotation_matrix_to_quaternion",
    "vector_to_skew_symmetric_matrix",
]


def rad2deg(tensor: Tensor) -> Tensor:
    """Degrees from radians."""
    return torch.rad2deg(tensor)


def deg2rad(tensor: Tensor) -> Tensor:
    """Radians from degrees."""
    return torch.deg2rad(tensor)


@kernel()
def _planar(angle: Scalar) -> Symbolic:
    cosine, sine = np.cos(angle * (np.pi / 180)), np.sin(angle * (np.pi / 180))
    return traced([[cosine, sine], [-sine, cosine]])


@drop_in
def angle_to_rotation_matrix(angle: Tensor) -> Tensor:
    """`[[cos, sin], [-sin, cos]]` `(..., 2, 2)` of angles `(...)` in degrees."""
    return _planar(angle)


@drop_in
def vector_to_skew_symmetric_matrix(vec: Tensor) -> Tensor:
    """The matrix of the cross product with `vec`, which is `(3,)` or `(B, 3)`."""
    require_shape(vec.ndim <= 2 and vec.shape[-1:] == (3,), "vec", vec, "(3,) or (B, 3)")
    return hat(vec)


@kernel()
def _is_rotation(R: Mat3, tolerance: Scalar) -> Symbolic:
    return (abs(R @ R.T - np.eye(3)) <= tolerance).all() & (determinant(R) > 0)


def require_rotation(R: Tensor) -> None:
    precision = torch.finfo(R.dtype if R.is_floating_point() else torch.float32)
    tolerance = precision.eps * (16 if precision.bits == 16 else 100)
    are_rotations = bool(_is_rotation(R, tolerance).all())
    require(are_rotations, "a matrix is not a rotation: it is a reflection, or not orthonormal")


@drop_in
def axis_angle_to_rotation_matrix(axis_angle: Tensor) -> Tensor:
    """Rotations `(..., 3, 3)` from rotation vectors `(..., 3)`."""
    return exp_matrix(axis_angle)


@kernel()
def _matrix_to_axis_angle(rotation_matrix: Mat3) -> Symbolic:
    return so3.log_quaternion(xyzw(quaternion(rotation_matrix)))[0]


@drop_in
def rotation_matrix_to_axis_angle(rotation_matrix: Tensor, check_rotation: bool = False) -> Tensor:
    """Rotation vectors `(..., 3)` no longer than pi, from rotations `(..., 3, 3)`."""
    if check_rotation:
        require_rotation(rotation_matrix)
    return _matrix_to_axis_angle(rotation_matrix)


@kernel()
def _matrix_to_quaternion(rotation_matrix: Mat3) -> Symbolic:
    return quaternion(rotation_matrix)


@drop_in
def rotation_matrix_to_quaternion(rotation_matrix: Tensor, eps: float = 1e-8, check_rotation: bool = False) -> Tensor:
    """Quaternions `(..., 4)` from rotations `(..., 3, 3)`. Past 120 degrees, w may be negative."""
    if check_rotation:
        require_rotation(rotation_matrix)
    return _matrix_to_quaternion(rotation_matrix)


@kernel()
def _normalize(quaternion: Quat, eps: Scalar) -> Symbolic:
    return over_norm(quaternion, eps)


@drop_in
def normalize_quaternion(quaternion: Tensor, eps: float = 1e-12) -> Tensor:
    """Divides by the norm, or by `eps` if that is larger."""
    return _normalize(quaternion, eps)


@kernel()
def _quaternion_to_matrix(quaternion: Quat) -> Symbolic:
    return rotation(quaternion)


@drop_in
def quaternion_to_rotation_matrix(quaternion: Tensor) -> Tensor:
    """Rotations `(..., 3, 3)` from quaternions `(..., 4)` of any length."""
    return _quaternion_to_matrix(quaternion)


@kernel()
def _quaternion_to_axis_angle(quaternion: Quat) -> Symbolic:
    return where(is_zero(quaternion), 0, so3.log_quaternion(xyzw(quaternion))[0])


@drop_in
def quaternion_to_axis_angle(quaternion: Tensor) -> Tensor:
    """Rotation vectors `(..., 3)` no longer than pi, from quaternions `(..., 4)` of any length."""
    return _quaternion_to_axis_angle(quaternion)


@drop_in
def axis_angle_to_quaternion(axis_angle: Tensor) -> Tensor:
    """Quaternions `(..., 4)` from rotation vectors `(..., 3)`. Past pi, w is negative."""
    return exp_wxyz(axis_angle)


@kernel()
def _exp(quaternion: Vec3) -> Symbolic:
    return wxyz(so3.exp_quaternion(2 * quaternion))


@drop_in
def quaternion_log_to_exp(quaternion: Tensor, eps: float = 1e-8) -> Tensor:
    """Quaternions `(..., 4)` from their logarithms `(..., 3)`, which are half the rotation vectors."""
    return _exp(quaternion)


@kernel()
def _log(quaternion: Quat) -> Symbolic:
    return signed_log(xyzw(quaternion)) / 2


@drop_in
def quaternion_exp_to_log(quaternion: Tensor, eps: float = 1e-8) -> Tensor:
    """The inverse of `quaternion_log_to_exp`, for quaternions of any length."""
    return _log(quaternion)


@kernel()
def _to_euler(w: Scalar, x: Scalar, y: Scalar, z: Scalar) -> tuple[Symbolic, Symbolic, Symbolic]:
    yaw, pitch, roll = euler.from_matrix(rotation(traced([w, x, y, z])), "ZYX", 16 * epsilon())
    return roll, pitch, yaw


@drop_in
def euler_from_quaternion(w: Tensor, x: Tensor, y: Tensor, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`(roll, pitch, yaw)` of the rotation `Rz(yaw) Ry(pitch) Rx(roll)`. In gimbal lock the roll is 0."""
    require(w.shape == x.shape == y.shape == z.shape, "w, x, y and z must have one shape")
    return _to_euler(w, x, y, z)


@kernel()
def _from_euler(roll: Scalar, pitch: Scalar, yaw: Scalar) -> tuple[Symbolic, ...]:
    return tuple(wxyz(euler_quaternion(traced([roll, pitch, yaw]), "xyz")))


@drop_in
def quaternion_from_euler(roll: Tensor, pitch: Tensor, yaw: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`(w, x, y, z)` of the rotation `Rz(yaw) Ry(pitch) Rx(roll)`."""
    require(roll.shape == pitch.shape == yaw.shape, "roll, pitch and yaw must have one shape")
    return _from_euler(roll, pitch, yaw)


def _renamed(old: str) -> None:
    new = old.replace("angle_axis", "axis_angle")
    warnings.warn(f"{old} is deprecated: call {new}", DeprecationWarning, stacklevel=3)


def angle_axis_to_rotation_matrix(axis_angle: Tensor) -> Tensor:
    """The old name of `axis_angle_to_rotation_matrix`."""
    _renamed("angle_axis_to_rotation_matrix")
    return axis_angle_to_rotation_matrix(axis_angle)


def rotation_matrix_to_angle_axis(rotation_matrix: Tensor) -> Tensor:
    """The old name of `rotation_matrix_to_axis_angle`."""
    _renamed("rotation_matrix_to_angle_axis")
    return rotation_matrix_to_axis_angle(rotation_matrix)


def quaternion_to_angle_axis(quaternion: Tensor) -> Tensor:
    """The old name of `quaternion_to_axis_angle`."""
    _renamed("quaternion_to_angle_axis")
    return quaternion_to_axis_angle(quaternion)


def angle_axis_to_quaternion(axis_angle: Tensor) -> Tensor:
    """The old name of `axis_angle_to_quaternion`."""
    _renamed("angle_axis_to_quaternion")
    return axis_angle_to_quaternion(axis_angle)
