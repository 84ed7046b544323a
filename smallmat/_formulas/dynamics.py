"""Dynamics of a robot on a fixed base, whose joints and inertias are constants.

The algorithms are those of Featherstone's "Rigid Body Dynamics Algorithms", with each body's terms in its own frame.
An inertia is the 4x4 matrix that sums `m p p'` over points `p = [x, y, z, 1]`, which is called a pseudo-inertia.
Inertias of this form add up, and a pose T moves one to `T J T'`.
"""

from collections.abc import Sequence

import numpy as np

from .._graph.arrays import Symbolic, traced
from . import se3
from .elimination import solve_definite
from .kinematics import Body, Link, bodies_of
from .linear import cross, hat, mirrored


def pseudo_inertia(mass: float, about_centre: np.ndarray) -> np.ndarray:
    """The pseudo-inertia in a frame at the centre of mass, from the usual 3x3 tensor."""
    inertia = np.diag([0, 0, 0, float(mass)])
    inertia[:3, :3] = np.trace(about_centre) / 2 * np.eye(3) - about_centre
    return inertia


def with_inertias(links: Sequence[Link], inertias: np.ndarray) -> tuple[list[Body], np.ndarray]:
    """The bodies, and the inertia of each, given that of each link."""
    bodies, places = bodies_of(links)
    totals = np.zeros((len(bodies), 4, 4))
    for (body, pose), inertia in zip(places, inertias):
        if body >= 0:
            totals[body] += pose @ inertia @ pose.T
    return bodies, totals


def _in_parent(pose: Symbolic, wrench: Symbolic) -> Symbolic:
    """A wrench is a force, stacked on a moment about the frame's origin."""
    R, t = se3.split(pose)
    force = R @ wrench[0]
    return np.stack([force, R @ wrench[1] + cross(t, force)])


def _wrench(field: Symbolic, inertia: Symbolic) -> Symbolic:
    """What gives each point p of a body the acceleration `field @ p`."""
    sums = field @ inertia
    return traced([sums[:, 3], sums[(2, 0, 1), (1, 2, 0)] - sums[(1, 2, 0), (2, 0, 1)]])


def _along_joint(body: Body, wrench: Symbolic) -> Symbolic:
    return body.multiplier * wrench[0 if body.slides else 1, 2]


def _field(spin: Symbolic, angular: Symbolic, linear: Symbolic) -> Symbolic:
    """The (3, 4) matrix that gives the acceleration of a body's points, from its spin and its two accelerations."""
    return np.concatenate([hat(angular) + mirrored(hat(spin) @ hat(spin)), linear[:, None]], axis=1)


def inverse_dynamics(
    bodies: Sequence[Body], inertias: np.ndarray, q: Symbolic, v: Symbolic, a: Symbolic, gravity: Symbolic
) -> Symbolic:
    """The recursive Newton-Euler algorithm. The ground accelerates upward, which has the effect of gravity."""
    still, poses, wrenches = traced(np.zeros(3)), [body.in_parent(q) for body in bodies], []
    motions = {-1: (still, still, _field(still, still, -gravity))}
    for k, (body, pose) in enumerate(zip(bodies, poses)):
        spin, angular, field = motions[body.parent]
        spin, angular, linear = (x @ pose[:3, :3] for x in (spin, angular, field @ pose[:, 3]))
        speed, change = (traced([0, 0, body.multiplier * x[body.source]]) for x in (v, a))
        if body.slides:
            linear = linear + change + cross(spin, 2 * speed)
        else:
            spin, angular = spin + speed, angular + change + cross(spin, speed)
        motions[k] = spin, angular, _field(spin, angular, linear)
        wrenches.append(_wrench(motions[k][2], traced(inertias[k])))

    torques = traced(np.zeros(len(q)))
    for k, body in reversed(list(enumerate(bodies))):
        torques[body.source] += _along_joint(body, wrenches[k])
        if body.parent >= 0:
            wrenches[body.parent] += _in_parent(poses[k], wrenches[k])
    return torques


def mass_matrix(bodies: Sequence[Body], inertias: np.ndarray, q: Symbolic) -> Symbolic:
    """The composite rigid body algorithm: a joint that alone accelerates moves all that it carries as one body."""
    still, poses, composites = traced(np.zeros(3)), [body.in_parent(q) for body in bodies], traced(inertias)
    lower = traced(np.zeros((len(q), len(q))))
    for k, body in reversed(list(enumerate(bodies))):
        change = traced([0, 0, body.multiplier])
        wrench = _wrench(_field(still, *((still, change) if body.slides else (change, still))), composites[k])
        lower[body.source, body.source] += _along_joint(body, wrench)
        below = k
        while (above := bodies[below].parent) >= 0:
            wrench, below = _in_parent(poses[below], wrench), above
            column, row = sorted([body.source, bodies[above].source])
            # Two joints that one value of q drives have both of their cross terms on the diagonal.
            lower[row, column] += (1 + (row == column)) * _along_joint(bodies[above], wrench)
        if body.parent >= 0:
            composites[body.parent] += mirrored(poses[k] @ composites[k] @ poses[k].T)
    return mirrored(lower)


def forward_dynamics(
    bodies: Sequence[Body], inertias: np.ndarray, q: Symbolic, v: Symbolic, tau: Symbolic, gravity: Symbolic
) -> Symbolic:
    """Eliminating the outermost joints first keeps the zeros that separate branches give the mass matrix."""
    spare = tau - inverse_dynamics(bodies, inertias, q, v, traced(np.zeros(len(q))), gravity)
    return solve_definite(mass_matrix(bodies, inertias, q)[::-1, ::-1], spare[::-1])[::-1]


def without_mass(bodies: Sequence[Body], inertias: np.ndarray, count: int) -> list[int]:
    """The elements of q that leave the mass matrix singular, as they move no mass that later ones could not hold still.

    The pivots are found at a position with nothing special about it. Each is judged against what the joint would
    feel if its bodies were as wide as they are long, since rounding leaves a trace of a mass that is on the axis.
    """
    if np.linalg.eigvalsh(inertias).min() > 1e-9 * inertias.max() and all(body.multiplier for body in bodies):
        return []  # every body is a solid, and so resists its own joint
    q, widened = traced(np.sin(np.arange(1, count + 1))), inertias.copy()
    widened[:, range(3), range(3)] += np.trace(inertias[:, :3, :3], axis1=1, axis2=2)[:, None]
    M, scale = (np.vectorize(float)(np.asarray(mass_matrix(bodies, x, q))) for x in (inertias, widened))
    found = []
    for k in reversed(range(count)):
        if M[k, k] > 1e-13 * scale[k, k]:
            M = M - np.outer(M[k], M[k]) / M[k, k]
        else:
            found.append(k)
    return found[::-1]
