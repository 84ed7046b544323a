"""The launches that a computation takes. Only sums by index use atomics; the order of others is set by the shapes."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Protocol

from .._batch.computation import Computation, Labels, Result, Supplied
from .._batch.scan import Scan
from .._core.dtypes import ITEMSIZE
from .._core.records import Dims
from .._core.views import View
from .._graph.arrays import Symbolic, cast, traced
from .._graph.graph import Graph
from .._graph.opcodes import Opcode, Type
from .._graph.routines import Routine, derived, trace
from ._planning import Division, launch_of
from ._spec import BLOCK, WARP, Held, Job, Launch, Operand, job_of

_PROGRAMS = 2048  # that share a sum: enough to fill a large GPU, and few enough for one program to finish it
_MOST_TURNS = 256  # additions in one thread's float32 share of a total
_SHORT_SUM = 32  # terms of a whole float32 total, which is then within 8 roundings of their sizes' sum
_MOST_PARTS = 24  # of a joint launch, so that its arguments fit in 4 kB

Places = tuple[int | None, ...]
"""For each element of a record, where it is among the distinct ones, or None if it is always zero."""


class Memory(Protocol):
    """The device's memory. What is new lasts until the launches have run, and a constant for good."""

    def new(self, shape: Dims, dtype: str, *, zeroed: bool = False) -> View: ...

    def constant(self, values: tuple[float, ...], dtype: str) -> View: ...


def _type_of(dtype: str) -> Type:
    return Type.INT64 if dtype == "int64" else Type.REAL


@functools.cache
def identity(record: Dims, dtype: str, name: str = "sum") -> Routine:
    return trace(name, lambda value: value, [record], [_type_of(dtype)])


@functools.cache
def _spreading(places: Places, count: int, record: Dims, dtype: str) -> Routine:
    def spread(distinct: Symbolic) -> Symbolic:
        return traced([cast(0, _type_of(dtype)) if at is None else distinct[at] for at in places]).reshape(record)

    return trace("sum", spread, [(count,)], [_type_of(dtype)])


@derived
def _with_distinct(routine: Routine, chosen: tuple[int, ...]) -> tuple[Routine, dict[int, Places]]:
    """The chosen outputs lose their zeros and their repeats, such as half of a symmetric matrix, if they have any."""
    graph, outputs, places = routine.graph, list(routine.outputs), dict[int, Places]()
    elements = list(graph.outputs)
    for k in chosen:
        distinct = list(dict.fromkeys(i for i in elements[k] if graph.instructions[i][::2] != (Opcode.CONST, 0)))
        distinct = distinct or list(elements[k][:1])
        if len(distinct) < len(elements[k]):
            places[k] = tuple(distinct.index(i) if i in distinct else None for i in elements[k])
            elements[k], outputs[k] = tuple(distinct), outputs[k]._replace(shape=(len(distinct),))
    return Routine(routine.name, Graph(graph.instructions, elements), routine.inputs, outputs, routine.types), places


def _first(parts: View) -> View:
    return View(parts.address, parts.shape[1:], parts.strides[1:], parts.dtype)


