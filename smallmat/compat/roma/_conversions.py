"""Between quaternions, rotation vectors and matrices, and random ones of each."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..._core.records import Mat3, Quat, Scalar, Vec3
from ..._dispatch.public import kernel
from ..._formulas import so3
from ..._graph.arrays import Symbolic, traced
from .._errors import drop_in, require_shape
from .._formulas import sandwich
from .._kernels import Device, exp_matrix
from ._formulas import Form, quaternion, quaternion_as, rotation_vector

__all__ = [
    "identity_quat",
    "inv_sinc",
    "quat_wxyz_to_xyzw",
    "quat_xyzw_to_wxyz",
    "random_rotmat",
    "random_rotvec",
    "random_unitquat",
    "rotmat_to_rotvec",
    "rotmat_to_unitquat",
    "rotvec_to_rotmat",
    "rotvec_to_unitquat",
    "sinc",
    "unitquat_to_rotmat",
    "unitquat_to_rotvec",
]

_Size = int | Sequence[int]


@kernel()
def _rotvec_to_unitquat(rotvec: Vec3) -> Symbolic:
    return so3.exp_quaternion(rotvec)


@drop_in
def rotvec_to_unitquat(rotvec: Tensor) -> Tensor:
    """Quaternions `(..., 4)` from rotation vectors `(..., 3)`. Past pi, w is negative."""
    return _rotvec_to_unitquat(rotvec)


@kernel()
def _unitquat_to_rotvec(quat: Quat, shortest_arc: bool) -> Symbolic:
    return rotation_vector(quat, shortest_arc)


@drop_in
def unitquat_to_rotvec(quat: Tensor, shortest_arc: bool = True) -> Tensor:
    """Rotation vectors `(..., 3)`, up to pi long, or without `shortest_arc` up to 2 pi. It does not normalise."""
    return _unitquat_to_rotvec(quat, bool(shortest_arc))


@kernel()
def _unitquat_to_rotmat(quat: Quat) -> Symbolic:
    return sandwich(quat)


@drop_in
def unitquat_to_rotmat(quat: Tensor) -> Tensor:
    """Rotations `(..., 3, 3)` from quaternions `(..., 4)`. It does not normalise."""
    return _unitquat_to_rotmat(quat)


@kernel()
def _rotmat_to_unitquat(R: Mat3) -> Symbolic:
    return quaternion(R)


@drop_in
def rotmat_to_unitquat(R: Tensor) -> Tensor:
    """Quaternions `(..., 4)` whose largest element is positive, from rotations `(..., 3, 3)`."""
    return _rotmat_to_unitquat(R)


@drop_in
def rotvec_to_rotmat(rotvec: Tensor, epsilon: float = 1e-6) -> Tensor:
    """Rotations `(..., 3, 3)` from rotation vectors `(..., 3)`. No angle is too small, so `epsilon` is not used."""
    return exp_matrix(rotvec)


@kernel()
def _rotmat_to_rotvec(R: Mat3) -> Symbolic:
    return rotation_vector(quaternion(R))


@drop_in
def rotmat_to_rotvec(R: Tensor) -> Tensor:
    """Rotation vectors `(..., 3)` no longer than pi, from rotations `(..., 3, 3)`."""
    return _rotmat_to_rotvec(R)


@drop_in
def quat_xyzw_to_wxyz(xyzw: Tensor) -> Tensor:
    """Moves w to the front."""
    require_shape(xyzw.shape[-1:] == (4,), "xyzw", xyzw, "(..., 4)")
    return xyzw.roll(1, -1)


@drop_in
def quat_wxyz_to_xyzw(wxyz: Tensor) -> Tensor:
    """Moves w to the back."""
    require_shape(wxyz.shape[-1:] == (4,), "wxyz", wxyz, "(..., 4)")
    return wxyz.roll(-1, -1)


@kernel()
def _sinc(x: Scalar, inverse: bool) -> Symbolic:
    ratio = 2 * so3.half_angle(4 * x * x)[1]
    return 1 / ratio if inverse else ratio


@drop_in
def sinc(x: Tensor, threshold: float | None = None) -> Tensor:
    """sin(x) / x. It is accurate everywhere, so `threshold` is not used."""
    return _sinc(x, False)


@drop_in
def inv_sinc(x: Tensor, threshold: float | None = None) -> Tensor:
    """x / sin(x). It is accurate everywhere, so `threshold` is not used."""
    return _sinc(x, True)


@kernel()
def _uniform(share: Scalar, first: Scalar, second: Scalar, form: Form) -> Symbolic:
    """Shoemake's uniform rotation (1992), in which two circles share the quaternion's squared norm."""
    circles = [(np.sqrt(1 - share), first * (2 * np.pi)), (np.sqrt(share), second * (2 * np.pi))]
    q = traced([radius * part(angle) for radius, angle in circles for part in (np.sin, np.cos)])
    return quaternion_as(form, q)


def _random(form: Form, size: _Size, dtype: torch.dtype, device: Device, generator: torch.Generator | None) -> Tensor:
    """Three draws, so that a seed gives the rotations that it gives in RoMa."""
    return _uniform(*[torch.rand(size, dtype=dtype, device=device, generator=generator) for _ in range(3)], form)


def random_unitquat(
    size: _Size = (), dtype: torch.dtype = torch.float, device: Device = None, generator: torch.Generator | None = None
) -> Tensor:
    """Uniform rotations as quaternions `(*size, 4)`."""
    return _random("quat", size, dtype, device, generator)


def random_rotmat(
    size: _Size = (), dtype: torch.dtype = torch.float, device: Device = None, generator: torch.Generator | None = None
) -> Tensor:
    """Uniform rotations `(*size, 3, 3)`."""
    return _random("rotmat", size, dtype, device, generator)


def random_rotvec(
    size: _Size = (), dtype: torch.dtype = torch.float, device: Device = None, generator: torch.Generator | None = None
) -> Tensor:
    """Uniform rotations as vectors `(*size, 3)`."""
    return _random("rotvec", size, dtype, device, generator)


def identity_quat(size: _Size = (), dtype: torch.dtype = torch.float, device: Device = None) -> Tensor:
    """One quaternion, expanded to `(*size, 4)`. Clone it before writing to it."""
    batch = (size,) if isinstance(size, int) else size
    return torch.tensor((0, 0, 0, 1), dtype=dtype or torch.get_default_dtype(), device=device).expand(*batch, 4)
