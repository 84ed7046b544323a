"""Graphs as plain data, for pickles. Format 2 adds operations to format 1, and format 3 gives each value a type."""

from __future__ import annotations

from typing import TypeAlias

from .._graph.graph import Derivative, Graph, Instruction, Loop, replay
from .._graph.nodes import Node, build
from .._graph.opcodes import Gives, Opcode, Type

PICKLE_FORMAT = 3
_WITH_GRAPHS = {Opcode.LOOP: Loop, Opcode.RULED: Derivative}  # each holds a graph, a count, and perhaps another graph

_Steps: TypeAlias = list[tuple[object, ...]]
_Outputs: TypeAlias = tuple[tuple[int, ...], ...]


def graph_as_data(graph: Graph) -> tuple[_Steps, _Outputs]:
    steps: _Steps = []
    for opcode, args, detail, type in graph.instructions:
        if isinstance(detail, Loop | Derivative):
            steps.append(
                (opcode.value, args, tuple(graph_as_data(x) if isinstance(x, Graph) else x for x in detail), type.value)
            )
        else:
            steps.append((opcode.value, args, detail, type.value))
    return steps, graph.outputs


def graph_from_data(steps: list[tuple], outputs: _Outputs) -> Graph:
    """A step with no type is from a format in which every number is `REAL`, and a loop has no derivative."""
    instructions = []
    for name, args, detail, *typed in steps:
        opcode = Opcode(name)
        if opcode in _WITH_GRAPHS:
            detail = _WITH_GRAPHS[opcode](*(graph_from_data(*x) if isinstance(x, tuple) else x for x in detail))
        type = Type(*typed) if typed else Type.BOOL if opcode.gives is Gives.BOOLEAN else Type.REAL
        instructions.append(Instruction(opcode, args, detail, type))
    graph = Graph(instructions, outputs)
    return graph if all(len(step) > 3 for step in steps) else graph.rewrite(_with_loops_held)


def _with_loops_held(instruction: Instruction, args: list[Node]) -> Node:
    return replay(instruction, [build(Opcode.STOP, x) for x in args] if instruction.opcode is Opcode.LOOP else args)
