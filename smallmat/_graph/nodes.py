"""Traced scalars: arithmetic on them records an expression instead of computing it."""

from __future__ import annotations

import itertools
import numbers
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from .kinds import COMMUTATIVE, LOGICAL, Gives, Kind

Detail: TypeAlias = Any
"""What an operation holds besides its arguments. Its type depends on the kind, and `Kind` says what it is."""

_serials = itertools.count()
_ON_BOOLEANS = {Kind.ADD: Kind.OR, Kind.MUL: Kind.AND}  # as in NumPy


class _Recording(threading.local):
    """While a limit is in force, equal nodes are one node, so that the limit counts real work."""

    known: dict[tuple[object, ...], Node] | None = None
    limit = 0
    builder: Callable[..., Node] | None = None


_recording = _Recording()


@contextmanager
def node_limit(limit: int) -> Iterator[None]:
    """Refuse to record more than `limit` different nodes in this thread."""
    before = _recording.known, _recording.limit
    _recording.known, _recording.limit = {}, limit
    try:
        yield
    finally:
        _recording.known, _recording.limit = before


@contextmanager
def building_with(builder: Callable[..., Node] | None) -> Iterator[None]:
    """In this thread, `apply` calls `builder` in place of `build`."""
    before, _recording.builder = _recording.builder, builder
    try:
        yield
    finally:
        _recording.builder = before


def apply(kind: Kind, *args: Real) -> Node:
    """An operation that Python code spells out, as opposed to one that is copied from a graph."""
    if kind in _ON_BOOLEANS and lift(args[0]).is_boolean and lift(args[1]).is_boolean:
        kind = _ON_BOOLEANS[kind]
    return (_recording.builder or build)(kind, *args)


def make(kind: Kind, args: tuple[Node, ...] = (), detail: Detail = None) -> Node:
    """The node for an operation just as it stands."""
    known = _recording.known
    if known is None:
        return Node(kind, args, detail)
    serials = [arg.serial for arg in args]
    key = kind, repr(detail), *(sorted(serials) if kind in COMMUTATIVE else serials)
    if key not in known:
        if len(known) >= _recording.limit:
            raise ValueError(
                f"the function takes more than {_recording.limit} scalar operations; "
                "move long loops into batch axes, or split it into several fused functions"
            )
        known[key] = Node(kind, args, detail)
    return known[key]


def _operator(kind: Callable[..., Node] | Kind, *, swap: bool = False) -> Callable[[Node, Real], Node]:
    def method(self: Node, other: Real) -> Node:
        if not isinstance(other, Node | float | numbers.Real | np.bool_):
            return NotImplemented
        a, b = (other, self) if swap else (self, other)
        return apply(kind, a, b) if isinstance(kind, Kind) else kind(a, b)

    return method


class Node:
    """One real or boolean value of a formula being traced. `_spellings` gives it the protocols of arrays."""

    __slots__ = ("args", "detail", "kind", "serial")
    shape = ()
    ndim = 0

    def __init__(self, kind: Kind, args: tuple[Node, ...] = (), detail: Detail = None) -> None:
        self.kind, self.args, self.detail, self.serial = kind, args, detail, next(_serials)

    @property
    def is_boolean(self) -> bool:
        return self.kind.gives is Gives.BOOLEAN

    def equals(self, value: float) -> bool:
        """Whether this is that constant."""
        return self.kind is Kind.CONST and self.detail == value

    __add__, __radd__ = _operator(Kind.ADD), _operator(Kind.ADD, swap=True)
    __sub__, __rsub__ = _operator(Kind.SUB), _operator(Kind.SUB, swap=True)
    __mul__, __rmul__ = _operator(Kind.MUL), _operator(Kind.MUL, swap=True)
    __truediv__, __rtruediv__ = _operator(Kind.DIV), _operator(Kind.DIV, swap=True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, swap=True)
    __mod__, __rmod__ = _operator(np.remainder), _operator(np.remainder, swap=True)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _operator(np.floor_divide, swap=True)
    __xor__ = __rxor__ = _operator(np.bitwise_xor)
    __lt__, __gt__ = _operator(Kind.LT), _operator(Kind.LT, swap=True)
    __le__, __ge__ = _operator(Kind.LE), _operator(Kind.LE, swap=True)
    __and__ = __rand__ = _operator(Kind.AND)
    __or__ = __ror__ = _operator(Kind.OR)
    __eq__ = _operator(Kind.EQ)  # type: ignore[assignment]
    __ne__ = _operator(lambda a, b: ~build(Kind.EQ, a, b))  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Node:
        return apply(Kind.NEG, self)

    def __pos__(self) -> Node:
        return self

    def __abs__(self) -> Node:
        return self if self.is_boolean else build(Kind.ABS, self)

    def __invert__(self) -> Node:
        return apply(Kind.NOT, self)

    def __bool__(self) -> bool:
        if self.kind in (Kind.CONST, Kind.FLAG):
            return bool(self.detail)
        raise TypeError(
            "a traced value cannot decide an `if`, `while`, `and`, `or`, `min` or `max`; use "
            "smallmat.where(condition, a, b), and & | ~ to combine conditions"
        )

    def __float__(self) -> float:
        if self.kind in (Kind.CONST, Kind.FLAG):
            return float(self.detail)
        raise TypeError(
            "a traced value is not a Python number; use NumPy's functions instead of the math module's, "
            "and np.stack or np.zeros(shape, like=x) instead of filling a float array"
        )

    def __index__(self) -> int:
        raise TypeError("a traced value is not a Python integer; use x.astype(int), and np.take to index by it")

    def __repr__(self) -> str:
        return f"<traced {self.kind.value}>"


