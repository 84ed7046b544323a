"""Both derivatives of any computation on tensors, as further computations, so that each has derivatives in turn."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ..._batch.computation import Computation
from ..._batch.scan import Scan
from ..._dispatch.computing import call_for
from . import plain
from .state import Operand, Route, route_for

Tensors = dict[int, torch.Tensor]  # by position among the inputs, or among the results


def listed(results: Any) -> list[torch.Tensor]:
    return list(results) if type(results) is tuple else [results]


def needs_results(computation: Computation) -> bool:
    """Whether its backward pass takes the results after the inputs."""
    return isinstance(computation, Scan) and not computation.wrt


@functools.lru_cache(4096)
def backward_of(
    computation: Computation, dtype: str, wrt: tuple[int, ...], given: tuple[int, ...]
) -> Callable[..., Any]:
    return call_for(computation.vjp(wrt, given), dtype)


@functools.lru_cache(4096)
def _tangent_of(computation: Computation, dtype: str, wrt: tuple[int, ...]) -> Callable[..., Any]:
    return call_for(computation.jvp(wrt, computation.floats), dtype)


class _Dual:
    """A scan run on its links and their tangents together. Every further derivative of a scan is one of this."""

    def __init__(self, scan: Scan, dtype: str, inputs: Sequence[Operand], tangents: Mapping[int, torch.Tensor]) -> None:
        self._scan, self._dtype, self._operands = scan.dual(tuple(tangents)), dtype, [*inputs, *tangents.values()]
        self._stacks = call_for(self._scan, dtype)(*self._operands)

    @property
    def tangent(self) -> torch.Tensor:
        return self._stacks.select(self._scan.rank, 1)

    def gradients(
        self, wrt: tuple[int, ...], of_links: torch.Tensor | None, of_tangents: torch.Tensor
    ) -> list[torch.Tensor]:
        both = torch.stack(
            [torch.zeros_like(of_tangents) if of_links is None else of_links, of_tangents], self._scan.rank
        )
        return listed(backward_of(self._scan, self._dtype, wrt, (0,))(*self._operands, self._stacks, both))


def pull_back(
    computation: Computation, dtype: str, saved: Sequence[Operand], wrt: tuple[int, ...], cotangents: Tensors
) -> Tensors:
    if not (isinstance(computation, Scan) and computation.wrt):
        return dict(
            zip(wrt, listed(backward_of(computation, dtype, wrt, tuple(cotangents))(*saved, *cotangents.values())))
        )
    if route_for(list(cotangents.values())) is Route.PLAIN:  # `is_grads_batched` can batch nothing but cotangents
        return dict(zip(wrt, plain.pull_back(computation, dtype, saved, wrt, cotangents)))
    # A backward pass J'g, against v, is g against Jv. The links that it reads only stand for its inputs.
    *inputs, _, g = saved
    dual = _Dual(computation.forward, dtype, inputs, {computation.wrt[k]: v for k, v in cotangents.items()})
    own = tuple(k for k in wrt if k < len(inputs))
    return dict(zip(own, dual.gradients(own, None, g) if own else ())) | (
        {len(inputs) + 1: dual.tangent} if len(inputs) + 1 in wrt else {}
    )


def push_forward(computation: Computation, dtype: str, operands: Sequence[Operand], tangents: Tensors) -> Tensors:
    if not isinstance(computation, Scan):
        found = (
            _tangent_of(computation, dtype, tuple(tangents))(*operands, *tangents.values())
            if computation.floats
            else ()
        )
        return dict(zip(computation.floats, listed(found)))
    if not computation.wrt:
        return {0: _Dual(computation, dtype, operands, tangents).tangent}
    *inputs, links, g = operands
    moved, change = {k: t for k, t in tangents.items() if k < len(inputs)}, tangents.get(len(inputs) + 1)
    if moved:
        return dict(enumerate(_Dual(computation.forward, dtype, inputs, moved).gradients(computation.wrt, change, g)))
    return {} if change is None else dict(enumerate(listed(call_for(computation, dtype)(*inputs, links, change))))
