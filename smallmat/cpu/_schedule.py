"""Planning calls of one layout key: which loop is the vector's, which kernel runs, and how its frame is filled."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._batch.frames import FrameLayout
from .._batch.loops import LayoutKey, Loop, length_of, merged
from .._batch.reductions import REDUCTIONS
from .._batch.scan import Scan
from .._core.dtypes import CODES, INTEGERS, ITEMSIZE
from .._core.locking import cached_property
from .._core.views import are_contiguous
from .._graph.opcodes import Type
from ._kernels import Finisher, Kernel, finisher_for, generic, kernel_for
from ._spec import RECORDS, ROWS, UNTILED, Access, Spec

FEW_RECORDS = 32  # below this, only a single contiguous record is worth a kernel of its own
_SHORT_LOOP, _SHORT_SUM = 8, 32  # below these, a loop that has a longer one beside it is not given to the vector
_TRANSPOSING = 12  # about the cost of turning small records into vectors


class Sum(NamedTuple):
    """A contiguous result that the kernel reduces into. Unless it has 64 bits, that takes a workspace."""

    operand: int
    is_in_place: bool
    is_indexed: bool
    finisher: Finisher
    start: int  # the bits that each total starts with


def _wide(dtype: str) -> str:
    """The dtype in which a result's totals are kept."""
    return "int64" if dtype in INTEGERS else "float64"


