"""The radial, tangential and prism distortion of a plane: where it is one to one, and its inverse there.

Throughout, `s` is the squared distance from the centre before distortion.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from .._core.locking import cached_property
from .._graph.arrays import Symbolic, plain, stop_gradient, traced, where, with_derivative
from .._graph.derivatives import push_forward
from .._graph.graph import iterate, replay
from .._graph.routines import trace
from .._graph.special import epsilon, polynomial
from .linear import all_finite, determinant
from .polynomials import clearance, derivative, difference, product


class Distortion:
    """`xy * (above(s) / below(s) + 2 tangential . xy) + tangential * s + prism[0] * s + prism[1] * s^2`.

    `above` and `below` are polynomials that start with 1. `below` has no root before `pole`.
    """

    def __init__(
        self,
        above: Sequence[object] | Symbolic,
        below: Sequence[object] | Symbolic = (1,),
        tangential: Sequence[object] | Symbolic = (0, 0),
        prism: Sequence[object] | Symbolic = ((0, 0), (0, 0)),
        pole: Symbolic | float = math.inf,
    ) -> None:
        self.above, self.below, self.tangential, self.prism = map(traced, (above, below, tangential, prism))
        self.pole = pole

    def _radial(self, s: Symbolic) -> tuple[Symbolic, Symbolic]:
        """`above / below`, and twice its derivative."""
        below = polynomial(s, self.below)
        ratio = polynomial(s, self.above) / below
        rise, fall = (polynomial(s, 2 * derivative(x)) for x in (self.above, self.below))
        return ratio, (rise - ratio * fall) / below

    def _scale(self, xy: Symbolic) -> Symbolic:
        return self._radial(xy @ xy)[0] + (2 * self.tangential) @ xy

    def _shift_slope(self, s: Symbolic) -> Symbolic:
        """Twice the derivative of the terms that depend only on `s`."""
        return 2 * (self.tangential + self.prism[0]) + (4 * self.prism[1]) * s

    def apply(self, xy: Symbolic) -> Symbolic:
        s = xy @ xy
        return xy * self._scale(xy) + ((self.tangential + self.prism[0]) + self.prism[1] * s) * s

    def _jacobian(self, xy: Symbolic) -> Symbolic:
        s = xy @ xy
        of_scale, of_shift = self._radial(s)[1] * xy + 2 * self.tangential, self._shift_slope(s)
        (x, y), (a, b), (c, d) = xy, of_scale, of_shift
        scale, upper = self._scale(xy), x * b + y * c
        is_symmetric = all(node.equals(0) for node in self.prism.flat)
        return traced([[scale + x * (a + c), upper], [upper if is_symmetric else y * a + x * d, scale + y * (b + d)]])

    def _stretch(self, xy: Symbolic) -> Symbolic:
        """The Jacobian's element from the radial direction to itself."""
        s = xy @ xy
        return (self._scale(xy) + self._radial(s)[1] * s) + ((2 * self.tangential) @ xy + self._shift_slope(s) @ xy)

    def _skew(self) -> Symbolic:
        """A polynomial in s that, times the radius, bounds what the tangential and prism terms add to the stretch."""
        tangential, quadratic, quartic = (np.sqrt(stop_gradient(v @ v)) for v in (self.tangential, *self.prism))
        has_quartic = not all(node.equals(0) for node in self.prism[1])
        return traced([6 * tangential + 2 * quadratic, 4 * quartic][: 1 + has_quartic])

    def solve(self, xy: Symbolic, change: Symbolic) -> Symbolic:
        """The move from `xy` that makes this change in its image, to first order."""
        (a, b), (c, d) = J = self._jacobian(xy)
        return traced([d * change[0] - b * change[1], a * change[1] - c * change[0]]) * (1 / determinant(J))

    @cached_property
    def _limit(self) -> Symbolic:
        """An `s` up to which a line from the centre, once it has crossed a fold, does not come out of it again.

        Along a line, the stretch at radius r is `growth / below^2 + c r`, where c depends on the line's direction. So
        first find how far no line has a fold, and then go on for as long as `growth / below^2 / r` keeps falling.
        """
        above, below, tangential, prism = map(stop_gradient, (self.above, self.below, self.tangential, self.prism))
        growth = product(above, below, lambda i, j: 1 + 2 * i - 2 * j)
        worst = self._skew()
        loss = product(0.5 * worst, product(below, below))

        def advance(s: Symbolic, reach: Symbolic, near: Symbolic) -> tuple[list[Symbolic], Symbolic]:
            """r is at most `(near + s / near) / 2`, which is a polynomial in s."""
            step = clearance(difference(growth, product(loss, traced([near, 1 / near]))), s, reach)
            return [s + step, 4 * step, np.sqrt(s + step)], ~(step > 2.0**-12 * (s + step))

        safe = traced(iterate(advance, [0, 1, 1 / (1 + worst[0])], limit=32)[0])
        further = clearance(product(growth, below, lambda i, j: 1 - 2 * i + 4 * j), safe, safe / 2)
        if len(worst) > 1:  # c changes along the line, so that the argument holds only nearby
            further = where((worst[1] > 0) & (further > safe / 2), safe / 2, further)
        limit = where(safe + further < self.pole, safe + further, self.pole)
        return where(all_finite(above, below, tangential, prism), limit, 0)

    def _area(self, xy: Symbolic) -> Symbolic:
        """The Jacobian's determinant, in radial axes, where it takes fewer products."""
        u, v = 2 * self.tangential, self._shift_slope(xy @ xy)
        return self._scale(xy) * self._stretch(xy) + ((u @ xy) * (v @ xy) + -(u @ v) * (xy @ xy))

    def _is_upright(self, xy: Symbolic) -> Symbolic:
        """Whether the neighbourhood of `xy` is neither mirrored nor turned half round."""
        return (self._scale(xy) > 0) & (self._area(xy) > 0)

    def is_unfolded(self, xy: Symbolic) -> Symbolic:
        """Whether no fold lies between the centre and `xy`."""
        return (xy @ xy < self._limit) & self._is_upright(xy)

    def search(self, target: Symbolic) -> tuple[Symbolic, Symbolic]:
        """The unfolded point with this image, and whether there is one, by Newton's method."""

        def improve(*state: Symbolic) -> tuple[list[Symbolic], Symbolic]:
            """A step that crosses a fold or gets no closer is shortened. A negative `best` marks success."""
            xy, step, best = traced(state[:2]), traced(state[2:4]), state[4]
            trial = xy + step
            error, s = target - self.apply(trial), trial @ trial
            following = self.solve(trial, error)
            unfolded = (s < self._limit) & (self._scale(trial) > 0) & (determinant(self._jacobian(trial)) > 0)
            better = unfolded & (error @ error <= best)
            shorter = step * where(step @ step > 256 * (1 + xy @ xy), 1 / 16, 1 / 2)
            step = where(better, following, shorter)
            goes_on = step @ step > (2 * epsilon()) * s  # the error after a step is about its square
            best = where(better, where(step @ step <= (2 * epsilon()) * s, -1, error @ error), best)
            return [*where(better, trial, xy), *step, best], ~goes_on

        correction = (target - self.apply(target)) * (1 / self._stretch(target))
        guess = where(correction @ correction < 0.25 * (target @ target), target + correction, target)
        state = traced(iterate(improve, [0, 0, *guess, target @ target], limit=64))
        return state[:2] + state[2:4], state[4] < 0

    def undo(self, target: Symbolic) -> tuple[Symbolic, Symbolic]:
        """`search`, with the derivatives of the exact inverse."""
        xy, found = self.search(stop_gradient(target))
        parts = (target, self.above[1:], self.below[1:], self.tangential, self.prism.ravel())
        ends = np.cumsum([len(part) for part in parts])

        def lens_of(inputs: Symbolic) -> Distortion:
            above, below, tangential, prism = (inputs[start:end] for start, end in itertools.pairwise(ends))
            return type(self)([1, *above], [1, *below], tangential, prism.reshape(2, 2))

        def moved(inputs: Symbolic, xy: Symbolic, changes: Symbolic) -> list[Symbolic]:
            error = trace("error", lambda x, xy: x[:2] - lens_of(x).apply(xy), [inputs.shape, (2,)]).graph
            values = error.values([list(plain(inputs)), list(plain(xy))], replay)
            (change,) = push_forward(error, values, {(0, k): x for k, x in enumerate(changes)})
            return [lens_of(inputs).solve(xy, traced(change))]

        return with_derivative(np.concatenate(parts), [xy], moved)[0], found
