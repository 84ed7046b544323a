"""Calls inside a formula that is being traced: the callee's graph becomes part of the caller's."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._batch.computation import Computation, Labels
from .._batch.scan import Scan
from .._dispatch.call import Call
from .._graph.arrays import Symbolic, plain, traced


def peek(value: object) -> None:
    return None


def _place(labels: Labels, positions: Sequence[int]) -> tuple[int, ...]:
    return tuple(0 if label is None else positions[label] for label in labels)


def _look_up(computation: Computation, arrays: list[np.ndarray], sizes: list[int], at: Sequence[int]) -> list[int]:
    """Each lookup's position, or -1. Indices are constants here."""
    found = []
    for lookup, length in zip(computation.lookups, sizes[computation.rank :]):
        index = int(arrays[lookup.operand][_place(computation.inputs[lookup.operand], at)])
        error = lookup.error(computation.name, [index], length)
        if error is not None:
            raise error
        found.append(-1 if index == lookup.missing_index(length) else index % length)
    return found


def run(call: Call) -> object:
    if call.out is not None:
        raise TypeError(f"{call.name}: out cannot be used inside a fused function; use the returned value")
    return call.returned(inline(call.computation, [x.value for x in call.arguments]))


def inline(whole: Computation, inputs: Sequence[object]) -> list[Symbolic]:
    arrays, computation = list(map(plain, inputs)), whole.without_supplied()
    sizes = whole.sizes([x.shape for x in arrays])
    arrays += [x.array(sizes) for x in whole.supplied]
    results = [np.full(shape, 0, object) for shape in computation.result_shapes(sizes)]
    carried: dict[tuple[int, ...], list[Symbolic]] = {}
    for at in np.ndindex(*sizes[: computation.rank]):
        found = _look_up(computation, arrays, sizes, at)
        positions, records = [*at, *found], []
        for array, labels, record in zip(arrays, computation.inputs, computation.records):
            lookup = computation.lookup_of(labels)
            is_absent = lookup is not None and found[lookup] < 0
            records.append(np.full(record, math.nan) if is_absent else array[_place(labels, positions)])
        for lookup_, position in zip(computation.lookups, found):
            records[lookup_.operand] = position >= 0
        if isinstance(computation, Scan):
            positions[computation.label] = computation.parent_of(sizes[computation.label])[at[computation.label]]
            records += carried.get(tuple(positions[: len(at)])) or map(
                np.zeros, computation.step.shapes[len(computation.operands) :]
            )
        values = computation.routine.inline(*records)
        carried[at] = values[len(results) :]
        for array, result, value in zip(results, computation.results, values):
            place = _place(result.labels, [*at, *found])
            if min(place, default=0) >= 0:
                array[place] = array[place] + value if computation.is_sum(result, sizes) else value
    return [traced(result) for result in results]
