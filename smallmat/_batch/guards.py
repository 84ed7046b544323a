"""Making a routine safe for records that a lookup finds absent, and for time stamps that fit no float."""

from __future__ import annotations

import functools

import numpy as np

from .._graph.arrays import Symbolic, is_boolean, stop_gradient, traced, where
from .._graph.lowering import with_gaps
from .._graph.routines import Routine, derived, trace
from .computation import Labels


@derived
def with_lookups(
    routine: Routine, may_miss: tuple[bool, ...], inputs: tuple[Labels, ...], rank: int, needed: tuple[int, ...]
) -> Routine:
    """The routine with each lookup's index as a further input, after those that have these labels.

    An absent record gets no gradient. Nor does anything else where it has made a result NaN, so that one missing match
    does not spoil a shared pose's. Where a lookup that is `needed` is absent, every result is zero.
    """
    if not may_miss:
        return routine

    def guarded(*records: Symbolic) -> tuple[Symbolic, ...]:
        present = traced([x != 0 for x in records[len(inputs) : len(inputs) + len(may_miss)]])
        arguments = list(records[: len(inputs)])
        for k, labels in enumerate(inputs):
            for label in labels:
                if label is not None and label >= rank:
                    arguments[k] = where(present[label - rank], arguments[k], stop_gradient(arguments[k]))
        results = routine.inline(*arguments, *records[len(inputs) + len(may_miss) :])
        if optional := [k for k, misses in enumerate(may_miss) if misses and k not in needed]:
            is_sound = present[optional].all() | traced([x == x for y in results for x in np.ravel(y)]).all()
            results = [y if is_boolean(y) else where(is_sound, y, stop_gradient(y)) for y in results]
        return tuple(where(present[list(needed)].all(), y, 0) for y in results) if needed else tuple(results)

    return trace(
        routine.name, guarded, [*routine.inputs[: len(inputs)], *[()] * len(may_miss), *routine.inputs[len(inputs) :]]
    )


@functools.lru_cache(1024)
def with_gap_inputs(
    routine: Routine, wide: tuple[int, ...], scalars: tuple[int, ...]
) -> tuple[Routine, list[tuple[int, int]]]:
    """The routine that takes last the gaps of `lowering.with_gaps`, and the pair of inputs behind each."""
    graph, pairs = with_gaps(routine.graph, wide, scalars, len(routine.inputs))
    return Routine(
        routine.name, graph, [*routine.inputs, *[()] * len(pairs)], routine.outputs
    ) if pairs else routine, pairs
