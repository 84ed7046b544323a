"""The IR that reads a kernel's frame, and walks its loops and lookups."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import ir

from . import _spec as words
from ._arithmetic import INT, POINTER, WORD, Value, any_lane, constant, for_range, join, on_stack, splat
from ._memory import Records
from ._spec import Spec


class Row(NamedTuple):
    """The rest is for scans. A root is its own parent."""

    position: Value
    is_root: Value = None
    parent: Value = None
    parent_slot: Value = None
    own_slot: Value = None


class Found(NamedTuple):
    """What a lookup gave in each lane: a position that is in range whatever the index was, and whether it is real."""

    positions: list[Value]
    present: Value


class Frame:
    def __init__(self, builder: ir.IRBuilder, spec: Spec, pointer: Value) -> None:
        self.builder, self.spec, self._pointer = builder, spec, pointer
        self._offsets, self._first_loop, self._loop_words = spec.offsets, spec.first_loop, 1 + len(spec.accesses)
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
            turn = builder.sub(builder.sub(count, WORD(1)), turn) if self.spec.scan == "backward" else turn
            tour, before = self.word(words.TOUR), builder.block
            serial = turn, builder.sub(turn, WORD(1)), WORD(0), WORD(0)
            with builder.if_then(builder.icmp_unsigned("!=", tour, WORD(0))):
                entry = builder.gep(builder.inttoptr(tour, WORD.as_pointer()), [builder.mul(turn, WORD(len(serial)))])
                listed = [(builder.load(builder.gep(entry, [WORD(k)])), builder.block) for k in range(len(serial))]
            position, parent, *slots = (join(builder, (a, before), b) for a, b in zip(serial, listed))
            is_root = builder.icmp_signed("<", parent, WORD(0))
            yield Row(position, is_root, builder.select(is_root, position, parent), *slots)

    def at_row(self, operands: Sequence[Records], row: Row) -> list[Records]:
        return [
            operand.moved(row.parent if k == self.spec.at_parent else row.position, self.stride(words.ROWS, k))
            for k, operand in enumerate(operands)
        ]

    def look_up(self, lookup: int, indices: Records, lanes: int) -> Found:
        """Each index is read once, so another thread that changes it cannot get it past the check."""
        builder, at = self.builder, self._offsets[-1] + lookup * words.LOOKUP_WORDS
        length, missing, wrap = (
            splat(builder, self.word(at + word), lanes) for word in (words.LENGTH, words.MISSING, words.WRAP)
        )
        index, zero, is_signed = indices.raw(0, lanes), constant(WORD, 0, lanes), indices.dtype[0] != "u"
        if indices.itemsize < 8:
            index = (builder.sext if is_signed else builder.zext)(index, zero.type)
        may_miss = lookup in self.spec.may_miss
        is_absent = builder.icmp_signed("==", index, missing) if may_miss else constant(ir.IntType(1), 0, lanes)
        if is_signed:
            index = builder.add(index, builder.select(builder.icmp_signed("<", index, zero), wrap, zero))
        is_inside = builder.icmp_unsigned("<", index, length)
        is_bad = builder.not_(builder.or_(is_inside, is_absent))
        with builder.if_then(any_lane(builder, is_bad), likely=False):
            builder.store(WORD(1), self.status)
        present = builder.and_(is_inside, builder.not_(is_absent))
        index = builder.select(present, index, zero)
        positions = [builder.extract_element(index, INT(k)) for k in range(lanes)] if lanes > 1 else [index]
        # After a bad index the call raises, so its record needs no masking.
        return Found(positions, present if may_miss else constant(ir.IntType(1), 1, lanes))

    def guess(self, indices: Records) -> Found:
        """One index, unchecked, and so only fit for a prefetch."""
        index = indices.raw(0, 1)
        return Found([self.builder.zext(index, WORD) if indices.itemsize < 8 else index], None)

    def through(self, found: dict[int, Found], operands: Sequence[Records]) -> list[Records]:
        """The operands, with those that these lookups reach moved to where they point."""
        return [
            x.looked_up(found[x.access.lookup].positions, self.word(at + words.LOOKUP_STRIDE))
            if x.access.lookup in found
            else x
            for x, at in zip(operands, self._offsets)
        ]
