"""The one registered operator, `smallmat::apply`, through which compilers, modes and subclasses see a call."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch

from ..._batch.computation import Computation
from ..._dispatch.computing import call_for
from . import autograd, device, direct, plain
from .state import Operand, Route, in_forward_mode, route_for

_computations: dict[str, Computation] = {}


def name_of(computation: Computation) -> str:
    """The name changes with the formula, so torch's own caches never serve a stale one."""
    name = f"{computation.name}:{hashlib.sha256(computation.key.encode()).hexdigest()[:16]}"
    _computations[name] = computation
    return name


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
        results = call_for(computation, dtype)(*operands)
        return list(results) if isinstance(results, tuple) else [results]
    tensors = [x.detach().as_subclass(torch.Tensor) for x in operands]
    return list(direct.compute(computation, tensors, dtype))


@apply.register_fake
def _fake(name: str, dtype: str, operands: Sequence[Any]) -> list[Any]:
    return device.allocate(_computations[name], operands, dtype)


def _setup(ctx: Any, inputs: Any, output: Any) -> None:
    name, dtype, operands = inputs
    ctx.call = _computations[name], dtype
    autograd.save(ctx, _computations[name], operands, output)


def _backward(ctx: Any, cotangents: Any) -> Any:
    computation, dtype = ctx.call
    return None, None, autograd.gradients(ctx, computation, dtype, ctx.needs_input_grad[2], cotangents)


apply.register_autograd(_backward, setup_context=_setup)


def run(computation: Computation, operands: Sequence[Operand], dtype: str) -> list[torch.Tensor]:
    return apply(name_of(computation), dtype, plain.as_tensors(computation, operands, dtype))
