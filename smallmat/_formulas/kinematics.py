"""Kinematics of a robot whose joints are constants, so that their zeros and ones cost nothing."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from .._graph.arrays import Symbolic, traced
from . import se2, se3
from .linear import cross

Frame = Literal["local", "world_aligned", "world"]


class Joint(NamedTuple):
    """What carries a link. It stands at `multiplier * q[source] + offset`; with a zero axis it is fixed."""

    parent: int  # a link's number, where link 0 is the base and joint k carries link k + 1
    origin: Sequence[Sequence[float]]  # (3, 4)
    axis: Sequence[float]  # of unit length
    slides: bool
    source: int | None
    multiplier: float
    offset: float


def chain_to(joints: Sequence[Joint], link: int) -> list[Joint]:
    """The joints from the base to a link, as a robot of their own."""
    chain = []
    while link:
        chain.append(joints[link - 1])
        link = chain[-1].parent
    return [joint._replace(parent=k) for k, joint in enumerate(reversed(chain))]


def _with_z_along(axis: Sequence[float]) -> np.ndarray:
    """A pose that only turns. For x, y or z, it only permutes."""
    x = np.cross(np.eye(3)[np.argmin(np.abs(axis))], axis)
    x /= np.linalg.norm(x)
    pose = np.eye(4)
    pose[:3, :3] = np.column_stack([x, np.cross(axis, x), axis])
    return pose


def _along_z(joint: Joint, q: Symbolic) -> Symbolic:
    x = joint.offset if joint.source is None else joint.multiplier * q[joint.source] + joint.offset
    if joint.slides:
        return se3.join(np.eye(3), traced([0, 0, x]))
    return se3.join(se2.rotation(traced([0, 0, x])), np.zeros(3))


def _factors(joints: Sequence[Joint], q: Symbolic) -> list[tuple[Symbolic, np.ndarray]]:
    """Each link's pose as two factors: the frame of the last joint that moves it, with z on the axis, and a constant.

    So every motion is along z, and all that lies between two motions is multiplied out beforehand.
    """
    factors = [(traced(np.eye(4)), np.eye(4))]
    for joint in joints:
        moving, constant = factors[joint.parent]
        constant = constant @ np.vstack([joint.origin, (0, 0, 0, 1)])
        if any(joint.axis):
            aligned = _with_z_along(joint.axis)
            moving = se3.compose(se3.compose(moving, traced(constant @ aligned)), _along_z(joint, q))
            constant = aligned.T
        factors.append((moving, constant))
    return factors


def link_poses(joints: Sequence[Joint], q: Symbolic) -> Symbolic:
    return np.stack([se3.compose(*pair) for pair in _factors(joints, q)])


def last_pose(chain: Sequence[Joint], q: Symbolic) -> Symbolic:
    return se3.compose(*_factors(chain, q)[-1])


def jacobian(chain: Sequence[Joint], q: Symbolic, frame: Frame) -> Symbolic:
    """Column k is the twist of the chain's last link when q[k] moves at unit speed."""
    factors, columns = _factors(chain, q), traced(np.zeros((len(q), 2, 3)))
    R, tip = se3.split(se3.compose(*factors[-1]))
    for joint, (moving, _) in zip(chain, factors[1:]):
        if joint.source is not None:
            axis = joint.multiplier * moving[:3, 2]
            lever = moving[:3, 3] if frame == "world" else moving[:3, 3] - tip
            columns[joint.source] += traced([axis, (0, 0, 0)] if joint.slides else [cross(lever, axis), axis])
    return (columns @ R if frame == "local" else columns).reshape(len(q), 6).T
