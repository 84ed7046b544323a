"""The rows for poses."""

import numpy as np

import smallmat as sm

from ._row import row
from .makers import ahead, fractions, mild_poses, near, poses, rotations, several, short_poses, twists, uniform, vec3

ROWS = [
    row(sm.compose, a=poses, b=poses),
    row(sm.compose, "3x4", a=short_poses, b=short_poses),
    row(sm.compose, "rotations", a=rotations, b=rotations, c=rotations),
    row(sm.invert_pose, T=poses),
    row(sm.between, a=poses, b=poses),
    row(sm.make_pose, R=rotations, t=vec3),
    row(sm.transform_points, T=poses, points=vec3),
    row(sm.transform_vectors, T=poses, vectors=vec3),
    row(sm.transform_homogeneous, M=near(np.eye(4), 0.1), points=uniform(-1, 1, 3)),
    row(sm.transform_homogeneous, "3x4", M=near(np.eye(3, 4), 0.1), points=ahead),
    row(sm.transform_homogeneous, "2d", M=near(np.eye(3), 0.1), points=uniform(-1, 1, 2)),
    row(sm.accumulate, T=several(poses, 5)),
    row(sm.accumulate, "rotations", T=several(rotations, 3)),
    row(sm.interpolate, a=mild_poses, b=mild_poses, s=fractions),
    row(sm.interpolate, "screw", a=mild_poses, b=mild_poses, s=fractions, method="screw"),
    row(sm.orthonormalize, x=lambda rng, n: rotations(rng, n) + uniform(-0.2, 0.2, 3, 3)(rng, n)),
    row(sm.pose_error, a=mild_poses, b=mild_poses),
    row(sm.is_pose, T=lambda rng, n: poses(rng, n) + 0.1 * (rng.random((n, 4, 4)) < 0.05)),
    row(sm.se3_exp, twist=twists),
    row(sm.se3_log, T=poses),
    row(sm.adjoint, T=poses),
]
