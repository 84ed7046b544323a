"""Random inputs. A maker takes a random generator and a count, and gives that many records."""

import numpy as np
from scipy.spatial.transform import Rotation


def normal(*record, scale=1.0):
    return lambda rng, n: scale * rng.standard_normal((n, *record))


def uniform(low, high, *record):
    return lambda rng, n: rng.uniform(low, high, (n, *record))


def near(centre, spread):
    return lambda rng, n: np.add(centre, np.multiply(spread, rng.uniform(-1, 1, (n, *np.shape(centre)))))


def several(make, count):
    return lambda rng, n: (values := make(rng, n * count)).reshape(n, count, *values.shape[1:])


def rotvecs(rng, n, largest=2.8):
    directions = rng.standard_normal((n, 3))
    return directions * (rng.uniform(0, largest, (n, 1)) / np.linalg.norm(directions, axis=1, keepdims=True))


def rotations(rng, n, largest=2.8):
    return Rotation.from_rotvec(rotvecs(rng, n, largest)).as_matrix() if n else np.empty((0, 3, 3))


def poses(rng, n, largest=2.8):
    T = np.tile(np.eye(4), (n, 1, 1))
    T[:, :3, :3], T[:, :3, 3] = rotations(rng, n, largest), rng.uniform(-1, 1, (n, 3)) * min(largest, 1)
    return T


def twists(rng, n):
    return np.hstack([rng.standard_normal((n, 3)), rotvecs(rng, n)])


def small_poses(rng, n):
    return poses(rng, n, 0.1)


def mild_poses(rng, n):
    return poses(rng, n, 1.4)  # any two are well short of a half turn apart


def short_poses(rng, n):
    return poses(rng, n)[:, :3].copy()


def invertible(size):
    def make(rng, n):  # rows in any order, so that pivoting matters
        matrices = near(2 * np.eye(size), 0.45)(rng, n)
        return np.take_along_axis(matrices, rng.random((n, size, 1)).argsort(axis=1), axis=1)

    return make


vec3, quats, fractions, depths = normal(3), normal(4), uniform(-0.5, 1.5), uniform(1, 5)
ahead, pixels, images = near([0, 0, 3], 1), near([320, 240], 200), uniform(1, 5, 3, 5)
cameras = near([[500, 0, 320], [0, 480, 240], [0, 0, 1]], [[20, 0, 9], [0, 20, 9], [0, 0, 0]])
skewed_cameras = near([[500, 2, 320], [0, 480, 240], [0, 0, 1]], [[20, 1, 9], [0, 20, 9], [0, 0, 0]])
tiny_cameras = near([[9, 0, 2], [0, 8, 1], [0, 0, 1]], [[1, 0, 0.3], [0, 1, 0.3], [0, 0, 0]])
RADTAN = [-0.2, 0.07, 0.002, -0.001, 0.01, 0.05, -0.02, 0.01]
radtan = {count: near(RADTAN[:count], 0.001) for count in (4, 5, 8)}
fisheye = near([0.02, -0.01, 0.004, -0.001], 0.0005)
robot = {"origins": several(poses, 4), "axes": normal(4, 3), "q": normal(4)}
