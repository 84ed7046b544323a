"""The rows for robots."""

import smallmat as sm

from ._row import row
from .makers import robot, twists, uniform, vec3

ROWS = [
    row(sm.forward_kinematics, **robot),
    row(sm.forward_kinematics, "tree", **robot, parents=(-1, 0, 0, -1), prismatic=(False, True, False, False)),
    row(sm.deskew, points=vec3, s=uniform(0, 1), motion=twists, ref=0.5),
]
