"""Euler angles, and planar poses."""

import functools

import numpy as np
from scipy.spatial.transform import Rotation

from .. import makers
from ._contest import Contest, Rival, arrays


def _scipy(names):
    return {"Rotation": Rotation, "rotations": Rotation.from_matrix(names["R"])}


def _euler_angles():
    setup = functools.partial(arrays, 10_000, float, angles=makers.uniform(-3, 3, 3), R=makers.rotations)
    rival = Rival("SciPy", "Rotation.from_euler('ZYX', angles).as_matrix()", 1 / 20, _scipy)
    yield Contest("euler_to_matrix, 10,000", setup, "euler_to_matrix(angles, seq='ZYX')", [rival], 10_000)
    rivals = [
        Rival("SciPy", "Rotation.from_matrix(R, assume_valid=True).as_euler('ZYX')", 1 / 20, _scipy),
        Rival("SciPy, from its own type", "rotations.as_euler('ZYX')", None, _scipy),
    ]
    yield Contest("matrix_to_euler, 10,000", setup, "matrix_to_euler(R, seq='ZYX')", rivals, 10_000)


def _numpy_particles(particles, steps, scan):
    """With complex numbers, which is NumPy's quickest way to turn points in a plane."""
    x, y, heading = particles.T
    position = x + 1j * y + np.exp(1j * heading) * (steps[:, 0] + 1j * steps[:, 1])
    heading = (heading + steps[:, 2] + np.pi) % (2 * np.pi) - np.pi
    hits = np.exp(1j * heading)[:, None] * scan.view(complex).T
    hits += position[:, None]
    return np.column_stack([position.real, position.imag, heading]), hits[..., None].view(float)


def _particle_filter():
    def setup():
        particles = arrays(2000, float, particles=makers.uniform(-3, 3, 3), steps=makers.normal(3, scale=0.1))
        return {**particles, **arrays(60, float, scan=makers.normal(2)), "numpy_particles": _numpy_particles}

    ours = "(lambda moved: (moved, se2_transform(moved[:, None], scan)))(se2_compose(particles, steps))"
    rival = Rival("NumPy", "numpy_particles(particles, steps, scan)", 1 / 5)
    yield Contest("particle filter, 2,000 poses and 60 beams", setup, ours, [rival], 2000)


GROUPS = [_euler_angles, _particle_filter]
