"""Axes that are reached through indices, and what a routine must do where an index finds no record."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from .._graph.arrays import Symbolic, stop_gradient, traced, where
from .._graph.routines import Routine, derived, trace


class Lookup(NamedTuple):
    """`operand` holds the indices. The routine sees 1 for an index that is present, and an absent record is NaN.

    A back end may use position 0 in place of an absent one, so the routine must make what is added there zero.
    """

    operand: int
    missing: int | Literal["length"] | None
    wraps: bool  # negative positions count from the end
    name: str = ""
    length: int | None = None  # where only results have the axis
    is_lenient: bool = False  # no error can be raised, so an index that is out of range finds no record

    def missing_index(self, length: int) -> int | None:
        return length if self.missing == "length" else self.missing

    def error(self, function: str, indices: Iterable[int], length: int) -> IndexError | None:
        """About the first of these indices that is out of range."""
        missing, least = self.missing_index(length), -length * self.wraps
        bad = next((index for index in indices if index != missing and not least <= index < length), None)
        takes = f"{least} to {length - 1}" if length else "none, as there is nothing to index"
        also = "" if missing is None else f", or {missing} for no record"
        return (
            None
            if bad is None
            else IndexError(f"{function}: {self.name} has the index {bad}, but it takes {takes}{also}")
        )


@derived
def with_lookups(
    routine: Routine, may_miss: tuple[bool, ...], through: tuple[int | None, ...], needed: tuple[int, ...]
) -> Routine:
    """The routine with each lookup's index as a further input, after those that `through` gives the lookups of.

    An absent record gets no gradient. Nor does anything else where it has made a result NaN, so that one missing match
    does not spoil a shared pose's. Where a lookup that is `needed` is absent, every result is zero.
    """
    if not may_miss:
        return routine
    count, end = len(through), len(through) + len(may_miss)

    def guarded(*records: Symbolic) -> tuple[Symbolic, ...]:
        present = traced([x > 0 for x in records[count:end]])
        arguments = [x if j is None else where(present[j], x, stop_gradient(x)) for x, j in zip(records, through)]
        results = routine.inline(*arguments, *records[end:])
        if optional := [j for j, misses in enumerate(may_miss) if misses and j not in needed]:
            is_sound = present[optional].all() | traced([x == x for y in results for x in np.ravel(y)]).all()
            results = [where(is_sound, y, stop_gradient(y)) for y in results]
        return tuple(where(present[list(needed)].all(), y, 0) for y in results) if needed else tuple(results)

    return trace(routine.name, guarded, *routine.with_inputs_at(count, len(may_miss)), routine.zeros)
