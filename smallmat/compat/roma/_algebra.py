"""Products, inverses, distances and interpolation."""

import functools
import warnings
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ..._api.matrices import det, matmul
from ..._core.records import Mat3, Quat, Scalar, Vec3
from ..._dispatch.public import kernel
from ..._dispatch.signature import require
from ..._formulas import so3
from ..._formulas.linear import unit
from ..._graph.arrays import Symbolic, norm
from .._errors import drop_in, require_shape
from .._formulas import inverse_cosine, inverse_sine, sandwich
from .._kernels import Square
from ._conversions import rotvec_to_unitquat, unitquat_to_rotvec
from ._formulas import rotation_vector
from ._procrustes import special_procrustes

__all__ = [
    "is_orthonormal_matrix",
    "is_rotation_matrix",
    "quat_action",
    "quat_composition",
    "quat_conjugation",
    "quat_inverse",
    "quat_normalize",
    "quat_product",
    "rotmat_composition",
    "rotmat_cosine_angle",
    "rotmat_geodesic_distance",
    "rotmat_geodesic_distance_naive",
    "rotmat_inverse",
    "rotmat_slerp",
    "rotvec_composition",
    "rotvec_geodesic_distance",
    "rotvec_inverse",
    "rotvec_slerp",
    "unitquat_geodesic_distance",
    "unitquat_slerp",
    "unitquat_slerp_fast",
]

_TWO_FACTORS = "sequence must hold at least two rotations"


@kernel()
def _is_orthonormal(R: Square, epsilon: Scalar) -> Symbolic:
    return norm(R @ R.T - np.eye(len(R))) < epsilon


@drop_in
def is_orthonormal_matrix(R: Tensor, epsilon: float = 1e-7) -> Tensor:
    """Whether every `R @ R.mT` is within `epsilon` of the identity, in the Frobenius norm."""
    return _is_orthonormal(R, epsilon).all()


@drop_in
def is_rotation_matrix(R: Tensor, epsilon: float = 1e-7) -> Tensor | bool:
    """Whether every matrix is orthonormal, and none is a reflection."""
    determinants: Tensor = det(R.detach())
    return bool(is_orthonormal_matrix(R, epsilon)) and (determinants > 0).all()


@kernel()
def _conjugate(quat: Quat, invert: bool) -> Symbolic:
    return so3.conjugate(quat) * (1 / (quat @ quat) if invert else 1)


@drop_in
def quat_conjugation(quat: Tensor) -> Tensor:
    """Negates x, y and z."""
    return _conjugate(quat, False)


@drop_in
def quat_inverse(quat: Tensor) -> Tensor:
    """The inverse of quaternions of any length."""
    return _conjugate(quat, True)


@kernel()
def _normalize(quat: Quat) -> Symbolic:
    return unit(quat)


@drop_in
def quat_normalize(quat: Tensor) -> Tensor:
    """Scales to length 1."""
    return _normalize(quat)


@kernel()
def _product(p: Quat, q: Quat) -> Symbolic:
    return so3.multiply(p, q)


@drop_in
def quat_product(p: Tensor, q: Tensor) -> Tensor:
    """Hamilton's product."""
    return _product(p, q)


@drop_in
def quat_composition(sequence: Sequence[Tensor], normalize: bool = False) -> Tensor:
    """The product of two or more quaternions, of which the last acts first."""
    require(len(sequence) >= 2, _TWO_FACTORS)
    product = functools.reduce(_product, sequence)
    return _normalize(product) if normalize else product


@kernel()
def _action(q: Quat, v: Vec3, is_normalized: bool) -> Symbolic:
    return (sandwich(q) @ v) * (1 if is_normalized else 1 / (q @ q))


@drop_in
def quat_action(q: Tensor, v: Tensor, is_normalized: bool = False) -> Tensor:
    """Vectors `(..., 3)` turned by quaternions `(..., 4)`, which are taken to be unit if `is_normalized`."""
    return _action(q, v, bool(is_normalized))


def rotvec_inverse(rotvec: Tensor) -> Tensor:
    """The negative."""
    return rotvec.neg()


@drop_in
def rotvec_composition(sequence: Sequence[Tensor], normalize: bool = False) -> Tensor:
    """The product of two or more rotation vectors, of which the last acts first."""
    return unitquat_to_rotvec(quat_composition([rotvec_to_unitquat(x) for x in sequence], normalize))


def rotmat_inverse(R: Tensor) -> Tensor:
    """A transposed view."""
    return R.mT


@drop_in
def rotmat_composition(sequence: Sequence[Tensor], normalize: bool = False) -> Tensor:
    """The product of two or more matrices, or with `normalize` the rotation nearest to it."""
    require(len(sequence) >= 2, _TWO_FACTORS)
    product = functools.reduce(matmul, sequence)
    return special_procrustes(product) if normalize else product


