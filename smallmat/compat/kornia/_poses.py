"""Between the forms and the axes of a camera's pose. `R` is `(B, 3, 3)`, and `t` is `(B, 3, 1)`."""

from typing import Annotated

import numpy as np
from torch import Tensor

from ..._core.records import Mat3, Mat4, Quat, Record
from ..._dispatch.errors import ArgumentTypeError
from ..._dispatch.public import kernel
from ..._dispatch.signature import require
from ..._formulas import se3
from ..._graph.arrays import Symbolic, traced
from .._errors import drop_in, require_shape
from ._formulas import quaternion, rotation
from ._rotations import require_rotation

__all__ = [
    "ARKitQTVecs_to_ColmapQTVecs",
    "ColmapQTVecs_to_ARKitQTVecs",
    "Rt_to_matrix4x4",
    "camtoworld_graphics_to_vision_4x4",
    "camtoworld_graphics_to_vision_Rt",
    "camtoworld_to_worldtocam_Rt",
    "camtoworld_vision_to_graphics_4x4",
    "camtoworld_vision_to_graphics_Rt",
    "convert_affinematrix_to_homography",
    "convert_affinematrix_to_homography3d",
    "matrix4x4_to_Rt",
    "worldtocam_to_camtoworld_Rt",
]

_Affine = Annotated[Symbolic, Record((2, 3), (3, 4))]
_Column = Annotated[Symbolic, Record((3, 1))]
_OTHER_AXES = (1, -1, -1)  # graphics has y up and z behind


def _require_pair(R: Tensor, t: Tensor) -> None:
    require_shape(R.ndim == 3, "R", R, "(B, 3, 3)")
    require_shape(t.shape == (R.shape[0], 3, 1), "t", t, "(B, 3, 1), with the B of R")


@kernel()
def _completed(A: _Affine) -> Symbolic:
    return traced([*A, [0] * len(A) + [1]])


def _homography(A: Tensor, rows: int) -> Tensor:
    require_shape(A.shape[1:] == (rows, rows + 1), "A", A, f"(B, {rows}, {rows + 1})")
    require(A.is_floating_point(), "A must have a floating-point dtype")
    return _completed(A)


@drop_in
def convert_affinematrix_to_homography(A: Tensor) -> Tensor:
    """Completes `(B, 2, 3)` to `(B, 3, 3)`."""
    return _homography(A, 2)


@drop_in
def convert_affinematrix_to_homography3d(A: Tensor) -> Tensor:
    """Completes `(B, 3, 4)` to `(B, 4, 4)`."""
    return _homography(A, 3)


@kernel()
def _joined(R: Mat3, t: _Column) -> Symbolic:
    return se3.join(R, t[:, 0])


@drop_in
def Rt_to_matrix4x4(R: Tensor, t: Tensor) -> Tensor:
    """The poses `(B, 4, 4)`."""
    _require_pair(R, t)
    require(R.is_floating_point() or t.is_floating_point(), "R or t must have a floating-point dtype")
    return _joined(R, t)


@drop_in
def matrix4x4_to_Rt(extrinsics: Tensor) -> tuple[Tensor, Tensor]:
    """`(R, t)`, as views of poses `(B, 4, 4)`."""
    require_shape(extrinsics.shape[1:] == (4, 4), "extrinsics", extrinsics, "(B, 4, 4)")
    rows = extrinsics.narrow(1, 0, 3)
    return rows.narrow(2, 0, 3), rows.narrow(2, 3, 1)


@kernel()
def _flipped(extrinsics: Mat4) -> Symbolic:
    return extrinsics * (*_OTHER_AXES, 1)


@drop_in
def camtoworld_graphics_to_vision_4x4(extrinsics_graphics: Tensor) -> Tensor:
    """Poses `(B, 4, 4)` with OpenCV's camera axes, from those with OpenGL's."""
    require_shape(extrinsics_graphics.ndim == 3, "extrinsics_graphics", extrinsics_graphics, "(B, 4, 4)")
    return _flipped(extrinsics_graphics)


@drop_in
def camtoworld_vision_to_graphics_4x4(extrinsics_vision: Tensor) -> Tensor:
    """Poses `(B, 4, 4)` with OpenGL's camera axes, from those with OpenCV's."""
    require_shape(extrinsics_vision.ndim == 3, "extrinsics_vision", extrinsics_vision, "(B, 4, 4)")
    return _flipped(extrinsics_vision)


@kernel()
def _flipped_pair(R: Mat3, t: _Column) -> tuple[Symbolic, Symbolic]:
    return R * _OTHER_AXES, t


@drop_in
def camtoworld_graphics_to_vision_Rt(R: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """`(R, t)` with OpenCV's camera axes, from those with OpenGL's."""
    _require_pair(R, t)
    return _flipped_pair(R, t)


@drop_in
def camtoworld_vision_to_graphics_Rt(R: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """`(R, t)` with OpenGL's camera axes, from those with OpenCV's."""
    _require_pair(R, t)
    return _flipped_pair(R, t)


@kernel()
def _inverse_pair(R: Mat3, t: _Column) -> tuple[Symbolic, Symbolic]:
    return R.T, -(R.T @ t)


def _inverted(R: Tensor, t: Tensor, check_rotation: bool) -> tuple[Tensor, Tensor]:
    _require_pair(R, t)
    if check_rotation:
        require_rotation(R)
    return _inverse_pair(R, t)


@drop_in
def camtoworld_to_worldtocam_Rt(R: Tensor, t: Tensor, check_rotation: bool = False) -> tuple[Tensor, Tensor]:
    """`(R, t)` of the inverse poses."""
    return _inverted(R, t, check_rotation)


@drop_in
def worldtocam_to_camtoworld_Rt(R: Tensor, t: Tensor, check_rotation: bool = False) -> tuple[Tensor, Tensor]:
    """`(R, t)` of the inverse poses."""
    return _inverted(R, t, check_rotation)


@kernel()
def _exchange(qvec: Quat, tvec: _Column, to_colmap: bool) -> tuple[Symbolic, Symbolic]:
    R = (rotation(qvec) * (_OTHER_AXES if to_colmap else np.ones(3))).T
    return quaternion(R if to_colmap else R * _OTHER_AXES), -(R @ tvec)


def _exchanged(qvec: Tensor, tvec: Tensor, to_colmap: bool) -> tuple[Tensor, Tensor]:
    if not qvec.is_floating_point():
        raise ArgumentTypeError(f"qvec has dtype {qvec.dtype}, but it takes a floating-point one")
    require_shape(qvec.ndim == 2, "qvec", qvec, "(B, 4)")
    require_shape(tvec.shape == (qvec.shape[0], 3, 1), "tvec", tvec, "(B, 3, 1), with the B of qvec")
    return _exchange(qvec, tvec, to_colmap)


@drop_in
def ARKitQTVecs_to_ColmapQTVecs(qvec: Tensor, tvec: Tensor) -> tuple[Tensor, Tensor]:
    """COLMAP's `cam_from_world` from ARKit's `world_from_cam`, each as quaternions `(B, 4)` and `t`."""
    return _exchanged(qvec, tvec, True)


@drop_in
def ColmapQTVecs_to_ARKitQTVecs(qvec: Tensor, tvec: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse of `ARKitQTVecs_to_ColmapQTVecs`."""
    return _exchanged(qvec, tvec, False)
