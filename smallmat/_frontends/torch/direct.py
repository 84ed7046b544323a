"""Computing on plain tensors, with no autograd: by our kernels, on the devices that they run on."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch

from ..._batch.computation import Computation
from ..._core.views import view_of
from ..._dispatch import plans
from ..._dispatch.call import Call
from .. import host
from . import device, fallback, state
from .native import tensor_code
from .state import Operand


def compute(
    computation: Computation,
    operands: Sequence[Operand],
    dtype: str,
    out: torch.Tensor | None = None,
    call: Call | None = None,
    claim: Callable[[torch.Tensor], None] | None = None,
) -> Sequence[torch.Tensor]:
    """The new results. Given the call, the native entry learns it if it used these very tensors."""
    what = f"{computation.name}: an argument"
    readable = [state.with_real_memory(what, x) if isinstance(x, torch.Tensor) else np.asarray(x) for x in operands]
    if any(isinstance(a, torch.Tensor) and a is not b for a, b in zip(operands, readable)):
        call = None
    if not state.has_kernels(state.first_tensor(operands)):
        return fallback.run(computation, readable, dtype, out, is_differentiated=False)
    run = on_host if state.first_tensor(operands).is_cpu else device.compute
    return run(computation, readable, dtype, out, call, claim)


def on_host(
    computation: Computation,
    operands: Sequence[torch.Tensor | np.ndarray],
    dtype: str,
    out: torch.Tensor | None,
    call: Call | None,
    claim: Callable[[torch.Tensor], None] | None,
) -> list[torch.Tensor]:
    """Results come from NumPy's allocator, which asks for huge pages where torch's does not."""
    inputs = [state.view_of(x) if isinstance(x, torch.Tensor) else view_of(x) for x in operands]
    arrays, job = host.compute(computation, dtype, inputs, None if out is None else state.view_of(out), (operands, out))
    if call is not None and job is not None:
        plans.learn_kernel(call, job, tensor_code, claim)
    return [
        torch.from_numpy(x.view("int16")).view(torch.bfloat16) if x.dtype.char == "H" else torch.from_numpy(x)
        for x in arrays
    ]
