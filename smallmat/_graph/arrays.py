"""Arrays of traced scalars. NumPy moves their elements about, and `_tracing` gives them all else."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy import asarray

from .graph import with_tangents
from .nodes import Node, build, condition, lift, number, select
from .opcodes import Opcode

Symbolic: TypeAlias = np.ndarray
"""What formulas compute with: an array of nodes. As in NumPy, one with no axes is really a scalar, here a `Node`."""


class Traced(np.ndarray):
    """An object array of nodes on which comparisons and ufuncs stay symbolic."""


def plain(value: Any) -> np.ndarray:
    return asarray(value, dtype=object)


def traced(value: Any) -> Any:
    """A node, or an array of nodes, from any nesting of nodes and numbers. Booleans among numbers become numbers."""
    array = plain(value)
    nodes = list(map(lift, array.flat))
    if len({node.is_boolean for node in nodes}) > 1:
        nodes = list(map(number, nodes))
    return _wrap(np.fromiter(nodes, object, array.size).reshape(array.shape))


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
    return elementwise(lambda node: node if node.is_boolean else build(Opcode.STOP, node), value)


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
    squared = sum(item * item for item in map(number, plain(value).flat))
    return select(squared == 0, 0.0, build(Opcode.SQRT, squared))


def as_numbers(value: Any) -> Any:
    return elementwise(number, value)


def as_conditions(value: Any) -> Any:
    return elementwise(condition, value)
