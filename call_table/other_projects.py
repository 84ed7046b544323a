"""Every per-record function of kornia's conversions, RoMa, gsplat's torch versions and smplx, as `fuse` is given it.

Left out are aliases, functions that draw random numbers or take lists, and those that reduce over the whole batch.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

import smallmat as sm

Maker = Callable[[np.random.Generator, int], np.ndarray]


def _normal(*shape: int) -> Maker:
    return lambda rng, n: rng.standard_normal((n, *shape))


def _positive(*shape: int) -> Maker:
    return lambda rng, n: rng.uniform(0.5, 2, (n, *shape))


def _unit(rng: np.random.Generator, n: int) -> np.ndarray:
    q = rng.standard_normal((n, 4))
    return q / np.linalg.norm(q, axis=1, keepdims=True)


def _rotation(rng: np.random.Generator, n: int) -> np.ndarray:
    return sm.quat_to_matrix(_unit(rng, n), order="xyzw")


def _pose(rng: np.random.Generator, n: int) -> np.ndarray:
    return sm.se3_exp(0.2 * rng.standard_normal((n, 6)))


def _regular(size: int) -> Maker:
    return lambda rng, n: np.eye(size) + 0.1 * rng.standard_normal((n, size, size))


def _camera(rng: np.random.Generator, n: int) -> np.ndarray:
    return np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]]) * (1 + 0.1 * np.triu(rng.random((n, 3, 3))))


def _ahead(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.standard_normal((n, 3)) * 0.5 + [0, 0, 5]


def _covariance(rng: np.random.Generator, n: int) -> np.ndarray:
    root = 0.1 * rng.standard_normal((n, 3, 3))
    return root @ root.swapaxes(1, 2)


def _one(maker: Maker, axes: int = 1) -> Maker:
    """gsplat has an axis for its cameras and one for its points, each of which is 1 long in a record."""
    return lambda rng, n: maker(rng, n)[(slice(None), *[None] * axes)]


class Row(NamedTuple):
    """`makers` gives the arrays by name or by position, `options` the other arguments, and `bound` constant tensors."""

    module: str
    name: str
    makers: tuple[Maker, ...] | Mapping[str, Maker]
    options: Mapping[str, object] = {}
    bound: Mapping[str, list[int]] = {}

    def function(self) -> Callable[..., object]:
        function: Callable[..., object] = getattr(importlib.import_module(self.module), self.name)
        tensors = {name: importlib.import_module("torch").tensor(x) for name, x in self.bound.items()}
        return functools.partial(function, **tensors) if tensors else function

    def arrays(self, count: int) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [
            make(rng, count) for make in (self.makers.values() if isinstance(self.makers, Mapping) else self.makers)
        ]

    def fused(self) -> Callable[..., object]:
        shapes = [sm.Shape(*x.shape[1:]) for x in self.arrays(1)]
        named = dict(zip(self.makers, shapes)) if isinstance(self.makers, Mapping) else shapes
        return sm.fuse(self.function(), shapes=named, batched=True)

    def call(self, f: Callable[..., object], arrays: list[object]) -> object:
        if isinstance(self.makers, Mapping):
            return f(**dict(zip(self.makers, arrays)), **self.options)
        return f(*arrays, **self.options)


def _rows(module: str, names: str, *makers: Maker, **options: object) -> list[Row]:
    return [Row(module, name, makers, options) for name in names.split()]


_KORNIA, _GSPLAT = "kornia.geometry.conversions", "gsplat.cuda._torch_impl"
_SCALAR, _VECTOR, _IMAGE = _normal(), _normal(3), {"width": 640, "height": 480}
_SPLATS = _one(_ahead, 2), _one(_covariance, 2), _one(_camera)

FUNCTIONS = [
    *_rows(_KORNIA, "rad2deg deg2rad angle_to_rotation_matrix", _SCALAR),
    *_rows(_KORNIA, "pol2cart cart2pol", _SCALAR, _SCALAR),
    *_rows(_KORNIA, "convert_points_from_homogeneous convert_points_to_homogeneous", _ahead),
    *_rows(_KORNIA, "convert_affinematrix_to_homography", _normal(2, 3)),
    *_rows(_KORNIA, "convert_affinematrix_to_homography3d", _normal(3, 4)),
    *_rows(_KORNIA, "axis_angle_to_rotation_matrix axis_angle_to_quaternion quaternion_log_to_exp", _VECTOR),
    *_rows(_KORNIA, "vector_to_skew_symmetric_matrix", _VECTOR),
    *_rows(_KORNIA, "rotation_matrix_to_axis_angle rotation_matrix_to_quaternion", _rotation),
    *_rows(_KORNIA, "normalize_quaternion quaternion_to_rotation_matrix", _normal(4)),
    *_rows(_KORNIA, "quaternion_to_axis_angle quaternion_exp_to_log", _unit),
    *_rows(_KORNIA, "euler_from_quaternion", *[_SCALAR] * 4),
    *_rows(_KORNIA, "quaternion_from_euler", *[_SCALAR] * 3),
    *_rows(_KORNIA, "normalize_pixel_coordinates denormalize_pixel_coordinates", _normal(2), **_IMAGE),
    *_rows(_KORNIA, "normalize_pixel_coordinates3d denormalize_pixel_coordinates3d", _VECTOR, depth=9, **_IMAGE),
    *_rows(_KORNIA, "normalize_homography denormalize_homography", _regular(3), dsize_src=(4, 6), dsize_dst=(8, 5)),
    *_rows(
        _KORNIA,
        "normalize_homography3d denormalize_homography3d",
        _regular(4),
        dsize_src=(3, 4, 6),
        dsize_dst=(2, 8, 5),
    ),
    *_rows(_KORNIA, "normalize_points_with_intrinsics denormalize_points_with_intrinsics", _normal(2), _camera),
    *_rows(_KORNIA, "matrix4x4_to_Rt camtoworld_graphics_to_vision_4x4 camtoworld_vision_to_graphics_4x4", _pose),
    *_rows(
        _KORNIA, "Rt_to_matrix4x4 camtoworld_to_worldtocam_Rt worldtocam_to_camtoworld_Rt", _rotation, _normal(3, 1)
    ),
    *_rows(_KORNIA, "camtoworld_graphics_to_vision_Rt camtoworld_vision_to_graphics_Rt", _rotation, _normal(3, 1)),
    *_rows(_KORNIA, "ARKitQTVecs_to_ColmapQTVecs ColmapQTVecs_to_ARKitQTVecs", _unit, _normal(3, 1)),
    *_rows("roma", "procrustes special_procrustes special_procrustes_unitquat special_gramschmidt", _normal(3, 3)),
    *_rows("roma", "procrustes_naive special_procrustes_naive", _normal(3, 3)),
    *_rows("roma", "symmatrix_to_projective_point", _normal(4, 4)),
    *_rows("roma", "symmatrixvec_to_unitquat", _normal(10)),
    *_rows("roma.mappings", "sinc inv_sinc", _positive()),
    *_rows("roma", "rotvec_to_unitquat rotvec_to_rotmat rotvec_inverse", _VECTOR),
    *_rows("roma", "unitquat_to_rotvec unitquat_to_rotmat quat_xyzw_to_wxyz quat_wxyz_to_xyzw", _unit),
    *_rows("roma", "quat_conjugation quat_inverse quat_normalize", _normal(4)),
    *_rows("roma", "rotmat_to_unitquat rotmat_to_rotvec rotmat_cosine_angle rotmat_inverse", _rotation),
    *_rows("roma", "rotmat_geodesic_distance rotmat_geodesic_distance_naive", _rotation, _rotation),
    *_rows("roma", "unitquat_geodesic_distance quat_product", _unit, _unit),
    *_rows("roma", "rotvec_geodesic_distance", _VECTOR, _VECTOR),
    *_rows("roma", "quat_action", _unit, _VECTOR),
    *_rows("roma", "rigid_vectors_registration rigid_points_registration", _normal(5, 3), _normal(5, 3)),
    *(
        Row("roma", f"euler_to_{x}", {"angles": _VECTOR}, {"convention": "xyz"})
        for x in ("unitquat", "rotvec", "rotmat")
    ),
    Row("roma", "unitquat_to_euler", {"quat": _unit}, {"convention": "xyz"}),
    Row("roma", "rotvec_to_euler", {"rotvec": _VECTOR}, {"convention": "ZYZ"}),
    Row("roma", "rotmat_to_euler", {"rotmat": _rotation}, {"convention": "zyx"}),
    *_rows(_GSPLAT, "_quat_to_rotmat", _normal(4)),
    *_rows(_GSPLAT, "_quat_scale_to_matrix _quat_scale_to_covar_preci", _normal(4), _positive(3)),
    *_rows(_GSPLAT, "_persp_proj _fisheye_proj _ortho_proj", *_SPLATS, **_IMAGE),
    *_rows(_GSPLAT, "_world_to_cam", _one(_ahead), _one(_covariance), _one(_pose)),
    *_rows(_GSPLAT, "_fully_fused_projection", _one(_ahead), _one(_covariance), _one(_pose), _one(_camera), **_IMAGE),
    Row(_GSPLAT, "_eval_sh_bases_fast", {"dirs": _VECTOR}, {"basis_dim": 16}),
    Row(_GSPLAT, "_spherical_harmonics", {"dirs": _VECTOR, "coeffs": _normal(16, 3)}, {"degrees_to_use": 3}),
    *_rows(
        f"{_GSPLAT}_2dgs",
        "_fully_fused_projection_2dgs",
        *map(_one, (_ahead, _unit, _positive(3), _pose, _camera)),
        **_IMAGE,
    ),
    *_rows("gsplat.utils", "normalized_quat_to_rotmat", _unit),
    *_rows("gsplat.utils", "log_transform inverse_log_transform", _SCALAR),
    *_rows("smplx.lbs", "batch_rodrigues", _VECTOR),
    *_rows("smplx.lbs", "transform_mat", _rotation, _normal(3, 1)),
    Row("smplx.lbs", "batch_rigid_transform", (_normal(4, 3, 3), _normal(4, 3)), bound={"parents": [-1, 0, 1, 1]}),
    *_rows("smplx.utils", "rot_mat_to_euler", _rotation),
]
