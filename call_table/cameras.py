"""The rows for cameras."""

import smallmat as sm

from ._row import row
from .makers import (
    ahead,
    cameras,
    depths,
    fisheye,
    images,
    pixels,
    poses,
    radtan,
    skewed_cameras,
    small_poses,
    tiny_cameras,
)


def projections(rng, n):
    return rng.choice([-2, 0.5], (n, 1, 1)) * tiny_cameras(rng, n) @ poses(rng, n)[:, :3]


ROWS = [
    row(sm.project, points=ahead, K=skewed_cameras),
    row(sm.project, "radtan", points=ahead, K=cameras, cam_from_world=small_poses, dist=radtan[5], return_valid=True),
    row(sm.project, "rational", points=ahead, K=cameras, dist=radtan[8]),
    row(sm.project, "fisheye", points=ahead, K=cameras, dist=fisheye, model="fisheye"),
    row(sm.unproject, pixels=pixels, depth=depths, K=skewed_cameras, world_from_cam=poses),
    row(sm.unproject, "radtan", pixels=pixels, depth=depths, K=cameras, dist=radtan[4], model="radtan"),
    row(sm.pixel_rays, pixels=pixels, K=skewed_cameras, return_valid=True),
    row(sm.pixel_rays, "fisheye", pixels=pixels, K=cameras, dist=fisheye, model="fisheye"),
    row(sm.depth_to_points, depth=images, K=tiny_cameras, world_from_cam=poses),
    row(sm.reproject_depth, depth=images, K=tiny_cameras, dst_from_src=small_poses, K_dst=cameras),
    row(sm.decompose_projection, P=projections),
]
