"""Rational distortion. Calibration often fits a pole inside the image, with a zero beside it that all but cancels it.

Away from such a pair the lens is close to the *reduced* lens, which has neither. So folds are those of the reduced
lens, and a band round each pair is left out. It is just wide enough that the two sides' images do not overlap.
"""

import math
from typing import NamedTuple

import numpy as np

from .._core.locking import cached_property
from .._graph.arrays import Symbolic, stop_gradient, traced, where
from .._graph.graph import iterate
from .._graph.special import epsilon, polynomial
from .distortion import Distortion
from .polynomials import cubic_factors, derivative, from_factors


class _Pair(NamedTuple):
    """The factor `(1 - zero * s) / (1 - pole * s)`, with complex numbers as two elements."""

    zero: Symbolic
    pole: Symbolic
    gap: Symbolic  # The distance between the two, with a margin, or 0 where they do not cancel.

    @property
    def centre(self) -> Symbolic:
        return 2 / (self.zero[0] + self.pole[0])

    def steepness(self, s: Symbolic) -> Symbolic:
        """A bound on the derivative of the factor's logarithm by that of the radius."""
        above, below = (1, 0) - self.zero * s, (1, 0) - self.pole * s
        return (2 * self.gap) * s / np.sqrt((above @ above) * (below @ below))


def _pair_up(zeros: Symbolic, poles: Symbolic) -> tuple[list[_Pair], Symbolic, Symbolic]:
    """Each pole with its nearest free zero; then the zeros and the poles again, with 0 for those that cancel."""
    pairs, zeros, poles = [], zeros.copy(), poles.copy()
    for k, pole in enumerate(poles.copy()):
        first, second, third = distances = traced([(zero - pole) @ (zero - pole) for zero in zeros])
        is_first = (first <= second) & (first <= third)
        nearest = traced([is_first, ~is_first & (second <= third), ~is_first & ~(second <= third)])
        zero = where(nearest[0], zeros[0], where(nearest[1], zeros[1], zeros[2]))
        gap, size = np.sqrt(distances.min()), np.sqrt(pole @ pole)
        is_sharp = pole[1] * pole[1] < size * (16 * gap + 0.01 * size)  # else it is far enough off the real axis
        cancels = (pole[0] > 0) & (gap < 0.1 * size) & is_sharp
        # With no margin, the images of a narrow band's edges would touch, and those of a wide one's would overlap.
        padded = gap / (0.92 - 1.8 * np.sqrt(gap / size)) + 4 * epsilon() * size
        pairs.append(_Pair(zero, pole, where(cancels, padded, 0)))
        zeros, poles[k] = where((nearest & cancels)[:, None], 0, zeros), where(cancels, 0, pole)
    return pairs, zeros, poles


class RationalDistortion(Distortion):
    """A distortion whose `above` and `below` are cubics."""

    @cached_property
    def _reduction(self) -> tuple[Distortion, list[_Pair]]:
        above, below, tangential, prism = map(stop_gradient, (self.above, self.below, self.tangential, self.prism))
        pairs, zeros, poles = _pair_up(cubic_factors(above), cubic_factors(below))
        is_reduced = traced([pair.gap > 0 for pair in pairs]).any()
        above, below = where(is_reduced, from_factors(zeros), above), where(is_reduced, from_factors(poles), below)
        nearest = where(poles[:, 1] == 0, poles[:, 0], 0).max()
        return Distortion(above, below, tangential, prism, where(nearest > 0, 1 / nearest, math.inf)), pairs

    def _radial(self, s: Symbolic) -> tuple[Symbolic, Symbolic]:
        """Near 1, the ratio is taken as 1 plus a difference, whose rounding a pair's small values magnify far less."""
        excess, below = self.above - self.below, polynomial(s, self.below)
        is_near = abs(polynomial(s, excess)) < 0.5 * abs(below)
        rest, rise = (
            where(is_near, polynomial(s, near), polynomial(s, far))
            for near, far in ((excess, self.above), (2 * derivative(excess), 2 * derivative(self.above)))
        )
        rest = rest * (1 / below)
        return rest + where(is_near, 1, 0), (rise - rest * polynomial(s, 2 * derivative(self.below))) * (1 / below)

    def _band_depths(self, xy: Symbolic) -> Symbolic:
        """How steep each pair is, beside the reduced lens. In a band they add up to 1 or more."""
        reduced, pairs = self._reduction
        s, flatness, depths = xy @ xy, abs(reduced._scale(xy) ** 2 / reduced._area(xy)), []
        for pair in pairs:
            # A lens that is nearly flat at the pair takes longer to make up for the step back, however steep it gets.
            ratio, slope = reduced._radial(pair.centre)
            least = ratio + slope * pair.centre - polynomial(pair.centre, reduced._skew()) * np.sqrt(pair.centre)
            at_pair = where(least > 0, abs(ratio / least), math.inf)
            weight = where((s > pair.centre) & (at_pair > flatness), at_pair, flatness)
            depths.append(where(pair.gap > 0, pair.steepness(s) * weight, 0))
        return traced(depths)

    def is_unfolded(self, xy: Symbolic) -> Symbolic:
        return self._reduction[0].is_unfolded(xy) & self._is_upright(xy) & (self._band_depths(xy).sum() < 1)

    def _out_of_bands(self, xy: Symbolic) -> Symbolic:
        """A point in a band goes to about its nearer edge: a depth falls with the square of the distance."""
        s = xy @ xy
        depths, centre = self._band_depths(xy), s
        for depth, pair in zip(depths, self._reduction[1]):
            centre = where(depth == depths.max(), pair.centre, centre)
        factor = np.sqrt((centre + (s - centre) * np.sqrt(depths.sum())) / s)
        return xy * where((depths.sum() > 1) & (factor > 0.5) & (factor < 2), factor, 1)

    def search(self, target: Symbolic) -> tuple[Symbolic, Symbolic]:
        """The reduced lens finds the right side of each band, and plain Newton steps on the true one finish."""

        def polish(x: Symbolic, y: Symbolic, _: Symbolic) -> tuple[list[Symbolic], Symbolic]:
            xy = traced([x, y])
            step = self.solve(xy, target - self.apply(xy))
            excess = step @ step - (epsilon() / 64) * (xy @ xy)  # near a band the lens bends more sharply
            return [*(xy + step), excess], ~(excess > 0)

        start = self._out_of_bands(self._reduction[0].search(target)[0])
        *xy, excess = iterate(polish, [*start, 0], limit=12)
        return traced(xy), (excess <= 0) & self.is_unfolded(traced(xy))
