"""Disturb the poses and points of a COLMAP text model, and refine them again by Levenberg-Marquardt.

The calibrations are held. The cost adds up Huber's loss of each reprojection error, with its corner at one pixel.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from reproject_colmap import MODELS, read_images
from scipy import sparse
from scipy.sparse import linalg
from textfiles import BadFile, data_lines, run

import smallmat as sm
from smallmat import Mat3, Pose, Vec2, Vec3, Vec4

CAMERAS = [name for name, (_, count, model) in MODELS.items() if model == "radtan" and count <= 4]


@sm.fuse
def reprojection(cam_from_world: Pose, point: Vec3, K: Mat3, dist: Vec4, pixel: Vec2) -> Vec2:
    return sm.project(point, K, cam_from_world=cam_from_world, dist=dist, model="radtan") - pixel


equations = sm.normal_equations(reprojection, wrt=("cam_from_world", "point"), loss="huber", loss_scale=1.0)


class Observations(NamedTuple):
    K: np.ndarray  # for each image, like dist
    dist: np.ndarray
    images: np.ndarray  # for each observation, like the rest; ascending
    points: np.ndarray
    pixels: np.ndarray

    def linearise(self, poses, points):
        poses, K, dist = (sm.take(x, self.images) for x in (poses, self.K, self.dist))
        return equations(poses, sm.take(points, self.points), K, dist, self.pixels)


def read_calibrations(path):
    for line in data_lines(path):
        if (name := "".join(line.fields[1:2]).upper()) not in CAMERAS:
            raise line.error(f"camera model {name!r} is not one of {', '.join(CAMERAS)}")
        focals, count, _ = MODELS[name]
        identifier, _, _, *values = line.numbers(line.fields[:1] + line.fields[2:], 5 + focals + count)
        fx, fy, cx, cy, *dist = values[0], *values[focals - 1 :]
        yield identifier, ([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], dist + [0] * (4 - count))


def read_model(folder):
    calibrations = dict(read_calibrations(folder / "cameras.txt"))
    table = np.reshape([line.numbers(line.fields[:4], 4) for line in data_lines(folder / "points3D.txt")], (-1, 4))
    index, images, seen = {identifier: k for k, identifier in enumerate(table[:, 0])}, [], []
    for line, pose, camera, observations in read_images(folder / "images.txt"):
        if camera not in calibrations or not set(observations[:, 2]) <= index.keys():
            raise line.error("this image has a camera or a point that the other files do not")
        seen += [(len(images), index[point], (x, y)) for x, y, point in observations]
        images.append((pose, *calibrations[camera]))
    if not seen:
        raise BadFile(f"{folder}: no image observes a point")
    poses, K, dist = map(np.array, zip(*images))
    return poses, table[:, 1:], Observations(K, dist, *map(np.array, zip(*seen)))


def damped_step(seen, H, g, damping):
    """Eliminates the points, whose blocks are independent, and solves for the poses."""
    U, V = (block + damping * np.eye(block.shape[-1]) * (block + 1) for block in (H[0][0], H[1][1]))
    starts, shape = np.searchsorted(seen.images, np.arange(len(U) + 1)), (6 * len(U), 3 * len(V))
    inverses = sm.inv(V)
    W, Y = (
        sparse.bsr_array((blocks, seen.points, starts), shape)
        for blocks in (H[0][1], sm.matmul(H[0][1], sm.take(inverses, seen.points)))
    )
    twists = linalg.spsolve((sparse.block_diag(U) - Y @ W.T).tocsc(), Y @ g[1].ravel() - g[0].ravel())
    return twists.reshape(-1, 6), sm.matvec(inverses, -g[1] - (W.T @ twists).reshape(-1, 3))


def refine(poses, points, seen, most_steps=100):
    """Yields the poses, the points and their equations, at the start and after each step that helps."""
    now, damping = seen.linearise(poses, points), 1e-4
    yield poses, points, now
    for _ in range(most_steps):
        twists, moves = damped_step(seen, now.H, now.g, damping)
        moved = sm.compose(poses, sm.se3_exp(twists)), points + moves
        tried = seen.linearise(*moved)
        gain = now.cost - tried.cost
        if gain >= 0 and tried.used >= now.used:  # putting a point behind a camera is no way to lower the cost
            (poses, points), now, damping = moved, tried, max(damping / 10, 1e-12)
            yield poses, points, now
            if gain <= 1e-6 * now.cost:
                return
        else:
            damping *= 10


def disturbed(poses, points, noise):
    rng = np.random.default_rng(0)
    twists = noise * rng.standard_normal((len(poses), 6)) * [1, 1, 1, 0.2, 0.2, 0.2]
    return sm.compose(sm.se3_exp(twists), poses), points + noise * rng.standard_normal(points.shape)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with cameras.txt, images.txt and points3D.txt")
    parser.add_argument("--noise", type=float, default=0.05, help="in the model's units of length (default 0.05)")
    args = parser.parse_args()
    poses, points, seen = read_model(args.folder)
    print(f"{len(poses)} images, {len(points)} points, {len(seen.pixels)} observations")
    print(f"as it was saved: cost {seen.linearise(poses, points).cost:.10g}")
    for k, (*_, now) in enumerate(refine(*disturbed(poses, points, args.noise), seen)):
        print(f"step {k}: cost {now.cost:.10g} over {now.used} observations")


if __name__ == "__main__":
    run(main)
