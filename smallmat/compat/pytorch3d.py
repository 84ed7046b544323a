"""The functions of `pytorch3d.transforms`. Quaternions are wxyz, and poses act on rows.

    from smallmat.compat import pytorch3d as transforms

Nothing here is singular at the identity, so the `eps` of the exponentials and logarithms is not used.
"""

import warnings
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from .._core.records import Mat3, Mat4, Quat, Record, Scalar, Twist, Vec3
from .._dispatch.public import kernel
from .._dispatch.signature import require
from .._formulas import euler, se3, so3
from .._formulas.solutions import largest_row
from .._graph.arrays import Symbolic, norm, where
from .._graph.special import epsilon
from ._errors import drop_in, require_shape
from ._formulas import gram_schmidt, inverse_cosine, sandwich, signed_log, wxyz, xyzw
from ._kernels import Device, exp_matrix, exp_wxyz

__all__ = [
    "acos_linear_extrapolation",
    "axis_angle_to_matrix",
    "axis_angle_to_quaternion",
    "euler_angles_to_matrix",
    "matrix_to_axis_angle",
    "matrix_to_euler_angles",
    "matrix_to_quaternion",
    "matrix_to_rotation_6d",
    "quaternion_apply",
    "quaternion_invert",
    "quaternion_multiply",
    "quaternion_raw_multiply",
    "quaternion_to_axis_angle",
    "quaternion_to_matrix",
    "random_quaternions",
    "random_rotation",
    "random_rotations",
    "rotation_6d_to_matrix",
    "se3_exp_map",
    "se3_log_map",
    "so3_exp_map",
    "so3_exponential_map",
    "so3_log_map",
    "so3_relative_angle",
    "so3_rotation_angle",
    "standardize_quaternion",
]

_TwoRows = Annotated[Symbolic, Record((6,))]


def _standard(q: Symbolic) -> Symbolic:
    return where(q[0] < 0, -q, q)


def _quaternion(R: Symbolic) -> Symbolic:
    row, pivot = largest_row(so3.quaternion_rows(R), (3, 0, 1, 2))
    return _standard(wxyz(row * (0.5 / np.sqrt(pivot))))


def _rotation_vector(q: Symbolic) -> Symbolic:
    return signed_log(xyzw(q)) * norm(q)


def _extended_arccos(x: Symbolic, lower: Symbolic, upper: Symbolic) -> Symbolic:
    end = where(x >= upper, upper, lower)
    tangent = np.arccos(end) - (x - end) / np.sqrt((1 - end) * (1 + end))
    return where((x >= upper) | (x <= lower), tangent, np.arccos(x))


@kernel()
def _quaternion_to_matrix(quaternions: Quat) -> Symbolic:
    return so3.from_quaternion(xyzw(quaternions))


@drop_in
def quaternion_to_matrix(quaternions: Tensor) -> Tensor:
    """Rotations `(..., 3, 3)` from quaternions `(..., 4)` of any length."""
    return _quaternion_to_matrix(quaternions)


@kernel()
def _matrix_to_quaternion(matrix: Mat3) -> Symbolic:
    return _quaternion(matrix)


@drop_in
def matrix_to_quaternion(matrix: Tensor) -> Tensor:
    """Quaternions `(..., 4)` with `w >= 0`, from rotations `(..., 3, 3)`."""
    return _matrix_to_quaternion(matrix)


@drop_in
def axis_angle_to_matrix(axis_angle: Tensor, fast: bool = False) -> Tensor:
    """Rotations `(..., 3, 3)` from rotation vectors `(..., 3)`. `fast` changes nothing."""
    return exp_matrix(axis_angle)


@kernel()
def _matrix_to_axis_angle(matrix: Mat3) -> Symbolic:
    q = _quaternion(matrix)
    return so3.log_quaternion(xyzw(q))[0] * norm(q)


@drop_in
def matrix_to_axis_angle(matrix: Tensor, fast: bool = False) -> Tensor:
    """Rotation vectors `(..., 3)` no longer than pi, from rotations `(..., 3, 3)`. `fast` changes nothing."""
    return _matrix_to_axis_angle(matrix)


@drop_in
def axis_angle_to_quaternion(axis_angle: Tensor) -> Tensor:
    """Quaternions `(..., 4)` from rotation vectors `(..., 3)`. Past pi, w is negative."""
    return exp_wxyz(axis_angle)


@kernel()
def _quaternion_to_axis_angle(quaternions: Quat) -> Symbolic:
    return _rotation_vector(quaternions)


