"""Rewrites that prepare a graph for a back end, in one precision."""

from __future__ import annotations

import functools
import typing
from collections import Counter
from collections.abc import Collection

from .._core.dtypes import largest
from .graph import Derivative, Graph, Instruction, Loop, freeze, iterate, placeholders, replay, verbatim
from .matrices import expansion, is_worth_loops
from .nodes import Node, Series, cast, constant, lift, select
from .opcodes import Opcode, Type
from .special import expand, polynomial


def specialised(graph: Graph, real: Type) -> Graph:
    """The graph with `REAL` replaced by one type of float. It can still be differentiated."""

    def rule(instruction: Instruction, args: list[Node]) -> Node:
        opcode, _, detail, type = instruction
        if opcode is Opcode.SINGLE:
            return lift(real is Type.FLOAT32)
        if opcode is Opcode.LOOP:
            detail = Loop(specialised(instruction.loop.body, real), instruction.loop.limit)
        elif opcode is Opcode.RULED:
            body, inputs, backward, occurrence = instruction.derivative
            detail = Derivative(specialised(body, real), inputs, backward and specialised(backward, real), occurrence)
        return replay(Instruction(opcode, (), detail, real if type is Type.REAL else type), args)

    return graph.rewrite(rule)


def _guarded(instruction: Instruction, args: list[Node]) -> Node:
    """A processor may trap on some whole numbers, or give anything, so the graph keeps them away."""
    opcode, a, b = instruction.opcode, args[0], args[-1]
    if opcode is Opcode.CAST and a.type.is_float:
        fits = abs(a) < 2.0**63
        return select(fits, replay(instruction, [select(fits, a, 0)]), -(2**63))
    if opcode in (Opcode.QUOTIENT, Opcode.FMOD):
        found = replay(instruction, [a, select((b == 0) | (b == -1), 1, b)])
        return found if opcode is Opcode.FMOD else select(b == 0, 0, select(b == -1, -a, found))
    if opcode in (Opcode.SHIFT_LEFT, Opcode.SHIFT_RIGHT):
        fits = (b >= 0) & (b < 64)
        found = replay(instruction, [a, select(fits, b, 63)])
        return found if opcode is Opcode.SHIFT_RIGHT else select(fits, found, 0)
    return replay(instruction, args)


@functools.cache
def _expansion(opcode: Opcode, type: Type) -> Graph:
    args = placeholders(0, opcode.arity or 0)
    return for_precision(freeze([[expand(opcode, args, type is Type.FLOAT32)]], [args]), type)


def for_precision(graph: Graph, real: Type, expanded: Collection[Opcode] = ()) -> Graph:
    """The graph in `real`, without its derivative rules, and with its series and `expanded` functions as arithmetic."""
    looped: dict[Node, list[Node]] = {}

    def rule(instruction: Instruction, args: list[Node]) -> Node:
        opcode, _, detail, type = instruction
        type = real if type is Type.REAL else type
        if opcode is Opcode.SINGLE:
            return lift(real is Type.FLOAT32)
        if opcode is Opcode.LARGEST:
            return constant(largest(type.value, "float64"), type)
        if opcode is Opcode.SERIES:
            return cast(polynomial(args[0], typing.cast(Series, detail)[type is Type.FLOAT64] or [0]), type)
        if opcode is Opcode.RULED:
            looped[node := Node(opcode)] = args[instruction.derivative.inputs :]
            return node
        if opcode is Opcode.LOOP:
            body, size = instruction.loop.body, len(instruction.loop.body.outputs[0])

            def step(*state: Node) -> tuple[list[Node], Node]:
                following, (finished,) = body.evaluate([state, args[size:]], rule)
                return following, finished

            looped[node := Node(opcode)] = iterate(step, args[:size], instruction.loop.limit, hoists=True)
            return node
        if opcode is Opcode.MATRIX and (opcode in expanded or not is_worth_loops(instruction.matrix, args)):
            (written_out,) = for_precision(expansion(instruction.matrix, args), type).evaluate([args], replay)
            looped[node := Node(opcode)] = written_out
            return node
        if opcode is Opcode.ITEM and args[0] in looped:
            return looped[args[0]][instruction.item]
        if opcode is Opcode.STOP and opcode in expanded:
            return args[0]
        if opcode in expanded and type.is_float and any(arg.opcode is not Opcode.CONST for arg in args):
            return _expansion(opcode, type).evaluate([args], replay)[0][0]
        instruction = instruction._replace(type=type)
        return _guarded(instruction, args) if type is Type.INT64 and args else replay(instruction, args)

    return graph.rewrite(rule)


def with_multiply_adds(graph: Graph) -> Graph:
    """Left to the compiler, rounding would differ between lanes, tails and layouts."""
    uses = Counter(i for instruction in graph.instructions for i in instruction.args)
    uses.update(i for output in graph.outputs for i in output)

    def rule(instruction: Instruction, args: list[Node]) -> Node:
        opcode = instruction.opcode
        if opcode is Opcode.LOOP:
            body, limit = instruction.loop
            instruction = instruction._replace(detail=Loop(with_multiply_adds(body), limit))
        # a*b - c*d stays as it is, so that cross(v, v) is exactly zero.
        is_sum = opcode is Opcode.ADD or (opcode is Opcode.SUB and not all(arg.opcode is Opcode.MUL for arg in args))
        if is_sum and instruction.type.is_float:
            left, right = (arg.opcode is Opcode.MUL and uses[i] == 1 for arg, i in zip(args, instruction.args))
            if right:
                a, b = args[1].args
                return Node(Opcode.FMA, (a if opcode is Opcode.ADD else -a, b, args[0]))
            if left:
                return Node(Opcode.FMA, (*args[0].args, args[1] if opcode is Opcode.ADD else -args[1]))
        return verbatim(instruction, args)

    return graph.rewrite(rule)
