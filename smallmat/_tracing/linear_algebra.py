"""`np.linalg`. Where NumPy raises for a matrix's values, these give inf or NaN."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._formulas import elimination, spectral
from .._graph.arrays import Symbolic, norm, plain, traced
from .._graph.nodes import building_with
from .._graph.opcodes import Type
from .._graph.routines import computed_in
from .ufuncs import Axes, Operand, along, axes_of, converted, type_of, unsupported


class EighResult(NamedTuple):
    eigenvalues: Symbolic
    eigenvectors: Symbolic


class SlogdetResult(NamedTuple):
    sign: Symbolic
    logabsdet: Symbolic


class SVDResult(NamedTuple):
    U: Symbolic
    S: Symbolic
    Vh: Symbolic


def _each(name: str, formula: Callable[..., object], *stacks: Operand, sizes: range | None = None) -> list[Symbolic]:
    """A formula of square matrices, and of further matrices beside them, on stacks that broadcast."""
    arrays = [plain(_floats(stack)) for stack in stacks]
    shape = arrays[0].shape
    if len(shape) < 2 or shape[-1] != shape[-2] or any(x.ndim < 2 or x.shape[-2] != shape[-1] for x in arrays):
        raise ValueError(f"np.linalg.{name} takes square matrices here, but the shapes are {[x.shape for x in arrays]}")
    if sizes is not None and shape[-1] not in sizes:
        raise unsupported(f"np.linalg.{name} of {shape[-2:]}", f"it takes sizes from {sizes[0]} to {sizes[-1]}")
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in arrays))
    arrays = [np.broadcast_to(x, batch + x.shape[-2:]) for x in arrays]
    real = type_of([item for x in arrays for item in x.flat])

    def one(*matrices: Symbolic) -> list[object]:
        if real is not Type.REAL:
            return list(computed_in(real, formula, *matrices))
        returned = formula(*matrices)
        return list(returned) if isinstance(returned, tuple) else [returned]

    with building_with(None):
        results = [one(*(traced(x[index]) for x in arrays)) for index in np.ndindex(batch)]
    return [traced(plain(parts).reshape(batch + np.shape(parts[0]))) for parts in zip(*results)]


def _floats(x: Operand) -> Symbolic:
    return traced(x) if type_of(x).is_float else converted(x, Type.REAL)


def _transposed(a: Operand) -> Symbolic:
    return traced(plain(a).swapaxes(-1, -2))


def solve_matrices(a: Operand, b: Operand) -> Symbolic:
    return _each("solve", elimination.solve, a, b)[0]


def solve(a: Operand, b: Operand) -> Symbolic:
    if plain(b).ndim == 1:
        return solve_matrices(a, plain(b)[:, None])[..., 0]
    if plain(b).ndim == plain(a).ndim - 1 and np.__version__ < "2":
        raise unsupported("np.linalg.solve of a stack of vectors", "pass b[..., None]")
    return solve_matrices(a, b)


def cholesky(a: Operand, *, upper: bool = False) -> Symbolic:
    return _transposed(cholesky(_transposed(a))) if upper else _each("cholesky", elimination.cholesky, a)[0]


def slogdet(a: Operand) -> SlogdetResult:
    return SlogdetResult(*_each("slogdet", elimination.log_determinant, a))


def first_bad_pivot(a: Operand, is_definite: bool = False) -> Symbolic:
    return _each("solve", functools.partial(elimination.first_bad_pivot, is_definite=is_definite), a)[0]


def eigh(a: Operand, UPLO: str = "L") -> EighResult:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"UPLO is {UPLO!r}, but it takes 'L' or 'U'")
    return EighResult(*_each("eigh", spectral.eigh, a if UPLO.upper() == "L" else _transposed(a), sizes=range(1, 5)))


def svd(a: Operand, full_matrices: bool = True, compute_uv: bool = True) -> SVDResult | Symbolic:
    """A square matrix has the same factors, full or not."""
    factors = SVDResult(*_each("svd", spectral.svd, a, sizes=range(2, 4)))
    return factors if compute_uv else factors.S


def _vector_norm(order: float | str | None, v: Symbolic) -> Symbolic:
    if isinstance(order, str):
        raise ValueError(f"ord is {order!r}, but the norm of a vector takes a number")
    if order is None or order == 2:
        return norm(v)
    if abs(order) == math.inf:
        return abs(v).max() if order > 0 else abs(v).min()
    return converted(v != 0, type_of(v)).sum() if order == 0 else (abs(v) ** order).sum() ** (1 / order)


def _matrix_norm(order: float | str | None, rows: int, flat: Symbolic) -> Symbolic:
    m = flat.reshape(rows, -1)
    if order in (None, "fro", "f"):
        return norm(m)
    if order in (2, -2, "nuc"):
        values = np.linalg.svd(m, compute_uv=False)
        return values.sum() if order == "nuc" else values[0 if order == 2 else -1]
    if order not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"ord is {order!r}, which is not a norm of matrices")
    sums = abs(m).sum(0 if order in (1, -1) else 1)
    return sums.max() if order in (1, math.inf) else sums.min()


def _norm(x: Operand, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Symbolic:
    x = _floats(x)
    axes = axes_of(axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return along(functools.partial(_vector_norm, ord), x, axes, keepdims)
    if len(axes) != 2:
        raise ValueError(f"np.linalg.norm takes one axis or two, but it is given {len(axes)}")
    return along(functools.partial(_matrix_norm, ord, x.shape[axes[0]]), x, axes, keepdims)


def vector_norm(x: Operand, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Symbolic:
    return along(functools.partial(_vector_norm, ord), _floats(x), axis, keepdims)


FUNCTIONS: dict[str, Callable[..., object]] = {
    "norm": _norm,
    "vector_norm": vector_norm,
    "solve": solve,
    "inv": lambda a: _each("inv", elimination.inverse, a)[0],
    "det": lambda a: _each("det", elimination.determinant, a)[0],
    "slogdet": slogdet,
    "cholesky": cholesky,
    "eigh": eigh,
    "eigvalsh": lambda a, UPLO="L": eigh(a, UPLO).eigenvalues,
    "svd": svd,
}
