"""Moving records between memory and vectors that hold one element of several records.

Records travel in 128-bit pieces and are transposed within them, which SSE, AVX and NEON all do cheaply.
Loads may cross gaps between records but never the ends of the array; stores touch no gap.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from llvmlite import ir

from ._arithmetic import INT, POINTER, TYPES, WORD, Value, convert, join, lanes_of, shuffle, widened
from ._spec import Layout

_CACHE_LINE, _PREFETCH_BYTES = 64, 2048


def pick(builder: ir.IRBuilder, choices: Sequence[tuple[Value, int]]) -> Value:
    """The vector made of these (vector, lane) pairs."""
    sources = list({id(vector): vector for vector, _ in choices}.values())
    order, width = [lane for _, lane in choices], len(choices)
    # Blending first takes a single shuffle, but needs each source to give different lanes.
    blend_first = sorted(order) == list(range(width)) and all(lanes_of(source) == width for source in sources)
    result = None
    for source in sources:
        taken = {lane if blend_first else k for k, (vector, lane) in enumerate(choices) if vector is source}
        part = source if blend_first else shuffle(builder, source, source, [lane % lanes_of(source) for lane in order])
        blend = [k + width * (k in taken) for k in range(width)]
        result = part if result is None else shuffle(builder, result, part, blend)
    return shuffle(builder, result, result, order) if blend_first else result


def _transpose(builder: ir.IRBuilder, rows: list[Value]) -> list[Value]:
    """Transpose each square block of `len(rows)` lanes."""
    size, width = len(rows), lanes_of(rows[0])

    def weave(a: Value, b: Value, pattern: Sequence[int]) -> Value:
        order = [start + k % size + width * (k >= size) for start in range(0, width, size) for k in pattern]
        return shuffle(builder, a, b, order)

    if size == 2:
        return [weave(rows[0], rows[1], pattern) for pattern in ((0, 2), (1, 3))]
    pairs = [[weave(rows[k], rows[k + 1], pattern) for k in (0, 2)] for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [weave(a, b, pattern) for a, b in pairs for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]


class Records:
    """An operand from some record on. `step` and `strides` are in bytes: ints where known, else IR values."""

    def __init__(
        self,
        builder: ir.IRBuilder,
        layout: Layout,
        shape: tuple[int, ...],
        address: Value,
        step: Value,
        strides: Sequence[Value],
        itemsize: Value = None,
    ) -> None:
        self.builder, self.layout, self.shape, self.address = builder, layout, shape, address
        self.itemsize = int(layout.dtype[1]) if layout.dtype else itemsize
        self.step = step if layout.step is None else layout.step * self.itemsize
        self.strides = strides if layout.strides is None else [s * self.itemsize for s in layout.strides]

    def moved(self, count: Value, stride: Value = None) -> Records:
        """The operand `count` strides (by default, records) further on."""
        address = self._plus(self.address, self._times(count, self.step if stride is None else stride))
        return Records(self.builder, self.layout, self.shape, address, self.step, self.strides, self.itemsize)

    def offset(self, element: int) -> int:
        """An element's place within its record, in elements, where the strides are known."""
        assert self.layout.strides is not None
        return sum(int(i) * s for i, s in zip(np.unravel_index(element, self.shape), self.layout.strides))

    def _times(self, a: Value, b: Value) -> Value:
        if isinstance(a, int) and (isinstance(b, int) or a in (0, 1)):
            return a * b if isinstance(b, int) else b if a else 0
        return self.builder.mul(*(WORD(x) if isinstance(x, int) else x for x in (a, b)))

    def _plus(self, address: Value, distance: Value) -> Value:
        if isinstance(distance, int):
            return self.builder.gep(address, [WORD(distance)]) if distance else address
        return self.builder.gep(address, [distance])

    def _element(self, element: int, lane: int, dtype: str) -> Value:
        address = self._plus(self.address, self._times(lane, self.step))
        for index, stride in zip(np.unravel_index(element, self.shape), self.strides):
            address = self._plus(address, self._times(int(index), stride))
        return self.builder.bitcast(address, TYPES[dtype].as_pointer())

    def piece(self, offset: int, count: int, lane: int = 0) -> Value:
        """A pointer to `count` adjacent elements, `offset` elements into a lane's record."""
        assert self.layout.dtype is not None
        address = self._plus(self._plus(self.address, self._times(lane, self.step)), offset * self.itemsize)
        return self.builder.bitcast(address, widened(TYPES[self.layout.dtype], count).as_pointer())

    def prefetch(self, lanes: int) -> None:
        """Ask for records that the loop will soon reach. A prefetch never faults, so it may pass the array's end."""
        module, name = self.builder.module, "llvm.prefetch.p0"
        kind = ir.FunctionType(ir.VoidType(), [POINTER, INT, INT, INT])
        function = module.globals.get(name) or ir.Function(module, kind, name)
        for offset in range(0, self.step * lanes if isinstance(self.step, int) else 0, _CACHE_LINE):
            self.builder.call(function, [self._plus(self.address, _PREFETCH_BYTES + offset), INT(0), INT(3), INT(1)])

    def _is_double(self) -> Value:
        return self.builder.icmp_signed("==", self.itemsize, WORD(8))

    def load(self, elements: Sequence[int], lanes: int, real: ir.Type) -> dict[int, Value]:
        builder = self.builder
        if not elements:
            return {}
        if self.layout.dtype is None:
            arrivals = []
            with builder.if_else(self._is_double()) as branches:
                for branch, dtype in zip(branches, ("f8", "f4")):
                    with branch:
                        loaded = [convert(builder, self._gather(e, 1, dtype), real) for e in elements]
                        arrivals.append([(value, builder.block) for value in loaded])
            return {e: join(builder, *pair) for e, pair in zip(elements, zip(*arrivals))}
        values = self._load_pieces(elements, lanes) if lanes > 1 and self.layout.strides is not None else {}
        return {
            e: convert(builder, values[e] if e in values else self._gather(e, lanes, self.layout.dtype), real)
            for e in elements
        }

    def store(self, values: Sequence[Value]) -> None:
        """Store, or add to memory, one value per element."""
        builder = self.builder
        if self.layout.dtype is not None:
            self._store_as(values, self.layout.dtype)
            return
        with builder.if_else(self._is_double()) as branches:
            for branch, dtype in zip(branches, ("f8", "f4")):
                with branch:
                    self._store_as(values, dtype)

    def _store_as(self, values: Sequence[Value], dtype: str) -> None:
        builder, lanes, elements = self.builder, lanes_of(values[0]), range(len(values))
        values = [convert(builder, value, TYPES[dtype]) for value in values]
        if self.layout.adds:
            known = self.load(elements, lanes, TYPES[dtype]) if self.layout.dtype else None
            values = [builder.fadd(known[e] if known else self._gather(e, 1, dtype), values[e]) for e in elements]
        stored = self._store_pieces(values) if lanes > 1 and self.layout.strides is not None else set()
        for element in elements:
            for lane in range(0 if element in stored else lanes):
                scalar = builder.extract_element(values[element], INT(lane)) if lanes > 1 else values[element]
                builder.store(scalar, self._element(element, lane, dtype), align=1)

    def _gather(self, element: int, lanes: int, dtype: str) -> Value:
        scalars = [self.builder.load(self._element(element, lane, dtype), align=1) for lane in range(lanes)]
        if lanes == 1:
            return scalars[0]
        vector = ir.Constant(ir.VectorType(TYPES[dtype], lanes), ir.Undefined)
        for lane, scalar in enumerate(scalars):
            vector = self.builder.insert_element(vector, scalar, INT(lane))
        return vector

    def _concatenate(self, pieces: Iterable[Value]) -> Value:
        vectors = list(pieces)
        while len(vectors) > 1:
            order = range(2 * lanes_of(vectors[0]))
            vectors = [shuffle(self.builder, a, b, order) for a, b in zip(vectors[::2], vectors[1::2])]
        return vectors[0]

    def _load_pieces(self, elements: Sequence[int], lanes: int) -> dict[int, Value]:
        builder, step = self.builder, self.layout.step
        offsets = {element: self.offset(element) for element in elements}
        first, end = min(offsets.values()), max(offsets.values()) + 1
        size = min(16 // self.itemsize, lanes)
        groups = range(0, lanes, size)

        def read(offset: int, lane: int, count: int = size) -> Value:
            return builder.load(self.piece(offset, count, lane), align=1)

        if step == 1:
            return {element: read(offset, 0, lanes) for element, offset in offsets.items()}
        if step == end - first and step < 4 and step != size:  # narrow records, back to back
            pieces = [self._concatenate(read(first + k * size, group) for group in groups) for k in range(step)]
            places = {e: [divmod(lane * step + o - first, size) for lane in range(size)] for e, o in offsets.items()}
            return {e: pick(builder, [(pieces[k], g + at) for g in groups for k, at in places[e]]) for e in elements}

        excess = max(0, size - (end - first))
        if excess and (step is None or step < excess):
            return {}

        def row(start: int, lane: int) -> Value:
            if not excess or lane < lanes - 1:
                return read(start, lane)
            backed_up = read(start - excess, lane)  # the array may end with this record
            return shuffle(builder, backed_up, backed_up, [min(k + excess, size - 1) for k in range(size)])

        columns: dict[int, Value] = {}
        for offset in sorted(offsets.values()):
            start = max(first, min(offset, end - size))
            if offset not in columns and len({o for o in offsets.values() if offset <= o < start + size}) > 1:
                rows = [self._concatenate(row(start, group + k) for group in groups) for k in range(size)]
                columns = dict(enumerate(_transpose(builder, rows), start)) | columns
        return {element: columns[offset] for element, offset in offsets.items() if offset in columns}

    def _store_pieces(self, values: Sequence[Value]) -> set[int]:
        """Store what can be stored in whole pieces, and say which elements that was."""
        builder, step, lanes = self.builder, self.layout.step, lanes_of(values[0])
        element_at = {self.offset(element): element for element in range(len(values))}
        size = min(16 // self.itemsize, lanes)
        groups = range(0, lanes, size)

        def write(vector: Value, offset: int, lane: int) -> None:
            for group in groups:
                piece = shuffle(builder, vector, vector, range(group, group + size))
                builder.store(piece, self.piece(offset, size, group + lane), align=1)

        if step == 1:
            for offset, element in element_at.items():
                builder.store(values[element], self.piece(offset, lanes), align=1)
            return set(element_at.values())
        if self.itemsize == 1:
            return set()
        if step is not None and step < 4 and step != size and sorted(element_at) == list(range(step)):
            for k in range(step):
                places = [divmod(k * size + at, step) for at in range(size)]
                write(pick(builder, [(values[element_at[o]], g + r) for g in groups for r, o in places]), k * size, 0)
            return set(element_at.values())

        stored: set[int] = set()
        for start in sorted(element_at):
            run = [element_at.get(start + k, -1) for k in range(size)]
            if -1 not in run and run[0] not in stored:
                for lane, vector in enumerate(_transpose(builder, [values[element] for element in run])):
                    write(vector, start, lane)
                stored.update(run)
        return stored
