"""What a kernel keeps while it runs: reductions in progress, and what a scan carries from row to row."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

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

    def loader(self, record: Value, lanes: int, slot: Value = None) -> Callable[[int], Value]:
        """What loads any one of the values, given its place among the types."""
        builder, pointers = self._builder, self._pointers(record, lanes, slot)

        def load(place: int) -> Value:
            value = builder.load(pointers[place], align=1)
            return builder.trunc(value, widened(BIT, lanes)) if self._types[place] is Type.BOOL else value

        return load

    def load(self, record: Value, lanes: int, slot: Value = None) -> list[Value]:
        return list(map(self.loader(record, lanes, slot), range(len(self._types))))

    def store(self, values: Sequence[Value], record: Value, slot: Value = None, places: Iterable[int] = ()) -> None:
        """At the `places` among the types, if any are given."""
        builder, lanes = self._builder, lanes_of(values[0]) if values else 1
        pointers = self._pointers(record, lanes, slot)
        for value, k in zip(values, places or range(len(pointers))):
            is_boolean = self._types[k] is Type.BOOL
            builder.store(builder.zext(value, widened(BYTE, lanes)) if is_boolean else value, pointers[k], align=1)

    def combine(self, reduction: str, values: Sequence[Value], record: Value, slot: Value = None) -> None:
        before = self.load(record, lanes_of(values[0]) if values else 1, slot)
        self.store([combined(self._builder, reduction, a, b) for a, b in zip(before, values)], record, slot)

    def clear(self, reduction: str, records: Value, lanes: int) -> None:
        with (
            for_range(self._builder, WORD(0), self._slots) as slot,
            for_range(self._builder, WORD(0), records, lanes) as k,
        ):
            self.store([_start(reduction, type, lanes) for type in self._types], k, slot)


def only_if(builder: ir.IRBuilder, rarely: Value | None) -> AbstractContextManager[object]:
    return nullcontext() if rarely is None else builder.if_then(rarely, likely=False)


def through_loop(
    builder: ir.IRBuilder, reduction: str, index: Value, value: Value, matters: Value | None
) -> list[tuple[Value, ir.Block]]:
    """Reduce `value` in a register, as the last thing in the loop of `index`. `join` the result after the loop."""
    start = _start(reduction, REDUCTIONS[reduction].running_type(type_of(value)), lanes_of(value))
    with builder.goto_block(index.parent):
        builder.position_after(index)
        total = join(builder, (start, index.incomings[0][1]))
    before = builder.block
    with only_if(builder, matters):
        following, inside = combined(builder, reduction, total, value), builder.block
    if matters is not None:
        following = join(builder, (total, before), (following, inside))
    total.add_incoming(following, builder.block)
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
