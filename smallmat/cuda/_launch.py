"""One launch: dividing a computation's loops among programs, threads and turns."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .._batch.computation import Computation
from .._batch.frames import FrameLayout
from .._batch.loops import LayoutKey, Loop, Walk, layout_key, length_of, merged
from .._core.dtypes import ITEMSIZE
from .._core.views import CONTINUES, View, view_of
from .._graph.opcodes import Type
from ._spec import BLOCK, STYLES, Access, Held, Mode, Spec, Style

Operand = View | np.ndarray
"""Memory on the device, or one host record of float64 or int64, which travels in the kernel's arguments."""


def _chosen_style() -> Style:
    names = os.environ.get("SMALLMAT_GPU_STYLE", "chunk,tile").split(",")
    if len(names) != 2 or not set(names) <= set(STYLES):
        raise ValueError(f"SMALLMAT_GPU_STYLE is {','.join(names)!r}, but it takes LOAD,STORE, each one of {STYLES}")
    return Style(*names)


style = _chosen_style()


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
    def views(self) -> list[View]:
        return [x if isinstance(x, View) else view_of(x) for x in self.operands]


class Job(NamedTuple):
    """Launches that do not depend on each other, made as one kernel. Each has a range of the programs.

    If there are several, the kernel takes each one's arguments, and after each the end of its range.
    """

    parts: Sequence[Launch]

    @property
    def specs(self) -> list[Spec]:
        return [part.spec for part in self.parts]

    def programs_and_arguments(self) -> tuple[int, list[float]]:
        end, arguments = 0, list[float]()
        for part in self.parts:
            *words, groups = part.frame_layout.fill(part.views, part.sizes)
            lanes = words[len(part.frame_layout.addresses)]
            end += groups * -(-lanes // (BLOCK * part.blocks_per_program))
            values = [value for x in part.operands if isinstance(x, np.ndarray) for value in x.ravel().tolist()]
            arguments += [*values, *words, end] if len(self.parts) > 1 else [*values, *words]
        return end, arguments


class Division(NamedTuple):
    """`turns` are the labels that each thread loops over. `lanes` run across threads, and by default all others do.

    `apart` pairs each summed operand with the distance between the partial sums of successive programs. `held`
    gives that field of each operand's `Access`, and the last two fields are those of the `Spec`.
    """

    mode: Mode = "map"
    turns: frozenset[int] = frozenset()
    lanes: frozenset[int] | None = None
    blocks_per_program: int = 1
    apart: tuple[tuple[int, int], ...] = ()
    held: tuple[tuple[int, Held], ...] = ()
    kept_in: tuple[int, ...] = ()
    short_sum: bool = False

    @property
    def is_scan(self) -> bool:
        return self.mode.endswith("scan")


def _levels(key: LayoutKey, division: Division) -> tuple[list[Loop], list[Loop], list[Loop]]:
    """The loops that become the groups, the lanes and the turns. Each list starts with the outermost."""

    def loops(labels: Iterable[int]) -> list[Loop]:
        return merged(key.walks, key.lengths, labels)[::-1]

    rest = [label for label in range(key.computation.rank) if label not in division.turns]
    turns = [tuple(division.turns)] if division.is_scan else loops(division.turns)
    if division.lanes is not None:
        return loops(set(rest) - division.lanes), loops(division.lanes) or [()], turns
    groups, lanes = loops(rest), list[Loop]()
    # In a map, outer loops go to programs, where an operand that they alone move costs one load for each block.
    while groups and (turns or length_of(sum(lanes, ()), key.lengths) < 8 * BLOCK):
        lanes.insert(0, groups.pop())
    return groups, lanes or [()], turns


def _is_dense(walk: Walk, lanes: Sequence[Loop]) -> bool:
    follows = all(walk.follows.get(outer[0]) == inner[-1] for outer, inner in itertools.pairwise(lanes))
    return not lanes[-1] or (walk.step(lanes[-1]) == math.prod(walk.record) and follows)


def _could_align(walk: Walk) -> bool:
    """An axis that continues an aligned one is aligned too."""
    steps = [
        math.prod(walk.record),
        *(step for axis, step in walk.steps if axis < len(walk.labels) and step != CONTINUES),
    ]
    return all(step >= 0 and step * ITEMSIZE[walk.dtype] % 16 == 0 for step in steps)


@functools.lru_cache(1024)
def _lay_out(
    key: LayoutKey,
    division: Division,
    hosted: Collection[int],
    on_16: Collection[int],
    long_lanes: bool,
    style: Style,
) -> tuple[Spec, FrameLayout]:
    computation, walks, apart, held = key.computation, key.walks, dict(division.apart), dict(division.held)
    groups, lanes, turns = _levels(key, division)
    levels, in_lanes = groups + lanes + turns, range(len(groups), len(groups) + len(lanes))
    supplied = range(len(computation.inputs), computation.step.first_result)
    frame_layout, accesses = FrameLayout([1] * len(walks)), []
    for k in range(len(walks)):
        if k not in hosted:
            frame_layout.address(k)
    frame_layout.product(sum(lanes, ()))
    frame_layout.constant(division.blocks_per_program)
    frame_layout.product(sum(turns, ()), division.blocks_per_program)
    for level in levels:
        frame_layout.product(level)
    for k, walk in enumerate(walks):
        if k in hosted:
            accesses.append(Access(walk.dtype, hosted=True))
            continue
        lookup, is_uniform = computation.lookup_of(walk.labels), k in apart and division.mode != "sum_turns"
        # A scan's strides are left to run time, so that one kernel serves every robot.
        is_free = division.is_scan and k not in supplied
        moves = tuple(
            (is_free or walk.axis(level) is not None)
            and not (is_uniform and at in in_lanes)
            and not (k in held and at >= in_lanes.stop)
            for at, level in enumerate(levels)
        )
        dense = not (is_uniform or division.is_scan or k in supplied) and lookup is None and _is_dense(walk, lanes)
        if dense:  # One record then takes the same kernel as many do.
            moves = tuple(own or at in in_lanes for at, own in enumerate(moves))
        packed = walk.within == tuple(math.prod(walk.record[a + 1 :]) * (n > 1) for a, n in enumerate(walk.record))
        could_align = packed and _could_align(walk) and apart.get(k, 0) * ITEMSIZE[walk.dtype] % 16 == 0
        accesses.append(
            Access(walk.dtype, moves, dense, packed, could_align, could_align and k in on_16, k in apart, held.get(k))
        )
        for at, level in enumerate(levels):
            if moves[at] and not (dense and at in in_lanes):
                frame_layout.stride(k, walk.axis(level))
        frame_layout.constant(*[apart[k]] if k in apart else ())
        if lookup is not None:
            frame_layout.stride(k, walk.axis((computation.rank + lookup,)))
        for axis, size in enumerate(() if packed else walk.record, len(walk.labels)):
            frame_layout.stride(k, axis if size > 1 else None)
    frame_layout.product(sum(groups, ()))

    spaces = ("group",) * len(groups) + ("lane",) * len(lanes) + ("turn",) * len(turns)
    long_lanes = long_lanes and len(lanes) > 1
    spec = Spec(
        computation.step,
        Type(key.real),
        division.mode,
        spaces,
        tuple(accesses),
        division.kept_in,
        long_lanes,
        division.short_sum,
        style,
    )
    return spec, frame_layout


def launch_of(
    computation: Computation, real: str, operands: Sequence[Operand], sizes: Sequence[int], division: Division
) -> Launch:
    views = [x if isinstance(x, View) else view_of(x) for x in operands]
    hosted = frozenset(k for k, x in enumerate(operands) if not isinstance(x, View))
    on_16 = frozenset(k for k, view in enumerate(views) if view.address % 16 == 0)
    long_lanes = math.prod(sizes[: computation.rank]) >= 2**30
    spec, frame_layout = _lay_out(
        layout_key(computation, real, views, sizes), division, hosted, on_16, long_lanes, style
    )
    return Launch(spec, frame_layout, operands, sizes, division.blocks_per_program)
