"""A robot in Python's own types, as the reader gives it and a pickle holds it. A change needs a new format number."""

from collections.abc import Sequence
from typing import TypeAlias, TypedDict

import numpy as np

from .._formulas import so3
from .._formulas.kinematics import Link
from .._graph.arrays import traced

PICKLE_FORMAT = 2

Joint: TypeAlias = tuple[int, Sequence[Sequence[float]], Sequence[float], bool, int | None, float, float]
"""(parent, origin, axis, slides, source, multiplier, offset), where joint k carries link k + 1.

The origin is (3, 4). The joint stands at `multiplier * q[source] + offset`, or at `offset` if it has no source.
"""


class Stored(TypedDict):
    format: int
    link_names: Sequence[str]
    joint_names: Sequence[str]
    lower: Sequence[float]
    upper: Sequence[float]
    joints: Sequence[Joint]
    inertias: Sequence[Sequence[Sequence[float]]]  # Each link has a (4, 4) pseudo-inertia, unless there is a fault.
    fault: str | None  # This says why there are no inertias.


def upgraded(stored: Stored) -> Stored:
    """The same robot in today's format. Format 1 lacks the last two entries."""
    if stored["format"] > PICKLE_FORMAT:
        raise ValueError(f"this Robot was pickled in format {stored['format']} by a newer smallmat; upgrade to load it")
    if stored["format"] == 1:
        fault = "it was pickled without inertias by an older smallmat; read its URDF file again"
        return {**stored, "format": PICKLE_FORMAT, "inertias": [], "fault": fault}
    return stored


def link_of(joint: Joint) -> Link:
    """The link that a joint carries, with a mimic joint's offset moved into its origin."""
    parent, rows, axis, slides, source, multiplier, offset = joint
    origin = np.vstack([rows, (0, 0, 0, 1)])
    if offset and slides:
        origin[:3, 3] += origin[:3, :3] @ axis * offset
    elif offset:
        turn = so3.from_parts(traced(np.multiply(axis, np.sin(offset / 2))), traced(np.cos(offset / 2)))
        origin[:3, :3] = origin[:3, :3] @ np.array(turn, float)
    return Link(parent, origin) if source is None else Link(parent, origin, axis, slides, source, multiplier)
