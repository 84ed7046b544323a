"""A computation as ordinary torch operations: for transforms, for saved programs, and for other devices.

All of them are elementwise, so neither autocast nor TF32 can round a pose.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..._graph.ops import Computation, Op, Scan
from .arithmetic import evaluate, gated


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


def _elements(tensor: Any, ndim: int) -> list[Any]:
    return [x for row in tensor.unbind(-ndim) for x in _elements(row, ndim - 1)] if ndim else [tensor]


def _map(op: Op, tensors: Sequence[Any], real: Any) -> list[Any]:
    """`is_grads_batched` has rules for few view operations, so this keeps to unbind, expand and reshape."""
    inputs = [_elements(tensor.to(real), len(shape)) for tensor, shape in zip(tensors, op.inputs)]
    batch = torch.broadcast_shapes(*(elements[0].shape for elements in inputs))
    outputs = evaluate(gated(op, real == torch.float32), inputs, real, tensors[0].device)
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
