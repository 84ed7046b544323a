"""One pass of a kernel over NumPy arrays: its loops and its frames."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from .._core.levels import Level, batch_strides, merge_axes
from .._graph.ops import Op
from . import _pieces as pieces
from ._kernels import generic, kernel_for
from ._spec import LOOPS, Layout, Spec

FEW_RECORDS = 32  # below this, only a single contiguous record is worth a kernel of its own
_LONGEST_BAKED_STRIDE = 16  # longer ones tend to vary with the batch, and would compile again and again


def _nanoseconds_per_record(spec: Spec) -> float:
    """A rough estimate, which must not depend on the machine: it decides how sums are split."""
    moved = sum(math.prod(shape) for shape, layout in zip(spec.shapes, spec.layouts) if layout.step != 0)
    return (max(1, moved) / 16 + spec.op.graph.cost / 40) * (1 if spec.single else 2)


def _in_elements(stride: int, itemsize: int, longest: int) -> int | None:
    return stride // itemsize if stride % itemsize == 0 and 0 <= stride <= longest * itemsize else None


class Nest:
    """`arrays` are the op's inputs and then its outputs. For a scan, the rows are `scan_axis`.

    `adds` lists the operands that are added to, and `parents` maps an operand to the one whose parent rows it is.
    """

    def __init__(
        self,
        op: Op,
        single: bool,
        arrays: Sequence[np.ndarray],
        batch: tuple[int, ...],
        *,
        adds: Sequence[int] = (),
        scan_axis: int | None = None,
        parents: dict[int, int] | None = None,
    ) -> None:
        self.arrays, self.adds, is_scan = arrays, adds, scan_axis is not None
        self.addresses = [array.__array_interface__["data"][0] for array in arrays]
        shapes = [*op.inputs, *(output.shape for output in op.outputs)]
        self.record_strides = [a.strides[a.ndim - len(shape) :] for a, shape in zip(arrays, shapes)]
        strides = [batch_strides(a.shape, a.strides, len(shape), len(batch)) for a, shape in zip(arrays, shapes)]
        self.levels = self._arrange(batch, strides, scan_axis)
        self.count = math.prod(batch)

        layouts = []
        for k, (array, shape, step) in enumerate(zip(arrays, shapes, self.levels[-1].strides)):
            size, parent_in = array.itemsize, (parents or {}).get(k)
            within = [
                _in_elements(s if n > 1 else 0, size, _LONGEST_BAKED_STRIDE)
                for s, n in zip(self.record_strides[k], shape)
            ]
            longest = 0 if is_scan else max(_LONGEST_BAKED_STRIDE, math.prod(shape))
            known = None if None in within else tuple(s or 0 for s in within)
            layouts.append(Layout(array.dtype.str[1:], _in_elements(step, size, longest), known, k in adds, parent_in))
        is_once = self.count == 1 and not is_scan
        spec = Spec(
            op, single, tuple(layouts), "once" if is_once else "vector" if self.levels[-1].size > 1 else "scalar"
        )
        self.nanoseconds = self.count * _nanoseconds_per_record(spec)
        is_plain_record = self.count == 1 and all(array.flags.c_contiguous for array in arrays)
        self.spec = spec if self.count >= FEW_RECORDS or is_plain_record else generic(spec)

    @staticmethod
    def _arrange(batch: tuple[int, ...], strides: list[list[int]], scan_axis: int | None) -> list[Level]:
        """At least three levels. The kernel runs the last three, which are the longest."""
        levels = merge_axes(batch, strides, (axis for axis in range(len(batch)) if axis != scan_axis))
        native = LOOPS - (scan_axis is not None)
        if len(levels) > native:
            longest = sorted(levels, key=lambda level: level.size)[-native:]
            levels.sort(key=lambda level: level in longest)
        levels = [Level(1, (0,) * len(strides))] * (native - len(levels)) + levels
        if scan_axis is not None:
            levels.insert(-1, Level(batch[scan_axis], tuple(s[scan_axis] for s in strides), (scan_axis,)))
        return levels

    def frame(self, addresses: Sequence[int], sizes: Sequence[int]) -> list[int]:
        words = list(sizes)
        planes, rows, records = self.levels[-LOOPS:]
        for k, (address, array) in enumerate(zip(addresses, self.arrays)):
            words += (address, array.itemsize, planes.strides[k], rows.strides[k], records.strides[k])
            words += self.record_strides[k]
        return words

    def run(self, piece: int = 0, count: int = 1, shifts: Sequence[int] | None = None) -> None:
        """Run one of `count` parts, with each operand's address moved by its `shifts` entry."""
        kernel, sizes = kernel_for(self.spec), [level.size for level in self.levels]
        starts = [address + shift for address, shift in zip(self.addresses, shifts or itertools.repeat(0))]
        outer: Iterable[tuple[int, ...]] = itertools.product(*map(range, sizes[:-LOOPS]))
        if math.prod(sizes[:-LOOPS]) >= count:
            outer, piece, count = itertools.islice(outer, piece, None, count), 0, 1
        for index in outer:
            addresses = starts
            for i, level in zip(index, self.levels):
                addresses = [address + i * stride for address, stride in zip(addresses, level.strides)]
            pieces.run(kernel, self.frame(addresses, sizes[-LOOPS:]), piece, count)
