"""Moving values into and out of the matrices on the stack. Cheap arithmetic on their elements waits to be looped."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from .._graph.graph import Instruction
from .._graph.opcodes import Opcode
from ._arithmetic import (
    FLOAT,
    INT,
    TYPES,
    WORD,
    Arithmetic,
    Value,
    for_range,
    lanes_of,
    splat,
    type_of,
)
from ._buffers import Element, Index, Matrix
from ._memory import Records

_LEAST_LOOPED = 8
LEAST_ELEMENTS = 64  # of a record that is worth moving by loops


class Deferred(NamedTuple):
    """So many cheap operations on elements, as in `P + Q`. They wait until it is known whether a loop can do them."""

    arithmetic: Arithmetic
    instruction: Instruction
    args: list[Value]
    size: int


def _pattern(value: Value, offsets: list[int]) -> Hashable:
    """Equal for values that differ only in the `offsets` of their elements, which it collects."""
    if type(value) is Deferred:
        return value.instruction.opcode, *[_pattern(x, offsets) for x in value.args]
    if type(value) is Element:
        offsets.append(value.offset)
        return id(value.matrix.pointer)
    return id(value)


def _computed(value: Value, builder: ir.IRBuilder, count: int, offsets: Iterator[Index] | None = None) -> Value:
    """`count` numbers of a value's pattern, from elements at other `offsets` if those are given."""
    if type(value) is Element:
        return value.matrix.flat.load(0, next(offsets) if offsets else value.offset, count)
    if type(value) is not Deferred:
        return splat(builder, value, count)
    args = [_computed(x, builder, count, offsets) for x in value.args]
    if value.instruction.opcode is not Opcode.SELECT or count > 1 or not value.instruction.type.is_float:
        return Arithmetic(builder, count)(value.instruction, args)
    # LLVM would choose between floats by a branch, and a branch for each element takes seconds to compile.
    choice = builder.select(args[0], *(builder.bitcast(x, INT if x.type == FLOAT else WORD) for x in args[1:]))
    choice.set_metadata("unpredictable", builder.module.add_metadata([]))
    return builder.bitcast(choice, args[1].type)


def loaded(value: Value) -> Value:
    if type(value) is Deferred:
        return _computed(value, value.arithmetic.builder, value.arithmetic.lanes)
    return _computed(value, value.matrix.builder, value.matrix.lanes) if type(value) is Element else value


def _table(builder: ir.IRBuilder, rows: list[list[int]]) -> Value:
    kind = ir.ArrayType(ir.ArrayType(INT, len(rows[0])), len(rows))
    table = ir.GlobalVariable(builder.module, kind, builder.module.get_unique_name("offsets"))
    table.linkage, table.global_constant, table.initializer = "private", True, kind(rows)
    return table


def _fill(matrix: Matrix, values: Mapping[int, Value], width: int) -> None:
    """Store the values at their offsets. Those of one pattern share a loop, and neighbours share a vector."""
    builder, groups = matrix.builder, defaultdict[Hashable, list[list[int]]](list)
    for at, value in values.items():
        groups[_pattern(value, offsets := [at])].append(offsets)
    for group in groups.values():
        runs, singles = list[list[int]](), list[list[int]]()
        while group:
            is_run = matrix.lanes == 1 and group[:width] == [[x + k for x in group[0]] for k in range(width)]
            (runs if is_run else singles).append(group[0])
            del group[: width if is_run else 1]
        for rows, count in ((runs, width), (singles, matrix.lanes)):
            if len(rows) < _LEAST_LOOPED:
                for at, *_ in rows:
                    matrix.flat.store(_computed(values[at], builder, count), 0, at)
                continue
            table = _table(builder, rows)
            with for_range(builder, WORD(0), WORD(len(rows))) as k:
                cells = (builder.load(builder.gep(table, [INT(0), k, INT(j)])) for j in range(len(rows[0])))
                place, *others = (builder.zext(cell, WORD) for cell in cells)
                matrix.flat.store(_computed(values[rows[0][0]], builder, count, iter(others)), 0, place)


def _in_place(values: Sequence[Value], shape: tuple[int, int], is_read: np.ndarray) -> Matrix | None:
    """The matrix of these values, if those that are read already lie evenly spaced in one piece of memory."""
    elements = [x for x, own in zip(values, is_read.flat) if own and type(x) is Element]
    if len(elements) < is_read.sum() or any(x.matrix.pointer is not elements[0].matrix.pointer for x in elements):
        return None
    offsets = np.zeros(shape, int)
    offsets[is_read] = [x.offset for x in elements]
    first, corner = offsets[0, 0], offsets[-1, 0]
    strides = (corner - first) // max(shape[0] - 1, 1), (offsets[-1, 1] - corner if shape[1] > 1 else 1)
    if (offsets != first + np.tensordot(strides, np.indices(shape), 1))[is_read].any():
        return None
    return elements[0].matrix._replace(shape=shape, strides=(int(strides[0]), int(strides[1])), offset=int(first))


def as_matrix(
    values: Sequence[Value], shape: tuple[int, int], builder: ir.IRBuilder, width: int, is_lower: bool = False
) -> Matrix:
    """The values where they lie, or else a copy. If it `is_lower`, what is above the diagonal is never read."""
    is_read = np.tri(*shape, dtype=bool) if is_lower else np.ones(shape, bool)
    if matrix := _in_place(values, shape, is_read):
        return matrix
    first = loaded(values[0])
    matrix = Matrix.new(builder, TYPES[type_of(first)], shape, lanes_of(first), width)
    _fill(matrix, {x.offset: value for x, value, own in zip(matrix.elements(), values, is_read.flat) if own}, width)
    return matrix


def _as_rows(records: Records) -> tuple[int, int]:
    return math.prod(records.shape[:-1]), records.shape[-1]


def _run_for(records: Records, lanes: int, width: int) -> int:
    return width if lanes == 1 and records.has_adjacent_elements else 1


def read_record(records: Records, real: ir.Type, lanes: int, width: int) -> list[Element]:
    """A copy of each lane's record, whatever its dtype and its strides are."""
    matrix, run = Matrix.new(records.builder, real, _as_rows(records), lanes, width), _run_for(records, lanes, width)

    def copy(row: Index, column: Index, count: int) -> None:
        matrix.store(records.element(row, column, run > 1).load([0], count * lanes, real)[0], row, column)

    matrix.walk(run, copy)
    return matrix.elements()


def write_record(records: Records, values: Sequence[Value], width: int) -> None:
    matrix = as_matrix(values, _as_rows(records), records.builder, width)
    run = _run_for(records, matrix.lanes, width if matrix.strides[1] == 1 else 1)

    def copy(row: Index, column: Index, count: int) -> None:
        records.element(row, column, run > 1).store([matrix.load(row, column, count * matrix.lanes)])

    matrix.walk(run, copy)
