"""Euler angles. A sequence is SciPy's: lower case turns about fixed axes, and upper case about the moving ones."""

from typing import Literal

import numpy as np

from .._graph.arrays import Symbolic, norm, traced, where
from . import so3

Extrinsic = Literal["xyz", "xzy", "yxz", "yzx", "zxy", "zyx", "xyx", "xzx", "yxy", "yzy", "zxz", "zyz"]
Intrinsic = Literal["XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX", "XYX", "XZX", "YXY", "YZY", "ZXZ", "ZYZ"]
EulerSequence = Literal[Extrinsic, Intrinsic]


def to_matrix(angles: Symbolic, seq: str) -> Symbolic:
    turns = [so3.about(np.eye(3)["xyz".index(axis)], np.cos(x), np.sin(x)) for axis, x in zip(seq.lower(), angles)]
    left, middle, right = turns if seq.isupper() else turns[::-1]
    return left @ middle @ right


def from_matrix(R: Symbolic, seq: str, lock: Symbolic | float) -> Symbolic:
    """Within the angle `lock` of gimbal lock, the third angle is 0.

    Relabelling the axes makes every sequence `Rz(yaw) Ry(pitch) Rx(roll)`. Roll is read after undoing the yaw, so that
    the two agree however little of the yaw is determined.
    """
    first, second = ("xyz".index(axis) for axis in seq[:2].lower())
    axes, is_symmetric = [first, second, 3 - first - second], seq[0] == seq[2]
    m = (R.T if seq.isupper() else R)[np.ix_(axes, axes)]
    # Transposing reverses each angle, and so does relabelling that makes the axes left-handed.
    sign = 1 if ((second - first) % 3 == 1) == seq.islower() else -1
    if is_symmetric:
        mirrored = m * np.outer((sign, 1, 1), (sign, 1, 1))  # gives the middle angle its own sign back
        m = np.stack([-mirrored[2], mirrored[1], mirrored[0]])  # takes a quarter turn off it

    level = norm(m[:2, 0])
    c, s = where(level <= lock, (1, 0), m[:2, 0] * (1, sign))
    roll = np.arctan2(s * m[0, 2] - sign * c * m[1, 2], c * m[1, 1] - sign * s * m[0, 1])
    pitch = np.arctan2(level, m[2, 0]) if is_symmetric else np.arctan2(-sign * m[2, 0], level)
    return traced([roll, pitch, np.arctan2(s, c)])
