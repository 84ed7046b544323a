"""Lowering a computation to its kernel body: one graph that says all that happens at one position of the loops.

The body checks indices, reads through them, and turns absent records into NaN. It keeps the digits of time stamps.
A back end adds only its loops, its reads and writes of memory, and a rule for each operation.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from .._core.dtypes import FLOATS, ITEMSIZE, POSITION
from .._core.records import Dims
from .._graph.gates import with_gates, without_rules
from .._graph.graph import Graph, Instruction, freeze, verbatim
from .._graph.lowering import for_precision, with_multiply_adds
from .._graph.nodes import Node, build, cast, constant, lift, select
from .._graph.opcodes import Opcode, Type
from .._graph.routines import Routine, derived
from .lookups import Lookup

_COMPARISONS = (Opcode.LT, Opcode.LE, Opcode.EQ)


class Step(NamedTuple):
    """What a computation does at each position, without its labels.

    Its operands are the routine's inputs, the length of each lookup's axis, and the results. The routine's last
    `carried` inputs and outputs are no operands: they are what a scan hands from one position to the next.
    """

    routine: Routine
    through: tuple[int | None, ...]  # the lookup, if any, that reaches each operand
    lookups: tuple[Lookup, ...] = ()
    carried: int = 0
    reduction: str = "sum"

    @classmethod
    def of(cls, routine: Routine) -> Step:
        return cls(routine, (None,) * (len(routine.inputs) + len(routine.outputs)))

    @property
    def first_length(self) -> int:
        return len(self.routine.inputs) - self.carried

    @property
    def first_result(self) -> int:
        return self.first_length + len(self.lookups)

    @property
    def shapes(self) -> list[Dims]:
        """The record shape of each operand, and then of each carried value."""
        routine = self.routine
        return [*routine.inputs[: self.first_length], *[()] * len(self.lookups), *(x.shape for x in routine.outputs)]

    @property
    def key(self) -> str:
        """Equal for steps that take the same code. An input's first length does not change it."""
        inputs = [(len(shape), shape[1:]) for shape in self.routine.inputs]
        return f"{self.routine.graph.digest}{inputs}{[tuple(x) for x in self.routine.outputs]}{self[1:]}"


class Found(NamedTuple):
    """The instructions that give a lookup's position, which is 0 if no record is there, and whether one is."""

    position: int
    present: int


class Body(NamedTuple):
    """`graph` reads each carried value as one more operand, after the results. The rest are positions in it."""

    graph: Graph
    results: dict[int, tuple[int, ...]]  # by operand: the elements to store, or to combine with what is there
    carries: dict[int, tuple[int, ...]]  # likewise, what is handed on
    found: list[Found]
    fault: int  # whether some index was out of range


