"""Host data reaches the device in the arguments of kernels, since a copy would wait and could not be captured."""

from __future__ import annotations

import functools
import math

import numpy as np

from .._batch.computation import Computation, Result
from .._core.records import Dims
from .._core.views import contiguous_view
from .._graph.opcodes import Type
from .._graph.routines import trace
from ._launch import Division, Job, Launch, launch_of
from ._spec import Style

MOST_BYTES = 8192  # For a larger batch, the launches would cost the host much more than a copy.
_FEW_WORDS, _MOST_WORDS = 8, 128


def dtype_as_arguments(computation: Computation, k: int, shape: Dims, dtype: str) -> str | None:
    """The dtype in which a host input goes to the computation's own kernel, if it is one record that can."""
    record = computation.records[k]
    is_exact = "int" in dtype and (not record or computation.routine.types[k] is Type.INT64)
    if math.prod(shape) != math.prod(record) or math.prod(record) > _MOST_WORDS or (is_exact and dtype == "uint64"):
        return None
    return "int64" if is_exact else "float64"


def as_words(array: np.ndarray) -> np.ndarray:
    """Its bytes as int64, padded, with a row for each launch that `writing` makes."""
    width = _FEW_WORDS if array.nbytes <= 8 * _FEW_WORDS else _MOST_WORDS
    return np.frombuffer(array.tobytes() + bytes(-array.nbytes % (8 * width)), np.int64).reshape(-1, width)


@functools.cache
def _writing(count: int) -> Launch:
    copying = Computation(trace("write", lambda x: x, [(count,)], [Type.INT64]), 0, ((),), (Result(()),))
    operands = np.zeros(count, np.int64), contiguous_view((count,), "int64")
    launch = launch_of(copying, "float32", operands, (), Division())
    return launch._replace(spec=launch.spec._replace(style=Style("scalar", "scalar")))


def writing(words: np.ndarray, address: int) -> Job:
    """The job that writes these words to the device's memory."""
    target = contiguous_view(words.shape, "int64")._replace(address=address)
    return Job([_writing(len(words))._replace(operands=(words, target))])
