"""What a kernel keeps while it runs: sums in progress, and what a scan carries from row to row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from llvmlite import ir

from ._arithmetic import (
    DOUBLE,
    INT,
    WORD,
    Value,
    constant,
    convert,
    for_range,
    join,
    lanes_of,
    on_stack,
    shuffle,
    widened,
)


class Tile:
    """For each of some slots, `count` values of each record of a tile, with the records side by side."""

    def __init__(self, builder: ir.IRBuilder, element: ir.Type, count: int, records: int, slots: Value = None) -> None:
        self._builder, self._element, self._count, self._records = builder, element, count, records
        self._slots = WORD(1) if slots is None else slots
        self._memory = builder.alloca(element, builder.mul(self._slots, WORD(count * records)))
        self._memory.align = 32

    def _pointers(self, record: Value, lanes: int, slot: Value) -> list[Value]:
        builder, kind = self._builder, widened(self._element, lanes).as_pointer()
        start = builder.gep(self._memory, [record])
        if slot is not None:
            start = builder.gep(start, [builder.mul(slot, WORD(self._count * self._records))])
        return [builder.bitcast(builder.gep(start, [WORD(k * self._records)]), kind) for k in range(self._count)]

    def load(self, record: Value, lanes: int, slot: Value = None) -> list[Value]:
        return [self._builder.load(pointer, align=4) for pointer in self._pointers(record, lanes, slot)]

    def store(self, values: Sequence[Value], record: Value, slot: Value = None) -> None:
        for value, pointer in zip(values, self._pointers(record, lanes_of(values[0]), slot)):
            self._builder.store(value, pointer, align=4)

    def add(self, values: Sequence[Value], record: Value, slot: Value = None) -> None:
        builder, before = self._builder, self.load(record, lanes_of(values[0]), slot)
        self.store([builder.fadd(a, convert(builder, b, self._element)) for a, b in zip(before, values)], record, slot)

    def clear(self, records: Value, lanes: int) -> None:
        with (
            for_range(self._builder, WORD(0), self._slots) as slot,
            for_range(self._builder, WORD(0), records, lanes) as k,
        ):
            self.store([constant(self._element, 0.0, lanes)] * self._count, k, slot)


def add_through_loop(builder: ir.IRBuilder, index: Value, value: Value) -> list[tuple[Value, ir.Block]]:
    """Sum `value` in a float64 register, as the last thing in the loop of `index`. `join` the result after the loop."""
    zero, (_, before) = constant(DOUBLE, 0.0, lanes_of(value)), index.incomings[0]
    with builder.goto_block(index.parent):
        builder.position_after(index)
        total = join(builder, (zero, before))
    total.add_incoming(builder.fadd(total, convert(builder, value, DOUBLE)), builder.block)
    return list(total.incomings)


class LaneSums:
    """A running sum in each lane for some instructions. One that is several outputs, as in H = H', is added once."""

    def __init__(self, builder: ir.IRBuilder, instructions: Iterable[int], real: ir.Type, lanes: int) -> None:
        self._builder, self._zero = builder, constant(real, 0.0, lanes)
        self._totals = {i: on_stack(builder, self._zero.type) for i in dict.fromkeys(instructions)}

    def clear(self) -> None:
        for total in self._totals.values():
            self._builder.store(self._zero, total)

    def add(self, values: dict[int, Value]) -> None:
        for i, total in self._totals.items():
            self._builder.store(self._builder.fadd(self._builder.load(total), values[i]), total)

    def across_lanes(self) -> dict[int, Value]:
        """In float64."""
        builder, found = self._builder, {}
        for i, total in self._totals.items():
            vector = convert(builder, builder.load(total), DOUBLE)
            while (half := lanes_of(vector) // 2) > 1:
                vector = builder.fadd(*(shuffle(builder, vector, vector, range(k, k + half)) for k in (0, half)))
            found[i] = builder.fadd(*(builder.extract_element(vector, INT(lane)) for lane in range(2)))
        return found
