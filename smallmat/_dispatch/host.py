"""Calls on NumPy arrays, which is also how every other array in host memory is computed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.levels import distinct_part, overlaps_itself
from .._graph.ops import Computation
from ..cpu import _run as cpu
from ..cpu._nest import Nest
from . import plans
from .request import Constant, Dims, Request, pack

_NATIVE = (np.dtype(np.float32), np.dtype(np.float64), np.dtype(bool))


def run(request: Request) -> Any:
    out, binding = request.out, request.binding
    if out is not None:
        if not isinstance(out, np.ndarray) or hasattr(out, "mask"):
            raise request.wrong_out("a plain NumPy array")
        out = np.asarray(out)
        request.check_out(out.shape, out.dtype.name, overlaps_itself(out.shape, out.strides, out.itemsize))
        if not out.flags.writeable:
            raise ValueError(f"{request.name}: out is read-only, but it takes a writeable array")
    operands = binding.operands(lambda k: np.asarray(request.arguments[k].value), Constant.array)
    results, nest = compute(binding.computation, operands, binding.batch, request.dtype or "float64", out)
    if nest is not None:
        plans.learn_kernel(request, nest, results)
    return request.out if out is not None else pack([result if result.ndim else result[()] for result in results])


def _readable(array: np.ndarray, real: np.dtype) -> np.ndarray:
    """Kernels read native float32 and float64 in place, whatever the strides and alignment."""
    return array if array.dtype in _NATIVE[:2] else copy_as(array, real)


def copy_as(array: np.ndarray, real: np.dtype) -> np.ndarray:
    """A copy in which broadcast axes stay broadcast."""
    return np.broadcast_to(array[distinct_part(array.strides)].astype(real, order="C"), array.shape)


def _is_in_the_way(out: np.ndarray, record: Dims, operand: np.ndarray, operand_record: Dims) -> bool:
    """A record is read whole before it is written, so only overlap between different records needs a temporary."""
    if not np.may_share_memory(out, operand):
        return False
    same_place = operand.ctypes.data == out.ctypes.data and operand.strides == out.strides
    return not (same_place and (operand.shape, operand.dtype, operand_record) == (out.shape, out.dtype, record))


def _empty(shape: Dims, dtype: np.dtype) -> np.ndarray:
    try:
        return np.empty(shape, dtype)
    except ValueError as error:  # beyond the address space
        raise MemoryError(f"cannot allocate a result of shape {shape}") from error


def compute(
    computation: Computation, operands: Sequence[np.ndarray], batch: Dims, dtype: str, out: np.ndarray | None
) -> tuple[list[np.ndarray], Nest | None]:
    """The results, and the nest if it read and wrote these very arrays."""
    real = _NATIVE[dtype == "float64"]
    inputs = [_readable(operand, real) for operand in operands]
    results, targets = [], []
    for shape, boolean, like in computation.outputs:
        if out is not None:
            result = out
        elif like is not None:
            result = _empty(operands[like].shape, operands[like].dtype)
        else:
            result = _empty((*batch, *shape), np.dtype(bool if boolean else dtype))
        direct = result.dtype in _NATIVE and not (
            out is not None and any(_is_in_the_way(out, shape, *x) for x in zip(inputs, computation.inputs))
        )
        direct = direct and not (computation.reads_results and result.itemsize < real.itemsize)
        results.append(result)
        targets.append(result if direct else _empty(result.shape, result.dtype if boolean else real))

    nest = cpu.run(computation, real.itemsize == 4, inputs, targets, batch)
    for result, target in zip(results, targets):
        if result is not target:
            with np.errstate(all="ignore"):
                result[...] = target
    in_place = all(a is b for a, b in zip([*operands, *results], [*inputs, *targets]))
    return results, nest if in_place else None
