"""NumPy's functions. Each takes NumPy's own parameters, or fewer, so that one it lacks is refused and not ignored."""

from __future__ import annotations

import functools
import inspect
import math
import operator
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._graph.arrays import Symbolic, Traced, as_numbers, elementwise, is_boolean, is_traced, plain, traced, where
from .._graph.matrices import stacked_product
from .._graph.nodes import Node, constant, lift, number
from .._graph.opcodes import Type
from .._graph.session import current
from .._graph.special import by_precision
from . import elementary, indexing, linear_algebra
from .ufuncs import (
    Axes,
    Operand,
    accumulate,
    along,
    cast,
    converted,
    into,
    narrow_dtype,
    on_floats,
    reduce,
    summed_from_zero,
    type_of,
    unsupported,
)

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_SINC = on_floats(elementary.sinc)


def _total(
    ufunc: np.ufunc, a: Operand, axis: Axes = None, dtype: DTypeLike | None = None, out: np.ndarray | None = None,
    keepdims: bool = False, initial: Operand | None = None, where: Operand = True,
) -> Symbolic:  # fmt: skip
    return into(out, reduce(ufunc, a, axis, dtype, keepdims, initial, where))


def _extreme(
    ufunc: np.ufunc, a: Operand, axis: Axes = None, out: np.ndarray | None = None, keepdims: bool = False,
    initial: Operand | None = None, where: Operand = True,
) -> Symbolic:  # fmt: skip
    return into(out, reduce(ufunc, a, axis, None, keepdims, initial, where))


def _running(
    ufunc: np.ufunc, a: Operand, axis: int | None = None, dtype: DTypeLike | None = None, out: np.ndarray | None = None
) -> Symbolic:
    return into(out, accumulate(ufunc, plain(a).ravel() if axis is None else a, axis or 0, dtype))


def _count(a: Operand, axis: Axes, keepdims: bool, mask: Operand) -> Symbolic:
    return reduce(np.add, np.ones(plain(a).shape), axis, None, keepdims, None, mask)


def _mean(
    a: Operand, axis: Axes = None, dtype: DTypeLike | None = None, out: np.ndarray | None = None,
    keepdims: bool = False, *, where: Operand = True,
) -> Symbolic:  # fmt: skip
    total = reduce(np.add, a, axis, dtype, keepdims, None, where)
    return into(out, cast(total / _count(a, axis, keepdims, where), dtype))


def _spread(
    exponent: float, a: Operand, axis: Axes = None, dtype: DTypeLike | None = None, out: np.ndarray | None = None,
    ddof: float = 0, keepdims: bool = False, *, where: Operand = True, correction: float = 0,
) -> Symbolic:  # fmt: skip
    if dtype is not None and np.dtype(dtype) != np.float64:
        raise unsupported(f"a variance with dtype={np.dtype(dtype)}", "call astype on the argument")
    squares = np.square(as_numbers(a) - _mean(a, axis, keepdims=True, where=where))
    freedom = np.maximum(_count(a, axis, keepdims, where) - (ddof or correction), 0)
    variance = reduce(np.add, squares, axis, None, keepdims, None, where) / freedom
    return into(out, variance if exponent == 1 else np.where(variance == 0, 0, variance**exponent))


def _position(
    beats: Callable[[Node, Node], Node],
    a: Operand,
    axis: int | None = None,
    out: np.ndarray | None = None,
    *,
    keepdims: bool = False,
) -> Symbolic:
    return into(out, along(lambda vector: indexing.best(beats, vector)[1], a, axis, keepdims))


def _sort(part: int, a: Operand, axis: int | None = -1) -> Symbolic:
    return indexing.sorted_with_positions(traced(plain(a).ravel() if axis is None else a), axis or 0)[part]


def _clip(
    a: Operand,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    out: np.ndarray | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
) -> Symbolic:
    a = traced(a)
    for limit, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        a = a if bound is None else limit(a, traced(bound))
    return into(out, a)


def _round(a: Operand, decimals: int = 0, out: np.ndarray | None = None) -> Symbolic:
    return into(out, elementwise(lambda x: elementary.rounded(number(x), decimals), a))


