"""ATen's operators on arrays of nodes, with torch's own derivatives at ties and bounds.

Each takes ATen's arguments. torch has already checked them, and the tracer casts and reshapes what each returns.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..._graph.arrays import Symbolic, elementwise, norm, plain, stop_gradient, traced, where
from ..._graph.graph import with_tangents
from ..._graph.matrices import stacked_product
from ..._graph.nodes import Node, Real, common_type, number, select
from .. import elementary, indexing, linear_algebra, ufuncs
from ..numpy_functions import FUNCTIONS as NUMPY

Rule: TypeAlias = Callable[..., object]
_Dims: TypeAlias = int | Sequence[int] | None
_Operand: TypeAlias = Symbolic | float


def _each(rule: Callable[..., Node]) -> Rule:
    return lambda *operands: elementwise(rule, *operands)


def _sharing_ties(choose: Callable[[Node, Node], Node]) -> Rule:
    def rule(a: Node, b: Node) -> Node:
        is_float = not (a.is_boolean and b.is_boolean) and common_type([a, b]).is_float
        return select(a == b, 0.5 * a + 0.5 * b, choose(a, b)) if is_float else choose(a, b)

    return _each(rule)


def _divide(a: _Operand, b: _Operand, *, rounding_mode: str | None = None) -> Symbolic:
    rules = {None: operator.truediv, "floor": elementary.floor_divide, "trunc": elementary.truncated_quotient}
    return elementwise(rules[rounding_mode], a, b)


def _clamp(x: Symbolic, min: _Operand | None = None, max: _Operand | None = None) -> Symbolic:
    """`x` keeps its gradient at the bounds, and a bound that is NaN gives NaN. Equal bounds get none."""
    if isinstance(min, np.ndarray | Node) and max is not None:
        min = where(traced(min) == traced(max), stop_gradient(min), min)
    for bound, beyond in ((min, operator.lt), (max, operator.gt)):
        if bound is not None:
            x = where(beyond(x, traced(bound)) | (traced(bound) != traced(bound)), bound, x)
    return x


def _hardsigmoid(x: Symbolic) -> Symbolic:
    return where(x <= -3, 0, where(x >= 3, 1, (x + 3) / 6))


def _nan_to_num(x: Symbolic, nan: float | None = None, *infinities: float | None) -> object:
    return NUMPY["nan_to_num"](x, True, nan or 0.0, *infinities)


POINTWISE: dict[str, Rule] = {
    **{
        name: _each(ufuncs.RULES[name])
        for name in (
            "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "hypot", "sin", "cos", "tan",
            "sinh", "cosh", "tanh", "floor", "ceil", "trunc", "fmod", "remainder", "floor_divide", "copysign",
            "deg2rad", "rad2deg", "signbit", "isnan", "isinf", "logical_and", "logical_or",
            "logical_xor", "logical_not", "bitwise_and", "bitwise_or", "bitwise_xor",
        )
    },
    **{
        name: _each(ufuncs.RULES[theirs])
        for name, theirs in {
            "abs": "absolute", "neg": "negative", "mul": "multiply", "pow": "power", "lt": "less", "le": "less_equal",
            "gt": "greater", "ge": "greater_equal", "eq": "equal", "ne": "not_equal", "bitwise_not": "invert",
            "__lshift__": "left_shift", "__rshift__": "right_shift", "bitwise_left_shift": "left_shift",
            "bitwise_right_shift": "right_shift",
            **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
        }.items()
    },
    "add": lambda a, b, alpha=1: traced(a) + (b if alpha == 1 else traced(b) * alpha),
    "sub": lambda a, b, alpha=1: traced(a) - traced(b) * alpha,
    "rsub": lambda a, b, alpha=1: traced(b) - a * alpha,
    "div": _divide,
    "addcmul": lambda x, a, b, value=1: x + value * a * b,
    "addcdiv": lambda x, a, b, value=1: x + value * a / b,
    "lerp": lambda a, b, t: where(abs(traced(t)) < 0.5, a + t * (b - a), b - (b - a) * (1 - t)),
    "maximum": _sharing_ties(elementary.maximum),
    "minimum": _sharing_ties(elementary.minimum),
    "fmax": lambda a, b: where((a >= b) | (b != b), a, b),
    "fmin": lambda a, b: where((a <= b) | (b != b), a, b),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "hardtanh": lambda x, low=-1, high=1: where(x <= low, low, where(x >= high, high, x)),
    **dict.fromkeys(("sign", "sgn"), lambda x: where(x > 0, 1, where(x < 0, -1, 0))),
    "round": lambda x, decimals=0: np.round(x, decimals),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sinc": np.sinc,
    "erf": _each(ufuncs.on_floats(elementary.erf)),
    "sigmoid": _each(ufuncs.on_floats(elementary.sigmoid)),
    "silu": lambda x: x * elementwise(elementary.sigmoid, x),
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x: x * _hardsigmoid(x),
    "relu": lambda x: where(x <= 0, 0, x),
    "nan_to_num": _nan_to_num,
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    **dict.fromkeys(("clone", "_to_copy", "lift_fresh_copy"), lambda x, non_blocking=False: x),
    **dict.fromkeys(("copy", "fill"), lambda x, value, non_blocking=False: np.broadcast_to(plain(value), x.shape)),
    "zero": lambda x: np.zeros(x.shape, int),
}  # fmt: skip


def _over(function: Callable[[Symbolic], object], x: Symbolic, dim: _Dims) -> Symbolic:
    """To torch, no axes means all of them, and a scalar has an axis 0."""
    return ufuncs.along(function, np.atleast_1d(x), None if dim in (None, [], ()) else dim, keepdims=True)


def _reduction(function: Callable[[Symbolic], object]) -> Rule:
    return lambda x, dim=None, keepdim=False: _over(function, x, dim)


def _extreme(choose: Callable[[Node, Node], Node], vector: Symbolic) -> Node:
    """Equal values share the gradient."""
    best = functools.reduce(choose, vector)

    def shared(x: list[Node], y: list[Node], dx: list[Node]) -> list[Real]:
        ties = [item == y[0] for item in x]
        return [sum(select(tie, change, 0) for tie, change in zip(ties, dx)) / sum(map(number, ties))]

    return with_tangents(list(vector), [best], shared)[0] if best.type.is_float else best


def _with_position(choose: Callable[[Node, Node], Node], beats: Callable[[Node, Node], Node]) -> Rule:
    def rule(x: Symbolic, dim: int | None = None, keepdim: bool = False) -> object:
        if dim is None:
            return _over(functools.partial(_extreme, choose), x, None)
        return _over(lambda v: indexing.best(beats, v)[0], x, dim), _over(lambda v: indexing.best(beats, v)[1], x, dim)

    return rule


def _vector_norm(x: Symbolic, ord: float | None = 2, dim: _Dims = None, keepdim: bool = False) -> Symbolic:
    def of(vector: Symbolic) -> object:
        if ord is None or ord == 2:
            return norm(vector)
        if abs(ord) == math.inf:
            return _extreme(elementary.maximum if ord > 0 else elementary.minimum, abs(vector))
        if ord == 0:
            return np.sum(vector != 0)
        total = np.sum(abs(vector) ** ord)
        return where(total == 0, 0, total ** (1 / ord)) if ord > 1 else total ** (1 / ord)

    return _over(of, x, dim)


def _spread(
    name: str, x: Symbolic, dim: _Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> Symbolic:
    return _over(lambda v: NUMPY[name](v, ddof=1 if correction is None else correction), x, dim)


REDUCTIONS: dict[str, Rule] = {
    "sum": _reduction(sum),
    "mean": _reduction(lambda v: sum(v) / len(v)),
    **{name: _reduction(NUMPY[name]) for name in ("prod", "all", "any")},
    "amax": _reduction(functools.partial(_extreme, elementary.maximum)),
    "amin": _reduction(functools.partial(_extreme, elementary.minimum)),
    "argmax": _reduction(lambda v: indexing.best(operator.gt, v)[1]),
    "argmin": _reduction(lambda v: indexing.best(operator.lt, v)[1]),
    "max": _with_position(elementary.maximum, operator.gt),
    "min": _with_position(elementary.minimum, operator.lt),
    **{name: functools.partial(_spread, name) for name in ("var", "std")},
    **dict.fromkeys(("linalg_vector_norm", "norm"), _vector_norm),
}


def _sort(
    x: Symbolic, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> tuple[Symbolic, Symbolic]:
    return indexing.sorted_with_positions(np.atleast_1d(x), dim, descending)


def _topk(x: Symbolic, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Symbolic]:
    return [np.take(part, range(k), dim) for part in _sort(x, dim, largest)]


def _median(x: Symbolic, dim: int | None = None, keepdim: bool = False) -> object:
    """The lower of the middle two, or the NaN that sorts last."""
    values, positions = (np.moveaxis(part, dim or 0, 0) for part in _sort(np.ravel(x) if dim is None else x, dim or 0))
    found = [where(values[-1] != values[-1], part[-1], part[(len(part) - 1) // 2]) for part in (values, positions)]
    return found[0] if dim is None else found


def _less_largest(x: Symbolic, dim: int) -> Symbolic:
    return x - stop_gradient(_over(np.max, x, dim))


def _softmax(x: Symbolic, dim: int, half_to_float: bool) -> Symbolic:
    grown = np.exp(_less_largest(x, dim))
    return grown / _over(sum, grown, dim)


def _log_softmax(x: Symbolic, dim: int, half_to_float: bool) -> Symbolic:
    shifted = _less_largest(x, dim)
    return shifted - np.log(_over(sum, np.exp(shifted), dim))


def _logsumexp(x: Symbolic, dim: _Dims, keepdim: bool = False) -> Symbolic:
    top = stop_gradient(_over(np.max, x, dim))
    top = where(abs(top) == math.inf, 0, top)
    return np.log(_over(sum, np.exp(x - top), dim)) + top


def _product(a: Symbolic, b: Symbolic) -> Symbolic:
    return ufuncs.summed_from_zero(stacked_product(a, b))


def _added_product(x: Symbolic, a: Symbolic, b: Symbolic, *, beta: float = 1, alpha: float = 1) -> Symbolic:
    return beta * x + alpha * _product(a, b)


def _symmetric(a: Symbolic, from_upper: bool) -> Symbolic:
    """The matrix that one triangle gives. torch shares each element's gradient equally with its mirror image."""
    read, mirror = (a.mT, a) if from_upper else (a, a.mT)
    return elementwise(lambda x, y: with_tangents([x, y], [x], lambda _, __, d: [0.5 * (d[0] + d[1])])[0], read, mirror)


