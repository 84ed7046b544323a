"""The loop of fused functions."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from .._core.locking import importing
from .._dispatch.errors import integer
from .._dispatch.frontends import kind_of
from .._graph import graph
from .._graph.arrays import Symbolic, plain, traced
from .._graph.nodes import Node, common_type, constant, lift
from .._graph.nodes import cast as cast_node
from .._graph.opcodes import Opcode, Type
from .._graph.session import Session, Untraceable, current, is_library

__all__ = ["iterate"]

_State = TypeVar("_State")


def _shapes(state: object) -> Sequence[object]:
    return [_shapes(part) for part in state] if isinstance(state, tuple) else tuple(np.shape(cast(Symbolic, state)))


def _copied(state: _State) -> _State:
    """A step may write into its state."""
    if isinstance(state, tuple):
        return cast(_State, getattr(state, "_make", tuple)(map(_copied, state)))
    return state.copy() if isinstance(state, np.ndarray) else state


def _stepped(step: Callable[[_State], tuple[_State, object]], state: _State) -> tuple[_State, object]:
    returned = step(state)
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise TypeError("iterate: step must return a pair: the next state, and whether it is done")
    following, done = returned
    if _shapes(following) != _shapes(state):
        raise ValueError(f"iterate: the state has shapes {_shapes(state)}, but step gives {_shapes(following)}")
    if _shapes(done):
        raise ValueError(f"iterate: done has shape {_shapes(done)}, but it takes one condition; a batch needs fuse")
    return following, done


def _flat(state: object) -> list[Node]:
    """A whole Python number counts as one until a step makes a float of it."""
    if isinstance(state, tuple):
        return [node for part in state for node in _flat(part)]
    nodes = [lift(x) for x in plain(traced(state)).flat]
    is_whole = all(x.opcode is Opcode.CONST and x.type is Type.REAL and isinstance(x.detail, int) for x in nodes)
    return [cast_node(x, Type.INT64) for x in nodes] if is_whole else nodes


def _like(state: object, nodes: Iterator[Node]) -> Symbolic | tuple[object, ...]:
    if isinstance(state, tuple):
        parts = [_like(part, nodes) for part in state]
        return getattr(state, "_make", tuple)(parts)
    return traced(np.fromiter(nodes, object, np.size(plain(state))).reshape(plain(state).shape))


def _traced_loop(step: Callable[[_State], tuple[_State, object]], start: _State, limit: int) -> tuple[_State, object]:
    """A step may give a wider type than it was given, so it is traced again until the types have settled."""
    first, wider = _flat(start), list[Type]()

    def body(*state: Node) -> tuple[list[Node], object]:
        following, done = _stepped(step, cast(_State, _like(start, iter(state))))
        found = _flat(following)
        pairs = [graph.placeholders_like(0, pair) for pair in zip(state, found)]
        wider[:] = [a.type if a.type is b.type else common_type([b] if a.is_boolean else [a, b]) for a, b in pairs]
        return [*found, cast_node(traced(done), Type.BOOL)], traced(done)

    while True:
        *last, done = graph.iterate(body, [*first, constant(False, Type.BOOL)], limit)
        if wider == [x.type for x in first]:
            return cast(_State, _like(start, iter(last))), done
        first = list(map(cast_node, first, wider))


def _outside(f: object, depth: int = 4) -> Iterator[tuple[str, object]]:
    """Each variable from outside that a function or its helpers name, with its value."""
    code = getattr(f, "__code__", None)
    if not depth or code is None or is_library(f.__module__):
        return
    found = {name: x for name, x in getattr(f, "__globals__", {}).items() if name in code.co_names}
    for name, cell in zip(code.co_freevars, getattr(f, "__closure__", None) or ()):
        with contextlib.suppress(ValueError):  # It has no value yet.
            found[name] = cell.cell_contents
    for name, x in {**found, "self": getattr(f, "__self__", None)}.items():
        yield f"{name} of {code.co_name}", x
        yield from _outside(x, depth - 1)


def _stamp(x: object) -> object:
    """It changes with a write to a tensor or to a long array, which a `Snapshot` passes over."""
    return x.tobytes() if isinstance(x, np.ndarray) else kind_of(x) == "torch" and getattr(x, "_version", 0)


def _on_traced(step: Callable[..., object], session: Session, state: object) -> tuple[object, object]:
    """A step is traced once and runs many times, so a change to something outside it would be made only once."""
    with importing():
        from .._fuse.state import Snapshot
    before = {name: (x, _stamp(x), Snapshot([x])) for name, x in _outside(step)}
    returned = session.as_traced(step(session.as_stand_in(state)))
    for name, x in _outside(step):
        old, stamp, snapshot = before.get(name, (None, None, None))
        if snapshot is None or x is not old or _stamp(x) != stamp or snapshot.changes():
            raise Untraceable(f"iterate: step changes {name}, which is outside it; make that part of the state")
    return cast(tuple[object, object], returned)


def iterate(step: Callable[[_State], tuple[_State, object]], start: _State, *, max_steps: int) -> tuple[_State, Any]:
    """Repeat `state, done = step(state)` until `done`, at most `max_steps` times, and return the last of both.

    It is the `while` of fused functions. Each record stops by itself, the time to compile does not grow with
    `max_steps`, and derivatives are those of the steps that were taken. Outside `fuse` it is the plain loop.

    Args:
        step: Takes the state, and gives the next one and a condition. It may read, but not change, the values
            around it.
        start: An array or a number, or a tuple of them. Each keeps its shape.
        max_steps: A Python integer.

    Examples:
        >>> @smallmat.fuse
        ... def root(a: smallmat.Scalar) -> smallmat.Scalar:
        ...     def newton(x):
        ...         return (x + a / x) / 2, abs(x * x - a) < 1e-9 * a
        ...     return smallmat.iterate(newton, 1.0, max_steps=100)[0]
        >>> root([4, 1e6])
        array([   2., 1000.])
    """
    limit = integer("iterate", "max_steps", max_steps)
    if not 0 <= limit < 2**31:
        raise ValueError(f"iterate: max_steps is {limit}, but it takes 0 to {2**31 - 1}")
    if limit and (session := current.session) is not None:
        last = _traced_loop(functools.partial(_on_traced, step, session), session.as_traced(start), limit)
        return cast(tuple[_State, object], session.as_stand_in(last))
    state, done = start, cast(object, False)
    for _ in range(limit):
        state, done = _stepped(step, _copied(state))
        if done:
            break
    return state, done
