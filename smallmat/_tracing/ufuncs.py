"""NumPy's ufuncs with their reductions, and the keywords `dtype` and `out`, which many functions share."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from .._core.records import Values
from .._graph.arrays import Symbolic, Traced, as_conditions, as_numbers, elementwise, is_boolean, plain, traced
from .._graph.nodes import Node, condition, lift, number, select
from . import elementary as e

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Axes: TypeAlias = int | tuple[int, ...] | None
Rule: TypeAlias = Callable[..., Node]


def _on(convert: Callable[[Node], Node], rule: Rule) -> Rule:
    return lambda *args: rule(*map(convert, args))


def _exclusive(a: Node, b: Node) -> Node:
    return (a & ~b) | (~a & b)


_NUMERIC: dict[str, Rule] = {
    **{
        name: getattr(e, name)
        for name in (
            "sqrt", "cbrt", "exp", "expm1", "log", "log1p", "logaddexp", "power", "hypot", "sin", "cos", "arctan2",
            "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "floor", "trunc", "rint", "fmod", "remainder",
            "floor_divide", "sign", "copysign",
        )
    },
    "subtract": operator.sub,
    "divide": operator.truediv,
    "negative": operator.neg,
    "positive": operator.pos,
    "conjugate": operator.pos,
    "fabs": operator.abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "float_power": e.power,
    "exp2": lambda x: e.power(number(2), x),
    "log2": e.logarithm(2),
    "log10": e.logarithm(10),
    "ceil": lambda x: -e.floor(-x),
    "tan": lambda x: e.sin(x) / e.cos(x),
    "arctan": lambda x: e.arctan2(x, 1),
    "arcsin": lambda x: e.arctan2(x, e.sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: e.arctan2(e.sqrt((1 - x) * (1 + x)), x),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "signbit": lambda x: e.copysign(1, x) < 0,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
}  # fmt: skip
_LOGICAL: dict[str, Rule] = {"and": operator.and_, "or": operator.or_, "xor": _exclusive}
RULES: dict[str, Rule] = {
    **{name: _on(number, rule) for name, rule in _NUMERIC.items()},
    **{f"logical_{name}": _on(condition, rule) for name, rule in _LOGICAL.items()},
    **{f"bitwise_{name}": rule for name, rule in _LOGICAL.items()},
    "logical_not": _on(condition, operator.invert),
    "invert": operator.invert,
    "add": operator.add,
    "multiply": operator.mul,
    "absolute": operator.abs,
    "minimum": e.minimum,
    "maximum": e.maximum,
    "fmin": lambda a, b: select((a < b) | (b != b), a, b),
    "fmax": lambda a, b: select((a > b) | (b != b), a, b),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}


def unsupported(
    name: str, instead: str = "use smallmat's functions, or the calls that the page on `fuse` lists"
) -> TypeError:
    return TypeError(f"{name} cannot be traced; {instead}")


def cast(x: Values, dtype: DTypeLike | None) -> Symbolic:
    """Whole numbers are held as floats. `object`, which is a traced array's own dtype, stands for the call's."""
    if dtype is None:
        return traced(x)
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return as_conditions(x)
    if dtype in (object, np.float64) or (dtype.kind in "iuf" and is_boolean(x)):
        return as_numbers(x)
    if dtype in (np.float32, np.float16):
        return elementwise(lambda item: e.narrowed(item, dtype), x)
    if dtype in (np.int32, np.int64):
        return elementwise(lambda item: e.trunc(item) + 0.0, x)
    raise unsupported(f"the dtype {dtype}", "use float, int or bool")


def into(out: Values, result: Symbolic) -> Symbolic:
    if out is None:
        return result
    if not isinstance(out, np.ndarray) or out.dtype != object:
        raise TypeError(
            "a traced value cannot be written into a float array; drop out=, and write `x = x + y` for `x += y`"
        )
    out[...] = result
    return out


def along(function: Callable[[Symbolic], Values], x: Values, axis: Axes, keepdims: bool = False) -> Symbolic:
    """`function` of each vector that the axes hold."""
    x = plain(traced(x))
    axes = tuple(range(x.ndim)) if axis is None else tuple(axis) if isinstance(axis, tuple | list) else (axis,)
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    result = np.empty(moved.shape[: x.ndim - len(axes)], object)
    for index in np.ndindex(result.shape):
        result[index] = function(traced(moved[(*index, ...)].ravel()))
    return traced(np.expand_dims(result, axes) if keepdims else result)


def _operands(ufunc: np.ufunc, x: Values, dtype: DTypeLike | None) -> Symbolic:
    """Reductions count booleans, or test numbers."""
    if ufunc.__name__.startswith("logical"):
        return as_conditions(x)
    return as_numbers(x) if dtype is None and ufunc in (np.add, np.multiply) else cast(x, dtype)


def reduce(
    ufunc: np.ufunc, x: Values, axis: Axes = 0, dtype: DTypeLike | None = None, keepdims: bool = False,
    initial: Values = None, where: Values = True,
) -> Symbolic:  # fmt: skip
    rule, x = RULES[ufunc.__name__], _operands(ufunc, x, dtype)
    start = ufunc.identity if initial is None or initial is np._NoValue else initial
    if start is not None:
        start = condition(start) if np.size(x) and is_boolean(x) else lift(start)
    if where is not True:
        if start is None or (ufunc.identity is None and ufunc not in (np.minimum, np.maximum, np.fmin, np.fmax)):
            raise unsupported(f"np.{ufunc.__name__}.reduce with where=", "give initial=, or mask with np.where")
        x = np.where(where, x, start if ufunc.identity is None else ufunc.identity)
        x = _operands(ufunc, x, dtype)

    def fold(vector: Symbolic) -> Node:
        if start is None and not len(vector):
            raise ValueError(f"np.{ufunc.__name__} cannot reduce an empty array")
        return functools.reduce(rule, list(vector) if start is None else [start, *vector])

    return along(fold, x, axis, keepdims)


def accumulate(ufunc: np.ufunc, x: Values, axis: int = 0, dtype: DTypeLike | None = None) -> Symbolic:
    running = np.frompyfunc(RULES[ufunc.__name__], 2, 1)
    return traced(running.accumulate(plain(_operands(ufunc, x, dtype)), axis))


def summed_from_zero(product: Values) -> Symbolic:
    """NumPy's products start their sums at 0, so they never give a negative zero."""
    return traced(product) if is_boolean(product) else elementwise(lambda item: 0.0 + item, product)


