"""Solves, determinants and Cholesky factors. Cofactors would square the condition number, and overflow sooner."""

from collections.abc import Callable

import numpy as np

from .._graph.arrays import Symbolic, stop_gradient, traced, where, with_derivative
from .._graph.special import by_precision
from .linear import determinant as expanded_determinant
from .linear import mirrored
from .scaling import product

_Step = Callable[[Symbolic], Symbolic]


def _by_reciprocal(pivot: Symbolic) -> _Step:
    """A subnormal pivot must not overflow it."""
    up = where(abs(pivot) < by_precision(2.0**-126, 2.0**-1022), 2.0**60, 1)
    reciprocal = 1 / (pivot * up)
    return lambda x: (x * up) * reciprocal


def _division_for(right: Symbolic) -> Callable[[Symbolic], _Step]:
    """A few divisions are cheaper than a guarded reciprocal."""
    return (lambda pivot: lambda x: x / pivot) if right.size <= 6 and right.shape[1] == 1 else _by_reciprocal


def _exactly_dividing_by(pivot: Symbolic) -> _Step:
    """Equal rows cancel exactly. Below a zero pivot there are only zeros, which stay."""
    divisor = where(pivot == 0, 1, pivot)
    return lambda x: x / divisor


def _swap(rows: Symbolic, swaps: list[Symbolic]) -> None:
    """Exchange the first row with each of the others in turn, where its flag is set."""
    for k, swap in enumerate(swaps, 1):
        rows[0], rows[k] = where(swap, rows[k], rows[0]), where(swap, rows[0], rows[k])


def _back_substitute(upper: Symbolic, right: Symbolic, divide: list[_Step]) -> Symbolic:
    x = right.copy()
    for k in reversed(range(len(x))):
        x[k] = divide[k](x[k])
        x[:k] -= upper[:k, k, None] * x[k]
    return x


class _Pivoted:
    """Gaussian elimination with row pivoting. `factors` holds U, and below it the multipliers of each step."""

    def __init__(self, m: Symbolic, dividing_by: Callable[[Symbolic], _Step]) -> None:
        self.factors = a = traced(m)
        self.swaps: list[list[Symbolic]] = []
        self.divide: list[_Step] = []
        for k in range(len(a)):
            largest, swaps = abs(a[k, k]), []
            for size in abs(a[k + 1 :, k]):
                swaps.append(size > largest)
                largest = where(swaps[-1], size, largest)
            _swap(a[k:, k:], swaps)
            self.swaps.append(swaps)
            self.divide.append(dividing_by(a[k, k]))
            a[k + 1 :, k] = self.divide[k](a[k + 1 :, k])
            a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :]

    def eliminate(self, right: Symbolic) -> Symbolic:
        """The same row operations on other columns."""
        right = traced(right)
        for k, swaps in enumerate(self.swaps):
            _swap(right[k:], swaps)
            right[k + 1 :] -= self.factors[k + 1 :, k, None] * right[k]
        return right

    def solve(self, right: Symbolic) -> Symbolic:
        return _back_substitute(self.factors, self.eliminate(right), self.divide)

    def signed(self, value: Symbolic) -> Symbolic:
        """Negated after an odd number of exchanges."""
        sign = traced(1)
        for swap in (swap for swaps in self.swaps for swap in swaps):
            sign = where(swap, -sign, sign)
        return value * sign


def _solve_general(m: Symbolic, right: Symbolic) -> Symbolic:
    return _Pivoted(m, _division_for(right)).solve(right)


def _solve_definite(m: Symbolic, right: Symbolic) -> Symbolic:
    """By L D L', which needs neither pivoting nor square roots."""
    a, right, divide = traced(m), traced(right), []
    for k in range(len(a)):
        divide.append(_division_for(right)(a[k, k]))
        for row, multiplier in enumerate(divide[k](a[k, k + 1 :]), k + 1):
            a[row, row:] -= multiplier * a[k, row:]
            right[row] -= multiplier * right[k]
    return where((np.diagonal(a) > 0).all(), _back_substitute(a, right, divide), np.nan)


def _solved(method: Callable[[Symbolic, Symbolic], Symbolic], m: Symbolic, right: Symbolic) -> Symbolic:
    size = len(m)

    def change(system: Symbolic, x: Symbolic, moved: Symbolic) -> list[Symbolic]:
        return [method(system[:, :size], moved[:, size:] - moved[:, :size] @ x)]

    columns = traced(right).reshape(size, -1)
    (x,) = with_derivative(np.concatenate([traced(m), columns], axis=1), [method(m, columns)], change)
    return x.reshape(np.shape(right))


def solve(m: Symbolic, right: Symbolic) -> Symbolic:
    """`right` is a vector or a matrix."""
    return _solved(_solve_general, m, right)


def solve_definite(m: Symbolic, right: Symbolic) -> Symbolic:
    """Reads the lower triangle, and is NaN unless that makes a positive definite matrix."""
    return _solved(_solve_definite, mirrored(m), right)


def inverse(m: Symbolic) -> Symbolic:
    return with_derivative(m, [_solve_general(m, np.eye(len(m)))], lambda m, x, dm: [-(x @ dm @ x)])[0]


def _cofactors(m: Symbolic) -> Symbolic:
    """Without dividing by a pivot, so that they are right at every rank."""
    size = len(m)
    if size <= 4:  # from the minors, whose own derivatives are right at every rank too
        minor = determinant if size == 4 else expanded_determinant
        others = [[k for k in range(size) if k != skipped] for skipped in range(size)]
        return traced([[(-1) ** (r + c) * minor(m[others[r]][:, others[c]]) for c in range(size)] for r in range(size)])
    lu = _Pivoted(m, _exactly_dividing_by)
    adjugate, leading = traced(np.zeros((size, size))), traced(1)  # of U's first k rows and columns
    for k in range(size):
        adjugate[:k, k] = -(adjugate[:k, :k] @ lu.factors[:k, k])
        adjugate[:k, :k] *= lu.factors[k, k]
        adjugate[k, k], leading = leading, leading * lu.factors[k, k]
    cofactors = lu.signed(adjugate @ lu.eliminate(np.eye(size))).T
    # The steps above skip a column of zeros, and so have the wrong derivative there. The root of zero makes that NaN.
    has_skipped = (np.diagonal(lu.factors)[:-1] == 0).any() & np.isfinite(m.sum())
    return where(has_skipped, cofactors + np.sqrt((m - stop_gradient(m)).sum()) ** 2, cofactors)


def determinant(m: Symbolic) -> Symbolic:
    if len(m) == 1:
        return m[0, 0]
    lu = _Pivoted(m, _exactly_dividing_by)
    value = lu.signed(product(np.diagonal(lu.factors)))
    return with_derivative(m, [where(value == 0, 0, value)], lambda m, _, dm: [(_cofactors(m) * dm).sum()])[0]


def cholesky(m: Symbolic) -> Symbolic:
    """Reads the lower triangle. Its steps have no branch, so their own derivative is the exact and the cheapest one."""
    lower, definite = traced(np.zeros(m.shape)), traced(True)
    for k in range(len(m)):
        column = m[k:, k]
        for j in range(k):
            column = column - lower[k:, j] * lower[k, j]
        definite &= column[0] > 0
        lower[k, k] = np.sqrt(column[0])
        lower[k + 1 :, k] = column[1:] * (1 / lower[k, k])
    return where(definite, lower, np.nan)
