"""Find the pose between two lidar scans, by point-to-plane ICP and by GICP. The scans are PLY files, in metres."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from plyfile import PlyData, PlyParseError
from scipy.spatial import KDTree
from textfiles import BadFile, run

import smallmat as sm
from smallmat import Pose, Scalar, Vec3

NEIGHBOURS = 20


@sm.fuse
def point_to_plane(T: Pose, src: Vec3, dst: Vec3, normal: Vec3) -> Scalar:
    return normal @ (sm.transform_points(T, src) - dst)


@sm.fuse
def plane_to_plane(T: Pose, src: Vec3, dst: Vec3, src_normal: Vec3, dst_normal: Vec3) -> Vec3:
    """GICP's residual. Each point's covariance is a thin disc across its normal, and is held still within a step."""
    turned = sm.stop_gradient(T[:3, :3]) @ src_normal
    C = 2 * np.eye(3) - 0.999 * (np.outer(turned, turned) + np.outer(dst_normal, dst_normal))
    return (sm.transform_points(T, src) - dst) @ sm.cholesky(sm.solve_matrix(C, np.eye(3), assume="spd"))


def read_points(path):
    try:
        vertices = PlyData.read(path)["vertex"]
        points = np.column_stack([vertices[axis] for axis in "xyz"]).astype(float)
    except (OSError, PlyParseError, KeyError, ValueError) as error:
        raise BadFile(f"{path}: expected a PLY file whose vertices have x, y and z ({error})") from None
    return points[np.isfinite(points).all(1) & points.any(1)]  # a beam with no return is NaN or zero


class Scan:
    """The mean point of each voxel, and the normal there."""

    def __init__(self, path, voxel):
        points = read_points(path)
        voxels, ids = np.unique(np.floor(points / voxel), axis=0, return_inverse=True)
        if len(voxels) < NEIGHBOURS:
            raise BadFile(f"{path}: its points fill only {len(voxels)} voxels of {voxel} m")
        ids = ids.ravel()
        self.points = np.column_stack([np.bincount(ids, x) for x in points.T]) / np.bincount(ids)[:, None]
        self.tree = KDTree(self.points)
        _, neighbours = self.tree.query(self.points, NEIGHBOURS)
        _, covariances = sm.covariance(sm.take(self.points, neighbours))
        self.normals = sm.eigh(covariances)[1][..., 0]


def register(source, target, method, reach, most_steps=30):
    """target_from_source, starting from the identity, and how many points found a match."""
    T, none = np.eye(4), len(target.points)
    for _ in range(most_steps):
        _, nearest = target.tree.query(sm.transform_points(T, source.points), distance_upper_bound=reach)
        dst, normals = (sm.take(x, nearest, missing=none) for x in (target.points, target.normals))
        if method == "GICP":
            H, g, _, used = sm.normal_equations(plane_to_plane, wrt="T")(T, source.points, dst, source.normals, normals)
        else:
            equations = sm.normal_equations(point_to_plane, wrt="T", loss="huber", loss_scale=0.1)
            H, g, _, used = equations(T, source.points, dst, normals)
        step = sm.solve(H, -g, assume="spd")
        if not np.isfinite(step).all():
            raise BadFile(f"the {used} matches within {reach} m do not determine a pose")
        T = sm.compose(T, sm.se3_exp(step))
        if sm.norm(step) < 1e-4:
            break
    return T, used


def plot(source, target, T, path):
    figure = Figure(figsize=(10, 5), layout="constrained")
    low, high = np.percentile(target.points[:, :2], [3, 97], axis=0)
    for axes, title, pose in zip(figure.subplots(1, 2), ("before", "after"), (np.eye(4), T)):
        for points in (target.points, sm.transform_points(pose, source.points)):
            axes.plot(*points[:, :2].T, ".", markersize=0.5, alpha=0.5)
        axes.set(title=title, xlabel="x", ylabel="y", aspect="equal", xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    try:
        figure.savefig(path, dpi=100)
    except (OSError, ValueError) as error:
        raise BadFile(f"{path}: {error}") from None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--voxel", type=float, default=0.05, help="the size to thin the scans to (default 0.05 m)")
    parser.add_argument("--reach", type=float, default=1.0, help="the furthest that a match may be (default 1 m)")
    parser.add_argument("--plot", help="where to save a view from above")
    args = parser.parse_args()
    if not (args.voxel > 0 and args.reach > 0):
        parser.error("--voxel and --reach must be positive")
    source, target = Scan(args.source, args.voxel), Scan(args.target, args.voxel)
    for method in ("point-to-plane", "GICP"):
        T, used = register(source, target, method, args.reach)
        print(f"{method} matches {used} of {len(source.points)} points; target_from_source is")
        print("\n".join(" ".join(f"{x:10.6f}" for x in row) for row in T))
    if args.plot:
        plot(source, target, T, args.plot)


if __name__ == "__main__":
    run(main)
