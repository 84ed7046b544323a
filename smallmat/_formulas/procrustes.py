"""The rotation nearest to a matrix."""

import functools

import numpy as np

from .._graph.arrays import Symbolic, traced, where, with_derivative
from .._graph.special import epsilon
from .linear import adjugate, hat, mirrored, vee
from .scaling import balance
from .spectral import direction, split


def _change(m: Symbolic, R: Symbolic, moved: Symbolic, *, only_if_unique: bool) -> list[Symbolic]:
    """R' m stays symmetric, which fixes the turn of R about every axis that the fit depends on."""
    down, _ = balance(m)
    stretch = mirrored(R.T @ (m * down))
    curvature = np.trace(stretch) * np.eye(3) - stretch
    cofactors = adjugate(curvature)
    trace, minors, determinant = np.trace(curvature), np.trace(cofactors), curvature[0] @ cofactors[0]
    partial: Symbolic | int = 0
    if not only_if_unique:  # the pseudo-inverses at ranks 2, 1 and 0
        partial = where(
            minors > 8 * epsilon() * trace**2,
            (trace * (np.eye(3) - cofactors * (1 / minors)) - curvature) * (1 / minors),
            where(trace == 0, 0, curvature * (1 / trace**2)),
        )
    inverse = where(determinant > 2 * epsilon() * trace**3, cofactors * (1 / determinant), partial)
    return [R @ hat(inverse @ vee(R.T @ moved) * 2 * down)]


def nearest_in_plane(m: Symbolic) -> Symbolic:
    """The rotation nearest to a balanced 2x2."""
    (a, b), (c, d) = m
    cosine, sine = direction(traced([a + d, c - b]), traced([1, 0]))
    return traced([[cosine, -sine], [sine, cosine]])


def nearest(m: Symbolic, *, only_if_unique: bool = False) -> Symbolic:
    """The proper rotation R with the largest trace of R' m, for a 3x3 of any scale, rank and sign.

    Where several tie, the turns among them have no derivative, and with `only_if_unique` neither has any other.
    """
    left, block, _, right = split(m * balance(m)[0])
    R = left.T @ np.vstack([nearest_in_plane(block) @ right[:2], right[2]])
    R = R + R @ mirrored(np.eye(3) - R.T @ R) * 0.5  # three factors leave a few roundings too many
    return with_derivative(m, [R], functools.partial(_change, only_if_unique=only_if_unique))[0]
