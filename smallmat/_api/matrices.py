"""Matrices and vectors with up to 32 elements a side."""

from collections.abc import Callable, Mapping
from typing import Annotated, Literal

from .._core.arrays import Array, ArrayLike
from .._core.records import LONGEST_SIDE, Dims, Mat3, Record, Scalar, Vec3
from .._dispatch.batch_rules import VectorsOnly
from .._dispatch.public import exposes
from .._formulas import elimination, linear, spectral
from .._graph.arrays import Symbolic
from .._graph.matrices import product

__all__ = [
    "cholesky",
    "cross",
    "det",
    "dot",
    "eigh",
    "hat",
    "inv",
    "matmul",
    "matvec",
    "norm",
    "normalize",
    "outer",
    "solve",
    "solve_matrix",
    "svd",
    "transform_covariance",
    "vee",
]

_Assume = Literal["general", "spd"]
_SOLVERS = {"general": elimination.solve, "spd": elimination.solve_definite}


def _sized(*symbols: str, beyond: str, sizes: range = Record.sizes, mismatch_hint: str = "") -> Record:
    return Record(symbols, sizes=sizes, hint=f"for other sizes use {beyond}", mismatch_hint=mismatch_hint)


def _vector(symbol: str, *, beyond: str) -> Record:
    """A length of 1 is refused, since a `(3, 1)` column would pass for three records."""
    hint = f"for a column pass v[..., 0], and for longer ones use {beyond}"
    return Record((symbol,), sizes=range(2, LONGEST_SIDE + 1), hint=hint)


def _common(*columns: str) -> Callable[[Mapping[str, Dims | str]], bool]:
    """Picks what `warmup` compiles unasked: one size from 2 to 4 throughout, though those named may be columns."""

    def is_common(variant: Mapping[str, Dims | str]) -> bool:
        shapes = {name: shape for name, shape in variant.items() if isinstance(shape, tuple)}
        sizes = {
            n for name, shape in shapes.items() for n in (shape[:1] if name in columns and shape[1] == 1 else shape)
        }
        return sizes in ({2}, {3}, {4})

    return is_common


def _matmul(
    a: Annotated[Symbolic, _sized("m", "k", beyond="np.matmul")],
    b: Annotated[Symbolic, _sized("k", "n", beyond="np.matmul")],
) -> Symbolic:
    return product(a, b)


