"""Running a filled frame: whole, or in pieces for the threads. Each function says whether every index was in range."""

from __future__ import annotations

import functools
import itertools
import math
import struct
from collections.abc import Sequence

import numpy as np

from .._core.views import View
from . import _pool as pool
from ._schedule import Schedule
from ._spec import ADDRESS, CHECK_ONLY, ELEMENTS, RECORDS, ROWS

THREADED_NANOSECONDS = 300_000  # less work than this does not repay waking a thread
SPLIT_SUM_NANOSECONDS = 500_000  # from here a sum is formed in parts, even on one thread
WORKSPACE_BYTES = 384 * 1024
_PIECE_NANOSECONDS = 100_000
_PIECES_PER_THREAD = 4  # so that a thread that starts late, or shares its core, can do fewer
_MOST_PARTS = 32
_VECTOR_RECORDS = 16


def _run_whole(schedule: Schedule, frame: Sequence[int], owners: object = None) -> bool:
    """A worker holds the `owners` of the memory, in case its caller is killed."""
    return not schedule.kernel.run(struct.pack(f"{len(frame)}q", *frame))


def _loops_to_cut(schedule: Schedule, frame: Sequence[int], pieces: int) -> list[int]:
    """Where each loop starts in the frame that is long enough to cut, from the outermost; or else the longest."""
    words = [word for loop, word in enumerate(schedule.length_words) if not (schedule.needs_all_rows and loop == ROWS)]
    return [word for word in reversed(words) if frame[word] >= 4 * pieces] or [max(words, key=frame.__getitem__)]


def _piece(schedule: Schedule, frame: Sequence[int], cut: int, start: float, stop: float) -> list[int]:
    """The frame of the part between two fractions of a loop."""
    words, size = list(frame), frame[cut]
    unit = _VECTOR_RECORDS if cut == schedule.length_words[RECORDS] and size > _VECTOR_RECORDS else 1
    first, last = (min(size, math.ceil(size * fraction / unit) * unit) for fraction in (start, stop))
    words[cut] = last - first
    for k, at in enumerate(schedule.offsets[:-1]):
        words[at + ADDRESS] += first * words[cut + 1 + k]
    return words


def _run_on_threads(schedule: Schedule, frames: Sequence[Sequence[int]], owners: object) -> bool:
    if len(frames) == 1:
        return _run_whole(schedule, frames[0])
    schedule.kernel  # noqa: B018 (compile here, not in a worker)
    return all(pool.run_all([functools.partial(_run_whole, schedule, frame, owners) for frame in frames]))


def _run_map(schedule: Schedule, frame: Sequence[int], nanoseconds: float, owners: object) -> bool:
    """Each piece is shorter than the one before, so that the threads finish together."""
    threads = pool.get_num_threads()
    if threads == 1 or nanoseconds <= THREADED_NANOSECONDS:
        return _run_whole(schedule, frame)
    count = min(int(nanoseconds // _PIECE_NANOSECONDS), _PIECES_PER_THREAD * threads)
    cut, ends = _loops_to_cut(schedule, frame, count)[0], [1 - (1 - k / count) ** 2 for k in range(count + 1)]
    return _run_on_threads(schedule, [_piece(schedule, frame, cut, *pair) for pair in itertools.pairwise(ends)], owners)


def _run_sums(schedule: Schedule, frame: Sequence[int], records: int, owners: object) -> bool:
    """The parts depend on the shapes alone, so any thread count gives the same bits."""
    elements = {x: frame[schedule.offsets[x.operand] + ELEMENTS] for x in schedule.sums}
    parts = max(1, min(_MOST_PARTS, int(2 * records * schedule.nanoseconds_per_record // SPLIT_SUM_NANOSECONDS)))

    def bytes_per_part(cut: int) -> int:
        """Each part needs its own copy of the sums that the cut loop adds to."""
        return sum(8 * count for x, count in elements.items() if not frame[cut + 1 + x.operand])

    cut = min(_loops_to_cut(schedule, frame, parts), key=bytes_per_part)
    if needed := bytes_per_part(cut):
        allowed = max(WORKSPACE_BYTES, 16 * records * any(x.is_indexed for x in schedule.sums))
        parts = max(1, min(parts, allowed // needed, max(4, WORKSPACE_BYTES // needed)))

    words, workspaces, apart = list(frame), {}, {}
    for x, count in elements.items():
        word, copies = schedule.offsets[x.operand] + ADDRESS, 1 if frame[cut + 1 + x.operand] else parts
        if x.is_in_place and copies == 1:
            View(frame[word], (count,), (8,), "int64").as_array().fill(x.start)
        else:
            workspaces[x] = np.full((copies, count), x.start, np.int64) if x.start else np.zeros((copies, count))
            words[word], apart[word] = workspaces[x].ctypes.data, 8 * count * (copies > 1)
    frames = [_piece(schedule, words, cut, part / parts, (part + 1) / parts) for part in range(parts)]
    for part, own in enumerate(frames):
        for word, distance in apart.items():
            own[word] += part * distance
    in_range = _run_on_threads(schedule, frames, (owners, workspaces))
    for x, workspace in workspaces.items():
        word = schedule.offsets[x.operand] + ADDRESS
        x.finisher.run(frame[word], words[word], elements[x], len(workspace))
    return in_range


def run_frame(schedule: Schedule, frame: Sequence[int], owners: object = None) -> bool:
    records = math.prod([frame[word] for word in schedule.length_words])
    if schedule.sums:
        return _run_sums(schedule, frame, records, owners)
    return _run_map(schedule, frame, records * schedule.nanoseconds_per_record, owners)


def check_indices(schedule: Schedule, frame: Sequence[int]) -> bool:
    """Writes nothing."""
    return _run_whole(schedule, [True if k == CHECK_ONLY else word for k, word in enumerate(frame)])
