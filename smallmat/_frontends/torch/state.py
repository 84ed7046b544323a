"""Which way a call on tensors must go."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
import torch

from ..._batch.checks import check_zeros
from ..._batch.computation import Computation
from ..._core.views import View
from ...cuda._support import has_triton
from . import private

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
Operand: TypeAlias = torch.Tensor | np.ndarray | float
_Result = TypeVar("_Result")


class Route(enum.Enum):
    FALLBACK = enum.auto()  # ordinary torch operations, which are right under everything
    TRANSFORM = enum.auto()  # torch.func or forward mode, one level of which is taken off at a time
    LIBRARY = enum.auto()  # our registered operator
    AUTOGRAD = enum.auto()
    DIRECT = enum.auto()


def hide_from_dynamo(function: Callable[..., object]) -> None:
    """Dynamo would compile any Python that runs inside a compiled step, such as the backward pass of an eager call."""
    if private.has("hiding"):
        private.set_frame_strategy(function.__code__, private.FrameStrategy(private.SKIP_FRAME, private.SKIP_FRAME))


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
    return bool(private.forward_level() >= 0)


def _is_transformed(tensors: Sequence[torch.Tensor]) -> bool:
    return any(map(private.is_wrapped, tensors)) or private.are_transforms_active() or has_tangents(tensors)


def has_tangents(tensors: Sequence[torch.Tensor]) -> bool:
    """Below autograd, as inside a dispatch mode, torch refuses to look for any."""
    if not in_forward_mode() or private.is_key_excluded(private.AUTOGRAD_KEY):
        return False
    return any(torch.autograd.forward_ad.unpack_dual(x).tangent is not None for x in tensors)


def route_for(tensors: Sequence[torch.Tensor]) -> Route:
    # A saved program should load where smallmat is not installed.
    if not private.has("kernels") or private.is_tracing() or torch.compiler.is_exporting():
        return Route.FALLBACK
    if any(map(private.is_legacy_batched, tensors)):
        return Route.FALLBACK
    # Transforms come before modes: forward mode through a registered operator silently gives zeros.
    if _is_transformed(tensors):
        return Route.TRANSFORM if private.has("transforms") else Route.FALLBACK
    if tensors[0].is_meta or private.dispatch_modes() or private.has_function_mode():
        return Route.LIBRARY
    if any(type(tensor) not in PLAIN_TYPES or private.is_functional(tensor) for tensor in tensors):
        return Route.LIBRARY
    return Route.AUTOGRAD if needs_gradient(tensors) else Route.DIRECT


def has_kernels(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_cpu or (tensor.is_cuda and has_triton()))


def has_values(tensor: torch.Tensor) -> bool:
    """Whether its values can be looked at now, without entering any trace or captured graph."""
    is_captured = tensor.is_cuda and torch.cuda.is_current_stream_capturing()
    return route_for([tensor]) in (Route.AUTOGRAD, Route.DIRECT) and not is_captured


def check_zeros_once(computation: Computation, operands: Sequence[Operand]) -> None:
    """Reading a device's memory waits for the device, so only the first call of each pattern does it."""
    seen: set[torch.device] = vars(computation).setdefault("_checked_on", set())

    def record_at(k: int, index: tuple[int, ...]) -> np.ndarray | None:
        x = operands[k]
        if not isinstance(x, torch.Tensor):
            return np.asarray(x, float)[index] if np.size(x) else None
        if x.device in seen or not (has_values(x) and x.numel()):
            return None
        return np.array(x.detach()[index].tolist())

    check_zeros(computation, record_at)
    seen.update(x.device for x in operands if isinstance(x, torch.Tensor) and not x.is_cpu and has_values(x))


def has_default_device_only() -> bool:
    """`torch.set_default_device` leaves a mode on for good, but it only matters to factory functions."""
    if not (private.has("kernels") and private.has_function_mode() and private.function_modes() == 1):
        return False
    return type(private.function_mode_at(0)) is private.DeviceContext


def without_default_device(function: Callable[..., _Result], *args: object) -> _Result:
    mode = private.pop_function_mode()
    try:
        return function(*args)
    finally:
        private.push_function_mode(mode)


class Profiled:
    """A call's range in `torch.profiler`, which lasts as long as this object."""

    def __init__(self, name: str) -> None:
        is_on = private.has("profiler") and private.is_profiling()
        self._range = private.ProfiledRange(f"smallmat::{name}") if is_on else None
        if self._range is not None:
            self._range.__enter__()

    def __del__(self) -> None:
        if self._range is not None:
            self._range.__exit__(None, None, None)


def with_real_memory(what: str, tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or an equal one, whose memory holds its values."""
    if private.is_zero_tensor(tensor):
        return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    if tensor.numel() and tensor.untyped_storage().nbytes() < (last + 1) * tensor.element_size():
        raise ValueError(
            f"{what} is a tensor whose storage has been freed or shrunk, but it takes one that holds values"
        )
    return tensor.resolve_neg()
