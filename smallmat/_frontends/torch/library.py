"""The one registered operator, `smallmat::apply`, through which compilers, modes and subclasses see a call."""

import base64
import functools
import io
import pickle
import threading
import zlib
from collections.abc import Sequence

import torch

from ..._batch.computation import Computation
from ..._batch.keeping import KeptOnRoutine
from . import autograd, device, direct, fallback
from .state import Operand, Route, in_forward_mode, route_for


class _Flag(threading.local):
    is_on = False


_tracing_ourselves = _Flag()  # then any tangents have been dealt with, which a graph that is replayed cannot know


@KeptOnRoutine
def text_of(computation: Computation) -> str:
    """A graph holds the whole computation, since one from torch's caches is run by a process that never traced it."""
    data = io.BytesIO()
    pickler = pickle.Pickler(data, 4)
    pickler.fast = True  # so that equal computations give equal text
    pickler.dump(computation)
    return f"{computation.name}:{base64.b64encode(zlib.compress(data.getvalue())).decode()}"


@functools.lru_cache(4096)
def computation_in(text: str) -> Computation:
    computation: Computation = pickle.loads(zlib.decompress(base64.b64decode(text.rpartition(":")[2])))
    return computation


@torch.library.custom_op(
    "smallmat::apply", mutates_args=(), schema="(str text, str dtype, Tensor[] operands) -> Tensor[]"
)
def apply(text: str, dtype: str, operands: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    computation, route = computation_in(text), route_for(operands)
    if in_forward_mode() and not _tracing_ourselves.is_on:
        raise RuntimeError(
            f"{computation.name}: a traced graph has no forward mode; apply the transform before tracing"
        )
    if route is Route.DIRECT:
        return autograd.run(dtype, computation, operands)
    return list(direct.compute(computation, [x.detach().as_subclass(torch.Tensor) for x in operands], dtype))


@apply.register_fake
def _fake(text: str, dtype: str, operands: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return device.allocate(computation_in(text), operands, dtype)


def _setup(ctx: autograd.Context, inputs: tuple[str, str, list[torch.Tensor]], output: list[torch.Tensor]) -> None:
    text, dtype, operands = inputs
    ctx.call = computation_in(text), dtype
    autograd.save(ctx, computation_in(text), operands, output)


def _backward(ctx: autograd.Context, cotangents: list[autograd.Gradient]) -> object:
    computation, dtype = ctx.call
    return None, None, autograd.gradients(ctx, computation, dtype, ctx.needs_input_grad[2], cotangents)


apply.register_autograd(_backward, setup_context=_setup)


def run(computation: Computation, operands: Sequence[Operand], dtype: str) -> list[torch.Tensor]:
    _tracing_ourselves.is_on = True
    try:
        return apply(text_of(computation), dtype, fallback.as_tensors(computation, operands, dtype))
    finally:
        _tracing_ourselves.is_on = False
