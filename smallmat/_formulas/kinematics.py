"""Kinematics of a robot. Where its joints are constants, their zeros and ones cost nothing."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from .._core.records import Pose, Scalar, Vec3
from .._graph.arrays import Symbolic, traced, where
from . import linear, se2, se3, so3

Frame = Literal["local", "world_aligned", "world"]


class Link(NamedTuple):
    """A link with the joint that carries it, which stands at `multiplier * q[source]`, or is fixed without a source."""

    parent: int  # The number of an earlier link, or -1 for the base.
    origin: np.ndarray  # The link's (4, 4) pose in its parent at q = 0.
    axis: Sequence[float] = (0.0, 0.0, 0.0)  # It has unit length where the joint moves.
    slides: bool = False
    source: int | None = None
    multiplier: float = 1.0


class Body(NamedTuple):
    """The links that one joint moves as a rigid whole. The body's frame has its z axis along the joint's."""

    parent: int  # The number of an earlier body, or -1 for the ground.
    placement: np.ndarray  # The body's pose in its parent at q = 0.
    slides: bool
    source: int
    multiplier: float

    def in_parent(self, q: Symbolic) -> Symbolic:
        return se3.compose(traced(self.placement), self.motion(q))

    def motion(self, q: Symbolic) -> Symbolic:
        x = traced([0, 0, self.multiplier * q[self.source]])
        return se3.join(np.eye(3), x) if self.slides else se3.join(se2.rotation(x), np.zeros(3))


def moved_link(
    origins: Pose, axes: Vec3, q: Scalar, parents: object, prismatic: object, supplied: tuple[Scalar]
) -> Pose:
    """A link in its parent, for a joint that is no constant. The batch rule supplies whether it slides."""
    (slides,) = supplied
    axis, q = linear.normalize(axes), where(linear.is_zero(axes), 0, q)
    half = where(slides, 0, q / 2)
    return se3.compose(origins, se3.join(so3.from_parts(axis * np.sin(half), np.cos(half)), axis * where(slides, q, 0)))


def with_ancestors(links: Sequence[Link], wanted: Iterable[int]) -> list[int]:
    """The numbers of these links and of all that carry them, in order."""
    kept = set(wanted)
    for k in reversed(range(len(links))):
        if k in kept:
            kept.add(links[k].parent)
    return sorted(kept - {-1})


def only(links: Sequence[Link], kept: Sequence[int]) -> list[Link]:
    """Some of the links, as a robot of their own."""
    numbers = {old: new for new, old in enumerate([-1, *kept], -1)}
    return [links[k]._replace(parent=numbers[links[k].parent]) for k in kept]


def _with_z_along(axis: Sequence[float]) -> np.ndarray:
    """A pose that only turns. For x, y or z, it only permutes."""
    x = np.cross(np.eye(3)[np.argmin(np.abs(axis))], axis)
    x /= np.linalg.norm(x)
    pose = np.eye(4)
    pose[:3, :3] = np.column_stack([x, np.cross(axis, x), axis])
    return pose


def bodies_of(links: Sequence[Link]) -> tuple[list[Body], list[tuple[int, np.ndarray]]]:
    """The bodies, and for each link its body's number and its pose in that body.

    So every motion is along z, and all that lies between two motions is multiplied out beforehand.
    """
    bodies: list[Body] = []
    places: list[tuple[int, np.ndarray]] = []
    for link in links:
        body, pose = places[link.parent] if link.parent >= 0 else (-1, np.eye(4))
        pose = pose @ link.origin
        if link.source is not None:
            aligned = _with_z_along(link.axis)
            bodies.append(Body(body, pose @ aligned, link.slides, link.source, link.multiplier))
            body, pose = len(bodies) - 1, aligned.T
        places.append((body, pose))
    return bodies, places


def _body_poses(bodies: Sequence[Body], q: Symbolic) -> dict[int, Symbolic]:
    poses = {-1: traced(np.eye(4))}
    for k, body in enumerate(bodies):
        poses[k] = se3.compose(se3.compose(poses[body.parent], traced(body.placement)), body.motion(q))
    return poses


def link_poses(links: Sequence[Link], q: Symbolic, wanted: Iterable[int]) -> Symbolic:
    bodies, places = bodies_of(links)
    poses = _body_poses(bodies, q)
    return np.stack([se3.compose(poses[places[k][0]], traced(places[k][1])) for k in wanted])


def twist_of_joint(pose: Symbolic, axis: Symbolic, slides: Symbolic | bool, tip: Symbolic, frame: Frame) -> Symbolic:
    """The twist of the link at `tip` when a joint at `pose` moves along `axis`, which is in the joint's own frame."""
    (R, position), direction = se3.split(tip), pose[:3, :3] @ axis
    lever = pose[:3, 3] if frame == "world" else pose[:3, 3] - position
    halves = where(slides, traced([direction, (0, 0, 0)]), traced([linear.cross(lever, direction), direction]))
    return (halves @ R if frame == "local" else halves).reshape(6)


def jacobian(chain: Sequence[Link], q: Symbolic, frame: Frame) -> Symbolic:
    """Column k is the twist of the chain's last link when q[k] moves at unit speed."""
    (bodies, places), columns = bodies_of(chain), traced(np.zeros((len(q), 6)))
    poses = _body_poses(bodies, q)
    tip = se3.compose(poses[places[-1][0]], traced(places[-1][1]))
    for k, body in enumerate(bodies):
        columns[body.source] += twist_of_joint(poses[k], traced([0, 0, body.multiplier]), body.slides, tip, frame)
    return columns.T
