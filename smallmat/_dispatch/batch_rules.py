"""Batch rules: how a function lines up the batch axes of its arguments, and what it does along them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence

from .._batch.computation import Computation, Labels, Result, Supplied
from .._batch.scan import running
from .._core.records import Dims, Pattern
from .._graph.arrays import Symbolic
from .errors import ArgumentError
from .shapes import Split, broadcast
from .signature import require

Combine = Callable[[Symbolic, Symbolic], Symbolic]
Placement = tuple[Dims, list[int]]
"""The batch of the result, and the axis of it at which each argument's batch starts."""


def labels_of(own: Dims, axes: Iterable[int], batch: Dims) -> Labels:
    return tuple(None if size == 1 and batch[axis] != 1 else axis for axis, size in zip(axes, own))


def batch_axes(axes: Sequence[int] | None, batch: Dims) -> list[int]:
    """The option `batch_axis`, counted from 0 and in order."""
    named = range(len(batch)) if axes is None else axes
    require(all(-len(batch) <= axis < len(batch) for axis in named), f"batch_axis is {axes}, but the batch is {batch}")
    found = {axis % len(batch) for axis in named}
    require(len(found) == len(named), f"batch_axis is {axes}, but it takes each axis of {batch} once")
    return sorted(found)


class BatchRule:
    """NumPy's: batch axes line up from the last."""

    supplied = 0  # how many values the formula takes, as a last parameter of that name
    is_per_record = True

    def lead(self, name: str) -> Pattern:
        """The batch axes that an argument must have."""
        return ()

    def place(self, splits: Sequence[Split]) -> Placement:
        batch = broadcast(splits)
        return batch, [len(batch) - len(part.batch) for part in splits]

    def complete(self, mapped: Computation, splits: Sequence[Split], options: Mapping[str, object]) -> Computation:
        """The computation, given the one that applies the formula to each record."""
        return mapped

    def labels(self, part: Split, start: int, batch: Dims) -> Labels:
        """Those of an argument's batch axes, once it is placed."""
        return labels_of(part.batch, range(start, len(batch)), batch)

    def never(self, splits: Sequence[Split], rank: int) -> dict[int, int]:
        """For a label whose length is otherwise free, the one length at which `place` would refuse the call."""
        return {}

    def usual_batch(self, name: str, length: int) -> Dims:
        """An argument's batch in the commonest call, which `warmup` makes. A length of 0 means a single record."""
        return (length,) if length else ()


class VectorsOnly(BatchRule):
    """For `solve`, whose second argument `np.linalg.solve` would sometimes read as matrices."""

    def never(self, splits: Sequence[Split], rank: int) -> dict[int, int]:
        m, v = splits[:2]
        return {rank - 1: v.record[0]} if len(v.shape) >= len(m.shape) and v.batch[-1] > 1 else {}

    def place(self, splits: Sequence[Split]) -> Placement:
        m, v = splits[0], splits[:2][-1]
        if m is not v and len(v.shape) >= len(m.shape) and v.shape[-2] == v.shape[-1] > 1:
            raise ArgumentError(
                f"{v.name} has shape {v.shape}, which could be matrices or rows of vectors; for matrices use "
                f"solve_matrix({m.name}, {v.name}), and for vectors solve({m.name}[..., None, :, :], {v.name})"
            )
        return super().place(splits)


class AllOrNone(BatchRule):
    """The rule of fused functions, under which the leading and the trailing alignment agree."""

    def place(self, splits: Sequence[Split]) -> Placement:
        most = max(len(part.batch) for part in splits)
        for part in splits:
            missing = most - len(part.batch)
            if part.batch and missing:
                raise ArgumentError(
                    f"{part.name} has shape {part.shape} with {len(part.batch)} batch axes, but it takes none or all "
                    f"{most}; pass {part.with_none(missing)} to match the leading axes, "
                    f"or {part.name}[{', '.join(['None'] * missing)}] to match the last"
                )
        return super().place(splits)


