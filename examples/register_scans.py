"""Find the pose between two lidar scans, by point-to-plane ICP and by GICP. The scans are PLY files, in metres."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from plyfile import PlyData, PlyParseError
from pykdtree.kdtree import KDTree
from textfiles import BadFile, run, save

import smallmat as sm
from smallmat import Pose, Scalar, Vec3

NEIGHBOURS = 10


@sm.fuse
def point_to_plane(T: Pose, src: Vec3, dst: Vec3, src_normal: Vec3, dst_normal: Vec3) -> Scalar:
    return dst_normal @ (sm.transform_points(T, src) - dst)


@sm.fuse
def plane_to_plane(T: Pose, src: Vec3, dst: Vec3, src_normal: Vec3, dst_normal: Vec3) -> Vec3:
    """GICP's residual. Each point's covariance is a thin disc across its normal, and is held still within a step."""
    turned = sm.stop_gradient(T[:3, :3]) @ src_normal
    C = 2 * np.eye(3) - 0.999 * (np.outer(turned, turned) + np.outer(dst_normal, dst_normal))
    return (sm.transform_points(T, src) - dst) @ sm.cholesky(sm.solve_matrix(C, np.eye(3), assume="spd"))


METHODS = {
    "point-to-plane": sm.normal_equations(point_to_plane, wrt="T", loss="huber", loss_scale=0.1),
    "GICP": sm.normal_equations(plane_to_plane, wrt="T"),
}


def read_points(path):
    try:
        vertices = PlyData.read(path)["vertex"]
        points = np.column_stack([vertices[axis] for axis in "xyz"]).astype(float)
    except (OSError, PlyParseError, KeyError, ValueError) as error:
        raise BadFile(f"{path}: expected a PLY file whose vertices have x, y and z ({error})") from None
    return points[np.isfinite(points).all(1) & points.any(1)]  # a beam with no return is NaN or zero


def thinned(points, voxel):
    """The mean point of each voxel. Packed keys sort far more quickly than rows, where they fit in a float's digits."""
    cells = np.floor(np.divide(points.T, voxel, order="C"))
    low = cells.min(1, keepdims=True, initial=np.inf)
    x, y, z = cells.max(1, initial=-np.inf) - low.ravel() + 1
    keys = [y * z, z, 1] @ (cells - low) if x * y * z < 2**53 else cells.T
    ids = np.unique(keys, axis=0 if keys.ndim > 1 else None, return_inverse=True)[1].ravel()
    return np.column_stack([np.bincount(ids, x) for x in points.T]) / np.bincount(ids)[:, None]


class Scan:
    def __init__(self, points, voxel):
        self.points = thinned(points, voxel)
        if len(self.points) < NEIGHBOURS:
            raise BadFile(f"a scan's points fill only {len(self.points)} voxels of {voxel} m")
        self.tree = KDTree(self.points)
        patches = sm.take(self.points, self.tree.query(self.points, NEIGHBOURS, sqr_dists=True)[1])
        self.normals = sm.eigh(sm.covariance(patches)[1])[1][..., 0]


def register(source, target, equations, reach, show=print, most_steps=50):
    """target_from_source, from the identity. Searching takes most of the time, so the first steps use a sample."""
    T, stride = np.eye(4), 1 + len(source.points) // 2000
    for k in range(1, most_steps + 1):
        src, src_normals = source.points[::stride], source.normals[::stride]
        _, nearest = target.tree.query(sm.transform_points(T, src), distance_upper_bound=reach)
        dst, dst_normals = (sm.take(x, nearest, missing=len(x)) for x in (target.points, target.normals))
        H, g, cost, used = equations(T, src, dst, src_normals, dst_normals)
        if not np.isfinite(step := sm.solve(H, -g, assume="spd")).all():
            raise BadFile(f"the {used} matches within {reach} m do not determine a pose")
        show(f"step {k}: mean cost {cost / used:.4g} over {used} of {len(src)} points")
        T = sm.compose(T, sm.se3_exp(step))
        if stride == 1 and abs(step).max() < 1e-3:
            return T
        stride = 1 if abs(step).max() < 1e-2 else stride
    raise BadFile(f"the pose has not settled after {most_steps} steps")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", nargs=2, metavar="SCAN", help="the source, and then the target")
    parser.add_argument("--voxel", type=float, default=0.05, help="the size to thin the scans to (default 0.05 m)")
    parser.add_argument("--reach", type=float, default=1.0, help="the furthest that a match may be (default 1 m)")
    parser.add_argument("--plot", help="where to save a view from above")
    args = parser.parse_args()
    if not (args.voxel > 0 and args.reach > 0):
        parser.error("--voxel and --reach must be positive")
    source, target = (Scan(read_points(path), args.voxel) for path in args.scans)
    for method, equations in METHODS.items():
        T = register(source, target, equations, args.reach)
        print(f"by {method}, target_from_source is", *(" ".join(f"{x:22.12f}" for x in row) for row in T), sep="\n")
    if args.plot:
        figure, (low, high) = Figure(figsize=(10, 5), layout="constrained"), np.percentile(target.points, [3, 97], 0)
        for axes, title, pose in zip(figure.subplots(1, 2), ("before", "after"), (np.eye(4), T)):
            for points in (target.points, sm.transform_points(pose, source.points)):
                axes.plot(*points[:, :2].T, ".", markersize=0.5, alpha=0.5)
            axes.set(title=title, aspect="equal", xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        save(figure, args.plot)


if __name__ == "__main__":
    run(main)
