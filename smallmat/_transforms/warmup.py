"""Compiling ahead of the first call."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .._core.locking import lazy
from .._dispatch.function import Function
from .._dispatch.request import Constant
from .._graph.ops import Computation, Scan
from ..cpu import _kernels as kernels
from ..cpu._nest import FEW_RECORDS
from ..cpu._run import nest_for

_SINGLE = {"float64": False, "float32": True, "float16": True, "bfloat16": True}


def built_in_functions() -> list[Any]:
    package = sys.modules["smallmat"]
    return [f for name in package.__all__ if hasattr(f := getattr(package, name), "_functions")]


def _precisions(dtypes: Any) -> list[bool]:
    found = set()
    for dtype in dtypes if isinstance(dtypes, Iterable) and not isinstance(dtypes, str) else [dtypes]:
        name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else str(dtype).removeprefix("torch.")
        if name not in _SINGLE:
            raise TypeError(f"warmup: dtypes holds {dtype!r}, but it takes {', '.join(_SINGLE)}")
        found.add(_SINGLE[name])
    return sorted(found)


def _usual_call(
    function: Function, computation: Computation, real: Any, length: int = FEW_RECORDS + 1
) -> tuple[list[Any], list[Any], tuple[int, ...]]:
    """Contiguous operands in the commonest pattern: many points under one pose, or else a record each."""
    is_scan, is_image = isinstance(computation, Scan), "image" in function.roles
    batch = (length,) * (2 if is_scan or is_image else 1)
    shapes, inputs = list(computation.inputs), []
    records = [p.name for p in function.parameters if p.record is not None and not p.optional]
    moving = {
        k for k, record in enumerate(records) if function.role_of.get(record) in ("points", "image", "depths", "stamps")
    }
    for k, shape in enumerate(shapes):
        inputs.append(
            np.zeros(batch + shape, real) if k in moving or not moving else np.zeros(shape, real if shape else float)
        )
    if is_image:
        inputs[-2:] = Constant(batch[-1]).array(), Constant(batch[-2]).array()[:, None]
    if "steps" in function.roles:  # one robot, many configurations
        inputs = [x if not shape else x[0] for x, shape in zip(inputs[:-1], shapes)] + [np.zeros(1)]
    outputs = [np.zeros(batch + output.shape, bool if output.boolean else real) for output in computation.outputs]
    return inputs, outputs, batch


def _warm_cpu(function: Function, computation: Computation, single: bool) -> None:
    for length in (1, FEW_RECORDS + 1):
        call = _usual_call(function, computation, np.float32 if single else np.float64, length)
        spec = nest_for(computation, single, *call).spec
        kernels.kernel_for(spec, even_if_settled=True)
    kernels.settle(spec)


def _warm_cuda(function: Function, computation: Computation, single: bool, device: Any) -> None:
    torch, cuda = lazy("_frontends.torch.state").torch, lazy("cuda._run")
    inputs, outputs, batch = _usual_call(function, computation, np.float32 if single else np.float64)
    inputs, outputs = ([torch.from_numpy(x).to(device) if x.ndim else x for x in group] for group in (inputs, outputs))
    cuda.run(computation, single, inputs, outputs, batch)
    cuda.run_canonical(computation, single, inputs, outputs, batch)


def warm_each(functions: Iterable[Any], dtypes: Any, device: Any) -> Iterator[Any]:
    """Yields each function once it is ready."""
    functions, precisions = list(functions) or built_in_functions(), _precisions(dtypes)
    kind = str(device).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise ValueError(f"warmup: device is {device!r}, but it takes 'cpu' or a CUDA device")
    for f in functions:
        if not hasattr(f, "_functions"):
            raise TypeError(f"warmup: got {f!r}, but it takes smallmat's functions, fused ones and their Jacobians")
    if "torch" in sys.modules or kind == "cuda":
        torch = lazy("_frontends.torch.calls").torch
        if kind == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"warmup: device is {device!r}, but torch sees no CUDA device")
    for f in functions:
        for function in f._functions:
            function.install()
            function.forget()  # its plans may hold a stand-in for a kernel that is about to exist
            for computation in function.computations():
                for single in precisions:
                    if kind == "cpu":
                        _warm_cpu(function, computation, single)
                    elif lazy("cuda._support").has_triton():
                        _warm_cuda(function, computation, single, device)
        yield f


def warmup(*functions: Callable[..., Any], dtypes: Any = ("float32", "float64"), device: Any = "cpu") -> None:
    """Compile `functions` (by default, all built-in ones), so that no later call of them compiles.

    That holds for every option, layout and batch size. Contiguous batches get their vector kernels here. A layout that
    has none by then takes a general, slower kernel, so make any unusual batched call once beforehand. Backward passes
    compile when first used.

    Args:
        functions: Built-in or fused functions, or their Jacobians.
        dtypes: NumPy or torch dtypes, or their names. Lists and integers alone compute in float64.
        device: "cpu", or a CUDA device.

    Examples:
        >>> smallmat.warmup(smallmat.adjoint, dtypes=[np.float64])
    """
    for _ in warm_each(functions, dtypes, device):
        pass
