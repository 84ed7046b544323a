"""Arrays of traced scalars. NumPy moves their elements about, and `_tracing` gives them all else."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy import asarray

from . import nodes
from .graph import NodeRule, with_tangents
from .nodes import Node, build, condition, lift, number, select
from .opcodes import Opcode, Type
from .protocols import ArrayMethods, rules

Symbolic: TypeAlias = np.ndarray
"""What formulas compute with: an array of nodes. As in NumPy, one with no axes is really a scalar, here a `Node`."""
OneOrMore: TypeAlias = Symbolic | tuple[Symbolic, ...]
"""What a formula returns if an option decides how many results it has."""


class Traced(ArrayMethods, np.ndarray):  # type: ignore[misc]
    """An object array of nodes on which comparisons and ufuncs stay symbolic."""

    def __getitem__(self, key: object) -> Symbolic:
        if isinstance(key, int | slice) or not is_traced(key):
            return np.ndarray.__getitem__(self, key)  # type: ignore[call-overload]
        return rules.get(self, key)

    def __setitem__(self, key: object, value: object) -> None:
        rules.put(self, key, value)

    def fill(self, value: object) -> None:
        self[...] = value

    def sort(self, axis: int = -1) -> None:  # type: ignore[override]
        self[...] = np.sort(self, axis)

    def view(self, *args: object, **kwargs: object) -> np.ndarray:  # type: ignore[override]
        if kwargs or (args and not (isinstance(args[0], type) and issubclass(args[0], np.ndarray))):
            raise TypeError(".view of another dtype cannot be traced; use astype")
        return np.ndarray.view(self, *args)

    @property
    def mT(self) -> Symbolic:  # type: ignore[override]
        return self.swapaxes(-1, -2)

    @property
    def data(self) -> NoReturn:
        raise AttributeError("a traced array has no memory")


def plain(value: Any) -> np.ndarray:
    return asarray(value, dtype=object)


def traced(value: Any) -> Any:
    """A node, or an array of nodes, from any nesting of nodes and numbers. They all take one type."""
    array = plain(value)
    items = list(map(lift, array.flat))
    if len({item.type for item in items}) > 1:
        common = nodes.common_type(items)
        items = [nodes.cast(item, common) for item in items]
    return _wrap(np.fromiter(items, object, array.size).reshape(array.shape))


def is_traced(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(isinstance(item, Node) for item in value.flat)
    if isinstance(value, list | tuple):
        return any(map(is_traced, value))
    return isinstance(value, Node)


def is_boolean(value: object) -> bool:
    return all(lift(item).is_boolean for item in plain(value).flat)


def _wrap(value: np.ndarray | Node) -> Any:
    if isinstance(value, Node):
        return value
    return value.view(Traced) if value.ndim else value[()]


def elementwise(function: Callable[..., Node], *args: Any) -> Any:
    ufunc = np.frompyfunc(lambda *items: function(*map(lift, items)), len(args), 1)
    with np.errstate(all="ignore"):  # folding an infinite or NaN constant sets the processor's flags
        return _wrap(ufunc(*map(plain, args)))


def where(test: Any, a: Any, b: Any) -> Any:
    return elementwise(select, test, a, b)


def stop_gradient(value: Any) -> Any:
    return elementwise(lambda node: build(Opcode.STOP, node) if node.type.is_float else node, value)


def cast(value: Any, type: Type) -> Any:
    return elementwise(lambda node: nodes.cast(node, type), value)


_Rule: TypeAlias = Callable[..., Sequence[Symbolic]]


def with_derivative(
    x: Symbolic, results: Sequence[Symbolic], rule: _Rule, backward: _Rule | None = None
) -> list[Symbolic]:
    """`results`, which were found from `x`, with the derivative `rule(x, *results, dx)`: one change for each result.

    A rule that is not linear in dx comes with `backward(x, *results, *their cotangents)`, which gives `[gx]`.
    """
    shapes = [np.shape(result) for result in results]

    def flat(arrays: Sequence[Symbolic]) -> list[Node]:
        return [number(item) for array in arrays for item in plain(array).flat]

    def shaped(items: list[Node], shapes: Sequence[tuple[int, ...]]) -> list[Symbolic]:
        rest = iter(items)
        return [traced(np.fromiter(rest, object, math.prod(shape)).reshape(shape)) for shape in shapes]

    def on_nodes(own: _Rule, *given: tuple[int, ...]) -> NodeRule:
        return lambda a, b, c: flat(own(*shaped([*a, *b, *c], [x.shape, *shapes, *given])))

    rules = on_nodes(rule, x.shape), None if backward is None else on_nodes(backward, *shapes)
    return shaped(with_tangents(flat([x]), flat(results), *rules), shapes)


def norm(value: Any) -> Any:
    """The Euclidean norm of all elements, with derivative 0 at zero."""
    squared = sum(item * item for item in map(number, plain(value).flat))
    return select(squared == 0, 0.0, build(Opcode.SQRT, squared))


def as_numbers(value: Any) -> Any:
    return elementwise(number, value)


def as_conditions(value: Any) -> Any:
    return elementwise(condition, value)
