"""A function's results and Jacobians on traced records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._dispatch.function import Function
from .._dispatch.signature import require
from .._graph.arrays import Symbolic, as_numbers, plain, traced
from .._graph.derivatives import pull_back
from .._graph.graph import replay
from .._graph.nodes import Node, Real, select
from .._graph.opcodes import Opcode
from .tangents import Direction, cotangents, tangents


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
    """The derivative along a direction, added up by columns of three.

    Where a pose moves a point its gradient is g p', so all its directions then share R' g.
    """
    weights = list(direction.values())
    return sum(_dot(weights[k : k + 3], gradient[k : k + 3]) for k in range(0, len(weights), 3))


def linearise(
    function: Function, args: Sequence[Any], wrt: Sequence[str]
) -> tuple[list[Symbolic], list[list[Symbolic] | None]]:
    """The results, and the `(m, n)` Jacobian of each by each name. A boolean result has None for those.

    `args` is what the function's formula takes: traced records, options and None, then any supplied values.
    """
    count = len(function.parameters)
    given = [k for k, p in enumerate(function.parameters) if p.record is not None and args[k] is not None]
    routine = function.routine(tuple(args[k].shape if k in given else args[k] for k in range(count)))
    records = [plain(as_numbers(x)) for x in [*(args[k] for k in given), *(x for more in args[count:] for x in more)]]
    routine, inputs = routine.applied_to(records)
    values = routine.graph.values(inputs, replay)
    results = [
        np.reshape(plain([values[i] for i in ids]), o.shape) for ids, o in zip(routine.graph.outputs, routine.outputs)
    ]

    columns: dict[int, list[Direction]] = {}
    for name in wrt:
        k = function.names.index(name)
        require(k in given, f"{name} is None, but it takes an array to differentiate with respect to")
        columns[given.index(k)] = tangents(records[given.index(k)], function.parameters[k].record)

    def jacobians(r: int) -> list[Symbolic]:
        """By reverse mode, with one sweep for each coordinate of the result."""
        rows: dict[int, list[list[Real]]] = {k: [] for k in columns}
        for reader in cotangents(results[r], function.results[r] if r < len(function.results) else None):
            seeds = [(routine.graph.outputs[r][e], x) for e, x in reader.items()]
            gradient = pull_back(routine.graph, values, seeds, columns)
            for k, directions in columns.items():
                rows[k].append([_along(d, [gradient[k, e] for e in d]) for d in directions])
        return list(map(traced, rows.values()))

    return list(map(traced, results)), [None if x.boolean else jacobians(r) for r, x in enumerate(routine.outputs)]
