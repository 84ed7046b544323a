"""Weighted sums over points and rays, and the fits that follow from them.

Each fit takes two passes. The first finds a rough centre, so that the second adds up small numbers.
"""

import math

import numpy as np

from .._graph.arrays import Symbolic, stop_gradient, traced, where
from .._graph.special import epsilon
from . import procrustes, se3
from .linear import adjugate, all_finite, is_zero, mirrored, unit
from .spectral import frame_along


def weighed(weight: Symbolic | None, *records: Symbolic) -> tuple[Symbolic, ...]:
    """The weight and the records. One of weight 0 must have no effect, so it is zeroed if it is not finite.

    A negative weight means nothing, and becomes NaN.
    """
    if weight is None:
        return traced(1.0), *records
    is_void = (weight == 0) & ~np.isfinite(sum(record.sum() for record in records))
    return weight + where(weight < 0, math.nan, 0), *(where(is_void, 0, record) for record in records)


def totals(x: Symbolic, weight: Symbolic | None) -> Symbolic:
    """The first pass: the weighted elements, and last the weight."""
    weight, x = weighed(weight, x)
    return np.append(x, 1) * weight


def per_weight(total: Symbolic) -> Symbolic:
    return where(total == 0, 0, 1 / total)


def centre(sums: Symbolic) -> Symbolic:
    """The rough centre that the totals give. No result depends on it but by rounding."""
    return stop_gradient(sums[:-1] * per_weight(sums[-1]))


def products(a: Symbolic, b: Symbolic, weight: Symbolic) -> Symbolic:
    """The weighted outer product of (a, 1) and (b, 1)."""
    return np.outer(np.append(a, 1) * weight, np.append(b, 1))


def central(sums: Symbolic, scale: Symbolic) -> tuple[Symbolic, Symbolic, Symbolic]:
    """The mean of a, that of b and their covariance, from the sum of `products` and 1 over the total weight."""
    a, b = sums[:-1, -1] * scale, sums[-1, :-1] * scale
    return a, b, sums[:-1, :-1] * scale - np.outer(a, b)


def variance(mean_square: Symbolic, mean: Symbolic) -> Symbolic:
    """From sums about a centre, of which `mean` is the rounding. Points that coincide get exactly 0."""
    found = mean_square - mean @ mean
    return where(found <= np.sqrt(epsilon()) * (mean @ mean), 0, found)


def similarity(centres: Symbolic, sums: Symbolic, spread: Symbolic | None = None) -> Symbolic:
    """Umeyama's fit, from `products(dst, src)` about the centres (src, dst), and for a scale the sum of |src|^2."""
    scale = 1 / sums[-1, -1]
    dst, src, covariance = central(sums, scale)
    R = procrustes.nearest(covariance)
    if spread is not None:
        size = variance(spread * scale, src)
        R = R * where(size > 0, (R * covariance).sum() / size, 1)
    return se3.join(R, (centres[3:] - R @ centres[:3]) + (dst - R @ src))


def ray_in_world(T: Symbolic, ray: Symbolic) -> Symbolic:
    """Six numbers: the ray's origin, and then its unit direction."""
    return np.concatenate([T[:3, 3], unit(T[:3, :3] @ unit(ray))])


def _axes_along(direction: Symbolic) -> Symbolic:
    """A rotation whose last row is the direction. In those axes, nearly parallel rays lose no digits."""
    return frame_along(where(is_zero(direction), (0, 0, 1), unit(direction)))


def ray_terms(ray: Symbolic, weight: Symbolic | None, middle: Symbolic) -> Symbolic:
    """[A | b] of the squared distance to a ray, about the `middle` of all the rays. NaN sends back no gradient."""
    weight, ray = weighed(weight, ray)
    axes = _axes_along(middle[3:])
    origin, d = axes @ (ray[:3] - middle[:3]), axes @ ray[3:]
    across = -np.outer(d, d)
    across[range(3), range(3)] = [d[1] * d[1] + d[2] * d[2], d[0] * d[0] + d[2] * d[2], d[0] * d[0] + d[1] * d[1]]
    across = mirrored(across * weight)
    return where(all_finite(ray, weight, middle), np.column_stack([across, across @ origin]), math.nan)


def nearest_to_rays(terms: Symbolic, middle: Symbolic) -> Symbolic:
    """The point that the summed `ray_terms` give, or NaN if the rays are parallel to within rounding."""
    terms = terms * (1 / np.trace(terms))
    cofactors = adjugate(terms[:, :3])
    determinant = terms[0, :3] @ cofactors[0]
    crosses = determinant > 16 * epsilon() * (np.prod(np.diagonal(terms)) + epsilon())
    offset = cofactors @ terms[:, 3] * (1 / determinant)
    return where(crosses, middle[:3] + offset @ _axes_along(middle[3:]), math.nan)
