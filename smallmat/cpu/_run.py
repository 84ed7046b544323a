"""Running a computation on views of host memory."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._batch.checks import check_zeros
from .._batch.computation import Computation, Supplied
from .._batch.keeping import KeptOnRoutine
from .._batch.loops import LayoutKey, layout_key
from .._batch.reductions import REDUCTIONS
from .._batch.scan import Scan
from .._core.records import Dims
from .._core.views import View, view_of
from . import _pieces as pieces
from . import _pool as pool
from ._schedule import FEW_RECORDS, Schedule

_NOTHING = np.zeros(1)  # what lookups into an empty array read


class Job(NamedTuple):
    """A call that has been planned. `views` has every operand."""

    schedule: Schedule
    views: Sequence[View]
    sizes: Sequence[int]


@functools.cache
def _table(supplied: Supplied) -> np.ndarray:
    """Kept for good, since plans point to it."""
    return supplied.array(())


def _view_of(supplied: Supplied, sizes: Sequence[int]) -> View:
    return view_of(_table(supplied)) if isinstance(supplied.source, tuple) else supplied.view(sizes)


@KeptOnRoutine
def _schedule_for(computation: Computation, key: LayoutKey, is_few: bool) -> Schedule:
    return Schedule(key, is_few)


@KeptOnRoutine
def _schedule(
    computation: Computation, real: str, accesses: tuple[tuple[Dims, Dims, str], ...], sizes: Dims
) -> Schedule:
    key = layout_key(computation, real, [View(0, *access) for access in accesses], sizes)
    return _schedule_for(computation, key, math.prod(sizes[: computation.rank]) < FEW_RECORDS)


def forget() -> None:
    """Plan every call afresh, so that none keeps a stand-in for a kernel that now exists."""
    _schedule.clear()
    _schedule_for.clear()


def _planned(computation: Computation, real: str, views: Sequence[View], sizes: Sequence[int]) -> Job:
    return Job(_schedule(computation, real, tuple([view[1:] for view in views]), tuple(sizes)), views, sizes)


def plan(computation: Computation, real: str, inputs: list[View], results: list[View], sizes: Sequence[int]) -> Job:
    views = inputs + [_view_of(supplied, sizes) for supplied in computation.parameters] + results
    if 0 in sizes[computation.rank :]:
        views = [_padded(view) for view in views]
    return _planned(computation, real, views, sizes)


def _padded(view: View) -> View:
    """With a lookup into nothing, every index is absent, but the kernel still uses position 0."""
    if 0 not in view.shape:
        return view
    return View(_NOTHING.ctypes.data, tuple(size or 1 for size in view.shape), (0,) * len(view.shape), view.dtype)


def run(job: Job, *, check_first: bool, owners: object) -> None:
    """Fill the results. A bad value or index raises, and with `check_first` it does so before anything is written."""
    schedule, views, sizes = job
    computation = schedule.key.computation
    if 0 in sizes[: computation.rank]:
        reduction = REDUCTIONS[computation.reduction]
        for view in views[-len(computation.results) :]:
            # This is a reduction of nothing, such as of an empty chunk of a Dask array.
            view.as_array()[...] = reduction.whole_start if view.dtype == "int64" else reduction.start
        return
    check_zeros(computation, lambda k, index: views[k].record_at(index))
    if (
        computation.lookups
        and (check_first or 0 in sizes)
        and not pieces.check_indices(schedule, schedule.frame_layout.fill(views, sizes))
    ):
        raise _bad_index(job)
    if not fill_results(job, owners):
        raise _bad_index(job)


def fill_results(job: Job, owners: object = None) -> bool:
    """For a batch that is not empty. Returns whether every index was in range."""
    return _run_sums(job, owners) if job.schedule.sums else _run_block(job, owners)


def _run_sums(job: Job, owners: object) -> bool:
    """Sums that would need a large workspace are formed in blocks."""
    schedule, views, sizes = job
    computation, real = schedule.key.computation, schedule.key.real
    first = len(views) - len(computation.results)
    results = dict(enumerate(computation.results, first))

    def run_part(kept: list[int]) -> bool:
        part = computation.only(tuple(k - first for k in kept))
        return not kept or _run_sums(_planned(part, real, [*views[:first], *(views[k] for k in kept)], sizes), owners)

    if empty := [k for k, x in results.items() if any(label is not None and not sizes[label] for label in x.labels)]:
        return len(empty) == len(results) or run_part([k for k in results if k not in empty])
    staged = {
        x.operand: 8 * math.prod(views[x.operand].shape) for x in schedule.sums if not (x.is_in_place or x.is_indexed)
    }
    kept = []
    if sum(staged.values()) > pieces.WORKSPACE_BYTES:
        labels = results[max(staged, key=staged.__getitem__)].labels
        kept = [label for label in labels if label is not None and sizes[label] > 1]
        if isinstance(computation, Scan):
            kept = list(itertools.takewhile(lambda label: label != computation.label, kept))
    if not kept:
        return pieces.run_frame(schedule, schedule.frame_layout.fill(views, sizes), owners)
    if others := [k for k in schedule.summed if results[k].labels != labels]:  # not cut the same way
        return run_part(others) and run_part([k for k in results if k not in others])

    most = math.prod(sizes[label] for label in kept) * pieces.WORKSPACE_BYTES // (2 * sum(staged.values()))
    blocks = [_planned(computation, real, *block) for block in _blocks(job, kept, most)]
    for block in blocks:
        block.schedule.kernel  # noqa: B018 (compile here, not in a worker)
    tasks = [functools.partial(_run_block, block, owners) for block in blocks]
    return all(pool.run_all(tasks))


def _run_block(job: Job, owners: object) -> bool:
    return pieces.run_frame(job.schedule, job.schedule.frame_layout.fill(job.views, job.sizes), owners)


def _blocks(job: Job, labels: Sequence[int], most: int) -> Iterator[tuple[list[View], list[int]]]:
    """The views and sizes of blocks that have at most `most` positions along `labels`."""
    lengths = {}
    for label in reversed(labels):
        lengths[label] = max(1, min(job.sizes[label], most))
        most //= lengths[label]
    for starts in itertools.product(*(range(0, job.sizes[label], lengths[label]) for label in labels)):
        views, sizes = list(job.views), list(job.sizes)
        for label, start in zip(labels, starts):
            sizes[label] = min(lengths[label], sizes[label] - start)
            for k, own in enumerate(job.schedule.key.computation.operands):
                if label in own:
                    views[k] = views[k].cut(own.index(label), start, sizes[label])
        yield views, sizes


def _bad_index(job: Job) -> IndexError:
    computation = job.schedule.key.computation
    for lookup, length in zip(computation.lookups, job.sizes[computation.rank :]):
        if error := lookup.error(computation.name, map(int, np.unique(job.views[lookup.operand].as_array())), length):
            return error
    return IndexError(f"{computation.name}: an index was out of range, and was then changed during the call")
