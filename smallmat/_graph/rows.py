"""Products and Gaussian elimination as operations on whole rows, with no branch on a value.

A row is anything that has its elements along its first axis: an array of nodes, or one of torch's or JAX's arrays with
the batch axes after it. The methods are those of Golub and Van Loan, Matrix Computations, sections 3.4 and 4.1.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Generic, TypeAlias, TypeVar, cast

import numpy as np

from .graph import MatrixKind

Row = TypeVar("Row", bound=np.ndarray)
Division: TypeAlias = Callable[[Row], Callable[[Row], Row]]
"""Given a pivot, the function that divides by it."""


def by_dividing(pivot: Row) -> Callable[[Row], Row]:
    return lambda x: cast(Row, x / pivot)


def product(columns: Sequence[Row], rows: Sequence[Row]) -> Row:
    """The matrix with these columns, times the matrix with these rows."""
    return functools.reduce(operator.add, (column[:, None] * row for column, row in zip(columns, rows)))


class Elimination(Generic[Row]):
    """Brings the rows `a` to an upper triangle, and does the same to the rows `b`, of which there may be none.

    `upper` has each row of the triangle from its diagonal on, and `sign` is -1 after an odd number of exchanges.
    """

    def __init__(
        self, kind: MatrixKind, a: Sequence[Row], b: Sequence[Row], where: Callable[..., Row], division: Division[Row]
    ) -> None:
        self._kind, self._where, self._divide = kind, where, list[Callable[[Row], Row]]()
        self.upper, self._right = list[Row](), list[Row]()
        self.sign = where(a[0][0] == 0, 1.0, 1.0)  # This is 1, as the same kind of array as an element.
        # A symmetric matrix needs only its rows from the diagonal on.
        a, b = [cast(Row, row[k if kind == "definite" else 0 :]) for k, row in enumerate(a)], list(b)
        while a:
            if kind != "definite":
                self._raise_largest(a, b)
            top = a.pop(0)
            # For the adjugate, the zeros below a zero pivot must stay zeros.
            divide = division(where(top[0] == 0, 1, top[0]) if kind == "adjugate" else top[0])
            multipliers = [divide(top[k] if kind == "definite" else row[0]) for k, row in enumerate(a, 1)]
            for k, factor in enumerate(multipliers):
                a[k] = a[k] - factor * top[k + 1 :] if kind == "definite" else a[k][1:] - factor * top[1:]
            self._right += b[:1]
            b = [row - factor * b[0] for row, factor in zip(b[1:], multipliers)]
            self.upper.append(top)
            self._divide.append(divide)

    def _raise_largest(self, a: list[Row], b: list[Row]) -> None:
        """Exchange the first row with each one that starts with a larger element."""
        where, largest = self._where, abs(a[0][0])
        for k in range(1, len(a)):
            size = abs(a[k][0])
            swap = size > largest
            largest, self.sign = where(swap, size, largest), where(swap, -self.sign, self.sign)
            for rows in filter(None, (a, b)):
                rows[0], rows[k] = where(swap, rows[k], rows[0]), where(swap, rows[0], rows[k])

    def substituted(self) -> list[Row]:
        """The triangle's inverse times the other rows, or its adjugate times them, which divides by no pivot."""
        x = list(self._right)
        for k in reversed(range(len(x))):
            if self._kind == "adjugate":
                x = [row if i == k else row * self.upper[k][0] for i, row in enumerate(x)]
            else:
                x[k] = self._divide[k](x[k])
            x[:k] = [row - self.upper[i][k - i] * x[k] for i, row in enumerate(x[:k])]
        return x
