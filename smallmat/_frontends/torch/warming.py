"""The part of `warmup` that is done on tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import torch

from ..._core.take import Take
from ..._dispatch.public import Public

Usual = Callable[[Callable[..., torch.Tensor]], tuple[Public, Sequence[object], Mapping[str, object]]]


def _needing_gradients(nested: object) -> Iterator[torch.Tensor]:
    if isinstance(nested, Take):
        yield from _needing_gradients(nested._array)
    elif isinstance(nested, list | tuple):
        for item in nested:
            yield from _needing_gradients(item)
    elif isinstance(nested, torch.Tensor) and nested.requires_grad:
        yield nested


@torch.inference_mode(False)
@torch.enable_grad()
def differentiate(f: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> None:
    """With the cotangents that most losses give: dense ones, and the broadcast ones of a plain `sum`."""
    outputs, inputs = list(_needing_gradients(f(*args, **kwargs))), list(_needing_gradients([*args, *kwargs.values()]))
    for ones in (torch.ones_like, lambda y: y.new_ones(()).expand(y.shape)) if outputs and inputs else ():
        torch.autograd.grad(outputs, inputs, list(map(ones, outputs)), retain_graph=True, allow_unused=True)


def warm_usual(usual: Usual, dtype: str, device: object, backward: bool) -> None:
    """`usual(zeros)` gives a call whose arrays come from `zeros(shape)`."""
    f, args, kwargs = usual(lambda shape: torch.zeros(shape, dtype=getattr(torch, dtype), device=device))
    f(*args, **kwargs)
    if backward:
        with torch.inference_mode(False):
            f, args, kwargs = usual(
                lambda shape: torch.zeros(shape, dtype=getattr(torch, dtype), device=device, requires_grad=True)
            )
        differentiate(f, args, kwargs)
