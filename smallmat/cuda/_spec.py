"""What a Triton kernel is specialised for.

Each program runs one block of records, one per thread. The batch's loops fall into three spaces: `group` is fixed
within a program, `lane` runs across its threads, and `turn` is a loop within each thread.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from .._batch.body import Step
from .._graph.opcodes import Type

BLOCK, WARP = 128, 32
STYLES = ("scalar", "chunk", "tile")
Mode = Literal["map", "sum_lanes", "sum_turns", "scan", "reverse_scan"]
Held = Literal["sum", "last"]
Runner = Callable[[int, int, tuple[float, ...]], None]
"""It launches one kernel, given the number of programs, the stream, and the kernel's arguments."""


class Style(NamedTuple):
    """How records move: an element at a time, 16 bytes per thread, or as a tile that a warp reads in order."""

    load: str
    store: str


class Access(NamedTuple):
    """How a kernel reaches one operand."""

    dtype: str
    moves: tuple[bool, ...] = ()  # Whether its address changes along each level of the loops.
    dense: bool = False  # Its records follow each other across the lanes.
    packed: bool = True  # A record is C-contiguous.
    could_align: bool = False  # Every record would start on 16 bytes if the first did.
    aligned: bool = False  # Every record does start on 16 bytes.
    summed: bool = False  # It is a result that is reduced along some loop.
    held: Held | None = None  # A scan keeps this result in registers, and stores it after the last turn.
    hosted: bool = False  # Its elements are arguments of the kernel.


class Spec(NamedTuple):
    step: Step
    real: Type
    mode: Mode
    spaces: tuple[str, ...]  # The space of each level of the loops, with the outermost first within a space.
    accesses: tuple[Access, ...]  # There is one for each operand.
    kept_in: tuple[int, ...]  # The results in which a tree's carried values wait. A chain keeps them in registers.
    long_lanes: bool  # A lane's index needs 64 bits.
    short_sum: bool  # A thread's total has so few terms that it needs no wider type.
    style: Style

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for specs that give the same kernel, even where a routine has been traced again."""
        return self.step.routine.name, self.step.routine.key, self.step[1:], self[1:]
