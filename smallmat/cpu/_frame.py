"""The IR that reads a kernel's frame, and walks its loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import ir

from . import _spec as words
from ._arithmetic import POINTER, WORD, Value, for_range, join, on_stack
from ._memory import Records
from ._spec import Spec


class Row(NamedTuple):
    """A position along the rows. In a scan, the slots say where its parent's carried values are, and its own."""

    position: Value
    parent_slot: Value = None
    own_slot: Value = None


class Frame:
    def __init__(self, builder: ir.IRBuilder, spec: Spec, pointer: Value) -> None:
        self.builder, self.spec, self._pointer = builder, spec, pointer
        self._offsets, self._first_loop, self._loop_words = spec.offsets, spec.offsets[-1], 1 + len(spec.accesses)
        self.status = builder.alloca(WORD)
        builder.store(WORD(0), self.status)

    def word(self, index: int, skipped: Value = None) -> Value:
        pointer = self.builder.gep(self._pointer, [WORD(index)])
        return self.builder.load(pointer if skipped is None else self.builder.gep(pointer, [skipped]))

    def length(self, loop: int) -> Value:
        return self.word(self._first_loop + loop * self._loop_words)

    def stride(self, loop: int, operand: int) -> Value:
        return self.word(self._first_loop + loop * self._loop_words + 1 + operand)

    def operands(self, addresses: Sequence[Value] = ()) -> list[Records]:
        """Each operand at its first record, or at these addresses."""
        found = []
        for k, (access, shape, at) in enumerate(zip(self.spec.accesses, self.spec.shapes, self._offsets)):
            address = self.builder.inttoptr(addresses[k] if addresses else self.word(at + words.ADDRESS), POINTER)
            strides = [self.word(at + words.RECORD_STRIDES + axis) for axis in range(len(shape))]
            step, code = self.stride(words.RECORDS, k), self.word(at + words.DTYPE)
            found.append(Records(self.builder, access, shape, address, step, strides, code))
        return found

    @contextmanager
    def _outer_loops(self) -> Iterator[Value]:
        """Gives how many words to skip from the first loop to each one beyond the rows."""
        end = self.builder.mul(self.word(words.LOOP_COUNT), WORD(self._loop_words))
        with for_range(self.builder, WORD((words.ROWS + 1) * self._loop_words), end, self._loop_words) as skipped:
            yield skipped

    @contextmanager
    def planes(self) -> Iterator[list[Records]]:
        """Loops over all but the rows and records, however many such loops there are, and gives the operands."""
        builder = self.builder
        count, rest, *addresses = (on_stack(builder, WORD) for _ in range(2 + len(self.spec.accesses)))
        builder.store(WORD(1), count)
        with self._outer_loops() as skipped:
            builder.store(builder.mul(builder.load(count), self.word(self._first_loop, skipped)), count)
        with for_range(builder, WORD(0), builder.load(count)) as plane:
            builder.store(plane, rest)
            for address, at in zip(addresses, self._offsets):
                builder.store(self.word(at + words.ADDRESS), address)
            with self._outer_loops() as skipped:
                length, left = self.word(self._first_loop, skipped), builder.load(rest)
                position = builder.urem(left, length)
                builder.store(builder.udiv(left, length), rest)
                for k, address in enumerate(addresses):
                    distance = builder.mul(position, self.word(self._first_loop + 1 + k, skipped))
                    builder.store(builder.add(builder.load(address), distance), address)
            yield self.operands([builder.load(address) for address in addresses])

    @contextmanager
    def rows(self) -> Iterator[Row]:
        builder, count = self.builder, self.length(words.ROWS)
        with for_range(builder, WORD(0), count) as turn:
            if self.spec.scan is None:
                yield Row(turn)
                return
            turn = builder.sub(builder.sub(count, WORD(1)), turn) if self.spec.scan == "reverse" else turn
            tour, before = self.word(words.TOUR), builder.block
            serial = turn, WORD(0), WORD(0)
            with builder.if_then(builder.icmp_unsigned("!=", tour, WORD(0))):
                entry = builder.gep(builder.inttoptr(tour, WORD.as_pointer()), [builder.mul(turn, WORD(len(serial)))])
                listed = [(builder.load(builder.gep(entry, [WORD(k)])), builder.block) for k in range(len(serial))]
            yield Row(*(join(builder, (a, before), b) for a, b in zip(serial, listed)))

    def at_row(self, operands: Sequence[Records], row: Row) -> list[Records]:
        return [operand.moved(row.position, self.stride(words.ROWS, k)) for k, operand in enumerate(operands)]

    def looked_up(self, operands: Sequence[Records], k: int, position: Value) -> Records:
        """Operand k, moved to where its lookup points."""
        return operands[k].looked_up(position, self.word(self._offsets[k] + words.LOOKUP_STRIDE))
