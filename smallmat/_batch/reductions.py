"""The ways in which many values become one result. Every back end works from this table."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from .._graph.graph import Graph, freeze, placeholders
from .._graph.nodes import Node, select
from .._graph.opcodes import Type


class Reduction(NamedTuple):
    """`combine` is associative, and leaves any value as it is when the other is the `start` for its type."""

    combine: Callable[[Node, Node], Node]
    start: float
    whole_start: int
    in_libraries: str  # the name of the function that does it in NumPy, torch and JAX
    rounds: bool = False  # so that its running values are better kept in float64

    def start_for(self, type: Type) -> float:
        return self.start if type.is_float else self.whole_start

    def running_type(self, type: Type) -> Type:
        return Type.FLOAT64 if self.rounds and type.is_float else type


REDUCTIONS = {
    "sum": Reduction(operator.add, 0.0, 0, "sum", rounds=True),
    "min": Reduction(lambda a, b: select(b == b, select(b < a, b, a), b), math.inf, 2**63 - 1, "amin"),
    "max": Reduction(lambda a, b: select(b == b, select(a < b, b, a), b), -math.inf, -(2**63), "amax"),
}


@functools.cache
def combining(name: str, type: Type) -> Graph:
    """The graph that combines the two elements of its one operand."""
    pair = placeholders(0, 2, type)
    return freeze([[REDUCTIONS[name].combine(*pair)]], [pair])
