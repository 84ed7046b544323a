"""What a Triton kernel is specialised for.

Each program runs one block of records, one per thread. The batch's loops fall into three spaces: `group` is fixed
within a program, `lane` runs across its threads, and `turn` is a loop within each thread.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .._graph.ops import Op

BLOCK = 128
SPACES = ("group", "lane", "turn")
STYLES = ("scalar", "chunk", "tile")


class Style(NamedTuple):
    """How records move: an element at a time, 16 bytes per thread, or as a tile that a warp reads in order."""

    load: str
    store: str


class Access(NamedTuple):
    dtype: str  # Triton's name, or "value" for a host record that travels in the kernel's arguments
    moves: tuple[bool, ...] = ()  # along each level
    dense: bool = False  # records follow each other across the lanes
    packed: bool = True  # a record is C-contiguous
    aligned: bool = False  # every record starts on 16 bytes
    summed: bool = False
    adds: bool = False
    at_parent: bool = False


class Spec(NamedTuple):
    op: Op
    single: bool
    mode: str  # "map", "sum_lanes", "sum_turns", "scan" or "scan_backward"
    spaces: tuple[str, ...]  # of each level, outermost first within a space
    accesses: tuple[Access, ...]  # inputs, then outputs
    long_lanes: bool  # a lane's index needs 64 bits
    style: Style

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [*self.op.inputs, *(output.shape for output in self.op.outputs)]


class Launch(NamedTuple):
    """The kernel's arguments are each operand (a tensor, or a host record's elements) and then the integers."""

    spec: Spec
    programs: int
    operands: list[Any]
    integers: list[int]
