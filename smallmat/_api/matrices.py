"""Matrices and vectors of size 2, 3 or 4."""

from typing import Annotated

import numpy as np

from .._core.arrays import Array, ArrayLike
from .._core.records import Record, Scalar, Values, Vec3
from .._dispatch.public import exposes
from .._formulas import linear

__all__ = ["cross", "det", "dot", "inv", "matmul", "matvec", "normalize", "solve"]

_SIZES = range(2, 5)
_Square = Annotated[Values, Record(("n", "n"), sizes=_SIZES)]
_SquareOrColumn = Annotated[Values, Record(("n", "n"), ("n", 1), sizes=_SIZES)]
_Vector = Annotated[Values, Record(("n",), sizes=_SIZES)]


def _matmul(a: _Square, b: _SquareOrColumn) -> Values:
    return a @ b


@exposes(_matmul)
def matmul(a: ArrayLike[Array], b: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`a @ b`: `(..., n, n)` times `(..., n, n)`, or times a column `(..., n, 1)`, for n = 2, 3 or 4.

    Every element is read, so this is the product for projective matrices. For rigid poses `compose` does less work.

    Examples:
        >>> smallmat.matmul([[1, 2], [3, 4]], [[0, 1], [1, 0]])
        array([[2., 1.],
               [4., 3.]])
    """


def _matvec(m: _Square, v: _Vector) -> _Vector:
    return m @ v


@exposes(_matvec)
def matvec(m: ArrayLike[Array], v: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`m @ v`: `(..., n, n)` times `(..., n)` gives `(..., n)`.

    Examples:
        >>> smallmat.matvec([[1, 2], [3, 4]], [1, 1])
        array([3., 7.])
    """


def _inv(m: _Square) -> _Square:
    return linear.solve(m, np.eye(len(m)))


@exposes(_inv)
def inv(m: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The inverse of `(..., n, n)`. A singular matrix gives inf or NaN in its own record, and never raises.

    For rigid poses `invert_pose` is faster.

    Examples:
        >>> smallmat.inv([[2, 1], [1, 1]])
        array([[ 1., -1.],
               [-1.,  2.]])
    """


def _det(m: _Square) -> Scalar:
    return linear.determinant(m)


@exposes(_det)
def det(m: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The determinant: `(..., n, n)` gives `(...)`.

    Examples:
        >>> print(smallmat.det([[1, 2], [3, 4]]))
        -2.0
    """


def _solve(m: _Square, v: _Vector) -> _Vector:
    return linear.solve(m, v[:, None])[:, 0]


@exposes(_solve)
def solve(m: ArrayLike[Array], v: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The `x` with `m @ x = v`: `(..., n, n)` and `(..., n)` give `(..., n)`. A singular matrix gives inf or NaN.

    Examples:
        >>> smallmat.solve([[2, 1], [1, 1]], [3, 2])
        array([1., 1.])
    """


def _dot(a: _Vector, b: _Vector) -> Scalar:
    return a @ b


@exposes(_dot)
def dot(a: ArrayLike[Array], b: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The inner product of each pair: `(..., n)` and `(..., n)` give `(...)`.

    Examples:
        >>> smallmat.dot([[1, 2, 3], [0, 1, 0]], [1, 1, 1])
        array([6., 1.])
    """


def _cross(a: Vec3, b: Vec3) -> Vec3:
    return linear.cross(a, b)


@exposes(_cross)
def cross(a: ArrayLike[Array], b: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The right-handed cross product of `(..., 3)` vectors.

    Examples:
        >>> smallmat.cross([1, 0, 0], [0, 1, 0])
        array([0., 0., 1.])
    """


def _normalize(v: _Vector) -> _Vector:
    return linear.normalize(v)


@exposes(_normalize)
def normalize(v: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`v / |v|` for `(..., n)`, however large or small `v` is. Zero stays zero, with a zero gradient.

    Examples:
        >>> smallmat.normalize([[3, 4], [0, 0]])
        array([[0.6, 0.8],
               [0. , 0. ]])
    """
