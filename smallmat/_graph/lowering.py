"""Rewrites that prepare a graph for a back end, in one precision."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection

from .._core.dtypes import largest
from .graph import Graph, Instruction, Loop, replay
from .nodes import Node, lift
from .opcodes import ELEMENTARY, Opcode, Stage
from .special import expand, polynomial

IN_KERNELS = frozenset(opcode for opcode in Opcode if opcode.stage is not Stage.TRACED) - {Opcode.GATE}


def for_precision(graph: Graph, single: bool) -> Graph:
    """The graph with its series cut off, and its derivative rules gone."""

    def rule(instruction: Instruction, args: list[Node]) -> Node:
        opcode, _, detail = instruction
        if opcode is Opcode.LOOP:
            return Node(opcode, tuple(args), Loop(for_precision(detail.body, single), detail.limit))
        if opcode is Opcode.SERIES:
            return lift(polynomial(args[0], detail[not single] or [0]))
        if opcode is Opcode.ITEM and args[0].opcode is Opcode.RULED:
            return args[0].args[args[0].detail.inputs + detail]
        if opcode is Opcode.LARGEST:
            return lift(largest("float32" if single else "float64", "float64"))
        return lift(single) if opcode is Opcode.SINGLE else replay(instruction, args)

    return graph.rewrite(rule)


@functools.lru_cache(16)
def for_kernel(graph: Graph, single: bool, expanded: frozenset[Opcode] = ELEMENTARY) -> Graph:
    """The graph with the `expanded` functions as polynomials, and its multiply-adds marked."""

    def rule(instruction: Instruction, args: list[Node]) -> Node:
        opcode, _, detail = instruction
        if opcode is Opcode.LOOP:
            return Node(opcode, tuple(args), Loop(for_kernel(detail.body, single, expanded), detail.limit))
        if opcode in expanded and any(arg.opcode is not Opcode.CONST for arg in args):
            return expand(opcode, args, single)
        return args[0] if opcode is Opcode.STOP else replay(instruction, args)

    lowered = _fuse_multiply_adds(for_precision(graph, single).rewrite(rule))
    lowered.validate(IN_KERNELS - expanded)
    return lowered


def _fuse_multiply_adds(graph: Graph) -> Graph:
    """Left to the compiler, rounding would differ between lanes, tails and layouts."""
    uses = Counter(i for instruction in graph.instructions for i in instruction.args)
    uses.update(i for output in graph.outputs for i in output)

    def rule(instruction: Instruction, args: list[Node]) -> Node:
        opcode = instruction.opcode
        # a*b - c*d stays as it is, so that cross(v, v) is exactly zero.
        if opcode is Opcode.ADD or (opcode is Opcode.SUB and not all(arg.opcode is Opcode.MUL for arg in args)):
            left, right = (arg.opcode is Opcode.MUL and uses[i] == 1 for arg, i in zip(args, instruction.args))
            if right:
                a, b = args[1].args
                return Node(Opcode.FMA, (a if opcode is Opcode.ADD else -a, b, args[0]))
            if left:
                return Node(Opcode.FMA, (*args[0].args, args[1] if opcode is Opcode.ADD else -args[1]))
        return Node(opcode, tuple(args), instruction.detail)

    return graph.rewrite(rule)


def with_gaps(
    graph: Graph, wide: Collection[int], scalars: Collection[int], first: int
) -> tuple[Graph, list[tuple[int, int]]]:
    """Turn each difference of two scalar operands, of which one is `wide`, into an operand numbered from `first`.

    The back end forms these gaps before it casts, since time stamps fit no float. Returns the graph and the pairs.
    """
    pairs: dict[tuple[int, int], Node] = {}

    def operand(node: Node) -> int | None:
        if node.opcode is Opcode.SELECT and node.args[2].opcode is Opcode.STOP and node.args[2].args[0] is node.args[1]:
            node = node.args[1]  # it only masks the gradient
        return node.detail[0] if node.opcode is Opcode.INPUT and node.detail[0] in scalars else None

    def rule(instruction: Instruction, args: list[Node]) -> Node:
        a, b = map(operand, args) if instruction.opcode is Opcode.SUB else (None, None)
        if a is None or b is None or not (a in wide or b in wide):
            return Node(instruction.opcode, tuple(args), instruction.detail)
        return pairs.setdefault((a, b), Node(Opcode.INPUT, detail=(first + len(pairs), 0)))

    split = graph.rewrite(rule) if wide and len(scalars) > 1 else graph
    return split if pairs else graph, list(pairs)
