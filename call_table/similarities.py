"""The rows for similarities."""

import numpy as np

import smallmat as sm

from ._row import row
from .makers import poses, twists, vec3


def scaled_twists(rng, n):
    return np.hstack([twists(rng, n), rng.uniform(-1.5, 1.5, (n, 1))])


def similarities(rng, n):
    S = poses(rng, n)
    S[:, :3, :3] *= np.exp(rng.uniform(-1.5, 1.5, (n, 1, 1)))
    return S


ROWS = [
    row(sm.sim3_exp, x=scaled_twists),
    row(sm.sim3_log, S=similarities),
    row(sm.sim3_compose, a=similarities, b=similarities),
    row(sm.sim3_invert, S=similarities),
    row(sm.sim3_transform, S=similarities, points=vec3),
]
