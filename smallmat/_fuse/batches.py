"""From a trace of a few records at once, as `batched=True` makes, to the trace of one."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping

import numpy as np

from .._graph.arrays import Symbolic
from .._graph.graph import Graph, Instruction, replay
from .._graph.nodes import Node
from .._graph.opcodes import COMMUTATIVE, Opcode
from .._graph.routines import Routine, trace
from .captured import Captured
from .lengths import turning_points

_COUNTS = (2, 3)
"""The batches that are always tried. One record could not show records mixing, and `squeeze` would drop its axis."""
_LONGEST_TRIED = 32


class Mixes(ValueError):
    """The function does not treat each record of a batch on its own."""


class Varies(Mixes):
    def __init__(self) -> None:
        super().__init__("the arithmetic of a record depends on how many records there are, or on its place among them")


def counts_to_try(captured: Captured) -> list[int]:
    """The usual batches, and one to each side of every length at which the code may change course."""
    paths = [*captured.constants.values(), *captured.tensors.values()]
    constants = {path.steps[-1].key if path.steps else path.name: path.value for path in paths}
    points = turning_points(captured.functions, constants)
    if max(points, default=0) >= _LONGEST_TRIED:
        raise Varies
    return [*_COUNTS, *sorted({*points, *(point + 1 for point in points)} - {*_COUNTS})]


def _number(known: dict[Hashable, int], instruction: Instruction, args: list[int]) -> int:
    """A number that is equal for equal arithmetic, whatever the order in which that was traced."""
    opcode, _, detail, type = instruction
    rule, parts = functools.partial(_number, known), detail if isinstance(detail, tuple) else [detail]
    meaning = [x.evaluate(None, rule) if isinstance(x, Graph) else x for x in parts]
    key = opcode, type, repr(meaning), *(sorted(args) if opcode in COMMUTATIVE else args)
    return known.setdefault(key, len(known))


def _without_derivatives(graph: Graph) -> Graph:
    def rule(instruction: Instruction, args: list[Node]) -> Node:
        if instruction.opcode is Opcode.RULED:
            return Node(Opcode.RULED, tuple(args[instruction.derivative.inputs :]), None, instruction.type)
        if instruction.opcode is Opcode.ITEM and args[0].opcode is Opcode.RULED:
            return args[0].args[instruction.item]
        return args[0] if instruction.opcode is Opcode.STOP else replay(instruction, args)

    return graph.rewrite(rule)


def have_same_values(a: Routine, b: Routine) -> bool:
    """Whether two routines do the same arithmetic, whatever their derivatives are."""
    rule = functools.partial(_number, {})
    return _without_derivatives(a.graph).evaluate(None, rule) == _without_derivatives(b.graph).evaluate(None, rule)


def _formulas(routine: Routine, arrays: int, count: int, known: dict[Hashable, int]) -> list[list[list[int]]]:
    """For each record and result, a number for each element, which is the same wherever the arithmetic is."""
    sizes = [math.prod(shape) // count for shape in routine.inputs[:arrays]]

    def rule(instruction: Instruction, args: list[tuple[int, int | None]]) -> tuple[int, int | None]:
        detail = instruction.detail
        records = {record for _, record in args} - {None}
        if instruction.opcode is Opcode.INPUT and (k := instruction.element[0]) < arrays:
            record, element = divmod(instruction.element[1], sizes[k])
            records, detail = {record}, (k, element)
        number = _number(known, instruction._replace(detail=detail), [number for number, _ in args])
        return number, -1 if len(records) > 1 else next(iter(records), None)

    results = routine.graph.evaluate(None, rule)
    rows = [
        [values[k * len(values) // count : (k + 1) * len(values) // count] for values in results] for k in range(count)
    ]
    if any(record not in (k, None) for k, row in enumerate(rows) for values in row for _, record in values):
        raise Mixes(
            f"in a batch of {count}, the result of one record depends on another; "
            "give each sum, norm and cross product its dim, and reduce over the batch outside"
        )
    return [[[number for number, _ in values] for values in row] for row in rows]


def of_one_record(routines: Mapping[int, Routine], arrays: int) -> Routine:
    """`routines` has a trace for each length of the batch, in which the first `arrays` inputs have the batch axis."""
    for count, routine in routines.items():
        shapes = [output.shape for output in routine.outputs if output.shape[:1] != (count,)]
        if shapes and count > 1:
            raise Mixes(
                f"a batch of {count} gives a result of shape {shapes[0]}, but with batched=True each result keeps "
                "the batch as its first axis; reduce over the batch outside, or with smallmat.summed"
            )
    known: dict[Hashable, int] = {}
    first, *others = [row for count, x in routines.items() for row in _formulas(x, arrays, count, known)]
    if any(row != first for row in others):
        raise Varies
    whole = routines[_COUNTS[0]]

    def formula(*records: Symbolic) -> tuple[Symbolic, ...]:
        given = [np.stack([x] * _COUNTS[0]) if k < arrays else x for k, x in enumerate(records)]
        return tuple(result[0] for result in whole.inline(*given))

    return trace(whole.name, formula, [shape[k < arrays :] for k, shape in enumerate(whole.inputs)], whole.types)
