"""Graphs as plain data, for pickles. Format 2 adds kinds of operation to format 1, so one reader serves both."""

from __future__ import annotations

from typing import TypeAlias

from .._graph.graph import Graph, Instruction, Loop, Tangents
from .._graph.nodes import Detail
from .._graph.opcodes import Opcode

PICKLE_FORMAT = 2
_WITH_BODY = {Opcode.LOOP: Loop, Opcode.RULED: Tangents}  # each is a graph and a count

_Steps: TypeAlias = list[tuple[str, tuple[int, ...], Detail]]
_Outputs: TypeAlias = tuple[tuple[int, ...], ...]


def graph_as_data(graph: Graph) -> tuple[_Steps, _Outputs]:
    steps = [
        (opcode.value, args, (graph_as_data(detail[0]), detail[1]) if opcode in _WITH_BODY else detail)
        for opcode, args, detail in graph.instructions
    ]
    return steps, graph.outputs


def graph_from_data(steps: _Steps, outputs: _Outputs) -> Graph:
    def instruction(opcode: Opcode, args: tuple[int, ...], detail: Detail) -> Instruction:
        if opcode in _WITH_BODY:
            detail = _WITH_BODY[opcode](graph_from_data(*detail[0]), detail[1])
        return Instruction(opcode, args, detail)

    return Graph([instruction(Opcode(name), args, detail) for name, args, detail in steps], outputs)
