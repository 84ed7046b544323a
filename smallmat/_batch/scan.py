"""Computations in which each position along one loop hands values on to the next, and their derivatives."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from .._core.locking import cached_property
from .._graph.arrays import Symbolic, stop_gradient, where
from .._graph.liveness import active_in, closed, reaching
from .._graph.opcodes import Opcode, Type
from .._graph.routines import Output, Routine, derived, trace
from .computation import Array, Computation, Labels, Result, Run, Supplied
from .lookups import Lookup

_WHOLE = Output((), Type.INT64)


def parent_positions(label: int, parents: tuple[int, ...] | None) -> Supplied:
    return Supplied(label, "previous" if parents is None else parents)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Scan(Computation):
    """The routine's outputs after the results are *carried* along `label`, and come back as its last inputs.

    Each position has a parent, which is the one before it unless `parents` gives a tree. The last supplied value is
    that parent's position, or -1. A position is given what its parent carried, which means nothing where it has none.
    In `reverse`, it is given the sum of what its children carried. With `last`, only the final results are kept.

    `doubling` is (own, combine) where the one result is `combine(the parent's, own(inputs))` with `combine`
    associative, so that array operations can find it in a logarithmic number of rounds.
    """

    label: int
    parents: tuple[int, ...] | None = None
    reverse: bool = False
    last: bool = False
    is_rounded: bool = False  # whether results of the call's dtype have fewer digits than the carried values
    doubling: tuple[Routine, Routine] | None = None

    @property
    def _carried(self) -> range:
        """Their places among the routine's outputs."""
        return range(len(self.results), len(self.routine.outputs))

    def _input_of(self, output: int) -> int:
        return output - len(self.routine.outputs) + len(self.routine.inputs)

    @property
    def fixed_sizes(self) -> dict[int, int]:
        return super().fixed_sizes | ({} if self.parents is None else {self.label: len(self.parents)})

    def summed_along(self, result: Result, sizes: Sequence[int]) -> frozenset[int]:
        return frozenset() if self.last else super().summed_along(result, sizes)

    def parent_of(self, length: int) -> np.ndarray:
        return np.arange(-1, length - 1) if self.parents is None else np.array(self.parents, np.int64)

    def _retraced(self, name: str, formula: Callable[..., object], *groups: Iterable[Output]) -> Routine:
        """The routine of a formula that takes one list of records for each group."""
        listed = [list(group) for group in groups]

        def grouped(*records: Symbolic) -> object:
            rest = iter(records)
            return formula(*([next(rest) for _ in group] for group in listed))

        shapes, types = zip(*(x for group in listed for x in group))
        return trace(name, grouped, shapes, types)

    @property
    def _groups(self) -> tuple[list[Output], list[Output], list[Output]]:
        """The routine's inputs, supplied values and carried values."""
        own, count = list(map(Output, self.routine.inputs, self.routine.types)), len(self.inputs)
        return own[:count], own[count : self.step.first_length], own[self.step.first_length :]

    def _moving(self, wrt: tuple[int, ...]) -> list[int]:
        """The carried outputs that change with these inputs."""

        def moved_by(found: set[int]) -> Iterable[int]:
            active = active_in(self.routine.graph, {*wrt, *map(self._input_of, found)})
            return (j for j in self._carried if not active.isdisjoint(self.routine.graph.outputs[j]))

        return closed((), moved_by)

    def _reaching(self, moving: list[int], given: tuple[int, ...]) -> list[int]:
        """Those of the `moving` carried outputs on which the `given` results depend."""
        graph = self.routine.graph
        active = active_in(graph, set(map(self._input_of, moving)))

        def read_by(found: set[int]) -> Iterable[int]:
            reached = (
                graph.instructions[i] for i in reaching(graph, active, (i for k in found for i in graph.outputs[k]))
            )
            operands = {x.element[0] for x in reached if x.opcode is Opcode.INPUT}
            return (j for j in moving if self._input_of(j) in operands)

        return [j for j in closed(given, read_by) if j in moving]

    @derived
    def jvp(self, wrt: tuple[int, ...], /) -> Scan:
        """The same scan, which also carries tangents."""
        moving, (inputs, supplied, carried) = self._moving(wrt), self._groups
        tangent = self.routine.jvp((*wrt, *map(self._input_of, moving)), (*self.floats, *moving))
        following = self.routine.only(tuple(self._carried))

        def step(
            x: list[Symbolic], dx: list[Symbolic], s: list[Symbolic], c: list[Symbolic], dc: list[Symbolic]
        ) -> object:
            changes, count = tangent.inline(*x, *s, *c, *dx, *dc), len(self.floats)
            return (*changes[:count], *following.inline(*x, *s, *c), *changes[count:])

        moved = [self.routine.outputs[j] for j in moving]
        routine = self._retraced(tangent.name, step, inputs, [inputs[k] for k in wrt], supplied, carried, moved)
        scan = self.with_more(routine, [self.inputs[k] for k in wrt], [self.results[k] for k in self.floats])
        return dataclasses.replace(scan, doubling=None)

    @cached_property
    def kept_as(self) -> tuple[int, ...]:
        """The result that keeps each carried value at every position. It is empty unless each has one."""
        outputs, every = self.routine.graph.outputs, tuple(range(self.rank))
        exact = [(k, x) for k, x in enumerate(self.results) if not (self.is_rounded and x.dtype == "call")]
        whole = {outputs[k]: k for k, x in exact if x.labels == every and not self.reverse}
        return (
            tuple(whole[outputs[j]] for j in self._carried) if all(outputs[j] in whole for j in self._carried) else ()
        )

    @property
    def needs_results(self) -> bool:
        return bool(self.kept_as)

    @derived
    def keeping_carried(self) -> Scan:
        """With each carried value as one more result, at every position."""
        routine, every = self.routine, tuple(range(self.rank))
        more = [Result.of(every, routine.outputs[j], "working") for j in self._carried]
        return self.with_more(routine.only((*range(len(routine.outputs)), *self._carried)), (), [*self.results, *more])

    @derived
    def _history(self) -> Scan:
        """The scan whose results are the carried values that each position is given."""
        following, every = self.routine.only(tuple(self._carried)), tuple(range(self.rank))

        def step(x: list[Symbolic], s: list[Symbolic], c: list[Symbolic]) -> object:
            given = c if self.reverse else [where(s[-1] < 0, False, own) for own in c]
            return (*given, *following.inline(*x, *s, *c))

        results = [Result.of(every, output, "working") for output in following.outputs]
        scan = self.with_more(self._retraced(self.name, step, *self._groups), (), results)
        return dataclasses.replace(scan, last=False, doubling=None)

    @derived
    def _backward(self, wrt: tuple[int, ...], given: tuple[int, ...], /) -> Scan:
        """The scan the other way that carries cotangents.

        It takes the inputs, the carried values and the cotangents.
        """
        (inputs, supplied, carried), outputs = self._groups, self.routine.outputs
        active, every = self._reaching(self._moving(wrt), given), tuple(range(self.rank))

        def masked(*records: Symbolic) -> tuple[Symbolic, ...]:
            *own, position, length = records
            found = self.routine.inline(*own)
            is_kept = position == length - 1 if self.last else True
            return tuple(where(is_kept, y, stop_gradient(y)) if k in given else y for k, y in enumerate(found))

        whole = trace(self.name, masked, *self.routine.with_inputs_at(len(self.routine.inputs), 2, Type.INT64))
        pulling = whole.vjp((*wrt, *map(self._input_of, active)), (*given, *active))

        def step(*groups: list[Symbolic]) -> object:
            x, c, g, s, (_, position, length, parent), gc = groups
            gc = [where(parent < 0, 0, own) for own in gc] if self.reverse else gc
            return tuple(pulling.inline(*x, *s, *c, position, length, *g, *gc))

        cotangents, handed = [outputs[k] for k in given], [outputs[j] for j in active]
        more = [Output(()), _WHOLE, _WHOLE, _WHOLE]
        routine = self._retraced(pulling.name, step, inputs, carried, cotangents, supplied, more, handed)
        # Results hold what a position carries away, so what it was given is found at its parent.
        at_parent = tuple(self.rank + len(self.lookups) if label == self.label else label for label in every)
        labels: list[Labels] = [at_parent if self.kept_as else every] * len(carried)
        scan = self.with_more(
            routine, labels + [self.results[k].labels for k in given], [Result(self.inputs[k], k) for k in wrt]
        )
        parent = parent_positions(self.label, self.parents)
        return dataclasses.replace(
            scan,
            lookups=scan.lookups + (Lookup(len(scan.inputs) + len(supplied), -1, False),) * bool(self.kept_as),
            supplied=(*self.supplied, parent, Supplied(self.label, "position"), Supplied(self.label, "length"), parent),
            reverse=not self.reverse,
            last=False,
            doubling=None,
        )

    def pull_back(
        self, run: Run[Array], saved: Sequence[Array], wrt: tuple[int, ...], cotangents: Mapping[int, Array]
    ) -> Sequence[Array]:
        inputs, results = saved[: len(self.inputs)], saved[len(self.inputs) :]
        carried = [results[k] for k in self.kept_as] or (run(self._history(), inputs) if self._carried else ())
        return run(self._backward(wrt, tuple(cotangents)), [*inputs, *carried, *cotangents.values()])

    @derived
    def batched(self, mapped: tuple[bool, ...], /) -> Computation:
        return Computation.batched(dataclasses.replace(self, label=self.label + 1), mapped)

    @derived
    def in_float64(self) -> Computation:
        own, combine = (x.computing_in(Type.FLOAT64) for x in self.doubling or (self.routine,) * 2)
        return Computation.in_float64(dataclasses.replace(self.rounded(), doubling=self.doubling and (own, combine)))

    @derived
    def rounded(self) -> Scan:
        return dataclasses.replace(self, is_rounded=True)

    @cached_property
    def tour(self) -> np.ndarray:
        """A row (position, parent's slot, own slot) for each position of a tree, with parents first.

        A carried value waits in its slot until its children are done. The child with the largest subtree goes last and
        takes over that slot, so a tree of n positions needs at most log2(n) + 1.
        """
        assert self.parents is not None
        children: dict[int, list[int]] = {position: [] for position in range(-1, len(self.parents))}
        weights = dict.fromkeys(children, 1)
        for position, parent in reversed(list(enumerate(self.parents))):
            weights[parent] += weights[position]
            children[parent].append(position)
        rows, pending = [], [(root, 0, 0) for root in children[-1]]
        while pending:
            position, _, slot = row = pending.pop()
            rows.append(row)
            ordered = sorted(children[position], key=weights.__getitem__, reverse=True)
            pending += [(child, slot, slot + (k > 0)) for k, child in enumerate(ordered)]
        return np.array(rows, np.int64).reshape(-1, 3)


@derived
def _linking(own: Routine, combine: Callable[[Symbolic, Symbolic], Symbolic]) -> tuple[Routine, Routine]:
    joining = trace(own.name, combine, [own.outputs[0].shape] * 2)

    def step(*records: Symbolic) -> tuple[Symbolic, Symbolic]:
        *inputs, parent, carried = records
        (link,) = own.inline(*inputs)
        link = where(parent < 0, link, *joining.inline(carried, link))
        return link, link

    return trace(own.name, step, [*own.inputs, (), own.outputs[0].shape], [*own.types, Type.INT64]), joining


def running(
    mapped: Computation, combine: Callable[[Symbolic, Symbolic], Symbolic], label: int, parents: tuple[int, ...] | None
) -> Scan:
    """The running product of a computation's one result, where `combine` is associative."""
    routine, joining = _linking(mapped.routine, combine)
    fields = mapped.__getstate__() | {
        "routine": routine,
        "supplied": (*mapped.supplied, parent_positions(label, parents)),
    }
    return Scan(**fields, label=label, parents=parents, doubling=(mapped.routine, joining))  # type: ignore[arg-type]
