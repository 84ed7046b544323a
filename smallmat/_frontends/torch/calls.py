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
from ..._dispatch.arguments import checked_dtype
from ..._dispatch.errors import ArgumentTypeError
from ..._dispatch.frontends import is_instance
from ..._dispatch.public import BuiltIn, Public
from ..._dispatch.request import Argument, Request
from ..._native import plans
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


def run(request: Request) -> object:
    if state.has_default_device_only():
        return state.without_default_device(run, request)
    computation, out, dtype = request.computation, request.out, request.dtype or default_dtype()
    tensors = _tensors_on_one_device(request)
    if dtype == "float64" and tensors[0].is_mps:
        wide = next((x.name for x in request.arguments if x.dtype == "float64" and not x.is_weak), "the default dtype")
        raise TypeError(f"{request.name}: {wide} is float64, but beside tensors on MPS it takes float32; convert it")
    if out is not None:
        _check_out(request, tensors)
        dtype = working(dtype)  # so that the only rounding is the cast to out's
    route = state.route_for(tensors if out is None else [*tensors, out])
    operands = [_foreign(x.value, tensors[0].device) if x.kind in _FOREIGN else x.value for x in request.arguments]
    if request.dtype is None or any(x.kind in _FOREIGN for x in request.arguments):
        request = request._replace(example=None)  # the default dtype may change

    if route is Route.AUTOGRAD:
        handler = autograd.recorder(computation, dtype, operands, request.pack)
        if request.example is not None:
            plans.learn_handler(
                request.example, computation, [x.shape for x in request.arguments], handler, tensor_code
            )
        return handler(*operands)
    if route is Route.DIRECT:
        _range = state.Profiled(request.name)
        return _direct(request, operands, dtype)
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
    return request.returned(results) if out is None else out.copy_(results[0])


def _tensors_on_one_device(request: Request) -> list[torch.Tensor]:
    named = [(x.name, x.value) for x in request.arguments if x.kind == "torch"]
    first, device = named[0][0], named[0][1].device
    for name, tensor in [*named, ("out", request.out)]:
        if isinstance(tensor, torch.Tensor) and tensor.device != device:
            raise ValueError(f"{request.name}: {name} is on {tensor.device}, but it takes {first}'s device, {device}")
    return [tensor for _, tensor in named]


def _foreign(value: object, device: torch.device) -> Operand:
    """Another library's array beside a tensor is a constant."""
    if is_instance(value, "jax.core", "Tracer"):
        raise TypeError("a JAX tracer cannot be used beside a tensor; convert the tensor to NumPy")
    return dlpack.to_numpy(value) if dlpack.is_on_host(value) else dlpack.to_torch(value).to(device, copy=True)


def _direct(request: Request, operands: Sequence[Operand], dtype: str) -> object:
    computation, out = request.computation, request.out
    if out is None:
        return request.returned(direct.compute(computation, operands, dtype, None, request.example))
    if state.with_real_memory(f"{request.name}: out", out) is not out:
        return out.copy_(direct.compute(computation, operands, dtype)[0])
    claim = functools.partial(_claim, request.name)
    claim(out)
    direct.compute(computation, operands, dtype, out, request.example, claim)
    return out


def _check_out(request: Request, tensors: Sequence[torch.Tensor]) -> None:
    out = request.out
    if not isinstance(out, torch.Tensor) or out.layout != torch.strided or out.is_nested:
        raise request.wrong_out("a dense tensor")
    request.check_out(tuple(out.shape), dtype_name(out.dtype), overlaps_itself(out.shape, out.stride(), 1))
    if state.needs_gradient(tensors):
        raise ValueError(f"{request.name}: out was given, but an argument needs a gradient; use the returned tensor")
    _require_writeable(request.name, out)


def _require_writeable(name: str, out: torch.Tensor) -> None:
    if out.requires_grad:
        raise ValueError(f"{name}: out requires grad, but it takes a tensor outside autograd")
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise ValueError(f"{name}: out is an inference tensor, but it takes one only inside inference mode")


def _claim(name: str, out: torch.Tensor) -> None:
    """Before a write, tell autograd that any saved copy of `out` is stale."""
    _require_writeable(name, out)
    torch.autograd.graph.increment_version(out)
