"""What a back end is asked to run: a routine, and a label for each batch axis of each operand, as in einsum.

Labels below `rank` are the loops over the batch, and rise from each operand's first axis to its last. `None` marks an
axis of length 1 that is broadcast. Label `rank + i` marks an axis that is reached through the indices of lookup `i`.
A result is reduced, usually by adding, along every loop whose label it lacks. It is added up by index along a lookup's.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .._core.dtypes import INTEGERS, POSITION, working
from .._core.locking import cached_property
from .._core.records import Dims
from .._core.views import View
from .._graph.arrays import Symbolic, cast
from .._graph.opcodes import Type
from .._graph.routines import Output, Routine, derived, trace
from .body import Step
from .lookups import Lookup

Labels: TypeAlias = tuple[int | None, ...]
Array = TypeVar("Array")
Run: TypeAlias = Callable[["Computation", Sequence[Array]], Sequence[Array]]
"""How a front end gives the results of a computation."""
_Self = TypeVar("_Self", bound="Computation")


class Result(NamedTuple):
    """`dtype` is "call", "working", the name of a fixed one, or for a gradient the number of its input."""

    labels: Labels
    dtype: str | int = "call"

    @classmethod
    def of(cls, labels: Labels, output: Output, real: str = "call") -> Result:
        return cls(labels, real if output.type is Type.REAL else output.type.value)


class Supplied(NamedTuple):
    """A scalar that the call itself supplies: a position along a loop or the one before, a length, or from a table."""

    label: int | None
    source: Literal["position", "previous", "length"] | tuple[float, ...]

    @property
    def labels(self) -> Labels:
        return () if self.label is None or self.source == "length" else (self.label,)

    def view(self, sizes: Sequence[int]) -> View:
        """An operand whose value is its address. A table needs real memory, and has no such view."""
        assert self.label is not None
        size = sizes[self.label]
        return (
            View(-(self.source == "previous"), (size,), (1,), POSITION) if self.labels else View(size, (), (), POSITION)
        )

    def array(self, sizes: Sequence[int]) -> np.ndarray:
        if isinstance(self.source, tuple):
            return np.array(self.source if self.labels else self.source[0])
        assert self.label is not None
        size = sizes[self.label]
        return np.arange(size) - (self.source == "previous") if self.labels else np.array(size)


@dataclasses.dataclass(frozen=True, eq=False)
class Computation:
    """The routine takes a record of each input, and then each supplied value."""

    routine: Routine
    rank: int
    inputs: tuple[Labels, ...]
    results: tuple[Result, ...]
    lookups: tuple[Lookup, ...] = ()
    supplied: tuple[Supplied, ...] = ()
    reduction: str = "sum"  # a name in `REDUCTIONS`
    # For each result of a user's torch code, the inputs to which torch itself would pass a gradient. The rest get None.
    links: tuple[tuple[int, ...], ...] = dataclasses.field(default=(), kw_only=True)

    @cached_property
    def key(self) -> str:
        """Equal for computations that are the same, in any process."""
        return repr([self.routine.name, *self.__getstate__().values()])

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Computation) and self.key == other.key

    def interned(self) -> Computation:
        """The first of its equals, which has already worked out its properties and its derivatives."""
        known: dict[str, Computation] = vars(self.routine).setdefault("_computations", {})
        return known.setdefault(self.key, self)

    @property
    def name(self) -> str:
        return self.routine.name

    @cached_property
    def parameters(self) -> tuple[Supplied, ...]:
        """What a back end supplies: the routine's values, and then the length of each lookup's axis."""
        return (*self.supplied, *(Supplied(label, "length") for label, _ in enumerate(self.lookups, self.rank)))

    @cached_property
    def operands(self) -> tuple[Labels, ...]:
        """The labels of all that a kernel addresses: the inputs, the parameters and the results."""
        return (*self.inputs, *(x.labels for x in self.parameters), *(result.labels for result in self.results))

    @cached_property
    def step(self) -> Step:
        lookups = tuple(lookup._replace(name="", length=None) for lookup in self.lookups)
        carried = len(self.routine.outputs) - len(self.results)
        return Step(self.routine, tuple(map(self.lookup_of, self.operands)), lookups, carried, self.reduction)

    @cached_property
    def records(self) -> tuple[Dims, ...]:
        """The record shape of each operand."""
        return tuple(self.step.shapes[: len(self.operands)])

    @property
    def fixed_sizes(self) -> dict[int, int]:
        """The labels whose length is part of the computation."""
        tables = {x.label: len(x.source) for x in self.supplied if isinstance(x.source, tuple) and x.label is not None}
        return tables | {label: x.length for label, x in enumerate(self.lookups, self.rank) if x.length is not None}

    def lookup_of(self, labels: Labels) -> int | None:
        """Which lookup, if any, reaches an operand."""
        return next((label - self.rank for label in labels if label is not None and label >= self.rank), None)

    def sizes(self, shapes: Sequence[Dims]) -> list[int]:
        """The length of each label, given the inputs' shapes."""
        sizes = [1] * self.rank + [lookup.length or 0 for lookup in self.lookups]
        for labels, shape in zip(self.inputs, shapes):
            for label, size in zip(labels, shape):
                if label is not None:
                    sizes[label] = size
        return sizes

    def result_shapes(self, sizes: Sequence[int]) -> list[Dims]:
        return [
            (*[1 if label is None else sizes[label] for label in result.labels], *record)
            for result, record in zip(self.results, self.records[-len(self.results) :])
        ]

    def result_dtypes(self, dtype: str, inputs: Sequence[str]) -> list[str]:
        """Given the call's dtype and its inputs'."""
        named = {"call": dtype, "working": working(dtype)}
        return [inputs[x] if isinstance(x, int) else named.get(x, x) for _, x in self.results]

    def summed_along(self, result: Result, sizes: Sequence[int]) -> frozenset[int]:
        """The loops that add to one place of a result. They are not the only ones if it is reached by a lookup."""
        return frozenset(label for label in range(self.rank) if sizes[label] != 1 and label not in result.labels)

    def is_sum(self, result: Result, sizes: Sequence[int]) -> bool:
        return self.lookup_of(result.labels) is not None or bool(self.summed_along(result, sizes))

    def may_overwrite(self, k: int, view: View, out: View) -> bool:
        """Whether `out` could be input `k` itself. A record is read whole before it is written, so that is safe."""
        (result,) = self.results
        is_map = self.lookup_of(result.labels) is None and result.labels == tuple(range(self.rank))
        return is_map and self.inputs[k] == result.labels and view[1:] == out[1:]

    def needs_temporary(self, inputs: Mapping[int, View], out: View, sizes: Sequence[int]) -> bool:
        """Whether `out` cannot be written directly, given the inputs that are in the same kind of memory."""
        low, high = out.extent
        for k, view in inputs.items():
            start, end = view.extent
            if start < high and low < end and not (view.address == out.address and self.may_overwrite(k, view, out)):
                return True
        return self.is_sum(self.results[0], sizes) and not out.is_contiguous

    def with_more(self: _Self, routine: Routine, more: Sequence[Labels], results: Sequence[Result]) -> _Self:
        """Another routine over the same loops, which takes more inputs after these."""
        moved = [x._replace(operand=x.operand + len(more) * (x.operand >= len(self.inputs))) for x in self.lookups]
        inputs = (*self.inputs, *more)
        return dataclasses.replace(
            self, routine=routine, inputs=inputs, results=tuple(results), lookups=tuple(moved), links=()
        )

    @derived
    def vjp(self, wrt: tuple[int, ...], given: tuple[int, ...], /) -> Computation:
        """From the inputs and the cotangents of the `given` results to the gradients of the inputs `wrt`."""
        routine, gradients = self.routine.vjp(wrt, given, len(self.inputs)), [Result(self.inputs[k], k) for k in wrt]
        return self.with_more(routine, [self.results[k].labels for k in given], gradients)._as_sum()

    @derived
    def jvp(self, wrt: tuple[int, ...], /) -> Computation:
        """From the inputs and the tangents of those `wrt` to the tangents of the results that are `floats`."""
        routine = self.routine.jvp(wrt, self.floats, len(self.inputs))
        return self.with_more(routine, [self.inputs[k] for k in wrt], [self.results[k] for k in self.floats])

    def _as_sum(self) -> Computation:
        """A gradient is a sum. Any other reduction is only ever taken of values that have no derivative."""
        return dataclasses.replace(self, reduction="sum")

    @property
    def needs_results(self) -> bool:
        """Whether `pull_back` reads them."""
        return False

    def pull_back(
        self, run: Run[Array], saved: Sequence[Array], wrt: tuple[int, ...], cotangents: Mapping[int, Array]
    ) -> Sequence[Array]:
        """The gradients of the inputs `wrt`. `saved` has the inputs, and then the results if it `needs_results`."""
        return run(self.vjp(wrt, tuple(cotangents)), [*saved, *cotangents.values()])

    @derived
    def batched(self, mapped: tuple[bool, ...], /) -> Computation:
        """With one more loop, as the first axis of every result and of the inputs that are `mapped`."""

        def shifted(labels: Labels) -> Labels:
            return tuple(None if label is None else label + 1 for label in labels)

        return dataclasses.replace(
            self,
            rank=self.rank + 1,
            inputs=tuple((0,) * own + shifted(labels) for own, labels in zip(mapped, self.inputs)),
            results=tuple(Result((0, *shifted(labels)), dtype) for labels, dtype in self.results),
            supplied=tuple(Supplied(shifted((label,))[0], source) for label, source in self.supplied),
        )

    @property
    def floats(self) -> tuple[int, ...]:
        """The results that have derivatives."""
        return tuple(k for k, result in enumerate(self.results) if result.dtype not in ("bool", *INTEGERS))

    @derived
    def only(self, kept: tuple[int, ...], /) -> Computation:
        """The computation of just these results."""
        routine = self.routine.only((*kept, *range(len(self.results), len(self.routine.outputs))))
        return self.with_more(routine, (), [self.results[k] for k in kept])

    @derived
    def in_float64(self) -> Computation:
        """With the same results, to which alone it rounds."""
        return dataclasses.replace(self, routine=self.routine.computing_in(Type.FLOAT64))

    def rounded(self) -> Computation:
        """For a call whose results have a narrower dtype than its arithmetic."""
        return self

    @derived
    def with_largest(self, largest: float, /) -> Computation:
        """With the routine's `LARGEST` supplied."""
        routine = self.routine.taking_largest(len(self.inputs))
        return dataclasses.replace(self, routine=routine, supplied=(Supplied(None, (largest,)), *self.supplied))

    @derived
    def lenient(self) -> Computation:
        """For where no error can be raised."""
        return dataclasses.replace(self, lookups=tuple(x._replace(is_lenient=True) for x in self.lookups))

    def without_supplied(self: _Self) -> _Self:
        """The same with each supplied value as a further input, for which its `array` is passed."""
        return dataclasses.replace(self, inputs=(*self.inputs, *(x.labels for x in self.supplied)), supplied=())

    @property
    def has_groups(self) -> bool:
        """Whether its results are added up by the ids of its last lookup."""
        reaches = self.lookup_of(self.results[0].labels) == len(self.lookups) - 1
        return reaches and self.lookups[-1].length is not None

    @derived
    def finding_bad_groups(self) -> tuple[Computation, Computation]:
        """What adds up to NaN if an id is bad, and what adds that to the results."""
        routine, kept = self.routine, self.results[0].labels[:-1]

        def faults(*records: Symbolic) -> Symbolic:
            return records[self.lookups[-1].operand] - records[self.lookups[-1].operand]

        def spoilt(*records: Symbolic) -> tuple[Symbolic, ...]:
            return tuple(x + cast(records[-1], y.type) for x, y in zip(records, routine.outputs))

        finding = self.with_more(trace(self.name, faults, routine.inputs, routine.types), (), [Result(kept, "working")])
        every, (shapes, types) = (*kept, len(kept)), zip(*routine.outputs, Output(()))
        results = tuple(Result(every, k) for k in range(len(self.results)))
        return finding, Computation(
            trace(self.name, spoilt, shapes, types), len(every), (*[every] * len(results), kept), results
        )

    def run_leniently(self, run: Run[Array], inputs: Sequence[Array]) -> Sequence[Array]:
        """Where no error can be raised, a bad index finds a NaN record, and a bad group id makes every sum NaN."""
        results = run(self.lenient(), inputs)
        if not self.has_groups:
            return results
        finding, spoiling = self.lenient().finding_bad_groups()
        return run(spoiling, [*results, *run(finding, inputs)])
