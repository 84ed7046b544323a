"""The oracles for poses."""

import functools
import itertools

import numpy as np
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from .matrices import matvec


def full_pose(T):
    return make_pose(T[..., :3, :3], T[..., :3, 3])


def as_rotation(q, order):
    return Rotation.from_quat(q, scalar_first=order == "wxyz")


def skew(w):
    return np.cross(np.eye(3), w[..., None, :])


def homogeneous(points):
    return np.concatenate([points, np.ones_like(points[..., :1])], axis=-1)


def make_pose(R, t):
    T = np.zeros((*R.shape[:-2], 4, 4))
    T[..., :3, :3], T[..., :3, 3], T[..., 3, 3] = R, t, 1
    return T


def compose(**factors):
    return functools.reduce(np.matmul, (x if x.shape[-1] == 3 else full_pose(x) for x in factors.values()))


def invert_pose(T):
    return np.linalg.inv(full_pose(T))


def between(a, b):
    return invert_pose(a) @ full_pose(b)


def transform_points(T, points):
    return matvec(T, homogeneous(points))[..., :3]


def transform_vectors(T, vectors):
    return matvec(T[..., :3, :3], vectors)


def transform_homogeneous(M, points):
    image = matvec(M, homogeneous(points))
    return image[..., :-1] / image[..., -1:]


def accumulate(T):
    return np.stack(list(itertools.accumulate(T.swapaxes(0, 1), np.matmul)), axis=1)


def so3_exp(rotvec):
    return Rotation.from_rotvec(rotvec).as_matrix()


def so3_log(R):
    return Rotation.from_matrix(R).as_rotvec()


def se3_exp(twist):
    generator = make_pose(skew(twist[:, 3:]), twist[:, :3])
    generator[:, 3, 3] = 0
    return expm(generator)


def se3_log(T):
    """The translation is V v, and V is the upper right block of the exponential of [[skew(w), I], [0, 0]]."""
    w, block = so3_log(T[:, :3, :3]), np.zeros((len(T), 6, 6))
    block[:, :3, :3], block[:, :3, 3:] = skew(w), np.eye(3)
    return np.concatenate([np.linalg.solve(expm(block)[:, :3, 3:], T[:, :3, 3:])[..., 0], w], axis=-1)


def adjoint(T):
    """Column k is the twist of T G_k T^-1, for the generator G_k."""
    generators = make_pose(skew(np.eye(6)[:, 3:]), np.eye(6)[:, :3]) * np.array([[1], [1], [1], [0]])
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