class _Stages:
    """`main` visits the records. What it leaves in temporaries, the launches in `finishing` turn into results."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self.main, self.finishing = memory, list[Launch](), list[Launch]()

    def _supplied(self, supplied: Supplied, sizes: Sequence[int]) -> Operand:
        if not isinstance(supplied.source, tuple):
            return supplied.view(sizes)
        table = supplied.array(())
        return table if supplied.label is None else self._memory.constant(supplied.source, table.dtype.name)

    def _partial(self, computation: Computation, real: str, k: int, batch: Dims, *, zeroed: bool = False) -> View:
        """A batch of result k, in the dtype in which it is computed."""
        shape, type = computation.routine.outputs[k]
        return self._memory.new((*batch, *shape), real if type is Type.REAL else type.value, zeroed=zeroed)

    def _finish(
        self, parts: View, target: View, kept: Labels, reduction: str = "sum", routine: Routine | None = None
    ) -> None:
        """From an array that has every label to one that has only the `kept`."""
        routine = routine or identity(target.shape[len(kept) :], parts.dtype)
        every = tuple(range(len(parts.shape) - len(routine.inputs[0])))
        adding = Computation(routine, len(every), (every,), (Result(kept),), reduction=reduction)
        if 0 not in target.shape:
            self.finishing += self._map_and_sum(adding, "float64", [parts], [target], parts.shape[: len(every)], True)

    def _add_parts(self, parts: View, target: View, reduction: str = "sum") -> None:
        """Along a first axis that the target lacks."""
        self._finish(parts, target, tuple(range(1, len(parts.shape))), reduction)

    def _map_and_sum(
        self,
        computation: Computation,
        real: str,
        inputs: list[Operand],
        targets: list[View],
        sizes: Sequence[int],
        is_final: bool = False,
    ) -> list[Launch]:
        rank = computation.rank
        along = [
            computation.summed_along(x, sizes) if computation.lookup_of(x.labels) is None else frozenset()
            for x in computation.results
        ]
        over = max(along, key=len)
        if not over:
            return [launch_of(computation, real, inputs + targets, sizes, Division())]
        if others := tuple(k for k, own in enumerate(along) if own and own != over):
            return [
                launch
                for part in (others, tuple(k for k in range(len(targets)) if k not in others))
                for launch in self._map_and_sum(computation.only(part), real, inputs, [targets[k] for k in part], sizes)
            ]
        members, summed = math.prod(sizes[label] for label in over), [k for k, own in enumerate(along) if own]
        groups, innermost = math.prod(sizes[:rank]) // members, max(x for x in range(rank) if sizes[x] > 1)
        apart = {len(inputs) + k: 0 for k in summed}
        # A thread for each group is best where a group would leave a program's lanes idle, and groups are many.
        are_small = members < WARP or (members <= 2 * BLOCK and groups >= WARP * members)
        if are_small or (innermost not in over and groups >= BLOCK * BLOCK):
            is_short = members <= _SHORT_SUM and real == "float32"
            division = Division("sum_turns", over, apart=tuple(apart.items()), short_sum=is_short)
            return [launch_of(computation, real, inputs + targets, sizes, division)]

        blocks = -(-members // BLOCK)
        turns = blocks if is_final else min(blocks, _MOST_TURNS, max(4, blocks * groups // _PROGRAMS))
        firsts = list(targets)
        for k in summed if blocks > turns else ():
            batch = targets[k].shape[: len(computation.results[k].labels)]
            parts = self._partial(computation, real, k, (-(-blocks // turns), *batch))
            firsts[k], apart[len(inputs) + k] = _first(parts), parts.strides[0] // ITEMSIZE[parts.dtype]
            self._add_parts(parts, targets[k], computation.reduction)
        division = Division("sum_lanes", lanes=over, blocks_per_program=turns, apart=tuple(apart.items()))
        return [launch_of(computation, real, inputs + firsts, sizes, division)]

    def _scan(self, scan: Scan, real: str, inputs: list[Operand], targets: list[View], sizes: Sequence[int]) -> Launch:
        """A thread adds up along its chain, a block what every chain shares, and a later launch whatever is left."""
        every, batch = tuple(range(scan.rank)), tuple(sizes[: scan.rank])
        across = frozenset(label for label in every if label != scan.label and sizes[label] > 1)
        blocks = -(-math.prod(sizes[label] for label in across) // BLOCK)
        results, views, apart, held = list(scan.results), list(targets), dict[int, int](), dict[int, Held]()
        for k, (result, target) in enumerate(zip(scan.results, targets)):
            if scan.lookup_of(result.labels) is not None:
                continue
            along, is_held = scan.summed_along(result, sizes) & across, scan.label not in result.labels
            if is_held:
                held[len(inputs) + k] = "last" if scan.last else "sum"
            if along and along == across:
                parts = self._partial(scan, real, k, (blocks, *target.shape[: len(result.labels)]))
                views[k], apart[len(inputs) + k] = _first(parts), parts.strides[0] // ITEMSIZE[parts.dtype]
                self._add_parts(parts, target)
            elif along:
                own = tuple(None if is_held and label == scan.label else label for label in every)
                results[k] = Result(own)
                views[k] = self._partial(scan, real, k, tuple(1 if x is None else sizes[x] for x in own))
                self._finish(views[k], target, result.labels)
        kept = scan.kept_as if scan.parents else ()
        scan = dataclasses.replace(scan, results=tuple(results))
        # A tree's carried values wait in memory, which must not round them.
        if scan.parents and not (
            kept and all(views[k].dtype == self._partial(scan, real, k, (0,)).dtype for k in kept)
        ):
            scan = scan.keeping_carried()
            kept = tuple(range(len(views), len(scan.results)))
            views += [self._partial(scan, real, k, batch, zeroed=scan.reverse) for k in kept]
        division = Division(
            "reverse_scan" if scan.reverse else "scan",
            frozenset({scan.label}),
            apart=tuple(apart.items()),
            held=tuple(held.items()),
            kept_in=tuple(len(inputs) + k for k in kept),
        )
        return launch_of(scan, real, [*inputs, *views], sizes, division)

    def add(
        self, computation: Computation, real: str, inputs: Sequence[Operand], targets: list[View], sizes: Sequence[int]
    ) -> None:
        """A target that is reached by index must hold zeros."""
        operands = [*inputs, *(self._supplied(supplied, sizes) for supplied in computation.parameters)]
        if isinstance(computation, Scan):
            self.main.append(self._scan(computation, real, operands, targets, sizes))
        else:
            self.main += self._map_and_sum(computation, real, operands, targets, sizes)

    def totals_like(self, result: View, shape: Dims) -> View:
        return self._memory.new(shape, "int64" if result.dtype == "int64" else "float64", zeroed=True)

    def add_by_index(
        self, computation: Computation, real: str, inputs: Sequence[Operand], results: list[View], sizes: Sequence[int]
    ) -> None:
        """Atomics add up each distinct element, in a wide type."""
        indexed = tuple(k for k, x in enumerate(computation.results) if computation.lookup_of(x.labels) is not None)
        (routine, places), targets = _with_distinct(computation.routine, indexed), list(results)
        for k in indexed:
            result, rank, record = results[k], len(computation.results[k].labels), routine.outputs[k].shape
            totals = targets[k] = self.totals_like(result, (*result.shape[:rank], *record))
            if k in places:
                spreading = _spreading(places[k], record[0], result.shape[rank:], totals.dtype)
                self._finish(totals, result, tuple(range(rank)), routine=spreading)
            else:
                self._finish(totals, result, tuple(range(len(result.shape))))
        self.add(
            dataclasses.replace(computation, routine=routine) if places else computation, real, inputs, targets, sizes
        )


def launches(
    computation: Computation,
    real: str,
    inputs: Sequence[Operand],
    results: list[View],
    sizes: Sequence[int],
    memory: Memory,
) -> list[Job]:
    stages, computation = _Stages(memory), computation.lenient()  # An error would have to wait for the device.
    last: list[Job] = []
    if computation.has_groups:
        finding, spoiling = computation.finding_bad_groups()
        totals: list[Operand] = [stages.totals_like(result, result.shape) for result in results]
        faults = memory.new(finding.result_shapes(sizes)[0], real)
        stages.add(computation, real, inputs, totals, sizes)  # type: ignore[arg-type]
        stages.add(finding, real, inputs, [faults], sizes)
        if 0 not in (own := results[0].shape[: spoiling.rank]):
            last.append(launch_of(spoiling, "float64", [*totals, faults, *results], own, Division()))
    else:
        stages.add_by_index(computation, real, inputs, results, sizes)
    finishing = [job_of(stages.finishing[k : k + _MOST_PARTS]) for k in range(0, len(stages.finishing), _MOST_PARTS)]
    return [*stages.main, *finishing, *last]
