"""NumPy's ufuncs with their reductions, and the keywords `dtype` and `out`, which many functions share."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from .._graph import nodes
from .._graph.arrays import Symbolic, Traced, as_conditions, elementwise, is_boolean, plain, traced
from .._graph.matrices import stacked_product
from .._graph.nodes import Node, apply, common_type, condition, constant, lift, number, select
from .._graph.opcodes import Opcode, Type
from .._graph.routines import Routine, trace
from .._graph.session import Untraceable, current
from . import elementary as e

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Operand: TypeAlias = "np.ndarray | Node | float | Sequence[Operand]"
"""What NumPy takes for an array: any nesting of nodes and numbers."""
Axes: TypeAlias = int | Sequence[int] | None
Rule: TypeAlias = Callable[..., Node]
_WEAK = Opcode.CONST, Type.REAL


def _on(convert: Callable[[Node], Node], rule: Rule) -> Rule:
    return lambda *args: rule(*map(convert, args))


def on_floats(rule: Rule) -> Rule:
    """The rule with its series and its limits chosen for the type of its arguments, which may not be the call's."""

    @functools.cache
    def routine(count: int) -> Routine:
        return trace("", rule, [()] * count)

    def typed(*args: Node) -> Node:
        if common_type(args) in (Type.FLOAT32, Type.FLOAT64):
            return lift(routine(len(args)).inline(*args)[0])
        return rule(*(nodes.cast(x, Type.REAL) for x in args))

    return typed


def _exclusive(a: Node, b: Node) -> Node:
    return apply(Opcode.BIT_XOR, a, b) if Type.INT64 in (a.type, b.type) else (a & ~b) | (~a & b)


def _shift(opcode: Opcode, a: Node, b: Node) -> Node:
    if not e.are_whole(a, b):
        raise TypeError("<< and >> take whole numbers; call astype(int) first")
    return apply(opcode, a, b)


_NUMERIC: dict[str, Rule] = {
    **{
        name: getattr(e, name)
        for name in (
            "sqrt", "exp", "log", "power", "sin", "cos", "arctan2", "floor", "trunc", "fmod", "remainder",
            "floor_divide", "sign", "copysign",
        )
    },
    **{
        name: on_floats(getattr(e, name))
        for name in (
            "cbrt", "expm1", "log1p", "logaddexp", "hypot", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh",
            "rint",
        )
    },
    "subtract": operator.sub,
    "divide": operator.truediv,
    "negative": operator.neg,
    "positive": operator.pos,
    "conjugate": operator.pos,
    "fabs": operator.abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: e.truncated_quotient(lift(1), x) if x.type is Type.INT64 else 1 / x,
    "float_power": lambda x, y: e.power(nodes.cast(x, Type.FLOAT64), y),
    "exp2": lambda x: e.power(number(2.0), x),
    "log2": on_floats(e.logarithm(2)),
    "log10": on_floats(e.logarithm(10)),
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
    "left_shift": functools.partial(_shift, Opcode.SHIFT_LEFT),
    "right_shift": functools.partial(_shift, Opcode.SHIFT_RIGHT),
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
) -> Untraceable:
    return Untraceable(f"{name} cannot be traced; {instead}")


def type_of(x: Operand) -> Type:
    """The type of an array, in which constants are floats unless they are all integers or conditions."""
    items = list(map(lift, plain(x).flat))
    if items and all(item.is_boolean for item in items):
        return Type.BOOL
    return Type.INT64 if e.are_whole(*items) else common_type([*items, constant(0.5, Type.REAL)])


def converted(x: Operand, type: Type) -> Symbolic:
    """Unlike a plain cast, this also makes a float of the integer that is put in an array of floats."""

    def convert(node: Node) -> Node:
        is_weak_integer = type.is_float and node.opcode is Opcode.CONST and isinstance(node.detail, int)
        return constant(float(node.value), type) if is_weak_integer else nodes.cast(node, type)

    return elementwise(convert, x)


