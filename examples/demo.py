"""Compose a generated trajectory and project points through it, with smallmat and with NumPy."""

import sys
import timeit

import numpy as np

import smallmat as sm

POSES, POINTS = 2000, 500


def with_smallmat(steps, mount, points, K):
    world_from_cam = sm.compose(sm.accumulate(steps), mount)
    return sm.project(points, K, cam_from_world=sm.invert_pose(world_from_cam)[:, None])


def with_numpy(steps, mount, points, K):
    world_from_body = steps.copy()
    for k in range(1, len(steps)):
        world_from_body[k] = world_from_body[k - 1].dot(steps[k])
    world_from_cam = world_from_body @ mount
    image = (points - world_from_cam[:, None, :3, 3]) @ (world_from_cam[:, :3, :3] @ K.T)
    return np.where(image[..., 2:] > 0, image[..., :2] / image[..., 2:], np.nan)


def main():
    rng = np.random.default_rng(0)
    steps, mount = sm.se3_exp(rng.normal(0, 0.002, (POSES, 6))), sm.se3_exp([0.1, 0, 0, 0, 0.05, 0])
    points, K = rng.uniform([-2, -2, 4], [2, 2, 9], (POINTS, 3)), np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]])
    scene = steps, mount, points, K

    difference = np.abs(with_smallmat(*scene) - with_numpy(*scene)).max()
    print(f"{POSES} poses x {POINTS} points; largest difference from NumPy: {difference:.1e} px")
    if not difference < 1e-6:
        sys.exit("error: the results differ")
    rounds = [[timeit.timeit(lambda f=f: f(*scene), number=1) for f in (with_smallmat, with_numpy)] for _ in range(9)]
    ours, theirs = np.median(rounds, axis=0)
    print(f"smallmat {ours * 1e3:6.2f} ms\nNumPy    {theirs * 1e3:6.2f} ms ({theirs / ours:.0f} times as long)")


if __name__ == "__main__":
    main()
