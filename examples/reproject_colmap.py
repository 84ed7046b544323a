"""Print the mean reprojection error of a COLMAP text model."""

import argparse
import math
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
    "SIMPLE_FISHEYE": (1, 0, "fisheye"),
    "FISHEYE": (2, 0, "fisheye"),
    "SIMPLE_RADIAL_FISHEYE": (1, 1, "fisheye"),
    "RADIAL_FISHEYE": (1, 2, "fisheye"),
    "OPENCV_FISHEYE": (2, 4, "fisheye"),
    "THIN_PRISM_FISHEYE": (2, 8, "thin_prism_fisheye"),
    "EUCM": (2, 2, "double_sphere"),
    "EQUIRECTANGULAR": (0, 0, "equirectangular"),
}


def make_camera(name, values):
    """The function from points in the camera to pixels."""
    (focals, count, model), stretch = MODELS[name], 1
    if name == "EQUIRECTANGULAR":
        width, height = values
        (fx, fy, cx, cy), dist = (width / math.tau, height / math.pi, width / 2, height / 2), None
    else:
        fx, fy, cx, cy, *dist = values[0], *values[focals - 1 :]
        if name == "EUCM":  # one sphere, stretched sideways into an ellipsoid
            dist, stretch = [0, dist[0]], math.sqrt(dist[1])
        else:
            dist += [0] * (4 - count)
    K = [[fx / stretch, 0, cx], [0, fy / stretch, cy], [0, 0, 1]]
    return lambda points: sm.project(points * (stretch, stretch, 1), K, dist=dist, model=model)


def read_cameras(path):
    """Each camera's model and parameters, by its id."""
    cameras = {}
    for line in data_lines(path):
        identifier, name, *rest = *line.fields, *[""] * (len(line.fields) < 2)
        if name.upper() not in MODELS:
            raise line.error(f"camera model {name!r} is not one of {', '.join(MODELS)}")
        focals, count, _ = MODELS[name.upper()]
        values = line.numbers(rest, 4 + focals + count)[2:]
        if name.upper() == "EUCM" and values[-1] <= 0:
            raise line.error(f"beta is {values[-1]}, but it must be positive")
        cameras[line.numbers([identifier])[0]] = name.upper(), values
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


def read_model(folder):
    """The cameras, the points, and for each image its pose, its camera, the points that it sees and their pixels."""
    cameras = read_cameras(folder / "cameras.txt")
    table = np.reshape([line.numbers(line.fields[:4], 4) for line in data_lines(folder / "points3D.txt")], (-1, 4))
    rows, images = {identifier: k for k, identifier in enumerate(table[:, 0])}, []
    for line, cam_from_world, camera, observations in read_images(folder / "images.txt"):
        if camera not in cameras:
            raise line.error(f"camera {camera:.0f} is not in cameras.txt")
        if missing := set(observations[:, 2]) - rows.keys():
            raise line.error(f"this image sees point {min(missing):.0f}, which is not in points3D.txt")
        seen = np.array([rows[identifier] for identifier in observations[:, 2]], int)
        images.append((cam_from_world, list(cameras).index(camera), seen, observations[:, :2]))
    if not any(len(seen) for _, _, seen, _ in images):
        raise BadFile(f"{folder}: no image observes a point")
    return list(cameras.values()), table[:, 1:], images


def reprojection_errors(folder):
    cameras, points, images = read_model(folder)
    misses = [make_camera(*cameras[k])(sm.transform_points(T, points[seen])) - pixels for T, k, seen, pixels in images]
    return np.linalg.norm(np.concatenate(misses), axis=-1)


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