class LeadingAxes(BatchRule):
    """An argument with fewer batch axes lines up with the leading ones. `beside` usually have the points' own."""

    def __init__(self, points: str, *beside: str) -> None:
        self._points, self._beside = points, beside

    def place(self, splits: Sequence[Split]) -> Placement:
        points = next(part for part in splits if part.name == self._points)
        own = len(points.batch) - len(self.lead(points.name))
        batches = [part.batch[:own] if part is points else part.batch for part in splits]
        most = max(map(len, batches))
        full = [part for part, batch in zip(splits, batches) if part is not points and len(batch) == most]
        hint = "".join(f"; to pair each of {x.name} with all of {points.name}, pass {x.with_none(1)}" for x in full[:1])
        for x in (
            x for x in splits if x.name in self._beside and len(x.batch) > len(points.batch) and x.batch[-1] == 1
        ):
            if points.batch and points.batch[-1] != 1 and any(size != 1 for size in x.batch):
                raise ArgumentError(
                    f"{x.name} has shape {x.shape}, whose last axis would pair each of it with all of "
                    f"{points.name}; for "
                    f"one value to each, pass {x.name}[..., 0], and for every pair pass {points.name}[None]"
                )
        for x in (x for x in splits if x.name in self._beside and x.batch[:1] != (1,) and x.batch[1:2] == (1,)):
            if (x.batch[0], *x.batch[2:]) == points.batch:
                raise ArgumentError(
                    f"{x.name} has shape {x.shape}, whose channel axis would pair each image with every other; "
                    f"pass {x.name}[:, 0], or for every pair {points.name}[None]"
                )
        shape = broadcast(splits, [points.batch[:own], *(part.batch for part in full)], hint)
        for part, batch in zip(splits, batches):
            if part is not points and any(size != 1 and size != whole for size, whole in zip(batch, shape)):
                raise ArgumentError(
                    f"{part.name} has shape {part.shape}, but its batch axes {batch} must match the leading axes of "
                    f"{shape}; for every pair pass {part.with_none(most - len(batch))}, and to match the last axes "
                    f"pass {part.name}[{', '.join(['None'] * (most - len(batch)))}]"
                )
        return shape + points.batch[own:], [most - own if part is points else 0 for part in splits]

    def usual_batch(self, name: str, length: int) -> Dims:
        return super().usual_batch(name, length) if name in (self._points, *self._beside) else ()


class Lacking(BatchRule):
    """Another rule, under which some arguments lack the `axes`, as the start of a scan lacks time."""

    is_per_record = False

    def __init__(self, rule: BatchRule, names: Sequence[str], axes: Sequence[int] | None) -> None:
        self._rule = BatchRule() if isinstance(rule, LeadingAxes) and rule._points in names else rule
        self._names, self._axes, self.supplied = names, axes, self._rule.supplied

    def _others(self, splits: Sequence[Split]) -> list[Split]:
        return [part for part in splits if part.name not in self._names]

    def _kept(self, batch: Dims) -> list[int]:
        lacked = batch_axes(self._axes, batch)
        return [axis for axis in range(len(batch)) if axis not in lacked]

    def lead(self, name: str) -> Pattern:
        return () if name in self._names else self._rule.lead(name)

    def place(self, splits: Sequence[Split]) -> Placement:
        require(
            bool(self._others(splits)), "every array is a state, but it takes another, whose batch has the time axis"
        )
        batch, starts = self._rule.place(self._others(splits))
        sizes, kept, rest = list(batch), self._kept(batch), iter(starts)
        for part in (part for part in splits if part.name in self._names and part.batch):
            wanted = tuple(sizes[axis] for axis in kept)
            if len(part.batch) != len(kept) or any(1 not in (a, b) and a != b for a, b in zip(part.batch, wanted)):
                raise ArgumentError(
                    f"{part.name} has shape {part.shape} with batch axes {part.batch}, but it takes none, or the "
                    f"other arguments' {batch} without time, which is {wanted}"
                )
            for axis, size in zip(kept, part.batch):
                sizes[axis] = size if sizes[axis] == 1 else sizes[axis]
        return tuple(sizes), [0 if part.name in self._names else next(rest) for part in splits]

    def labels(self, part: Split, start: int, batch: Dims) -> Labels:
        if part.name in self._names:
            return labels_of(part.batch, self._kept(batch), batch)
        return self._rule.labels(part, start, batch)

    def never(self, splits: Sequence[Split], rank: int) -> dict[int, int]:
        return self._rule.never(self._others(splits), rank) if len(self._others(splits)) > 1 else {}

    def complete(self, mapped: Computation, splits: Sequence[Split], options: Mapping[str, object]) -> Computation:
        return self._rule.complete(mapped, splits, options)

    def usual_batch(self, name: str, length: int) -> Dims:
        if name in self._names:
            return ()
        return (length or 1,) * max([1, *(abs(axis) + (axis >= 0) for axis in self._axes or ())])


class Image(LeadingAxes):
    """The image's last two axes are rows and columns. The formula is supplied (column, row, width, height)."""

    supplied = 4

    def lead(self, name: str) -> Pattern:
        return ("H", "W") if name == self._points else ()

    def place(self, splits: Sequence[Split]) -> Placement:
        for x in (x for x in splits if x.name == self._points and len(x.shape) > 2 and x.shape[-1] == 1):
            raise ArgumentError(
                f"{x.name} has shape {x.shape}, but it takes (..., H, W) with no channel axis; pass {x.name}[..., 0]"
            )
        return super().place(splits)

    def complete(self, mapped: Computation, splits: Sequence[Split], options: Mapping[str, object]) -> Computation:
        columns, rows = mapped.rank - 1, mapped.rank - 2
        supplied = (
            Supplied(columns, "position"),
            Supplied(rows, "position"),
            Supplied(columns, "length"),
            Supplied(rows, "length"),
        )
        return dataclasses.replace(mapped, supplied=supplied)

    def usual_batch(self, name: str, length: int) -> Dims:
        return (length or 1,) * len(self.lead(name))