def _nan_to_num(
    x: Operand, copy: bool = True, nan: Operand = 0.0, posinf: Operand | None = None, neginf: Operand | None = None
) -> Symbolic:
    y, type = traced(x), type_of(x)
    if type.is_float:
        single, double = (float(np.finfo(name).max) for name in ("float32", "float64"))
        own = single if type is Type.FLOAT32 else double
        most = by_precision(single, double) if type is Type.REAL else constant(own, type)
        finite = where(y == -math.inf, -most if neginf is None else neginf, y)
        y = where(y != y, nan, where(y == math.inf, most if posinf is None else posinf, finite))
    return into(x if isinstance(x, Traced) and not copy else None, y)


def _isclose(a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False) -> Symbolic:
    a, b = as_numbers(a), as_numbers(b)
    return ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b) | (np.isnan(a) & np.isnan(b) & equal_nan)


def _where(condition: Operand, *arms: Operand) -> Symbolic:
    if len(arms) != 2:
        raise unsupported("np.where(mask), whose shape depends on the values,", "use np.where(mask, a, b)")
    items = [lift(item) for arm in arms for item in plain(arm).flat]
    is_whole = elementary.are_whole(*items)
    return cast(where(condition, *(cast(arm, int if is_whole else None) for arm in arms)), narrow_dtype(items))


def _filled(shape: int | Sequence[int], fill_value: Operand, dtype: DTypeLike | None = None) -> Symbolic:
    values = np.broadcast_to(plain(fill_value), shape)
    return converted(values, type_of(values)) if dtype is None else cast(values, dtype)


def _full_like(
    a: Operand, fill_value: Operand, dtype: DTypeLike | None = None, *, shape: Sequence[int] | None = None
) -> Symbolic:
    filled = _filled(plain(a).shape if shape is None else shape, fill_value, dtype)
    return converted(filled, type_of(a)) if dtype is None else filled


def _array(object: Operand, dtype: DTypeLike | None = None, *, copy: bool | None = True, ndmin: int = 0) -> Symbolic:
    array = plain(object)
    result = cast(array.reshape((1,) * (ndmin - array.ndim) + array.shape), dtype)
    if copy or not isinstance(object, Traced):
        return result
    own = type_of(object)
    if own is Type.REAL and dtype is not None and type_of(result).is_float and current.session is not None:
        current.session.has_seen_dtype = True  # Whether this makes a copy depends on the dtype.
        return object.reshape(result.shape) if np.dtype(dtype).name in (current.arrays.dtype, "object") else result
    return object.reshape(result.shape) if own is type_of(result) else result


def _contiguous(a: Operand, dtype: DTypeLike | None = None) -> Symbolic:
    return _array(a, dtype, copy=not plain(a).flags.c_contiguous, ndmin=1)


def _einsum(*operands: Operand, out: np.ndarray | None = None, optimize: object = False) -> Symbolic:
    """Whatever `optimize` says, the order is a cheap one."""
    if not isinstance(operands[0], str):
        raise unsupported("np.einsum with lists of axes", "give the subscripts as a string")
    if len(operands) == 2 and out is None and isinstance(operands[1], Traced):
        view = np.einsum(operands[0], plain(operands[1]))
        if isinstance(view, np.ndarray) and view.ndim and np.shares_memory(view, plain(operands[1])):
            return view.view(Traced)
    arrays = [plain(traced(x)) for x in operands[1:]]
    result = np.einsum(operands[0], *(plain(as_numbers(x)) for x in arrays), optimize=len(arrays) > 2 and "greedy")
    return into(out, cast(result, bool) if all(map(is_boolean, arrays)) else summed_from_zero(result))


def _dot(a: Operand, b: Operand, out: np.ndarray | None = None) -> Symbolic:
    a, b = plain(traced(a)), plain(traced(b))
    dot = stacked_product if b.ndim == 2 else np.dot
    return into(out, summed_from_zero(dot(a, b)) if a.ndim and b.ndim else traced(a * b))


def _trace(
    a: Operand,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: np.ndarray | None = None,
) -> Symbolic:
    return into(out, reduce(np.add, plain(a).diagonal(offset, axis1, axis2), -1, dtype))


