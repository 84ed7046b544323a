"""The poses of a camera that sees three known points.

The law of cosines gives three quadrics in the points' depths, and so a pencil of conics. One root of a cubic picks a
member that is a pair of lines, and each line meets another member twice. See Persson and Nordberg, "Lambda Twist"
(2018), and for the lines Ding, Yang, Larsson, Olsson and Astrom, "Revisiting the P3P Problem" (2023).

The unknowns here are not the depths but (x, y, d), where the depths are d, d + x and d + y. With squared chords in
place of the cosines, nothing then cancels when the points are far away.
"""

import numpy as np

from .._graph.arrays import Symbolic, traced, where, with_derivative
from .._graph.graph import iterate
from .._graph.special import by_precision, epsilon
from . import se3
from .linear import adjugate, cross, hat, mirrored, unit
from .polynomials import outer_real_root
from .scaling import balance
from .solutions import in_order, longest


def _squared_sides(corners: Symbolic) -> Symbolic:
    sides = corners[[1, 2, 2]] - corners[[0, 0, 1]]
    return (sides * sides).sum(1)


def _law_of_cosines(depths: Symbolic, chords: Symbolic) -> Symbolic:
    """The squared sides of the triangle that has these depths."""
    x, y, _ = depths
    return traced([x * x, y * y, (x - y) * (x - y)]) + chords * _depth_products(depths)


def _depth_products(depths: Symbolic) -> Symbolic:
    x, y, d = depths
    return traced([d * (d + x), d * (d + y), (d + x) * (d + y)])


def _quadrics(chords: Symbolic) -> Symbolic:
    """The law of cosines as three symmetric matrices."""
    (a, b, c), (p, q, r) = chords, chords * 0.5
    return traced(
        [
            [[1, 0, p], [0, 0, 0], [p, 0, a]],
            [[0, 0, 0], [0, 1, q], [0, q, b]],
            [[1, r - 1, r], [r - 1, 1, r], [r, r, c]],
        ]
    )


def _depth_change(depths: Symbolic, chords: Symbolic, side_change: Symbolic) -> Symbolic:
    """What changes the squared sides by that much, to first order."""
    a, b, c = _quadrics(chords) @ depths
    cofactors = np.stack([cross(b, c), cross(c, a), cross(a, b)])
    return side_change @ cofactors * (0.5 / (a @ cofactors[0]))


def _pair_of_lines(first: Symbolic, second: Symbolic) -> tuple[Symbolic, Symbolic]:
    """The two lines of a degenerate conic in the pencil of these two, and another conic of that pencil."""
    # Symmetric triangles make the given conics degenerate themselves, which no mixture as odd as this one is.
    a, b = mirrored(first + 0.618 * second), mirrored(second - 0.618 * first)
    of_a, of_b = adjugate(a), adjugate(b)
    cubic = traced([a[0] @ of_a[0], (of_a * b).sum(), (of_b * a).sum(), b[0] @ of_b[0]])
    swap = abs(cubic[0]) > abs(cubic[3])
    a, b, cubic = where(swap, b, a), where(swap, a, b), where(swap, cubic[::-1], cubic)
    root = outer_real_root(np.append(cubic[:3] * (1 / cubic[3]), 1))
    shrink = 1 / (1 + abs(root))
    pair, other = a * shrink + b * (root * shrink), b * shrink - a * (root * shrink)

    outer = -adjugate(pair)  # p p', for the point p where the lines cross
    row, size = longest(outer, np.diagonal(outer))
    product = pair + hat(where(size > 0, row * (1 / np.sqrt(size)), 0))  # one line times the other
    squares = product * product
    return np.stack([longest(product, squares.sum(1))[0], longest(product.T, squares.sum(0))[0]]), other


def _crossings(line: Symbolic, conic: Symbolic) -> list[Symbolic]:
    """Where they miss, the first is the nearest approach, since rounding alone may have parted a line and a tangent."""
    p = cross(line, where(abs(line[0]) < abs(line[1]), (1, 0, 0), (0, 1, 0)))
    q = cross(line, p)
    a, b, c = p @ (conic @ p), q @ (conic @ p), q @ (conic @ q)
    discriminant = b * b - a * c
    are_two = discriminant > 0
    k = -(b + np.copysign(np.sqrt(where(are_two, discriminant, 0)), b))
    one, other = k * p + a * q, c * p + k * q
    return [where(are_two | (abs(a) * (q @ q) > abs(c) * (p @ p)), one, other), where(are_two, other, np.nan)]


