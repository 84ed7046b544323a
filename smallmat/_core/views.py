"""Arrays as back ends see them, and what matters about their strides."""

from __future__ import annotations

import bisect
import math
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from .dtypes import ITEMSIZE, name_of
from .records import Dims

CONTINUES, OTHER = -1, -2
LONGEST_EXACT = 16  # longer strides tend to vary with the batch, and would compile again and again
LENGTH_CLASSES = (0, 1, 2, 8, 32, 1024)  # the least length of each
Steps = tuple[tuple[int, int], ...]
"""All that a plan may know of an array's strides. It stays the same as batch sizes change.

It has each axis that is longer than 1, from the shortest stride to the longest, with its step: 0, `CONTINUES` where it
starts just as the one before it ends, a number of elements up to `LONGEST_EXACT`, or `OTHER`.
"""


class View(NamedTuple):
    """`strides` are in bytes. Whoever makes a view keeps its memory alive."""

    address: int
    shape: Dims
    strides: Dims
    dtype: str

    @property
    def extent(self) -> tuple[int, int]:
        """The first byte, and the one after the last."""
        if 0 in self.shape:
            return self.address, self.address
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        low = self.address + sum([reach for reach in reaches if reach < 0])
        return low, low + sum(map(abs, reaches)) + ITEMSIZE[self.dtype]

    @property
    def steps(self) -> Steps:
        itemsize = reach = ITEMSIZE[self.dtype]
        steps = []
        for axis in sorted(range(len(self.shape)), key=lambda axis: (abs(self.strides[axis]), -axis)):
            size, stride = self.shape[axis], self.strides[axis]
            if size > 1:
                is_exact = 0 <= stride <= LONGEST_EXACT * itemsize and stride % itemsize == 0
                steps.append((axis, CONTINUES if stride == reach else stride // itemsize if is_exact else OTHER))
                reach = stride * size or reach
        return tuple(steps)

    @property
    def is_contiguous(self) -> bool:
        return are_contiguous(self.steps)

    def cut(self, axis: int, start: int, length: int) -> View:
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return View(self.address + start * self.strides[axis], shape, self.strides, self.dtype)

    def as_array(self) -> np.ndarray:
        """The same host memory for NumPy, with bfloat16 as its bits."""
        dtype = np.dtype("uint16" if self.dtype == "bfloat16" else self.dtype)
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        described = {"data": (self.address, False), "shape": self.shape, "strides": self.strides, "typestr": dtype.str}
        return np.asarray(SimpleNamespace(__array_interface__={**described, "version": 3}))

    def record_at(self, index: tuple[int, ...]) -> np.ndarray | None:
        """The values at a place in the batch, as float64, unless the batch is empty."""
        if 0 in self.shape:
            return None
        record = self.as_array()[index]
        return ((record.astype(np.uint32) << 16).view(np.float32) if self.dtype == "bfloat16" else record).astype(float)


def view_of(array: np.ndarray) -> View:
    return View(array.ctypes.data, array.shape, array.strides, name_of(array.dtype))


def contiguous_view(shape: Dims, dtype: str) -> View:
    """For planning alone, as it has no memory."""
    return View(0, shape, tuple(math.prod(shape[k + 1 :]) * ITEMSIZE[dtype] for k in range(len(shape))), dtype)


def are_contiguous(steps: Steps) -> bool:
    return all(step == CONTINUES for _, step in steps) and list(steps) == sorted(steps, reverse=True)


def length_class(length: int) -> int:
    """The least length that is planned for like this one."""
    return LENGTH_CLASSES[bisect.bisect(LENGTH_CLASSES, length) - 1]


def overlaps_itself(shape: Dims, strides: Dims, itemsize: int) -> bool:
    """Whether two elements may share memory. Interleaved layouts that slicing cannot make count as overlapping."""
    span = itemsize
    for stride, size in sorted((abs(stride), size) for stride, size in zip(strides, shape) if size > 1):
        if stride < span:
            return 0 not in shape
        span += stride * (size - 1)
    return False


def distinct_part(array: np.ndarray) -> np.ndarray:
    """The array with its broadcast axes shortened to length 1."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def copied(array: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    """A copy in which broadcast axes stay broadcast."""
    distinct = np.array(distinct_part(array), dtype, order="C")
    return distinct if distinct.shape == array.shape else np.broadcast_to(distinct, array.shape)
