"""Euler angles. Lower case turns about fixed axes, and upper case about the moving ones."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..._core.records import Mat3, Quat, Scalar, Vec3
from ..._dispatch.errors import ArgumentError
from ..._dispatch.public import kernel
from ..._formulas import euler, so3
from ..._formulas.euler import EulerSequence
from ..._graph.arrays import OneOrMore, Symbolic
from .._errors import drop_in
from .._formulas import euler_quaternion
from .._kernels import Device, Vector
from ._algebra import quat_product
from ._conversions import unitquat_to_rotmat, unitquat_to_rotvec
from ._formulas import Form, quaternion_as

__all__ = [
    "euler_to_rotmat",
    "euler_to_rotvec",
    "euler_to_unitquat",
    "rotmat_to_euler",
    "rotvec_to_euler",
    "unitquat_to_euler",
]

_Angles: TypeAlias = Tensor | Sequence[Tensor | float]
if TYPE_CHECKING:
    _UpToThreeAxes = str
else:
    _UpToThreeAxes = Literal[
        tuple("".join(axes) for case in ("xyz", "XYZ") for n in (1, 2, 3) for axes in itertools.product(case, repeat=n))
    ]


@kernel()
def _turns(angles: Vector, convention: _UpToThreeAxes, degrees: bool, form: Form) -> Symbolic:
    q = euler_quaternion(angles * (np.pi / 180) if degrees else angles, convention)
    return quaternion_as(form, q)


def _stacked(angles: _Angles, dtype: torch.dtype | None, device: Device) -> Tensor:
    if isinstance(angles, Tensor):
        return angles if dtype is None and device is None else torch.as_tensor(angles, dtype=dtype, device=device)
    parts = [torch.as_tensor(angle, dtype=dtype, device=device) for angle in angles]
    return torch.stack(torch.broadcast_tensors(*parts), -1)


def _from_angles(form: Form, convention: str, angles: Tensor, degrees: bool) -> Tensor:
    if angles.shape[-1:] != (len(convention),) or not (convention.islower() or convention.isupper()):
        raise ArgumentError(f"convention is {convention!r}, but it takes one axis for each angle, all in one case")
    if len(convention) <= 3:
        return _turns(angles, convention, bool(degrees), form)
    parts = [_from_angles("quat", convention[k], angles[..., k], degrees) for k in (slice(3), slice(3, None))]
    q = quat_product(*(parts[::-1] if convention.islower() else parts))
    return q if form == "quat" else unitquat_to_rotvec(q) if form == "rotvec" else unitquat_to_rotmat(q)


@drop_in
def euler_to_unitquat(
    convention: str,
    angles: _Angles,
    degrees: bool = False,
    normalize: bool = True,
    dtype: torch.dtype | None = None,
    device: Device = None,
) -> Tensor:
    """Quaternions `(..., 4)`, always unit, from angles `(..., n)` or a sequence of n, about the n axes named."""
    return _from_angles("quat", convention, _stacked(angles, dtype, device), degrees)


@drop_in
def euler_to_rotvec(
    convention: str, angles: _Angles, degrees: bool = False, dtype: torch.dtype | None = None, device: Device = None
) -> Tensor:
    """As `euler_to_unitquat`, to rotation vectors `(..., 3)`."""
    return _from_angles("rotvec", convention, _stacked(angles, dtype, device), degrees)


@drop_in
def euler_to_rotmat(
    convention: str, angles: _Angles, degrees: bool = False, dtype: torch.dtype | None = None, device: Device = None
) -> Tensor:
    """As `euler_to_unitquat`, to rotations `(..., 3, 3)`."""
    return _from_angles("rotmat", convention, _stacked(angles, dtype, device), degrees)


def _angles(R: Symbolic, convention: str, as_tuple: bool, degrees: bool, lock: Symbolic) -> OneOrMore:
    angles = euler.from_matrix(R, convention, lock) * (180 / np.pi if degrees else 1)
    return tuple(angles) if as_tuple else angles


@kernel()
def _of_unitquat(quat: Quat, epsilon: Scalar, convention: EulerSequence, as_tuple: bool, degrees: bool) -> OneOrMore:
    return _angles(so3.from_quaternion(quat), convention, as_tuple, degrees, epsilon)


@kernel()
def _of_rotvec(rotvec: Vec3, epsilon: Scalar, convention: EulerSequence, as_tuple: bool, degrees: bool) -> OneOrMore:
    return _angles(so3.exp(rotvec), convention, as_tuple, degrees, epsilon)


@kernel()
def _of_rotmat(rotmat: Mat3, epsilon: Scalar, convention: EulerSequence, as_tuple: bool, degrees: bool) -> OneOrMore:
    R = so3.from_moderate_quaternion(so3.scaled_quaternion(rotmat))  # as RoMa mends a matrix that has drifted
    return _angles(R, convention, as_tuple, degrees, epsilon)


@drop_in
def unitquat_to_euler(
    convention: str, quat: Tensor, as_tuple: bool = False, degrees: bool = False, epsilon: float = 1e-7
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """Angles `(..., 3)`, or a tuple of three. Within `epsilon` of gimbal lock, the third is 0."""
    return _of_unitquat(quat, epsilon, convention, bool(as_tuple), bool(degrees))


@drop_in
def rotvec_to_euler(
    convention: str, rotvec: Tensor, as_tuple: bool = False, degrees: bool = False, epsilon: float = 1e-7
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """As `unitquat_to_euler`, from rotation vectors `(..., 3)`."""
    return _of_rotvec(rotvec, epsilon, convention, bool(as_tuple), bool(degrees))


@drop_in
def rotmat_to_euler(
    convention: str, rotmat: Tensor, as_tuple: bool = False, degrees: bool = False, epsilon: float = 1e-7
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """As `unitquat_to_euler`, from rotations `(..., 3, 3)`."""
    return _of_rotmat(rotmat, epsilon, convention, bool(as_tuple), bool(degrees))
