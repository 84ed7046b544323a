"""Preparing a graph for another library's autodiff, which knows neither our derivative rules nor our masks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from .graph import READS, Derivative, Graph, Instruction, Loop, freeze, replay
from .liveness import ALWAYS, Liveness
from .nodes import Node, build, constant, number, select
from .opcodes import Opcode


def _integrated(rule: Derivative, x: Sequence[Node], y: Sequence[Node]) -> list[Node]:
    """y, by a Runge-Kutta step of length zero along its rule, which has the rule's first three derivatives.

    Its higher ones would be wrong, so a term that is zero to the third order makes them infinite or NaN.
    """
    start = [build(Opcode.STOP, v) for v in x]
    dx = [select(a - a == 0, b - a, 0) for a, b in zip(start, x)]

    def slope(fraction: float, change: Iterable[Node]) -> list[Node]:
        there = [[a + fraction * d for a, d in zip(start, dx)], [a + d for a, d in zip(y, change)]]
        return rule.body.evaluate([*there, dx], replay)[0]

    first = slope(0, [number(0)] * len(y))
    second = slope(0.5, [0.5 * a for a in first])
    third = slope(1, [2 * b - a for a, b in zip(first, second)])
    changes = [(a + 4 * b + c) * (1 / 6) for a, b, c in zip(first, second, third)]
    moved = number(sum(dx))
    found = [select(change == 0, v + change, v) - build(Opcode.FLAT, moved) for v, change in zip(y, changes)]
    if rule.backward is None:
        return found
    # Where the rule has no derivative in a general direction, the root of zero passes that on as NaN.
    general = [constant(math.sqrt(k + 2), v.type) for k, v in enumerate(x)]
    (probes,) = rule.body.evaluate([start, y, general], replay)
    return [select(probe != probe, v + 0.5 * _singular(moved), v) for v, probe in zip(found, probes)]


def _singular(zero: Node) -> Node:
    root = build(Opcode.SQRT, zero)
    return root * root


def without_rules(graph: Graph) -> Graph:
    """The graph with its derivative rules spelt out as arithmetic."""
    results: dict[Node, list[Node]] = {}

    def rule(instruction: Instruction, args: list[Node]) -> Node:
        if instruction.opcode is Opcode.ITEM and args[0] in results:
            return results[args[0]][instruction.item]
        if instruction.opcode is Opcode.LOOP:
            instruction = instruction._replace(
                detail=Loop(without_rules(instruction.loop.body), instruction.loop.limit)
            )
        node = replay(instruction, args)
        if instruction.opcode is Opcode.RULED:
            count = instruction.derivative.inputs
            results[node] = _integrated(instruction.derivative, args[:count], args[count:])
        return node

    while any(instruction.opcode is Opcode.RULED for instruction in graph.everywhere()):  # a rule may use another
        graph = graph.rewrite(rule)
    return graph


def with_gates(graph: Graph) -> Graph:
    """The graph with a gate wherever `pull_back` would mask a gradient."""
    ungated = graph.values(None, replay)  # a condition may depend on the very values that it masks
    operands = {x.element[0] for x in graph.instructions if x.opcode in READS}
    live = Liveness(graph, ungated, operands, [i for output in graph.outputs for i in output])
    values = list(ungated)
    for i in sorted(live.of):
        instruction = graph.instructions[i]
        args = [values[arg] for arg in instruction.args]
        for k, arg, condition in live.edges(i):
            masks_itself = instruction.opcode is Opcode.SELECT and live.of[i] == ALWAYS
            if condition != live.of[arg] and not masks_itself and instruction.opcode is not Opcode.ITEM:
                args[k] = build(Opcode.GATE, live.mask(condition), args[k])
        if instruction.opcode is Opcode.LOOP:
            instruction = instruction._replace(detail=Loop(with_gates(instruction.loop.body), instruction.loop.limit))
        if instruction.opcode not in READS:
            values[i] = replay(instruction, args)
    return freeze([[values[i] for i in output] for output in graph.outputs])
