"""Camera models, from points to pixels and back. Each direction also says whether its answer is valid."""

import functools
import math

import numpy as np

from .._dispatch.signature import require
from .._graph.arrays import Symbolic, stop_gradient, traced, where
from .._graph.graph import iterate
from .._graph.ops import trace
from .._graph.special import by_precision, epsilon, polynomial
from . import so3
from .linear import all_finite, rescaled, unit


def _first_root(coefficients: Symbolic) -> Symbolic:
    """The least positive root of a polynomial that is 1 at 0, or inf.

    Each step goes to the root of a parabola that lies below the polynomial, so none can pass a root.
    """

    def step(s: Symbolic, reach: Symbolic) -> tuple[list[Symbolic], Symbolic]:
        taylor = list(coefficients)
        for low in range(len(taylor) - 1):
            for k in reversed(range(low, len(taylor) - 1)):
                taylor[k] = taylor[k] + s * taylor[k + 1]
        bend, holds_everywhere = taylor[-1], True
        for term in reversed(taylor[2:-1]):
            bend, holds_everywhere = term + reach * where(bend < 0, bend, 0), holds_everywhere & (bend >= 0)
        slope, bend = taylor[1] / taylor[0], bend / taylor[0]
        rate = np.sqrt(slope * slope - 4 * bend) - slope
        advance = where(rate > 0, 2 / rate, math.inf)
        advance = where(holds_everywhere | (advance < reach), advance, reach)
        advance = where((taylor[0] > 0) & (taylor[0] < math.inf), advance, 0)
        return [s + advance, 4 * advance], ~(advance > 4 * epsilon() * (s + advance))

    return traced(iterate(step, [0, 1], limit=24)[0])


