"""Traced scalars: arithmetic on them records an expression instead of computing it."""

from __future__ import annotations

import itertools
import numbers
import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

BOOLEAN_KINDS = frozenset({"flag", "single", "lt", "le", "eq", "and", "or", "not"})

_serials = itertools.count()


class _Budget(threading.local):
    left = float("inf")
    limit = 0


_budget = _Budget()


@contextmanager
def node_limit(limit: int) -> Iterator[None]:
    """Refuse to record more than `limit` nodes in this thread."""
    before = _budget.left, _budget.limit
    _budget.left = _budget.limit = limit
    try:
        yield
    finally:
        _budget.left, _budget.limit = before


def _operator(kind: Callable[[Any, Any], Node] | str, *, swap: bool = False) -> Callable[[Node, Any], Any]:
    def method(self: Node, other: Any) -> Any:
        if not isinstance(other, Node | numbers.Real | np.bool_):
            return NotImplemented
        a, b = (other, self) if swap else (self, other)
        return build(kind, a, b) if isinstance(kind, str) else kind(a, b)

    return method


def _power(base: Any, exponent: Any) -> Node:
    base, exponent = number(base), number(exponent)
    if exponent.kind != "const" or not (2 * exponent.detail).is_integer():
        raise TypeError("** takes a constant whole or half exponent; write np.exp(y * np.log(x)) for others")
    whole, half = divmod(int(2 * abs(exponent.detail)), 2)
    result = build("sqrt", base) if half else number(1)
    while whole:
        result, base, whole = result * base if whole & 1 else result, base * base, whole >> 1
    return 1 / result if exponent.detail < 0 else result


class Node:
    """One real or boolean value of a formula being traced."""

    __slots__ = ("args", "detail", "kind", "serial")
    shape = ()
    ndim = 0

    def __init__(self, kind: str, args: tuple[Node, ...] = (), detail: Any = None) -> None:
        _budget.left -= 1
        if _budget.left < 0:
            raise ValueError(
                f"the function takes more than {_budget.limit} scalar operations; "
                "move long loops into batch axes, or split it into several fused functions"
            )
        self.kind, self.args, self.detail, self.serial = kind, args, detail, next(_serials)

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __pow__, __rpow__ = _operator(_power), _operator(_power, swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __eq__ = _operator("eq")
    __ne__ = _operator(lambda a, b: ~build("eq", a, b))
    __hash__ = object.__hash__

    def __neg__(self) -> Node:
        return build("neg", self)

    def __pos__(self) -> Node:
        return self

    def __abs__(self) -> Node:
        return build("abs", self)

    def __invert__(self) -> Node:
        return build("not", self)

    def __bool__(self) -> bool:
        raise TypeError(
            "a traced value cannot decide an `if`, `while`, `and`, `or`, `min` or `max`; use "
            "smallmat.where(condition, a, b), and & | ~ to combine conditions"
        )

    def __float__(self) -> float:
        raise TypeError(
            "a traced value is not a Python number; use NumPy's functions instead of the math module's, "
            "and np.stack instead of filling a float array"
        )

    __int__ = __index__ = __float__

    def __array_ufunc__(self, *args: Any, **kwargs: Any) -> Any:
        from .arrays import apply_ufunc

        return apply_ufunc(*args, **kwargs)

    def __array_function__(self, *args: Any) -> Any:
        from .arrays import apply_function

        return apply_function(*args)

    def __repr__(self) -> str:
        return f"<traced {self.kind}>"


SINGLE = Node("single")
"""True where the kernel computes in float32, so that one graph serves both precisions."""


def lift(value: Any) -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, bool | np.bool_):
        return Node("flag", detail=bool(value))
    if isinstance(value, numbers.Real):
        return Node("const", detail=float(value))
    raise TypeError(f"a {type(value).__name__} cannot be part of a formula; use numbers and NumPy arrays")


def number(value: Any) -> Node:
    node = lift(value)
    return select(node, 1.0, 0.0) if node.kind in BOOLEAN_KINDS else node


def condition(value: Any) -> Node:
    node = lift(value)
    if node.kind in BOOLEAN_KINDS:
        return node
    if node.kind == "select" and _equals(node.args[1], 1) and _equals(node.args[2], 0):
        return node.args[0]
    return ~build("eq", node, 0)


def select(test: Any, a: Any, b: Any) -> Node:
    test, a, b = condition(test), lift(a), lift(b)
    if a.kind in BOOLEAN_KINDS and b.kind in BOOLEAN_KINDS:
        return (test & a) | (~test & b)
    a, b = number(a), number(b)
    if test.kind == "flag":
        return a if test.detail else b
    if a is b or (a.kind == "const" and _equals(b, a.detail)):
        return a
    if test.kind == "not":
        return Node("select", (test.args[0], b, a))
    return Node("select", (test, a, b))


def build(kind: str, *args: Any, detail: Any = None) -> Node:
    """Record one operation, folding constants and dropping structural zeros and ones."""
    if kind == "select":
        return select(*args)
    if kind in ("and", "or", "not"):
        return _logic(kind, [condition(arg) for arg in args])
    if kind not in _CONSTANT_RULES:
        return Node(kind, tuple(map(lift, args)), detail)
    nodes = tuple(map(number, args))
    if all(node.kind == "const" for node in nodes):
        with np.errstate(all="ignore"):
            return lift(_CONSTANT_RULES[kind](*(np.float64(node.detail) for node in nodes)))
    simpler = _simplify(kind, nodes[0], nodes[-1])
    return Node(kind, nodes) if simpler is None else simpler


_CONSTANT_RULES: dict[str, Callable[..., Any]] = {
    **{kind: getattr(operator, kind) for kind in ("add", "sub", "mul", "neg", "abs", "lt", "le", "eq")},
    **{kind: getattr(np, kind) for kind in ("sqrt", "sin", "cos", "exp", "log")},
    "div": operator.truediv,
    "atan2": np.arctan2,
    "stop": operator.pos,
}


def _equals(node: Node, value: float) -> bool:
    return node.kind == "const" and node.detail == value


def _simplify(kind: str, a: Node, b: Node) -> Node | None:
    if kind == "neg" and a.kind == "neg":
        return a.args[0]
    if kind in ("add", "sub"):
        if _equals(b, 0):
            return a
        if _equals(a, 0):
            return b if kind == "add" else -b
        if b.kind == "neg":
            return build("sub" if kind == "add" else "add", a, b.args[0])
    if kind in ("mul", "div"):
        for factor, other in ((b, a), (a, b)) if kind == "mul" else ((b, a),):
            if _equals(factor, 1):
                return other
            if _equals(factor, -1):
                return -other
            if kind == "mul" and _equals(factor, 0):
                return number(0)
    return None


def _logic(kind: str, args: list[Node]) -> Node:
    if kind == "not":
        (a,) = args
        if a.kind == "flag":
            return lift(not a.detail)
        return a.args[0] if a.kind == "not" else Node("not", (a,))
    for a, b in (args, args[::-1]):
        if a.kind == "flag":
            return b if a.detail == (kind == "and") else a
    return Node(kind, tuple(args))


Real = Node | float
"""A traced scalar, or a constant beside one."""
