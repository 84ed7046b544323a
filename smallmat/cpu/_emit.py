"""A kernel's loops: maps, maps with summed outputs, and scans, around any formula."""

from __future__ import annotations

import math

from llvmlite import ir

from .._graph.kinds import Kind
from .._graph.lowering import for_kernel
from ._arithmetic import INT, POINTER, TYPES, WORD, Arithmetic, Value, constant, convert, for_range, splat
from ._memory import Records
from ._packing import Packing
from ._spec import ADDRESS, ITEMSIZE, LOOP_STRIDES, LOOPS, RECORD_STRIDES, Spec

_SUM_RUN = 32  # additions in the working precision before a sum moves to float64
_LONG_FORMULA = 100  # from this cost, the processor cannot look ahead to the next records by itself
_SCAN_TILE = 64  # records scanned together, so that a parent is still in the cache


def emit_module(spec: Spec, name: str, vector_bytes: int) -> ir.Module:
    module = ir.Module(name)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [WORD.as_pointer()]), name)
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block())
    _Kernel(builder, spec, function.args[0], vector_bytes).emit()
    builder.ret_void()
    return module


class _Kernel:
    def __init__(self, builder: ir.IRBuilder, spec: Spec, frame: Value, vector_bytes: int) -> None:
        self.builder, self.spec, self.frame = builder, spec, frame
        self.graph = for_kernel(spec.op.graph, spec.single)
        self.scalar = Arithmetic(builder, spec.single)
        self.width = vector_bytes // (4 if spec.single else 8)
        self.lanes = self.width if spec.loop == "vector" else 1
        self.inputs = len(spec.op.inputs)
        self.summed = [k for k, layout in enumerate(spec.layouts[self.inputs :]) if layout.adds and layout.step == 0]
        self.varying = self.graph.depending_on([k for k, layout in enumerate(spec.layouts) if layout.step != 0])

    def _word(self, index: int) -> Value:
        return self.builder.load(self.builder.gep(self.frame, [WORD(index)]))

    def _smaller(self, a: Value, b: Value) -> Value:
        return self.builder.select(self.builder.icmp_signed("<", a, b), a, b)

    def emit(self) -> None:
        builder = self.builder
        if self.spec.loop == "once":  # inside loops, the compiler would copy each constant to the stack first
            self._row(0, 0, 1, 0, 1)
            return
        planes, rows, count = (self._word(k) for k in range(LOOPS))
        with for_range(builder, WORD(0), planes) as plane:
            if self.spec.is_scan:
                with for_range(builder, WORD(0), count, _SCAN_TILE) as start:
                    stop = self._smaller(builder.add(start, WORD(_SCAN_TILE)), count)
                    with for_range(builder, WORD(0), rows) as row:
                        self._row(plane, row, rows, start, stop)
            else:
                with for_range(builder, WORD(0), rows) as row:
                    self._row(plane, row, rows, WORD(0), count)

    def _operand(self, k: int, plane: Value, row: Value) -> Records:
        layout, shape = self.spec.layouts[k], self.spec.shapes[k]
        at = self.spec.offsets[k if layout.parent_in is None else layout.parent_in]
        address = self.builder.inttoptr(self._word(at + ADDRESS), POINTER)
        plane_stride, row_stride, step = (self._word(at + LOOP_STRIDES + loop) for loop in range(LOOPS))
        strides = [self._word(at + RECORD_STRIDES + axis) for axis in range(len(shape))]
        records = Records(self.builder, layout, shape, address, step, strides, self._word(at + ITEMSIZE))
        return records.moved(plane, plane_stride).moved(row, row_stride)

    def _row(self, plane: Value, row: Value, rows: Value, start: Value, stop: Value) -> None:
        builder, layouts, real = self.builder, self.spec.layouts, self.scalar.real
        shared: dict[int, dict[int, Value]] = {}
        parent_row = row
        if self.spec.is_scan:
            linked = builder.add(row, builder.load(self._operand(0, plane, row).piece(0, 1)))
            is_root = builder.icmp_unsigned(">=", linked, rows)
            parent_row = builder.select(is_root, row, linked)  # the formula ignores a root's parent
            shared[0] = {0: builder.uitofp(is_root, real)}
        operands = [self._operand(k, plane, row if x.parent_in is None else parent_row) for k, x in enumerate(layouts)]

        if (packing := self._packing(operands)) is not None:
            with for_range(builder, start, stop) as index:
                here = [operand.moved(index) for operand in operands]
                packing.emit(builder, self.spec.single, here[: self.inputs], here[self.inputs :])
            return

        for k in range(self.inputs):
            if layouts[k].step == 0 and k not in shared:
                shared[k] = operands[k].load(self.graph.reads(k), 1, real)
        hoisted: dict[int, Value] = {}
        for i, instruction in enumerate(self.graph.instructions):
            if i in self.varying:
                continue
            if instruction.kind is Kind.INPUT:
                hoisted[i] = shared[instruction.detail[0]][instruction.detail[1]]
            else:
                hoisted[i] = self.scalar(instruction, [hoisted[arg] for arg in instruction.args])

        if self.lanes > 1:
            whole = builder.add(start, builder.and_(builder.sub(stop, start), WORD(-self.lanes)))
            with builder.if_then(builder.icmp_signed("<", start, whole)):
                self._vector_loop(operands, hoisted, start, whole)
            start = whole
        with for_range(builder, start, stop) as index:
            results = self._compute(operands, hoisted, index, 1)
            for operand, values in zip(operands[self.inputs :], results):
                operand.moved(index).store(values)

    def _packing(self, operands: list[Records]) -> Packing | None:
        """The within-record lowering, where it applies and beats transposing."""
        dtype = "f4" if self.spec.single else "f8"
        if any(x.dtype != dtype or x.strides is None or x.adds for x in self.spec.layouts):
            return None
        for operand, output in zip(operands[self.inputs :], self.graph.outputs):
            if any(operand.offset(element) != element for element in range(len(output))):
                return None
        packing = Packing(self.graph, self.width)
        moved = sum(len(self.graph.reads(k)) for k in range(self.inputs)) + sum(map(len, self.graph.outputs))
        return packing if packing.possible and packing.cost * self.lanes < 5 * moved + self.graph.cost else None

    def _vector_loop(self, operands: list[Records], hoisted: dict[int, Value], start: Value, stop: Value) -> None:
        builder, lanes, outputs = self.builder, self.lanes, operands[self.inputs :]
        needed = {arg for i in self.varying for arg in self.graph.instructions[i].args}
        needed.update(i for output in self.graph.outputs for i in output)
        spread = {i: splat(builder, value, lanes) for i, value in hoisted.items() if i in needed}
        zero = constant(self.scalar.real, 0.0, lanes)
        with builder.goto_entry_block():
            sums = {k: [builder.alloca(zero.type) for _ in range(math.prod(outputs[k].shape))] for k in self.summed}

        def run(first: Value, last: Value) -> None:
            with for_range(builder, first, last, lanes) as index:
                for operand in operands if self.graph.cost >= _LONG_FORMULA else ():
                    operand.moved(index).prefetch(lanes)
                for k, values in enumerate(self._compute(operands, spread, index, lanes)):
                    if k not in sums:
                        outputs[k].moved(index).store(values)
                    for total, value in zip(sums.get(k, ()), values):
                        builder.store(builder.fadd(builder.load(total), value), total)

        if not sums:
            run(start, stop)
            return
        with for_range(builder, start, stop, lanes * _SUM_RUN) as first:
            for total in (total for totals in sums.values() for total in totals):
                builder.store(zero, total)
            run(first, self._smaller(builder.add(first, WORD(lanes * _SUM_RUN)), stop))
            for k, totals in sums.items():
                outputs[k].store([self._across_lanes(builder.load(total)) for total in totals])

    def _across_lanes(self, vector: Value) -> Value:
        vector = convert(self.builder, vector, TYPES["f8"])
        terms = [self.builder.extract_element(vector, INT(lane)) for lane in range(self.lanes)]
        while len(terms) > 1:
            terms = [self.builder.fadd(a, b) for a, b in zip(terms[::2], terms[1::2])]
        return terms[0]

    def _compute(self, operands: list[Records], known: dict[int, Value], index: Value, lanes: int) -> list[list[Value]]:
        """The outputs of `lanes` records. Nothing is stored here, so an output may be an input."""
        arithmetic = Arithmetic(self.builder, self.spec.single, lanes)
        loaded = {
            k: operands[k].moved(index).load(self.graph.reads(k), lanes, arithmetic.real)
            for k in range(self.inputs)
            if self.spec.layouts[k].step != 0
        }
        values = dict(known)
        for i in sorted(self.varying):
            kind, args, detail = instruction = self.graph.instructions[i]
            if kind is Kind.INPUT:
                values[i] = loaded[detail[0]][detail[1]]
            else:
                values[i] = arithmetic(instruction, [values[arg] for arg in args])
        return [[values[i] for i in output] for output in self.graph.outputs]
