"""The oracles for cameras."""

import numpy as np
import pytest

from .matrices import matvec, normalize, solve
from .poses import homogeneous, make_pose, transform_homogeneous, transform_points


def _cv2():
    """OpenCV has no wheel for free-threaded Python."""
    return pytest.importorskip("cv2")


def project(points, K, cam_from_world=None, dist=None, model=None, return_valid=False):
    points = points if cam_from_world is None else transform_points(cam_from_world, points)
    if dist is None:
        pixels = transform_homogeneous(K, points[:, :2] / points[:, 2:])
    elif model == "fisheye":
        pixels = np.array(
            [_cv2().fisheye.distortPoints(p[None, None, :2] / p[2], *x)[0, 0] for p, *x in zip(points, K, dist)]
        )
    else:
        pixels = np.array(
            [_cv2().projectPoints(p, np.zeros(3), np.zeros(3), *x)[0][0, 0] for p, *x in zip(points, K, dist)]
        )
    return (pixels, points[:, 2] > 0) if return_valid else pixels


def unproject(pixels, depth, K, world_from_cam=None, dist=None, model=None):
    if dist is None:
        rays = solve(K, homogeneous(pixels))
    else:
        criteria = (_cv2().TERM_CRITERIA_COUNT, 100, 0)
        undistort = (
            _cv2().fisheye.undistortPoints
            if model == "fisheye"
            else getattr(_cv2(), "undistortPointsIter", _cv2().undistortPoints)
        )
        flat = [
            undistort(p[None, None], *x, R=np.eye(3), P=np.eye(3), criteria=criteria)[0, 0]
            for p, *x in zip(pixels, K, dist)
        ]
        rays = homogeneous(np.array(flat))
    points = rays * depth[..., None]
    return points if world_from_cam is None else transform_points(world_from_cam, points)


def pixel_rays(pixels, K, dist=None, model=None, return_valid=False):
    rays = normalize(unproject(pixels, np.ones(len(pixels)), K, None, dist, model))
    return (rays, np.ones(len(rays), bool)) if return_valid else rays


def depth_to_points(depth, K, world_from_cam):
    grid = np.stack(np.meshgrid(np.arange(depth.shape[2]), np.arange(depth.shape[1])), axis=-1)
    return unproject(grid[None].astype(float), depth, K[:, None, None], world_from_cam[:, None, None])


def reproject_depth(depth, K, dst_from_src, K_dst):
    points = depth_to_points(depth, K, dst_from_src)
    return matvec(K_dst[:, None, None], points)[..., :2] / points[..., 2:], points[..., 2], points[..., 2] > 0


def decompose_projection(P):
    P = P * np.sign(np.linalg.det(P[:, :, :3]))[:, None, None]
    K = np.array([_cv2().decomposeProjectionMatrix(x)[0] for x in P])
    K = K * np.sign(np.diagonal(K, axis1=1, axis2=2))[:, None]
    pose = np.linalg.solve(K, P)
    return K / K[:, 2:, 2:], make_pose(pose[..., :3], pose[..., 3])
