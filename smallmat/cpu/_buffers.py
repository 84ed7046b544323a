"""Large records on a kernel's stack, where loops can reach their elements by number."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from llvmlite import ir

from ._arithmetic import (
    WORD,
    Value,
    constant,
    for_range,
    lanes_of,
    on_stack,
    widened,
)

Index = Value | int


class Matrix(NamedTuple):
    """Numbers in memory that is the kernel's own. The strides count numbers.

    With several lanes, each element is that many adjacent numbers. A row of a new matrix with one lane is padded with
    zeros to whole vectors, since stray subnormal numbers would slow the arithmetic beside them.
    """

    builder: ir.IRBuilder
    pointer: Value
    shape: tuple[int, int]
    strides: tuple[int, int]
    lanes: int = 1
    offset: int = 0

    @classmethod
    def new(cls, builder: ir.IRBuilder, real: ir.Type, shape: tuple[int, int], lanes: int, width: int) -> Matrix:
        """`width` is that of the vectors that will walk along its rows. A last one may start at its last element."""
        pitch = shape[1] * lanes if lanes > 1 else -(-shape[1] // width) * width
        pointer = on_stack(builder, real, shape[0] * pitch + width)
        pointer.align = 64
        matrix = cls(builder, pointer, shape, (pitch, lanes), lanes)
        if lanes == 1:
            matrix.store(constant(real, 0, width), shape[0], 0)
            with for_range(builder, WORD(0), WORD(shape[0] if pitch > shape[1] else 0)) as row:
                matrix.store(constant(real, 0, width), row, pitch - width)
        return matrix

    @property
    def real(self) -> ir.Type:
        return self.pointer.type.pointee

    @property
    def flat(self) -> Matrix:
        """Its columns are offsets in the whole of the memory."""
        return self._replace(strides=(0, 1), offset=0)

    def in_lane(self, lane: Index) -> Matrix:
        return self._replace(pointer=self.builder.gep(self.pointer, [lane]), lanes=1) if self.lanes > 1 else self

    def from_row(self, row: Value) -> Matrix:
        return self._replace(pointer=self.builder.gep(self.pointer, [self.builder.mul(row, WORD(self.strides[0]))]))

    def _at(self, row: Index, column: Index, count: int) -> Value:
        pairs = list(zip((row, column), self.strides))
        pointer = self.pointer
        for index, stride in (pair for pair in pairs if not isinstance(pair[0], int)):
            pointer = self.builder.gep(pointer, [self.builder.mul(index, WORD(stride))])
        fixed = self.offset + sum(index * stride for index, stride in pairs if isinstance(index, int))
        pointer = self.builder.gep(pointer, [WORD(fixed)])
        return pointer if count == 1 else self.builder.bitcast(pointer, widened(self.real, count).as_pointer())

    def load(self, row: Index, column: Index, count: int = 1) -> Value:
        """`count` adjacent numbers."""
        return self.builder.load(self._at(row, column, count), align=4)

    def store(self, value: Value, row: Index, column: Index) -> None:
        self.builder.store(value, self._at(row, column, lanes_of(value)), align=4)

    def element(self, row: int, column: int) -> Element:
        return Element(self, self.offset + row * self.strides[0] + column * self.strides[1])

    def elements(self) -> list[Element]:
        return [self.element(i, j) for i in range(self.shape[0]) for j in range(self.shape[1])]

    def walk(self, width: int, visit: Callable[[Index, Index, int], None]) -> None:
        """`visit(row, column, count)` for runs of `width` elements, and for what is left of each row."""
        builder, (rows, columns) = self.builder, self.shape
        with for_range(builder, WORD(0), WORD(rows)) as row:
            if width == 1 and columns > 32:
                with for_range(builder, WORD(0), WORD(columns)) as column:
                    visit(row, column, 1)
                return
            for start in range(0, columns, width):
                visit(row, start, min(width, columns - start))

    def copy_from(self, source: Matrix, width: int) -> None:
        """Both have one lane."""
        run = width if source.strides[1] == self.strides[1] == 1 else 1
        source.walk(run, lambda row, column, count: self.store(source.load(row, column, count), row, column))


class Element(NamedTuple):
    """A value that is still in a matrix. It is read only where it is used by itself."""

    matrix: Matrix
    offset: int