@kernel()
def _cosine(R: Mat3) -> Symbolic:
    return (np.trace(R) - 1) / 2


@drop_in
def rotmat_cosine_angle(R: Tensor) -> Tensor:
    """The cosine `(...)` of each rotation's angle."""
    return _cosine(R)


@kernel()
def _angle_from_chord(R1: Square, R2: Square, clamping: Scalar) -> Symbolic:
    return 2 * inverse_sine(norm(R2 - R1) * 8**-0.5, clamping)


@drop_in
def rotmat_geodesic_distance(R1: Tensor, R2: Tensor, clamping: float = 1.0) -> Tensor:
    """The angle `(...)` between rotations. The sine of its half is limited to `clamping`."""
    return _angle_from_chord(R1, R2, clamping)


@kernel()
def _angle_from_trace(R1: Mat3, R2: Mat3) -> Symbolic:
    return inverse_cosine(((R1 * R2).sum() - 1) / 2)


@drop_in
def rotmat_geodesic_distance_naive(R1: Tensor, R2: Tensor) -> Tensor:
    """The angle `(...)` between rotations, from its cosine, which loses digits near 0."""
    return _angle_from_trace(R1, R2)


def _angle_between(p: Symbolic, q: Symbolic) -> Symbolic:
    return 4 * inverse_sine(np.minimum(norm(q - p), norm(q + p)) / 2)


@kernel()
def _unitquat_distance(q1: Quat, q2: Quat) -> Symbolic:
    return _angle_between(q1, q2)


@drop_in
def unitquat_geodesic_distance(q1: Tensor, q2: Tensor) -> Tensor:
    """The angle `(...)` between the rotations of unit quaternions."""
    return _unitquat_distance(q1, q2)


@kernel()
def _rotvec_distance(vec1: Vec3, vec2: Vec3) -> Symbolic:
    return _angle_between(so3.exp_quaternion(vec1), so3.exp_quaternion(vec2))


@drop_in
def rotvec_geodesic_distance(vec1: Tensor, vec2: Tensor) -> Tensor:
    """The angle `(...)` between the rotations of rotation vectors."""
    return _rotvec_distance(vec1, vec2)


def _ahead_of_batch(steps: Tensor, start: Tensor, end: Tensor, record_axes: int) -> Tensor:
    require_shape(end.shape == start.shape, "the end", end, "the shape of the start")
    return steps.reshape(steps.shape + (1,) * (start.ndim - record_axes))


@kernel()
def _unitquat_slerp(q0: Quat, q1: Quat, steps: Scalar, shortest_arc: bool) -> Symbolic:
    if shortest_arc:
        return so3.slerp(q0, q1, steps)
    turn = so3.log_signed_quaternion(so3.multiply(so3.conjugate(unit(q0)), unit(q1)))
    return so3.multiply(unit(q0), so3.exp_quaternion(turn * steps))


@drop_in
def unitquat_slerp(q0: Tensor, q1: Tensor, steps: Tensor, shortest_arc: bool = True) -> Tensor:
    """Quaternions `(*steps.shape, ..., 4)` on the arc from `q0`, at step 0, to `q1`, at step 1."""
    return _unitquat_slerp(q0, q1, _ahead_of_batch(steps, q0, q1, 1), bool(shortest_arc))


def unitquat_slerp_fast(q0: Tensor, q1: Tensor, steps: Tensor, shortest_arc: bool = True) -> Tensor:
    """An old name of `unitquat_slerp`."""
    warnings.warn("unitquat_slerp_fast is deprecated: call unitquat_slerp", DeprecationWarning, stacklevel=2)
    return unitquat_slerp(q0, q1, steps, shortest_arc)


@kernel()
def _rotvec_slerp(rotvec0: Vec3, rotvec1: Vec3, steps: Scalar) -> Symbolic:
    return rotation_vector(so3.slerp(so3.exp_quaternion(rotvec0), so3.exp_quaternion(rotvec1), steps))


@drop_in
def rotvec_slerp(rotvec0: Tensor, rotvec1: Tensor, steps: Tensor) -> Tensor:
    """As `unitquat_slerp`, on rotation vectors."""
    return _rotvec_slerp(rotvec0, rotvec1, _ahead_of_batch(steps, rotvec0, rotvec1, 1))


@kernel()
def _rotmat_slerp(R0: Mat3, R1: Mat3, steps: Scalar) -> Symbolic:
    return sandwich(so3.slerp(so3.scaled_quaternion(R0), so3.scaled_quaternion(R1), steps))


@drop_in
def rotmat_slerp(R0: Tensor, R1: Tensor, steps: Tensor) -> Tensor:
    """As `unitquat_slerp`, on rotation matrices."""
    return _rotmat_slerp(R0, R1, _ahead_of_batch(steps, R0, R1, 2))
