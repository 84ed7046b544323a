"""torch.func and forward mode. The innermost transform is taken off, and what is left is an ordinary call again.

A public `Function` with `vmap` and `jvp` methods is three times slower, and silently zeroes second derivatives.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch
from torch.autograd import forward_ad

from ..._batch.computation import Computation
from . import autograd, fallback, private, state
from .state import Operand

if TYPE_CHECKING:
    from torch._functorch.pyfunctorch import FuncTorchInterpreter as Interpreter


def _each_tensor(function: Callable[..., torch.Tensor], operands: Sequence[Operand], *args: object) -> list[Operand]:
    return [function(x, *args) if isinstance(x, torch.Tensor) else x for x in operands]


def _lifted(interpreter: Interpreter, operands: Sequence[Operand]) -> list[Operand]:
    """`interpreter.lift` does the same by way of pytrees, which take a seventh of a small call."""
    return _each_tensor(interpreter._cptr.lift, operands)


def _again(computation: Computation, operands: Sequence[Operand], dtype: str) -> list[torch.Tensor]:
    """Only the last level need read and check the arguments again."""
    if state.route_for([x for x in operands if isinstance(x, torch.Tensor)]) is state.Route.TRANSFORM:
        return run(computation, operands, dtype)
    return autograd.run(dtype, computation, operands)


def _vmap(
    interpreter: Interpreter, computation: Computation, operands: Sequence[Operand], dtype: str
) -> list[torch.Tensor]:
    level = interpreter.level()
    pairs = [private.unwrap_batched(x, level) if isinstance(x, torch.Tensor) else (x, None) for x in operands]
    mapped = tuple([axis is not None for _, axis in pairs])
    with interpreter.lower():
        inputs = [torch.movedim(x, axis, 0) if axis else x for x, axis in pairs]
        if not any(mapped):
            return _again(computation, inputs, dtype)
        results = _again(computation.batched(mapped), inputs, dtype)
    return [private.wrap_batched(result, 0, level) for result in results]


def _one_level_down(
    interpreter: Interpreter, computation: Computation, operands: Sequence[Operand], dtype: str
) -> list[torch.Tensor]:
    level = interpreter.level()
    inputs = _each_tensor(private.unwrap_for_grad, operands, level)
    with interpreter.lower():
        results = _again(computation, inputs, dtype)
    return [private.wrap_for_grad(result, level) for result in results]


@functools.cache
def _at_one_level() -> type[torch.autograd.Function]:
    class Smallmat(private.SingleLevelFunction):  # type: ignore[misc,unused-ignore]
        @staticmethod
        def forward(
            ctx: autograd.Context, interpreter: Interpreter, computation: Computation, dtype: str, *operands: Operand
        ) -> object:
            with torch.enable_grad(), private.set_forward_grad_enabled(True):  # `lower` turns off what was off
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
    level, unwrap = interpreter.level(), private.unwrap_for_grad
    if not state.needs_gradient([x for x in operands if isinstance(x, torch.Tensor) and unwrap(x, level) is not x]):
        return _one_level_down(interpreter, computation, operands, dtype)
    lifted = _lifted(interpreter, [autograd.kept(x) for x in operands])
    with private.allowing_single_level():
        return list(_at_one_level().apply(interpreter, computation, dtype, *lifted))


def _push_forward(
    computation: Computation, dtype: str, primals: Sequence[Operand], tangents: dict[int, torch.Tensor]
) -> dict[int, torch.Tensor]:
    if not (computation.floats and tangents):
        return {}
    return dict(
        zip(computation.floats, autograd.run(dtype, computation.jvp(tuple(tangents)), [*primals, *tangents.values()]))
    )


def _forward_mode(
    interpreter: Interpreter | None, computation: Computation, operands: Sequence[Operand], dtype: str
) -> list[torch.Tensor]:
    """With no interpreter, these are the dual tensors of `forward_ad` itself."""
    if interpreter is not None:
        operands = _lifted(interpreter, operands)
    pairs = [forward_ad.unpack_dual(x, level=0) if isinstance(x, torch.Tensor) else (x, None) for x in operands]
    primals, tangents = [x for x, _ in pairs], {k: t for k, (_, t) in enumerate(pairs) if t is not None}
    if state.needs_gradient([x for x in operands if isinstance(x, torch.Tensor)]):
        return fallback.run(computation, operands, dtype)  # its backward pass would have to find the tangents again
    if interpreter is None:
        results = autograd.run(dtype, computation, primals)
        changes = _push_forward(computation, dtype, primals, tangents)
    else:
        level = interpreter.level()
        results, changes = _one_level_down(interpreter, computation, primals, dtype), {}
        if tangents:
            primals = _each_tensor(private.unwrap_for_grad, primals, level)
            tangents = {k: private.unwrap_for_grad(t, level) for k, t in tangents.items()}
            with interpreter.lower():
                changes = _push_forward(computation, dtype, primals, tangents)
            changes = {k: private.wrap_for_grad(t, level) for k, t in changes.items()}
    return [forward_ad.make_dual(y, changes[k], level=0) if k in changes else y for k, y in enumerate(results)]


_RULES = {"Vmap": _vmap, "Grad": _grad, "Jvp": _forward_mode}


def run(computation: Computation, operands: Sequence[Operand], dtype: str) -> list[torch.Tensor]:
    alive, innermost = _each_tensor(private.unwrap_if_dead, operands), private.innermost_transform()
    if innermost is None and any(a is not b for a, b in zip(alive, operands)):  # as in the function that `vjp` returns
        return autograd.run(dtype, computation, alive)
    if innermost is None:
        is_dual = not any(private.is_wrapped(x) for x in alive if isinstance(x, torch.Tensor))
        return _forward_mode(None, computation, alive, dtype) if is_dual else fallback.run(computation, alive, dtype)
    rule = _RULES.get(innermost.key().name)
    if rule is None or (rule is _grad and state.has_tangents([x for x in alive if isinstance(x, torch.Tensor)])):
        return fallback.run(computation, alive, dtype)
    return rule(private.as_interpreter(innermost), computation, alive, dtype)
