"""The kernels that are made for one robot, with its dimensions and inertias as constants."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence

import numpy as np

from .._core.records import Record
from .._dispatch.function import Function
from .._dispatch.public import Public
from .._dispatch.signature import Parameter
from .._formulas import dynamics, kinematics, se3
from .._formulas.kinematics import Frame, Link
from .._graph import zeros
from .._graph.arrays import Symbolic

# Compiling takes a few seconds at these sizes, and grows in proportion. A stored element counts as three instructions.
_MOST_COST, _MOST_UNROLLED = 8000, 80
MOST_JOINTS, MOST_PAIRS = 40, 160
_CUT = "keep a part of it with base= or tip=, or make the joints that you do not need fixed"


class Kernel(Public):
    """A formula whose parameters are named by `records`. All may be given by position, and `origins` may be None."""

    _dispatcher: Function

    def __init__(self, name: str, key: str, formula: Callable[..., Symbolic], **records: Record) -> None:
        parameters = [Parameter(x, record, optional=x == "origins") for x, record in records.items()]
        self._dispatcher = Function(name, formula, None, parameters, [None], lambda given: not given.get("origins"))
        kinds = inspect.Parameter
        out = kinds("out", kinds.KEYWORD_ONLY, default=None)
        self._signature = inspect.Signature([*(kinds(x, kinds.POSITIONAL_OR_KEYWORD) for x in records), out])
        self.__name__ = self.__qualname__ = name
        super().__init__(f"{name}:{key}")


def record_of_joints(count: int) -> Record:
    return Record((count,), hint="it has a value for each of joint_names")


def record_of_origins(count: int) -> Record:
    return Record((count, 4, 4), (count, 3, 4), hint="it has a pose for each of link_names")


def of_kinematics(
    name: str,
    key: str,
    links: Sequence[Link],
    count: int,
    wanted: Sequence[int],
    frame: Frame | None,
    has_origins: bool,
) -> Kernel | None:
    """The kernel of `(q, origins)` for the poses of the `wanted` links, or with a frame for the Jacobian of one.

    It is None if it, or its gradient, would take too long to compile.
    """
    kept = kinematics.with_ancestors(links, wanted)
    moved = (6 * count if frame else 16 * len(wanted)) + 4 * count + 16 * len(links) * has_origins
    if 3 * moved > _MOST_COST or sum(links[k].source is not None for k in kept) > _MOST_UNROLLED:
        return None

    def formula(q: Symbolic, origins: Symbolic | None) -> Symbolic:
        part = kinematics.only(links, kept)
        if origins is not None:
            zeros.expect(list(origins[kept, 3:, :3].flat), "origins", "pose")
            part = [link._replace(origin=se3.join(*se3.split(origins[k]))) for link, k in zip(part, kept)]
        if frame is not None:
            return kinematics.jacobian(part, q, frame)
        poses = kinematics.link_poses(part, q, map(kept.index, wanted))
        return poses[0] if name == "Robot.pose" else poses

    kernel = Kernel(name, key, formula, q=record_of_joints(count), origins=record_of_origins(len(links)))
    routine = kernel._dispatcher.routine(((count,), (len(links), 4, 4) if has_origins else None))
    return kernel if routine.graph.cost + 3 * moved <= _MOST_COST else None


def of_dynamics(method: str, key: str, links: Sequence[Link], inertias: np.ndarray, names: Sequence[str]) -> Kernel:
    """The kernel of a method of dynamics, whose name the caller adds to errors. `names` are the joints of q."""
    bodies, inertias = dynamics.with_inertias(links, inertias)
    depths: list[int] = []
    for body in bodies:
        depths.append(0 if body.parent < 0 else depths[body.parent] + 1)
    if not 1 <= len(bodies) <= MOST_JOINTS:
        raise ValueError(f"the robot has {len(bodies)} moving joints, but it takes 1 to {MOST_JOINTS}; {_CUT}")
    if method != "inverse_dynamics" and sum(depths) > MOST_PAIRS:
        pairs = f"{sum(depths)} pairs of moving joints of which one carries the other"
        raise ValueError(f"the robot has {pairs}, but it takes up to {MOST_PAIRS}; {_CUT}")
    if method == "forward_dynamics" and (idle := dynamics.without_mass(bodies, inertias, len(names))):
        listed = ", ".join(repr(names[k]) for k in idle)
        raise ValueError(f"no mass resists {listed}, but it takes joints that each move some; add an <inertial>")

    joints, gravity = record_of_joints(len(names)), Record((3,))
    formulas: dict[str, tuple[Callable[..., Symbolic], dict[str, Record]]] = {
        "inverse_dynamics": (dynamics.inverse_dynamics, {"v": joints, "a": joints, "gravity": gravity}),
        "forward_dynamics": (dynamics.forward_dynamics, {"v": joints, "tau": joints, "gravity": gravity}),
        "mass_matrix": (dynamics.mass_matrix, {}),
    }
    formula, records = formulas[method]
    return Kernel(f"Robot.{method}", key, functools.partial(formula, bodies, inertias), q=joints, **records)
