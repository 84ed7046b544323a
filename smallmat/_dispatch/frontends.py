"""What a front end is. It knows one kind of array: how to read one, and how to run a call on them.

No framework is imported to recognise its arrays, and no front end before one of them is met.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Protocol, cast

import numpy as np

from .._core.locking import importing
from .._core.views import View
from .call import Argument, Call

loaders: list[Callable[[str], ModuleType]] = []
"""The front ends build on this package, so their table adds the one function that imports them."""
_TYPES = {
    ("torch", "Tensor"): "torch",
    ("dask.array", "Array"): "dask",
    ("jax", "Array"): "jax",
    ("jax.core", "Tracer"): "jax",
}


class Frontend(Protocol):
    def read(self, name: str, value: object) -> Argument:
        """Check one of its arrays."""

    def default_dtype(self) -> str:
        """That of a call with no float array."""

    def peek(self, value: object) -> np.ndarray | None:
        """An array's values as float64, for the debugging mode, if it has any yet."""

    def view(self, value: object) -> View:
        """An array's memory, for those that have it at hand."""

    def run(self, call: Call) -> object:
        """Compute a call in which some argument is of its kind, and the rest are NumPy's or numbers."""


@functools.cache
def frontend(kind: str) -> Frontend:
    with importing():
        return cast(Frontend, loaders[0](kind))


def is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def kind_of(value: object) -> str | None:
    """The front end whose own type this is, if any."""
    for (module, name), kind in _TYPES.items():
        if is_instance(value, module, name):
            return kind
    return None
