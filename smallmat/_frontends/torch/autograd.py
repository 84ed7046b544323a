"""Gradients of any computation: its backward pass is another computation, called like the first."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import torch

from ..._batch.computation import Computation
from ..._core.views import copied
from ..._dispatch.arguments import read
from ..._dispatch.call import Pack
from ..._dispatch.computing import call_for
from ..._graph.routines import derived
from .state import Operand, hide_from_dynamo

Context: TypeAlias = torch.autograd.function.FunctionCtx
Gradient: TypeAlias = torch.Tensor | None


def run(dtype: str, computation: Computation, operands: Sequence[Operand]) -> list[torch.Tensor]:
    """An ordinary call, which has derivatives in turn."""
    results = call_for(computation, dtype)(*operands)
    return list(results) if type(results) is tuple else [results]


def save(ctx: Context, computation: Computation, operands: Sequence[Operand], results: Sequence[torch.Tensor]) -> None:
    saved = (*operands, *results) if computation.needs_results else operands
    ctx.constants = {k: x for k, x in enumerate(saved) if not isinstance(x, torch.Tensor)}
    ctx.save_for_backward(*[None if k in ctx.constants else x for k, x in enumerate(saved)])
    ctx.set_materialize_grads(False)
    if computation.links:
        needs = [getattr(x, "requires_grad", False) for x in operands]
        ctx.mark_non_differentiable(
            *[y for y, own in zip(results, computation.links) if not any(needs[k] for k in own)]
        )


def gradients(
    ctx: Context, computation: Computation, dtype: str, needed: Sequence[bool], cotangents: Sequence[Gradient]
) -> list[Gradient]:
    wrt = tuple(itertools.compress(itertools.count(), needed))
    given = {k: g for k, g in enumerate(cotangents) if g is not None and g.is_floating_point()}
    if computation.links:
        wrt = tuple([k for k in wrt if any(k in computation.links[j] for j in given)])
    if not (wrt and given):
        return [None] * len(needed)
    operands = list(ctx.saved_tensors)
    for k, constant in ctx.constants.items():
        operands[k] = constant
    found = dict(zip(wrt, computation.pull_back(functools.partial(run, dtype), operands, wrt, given)))
    return [found.get(k) for k in range(len(needed))]


def _applying(name: str, forward: Callable[..., object], backward: Callable[..., object]) -> Callable[..., object]:
    """`Function.apply` only adds the handling of torch.func, which never comes this way, to its base class's."""
    for method in (forward, backward):
        hide_from_dynamo(method)
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward), "__module__": "smallmat"}
    function = type(torch.autograd.Function)(name, (torch.autograd.Function,), methods)
    return super(torch.autograd.Function, function).apply  # type: ignore[no-any-return,unused-ignore]


@derived
def _for_anything(computation: Computation, dtype: str) -> Callable[..., object]:
    call = call_for(computation, dtype)

    def forward(ctx: Context, *operands: Operand) -> object:
        result = call(*operands)
        save(ctx, computation, operands, result if type(result) is tuple else [result])
        return result

    def backward(ctx: Context, *cotangents: Gradient) -> tuple[Gradient, ...]:
        return tuple(gradients(ctx, computation, dtype, ctx.needs_input_grad, cotangents))

    return _applying(computation.name, forward, backward)


@derived
def _for_tensors(computation: Computation, dtype: str, wrt: tuple[int, ...]) -> Callable[..., object]:
    """The commonest case, of one result, with nothing left to decide when it runs."""
    call, count = call_for(computation, dtype), len(computation.inputs)
    pull_back = functools.cache(lambda: call_for(computation.vjp(wrt, (0,)), dtype))
    places = [wrt.index(k) if k in wrt else None for k in range(count)]

    def forward(ctx: Context, *tensors: torch.Tensor) -> object:
        ctx.save_for_backward(*tensors)
        return call(*tensors)

    def backward_to_all(ctx: Context, cotangent: torch.Tensor) -> object:
        return pull_back()(*ctx.saved_tensors, cotangent)

    def backward(ctx: Context, cotangent: torch.Tensor) -> object:
        found = pull_back()(*ctx.saved_tensors, cotangent)
        return tuple([None if k is None else found[k] if len(wrt) > 1 else found for k in places])

    return _applying(computation.name, forward, backward_to_all if len(wrt) == count else backward)


def kept(value: Operand) -> Operand:
    """The caller may change a list or a NumPy array before the backward pass."""
    if type(value) is float or isinstance(value, torch.Tensor):
        return value
    return copied(np.asarray(value)) if isinstance(value, np.ndarray) else read("", value).value


def recorder(
    computation: Computation, dtype: str, operands: Sequence[Operand], pack: Pack | None
) -> Callable[..., object]:
    """The function that records a call for autograd, on operands of these types of which the same need gradients."""
    are_tensors = all(isinstance(x, torch.Tensor) for x in operands)
    if are_tensors and len(computation.results) == 1 and type(computation) is Computation and pack is None:
        wrt = tuple(k for k, x in enumerate(operands) if getattr(x, "requires_grad", False))
        if all(set(wrt) <= set(own) for own in computation.links):
            return _for_tensors(computation, dtype, wrt)
    apply = _for_anything(computation, dtype)

    def record(*operands: Operand) -> object:
        result = apply(*map(kept, operands))
        return result if pack is None else pack(result if isinstance(result, tuple) else (result,))

    return record
