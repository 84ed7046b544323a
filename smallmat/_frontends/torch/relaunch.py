"""A straight-line function that repeats a launch, for calls whose shapes and strides the native entry has matched."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ..._dispatch.request import Constant, Request
from ..._native.structs import ON_DECLINED
from ...cuda import _launcher as launcher
from ...cuda._planning import same_form, span
from ...cuda._spec import Launch


def _allocation(result: Any, args: dict[str, Any]) -> str:
    """`empty_like` parses no shape, dtype or device, which makes it the quickest."""
    for name, x in args.items():
        if same_form(x, (), result, ()):
            return f"empty_like({name})"
    return f"empty({', '.join(map(str, result.shape)) or '()'}, dtype={result.dtype}, device=device)"


def handler_for(
    request: Request, job: Launch, operands: Sequence[Any], results: Sequence[Any], claim: Callable[[Any], None] | None
) -> Callable[..., Any] | None:
    """It checks what the entry does not: the device, alignment, and overlap with `out`."""
    assert request.plans is not None
    device, computation = results[0].device, request.binding.computation
    args = [f"arg{k}" for k in range(len(request.args))]
    outputs = args[-1:] if claim else [f"result{k}" for k in range(len(results))]
    inputs = [None if isinstance(source, Constant) else args[source] for source in request.binding.sources]
    is_scan = job.spec.mode == "scan"
    names = [None, outputs[0]] * is_scan + inputs + outputs

    before, doubts, values = [], [f"current_device() != {device.index}"], []
    for name, x, access in zip(names, job.operands, job.spec.accesses):
        if isinstance(x, np.ndarray):
            values.append(f"float({name})" if x.ndim == 0 else f"*{name}.ravel().tolist()")
        elif name is None:
            values.append(str(x.data_ptr()))
        elif name in args:
            before.append(f"{name}_at = {name}.data_ptr()")
            doubts.append(f"{name}_at % {16 if access.aligned else x.element_size()}")
            values.append(f"{name}_at")
        else:
            values.append(f"{name}.data_ptr()")
    named = dict(zip(args, request.args))
    after = [f"{name} = {_allocation(y, named)}" for name, y in zip(outputs, results)]
    if claim:
        out, after = f"{args[-1]}_at", [f"claim({args[-1]})"]
        for name, x, record in zip(inputs, operands, computation.inputs):
            if name is not None and isinstance(x, torch.Tensor):
                exactly = f" and {name}_at != {out}" * same_form(x, record, results[0], computation.outputs[0].shape)
                doubts.append(f"({-span(x)} < {name}_at - {out} < {span(results[0])}{exactly})")

    lines = [
        *before,
        f"if {' or '.join(doubts)}: return general({', '.join(args)})",
        *after,
        f"run({job.programs}, current_stream({device.index}), {', '.join([*values, *map(str, job.integers)])})",
        f"return {', '.join(outputs)}",
    ]
    namespace = {
        "torch": torch,
        "empty": torch.empty,
        "empty_like": torch.empty_like,
        "device": device,
        "claim": claim,
        "general": request.plans[ON_DECLINED],
        "run": launcher.runner_for(job.spec, device.index),
        "current_device": getattr(torch._C, "_cuda_getDevice", launcher.current_device),
        "current_stream": launcher.current_stream,
    }
    exec(f"def handler({', '.join(args)}):\n    " + "\n    ".join(lines), namespace)
    return namespace["handler"]
