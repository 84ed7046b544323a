"""What a kernel is specialised for, and the frame through which it learns the rest.

A kernel's one argument points to a frame of int64 words: a header, a block for each operand and for each lookup, and
then the loops from the innermost, each as its length and every operand's stride in bytes. The first loop runs over
records and the second over rows. It returns nonzero if it met an index that is out of range.
"""

from __future__ import annotations

import itertools
import math
from typing import Literal, NamedTuple

from .._core.records import Dims
from .._graph.routines import Routine

LOOP_COUNT, TILE, CHECK_ONLY, TOUR, SLOTS, HEADER_WORDS = range(6)
ADDRESS, DTYPE, ELEMENTS, LOOKUP_STRIDE, RECORD_STRIDES = range(5)
LENGTH, MISSING, HAS_MISSING, WRAP, LOOKUP_WORDS = range(5)
RECORDS, ROWS = range(2)
UNTILED = 2**62
_TILE_BYTES = 32 * 1024  # of sums over rows, which should stay in the first cache


class Access(NamedTuple):
    """What is known of an operand at compile time. `None` stands for "read it from the frame"."""

    dtype: str | None = None
    step: int | None = None  # elements from one record to the next; 0 lifts its work out of the record loop
    strides: Dims | None = None  # within a record, in elements
    lookup: int | None = None
    adds: bool = False  # an output that is added to float64 memory, not stored
    over_rows: bool = False  # an output that is a sum over the rows, which is then added or stored


class Spec(NamedTuple):
    routine: Routine
    single: bool  # computes in float32
    accesses: tuple[Access, ...]  # inputs, then outputs
    loop: Literal["vector", "scalar", "once"]  # "once" is for a single record
    indices: tuple[int, ...] = ()  # the operand of each lookup
    scan: Literal["forward", "backward"] | None = None  # along the rows
    at_parent: int | None = None  # the input that a backward scan reads at the parent's row
    per_row: tuple[int, ...] = ()  # if any, the rows are the inner loop, and only these inputs are read in it
    may_miss: tuple[int, ...] = ()  # the lookups that have a missing index
    crosswise: tuple[int, ...] = ()  # the inputs whose rows lie closer together than their records

    @property
    def inputs(self) -> int:
        return len(self.routine.inputs) - (2 if self.scan else 0)

    @property
    def shapes(self) -> list[Dims]:
        return [*self.routine.inputs[: self.inputs], *(output.shape for output in self.routine.outputs)][
            : len(self.accesses)
        ]

    @property
    def offsets(self) -> list[int]:
        """Where each operand's block starts in the frame, and last where the lookups' do."""
        return list(itertools.accumulate((RECORD_STRIDES + len(x) for x in self.shapes), initial=HEADER_WORDS))

    @property
    def first_loop(self) -> int:
        return self.offsets[-1] + LOOKUP_WORDS * len(self.indices)

    @property
    def tile(self) -> int:
        """How many records go through all the rows together, where that is needed to keep them in the cache."""
        held = sum(math.prod(shape) for shape, access in zip(self.shapes, self.accesses) if access.over_rows)
        return max(16, min(256, _TILE_BYTES // (8 * held) // 16 * 16)) if held else 128 if self.crosswise else 64

    @property
    def key(self) -> str:
        # An input's first length does not change the code, so (3,4) and (4,4) poses share kernels.
        inputs = [(len(shape), shape[1:]) for shape in self.routine.inputs]
        outputs = [output.shape for output in self.routine.outputs]
        return f"{self.routine.graph.digest}{inputs}{outputs}{self[1:]}"
