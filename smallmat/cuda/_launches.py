"""The launches that a computation takes. Only sums by index use atomics; the order of others is set by the shapes."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Protocol

from .._batch.computation import Computation, Labels, Result, Supplied
from .._batch.scan import Scan
from .._core.dtypes import ITEMSIZE
from .._core.records import Dims
from .._core.views import View
from .._graph.opcodes import Type
from .._graph.routines import Routine, trace
from ._planning import Division, launch_of
from ._spec import BLOCK, Launch, Operand

_PROGRAMS = 2048  # that share a sum: enough to fill a large GPU, and few enough for one program to finish it
_MOST_TURNS = 256  # additions in one thread's float32 total


class Memory(Protocol):
    """The device's memory. What is new lasts until the launches have run, and a constant for good."""

    def new(self, shape: Dims, dtype: str, *, zeroed: bool = False) -> View: ...

    def constant(self, values: tuple[float, ...], dtype: str) -> View: ...


def travels_with_launch(computation: Computation, k: int, shape: Dims, dtype: str) -> bool:
    """Whether a host input goes as float64 arguments of the kernel. Indices, time stamps and whole numbers do not."""
    record = computation.records[k]
    is_exact = "int" in dtype and (not record or computation.routine.types[k] is Type.INT64)
    return math.prod(shape) == math.prod(record) and not is_exact


@functools.cache
def _identity(record: Dims, dtype: str) -> Routine:
    return trace("sum", lambda value: value, [record], [Type.INT64 if dtype == "int64" else Type.REAL])


