"""A kernel as LLVM IR: any formula, inside loops that map, gather, add up and scan."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence

from llvmlite import ir

from .._core.dtypes import POSITION, is_wider
from .._graph.lowering import for_kernel, with_gaps
from .._graph.opcodes import Opcode
from ._arithmetic import DOUBLE, POINTER, WORD, Arithmetic, Value, constant, convert, for_range, join, smaller, splat
from ._conversions import Module, gap_between
from ._frame import Found, Frame, Row
from ._machine import Target
from ._memory import Records
from ._packing import Packing
from ._spec import CHECK_ONLY, RECORDS, ROWS, SLOTS, TILE, Access, Spec
from ._tiles import LaneSums, Tile, add_through_loop

_SUM_RUN = 32  # additions in the working precision before a sum moves to float64
_WIDE_FORMULA = 80  # from this cost, twice the lanes gain more than their transposes lose
_MOST_DOUBLED = 48  # values in and out of a record, beyond which two vectors of each crowd the registers
_LONG_FORMULA = 100  # from this cost, the processor cannot look ahead to the next records by itself
_HUGE_FORMULA = 1500  # from this cost, a second copy for the last few records takes too long to compile
_LOOKAHEAD = 16  # how many records ahead a long formula asks for what its lookups will read
_TURNS = 4  # rows, of short records, in about a cache line
_LONG_ROWS = range(5, 33)  # a matrix with such rows is packed one row to a vector
Inputs = dict[int, dict[int, Value]]  # by operand and element


def _start(name: str, target: Target, parameters: Sequence[ir.Type]) -> ir.IRBuilder:
    function = ir.Function(Module(name, target.has_halves), ir.FunctionType(WORD, parameters), name)
    function.attributes.add("nounwind")
    return ir.IRBuilder(function.append_basic_block())


def kernel_module(spec: Spec, name: str, target: Target) -> ir.Module:
    builder = _start(name, target, [WORD.as_pointer()])
    frame = Frame(builder, spec, builder.function.args[0])
    _Emitter(frame, target).emit()
    builder.ret(builder.load(frame.status))
    return builder.module


def _in_vectors(
    builder: ir.IRBuilder, start: Value, stop: Value, lanes: int, body: Callable[[Value, int], None]
) -> None:
    """`body(index, lanes)` for whole vectors, and then `body(index, 1)` for the rest."""
    whole = builder.add(start, builder.and_(builder.sub(stop, start), WORD(-lanes)))
    for first, last, count in [(start, whole, lanes), (whole, stop, 1)]:
        with for_range(builder, first, last, count) as index:
            body(index, count)


def finishing_module(dtype: str, name: str, target: Target) -> ir.Module:
    """A function (result, sums, count, parts) that adds up `parts` arrays of `count` float64 sums, and casts them."""
    builder = _start(name, target, [POINTER, POINTER, WORD, WORD])
    result_address, sums_address, count, parts = builder.function.args
    result, sums = (
        Records(builder, Access(own, 1, ()), (), address, None, ())
        for own, address in ((dtype, result_address), ("float64", sums_address))
    )
    total = Tile(builder, DOUBLE, 1, 8)

    def finish(index: Value, lanes: int) -> None:
        total.store([sums.moved(index).read(0, lanes)], WORD(0))
        with for_range(builder, WORD(1), parts) as part:
            total.add([sums.moved(builder.add(index, builder.mul(part, count))).read(0, lanes)], WORD(0))
        result.moved(index).store(total.load(WORD(0), lanes))

    _in_vectors(builder, WORD(0), count, 8, finish)
    builder.ret(WORD(0))
    return builder.module


class _Emitter:
    def __init__(self, frame: Frame, target: Target) -> None:
        self.frame, self.builder, self.spec = frame, frame.builder, frame.spec
        spec, accesses = self.spec, self.spec.accesses
        self.real = Arithmetic(self.builder, spec.single).real
        self.width = target.vector_bytes // (4 if spec.single else 8)

        scalars = [k for k in range(spec.inputs) if not spec.shapes[k] and accesses[k].dtype != POSITION]
        wide = [k for k in scalars if is_wider(accesses[k].dtype or "int64", "float32" if spec.single else "float64")]
        self.graph, gaps = with_gaps(
            for_kernel(spec.routine.graph, spec.single), wide, scalars, len(spec.routine.inputs)
        )
        self.gaps = dict(enumerate(gaps, len(spec.routine.inputs)))
        self.outputs = dict(zip(range(spec.inputs, len(accesses)), self.graph.outputs))

        # What changes from one record to the next. The rest is done once for each row.
        self.moving_lookups = {lookup for lookup, k in enumerate(spec.indices) if accesses[k].step != 0}
        moves = {k for k, access in enumerate(accesses) if access.step != 0 or access.lookup in self.moving_lookups}
        self.moving = {k for k in moves if k < spec.inputs} | {k for k, pair in self.gaps.items() if moves & set(pair)}
        self.is_root, self.carried = spec.inputs, spec.inputs + 1
        self.varying = self.graph.depending_on(self.moving | ({self.carried} if spec.scan else set()))

        self.lanes = self._lanes(target)
        self.lane_sums = [k for k in self.outputs if accesses[k].adds and k not in moves]
        self.row_sums = self._instructions_of(k for k in self.outputs if accesses[k].over_rows)
        self.rows_inside = bool(spec.per_row) and not self.gaps
        # This also makes LLVM align the stack. Without it, sums that spill are 1.6 times as slow in some processes.
        self.totals = Tile(self.builder, DOUBLE, len(self.row_sums), self.lanes if self.rows_inside else spec.tile)
        if spec.scan:
            self.carry = Tile(self.builder, self.real, math.prod(spec.routine.inputs[-1]), spec.tile, frame.word(SLOTS))

    def _lanes(self, target: Target) -> int:
        """A long formula takes twice the width: one 512-bit vector, or else two whose waits for results overlap."""
        if self.spec.loop != "vector":
            return 1
        moved = sum(map(len, map(self.graph.reads, self.moving))) + len(self._instructions_of(self.outputs))
        has_room = target.has_wider_vectors or moved <= _MOST_DOUBLED
        return self.width * (
            2 if has_room and self.spec.routine.graph.cost >= _WIDE_FORMULA and not self.spec.scan else 1
        )

    def _instructions_of(self, operands: Iterable[int]) -> list[int]:
        return list(dict.fromkeys(i for k in operands for i in self.outputs[k]))

    def _zeros_in(self, output: Sequence[int]) -> list[int]:
        """Such as the last row of a pose's gradient."""
        instructions = [self.graph.instructions[i] for i in output]
        return [element for element, x in enumerate(instructions) if x.opcode is Opcode.CONST and x.detail == 0]

    def emit(self) -> None:
        builder, frame = self.builder, self.frame
        if self.spec.indices:
            with builder.if_then(builder.icmp_signed("!=", frame.word(CHECK_ONLY), WORD(0)), likely=False):
                self._check_indices()
                builder.ret(builder.load(frame.status))
        if self.spec.loop == "once":  # inside loops, the compiler would copy each constant to the stack first
            self._row(frame.operands(), Row(0), 0, 1)
            return
        count, tile = frame.length(RECORDS), frame.word(TILE)
        if self.rows_inside:
            with frame.planes() as operands:
                _in_vectors(builder, WORD(0), count, self.lanes, functools.partial(self._through_rows, operands))
            return
        with frame.planes() as operands, for_range(builder, WORD(0), count, tile) as start:
            stop = smaller(builder, builder.add(start, tile), count)
            if self.row_sums or self.spec.scan == "backward":
                (self.carry if self.spec.scan else self.totals).clear(builder.sub(stop, start), self.lanes)
            with frame.rows() as row:
                self._row(frame.at_row(operands, row), row, start, stop)
            if self.row_sums:
                _in_vectors(builder, start, stop, self.lanes, functools.partial(self._add_totals, operands, start))

    def _through_rows(self, operands: list[Records], index: Value, lanes: int) -> None:
        """One vector of records' whole sums. What does not depend on the row is done before them."""
        frame, spec, here = self.frame, self.spec, [operand.moved(index) for operand in operands]
        varying = self.graph.depending_on(set(spec.per_row))
        shared = self._load({*range(spec.inputs)} - {*spec.per_row}, here, {}, lanes)
        hoisted = self._evaluate(
            (i for i in range(len(self.graph.instructions)) if i not in varying), {}, shared, lanes
        )
        with frame.rows() as row:
            here = frame.at_row(here, row)
            found = {j: frame.look_up(j, here[k], lanes) for j, k in enumerate(spec.indices)}
            inputs = self._load(spec.per_row, frame.through(found, here), found, lanes)
            values = self._evaluate(sorted(varying), hoisted, inputs, lanes)
            sums = [add_through_loop(self.builder, row.position, values[i]) for i in self.row_sums]
        self.totals.store([join(self.builder, *arrivals) for arrivals in sums], WORD(0))
        self._add_totals(operands, index, index, lanes)

    def _check_indices(self) -> None:
        frame = self.frame
        with frame.planes() as operands, frame.rows() as row:
            operands = frame.at_row(operands, row)

            def check(index: Value, lanes: int) -> None:
                for lookup, k in enumerate(self.spec.indices):
                    frame.look_up(lookup, operands[k].moved(index), lanes)

            _in_vectors(self.builder, WORD(0), frame.length(RECORDS), self.lanes, check)

    def _add_totals(self, operands: list[Records], start: Value, index: Value, lanes: int) -> None:
        totals = dict(zip(self.row_sums, self.totals.load(self.builder.sub(index, start), lanes)))
        for k, output in self.outputs.items():
            if self.spec.accesses[k].over_rows:
                operands[k].moved(index).store([totals[i] for i in output])

    def _row(self, operands: list[Records], row: Row, start: Value, stop: Value) -> None:
        builder, spec = self.builder, self.spec
        if (packing := self._packing(operands)) is not None:
            with for_range(builder, start, stop) as index:
                here = [operand.moved(index) for operand in operands]
                is_long = spec.loop != "once" and self.graph.cost >= 2 * _LONG_FORMULA
                packing.emit(builder, spec.single, here[: spec.inputs], here[spec.inputs :], prefetches=is_long)
            return

        fixed = {
            j: self.frame.look_up(j, operands[k], 1) for j, k in enumerate(spec.indices) if j not in self.moving_lookups
        }
        operands = self.frame.through(fixed, operands)
        shared = self._load({*range(spec.inputs), *self.gaps} - self.moving, operands, fixed, 1)
        if spec.scan:
            shared[self.is_root] = {0: builder.uitofp(row.is_root, self.real)}
        hoisted = self._evaluate(
            (i for i in range(len(self.graph.instructions)) if i not in self.varying), {}, shared, 1
        )

        # Lanes past the end may do the last record again, if doing it twice changes nothing.
        repeats_last = self.lanes > 1 and self.graph.cost >= _HUGE_FORMULA and self._only_maps()

        def compute(index: Value, known: dict[int, Value], sums: LaneSums | None, lanes: int) -> None:
            """Nothing is stored before all is loaded, so an output may be an input."""
            here = [operand.moved(index) for operand in operands]
            for operand in here if lanes > 1 and self.graph.cost >= _LONG_FORMULA else ():
                operand.prefetch(operand.lines(lanes))
            for k in spec.crosswise if lanes > 1 else ():
                self._prefetch_rows(here[k].moved(WORD(_LOOKAHEAD), self.frame.stride(ROWS, k)), k, row, lanes)
            if lanes > 1 and self.graph.cost >= _LONG_FORMULA:
                self._prefetch_lookups(operands, index, stop)
            if repeats_last:
                left = builder.sub(stop, index)
                back = [smaller(builder, WORD(0), builder.sub(left, WORD(1 + lane))) for lane in range(lanes)]
                here = [operand.looked_up(back, operand.step) for operand in here]
            found = {j: self.frame.look_up(j, here[spec.indices[j]], lanes) for j in sorted(self.moving_lookups)}
            here = self.frame.through(found, here)
            inputs = self._load(self.moving, here, fixed | found, lanes)
            within = builder.sub(index, start) if spec.scan or self.row_sums else None
            if spec.scan:
                slot = row.own_slot if spec.scan == "backward" else row.parent_slot
                inputs[self.carried] = dict(enumerate(self.carry.load(within, lanes, slot)))
            values = self._evaluate(sorted(self.varying), known, inputs, lanes)
            for k, output in self.outputs.items():
                if not (spec.accesses[k].over_rows or (sums and k in self.lane_sums)):
                    here[k].store([values[i] for i in output], self._zeros_in(output))
            if sums:
                sums.add(values)
            if self.row_sums:
                self.totals.add([values[i] for i in self.row_sums], within)
            if spec.scan:
                self._pass_on([values[i] for i in self.graph.outputs[-1]], within, row, lanes)

        if repeats_last:
            self._vector_loop(compute, operands, hoisted, start, stop)
            return
        tail = start
        if self.lanes > 1:
            tail = builder.add(start, builder.and_(builder.sub(stop, start), WORD(-self.lanes)))
            with builder.if_then(builder.icmp_signed("<", start, tail)):
                self._vector_loop(compute, operands, hoisted, start, tail)
        with for_range(builder, tail, stop) as index:
            compute(index, hoisted, None, 1)

    def _prefetch_rows(self, ahead: Records, k: int, row: Row, lanes: int) -> None:
        """Each record of a tile is a stream of its own, and those are too many for the processor. They take turns."""
        turn = self.builder.and_(row.position, WORD(min(lanes, _TURNS) - 1))
        for lane in range(0, lanes, _TURNS):
            record = ahead.moved(self.builder.add(turn, WORD(lane)))
            record.prefetch_record(self.graph.reads(k))

    def _prefetch_lookups(self, operands: list[Records], index: Value, stop: Value) -> None:
        builder, lanes = self.builder, self.lanes
        ahead = smaller(builder, builder.add(index, WORD(_LOOKAHEAD)), builder.sub(stop, WORD(lanes)))
        for lane in range(lanes if self.moving_lookups else 0):
            at = builder.add(ahead, WORD(lane))
            guesses = {
                j: self.frame.guess(operands[self.spec.indices[j]].moved(at)) for j in sorted(self.moving_lookups)
            }
            for k, operand in enumerate(self.frame.through(guesses, operands)[: self.spec.inputs]):
                if operand.access.lookup in guesses:
                    operand.moved(at).prefetch_record(self.graph.reads(k))

    def _pass_on(self, values: list[Value], within: Value, row: Row, lanes: int) -> None:
        if self.spec.scan == "forward":
            self.carry.store(values, within, row.own_slot)
        else:
            self.carry.store([constant(self.real, 0.0, lanes)] * len(values), within, row.own_slot)
            self.carry.add(values, within, row.parent_slot)

    def _only_maps(self) -> bool:
        """Whether each record is read from memory, and stored, by itself."""
        spec = self.spec
        is_plain = all(x.dtype not in (None, POSITION) and not (x.adds or x.over_rows) for x in spec.accesses)
        return is_plain and not (spec.scan or spec.indices or self.gaps)

    def _packing(self, operands: list[Records]) -> Packing | None:
        """The within-record lowering, where it applies and beats transposing."""
        if not self._only_maps() or any(x.strides is None for x in self.spec.accesses):
            return None
        for k, output in self.outputs.items():
            if any(operands[k].offset(element) != element for element in range(len(output))):
                return None
        moved = sum(len(self.graph.reads(k)) for k in range(self.spec.inputs)) + sum(map(len, self.graph.outputs))
        rows = [self.spec.shapes[k][-1] for k in self.outputs if len(self.spec.shapes[k]) == 2]
        if len(rows) == len(self.outputs) and max(rows) in _LONG_ROWS and self.graph.cost >= _LONG_FORMULA:
            packing = Packing(self.graph, 1 << (max(rows) - 1).bit_length(), rows)
        else:
            packing = Packing(self.graph, self.width)
        cost = packing.cost * max(1, packing.width // (2 * self.width))
        lanes = min(self.lanes, self.width)
        return packing if packing.possible and cost * lanes < 5 * moved + self.graph.cost else None

    def _vector_loop(
        self,
        compute: Callable[[Value, dict[int, Value], LaneSums | None, int], None],
        operands: list[Records],
        hoisted: dict[int, Value],
        start: Value,
        stop: Value,
    ) -> None:
        builder, lanes = self.builder, self.lanes
        needed = {arg for i in self.varying for arg in self.graph.instructions[i].args}
        needed.update(i for output in self.graph.outputs for i in output)
        spread = {i: splat(builder, value, lanes) for i, value in hoisted.items() if i in needed}
        if not self.lane_sums:
            with for_range(builder, start, stop, lanes) as index:
                compute(index, spread, None, lanes)
            return
        sums = LaneSums(builder, self._instructions_of(self.lane_sums), self.real, lanes)
        with for_range(builder, start, stop, lanes * _SUM_RUN) as first:
            sums.clear()
            with for_range(
                builder, first, smaller(builder, builder.add(first, WORD(lanes * _SUM_RUN)), stop), lanes
            ) as index:
                compute(index, spread, sums, lanes)
            totals = sums.across_lanes()
            for k in self.lane_sums:
                operands[k].store([totals[i] for i in self.outputs[k]])

    def _load(self, wanted: Iterable[int], operands: list[Records], found: dict[int, Found], lanes: int) -> Inputs:
        builder, inputs = self.builder, {}
        one, zero, nan = (constant(self.real, x, lanes) for x in (1.0, 0.0, math.nan))
        for k in sorted(wanted):
            if k in self.spec.indices:
                inputs[k] = {0: builder.select(found[self.spec.indices.index(k)].present, one, zero)}
                continue
            if k in self.gaps:
                gap = gap_between(builder, *(operands[j].exact_parts(lanes) for j in self.gaps[k]))
                inputs[k] = {0: convert(builder, gap, self.real)}
            else:
                inputs[k] = operands[k].load(self.graph.reads(k), lanes, self.real)
            for lookup in {operands[j].access.lookup for j in self.gaps.get(k, (k,))}:
                if lookup is not None:
                    inputs[k] = {e: builder.select(found[lookup].present, x, nan) for e, x in inputs[k].items()}
        return inputs

    def _evaluate(
        self, positions: Iterable[int], known: dict[int, Value], inputs: Inputs, lanes: int
    ) -> dict[int, Value]:
        arithmetic, values = Arithmetic(self.builder, self.spec.single, lanes), dict(known)
        for i in positions:
            opcode, args, detail = instruction = self.graph.instructions[i]
            if opcode is Opcode.INPUT:
                values[i] = inputs[detail[0]][detail[1]]
            else:
                values[i] = arithmetic(instruction, [values[arg] for arg in args])
        return values
