"""Dividing a batch among programs, threads and turns."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

from .._core.levels import Level, batch_strides, merge_axes
from .._graph.ops import Op
from ._spec import BLOCK, STYLES, Access, Launch, Spec, Style

Dims = tuple[int, ...]
_TRITON_TYPES = {"float": "fp", "bfloat": "bf", "int": "i", "uint": "u", "bool": "u8"}


def _chosen_style() -> Style:
    names = os.environ.get("SMALLMAT_GPU_STYLE", "chunk,tile").split(",")
    if len(names) != 2 or not set(names) <= set(STYLES):
        raise ValueError(f"SMALLMAT_GPU_STYLE is {','.join(names)!r}, but it takes LOAD,STORE, each one of {STYLES}")
    return Style(*names)


style = _chosen_style()


def _triton_type(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    kind = name.rstrip("0123456789")
    return _TRITON_TYPES[kind] + name.removeprefix(kind)


def _is_contiguous(shape: Sequence[int], strides: Sequence[int], step: int) -> bool:
    for size, stride in zip(reversed(shape), reversed(strides)):
        if size > 1 and stride != step:
            return False
        step *= size
    return True


class Planner:
    """`operands` are the op's inputs and then its outputs: tensors, or single records as NumPy arrays."""

    def __init__(self, op: Op, single: bool, operands: Sequence[Any], batch: Dims) -> None:
        self.op, self.single, self.operands, self.batch = op, single, list(operands), batch
        self.shapes = [*op.inputs, *(output.shape for output in op.outputs)]
        self.strides = [
            [0] * len(batch)
            if isinstance(x, np.ndarray)
            else batch_strides(x.shape, x.stride(), len(shape), len(batch))
            for x, shape in zip(operands, self.shapes)
        ]

    def levels(self, axes: Collection[int]) -> list[Level]:
        return merge_axes(self.batch, self.strides, sorted(axes))

    def map(self) -> Launch:
        """Outer loops go to programs, where an operand that they alone move costs one load per block."""
        groups, lanes = self.levels(range(len(self.batch))), list[Level]()
        while groups and (count := math.prod(level.size for level in lanes)) % BLOCK and count < 8 * BLOCK:
            lanes.insert(0, groups.pop())
        return self.launch("map", groups, lanes, [])

    def launch(
        self,
        mode: str,
        groups: list[Level],
        lanes: list[Level],
        turns: list[Level],
        *,
        blocks_per_program: int = 1,
        apart: dict[int, int] | None = None,
        adds: Collection[int] = (),
        at_parent: Collection[int] = (),
    ) -> Launch:
        """`apart` lists the summed operands, with the distance between the partial sums of successive programs."""
        apart, is_scan = apart or {}, mode.startswith("scan")
        lanes = lanes or [Level(1, tuple(math.prod(shape) for shape in self.shapes))]
        levels = groups + lanes + turns
        count = math.prod(level.size for level in lanes)
        blocks = -(-count // (BLOCK * blocks_per_program))
        integers = [count, blocks, math.prod(level.size for level in turns) * blocks_per_program]
        integers += [level.size for level in levels]
        accesses = []
        for k, (x, shape) in enumerate(zip(self.operands, self.shapes)):
            if isinstance(x, np.ndarray):
                accesses.append(Access("value"))
                continue
            strides, within = [level.strides[k] for level in levels], x.stride()[x.ndim - len(shape) :]
            in_lanes = range(len(groups), len(groups) + len(lanes))
            uniform = (k in apart and mode != "sum_turns") or (is_scan and k == 0)
            # A scan's strides are all left to run time, so that one kernel serves every robot.
            moves = tuple((is_scan or s != 0) and not (uniform and at in in_lanes) for at, s in enumerate(strides))
            dense = not (uniform or is_scan) and all(moves[at] for at in in_lanes)
            dense = dense and _is_contiguous(
                [level.size for level in lanes], [strides[at] for at in in_lanes], math.prod(shape)
            )
            packed = _is_contiguous(shape, within, 1)
            steps = [x.data_ptr(), *(n * x.element_size() for n in (*strides, math.prod(shape), apart.get(k, 0)))]
            aligned = packed and all(step % 16 == 0 for step in steps)
            accesses.append(
                Access(_triton_type(x.dtype), moves, dense, packed, aligned, k in apart, k in adds, k in at_parent)
            )
            integers += [s for at, s in enumerate(strides) if moves[at] and not (dense and at in in_lanes)]
            integers += [apart[k]] if k in apart else []
            integers += () if packed else within
        spaces = ("group",) * len(groups) + ("lane",) * len(lanes) + ("turn",) * len(turns)
        long_lanes = len(lanes) > 1 and count + BLOCK * blocks_per_program >= 2**31
        spec = Spec(self.op, self.single, mode, spaces, tuple(accesses), long_lanes, style)
        return Launch(spec, math.prod(level.size for level in groups) * blocks, self.operands, integers)


def span(tensor: Any) -> int:
    """The bytes from a tensor's first element to past its last."""
    return (1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))) * tensor.element_size()


def same_form(a: Any, a_record: Dims, b: Any, b_record: Dims) -> bool:
    """Whether two tensors at one address would be the same records."""
    return isinstance(a, torch.Tensor) and (a.shape, a.stride(), a.dtype, a_record) == (
        b.shape,
        b.stride(),
        b.dtype,
        b_record,
    )
