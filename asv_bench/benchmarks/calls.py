"""A typical call of every function and every variant of it. The tests and the dashboard both run this table."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

import smallmat as sm


def normal(*record, scale=1.0):
    return lambda rng, n: scale * rng.standard_normal((n, *record))


def uniform(low, high, *record):
    return lambda rng, n: rng.uniform(low, high, (n, *record))


def near(centre, spread):
    return lambda rng, n: np.add(centre, np.multiply(spread, rng.uniform(-1, 1, (n, *np.shape(centre)))))


def several(make, count):
    return lambda rng, n: (values := make(rng, n * count)).reshape(n, count, *values.shape[1:])


def rotvecs(rng, n, largest=2.8):
    directions = rng.standard_normal((n, 3))
    return directions * (rng.uniform(0, largest, (n, 1)) / np.linalg.norm(directions, axis=1, keepdims=True))


def rotations(rng, n, largest=2.8):
    return Rotation.from_rotvec(rotvecs(rng, n, largest)).as_matrix() if n else np.empty((0, 3, 3))


def poses(rng, n, largest=2.8):
    T = np.tile(np.eye(4), (n, 1, 1))
    T[:, :3, :3], T[:, :3, 3] = rotations(rng, n, largest), rng.uniform(-1, 1, (n, 3)) * min(largest, 1)
    return T


def twists(rng, n):
    return np.hstack([rng.standard_normal((n, 3)), rotvecs(rng, n)])


def small_poses(rng, n):
    return poses(rng, n, 0.1)


def mild_poses(rng, n):
    return poses(rng, n, 1.4)  # any two are well short of a half turn apart


def short_poses(rng, n):
    return poses(rng, n)[:, :3].copy()


def invertible(size):
    def make(rng, n):  # rows in any order, so that pivoting matters
        matrices = near(2 * np.eye(size), 0.45)(rng, n)
        return np.take_along_axis(matrices, rng.random((n, size, 1)).argsort(axis=1), axis=1)

    return make


vec3, quats, fractions, depths = normal(3), normal(4), uniform(-0.5, 1.5), uniform(1, 5)
ahead, pixels, images = near([0, 0, 3], 1), near([320, 240], 200), uniform(1, 5, 3, 5)
cameras = near([[500, 0, 320], [0, 480, 240], [0, 0, 1]], [[20, 0, 9], [0, 20, 9], [0, 0, 0]])
skewed_cameras = near([[500, 2, 320], [0, 480, 240], [0, 0, 1]], [[20, 1, 9], [0, 20, 9], [0, 0, 0]])
tiny_cameras = near([[9, 0, 2], [0, 8, 1], [0, 0, 1]], [[1, 0, 0.3], [0, 1, 0.3], [0, 0, 0]])
RADTAN = [-0.2, 0.07, 0.002, -0.001, 0.01, 0.05, -0.02, 0.01]
radtan = {count: near(RADTAN[:count], 0.001) for count in (4, 5, 8)}
fisheye = near([0.02, -0.01, 0.004, -0.001], 0.0005)
robot = {"origins": several(poses, 4), "axes": normal(4, 3), "q": normal(4)}


@sm.fuse
def residual(measured: sm.Pose, a: sm.Pose, b: sm.Pose) -> sm.Twist:
    return sm.se3_log(sm.between(measured, sm.between(a, b)))


@sm.fuse
def elementary(x: sm.Vec3, y: sm.Scalar) -> tuple[sm.Vec4, sm.Scalar]:
    soft = np.log(1 + np.exp(x[0])) + np.sqrt(abs(y))
    waves = np.stack([np.sin(x[1]), np.cos(3 * x[2]), np.arctan2(y, x[0]), np.minimum(x[1], y)])
    return waves, sm.where(y > 0, soft, np.maximum(x[2], y))


class Call(NamedTuple):
    name: str
    function: Callable
    makers: dict  # for each array argument, a function of (random generator, count)
    options: dict

    def arguments(self, count, dtype=np.float64, seed=0):
        rng = np.random.default_rng(seed)
        return [make(rng, count).astype(dtype) for make in self.makers.values()]

    def __call__(self, *arrays, **more):
        if self.function is sm.compose:
            return sm.compose(*arrays, **more)
        return self.function(**dict(zip(self.makers, arrays)), **self.options, **more)


def _call(function, variant="", **arguments):
    makers = {name: value for name, value in arguments.items() if callable(value)}
    options = {name: value for name, value in arguments.items() if name not in makers}
    return Call(function.__name__ + (f"-{variant}" if variant else ""), function, makers, options)


_TABLE = [
    *(_call(sm.matmul, f"{n}x{n}", a=normal(n, n), b=normal(n, n)) for n in (4, 3, 2)),
    _call(sm.matmul, "column", a=normal(4, 4), b=normal(4, 1)),
    *(_call(sm.matvec, f"{n}x{n}", m=normal(n, n), v=normal(n)) for n in (3, 2)),
    *(_call(sm.inv, f"{n}x{n}", m=invertible(n)) for n in (3, 4, 2)),
    *(_call(sm.det, f"{n}x{n}", m=normal(n, n)) for n in (3, 4)),
    _call(sm.solve, m=invertible(3), v=vec3),
    _call(sm.dot, a=vec3, b=vec3),
    _call(sm.cross, a=vec3, b=vec3),
    _call(sm.normalize, v=vec3),
    _call(sm.compose, a=poses, b=poses),
    _call(sm.compose, "3x4", a=short_poses, b=short_poses),
    _call(sm.compose, "rotations", a=rotations, b=rotations, c=rotations),
    _call(sm.invert_pose, T=poses),
    _call(sm.between, a=poses, b=poses),
    _call(sm.make_pose, R=rotations, t=vec3),
    _call(sm.transform_points, T=poses, points=vec3),
    _call(sm.transform_vectors, T=poses, vectors=vec3),
    _call(sm.transform_homogeneous, M=near(np.eye(4), 0.1), points=uniform(-1, 1, 3)),
    _call(sm.transform_homogeneous, "3x4", M=near(np.eye(3, 4), 0.1), points=ahead),
    _call(sm.transform_homogeneous, "2d", M=near(np.eye(3), 0.1), points=uniform(-1, 1, 2)),
    _call(sm.accumulate, T=several(poses, 5)),
    _call(sm.accumulate, "rotations", T=several(rotations, 3)),
    _call(sm.interpolate, a=mild_poses, b=mild_poses, s=fractions),
    _call(sm.interpolate, "screw", a=mild_poses, b=mild_poses, s=fractions, method="screw"),
    _call(sm.orthonormalize, x=lambda rng, n: rotations(rng, n) + uniform(-0.2, 0.2, 3, 3)(rng, n)),
    _call(sm.pose_error, a=mild_poses, b=mild_poses),
    _call(sm.is_pose, T=lambda rng, n: poses(rng, n) + 0.1 * (rng.random((n, 4, 4)) < 0.05)),
    _call(sm.se3_exp, twist=twists),
    _call(sm.se3_log, T=poses),
    _call(sm.adjoint, T=poses),
    _call(sm.so3_exp, rotvec=rotvecs),
    _call(sm.so3_log, R=rotations),
    _call(sm.quat_to_matrix, q=quats, order="xyzw"),
    _call(sm.matrix_to_quat, R=rotations, order="wxyz"),
    _call(sm.pose_from_quat, t=vec3, q=quats, order="wxyz"),
    _call(sm.pose_to_quat, T=poses, order="xyzw"),
    _call(sm.quat_multiply, a=quats, b=quats, order="wxyz"),
    _call(sm.quat_conjugate, q=quats, order="wxyz"),
    _call(sm.quat_rotate, q=quats, v=vec3, order="xyzw"),
    _call(sm.slerp, q0=quats, q1=quats, s=fractions),
    _call(sm.rpy_to_matrix, rpy=uniform(-7, 7, 3)),
    _call(sm.matrix_to_rpy, R=lambda rng, n: rotations(rng, n, 1.3)),
    *(
        _call(
            sm.rot6d_to_matrix,
            layout,
            x=near([1, 0, 0, 0, 2, 1] if layout != "interleaved" else [1, 0, 0, 2, 0, 1], 0.4),
            layout=layout,
        )
        for layout in ("rows", "columns", "interleaved")
    ),
    *(_call(sm.matrix_to_rot6d, layout, R=rotations, layout=layout) for layout in ("rows", "columns", "interleaved")),
    _call(sm.project, points=ahead, K=skewed_cameras),
    _call(sm.project, "radtan", points=ahead, K=cameras, cam_from_world=small_poses, dist=radtan[5], return_valid=True),
    _call(sm.project, "rational", points=ahead, K=cameras, dist=radtan[8]),
    _call(sm.project, "fisheye", points=ahead, K=cameras, dist=fisheye, model="fisheye"),
    _call(sm.unproject, pixels=pixels, depth=depths, K=skewed_cameras, world_from_cam=poses),
    _call(sm.unproject, "radtan", pixels=pixels, depth=depths, K=cameras, dist=radtan[4], model="radtan"),
    _call(sm.pixel_rays, pixels=pixels, K=skewed_cameras, return_valid=True),
    _call(sm.pixel_rays, "rational", pixels=pixels, K=cameras, dist=radtan[8]),
    _call(sm.pixel_rays, "fisheye", pixels=pixels, K=cameras, dist=fisheye, model="fisheye"),
    _call(sm.depth_to_points, depth=images, K=tiny_cameras, world_from_cam=poses),
    _call(sm.reproject_depth, depth=images, K=tiny_cameras, dst_from_src=small_poses, K_dst=cameras),
    _call(sm.forward_kinematics, **robot),
    _call(sm.forward_kinematics, "tree", **robot, parents=(-1, 0, 0, -1), prismatic=(False, True, False, False)),
    _call(sm.deskew, points=vec3, s=uniform(0, 1), motion=twists, ref=0.5),
    _call(sm.where, condition=lambda rng, n: rng.integers(0, 2, n), a=normal(), b=normal()),
    _call(residual, measured=small_poses, a=small_poses, b=mild_poses),
    _call(elementary, x=vec3, y=lambda rng, n: rng.choice([-1, 1], n) * rng.uniform(0.1, 2, n)),
]
CALLS = {call.name: call for call in _TABLE}
