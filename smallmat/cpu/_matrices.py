"""Large products and eliminations as loops, in which a vector holds neighbouring elements of one row.

They compute what `_graph/rows.py` describes, one record at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from llvmlite import ir

from .._graph.graph import Instruction, MatrixOperation
from .._graph.opcodes import Opcode, Type
from ._arithmetic import TYPES, WORD, Arithmetic, Value, constant, do_while, for_range, smaller, splat
from ._buffers import Element, Index, Matrix
from ._deferred import Deferred, as_matrix, loaded
from ._memory import Records

_CHEAP = frozenset(map(Opcode, ("add", "sub", "mul", "fma", "neg", "select")))
_MOST_DEFERRED = 4  # operations, each of which is done again at every use
_TOTALS, _MOST_ACROSS = 12, 3  # vectors of a product that are summed at once, which leaves registers for their terms


def _folded(
    builder: ir.IRBuilder, start: Value, stop: Value, first: list[Value], step: Callable[..., list[Value]]
) -> list[Value]:
    """`values = step(index, *values)` for each index. There is at least one."""

    def turn(index: Value, *values: Value) -> tuple[list[Value], Value]:
        following = builder.add(index, WORD(1), flags=["nsw"])
        return [following, *step(index, *values)], builder.icmp_signed("<", following, stop)

    return do_while(builder, [start, *first], turn)[1:]


class _Loops:
    """Emits one operation on matrices that have one lane. Meanwhile it asks for the next record of the `streams`."""

    def __init__(self, builder: ir.IRBuilder, real: ir.Type, width: int, streams: Sequence[Records]) -> None:
        self._builder, self._real, self._width, self._streams = builder, real, width, streams

    def _new(self, rows: int, columns: int) -> Matrix:
        return Matrix.new(self._builder, self._real, (rows, columns), 1, self._width)

    def _spread(self, x: Value) -> Value:
        return splat(self._builder, x, self._width)

    def _fma(self, *args: Value) -> Value:
        return Arithmetic(self._builder, self._width).intrinsic("fmuladd", list(args))

    def _prefetch(self, turn: Value, turns: int) -> None:
        for stream in self._streams:
            stream.prefetch_next(turn, turns)

    def product(self, a: Matrix, b: Matrix) -> Matrix:
        """A tile of the result stays in registers while its terms go by. Every sum is taken in order."""
        builder, width, (rows, inner), columns = self._builder, self._width, a.shape, b.shape[1]
        if b.strides[1] != 1:
            b, strided = self._new(inner, columns), b
            b.copy_from(strided, width)
        result, starts = self._new(rows, columns), range(0, columns, width)
        count = -(-len(starts) // _MOST_ACROSS)
        for p in range(count):
            panel = starts[p * len(starts) // count : (p + 1) * len(starts) // count]
            tiles = -(-rows // (_TOTALS // len(panel)))
            with for_range(builder, WORD(0), WORD(tiles)) as tile:
                self._prefetch(builder.add(tile, WORD(p * tiles)), count * tiles)
                height = -(-rows // tiles)  # The last tile may overlap the one before.
                self._tile(
                    a, b, result, smaller(builder, builder.mul(tile, WORD(height)), WORD(rows - height)), height, panel
                )
        return result

    def _tile(self, a: Matrix, b: Matrix, result: Matrix, top: Value, height: int, panel: range) -> None:
        builder, a, result = self._builder, a.from_row(top), result.from_row(top)
        places = [(row, column) for row in range(height) for column in panel]

        def step(k: Value, *totals: Value) -> list[Value]:
            terms, before = {column: b.load(k, column, self._width) for column in panel}, iter(totals)
            factors = (self._spread(a.load(row, k)) for row in range(height))
            return [self._fma(factor, terms[column], next(before)) for factor in factors for column in panel]

        zeros = [constant(self._real, -0.0, self._width)] * len(places)
        for total, place in zip(_folded(builder, WORD(0), WORD(a.shape[1]), zeros, step), places):
            result.store(total, *place)

    def elimination(self, operation: MatrixOperation, a: Matrix, b: Matrix | None) -> Matrix:
        """Each row has the triangle, and from the next whole vector on the solution. A last row has the sign."""
        builder, width, (kind, size, _, columns) = self._builder, self._width, operation
        right = -(-size // width) * width
        work = self._new(size + 1, right + columns)
        with for_range(builder, WORD(0), WORD(size)) as row:
            for column in range(0, right, width) if kind == "definite" else [right - width]:
                work.store(constant(self._real, 0, width), row, column)
            if kind == "definite":
                with for_range(builder, row, WORD(size)) as column:
                    work.store(a.load(column, row), row, column)
        if kind != "definite":
            work.copy_from(a, width)
        if b is not None:
            work._replace(offset=right).copy_from(b, width)
        work.store(self._real(1), size, 0)
        for start in range(0, size, width):
            with for_range(builder, WORD(start), WORD(min(start + width, size))) as k:
                self._prefetch(k, size)
                self._eliminate(operation, work, k, range(start, right + columns, width))
        with for_range(builder, WORD(0), WORD(size if columns else 0)) as turn:
            self._substitute(operation, work, builder.sub(WORD(size - 1), turn), range(right, right + columns, width))
        return work

    def _row(self, work: Matrix, k: Index, columns: range) -> dict[int, Value]:
        return {column: work.load(k, column, self._width) for column in columns}

    def _subtract(
        self, work: Matrix, rows: tuple[Value, Value], factor: Callable[[Value], Value], top: dict[int, Value]
    ) -> None:
        """From each of the rows, take its factor times `top`."""
        with for_range(self._builder, *rows) as row:
            negated, own = self._spread(self._builder.fneg(factor(row))), work.from_row(row)
            for column, vector in top.items():
                own.store(self._fma(negated, vector, own.load(0, column, self._width)), 0, column)

    def _eliminate(self, operation: MatrixOperation, work: Matrix, k: Value, columns: range) -> None:
        """The first vector also covers columns that are done with. They come to hold numbers that nothing reads."""
        builder, size, below = self._builder, operation.rows, self._builder.add(k, WORD(1))
        if operation.kind == "definite":
            pivot = work.load(k, k)
            for start in range(columns.start, size, self._width):
                rows = below if start == columns.start else WORD(start), WORD(min(start + self._width, size))
                top = self._row(work, k, range(start, columns.stop, self._width))
                self._subtract(work, rows, lambda row: builder.fdiv(work.load(k, row), pivot), top)
            return

        def larger(row: Value, best: Value, largest: Value) -> list[Value]:
            own = Arithmetic(builder).intrinsic("fabs", [work.load(row, k)])
            is_larger = builder.fcmp_ordered(">", own, largest)
            return [builder.select(is_larger, row, best), builder.select(is_larger, own, largest)]

        best, _ = _folded(builder, k, WORD(size), [k, self._real(0)], larger)
        pivot, top, sign = work.load(best, k), self._row(work, best, columns), work.load(size, 0)
        for column, vector in self._row(work, k, columns).items():
            work.store(vector, best, column)
            work.store(top[column], k, column)
        work.store(builder.select(builder.icmp_signed("==", best, k), sign, builder.fneg(sign)), size, 0)
        if operation.kind == "adjugate":
            pivot = builder.select(builder.fcmp_ordered("==", pivot, self._real(0)), self._real(1), pivot)
        self._subtract(work, (below, WORD(size)), lambda row: builder.fdiv(work.load(row, k), pivot), top)

    def _substitute(self, operation: MatrixOperation, work: Matrix, k: Value, columns: range) -> None:
        builder, pivot, top = self._builder, self._spread(work.load(k, k)), self._row(work, k, columns)
        if operation.kind == "adjugate":
            with for_range(builder, WORD(0), WORD(operation.rows)) as row:
                for column, vector in self._row(work, row, columns).items():
                    work.store(builder.fmul(vector, pivot), row, column)
        else:
            top = {column: builder.fdiv(vector, pivot) for column, vector in top.items()}
        for column, vector in top.items():
            work.store(vector, k, column)
        self._subtract(work, (WORD(0), k), lambda row: work.load(row, k), top)


def width_for(type: Type, vector_bytes: int) -> int:
    return vector_bytes // (4 if type is Type.FLOAT32 else 8)


class WithMatrices(Arithmetic):
    """The rule for graphs that may hold matrix instructions. What it gives must be `loaded` before any other use."""

    def __init__(
        self, builder: ir.IRBuilder, lanes: int = 1, vector_bytes: int = 32, streams: Sequence[Records] = ()
    ) -> None:
        super().__init__(builder, lanes)
        self._vector_bytes, self._streams = vector_bytes, streams

    def __call__(self, instruction: Instruction, args: list[Value]) -> Value:
        opcode, rule = instruction.opcode, functools.partial(super().__call__, instruction)
        if opcode is Opcode.MATRIX:
            return self._matrix(instruction.matrix, instruction.type, args)
        if opcode is Opcode.LOOP or not any(type(x) in (Element, Deferred) for x in args):
            return rule(args)
        size = 1 + sum(x.size for x in args if type(x) is Deferred)
        if opcode in _CHEAP and size <= _MOST_DEFERRED:
            return Deferred(self, instruction, args, size)
        return rule(list(map(loaded, args)))

    def in_register(self, value: Value) -> Value:
        return loaded(value)

    def _matrix(self, operation: MatrixOperation, type: Type, args: list[Value]) -> list[Element]:
        builder, width, (kind, rows, inner, columns) = self.builder, width_for(type, self._vector_bytes), operation
        a = as_matrix(args[: rows * inner], (rows, inner), builder, width, is_lower=kind == "definite")
        b = as_matrix(args[rows * inner :], (inner, columns), builder, width) if columns else None
        loops, self._streams = _Loops(builder, TYPES[type], width, self._streams), ()
        with for_range(builder, WORD(0), WORD(self.lanes)) as lane:
            a, b = a.in_lane(lane), b and b.in_lane(lane)
            found = loops.product(a, b) if b and kind == "product" else loops.elimination(operation, a, b)
            if self.lanes > 1:
                found, own = Matrix.new(builder, TYPES[type], found.shape, self.lanes, width), found
                found.in_lane(lane).copy_from(own, width)
        right = found.shape[1] - columns
        solution = [found.element(i, right + j) for i in range(rows) for j in range(columns)]
        if kind == "product":
            return solution
        return [
            *solution,
            *(found.element(i, j) for i in range(rows) for j in range(i, rows)),
            found.element(rows, 0),
        ]
