"""torch's functions, in terms of NumPy's. This module never imports torch."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._core.records import Values
from .._graph.arrays import Symbolic, as_numbers, elementwise, plain, stop_gradient, traced, where
from . import elementary, linear_algebra
from .numpy_functions import FUNCTIONS as NUMPY
from .numpy_functions import checked_call
from .ufuncs import RULES, Axes, cast, into, unsupported


class Extreme(NamedTuple):
    values: Symbolic
    indices: Symbolic


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def without_tensors(value: Values) -> Values:
    """Tensors are constants, like the arrays that a function captures."""
    if type(value) in (list, tuple):
        return type(value)(map(without_tensors, value))
    if not is_tensor(value):
        return value
    if value.requires_grad:
        raise TypeError(
            "a captured tensor needs a gradient, which it would not get; pass it as an argument, or detach it"
        )
    return np.array(value.tolist())


def _as_type(x: Values, dtype: object = None, device: object = None) -> Symbolic:
    """A record has no device: it is wherever the call's arguments are."""
    if dtype is None or isinstance(dtype, str) or type(dtype).__name__ == "device":
        return traced(x)
    if isinstance(dtype, np.ndarray) or hasattr(dtype, "is_boolean"):
        return cast(x, bool if all(item.is_boolean for item in plain(traced(dtype)).flat) else float)
    name = str(dtype).removeprefix("torch.")
    if name == "bfloat16":
        raise unsupported("a cast to bfloat16", "cast the result instead")
    return cast(x, name)


def _sizes(sizes: Sequence[Values]) -> tuple[int, ...]:
    return tuple(sizes[0]) if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else tuple(sizes)


def _new(value: float, *size: Values, dtype: object = None, device: object = None) -> Symbolic:
    return _as_type(np.full(_sizes(size), value), dtype)


def _like(x: Symbolic, fill_value: Values, *, dtype: object = None, device: object = None) -> Symbolic:
    return _as_type(np.broadcast_to(plain(fill_value), x.shape), x if dtype is None else dtype)


def _reduction(function: Callable[..., Symbolic]) -> Callable[..., Symbolic]:
    return lambda x, dim=None, keepdim=False: function(x, axis=dim, keepdims=keepdim)


def _extreme(name: str, x: Symbolic, dim: Values = None, keepdim: bool = False) -> Symbolic | Extreme:
    if dim is None:
        return getattr(np, name)(x)
    if not isinstance(dim, int):
        return getattr(np, f"{name}imum")(x, dim)
    return Extreme(*(getattr(np, prefix + name)(x, dim, keepdims=keepdim) for prefix in ("", "arg")))


