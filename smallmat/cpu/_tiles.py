"""What a kernel keeps while it runs: reductions in progress, and what a scan carries from row to row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from llvmlite import ir

from .._batch.reductions import REDUCTIONS
from .._graph.opcodes import Type
from ._arithmetic import (
    BIT,
    BYTE,
    INT,
    TYPES,
    WORD,
    Value,
    combined,
    constant,
    convert,
    for_range,
    join,
    lanes_of,
    on_stack,
    shuffle,
    type_of,
    widened,
)


def _start(reduction: str, type: Type, lanes: int) -> Value:
    return constant(TYPES[type], REDUCTIONS[reduction].start_for(type), lanes)


class Tile:
    """For each of some slots, values of these types for each record of a tile, with the records side by side."""

    def __init__(self, builder: ir.IRBuilder, types: Sequence[Type], records: int, slots: Value = None) -> None:
        self._builder, self._types, self._slots = builder, types, WORD(1) if slots is None else slots
        self._apart = records * (4 if set(types) == {Type.FLOAT32} else 8)  # bytes from one value to the next
        self._memory = builder.alloca(BYTE, builder.mul(self._slots, WORD(len(types) * self._apart)))
        self._memory.align = 32

    def _pointers(self, record: Value, lanes: int, slot: Value) -> list[Value]:
        builder, start, found = self._builder, self._memory, []
        if slot is not None:
            start = builder.gep(start, [builder.mul(slot, WORD(len(self._types) * self._apart))])
        stored = {type: BYTE if type is Type.BOOL else TYPES[type] for type in self._types}
        firsts = {type: builder.gep(builder.bitcast(start, x.as_pointer()), [record]) for type, x in stored.items()}
        for k, type in enumerate(self._types):
            address = builder.gep(builder.bitcast(firsts[type], BYTE.as_pointer()), [WORD(k * self._apart)])
            found.append(builder.bitcast(address, widened(stored[type], lanes).as_pointer()))
        return found

    def load(self, record: Value, lanes: int, slot: Value = None) -> list[Value]:
        builder = self._builder
        values = [builder.load(pointer, align=1) for pointer in self._pointers(record, lanes, slot)]
        return [builder.trunc(x, widened(BIT, lanes)) if own is Type.BOOL else x for x, own in zip(values, self._types)]

    def store(self, values: Sequence[Value], record: Value, slot: Value = None) -> None:
        builder, lanes = self._builder, lanes_of(values[0]) if values else 1
        for value, pointer, type in zip(values, self._pointers(record, lanes, slot), self._types):
            builder.store(builder.zext(value, widened(BYTE, lanes)) if type is Type.BOOL else value, pointer, align=1)

    def combine(self, reduction: str, values: Sequence[Value], record: Value, slot: Value = None) -> None:
        before = self.load(record, lanes_of(values[0]) if values else 1, slot)
        self.store([combined(self._builder, reduction, a, b) for a, b in zip(before, values)], record, slot)

    def clear(self, reduction: str, records: Value, lanes: int) -> None:
        with (
            for_range(self._builder, WORD(0), self._slots) as slot,
            for_range(self._builder, WORD(0), records, lanes) as k,
        ):
            self.store([_start(reduction, type, lanes) for type in self._types], k, slot)


def through_loop(builder: ir.IRBuilder, reduction: str, index: Value, value: Value) -> list[tuple[Value, ir.Block]]:
    """Reduce `value` in a register, as the last thing in the loop of `index`. `join` the result after the loop."""
    start = _start(reduction, REDUCTIONS[reduction].running_type(type_of(value)), lanes_of(value))
    with builder.goto_block(index.parent):
        builder.position_after(index)
        total = join(builder, (start, index.incomings[0][1]))
    total.add_incoming(combined(builder, reduction, total, value), builder.block)
    return list(total.incomings)


class LaneTotals:
    """A running total in each lane for some instructions. One that is several outputs, as in H = H', has only one."""

    def __init__(self, builder: ir.IRBuilder, reduction: str, types: Mapping[int, Type], lanes: int) -> None:
        self._builder, self._reduction = builder, reduction
        self._starts = {i: _start(reduction, type, lanes) for i, type in types.items()}
        self._totals = {i: on_stack(builder, start.type) for i, start in self._starts.items()}

    def clear(self) -> None:
        for i, total in self._totals.items():
            self._builder.store(self._starts[i], total)

    def combine(self, values: dict[int, Value]) -> None:
        for i, total in self._totals.items():
            self._builder.store(combined(self._builder, self._reduction, self._builder.load(total), values[i]), total)

    def across_lanes(self) -> dict[int, Value]:
        builder, name, found = self._builder, self._reduction, {}
        for i, total in self._totals.items():
            vector = builder.load(total)
            vector = convert(builder, vector, TYPES[REDUCTIONS[name].running_type(type_of(vector))])
            while (half := lanes_of(vector) // 2) > 1:
                vector = combined(
                    builder, name, *(shuffle(builder, vector, vector, range(k, k + half)) for k in (0, half))
                )
            found[i] = combined(builder, name, *(builder.extract_element(vector, INT(lane)) for lane in range(2)))
        return found