class _Reader:
    """Makes the nodes that read a step's operands."""

    def __init__(self, step: Step, dtypes: Sequence[str | None], keeps_bad_indices: bool) -> None:
        self._step, self._dtypes, self.fault = step, dtypes, lift(False)
        self._found: dict[int, tuple[Node, Node]] = {}
        self._seen: dict[int, tuple[Node, Node]] = {}
        for j, lookup in enumerate(step.lookups):
            index, length = self.raw(lookup.operand, 0, Type.INT64), self.raw(step.first_length + j, 0, Type.INT64)
            missing = length if lookup.missing == "length" else constant(lookup.missing or 0, Type.INT64)
            is_absent = (index == missing) & (lookup.missing is not None)
            if lookup.wraps and not str(dtypes[lookup.operand]).startswith("u"):
                index = index + select(index < 0, length, 0)
            present = (index >= 0) & (index < length) & ~is_absent
            is_bad = ~(present | is_absent)
            otherwise = select(is_bad, length + 1, 0) if keeps_bad_indices and not lookup.is_lenient else 0
            # After a bad index a strict call raises, so its record needs no masking.
            present = present if lookup.missing is not None or lookup.is_lenient else lift(True)
            self._found[j] = select(is_bad | is_absent, otherwise, index), present
            self._seen[lookup.operand] = present, is_absent
            self.fault |= is_bad

    @property
    def found(self) -> list[tuple[Node, Node]]:
        return list(self._found.values())

    def raw(self, k: int, element: int, type: Type) -> Node:
        lookup = self._step.through[k] if k < len(self._step.through) else None
        opcode, args = (Opcode.INPUT, ()) if lookup is None else (Opcode.LOAD, self._found[lookup])
        return Node(opcode, args, (k, element), type)

    def or_nan(self, k: int, value: Node) -> Node:
        lookup = self._step.through[k]
        return (
            value if lookup is None else select(self._found[lookup][1], value, math.nan if value.type.is_float else 0)
        )

    def read(self, k: int, element: int, type: Type, real: Type) -> Node:
        """An element of one of the routine's inputs. An index is 1 if present, 0 if missing and NaN if bad."""
        if k >= self._step.first_length:
            return self.raw(k - self._step.first_length + len(self._step.through), element, type)
        if k in self._seen:
            present, is_absent = self._seen[k]
            return select(present, constant(1, type), select(is_absent, constant(0, type), math.nan))
        return cast(self.or_nan(k, self.raw(k, element, real if type is Type.BOOL else type)), type)

    def _is_whole(self, x: Node) -> bool:
        return x.opcode is Opcode.CONST or self._dtypes[_operand(x)] not in (*FLOATS, None)

    def _whole(self, x: Node) -> Node:
        return cast(x, Type.INT64) if x.opcode is Opcode.CONST else self.raw(_operand(x), 0, Type.INT64)

    def _parts(self, x: Node) -> tuple[Node, Node]:
        """Two float64 values that add up to it exactly."""
        is_constant = x.opcode is Opcode.CONST
        high = constant(x.value, Type.FLOAT64) if is_constant else self.raw(_operand(x), 0, Type.FLOAT64)
        if not is_constant and self._dtypes[_operand(x)] not in ("int64", "uint64", None):
            return high, constant(0, Type.FLOAT64)
        is_rounded = (abs(high) >= 2.0**53) & (abs(high) < 2.0**63)
        low = self._whole(x) - cast(select(is_rounded, high, 0), Type.INT64)
        return high, select(is_rounded, cast(low, Type.FLOAT64), 0)

    def exactly(self, opcode: Opcode, a: Node, b: Node) -> Node:
        """The difference or a comparison of two scalar inputs or constants, formed before either is rounded."""
        if self._is_whole(a) and self._is_whole(b):
            high, low = cast(self._whole(a) - self._whole(b), Type.FLOAT64), constant(0, Type.FLOAT64)
            high_b = low_b = low
        else:
            (high, low), (high_b, low_b) = self._parts(a), self._parts(b)
        for x in (x for x in (a, b) if x.opcode is not Opcode.CONST):
            high = self.or_nan(_operand(x), high)
        if opcode is Opcode.SUB:  # subtracting throughout keeps the sign of a zero
            return cast((high - high_b) - (low_b - low), a.type)
        return ((high < high_b) & (opcode is not Opcode.EQ)) | ((high == high_b) & build(opcode, low, low_b))


def _operand(x: Node) -> int:
    assert isinstance(x.detail, tuple) and isinstance(x.detail[0], int)
    return x.detail[0]


