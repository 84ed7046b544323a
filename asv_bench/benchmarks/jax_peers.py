"""Arms and dead reckoning in JAX, one record at a time, for `jit(vmap)`. Importing this module imports JAX.

Each product is either `@` or a broadcast sum, whichever XLA runs faster there. Scalars throughout are slower than both.
"""

import functools

import jax
import jax.numpy as jnp
import jaxlie
import numpy as np

from .peers import plain_matmul


def link_poses(origins, q, times=plain_matmul):
    """Of a chain in which each joint turns about its z axis."""
    T, poses = jnp.eye(4, dtype=q.dtype), []
    for origin, c, s in zip(origins.astype(q.dtype), jnp.cos(q), jnp.sin(q)):
        x, y, z, t = times(T, origin).T
        poses.append(T := jnp.stack([c * x + s * y, c * y - s * x, z, t], 1))
    return jnp.stack(poses)


def jacobian(poses, tip):
    """At the tip, in the world's axes."""
    axes = poses[:, :3, 2]
    return jnp.hstack([jnp.cross(poses[:, :3, 3] - tip[:3, 3], axes), axes]).T


def _solve(A, b):
    """By elimination, without pivots since `A` is positive definite. It is quicker than `jnp.linalg.solve`."""
    rows = jnp.column_stack([A, b])
    for k in range(len(b)):
        pivot = rows[k] / rows[k, k]
        rows = jnp.where((np.arange(len(b)) == k)[:, None], pivot, rows - rows[:, k, None] * pivot)
    return rows[:, -1]


def reach(robot, damping, q, target):
    """One step of inverse kinematics, and the error before it. `damping` is a function of the squared error."""
    poses = link_poses(robot.origins[1:8], q, jnp.matmul)
    tip = poses[-1] @ functools.reduce(np.matmul, robot.origins[8:], np.eye(4))
    back = tip[:3, :3].T
    J = (back @ jacobian(poses, tip).reshape(2, 3, -1)).reshape(6, -1)
    gap = back @ target[:3].at[:, 3].add(-tip[:3, 3])
    error = jaxlie.SE3.from_rotation_and_translation(jaxlie.SO3.from_matrix(gap[:, :3]), gap[:, 3]).log()
    squared = (error * error).sum()
    return q + (J.T * _solve(J @ J.T + damping(squared) * np.eye(6), error)).sum(1), squared


def dead_reckoning(dt, R, v, p, accel, gyro):
    """The positions along one sequence."""

    def step(state, sample):
        (R, v, p), (force, turn) = state, sample
        change = ((R * force).sum(1) - jnp.array([0, 0, 9.81])) * dt
        p = p + (v + change / 2) * dt
        return (plain_matmul(R, turn), v + change, p), p

    turns = jaxlie.SO3.exp(gyro * dt).as_matrix()
    return jax.lax.scan(step, (R, v, p), (accel, turns))[1]
