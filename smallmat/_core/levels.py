"""Turning batch axes into as few nested loops as their strides allow. Shared by the CPU and GPU back ends."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._graph.ops import Computation


class Level(NamedTuple):
    """One loop: its length, each operand's stride along it, and the batch axes merged into it."""

    size: int
    strides: tuple[int, ...]
    axes: tuple[int, ...] = ()


def batch_strides(shape: Sequence[int], strides: Sequence[int], record_ndim: int, batch_ndim: int) -> list[int]:
    """An operand's stride along each batch axis, 0 where it is broadcast."""
    own = len(shape) - record_ndim
    return [0] * (batch_ndim - own) + [strides[k] if shape[k] != 1 else 0 for k in range(own)]


def merge_axes(batch: Sequence[int], strides: Sequence[Sequence[int]], axes: Iterable[int]) -> list[Level]:
    """The loops over `axes`, outermost first, given `strides[operand][axis]`."""
    levels: list[Level] = []
    for axis in axes:
        size = batch[axis]
        if size == 1:
            continue
        along = tuple([operand[axis] for operand in strides])
        if levels and levels[-1].strides == tuple([stride * size for stride in along]):
            levels[-1] = Level(levels[-1].size * size, along, (*levels[-1].axes, axis))
        else:
            levels.append(Level(size, along, (axis,)))
    return levels


def summed_axes(computation: Computation, outputs: Sequence[Any], batch: Sequence[int]) -> list[frozenset[int]]:
    """For each output array, the batch axes along which it is summed, being the gradient of a broadcast argument."""
    own = [(1,) * len(batch) + y.shape[: y.ndim - len(output.shape)] for y, output in zip(outputs, computation.outputs)]
    return [frozenset(a for a, size in enumerate(batch) if sizes[a - len(batch)] != size) for sizes in own]


def distinct_part(strides: Sequence[int]) -> tuple[Any, ...]:
    """The index that shortens an array's broadcast axes to length 1."""
    return (*(slice(None) if stride else slice(1) for stride in strides), ...)


def overlaps_itself(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    """Whether two elements may share memory. Interleaved layouts that slicing cannot make count as overlapping."""
    span = itemsize
    for stride, size in sorted((abs(stride), size) for stride, size in zip(strides, shape) if size > 1):
        if stride < span:
            return 0 not in shape
        span += stride * (size - 1)
    return False