def _call(ufunc: np.ufunc, *inputs: Values, dtype: DTypeLike | None = None) -> Symbolic:
    if dtype is not None and np.dtype(dtype) not in (np.float64, object):
        raise unsupported(f"np.{ufunc.__name__} with dtype={np.dtype(dtype)}", "call astype on its arguments")
    operands = [cast(x, dtype) for x in inputs]
    if ufunc.__name__ == "vecdot":
        return reduce(np.add, np.multiply(*operands), -1, bool if all(map(is_boolean, operands)) else None)
    if ufunc.__name__ == "clip":  # which the method of a constant array calls
        return np.clip(*operands)
    if ufunc is np.matmul:
        return summed_from_zero(np.matmul(*map(plain, operands)))
    return elementwise(RULES[ufunc.__name__], *operands)


def _outer(ufunc: np.ufunc, a: Values, b: Values) -> Symbolic:
    return _call(ufunc, plain(a)[(..., *[None] * plain(b).ndim)], b)


_METHODS: dict[str, tuple[Callable[..., Symbolic], set[str]]] = {
    "__call__": (_call, {"dtype"}),
    "reduce": (reduce, {"axis", "dtype", "keepdims", "initial", "where"}),
    "accumulate": (accumulate, {"axis", "dtype"}),
    "outer": (_outer, set()),
}


def apply_ufunc(
    ufunc: np.ufunc, method: str, *inputs: Values, out: tuple[Values] = (None,), **options: Values
) -> Symbolic:
    name = f"np.{ufunc.__name__}" + (f".{method}" if method != "__call__" else "")
    if method not in _METHODS or not (ufunc.__name__ in RULES or name in ("np.matmul", "np.vecdot", "np.clip")):
        raise unsupported(name)
    function, keywords = _METHODS[method]
    mask = options.pop("where", True) if method == "__call__" and out[0] is not None else True
    for keyword in options.keys() - keywords:
        if keyword != "where" or options.pop(keyword) is not True:
            raise unsupported(f"{name} with {keyword}=", "use np.where" if keyword == "where" else "leave it out")
    result = function(ufunc, *inputs, **options)
    if isinstance(out[0], Traced) and is_boolean(out[0]) and not is_boolean(result):
        raise TypeError(f"{name} cannot write numbers into a boolean array; write `x = x + y` for `x += y`")
    return into(out[0], result if mask is True else np.where(mask, result, out[0]))
