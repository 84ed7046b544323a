"""The rows for fused functions."""

import numpy as np

import smallmat as sm

from ._row import row
from .makers import mild_poses, normal, small_poses, uniform, vec3


@sm.fuse
def residual(measured: sm.Pose, a: sm.Pose, b: sm.Pose) -> sm.Twist:
    return sm.se3_log(sm.between(measured, sm.between(a, b)))


@sm.fuse
def elementary(x: sm.Vec3, y: sm.Scalar) -> tuple[sm.Vec4, sm.Scalar]:
    soft = np.log(1 + np.exp(x[0])) + np.sqrt(abs(y))
    waves = np.stack([np.sin(x[1]), np.cos(3 * x[2]), np.arctan2(y, x[0]), np.minimum(x[1], y)])
    return waves, sm.where(y > 0, soft, np.maximum(x[2], y))


@sm.fuse
def kepler(mean: sm.Scalar, e: sm.Scalar) -> sm.Scalar:
    def newton(E):
        change = (E - e * np.sin(E) - mean) / (1 - e * np.cos(E))
        return E - change, abs(change) < 1e-8

    return sm.iterate(newton, mean, max_steps=20)[0]


@sm.fuse
def exponential(m: sm.Shape(2, 2)) -> sm.Shape(2, 2):
    return sm.map_eigenvalues(np.exp, m)


ROWS = [
    row(kepler, mean=normal(), e=uniform(0, 0.6)),
    row(exponential, m=normal(2, 2)),
    row(sm.where, condition=lambda rng, n: rng.integers(0, 2, n), a=normal(), b=normal()),
    row(residual, measured=small_poses, a=small_poses, b=mild_poses),
    row(elementary, x=vec3, y=lambda rng, n: rng.choice([-1, 1], n) * rng.uniform(0.1, 2, n)),
]
