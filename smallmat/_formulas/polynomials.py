"""Polynomials with traced coefficients, lowest power first, and their roots."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from .._graph.arrays import Symbolic, traced, where
from .._graph.graph import iterate
from .._graph.special import by_precision, polynomial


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


def outer_real_root(monic: Symbolic) -> Symbolic:
    """The outer root of a cubic, by Newton's method from Kahan's start, from which each step goes the same way."""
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
    root = outer_real_root(cubic[::-1])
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


class RealRoots:
    """The real roots of a polynomial, by bisection on the changes of sign along its Sturm sequence.

    A root is a pair (u, w) that stands for u / w, with |u| + w = 1. So the whole line is a short interval of u.
    """

    def __init__(self, coefficients: Symbolic) -> None:
        before, last = (p * (1 / abs(p[-1])) for p in (coefficients, derivative(coefficients)))
        self._divisions = []
        while len(last) > 1:
            slope = before[-1] * last[-1]  # both are 1 or -1
            rest = before[:-1] - slope * np.append(0, last[:-1])
            offset = rest[-1] * last[-1]
            rest = offset * last[:-1] - rest[:-1]
            self._divisions.append((slope, offset, abs(rest[-1])))
            before, last = last, rest * (1 / abs(rest[-1]))
        self._linear, self._constant = before, last[0]
        self._at_start = self._sign_changes(traced(-1))
        self.count = self._at_start - self._sign_changes(traced(1))

    def _sign_changes(self, u: Symbolic) -> Symbolic:
        """Each member of the sequence is rebuilt from the two after it, which is cheaper than its coefficients."""
        w = 1 - abs(u)
        values = [self._constant, self._linear[1] * u + self._linear[0] * w]
        for slope, offset, size in reversed(self._divisions):
            values.append((slope * u + offset * w) * values[-1] - size * (w * w) * values[-2])
        signs = np.copysign(1, traced(values))
        return (len(signs) - 1 - signs[1:] @ signs[:-1]) * 0.5

    def at(self, index: Symbolic) -> tuple[Symbolic, Symbolic]:
        """The root that has `index` others below it, to about ten digits in float64."""

        def halve(u: Symbolic, step: Symbolic) -> tuple[list[Symbolic], Symbolic]:
            is_past = self._at_start - self._sign_changes(u) > index
            return [where(is_past, u - step, u + step), step * 0.5], step < by_precision(2.0**-22, 2.0**-32)

        u = traced(iterate(halve, [0, 0.5], limit=33)[0])
        return u, 1 - abs(u)
