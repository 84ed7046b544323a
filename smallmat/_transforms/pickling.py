"""Graphs as plain data, for pickles."""

from __future__ import annotations

from typing import Any

from .._graph.graph import Graph, Instruction, Loop
from .._graph.kinds import Kind

PICKLE_FORMAT = 1


def graph_as_data(graph: Graph) -> tuple[Any, ...]:
    steps = [(k.value, a, (graph_as_data(d.body), d.limit) if k == "loop" else d) for k, a, d in graph.instructions]
    return steps, graph.outputs


def graph_from_data(steps: Any, outputs: Any) -> Graph:
    return Graph(
        [Instruction(Kind(k), a, Loop(graph_from_data(*d[0]), d[1]) if k == "loop" else d) for k, a, d in steps],
        outputs,
    )
