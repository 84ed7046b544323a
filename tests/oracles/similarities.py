"""The oracles for similarities."""

import numpy as np
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from .poses import full_pose, skew, transform_points


def _generator(w, log_scale):
    return skew(w) + log_scale[:, None, None] * np.eye(3)


def sim3_exp(x):
    return expm(np.pad(np.dstack([_generator(x[:, 3:6], x[:, 6]), x[:, :3]]), ((0, 0), (0, 1), (0, 0))))


def sim3_log(S):
    """The translation is linear in v, and the exponential of a larger matrix holds that map."""
    scale = np.cbrt(np.linalg.det(S[:, :3, :3]))
    w = Rotation.from_matrix(S[:, :3, :3] / scale[:, None, None]).as_rotvec()
    larger = np.tile(np.eye(6, k=3), (len(S), 1, 1))
    larger[:, :3, :3] = _generator(w, np.log(scale))
    return np.column_stack([np.linalg.solve(expm(larger)[:, :3, 3:], S[:, :3, 3:])[..., 0], w, np.log(scale)])


def sim3_compose(a, b):
    return full_pose(a) @ full_pose(b)


def sim3_invert(S):
    return np.linalg.inv(full_pose(S))


def sim3_transform(S, points):
    return transform_points(S, points)
