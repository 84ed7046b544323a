"""Graph instructions as lines of Triton."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .._batch.reductions import REDUCTIONS, combining
from .._graph.graph import Instruction, Loop
from .._graph.opcodes import Opcode, Type
from ._spec import BLOCK, WARP

_OPERATORS = {
    Opcode.ADD: "+",
    Opcode.SUB: "-",
    Opcode.MUL: "*",
    Opcode.FMOD: "%",
    Opcode.LT: "<",
    Opcode.LE: "<=",
    Opcode.EQ: "==",
    Opcode.AND: "&",
    Opcode.OR: "|",
    Opcode.QUOTIENT: "//",
    Opcode.BIT_AND: "&",
    Opcode.BIT_OR: "|",
    Opcode.BIT_XOR: "^",
    Opcode.SHIFT_LEFT: "<<",
    Opcode.SHIFT_RIGHT: ">>",
}
_CALLS = {
    Opcode.ABS: "abs",
    Opcode.FLOOR: "floor",
    Opcode.SIN: "sin",
    Opcode.COS: "cos",
    Opcode.FMA: "fma",
    Opcode.SELECT: "where",
}


EXPANDED = frozenset({Opcode.ATAN2, Opcode.EXP, Opcode.LOG, Opcode.FMOD, Opcode.MATRIX})
"""These are written out as arithmetic, since Triton's own are inexact for floats, or missing from its interpreter.

