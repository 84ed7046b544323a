"""Which way a call on tensors must go. Every private name of torch that decides this is looked up here."""

from __future__ import annotations

import contextlib
import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
import torch.utils._device

from ..._core.views import View
from ...cuda._support import has_triton

PRIVATE_NAMES = (
    "_C._are_functorch_transforms_active",
    "_C._is_tracing",
    "_C._len_torch_dispatch_stack",
    "_C._is_torch_function_mode_enabled",
    "_C._len_torch_function_stack",
    "_C._get_function_stack_at",
    "_C._pop_torch_function_stack",
    "_C._push_on_torch_function_stack",
    "_C._functorch.is_legacy_batchedtensor",
    "_C._functorch.is_functorch_wrapped_tensor",
    "_is_functional_tensor",
    "Tensor._is_zerotensor",
    "autograd.forward_ad._current_level",
    "utils._device.DeviceContext",
)
TRANSFORM_NAMES = (
    *(f"_C._functorch.{name}" for name in ("peek_interpreter_stack", "unwrap_if_dead")),
    *(f"_C._functorch.{name}" for name in ("_unwrap_batched", "_add_batch_dim", "_unwrap_for_grad", "_wrap_for_grad")),
    "_C._functorch.CGradInterpreterPtr.lift",
    "_functorch.pyfunctorch.coerce_cinterpreter",
    "_functorch.utils.enable_single_level_autograd_function",
    "autograd.function._SingleLevelFunction",
    "autograd.forward_ad._set_fwd_grad_enabled",
)
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_C, _forward_ad = torch._C, torch.autograd.forward_ad
Operand: TypeAlias = torch.Tensor | np.ndarray | float
_Result = TypeVar("_Result")


class Route(enum.Enum):
    PLAIN = enum.auto()  # ordinary torch operations, which are right under everything
    TRANSFORM = enum.auto()  # torch.func or forward mode, one level of which is taken off at a time
    LIBRARY = enum.auto()  # our registered operator
    AUTOGRAD = enum.auto()
    DIRECT = enum.auto()


def _has_private_names(names: Sequence[str]) -> bool:
    try:
        operator.attrgetter(*names)(torch)
    except AttributeError:
        return False
    return True


CAN_INSPECT = _has_private_names(PRIVATE_NAMES)
_CAN_TRANSFORM = _has_private_names(TRANSFORM_NAMES)


def hide_from_dynamo(function: Any) -> None:
    """Dynamo would compile any Python that runs inside a compiled step, such as the backward pass of an eager call."""
    with contextlib.suppress(AttributeError):
        frames = _C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def first_tensor(operands: Sequence[Operand]) -> torch.Tensor:
    return next(x for x in operands if isinstance(x, torch.Tensor))


def view_of(tensor: torch.Tensor) -> View:
    size = tensor.element_size()
    return View(
        tensor.data_ptr(), tuple(tensor.shape), tuple([s * size for s in tensor.stride()]), dtype_name(tensor.dtype)
    )


def needs_gradient(tensors: Sequence[torch.Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def in_forward_mode() -> bool:
    return CAN_INSPECT and _forward_ad._current_level >= 0


def _is_transformed(tensors: Sequence[torch.Tensor]) -> bool:
    is_wrapped = any(map(_C._functorch.is_functorch_wrapped_tensor, tensors))
    return is_wrapped or _C._are_functorch_transforms_active() or has_tangents(tensors)


def has_tangents(tensors: Sequence[torch.Tensor]) -> bool:
    """Below autograd, as inside a dispatch mode, torch refuses to look for any."""
    if not in_forward_mode() or _C._dispatch_tls_is_dispatch_key_excluded(_C.DispatchKey.AutogradFunctionality):
        return False
    return any(_forward_ad.unpack_dual(x).tangent is not None for x in tensors)


def route_for(tensors: Sequence[torch.Tensor]) -> Route:
    # A saved program should load where smallmat is not installed.
    if not CAN_INSPECT or _C._is_tracing() or torch.compiler.is_exporting():
        return Route.PLAIN
    if any(map(_C._functorch.is_legacy_batchedtensor, tensors)):
        return Route.PLAIN
    # Transforms come before modes: forward mode through a registered operator silently gives zeros.
    if _is_transformed(tensors):
        return Route.TRANSFORM if _CAN_TRANSFORM else Route.PLAIN
    device = tensors[0].device.type
    if device not in ("cpu", "meta") and not (device == "cuda" and has_triton()):
        return Route.PLAIN
    if device == "meta" or _C._len_torch_dispatch_stack() or _C._is_torch_function_mode_enabled():
        return Route.LIBRARY
    if any(type(tensor) not in PLAIN_TYPES or torch._is_functional_tensor(tensor) for tensor in tensors):
        return Route.LIBRARY
    return Route.AUTOGRAD if needs_gradient(tensors) else Route.DIRECT


def has_default_device_only() -> bool:
    """`torch.set_default_device` leaves a mode on for good, but it only matters to factory functions."""
    if not (CAN_INSPECT and _C._is_torch_function_mode_enabled() and _C._len_torch_function_stack() == 1):
        return False
    return type(_C._get_function_stack_at(0)) is torch.utils._device.DeviceContext


def without_default_device(function: Callable[..., _Result], *args: object) -> _Result:
    mode = _C._pop_torch_function_stack()
    try:
        return function(*args)
    finally:
        _C._push_on_torch_function_stack(mode)


def with_real_memory(what: str, tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or an equal one, whose memory holds its values."""
    if tensor._is_zerotensor():
        return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    if tensor.numel() and tensor.untyped_storage().nbytes() < (last + 1) * tensor.element_size():
        raise ValueError(
            f"{what} is a tensor whose storage has been freed or shrunk, but it takes one that holds values"
        )
    return tensor.resolve_neg()
