"""A kernel as LLVM IR: a computation's body, inside loops over its records and rows."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence

from llvmlite import ir

from .._batch.body import kernel_body
from .._batch.reductions import REDUCTIONS
from .._core.dtypes import INTEGERS, POSITION
from .._graph.graph import READS, Elements, Graph
from .._graph.opcodes import ELEMENTARY, Opcode, Type
from ._arithmetic import (
    INT,
    POINTER,
    TYPES,
    WORD,
    Value,
    any_lane,
    constant,
    for_range,
    join,
    smaller,
    splat,
)
from ._carry import Carried, Values, carried_in
from ._conversions import Module, as_whole
from ._deferred import LEAST_ELEMENTS, read_record, write_record
from ._frame import Frame, Row
from ._machine import Target
from ._matrices import WithMatrices, width_for
from ._memory import Records
from ._packing import Packing
from ._spec import CHECK_ONLY, RECORDS, ROWS, SLOTS, TILE, Access, Spec
from ._tiles import LaneTotals, Tile, only_if, through_loop

_SUM_RUN = 32  # additions in the working precision before a sum moves to float64
_WIDE_FORMULA = 80  # from this cost, twice the lanes gain more than their transposes lose
_WIDE_SCAN = 400  # the same for a scan, whose carried values also take registers
_CROWDED_SCAN = 1500  # from this cost, two vectors of a scan's values spill more than their overlap gains
_MOST_DOUBLED = 48  # values in and out of a record, beyond which two vectors of each crowd the registers
_LONG_FORMULA = 100  # from this cost, the processor cannot look ahead to the next records by itself
_HUGE_FORMULA = 1500  # from this cost, a second copy for the last few records takes too long to compile
_LOOKAHEAD = 16  # how many records ahead a long formula asks for what its lookups will read
_ROWS_AHEAD = 2
_TURNS = 4  # rows, of short records, in about a cache line
_LONG_ROWS = range(5, 33)  # a matrix with such rows is packed one row to a vector
_MOSTLY_SCALARS = 6  # operations for each element of a graph's matrices, from which lanes repay taking those apart
_MOST_IN_LANES = 4096  # elements of matrices, beyond which a copy for each lane takes too much of the stack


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


def finishing_module(dtype: str, reduction: str, name: str, target: Target) -> ir.Module:
    """A function (result, totals, count, parts) that reduces `parts` arrays of `count` totals, and casts them."""
    builder, type = (
        _start(name, target, [POINTER, POINTER, WORD, WORD]),
        Type.INT64 if dtype in INTEGERS else Type.FLOAT64,
    )
    result_address, totals_address, count, parts = builder.function.args
    result, totals = (
        Records(builder, Access(own, 1, ()), (), address, None, ())
        for own, address in ((dtype, result_address), (type.value, totals_address))
    )
    total = Tile(builder, [type], 8)

    def finish(index: Value, lanes: int) -> None:
        total.store([totals.moved(index).read(0, lanes)], WORD(0))
        with for_range(builder, WORD(1), parts) as part:
            total.combine(
                reduction, [totals.moved(builder.add(index, builder.mul(part, count))).read(0, lanes)], WORD(0)
            )
        result.moved(index).store(total.load(WORD(0), lanes))

    _in_vectors(builder, WORD(0), count, 8, finish)
    builder.ret(WORD(0))
    return builder.module


class _Emitter:
    def __init__(self, frame: Frame, target: Target) -> None:
        self.frame, self.builder, self.spec = frame, frame.builder, frame.spec
        spec, step, accesses = self.spec, self.spec.step, self.spec.accesses
        self.body = body = kernel_body(step, spec.real, [access.dtype for access in accesses], ELEMENTARY)
        self.graph, self.results, self.reduction = body.graph, body.results, step.reduction
        doubles, singles = (sum(x.type is own for x in self.graph.instructions) for own in (Type.FLOAT64, Type.FLOAT32))
        self.real = Type.FLOAT32 if singles > doubles or (spec.real is Type.FLOAT32 and not doubles) else Type.FLOAT64
        self.width = width_for(self.real, target.vector_bytes)
        # A vector along a row of a large matrix has so many bytes.
        self.row_bytes = target.vector_bytes * (2 if target.has_wider_vectors else 1)

        # What changes from one record to the next. The rest is done once for each row.
        moves = {k for k, access in enumerate(accesses) if access.step != 0}
        self.varying = self.graph.depending_on(moves | set(body.carries))
        self.moving_lookups = {j for j, found in enumerate(body.found) if found.position in self.varying}
        self.moves = moves | {k for k, lookup in enumerate(step.through) if lookup in self.moving_lookups}

        self.lanes = self._lanes(target)
        self.in_lanes = [k for k in self.results if accesses[k].reduction and k not in self.moves]
        self.over_rows = self._types_of(k for k in self.results if accesses[k].over_rows)
        running = [REDUCTIONS[self.reduction].running_type(type) for type in self.over_rows.values()]
        # This also makes LLVM align the stack. Without it, sums that spill are 1.6 times as slow in some processes.
        self.totals = Tile(self.builder, running, self.lanes if spec.per_row else spec.tile)
        self.given = carried_in(body, self.varying) if spec.scan else Carried({}, None, {})
        roots = [i for output in self.graph.outputs for i in output] + [self.given.is_first or 0]
        self.live = self._needed_for(roots, self.given.places)
        if spec.scan:
            self.carried = [i for output in body.carries.values() for i in output]
            types = [self.graph.instructions[i].type for i in self.carried]
            self.carry = Tile(self.builder, types, spec.tile if self.lanes > 1 else 1, frame.word(SLOTS))

    def _lanes(self, target: Target) -> int:
        """A long formula takes twice the width: one 512-bit vector, or else two whose waits for results overlap."""
        if self.spec.loop != "vector":
            return 1
        if matrices := self.graph.matrices:
            elements, scalars = sum(x.elements for x in matrices), self.graph.cost - sum(x.cost for x in matrices)
            return self.width if elements <= _MOST_IN_LANES and scalars > _MOSTLY_SCALARS * elements else 1
        moved = sum(map(len, map(self.graph.reads, self.moves))) + len(self._types_of(self.results))
        cost = self.spec.step.routine.graph.cost
        has_room = target.has_wider_vectors or not (moved > _MOST_DOUBLED or (self.spec.scan and cost >= _CROWDED_SCAN))
        is_long = cost >= (_WIDE_SCAN if self.spec.scan else _WIDE_FORMULA)
        shares_rows = self.spec.per_row and not self.moves.intersection(self.spec.per_row)  # so no row is transposed
        return self.width * (2 if has_room and (is_long or shares_rows) else 1)

    def _types_of(self, results: Iterable[int]) -> dict[int, Type]:
        """The distinct instructions of these results."""
        return {i: self.graph.instructions[i].type for k in results for i in self.results[k]}

    def _invariant(self, varying: set[int]) -> list[int]:
        return sorted(self.live - varying)

    def _needed_for(self, roots: Iterable[int], known: Collection[int] = ()) -> set[int]:
        needed = set(roots)
        for i in range(max(needed), -1, -1):
            needed.update(self.graph.instructions[i].args if i in needed and i not in known else ())
        return needed.difference(known)

    def emit(self) -> None:
        builder, frame, spec = self.builder, self.frame, self.spec
        if spec.step.lookups and spec.scan != "reverse":  # a backward pass is never given `out`
            with builder.if_then(builder.icmp_signed("!=", frame.word(CHECK_ONLY), WORD(0)), likely=False):
                self._check_indices()
                builder.ret(builder.load(frame.status))
        if spec.loop == "once":  # inside loops, the compiler would copy each constant to the stack first
            self._row(frame.operands(), Row(0), 0, 1)
            return
        count, tile = frame.length(RECORDS), WORD(1) if spec.scan and self.lanes == 1 else frame.word(TILE)
        if spec.per_row:
            with frame.planes() as operands:
                _in_vectors(builder, WORD(0), count, self.lanes, functools.partial(self._through_rows, operands))
            return
        with frame.planes() as operands, for_range(builder, WORD(0), count, tile) as start:
            stop = smaller(builder, builder.add(start, tile), count)
            if self.over_rows or spec.scan == "reverse":
                (self.carry if spec.scan else self.totals).clear(self.reduction, builder.sub(stop, start), self.lanes)
            with frame.rows() as row:
                self._row(frame.at_row(operands, row), row, start, stop)
            if self.over_rows:
                _in_vectors(builder, start, stop, self.lanes, functools.partial(self._store_totals, operands, start))

    def _through_rows(self, operands: list[Records], index: Value, lanes: int) -> None:
        """One vector of records' whole reductions. What does not depend on the row is done before them."""
        here, varying = [operand.moved(index) for operand in operands], self.graph.depending_on(self.spec.per_row)
        hoisted = self._evaluate(self._invariant(varying), Values(), here, lanes)
        with self.frame.rows() as row:
            values = self._evaluate(sorted(varying), hoisted, self.frame.at_row(here, row), lanes)
            totals = [
                through_loop(self.builder, self.reduction, row.position, values[i], self._matters(values))
                for i in self.over_rows
            ]
        self.totals.store([join(self.builder, *arrivals) for arrivals in totals], WORD(0))
        self._store_totals(operands, index, index, lanes)

    def _matters(self, values: Values) -> Value | None:
        """In a search, whether any lane has found something. All others give a value that changes no total."""
        reduced, *others = self._types_of(self.results)
        opcode, args, _, type = self.graph.instructions[reduced]
        if self.reduction == "sum" or others or opcode is not Opcode.SELECT or reduced not in self.varying:
            return None
        start, test = REDUCTIONS[self.reduction].start_for(type), args[0]
        arms = [self.graph.instructions[i] for i in args[1:]]
        is_start = [x.opcode is Opcode.CONST and x.value == start for x in arms]
        if not any(is_start):
            return None
        return any_lane(self.builder, values[test] if is_start[1] else self.builder.not_(values[test]))

    def _check_indices(self) -> None:
        frame, needed = self.frame, self._needed_for([self.body.fault])
        with frame.planes() as operands, frame.rows() as row:
            operands = frame.at_row(operands, row)

            def check(index: Value, lanes: int) -> None:
                self._evaluate(sorted(needed), Values(), [operand.moved(index) for operand in operands], lanes)

            _in_vectors(self.builder, WORD(0), frame.length(RECORDS), self.lanes, check)

    def _store_totals(self, operands: list[Records], start: Value, index: Value, lanes: int) -> None:
        totals = dict(zip(self.over_rows, self.totals.load(self.builder.sub(index, start), lanes)))
        for k, output in self.results.items():
            if self.spec.accesses[k].over_rows:
                operands[k].moved(index).store([totals[i] for i in output])

    def _is_large(self, k: int, type: Type) -> bool:
        """Whether an operand goes through the stack, where the loops of matrix instructions can reach it."""
        return type.is_float and bool(self.graph.matrices) and math.prod(self.spec.shapes[k]) >= LEAST_ELEMENTS

    def _store(self, operands: list[Records], results: Iterable[int], values: Values, fixed: Values) -> None:
        for k in results:
            output, lookup, target = self.results[k], self.spec.step.through[k], operands[k]
            if lookup is not None:
                position = self.body.found[lookup].position
                target = self.frame.looked_up(operands, k, fixed[position] if position in fixed else values[position])
            own = [self.graph.instructions[i] for i in output]
            if self._is_large(k, own[0].type):
                write_record(target, list(map(values.unloaded, output)), width_for(own[0].type, self.row_bytes))
                continue
            # These are common in a pose's gradient.
            zeros = [e for e, x in enumerate(own) if x.opcode is Opcode.CONST and x.value == 0]
            target.store([values[i] for i in output], zeros)

    def _row(self, operands: list[Records], row: Row, start: Value, stop: Value) -> None:
        builder, spec, first = self.builder, self.spec, self.spec.step.first_result
        if (packing := self._packing(operands)) is not None:
            with for_range(builder, start, stop) as index:
                here = [operand.moved(index) for operand in operands]
                is_long = spec.loop != "once" and self.graph.cost >= 2 * _LONG_FORMULA
                packing.emit(builder, here[:first], here[first:], prefetches=is_long)
            return
        hoisted = self._evaluate(self._invariant(self.varying), Values(), operands, 1)
        if self.given.is_first is not None:
            with builder.if_then(hoisted[self.given.is_first], likely=False):
                self._write_starts(operands, row, start, stop)

        # Lanes past the end may do the last record again, if doing it twice changes nothing.
        repeats_last = self.lanes > 1 and self.graph.cost >= _HUGE_FORMULA and self._only_maps()

        def compute(index: Value, known: Values, totals: LaneTotals | None, lanes: int) -> None:
            """Nothing is stored before all is loaded, so an output may be an input."""
            here = [operand.moved(index) for operand in operands]
            if lanes > 1:
                self._prefetch(operands, here, row, index, stop)
            if repeats_last:
                left, back = builder.sub(stop, index), constant(WORD, 0, lanes)
                for lane in range(lanes):
                    back = builder.insert_element(
                        back, smaller(builder, WORD(0), builder.sub(left, WORD(1 + lane))), INT(lane)
                    )
                here = [operand.looked_up(back, operand.step) for operand in here]
            within = builder.sub(index, start) if spec.scan or self.over_rows else None
            if spec.scan:
                known = known.carrying(self.given.places, self.carry.loader(within, lanes, self._given_slot(row)))
            values = self._evaluate(sorted(self.varying & self.live), known, here, lanes, hoisted)
            stored = [k for k in self.results if not (spec.accesses[k].over_rows or (totals and k in self.in_lanes))]
            is_last = spec.scan == "last" and builder.icmp_signed(
                "==", builder.add(row.position, WORD(1)), self.frame.length(ROWS)
            )
            with builder.if_then(is_last) if spec.scan == "last" else contextlib.nullcontext():
                self._store(here, stored, values, hoisted)
            if totals:
                with only_if(builder, self._matters(values)):
                    totals.combine(values)
            if self.over_rows:
                self.totals.combine(self.reduction, [values[i] for i in self.over_rows], within)
            if spec.scan:
                self._hand_on([values[i] for i in self.carried], within, row)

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

    def _prefetch(self, operands: list[Records], here: list[Records], row: Row, index: Value, stop: Value) -> None:
        builder, lanes, step = self.builder, self.lanes, self.spec.step
        for operand in here if self.graph.cost >= _LONG_FORMULA else ():
            operand.prefetch(operand.lines(lanes))
        for k in self.spec.crosswise:
            # Each record of a tile is a stream of its own, and those are too many for the processor. They take turns.
            ahead = here[k].moved(WORD(_LOOKAHEAD), self.frame.stride(ROWS, k))
            turn = builder.and_(row.position, WORD(min(lanes, _TURNS) - 1))
            for lane in range(0, lanes, _TURNS):
                ahead.moved(builder.add(turn, WORD(lane))).prefetch_record(self.graph.reads(k))
        for k in self.results if self.spec.crosswise else ():
            # A tile writes only a short piece of each row, so the processor has no stream to follow there either.
            here[k].moved(WORD(_ROWS_AHEAD), self.frame.stride(ROWS, k)).prefetch(here[k].lines(lanes), ahead=0)
        for lane in range(lanes if self.moving_lookups and self.graph.cost >= _LONG_FORMULA else 0):
            at = builder.add(
                smaller(builder, builder.add(index, WORD(_LOOKAHEAD)), builder.sub(stop, WORD(lanes))), WORD(lane)
            )
            for j in sorted(self.moving_lookups):
                indices = operands[step.lookups[j].operand].moved(at)
                guess = as_whole(builder, indices.raw(0, 1), indices.dtype)  # unchecked, and so only fit for a prefetch
                for k in (k for k in range(step.first_result) if step.through[k] == j):
                    self.frame.looked_up(operands, k, guess).moved(at).prefetch_record(self.graph.reads(k))

    def _given_slot(self, row: Row) -> Value:
        return row.own_slot if self.spec.scan == "reverse" else row.parent_slot

    def _write_starts(self, operands: list[Records], row: Row, start: Value, stop: Value) -> None:
        starts = self.given.starts
        with for_range(self.builder, start, stop) as index:
            here = [operand.moved(index) for operand in operands]
            values = self._evaluate(sorted(self._needed_for(starts.values())), Values(), here, 1)
            within = self.builder.sub(index, start)
            self.carry.store([values[i] for i in starts.values()], within, self._given_slot(row), starts)

    def _hand_on(self, values: list[Value], within: Value, row: Row) -> None:
        if self.spec.scan != "reverse":
            self.carry.store(values, within, row.own_slot)
        else:
            self.carry.store([ir.Constant(value.type, None) for value in values], within, row.own_slot)
            self.carry.combine("sum", values, within, row.parent_slot)

    def _only_maps(self) -> bool:
        """Whether each record is read from memory, and stored, by itself."""
        spec = self.spec
        is_plain = all(x.dtype not in (None, POSITION) and not (x.reduction or x.over_rows) for x in spec.accesses)
        return is_plain and not (spec.scan or spec.step.lookups)

    def _packing(self, operands: list[Records]) -> Packing | None:
        """The within-record lowering, where it applies and beats transposing."""
        if not self._only_maps() or any(x.strides is None for x in self.spec.accesses):
            return None
        for k, output in self.results.items():
            if any(operands[k].offset(element) != element for element in range(len(output))):
                return None
        graph = Graph(self.graph.instructions, list(self.results.values()))
        moved = sum(len(graph.reads(k)) for k in range(len(operands))) + sum(map(len, graph.outputs))
        rows = [self.spec.shapes[k][-1] for k in self.results if len(self.spec.shapes[k]) == 2]
        if len(rows) == len(self.results) and max(rows) in _LONG_ROWS and graph.cost >= _LONG_FORMULA:
            packing = Packing(graph, self.real, 1 << (max(rows) - 1).bit_length(), rows)
        else:
            packing = Packing(graph, self.real, self.width)
        cost = packing.cost * max(1, packing.width // (2 * self.width))
        return packing if packing.possible and cost * min(self.lanes, self.width) < 5 * moved + graph.cost else None

    def _vector_loop(
        self,
        compute: Callable[[Value, Values, LaneTotals | None, int], None],
        operands: list[Records],
        hoisted: Values,
        start: Value,
        stop: Value,
    ) -> None:
        builder, lanes = self.builder, self.lanes
        needed = {arg for i in self.varying for arg in self.graph.instructions[i].args}
        needed.update(i for output in self.graph.outputs for i in output)
        spread = Values({i: splat(builder, hoisted[i], lanes) for i in hoisted if i in needed})
        if not self.in_lanes:
            with for_range(builder, start, stop, lanes) as index:
                compute(index, spread, None, lanes)
            return
        totals = LaneTotals(builder, self.reduction, self._types_of(self.in_lanes), lanes)
        with for_range(builder, start, stop, lanes * _SUM_RUN) as first:
            totals.clear()
            last = smaller(builder, builder.add(first, WORD(lanes * _SUM_RUN)), stop)
            with for_range(builder, first, last, lanes) as index:
                compute(index, spread, totals, lanes)
            self._store(operands, self.in_lanes, Values(totals.across_lanes()), hoisted)

    def _evaluate(
        self,
        positions: Iterable[int],
        known: Values,
        operands: list[Records],
        lanes: int,
        fixed: Values | None = None,
    ) -> Values:
        """`fixed` has, as scalars, the values that are the same in every lane. A record is loaded whole, and once."""
        builder, values, loaded = self.builder, copy.copy(known), dict[tuple[int, Type], Elements[Value]]()
        streams = operands if fixed is not None and lanes == 1 and self.spec.loop != "once" else ()
        arithmetic = WithMatrices(builder, lanes, self.row_bytes, streams)
        for i in positions:
            opcode, args, _, type = instruction = self.graph.instructions[i]
            if opcode not in READS:
                values[i] = arithmetic(instruction, list(map(values.unloaded, args)))
            else:
                k, element = instruction.element
                if (k, type) not in loaded:
                    at = args and (fixed[args[0]] if fixed and args[0] in fixed else values[args[0]])
                    operand = self.frame.looked_up(operands, k, at) if args else operands[k]
                    if self._is_large(k, type):
                        loaded[k, type] = read_record(operand, TYPES[type], lanes, width_for(type, self.row_bytes))
                    else:
                        loaded[k, type] = operand.load(self.graph.reads(k), lanes, TYPES[type])
                values[i] = loaded[k, type][element]
            if i == self.body.fault and self.spec.step.lookups:
                with builder.if_then(any_lane(builder, values[i]), likely=False):
                    builder.store(WORD(1), self.frame.status)
        return values
