"""Kernels on the memory of plain tensors, with no autograd. Operands may also be NumPy arrays and numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..._core.levels import distinct_part
from ..._core.locking import lazy
from ..._dispatch import host
from ..._graph.ops import Computation
from .plain import working_dtype
from .state import with_real_memory

Dims = tuple[int, ...]


def allocate(computation: Computation, operands: Sequence[Any], batch: Dims, dtype: Any) -> list[Any]:
    beside = next(x for x in operands if isinstance(x, torch.Tensor))
    return [
        beside.new_empty((*batch, *shape), dtype=torch.bool if boolean else dtype) if like is None else
        operands[like].new_empty(operands[like].shape)
        for shape, boolean, like in computation.outputs
    ]  # fmt: skip


def compute(
    computation: Computation, operands: Sequence[Any], batch: Dims, dtype: str, out: Any
) -> tuple[list[Any], Any]:
    """The results, and the nest or launch if it used these very tensors and could be repeated."""
    what = f"{computation.name}: an argument"
    readable = [with_real_memory(what, x) if isinstance(x, torch.Tensor) else x for x in operands]
    if next(x for x in operands if isinstance(x, torch.Tensor)).is_cpu:
        results, repeatable = _on_host(computation, readable, batch, dtype, out)
    else:
        results = allocate(computation, operands, batch, getattr(torch, dtype)) if out is None else [out]
        repeatable = lazy("cuda._run").run(computation, dtype != "float64", readable, results, batch)
    return results, repeatable if all(a is b for a, b in zip(operands, readable)) else None


def _as_array(value: Any) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    tensor = value.detach()
    if tensor.dtype == torch.bfloat16:  # which NumPy lacks
        tensor = tensor[distinct_part(tensor.stride())].float().expand(tensor.shape)
    return np.from_dlpack(tensor)  # .numpy() would leave the caller's tensor unable to grow


class _Writeable:
    """A tensor's memory for NumPy, which takes DLPack arrays of older producers as read-only."""

    def __init__(self, tensor: Any) -> None:
        self.view = _as_array(tensor)
        self.__array_interface__ = {**self.view.__array_interface__, "data": (self.view.ctypes.data, False)}


def _on_host(
    computation: Computation, operands: Sequence[Any], batch: Dims, dtype: str, out: Any
) -> tuple[list[Any], Any]:
    """Results come from NumPy's allocator, which asks for huge pages where torch's does not."""
    wanted = getattr(torch, dtype)
    real = str(working_dtype(wanted)).removeprefix("torch.")
    tensors = [x for x in (*operands, out) if isinstance(x, torch.Tensor)]
    is_cast = real != dtype or any(tensor.dtype == torch.bfloat16 for tensor in tensors)
    target = None if out is None or out.dtype == torch.bfloat16 else np.asarray(_Writeable(out))
    arrays, nest = host.compute(computation, [_as_array(x) for x in operands], batch, real, target)
    if out is not None:
        return [out if target is not None else out.copy_(torch.from_numpy(arrays[0]))], None if is_cast else nest
    results = [
        torch.from_numpy(array).to(torch.bool if boolean else wanted if like is None else operands[like].dtype)
        for array, (_, boolean, like) in zip(arrays, computation.outputs)
    ]
    return results, None if is_cast else nest
