"""The front end for calls in which some argument is a torch tensor."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Sequence

import numpy as np
import torch

from ..._core.dtypes import working
from ..._core.locking import importing
from ..._core.views import overlaps_itself
from ..._dispatch import plans
from ..._dispatch.arguments import checked_dtype
from ..._dispatch.call import Argument, Call
from ..._dispatch.errors import ArgumentTypeError
from ..._dispatch.frontends import is_instance
from ..._dispatch.public import BuiltIn, Public
from .. import dlpack
from . import autograd, direct, fallback, state, transforms
from .native import tensor_code
from .state import Operand, Route, dtype_name
from .state import view_of as view  # noqa: F401 (part of a front end)

_FOREIGN = ("dlpack", "jax")

for _entrance in (Public.__call__, Public._python_path, BuiltIn._python_path):
    state.hide_from_dynamo(_entrance)


def read(name: str, tensor: torch.Tensor) -> Argument:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise ArgumentTypeError(f"{name} is a sparse or nested tensor, but it takes a dense one")
    shape = tuple(tensor.shape)
    if shape and isinstance(shape[0], torch.Tensor):  # torch.jit.trace
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            shape = tuple(map(int, shape))
    return Argument(name, tensor, "torch", shape, checked_dtype(name, dtype_name(tensor.dtype)))


def default_dtype() -> str:
    return dtype_name(torch.get_default_dtype())


def peek(tensor: torch.Tensor) -> np.ndarray | None:
    if state.has_default_device_only():
        return state.without_default_device(peek, tensor)
    if state.route_for([tensor]) not in (Route.AUTOGRAD, Route.DIRECT):
        return None
    return tensor.detach().to("cpu", torch.float64, copy=True).numpy(force=True)


def run(call: Call) -> object:
    if state.has_default_device_only():
        return state.without_default_device(run, call)
    computation, out, dtype = call.computation, call.out, call.dtype or default_dtype()
    tensors = _tensors_on_one_device(call)
    if dtype == "float64" and tensors[0].is_mps:
        wide = next((x.name for x in call.arguments if x.dtype == "float64" and not x.is_weak), "the default dtype")
        raise TypeError(f"{call.name}: {wide} is float64, but beside tensors on MPS it takes float32; convert it")
    if out is not None:
        _check_out(call, tensors)
        dtype = working(dtype)  # so that the only rounding is the cast to out's
    route = state.route_for(tensors if out is None else [*tensors, out])
    operands = [_foreign(x.value, tensors[0].device) if x.kind in _FOREIGN else x.value for x in call.arguments]
    if call.dtype is None or any(x.kind in _FOREIGN for x in call.arguments):
        call.table = None  # The default dtype may change.

    if route is Route.AUTOGRAD:
        handler = autograd.recorder(computation, dtype, operands, call.pack)
        plans.learn_handler(call, handler, tensor_code)
        return handler(*operands)
    if route is Route.DIRECT:
        _range = state.Profiled(call.name)
        return _direct(call, operands, dtype)
    if route is Route.FALLBACK:
        results = fallback.run(computation, operands, dtype)
    elif route is Route.TRANSFORM:
        results = transforms.run(computation, operands, dtype)
    else:
        with importing():
            from . import library

            if "torch._inductor.lowering" in sys.modules:
                from . import inductor  # noqa: F401 (it registers how to compile the operator)
        results = library.run(computation, operands, dtype)
    return call.returned(results) if out is None else out.copy_(results[0])


def _tensors_on_one_device(call: Call) -> list[torch.Tensor]:
    named = [(x.name, x.value) for x in call.arguments if x.kind == "torch"]
    first, device = named[0][0], named[0][1].device
    for name, tensor in [*named, ("out", call.out)]:
        if isinstance(tensor, torch.Tensor) and tensor.device != device:
            raise ValueError(f"{call.name}: {name} is on {tensor.device}, but it takes {first}'s device, {device}")
    return [tensor for _, tensor in named]


def _foreign(value: object, device: torch.device) -> Operand:
    """Another library's array beside a tensor is a constant."""
    if is_instance(value, "jax.core", "Tracer"):
        raise TypeError("a JAX tracer cannot be used beside a tensor; convert the tensor to NumPy")
    return dlpack.to_numpy(value) if dlpack.is_on_host(value) else dlpack.to_torch(value).to(device, copy=True)


def _direct(call: Call, operands: Sequence[Operand], dtype: str) -> object:
    computation, out = call.computation, call.out
    if out is None:
        return call.returned(direct.compute(computation, operands, dtype, None, call))
    if state.with_real_memory(f"{call.name}: out", out) is not out:
        return out.copy_(direct.compute(computation, operands, dtype)[0])
    claim = functools.partial(_claim, call.name)
    claim(out)
    direct.compute(computation, operands, dtype, out, call, claim)
    return out


def _check_out(call: Call, tensors: Sequence[torch.Tensor]) -> None:
    out = call.out
    if not isinstance(out, torch.Tensor) or out.layout != torch.strided or out.is_nested:
        raise call.wrong_out("a dense tensor")
    call.check_out(tuple(out.shape), dtype_name(out.dtype), overlaps_itself(out.shape, out.stride(), 1))
    if state.needs_gradient(tensors):
        raise ValueError(f"{call.name}: out was given, but an argument needs a gradient; use the returned tensor")
    _require_writeable(call.name, out)


def _require_writeable(name: str, out: torch.Tensor) -> None:
    if out.requires_grad:
        raise ValueError(f"{name}: out requires grad, but it takes a tensor outside autograd")
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise ValueError(f"{name}: out is an inference tensor, but it takes one only inside inference mode")


def _claim(name: str, out: torch.Tensor) -> None:
    """Before a write, tell autograd that any saved copy of `out` is stale."""
    _require_writeable(name, out)
    torch.autograd.graph.increment_version(out)