def _spread(
    name: str,
    x: Symbolic,
    dim: Axes = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Symbolic:
    axis, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    return getattr(np, name)(x, axis, ddof=int(unbiased) if correction is None else correction, keepdims=keepdim)


def _clamp(x: Symbolic, min: Values = None, max: Values = None) -> Symbolic:
    return elementwise(elementary.between, x, -math.inf if min is None else min, math.inf if max is None else max)


def _flatten(x: Symbolic, start_dim: int = 0, end_dim: int = -1) -> Symbolic:
    x = np.atleast_1d(x)
    return x.reshape(*x.shape[:start_dim], -1, *x.shape[end_dim % x.ndim + 1 :])


def _squeeze(x: Symbolic, dim: Axes = None) -> Symbolic:
    dims = range(x.ndim) if dim is None else _sizes([dim])
    return np.squeeze(x, tuple(d for d in dims if x.shape[d] == 1))


def _expand(x: Symbolic, *size: Values) -> Symbolic:
    sizes = _sizes(size)
    return np.broadcast_to(x, [x.shape[k - len(sizes)] if n == -1 else n for k, n in enumerate(sizes)])


def _split(x: Symbolic, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Symbolic, ...]:
    size = split_size_or_sections
    return tuple(np.split(x, range(size, x.shape[dim], size) if isinstance(size, int) else np.cumsum(size)[:-1], dim))


def _cross(x: Symbolic, other: Symbolic, dim: int | None = None) -> Symbolic:
    return np.cross(x, other, axis=x.shape.index(3) if dim is None else dim)


def _norm(x: Symbolic, p: float | str | None = "fro", dim: Axes = None, keepdim: bool = False) -> Symbolic:
    if p == "nuc":
        return np.linalg.norm(x, "nuc", dim, keepdim)
    return linear_algebra.vector_norm(x, axis=dim, keepdims=keepdim, ord=2 if p in (None, "fro") else float(p))


def _gather(x: Symbolic, dim: int, index: Values) -> Symbolic:
    rows, picks = np.moveaxis(x, dim, -1), np.moveaxis(plain(index), dim, -1)
    result = np.empty(picks.shape, object)
    for at in np.ndindex(picks.shape):
        result[at] = rows[at[:-1]][picks[at]]
    return traced(np.moveaxis(result, -1, dim))


def _softmax(x: Symbolic, dim: int) -> Symbolic:
    grown = np.exp(x - stop_gradient(np.max(x, dim, keepdims=True)))
    return grown / np.sum(grown, dim, keepdims=True)


def _softplus(x: Symbolic, beta: float = 1.0, threshold: float = 20.0) -> Symbolic:
    return where(x * beta > threshold, x, np.log1p(np.exp(x * beta)) / beta)


def _ufunc(name: str) -> Callable[..., Symbolic]:
    ufunc = getattr(np, name)
    return (lambda x: ufunc(x)) if ufunc.nin == 1 else (lambda x, other: ufunc(x, other))


def _reflected(rule: Callable[..., object]) -> Callable[..., object]:
    return lambda x, other: rule(traced(other), x)


_SHORT_NAMES = {
    "abs": "absolute", "neg": "negative", "sub": "subtract", "mul": "multiply", "div": "divide",
    "true_divide": "divide",
    "pow": "power", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal",
    "ne": "not_equal", "matmul": "matmul", "mm": "matmul", "bmm": "matmul", "mv": "matmul", "dot": "matmul",
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}  # fmt: skip
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")

FUNCTIONS: dict[str, Callable[..., object]] = {
    **{name: _ufunc(name) for name in RULES.keys() - {"equal", "power", "invert", "rint", "cbrt"}},
    **{short: _ufunc(name) for short, name in _SHORT_NAMES.items()},
    **{f"__{name}__": getattr(operator, f"__{name}__") for name in (*_OPERATORS, "eq", "ne", "getitem")},
    **{f"__r{name}__": _reflected(getattr(operator, f"__{name}__")) for name in _OPERATORS},
    "__rdiv__": _reflected(operator.truediv),
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, 0)),
    "round": lambda x, *, decimals=0: np.round(x, decimals),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sinc": lambda x: np.sinc(x),
    "sigmoid": lambda x: elementwise(elementary.sigmoid, as_numbers(x)),
    "relu": lambda x, inplace=False: into(x if inplace else None, where(x <= 0, 0, x)),
    "softplus": _softplus,
    "softmax": _softmax,
    "lerp": lambda x, end, weight: x + weight * (end - x),
    **dict.fromkeys(("clamp", "clip"), _clamp),
    "clamp_min": lambda x, min: _clamp(x, min),
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "nan_to_num": lambda x, nan=0.0, posinf=None, neginf=None: np.nan_to_num(x, True, nan or 0.0, posinf, neginf),
    "where": lambda condition, x, other: where(condition, x, other),
    "masked_fill": lambda x, mask, value: where(mask, _as_type(value, x), x),
    **{
        name: _reduction(getattr(np, name))
        for name in ("sum", "prod", "mean", "amin", "amax", "argmin", "argmax", "all", "any")
    },
    **{name: functools.partial(_extreme, name) for name in ("min", "max")},
    **{name: functools.partial(_spread, name) for name in ("std", "var")},
    "cumsum": lambda x, dim: np.cumsum(x, dim),
    "cumprod": lambda x, dim: np.cumprod(x, dim),
    "stack": lambda tensors, dim=0: np.stack(list(map(traced, tensors)), dim),
    **dict.fromkeys(("cat", "concat", "concatenate"), lambda tensors, dim=0: np.concatenate(tensors, dim)),
    "hstack": lambda tensors: np.hstack(tensors),
    "vstack": lambda tensors: np.vstack(tensors),
    "unbind": lambda x, dim=0: tuple(np.moveaxis(x, dim, 0)),
    "split": _split,
    "chunk": lambda x, chunks, dim=0: _split(x, -(-x.shape[dim] // chunks), dim),
    "gather": _gather,
    **dict.fromkeys(("reshape", "view"), lambda x, *shape: np.reshape(x, _sizes(shape))),
    "flatten": _flatten,
    "unflatten": lambda x, dim, sizes: x.reshape(*x.shape[:dim], *sizes, *x.shape[dim % x.ndim + 1 :]),
    "squeeze": _squeeze,
    "unsqueeze": lambda x, dim: np.expand_dims(x, dim),
    "expand": _expand,
    "expand_as": lambda x, other: _expand(x, other.shape),
    **dict.fromkeys(("transpose", "swapaxes"), lambda x, dim0, dim1: np.swapaxes(x, dim0, dim1)),
    "permute": lambda x, *dims: np.transpose(x, _sizes(dims)),
    "movedim": lambda x, source, destination: np.moveaxis(x, source, destination),
    "t": lambda x: np.transpose(x),
    "flip": lambda x, dims: np.flip(x, dims),
    "roll": lambda x, shifts, dims=None: np.roll(x, shifts, dims),
    "diag": lambda x, diagonal=0: np.diag(x, diagonal),
    "diag_embed": lambda x: where(np.eye(x.shape[-1], dtype=bool), x[..., None], _like(x, 0)[..., None]),
    "diagonal": lambda x, offset=0, dim1=0, dim2=1: np.diagonal(x, offset, dim1, dim2),
    "tril": lambda x, diagonal=0: np.tril(x, diagonal),
    "triu": lambda x, diagonal=0: np.triu(x, diagonal),
    "trace": lambda x: np.trace(x),
    "outer": lambda x, vec2: np.outer(x, vec2),
    "einsum": lambda equation, *operands: np.einsum(equation, *_sizes(operands)),
    "cross": _cross,
    "norm": _norm,
    "normalize": lambda x, p=2.0, dim=1, eps=1e-12: x / _clamp(_norm(x, p, dim, True), eps),
    "linalg_cross": lambda x, other, *, dim=-1: _cross(x, other, dim),
    "linalg_vecdot": lambda x, y, *, dim=-1: np.sum(x * y, dim),
    "linalg_norm": lambda x, ord=None, dim=None, keepdim=False: np.linalg.norm(x, ord, dim, keepdim),
    "linalg_vector_norm": lambda x, ord=2, dim=None, keepdim=False: _norm(x, ord, dim, keepdim),
    "linalg_solve": lambda A, B: (
        linear_algebra.solve(A, B[..., None])[..., 0] if B.shape == A.shape[:-1] else linear_algebra.solve(A, B)
    ),
    "linalg_svd": lambda A, full_matrices=True: linear_algebra.svd(A),
    **{f"linalg_{name}": linear_algebra.FUNCTIONS[name] for name in ("inv", "det", "cholesky", "eigh", "eigvalsh")},
    "inverse": linear_algebra.FUNCTIONS["inv"],
    "det": linear_algebra.FUNCTIONS["det"],
    "detach": stop_gradient,
    "clone": lambda x: traced(x),
    "contiguous": lambda x: x,
    "dim": lambda x: x.ndim,
    "numel": lambda x: math.prod(x.shape),
    "to": _as_type,
    "type_as": lambda x, other: _as_type(x, other),
    **{
        name: functools.partial(lambda dtype, x: cast(x, dtype), dtype)
        for name, dtype in (("float", "f4"), ("double", "f8"), ("long", "i8"), ("int", "i4"), ("bool", "?"))
    },
    **dict.fromkeys(("tensor", "as_tensor"), lambda data, dtype=None, device=None: _as_type(data, dtype)),
    **dict.fromkeys(("zeros", "empty"), functools.partial(_new, 0.0)),
    "ones": functools.partial(_new, 1.0),
    "full": lambda size, fill_value, *, dtype=None, device=None: _as_type(NUMPY["full"](size, fill_value), dtype),
    "eye": lambda n, m=None, *, dtype=None, device=None: _as_type(np.eye(n, m), dtype),
    "full_like": _like,
    **dict.fromkeys(("zeros_like", "empty_like"), functools.partial(_like, fill_value=0)),
    "ones_like": functools.partial(_like, fill_value=1),
    **dict.fromkeys(("new_zeros", "new_empty"), lambda x, *size: _new(0.0, *size, dtype=x)),
    "new_ones": lambda x, *size: _new(1.0, *size, dtype=x),
    "new_tensor": lambda x, data: _as_type(data, x),
}  # fmt: skip
_ALIASES = {"axis": "dim", "keepdims": "keepdim", "input": "x", "exponent": "other"}


def call(name: str, args: Sequence[Values], kwargs: dict[str, Values]) -> Values:
    options = {_ALIASES.get(key, key): without_tensors(value) for key, value in kwargs.items()}
    for unset in ("out", "dtype", "_stacklevel"):  # torch's own Python wrappers pass their defaults on
        if unset == "_stacklevel" or options.get(unset) is None:
            options.pop(unset, None)
    if name not in FUNCTIONS:
        in_place = name in ("__setitem__", "__iadd__", "__isub__", "__imul__") or name.removesuffix("_") in FUNCTIONS
        if in_place:
            raise unsupported(f"torch's {name}", "build a new tensor, or fill one from x.new_zeros(shape)")
        raise unsupported(f"torch.{name.replace('linalg_', 'linalg.')}")
    values = [traced(without_tensors(x)) if is_tensor(x) else without_tensors(x) for x in args]
    values[:1] = [traced(x) if isinstance(x, np.ndarray) and not x.ndim else x for x in values[:1]]
    result = checked_call(f"torch.{name.replace('linalg_', 'linalg.')}", FUNCTIONS[name], values, options)
    return stop_gradient(result) if name == "tensor" else result
