"""Dividing a kernel's frame into pieces for the threads."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence

from . import _pool as pool
from ._kernels import Kernel
from ._spec import ADDRESS, LOOP_STRIDES, LOOPS

THREADED_NANOSECONDS = 300_000  # less work than this does not repay waking a thread
_PIECE_NANOSECONDS = 100_000
_PIECES_PER_THREAD = 4  # so that a thread that starts late, or shares its core, can do fewer
_VECTOR_RECORDS = 16


def worthwhile(nanoseconds: float) -> int:
    """How many pieces this much work is worth, on any number of threads."""
    return int(nanoseconds // _PIECE_NANOSECONDS) if nanoseconds > THREADED_NANOSECONDS else 1


def for_the_threads(nanoseconds: float) -> int:
    threads = pool.get_num_threads()
    return min(worthwhile(nanoseconds), _PIECES_PER_THREAD * threads if threads > 1 else 1)


def run(kernel: Kernel, frame: Sequence[int], piece: int = 0, pieces: int = 1, owners: object = None) -> None:
    """Run one of `pieces` parts. Each is shorter than the one before, so that the threads finish together.

    A worker holds the `owners` of the memory, in case its caller stops waiting.
    """
    words = list(frame)
    if pieces > 1:
        free = (0, 2) if kernel.spec.is_scan else range(LOOPS)
        cut = next((loop for loop in free if words[loop] >= 4 * pieces), max(free, key=words.__getitem__))
        size = words[cut]
        unit = _VECTOR_RECORDS if cut == LOOPS - 1 and size > _VECTOR_RECORDS else 1
        ends = (size - size * (pieces - k) ** 2 // pieces**2 for k in (piece, piece + 1))
        first, last = (min(size, -(-end // unit) * unit) for end in ends)
        words[cut] = last - first
        for at in kernel.offsets[:-1]:
            words[at + ADDRESS] += first * words[at + LOOP_STRIDES + cut]
    kernel.run(struct.pack(f"{len(words)}q", *words))


def run_on_threads(kernel: Kernel, frame: Sequence[int], nanoseconds: float, owners: object) -> None:
    count = for_the_threads(nanoseconds)
    pool.run_all([functools.partial(run, kernel, frame, piece, count, owners) for piece in range(count)])
