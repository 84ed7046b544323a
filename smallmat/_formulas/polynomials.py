"""Polynomials with traced coefficients, lowest power first, and their roots."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from .._graph.arrays import Symbolic, traced, where
from .._graph.graph import iterate
from .._graph.special import polynomial


def product(a: Symbolic, b: Symbolic, weight: Callable[[int, int], int] = lambda i, j: 1) -> Symbolic:
    """With `weight`, the product of the terms of powers i and j counts that many times."""
    result = traced(np.zeros(len(a) + len(b) - 1))
    for i, j in itertools.product(range(len(a)), range(len(b))):
        result[i + j] = result[i + j] + weight(i, j) * a[i] * b[j]
    return result


def difference(a: Symbolic, b: Symbolic) -> Symbolic:
    return traced([x - y for x, y in itertools.zip_longest(a, b, fillvalue=0)])


def derivative(coefficients: Symbolic) -> Symbolic:
    return traced([k * x for k, x in enumerate(coefficients)][1:] or [0])


def clearance(coefficients: Symbolic, x: Symbolic, reach: Symbolic) -> Symbolic:
    """A distance past `x` over which the polynomial stays positive: 0 at a root, and inf if it is seen to have none.

    It is the root of a parabola that lies below the polynomial, at least as far as `reach`.
    """
    taylor = list(coefficients)
    for low in range(len(taylor) - 1):
        for k in reversed(range(low, len(taylor) - 1)):
            taylor[k] = taylor[k] + x * taylor[k + 1]
    bend, holds_everywhere = taylor[-1], True
    for term in reversed(taylor[2:-1]):
        bend, holds_everywhere = term + reach * where(bend < 0, bend, 0), holds_everywhere & (bend >= 0)
    slope, bend = taylor[1] / taylor[0], bend / taylor[0]
    rate = np.sqrt(slope * slope - 4 * bend) - slope
    distance = where(rate > 0, 2 / rate, math.inf)
    distance = where(holds_everywhere | (distance < reach), distance, reach)
    return where((taylor[0] > 0) & (taylor[0] < math.inf), distance, 0)


def _outer_real_root(monic: Symbolic) -> Symbolic:
    """Of a cubic, by Newton's method from Kahan's start, from which each step goes the same way."""
    slopes, inflection = derivative(monic), monic[2] * (-1 / 3)
    value, slope = polynomial(inflection, monic), polynomial(inflection, slopes)
    radius = np.exp(np.log(abs(value)) * (1 / 3))
    radius = where(slope < 0, 1.324718 * np.maximum(radius, np.sqrt(-slope)), radius)
    side = where(value > 0, -1, 1)

    def step(x: Symbolic) -> tuple[list[Symbolic], Symbolic]:
        following = x - polynomial(x, monic) / polynomial(x, slopes)
        advances = (side * (x - following) > 0) & (side * (following - inflection) > -radius)
        return [where(advances, following, x)], ~advances

    return traced(iterate(step, [inflection + 1.001 * side * radius], limit=24)[0])


def cubic_factors(cubic: Symbolic) -> Symbolic:
    """Three complex numbers u, as rows (real, imaginary), such that the cubic is the product of `1 - u x`.

    They are the reciprocals of its roots, so a lower degree only makes some of them 0.
    """
    _, a, b, c = cubic
    root = _outer_real_root(cubic[::-1])
    is_large = abs(root) * root * root > abs(c)  # dividing a root out is stable only from one end
    last = where(is_large, -c / root, (root + a) * root + b)
    middle = -0.5 * where(is_large, (last - b) / root, root + a)
    discriminant = middle * middle - last
    spread = np.sqrt(abs(discriminant))
    larger = middle + where(middle < 0, -spread, spread)
    real = traced([[larger, 0], [where(larger == 0, 0, last / larger), 0]])
    return np.vstack([traced([root, 0]), where(discriminant < 0, [[middle, spread], [middle, -spread]], real)])


def from_factors(factors: Symbolic) -> Symbolic:
    """The inverse of `cubic_factors`, without any imaginary part."""
    real, imaginary = traced([1]), traced([0])
    for x, y in factors:
        along, across = traced([1, -x]), traced([0, -y])
        real, imaginary = (
            product(real, along) - product(imaginary, across),
            product(real, across) + product(imaginary, along),
        )
    return real
