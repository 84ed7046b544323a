"""Merging a computation's labels into as few loops as its operands' layouts allow, ordered by stride."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from .._core.records import Dims
from .._core.views import CONTINUES, OTHER, Steps, View, length_class
from .computation import Computation, Labels

Loop: TypeAlias = tuple[int, ...]
"""Labels that run as one, from the innermost."""


@dataclasses.dataclass(unsafe_hash=True)
class Walk:
    """How one operand moves with the labels, as far as its steps tell."""

    labels: Labels
    record: Dims
    dtype: str
    steps: Steps

    def __post_init__(self) -> None:
        labels, record = self.labels, self.record
        self.axes: dict[int, int] = {}  # of the labels along which it moves, from the shortest stride
        self.follows: dict[int, int | None] = {}  # the label that each one continues
        self.elements: dict[int, int] = {}  # the strides of axes, where they are the same at every batch size
        reach: int | None = 1
        before = None
        for axis, step in self.steps:
            label = labels[axis] if axis < len(labels) else None
            stride = reach if step == CONTINUES else None if step == OTHER else step
            if stride is not None:
                self.elements[axis] = stride
            if step == 0:
                continue
            if label is not None:
                self.axes[label], self.follows[label] = axis, before if step == CONTINUES else None
            before, reach = label, None if stride is None or axis < len(labels) else stride * record[axis - len(labels)]

    def axis(self, loop: Loop) -> int | None:
        """The axis whose stride is this operand's along a loop, or None where it stays put."""
        return self.axes.get(loop[0]) if loop else None

    def step(self, loop: Loop) -> int | None:
        """That stride in elements, if it is known."""
        axis = self.axis(loop)
        return 0 if axis is None else self.elements.get(axis)

    @property
    def within(self) -> Dims | None:
        """The strides within a record in elements, if they are known."""
        found = [self.elements.get(axis) if n > 1 else 0 for axis, n in enumerate(self.record, len(self.labels))]
        return None if None in found else tuple(stride or 0 for stride in found)

    def is_denser(self, a: int, b: int) -> bool:
        """Whether it moves along both labels, and by less along the first."""
        order = list(self.axes)
        return a in self.axes and b in self.axes and order.index(a) < order.index(b)


class LayoutKey(NamedTuple):
    """All that planning may know of a call. No two calls that differ in this share a plan, and all others do."""

    computation: Computation
    real: str
    walks: tuple[Walk, ...]  # of each operand
    lengths: Dims  # the class of each label's length


def layout_key(computation: Computation, real: str, views: Sequence[View], sizes: Sequence[int]) -> LayoutKey:
    own = zip(computation.operands, computation.records, views)
    walks = tuple(Walk(labels, record, view.dtype, view.steps) for labels, record, view in own)
    return LayoutKey(computation, real, walks, tuple(map(length_class, sizes)))


def merged(walks: Sequence[Walk], lengths: Dims, labels: Iterable[int]) -> list[Loop]:
    """The loops over those labels that are longer than 1, from the one along which most data is densest."""

    def votes(a: int, b: int) -> int:
        return sum(math.prod(walk.record) for walk in walks if walk.is_denser(a, b))

    def continues(outer: int, inner: int) -> bool:
        return all(w.follows[outer] == inner if outer in w.axes else inner not in w.axes for w in walks)

    order: list[int] = []
    for label in sorted((label for label in labels if lengths[label] > 1), reverse=True):
        order.insert(next((k for k, x in enumerate(order) if votes(label, x) > votes(x, label)), len(order)), label)
    loops: list[Loop] = []
    for label in order:
        if loops and continues(label, loops[-1][-1]):
            loops[-1] += (label,)
        else:
            loops.append((label,))
    return loops


def length_of(loop: Iterable[int], sizes: Sequence[int]) -> int:
    """Given the classes of the labels' lengths, this is the least that it can be."""
    return math.prod([sizes[label] for label in loop])
