"""Computations in which each position along one loop builds on the result at its parent."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from .._core.locking import cached_property
from .._graph.arrays import Symbolic, where
from .._graph.routines import Routine, derived, trace
from .computation import Computation, Result


@derived
def _forward(local: Routine, combine: Routine) -> Routine:
    def step(*records: Symbolic) -> Symbolic:
        *inputs, is_root, parent = records
        (own,) = local.inline(*inputs)
        return where(is_root, own, *combine.inline(parent, own))

    return trace(local.name, step, [*local.inputs, (), local.outputs[0].shape])


@derived
def _backward(local: Routine, combine: Routine, wrt: tuple[int, ...], count: int) -> Routine:
    pull_back, link = _forward(local, combine).vjp((*wrt, len(local.inputs) + 1), (0,)), local.outputs[0].shape

    def step(*records: Symbolic) -> tuple[Symbolic, ...]:
        parent, cotangent, *supplied, is_root, carried = records[count:]
        return tuple(pull_back.inline(*records[:count], *supplied, is_root, parent, cotangent + carried))

    return trace(pull_back.name, step, [*local.inputs[:count], link, link, *local.inputs[count:], (), link])


@derived
def _with_tangent(routine: Routine, wrt: tuple[int, ...], at: int) -> Routine:
    """Its one result, stacked on that result's tangent."""
    tangent = routine.jvp(wrt, (0,), at)

    def both(*records: Symbolic) -> Symbolic:
        return np.stack([*routine.inline(*records[:at], *records[at + len(wrt) :]), *tangent.inline(*records)])

    return trace(tangent.name, both, tangent.inputs)


@derived
def _on_stacks(combine: Routine) -> Routine:
    both = _with_tangent(combine, (0, 1), 2)
    return trace(combine.name, lambda a, b: both.inline(a[0], b[0], a[1], b[1])[0], [both.outputs[0].shape] * 2)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Scan(Computation):
    """`link = combine(parent's link, routine(inputs))` along `label`, with `combine` associative.

    No `parents` means that each position follows the one before. With `wrt` this is the scan's backward pass, whose
    last two inputs are the links and their cotangent, and whose results are the gradients of those inputs.
    """

    combine: Routine
    label: int
    parents: tuple[int, ...] | None = None
    wrt: tuple[int, ...] = ()

    @property
    def step(self) -> Routine:
        """It takes two values more than the operands give: whether this is a root, and what is carried to it.

        Forward, that is the parent's link. Backward, it is the sum of the children's shares of the cotangent; the
        links are read at the parent, and the step's last output is the share that it carries there.
        """
        if self.wrt:
            return _backward(self.routine, self.combine, self.wrt, len(self.inputs) - 2)
        return _forward(self.routine, self.combine)

    @property
    def fixed_sizes(self) -> dict[int, int]:
        return super().fixed_sizes | ({} if self.parents is None else {self.label: len(self.parents)})

    @property
    def forward(self) -> Scan:
        """The scan of which this is the backward pass."""
        return dataclasses.replace(self, inputs=self.inputs[:-2], results=(Result(self.inputs[-1]),), wrt=())

    def parent_of(self, length: int) -> np.ndarray:
        """Each position's parent, or -1."""
        return np.arange(-1, length - 1) if self.parents is None else np.array(self.parents, np.int64)

    def rounds(self, length: int) -> Iterator[np.ndarray]:
        """For a scan by doubling: the ancestor, or -1, whose link each position takes in at each round."""
        ancestors = self.parent_of(length)
        while (ancestors >= 0).any():
            yield ancestors
            ancestors = np.where(ancestors >= 0, ancestors[ancestors], -1)

    def vjp(self, wrt: tuple[int, ...], given: tuple[int, ...]) -> Scan:
        inputs = (*self.inputs, self.results[0].labels, self.results[0].labels)
        return dataclasses.replace(self, inputs=inputs, results=tuple(Result(inputs[k], k) for k in wrt), wrt=wrt)

    def dual(self, wrt: tuple[int, ...]) -> Scan:
        """From the inputs and the tangents of those `wrt` to each link, stacked on its tangent."""
        routine, inputs = (
            _with_tangent(self.routine, wrt, len(self.inputs)),
            (*self.inputs, *(self.inputs[k] for k in wrt)),
        )
        return dataclasses.replace(self, routine=routine, inputs=inputs, combine=_on_stacks(self.combine))

    def batched(self, mapped: Sequence[bool]) -> Computation:
        return Computation.batched(dataclasses.replace(self, label=self.label + 1), mapped)

    def only(self, kept: tuple[int, ...]) -> Scan:
        results, wrt = (tuple(items[k] for k in kept) for items in (self.results, self.wrt))
        return dataclasses.replace(self, results=results, wrt=wrt)  # type: ignore[arg-type]

    @cached_property
    def tour(self) -> np.ndarray:
        """A row (position, parent, parent's slot, own slot) for each position of a tree, with parents first.

        A link waits in its slot until its children are done. The child with the largest subtree goes last and takes
        over that slot, so a tree of n positions needs at most log2(n) + 1.
        """
        assert self.parents is not None
        children: dict[int, list[int]] = {position: [] for position in range(-1, len(self.parents))}
        weights = dict.fromkeys(children, 1)
        for position, parent in reversed(list(enumerate(self.parents))):
            weights[parent] += weights[position]
            children[parent].append(position)
        rows, pending = [], [(root, -1, 0, 0) for root in children[-1]]
        while pending:
            position, _, _, slot = row = pending.pop()
            rows.append(row)
            ordered = sorted(children[position], key=weights.__getitem__, reverse=True)
            pending += [(child, position, slot, slot + (k > 0)) for k, child in enumerate(ordered)]
        return np.array(rows, np.int64).reshape(-1, 4)
