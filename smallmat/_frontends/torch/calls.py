"""Calls in which some argument is a torch tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ..._core.levels import overlaps_itself
from ..._core.locking import lazy
from ..._dispatch import host, plans
from ..._dispatch.request import Binding, Constant, Request, pack
from ...cpu._nest import Nest
from ...cuda import _constants as constants
from . import autograd as torch_autograd
from . import direct as torch_direct
from . import plain as torch_plain
from . import state
from .native import tensor_code
from .state import Route


def run(request: Request) -> Any:
    if state.has_default_device_only():
        return state.without_default_device(run, request)
    binding, out = request.binding, request.out
    tensors = _tensors_on_one_device(request)
    device = tensors[0].device
    dtype = request.dtype or str(torch.get_default_dtype()).removeprefix("torch.")
    if out is not None:
        _check_out(request, tensors)
        dtype = "float64" if dtype == "float64" else "float32"  # so that the only rounding is the cast to out's
    route = state.route_for(tensors if out is None else [*tensors, out])
    values = {k: _foreign(x.value, device) if x.kind == "dlpack" else x.value for k, x in request.arguments.items()}
    if request.dtype is None or any(x.kind == "dlpack" for x in request.arguments.values()):
        request = request._replace(plans=None)  # the default dtype may change

    if route is Route.AUTOGRAD:
        handler = _differentiable(binding, dtype, device, [type(value) for value in values.values()])
        plans.learn_handler(request, handler, tensor_code, fix_strides=False)
        return handler(*map(values.get, range(len(request.args))))
    if route is Route.DIRECT:
        return _direct(request, binding.operands(values.__getitem__, _maker(device)), dtype, device)

    operands = binding.operands(values.__getitem__, functools.partial(_traceable, device, dtype))
    if route is Route.PLAIN:
        results = torch_plain.run(binding.computation, operands, getattr(torch, dtype))
    else:
        results = lazy("_frontends.torch.library").run(binding.computation, operands, dtype)
    return pack(results) if out is None else out.copy_(results[0])


def _tensors_on_one_device(request: Request) -> list[Any]:
    named = [(request.names[k], x.value) for k, x in request.arguments.items() if x.kind == "torch"]
    first, device = named[0][0], named[0][1].device
    for name, tensor in [*named, ("out", request.out)]:
        if isinstance(tensor, torch.Tensor) and tensor.device != device:
            raise ValueError(f"{request.name}: {name} is on {tensor.device}, but it takes {first}'s device, {device}")
    return [tensor for _, tensor in named]


def _foreign(value: Any, device: Any) -> Any:
    """Another library's array beside a tensor is a constant."""
    dlpack = lazy("_frontends.dlpack")
    return dlpack.to_numpy(value) if dlpack.is_on_host(value) else dlpack.to_torch(value).to(device, copy=True)


def _maker(device: Any) -> Callable[[Constant], Any]:
    return Constant.array if device.type == "cpu" else functools.partial(_on_device, device)


def _on_device(device: Any, constant: Constant) -> Any:
    if constant.values is None:
        return constants.counting(device, constant.length)
    return constants.uploaded(device, constant.values, torch.float32)


def _traceable(device: Any, dtype: str, constant: Constant) -> Any:
    real = torch_plain.working_dtype(getattr(torch, dtype))
    return torch.arange(constant.length, dtype=real, device=device) if constant.values is None else constant.array()


def _differentiable(binding: Binding, dtype: str, device: Any, kinds: Sequence[type]) -> Callable[..., Any]:
    """The function of a call's arguments that records it for autograd."""
    apply, make = functools.partial(torch_autograd.apply, binding.computation, dtype), _maker(device)
    real = np.dtype(np.float64 if dtype == "float64" else np.float32)

    def kept(value: Any) -> Any:  # the caller may change a NumPy array before the backward pass
        if isinstance(value, np.ndarray):
            return host.copy_as(np.asarray(value), real)
        return value if isinstance(value, torch.Tensor) else float(value)

    count = len(kinds)
    if binding.sources == tuple(range(count)) and not any(binding.indices) and set(kinds) <= set(state.PLAIN_TYPES):
        return lambda *args: apply(*args[:count])
    return lambda *args: apply(*binding.operands(lambda k: kept(args[k]), make))


def _direct(request: Request, operands: Sequence[Any], dtype: str, device: Any) -> Any:
    binding, out = request.binding, request.out
    claim = None if out is None else functools.partial(_claim, request.name)
    if claim is not None:
        if state.with_real_memory(f"{request.name}: out", out) is not out:
            return out.copy_(torch_direct.compute(binding.computation, operands, binding.batch, dtype, None)[0][0])
        claim(out)
    results, repeatable = torch_direct.compute(binding.computation, operands, binding.batch, dtype, out)
    if repeatable is not None and request.plans is not None:
        if isinstance(repeatable, Nest):
            plans.learn_kernel(request, repeatable, results, tensor_code, claim)
        elif handler := lazy("_frontends.torch.relaunch").handler_for(request, repeatable, operands, results, claim):
            plans.learn_handler(request, handler, tensor_code, fix_strides=True)
    return pack(results)


def _check_out(request: Request, tensors: Sequence[Any]) -> None:
    out = request.out
    if not isinstance(out, torch.Tensor) or out.layout != torch.strided or out.is_nested:
        raise request.wrong_out("a dense tensor")
    dtype = str(out.dtype).removeprefix("torch.")
    request.check_out(tuple(out.shape), dtype, overlaps_itself(out.shape, out.stride(), 1))
    if state.needs_gradient(tensors):
        raise ValueError(f"{request.name}: out was given, but an argument needs a gradient; use the returned tensor")
    _require_writeable(request.name, out)


def _require_writeable(name: str, out: Any) -> None:
    if out.requires_grad:
        raise ValueError(f"{name}: out requires grad, but it takes a tensor outside autograd")
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise ValueError(f"{name}: out is an inference tensor, but it takes one only inside inference mode")


def _claim(name: str, out: Any) -> None:
    """Before a write, tell autograd that any saved copy of `out` is stale."""
    _require_writeable(name, out)
    torch.autograd.graph.increment_version(out)


def peek(tensor: Any) -> np.ndarray | None:
    """A tensor's values, for the debugging mode, unless it is being traced or transformed."""
    if state.has_default_device_only():
        return state.without_default_device(peek, tensor)
    if state.route_for([tensor]) not in (Route.AUTOGRAD, Route.DIRECT):
        return None
    return tensor.detach().to("cpu", torch.float64, copy=True).numpy(force=True)
