"""Graph instructions as lines of Triton."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager

from .._graph.graph import Graph, Instruction, Loop
from .._graph.lowering import for_kernel
from .._graph.opcodes import Opcode
from ._spec import BLOCK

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
}
_CALLS = {
    Opcode.ABS: "abs",
    Opcode.FLOOR: "floor",
    Opcode.SIN: "sin",
    Opcode.COS: "cos",
    Opcode.FMA: "fma",
    Opcode.SELECT: "where",
}


def lowered(graph: Graph, single: bool) -> Graph:
    """The graph in terms of what `Writer` has rules for."""
    return for_kernel(graph, single, frozenset({Opcode.ATAN2, Opcode.EXP, Opcode.LOG}))


class Writer:
    """Lines of code, and the rule for `Graph.evaluate` that writes them."""

    def __init__(self, single: bool) -> None:
        self.lines: list[str] = []
        self.single, self.real = single, "tl.float32" if single else "tl.float64"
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

    def number(self, value: float) -> str:
        # A bare literal would be rounded to float32.
        return f"tl.full((), {value if math.isfinite(value) else f'float({str(value)!r})'}, {self.real})"

    def __call__(self, instruction: Instruction, args: list[str]) -> str:
        opcode, _, detail = instruction
        if opcode is Opcode.LOOP:
            return ", ".join(self._loop(detail, args))
        if opcode is Opcode.ITEM:
            return args[0].split(", ")[detail]
        return self.let(self._expression(opcode, detail, args), per_lane=not self.per_lane.isdisjoint(args))

    def _expression(self, opcode: Opcode, detail: float, args: list[str]) -> str:
        integer, bits, bias = ("tl.int32", 23, 127) if self.single else ("tl.int64", 52, 1023)
        raw = [f"{arg}.to({integer}, bitcast=True)" for arg in args]
        if opcode in _OPERATORS:
            return f" {_OPERATORS[opcode]} ".join(args)
        if opcode in _CALLS:
            return f"tl.{_CALLS[opcode]}({', '.join(args)})"
        match opcode:
            case Opcode.CONST:
                return self.number(detail)
            case Opcode.FLAG:
                return f"tl.full((), {int(detail)}, tl.int1)"
            case Opcode.NOT:
                return f"{args[0]} == 0"
            case Opcode.NEG:  # Triton's own is 0 - x, which loses the sign of zero
                return f"{args[0]} * {self.number(-1.0)}"
            case Opcode.DIV:  # the plain float32 forms are approximate, and the exact ones refuse float64
                return f"tl.div_rn({args[0]}, {args[1]})" if self.single else f"{args[0]} / {args[1]}"
            case Opcode.SQRT:
                return f"tl.sqrt{'_rn' if self.single else ''}({args[0]})"
            case Opcode.COPYSIGN:
                return f"tl.where({raw[1]} < 0, tl.abs({args[0]}) * {self.number(-1.0)}, tl.abs({args[0]}))"
            case Opcode.POW2:
                return f"(({args[0]}.to({integer}) + {bias}) << {bits}).to({self.real}, bitcast=True)"
            case Opcode.EXPONENT:
                return f"(({raw[0]} >> {bits}) - {bias}).to({self.real})"
        raise NotImplementedError(f"the GPU back end has no rule for {opcode}")

    def _loop(self, loop: Loop, args: list[str]) -> list[str]:
        size, per_lane = len(loop.body.outputs[0]), not self.per_lane.isdisjoint(args)
        state = [self.let(self.spread(arg) if per_lane else arg, per_lane=per_lane) for arg in args[:size]]
        running = self.let("live" if per_lane else "tl.full((), 1, tl.int1)")
        left = self.let(f"tl.full((), {loop.limit}, tl.int32)")
        with self.block(f"while {left} > 0"):
            following, (finished,) = loop.body.evaluate([state, args[size:]], self)
            kept = [self.let(f"tl.where({running}, {new}, {old})") for new, old in zip(following, state)]
            self.line(f"{', '.join(state)} = {', '.join(kept)}")
            self.line(f"{running} = {running} & ({finished} == 0)")
            anyone = f"(tl.sum({running}.to(tl.float32), 0) > 0)" if per_lane else running
            self.line(f"{left} = ({left} - 1) * {anyone}.to(tl.int32)")
        return state
