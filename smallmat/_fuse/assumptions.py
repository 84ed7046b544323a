"""What a function's traces took for granted about a call. A call of which that is untrue is an error."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from .._batch.computation import Labels
from .._core.dtypes import FLOATS
from .._core.records import Dims, Record
from .._dispatch.call import Argument
from .._graph.opcodes import Opcode
from .._graph.routines import Routine
from .._graph.session import Assumption

SHARED = (
    "a backward pass that is not linear in its gradient is applied to a value that several records share, where a "
    "kernel would apply it to each record's share and not to their sum; apply it outside, and pass the result in"
)


def complaint(assumption: Assumption, x: Argument, record: Record, has_tensors: bool) -> str | None:
    """Why the assumption does not hold for this argument, if it does not."""
    is_whole, is_array = record.dtype is int, not x.is_weak
    if assumption == "floats" and is_array and not (is_whole or record.hint or x.dtype in FLOATS):
        return f"it looks at a dtype, but {x.name} is {x.dtype} and is read as floats; convert it before the call"
    if is_whole and is_array and x.dtype != "int64":
        if assumption == "int64":
            return f"it looks at a dtype, but {x.name} is {x.dtype} and is read as int64; convert it before the call"
        if assumption == "signed" and x.dtype.startswith("u"):
            return f"it takes ~, but {x.name} is {x.dtype} and is read as int64; convert it before the call"
    if assumption == "arrays" and x.is_weak and not x.shape and x.kind != "traced":
        return f"it asks for a type, but {x.name} is a Python number and is read as an array; pass an array"
    if assumption == "tensors" and x.kind == "torch" and isinstance(x.value, sys.modules["torch"].nn.Parameter):
        return f"it asks for a type, but {x.name} is a Parameter and is read as a plain tensor; use isinstance"
    if assumption == "one kind" and has_tensors and x.kind not in ("torch", "traced"):
        return f"it asks for a type, but {x.name} is read as a tensor, like the others; convert it before the call"
    if x.kind != "torch" or x.dtype not in FLOATS:
        return None
    torch = sys.modules["torch"]
    if assumption == "gradients" and not (torch.is_grad_enabled() and x.value.requires_grad):
        return f"its values depend on whether gradients are needed, and {x.name} needs none; make that an option"
    if assumption == "no autocast" and x.dtype != "float64":
        device = x.value.device.type
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            return f"autocast would change this, but not a kernel; call it in torch.autocast({device!r}, enabled=False)"
    return None


def shares_nonlinear_backward(routine: Routine, spans: Sequence[Labels], batch: Dims) -> bool:
    """Whether a backward pass that is not linear is applied to a value that is the same all along a batch axis."""
    steps = routine.graph.instructions
    own = {i for i, x in enumerate(steps) if x.opcode is Opcode.RULED and x.derivative.occurrence}
    for label in range(len(batch) if own else 0):
        varying = routine.graph.depending_on([k for k, span in enumerate(spans) if label in span])
        if not own <= varying and batch[label] != 1:
            return True
    return False
