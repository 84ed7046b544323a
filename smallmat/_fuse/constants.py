"""Noticing that a constant of a fused function has changed since it was traced."""

from __future__ import annotations

import ctypes
import functools
import types
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, cast

import numpy as np

from .._core.dtypes import CODES, name_of
from .._native.guards import GuardList, Guards
from .captured import Path, Step, is_module, is_tensor, is_value

if TYPE_CHECKING:
    from torch import Tensor


def _is_on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu and type(tensor).__name__ in ("Tensor", "Parameter") and str(tensor.layout) == "torch.strided"


def _stamp(tensor: Tensor) -> object:
    """This changes when a tensor is written to, and is found without waiting for its device."""
    from .._frontends.torch import private

    return id(tensor), None if tensor.is_inference() else private.version_of(tensor)


def _tensor_values(tensor: Tensor) -> object:
    """Read from memory, since any of torch's operators might be running under a compiler's fake mode."""
    from .._frontends.torch.state import view_of

    if not _is_on_host(tensor):
        return _stamp(tensor)
    view = view_of(tensor)
    if 0 in view.shape or not tensor.untyped_storage().nbytes():
        return view.shape
    low, high = view.extent
    memory, size = ctypes.string_at(low, high - low), tensor.element_size()
    return view.shape, view.dtype, np.ndarray(view.shape, f"V{size}", memory, 0, view.strides).tobytes()


def fingerprint(value: object) -> object:
    """Equal for equal values. Whatever is no number, string or array counts as the same."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, value.tobytes()
    if isinstance(value, list | tuple):
        return [None if is_tensor(item) or isinstance(item, np.ndarray) else fingerprint(item) for item in value]
    if is_tensor(value):
        return _tensor_values(cast("Tensor", value))
    if is_module(value):
        return id(value)
    return (value if value == value else "nan") if is_value(value) else ...


def _is_still(step: Step, owner: object, value: object) -> bool:
    return step.follow(owner) is value


def _guard_step(guards: GuardList, step: Step, owner: object, value: object) -> None:
    if (holder := step.holder(owner)) is not None:
        guards.item(holder, step.key)
    elif isinstance(owner, types.CellType):
        guards.cell(owner, value)
    elif type(owner) is list:
        guards.list(owner)
    elif not isinstance(owner, tuple):
        guards.asking(functools.partial(_is_still, step, owner, value))


def _guard_value(guards: GuardList, value: object) -> None:
    if isinstance(value, np.ndarray) and name_of(value.dtype) in CODES:
        guards.array(value)
    elif type(value) is list:
        guards.list(value)
    elif is_tensor(value) or isinstance(value, np.ndarray | list):
        if is_tensor(value) and _is_on_host(tensor := cast("Tensor", value)):
            from .._frontends.torch.state import view_of

            if guards.tensor(tensor, tensor.untyped_storage(), view_of(tensor)):
                return
        expected = fingerprint(value)
        guards.asking(lambda: fingerprint(value) == expected)
    for item in value if isinstance(value, list | tuple) else ():
        if isinstance(item, list | tuple):
            _guard_value(guards, item)


class Constants:
    """Each constant that a function names, with the value that its traces were made with."""

    def __init__(self) -> None:
        self.paths: dict[Hashable, Path] = {}
        self._expected: dict[Hashable, object] = {}

    def remember(self, more: Mapping[Hashable, Path]) -> None:
        """After a trace, which may itself have changed some, as by filling a cache."""
        paths = {**self.paths, **more}
        self._expected = {key: fingerprint(path.objects()[-1]) for key, path in paths.items()}
        self.paths = paths

    def changed(self) -> str | None:
        """The name of one that has."""
        expected = self._expected
        return next((x.name for key, x in self.paths.items() if fingerprint(x.objects()[-1]) != expected[key]), None)

    def text(self) -> str:
        return repr(list(self._expected.values()))

    def guards(self) -> Guards:
        """For the objects that the names have now, which may be new ones with the same values."""
        objects = [path.objects() for path in self.paths.values()]
        guards, done = GuardList(), set[tuple[int, Step]]()
        for path, found in zip(self.paths.values(), objects):
            for step, owner, value in zip(path.steps, found, found[1:]):
                if (id(owner), step) not in done:
                    done.add((id(owner), step))
                    _guard_step(guards, step, owner, value)
            _guard_value(guards, found[-1])
        return guards.finished()
