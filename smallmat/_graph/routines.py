"""A routine is a graph together with the shapes and types of the records that it takes and gives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

from .._core.dtypes import is_moved_by_float32
from .._core.locking import cached_property
from .._core.records import Dims
from . import zeros as expected
from .arrays import Symbolic, plain, traced
from .derivatives import pull_back, push_forward
from .graph import Graph, Instruction, freeze, placeholders, replay
from .lowering import specialised
from .nodes import Node, cast, common_type, lift
from .opcodes import Opcode, Type

_Derive = TypeVar("_Derive", bound=Callable[..., object])


class Output(NamedTuple):
    shape: Dims
    type: Type = Type.REAL

    @property
    def boolean(self) -> bool:
        return self.type is Type.BOOL


def derived(derive: _Derive) -> _Derive:
    """Keep what `derive(origin, *arguments)` returns on the origin, so that it is freed with it."""

    @functools.wraps(derive)
    def cached(origin: object, *args: Hashable) -> object:
        made, key = vars(origin).setdefault("_derived", {}), (derive, *args)
        return made[key] if key in made else made.setdefault(key, derive(origin, *args))

    return cached  # type: ignore[return-value]


def _placeholders(shapes: Sequence[Dims], types: Sequence[Type]) -> list[list[Node]]:
    return [placeholders(k, math.prod(shape), type) for k, (shape, type) in enumerate(zip(shapes, types))]


class Routine:
    """A function from input records to output records. `zeros` are the elements that a caller must leave at zero."""

    def __init__(
        self,
        name: str,
        graph: Graph,
        inputs: Sequence[Dims],
        outputs: Sequence[Output],
        types: Sequence[Type] = (),
        zeros: Sequence[expected.Zeros] = (),
    ) -> None:
        self.name, self.graph, self.inputs, self.outputs = name, graph, tuple(inputs), tuple(outputs)
        self.types, self.zeros = (*types, *[Type.REAL] * (len(inputs) - len(types))), tuple(zeros)

    def __reduce__(self) -> tuple[object, ...]:
        return Routine, (self.name, self.graph, self.inputs, self.outputs, self.types, self.zeros)

    def __repr__(self) -> str:
        return self.key

    @cached_property
    def key(self) -> str:
        """Equal for routines that compute the same, in any process."""
        return f"{self.graph.digest}{self.inputs}{self.types}{[tuple(output) for output in self.outputs]}{self.zeros}"

    @cached_property
    def has_large_constants(self) -> bool:
        """Whether it holds a number, such as a map coordinate, that float32 would spoil."""
        constants = (x for x in self.graph.everywhere() if x.opcode is Opcode.CONST and x.type is Type.REAL)
        return any(is_moved_by_float32(x.value) for x in constants)

    def applied_to(self, records: Sequence[object]) -> tuple[Routine, list[list[Node]]]:
        """The routine for these traced records, and its inputs. Given floats of a fixed type, it computes in that."""
        given = [list(map(lift, plain(record).flat)) for record in records]
        found = common_type([x for own, type in zip(given, self.types) if type is Type.REAL for x in own])
        routine = self.computing_in(found) if found in (Type.FLOAT32, Type.FLOAT64) else self
        for zeros in self.zeros:
            expected.expect([given[zeros.operand][e] for e in zeros.elements], zeros.name, zeros.what)
        return routine, [[cast(x, type) for x in own] for own, type in zip(given, routine.types)]

    def inline(self, *records: object) -> list[Symbolic]:
        """Apply the routine to traced records."""
        routine, inputs = self.applied_to(records)
        outputs = routine.graph.evaluate(inputs, replay)
        return [traced(plain(values).reshape(output.shape)) for values, output in zip(outputs, self.outputs)]

    @derived
    def computing_in(self, real: Type, /) -> Routine:
        """The routine with one type of float in place of `REAL`."""
        outputs = [Output(shape, real if type is Type.REAL else type) for shape, type in self.outputs]
        types = [real if type is Type.REAL else type for type in self.types]
        return Routine(self.name, specialised(self.graph, real), self.inputs, outputs, types, self.zeros)

    @derived
    def vjp(self, wrt: tuple[int, ...], given: tuple[int, ...], at: int | None = None, /) -> Routine:
        """The gradients of the inputs `wrt`. Cotangents of the `given` outputs are put in `at` an input, or last."""

        def gradients(values: list[Node], cotangents: list[list[Node]]) -> list[list[Node]]:
            seeds = [pair for k, gs in zip(given, cotangents) for pair in zip(self.graph.outputs[k], gs)]
            found = pull_back(self.graph, values, seeds, wrt)
            return [[found[k, e] for e in range(math.prod(self.inputs[k]))] for k in wrt]

        return self._derivative("backward", gradients, [self.outputs[k] for k in given], self._like_inputs(wrt), at)

    @derived
    def jvp(self, wrt: tuple[int, ...], kept: tuple[int, ...], at: int | None = None, /) -> Routine:
        """The tangents of the `kept` outputs. Tangents of the inputs `wrt` are put in `at` an input, or last."""

        def changes(values: list[Node], tangents: list[list[Node]]) -> list[list[Node]]:
            seeds = {(k, e): t for k, operand in zip(wrt, tangents) for e, t in enumerate(operand)}
            return push_forward(Graph(self.graph.instructions, [self.graph.outputs[k] for k in kept]), values, seeds)

        return self._derivative("tangent", changes, self._like_inputs(wrt), [self.outputs[k] for k in kept], at)

    def with_inputs_at(self, at: int, count: int, type: Type = Type.REAL) -> tuple[list[Dims], list[Type]]:
        """The shapes and types of the inputs, with so many scalars put in."""
        shapes, types = list(self.inputs), list(self.types)
        shapes[at:at], types[at:at] = [()] * count, [type] * count
        return shapes, types

    def _like_inputs(self, chosen: Sequence[int]) -> list[Output]:
        return [Output(self.inputs[k], self.types[k]) for k in chosen]

    def _derivative(
        self,
        name: str,
        sweep: Callable[[list[Node], list[list[Node]]], list[list[Node]]],
        more: list[Output],
        outputs: list[Output],
        at: int | None,
    ) -> Routine:
        """The routine whose `outputs` are `sweep(the graph's values, the further inputs)`."""
        at, own = len(self.inputs) if at is None else at, self._like_inputs(range(len(self.inputs)))
        shapes, types = zip(*own[:at], *more, *own[at:])
        nodes = _placeholders(shapes, types)
        found = sweep(self.graph.values(nodes[:at] + nodes[at + len(more) :], replay), nodes[at : at + len(more)])
        graph = freeze([[cast(x, output.type) for x in values] for values, output in zip(found, outputs)], nodes)
        return Routine(f"{self.name}_{name}", graph, shapes, outputs, types, self.zeros)

    @derived
    def only(self, kept: tuple[int, ...], /) -> Routine:
        """The routine with just these outputs."""
        graph = Graph(self.graph.instructions, [self.graph.outputs[k] for k in kept]).rewrite(replay)
        return Routine(self.name, graph, self.inputs, [self.outputs[k] for k in kept], self.types, self.zeros)

    @derived
    def taking_largest(self, at: int, /) -> Routine:
        """With `LARGEST` put in `at` an input, so that one kernel serves every dtype of result. Or else itself."""
        if not any(instruction.opcode is Opcode.LARGEST for instruction in self.graph.instructions):
            return self
        shapes, types = self.with_inputs_at(at, 1)
        nodes = _placeholders(shapes, types)

        def rule(instruction: Instruction, args: list[Node]) -> Node:
            is_largest = instruction.opcode is Opcode.LARGEST
            return cast(nodes[at][0], instruction.type) if is_largest else replay(instruction, args)

        graph = freeze(self.graph.evaluate(nodes[:at] + nodes[at + 1 :], rule), nodes)
        return Routine(self.name, graph, shapes, self.outputs, types, self.zeros)


def trace(
    name: str,
    formula: Callable[..., object],
    shapes: Sequence[Dims],
    types: Sequence[Type] = (),
    inherited: Sequence[expected.Zeros] = (),
) -> Routine:
    """Trace `formula`, which takes one array per shape and returns an array or a tuple of them.

    A formula that masks the inputs of a routine hides them from it, and so passes on its zeros as `inherited`.
    """
    types = (*types, *[Type.REAL] * (len(shapes) - len(types)))
    nodes = _placeholders(shapes, types)
    with expected.collecting(nodes) as zeros:
        returned = formula(*(traced(plain(operand).reshape(shape)) for operand, shape in zip(nodes, shapes)))
    results = [plain(traced(result)) for result in (returned if isinstance(returned, tuple) else (returned,))]
    outputs = [Output(r.shape, r.flat[0].type if r.size else Type.REAL) for r in results]
    zeros_of_all = list(dict.fromkeys([*inherited, *zeros.values()]))
    return Routine(name, freeze([r.flat for r in results], nodes), shapes, outputs, types, zeros_of_all)


def computed_in(real: Type, formula: Callable[..., object], *records: object) -> list[Symbolic]:
    """`formula(*records)`, with its choices by precision made for `real`."""
    routine = trace("", formula, [plain(record).shape for record in records])
    return (routine if real is Type.REAL else routine.computing_in(real)).inline(*records)
