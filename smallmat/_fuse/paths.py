"""The way to an object that a function names, such as `config.cameras[0].K`. It can be walked again later."""

from __future__ import annotations

import functools
import gc
import inspect
import numbers
import sys
import types
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from .._core.live import Live
from .._dispatch.frontends import is_instance

ABSENT = object()
MOST_ITEMS = 4096  # The items of a longer list or dictionary are not looked at.
TABLES = ("_parameters", "_buffers", "_modules")  # A torch module keeps those of its attributes in these dictionaries.


def is_module(value: object) -> bool:
    return is_instance(value, "torch.nn", "Module")


def is_tensor(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def is_value(value: object) -> bool:
    """Whether it is plain data, which leads to no other object."""
    return value is None or isinstance(value, numbers.Number | str | np.ndarray | np.generic) or is_tensor(value)


def every_module() -> list[object]:
    """All torch modules of this process. Nothing else leads from a tensor to its module."""
    kind = sys.modules["torch.nn"].Module
    return [x for x in gc.get_objects() if issubclass(type(x), kind)]


class Step(NamedTuple):
    """The step from an object to one of its attributes or items."""

    key: Hashable
    is_attribute: bool

    def holder(self, owner: object) -> dict[Hashable, object] | None:
        """The dictionary in which the value lies, if there is one."""
        if not self.is_attribute:
            return owner if isinstance(owner, dict) and type(owner).__getitem__ is dict.__getitem__ else None
        own = {} if isinstance(owner, type) else getattr(owner, "__dict__", {})
        tables = [own.get(name, {}) for name in TABLES] if is_module(owner) else []
        return next((table for table in (own, *tables) if isinstance(table, dict) and self.key in table), None)

    def follow(self, owner: object) -> object:
        """The value, without running any of the user's own code, or else `ABSENT`."""
        if (holder := self.holder(owner)) is not None:
            return holder.get(self.key, ABSENT)
        try:
            if not self.is_attribute:
                return owner[self.key] if isinstance(owner, list | tuple | dict) else ABSENT  # type: ignore[call-overload]
            member = inspect.getattr_static(owner, str(self.key), ABSENT)
            if isinstance(member, property | functools.cached_property) and not isinstance(owner, type):
                return types.MethodType(member.fget if isinstance(member, property) else member.func, owner)  # type: ignore[arg-type]
            is_lazy = member is ABSENT and not (isinstance(owner, dict) or owner is np)
            return ABSENT if is_lazy else getattr(owner, str(self.key))
        except (AttributeError, LookupError, TypeError, ValueError):
            return ABSENT


class Path(NamedTuple):
    """How a value is reached from an object that never changes, such as a module's variables or a closure's cell.

    A second name for a tensor that is read at each call is `tied` to the place where it is read.
    """

    name: str
    root: object
    steps: tuple[Step, ...] = ()
    tied: Live | None = None

    def then(self, step: Step) -> Path:
        name = f"{self.name}.{step.key}" if step.is_attribute else f"{self.name}[{step.key!r}]"
        return Path(name, self.root, (*self.steps, step))

    @property
    def key(self) -> Hashable:
        return id(self.root), self.steps

    @property
    def parent(self) -> Path:
        """The path to the object whose attribute this is."""
        return self._replace(name=self.name.rpartition(".")[0], steps=self.steps[:-1])

    @property
    def value(self) -> object:
        return self.objects()[-1]

    @property
    def place(self) -> Live | None:
        """The entry of a dictionary in which the value lies, if there is one."""
        holder = self.steps[-1].holder(self.parent.value) if self.steps else None
        return None if holder is None else Live(holder, self.steps[-1].key)

    def objects(self) -> list[object]:
        """The root, and what each step leads to."""
        found = [self.root]
        for step in self.steps:
            found.append(step.follow(found[-1]))
        return found
