"""NumPy's functions. Each takes NumPy's own parameters, or fewer, so that one it lacks is refused and not ignored."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._core.records import Values
from .._graph.arrays import Symbolic, Traced, as_numbers, elementwise, is_boolean, is_traced, plain, traced, where
from .._graph.nodes import Node, number
from .._graph.special import by_precision
from . import elementary, indexing, linear_algebra
from .ufuncs import Axes, accumulate, along, cast, into, reduce, summed_from_zero, unsupported

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def _total(
    ufunc: np.ufunc, a: Values, axis: Axes = None, dtype: DTypeLike | None = None, out: Values = None,
    keepdims: bool = False, initial: Values = None, where: Values = True,
) -> Symbolic:  # fmt: skip
    return into(out, reduce(ufunc, a, axis, dtype, keepdims, initial, where))


def _extreme(
    ufunc: np.ufunc, a: Values, axis: Axes = None, out: Values = None, keepdims: bool = False, initial: Values = None,
    where: Values = True,
) -> Symbolic:  # fmt: skip
    return into(out, reduce(ufunc, a, axis, None, keepdims, initial, where))


def _running(
    ufunc: np.ufunc, a: Values, axis: int | None = None, dtype: DTypeLike | None = None, out: Values = None
) -> Symbolic:
    return into(out, accumulate(ufunc, plain(a).ravel() if axis is None else a, axis or 0, dtype))


def _count(a: Values, axis: Axes, keepdims: bool, mask: Values) -> Symbolic:
    return reduce(np.add, np.ones(plain(a).shape), axis, None, keepdims, None, mask)


def _mean(
    a: Values, axis: Axes = None, dtype: DTypeLike | None = None, out: Values = None, keepdims: bool = False, *,
    where: Values = True,
) -> Symbolic:  # fmt: skip
    return into(
        out, cast(reduce(np.add, a, axis, dtype, keepdims, None, where) / _count(a, axis, keepdims, where), dtype)
    )


def _spread(
    exponent: float, a: Values, axis: Axes = None, dtype: DTypeLike | None = None, out: Values = None, ddof: float = 0,
    keepdims: bool = False, *, where: Values = True, correction: float = 0,
) -> Symbolic:  # fmt: skip
    if dtype is not None and np.dtype(dtype) != np.float64:
        raise unsupported(f"a variance with dtype={np.dtype(dtype)}", "call astype on the argument")
    squares = np.square(as_numbers(a) - _mean(a, axis, keepdims=True, where=where))
    freedom = np.maximum(_count(a, axis, keepdims, where) - (ddof or correction), 0)
    variance = reduce(np.add, squares, axis, None, keepdims, None, where) / freedom
    return into(out, variance if exponent == 1 else np.where(variance == 0, 0, variance**exponent))


def _position(
    beats: np.ufunc, a: Values, axis: int | None = None, out: Values = None, *, keepdims: bool = False
) -> Symbolic:
    def first_best(vector: Symbolic) -> Symbolic:
        best, position = vector[0], traced(0)
        for k, item in enumerate(vector[1:], 1):
            better = (beats(item, best) | (item != item)) & (best == best)
            best, position = where(better, item, best), where(better, k, position)
        return position

    return into(out, along(first_best, a, axis, keepdims))


def _sort(a: Values, axis: int | None = -1) -> Symbolic:
    """Odd-even transposition, with NaN last."""
    result = traced(plain(a).ravel() if axis is None else a)
    rows = np.moveaxis(plain(result), axis or 0, 0)
    for k in (k for sweep in range(len(rows)) for k in range(sweep % 2, len(rows) - 1, 2)):
        low, high = traced(rows[k]), traced(rows[k + 1])
        swap = (low > high) | (low != low)
        rows[k], rows[k + 1] = where(swap, high, low), where(swap, low, high)
    return result


def _clip(
    a: Values, a_min: Values = None, a_max: Values = None, out: Values = None, *, min: Values = None, max: Values = None
) -> Symbolic:
    a = traced(a)
    for limit, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        a = a if bound is None else limit(a, bound)
    return into(out, a)


def _round(a: Values, decimals: int = 0, out: Values = None) -> Symbolic:
    return into(out, elementwise(lambda x: elementary.rounded(number(x), decimals), a))


def _nan_to_num(
    x: Values, copy: bool = True, nan: Values = 0.0, posinf: Values = None, neginf: Values = None
) -> Symbolic:
    most, y = by_precision(float(np.finfo(np.float32).max), float(np.finfo(np.float64).max)), traced(x)
    if not is_boolean(y):
        finite = where(y == -math.inf, -most if neginf is None else neginf, y)
        y = where(y != y, nan, where(y == math.inf, most if posinf is None else posinf, finite))
    return into(x if isinstance(x, Traced) and not copy else None, y)


def _isclose(a: Values, b: Values, rtol: Values = 1e-5, atol: Values = 1e-8, equal_nan: bool = False) -> Symbolic:
    a, b = as_numbers(a), as_numbers(b)
    return ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b) | (np.isnan(a) & np.isnan(b) & equal_nan)


def _where(condition: Values, *arms: Values) -> Symbolic:
    if len(arms) != 2:
        raise unsupported("np.where(mask), whose shape depends on the values,", "use np.where(mask, a, b)")
    return where(condition, *map(traced, arms))


def _filled(shape: int | Sequence[int], fill_value: Values, dtype: DTypeLike | None = None) -> Symbolic:
    if dtype is not None and np.dtype(dtype).kind in "iu":
        raise unsupported("a new array of integers", "make one of floats")
    return cast(np.broadcast_to(plain(fill_value), shape), dtype)


def _full_like(
    a: Values, fill_value: Values, dtype: DTypeLike | None = None, *, shape: Sequence[int] | None = None
) -> Symbolic:
    own = bool if is_boolean(a) else float
    return _filled(plain(a).shape if shape is None else shape, fill_value, own if dtype is None else dtype)


def _constant_like(
    value: int, a: Values, dtype: DTypeLike | None = None, *, shape: Sequence[int] | None = None
) -> Symbolic:
    return _full_like(a, value, dtype, shape=shape)


def _array(object: Values, dtype: DTypeLike | None = None, *, copy: bool | None = True, ndmin: int = 0) -> Symbolic:
    if (
        not copy
        and not ndmin
        and isinstance(object, Traced)
        and (dtype is None or (dtype is float and not is_boolean(object)))
    ):
        return object
    array = plain(object)
    return cast(array.reshape((1,) * (ndmin - array.ndim) + array.shape), dtype)


def _einsum(*operands: Values, out: Values = None, optimize: object = False) -> Symbolic:
    """Whatever `optimize` says, the order is a cheap one."""
    if not isinstance(operands[0], str):
        raise unsupported("np.einsum with lists of axes", "give the subscripts as a string")
    arrays = [plain(traced(x)) for x in operands[1:]]
    result = np.einsum(operands[0], *(plain(as_numbers(x)) for x in arrays), optimize=len(arrays) > 2 and "greedy")
    return into(out, cast(result, bool) if all(map(is_boolean, arrays)) else summed_from_zero(result))


def _dot(a: Values, b: Values, out: Values = None) -> Symbolic:
    a, b = plain(traced(a)), plain(traced(b))
    return into(out, summed_from_zero(np.dot(a, b)) if a.ndim and b.ndim else traced(a * b))


def _trace(
    a: Values, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None, out: Values = None
) -> Symbolic:
    return into(out, reduce(np.add, plain(a).diagonal(offset, axis1, axis2), -1, dtype))


def _diff(a: Values, n: int = 1, axis: int = -1) -> Symbolic:
    a = np.moveaxis(traced(a), axis, 0)
    for _ in range(n):
        a = a[1:] != a[:-1] if is_boolean(a) else a[1:] - a[:-1]
    return np.moveaxis(a, 0, axis)


def _pad(array: Values, pad_width: Values, mode: str = "constant", *, constant_values: Values = 0) -> Symbolic:
    if mode != "constant":
        raise unsupported(f"np.pad with mode={mode!r}", "use np.concatenate")
    padded = np.pad(plain(array), pad_width, constant_values=plain(constant_values))
    return cast(padded, bool if is_boolean(array) else float)


def _polyval(p: Values, x: Values) -> Symbolic:
    x = as_numbers(x)
    return functools.reduce(lambda total, coefficient: total * x + coefficient, as_numbers(p), 0.0 * x)


def _average(a: Values, axis: Axes = None, weights: Values = None, *, keepdims: bool = False) -> Symbolic:
    if weights is None:
        return _mean(a, axis, keepdims=keepdims)
    a, weights = as_numbers(a), as_numbers(weights)
    if weights.shape != a.shape:
        if not isinstance(axis, int) or weights.shape != (a.shape[axis],):
            raise ValueError("np.average takes weights of the array's shape, or along the one axis that is given")
        weights = np.moveaxis(np.broadcast_to(weights, np.moveaxis(a, axis, -1).shape), -1, axis)
    return np.sum(a * weights, axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)


FUNCTIONS: dict[str, Callable[..., object]] = {
    **{name: functools.partial(_total, ufunc) for name, ufunc in (("sum", np.add), ("prod", np.multiply))},
    **{name: functools.partial(_running, ufunc) for name, ufunc in (("cumsum", np.add), ("cumprod", np.multiply))},
    **dict.fromkeys(("min", "amin"), functools.partial(_extreme, np.minimum)),
    **dict.fromkeys(("max", "amax"), functools.partial(_extreme, np.maximum)),
    "all": functools.partial(_extreme, np.logical_and),
    "any": functools.partial(_extreme, np.logical_or),
    "argmin": functools.partial(_position, np.less),
    "argmax": functools.partial(_position, np.greater),
    "count_nonzero": lambda a, axis=None, *, keepdims=False: reduce(np.add, cast(a, bool), axis, None, keepdims),
    "mean": _mean,
    "average": _average,
    "var": functools.partial(_spread, 1),
    "std": functools.partial(_spread, 0.5),
    "sort": _sort,
    "diff": _diff,
    "clip": _clip,
    **dict.fromkeys(("round", "around"), _round),
    "sinc": lambda x: elementwise(elementary.sinc, as_numbers(x)),
    "polyval": _polyval,
    "nan_to_num": _nan_to_num,
    "isclose": _isclose,
    "where": _where,
    "take": lambda a, indices, axis=None, out=None: into(out, indexing.take(a, indices, axis)),
    "astype": lambda x, dtype, *, copy=True: _array(x, dtype, copy=copy),
    "array": _array,
    **dict.fromkeys(("asarray", "asanyarray", "ascontiguousarray"), lambda a, dtype=None: _array(a, dtype, copy=None)),
    "full": _filled,
    "full_like": _full_like,
    **dict.fromkeys(("zeros", "empty"), lambda shape, dtype=None: _filled(shape, 0, dtype)),
    **dict.fromkeys(("zeros_like", "empty_like"), functools.partial(_constant_like, 0)),
    "ones": lambda shape, dtype=None, order="C": _filled(shape, 1, dtype),
    "ones_like": functools.partial(_constant_like, 1),
    "eye": lambda N, M=None, k=0, dtype=None, order="C": _filled((N, N if M is None else M), np.eye(N, M, k), dtype),
    "pad": _pad,
    "insert": lambda arr, obj, values, axis=None: cast(
        np.insert(plain(arr), obj, plain(values), axis), bool if is_boolean(arr) else float
    ),
    "isscalar": lambda element: isinstance(element, Node),
    "einsum": _einsum,
    "dot": _dot,
    "outer": lambda a, b, out=None: into(out, traced(plain(a).reshape(-1, 1)) * plain(b).ravel()),
    "trace": _trace,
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


def _unwrapped(value: Values) -> Values:
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrapped, value))
    return plain(value) if isinstance(value, Traced | Node) else value


def _wrapped(value: Values, boolean: bool) -> Values:
    """Views stay views. What NumPy has filled in, such as the zeros of `diag`, takes the type of the rest."""
    if isinstance(value, list | tuple):
        return type(value)(_wrapped(item, boolean) for item in value)
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype != object:
        return traced(value)
    if value.ndim and all(isinstance(item, Node) and item.is_boolean == boolean for item in value.flat):
        return value.view(Traced)
    return cast(value, bool if boolean else float)


def _all_boolean(value: Values) -> bool:
    return all(map(_all_boolean, value)) if isinstance(value, list | tuple) else is_boolean(value)


def _structural(
    name: str, function: Callable[..., Values], args: Sequence[Values], kwargs: dict[str, Values]
) -> Values:
    options = {key: _unwrapped(value) for key, value in kwargs.items() if key not in ("out", "dtype")}
    out, dtype = kwargs.get("out"), kwargs.get("dtype")
    if name in ("stack", "concatenate") and len(args) == 3:
        *args, out = args
    arrays = [*args[: STRUCTURAL[name]], *(value for value in options.values() if is_traced(value))]
    if dtype is not None and np.dtype(dtype).kind not in "fO":
        raise unsupported(f"np.{name} with dtype={np.dtype(dtype)}", "call astype on the result")
    args = [x if name in JOINING or k >= STRUCTURAL[name] else plain(x) for k, x in enumerate(args)]
    result = _wrapped(function(*_unwrapped(args), **options), _all_boolean(arrays))
    return into(out, result if dtype is None else cast(result, dtype))


def checked_call(name: str, rule: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> Values:
    """A parameter that the rule lacks is the user's to hear of, by name."""
    try:
        return rule(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        known = inspect.signature(rule).parameters
        extra = " and ".join(f"{keyword}=" for keyword in kwargs if keyword not in known) or "these arguments"
        raise unsupported(f"{name} with {extra}", f"it takes only {', '.join(known)}") from None


def _matrix_power(a: Values, n: int) -> Symbolic:
    """NumPy's own code cannot invert a traced matrix."""
    base = linear_algebra.FUNCTIONS["inv"](a) if n < 0 else a
    return _structural("linalg.matrix_power", np.linalg.matrix_power, (base, abs(n)), {})


def name_of(function: Callable[..., object]) -> str:
    """As it is spelt after `np.`."""
    return f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}".removeprefix("numpy.")


def apply_function(function: Callable[..., Values], args: Sequence[Values], kwargs: dict[str, Values]) -> Values:
    name = name_of(function)
    if name in FUNCTIONS:
        return checked_call(f"np.{name}", FUNCTIONS[name], args, kwargs)
    if name not in STRUCTURAL:
        raise unsupported(f"np.{name}")
    if name == "linalg.matrix_power":
        return _matrix_power(*args, **kwargs)
    return _structural(name, function, args, kwargs)
