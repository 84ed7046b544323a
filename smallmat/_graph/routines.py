"""A graph together with the shapes of the records that it takes and gives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

from .._core.locking import cached_property
from .._core.records import Dims
from .arrays import Symbolic, as_numbers, plain, traced
from .derivatives import pull_back, push_forward
from .graph import Graph, Instruction, freeze, placeholders, replay
from .nodes import Node, number
from .opcodes import Opcode

_Derive = TypeVar("_Derive", bound=Callable[..., "Routine"])


class Output(NamedTuple):
    shape: Dims
    boolean: bool = False


def derived(derive: _Derive) -> _Derive:
    """Keep what `derive(routine, *arguments)` returns for as long as the routine lives."""

    @functools.wraps(derive)
    def cached(routine: Routine, *args: Hashable) -> Routine:
        key = derive, *args
        if key not in routine.derived:
            routine.derived[key] = derive(routine, *args)
        return routine.derived[key]

    return cached  # type: ignore[return-value]


def _placeholders(shapes: Sequence[Dims]) -> list[list[Node]]:
    return [placeholders(k, math.prod(shape)) for k, shape in enumerate(shapes)]


class Routine:
    """A function from input records to output records."""

    def __init__(self, name: str, graph: Graph, inputs: Sequence[Dims], outputs: Sequence[Output]) -> None:
        self.name, self.graph, self.inputs, self.outputs = name, graph, tuple(inputs), tuple(outputs)
        self.derived: dict[Hashable, Routine] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Routine, (self.name, self.graph, self.inputs, self.outputs)

    @cached_property
    def key(self) -> str:
        """Equal for routines that compute the same, in any process."""
        return f"{self.graph.digest}{self.inputs}{[tuple(output) for output in self.outputs]}"

    def inline(self, *records: object) -> list[Symbolic]:
        """Apply the routine to traced records."""
        outputs = self.graph.evaluate([list(plain(as_numbers(r)).flat) for r in records], replay)
        return [traced(plain(values).reshape(output.shape)) for values, output in zip(outputs, self.outputs)]

    @derived
    def vjp(self, wrt: tuple[int, ...], given: tuple[int, ...], at: int | None = None, /) -> Routine:
        """The gradients of the inputs `wrt`. Cotangents of the `given` outputs are put in `at` an input, or last."""
        shapes, nodes, cotangents = self._with_more([self.outputs[k].shape for k in given], at)
        seeds = [pair for k, gs in zip(given, cotangents) for pair in zip(self.graph.outputs[k], gs)]
        own = [operand for operand in nodes if not any(operand is added for added in cotangents)]
        gradients = pull_back(self.graph, self.graph.values(own, replay), seeds, wrt)
        graph = freeze([[gradients[k, e] for e in range(len(own[k]))] for k in wrt], nodes)
        return Routine(f"{self.name}_backward", graph, shapes, [Output(self.inputs[k]) for k in wrt])

    @derived
    def jvp(self, wrt: tuple[int, ...], kept: tuple[int, ...], at: int | None = None, /) -> Routine:
        """The tangents of the `kept` outputs. Tangents of the inputs `wrt` are put in `at` an input, or last."""
        shapes, nodes, tangents = self._with_more([self.inputs[k] for k in wrt], at)
        own = [operand for operand in nodes if not any(operand is added for added in tangents)]
        seeds = {(k, e): t for k, operand in zip(wrt, tangents) for e, t in enumerate(operand)}
        changes = push_forward(self.graph, self.graph.values(own, replay), seeds)
        graph = freeze([changes[k] for k in kept], nodes)
        return Routine(f"{self.name}_tangent", graph, shapes, [Output(self.outputs[k].shape) for k in kept])

    def _with_more(self, more: list[Dims], at: int | None) -> tuple[list[Dims], list[list[Node]], list[list[Node]]]:
        at = len(self.inputs) if at is None else at
        shapes = [*self.inputs[:at], *more, *self.inputs[at:]]
        nodes = _placeholders(shapes)
        return shapes, nodes, nodes[at : at + len(more)]

    @derived
    def only(self, kept: tuple[int, ...], /) -> Routine:
        """The routine with just these outputs."""
        graph = Graph(self.graph.instructions, [self.graph.outputs[k] for k in kept]).rewrite(replay)
        return Routine(self.name, graph, self.inputs, [self.outputs[k] for k in kept])

    @derived
    def taking_largest(self) -> Routine:
        """With `LARGEST` as a last input, so that one kernel serves every dtype of result. Or else itself."""
        if not any(instruction.opcode is Opcode.LARGEST for instruction in self.graph.instructions):
            return self
        nodes = _placeholders([*self.inputs, ()])

        def rule(instruction: Instruction, args: list[Node]) -> Node:
            return nodes[-1][0] if instruction.opcode is Opcode.LARGEST else replay(instruction, args)

        return Routine(self.name, freeze(self.graph.evaluate(nodes, rule), nodes), [*self.inputs, ()], self.outputs)


def trace(name: str, formula: Callable[..., object], shapes: Sequence[Dims]) -> Routine:
    """Record `formula`, which takes one array per shape and returns an array or a tuple of them."""
    nodes = _placeholders(shapes)
    returned = formula(*(traced(plain(operand).reshape(shape)) for operand, shape in zip(nodes, shapes)))
    results = [plain(traced(result)) for result in (returned if isinstance(returned, tuple) else (returned,))]
    outputs = [Output(r.shape, all(node.is_boolean for node in r.flat)) for r in results]
    values = [r.flat if output.boolean else map(number, r.flat) for r, output in zip(results, outputs)]
    return Routine(name, freeze(values, nodes), shapes, outputs)