class Schedule:
    def __init__(self, key: LayoutKey, is_few: bool) -> None:
        self.key, self.is_few = key, is_few
        self._computation = computation = key.computation
        self._scan = computation if isinstance(computation, Scan) else None
        self._walks = key.walks
        results = enumerate(computation.results, len(self._walks) - len(computation.results))
        self.summed = [k for k, result in results if computation.is_sum(result, key.lengths)]
        self.loops = self._arrange()
        self._stored = [k for k in self.summed if self._is_short_sum(k)]
        self._added = [k for k in self.summed if k not in self._stored]
        self.spec = self._specify()
        # A rough estimate, which must not depend on the machine: it decides how sums are split.
        moved = sum(
            math.prod(x.record) for x in self._walks if x.step(self.loops[RECORDS]) != 0 or self._lookup(x.labels)
        )
        self.nanoseconds_per_record = (
            (max(1, moved) / 16 + computation.routine.graph.cost / 40) * ITEMSIZE[key.real] / 4
        )
        self.frame_layout = self._wire()
        self.offsets = self.spec.offsets
        self.length_words = [self.offsets[-1] + k * (1 + len(self._walks)) for k in range(len(self.loops))]

    @property
    def needs_all_rows(self) -> bool:
        """Whether the rows of a record must stay together when the work is cut into pieces."""
        return bool(self._scan or self._stored)

    @cached_property
    def kernel(self) -> Kernel:
        return kernel_for(self.spec)

    @cached_property
    def sums(self) -> list[Sum]:
        name, found = self._computation.reduction, []
        for k, walk in ((k, self._walks[k]) for k in self._added):
            wide = _wide(walk.dtype)
            start = np.array(REDUCTIONS[name].start_for(Type(wide)), wide).view(np.int64).item()
            found.append(Sum(k, walk.dtype == wide, self._lookup(walk.labels), finisher_for(walk.dtype, name), start))
        return found

    @property
    def argument_words(self) -> list[int]:
        """Where the address of each input goes, and then that of each result."""
        words = list(self.frame_layout.addresses.values())
        return words[: len(self._computation.inputs)] + words[-len(self._computation.results) :]

    def _lookup(self, labels: tuple[int | None, ...]) -> bool:
        return self._computation.lookup_of(labels) is not None

    def _is_sum_along(self, loop: Loop) -> bool:
        return any(self._walks[k].axis(loop) is None and not self._lookup(self._walks[k].labels) for k in self.summed)

    def _is_denser(self, loop: Loop, other: Loop) -> bool:
        return bool(loop and other) and any(walk.is_denser(loop[0], other[0]) for walk in self._walks)

    def _pairs_up(self, kept: Loop, along: Loop) -> bool:
        """Whether each record of one long loop has its own reduction over all those of another, as between two clouds.

        A vector of the first can then stay in registers while the second goes by.
        """
        computation, count = self._computation, len(self._walks) - len(self._computation.results)
        if self._scan or computation.lookups or min(length_of(x, self.key.lengths) for x in (kept, along)) < _SHORT_SUM:
            return False
        if REDUCTIONS[computation.reduction].rounds and any(walk.dtype == "float64" for walk in self._walks[count:]):
            return False  # one running total, with no wider type to be kept in, would lose digits
        moves = [(walk.axis(kept) is not None, walk.axis(along) is not None) for walk in self._walks]
        return not any(map(all, moves[:count])) and set(moves[count:]) == {(True, False)}

    def _work_on(self, loop: Loop, other: Loop) -> int:
        """The cost of what changes along one loop and not along the other."""
        graph = self._computation.routine.graph
        own, others = ({k for k, x in enumerate(self._walks) if x.axis(y) is not None} for y in (loop, other))
        return graph.cost_of(graph.depending_on(own) - graph.depending_on(others))

    def _arrange(self) -> list[Loop]:
        """The records, the rows, and any further loops."""
        lengths, scanned = self.key.lengths, [(self._scan.label,)] if self._scan else []
        loops = merged(self._walks, lengths, (x for x in range(self._computation.rank) if (x,) not in scanned)) or [()]
        records = loops[0]
        enough = _SHORT_SUM if self._is_sum_along(records) else _SHORT_LOOP
        if length_of(records, lengths) < enough:
            records = max(loops, key=lambda loop: min(length_of(loop, lengths), enough))
        records = next((loop for loop in loops if self._pairs_up(loop, records)), records)
        loops.remove(records)
        loops.sort(key=lambda loop: (not self._pairs_up(records, loop), not self._is_denser(loop, records)))
        return [records, *(scanned + loops or [()])]

    def _is_over_rows(self, k: int) -> bool:
        """Whether it is a sum that each record has to itself, and that every row adds to."""
        walk, (records, rows) = self._walks[k], self.loops[: ROWS + 1]
        is_along = k in self.summed and bool(rows) and walk.axis(rows) is None and walk.step(records) != 0
        return is_along and not (self._scan or self._lookup(walk.labels))

    def _is_short_sum(self, k: int) -> bool:
        """A sum over a few rows, and nothing else, is finished in the kernel and needs no float64 memory."""
        is_short = not self.is_few and length_of(self.loops[ROWS], self.key.lengths) < _SHORT_SUM
        return is_short and self._is_over_rows(k) and None not in map(self._walks[k].axis, self.loops[ROWS + 1 :])

    def _along_inner_rows(self, accesses: list[Access]) -> tuple[int, ...]:
        """The inputs that change from row to row, if all results are reduced over rows that had best be innermost."""
        (records, rows), count = self.loops[: ROWS + 1], len(accesses) - len(self._computation.results)
        along = tuple(k for k in range(count) if self._walks[k].axis(rows) is not None)
        if self._pairs_up(records, rows):  # the work on whichever loop is outside is done only once
            return along if self._work_on(rows, records) <= self._work_on(records, rows) + _TRANSPOSING else ()
        if not (self._is_denser(rows, records) and all(x.over_rows for x in accesses[count:])):
            return ()
        return () if any(accesses[k].step == 0 for k in along) else along  # that input's work is done once for a row

    def _crosswise(self) -> tuple[int, ...]:
        """Those with so many rows that they are worth asking for ahead of time."""
        records, rows = self.loops[: ROWS + 1]
        if self._scan or not records or length_of(rows, self.key.lengths) < _SHORT_SUM:
            return ()
        inputs = enumerate(self._walks[: len(self._computation.inputs)])
        return tuple(k for k, x in inputs if x.is_denser(rows[0], records[0]) and not self._lookup(x.labels))

    def _specify(self) -> Spec:
        computation, records, scan = self._computation, self.loops[RECORDS], self._scan
        accesses = [
            Access(
                _wide(walk.dtype) if k in self._added else walk.dtype,
                walk.step(records),
                walk.within,
                computation.reduction if k in self._added else None,
                self._is_over_rows(k),
            )
            for k, walk in enumerate(self._walks)
        ]
        spec = Spec(
            computation.step,
            Type(self.key.real),
            tuple(accesses),
            "vector" if records else "scalar" if any(self.loops) else "once",
            None if scan is None else "reverse" if scan.reverse else "last" if scan.last else "forward",
            self._along_inner_rows(accesses),
            self._crosswise(),
        )
        is_plain_record = max(self.key.lengths[: computation.rank], default=1) == 1 and all(
            are_contiguous(walk.steps) for walk in self._walks
        )
        return generic(spec) if self.is_few and not is_plain_record else spec

    def _wire(self) -> FrameLayout:
        computation, spec = self._computation, self.spec
        frame_layout = FrameLayout(
            [8 if k in self._added else ITEMSIZE[walk.dtype] for k, walk in enumerate(self._walks)]
        )
        is_tiled = any(x.over_rows for x in spec.accesses) or self._is_denser(self.loops[ROWS], self.loops[RECORDS])
        tour = self._scan.tour if self._scan and self._scan.parents else None
        frame_layout.constant(len(self.loops), spec.tile if is_tiled or self._scan else UNTILED, False)
        frame_layout.constant(*((0, 1) if tour is None else (tour.ctypes.data, int(tour[:, 2].max()) + 1)))
        for k, walk in enumerate(self._walks):
            frame_layout.address(k)
            frame_layout.constant(CODES.get(walk.dtype, 0))
            frame_layout.product(walk.labels if k in self._added else (), math.prod(walk.record))
            lookup = computation.lookup_of(walk.labels)
            frame_layout.stride(k, None if lookup is None else walk.axis((computation.rank + lookup,)))
            for axis, size in enumerate(walk.record, len(walk.labels)):
                frame_layout.stride(k, axis if size > 1 else None)
        for loop in self.loops:
            frame_layout.product(loop)
            for k, walk in enumerate(self._walks):
                frame_layout.stride(k, walk.axis(loop))
        return frame_layout
