"""What each function should return, by way of NumPy, SciPy and OpenCV. Arguments have one batch axis, in float64."""

import functools
import itertools

import cv2
import numpy as np
from scipy.linalg import expm
from scipy.spatial.transform import RigidTransform, Rotation


def expected(call, arrays):
    arguments = {name: np.array(x, np.float64) for name, x in zip(call.makers, arrays)}
    return globals()[call.function.__name__](**arguments, **call.options)


def _full(T):
    return make_pose(T[..., :3, :3], T[..., :3, 3])


def _quat(q, order):
    return Rotation.from_quat(q, scalar_first=order == "wxyz")


def _hat(w):
    return np.cross(np.eye(3), w[..., None, :])


def _homogeneous(points):
    return np.concatenate([points, np.ones_like(points[..., :1])], axis=-1)


def matmul(a, b):
    return a @ b


def matvec(m, v):
    return (m @ v[..., None])[..., 0]


def inv(m):
    return np.linalg.inv(m)


def det(m):
    return np.linalg.det(m)


def solve(m, v):
    return np.linalg.solve(m, v[..., None])[..., 0]


def dot(a, b):
    return (a * b).sum(-1)


def cross(a, b):
    return np.cross(a, b)


def normalize(v):
    return v / np.linalg.norm(v, axis=-1, keepdims=True)


def make_pose(R, t):
    T = np.zeros((*R.shape[:-2], 4, 4))
    T[..., :3, :3], T[..., :3, 3], T[..., 3, 3] = R, t, 1
    return T


def compose(**factors):
    return functools.reduce(np.matmul, (x if x.shape[-1] == 3 else _full(x) for x in factors.values()))


def invert_pose(T):
    return np.linalg.inv(_full(T))


def between(a, b):
    return invert_pose(a) @ _full(b)


def transform_points(T, points):
    return matvec(T, _homogeneous(points))[..., :3]


def transform_vectors(T, vectors):
    return matvec(T[..., :3, :3], vectors)


def transform_homogeneous(M, points):
    image = matvec(M, _homogeneous(points))
    return image[..., :-1] / image[..., -1:]


def accumulate(T):
    return np.stack(list(itertools.accumulate(T.swapaxes(0, 1), np.matmul)), axis=1)


def so3_exp(rotvec):
    return Rotation.from_rotvec(rotvec).as_matrix()


def so3_log(R):
    return Rotation.from_matrix(R).as_rotvec()


def se3_exp(twist):
    generator = make_pose(_hat(twist[:, 3:]), twist[:, :3])
    generator[:, 3, 3] = 0
    return expm(generator)


def se3_log(T):
    return np.roll(RigidTransform.from_matrix(_full(T)).as_exp_coords(), 3, axis=-1)


def adjoint(T):
    """Column k is the twist of T G_k T^-1, for the generator G_k."""
    generators = make_pose(_hat(np.eye(6)[:, 3:]), np.eye(6)[:, :3]) * np.array([[1], [1], [1], [0]])
    moved = T[:, None] @ generators @ np.linalg.inv(T)[:, None]
    return moved[:, :, [0, 1, 2, 2, 0, 1], [3, 3, 3, 1, 2, 0]].swapaxes(1, 2)


def interpolate(a, b, s, method="linear"):
    s = s[:, None]
    if method == "screw":
        return a @ se3_exp(s * se3_log(between(a, b)))
    R = a[:, :3, :3] @ so3_exp(s * so3_log(between(a, b)[:, :3, :3]))
    return make_pose(R, (1 - s) * a[:, :3, 3] + s * b[:, :3, 3])


def orthonormalize(x):
    U, _, Vt = np.linalg.svd(x)
    U[..., 2] *= np.sign(np.linalg.det(U @ Vt))[..., None]
    return U @ Vt


def pose_error(a, b):
    return np.linalg.norm(b[:, :3, 3] - a[:, :3, 3], axis=-1), Rotation.from_matrix(
        between(a, b)[:, :3, :3]
    ).magnitude()


def is_pose(T):
    return np.abs(T - make_pose(orthonormalize(T[:, :3, :3]), T[:, :3, 3])).max((1, 2)) < 1e-5


def quat_to_matrix(q, order):
    return _quat(q, order).as_matrix()


def matrix_to_quat(R, order):
    return Rotation.from_matrix(R).as_quat(canonical=True, scalar_first=order == "wxyz")


def pose_from_quat(t, q, order):
    return make_pose(quat_to_matrix(q, order), t)


def pose_to_quat(T, order):
    return T[:, :3, 3], matrix_to_quat(T[:, :3, :3], order)


def _length(q):
    return np.linalg.norm(q, axis=-1, keepdims=True)


def quat_multiply(a, b, order):
    return (_quat(a, order) * _quat(b, order)).as_quat(scalar_first=order == "wxyz") * _length(a) * _length(b)


