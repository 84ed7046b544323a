"""Moving records between memory and vectors that hold one element of several records.

Records travel in 128-bit pieces and are transposed within them, which SSE, AVX and NEON all do cheaply.
Loads may cross gaps between records but never the ends of the array; stores touch no gap.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence

from llvmlite import ir

from .._core.dtypes import CODES, ITEMSIZE, POSITION
from .._core.records import Dims
from ._arithmetic import (
    DOUBLE,
    INT,
    POINTER,
    WORD,
    Value,
    combined,
    convert,
    join,
    lanes_of,
    shuffle,
    splat,
    type_of,
    widened,
)
from ._conversions import as_whole, carrier, decode, encode, load_any, store_any, stored_type, to_carrier
from ._spec import Access

_CACHE_LINE, _PREFETCH_BYTES = 64, 2048

# LLVM's scheduler takes a time that grows with the square of a run of stores. An empty piece of assembly ends the run.
_STORES_TO_A_RUN = 128


def _index(element: int, shape: Dims) -> list[int]:
    return [element // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]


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
    """An operand from some record on. `step` and `strides` are in bytes: ints where known, else IR values.

    `code` is its dtype where the layout has none. After a lookup, `offsets` has each lane's further distance.
    """

    def __init__(
        self,
        builder: ir.IRBuilder,
        access: Access,
        shape: Dims,
        address: Value,
        step: Value,
        strides: Sequence[Value],
        code: Value = None,
    ) -> None:
        self.builder, self.access, self.shape, self.address, self.code = builder, access, shape, address, code
        self.dtype = access.dtype or ""
        self.itemsize = ITEMSIZE.get(self.dtype, 0)
        self.step = step if access.step is None else access.step * self.itemsize
        self.strides = strides if access.strides is None else [s * self.itemsize for s in access.strides]
        self.offsets: Sequence[Value] = ()

    def moved(self, count: Value, stride: Value = None) -> Records:
        """The operand `count` strides (by default, records) further on."""
        moved = copy.copy(self)
        moved.address = self._plus(self.address, self._times(count, self.step if stride is None else stride))
        return moved

    def looked_up(self, position: Value, stride: Value) -> Records:
        """The operand with each lane at its own position along an axis, or with all at the one given."""
        if lanes_of(position) == 1:
            return self.moved(position, stride)
        positions = [self.builder.extract_element(position, INT(lane)) for lane in range(lanes_of(position))]
        found = copy.copy(self)
        found.offsets = [self._times(position, stride) for position in positions]
        return found

    @property
    def has_adjacent_elements(self) -> bool:
        return bool(self.dtype) and self.access.strides is not None and self.access.strides[-1] == 1

    def element(self, row: Value, column: Value, along_row: bool) -> Records:
        """One element as an operand of scalars, whose records are those `along_row` or else the batch's.

        `row` counts through all but the record's last axis.
        """
        found = self.moved(column, self.strides[-1])
        for axis in reversed(range(len(self.shape) - 1)):
            size = WORD(self.shape[axis])
            found = found.moved(self.builder.urem(row, size) if axis else row, self.strides[axis])
            row = self.builder.udiv(row, size) if axis else row
        found.shape, found.strides, found.step = (), (), self.itemsize if along_row else self.step
        found.access = self.access._replace(step=1, strides=()) if along_row else self.access._replace(strides=None)
        return found

    def offset(self, element: int) -> int:
        """An element's place within its record, in elements, where the strides are known."""
        assert self.access.strides is not None
        return sum(i * stride for i, stride in zip(_index(element, self.shape), self.access.strides))

    def _times(self, a: Value, b: Value) -> Value:
        if isinstance(b, int) and b == 0:
            return 0
        if isinstance(a, int) and (isinstance(b, int) or a in (0, 1)):
            return a * b if isinstance(b, int) else b if a else 0
        return self.builder.mul(*(WORD(x) if isinstance(x, int) else x for x in (a, b)))

    def _plus(self, address: Value, distance: Value) -> Value:
        if isinstance(distance, int):
            return self.builder.gep(address, [WORD(distance)]) if distance else address
        return self.builder.gep(address, [distance])

    def _record(self, lane: int) -> Value:
        address = self._plus(self.address, self._times(lane, self.step))
        return self._plus(address, self.offsets[lane]) if self.offsets else address

    def _element(self, element: int, lane: int = 0) -> Value:
        address = self._record(lane)
        for index, stride in zip(_index(element, self.shape), self.strides):
            address = self._plus(address, self._times(index, stride))
        return address

    def _pointer(self, address: Value, count: int = 1) -> Value:
        return self.builder.bitcast(address, widened(stored_type(self.dtype), count).as_pointer())

    def read(self, offset: int, count: int, lane: int = 0) -> Value:
        """`count` adjacent elements as they are stored, `offset` elements into a lane's record."""
        return self.builder.load(self._pointer(self._plus(self._record(lane), offset * self.itemsize), count), align=1)

    def write(self, raw: Value, offset: int, lane: int = 0) -> None:
        self._put(raw, self._plus(self._record(lane), offset * self.itemsize))

    def _put(self, raw: Value, address: Value) -> None:
        pointer = self._pointer(address, lanes_of(raw))
        if self.access.reduction:
            raw = combined(self.builder, self.access.reduction, self.builder.load(pointer, align=1), raw)
        self.builder.store(raw, pointer, align=1)
        stores, block = self.builder.module.stores, self.builder.block.name
        stores[block] += 1
        if stores[block] % _STORES_TO_A_RUN == 0:
            self.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    def _ask_for(self, address: Value) -> None:
        """A prefetch never faults, so it may pass the array's end."""
        module, name = self.builder.module, "llvm.prefetch.p0"
        kind = ir.FunctionType(ir.VoidType(), [POINTER, INT, INT, INT])
        self.builder.call(
            module.globals.get(name) or ir.Function(module, kind, name), [address, INT(0), INT(3), INT(1)]
        )

    def lines(self, count: int) -> range:
        """An offset in each cache line of so many records, if they follow one another."""
        is_stream = isinstance(self.step, int) and self.dtype != POSITION
        return range(0, self.step * count if is_stream else 0, _CACHE_LINE)

    def prefetch(self, lines: Iterable[int], ahead: int = _PREFETCH_BYTES) -> None:
        """Ask for these lines of the records that the loop will soon reach."""
        for offset in lines:
            self._ask_for(self._plus(self.address, ahead + offset))

    def prefetch_next(self, turn: Value, turns: int) -> None:
        """Ask for one share of the next record, since a burst of requests would stall the processor."""
        share = -(-len(self.lines(1)) // turns) * _CACHE_LINE
        address = self.moved(turn, share).address
        for offset in range(0, share, _CACHE_LINE):
            self._ask_for(self._plus(address, self.step + offset))

    def prefetch_record(self, elements: Sequence[int]) -> None:
        """Ask for these elements of this record."""
        ordered = sorted(elements)
        for element in sorted(
            {*ordered[:: _CACHE_LINE // (self.itemsize or 8) if self.access.strides else 1], *ordered[-1:]}
        ):
            self._ask_for(self._element(element))

    def raw(self, element: int, lanes: int) -> Value:
        """One element of each lane's record, as it is stored."""
        if self.access.step == 1 and self.access.strides is not None and not self.offsets:
            return self.read(self.offset(element), lanes)
        scalars = [self.builder.load(self._pointer(self._element(element, lane)), align=1) for lane in range(lanes)]
        if lanes == 1:
            return scalars[0]
        vector = ir.Constant(ir.VectorType(scalars[0].type, lanes), ir.Undefined)
        for lane, scalar in enumerate(scalars):
            vector = self.builder.insert_element(vector, scalar, INT(lane))
        return vector

    def load(self, elements: Sequence[int], lanes: int, wanted: ir.Type) -> dict[int, Value]:
        builder = self.builder
        if self.dtype == POSITION:
            whole = WORD if wanted == WORD else INT  # 32 bits become floats in one instruction
            positions = splat(builder, builder.ptrtoint(self.address, whole), lanes)
            if lanes > 1:
                positions = builder.add(positions, ir.Constant(positions.type, [k * self.step for k in range(lanes)]))
            return {0: positions if wanted == WORD else builder.sitofp(positions, widened(wanted, lanes))}
        if not self.dtype:
            return self._load_any(elements, wanted)
        if lanes > 1 and self.access.step == 0 and not self.offsets:  # a load can spread a value by itself
            return {e: splat(builder, value, lanes) for e, value in self.load(elements, 1, wanted).items()}
        if wanted == WORD:
            return {e: as_whole(builder, self.raw(e, lanes), self.dtype) for e in elements}
        values = self._load_pieces(elements, lanes) if lanes > 1 and self.access.strides is not None else {}
        values |= {e: decode(builder, self.raw(e, lanes), self.dtype) for e in elements if e not in values}
        return {e: convert(builder, values[e], wanted) for e in elements}

    def _is(self, real: ir.Type) -> Value:
        return self.builder.icmp_signed("==", self.code, WORD(CODES[type_of(real(0)).value]))

    def _load_any(self, elements: Sequence[int], real: ir.Type) -> dict[int, Value]:
        builder, addresses = self.builder, [self._element(element) for element in elements]
        with builder.if_else(self._is(real), likely=True) as (usual, other):
            with usual:
                direct = [
                    (builder.load(builder.bitcast(x, real.as_pointer()), align=1), builder.block) for x in addresses
                ]
            with other:
                cast = [(load_any(builder, address, self.code, real), builder.block) for address in addresses]
        return {element: join(builder, *pair) for element, pair in zip(elements, zip(direct, cast))}

    def store(self, values: Sequence[Value], zeros: Iterable[int] = ()) -> None:
        """Store one value per element, or combine it with what is there.

        The elements that are `zeros` need not be added.
        """
        builder, lanes = self.builder, lanes_of(values[0])
        if not self.dtype:
            self._store_any(values)
            return
        has_pieces = lanes > 1 and self.access.strides is not None
        stored = set(zeros if self.access.reduction == "sum" else ())
        stored |= (
            self._scatter_pieces(values, stored) if has_pieces and self.offsets and self.access.reduction else set()
        )
        values = [to_carrier(builder, value, self.dtype) for value in values]
        stored = self._store_pieces(values, stored) if has_pieces else stored
        for element, value in enumerate(values):
            raw = None if element in stored else encode(builder, value, self.dtype)
            for lane in range(0 if raw is None else lanes):
                self._put(builder.extract_element(raw, INT(lane)) if lanes > 1 else raw, self._element(element, lane))

    def _store_any(self, values: Sequence[Value]) -> None:
        builder, addresses = self.builder, [self._element(element) for element in range(len(values))]
        with builder.if_else(self._is(values[0].type), likely=True) as (usual, other):
            with usual:
                for address, value in zip(addresses, values):
                    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)
            with other:
                for address, value in zip(addresses, values):
                    store_any(builder, address, self.code, value)

    def _joined(self, pieces: Iterable[Value]) -> Value:
        vectors = list(pieces)
        while len(vectors) > 1:
            order = range(2 * lanes_of(vectors[0]))
            vectors = [shuffle(self.builder, a, b, order) for a, b in zip(vectors[::2], vectors[1::2])]
        return decode(self.builder, vectors[0], self.dtype)

    def _piece_size(self, lanes: int) -> int:
        return min(2 if carrier(self.dtype) == DOUBLE else 4, lanes)

    def _load_pieces(self, elements: Sequence[int], lanes: int) -> dict[int, Value]:
        builder, step, size = self.builder, None if self.offsets else self.access.step, self._piece_size(lanes)
        offsets = {element: self.offset(element) for element in elements}
        first, end = min(offsets.values()), max(offsets.values()) + 1
        groups = range(0, lanes, size)

        if step == 1:
            return {}
        if step == end - first and step < 4 and step != size:  # narrow records, back to back
            pieces = [self._joined(self.read(first + k * size, size, group) for group in groups) for k in range(step)]
            places = {e: [divmod(lane * step + o - first, size) for lane in range(size)] for e, o in offsets.items()}
            return {e: pick(builder, [(pieces[k], g + at) for g in groups for k, at in places[e]]) for e in elements}

        excess = max(0, size - (end - first))
        may_overrun = step is not None and step >= excess
        if excess > 1 and not may_overrun:
            return {}

        def row(start: int, lane: int) -> Value:
            if not excess or (may_overrun and lane < lanes - 1):
                return self.read(start, size, lane)
            if may_overrun:  # the array may end with this record
                backed_up = self.read(start - excess, size, lane)
                return shuffle(builder, backed_up, backed_up, [min(k + excess, size - 1) for k in range(size)])
            pair = self.read(start, 2, lane)
            return builder.insert_element(
                shuffle(builder, pair, pair, [0, 1, 1, 1]), self.read(start + 2, 1, lane), INT(2)
            )

        columns: dict[int, Value] = {}
        for offset in sorted(offsets.values()):
            start = max(first, min(offset, end - size))
            if offset not in columns and len({o for o in offsets.values() if offset <= o < start + size}) > 1:
                rows = [self._joined(row(start, group + k) for group in groups) for k in range(size)]
                columns = dict(enumerate(_transpose(builder, rows), start)) | columns
        return {element: columns[offset] for element, offset in offsets.items() if offset in columns}

    def _scatter_pieces(self, values: Sequence[Value], done: set[int]) -> set[int]:
        """Add runs of four elements at once, widened only after they are transposed, and say which they were."""
        builder, lanes, added = self.builder, lanes_of(values[0]), set[int]()
        element_at = {self.offset(element): element for element in range(len(values)) if element not in done}
        for start in sorted(element_at) if lanes >= 4 else ():
            run = [element_at.get(start + k, -1) for k in range(4)]
            if -1 not in run and run[0] not in added:
                rows = _transpose(builder, [values[element] for element in run])
                for lane in range(lanes):
                    group, row = lane // 4 * 4, rows[lane % 4]
                    self.write(
                        convert(builder, shuffle(builder, row, row, range(group, group + 4)), stored_type(self.dtype)),
                        start,
                        lane,
                    )
                added.update(run)
        return added

    def _store_pieces(self, values: Sequence[Value], done: set[int]) -> set[int]:
        """Store what can be stored in whole pieces, and say which elements are then done."""
        builder, step, lanes = self.builder, None if self.offsets else self.access.step, lanes_of(values[0])
        element_at = {self.offset(element): element for element in range(len(values)) if element not in done}
        size = self._piece_size(lanes)
        groups = range(0, lanes, size)

        def write(vector: Value, offset: int, lane: int) -> None:
            raw = encode(builder, vector, self.dtype)
            for group in groups:
                self.write(shuffle(builder, raw, raw, range(group, group + size)), offset, group + lane)

        if step == 1:
            for offset, element in element_at.items():
                self.write(encode(builder, values[element], self.dtype), offset)
            return done | set(element_at.values())
        if self.dtype == "bool":
            return done
        if step is not None and step < 4 and step != size and sorted(element_at) == list(range(step)):
            for k in range(step):
                places = [divmod(k * size + at, step) for at in range(size)]
                write(pick(builder, [(values[element_at[o]], g + r) for g in groups for r, o in places]), k * size, 0)
            return done | set(element_at.values())

        stored = set(done)
        for start in sorted(element_at):
            run = [element_at.get(start + k, -1) for k in range(size)]
            if -1 not in run and run[0] not in stored:
                for lane, vector in enumerate(_transpose(builder, [values[element] for element in run])):
                    write(vector, start, lane)
                stored.update(run)
        return stored