Real: TypeAlias = Node | float
"""A traced scalar, or a constant beside one."""

SINGLE = Node(Kind.SINGLE)
"""True where the kernel computes in float32, so that one graph serves both precisions."""


def lift(value: object) -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, bool | np.bool_):
        return make(Kind.FLAG, detail=bool(value))
    if isinstance(value, float | int | numbers.Real):
        return make(Kind.CONST, detail=float(value))
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return lift(value.item())
    raise TypeError(f"a {type(value).__name__} cannot be part of a formula; use numbers and NumPy arrays")


def number(value: object) -> Node:
    node = lift(value)
    return select(node, 1.0, 0.0) if node.is_boolean else node


def condition(value: object) -> Node:
    node = lift(value)
    if node.is_boolean:
        return node
    if node.kind is Kind.SELECT and node.args[1].equals(1) and node.args[2].equals(0):
        return node.args[0]
    return ~build(Kind.EQ, node, 0)


def select(test: Real, a: Real, b: Real) -> Node:
    test, a, b = condition(test), lift(a), lift(b)
    if a.is_boolean and b.is_boolean:
        return (test & a) | (~test & b)
    a, b = number(a), number(b)
    if test.kind is Kind.FLAG:
        return a if test.detail else b
    if a is b or (a.kind is b.kind is Kind.CONST and repr(a.detail) == repr(b.detail)):
        return a
    if test.kind is Kind.NOT:
        return make(Kind.SELECT, (test.args[0], b, a))
    return make(Kind.SELECT, (test, a, b))


def build(kind: Kind, *args: Real, detail: Detail = None) -> Node:
    """Record one operation, folding constants and dropping structural zeros and ones."""
    if kind is Kind.SELECT:
        return select(*args)
    if kind in LOGICAL:
        return _logic(kind, [condition(arg) for arg in args])
    if kind.fold is None:
        return make(kind, tuple(map(lift, args)), detail)
    nodes = tuple(map(number, args))
    if all(node.kind is Kind.CONST for node in nodes):
        with np.errstate(all="ignore"):
            return lift(kind.fold(*(np.float64(node.detail) for node in nodes)))
    simpler = _simplify(kind, nodes[0], nodes[-1])
    return make(kind, nodes) if simpler is None else simpler


def _simplify(kind: Kind, a: Node, b: Node) -> Node | None:
    if kind is Kind.NEG and a.kind is Kind.NEG:
        return a.args[0]
    if kind is Kind.ADD or kind is Kind.SUB:
        if b.equals(0):
            return a
        if a.equals(0) and kind is Kind.ADD:  # 0 - b is not -b, whose zero has the other sign
            return b
        if b.kind is Kind.NEG:
            return build(Kind.SUB if kind is Kind.ADD else Kind.ADD, a, b.args[0])
    if kind is Kind.MUL or kind is Kind.DIV:
        for factor, other in ((b, a), (a, b)) if kind is Kind.MUL else ((b, a),):
            if factor.equals(1):
                return other
            if factor.equals(-1):
                return -other
            if kind is Kind.MUL and factor.equals(0):
                return number(0)
    return None


def _logic(kind: Kind, args: list[Node]) -> Node:
    if kind is Kind.NOT:
        (a,) = args
        if a.kind is Kind.FLAG:
            return lift(not a.detail)
        return a.args[0] if a.kind is Kind.NOT else make(Kind.NOT, (a,))
    for a, b in (args, args[::-1]):
        if a.kind is Kind.FLAG:
            return b if a.detail == (kind is Kind.AND) else a
    return make(kind, tuple(args))
