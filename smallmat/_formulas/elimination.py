"""Solves, determinants and Cholesky factors. Cofactors would square the condition number, and overflow sooner.

The derivatives are those of Giles (2008), An extended collection of matrix derivative results.
"""

from collections.abc import Callable

import numpy as np

from .._graph.arrays import Symbolic, plain, stop_gradient, traced, where, with_derivative
from .._graph.graph import MatrixKind, MatrixOperation
from .._graph.matrices import Eliminated, eliminated, is_worth_loops, product
from .._graph.special import epsilon
from . import scaling
from .linear import determinant as expanded_determinant
from .linear import mirrored


def _is_looped(kind: MatrixKind, m: Symbolic, columns: int) -> bool:
    """Then its steps are hidden in one instruction, and cannot be differentiated."""
    size = len(m)
    return is_worth_loops(MatrixOperation(kind, size, size, columns), [*m.flat, *traced(np.ones(size * columns))])


def _is_definite(done: Eliminated) -> Symbolic:
    return traced((np.diagonal(done.upper) > 0).all())


def _solve_general(m: Symbolic, right: Symbolic) -> Symbolic:
    return eliminated("solve", m, right).solution


def _solve_definite(m: Symbolic, right: Symbolic) -> Symbolic:
    done = eliminated("definite", m, right)
    return where(_is_definite(done), done.solution, np.nan)


def _solved(method: Callable[[Symbolic, Symbolic], Symbolic], m: Symbolic, right: Symbolic) -> Symbolic:
    size = len(m)

    def change(system: Symbolic, x: Symbolic, moved: Symbolic) -> list[Symbolic]:
        return [method(system[:, :size], moved[:, size:] - product(moved[:, :size], x))]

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


def _cofactors_change(m: Symbolic, cofactors: Symbolic, dm: Symbolic) -> list[Symbolic]:
    """Its two terms cancel as the matrix becomes singular, so it is NaN once they would leave fewer than two digits."""
    x = inverse(m).T
    x = x * where(abs(x * m).sum() * epsilon() < 0.01, 1, np.nan)
    return [(x * dm).sum() * cofactors - cofactors @ dm.T @ x]


def _cofactors(m: Symbolic) -> Symbolic:
    """Without dividing by a zero pivot, so that they are right at every rank."""
    size = len(m)
    if size <= 4:  # from the minors, whose own derivatives are right at every rank too
        minor = determinant if size == 4 else expanded_determinant
        others = [[k for k in range(size) if k != skipped] for skipped in range(size)]
        return traced([[(-1) ** (r + c) * minor(m[others[r]][:, others[c]]) for c in range(size)] for r in range(size)])
    done = eliminated("adjugate", m, np.eye(size))
    cofactors = (done.sign * done.solution).T
    if _is_looped("adjugate", m, size):
        return with_derivative(m, [cofactors], _cofactors_change)[0]
    # The steps skip a column of zeros, and so have the wrong derivative there. The root of zero makes that NaN.
    has_skipped = (np.diagonal(done.upper)[:-1] == 0).any() & np.isfinite(m.sum())
    return where(has_skipped, cofactors + np.sqrt((m - stop_gradient(m)).sum()) ** 2, cofactors)


def determinant(m: Symbolic) -> Symbolic:
    if len(m) == 1:
        return m[0, 0]
    done = eliminated("adjugate", m)
    value = scaling.product(np.diagonal(done.upper)) * done.sign
    return with_derivative(m, [where(value == 0, 0, value)], lambda m, _, dm: [(_cofactors(m) * dm).sum()])[0]


def log_determinant(m: Symbolic) -> tuple[Symbolic, Symbolic]:
    """The sign, and the logarithm of the magnitude. The determinant itself would soon leave the dtype's range."""
    done = eliminated("adjugate", m)
    pivots = stop_gradient(np.diagonal(done.upper))
    (value,) = with_derivative(m, [np.log(abs(pivots)).sum()], lambda m, _, dm: [(inverse(m).T * dm).sum()])
    return where((pivots == 0).any(), 0, stop_gradient(done.sign) * np.sign(pivots).prod()), value


def first_bad_pivot(m: Symbolic, is_definite: bool) -> Symbolic:
    """LAPACK's `info`: counted from 1, the first that is zero, or else not positive if it should be. 0 means none."""
    pivots = np.diagonal(eliminated("definite" if is_definite else "adjugate", mirrored(m) if is_definite else m).upper)
    is_bad = ~(pivots > 0) if is_definite else pivots == 0
    return where(is_bad.any(), np.argmax(is_bad) + 1, 0)


def _cholesky_change(m: Symbolic, lower: Symbolic, dm: Symbolic) -> list[Symbolic]:
    """From Murray (2016), Differentiation of the Cholesky decomposition."""
    lower, is_lower = np.tril(lower), np.tri(len(m), dtype=bool)
    x = inverse(lower.T)
    halved = (x.T @ dm @ x) * (is_lower - 0.5 * np.eye(len(m)))
    return [where(is_lower & (lower[0, 0] > 0), lower @ halved, 0)]


def cholesky(m: Symbolic) -> Symbolic:
    """Reads the lower triangle. Where its steps are written out, their own derivative is the cheapest one."""
    if _is_looped("definite", m := mirrored(m), 0):
        done = eliminated("definite", m)
        roots, is_definite = np.sqrt(np.diagonal(done.upper)), _is_definite(done)
        lower = plain(done.upper.T * where(is_definite, 1 / roots, np.nan))
        lower[np.triu_indices(len(m), 1)] = where(is_definite, 0, np.nan)
        return with_derivative(m, [traced(lower)], _cholesky_change)[0]
    lower, definite = traced(np.zeros(m.shape)), traced(True)
    for k in range(len(m)):
        column = m[k:, k]
        for j in range(k):
            column = column - lower[k:, j] * lower[k, j]
        definite &= column[0] > 0
        lower[k, k] = np.sqrt(column[0])
        lower[k + 1 :, k] = column[1:] * (1 / lower[k, k])
    return where(definite, lower, np.nan)
