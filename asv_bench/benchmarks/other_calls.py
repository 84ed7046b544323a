"""The dashboard's call of each public function that the table of calls cannot hold, since it is not one record each."""

import io

import numpy as np

import smallmat as sm
from call_table import makers
from call_table.fused import kepler
from call_table.matches import FOCAL, scene

from . import peers
from .contests._contest import arrays

# Each is an expression in `names_for(count)`. What a user would derive once, such as a sum, is derived there.
OTHER_CALLS = {
    "align_points": "sm.align_points(points, moved)",
    "covariance": "sm.covariance(points)",
    "fit_rotation": "sm.fit_rotation(points, moved)",
    "mean_rotation": "sm.mean_rotation(poses)",
    "triangulate": "sm.triangulate(cameras[None], rays)",
    "interpolate_trajectory": "sm.interpolate_trajectory(times, poses, times[1:] - 0.3)",
    "estimate_pose": "sm.estimate_pose(matches.points, matches.rays_b, max_angle=angle)",
    "estimate_relative_pose": "sm.estimate_relative_pose(matches.rays_a, matches.rays_b, max_angle=angle)",
    "map_eigenvalues": "sm.map_eigenvalues(np.exp, squares)",
    "take": "sm.transform_points(sm.take(poses, ids), points)",
    "fuse": "miss(T, points, moved)",
    "stop_gradient": "held(T, points, moved)",
    "iterate": "kepler(times, 0.5)",
    "jacobian": "slopes(T, points, moved)",
    "summed": "total(T, points, moved)",
    "reduced": "nearest(T, points[:, None], moved[None, :64])",
    "scan": "path(T, poses)",
    "normal_equations": "equations(T, points, moved)",
    "least_squares": "sm.least_squares(sm.Term(miss, sm.Unknown(T), points, moved))",
    "warmup": "sm.warmup(miss)",
    "Robot.from_urdf": "sm.Robot.from_urdf(io.StringIO(peers.PANDA_URDF))",
    "Robot.link_poses": "robot.link_poses(q)",
    "Robot.pose": "robot.pose(q, 'link7')",
    "Robot.jacobian": "robot.jacobian(q, 'link7', frame='local')",
    "Robot.inverse_dynamics": "robot.inverse_dynamics(q, q, q)",
    "Robot.forward_dynamics": "robot.forward_dynamics(q, q, q)",
    "Robot.mass_matrix": "robot.mass_matrix(q)",
}
_INERTIAL = (
    '<inertial><origin xyz=".1 .2 .3"/><mass value="1"/>'
    '<inertia ixx="2" iyy="3" izz="4" ixy=".1" ixz=".2" iyz=".3"/></inertial>'
)


@sm.fuse
def _miss(T: sm.Pose, src: sm.Vec3, dst: sm.Vec3) -> sm.Vec3:
    return sm.transform_points(T, src) - dst


@sm.fuse
def _held(T: sm.Pose, src: sm.Vec3, dst: sm.Vec3) -> sm.Scalar:
    return _miss(T, src, dst) @ sm.stop_gradient(_miss(T, src, dst))


def names_for(count):
    names = arrays(
        count, float, points=makers.ahead, poses=makers.small_poses, q=makers.normal(7), squares=makers.normal(3, 3)
    )
    points, cameras = names["points"], names["poses"][:4]
    urdf = peers.PANDA_URDF.replace('"/><joint', f'">{_INERTIAL}</link><joint')
    return names | {
        "np": np, "sm": sm, "io": io, "peers": peers, "T": np.eye(4), "cameras": cameras,
        "moved": sm.transform_points(cameras[0], points) + 0.01 * names["q"][:, :3],
        "rays": sm.transform_points(sm.invert_pose(cameras)[None], points[:, None]),
        "times": np.arange(float(count)), "ids": np.random.default_rng(0).permutation(count),
        "matches": scene(0, count, 0.6), "angle": 2 / FOCAL, "robot": sm.Robot.from_urdf(io.StringIO(urdf)),
        "miss": _miss, "held": _held, "kepler": kepler, "slopes": sm.jacobian(_miss, wrt="T"),
        "nearest": sm.reduced(_held, "min", batch_axis=-1), "path": sm.scan(sm.between, state="a"),
        "equations": sm.normal_equations(_miss, wrt="T"), "total": sm.summed(_held),
    }  # fmt: skip
