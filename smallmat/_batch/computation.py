"""What a back end is asked to run: a routine, and a label for each batch axis of each operand, as in einsum.

Labels below `rank` are the loops over the batch, and rise from each operand's first axis to its last. `None` marks an
axis of length 1 that is broadcast. Label `rank + i` marks an axis that is reached through the indices of lookup `i`.
A result is added up along every loop whose label it lacks, and by index along a lookup's.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from .._core.dtypes import POSITION, working
from .._core.locking import cached_property
from .._core.records import Dims
from .._core.views import View
from .._graph.routines import Routine

Labels: TypeAlias = tuple[int | None, ...]


class Result(NamedTuple):
    """`dtype` is the call's, the one it computes in, a fixed one, or for a gradient that of the input at a position."""

    labels: Labels
    dtype: Literal["call", "working", "bool", "int64"] | int = "call"


class Lookup(NamedTuple):
    """Input `operand` holds the positions. To the routine it is 1 where one is present, and an absent record is NaN.

    A back end uses position 0 in place of an absent one, so the routine must make what is added there zero.
    """

    operand: int
    missing: int | Literal["length"] | None
    wraps: bool  # negative positions count from the end
    name: str
    length: int | None = None  # where only results have the axis

    def missing_index(self, length: int) -> int | None:
        return length if self.missing == "length" else self.missing

    def error(self, function: str, indices: Iterable[int], length: int) -> IndexError | None:
        """About the first of these indices that is out of range."""
        missing, least = self.missing_index(length), -length * self.wraps
        bad = next((index for index in indices if index != missing and not least <= index < length), None)
        takes = f"{least} to {length - 1}" if length else "none, as there is nothing to index"
        also = "" if missing is None else f", or {missing} for no record"
        return (
            None
            if bad is None
            else IndexError(f"{function}: {self.name} has the index {bad}, but it takes {takes}{also}")
        )


class Supplied(NamedTuple):
    """A scalar that the call itself supplies: the position along a loop, the loop's length, or from a table."""

    label: int | None
    source: Literal["position", "length"] | tuple[float, ...]

    @property
    def labels(self) -> Labels:
        return () if self.label is None or self.source == "length" else (self.label,)

    def view(self, sizes: Sequence[int]) -> View:
        """Of one that is not from a table."""
        assert self.label is not None
        size = sizes[self.label]
        return View(0, (size,), (1,), POSITION) if self.source == "position" else View(size, (), (), POSITION)

    def array(self, sizes: Sequence[int]) -> np.ndarray:
        if isinstance(self.source, tuple):
            return np.array(self.source if self.labels else self.source[0], np.float64)
        assert self.label is not None
        return np.arange(sizes[self.label], dtype=np.float64) if self.labels else np.array(float(sizes[self.label]))


@dataclasses.dataclass(frozen=True, eq=False)
class Computation:
    """The routine takes a record of each input, and then each supplied value."""

    routine: Routine
    rank: int
    inputs: tuple[Labels, ...]
    results: tuple[Result, ...]
    lookups: tuple[Lookup, ...] = ()
    supplied: tuple[Supplied, ...] = ()

    @cached_property
    def key(self) -> str:
        """Equal for computations that are the same, in any process."""
        fields = [getattr(self, field.name) for field in dataclasses.fields(self)]
        return repr([self.routine.name, *(x.key if isinstance(x, Routine) else x for x in fields)])

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Computation) and self.key == other.key

    @property
    def name(self) -> str:
        return self.step.name

    @property
    def step(self) -> Routine:
        """What a kernel does at each position."""
        return self.routine

    @cached_property
    def operands(self) -> tuple[Labels, ...]:
        """The labels of all that a kernel addresses: the inputs, the supplied values and the results."""
        return (*self.inputs, *(x.labels for x in self.supplied), *(result.labels for result in self.results))

    @cached_property
    def records(self) -> tuple[Dims, ...]:
        """The record shape of each operand."""
        outputs = self.step.outputs[: len(self.results)]
        return (*self.step.inputs[: len(self.operands) - len(outputs)], *(output.shape for output in outputs))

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

    def vjp(self, wrt: tuple[int, ...], given: tuple[int, ...]) -> Computation:
        """From the inputs and the cotangents of the `given` results to the gradients of the inputs `wrt`."""
        return dataclasses.replace(
            self,
            routine=self.routine.vjp(wrt, given, len(self.inputs)),
            inputs=(*self.inputs, *(self.results[k].labels for k in given)),
            results=tuple(Result(self.inputs[k], k) for k in wrt),
        )

    def jvp(self, wrt: tuple[int, ...], kept: tuple[int, ...]) -> Computation:
        """From the inputs and the tangents of those `wrt` to the tangents of the `kept` results."""
        return dataclasses.replace(
            self,
            routine=self.routine.jvp(wrt, kept, len(self.inputs)),
            inputs=(*self.inputs, *(self.inputs[k] for k in wrt)),
            results=tuple(self.results[k] for k in kept),
        )

    def batched(self, mapped: Sequence[bool]) -> Computation:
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
        return tuple(k for k, result in enumerate(self.results) if result.dtype not in ("bool", "int64"))

    def only(self, kept: tuple[int, ...]) -> Computation:
        """The computation of just these results."""
        return dataclasses.replace(self, routine=self.routine.only(kept), results=tuple(self.results[k] for k in kept))

    def without_supplied(self) -> Computation:
        """The same with each supplied value as a further input, for which its `array` is passed."""
        return dataclasses.replace(self, inputs=(*self.inputs, *(x.labels for x in self.supplied)), supplied=())
