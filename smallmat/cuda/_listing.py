"""The kernels of a call as text, planned on memory that does not exist."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .._batch.describing import describe
from .._core.views import View, contiguous_view
from ._hosted import dtype_as_arguments
from ._plan import Plan
from ._source import source_of


def _table(values: tuple[float, ...], dtype: str) -> View:
    return contiguous_view((len(values),), dtype)


def listing(f: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> str:
    call = describe(f, args, kwargs)
    inputs = [
        np.zeros(view.shape, dtype)
        if k in call.constants and (dtype := dtype_as_arguments(call.computation, k, view.shape, view.dtype))
        else view
        for k, view in enumerate(call.inputs)
    ]
    plan = Plan(call.computation, call.real, inputs, call.results, call.sizes, _table)
    return "\n\n".join(source_of(job.specs).text for job in plan.jobs)