def _solve(a: Symbolic, b: Symbolic, *, left: bool = True, check_errors: bool = False) -> tuple[Symbolic | None, ...]:
    if left:
        x = linear_algebra.solve_matrices(a, b[..., None] if b.ndim == 1 or b.shape == a.shape[:-1] else b)
    else:
        x = linear_algebra.solve_matrices(a.mT, b.mT).mT
    return x, None, None, linear_algebra.first_bad_pivot(a)


def _solve_triangular(
    a: Symbolic, b: Symbolic, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Symbolic:
    """Solve by substitution."""
    if not left:
        return np.swapaxes(_solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular), -1, -2)
    rows: dict[int, Symbolic] = {}
    for i in range(a.shape[-1])[:: -1 if upper else 1]:
        rest = b[..., i, :] - sum(a[..., i, j, None] * row for j, row in rows.items())
        rows[i] = rest / (1 if unitriangular else a[..., i, i, None])
    return np.stack(np.broadcast_arrays(*(plain(rows[i]) for i in sorted(rows))), -2)


def _cholesky(a: Symbolic, *, upper: bool = False, check_errors: bool = False) -> tuple[Symbolic, Symbolic]:
    """The factor, and the order of the first leading minor that is not positive, or else 0."""
    lower = linear_algebra.cholesky(a := _symmetric(a, upper))
    # The two eliminations round differently, so the factor decides whether there is a failure.
    has_failed = np.isnan(lower[..., 0, 0])
    return lower.mT if upper else lower, has_failed * np.maximum(linear_algebra.first_bad_pivot(a, True), 1)


