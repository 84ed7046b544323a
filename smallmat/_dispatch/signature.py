"""Reading a formula's annotations as parameters."""

from __future__ import annotations

import types
import typing
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from .._batch.computation import Labels
from .._core.records import Dims, Record
from .._graph.routines import Routine
from .call import Argument
from .errors import ArgumentError


class Source(Protocol):
    """A user's own code, which is traced for each kind of array, and whose constants must not change."""

    keeps_dtypes: bool  # whether each argument keeps its own dtype inside, where a call has several

    def verify(self) -> None: ...

    def admit(self, arguments: Sequence[tuple[Argument, Record]]) -> None: ...

    def admit_sharing(self, routine: Routine, spans: Sequence[Labels], batch: Dims) -> None: ...

    def guards(self) -> bytes: ...

    def note_inlining(self) -> None: ...


def option_key(value: object) -> Hashable:
    """Equal only for values of the same types, since 1, 1.0 and True may each be traced differently."""
    if isinstance(value, tuple):
        return type(value), tuple(map(option_key, value))
    is_told_by_text = isinstance(value, float) or value != value  # -0.0 equals 0.0, and NaN does not equal itself.
    return type(value), repr(value) if is_told_by_text else value


class Parameter(NamedTuple):
    """An array argument, which has a `record`, or else an option with `choices`, if they can be listed."""

    name: str
    record: Record | None
    optional: bool = False
    choices: tuple[object, ...] | None = None
    absent: object = None  # what stands for an optional array that was not given
    is_index: bool = False  # integers that the formula does not see
    title: str = ""  # what errors call it, if not its name
    source: Source | None = None  # for a parameter of a fused function, whose options may have any value

    @property
    def is_free(self) -> bool:
        """Whether it is an option of a fused function, whose values cannot be listed."""
        return self.record is None and self.source is not None

    @property
    def variants(self) -> tuple[object, ...]:
        """Every record shape or option value that makes a different formula."""
        if self.record is None:
            return self.choices or (None,)
        return (*self.record.shapes, *([None] if self.optional else []))


def record_of(annotation: Any) -> Record | None:
    candidates = (annotation, *getattr(annotation, "__metadata__", ()))
    return next((candidate for candidate in candidates if isinstance(candidate, Record)), None)


def parameter_of(name: str, annotation: Any) -> Parameter:
    members = (annotation,)
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        members = typing.get_args(annotation)
    optional = type(None) in members
    if members[0] is bool:
        return Parameter(name, None, choices=(False, True))
    if typing.get_origin(members[0]) is Literal:
        return Parameter(name, None, choices=typing.get_args(members[0]) + (None,) * optional)
    return Parameter(name, record_of(members[0]), optional)


def parameters_of(formula: Callable[..., object]) -> list[Parameter]:
    return [parameter_of(*item) for item in formula.__annotations__.items() if item[0] not in ("return", "supplied")]


def result_annotations(annotation: Any) -> tuple[Any, ...]:
    return typing.get_args(annotation) if typing.get_origin(annotation) is tuple else (annotation,)


def require(holds: bool, message: str) -> None:
    """For formulas whose arguments must agree with each other."""
    if not holds:
        raise ArgumentError(message)