def _polished(candidates: Symbolic, sides: Symbolic, chords: Symbolic) -> Symbolic:
    """Newton's method, for as long as it helps. It gives NaN for those that do not then solve the equations."""

    def misfit(depths: Symbolic) -> Symbolic:
        """In the sides' lengths, as a share of the triangle's size. Their squares would hide a wrong short side."""
        return abs(sides - _law_of_cosines(depths, chords)) @ (1 / np.sqrt(sides * sides.sum()))

    def step(*state: Symbolic) -> tuple[Symbolic, Symbolic]:
        rows, goes_on = traced(state).reshape(4, 3), traced(False)
        for row in rows:
            moved = row + _depth_change(row, chords, sides - _law_of_cosines(row, chords))
            is_better = misfit(moved) < misfit(row)
            row[:] = where(is_better, moved, row)
            goes_on |= is_better & (misfit(moved) > 8 * epsilon())
        return rows.ravel(), ~goes_on

    found = traced(iterate(step, candidates.ravel(), limit=6)).reshape(4, 3)
    for row in found:
        x, y, d = row
        is_solution = (misfit(row) < by_precision(2e-5, 1e-11)) & (d > 0) & (d + x > 0) & (d + y > 0)
        row[2] = where(is_solution, d, np.nan)
    return found


def _depths(sides: Symbolic, chords: Symbolic) -> Symbolic:
    """Four rows (x, y, d), by rising d. Where there is no solution, d is NaN."""
    shares, reach = sides * (1 / sides.sum()), 1 / np.sqrt(chords.sum())
    units = traced([1, 1, reach])  # in which the three unknowns are of one size
    A, B, C = _quadrics(chords) * np.outer(units, units)
    lines, conic = _pair_of_lines(shares[1] * A - shares[0] * B, (shares[0] + shares[1]) * C - shares[2] * (A + B))
    rays = [point * units for line in lines for point in _crossings(line, conic)]
    scaled = [ray * np.copysign(np.sqrt(sides.sum() / _law_of_cosines(ray, chords).sum()), ray[2]) for ray in rays]
    found = _polished(np.stack(scaled), sides, chords)
    return in_order(found, found[:, 2])


def _through_the_law(given: Symbolic, depths: Symbolic, moved: Symbolic) -> list[Symbolic]:
    return [_depth_change(depths, given[1], moved[0] - moved[1] * _depth_products(depths))]


def _frame(first: Symbolic, second: Symbolic) -> Symbolic:
    """The rotation whose first two rows span two edges of a triangle."""
    along = first * (1 / np.sqrt(first @ first))
    normal = cross(along, second - along * (along @ second))
    normal = normal * (1 / np.sqrt(normal @ normal))
    return np.stack([along, cross(normal, along), normal])


def poses(points: Symbolic, rays: Symbolic) -> Symbolic:
    """Four poses, by rising distance to the first point, of which the last may be NaN."""
    down, up = balance(points[1:] - points[0])
    corners, rays = (points - points[0]) * down, np.stack([unit(ray) for ray in rays])
    corners[0] = 0
    normal, rounding = cross(corners[1], corners[2]), 2 * epsilon() * (abs(points[0]).sum() * down + 2)
    is_triangle = normal @ normal > rounding * rounding
    given, world = np.stack([_squared_sides(corners), _squared_sides(rays)]), _frame(*corners[1:])
    found = []
    for depths in _depths(*given):
        x, y, d = with_derivative(given, [depths], _through_the_law)[0]
        R = _frame(d * (rays[1] - rays[0]) + x * rays[1], d * (rays[2] - rays[0]) + y * rays[2]).T @ world
        found.append(where(is_triangle & (d > 0), se3.join(R, (d * up) * rays[0] - R @ points[0]), np.nan))
    return np.stack(found)
