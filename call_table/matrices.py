"""The rows for matrices."""

import numpy as np

import smallmat as sm

from ._row import row
from .makers import invertible, near, normal, vec3


def spread(size):
    """Positive definite, with distinct values and one clearly largest element in each vector."""
    return near(np.diag([3.0, 1, 5, 7][:size]), 0.25)


ROWS = [
    *(row(sm.matmul, f"{n}x{n}", a=normal(n, n), b=normal(n, n)) for n in (4, 3, 2)),
    row(sm.matmul, "column", a=normal(4, 4), b=normal(4, 1)),
    *(row(sm.matvec, f"{n}x{n}", m=normal(n, n), v=normal(n)) for n in (3, 2)),
    *(row(sm.inv, f"{n}x{n}", m=invertible(n)) for n in (3, 4, 2)),
    *(row(sm.det, f"{n}x{n}", m=normal(n, n)) for n in (3, 4)),
    row(sm.solve, m=invertible(3), v=vec3),
    row(sm.solve_matrix, "spd", m=spread(3), b=normal(3, 2), assume="spd"),
    row(sm.cholesky, m=spread(3)),
    row(sm.eigh, m=spread(3)),
    row(sm.svd, m=spread(3)),
    row(sm.transform_covariance, J=normal(2, 3), C=normal(3, 3)),
    row(sm.outer, a=normal(2), b=vec3),
    row(sm.hat, w=vec3),
    row(sm.vee, m=normal(3, 3)),
    row(sm.norm, v=vec3),
    row(sm.dot, a=vec3, b=vec3),
    row(sm.cross, a=vec3, b=vec3),
    row(sm.normalize, v=vec3),
]
