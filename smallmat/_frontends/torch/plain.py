"""A computation as ordinary torch operations: for saved programs, for other devices, and wherever all else fails.

The arithmetic is all elementwise, so neither autocast nor TF32 can round a pose.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from ..._batch.computation import Computation, Labels, Lookup, Supplied
from ..._batch.guards import with_gap_inputs
from ..._batch.scan import Scan
from ..._core.dtypes import is_wider, working
from ..._graph.routines import Routine
from .arithmetic import evaluate, gated
from .state import Operand, dtype_name, first_tensor


def as_tensors(computation: Computation, operands: Sequence[Operand], dtype: str) -> list[torch.Tensor]:
    """Numbers and NumPy arrays as tensors beside the others. Indices and time stamps keep their digits."""
    like, scalars = first_tensor(operands), tuple(k for k in range(len(operands)) if not computation.records[k])
    exact = {k for pair in with_gap_inputs(computation.routine, scalars, scalars)[1] for k in pair}
    exact.update(lookup.operand for lookup in computation.lookups)

    def as_tensor(k: int, value: np.ndarray | float) -> torch.Tensor:
        is_whole = np.asarray(value).dtype.kind in "iu"
        own = working(dtype) if k not in exact or (like.is_mps and not is_whole) else "int64" if is_whole else "float64"
        if isinstance(value, np.ndarray):
            return like.new_tensor(np.array(value, own), dtype=getattr(torch, own))
        return like.new_full((), value, dtype=getattr(torch, own))

    return [x if isinstance(x, torch.Tensor) else as_tensor(k, x) for k, x in enumerate(operands)]


def _gap(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """a - b, with the whole parts subtracted as integers."""
    if a.is_floating_point() and b.is_floating_point():
        return a - b if a.is_mps else a.double() - b.double()
    wholes = [
        x.detach().nan_to_num(0, 0, 0).clamp(-(2.0**62), 2.0**62).long() if x.is_floating_point() else x.long()
        for x in (a, b)
    ]
    gap = wholes[0] - wholes[1]
    for x, whole, sign in zip((a, b), wholes, (1, -1)):
        if x.is_floating_point():
            gap = (gap.float() if x.is_mps else gap.double()) + sign * (x - whole)
    return gap


class Layout:
    """Moves tensors between their own axes and one axis for each loop, along which they broadcast."""

    def __init__(self, computation: Computation, tensors: Sequence[torch.Tensor], *, is_lenient: bool = False) -> None:
        """Off the CPU, or if it `is_lenient`, an index that is out of range counts as missing."""
        self._is_lenient = is_lenient
        self._computation, self._tensors, self._rank = computation, tensors, computation.rank
        self.sizes = computation.sizes([x.shape for x in tensors])
        found = [self._look_up(*pair) for pair in zip(computation.lookups, self.sizes[self._rank :])]
        self._positions, self._present = [x for x, _ in found], [x for _, x in found]

    def _aligned(self, tensor: torch.Tensor, labels: Labels) -> torch.Tensor:
        """No size is spelt out, so that a traced program runs at other sizes."""
        for axis in reversed([axis for axis, label in enumerate(labels) if label is None]):
            tensor = tensor.squeeze(axis)
        for label in range(min((x for x in labels if x is not None), default=self._rank), self._rank):
            if label not in labels:
                tensor = tensor.unsqueeze(label - min(x for x in labels if x is not None))
        return tensor

    def _look_up(self, lookup: Lookup, length: int) -> tuple[torch.Tensor, torch.Tensor]:
        index = self._aligned(self._tensors[lookup.operand], self._computation.inputs[lookup.operand]).long()
        missing, is_inside = (
            lookup.missing_index(length),
            (index >= (-length if lookup.wraps else 0)) & (index < length),
        )
        present = index != missing if missing is not None else torch.ones_like(is_inside)
        if self._is_lenient or not index.is_cpu:
            present = present & is_inside
        index = torch.where(index < 0, index + length, index)
        return torch.where(present, torch.where(is_inside, index, length + 1), 0), present  # torch refuses a bad one

    def _places(self, labels: Labels) -> tuple[torch.Tensor, ...]:
        counted = [torch.arange(1 if x is None else self.sizes[x], device=self._tensors[0].device) for x in labels]
        return tuple(
            self._positions[label - self._rank]
            if label is not None and label >= self._rank
            else self._aligned(own, (label,))
            for label, own in zip(labels, counted)
        )

    def _gathered(self, tensor: torch.Tensor, labels: Labels) -> torch.Tensor:
        lookup = self._computation.lookup_of(labels)
        if lookup is None:
            return self._aligned(tensor, labels)
        axis = labels.index(self._rank + lookup)
        if tensor.shape[axis] == 0:  # absent records are read from position 0
            tensor = tensor.sum(axis, keepdim=True)
        return tensor[self._places(labels)]

    def _masked(self, value: torch.Tensor, ndim: int, *inputs: int) -> torch.Tensor:
        for lookup in (self._computation.lookup_of(self._computation.operands[k]) for k in inputs):
            if lookup is not None:
                value = torch.where(self._present[lookup][(..., *[None] * ndim)], value, math.nan)
        return value

    def _supplied(self, supplied: Supplied, real: torch.dtype) -> torch.Tensor:
        like = self._tensors[0]
        if isinstance(supplied.source, tuple) or supplied.label is None:
            return like.new_tensor(supplied.array(()), dtype=real)
        counted = torch.arange(self.sizes[supplied.label], dtype=real, device=like.device)
        return counted if supplied.source == "position" else torch.ones_like(counted).sum()

    def records(self, real: str, *, all_gaps: bool = False) -> tuple[Routine, list[torch.Tensor]]:
        """A routine, and what it takes, in the working dtype."""
        computation, dtype = self._computation, getattr(torch, real)
        given = [*self._tensors, *(self._supplied(x, dtype) for x in computation.supplied)]
        own = [self._gathered(*pair) for pair in zip(given, computation.operands)]
        scalars = tuple(k for k in range(len(self._tensors)) if not computation.records[k])
        wide = scalars if all_gaps else tuple(k for k in scalars if is_wider(dtype_name(own[k].dtype), real))
        routine, pairs = with_gap_inputs(computation.routine, wide, scalars)
        values = [self._masked(x.to(dtype), len(computation.records[k]), k) for k, x in enumerate(own)]
        for lookup, present in zip(computation.lookups, self._present):
            values[lookup.operand] = present.to(dtype)
        return routine, values + [self._masked(_gap(own[a], own[b]).to(dtype), 0, a, b) for a, b in pairs]

    def scattered(self, values: torch.Tensor, labels: Labels) -> torch.Tensor:
        """A result, from its value at every position of the loops."""
        lookup = self._computation.lookup_of(labels)
        if lookup is None:
            summed = [label for label in range(self._rank) if label not in labels]
            values = values.sum(summed) if summed else values
            for axis, label in enumerate(labels):
                values = values.unsqueeze(axis) if label is None else values
            return values
        shape = [1 if label is None else self.sizes[label] for label in labels]
        record, rows = values.shape[self._rank :], math.prod(shape)
        flat: torch.Tensor = sum(
            place * math.prod(shape[axis + 1 :]) for axis, place in enumerate(self._places(labels))
        )
        total, each = values.new_zeros((max(rows, 1), *record)), values.reshape((-1, *record))
        total = total.index_add(0, flat.expand(values.shape[: self._rank]).reshape(-1), each)
        return (total if rows else total[:0]).reshape((*shape, *record))


def _elements(tensor: torch.Tensor, ndim: int) -> list[torch.Tensor]:
    return [x for row in tensor.unbind(-ndim) for x in _elements(row, ndim - 1)] if ndim else [tensor]


def _map(routine: Routine, tensors: Sequence[torch.Tensor], rank: int) -> list[torch.Tensor]:
    """`is_grads_batched` has rules for few view operations, so this keeps to unbind, expand and reshape."""
    inputs, real = [_elements(tensor, len(shape)) for tensor, shape in zip(tensors, routine.inputs)], tensors[0].dtype
    batch = torch.broadcast_shapes((1,) * rank, *(elements[0].shape for elements in inputs))
    outputs = evaluate(gated(routine, real == torch.float32), inputs, real, tensors[0].device)
    return [
        torch.stack([value.expand(batch) for value in values], -1).reshape((*batch, *output.shape))
        for values, output in zip(outputs, routine.outputs)
    ]


def _scan(scan: Scan, links: torch.Tensor) -> torch.Tensor:
    axis = scan.label - links.ndim
    length = int(links.shape[axis])
    shape = (-1, *[1] * (-1 - axis))
    if torch._C._is_tracing():  # a replay at another length must fail
        links = links.unflatten(axis, (1, length)).squeeze(axis - 1)
    for ancestors in scan.rounds(length):
        index = torch.tensor(ancestors, device=links.device)
        (joined,) = _map(scan.combine, [links.index_select(axis, index.clamp(min=0)), links], scan.rank)
        links = torch.where(index.reshape(shape) >= 0, joined, links)
    return links


def run(computation: Computation, operands: Sequence[Operand], dtype: str) -> list[torch.Tensor]:
    tensors = as_tensors(computation, operands, dtype)
    if isinstance(computation, Scan) and computation.wrt:
        *inputs, _, cotangent = tensors
        return pull_back(computation.forward, dtype, inputs, computation.wrt, {0: cotangent})
    layout = Layout(computation, tensors)
    values = _map(*layout.records(working(dtype)), computation.rank)
    if isinstance(computation, Scan):
        values = [_scan(computation, values[0])]
    dtypes = computation.result_dtypes(dtype, [dtype_name(x.dtype) for x in tensors])
    return [
        layout.scattered(value.long() if own == "int64" else value, result.labels).to(getattr(torch, own))
        for value, result, own in zip(values, computation.results, dtypes)
    ]


def pull_back(
    computation: Computation,
    dtype: str,
    operands: Sequence[Operand],
    wrt: Sequence[int],
    cotangents: Mapping[int, torch.Tensor],
) -> list[torch.Tensor]:
    """By torch's own autograd. An input that no result depends on gets None."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # The same tensor may be two inputs, and one may have been saved without its history.
        inputs = [
            x.view_as(x) if x.requires_grad or k not in wrt else x.detach().requires_grad_()
            for k, x in enumerate(as_tensors(computation, operands, dtype))
        ]
        results = run(computation, inputs, dtype)
        own, wanted = [results[k] for k in cotangents], [inputs[k] for k in wrt]
        return list(
            torch.autograd.grad(own, wanted, [*cotangents.values()], create_graph=create_graph, allow_unused=True)
        )
