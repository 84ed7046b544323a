"""A checked call, as a front end receives it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._batch.computation import Computation
from .._core.dtypes import FLOATS, INTEGERS
from .._core.records import Dims
from .._native.plans import Example

Pack = Callable[[tuple[object, ...]], object]


class Argument(NamedTuple):
    """An array, or a number. A weak one, such as a list, leaves the call's dtype to the others.

    `value` is of the front end's own type. If it `is_converted`, the native entry reads it but not the original.
    """

    name: str
    value: Any
    kind: str  # of front end
    shape: Dims
    dtype: str
    is_weak: bool = False
    is_converted: bool = False
    is_large: bool = False  # it is weak, and holds a number that float32 would spoil


class Request(NamedTuple):
    name: str
    computation: Computation
    arguments: Sequence[Argument]  # its inputs
    dtype: str | None  # None when no argument has a float dtype
    out: Any
    pack: Pack | None
    example: Example | None  # if the native entry should learn this call
    is_private: bool = False  # its results go to another of our kernels, and not to the user

    @property
    def sizes(self) -> list[int]:
        return self.computation.sizes([argument.shape for argument in self.arguments])

    def returned(self, results: Sequence[object]) -> object:
        return packed(self.pack, results)

    def check_out(self, shape: Dims, dtype: str, overlaps_itself: bool) -> None:
        """The rules on `out` that hold for every kind of array."""
        (wanted,), (result,) = self.computation.result_shapes(self.sizes), self.computation.results
        is_fixed = result.dtype in ("bool", *INTEGERS)
        if not (dtype == result.dtype if is_fixed else dtype in FLOATS):
            takes = result.dtype if is_fixed else "a float dtype"
            raise TypeError(f"{self.name}: out has dtype {dtype}, but it takes {takes}")
        if shape != wanted:
            raise ValueError(f"{self.name}: out has shape {shape}, but it takes the result's, {wanted}")
        if overlaps_itself:
            raise ValueError(f"{self.name}: out is broadcast or overlaps itself, but it takes one place per element")

    def wrong_out(self, takes: str) -> TypeError:
        return TypeError(f"{self.name}: out is a {type(self.out).__name__}, but these arguments take {takes}")


def packed(pack: Pack | None, results: Sequence[object]) -> object:
    return pack(tuple(results)) if pack else results[0] if len(results) == 1 else tuple(results)