def quat_conjugate(q, order):
    return _quat(q, order).inv().as_quat(scalar_first=order == "wxyz") * _length(q)


def quat_rotate(q, v, order):
    return _quat(q, order).apply(v)


def slerp(q0, q1, s):
    start = Rotation.from_quat(q0)
    return (start * Rotation.from_rotvec(s[:, None] * (start.inv() * Rotation.from_quat(q1)).as_rotvec())).as_quat()


def rpy_to_matrix(rpy):
    return Rotation.from_euler("xyz", rpy).as_matrix()


def matrix_to_rpy(R):
    return Rotation.from_matrix(R).as_euler("xyz")


def rot6d_to_matrix(x, layout):
    Q, R = np.linalg.qr(x.reshape(-1, 3, 2) if layout == "interleaved" else x.reshape(-1, 2, 3).swapaxes(1, 2))
    Q = Q * np.sign(np.diagonal(R, axis1=1, axis2=2))[:, None]
    return np.stack([Q[..., 0], Q[..., 1], np.cross(Q[..., 0], Q[..., 1])], axis=1 if layout == "rows" else 2)


def matrix_to_rot6d(R, layout):
    return R.reshape(-1, 9)[
        :, {"rows": [0, 1, 2, 3, 4, 5], "columns": [0, 3, 6, 1, 4, 7], "interleaved": [0, 1, 3, 4, 6, 7]}[layout]
    ]


def project(points, K, cam_from_world=None, dist=None, model=None, return_valid=False):
    points = points if cam_from_world is None else transform_points(cam_from_world, points)
    if dist is None:
        pixels = transform_homogeneous(K, points[:, :2] / points[:, 2:])
    elif model == "fisheye":
        pixels = np.array(
            [cv2.fisheye.distortPoints(p[None, None, :2] / p[2], *x)[0, 0] for p, *x in zip(points, K, dist)]
        )
    else:
        pixels = np.array(
            [cv2.projectPoints(p, np.zeros(3), np.zeros(3), *x)[0][0, 0] for p, *x in zip(points, K, dist)]
        )
    return (pixels, points[:, 2] > 0) if return_valid else pixels


def unproject(pixels, depth, K, world_from_cam=None, dist=None, model=None):
    if dist is None:
        rays = solve(K, _homogeneous(pixels))
    else:
        criteria = (cv2.TERM_CRITERIA_COUNT, 100, 0)
        undistort = (
            cv2.fisheye.undistortPoints
            if model == "fisheye"
            else getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
        )
        flat = [
            undistort(p[None, None], *x, R=np.eye(3), P=np.eye(3), criteria=criteria)[0, 0]
            for p, *x in zip(pixels, K, dist)
        ]
        rays = _homogeneous(np.array(flat))
    points = rays * depth[..., None]
    return points if world_from_cam is None else transform_points(world_from_cam, points)


def pixel_rays(pixels, K, dist=None, model=None, return_valid=False):
    rays = normalize(unproject(pixels, np.ones(len(pixels)), K, None, dist, model))
    return (rays, np.ones(len(rays), bool)) if return_valid else rays


def depth_to_points(depth, K, world_from_cam):
    grid = np.stack(np.meshgrid(np.arange(depth.shape[2]), np.arange(depth.shape[1])), axis=-1)
    return unproject(grid[None].astype(float), depth, K[:, None, None], world_from_cam[:, None, None])


def reproject_depth(depth, K, dst_from_src, K_dst):
    points = depth_to_points(depth, K, dst_from_src)
    return matvec(K_dst[:, None, None], points)[..., :2] / points[..., 2:], points[..., 2], points[..., 2] > 0


def forward_kinematics(origins, axes, q, parents=None, prismatic=None):
    links = []
    for j in range(q.shape[1]):
        along = normalize(axes[:, j]) * q[:, j, None]
        twist = np.hstack([along, 0 * along] if prismatic and prismatic[j] else [0 * along, along])
        parent = j - 1 if parents is None else parents[j]
        links.append((np.eye(4) if parent < 0 else links[parent]) @ origins[:, j] @ se3_exp(twist))
    return np.stack(links, axis=1)


def deskew(points, s, motion, ref):
    return transform_points(se3_exp((s - ref)[:, None] * motion), points)


def where(condition, a, b):
    return np.where(condition, a, b)


def residual(measured, a, b):
    return se3_log(between(measured, between(a, b)))


def elementary(x, y):
    waves = np.stack([np.sin(x[:, 1]), np.cos(3 * x[:, 2]), np.arctan2(y, x[:, 0]), np.minimum(x[:, 1], y)], axis=1)
    return waves, np.where(y > 0, np.logaddexp(0, x[:, 0]) + np.abs(y) ** 0.5, np.maximum(x[:, 2], y))
