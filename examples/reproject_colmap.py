"""Print the mean reprojection error of a COLMAP text model."""

import argparse
from pathlib import Path

import numpy as np
from textfiles import BadFile, data_lines, read_lines, run

import smallmat as sm

# For each of COLMAP's models: how many focal lengths and coefficients it has, and our name for it.
MODELS = {
    "SIMPLE_PINHOLE": (1, 0, "radtan"),
    "PINHOLE": (2, 0, "radtan"),
    "SIMPLE_RADIAL": (1, 1, "radtan"),
    "RADIAL": (1, 2, "radtan"),
    "OPENCV": (2, 4, "radtan"),
    "FULL_OPENCV": (2, 8, "radtan"),
    "SIMPLE_RADIAL_FISHEYE": (1, 1, "fisheye"),
    "RADIAL_FISHEYE": (1, 2, "fisheye"),
    "OPENCV_FISHEYE": (2, 4, "fisheye"),
}


def read_cameras(path):
    cameras = {}
    for line in data_lines(path):
        identifier, name, *rest = *line.fields, *[""] * (len(line.fields) < 2)
        if name.upper() not in MODELS:
            raise line.error(f"camera model {name!r} is not one of {', '.join(MODELS)}")
        focals, count, model = MODELS[name.upper()]
        values = line.numbers(rest, 4 + focals + count)[2:]
        K = [[values[0], 0, values[focals]], [0, values[focals - 1], values[focals + 1]], [0, 0, 1]]
        dist = values[focals + 2 :] + [0.0] * (4 - count)
        cameras[line.numbers([identifier])[0]] = {"K": K, "dist": dist, "model": model}
    return cameras


def read_images(path):
    """Each image has a line with its pose, and then one, perhaps empty, with its observations."""
    lines = iter(line for line in read_lines(path) if not line.is_comment)
    for line in lines:
        if not line.fields:
            continue
        values = line.numbers(line.fields[:9], 9)
        cam_from_world = sm.pose_from_quat(values[5:8], line.quaternion(values[1:5]), order="wxyz")
        seen = next(lines, line._replace(text=""))
        if len(seen.fields) % 3:
            raise seen.error("expected observations in threes: x, y and the point's id")
        observations = np.reshape(seen.numbers(seen.fields), (-1, 3))
        yield line, cam_from_world, values[8], observations[observations[:, 2] != -1]


def reprojection_errors(folder):
    cameras = read_cameras(folder / "cameras.txt")
    rows = (line.numbers(line.fields[:4], 4) for line in data_lines(folder / "points3D.txt"))
    points, errors = {row[0]: row[1:] for row in rows}, [np.empty(0)]
    for line, cam_from_world, camera, observations in read_images(folder / "images.txt"):
        if camera not in cameras:
            raise line.error(f"camera {camera:.0f} is not in cameras.txt")
        if missing := set(observations[:, 2]) - points.keys():
            raise line.error(f"this image sees point {min(missing):.0f}, which is not in points3D.txt")
        seen = np.reshape([points[identifier] for identifier in observations[:, 2]], (-1, 3))
        pixels = sm.project(seen, cam_from_world=cam_from_world, **cameras[camera])
        errors.append(np.linalg.norm(pixels - observations[:, :2], axis=-1))
    return np.concatenate(errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with cameras.txt, images.txt and points3D.txt")
    folder = parser.parse_args().folder
    errors = reprojection_errors(folder)
    valid = errors[np.isfinite(errors)]
    if not valid.size:
        raise BadFile(f"{folder}: no observed point projects into its camera")
    print(f"{valid.size} observations, mean error {valid.mean():.12g} px")
    if valid.size < errors.size:
        print(f"{errors.size - valid.size} more are behind their camera or beyond its lens, and are left out")


if __name__ == "__main__":
    run(main)