def _diff(a: Operand, n: int = 1, axis: int = -1) -> Symbolic:
    a = np.moveaxis(traced(a), axis, 0)
    for _ in range(n):
        a = a[1:] != a[:-1] if is_boolean(a) else a[1:] - a[:-1]
    return np.moveaxis(a, 0, axis)


def _pad(
    array: Operand, pad_width: int | Sequence[int], mode: str = "constant", *, constant_values: Operand = 0
) -> Symbolic:
    if mode != "constant":
        raise unsupported(f"np.pad with mode={mode!r}", "use np.concatenate")
    padded = np.pad(plain(array), pad_width, constant_values=plain(constant_values))
    return converted(padded, type_of(array))


def _polyval(p: Operand, x: Operand) -> Symbolic:
    x = as_numbers(x)
    return functools.reduce(lambda total, coefficient: total * x + coefficient, as_numbers(p), 0 * x)


def _average(a: Operand, axis: Axes = None, weights: Operand | None = None, *, keepdims: bool = False) -> Symbolic:
    if weights is None:
        return _mean(a, axis, keepdims=keepdims)
    a, weights = as_numbers(a), as_numbers(weights)
    if weights.shape != a.shape:
        if not isinstance(axis, int) or weights.shape != (a.shape[axis],):
            raise ValueError("np.average takes weights of the array's shape, or along the one axis that is given")
        weights = np.moveaxis(np.broadcast_to(weights, np.moveaxis(a, axis, -1).shape), -1, axis)
    return np.sum(a * weights, axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)


def _matrix_power(a: Operand, n: int) -> object:
    """NumPy's own code cannot invert a traced matrix."""
    base = linear_algebra.FUNCTIONS["inv"](a) if n < 0 else a
    return _structural("linalg.matrix_power", np.linalg.matrix_power, (base, abs(n)), {})


FUNCTIONS: dict[str, Callable[..., object]] = {
    **{name: functools.partial(_total, ufunc) for name, ufunc in (("sum", np.add), ("prod", np.multiply))},
    **{name: functools.partial(_running, ufunc) for name, ufunc in (("cumsum", np.add), ("cumprod", np.multiply))},
    **dict.fromkeys(("min", "amin"), functools.partial(_extreme, np.minimum)),
    **dict.fromkeys(("max", "amax"), functools.partial(_extreme, np.maximum)),
    "all": functools.partial(_extreme, np.logical_and),
    "any": functools.partial(_extreme, np.logical_or),
    "argmin": functools.partial(_position, operator.lt),
    "argmax": functools.partial(_position, operator.gt),
    "count_nonzero": lambda a, axis=None, *, keepdims=False: reduce(np.add, cast(a, bool), axis, None, keepdims),
    "mean": _mean,
    "average": _average,
    "var": functools.partial(_spread, 1),
    "std": functools.partial(_spread, 0.5),
    "sort": functools.partial(_sort, 0),
    "argsort": functools.partial(_sort, 1),
    "diff": _diff,
    "clip": _clip,
    **dict.fromkeys(("round", "around"), _round),
    "sinc": lambda x: elementwise(_SINC, x),
    "polyval": _polyval,
    "nan_to_num": _nan_to_num,
    "isclose": _isclose,
    "where": _where,
    "take": lambda a, indices, axis=None, out=None: into(out, indexing.take(a, indices, axis)),
    "astype": lambda x, dtype, *, copy=True: _array(x, dtype, copy=copy),
    "array": _array,
    **dict.fromkeys(("asarray", "asanyarray"), lambda a, dtype=None: _array(a, dtype, copy=None)),
    "ascontiguousarray": _contiguous,
    "full": _filled,
    "full_like": _full_like,
    **dict.fromkeys(("zeros", "empty"), lambda shape, dtype=None: _filled(shape, 0.0, dtype)),
    "zeros_like": lambda a, dtype=None, *, shape=None: _full_like(a, 0, dtype, shape=shape),
    "empty_like": lambda a, dtype=None, *, shape=None: _full_like(a, 0, dtype, shape=shape),
    "ones": lambda shape, dtype=None, order="C": _filled(shape, 1.0, dtype),
    "ones_like": lambda a, dtype=None, *, shape=None: _full_like(a, 1, dtype, shape=shape),
    "eye": lambda N, M=None, k=0, dtype=None, order="C": _filled((N, N if M is None else M), np.eye(N, M, k), dtype),
    "pad": _pad,
    "insert": lambda arr, obj, values, axis=None: converted(
        np.insert(plain(arr), obj, plain(values), axis), type_of(arr)
    ),
    "isscalar": lambda element: isinstance(element, Node),
    "einsum": _einsum,
    "dot": _dot,
    "outer": lambda a, b, out=None: into(out, traced(plain(a).reshape(-1, 1)) * plain(b).ravel()),
    "trace": _trace,
    "linalg.matrix_power": _matrix_power,
    **{f"linalg.{name}": function for name, function in linear_algebra.FUNCTIONS.items()},
}  # fmt: skip