def _stamps(graph: Graph, routine: Routine, instruction: Instruction) -> list[Instruction]:
    """Its arguments, if it subtracts or compares scalar inputs or large whole constants. They may be time stamps."""
    if instruction.opcode is not Opcode.SUB and instruction.opcode not in _COMPARISONS:
        return []
    found = []
    for x in (graph.instructions[i] for i in instruction.args):
        if x.opcode is Opcode.SELECT and graph.instructions[x.args[2]][:2] == (Opcode.STOP, x.args[1:2]):
            x = graph.instructions[x.args[1]]  # it only masks the gradient
        is_stamp = x.opcode is Opcode.CONST and 2**24 < abs(x.value) < 2**63 and x.value % 1 == 0
        if x.type.is_float and (is_stamp or (x.opcode is Opcode.INPUT and not routine.inputs[x.element[0]])):
            found.append(x)
    return found if len(found) == 2 and (instruction.opcode is Opcode.SUB or found[0].type is Type.FLOAT64) else []


@derived
def rounded_inputs(routine: Routine) -> frozenset[int]:
    """The inputs whose digits a float32 call loses. Time stamps that are only subtracted are not among them."""
    graph = for_precision(routine.graph, Type.FLOAT32, [Opcode.STOP])
    used = {i for output in graph.outputs for i in output}
    for instruction in graph.instructions:
        args = [graph.instructions[i] for i in instruction.args]
        is_far = any(x.opcode is Opcode.CONST and not 0 < abs(x.value) < 2**63 for x in args)
        if not (_stamps(graph, routine, instruction) or (instruction.opcode in _COMPARISONS and is_far)):
            used.update(instruction.args)
    inputs = (graph.instructions[i] for i in used)
    return frozenset(x.element[0] for x in inputs if x.opcode is Opcode.INPUT and x.type is Type.FLOAT32)


def _lowered(step: Step, graph: Graph, real: Type, dtypes: Sequence[str | None], keeps_bad_indices: bool) -> Graph:
    reader, routine = _Reader(step, dtypes, keeps_bad_indices), step.routine
    indices = {lookup.operand for lookup in step.lookups}

    def loses_digits(x: Instruction) -> bool:
        if x.opcode is Opcode.CONST:
            return False
        dtype = dtypes[x.element[0]] or "int64"
        return dtype not in (POSITION, x.type.value) and ITEMSIZE[dtype] >= ITEMSIZE[x.type.value]

    def rule(instruction: Instruction, args: list[Node]) -> Node:
        if instruction.opcode is Opcode.INPUT:
            return reader.read(*instruction.element, instruction.type, real)
        stamps = _stamps(graph, routine, instruction)
        operands = {x.element[0] for x in stamps if x.opcode is Opcode.INPUT}
        if operands and max(operands) < step.first_length and not operands & indices and any(map(loses_digits, stamps)):
            return reader.exactly(instruction.opcode, *(verbatim(x, []) for x in stamps))
        return verbatim(instruction, args)

    return freeze([*graph.evaluate(None, rule), *reader.found, [reader.fault]])


def _body(step: Step, graph: Graph) -> Body:
    count = len(step.through) - step.first_result
    *outputs, (fault,) = graph.outputs
    results, carries, found = outputs[:count], outputs[count : count + step.carried], outputs[count + step.carried :]
    return Body(
        graph,
        dict(enumerate(results, step.first_result)),
        dict(enumerate(carries, len(step.through))),
        [Found(*pair) for pair in found],
        fault,
    )


def kernel_body(step: Step, real: Type, dtypes: Sequence[str | None], expanded: Collection[Opcode]) -> Body:
    """For a back end that has no rule for the `expanded` operations. A dtype of None is known only at run time."""
    graph = for_precision(step.routine.graph, real, {*expanded, Opcode.STOP})
    return _body(step, with_multiply_adds(_lowered(step, graph, real, dtypes, False)))


@derived
def array_body(_: Routine, step: Step, real: Type, dtypes: tuple[str, ...], is_differentiated: bool) -> Body:
    """For a library of arrays, which refuses a bad index itself, and may differentiate the operations that it runs."""
    graph = for_precision(without_rules(step.routine.graph) if is_differentiated else step.routine.graph, real)
    graph = _lowered(step, graph, real, dtypes, True)
    return _body(step, with_gates(graph) if is_differentiated else graph)