def narrow_dtype(x: Operand) -> str | None:
    """NumPy's dtype of traced values, if it is one that no node has, such as int32. Python's numbers do not count."""
    if current.session is None or not current.session.narrow:
        return None
    items = [item for item in map(lift, plain(x).flat) if (item.opcode, item.type) != _WEAK]
    found = {current.session.narrow.get(item.serial) for item in items if not item.is_boolean}
    return found.pop() if len(found) == 1 else None


def _widened(node: Node) -> Node:
    """The same value in a node that is not known to be narrow. The next rewrite folds the product away."""
    return Node(Opcode.MUL, (node, constant(1, node.type))) if narrow_dtype(node) else node


def cast(x: Operand, dtype: DTypeLike | None) -> Symbolic:
    """A traced array's own dtype is marked with its type, since that may be whichever float the call has."""
    if dtype is None:
        return traced(x)
    dtype = np.dtype(dtype)
    marked = dict(dtype.metadata or ()).get("traced")
    if marked == "real" or dtype.kind == "O":
        return converted(x, Type.REAL)
    if dtype.name in ("bool", "int64", "float32", "float64"):
        return elementwise(_widened, converted(x, Type(dtype.name)))
    if dtype.kind in "iu" and dtype != np.int32 and is_boolean(x):
        return converted(x, Type.INT64)
    if dtype.name not in ("float16", "int32"):
        raise unsupported(f"the dtype {dtype}", "use float, int or bool")

    def narrowed(node: Node) -> Node:
        node = e.wrapped(node, 32, True) if dtype.kind == "i" else e.narrowed(nodes.cast(node, Type.FLOAT32), "float16")
        if current.session is not None:
            node = node if node.args else Node(node.opcode, (), node.detail, node.type)  # Constants are shared.
            current.session.narrow[node.serial] = dtype.name
        return node

    return elementwise(narrowed, x)


def into(out: np.ndarray | None, result: Symbolic) -> Symbolic:
    if out is None:
        return result
    if not isinstance(out, np.ndarray) or out.dtype != object:
        raise Untraceable(
            "a traced value cannot be written into a float array; drop out=, and write `x = x + y` for `x += y`"
        )
    out[...] = result
    return out