A thread also has no memory of its own, in which a loop could index a matrix.
"""


def named(type: Type) -> str:
    return "tl.int1" if type is Type.BOOL else f"tl.{type.value}"


def number(value: float, type: Type) -> str:
    """A bare literal would be rounded to float32."""
    literal = int(value) if not type.is_float else float(value) if math.isfinite(value) else f"float({str(value)!r})"
    return f"tl.full((), {literal}, {named(type)})"


class Writer:
    """Lines of code, and the rule for `Graph.evaluate` that writes them."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.per_lane: set[str] = set()
        self._depth, self._names = 1, itertools.count()

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def let(self, expression: str, *, per_lane: bool = False) -> str:
        name = f"v{next(self._names)}"
        self.line(f"{name} = {expression}")
        if per_lane:
            self.per_lane.add(name)
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header + ":")
        self._depth += 1
        yield
        self._depth -= 1

    def spread(self, value: str) -> str:
        return value if value in self.per_lane else self.let(f"tl.broadcast_to({value}, [{BLOCK}])", per_lane=True)

    def combined(self, reduction: str, type: Type, a: str, b: str) -> str:
        return combining(reduction, type).evaluate([[a, b]], self)[0][0]

    def across_lanes(self, reduction: str, type: Type, value: str) -> str:
        total = self.let(f"tl.{reduction}({value}, 0)")
        if reduction == "sum" or not type.is_float:
            return total
        # Triton's least and greatest pass over NaN.
        lost = self.let(f"tl.sum(tl.where({value} != {value}, {value}, {number(0, type)}), 0)")
        return self.let(f"tl.where({lost} != {lost}, {lost}, {total})")

    def only_live(self, reduction: str, type: Type, value: str) -> str:
        """Lanes past the end get a value that changes no total."""
        start = number(REDUCTIONS[reduction].start_for(type), type)
        return self.let(f"tl.where(live, {value}.to({named(type)}), {start})", per_lane=True)

    def add_up_runs(self, key: str, values: Sequence[str]) -> tuple[str, list[str]]:
        """Whether each lane ends a run of equal keys within its warp, and there the run's totals.

        Each round doubles the distance over which values have been added, so keys that all differ take no round.
        """
        warps = f"[{BLOCK // WARP}, {WARP}]"
        place = self.let(f"tl.broadcast_to(tl.arange(0, {WARP})[None, :], {warps})")
        key, *totals = (self.let(f"tl.reshape({self.spread(x)}, {warps})") for x in (key, *values))
        before, after = (f"tl.gather({key}, ({place} + {step}) & {WARP - 1}, 1)" for step in (WARP - 1, 1))
        joins = self.let(f"({place} > 0) & ({before} == {key})")
        ends = self.let(f"tl.reshape(({place} == {WARP - 1}) | ({after} != {key}), [{BLOCK}])")
        reach = self.let("tl.full((), 1, tl.int32)")
        with self.block(f"while tl.sum(tl.sum({joins}.to(tl.int32), 1), 0) > 0"):
            earlier = self.let(f"({place} - {reach}) & {WARP - 1}")
            for total in totals:
                self.line(f"{total} = tl.where({joins}, {total} + tl.gather({total}, {earlier}, 1), {total})")
            self.line(f"{joins} = {joins} & (tl.gather({joins}.to(tl.int32), {earlier}, 1) != 0)")
            self.line(f"{reach} = {reach} * 2")
        return ends, [self.let(f"tl.reshape({total}, [{BLOCK}])", per_lane=True) for total in totals]

    def __call__(self, instruction: Instruction, args: list[str]) -> str:
        if instruction.opcode is Opcode.LOOP:
            return ", ".join(self._loop(instruction.loop, args))
        if instruction.opcode is Opcode.ITEM:
            return args[0].split(", ")[instruction.item]
        return self.let(self._expression(instruction, args), per_lane=not self.per_lane.isdisjoint(args))

    def _expression(self, instruction: Instruction, args: list[str]) -> str:
        opcode, type, single = instruction.opcode, instruction.type, instruction.type is Type.FLOAT32
        integer, bits, bias = ("tl.int32", 23, 127) if single else ("tl.int64", 52, 1023)
        raw = [f"{arg}.to({integer}, bitcast=True)" for arg in args]
        if opcode in _OPERATORS:
            return f" {_OPERATORS[opcode]} ".join(args)
        if opcode in _CALLS:
            return f"tl.{_CALLS[opcode]}({', '.join(args)})"
        match opcode:
            case Opcode.CONST | Opcode.FLAG:
                return number(instruction.value, type)
            case Opcode.CAST:
                return f"{args[0]}.to({named(type)})"
            case Opcode.NOT:
                return f"{args[0]} == 0"
            case Opcode.NEG:  # Triton's own is 0 - x, which loses the sign of zero
                return f"{args[0]} * {number(-1, type)}"
            case Opcode.DIV:  # the plain float32 forms are approximate, and the exact ones refuse float64
                return f"tl.div_rn({args[0]}, {args[1]})" if single else f"{args[0]} / {args[1]}"
            case Opcode.SQRT:
                return f"tl.sqrt{'_rn' if single else ''}({args[0]})"
            case Opcode.COPYSIGN:
                return f"tl.where({raw[1]} < 0, tl.abs({args[0]}) * {number(-1, type)}, tl.abs({args[0]}))"
            case Opcode.POW2:
                return f"(({args[0]}.to({integer}) + {bias}) << {bits}).to({named(type)}, bitcast=True)"
            case Opcode.EXPONENT:
                return f"(({raw[0]} >> {bits}) - {bias}).to({named(type)})"
        raise NotImplementedError(f"the GPU back end has no rule for {opcode}")

    def _loop(self, loop: Loop, args: list[str]) -> list[str]:
        size, per_lane = len(loop.body.outputs[0]), not self.per_lane.isdisjoint(args)
        state = [self.let(self.spread(arg) if per_lane else arg, per_lane=per_lane) for arg in args[:size]]
        running = self.let("live" if per_lane else "tl.full((), 1, tl.int1)")
        left = self.let(f"tl.full((), {min(loop.limit, 2**31 - 1)}, tl.int32)")
        with self.block(f"while {left} > 0"):
            following, (finished,) = loop.body.evaluate([state, args[size:]], self)
            kept = [self.let(f"tl.where({running}, {new}, {old})") for new, old in zip(following, state)]
            self.line(f"{', '.join(state)} = {', '.join(kept)}")
            self.line(f"{running} = {running} & ({finished} == 0)")
            anyone = f"(tl.sum({running}.to(tl.float32), 0) > 0)" if per_lane else running
            self.line(f"{left} = ({left} - 1) * {anyone}.to(tl.int32)")
        return state
