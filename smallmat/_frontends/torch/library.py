"""The one registered operator, `smallmat::apply`, through which compilers, modes and subclasses see a call."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch

from ..._dispatch.function import call_for
from ..._graph.ops import Computation
from . import autograd as torch_autograd
from . import direct as torch_direct
from . import plain as torch_plain
from .state import Route, in_forward_mode, route_for

_computations: dict[str, Computation] = {}


def name_of(computation: Computation) -> str:
    """The name changes with the formula, so torch's own caches never serve a stale one."""
    name = f"{computation.name}:{hashlib.sha256(computation.key.encode()).hexdigest()[:16]}"
    _computations[name] = computation
    return name


def _batch(computation: Computation, operands: Sequence[Any]) -> tuple[int, ...]:
    return tuple(torch.broadcast_shapes(*(x.shape[: x.ndim - len(s)] for x, s in zip(operands, computation.inputs))))


@torch.library.custom_op(
    "smallmat::apply", mutates_args=(), schema="(str name, str dtype, Tensor[] operands) -> Tensor[]"
)
def apply(name: str, dtype: str, operands: Sequence[Any]) -> list[Any]:
    computation = _computations[name]
    if in_forward_mode():
        raise RuntimeError(
            f"{computation.name}: a traced graph has no forward mode; apply the transform before tracing"
        )
    if route_for(operands) is Route.DIRECT:
        results = call_for(computation, dtype)(*operands, None)
        return list(results) if isinstance(results, tuple) else [results]
    tensors = [x.detach().as_subclass(torch.Tensor) for x in operands]
    return torch_direct.compute(computation, tensors, _batch(computation, tensors), dtype, None)[0]


@apply.register_fake
def _fake(name: str, dtype: str, operands: Sequence[Any]) -> list[Any]:
    computation = _computations[name]
    return torch_direct.allocate(computation, operands, _batch(computation, operands), getattr(torch, dtype))


def _setup(ctx: Any, inputs: Any, output: Any) -> None:
    name, dtype, operands = inputs
    torch_autograd.save(ctx, _computations[name], dtype, operands, output)


def _backward(ctx: Any, cotangents: Any) -> Any:
    return None, None, torch_autograd.gradients(ctx, ctx.needs_input_grad[2], cotangents)


apply.register_autograd(_backward, setup_context=_setup)


def run(computation: Computation, operands: Sequence[Any], dtype: str) -> list[Any]:
    return apply(name_of(computation), dtype, torch_plain.as_tensors(operands, getattr(torch, dtype)))