class Lens:
    """Distortion of the plane z = 1 ("radtan"), or of the angle from the axis times its direction ("fisheye")."""

    def __init__(self, dist: Symbolic | None, model: str | None) -> None:
        dist = None if dist is None else dist.ravel()
        count = 0 if dist is None else len(dist)
        require(count != 4 or model is not None, "dist has 4 coefficients, so it takes model='radtan' or 'fisheye'")
        require(model != "fisheye" or count in (0, 4), f"dist has {count} coefficients, but 'fisheye' takes 4")
        self.is_fisheye, self.dist = model == "fisheye", dist

    def _parts(self, dist: Symbolic) -> tuple[Symbolic, Symbolic, Symbolic]:
        """The radial factor's numerator and denominator in r^2, and the tangential coefficients."""
        if self.is_fisheye:
            return traced([1, *dist]), traced([1]), traced([0, 0])
        return traced([1, *dist[:2], *dist[4:5]]), traced([1, *dist[5:]]), dist[2:4]

    def _distort(self, xy: Symbolic, dist: Symbolic) -> Symbolic:
        above, below, (p1, p2) = self._parts(dist)
        squared = xy @ xy
        scale = polynomial(squared, above) / polynomial(squared, below) + (2 * p2) * xy[0] + (2 * p1) * xy[1]
        return xy * scale + traced([p2, p1]) * squared

    @functools.cached_property
    def _limit(self) -> Symbolic:
        """The squared radius at which the radial distortion stops growing."""
        limit = math.pi**2 if self.is_fisheye else math.inf
        if self.dist is None:
            return traced(limit)
        above, below, _ = self._parts(stop_gradient(self.dist))
        growth = traced(np.zeros(len(above) + len(below) - 1))
        for i, a in enumerate(above):
            for j, b in enumerate(below):
                growth[i + j] = growth[i + j] + (1 + 2 * i - 2 * j) * a * b
        for coefficients in (growth, below) if len(below) > 1 else (growth,):
            root = _first_root(coefficients)
            limit = where(root < limit, root, limit)
        return where(all_finite(self.dist), limit, 0)

    def _undistort(self, target: Symbolic, dist: Symbolic) -> tuple[Symbolic, Symbolic]:
        pull_back = trace("distort", self._distort, [(2,), dist.shape]).vjp((0,), (0,))

        def newton(xy: Symbolic) -> tuple[Symbolic, Symbolic]:
            """The Newton step, and the squared error before it."""
            (a, b), (c, d) = (pull_back.inline(xy, dist, row)[0] for row in np.eye(2))
            x, y = error = target - self._distort(xy, dist)
            return traced([d * x - b * y, a * y - c * x]) * (1 / (a * d - b * c)), error @ error

        def shortened(step: Symbolic, xy: Symbolic) -> Symbolic:
            excess = (step @ step) / (1 + 4 * (xy @ xy))
            return step * where(excess > 1, 1 / np.sqrt(excess), 1)

        def search(*state: Symbolic) -> tuple[list[Symbolic], Symbolic]:
            """A step that leaves the growing region or gets no closer is halved."""
            xy, step, best = traced(state[:2]), traced(state[2:4]), state[4]
            following, error = newton(xy + step)
            better = ((xy + step) @ (xy + step) < self._limit) & (error <= best)
            xy, step = where(better, xy + step, xy), where(better, shortened(following, xy + step), step / 2)
            return [*xy, *step, where(better, error, best)], ~(step @ step > epsilon() * (xy @ xy))

        start = [0, 0, *shortened(target, np.zeros(2)), target @ target]
        xy = traced(iterate(search, start, limit=40)[:2])
        for _ in range(2):  # these carry the derivatives; with one step the second derivative would be 0
            xy = xy + newton(xy)[0]
        tolerance = by_precision(2.0**-32, 2.0**-72) * (target @ target)
        return xy, newton(xy)[1] <= tolerance

    def project(self, point: Symbolic, K: Symbolic) -> tuple[Symbolic, Symbolic]:
        if self.is_fisheye:
            point = rescaled(point)
            xy = point[:2] * so3.arctan_ratio(point[:2] @ point[:2], point[2])
            valid = abs(point[2]) < math.inf
        else:
            xy, valid = point[:2] * (1 / point[2]), (point[2] > 0) & (point[2] < math.inf)
        if self.dist is not None:
            xy, valid = self._distort(xy, self.dist), valid & (xy @ xy < self._limit)
        pixel = traced([K[0, 0] * xy[0] + (K[0, 1] * xy[1] + K[0, 2]), K[1, 1] * xy[1] + K[1, 2]])
        return pixel, valid & all_finite(pixel)

    def direction(self, pixel: Symbolic, K: Symbolic) -> tuple[Symbolic, Symbolic]:
        """A vector along the pixel's ray."""
        y = (pixel[1] - K[1, 2]) * (1 / K[1, 1])
        xy = traced([(pixel[0] - K[0, 2] - K[0, 1] * y) * (1 / K[0, 0]), y])
        valid = all_finite(K[0, 0], K[1, 1])
        if self.dist is not None:
            xy, converged = self._undistort(xy, self.dist)
            valid = valid & converged
        if self.dist is not None or self.is_fisheye:
            valid = valid & (xy @ xy < self._limit)
        if not self.is_fisheye:
            return np.append(xy, 1), valid
        cosine, sine_ratio = so3.half_angle(4 * (xy @ xy))
        return np.append(xy * (2 * sine_ratio), cosine), valid

    def ray(self, pixel: Symbolic, K: Symbolic) -> tuple[Symbolic, Symbolic]:
        direction, valid = self.direction(pixel, K)
        ray = direction if self.is_fisheye else unit(direction)
        return ray, valid & all_finite(ray)

    def unproject(self, pixel: Symbolic, depth: Symbolic, K: Symbolic) -> tuple[Symbolic, Symbolic]:
        """Its caller checks that the result is finite."""
        direction, valid = self.direction(pixel, K)
        return np.append(direction[:2] * (depth / direction[2]), depth), valid & (direction[2] > 0) & (depth > 0)
