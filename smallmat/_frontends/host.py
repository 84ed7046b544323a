"""Calls on NumPy arrays, which is also how every other array in host memory is computed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._batch.computation import Computation
from .._core.dtypes import name_of, working
from .._core.records import Dims
from .._core.views import View, overlaps_itself, view_of
from .._dispatch import plans
from .._dispatch.call import Call
from ..cpu import _run as cpu


def default_dtype() -> str:
    return "float64"


def peek(value: object) -> np.ndarray:
    return np.asarray(value).astype(np.float64)


def view(value: object) -> View:
    return view_of(np.asarray(value))


def run(call: Call) -> object:
    out = call.out
    if out is not None:
        if not isinstance(out, np.ndarray) or hasattr(out, "mask"):
            raise call.wrong_out("a plain NumPy array")
        out = np.asarray(out)
        call.check_out(out.shape, name_of(out.dtype), overlaps_itself(out.shape, out.strides, out.itemsize))
        if not out.flags.writeable:
            raise ValueError(f"{call.name}: out is read-only, but it takes a writeable array")
    arrays = [np.asarray(argument.value) for argument in call.arguments]
    inputs, target = list(map(view_of, arrays)), None if out is None else view_of(out)
    results, job = compute(call.computation, call.dtype or "float64", inputs, target, (arrays, out))
    if out is not None and not out.dtype.isnative:
        out.byteswap(inplace=True)
    elif job is not None and all(x.dtype != "bfloat16" for x in job.views):
        plans.learn_kernel(call, job)
    if out is not None:
        return call.out
    results = [x.view("bfloat16") if x.dtype.char == "H" else x for x in results]
    return call.returned([result if result.ndim else result[()] for result in results])


def _empty(shape: Dims, dtype: str) -> np.ndarray:
    try:
        return np.empty(shape, "uint16" if dtype == "bfloat16" else dtype)
    except ValueError as error:  # beyond the address space
        raise MemoryError(f"cannot allocate a result of shape {shape}") from error


def compute(
    computation: Computation, dtype: str, inputs: list[View], out: View | None, owners: object
) -> tuple[Sequence[np.ndarray], cpu.Job | None]:
    """The new results, with bfloat16 as its bits, and the job unless it took a temporary."""
    sizes = computation.sizes([x.shape for x in inputs])
    if out is not None and not computation.needs_temporary(dict(enumerate(inputs)), out, sizes):
        job = cpu.plan(computation, working(dtype), inputs, [out], sizes)
        cpu.run(job, check_first=True, owners=owners)
        return (), job
    dtypes = computation.result_dtypes(dtype, [x.dtype for x in inputs]) if out is None else [out.dtype]
    results = list(map(_empty, computation.result_shapes(sizes), dtypes))
    views = [View(x.ctypes.data, x.shape, x.strides, own) for x, own in zip(results, dtypes)]
    job = cpu.plan(computation, working(dtype), inputs, views, sizes)
    cpu.run(job, check_first=False, owners=(owners, results))
    if out is None:
        return results, job
    out.as_array()[...] = results[0]
    return (), None
