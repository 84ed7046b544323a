"""Vectorising within a record: neighbouring outputs whose expressions have the same shape share a vector.

This suits matrix products, which do too little arithmetic to pay for transposing whole records.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from llvmlite import ir

from .._graph.graph import Graph, Instruction
from .._graph.opcodes import Opcode, Type
from ._arithmetic import TYPES, Arithmetic, Value, convert, shuffle, splat
from ._conversions import decode, encode, to_carrier
from ._memory import Records, pick

# What a lane holds: an instruction's position (int), a constant (its float.hex()), or nothing that matters.
Lane = int | str | None
_Step = tuple[str, list[tuple[Lane, ...]]]  # an operation, "load" or "blend", and the vectors that it takes
_ZERO, _MINUS_ZERO, _ONE, _MINUS_ONE = (value.hex() for value in (0.0, -0.0, 1.0, -1.0))
# The arguments with which each operation returns x exactly, for lanes that lack it.
_PASSES_THROUGH = {
    "add": lambda x: (x, _MINUS_ZERO),
    "sub": lambda x: (x, _ZERO),
    "mul": lambda x: (x, _ONE),
    "fma": lambda x: (_MINUS_ZERO, _ZERO, x),
}


class Packing:
    """`rows` says how many elements of each output share a vector. By default they fill it."""

    def __init__(self, graph: Graph, type: Type, width: int, rows: Sequence[int] = ()) -> None:
        self._graph, self.width, self._rows = graph, width, rows or [width] * len(graph.outputs)
        self._type = type
        self._depths: list[int] = []
        for instruction in graph.instructions:
            self._depths.append(max((self._depths[i] + 1 for i in instruction.args), default=0))
        self._steps: dict[tuple[Lane, ...], _Step] = {}
        used = [x for x in graph.instructions if x.opcode is not Opcode.FLAG]
        self.possible = (
            all(x.opcode in (*_PASSES_THROUGH, "neg", "input", "const") and x.type is type for x in used)
            and all(graph.instructions[output[0]].type is type for output in graph.outputs)
            and all(len(output) % row == 0 for output, row in zip(graph.outputs, self._rows))
        )
        self._chunks = [
            (k, start, (*map(self._lane, output[start : start + row]), *[None] * (width - row)))
            for k, (output, row) in enumerate(zip(graph.outputs, self._rows))
            for start in range(0, len(output), row)
        ]
        for _, _, lanes in self._chunks if self.possible else ():
            self._plan(lanes)

    @property
    def cost(self) -> int:
        """Vector instructions per record."""
        return len(self._steps) + len(self._chunks)

    def _lane(self, i: int) -> Lane:
        instruction = self._graph.instructions[i]
        return float(instruction.value).hex() if instruction.opcode is Opcode.CONST else i

    def _operation(self, lane: int) -> tuple[str, tuple[Lane, ...]]:
        opcode, args, *_ = self._graph.instructions[lane]
        return ("mul", (args[0], _MINUS_ONE)) if opcode is Opcode.NEG else (opcode, tuple(map(self._lane, args)))

    def _plan(self, lanes: tuple[Lane, ...]) -> None:
        """Find the step that makes these lanes, and the steps before it."""
        pending: list[tuple[tuple[Lane, ...], _Step | None]] = [(lanes, None)]
        while pending:
            lanes, step = pending.pop()
            if step is not None:
                self._steps[lanes] = step
            elif lanes not in self._steps:
                step = self._step_for(lanes)
                pending += [(lanes, step), *((operand, None) for operand in reversed(step[1]))]

    def _step_for(self, lanes: tuple[Lane, ...]) -> _Step:
        computed = [lane for lane in lanes if isinstance(lane, int)]
        deepest = max(computed, key=self._depths.__getitem__, default=None)
        if deepest is None or self._depths[deepest] == 0:
            return "load", []
        operands: list[tuple[Lane, ...]]
        if len(computed) < len(lanes) - lanes.count(None) and self._depths[deepest] > 1:
            opcode, operands = "blend", [tuple(lane if isinstance(lane, int) else None for lane in lanes)]
        else:
            opcode, args = self._operation(deepest)
            rows = [self._operands(lane, opcode) if lane is not None else [None] * len(args) for lane in lanes]
            operands = list(zip(*rows))
        return opcode, operands

    def _operands(self, lane: int | str, opcode: str) -> Sequence[Lane]:
        own_opcode, args = self._operation(lane) if isinstance(lane, int) else ("const", ())
        return args if own_opcode == opcode else _PASSES_THROUGH[opcode](lane)

    def emit(
        self,
        builder: ir.IRBuilder,
        inputs: Sequence[Records],
        outputs: Sequence[Records],
        *,
        prefetches: bool,
    ) -> None:
        """Compute one record. Prefetches are spread among the steps, since a burst of them stalls the processor."""
        arithmetic, real = Arithmetic(builder, self.width), TYPES[self._type]
        windows: dict[tuple[int, int, int], Value] = {}
        vectors: dict[tuple[Lane, ...], Value] = {}

        @functools.cache
        def span(operand: int) -> tuple[int, int]:
            read = [inputs[operand].offset(element) for element in self._graph.reads(operand)]
            return min(read), max(read)

        def window(operand: int, offsets: list[int], offset: int) -> tuple[Value, int]:
            """The smallest load that holds `offset` and stays within what the formula reads."""
            first, last = span(operand)
            size = min(self.width, 1 << (max(offsets) - min(offsets)).bit_length())
            size = size if size <= last - first + 1 else 1
            start = min(offset - (offset - min(offsets)) % size, last + 1 - size)
            if (operand, start, size) not in windows:
                value = convert(
                    builder, decode(builder, inputs[operand].read(start, size), inputs[operand].dtype), real
                )
                windows[operand, start, size] = value if size > 1 else splat(builder, value, self.width)
            return windows[operand, start, size], offset - start

        for step, (lanes, (opcode, operands)) in enumerate(self._steps.items()):
            for stream in (*inputs, *outputs) if prefetches else ():
                lines, count = stream.lines(1), len(self._steps)
                stream.prefetch(lines[step * len(lines) // count : (step + 1) * len(lines) // count])
            if opcode not in ("load", "blend"):
                vectors[lanes] = arithmetic(
                    Instruction(Opcode(opcode), (), None, self._type), [vectors[operand] for operand in operands]
                )
                continue
            numbers = [real(float.fromhex(lane) if isinstance(lane, str) else 0.0) for lane in lanes]
            constants = ir.Constant(ir.VectorType(real, self.width), numbers)
            choices = {k: (constants, k) for k, lane in enumerate(lanes) if isinstance(lane, str)}
            variable = {k: lane for k, lane in enumerate(lanes) if isinstance(lane, int)}
            if opcode == "blend":
                choices |= {k: (vectors[operands[0]], k) for k in variable}
            else:
                places = {k: self._graph.instructions[lane].element for k, lane in variable.items()}
                places = {k: (operand, inputs[operand].offset(element)) for k, (operand, element) in places.items()}
                for k, (operand, offset) in places.items():
                    choices[k] = window(operand, [o for other, o in places.values() if other == operand], offset)
            # A lane that does not matter repeats the one half a vector away, which keeps shuffles simple.
            anything = next(iter(choices.values()))
            spare = [choices.get((k + self.width // 2) % self.width, anything) for k in range(self.width)]
            vectors[lanes] = pick(builder, [choices.get(k, spare[k]) for k in range(self.width)])

        for k, start, lanes in self._chunks:
            row = vectors[lanes]
            if self._rows[k] < self.width:
                row = shuffle(builder, row, row, range(self._rows[k]))
            outputs[k].write(encode(builder, to_carrier(builder, row, outputs[k].dtype), outputs[k].dtype), start)