def _along_axis(index: Symbolic, dim: int) -> list[Symbolic]:
    """The indices for every axis that `gather` and `scatter` imply."""
    indices: list[Symbolic] = list(np.indices(np.shape(index) or (1,), sparse=True))
    indices[dim] = np.atleast_1d(index)
    return indices


def _scatter(x: Symbolic, dim: int, index: Symbolic, source: _Operand, accumulate: bool = False) -> Symbolic:
    used = plain(source)[tuple(map(slice, np.shape(index)))] if np.ndim(source) else source
    return indexing.scattered(np.atleast_1d(x), _along_axis(index, dim), used, accumulate)


def _at(x: Symbolic, dim: int, index: Symbolic) -> tuple[Symbolic, list[Symbolic | None]]:
    x = np.atleast_1d(x)
    return x, [*[None] * (dim % x.ndim), np.atleast_1d(index)]


def _embedding(
    weight: Symbolic, index: Symbolic, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Symbolic:
    if scale_grad_by_freq or sparse:
        raise ufuncs.unsupported("an embedding with scale_grad_by_freq or sparse", "look the rows up outside")
    rows = np.stack([stop_gradient(row) if k == padding_idx else row for k, row in enumerate(weight)])
    return indexing.gathered(*_at(rows, 0, index))


OTHERS: dict[str, Rule] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot"), _product),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), _added_product),
    "linalg_cross": lambda a, b, dim=-1: np.cross(plain(a), plain(b), axis=dim),
    "trace": np.trace,
    "cumsum": lambda x, dim: np.cumsum(np.atleast_1d(x), dim),
    "cumprod": lambda x, dim: np.cumprod(np.atleast_1d(x), dim),
    "sort": _sort,
    "topk": _topk,
    "median": _median,
    "_softmax": _softmax,
    "logsumexp": _logsumexp,
    "_log_softmax": _log_softmax,
    **dict.fromkeys(("index", "_unsafe_index"), indexing.gathered),
    "index_put": indexing.scattered,
    "index_select": lambda x, dim, index: indexing.gathered(*_at(x, dim, index)),
    "embedding": _embedding,
    "index_add": lambda x, dim, index, new, alpha=1: indexing.scattered(*_at(x, dim, index), new * alpha, True),
    **dict.fromkeys(("index_copy", "index_fill"), lambda x, dim, i, new: indexing.scattered(*_at(x, dim, i), new)),
    "gather": lambda x, dim, index, sparse_grad=False: indexing.gathered(np.atleast_1d(x), _along_axis(index, dim)),
    "scatter": _scatter,
    "scatter_add": functools.partial(_scatter, accumulate=True),
    "take": lambda x, index: indexing.gathered(np.ravel(x), [index]),
    "put": lambda x, index, new, accumulate=False: indexing.scattered(
        np.ravel(x), [np.ravel(index)], np.ravel(new), accumulate
    ),
    # These leave out the results, such as pivots, that only serve torch's own backward pass.
    "_linalg_solve_ex": _solve,
    "linalg_inv_ex": lambda a, check_errors=False: (np.linalg.inv(a), linear_algebra.first_bad_pivot(a)),
    "_linalg_det": lambda a: (np.linalg.det(a),),
    "_linalg_slogdet": linear_algebra.slogdet,
    "linalg_cholesky_ex": _cholesky,
    "linalg_solve_triangular": _solve_triangular,
    "_linalg_eigh": lambda a, UPLO="L", compute_v=True: linear_algebra.eigh(_symmetric(a, UPLO.upper() == "U")),
    "_linalg_svd": lambda a, full_matrices=False, compute_uv=True, *, driver=None: linear_algebra.svd(a),
}

RULES = POINTWISE | REDUCTIONS | OTHERS

MOVES = frozenset(
    {
        "cat", "stack", "flip", "roll", "repeat", "tril", "triu", "diag_embed", "block_diag", "select_scatter",
        "slice_scatter", "diagonal_scatter", "select_backward", "slice_backward", "diagonal_backward",
        "constant_pad_nd",
    }
)  # fmt: skip
"""These only move elements about and fill in zeros, so torch itself can run them on the numbers of the nodes."""
