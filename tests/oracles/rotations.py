"""The oracles for rotations."""

import numpy as np
from scipy.spatial.transform import Rotation

from .poses import as_rotation, make_pose


def quat_to_matrix(q, order):
    return as_rotation(q, order).as_matrix()


def matrix_to_quat(R, order):
    return Rotation.from_matrix(R).as_quat(canonical=True, scalar_first=order == "wxyz")


def pose_from_quat(t, q, order):
    return make_pose(quat_to_matrix(q, order), t)


def pose_to_quat(T, order):
    return T[:, :3, 3], matrix_to_quat(T[:, :3, :3], order)


def _length(q):
    return np.linalg.norm(q, axis=-1, keepdims=True)


def quat_multiply(a, b, order):
    return (
        (as_rotation(a, order) * as_rotation(b, order)).as_quat(scalar_first=order == "wxyz") * _length(a) * _length(b)
    )


def quat_conjugate(q, order):
    return as_rotation(q, order).inv().as_quat(scalar_first=order == "wxyz") * _length(q)


def quat_rotate(q, v, order):
    return as_rotation(q, order).apply(v)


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


def euler_to_matrix(angles, seq, degrees=False):
    return Rotation.from_euler(seq, angles, degrees).as_matrix()


def matrix_to_euler(R, seq, degrees=False):
    return Rotation.from_matrix(R).as_euler(seq, degrees)


def rotvec_to_quat(rotvec, order):
    return Rotation.from_rotvec(rotvec).as_quat(scalar_first=order == "wxyz")


def quat_to_rotvec(q, order):
    return as_rotation(q, order).as_rotvec()


def rotation_angle(a, b=None):
    start = Rotation.from_matrix(a[:, :3, :3])
    return (start if b is None else start.inv() * Rotation.from_matrix(b[:, :3, :3])).magnitude()


def shortest_arc(u, v):
    return np.array([Rotation.align_vectors(end, start)[0].as_matrix() for start, end in zip(u, v)])


def look_at(eye, target, up):
    """z is aligned exactly, and y as well as that leaves room for."""
    fits = (Rotation.align_vectors([z, -y], [[0, 0, 1], [0, 1, 0]], [np.inf, 1]) for z, y in zip(target - eye, up))
    return make_pose(np.array([fit[0].as_matrix() for fit in fits]), eye)
