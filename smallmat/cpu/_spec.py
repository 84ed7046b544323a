"""What a kernel is specialised for, and the frame through which it learns the rest.

A kernel's one argument points to a frame of int64 words: a header, a block for each operand, and then the loops from
the innermost, each as its length and every operand's stride in bytes. The first loop runs over records and the second
over rows. It returns nonzero if it met an index that is out of range.
"""

from __future__ import annotations

import itertools
import math
from typing import Literal, NamedTuple

from .._batch.body import Step
from .._core.records import Dims
from .._graph.opcodes import Type

LOOP_COUNT, TILE, CHECK_ONLY, TOUR, SLOTS, HEADER_WORDS = range(6)
ADDRESS, DTYPE, ELEMENTS, LOOKUP_STRIDE, RECORD_STRIDES = range(5)
RECORDS, ROWS = range(2)
UNTILED = 2**62
_TILE_BYTES = 32 * 1024  # of what is kept from row to row, which should stay in the first cache


class Access(NamedTuple):
    """What is known of an operand at compile time. `None` stands for "read it from the frame"."""

    dtype: str | None = None
    step: int | None = None  # elements from one record to the next; 0 lifts its work out of the record loop
    strides: Dims | None = None  # within a record, in elements
    reduction: str | None = None  # by which a result is combined with 64-bit memory, in place of being stored
    over_rows: bool = False  # a result that is first reduced over the rows


class Spec(NamedTuple):
    step: Step
    real: Type
    accesses: tuple[Access, ...]  # of each operand
    loop: Literal["vector", "scalar", "once"]  # "once" is for a single record
    scan: Literal["forward", "reverse", "last"] | None = None  # along the rows
    per_row: tuple[int, ...] = ()  # if any, the rows are the inner loop, and only these inputs are read in it
    crosswise: tuple[int, ...] = ()  # the inputs whose rows lie closer together than their records

    @property
    def shapes(self) -> list[Dims]:
        return self.step.shapes[: len(self.accesses)]

    @property
    def offsets(self) -> list[int]:
        """Where each operand's block starts in the frame, and last where the loops do."""
        return list(itertools.accumulate((RECORD_STRIDES + len(x) for x in self.shapes), initial=HEADER_WORDS))

    @property
    def tile(self) -> int:
        """How many records go through all the rows together, where that is needed to keep them in the cache."""
        if self.scan:
            carried = sum(map(math.prod, self.step.shapes[len(self.accesses) :]))
            return 64 if 64 * 8 * carried <= _TILE_BYTES else 16
        held = sum(math.prod(shape) for shape, access in zip(self.shapes, self.accesses) if access.over_rows)
        return max(16, min(256, _TILE_BYTES // (8 * held) // 16 * 16)) if held else 128 if self.crosswise else 64

    @property
    def key(self) -> str:
        return f"{self.step.key}{self[1:]}"