@drop_in
def quaternion_to_axis_angle(quaternions: Tensor) -> Tensor:
    """Rotation vectors `(..., 3)` from unit quaternions `(..., 4)`. A negative w gives an angle past pi."""
    return _quaternion_to_axis_angle(quaternions)


@kernel()
def _euler_angles_to_matrix(euler_angles: Vec3, convention: euler.Intrinsic) -> Symbolic:
    return euler.to_matrix(euler_angles, convention)


@drop_in
def euler_angles_to_matrix(euler_angles: Tensor, convention: str) -> Tensor:
    """Rotations `(..., 3, 3)` from radians `(..., 3)`. The convention `"XYZ"` means `Rx Ry Rz`."""
    return _euler_angles_to_matrix(euler_angles, convention)


@kernel()
def _matrix_to_euler_angles(matrix: Mat3, convention: euler.Intrinsic) -> Symbolic:
    return euler.from_matrix(matrix, convention, 4 * epsilon())


@drop_in
def matrix_to_euler_angles(matrix: Tensor, convention: str) -> Tensor:
    """The inverse of `euler_angles_to_matrix`. In gimbal lock the third angle is 0."""
    return _matrix_to_euler_angles(matrix, convention)


@kernel()
def _rotation_6d_to_matrix(d6: _TwoRows) -> Symbolic:
    return gram_schmidt(d6[:3], d6[3:], 1e-12)


@drop_in
def rotation_6d_to_matrix(d6: Tensor) -> Tensor:
    """Rotations `(..., 3, 3)` whose first two rows are the halves of `d6` `(..., 6)`, made orthonormal."""
    return _rotation_6d_to_matrix(d6)


@kernel()
def _matrix_to_rotation_6d(matrix: Mat3) -> Symbolic:
    return np.ravel(matrix[:2])


@drop_in
def matrix_to_rotation_6d(matrix: Tensor) -> Tensor:
    """A copy `(..., 6)` of the first two rows."""
    return _matrix_to_rotation_6d(matrix)


@kernel()
def _standardize(quaternions: Quat) -> Symbolic:
    return _standard(quaternions)


@drop_in
def standardize_quaternion(quaternions: Tensor) -> Tensor:
    """The same rotations, with `w >= 0`."""
    return _standardize(quaternions)


@kernel()
def _multiply(a: Quat, b: Quat, standardize: bool) -> Symbolic:
    product = wxyz(so3.multiply(xyzw(a), xyzw(b)))
    return _standard(product) if standardize else product


@drop_in
def quaternion_raw_multiply(a: Tensor, b: Tensor) -> Tensor:
    """Hamilton's product."""
    return _multiply(a, b, False)


@drop_in
def quaternion_multiply(a: Tensor, b: Tensor) -> Tensor:
    """Hamilton's product, with `w >= 0`."""
    return _multiply(a, b, True)


@kernel()
def _invert(quaternion: Quat) -> Symbolic:
    return quaternion * (1, -1, -1, -1)


@drop_in
def quaternion_invert(quaternion: Tensor) -> Tensor:
    """The conjugate, which is the inverse of a unit quaternion."""
    return _invert(quaternion)


@kernel()
def _apply(quaternion: Quat, point: Vec3) -> Symbolic:
    return sandwich(xyzw(quaternion)) @ point


@drop_in
def quaternion_apply(quaternion: Tensor, point: Tensor) -> Tensor:
    """Points `(..., 3)` turned by unit quaternions `(..., 4)`."""
    return _apply(quaternion, point)


@kernel()
def _direction(draws: Quat) -> Symbolic:
    return _standard(draws / norm(draws))


def random_quaternions(n: int, dtype: torch.dtype | None = None, device: Device = None) -> Tensor:
    """Uniform rotations as quaternions `(n, 4)` with `w >= 0`, from torch's generator."""
    return _direction(torch.randn((n, 4), dtype=dtype, device=device))


def random_rotations(n: int, dtype: torch.dtype | None = None, device: Device = None) -> Tensor:
    """Uniform rotations `(n, 3, 3)`."""
    return _quaternion_to_matrix(torch.randn((n, 4), dtype=dtype, device=device))


def random_rotation(dtype: torch.dtype | None = None, device: Device = None) -> Tensor:
    """One uniform rotation `(3, 3)`."""
    return _quaternion_to_matrix(torch.randn(4, dtype=dtype, device=device))


@kernel()
def _acos(x: Scalar, lower: Scalar, upper: Scalar) -> Symbolic:
    return _extended_arccos(x, lower, upper)


