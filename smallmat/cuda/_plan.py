"""All the launches of one call, planned before its memory has a place, so that they can be made again anywhere."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from .._batch.computation import Computation
from .._core.records import Dims
from .._core.views import View, contiguous_view
from ._launches import launches
from ._spec import Job, Operand, Runner, Spec, job_of

_REGION = 2**64  # A planned address is a multiple of this, which names its region, plus an offset.
_ALIGNMENT = 256

Repeat = Callable[[list[int], Sequence[float], int], None]
"""Takes the address of each region, the elements of the host records, and the stream."""


class Plan:
    """The regions are the inputs that are on the device, the results, and each of the `temporaries`.

    Those are at most two blocks of memory, given as a number of bytes and whether they must be zero.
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
        self._blocks: dict[bool, tuple[int, int]] = {}  # the start and the end
        placed = [self._in_region(x) if isinstance(x, View) else x.copy() for x in inputs]
        self._hosted = [x for x in placed if isinstance(x, np.ndarray)]
        self.jobs = launches(computation, real, placed, list(map(self._in_region, results)), sizes, self)
        self.temporaries = [(end - start, zeroed) for zeroed, (start, end) in self._blocks.items()]

    def _new_region(self, offset: int = 0) -> int:
        self._starts.append((len(self._starts) + 1) * _REGION + offset)
        return self._starts[-1]

    def _in_region(self, view: View) -> View:
        return view._replace(address=self._new_region(view.address % 16))

    def new(self, shape: Dims, dtype: str, *, zeroed: bool = False) -> View:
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

        return [job_of([x._replace(operands=list(map(moved, x.operands))) for x in job.parts]) for job in self.jobs]

    def repeat(self, runner_for: Callable[[Sequence[Spec]], Runner]) -> Repeat:
        """Each launch picks its arguments from one list: the constants, the host records' elements, the addresses."""
        constants, places, picks = list[float](), dict[tuple[int, int], int](), []
        starts = dict(zip(map(id, self._hosted), itertools.accumulate([x.size for x in self._hosted], initial=0)))
        for job in self.jobs:
            programs, arguments = job.programs_and_arguments()
            # Finishing launches, which alone are joint, take no host records.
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
