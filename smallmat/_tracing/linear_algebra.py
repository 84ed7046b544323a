"""`np.linalg`. Where NumPy raises for a matrix's values, these give inf or NaN."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._core.records import Values
from .._formulas import elimination, spectral
from .._graph.arrays import Symbolic, as_numbers, norm, plain, traced
from .._graph.nodes import building_with
from .ufuncs import Axes, along, unsupported


class EighResult(NamedTuple):
    eigenvalues: Symbolic
    eigenvectors: Symbolic


class SVDResult(NamedTuple):
    U: Symbolic
    S: Symbolic
    Vh: Symbolic


def _each(name: str, formula: Callable[..., Values], *stacks: Values, sizes: range | None = None) -> Values:
    """A formula of square matrices, and of further matrices beside them, on stacks that broadcast."""
    arrays = [plain(as_numbers(stack)) for stack in stacks]
    shape = arrays[0].shape
    if len(shape) < 2 or shape[-1] != shape[-2] or any(x.ndim < 2 or x.shape[-2] != shape[-1] for x in arrays):
        raise ValueError(f"np.linalg.{name} takes square matrices here, but the shapes are {[x.shape for x in arrays]}")
    if sizes is not None and shape[-1] not in sizes:
        raise unsupported(f"np.linalg.{name} of {shape[-2:]}", f"it takes sizes from {sizes[0]} to {sizes[-1]}")
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in arrays))
    arrays = [np.broadcast_to(x, batch + x.shape[-2:]) for x in arrays]
    with building_with(None):
        results = [formula(*(traced(x[index]) for x in arrays)) for index in np.ndindex(batch)]

    def stacked(parts: Values) -> Symbolic:
        return traced(plain(parts).reshape(batch + parts[0].shape))

    return tuple(map(stacked, zip(*results))) if isinstance(results[0], tuple) else stacked(results)


def _transposed(a: Values) -> Symbolic:
    return traced(plain(a).swapaxes(-1, -2))


def solve(a: Values, b: Values) -> Symbolic:
    if plain(b).ndim == 1:
        return _each("solve", elimination.solve, a, plain(b)[:, None])[..., 0]
    if plain(b).ndim == plain(a).ndim - 1 and np.__version__ < "2":
        raise unsupported("np.linalg.solve of a stack of vectors", "pass b[..., None]")
    return _each("solve", elimination.solve, a, b)


def cholesky(a: Values, *, upper: bool = False) -> Symbolic:
    return _transposed(cholesky(_transposed(a))) if upper else _each("cholesky", elimination.cholesky, a)


def eigh(a: Values, UPLO: str = "L") -> EighResult:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"UPLO is {UPLO!r}, but it takes 'L' or 'U'")
    return EighResult(*_each("eigh", spectral.eigh, a if UPLO.upper() == "L" else _transposed(a), sizes=range(1, 5)))


def svd(a: Values, full_matrices: bool = True, compute_uv: bool = True) -> SVDResult | Symbolic:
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
    return (v != 0).sum() if order == 0 else (abs(v) ** order).sum() ** (1 / order)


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


def _norm(x: Values, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Symbolic:
    x = as_numbers(x)
    axes = tuple(range(x.ndim)) if axis is None else tuple(axis) if isinstance(axis, tuple | list) else (axis,)
    if len(axes) == 1 or (ord is None and axis is None):
        return along(functools.partial(_vector_norm, ord), x, axes, keepdims)
    if len(axes) != 2:
        raise ValueError(f"np.linalg.norm takes one axis or two, but it is given {len(axes)}")
    return along(functools.partial(_matrix_norm, ord, x.shape[axes[0]]), x, axes, keepdims)


def vector_norm(x: Values, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Symbolic:
    return along(functools.partial(_vector_norm, ord), as_numbers(x), axis, keepdims)


FUNCTIONS: dict[str, Callable[..., object]] = {
    "norm": _norm,
    "vector_norm": vector_norm,
    "solve": solve,
    "inv": lambda a: _each("inv", elimination.inverse, a),
    "det": lambda a: _each("det", elimination.determinant, a),
    "cholesky": cholesky,
    "eigh": eigh,
    "eigvalsh": lambda a, UPLO="L": eigh(a, UPLO).eigenvalues,
    "svd": svd,
}
