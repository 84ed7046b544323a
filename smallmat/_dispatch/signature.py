"""Reading a formula's annotations as parameters."""

from __future__ import annotations

import types
import typing
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from .._core.records import Record
from .errors import ArgumentError


class Parameter(NamedTuple):
    """An array argument, which has a `record`, or else an option with `choices`, if they can be listed."""

    name: str
    record: Record | None
    optional: bool = False
    choices: tuple[object, ...] | None = None
    absent: object = None  # what stands for an optional array that was not given
    is_index: bool = False  # integers that the formula does not see
    title: str = ""  # what errors call it, if not its name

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
