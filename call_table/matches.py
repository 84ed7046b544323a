"""The rows for matches, and scenes for the estimators."""

from typing import NamedTuple

import numpy as np

import smallmat as sm

from ._row import row
from .makers import ahead, near, normal, poses, rotations, small_poses

FOCAL = 500.0

# Near these problems every solution is real and well apart from the others, so no result is NaN or changes its place.
TRIANGLE = [[1.0, 0.0, 0.0], [-0.5, 0.9, 0.1], [-0.45, -0.85, -0.1]]
TRIANGLE_RAYS = [[1.05, 0.06, 2.0], [-0.45, 0.96, 2.1], [-0.4, -0.79, 1.9]]
FIVE_A = [[0.26, -0.81, 0.52], [0.97, -0.06, -0.24], [-0.67, -0.47, -0.58], [0.49, 0.23, -0.84], [0.24, 0.91, 0.35]]
FIVE_B = [[0.13, 0.62, -0.78], [-0.86, 0.02, 0.51], [0.14, -0.97, 0.21], [0.31, 0.83, 0.46], [-0.89, -0.36, -0.27]]


def nearly_essential(rng, n):
    return rotations(rng, n) @ (np.diag([2.0, 2, 0]) @ rotations(rng, n)) + normal(3, 3, scale=0.05)(rng, n)


ROWS = [
    row(sm.p3p, points=near(TRIANGLE, 0.002), rays=near(TRIANGLE_RAYS, 0.002)),
    row(sm.essential_5pt, rays_a=near(FIVE_A, 0.002), rays_b=near(FIVE_B, 0.002)),
    row(sm.decompose_essential, E=nearly_essential),
    row(sm.epipolar_error, b_from_a=poses, ray_a=ahead, ray_b=ahead),
]


class Scene(NamedTuple):
    """Two 640 x 480 views. The points are in the first camera's axes, and every ray has z = 1."""

    b_from_a: np.ndarray
    points: np.ndarray
    rays_a: np.ndarray
    rays_b: np.ndarray
    is_right: np.ndarray


def scene(seed, count, share, kind="usual", noise=0.5):
    """That `share` of the matches is right, to within `noise` pixels. The cameras are one unit apart."""
    rng = np.random.default_rng(seed)
    in_view = near([0, 0, 1], [320 / FOCAL, 240 / FOCAL, 0])
    rays = in_view(rng, count)
    points = {
        "planar": rays * (5 / (rays @ [0.3, 0.2, 1]))[:, None],
        "distant": rays * rng.uniform(30, 60, (count, 1)),
        "line": rays[:, :1] * [3, 1.5, 1.5] + [0, 0.3, 5],
    }.get(kind, rays * rng.uniform(3, 9, (count, 1)))
    T = small_poses(rng, 1)[0]
    T[:3, 3] = {"forward": [0, 0, -1], "rotation": 0}.get(kind, T[:3, 3] / np.linalg.norm(T[:3, 3]))
    a, b = (
        x / x[:, 2:] + rng.normal(0, noise / FOCAL, x.shape) * [1, 1, 0]
        for x in (points, points @ T[:3, :3].T + T[:3, 3])
    )
    is_right = rng.permutation(count) < round(share * count)
    return Scene(T, points, a, np.where(is_right[:, None], b, in_view(rng, count)), is_right)
