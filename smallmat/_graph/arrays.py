"""Arrays of traced scalars. NumPy supplies slicing, stacking and `@`; this module supplies the ufuncs."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .graph import with_tangents
from .kinds import Kind
from .nodes import Node, build, condition, lift, number, select

Symbolic: TypeAlias = np.ndarray
"""What formulas compute with: an array of nodes. As in NumPy, one with no axes is really a scalar, here a `Node`."""


class Traced(np.ndarray):
    """An object array of nodes on which comparisons and ufuncs stay symbolic."""

    def __array_ufunc__(self, *args: Any, **kwargs: Any) -> Any:
        return apply_ufunc(*args, **kwargs)

    def __array_function__(self, *args: Any) -> Any:
        return apply_function(*args)


def plain(value: Any) -> np.ndarray:
    return np.asarray(value, dtype=object)


def traced(value: Any) -> Any:
    """A node, or an array of nodes, from any nesting of nodes and numbers."""
    return _wrap(_lift_all(plain(value)))


def is_traced(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(isinstance(item, Node) for item in value.flat)
    if isinstance(value, list | tuple):
        return any(map(is_traced, value))
    return isinstance(value, Node)


def is_boolean(value: object) -> bool:
    return all(lift(item).is_boolean for item in plain(value).flat)


def _lift_all(array: np.ndarray) -> np.ndarray:
    return np.fromiter(map(lift, array.flat), object, array.size).reshape(array.shape)


def _wrap(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(Traced) if value.ndim else value[()]
    if isinstance(value, list | tuple):
        return type(value)(map(_wrap, value))
    return value


def _unwrap(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    return plain(value) if isinstance(value, Traced | Node) else value


def elementwise(function: Callable[..., Node], *args: Any) -> Any:
    ufunc = np.frompyfunc(lambda *items: function(*map(lift, items)), len(args), 1)
    with np.errstate(all="ignore"):  # folding an infinite or NaN constant sets the processor's flags
        return _wrap(ufunc(*map(plain, args)))


def where(test: Any, a: Any, b: Any) -> Any:
    return elementwise(select, test, a, b)


def stop_gradient(value: Any) -> Any:
    return elementwise(functools.partial(build, Kind.STOP), value)


def with_derivative(
    x: Symbolic, results: Sequence[Symbolic], rule: Callable[..., Sequence[Symbolic]]
) -> list[Symbolic]:
    """`results`, which were found from `x`, with the derivative `rule(x, *results, dx)`: one change for each result."""
    shapes = [np.shape(result) for result in results]

    def flat(arrays: Sequence[Symbolic]) -> list[Node]:
        return [number(item) for array in arrays for item in plain(array).flat]

    def shaped(nodes: list[Node], shapes: Sequence[tuple[int, ...]]) -> list[Symbolic]:
        rest = iter(nodes)
        return [traced(np.fromiter(rest, object, math.prod(shape)).reshape(shape)) for shape in shapes]

    def on_nodes(*operands: list[Node]) -> list[Node]:
        return flat(rule(*shaped([node for nodes in operands for node in nodes], [x.shape, *shapes, x.shape])))

    return shaped(with_tangents(flat([x]), flat(results), on_nodes), shapes)


def norm(value: Any) -> Any:
    """The Euclidean norm of all elements, with derivative 0 at zero."""
    squared = sum(item * item for item in plain(value).flat)
    return select(squared == 0, 0.0, build(Kind.SQRT, squared))


_UFUNCS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "fabs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: select(x > 0, 1.0, select(x < 0, -1.0, select(x == 0, 0.0, math.nan))),
    **{kind: functools.partial(build, Kind(kind)) for kind in ("sqrt", "sin", "cos", "exp", "log")},
    "tan": lambda x: build(Kind.SIN, x) / build(Kind.COS, x),
    "arctan": lambda x: build(Kind.ATAN2, x, 1),
    "arctan2": functools.partial(build, Kind.ATAN2),
    "copysign": functools.partial(build, Kind.COPYSIGN),
    "arcsin": lambda x: build(Kind.ATAN2, x, build(Kind.SQRT, (1 - x) * (1 + x))),
    "arccos": lambda x: build(Kind.ATAN2, build(Kind.SQRT, (1 - x) * (1 + x)), x),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "minimum": lambda a, b: select((a < b) | (a != a), a, b),
    "maximum": lambda a, b: select((a > b) | (a != a), a, b),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "isnan": lambda x: x != x,
    "isfinite": lambda x: abs(x) < math.inf,
    **dict.fromkeys(("logical_and", "bitwise_and"), operator.and_),
    **dict.fromkeys(("logical_or", "bitwise_or"), operator.or_),
    **dict.fromkeys(("logical_not", "invert"), operator.invert),
}
_UFUNCS["clip"] = lambda x, low, high: _UFUNCS["minimum"](_UFUNCS["maximum"](x, low), high)


def _unsupported(name: str) -> TypeError:
    return TypeError(
        f"np.{name} cannot be traced; use smallmat's functions, arithmetic, indexing, np.stack, "
        "and ufuncs such as sqrt, sin, cos, exp, log, arctan2, minimum and maximum"
    )


def apply_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
    rule = _UFUNCS.get(ufunc.__name__)
    if ufunc is np.matmul:
        result = _wrap(np.matmul(*map(plain, inputs)))
    elif rule is not None and method == "__call__":
        result = elementwise(rule, *inputs)
    elif rule is not None and method == "reduce":
        reducer = np.frompyfunc(rule, 2, 1, identity=None)
        values = _lift_all(plain(inputs[0]))
        if ufunc in (np.logical_and, np.logical_or):
            values = plain(elementwise(condition, values))
        result = _wrap(reducer.reduce(values, axis=options.get("axis", 0), keepdims=options.get("keepdims", False)))
    else:
        raise _unsupported(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}")
    for option in ("where", "initial"):
        if options.get(option, True) is not True:
            raise _unsupported(f"{ufunc.__name__} with {option}=")
    if out is None:
        return result
    if not isinstance(out[0], Traced):
        raise TypeError("a traced value cannot be written into a float array; write `x = x + y` for `x += y`")
    out[0][...] = result
    return out[0]


def _linalg_norm(x: Any, axis: int | None = None) -> Any:
    if axis is None:
        return norm(x)
    rows = np.moveaxis(plain(x), axis, -1)
    return traced(plain([norm(row) for row in rows.reshape(-1, rows.shape[-1])]).reshape(rows.shape[:-1]))


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: where,
    np.linalg.norm: _linalg_norm,
    np.zeros_like: lambda x: traced(np.zeros(x.shape)),
    np.ones_like: lambda x: traced(np.ones(x.shape)),
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, -math.inf if low is None else low),
                                             math.inf if high is None else high),
    np.mean: lambda x, axis=None: x.sum(axis) / (x.size if axis is None else x.shape[axis]),
    **{getattr(np, name): operator.attrgetter(name)(Traced) for name in ("all", "any", "min", "max")},
}  # fmt: skip
# NumPy's own code for these only moves elements about, adds and multiplies.
_STRUCTURAL = (
    "stack", "vstack", "hstack", "column_stack", "concatenate", "append", "block", "reshape", "ravel", "transpose",
    "swapaxes", "moveaxis", "squeeze", "expand_dims", "broadcast_to", "flip", "roll", "copy", "diag", "diagonal",
    "trace", "dot", "outer", "cross", "sum", "prod", "shape", "ndim", "size",
)  # fmt: skip


def apply_function(function: Any, _types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function in _FUNCTIONS:
        return _FUNCTIONS[function](*args, **kwargs)
    if function.__name__ not in _STRUCTURAL:
        raise _unsupported(f"{function.__module__}.{function.__name__}".removeprefix("numpy."))
    return _wrap(function(*_unwrap(args), **kwargs))


def as_numbers(value: Any) -> Any:
    return elementwise(number, value)


Node.__array_ufunc__, Node.__array_function__ = Traced.__array_ufunc__, Traced.__array_function__
