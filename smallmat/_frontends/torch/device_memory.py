"""Putting operands where a GPU's kernels can read them, and planning a call on them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import numpy as np
import torch

from ..._batch.computation import Computation
from ..._core.dtypes import name_of
from ..._core.locking import importing
from ..._core.views import View, distinct_part
from ..._graph.opcodes import Type
from ...cuda import _hosted as hosted
from ...cuda._schedule import Schedule
from . import state


@functools.cache
def launcher() -> ModuleType:
    with importing():
        from ...cuda import _launcher
    return _launcher


@functools.cache
def _constant(device: torch.device, values: tuple[float, ...], dtype: str) -> torch.Tensor:
    """Uploaded once and kept, since plans and captured graphs point to it."""
    # A new thread is outside inference mode, and outside the memory pool of any CUDA graph that is being warmed up.
    with ThreadPoolExecutor(1) as outside:
        return outside.submit(torch.tensor, values, dtype=getattr(torch, dtype), device=device).result()


def sent(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """A copy on the device. Only a large array is uploaded."""
    if not 0 < array.nbytes <= hosted.MOST_BYTES:
        return torch.from_numpy(np.array(array, order="C")).to(device)
    rows = hosted.as_words(array)
    memory = torch.empty(rows.size, dtype=torch.int64, device=device)
    start = state.view_of(memory).address
    for k, words in enumerate(rows):
        launcher().launch(hosted.writing(words, start + k * words.nbytes), device)
    return memory.view(getattr(torch, name_of(array.dtype)))[: array.size].view(array.shape)


def beside(values: object, tensor: torch.Tensor) -> object:
    """The values on the tensor's GPU, if our kernels can put them there now. Otherwise they are left to torch."""
    is_plain = tensor.is_cuda and state.route_for([tensor]) in (state.Route.AUTOGRAD, state.Route.DIRECT)
    return sent(np.asarray(values), tensor.device) if is_plain and state.has_kernels(tensor) else values


def readable(
    computation: Computation, k: int, value: torch.Tensor | np.ndarray, real: str, device: torch.device
) -> torch.Tensor | np.ndarray:
    """Input k as an aligned tensor, or as one host record that travels with the launch."""
    if isinstance(value, torch.Tensor):
        if value.data_ptr() % value.element_size() == 0:
            return value
        return value.contiguous().view(-1).view(torch.uint8).clone().view(value.dtype).view(value.shape)
    if dtype := hosted.dtype_as_arguments(computation, k, value.shape, name_of(value.dtype)):
        return np.array(value, dtype, order="C")
    is_rounded = computation.records[k] and computation.routine.types[k] is Type.REAL
    dtype = real if is_rounded or value.dtype.kind not in "iuf" else name_of(value.dtype)
    return sent(np.asarray(distinct_part(value), dtype), device).expand(value.shape)


def schedule_for(
    computation: Computation,
    real: str,
    inputs: Sequence[torch.Tensor | np.ndarray],
    results: Sequence[torch.Tensor],
    sizes: Sequence[int],
) -> Schedule:
    """The inputs are `readable`."""

    def constant(values: tuple[float, ...], dtype: str) -> View:
        return state.view_of(_constant(results[0].device, values, dtype))

    views = [state.view_of(x) if isinstance(x, torch.Tensor) else x for x in inputs]
    return Schedule(computation, real, views, list(map(state.view_of, results)), sizes, constant)


def temporaries(wanted: Sequence[tuple[int, bool]], like: torch.Tensor) -> list[torch.Tensor]:
    """They come from torch's allocator, which orders their reuse by stream."""
    return [(like.new_zeros if zeroed else like.new_empty)(size=(n,), dtype=torch.uint8) for n, zeroed in wanted]
