"""Public data sets, from the folder that SMALLMAT_DATA names."""

import functools
import os
from pathlib import Path

import numpy as np

import smallmat as sm


def _folder(name):
    if "SMALLMAT_DATA" not in os.environ:
        raise ImportError("no data sets", name="SMALLMAT_DATA")
    return Path(os.environ["SMALLMAT_DATA"], name)


@functools.cache
def scan(name):
    """A lidar scan on 5 cm voxels, with its kd-tree and each point's 20 neighbours."""
    from plyfile import PlyData
    from scipy.spatial import KDTree

    vertices = PlyData.read(_folder("lidar") / f"{name}.ply")["vertex"]
    points = np.column_stack([vertices[axis] for axis in "xyz"]).astype(float)
    points = points[points.any(1)]
    ids = np.unique(np.floor(points / 0.05), axis=0, return_inverse=True)[1].ravel()
    points = np.column_stack([np.bincount(ids, x) for x in points.T]) / np.bincount(ids)[:, None]
    tree = KDTree(points)
    return points, tree, tree.query(points, 20)[1]


def colmap_model():
    """It has one SIMPLE_RADIAL camera."""
    cameras, images, points = (
        [line.split() for line in (_folder("colmap") / name).read_text().splitlines() if not line.startswith("#")]
        for name in ("cameras.txt", "images.txt", "points3D.txt")
    )
    f, cx, cy, k = map(float, cameras[0][4:])
    poses, points = np.array([x[1:8] for x in images[::2]], float), np.array([x[:4] for x in points], float)
    seen = [np.array(x, float).reshape(-1, 3) for x in images[1::2]]
    seen = [x[x[:, 2] >= 0] for x in seen]
    index = {identifier: row for row, identifier in enumerate(points[:, 0])}
    return {
        "poses": sm.pose_from_quat(poses[:, 4:], poses[:, :4], order="wxyz"),
        "points": points[:, 1:].copy(),
        "K": np.array([[f, 0, cx], [0, f, cy], [0, 0, 1]]),
        "dist": np.array([k, 0, 0, 0]),
        "image_ids": np.repeat(np.arange(len(seen)), [len(x) for x in seen]),
        "point_ids": np.array([index[identifier] for x in seen for identifier in x[:, 2]]),
        "pixels": np.concatenate([x[:, :2] for x in seen]),
    }
