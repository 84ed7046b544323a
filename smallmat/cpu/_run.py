"""Running a computation on float32 and float64 NumPy arrays that broadcast to `batch`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._core.levels import summed_axes
from .._graph.ops import Computation, Op, Scan
from . import _pieces as pieces
from . import _pool as pool
from ._kernels import kernel_for
from ._nest import Nest

_WORKSPACE_BYTES = 384 * 1024
_MOST_PARTIAL_SUMS = 32
_SCAN_PARTS = 2
Arrays = Sequence[np.ndarray]
Dims = tuple[int, ...]


def run(computation: Computation, single: bool, inputs: Arrays, outputs: Arrays, batch: Dims) -> Nest | None:
    """Fill `outputs`. Returns the nest if that took just one, so that the native entry can repeat it."""
    if 0 in batch:
        for output in outputs:
            output[...] = 0  # a sum over nothing
        return None
    if isinstance(computation, Scan) and computation.wrt:
        _scan_backward(computation, single, inputs, outputs, batch)
        return None
    if isinstance(computation, Op) and any(summed_axes(computation, outputs, batch)):
        return _map_and_sum(computation, single, inputs, outputs, batch)
    nest = nest_for(computation, single, inputs, outputs, batch)
    _run_pieces(nest, [None] * pieces.for_the_threads(nest.nanoseconds))
    return nest


def nest_for(computation: Computation, single: bool, inputs: Arrays, outputs: Arrays, batch: Dims) -> Nest:
    if isinstance(computation, Op):
        return Nest(computation, single, [*inputs, *outputs], batch)
    arrays = [_along(computation.links, computation.axis), outputs[0], *inputs, outputs[0]]
    axis = len(batch) + computation.axis
    return Nest(computation.step, single, arrays, batch, scan_axis=axis, parents={1: len(arrays) - 1})


def _along(links: np.ndarray, axis: int) -> np.ndarray:
    return links.reshape(-1, *(1,) * (-1 - axis))


def _run_pieces(nest: Nest, shifts: Sequence[Sequence[int] | None]) -> None:
    if len(shifts) == 1:
        nest.run(shifts=shifts[0])
        return
    kernel_for(nest.spec)  # compile here, not in a worker
    pool.run_all([functools.partial(nest.run, k, len(shifts), shift) for k, shift in enumerate(shifts)])


def _take(array: np.ndarray, record: Dims, block: Sequence[slice]) -> np.ndarray:
    """The part of an operand that a block of the batch uses."""
    own = array.shape[: array.ndim - len(record)]
    cuts: list[Any] = [cut if size > 1 else slice(None) for cut, size in zip(block[len(block) - len(own) :], own)]
    return array[(*cuts, ...)]


def _blocks(batch: Dims, axes: Sequence[int], most: int) -> Iterator[tuple[list[slice], Dims]]:
    """Cut the batch along `axes` into blocks of at most `most` positions on them: (slices, shape) of each."""
    lengths = list(batch)
    for axis in reversed(axes):
        lengths[axis] = max(1, min(batch[axis], most))
        most //= lengths[axis]
    for starts in itertools.product(*(range(0, size, length) for size, length in zip(batch, lengths))):
        shape = tuple(min(length, size - start) for start, length, size in zip(starts, lengths, batch))
        yield [slice(start, start + size) for start, size in zip(starts, shape)], shape


def _map_and_sum(op: Op, single: bool, inputs: Arrays, outputs: Arrays, batch: Dims) -> Nest | None:
    """Sums are formed in float64, in parts that depend on the shapes alone, so any thread count gives the same."""
    axes = summed_axes(op, outputs, batch)
    summed = [k for k in range(len(outputs)) if axes[k]]
    needed = sum(8 * outputs[k].size for k in summed)
    largest = max(summed, key=lambda k: outputs[k].size)
    kept = [axis for axis, size in enumerate(batch) if size > 1 and axis not in axes[largest]]
    if needed > _WORKSPACE_BYTES and kept:
        others = tuple(k for k in summed if axes[k] != axes[largest])
        if others:  # they cannot be cut along the same axes
            for part in (others, tuple(k for k in range(len(outputs)) if k not in others)):
                _map_and_sum(op.only(part), single, inputs, [outputs[k] for k in part], batch)
            return None
        for block, shape in _blocks(batch, kept, math.prod(batch[a] for a in kept) * _WORKSPACE_BYTES // (2 * needed)):
            results = [_take(array, output.shape, block) for array, output in zip(outputs, op.outputs)]
            _map_and_sum(op, single, [_take(*operand, block) for operand in zip(inputs, op.inputs)], results, shape)
        return None

    most = max(1, min(_MOST_PARTIAL_SUMS, _WORKSPACE_BYTES // needed, math.prod(batch) // 4096))
    totals = {k: np.zeros((most, *outputs[k].shape)) for k in summed}
    arrays = [*inputs, *(totals[k][0, ...] if k in totals else output for k, output in enumerate(outputs))]
    nest = Nest(op, single, arrays, batch, adds=[len(inputs) + k for k in summed])
    apart = [0] * len(inputs) + [totals[k].strides[0] if k in totals else 0 for k in range(len(outputs))]
    parts = min(most, pieces.worthwhile(nest.nanoseconds))
    _run_pieces(nest, [[part * distance for distance in apart] for part in range(parts)])
    with np.errstate(all="ignore"):
        for k, total in totals.items():
            outputs[k][...] = total[:parts].sum(axis=0)
    return nest


def _scan_backward(scan: Scan, single: bool, inputs: Arrays, outputs: Arrays, batch: Dims) -> None:
    """From the leaves to the roots, each link adds its share to its parent's cotangent."""
    *operands, result, cotangent = inputs
    record, axis = scan.inputs[-1], len(batch) + scan.axis
    records = [output.shape for output in scan.outputs]
    summed = [k for k, axes in enumerate(summed_axes(scan, outputs, batch)) if axes]
    totals = {k: np.zeros((_SCAN_PARTS, *outputs[k].shape)) for k in summed}
    real = np.dtype(np.float32 if single else np.float64)
    # A gradient with the cotangent's shape can hold it meanwhile: each record is read before it is written.
    holder = next((output for output in outputs if (output.shape, output.dtype) == (result.shape, real)), None)
    links = _along(-scan.links[::-1], scan.axis)

    def run_block(part: int, block: list[slice], shape: Dims) -> None:
        running = np.empty(shape + record, real) if holder is None else _take(holder, record, block)
        running[...] = _take(cotangent, record, block)
        block = [slice(None, None, -1) if k == axis else cut for k, cut in enumerate(block)]
        running = np.flip(running, axis)
        arrays = [links, _take(result, record, block), *(_take(*x, block) for x in zip(operands, scan.inputs)), running]
        first_gradient = len(arrays) + 1
        targets = [totals[k][part, ...] if k in totals else output for k, output in enumerate(outputs)]
        arrays += [running, *(_take(*x, block) for x in zip(targets, records))]
        adds = [first_gradient - 1, *(first_gradient + k for k in summed)]
        parents = {1: 1, first_gradient - 1: first_gradient - 1}
        Nest(scan.step, single, arrays, shape, adds=adds, scan_axis=axis, parents=parents).run()

    def run_part(part: int) -> None:
        most = _WORKSPACE_BYTES // (batch[axis] * math.prod(record) * real.itemsize)
        blocks = _blocks(batch, [k for k in range(len(batch)) if k != axis], most)
        for block, shape in itertools.islice(blocks, part, None, _SCAN_PARTS):
            run_block(part, block, shape)

    parts = _SCAN_PARTS if result.nbytes > _WORKSPACE_BYTES // 2 else 1
    pool.run_all([functools.partial(run_part, part) for part in range(parts)])
    with np.errstate(all="ignore"):
        for k, total in totals.items():
            outputs[k][...] = total.sum(axis=0)
