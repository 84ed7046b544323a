"""A checked call, as the back ends receive it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._graph.ops import Computation
from .arguments import Argument

Dims = tuple[int, ...]


class Constant(NamedTuple):
    """A vector that the call itself supplies: `values`, or else 0, 1, ... up to `length`."""

    length: int
    values: tuple[float, ...] | None = None

    def array(self) -> np.ndarray:
        return np.arange(self.length, dtype=np.float64) if self.values is None else np.array(self.values, np.float64)


class Binding(NamedTuple):
    """For each input of the computation: the argument's position, and the index after which NumPy's rule applies."""

    computation: Computation
    sources: tuple[int | Constant, ...]
    indices: tuple[tuple[Any, ...] | None, ...]
    batch: Dims

    def operands(self, convert: Callable[[int], Any], make: Callable[[Constant], Any]) -> list[Any]:
        values = [make(source) if isinstance(source, Constant) else convert(source) for source in self.sources]
        return [value if index is None else value[index] for value, index in zip(values, self.indices)]


class Request(NamedTuple):
    name: str
    binding: Binding
    args: tuple[Any, ...]  # as the entry got them, `out` last
    arguments: dict[int, Argument]  # the arrays among them, by position
    names: Sequence[str]
    dtype: str | None  # None when no argument has a float dtype
    plans: list[Any] | None  # where to teach the native entry this call, if it should learn it

    @property
    def out(self) -> Any:
        return self.args[-1]

    def check_out(self, shape: Dims, dtype: str, overlaps_itself: bool) -> None:
        """The rules on `out` that hold for every kind of array."""
        (output,) = self.binding.computation.outputs
        wanted = (*self.binding.batch, *output.shape)
        if not (dtype == "bool" if output.boolean else dtype in ("float64", "float32", "float16", "bfloat16")):
            takes = "bool" if output.boolean else "a float dtype"
            raise TypeError(f"{self.name}: out has dtype {dtype}, but it takes {takes}")
        if shape != wanted:
            raise ValueError(f"{self.name}: out has shape {shape}, but it takes the result's, {wanted}")
        if overlaps_itself:
            raise ValueError(f"{self.name}: out is broadcast or overlaps itself, but it takes one place per element")

    def wrong_out(self, takes: str) -> TypeError:
        return TypeError(f"{self.name}: out is a {type(self.out).__name__}, but these arguments take {takes}")


def pack(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