class OverPoints(BatchRule):
    """The formula is added up along the last batch axis of the arguments named. Any other has only the axes before."""

    is_per_record = False

    def __init__(self, *names: str, axis: str = "N") -> None:
        self._names, self._axis = names, axis

    def lead(self, name: str) -> Pattern:
        return (self._axis,) if name in self._names else ()

    def place(self, splits: Sequence[Split]) -> Placement:
        clouds = [part for part in splits if part.name in self._names]
        count = _same_last_axis(clouds, f"along {self._axis}")
        batches = [part.batch[: len(part.batch) - len(self.lead(part.name))] for part in splits]
        batch = broadcast(clouds, batches)
        return (*batch, count), [len(batch) - len(own) for own in batches]

    def complete(self, mapped: Computation, splits: Sequence[Split], options: Mapping[str, object]) -> Computation:
        return dataclasses.replace(
            mapped,
            results=tuple(Result.of(mapped.results[0].labels[:-1], x, "working") for x in mapped.routine.outputs),
        )

    def usual_batch(self, name: str, length: int) -> Dims:
        return (length or 1,) * len(self.lead(name))


def _same_last_axis(splits: Sequence[Split], unit: str) -> int:
    count = splits[0].batch[-1]
    for part in splits:
        require(
            part.batch[-1] == count,
            f"{part.name} has shape {part.shape}, but it takes {count} {unit}, as {splits[0].name} has",
        )
    return count


def _is_integer(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


class _Scanning(BatchRule):
    """The formula gives each position's own link, and `combine` joins it to its parent's."""

    is_per_record = False

    def __init__(self, combine: Combine) -> None:
        self._combine = combine


def _one_for_each(options: Mapping[str, object], name: str, joints: int) -> tuple[object, ...] | None:
    option = options.get(name)
    if option is None:
        return None
    if not (isinstance(option, list | tuple) and len(option) == joints):
        raise ArgumentError(f"{name} is {option!r}, but it takes one entry for each of the {joints} joints")
    return tuple(option)


def _parents(options: Mapping[str, object], joints: int) -> tuple[int, ...] | None:
    parents = _one_for_each(options, "parents", joints)
    checked = []
    for j, parent in enumerate(parents or ()):
        if not (isinstance(parent, int) and _is_integer(parent)):
            raise ArgumentError(f"parents[{j}] is {parent!r}, but it takes an integer")
        if not -1 <= parent < j:
            earlier = f" or an earlier joint, from 0 to {j - 1}" if j else ""
            raise ArgumentError(f"parents[{j}] is {parent!r}, but it takes -1 (the base){earlier}; list parents first")
        checked.append(parent)
    return tuple(checked) or None


class AlongAxis(_Scanning):
    """A scan of one array along its option `axis`, over the tree of its option `parents`."""

    def complete(self, mapped: Computation, splits: Sequence[Split], options: Mapping[str, object]) -> Computation:
        (part,), axis = splits, options["axis"]
        ndim = len(part.shape)
        if not (isinstance(axis, int) and _is_integer(axis) and -ndim <= axis < ndim and axis % ndim < len(part.batch)):
            raise ArgumentError(
                f"axis is {axis!r}, but it takes a batch axis of {part.name}, which has shape {part.shape}"
            )
        return running(mapped, self._combine, axis % ndim, _parents(options, part.batch[axis % ndim]))

    def usual_batch(self, name: str, length: int) -> Dims:
        return (length, 2) if length else (2,)


class Joints(_Scanning):
    """A scan along the last batch axis, with options `parents` and `prismatic`. The formula is supplied the latter."""

    supplied = 1

    def lead(self, name: str) -> Pattern:
        return ("J",)

    def place(self, splits: Sequence[Split]) -> Placement:
        _same_last_axis(splits, "joints")
        return super().place(splits)

    def complete(self, mapped: Computation, splits: Sequence[Split], options: Mapping[str, object]) -> Computation:
        joints, label = splits[0].batch[-1], mapped.rank - 1
        flags = _one_for_each(options, "prismatic", joints) or ()
        for j, flag in enumerate(flags):
            require(flag in (False, True), f"prismatic[{j}] is {flag!r}, but it takes True or False")
        slides = Supplied(label, tuple(float(bool(flag)) for flag in flags)) if flags else Supplied(None, (0.0,))
        return running(dataclasses.replace(mapped, supplied=(slides,)), self._combine, label, _parents(options, joints))

    def usual_batch(self, name: str, length: int) -> Dims:
        return (length, 2) if length and name == "q" else (2,)
