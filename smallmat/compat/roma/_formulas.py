"""RoMa's choices of sign, and its nearest rotation in the plane and in space."""

from typing import Literal

import numpy as np

from ..._formulas import procrustes, so3
from ..._formulas.linear import is_zero
from ..._formulas.scaling import balance
from ..._formulas.solutions import largest_row
from ..._graph.arrays import Symbolic, norm, where
from .._formulas import sandwich, signed_log

Form = Literal["quat", "rotvec", "rotmat"]


def quaternion(R: Symbolic) -> Symbolic:
    """Its largest element is positive."""
    row, _ = largest_row(so3.quaternion_rows(R), (0, 1, 2, 3))
    return row * (1 / np.sqrt(row @ row))


def rotation_vector(q: Symbolic, shortest: bool = True) -> Symbolic:
    """It grows with the quaternion's norm. The shortest for an exact half turn points against the quaternion."""
    if not shortest:
        return signed_log(q) * norm(q)
    return where(is_zero(q), 0, so3.log_quaternion(where(q[3] > 0, q, -q))[0] * norm(q))


def quaternion_as(form: Form, q: Symbolic) -> Symbolic:
    return q if form == "quat" else rotation_vector(q) if form == "rotvec" else sandwich(q)


def nearest_rotation(m: Symbolic) -> Symbolic:
    return procrustes.nearest(m) if len(m) == 3 else procrustes.nearest_in_plane(m * balance(m)[0])
