"""What a kernel is specialised for, and the frame of words through which it learns the rest.

A kernel runs three nested loops (planes, rows, records). Its one argument points to a frame of int64 words:
the three lengths, then for each operand its address, item size, three loop strides and record strides, in bytes.
"""

from __future__ import annotations

import itertools
from typing import Literal, NamedTuple

from .._graph.ops import Op

LOOPS = 3
ADDRESS, ITEMSIZE, LOOP_STRIDES, RECORD_STRIDES = 0, 1, 2, 2 + LOOPS


class Layout(NamedTuple):
    """What is known of an operand at compile time. `None` stands for "read it from the frame"."""

    dtype: str | None = None  # "f4", "f8", "b1", or "i8" for a scan's links
    step: int | None = None  # elements from one record to the next; 0 lifts its work out of the record loop
    strides: tuple[int, ...] | None = None  # within a record, in elements
    adds: bool = False  # an output that is added to memory, not stored
    parent_in: int | None = None  # this operand is that one's memory, at the row that the links point to


class Spec(NamedTuple):
    op: Op
    single: bool  # computes in float32
    layouts: tuple[Layout, ...]  # inputs, then outputs
    loop: Literal["vector", "scalar", "once"]  # "once" is for a single record

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [*self.op.inputs, *(output.shape for output in self.op.outputs)]

    @property
    def is_scan(self) -> bool:
        return self.layouts[0].dtype == "i8"

    @property
    def offsets(self) -> list[int]:
        """Where each operand starts in the frame, and last the frame's length."""
        return list(itertools.accumulate((RECORD_STRIDES + len(shape) for shape in self.shapes), initial=LOOPS))

    @property
    def key(self) -> str:
        # An input's first length does not change the code, so (3,4) and (4,4) poses share kernels.
        inputs = [(len(shape), shape[1:]) for shape in self.op.inputs]
        outputs = [output.shape for output in self.op.outputs]
        return f"{self.op.graph.digest}{inputs}{outputs}{self.single}{self.layouts}{self.loop}"
