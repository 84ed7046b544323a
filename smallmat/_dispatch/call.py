"""A call on the Python path, from its arguments to the front end that runs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._batch.computation import Computation, Labels
from .._core.dtypes import FLOATS, INTEGERS
from .._core.records import Dims
from .._core.take import Take
from .._native.table import Table
from .shapes import Split

Variant = tuple[Any, ...]  # per parameter: a record shape, an option's value, or None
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


class Binding(NamedTuple):
    """All that a call's shapes and options decide. It is kept, so that it is worked out once for them."""

    computation: Computation
    sources: tuple[int, ...]  # the object that each input of the computation is
    variant: Variant = ()
    batch: Dims = ()

    # These have an entry for each array argument. Its labels are those that it has after any `take`.
    splits: Sequence[Split] = ()
    starts: Sequence[int] = ()  # the axis of the batch at which its own axes start
    spans: Sequence[Labels] = ()

    pack: Pack | None = None  # what turns the results into the return value, unless that is just them
    lengths: Mapping[int, int] = {}  # objects that give a label's length, and that label
    never: Mapping[int, int] = {}  # for some labels, a length at which the call would be refused


class Call:
    """`objects` has the arguments with `out` last, and then the indices and the options of each `take`.

    That is also how the native entry lays them out. `takes` maps each argument that was one to where its indices are.
    """

    # The dispatcher adds these when it has checked the call.
    binding: Binding
    computation: Computation  # the binding's, in the call's precision
    arguments: Sequence[Argument]  # its inputs
    kind: str  # of the front end that is to run it
    dtype: str | None  # None when no argument has a float dtype
    pack: Pack | None
    table: Table | None = None  # where to leave a plan, if the native entry should learn this call
    is_private = False  # its results go to another of our kernels, and not to the user

    def __init__(self, name: str, args: Sequence[object]) -> None:
        self.name, self.objects, self.out_at, self.is_converted = name, list(args), len(args) - 1, False
        self.out: Any = args[-1]
        self.arrays: dict[int, Argument] = {}  # those of the objects that are arrays, as they were read
        self.takes: dict[int, int] = {}

    def converted(self) -> list[object]:
        """The arguments again, in forms that the native entry reads."""
        objects = list(self.objects)
        for k, argument in self.arrays.items():
            objects[k] = argument.value if argument.is_converted else objects[k]
        for k, at in self.takes.items():
            objects[k] = Take(objects[k], objects[at], objects[at + 1])  # type: ignore[arg-type]
        return objects[: self.out_at + 1]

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
