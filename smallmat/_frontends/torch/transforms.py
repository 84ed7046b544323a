"""torch.func and forward mode. The innermost transform is taken off, and what is left is an ordinary call again.

A public `Function` with `vmap` and `jvp` methods is three times slower, and silently zeroes second derivatives.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from ..._batch.computation import Computation
from ..._batch.scan import Scan
from ..._dispatch.computing import call_for
from . import autograd, derivatives, plain, state
from .derivatives import listed
from .state import Operand

Interpreter = Any  # torch's private object for one level of transform


def _each_tensor(function: Any, operands: Sequence[Operand], *args: object) -> list[Operand]:
    return [function(x, *args) if isinstance(x, torch.Tensor) else x for x in operands]


def _lifted(interpreter: Interpreter, operands: Sequence[Operand]) -> list[Operand]:
    """`interpreter.lift` does the same by way of pytrees, which take a seventh of a small call."""
    return _each_tensor(interpreter._cptr.lift, operands)


def _again(computation: Computation, operands: Sequence[Operand], dtype: str) -> list[torch.Tensor]:
    """Only the last level need read and check the arguments again."""
    if state.route_for([x for x in operands if isinstance(x, torch.Tensor)]) is state.Route.TRANSFORM:
        return run(computation, operands, dtype)
    return listed(call_for(computation, dtype)(*operands))


@functools.lru_cache(4096)
def _batched(computation: Computation, mapped: tuple[bool, ...]) -> Computation:
    return computation.batched(mapped)


def _vmap(
    interpreter: Interpreter, computation: Computation, operands: Sequence[Operand], dtype: str
) -> list[torch.Tensor]:
    functorch, level = torch._C._functorch, interpreter.level()
    is_second_order = isinstance(computation, Scan) and bool(computation.wrt)
    operands = plain.as_tensors(computation, operands, dtype) if is_second_order else operands
    pairs: list[tuple[Any, int | None]] = [
        functorch._unwrap_batched(x, level) if isinstance(x, torch.Tensor) else (x, None) for x in operands
    ]
    mapped = tuple([axis is not None for _, axis in pairs])
    with interpreter.lower():
        inputs = [x.movedim(axis, 0) if axis else x for x, axis in pairs]
        if not any(mapped):
            return _again(computation, inputs, dtype)
        if is_second_order:  # its own derivatives run the scan again, from the inputs alone
            inputs = [x if own else x.expand(interpreter.batch_size(), *x.shape) for x, own in zip(inputs, mapped)]
            mapped = (True,) * len(inputs)
        results = _again(_batched(computation, mapped), inputs, dtype)
    return [functorch._add_batch_dim(result, 0, level) for result in results]


def _one_level_down(
    interpreter: Interpreter, computation: Computation, operands: Sequence[Operand], dtype: str
) -> list[torch.Tensor]:
    functorch, level = torch._C._functorch, interpreter.level()
    inputs = _each_tensor(functorch._unwrap_for_grad, operands, level)
    with interpreter.lower():
        results = _again(computation, inputs, dtype)
    return [functorch._wrap_for_grad(result, level) for result in results]


@functools.cache
def _at_one_level() -> Any:
    class Smallmat(torch.autograd.function._SingleLevelFunction):  # type: ignore[misc,unused-ignore]
        @staticmethod
        def forward(
            ctx: autograd.Context, interpreter: Interpreter, computation: Computation, dtype: str, *operands: Operand
        ) -> object:
            with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):  # `lower` turns off what was off
                results = _one_level_down(interpreter, computation, operands, dtype)
            ctx.call = computation, dtype
            autograd.save(ctx, computation, operands, results)
            return tuple(results)

        @staticmethod
        def backward(ctx: autograd.Context, *cotangents: autograd.Gradient) -> object:
            computation, dtype = ctx.call
            return None, None, None, *autograd.gradients(ctx, computation, dtype, ctx.needs_input_grad[3:], cotangents)

    return Smallmat


def _grad(
    interpreter: Interpreter, computation: Computation, operands: Sequence[Operand], dtype: str
) -> list[torch.Tensor]:
    level, unwrap = interpreter.level(), torch._C._functorch._unwrap_for_grad
    if not state.needs_gradient([x for x in operands if isinstance(x, torch.Tensor) and unwrap(x, level) is not x]):
        return _one_level_down(interpreter, computation, operands, dtype)
    lifted = _lifted(interpreter, [autograd.kept(x) for x in operands])
    with torch._functorch.utils.enable_single_level_autograd_function():
        return list(_at_one_level().apply(interpreter, computation, dtype, *lifted))


def _forward_mode(
    interpreter: Interpreter | None, computation: Computation, operands: Sequence[Operand], dtype: str
) -> list[torch.Tensor]:
    """With no interpreter, these are the dual tensors of `forward_ad` itself."""
    if interpreter is not None:
        operands = _lifted(interpreter, operands)
    pairs = [forward_ad.unpack_dual(x, level=0) if isinstance(x, torch.Tensor) else (x, None) for x in operands]
    primals, tangents = [x for x, _ in pairs], {k: t for k, (_, t) in enumerate(pairs) if t is not None}
    if state.needs_gradient([x for x in operands if isinstance(x, torch.Tensor)]):
        return plain.run(computation, operands, dtype)  # its backward pass would have to find the tangents again
    if interpreter is None:
        results = listed(call_for(computation, dtype)(*primals))
        changes = derivatives.push_forward(computation, dtype, primals, tangents)
    else:
        functorch, level = torch._C._functorch, interpreter.level()
        results, changes = _one_level_down(interpreter, computation, primals, dtype), {}
        if tangents:
            primals = _each_tensor(functorch._unwrap_for_grad, primals, level)
            tangents = {k: functorch._unwrap_for_grad(t, level) for k, t in tangents.items()}
            with interpreter.lower():
                changes = derivatives.push_forward(computation, dtype, primals, tangents)
            changes = {k: functorch._wrap_for_grad(t, level) for k, t in changes.items()}
    return [forward_ad.make_dual(y, changes[k], level=0) if k in changes else y for k, y in enumerate(results)]


_RULES = {"Vmap": _vmap, "Grad": _grad, "Jvp": _forward_mode}


def run(computation: Computation, operands: Sequence[Operand], dtype: str) -> list[torch.Tensor]:
    functorch = torch._C._functorch
    alive, innermost = _each_tensor(functorch.unwrap_if_dead, operands), functorch.peek_interpreter_stack()
    if innermost is None and any(a is not b for a, b in zip(alive, operands)):  # as in the function that `vjp` returns
        return listed(call_for(computation, dtype)(*alive))
    if innermost is None:
        is_dual = not any(functorch.is_functorch_wrapped_tensor(x) for x in alive if isinstance(x, torch.Tensor))
        return _forward_mode(None, computation, alive, dtype) if is_dual else plain.run(computation, alive, dtype)
    rule = _RULES.get(innermost.key().name)
    if rule is None or (rule is _grad and state.has_tangents([x for x in alive if isinstance(x, torch.Tensor)])):
        return plain.run(computation, alive, dtype)
    return rule(torch._functorch.pyfunctorch.coerce_cinterpreter(innermost), computation, alive, dtype)
