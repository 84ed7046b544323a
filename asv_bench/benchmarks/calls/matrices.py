"""The rows for matrices."""

import smallmat as sm

from ..makers import invertible, normal, vec3
from ._row import row

ROWS = [
    *(row(sm.matmul, f"{n}x{n}", a=normal(n, n), b=normal(n, n)) for n in (4, 3, 2)),
    row(sm.matmul, "column", a=normal(4, 4), b=normal(4, 1)),
    *(row(sm.matvec, f"{n}x{n}", m=normal(n, n), v=normal(n)) for n in (3, 2)),
    *(row(sm.inv, f"{n}x{n}", m=invertible(n)) for n in (3, 4, 2)),
    *(row(sm.det, f"{n}x{n}", m=normal(n, n)) for n in (3, 4)),
    row(sm.solve, m=invertible(3), v=vec3),
    row(sm.dot, a=vec3, b=vec3),
    row(sm.cross, a=vec3, b=vec3),
    row(sm.normalize, v=vec3),
]
