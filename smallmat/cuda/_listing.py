"""The kernels of a call as text, planned on memory that does not exist."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .._batch.describing import describe
from .._core.records import Dims
from .._core.views import View, contiguous_view
from ._launches import launches, travels_with_launch
from ._source import Source


class _NoMemory:
    def new(self, shape: Dims, dtype: str, *, zeroed: bool = False) -> View:
        return contiguous_view(shape, dtype)

    def constant(self, values: tuple[float, ...], dtype: str) -> View:
        return contiguous_view((len(values),), dtype)


def listing(f: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> str:
    call = describe(f, args, kwargs)
    inputs = [
        np.zeros(view.shape)
        if k in call.constants and travels_with_launch(call.computation, k, view.shape, view.dtype)
        else view
        for k, view in enumerate(call.inputs)
    ]
    planned = launches(call.computation, call.real, inputs, call.results, call.sizes, _NoMemory())
    return "\n\n".join(Source(launch.spec).text for launch in planned)
