"""Traced scalars: arithmetic on them records an expression instead of computing it."""

from __future__ import annotations

import functools
import itertools
import numbers
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn, Protocol, TypeAlias

import numpy as np

from .opcodes import COMMUTATIVE, KEEP_WHOLE, LOGICAL, ONLY_WHOLE, Gives, Opcode, Type
from .protocols import ArrayMethods, rules
from .session import Untraceable, current, is_users


class Subgraph(Protocol):
    """The detail of a loop or of a derivative rule. Its text identifies it."""

    def _asdict(self) -> dict[str, object]: ...


Series: TypeAlias = tuple[tuple[float, ...], ...]
Detail: TypeAlias = float | str | tuple[int, int] | tuple[str, int, int, int] | Series | Subgraph | None
"""What an operation holds besides its arguments. `Opcode` says which of these each one has."""

_RANK = {type_: rank for rank, type_ in enumerate(Type)}
_serials = itertools.count()
_FOLDED = frozenset({Opcode.CONST, Opcode.NEG})  # the arguments that can make an operation simpler
_ON_BOOLEANS = {Opcode.ADD: Opcode.OR, Opcode.MUL: Opcode.AND}  # as in NumPy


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


def is_literal() -> bool:
    """Whether the code that is being traced is a user's, whose arithmetic must mean just what it says."""
    return _recording.builder is not None


def apply(opcode: Opcode, *args: Real) -> Node:
    """An operation that Python code spells out, as opposed to one that is copied from a graph."""
    if opcode in _ON_BOOLEANS and lift(args[0]).is_boolean and lift(args[1]).is_boolean:
        opcode = _ON_BOOLEANS[opcode]
    return (_recording.builder or build)(opcode, *args)


def make(opcode: Opcode, args: tuple[Node, ...] = (), detail: Detail = None, type: Type | None = None) -> Node:
    """The node for an operation just as it stands."""
    known = _recording.known
    if known is None:
        return Node(opcode, args, detail, type)
    serials = [arg.serial for arg in args]
    key = opcode, type, repr(detail), *(sorted(serials) if opcode in COMMUTATIVE else serials)
    if key not in known:
        if len(known) >= _recording.limit:
            raise ValueError(
                f"the function takes more than {_recording.limit} scalar operations; "
                "move long loops into batch axes, or split it into several fused functions"
            )
        known[key] = Node(opcode, args, detail, type)
    return known[key]


def _operator(opcode: Callable[..., Node] | Opcode, *, swap: bool = False) -> Callable[[Node, Real], Node]:
    def method(self: Node, other: Real) -> Node:
        if not isinstance(other, Node | float | numbers.Real | np.bool_):
            return NotImplemented
        a, b = (other, self) if swap else (self, other)
        return apply(opcode, a, b) if isinstance(opcode, Opcode) else opcode(a, b)

    return method


