"""The rows for planar poses."""

import numpy as np

import smallmat as sm

from ._row import row
from .makers import near, normal, poses, uniform

planar_poses = near([0, 0, 0], [2, 2, 7])

ROWS = [
    row(sm.wrap_angle, x=uniform(-20, 20)),
    row(sm.se2_compose, a=planar_poses, b=planar_poses),
    row(sm.se2_between, a=planar_poses, b=planar_poses),
    row(sm.se2_invert, a=planar_poses),
    row(sm.se2_transform, a=planar_poses, points=normal(2)),
    row(sm.se2_exp, twist=planar_poses),
    row(sm.se2_log, a=planar_poses),
    row(sm.se2_to_matrix, a=planar_poses),
    row(sm.matrix_to_se2, m=near(np.array([[0.6, -0.8, 1], [0.8, 0.6, 2], [0, 0, 1]]), [[0.4], [0.4], [0]])),
    row(sm.se2_to_pose, a=planar_poses),
    row(sm.pose_to_se2, T=lambda rng, n: poses(rng, n, 1.3)),
]
