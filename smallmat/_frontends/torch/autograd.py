"""Gradients of any computation: its backward pass is another computation, called like the first."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..._dispatch.function import call_for
from ..._graph.ops import Computation, Scan
from . import plain as torch_plain


def save(ctx: Any, computation: Computation, dtype: str, operands: Sequence[Any], results: Sequence[Any]) -> None:
    kept = (*operands, *results) if type(computation) is Scan else operands
    constants = {k: x for k, x in enumerate(kept) if type(x) in (float, np.ndarray)}
    ctx.call = computation, dtype, constants
    ctx.save_for_backward(*([None if k in constants else x for k, x in enumerate(kept)] if constants else kept))
    ctx.set_materialize_grads(False)


def gradients(ctx: Any, needed: Sequence[bool], cotangents: Sequence[Any]) -> list[Any]:
    computation, dtype, constants = ctx.call
    wrt = tuple(itertools.compress(itertools.count(), needed))
    given = tuple([k for k, g in enumerate(cotangents) if g is not None and not computation.outputs[k].boolean])
    result: list[Any] = [None] * len(needed)
    if not (wrt and given):
        return result
    operands = list(ctx.saved_tensors)
    for k, constant in constants.items():
        operands[k] = constant
    for k in given:
        operands.append(cotangents[k])
    backward = computation.vjp(wrt, given)
    if type(backward) is Scan and torch.is_grad_enabled():  # its kernel has no derivative of its own
        found = torch_plain.run(backward, operands, getattr(torch, dtype))
    else:
        found = call_for(backward, dtype)(*operands, None)
    for k, gradient in zip(wrt, found if type(found) in (tuple, list) else (found,)):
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


# Function.apply only adds the handling of torch.func, which never comes this way, to its base class's.
apply = super(torch.autograd.Function, Smallmat).apply