def axes_of(axis: Axes, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else tuple(axis) if isinstance(axis, Sequence) else (axis,)


def along(function: Callable[[Symbolic], object], x: Operand, axis: Axes, keepdims: bool = False) -> Symbolic:
    """`function` of each vector that the axes hold."""
    x = plain(traced(x))
    axes = axes_of(axis, x.ndim)
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    result = np.empty(moved.shape[: x.ndim - len(axes)], object)
    for index in np.ndindex(result.shape):
        result[index] = function(traced(moved[(*index, ...)].ravel()))
    return traced(np.expand_dims(result, axes) if keepdims else result)


def _operands(ufunc: np.ufunc, x: Operand, dtype: DTypeLike | None) -> Symbolic:
    """Reductions count booleans, or test numbers."""
    if ufunc.__name__.startswith("logical"):
        return as_conditions(x)
    counts = dtype is None and ufunc in (np.add, np.multiply) and np.size(plain(x)) and not type_of(x).is_float
    return cast(x, int if counts else dtype)


def reduce(
    ufunc: np.ufunc, x: Operand, axis: Axes = 0, dtype: DTypeLike | None = None, keepdims: bool = False,
    initial: Operand | None = None, where: Operand = True,
) -> Symbolic:  # fmt: skip
    rule, x = RULES[ufunc.__name__], _operands(ufunc, x, dtype)
    start = ufunc.identity if initial is None or initial is np._NoValue else initial
    if start is not None:
        start = condition(start) if np.size(x) and is_boolean(x) else lift(start)
    if where is not True:
        if start is None or (ufunc.identity is None and ufunc not in (np.minimum, np.maximum, np.fmin, np.fmax)):
            raise unsupported(f"np.{ufunc.__name__}.reduce with where=", "give initial=, or mask with np.where")
        x = np.where(traced(where), x, traced(start if ufunc.identity is None else ufunc.identity))
        x = _operands(ufunc, x, dtype)

    def fold(vector: Symbolic) -> Node:
        if start is None and not len(vector):
            raise ValueError(f"np.{ufunc.__name__} cannot reduce an empty array")
        return functools.reduce(rule, list(vector) if start is None else [start, *vector])

    return along(fold, x, axis, keepdims)


def accumulate(ufunc: np.ufunc, x: Operand, axis: int = 0, dtype: DTypeLike | None = None) -> Symbolic:
    running = np.frompyfunc(RULES[ufunc.__name__], 2, 1)
    return traced(running.accumulate(plain(_operands(ufunc, x, dtype)), axis))


def summed_from_zero(product: Operand) -> Symbolic:
    """NumPy's products start their sums at 0, so they never give a negative zero."""
    return traced(product) if is_boolean(product) else elementwise(lambda item: 0 + item, product)


def _call(ufunc: np.ufunc, *inputs: Operand, dtype: DTypeLike | None = None) -> Symbolic:
    if dtype is not None and np.dtype(dtype) not in (np.float32, np.float64, object):
        raise unsupported(f"np.{ufunc.__name__} with dtype={np.dtype(dtype)}", "call astype on its arguments")
    operands = [cast(x, dtype) for x in inputs]
    types = list(map(type_of, operands)) if nodes.is_literal() else []
    is_int32 = Type.INT64 in types and narrow_dtype([x for operand in operands for x in plain(operand).flat]) == "int32"
    if Type.INT64 in types and Type.BOOL in types:
        operands = [converted(x, Type.INT64) if is_boolean(x) else x for x in operands]
    elif Type.FLOAT32 in types and any(x.type is Type.INT64 for operand in operands for x in plain(operand).flat):
        operands = [converted(x, Type.REAL) for x in operands]  # NumPy does not round whole numbers to float32.
    if ufunc.__name__ == "vecdot":
        return reduce(np.add, np.multiply(*operands), -1, bool if all(map(is_boolean, operands)) else None)
    if ufunc.__name__ == "clip":  # The method of a constant array calls this ufunc.
        return np.clip(*operands)
    if ufunc is np.matmul:
        return summed_from_zero(stacked_product(*operands))
    result = elementwise(RULES[ufunc.__name__], *operands)
    return cast(result, np.int32) if is_int32 and type_of(result) is Type.INT64 else result


def _outer(ufunc: np.ufunc, a: Operand, b: Operand) -> Symbolic:
    return _call(ufunc, plain(a)[(..., *[None] * plain(b).ndim)], b)


_METHODS: dict[str, tuple[Callable[..., Symbolic], set[str]]] = {
    "__call__": (_call, {"dtype"}),
    "reduce": (reduce, {"axis", "dtype", "keepdims", "initial", "where"}),
    "accumulate": (accumulate, {"axis", "dtype"}),
    "outer": (_outer, set()),
}


def apply_ufunc(
    ufunc: np.ufunc, method: str, *inputs: Operand, out: tuple[np.ndarray | None] = (None,), **options: object
) -> Symbolic:
    name = f"np.{ufunc.__name__}" + (f".{method}" if method != "__call__" else "")
    if method not in _METHODS or not (ufunc.__name__ in RULES or name in ("np.matmul", "np.vecdot", "np.clip")):
        raise unsupported(name if hasattr(np, ufunc.__name__) else f"the ufunc {ufunc.__name__}")
    function, keywords = _METHODS[method]
    mask = options.pop("where", True) if method == "__call__" and out[0] is not None else True
    for keyword in options.keys() - keywords:
        if keyword != "where" or options.pop(keyword) is not True:
            raise unsupported(f"{name} with {keyword}=", "use np.where" if keyword == "where" else "leave it out")
    result = function(ufunc, *inputs, **options)
    if isinstance(out[0], Traced) and not (own := type_of(out[0])).is_float and type_of(result) not in (own, Type.BOOL):
        advice = "write `x = x + y` for `x += y`"
        raise TypeError(f"{name} cannot write such numbers into an array of {own.value}; {advice}")
    return into(out[0], result if mask is True else np.where(traced(mask), result, traced(out[0])))
