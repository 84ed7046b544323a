"""What a Triton kernel is specialised for.

Each program runs one block of records, one per thread. The batch's loops fall into three spaces: `group` is fixed
within a program, `lane` runs across its threads, and `turn` is a loop within each thread.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from .._batch.body import Step
from .._batch.frames import FrameLayout
from .._core.views import View, view_of
from .._graph.opcodes import Type

BLOCK, WARP = 128, 32
STYLES = ("scalar", "chunk", "tile")
Mode = Literal["map", "sum_lanes", "sum_turns", "scan", "reverse_scan"]
Runner = Callable[[int, int, tuple[float, ...]], None]  # of the programs, the stream, and the kernel's arguments
Held = Literal["sum", "last"]
Operand = (
    View | np.ndarray
)  # The latter is one host record, as float64 or int64, which travels in the kernel's arguments


class Style(NamedTuple):
    """How records move: an element at a time, 16 bytes per thread, or as a tile that a warp reads in order."""

    load: str
    store: str


class Access(NamedTuple):
    dtype: str
    moves: tuple[bool, ...] = ()  # along each level
    dense: bool = False  # records follow each other across the lanes
    packed: bool = True  # a record is C-contiguous
    could_align: bool = False  # every record would start on 16 bytes if the first did
    aligned: bool = False
    summed: bool = False
    held: Held | None = None  # a scan keeps this result in registers, and stores it after the last turn
    hosted: bool = False  # its elements are arguments of the kernel


class Spec(NamedTuple):
    step: Step
    real: Type
    mode: Mode
    spaces: tuple[str, ...]  # of each level, outermost first within a space
    accesses: tuple[Access, ...]  # of each operand
    kept_in: tuple[int, ...]  # the results in which a tree's carried values wait; a chain keeps them in registers
    long_lanes: bool  # a lane's index needs 64 bits
    short_sum: bool  # a thread's total has so few terms that it needs no wider type
    style: Style

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for specs that give the same kernel, even where a routine has been traced again."""
        return self.step.routine.name, self.step.routine.key, self.step[1:], self[1:]


class Launch(NamedTuple):
    """The kernel takes the elements of each host record, and then the frame.

    That has the other operands' addresses, the number of lanes and the further integers. Its last word, which is not
    passed, is the number of groups.
    """

    spec: Spec
    frame_layout: FrameLayout
    operands: Sequence[Operand]
    sizes: Sequence[int]
    blocks_per_program: int

    @property
    def parts(self) -> tuple[Launch, ...]:
        return (self,)

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (self.spec,)

    @property
    def views(self) -> list[View]:
        return [x if isinstance(x, View) else view_of(x) for x in self.operands]

    @property
    def argument_count(self) -> int:
        return len(self.frame_layout.template) - 1

    def programs_and_arguments(self) -> tuple[int, list[float]]:
        *words, groups = self.frame_layout.fill(self.views, self.sizes)
        lanes = words[len(self.frame_layout.addresses)]
        values = [value for x in self.operands if isinstance(x, np.ndarray) for value in x.ravel().tolist()]
        return groups * -(-lanes // (BLOCK * self.blocks_per_program)), [*values, *words]


class Joint(NamedTuple):
    """Launches that do not depend on each other, made as one. Each has a range of the programs.

    The kernel takes each part's arguments, and after each the end of its range.
    """

    parts: tuple[Launch, ...]

    @property
    def specs(self) -> tuple[Spec, ...]:
        return tuple(part.spec for part in self.parts)

    def programs_and_arguments(self) -> tuple[int, list[float]]:
        end, arguments = 0, list[float]()
        for part in self.parts:
            programs, own = part.programs_and_arguments()
            end += programs
            arguments += [*own, end]
        return end, arguments


Job = Launch | Joint


def job_of(parts: Sequence[Launch]) -> Job:
    return parts[0] if len(parts) == 1 else Joint(tuple(parts))