@exposes(_matmul, warm=_common("b"))
def matmul(a: ArrayLike[Array], b: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`a @ b`: `(..., m, k)` times `(..., k, n)` gives `(..., m, n)`. Each size is from 1 to 32.

    Every element is read, so this is the product for projective matrices. For rigid poses `compose` does less work.

    Examples:
        >>> smallmat.matmul([[1, 2], [3, 4]], [[0, 1], [1, 0]])
        array([[2., 1.],
               [4., 3.]])
    """


def _matvec(
    m: Annotated[Symbolic, _sized("m", "n", beyond="np.matmul")],
    v: Annotated[Symbolic, _sized("n", beyond="np.matmul")],
) -> Symbolic:
    return product(m, v[:, None])[:, 0]


@exposes(_matvec, warm=_common())
def matvec(m: ArrayLike[Array], v: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`m @ v`: `(..., m, n)` times `(..., n)` gives `(..., m)`. Each size is from 1 to 32.

    Examples:
        >>> smallmat.matvec([[1, 2], [3, 4]], [1, 1])
        array([3., 7.])
    """


def _transform_covariance(
    J: Annotated[Symbolic, _sized("m", "n", beyond="np.matmul")],
    C: Annotated[Symbolic, _sized("n", "n", beyond="np.matmul")],
) -> Symbolic:
    return linear.congruence(J, C)


@exposes(_transform_covariance, warm=_common())
def transform_covariance(J: ArrayLike[Array], C: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`J @ C @ J.T`, exactly symmetric: `(..., m, n)` and `(..., n, n)` give `(..., m, m)`.

    Each size is from 1 to 32. It reads the symmetric part of `C`.

    Examples:
        >>> smallmat.transform_covariance([[1, 1, 0], [0, 0, 2]], np.eye(3))
        array([[2., 0.],
               [0., 4.]])
    """


def _inv(m: Annotated[Symbolic, _sized("n", "n", beyond="np.linalg.inv")]) -> Symbolic:
    return elimination.inverse(m)


@exposes(_inv, warm=_common())
def inv(m: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The inverse of `(..., n, n)`, with n from 1 to 32.

    A singular matrix gives inf or NaN in its own record, and never raises. For rigid poses `invert_pose` is faster.

    Examples:
        >>> smallmat.inv([[2, 1], [1, 1]])
        array([[ 1., -1.],
               [-1.,  2.]])
    """


def _det(m: Annotated[Symbolic, _sized("n", "n", beyond="np.linalg.det")]) -> Scalar:
    return elimination.determinant(m)


@exposes(_det, warm=_common())
def det(m: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The determinant, by pivoted elimination: `(..., n, n)` gives `(...)`, with n from 1 to 32.

    Its gradient is the matrix of cofactors, for singular matrices too.

    Examples:
        >>> print(smallmat.det([[1, 2], [4, 6]]))
        -2.0
    """


_System = Annotated[Symbolic, _sized("n", "n", beyond="np.linalg.solve")]
_RightSide = Annotated[
    Symbolic, _sized("n", beyond="np.linalg.solve", mismatch_hint="for a column or a matrix use solve_matrix")
]


def _solve(m: _System, v: _RightSide, assume: _Assume) -> Symbolic:
    return _SOLVERS[assume](m, v)


@exposes(_solve, VectorsOnly(), warm=_common())
def solve(
    m: ArrayLike[Array], v: ArrayLike[Array], *, assume: _Assume = "general", out: ArrayLike[Array] | None = None
) -> Array:
    """The `x` with `m @ x = v`: `(..., n, n)` and `(..., n)` give `(..., n)`, with n from 1 to 32.

    A singular matrix gives inf or NaN. `assume="spd"`, for symmetric positive definite matrices, is faster. It reads
    the lower triangle, and gives NaN unless the matrix is positive definite.

    `v` is a vector, or a batch of them. One that ends in `(n, n)`, with as many axes as `m` or more, is an error.
    Use `solve_matrix` for matrices and columns, and `m[..., None, :, :]` for n vectors.

    Examples:
        >>> smallmat.solve([[2, 1], [1, 1]], [3, 2])
        array([1., 1.])
    """


def _solve_matrix(
    m: _System, b: Annotated[Symbolic, _sized("n", "k", beyond="np.linalg.solve")], assume: _Assume
) -> Symbolic:
    return _SOLVERS[assume](m, b)


@exposes(_solve_matrix, warm=_common())
def solve_matrix(
    m: ArrayLike[Array], b: ArrayLike[Array], *, assume: _Assume = "general", out: ArrayLike[Array] | None = None
) -> Array:
    """The `x` with `m @ x = b`: `(..., n, n)` and `(..., n, k)` give `(..., n, k)`.

    Each size is from 1 to 32. Singular matrices and `assume` are as in `solve`.

    Examples:
        >>> smallmat.solve_matrix([[2, 1], [1, 1]], [[3, 2], [2, 1]], assume="spd")
        array([[1., 1.],
               [1., 0.]])
    """


def _cholesky(m: Annotated[Symbolic, _sized("n", "n", beyond="np.linalg.cholesky")]) -> Symbolic:
    return elimination.cholesky(m)


@exposes(_cholesky, warm=_common())
def cholesky(m: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The lower triangular `L` with `L @ L.T = m`, from the lower triangle of `(..., n, n)`, n from 1 to 32.

    A matrix that is not positive definite gives NaN throughout its own record, and never raises.

    Examples:
        >>> smallmat.cholesky([[4, 2], [2, 10]])
        array([[2., 0.],
               [1., 3.]])
    """


def _eigh(
    m: Annotated[Symbolic, _sized("n", "n", beyond="np.linalg.eigh", sizes=range(1, 5))],
) -> tuple[Symbolic, Symbolic]:
    return spectral.eigh(m)


@exposes(_eigh, warm=_common())
def eigh(m: ArrayLike[Array]) -> tuple[Array, Array]:
    """`(values, vectors)` with `m = vectors @ diag(values) @ vectors.T`, from the lower triangle of `(..., n, n)`.

    n is from 1 to 4. The values ascend, and the vectors are orthonormal columns of either sign. The vectors of a
    repeated value have no derivative, so a gradient that depends on them is NaN. For a function of the matrix, such as
    its square root, use `map_eigenvalues`, whose derivatives are right there too.

    Examples:
        >>> values, vectors = smallmat.eigh([[2, 1], [1, 2]])
        >>> values
        array([1., 3.])
    """


def _svd(
    m: Annotated[Symbolic, _sized("n", "n", beyond="np.linalg.svd", sizes=range(2, 4))],
) -> tuple[Symbolic, Symbolic, Symbolic]:
    return spectral.svd(m)


@exposes(_svd, warm=_common())
def svd(m: ArrayLike[Array]) -> tuple[Array, Array, Array]:
    """`(U, S, Vh)` with `m = U @ diag(S) @ Vh`, for `(..., 2, 2)` or `(..., 3, 3)`.

    `S` descends and is not negative. `U` and `Vh` are orthonormal, and may be reflections; `orthonormalize` gives the
    nearest rotation. Where values repeat, a gradient is right if it uses only `S`, only the vectors of the other
    values, or `U @ Vh`. One that would need more is NaN.

    Examples:
        >>> U, S, Vh = smallmat.svd([[0, -2], [3, 0]])
        >>> S
        array([3., 2.])
    """


_Factor = Annotated[Symbolic, _vector("n", beyond="np.einsum")]


def _dot(a: _Factor, b: _Factor) -> Scalar:
    return a @ b


@exposes(_dot, warm=_common())
def dot(a: ArrayLike[Array], b: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The inner product of each pair: `(..., n)` and `(..., n)` give `(...)`, with n from 2 to 32.

    Examples:
        >>> smallmat.dot([[1, 2, 3], [0, 1, 0]], [1, 1, 1])
        array([6., 1.])
    """


def _outer(a: Annotated[Symbolic, _vector("m", beyond="np.einsum")], b: _Factor) -> Symbolic:
    return product(a[:, None], b[None])


@exposes(_outer, warm=_common())
def outer(a: ArrayLike[Array], b: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The outer product of each pair: `(..., m)` and `(..., n)` give `(..., m, n)`. Each size is from 2 to 32.

    Examples:
        >>> smallmat.outer([1, 2], [1, 0, 3])
        array([[1., 0., 3.],
               [2., 0., 6.]])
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


def _hat(w: Vec3) -> Mat3:
    return linear.hat(w)


@exposes(_hat)
def hat(w: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The antisymmetric matrix with `hat(w) @ v = cross(w, v)`: `(..., 3)` gives `(..., 3, 3)`.

    Examples:
        >>> smallmat.hat([1, 2, 3])
        array([[ 0., -3.,  2.],
               [ 3.,  0., -1.],
               [-2.,  1.,  0.]])
    """


def _vee(m: Mat3) -> Vec3:
    return linear.vee(m)


@exposes(_vee)
def vee(m: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The `w` with `hat(w) = (m - m.T) / 2`: `(..., 3, 3)` gives `(..., 3)`.

    Examples:
        >>> smallmat.vee(smallmat.hat([1, 2, 3]))
        array([1., 2., 3.])
    """


_Measured = Annotated[Symbolic, _vector("n", beyond="np.linalg.norm")]


def _norm(v: _Measured) -> Scalar:
    return linear.length(v)


@exposes(_norm, warm=_common())
def norm(v: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`|v|`, however large or small `v` is: `(..., n)` gives `(...)`, with n from 2 to 32.

    The gradient at zero is zero.

    Examples:
        >>> smallmat.norm([[3, 4], [0, 0]])
        array([5., 0.])
    """


def _normalize(v: _Measured) -> Symbolic:
    return linear.normalize(v)


@exposes(_normalize, warm=_common())
def normalize(v: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`v / |v|` for `(..., n)`, with n from 2 to 32, however large or small `v` is.

    Zero stays zero, with a zero gradient.

    Examples:
        >>> smallmat.normalize([[3, 4], [0, 0]])
        array([[0.6, 0.8],
               [0. , 0. ]])
    """
