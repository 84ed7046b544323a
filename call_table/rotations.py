"""The rows for rotations."""

import smallmat as sm

from ._row import row
from .makers import fractions, near, poses, quats, rotations, rotvecs, uniform, vec3

ROWS = [
    row(sm.so3_exp, rotvec=rotvecs),
    row(sm.so3_log, R=rotations),
    row(sm.quat_to_matrix, q=quats, order="xyzw"),
    row(sm.matrix_to_quat, R=rotations, order="wxyz"),
    row(sm.pose_from_quat, t=vec3, q=quats, order="wxyz"),
    row(sm.pose_to_quat, T=poses, order="xyzw"),
    row(sm.quat_multiply, a=quats, b=quats, order="wxyz"),
    row(sm.quat_conjugate, q=quats, order="wxyz"),
    row(sm.quat_rotate, q=quats, v=vec3, order="xyzw"),
    row(sm.slerp, q0=quats, q1=quats, s=fractions),
    row(sm.rpy_to_matrix, rpy=uniform(-7, 7, 3)),
    row(sm.matrix_to_rpy, R=lambda rng, n: rotations(rng, n, 1.3)),
    row(sm.euler_to_matrix, angles=uniform(-7, 7, 3), seq="ZYX"),
    row(sm.matrix_to_euler, R=lambda rng, n: rotations(rng, n, 1.3), seq="ZYX"),
    row(sm.rotvec_to_quat, rotvec=rotvecs, order="xyzw"),
    row(sm.quat_to_rotvec, q=quats, order="wxyz"),
    row(sm.rotation_angle, a=rotations),
    row(sm.shortest_arc, u=near([1, 0, 0], 0.6), v=near([-0.5, 1, 0], 0.3)),
    row(sm.look_at, eye=near([0, -4, 0], 1), target=uniform(-1, 1, 3), up=near([0, 0, 2], 0.3)),
    *(
        row(
            sm.rot6d_to_matrix,
            layout,
            x=near([1, 0, 0, 0, 2, 1] if layout != "interleaved" else [1, 0, 0, 2, 0, 1], 0.4),
            layout=layout,
        )
        for layout in ("rows", "columns", "interleaved")
    ),
    *(row(sm.matrix_to_rot6d, layout, R=rotations, layout=layout) for layout in ("rows", "columns", "interleaved")),
]
