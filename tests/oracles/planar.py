"""The oracles for planar poses, by way of spatial ones."""

import numpy as np
from scipy.spatial.transform import Rotation

from .poses import make_pose, se3_exp, se3_log, transform_points

_PLANE = [0, 1, 3]  # the rows and columns of a pose that a planar one has
_PLANAR_TWIST = [0, 1, 5]


def wrap_angle(x):
    return np.angle(np.exp(1j * x))


def se2_to_pose(a):
    return make_pose(Rotation.from_rotvec(a * [0, 0, 1]).as_matrix(), a * [1, 1, 0])


def pose_to_se2(T):
    return np.column_stack([T[:, :2, 3], Rotation.from_matrix(T[:, :3, :3]).as_euler("ZYX")[:, 0]])


def se2_to_matrix(a):
    return se2_to_pose(a)[:, _PLANE][:, :, _PLANE]


def matrix_to_se2(m):
    U, _, Vt = np.linalg.svd(m[:, :2, :2])
    R = U @ Vt
    return np.column_stack([m[:, :2, 2], np.arctan2(R[:, 1, 0], R[:, 0, 0])])


def se2_compose(a, b):
    return pose_to_se2(se2_to_pose(a) @ se2_to_pose(b))


def se2_invert(a):
    return pose_to_se2(np.linalg.inv(se2_to_pose(a)))


def se2_between(a, b):
    return se2_compose(se2_invert(a), b)


def se2_transform(a, points):
    return transform_points(se2_to_pose(a), points @ np.eye(2, 3))[:, :2]


def se2_exp(twist):
    return pose_to_se2(se3_exp(twist @ np.eye(6)[_PLANAR_TWIST]))


def se2_log(a):
    return se3_log(se2_to_pose(a))[:, _PLANAR_TWIST]
