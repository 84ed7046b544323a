"""What a call of a public function would ask of a back end, for the back ends' `source`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._core.views import View
from .computation import Computation


class Described(NamedTuple):
    """Only the layouts of these views mean anything. `constants` are the inputs that are not of the call's own kind."""

    computation: Computation
    real: str
    inputs: list[View]
    results: list[View]
    constants: Sequence[int]

    @property
    def sizes(self) -> list[int]:
        return self.computation.sizes([view.shape for view in self.inputs])


def describe(f: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> Described:
    if isinstance(f, functools.partial):
        return describe(f.func, [*f.args, *args], {**f.keywords, **kwargs})
    method = getattr(f, "_describe", None)
    if method is None:
        raise TypeError(f"source: f is {f!r}, but it takes a built-in or fused function that is one kernel")
    described: Described = method(args, kwargs)
    return described
