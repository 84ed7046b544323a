"""Dispatchers for scans: along any batch axis, or along the joints of a tree."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._graph.ops import Chain, Computation, Scan
from .arguments import Argument
from .broadcasting import broadcast
from .function import Function, Variant
from .request import Binding, Constant
from .signature import require


class ScanFunction(Function):
    """`formula` gives each step's own transform, and `combine` chains them."""

    def __init__(self, name: str, formula: Callable[..., Any], combine: Callable[[Any, Any], Any]) -> None:
        super().__init__(name, formula)
        self.chain: Callable[[Variant], Chain] = functools.cache(lambda variant: Chain(self.op(variant), combine))

    def computations(self) -> Iterator[Computation]:
        return (Scan(self.chain(variant), -1, None) for variant in self.variants())


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


class AxisScan(ScanFunction):
    """Takes one array and an axis of it."""

    def bind(self, args: Sequence[Any], arguments: dict[int, Argument]) -> Binding:
        (part,), variant = self.split(args, arguments)
        axis, ndim = args[1], len(part.shape)
        require(
            _is_integer(axis) and -ndim <= axis < ndim and axis % ndim < len(part.batch),
            f"axis is {axis!r}, but it takes a batch axis of {part.name}, which has shape {part.shape}",
        )
        return Binding(Scan(self.chain(variant), int(axis) % ndim - len(part.batch), None), (0,), (None,), part.batch)


class TreeScan(ScanFunction):
    """Takes arrays whose last batch axis is the joints, then each joint's parent and flag as tuples."""

    def bind(self, args: Sequence[Any], arguments: dict[int, Argument]) -> Binding:
        splits, variant = self.split(args, arguments)
        joints = splits[0].batch[-1]
        for part in splits:
            require(
                part.batch[-1] == joints,
                f"{part.name} has shape {part.shape}, but it takes {joints} joints, as {splits[0].name} has",
            )
        parents, flags = options = args[len(splits) : -1]
        for name, option in zip(self.names[len(splits) :], options):
            is_valid = option is None or (isinstance(option, tuple) and len(option) == joints)
            require(is_valid, f"{name} is {option!r}, but it takes one entry for each of the {joints} joints")
        for j, parent in enumerate(parents or ()):
            require(
                _is_integer(parent) and -1 <= parent < j,
                f"parents[{j}] is {parent!r}, but it takes an integer from -1 (the base) to {j - 1}",
            )
        for j, flag in enumerate(flags or ()):
            require(flag in (False, True), f"{self.names[-1]}[{j}] is {flag!r}, but it takes True or False")
        scan = Scan(self.chain(variant), -1, None if parents is None else tuple(map(int, parents)))
        values = tuple(map(float, flags or (0,)))
        sources: tuple[int | Constant, ...] = (*arguments, Constant(len(values), values))
        return Binding(scan, sources, (None,) * len(sources), broadcast(splits))
