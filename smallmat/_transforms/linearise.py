"""A function's results and Jacobians on traced records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._dispatch.function import Function
from .._dispatch.signature import require
from .._graph.arrays import Symbolic, as_numbers, plain, traced
from .._graph.derivatives import pull_back
from .._graph.graph import Graph, replay
from .._graph.nodes import Node, Real, select
from .._graph.opcodes import Opcode
from .tangents import Direction, cotangents, tangents

# For each result that is not boolean, its coordinates; and for each operand to differentiate by, likewise.
_Coordinates = dict[int, list[Direction]]
_Entries = dict[tuple[int, int], list[list[Real]]]


class Linearisation(NamedTuple):
    """`jacobians[r][k]` is the `(m, n)` Jacobian of result `r` by the `k`th name. A boolean result has None."""

    results: list[Symbolic]
    jacobians: list[list[Symbolic] | None]


def _is_masked(x: Node, mask: Node) -> bool:
    return x.opcode is Opcode.SELECT and x.args[0] is mask and x.args[2].equals(0)


def _dot(weights: Sequence[Node], terms: Sequence[Node]) -> Real:
    """A mask or a factor that all the terms have is applied once, to their sum."""
    first = terms[0]
    if all(weight.opcode is Opcode.NEG for weight in weights):
        return -_dot([weight.args[0] for weight in weights], terms)
    if len(terms) > 1 and first.opcode is Opcode.SELECT and all(_is_masked(x, first.args[0]) for x in terms):
        return select(first.args[0], _dot(weights, [x.args[1] for x in terms]), 0)
    for factor in first.args if len(terms) > 1 and all(x.opcode is Opcode.MUL for x in terms) else ():
        if all(x.args[0] is factor or x.args[1] is factor for x in terms):
            return _dot(weights, [x.args[x.args[0] is factor] for x in terms]) * factor
    return sum(x * weight for weight, x in zip(weights, terms))


def _along(direction: Direction, gradient: Sequence[Node]) -> Real:
    """By columns of three. Where a pose moves a point, its gradient is g p', so all its directions share R' g."""
    weights = list(direction.values())
    return sum(_dot(weights[k : k + 3], gradient[k : k + 3]) for k in range(0, len(weights), 3))


def _by_rows(graph: Graph, values: list[Node], rows: _Coordinates, columns: _Coordinates) -> _Entries:
    """Reverse mode: one sweep for each coordinate of the results."""
    entries: _Entries = {(r, k): [] for r in rows for k in columns}
    for r, readers in rows.items():
        for reader in readers:
            gradient = pull_back(graph, values, [(graph.outputs[r][e], x) for e, x in reader.items()], columns)
            for k, directions in columns.items():
                entries[r, k].append([_along(d, [gradient[k, e] for e in d]) for d in directions])
    return entries


def linearise(function: Function, args: Sequence[Any], wrt: Sequence[str]) -> Linearisation:
    """`args` is what the function's formula takes: traced records, options and None, then any supplied values."""
    count = len(function.parameters)
    given = [k for k, p in enumerate(function.parameters) if p.record is not None and args[k] is not None]
    routine = function.routine(tuple(args[k].shape if k in given else args[k] for k in range(count)))
    records = [plain(as_numbers(x)) for x in [*(args[k] for k in given), *(x for more in args[count:] for x in more)]]
    routine, inputs = routine.applied_to(records)
    values = routine.graph.values(inputs, replay)
    results = [
        np.reshape(plain([values[i] for i in ids]), o.shape) for ids, o in zip(routine.graph.outputs, routine.outputs)
    ]

    columns: _Coordinates = {}
    for name in wrt:
        k = function.names.index(name)
        require(k in given, f"{name} is None, but it takes an array to differentiate with respect to")
        columns[given.index(k)] = tangents(records[given.index(k)], function.parameters[k].record)
    annotated = dict(enumerate(function.results))
    rows = {r: cotangents(y, annotated.get(r)) for r, y in enumerate(results) if not routine.outputs[r].boolean}

    entries = _by_rows(routine.graph, values, rows, columns)
    jacobians = [[traced(entries[r, k]) for k in columns] if r in rows else None for r in range(len(results))]
    return Linearisation(list(map(traced, results)), jacobians)
