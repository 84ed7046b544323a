"""Rewrites that prepare a graph for a kernel in one precision."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from .graph import Graph, Instruction, Loop, record
from .nodes import Node, lift
from .special import expand, polynomial

ELEMENTARY = ("sin", "cos", "atan2", "exp", "log")


def for_precision(graph: Graph, single: bool) -> Graph:
    def rule(instruction: Instruction, args: list[Node]) -> Node:
        kind, _, detail = instruction
        if kind == "loop":
            return Node(kind, tuple(args), Loop(for_precision(detail.body, single), detail.limit))
        if kind == "series":
            return lift(polynomial(args[0], detail[not single] or [0]))
        return lift(single) if kind == "single" else record(instruction, args)

    return graph.rewrite(rule)


def for_kernel(graph: Graph, single: bool, expanded: Collection[str] = ELEMENTARY) -> Graph:
    """The graph with the `expanded` functions as polynomials, and its multiply-adds marked."""

    def rule(instruction: Instruction, args: list[Node]) -> Node:
        kind, _, detail = instruction
        if kind == "loop":
            return Node(kind, tuple(args), Loop(for_kernel(detail.body, single, expanded), detail.limit))
        if kind in expanded and any(arg.kind != "const" for arg in args):
            return expand(kind, args, single)
        return args[0] if kind == "stop" else record(instruction, args)

    return _fuse_multiply_adds(for_precision(graph, single).rewrite(rule))


def _fuse_multiply_adds(graph: Graph) -> Graph:
    """Left to the compiler, rounding would differ between lanes, tails and layouts."""
    uses = Counter(i for instruction in graph.instructions for i in instruction.args)
    uses.update(i for output in graph.outputs for i in output)

    def rule(instruction: Instruction, args: list[Node]) -> Node:
        kind = instruction.kind
        # a*b - c*d stays as it is, so that cross(v, v) is exactly zero.
        if kind == "add" or (kind == "sub" and not all(arg.kind == "mul" for arg in args)):
            left, right = (arg.kind == "mul" and uses[i] == 1 for arg, i in zip(args, instruction.args))
            if right:
                a, b = args[1].args
                return Node("fma", (a if kind == "add" else -a, b, args[0]))
            if left:
                return Node("fma", (*args[0].args, args[1] if kind == "add" else -args[1]))
        return Node(kind, tuple(args), instruction.detail)

    return graph.rewrite(rule)
