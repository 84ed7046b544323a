"""A computation as ordinary torch operations: for transforms, for saved programs, and for other devices.

All of them are elementwise, so neither autocast nor TF32 can round a pose.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ..._graph.derivatives import with_gates
from ..._graph.graph import Graph, Instruction, freeze, placeholders
from ..._graph.lowering import for_precision
from ..._graph.ops import Computation, Op, Scan

_RULES: dict[str, Callable[..., Any]] = {
    **{kind: getattr(operator, kind) for kind in ("add", "sub", "mul", "neg", "lt", "le", "eq")},
    **{kind: getattr(torch, kind) for kind in ("abs", "sqrt", "sin", "cos", "exp", "log", "div")},
    "and": torch.logical_and,
    "or": torch.logical_or,
    "not": torch.logical_not,
    "select": torch.where,
    "stop": torch.detach,
    "gate": lambda live, x: torch.where(live, x, 1),
}


def _atan2(y: Any, x: Any) -> Any:
    """With derivative 0 at the origin, as in the kernels."""
    away = (x != 0) | (y != 0)
    return torch.where(away, torch.atan2(y, torch.where(away, x, 1)), torch.atan2(y.detach(), x.detach()))


def working_dtype(dtype: Any) -> Any:
    return torch.float64 if dtype == torch.float64 else torch.float32


def as_tensors(operands: Sequence[Any], dtype: Any) -> list[Any]:
    """Numbers and NumPy arrays as tensors beside the others."""
    like, real = next(x for x in operands if isinstance(x, torch.Tensor)), working_dtype(dtype)
    return [
        x if isinstance(x, torch.Tensor) else
        like.new_tensor(np.array(x, np.float64), dtype=real) if isinstance(x, np.ndarray) else
        like.new_full((), x, dtype=real)
        for x in operands
    ]  # fmt: skip


@functools.lru_cache(512)
def _gated(op: Op, single: bool) -> Graph:
    inputs = [placeholders(k, math.prod(shape)) for k, shape in enumerate(op.inputs)]
    return freeze(with_gates(for_precision(op.graph, single), inputs), inputs)


def _evaluate(graph: Graph, inputs: Sequence[Sequence[Any]], real: Any, device: Any) -> list[list[Any]]:
    def rule(instruction: Instruction, args: list[Any]) -> Any:
        kind, _, detail = instruction
        if kind in ("const", "flag"):
            return torch.full((), detail, dtype=real if kind == "const" else torch.bool, device=device)
        if kind == "item":
            return args[0][detail]
        if kind != "loop":
            return _atan2(*args) if kind == "atan2" else _RULES[kind](*args)
        # A traced loop cannot end early, so it runs to its limit.
        args, size = [arg.detach() for arg in args], len(detail.body.outputs[0])
        state, done = args[:size], torch.full((), False, device=device)
        for _ in range(detail.limit):
            following, (finished,) = _evaluate(detail.body, [state, args[size:]], real, device)
            state, done = [torch.where(done, old, new) for old, new in zip(state, following)], done | finished
        return state

    return graph.evaluate(inputs, rule)


def _elements(tensor: Any, ndim: int) -> list[Any]:
    return [x for row in tensor.unbind(-ndim) for x in _elements(row, ndim - 1)] if ndim else [tensor]


def _map(op: Op, tensors: Sequence[Any], real: Any) -> list[Any]:
    """`is_grads_batched` has rules for few view operations, so this keeps to unbind, expand and reshape."""
    inputs = [_elements(tensor.to(real), len(shape)) for tensor, shape in zip(tensors, op.inputs)]
    batch = torch.broadcast_shapes(*(elements[0].shape for elements in inputs))
    outputs = _evaluate(_gated(op, real == torch.float32), inputs, real, tensors[0].device)
    return [
        torch.stack([value.expand(batch) for value in values], -1).reshape((*batch, *output.shape))
        for values, output in zip(outputs, op.outputs)
    ]


def _scan(scan: Scan, tensors: Sequence[Any], real: Any) -> Any:
    """By doubling: each round, every link takes in as many ancestors as it already holds."""
    (links,) = _map(scan.chain.local, tensors, real)
    record = scan.outputs[0].shape
    axis = scan.axis - len(record)
    ancestors = np.array(scan.parent_of(int(links.shape[axis])), np.int64)
    shape = (-1, *[1] * (-1 - axis))
    links = links.unflatten(axis, (1, len(ancestors))).squeeze(axis - 1)  # a replay at another length must fail
    while (ancestors >= 0).any():
        index = torch.tensor(ancestors, device=links.device)
        (joined,) = _map(scan.chain.combine, [links.index_select(axis, index.clamp(min=0)), links], real)
        links = torch.where(index.reshape(shape) >= 0, joined, links)
        ancestors = np.where(ancestors >= 0, ancestors[ancestors], -1)
    return links


def run(computation: Computation, operands: Sequence[Any], dtype: Any) -> list[Any]:
    tensors, real = as_tensors(operands, dtype), working_dtype(dtype)
    if isinstance(computation, Op):
        results = _map(computation, tensors, real)
    elif computation.wrt:
        return _scan_backward(computation, tensors, dtype)
    else:
        results = [_scan(computation, tensors, real)]
    return [
        result if boolean else result.to(dtype) if like is None else
        result.sum_to_size(tensors[like].shape).to(tensors[like].dtype)
        for result, (_, boolean, like) in zip(results, computation.outputs)
    ]  # fmt: skip


def _scan_backward(scan: Scan, tensors: Sequence[Any], dtype: Any) -> list[Any]:
    *inputs, _, cotangent = tensors
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        inputs = [x.view_as(x) for x in inputs]  # the same tensor may be two inputs
        (result,) = run(Scan(scan.chain, scan.axis, scan.parents), inputs, dtype)
        wanted = [inputs[k] for k in scan.wrt]
        return list(torch.autograd.grad(result, wanted, cotangent, create_graph=create_graph, allow_unused=True))
