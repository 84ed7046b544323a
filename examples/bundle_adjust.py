"""Disturb the poses and points of a COLMAP text model, and refine them again, along with its calibrations.

The cost adds up Huber's loss of each reprojection error, with its corner at one pixel. As in COLMAP, the principal
points are held.
"""

import argparse
from pathlib import Path

import numpy as np
from reproject_colmap import MODELS, read_model
from textfiles import BadFile, run

import smallmat as sm
from smallmat import Pose, Shape, Vec2, Vec3

CAMERAS = [name for name, (_, count, model) in MODELS.items() if model == "radtan" and count <= 4]


@sm.fuse
def reprojection(cam_from_world: Pose, point: Vec3, lens: Shape(8), pixel: Vec2) -> Vec2:
    f, aspect, cx, cy = lens[:4]
    K = [[f, 0, cx], [0, f * aspect, cy], [0, 0, 1]]
    return sm.project(point, K, cam_from_world=cam_from_world, dist=lens[4:], model="radtan") - pixel


def as_lens(name, values):
    """A camera's parameters as `reprojection` takes them, and which of those are locked."""
    if name not in CAMERAS or values[0] <= 0:
        raise BadFile(f"cameras.txt has {name} {values}, but it takes {', '.join(CAMERAS)} with a focal length")
    focals, count, _ = MODELS[name]
    lens = [values[0], values[focals - 1] / values[0], *values[focals:], *[0] * (4 - count)]
    return lens, [False, focals == 1, True, True, *(k >= count for k in range(4))]


def disturbed(poses, points, noise):
    rng = np.random.default_rng(0)
    twists = noise * rng.standard_normal((len(poses), 6)) * [1, 1, 1, 0.2, 0.2, 0.2]
    return sm.compose(sm.se3_exp(twists), poses), points + noise * rng.standard_normal(points.shape)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with cameras.txt, images.txt and points3D.txt")
    parser.add_argument("--noise", type=float, default=0.05, help="in the model's units of length (default 0.05)")
    args = parser.parse_args()
    cameras, points, images = read_model(args.folder)
    poses, camera_ids, seen, pixels = zip(*images)
    image_ids = np.repeat(np.arange(len(images)), list(map(len, seen)))
    print(f"{len(poses)} images, {len(points)} points, {len(image_ids)} observations")

    start, locked = map(np.array, zip(*(as_lens(*camera) for camera in cameras)))
    poses, points = map(sm.Unknown, disturbed(np.array(poses), points, args.noise))
    lenses = sm.Unknown(start, locked=locked)
    taken = map(sm.take, (poses, points, lenses), (image_ids, np.concatenate(seen), np.take(camera_ids, image_ids)))
    term = sm.Term(reprojection, *taken, np.concatenate(pixels), loss="huber")
    solution = sm.least_squares(term, tolerance=1e-6, callback=lambda k, cost: print(f"step {k}: cost {cost:.10g}"))
    if not solution.converged:
        raise BadFile(f"{args.folder}: it has not converged after {solution.steps} steps")
    print(f"it used {solution.used} observations")
    for before, after in zip(start, solution[lenses]):
        print(f"focal length {before[0]:.6g} -> {after[0]:.6g}, distortion {before[4:]} -> {after[4:]}")


if __name__ == "__main__":
    run(main)
