"""Gradients of any computation: its backward pass is another computation, called like the first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._dispatch.function import call_for
from .._graph.ops import Computation, Scan
from . import torch_plain


def save(ctx: Any, computation: Computation, dtype: str, operands: Sequence[Any], results: Sequence[Any]) -> None:
    kept = [*operands, *results] if isinstance(computation, Scan) else operands
    ctx.call = computation, dtype, [None if isinstance(x, torch.Tensor) else x for x in kept]
    ctx.save_for_backward(*[x if isinstance(x, torch.Tensor) else None for x in kept])
    ctx.set_materialize_grads(False)


def gradients(ctx: Any, needed: Sequence[bool], cotangents: Sequence[Any]) -> list[Any]:
    computation, dtype, constants = ctx.call
    wrt = tuple([k for k, need in enumerate(needed) if need])
    given = tuple([k for k, g in enumerate(cotangents) if g is not None and not computation.outputs[k].boolean])
    result: list[Any] = [None] * len(needed)
    if not (wrt and given):
        return result
    operands = [constant if tensor is None else tensor for tensor, constant in zip(ctx.saved_tensors, constants)]
    operands += [cotangents[k] for k in given]
    backward = computation.vjp(wrt, given)
    if isinstance(backward, Scan) and torch.is_grad_enabled():  # its kernel has no derivative of its own
        found = torch_plain.run(backward, operands, getattr(torch, dtype))
    else:
        found = call_for(backward, dtype)(*operands, None)
    for k, gradient in zip(wrt, found if isinstance(found, tuple | list) else (found,)):
        result[k] = gradient
    return result


class Smallmat(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, computation: Computation, dtype: str, *operands: Any) -> Any:
        result = call_for(computation, dtype)(*operands, None)
        save(ctx, computation, dtype, operands, [result])
        return result

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        return None, None, *gradients(ctx, ctx.needs_input_grad[2:], cotangents)