@drop_in
def acos_linear_extrapolation(x: Tensor, bounds: tuple[float, float] = (-0.9999, 0.9999)) -> Tensor:
    """The arc cosine between the bounds, and its tangent line beyond each."""
    lower, upper = bounds
    require(-1 < lower <= upper < 1, "bounds must ascend, and lie strictly between -1 and 1")
    return _acos(x, lower, upper)


@drop_in
def so3_exp_map(log_rot: Tensor, eps: float = 0.0001) -> Tensor:
    """Rotations `(N, 3, 3)` from rotation vectors `(N, 3)`."""
    require_shape(log_rot.ndim == 2, "log_rot", log_rot, "(N, 3)")
    return exp_matrix(log_rot)


def so3_exponential_map(log_rot: Tensor, eps: float = 0.0001) -> Tensor:
    """The old name of `so3_exp_map`."""
    warnings.warn("so3_exponential_map is now called so3_exp_map", PendingDeprecationWarning, stacklevel=2)
    return so3_exp_map(log_rot, eps)


@drop_in
def so3_log_map(R: Tensor, eps: float = 0.0001, cos_bound: float = 1e-4) -> Tensor:
    """Rotation vectors `(N, 3)` from rotations `(N, 3, 3)`."""
    require_shape(R.ndim == 3, "R", R, "(N, 3, 3)")
    return _matrix_to_axis_angle(R)


@kernel()
def _angle(R: Mat3, R2: Mat3 | None, eps: Scalar, bound: Scalar, cos_angle: bool) -> tuple[Symbolic, Symbolic]:
    trace = np.trace(R) if R2 is None else (R * R2).sum()
    cosine = (trace - 1) / 2
    angle = where(bound < 1, _extended_arccos(cosine, -bound, bound), inverse_cosine(cosine))
    return cosine if cos_angle else angle, (trace < -1 - eps) | (trace > 3 + eps)


def _checked_angle(R: Tensor, R2: Tensor | None, eps: float, cos_angle: bool, cos_bound: float) -> Tensor:
    require_shape(R.ndim == 3, "R", R, "(N, 3, 3)")
    require(cos_angle or cos_bound <= 1, "cos_bound must be at most 1")
    angle, is_impossible = _angle(R, R2, eps, 1.0 - cos_bound, bool(cos_angle))
    require(not is_impossible.any(), "a matrix is no rotation: its trace lies more than eps outside [-1, 3]")
    return angle


@drop_in
def so3_rotation_angle(R: Tensor, eps: float = 1e-4, cos_angle: bool = False, cos_bound: float = 1e-4) -> Tensor:
    """The angles `(N,)` of rotations `(N, 3, 3)`, or their cosines.

    Within `cos_bound` of 1 and -1 the arc cosine is extrapolated, so the identity's angle is 0.007 by default.
    """
    return _checked_angle(R, None, eps, cos_angle, cos_bound)


@drop_in
def so3_relative_angle(
    R1: Tensor, R2: Tensor, cos_angle: bool = False, cos_bound: float = 1e-4, eps: float = 1e-4
) -> Tensor:
    """`so3_rotation_angle` of `R1 @ R2.mT`."""
    require_shape(R2.shape == R1.shape, "R2", R2, "the shape of R1")
    return _checked_angle(R1, R2, eps, cos_angle, cos_bound)


@kernel()
def _se3_exp(log_transform: Twist) -> Symbolic:
    return se3.exp(log_transform).T


@drop_in
def se3_exp_map(log_transform: Tensor, eps: float = 1e-4) -> Tensor:
    """Poses `(N, 4, 4)` with the translation in the last row, from twists `(N, 6)` with the translation first."""
    require_shape(log_transform.ndim == 2, "log_transform", log_transform, "(N, 6)")
    return _se3_exp(log_transform)


@kernel()
def _se3_log(transform: Mat4) -> tuple[Symbolic, Symbolic]:
    return se3.log(transform.T), ~(abs(transform[:3, 3]) <= 1e-8).all()


@drop_in
def se3_log_map(transform: Tensor, eps: float = 1e-4, cos_bound: float = 1e-4) -> Tensor:
    """The inverse of `se3_exp_map`."""
    require_shape(transform.ndim == 3, "transform", transform, "(N, 4, 4)")
    twist, is_transposed = _se3_log(transform)
    require(not is_transposed.any(), "transform[:, :3, 3] must be 0: the translation belongs in the last row")
    return twist