class Node(ArrayMethods):
    """One value of a formula that is being traced. It acts like one of NumPy's scalars."""

    __slots__ = ("args", "detail", "opcode", "serial", "type")
    shape = ()
    ndim = 0
    size = 1

    def __init__(
        self, opcode: Opcode, args: tuple[Node, ...] = (), detail: Detail = None, type: Type | None = None
    ) -> None:
        """Unless it is told otherwise, a number has the type of its last argument."""
        self.opcode, self.args, self.detail, self.serial = opcode, args, detail, next(_serials)
        self.type: Type = type or (Type.BOOL if opcode.gives is Gives.BOOLEAN else args[-1].type if args else Type.REAL)

    @property
    def is_boolean(self) -> bool:
        return self.type is Type.BOOL

    @property
    def value(self) -> float:
        """The number that a constant holds."""
        assert isinstance(self.detail, float | int)
        return self.detail if self.type is Type.INT64 else float(self.detail)

    def equals(self, value: float) -> bool:
        """Whether this is that constant."""
        return self.opcode is Opcode.CONST and self.detail == value

    __add__, __radd__ = _operator(Opcode.ADD), _operator(Opcode.ADD, swap=True)
    __sub__, __rsub__ = _operator(Opcode.SUB), _operator(Opcode.SUB, swap=True)
    __mul__, __rmul__ = _operator(Opcode.MUL), _operator(Opcode.MUL, swap=True)
    __truediv__, __rtruediv__ = _operator(Opcode.DIV), _operator(Opcode.DIV, swap=True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, swap=True)
    __mod__, __rmod__ = _operator(np.remainder), _operator(np.remainder, swap=True)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _operator(np.floor_divide, swap=True)
    __xor__ = __rxor__ = _operator(np.bitwise_xor)
    __lt__, __gt__ = _operator(Opcode.LT), _operator(Opcode.LT, swap=True)
    __le__, __ge__ = _operator(Opcode.LE), _operator(Opcode.LE, swap=True)
    __and__ = __rand__ = _operator(Opcode.AND)
    __or__ = __ror__ = _operator(Opcode.OR)
    __eq__ = _operator(Opcode.EQ)  # type: ignore[assignment]
    __ne__ = _operator(lambda a, b: ~build(Opcode.EQ, a, b))  # type: ignore[assignment]
    __lshift__, __rlshift__ = _operator(np.left_shift), _operator(np.left_shift, swap=True)
    __rshift__, __rrshift__ = _operator(np.right_shift), _operator(np.right_shift, swap=True)

    def __hash__(self) -> int:
        """Graphs are built with sets of nodes, but in a user's set or dictionary a node would just be missed."""
        if current.session is not None and not sys._getframe(1).f_globals["__name__"].startswith("smallmat."):
            raise Untraceable("a traced value cannot be a key or a member of a set; use == and smallmat.where")
        return self.serial

    def __getattr__(self, name: str) -> Callable[..., object]:
        """NumPy applies a ufunc to a plain array of objects by calling each one's method of that name."""
        if name.startswith("_") or not isinstance(ufunc := vars(np).get(name), np.ufunc) or is_users(sys._getframe(1)):
            raise AttributeError(f"a traced scalar has no attribute {name!r}")
        return functools.partial(ufunc, self)

    def __getitem__(self, key: object) -> object:
        return rules.get(self, key)

    def __iter__(self) -> NoReturn:
        raise TypeError("a traced scalar is not iterable")

    def __deepcopy__(self, memo: object) -> Node:
        return self

    def __round__(self, digits: int | None = None) -> object:
        return cast(self.round(), Type.INT64) if digits is None else self.round(digits)

    def item(self) -> Node:
        return self

    tolist = item
    T = real = property(item)

    def __neg__(self) -> Node:
        return apply(Opcode.NEG, self)

    def __pos__(self) -> Node:
        return self

    def __abs__(self) -> Node:
        return self if self.is_boolean else build(Opcode.ABS, self)

    def __invert__(self) -> Node:
        return apply(Opcode.NOT, self)

    def __bool__(self) -> bool:
        if self.opcode in (Opcode.CONST, Opcode.FLAG):
            return bool(self.detail)
        raise Untraceable(
            "a traced value cannot decide an `if`, `while`, `and`, `or`, `min` or `max`; use "
            "smallmat.where(condition, a, b), and & | ~ to combine conditions"
        )

    def __float__(self) -> float:
        if self.opcode in (Opcode.CONST, Opcode.FLAG):
            return float(self.value)
        raise Untraceable(
            "a traced value is not a Python number; use NumPy's functions instead of the math module's, "
            "and np.stack or np.zeros(shape, like=x) instead of filling a float array"
        )

    def __index__(self) -> int:
        raise Untraceable(
            "a traced value is not a Python integer; index a short table with np.take(table, i, axis), and for a long "
            "one return the indices from one fused function, and give the next smallmat.take(table, indices)"
        )

    def __repr__(self) -> str:
        return f"<traced {self.opcode.value}>"


Real: TypeAlias = Node | float
"""A traced scalar, or a constant beside one."""

SINGLE = Node(Opcode.SINGLE)
"""True where the kernel computes in float32, so that one graph serves both precisions."""


def constant(value: float, type: Type) -> Node:
    """A `REAL` one is weak, like a Python number: it takes the type of whatever it meets, and an int stays an int."""
    if type is Type.BOOL:
        return make(Opcode.FLAG, detail=bool(value))
    if type is Type.INT64:
        value = int(value) if isinstance(value, int) or abs(value) < 2**63 else -(2**63)
        return make(Opcode.CONST, detail=(value + 2**63) % 2**64 - 2**63, type=type)
    is_weak_integer = type is Type.REAL and isinstance(value, int) and abs(value) <= 2**63
    return make(Opcode.CONST, detail=int(value) if is_weak_integer else float(value), type=type)


def lift(value: object) -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, bool | np.bool_):
        return constant(bool(value), Type.BOOL)
    if isinstance(value, float | int | numbers.Real):
        return constant(int(value) if isinstance(value, int | np.integer) else float(value), Type.REAL)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return lift(value.item())
    raise TypeError(f"a {type(value).__name__} cannot be part of a formula; use numbers and NumPy arrays")


def cast(value: object, type: Type) -> Node:
    node = lift(value)
    if node.type is type:
        return node
    if type is Type.BOOL:
        return condition(node)
    if node.is_boolean:
        return select(node, constant(1.0, type), constant(0.0, type))
    if node.opcode is Opcode.CONST:
        assert isinstance(node.detail, float | int)
        with np.errstate(over="ignore"):
            return constant(float(np.float32(node.detail)) if node.type is Type.FLOAT32 else node.detail, type)
    if node.opcode is Opcode.SELECT and node.args[1].equals(1) and node.args[2].equals(0):
        return cast(node.args[0], type)
    return make(Opcode.CAST, (node,), type=type)


