"""A function's results, added up inside its kernel."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._batch.computation import Labels, Result
from .._batch.lookups import Lookup
from .._core.arrays import ArrayLike
from .._core.records import Record
from .._dispatch.batch_rules import batch_axes
from .._dispatch.call import Binding, Call, Pack
from .._dispatch.errors import integer
from .._dispatch.function import Function, Links, Variant
from .._dispatch.public import Public
from .._dispatch.signature import Parameter, require
from .._graph.arrays import Symbolic, cast, is_boolean
from .._graph.opcodes import Type
from .._graph.session import Untraceable, current
from .derived import Derived, as_axes, derivation, per_record, with_more
from .jacobian import Differentiated

_GROUPS = Parameter("_groups", Record(()), is_index=True, title="groups"), Parameter("_num_groups", None)


class Reduction(Function):
    """A function whose `formula` takes the parameters of its `origin`, then `more`, then any supplied values."""

    def __init__(
        self, name: str, function: Function, formula: Callable[..., object], more: Sequence[Parameter]
    ) -> None:
        super().__init__(name, formula, function.rule, [*function.parameters, *more], [None], function.warm)
        self.origin = function

    def own_arguments(self, args: Sequence[object]) -> list[object]:
        return [*args[: len(self.origin.parameters)], *args[len(self.parameters) :]]

    def read(self, args: Sequence[object]) -> Call:
        call = super().read(args)
        if any(x.kind == "traced" or (x.kind == "torch" and current.session) for x in call.arrays.values()):
            raise Untraceable(f"{self.name}: it cannot be used inside a fused function; apply it to the whole of that")
        return call


class _Summed(Reduction):
    def __init__(self, function: Function, axes: tuple[int, ...] | None, by_group: bool) -> None:
        def formula(*args: object) -> tuple[Symbolic, ...]:
            returned = function.formula(*self.own_arguments(args))
            results = returned if isinstance(returned, tuple) else (returned,)
            return tuple(cast(x, Type.INT64) if is_boolean(x) else x for x in results)

        super().__init__(f"summed({function.name})", function, formula, _GROUPS * by_group)
        self._axes, self._by_group = axes, by_group

    def pack(self, variant: Variant) -> Pack | None:
        return self.origin.pack(variant[: len(self.origin.parameters)])

    def links(self, variant: Variant) -> Links:
        return self.origin.links(variant[: len(self.origin.parameters)])

    def _kept(self, batch: tuple[int, ...]) -> Labels:
        summed = batch_axes(self._axes, batch)
        return tuple(label for label in range(len(batch)) if label not in summed)

    def bind(self, call: Call) -> Binding:
        binding, at = self.line_up(call), len(self.origin.parameters)
        begun, batch, outputs = binding.computation, binding.batch, binding.computation.routine.outputs
        if not self._by_group:
            return self.assemble(call, binding, [Result.of(self._kept(batch), x, "working") for x in outputs])
        groups, count, label = call.arrays[at], call.objects[at + 1], len(batch) + len(begun.lookups)
        require(len(batch) == 1, f"the batch is {batch}, but with groups it takes one axis")
        require(groups.shape == batch, f"groups has shape {groups.shape}, but it takes one id for each record, {batch}")
        assert isinstance(count, int)
        lookups = (*begun.lookups, Lookup(len(begun.inputs), -1, False, "groups", count))
        grouped = dataclasses.replace(begun, inputs=(*begun.inputs, (0,)), lookups=lookups)
        binding = binding._replace(computation=grouped, sources=(*binding.sources, at), lengths={at + 1: label})
        return self.assemble(call, binding, [Result.of((label,), x, "working") for x in outputs], [len(lookups) - 1])


@derivation
def _summed(f: Public, axes: tuple[int, ...] | None, by_group: bool) -> Derived:
    function = _Summed(per_record("summed", f, Differentiated), axes, by_group)
    return Derived(function, f, functools.partial(summed, batch_axis=axes), has_out="out" in f._signature.parameters)


def summed(
    f: Callable[..., object],
    *,
    batch_axis: int | Sequence[int] | None = None,
    groups: ArrayLike[object] | None = None,
    num_groups: int | None = None,
) -> Callable[..., Any]:
    """The function with `f`'s arguments whose results are added up inside the kernel, with no temporary.

    Boolean results are counted, as int64. An empty sum is 0, NaN propagates, and sums of half types are float32.

    Args:
        f: A fused or built-in per-record function, or its `jacobian`.
        batch_axis: Which batch axes of `f`'s result to add along, with -1 the last of them. The default is all.
        groups: In place of `batch_axis`, an integer for each record of a one-axis batch: the row to add it to, or -1.
        num_groups: How many rows there are.

    Examples:
        >>> smallmat.summed(smallmat.dot)(np.ones((10, 3)), [1, 2, 3]).item()
        60.0
        >>> smallmat.summed(smallmat.norm, groups=[1, 0, 1, -1], num_groups=2)([[3, 4], [1, 0], [0, 2], [7, 7]])
        array([1., 7.])
    """
    if groups is None and num_groups is None:
        return _summed(f, as_axes("summed", batch_axis), False)
    if groups is None or num_groups is None or batch_axis is not None:
        raise TypeError("summed: it takes either batch_axis, or both groups and num_groups")
    count = integer("summed", "num_groups", num_groups)
    if count < 0:
        raise ValueError(f"summed: num_groups is {count}, but it takes 0 or more")
    return with_more(_summed(f, None, True), _groups=groups, _num_groups=count)