# NumPy's own code for these only moves elements about, adds and multiplies. Each has this many leading arrays.
JOINING = ("stack", "vstack", "hstack", "dstack", "column_stack", "concatenate", "block", "linalg.multi_dot")
STRUCTURAL = {
    **dict.fromkeys(JOINING, 1),
    **dict.fromkeys(
        (
            "reshape", "ravel", "transpose", "matrix_transpose", "swapaxes", "moveaxis", "squeeze", "expand_dims",
            "atleast_1d", "atleast_2d", "broadcast_to", "flip", "roll", "tile", "repeat", "delete", "split", "copy",
            "diag", "diagonal", "tril", "triu", "shape", "ndim", "size", "real", "fliplr", "flipud", "rot90",
            "diagflat", "array_split", "hsplit", "vsplit", "linalg.matrix_power",
        ),
        1,
    ),
    **dict.fromkeys(("append", "cross", "linalg.cross", "inner", "kron", "tensordot", "vdot", "convolve"), 2),
}  # fmt: skip


def _unwrapped(value: object) -> object:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_unwrapped, value))
    return plain(value) if isinstance(value, Traced | Node) else value


def _wrapped(value: object, boolean: bool) -> object:
    """Views stay views. What NumPy has filled in, such as the zeros of `diag`, takes the type of the rest."""
    if isinstance(value, list | tuple):
        return value.__class__(_wrapped(item, boolean) for item in value)
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype != object:
        return traced(value)
    type = Type.BOOL if boolean else type_of(value)
    if value.ndim and all(isinstance(item, Node) and item.type is type for item in value.flat):
        return value.view(Traced)
    return converted(value, type)


def _all_boolean(value: object) -> bool:
    return all(map(_all_boolean, value)) if isinstance(value, list | tuple) else is_boolean(value)


def _structural(
    name: str, function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> object:
    """Run NumPy's own code on plain arrays of nodes."""
    options = {key: _unwrapped(value) for key, value in kwargs.items() if key not in ("out", "dtype")}
    out, given = kwargs.get("out"), kwargs.get("dtype")
    dtype = None if given is None else np.dtype(typing.cast("DTypeLike", given))
    if name in ("stack", "concatenate") and len(args) == 3:
        *args, out = args
    arrays = [*args[: STRUCTURAL[name]], *(value for value in options.values() if is_traced(value))]
    if dtype is not None and dtype.kind not in "fO":
        raise unsupported(f"np.{name} with dtype={dtype}", "call astype on the result")
    args = [x if name in JOINING or k >= STRUCTURAL[name] else plain(x) for k, x in enumerate(args)]
    result = typing.cast(Symbolic, _wrapped(function(*map(_unwrapped, args), **options), _all_boolean(arrays)))
    return into(typing.cast("np.ndarray | None", out), result if dtype is None else cast(result, dtype))


def checked_call(
    name: str, rule: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> object:
    """Call the rule. If it lacks a parameter that the user gave, the error names that parameter."""
    try:
        return rule(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        known = inspect.signature(rule).parameters
        extra = " and ".join(f"{keyword}=" for keyword in kwargs if keyword not in known) or "these arguments"
        raise unsupported(f"{name} with {extra}", f"it takes only {', '.join(known)}") from None


def apply_function(function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    name = f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}".removeprefix("numpy.")
    if name in FUNCTIONS:
        return checked_call(f"np.{name}", FUNCTIONS[name], args, kwargs)
    if name not in STRUCTURAL:
        raise unsupported(f"np.{name}")
    return _structural(name, function, args, kwargs)