def number(value: object) -> Node:
    node = lift(value)
    return cast(node, Type.REAL) if node.is_boolean else node


def common_type(nodes: Sequence[Node]) -> Type:
    """The type in which these numbers meet. Conditions and weak constants take that of the rest."""
    strong = [x.type for x in nodes if not x.is_boolean and (x.type is not Type.REAL or x.opcode is not Opcode.CONST)]
    found = max(strong, key=_RANK.__getitem__, default=Type.REAL)
    return Type.REAL if found is Type.INT64 and any(isinstance(x.detail, float) for x in nodes) else found


def condition(value: object) -> Node:
    node = lift(value)
    if node.is_boolean:
        return node
    if node.opcode is Opcode.SELECT and node.args[1].equals(1) and node.args[2].equals(0):
        return node.args[0]
    return ~build(Opcode.EQ, node, 0)


def select(test: Real, a: Real, b: Real) -> Node:
    test, a, b = condition(test), lift(a), lift(b)
    if a.is_boolean and b.is_boolean and a is not b:
        return (test & a) | (~test & b)
    a, b = (cast(x, common_type((a, b))) for x in (a, b)) if a.type is not b.type else (a, b)
    if test.opcode is Opcode.FLAG:
        return a if test.detail else b
    if a is b or (a.opcode is b.opcode is Opcode.CONST and repr(a.value) == repr(b.value)):
        return a
    if test.opcode is Opcode.NOT:
        return make(Opcode.SELECT, (test.args[0], b, a))
    return make(Opcode.SELECT, (test, a, b))


def build(opcode: Opcode, *args: Real, detail: Detail = None, type: Type | None = None) -> Node:
    """Record one operation, folding constants and dropping structural zeros and ones.

    `type` matters only where the arguments do not decide it, as for a cast.
    """
    if opcode is Opcode.SELECT:
        return select(*args)
    if opcode is Opcode.CAST:
        return cast(args[0], type or Type.REAL)
    if opcode in LOGICAL:
        return _logic(opcode, [condition(arg) for arg in args])
    nodes = tuple(map(lift, args))
    if opcode.fold is None:
        return make(opcode, nodes, detail, type)
    own = Type.REAL
    if opcode in ONLY_WHOLE or nodes[0].type is not own or nodes[-1].type is not own:
        own = Type.INT64 if opcode in ONLY_WHOLE else common_type(nodes)
        own = Type.REAL if own is Type.INT64 and opcode not in KEEP_WHOLE else own
        nodes = tuple([cast(node, own) for node in nodes])
    if own is Type.INT64 and opcode in (Opcode.FLOOR, Opcode.STOP):
        return nodes[0]
    if nodes[0].opcode not in _FOLDED and nodes[-1].opcode not in _FOLDED:
        return make(opcode, nodes)
    if all(node.opcode is Opcode.CONST for node in nodes):
        with np.errstate(all="ignore"):
            folded = opcode.fold(*((np.float64 if own.is_float else np.int64)(node.value) for node in nodes))
        return cast(folded, Type.BOOL if opcode.gives is Gives.BOOLEAN else own)
    simpler = _simplify(opcode, nodes[0], nodes[-1])
    return make(opcode, nodes) if simpler is None else simpler


def _simplify(opcode: Opcode, a: Node, b: Node) -> Node | None:
    if opcode is Opcode.NEG and a.opcode is Opcode.NEG:
        return a.args[0]
    if opcode is Opcode.ADD or opcode is Opcode.SUB:
        if b.equals(0):
            return a
        if a.equals(0) and opcode is Opcode.ADD:  # 0 - b is not -b, whose zero has the other sign
            return b
        if b.opcode is Opcode.NEG:
            return build(Opcode.SUB if opcode is Opcode.ADD else Opcode.ADD, a, b.args[0])
    if opcode is Opcode.MUL or opcode is Opcode.DIV:
        for factor, other in ((b, a), (a, b)) if opcode is Opcode.MUL else ((b, a),):
            if factor.equals(1):
                return other
            if factor.equals(-1):
                return -other
            if opcode is Opcode.MUL and factor.equals(0):
                return constant(0, other.type)
    return None


def _logic(opcode: Opcode, args: list[Node]) -> Node:
    if opcode is Opcode.NOT:
        (a,) = args
        if a.opcode is Opcode.FLAG:
            return lift(not a.detail)
        return a.args[0] if a.opcode is Opcode.NOT else make(Opcode.NOT, (a,))
    for a, b in (args, args[::-1]):
        if a.opcode is Opcode.FLAG:
            return b if a.detail == (opcode is Opcode.AND) else a
    return make(opcode, tuple(args))