class _Launches:
    def __init__(self, real: str, memory: Memory) -> None:
        self._real, self._memory = real, memory

    def supplied(self, supplied: Supplied, sizes: Sequence[int]) -> Operand:
        if isinstance(supplied.source, tuple):
            return (
                supplied.array(())
                if supplied.label is None
                else self._memory.constant(supplied.source, supplied.array(()).dtype.name)
            )
        return supplied.view(sizes)

    def cast(self, source: View, target: View) -> Iterator[Launch]:
        labels = tuple(range(len(source.shape)))
        copying = Computation(_identity((), source.dtype), len(labels), (labels,), (Result(labels),))
        if 0 not in source.shape:
            yield launch_of(copying, "float64", [source, target], source.shape, Division())

    def _dtype_of(self, computation: Computation, k: int) -> str:
        """That in which result k is computed."""
        type = computation.routine.outputs[k].type
        return self._real if type is Type.REAL else type.value

    def add_up(self, parts: View, own: Labels, target: View, kept: Labels, reduction: str = "sum") -> Iterator[Launch]:
        """From an array whose batch axes have the labels `own` to one that has only the `kept`."""
        routine = _identity(target.shape[len(kept) :], parts.dtype)
        adding = Computation(routine, len(own), (own,), (Result(kept),), reduction=reduction)
        launches = _Launches("float64", self._memory)
        yield from launches.map_and_sum(adding, [parts], [target], adding.sizes([parts.shape]), in_one_launch=True)

    def _add_parts(self, parts: View, target: View, reduction: str = "sum") -> Iterator[Launch]:
        """Along a first axis that the target lacks."""
        labels = tuple(range(len(parts.shape)))
        yield from self.add_up(parts, labels, target, labels[1:], reduction)

    def map_and_sum(
        self,
        computation: Computation,
        inputs: list[Operand],
        targets: list[View],
        sizes: Sequence[int],
        *,
        in_one_launch: bool = False,
    ) -> Iterator[Launch]:
        results, real, rank = computation.results, self._real, computation.rank
        along = [
            computation.summed_along(x, sizes) if computation.lookup_of(x.labels) is None else frozenset()
            for x in results
        ]
        over = max(along, key=len)
        if not over:
            yield launch_of(computation, real, inputs + targets, sizes, Division())
            return
        if others := tuple(k for k, own in enumerate(along) if own and own != over):
            for part in (others, tuple(k for k in range(len(results)) if k not in others)):
                yield from self.map_and_sum(computation.only(part), inputs, [targets[k] for k in part], sizes)
            return
        members, summed = math.prod(sizes[label] for label in over), [k for k, own in enumerate(along) if own]
        groups, innermost = math.prod(sizes[:rank]) // members, max(x for x in range(rank) if sizes[x] > 1)
        apart = {len(inputs) + k: 0 for k in summed}
        if members < BLOCK // 4 or (innermost not in over and groups >= BLOCK * BLOCK):
            yield launch_of(
                computation, real, inputs + targets, sizes, Division("sum_turns", over, apart=tuple(apart.items()))
            )
            return

        blocks = -(-members // BLOCK)
        turns = blocks if in_one_launch else min(blocks, _MOST_TURNS, max(4, blocks * groups // _PROGRAMS))
        partial = {
            k: self._memory.new((-(-blocks // turns), *targets[k].shape), self._dtype_of(computation, k))
            for k in summed
            if blocks > turns
        }
        apart |= {len(inputs) + k: parts.strides[0] // ITEMSIZE[parts.dtype] for k, parts in partial.items()}
        firsts = [_first(partial[k]) if k in partial else target for k, target in enumerate(targets)]
        division = Division("sum_lanes", lanes=over, blocks_per_program=turns, apart=tuple(apart.items()))
        yield launch_of(computation, real, inputs + firsts, sizes, division)
        for k, parts in partial.items():
            yield from self._add_parts(parts, targets[k], computation.reduction)

    def scan(self, scan: Scan, inputs: list[Operand], targets: list[View], sizes: Sequence[int]) -> Iterator[Launch]:
        """A result that every chain shares is summed within each block, and any other sum afterwards."""
        every, batch = tuple(range(scan.rank)), tuple(sizes[: scan.rank])
        across = frozenset(label for label in every if label != scan.label and sizes[label] > 1)
        blocks = -(-math.prod(sizes[label] for label in across) // BLOCK)
        results, views, apart, sums = list(scan.results), list(targets), {}, []
        for k, (result, target) in enumerate(zip(scan.results, targets)):
            along = scan.summed_along(result, sizes) if scan.lookup_of(result.labels) is None else None
            if along and along == across:
                parts = self._memory.new((blocks, *target.shape), self._dtype_of(scan, k))
                views[k], apart[len(inputs) + k] = _first(parts), parts.strides[0] // ITEMSIZE[parts.dtype]
                sums.append(self._add_parts(parts, target))
            elif along:
                results[k] = Result(every)
                views[k] = self._memory.new((*batch, *target.shape[len(result.labels) :]), self._dtype_of(scan, k))
                sums.append(self.add_up(views[k], every, target, result.labels))
        kept = scan.kept_as if scan.parents else ()
        scan = dataclasses.replace(scan, results=tuple(results))
        # A tree's carried values wait in memory, which must not round them.
        if scan.parents and not (kept and all(views[k].dtype == self._dtype_of(scan, k) for k in kept)):
            scan = scan.keeping_carried()
            kept = tuple(range(len(views), len(scan.results)))
            views += [
                self._memory.new((*batch, *scan.routine.outputs[k].shape), self._dtype_of(scan, k), zeroed=scan.reverse)
                for k in kept
            ]
        division = Division(
            "reverse_scan" if scan.reverse else "scan",
            frozenset({scan.label}),
            apart=tuple(apart.items()),
            kept_in=tuple(len(inputs) + k for k in kept),
        )
        yield launch_of(scan, self._real, [*inputs, *views], sizes, division)
        for own in sums:
            yield from own


def _first(parts: View) -> View:
    return View(parts.address, parts.shape[1:], parts.strides[1:], parts.dtype)


def launches(
    computation: Computation,
    real: str,
    inputs: Sequence[Operand],
    results: list[View],
    sizes: Sequence[int],
    memory: Memory,
) -> Iterator[Launch]:
    schedule, computation = _Launches(real, memory), computation.lenient()  # an error would have to wait for the device
    operands = [*inputs, *(schedule.supplied(supplied, sizes) for supplied in computation.parameters)]
    targets = [
        view
        if computation.lookup_of(result.labels) is None
        else memory.new(view.shape, "int64" if view.dtype == "int64" else "float64", zeroed=True)
        for result, view in zip(computation.results, results)
    ]
    if isinstance(computation, Scan):
        yield from schedule.scan(computation, operands, targets, sizes)
    else:
        yield from schedule.map_and_sum(computation, operands, targets, sizes)
    for target, view in zip(targets, results):
        if target is not view:
            yield from schedule.cast(target, view)
