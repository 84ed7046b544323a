"""Computing on plain tensors, with no autograd: by our kernels, on the devices that they run on."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch

from ..._batch.computation import Computation
from ..._core.views import view_of
from ..._native import plans
from .. import host
from . import device, fallback, state
from .native import tensor_code
from .state import Operand


def compute(
    computation: Computation,
    operands: Sequence[Operand],
    dtype: str,
    out: torch.Tensor | None = None,
    example: plans.Example | None = None,
    claim: Callable[[torch.Tensor], None] | None = None,
) -> Sequence[torch.Tensor]:
    """The new results. With an example, the native entry learns the call if it used these very tensors."""
    what = f"{computation.name}: an argument"
    readable = [state.with_real_memory(what, x) if isinstance(x, torch.Tensor) else np.asarray(x) for x in operands]
    if any(isinstance(a, torch.Tensor) and a is not b for a, b in zip(operands, readable)):
        example = None
    if not state.has_kernels(state.first_tensor(operands)):
        return fallback.run(computation, readable, dtype, out, is_differentiated=False)
    run = on_host if state.first_tensor(operands).is_cpu else device.compute
    return run(computation, readable, dtype, out, example, claim)


def on_host(
    computation: Computation,
    operands: Sequence[torch.Tensor | np.ndarray],
    dtype: str,
    out: torch.Tensor | None,
    example: plans.Example | None,
    claim: Callable[[torch.Tensor], None] | None,
) -> list[torch.Tensor]:
    """Results come from NumPy's allocator, which asks for huge pages where torch's does not."""
    inputs = [state.view_of(x) if isinstance(x, torch.Tensor) else view_of(x) for x in operands]
    arrays, job = host.compute(computation, dtype, inputs, None if out is None else state.view_of(out), (operands, out))
    if example is not None and job is not None:
        plans.learn_kernel(example, job, tensor_code, claim)
    return [
        torch.from_numpy(x.view("int16")).view(torch.bfloat16) if x.dtype.char == "H" else torch.from_numpy(x)
        for x in arrays
    ]
