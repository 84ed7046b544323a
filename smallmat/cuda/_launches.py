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
from .._graph.routines import Routine, trace
from ._planning import Division, launch_of
from ._spec import BLOCK, Launch, Operand

_PROGRAMS = 2048  # that share a sum: enough to fill a large GPU, and few enough for one program to finish it
_MOST_TURNS = 256  # additions in one thread's float32 total


class Memory(Protocol):
    """The device's memory. What is new lasts until the launches have run, and a constant for good."""

    def new(self, shape: Dims, dtype: str, *, zeroed: bool = False) -> View: ...

    def constant(self, values: tuple[float, ...], dtype: str) -> View: ...


def travels_with_launch(shape: Dims, dtype: str, record: Dims) -> bool:
    """Whether a host array goes as float64 arguments of the kernel. Indices and time stamps do not."""
    return math.prod(shape) == math.prod(record) and bool(record or "int" not in dtype)


@functools.cache
def _identity(records: tuple[Dims, ...]) -> Routine:
    return trace("sum", lambda *values: values, records)


class _Schedule:
    def __init__(self, real: str, memory: Memory) -> None:
        self._real, self._memory = real, memory

    def supplied(self, supplied: Supplied, sizes: Sequence[int]) -> Operand:
        if isinstance(supplied.source, tuple):
            return supplied.array(()) if supplied.label is None else self._memory.constant(supplied.source, "float32")
        return supplied.view(sizes)

    def cast(self, source: View, target: View) -> Iterator[Launch]:
        labels = tuple(range(len(source.shape)))
        copying = Computation(_identity(((),)), len(labels), (labels,), (Result(labels),))
        if 0 not in source.shape:
            yield launch_of(copying, "float64", [source, target], source.shape, Division())

    def add_up(self, parts: list[View], own: Labels, targets: list[View], kept: Labels, rank: int) -> Iterator[Launch]:
        """From arrays whose batch axes have the labels `own` to those that have only the `kept`."""
        routine = _identity(tuple(target.shape[len(kept) :] for target in targets))
        adding = Computation(routine, rank, (own,) * len(parts), (Result(kept),) * len(parts))
        sizes = adding.sizes([part.shape for part in parts])
        yield from _Schedule("float64", self._memory).map_and_sum(adding, [*parts], targets, sizes, in_one_launch=True)

    def _add_parts(self, parts: View, target: View) -> Iterator[Launch]:
        """Along a first axis that the target lacks."""
        labels = tuple(range(len(parts.shape)))
        yield from self.add_up([parts], labels, [target], labels[1:], len(labels))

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
            k: self._memory.new((-(-blocks // turns), *targets[k].shape), real) for k in summed if blocks > turns
        }
        apart |= {len(inputs) + k: parts.strides[0] // ITEMSIZE[real] for k, parts in partial.items()}
        firsts = [_first(partial[k]) if k in partial else target for k, target in enumerate(targets)]
        division = Division("sum_lanes", lanes=over, blocks_per_program=turns, apart=tuple(apart.items()))
        yield launch_of(computation, real, inputs + firsts, sizes, division)
        for k, parts in partial.items():
            yield from self._add_parts(parts, targets[k])

    def _along(self, scan: Scan, apart: dict[int, int]) -> Division:
        distances = (-1,) if scan.parents is None else tuple(parent - j for j, parent in enumerate(scan.parents))
        links = self._memory.constant(distances, "int64").address, scan.parents is not None
        return Division(
            "scan_backward" if scan.wrt else "scan", frozenset({scan.label}), apart=tuple(apart.items()), links=links
        )

    def scan(self, scan: Scan, inputs: list[Operand], target: View, sizes: Sequence[int]) -> Iterator[Launch]:
        """Parents are read from the result, which must therefore not round them."""
        links = self._memory.new(target.shape, self._real) if ITEMSIZE[target.dtype] < ITEMSIZE[self._real] else target
        yield launch_of(scan, self._real, [*inputs, links], sizes, self._along(scan, {}))
        if links is not target:
            yield from self.cast(links, target)

    def scan_backward(
        self, scan: Scan, inputs: list[Operand], targets: list[View], sizes: Sequence[int]
    ) -> Iterator[Launch]:
        """What every chain shares is summed within each block; what only some share, afterwards."""
        every, batch, real = tuple(range(scan.rank)), tuple(sizes[: scan.rank]), self._real
        across = frozenset(label for label in every if label != scan.label and sizes[label] > 1)
        blocks = -(-math.prod(sizes[label] for label in across) // BLOCK)
        results, views, apart, sums = list(scan.results), list(targets), {}, []
        for k, (result, target) in enumerate(zip(scan.results, targets)):
            along = scan.summed_along(result, sizes) if scan.lookup_of(result.labels) is None else None
            if along and along == across:
                parts = self._memory.new((blocks, *target.shape), real)
                views[k], apart[len(inputs) + k] = _first(parts), parts.strides[0] // ITEMSIZE[real]
                sums.append(self._add_parts(parts, target))
            elif along:
                results[k], views[k] = (
                    Result(every),
                    self._memory.new((*batch, *target.shape[len(result.labels) :]), real),
                )
                sums.append(self.add_up([views[k]], every, [target], result.labels, scan.rank))
        shares = self._memory.new((*batch, *scan.combine.inputs[0]), real, zeroed=True)
        carrying = dataclasses.replace(scan, results=(*results, Result(every)))
        yield launch_of(carrying, real, [*inputs, *views, shares], sizes, self._along(scan, apart))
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
    schedule = _Schedule(real, memory)
    operands = [*inputs, *(schedule.supplied(supplied, sizes) for supplied in computation.supplied)]
    targets = [
        view if computation.lookup_of(result.labels) is None else memory.new(view.shape, "float64", zeroed=True)
        for result, view in zip(computation.results, results)
    ]
    if not isinstance(computation, Scan):
        yield from schedule.map_and_sum(computation, operands, targets, sizes)
    elif computation.wrt:
        yield from schedule.scan_backward(computation, operands, targets, sizes)
    else:
        yield from schedule.scan(computation, operands, targets[0], sizes)
    for target, view in zip(targets, results):
        if target is not view:
            yield from schedule.cast(target, view)
