"""What a user's function returns: arrays in any nesting of tuples, lists and dictionaries, where some may be None."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._graph.routines import Routine


@dataclasses.dataclass(frozen=True)
class Nesting:
    """Where the arrays go. `kind` is the type of a container, or else "array" or None."""

    kind: type | str | None
    items: tuple[Nesting, ...] = ()
    keys: tuple[str, ...] = ()

    def __call__(self, results: Sequence[object], /) -> object:
        return self._filled(iter(results))

    def _filled(self, results: Iterator[object]) -> object:
        if not isinstance(self.kind, type):
            return self.kind and next(results)
        items = [item._filled(results) for item in self.items]
        return self.kind(**dict(zip(self.keys, items))) if self.keys else self.kind(items)

    @property
    def is_plain(self) -> bool:
        """Whether it is how any function returns its results: one array, or a tuple of several."""
        return self == ARRAY or (self == flat(len(self.items)) and len(self.items) > 1)

    def as_data(self) -> tuple[object, ...]:
        return self.kind, [item.as_data() for item in self.items], self.keys

    @classmethod
    def from_data(cls, kind: type | str | None, items: Sequence[tuple], keys: tuple[str, ...]) -> Nesting:
        return cls(kind, tuple(cls.from_data(*item) for item in items), keys)


ARRAY = Nesting("array")


def flat(count: int) -> Nesting:
    return Nesting(tuple, (ARRAY,) * count)


def unnested(value: object, arrays: list[object]) -> Nesting:
    """Adds the arrays in `value` to `arrays`."""
    if value is None:
        return Nesting(None)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        named = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, dict) or hasattr(value, "_asdict"):
        named = value if isinstance(value, dict) else value._asdict()
    elif isinstance(value, list | tuple):
        return Nesting(value.__class__, tuple(unnested(item, arrays) for item in value))
    else:
        arrays.append(value)
        return ARRAY
    if not all(isinstance(key, str) for key in named):
        raise TypeError("it returns a dictionary whose keys are not all strings")
    return Nesting(value.__class__, tuple(unnested(item, arrays) for item in named.values()), tuple(named))


class Trace(NamedTuple):
    """A function's arithmetic for one kind of array and one value of each option.

    `dtypes` has the dtype of each result where the type of its nodes does not already say it.
    """

    routine: Routine
    nesting: Nesting
    dtypes: tuple[str | None, ...]
    library: str = "numpy"
    serves_every_dtype: bool = True
    links: tuple[tuple[int, ...], ...] = ()  # as in a `Computation`
