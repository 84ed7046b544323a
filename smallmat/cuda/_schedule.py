"""All the launches of one call, planned before its memory has a place, so that they can be made again anywhere.

Only sums by index use atomics. The order of every other sum is set by the shapes.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from .._batch.computation import Computation, Labels, Result, Supplied
from .._batch.scan import Scan
from .._core.dtypes import ITEMSIZE
from .._core.records import Dims
from .._core.views import View, contiguous_view
from .._graph.arrays import Symbolic, cast, traced
from .._graph.graph import Graph
from .._graph.opcodes import Opcode, Type
from .._graph.routines import Routine, derived, trace
from ._launch import Division, Job, Launch, Operand, launch_of
from ._spec import BLOCK, WARP, Held, Runner, Spec

_REGION = 2**64  # A planned address is a multiple of this, which names its region, plus an offset.
_ALIGNMENT = 256
_PROGRAMS = 2048  # So many share a sum: enough to fill a large GPU, and few enough for one program to finish it.
_MOST_TURNS = 256  # A thread's float32 share of a total has at most so many terms.
_SHORT_SUM = 32  # A whole float32 total of so many terms is within 8 roundings of the sum of their sizes.
_MOST_PARTS = 24  # A job has at most so many launches, so that its arguments fit in 4 kB.

Repeat = Callable[[list[int], Sequence[float], int], None]
"""It makes the launches, given the address of each region, the elements of the host records, and the stream."""

Places = tuple[int | None, ...]
"""For each element of a record, where it is among the distinct ones, or None if it is always zero."""


def _type_of(dtype: str) -> Type:
    return Type.INT64 if dtype == "int64" else Type.REAL


@functools.cache
def _identity(record: Dims, dtype: str) -> Routine:
    return trace("sum", lambda value: value, [record], [_type_of(dtype)])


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


class _Stages:
    """The main launches visit the records. What they leave in temporaries, the finishing ones turn into results."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._main, self._finishing = schedule, list[Launch](), list[Launch]()

    def _supplied(self, supplied: Supplied, sizes: Sequence[int]) -> Operand:
        if not isinstance(supplied.source, tuple):
            return supplied.view(sizes)
        table = supplied.array(())
        return table if supplied.label is None else self._schedule.constant(supplied.source, table.dtype.name)

    def _partial(self, computation: Computation, real: str, k: int, batch: Dims, *, zeroed: bool = False) -> View:
        """A batch of result k, in the dtype in which it is computed."""
        shape, type = computation.routine.outputs[k]
        return self._schedule.temporary((*batch, *shape), real if type is Type.REAL else type.value, zeroed=zeroed)

    def _finish(
        self, parts: View, target: View, kept: Labels, reduction: str = "sum", routine: Routine | None = None
    ) -> None:
        """Reduce `parts`, which has every label, into `target`, which has only those that are `kept`."""
        routine = routine or _identity(target.shape[len(kept) :], parts.dtype)
        every = tuple(range(len(parts.shape) - len(routine.inputs[0])))
        adding = Computation(routine, len(every), (every,), (Result(kept),), reduction=reduction)
        if 0 not in target.shape:
            self._finishing += self._map_and_sum(adding, "float64", [parts], [target], parts.shape[: len(every)], True)

    def _in_parts(self, computation: Computation, real: str, k: int, count: int, target: View) -> tuple[View, int]:
        """The first of `count` partial totals of result k, and their distance apart. They are reduced into `target`."""
        parts = self._partial(computation, real, k, (count, *target.shape[: len(computation.results[k].labels)]))
        self._finish(parts, target, tuple(range(1, len(parts.shape))), computation.reduction)
        first = View(parts.address, parts.shape[1:], parts.strides[1:], parts.dtype)
        return first, parts.strides[0] // ITEMSIZE[parts.dtype]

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
        firsts, programs = list(targets), -(-blocks // turns)
        for k in summed if blocks > turns else ():
            firsts[k], apart[len(inputs) + k] = self._in_parts(computation, real, k, programs, targets[k])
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
                views[k], apart[len(inputs) + k] = self._in_parts(scan, real, k, blocks, target)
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

    def _add(
        self, computation: Computation, real: str, inputs: Sequence[Operand], targets: list[View], sizes: Sequence[int]
    ) -> None:
        """A target that is reached by index must hold zeros."""
        operands = [*inputs, *(self._supplied(supplied, sizes) for supplied in computation.parameters)]
        if isinstance(computation, Scan):
            self._main.append(self._scan(computation, real, operands, targets, sizes))
        else:
            self._main += self._map_and_sum(computation, real, operands, targets, sizes)

    def _totals_like(self, result: View, shape: Dims) -> View:
        return self._schedule.temporary(shape, "int64" if result.dtype == "int64" else "float64", zeroed=True)

    def _add_by_index(
        self, computation: Computation, real: str, inputs: Sequence[Operand], results: list[View], sizes: Sequence[int]
    ) -> None:
        """Atomics add up each distinct element, in a wide type."""
        indexed = tuple(k for k, x in enumerate(computation.results) if computation.lookup_of(x.labels) is not None)
        (routine, places), targets = _with_distinct(computation.routine, indexed), list(results)
        for k in indexed:
            result, rank, record = results[k], len(computation.results[k].labels), routine.outputs[k].shape
            totals = targets[k] = self._totals_like(result, (*result.shape[:rank], *record))
            if k in places:
                spreading = _spreading(places[k], record[0], result.shape[rank:], totals.dtype)
                self._finish(totals, result, tuple(range(rank)), routine=spreading)
            else:
                self._finish(totals, result, tuple(range(len(result.shape))))
        self._add(
            dataclasses.replace(computation, routine=routine) if places else computation, real, inputs, targets, sizes
        )

    def jobs(
        self, computation: Computation, real: str, inputs: Sequence[Operand], results: list[View], sizes: Sequence[int]
    ) -> list[Job]:
        last: list[Job] = []
        if computation.has_groups:
            finding, spoiling = computation.finding_bad_groups()
            totals = [self._totals_like(result, result.shape) for result in results]
            faults = self._schedule.temporary(finding.result_shapes(sizes)[0], real)
            self._add(computation, real, inputs, totals, sizes)
            self._add(finding, real, inputs, [faults], sizes)
            if 0 not in (own := results[0].shape[: spoiling.rank]):
                last.append(Job([launch_of(spoiling, "float64", [*totals, faults, *results], own, Division())]))
        else:
            self._add_by_index(computation, real, inputs, results, sizes)
        finishing = [Job(self._finishing[k : k + _MOST_PARTS]) for k in range(0, len(self._finishing), _MOST_PARTS)]
        return [*(Job([launch]) for launch in self._main), *finishing, *last]


class Schedule:
    """The regions are the inputs that are on the device, the results, and each of the `temporaries`.

    Those are at most two blocks of memory, given as a number of bytes and whether they must be zero. `constant` puts a
    table of values on the device for good.
    """

    def __init__(
        self,
        computation: Computation,
        real: str,
        inputs: Sequence[Operand],
        results: Sequence[View],
        sizes: Sequence[int],
        constant: Callable[[tuple[float, ...], str], View],
    ) -> None:
        self.constant, self._starts = constant, list[int]()
        self._blocks: dict[bool, tuple[int, int]] = {}  # These are the start and the end of each.
        placed = [self._in_region(x) if isinstance(x, View) else x.copy() for x in inputs]
        self._hosted = [x for x in placed if isinstance(x, np.ndarray)]
        lenient = computation.lenient()  # An error would have to wait for the device.
        self.jobs = _Stages(self).jobs(lenient, real, placed, list(map(self._in_region, results)), sizes)
        self.temporaries = [(end - start, zeroed) for zeroed, (start, end) in self._blocks.items()]

    def _new_region(self, offset: int = 0) -> int:
        self._starts.append((len(self._starts) + 1) * _REGION + offset)
        return self._starts[-1]

    def _in_region(self, view: View) -> View:
        return view._replace(address=self._new_region(view.address % 16))

    def temporary(self, shape: Dims, dtype: str, *, zeroed: bool = False) -> View:
        """Memory that lasts until the launches have run."""
        view = contiguous_view(shape, dtype)
        if 0 in shape:
            return view
        start, end = self._blocks.get(zeroed) or (self._new_region(),) * 2
        self._blocks[zeroed] = start, end + -(-view.extent[1] // _ALIGNMENT) * _ALIGNMENT
        return view._replace(address=end)

    def _place_of(self, address: int) -> tuple[int, int]:
        region = address // _REGION - 1
        return region, address - self._starts[region]

    def at(self, addresses: Sequence[int]) -> list[Job]:
        """The jobs, with the regions at these addresses."""

        def moved(x: Operand) -> Operand:
            if not isinstance(x, View) or x.address < _REGION:
                return x
            region, offset = self._place_of(x.address)
            return x._replace(address=addresses[region] + offset)

        return [Job([x._replace(operands=list(map(moved, x.operands))) for x in job.parts]) for job in self.jobs]

    def repeat(self, runner_for: Callable[[Sequence[Spec]], Runner]) -> Repeat:
        """Each launch picks its arguments from one list: the constants, the host records' elements, the addresses."""
        constants, places, picks = list[float](), dict[tuple[int, int], int](), []
        starts = dict(zip(map(id, self._hosted), itertools.accumulate([x.size for x in self._hosted], initial=0)))
        for job in self.jobs:
            programs, arguments = job.programs_and_arguments()
            # Finishing launches, which alone share a job, take no host records.
            records = [x for x in job.parts[0].operands if isinstance(x, np.ndarray)]
            elements = [starts[id(x)] + e if id(x) in starts else None for x in records for e in range(x.size)]
            own = []
            for value, element in itertools.zip_longest(arguments, elements):
                if element is not None:
                    own.append((1, element))
                elif isinstance(value, int) and value >= _REGION:
                    own.append((2, places.setdefault(self._place_of(value), len(places))))
                else:
                    own.append((0, len(constants)))
                    constants.append(value)
            picks.append((runner_for(job.specs), programs, own))
        firsts, offsets = (0, len(constants), len(constants) + sum(x.size for x in self._hosted)), list(places)
        steps = [
            (run, programs, operator.itemgetter(*(firsts[kind] + k for kind, k in own))) for run, programs, own in picks
        ]

        def repeat(addresses: list[int], elements: Sequence[float], stream: int) -> None:
            words = [*constants, *elements, *[addresses[region] + offset for region, offset in offsets]]
            for run, programs, pick in steps:
                run(programs, stream, pick(words))

        return repeat
