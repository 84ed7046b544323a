"""Calling a ready-made computation, such as a backward pass, with a native entry of its own."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

from .._batch.computation import Computation
from .._batch.keeping import KeptOnRoutine
from .._core.records import Record
from .call import Argument, Binding, Call
from .dispatcher import Dispatcher
from .public import Public
from .signature import Parameter, require


class _Fixed(Dispatcher):
    def __init__(self, computation: Computation, dtype: str) -> None:
        indices = {lookup.operand: lookup.name for lookup in computation.lookups}
        records = computation.records[: len(computation.inputs)]
        parameters = [Parameter(f"input{k}", Record(shape), is_index=k in indices) for k, shape in enumerate(records)]
        super().__init__(computation.name, parameters)
        self._computation, self._dtype = computation, dtype

    def dtype(self, computation: Computation, arguments: Sequence[Argument]) -> str:
        return self._dtype

    def in_precision(
        self, computation: Computation, arguments: Sequence[Argument], dtype: str, out: object
    ) -> Computation:
        return computation

    def bind(self, call: Call) -> Binding:
        """A saved tensor can be resized, and a traced graph replayed on anything, so even these shapes are checked."""
        computation, shapes = self._computation, [argument.shape for argument in call.arrays.values()]
        sizes = computation.sizes(shapes)
        sizes = [computation.fixed_sizes.get(label, size) for label, size in enumerate(sizes)]
        for k, (shape, labels, record) in enumerate(zip(shapes, computation.inputs, computation.records)):
            wanted = (*(1 if label is None else sizes[label] for label in labels), *record)
            require(shape == wanted, f"input {k} has shape {shape}, but it takes {wanted}")
        return Binding(computation, tuple(range(len(shapes))))


class _Computing(Public):
    def __init__(self, computation: Computation, dtype: str) -> None:
        self._dispatcher = _Fixed(computation, dtype)
        kind = inspect.Parameter.POSITIONAL_ONLY
        self._signature = inspect.Signature([inspect.Parameter(name, kind) for name in self._dispatcher.names])
        super().__init__(computation.key + dtype)


@KeptOnRoutine
def call_for(computation: Computation, dtype: str) -> Public:
    """A function of the computation's inputs."""
    return _Computing(computation, dtype)
