"""Running a computation on device tensors that broadcast to `batch`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._core.levels import Level, distinct_part, summed_axes
from .._graph.ops import Computation, Op, Scan, trace
from . import _launcher as launcher
from ._constants import uploaded
from ._planning import Dims, Planner, same_form, span
from ._spec import BLOCK, Launch

_PROGRAMS = 2048  # that share a sum: enough to fill a large GPU, and few enough for one program to finish it
_MOST_TURNS = 256  # additions in one thread's float32 total
_settled: set[tuple[Op, bool, Any]] = set()


def run(
    computation: Computation, single: bool, operands: Sequence[Any], outputs: Sequence[Any], batch: Dims
) -> Launch | None:
    """Fill `outputs`. Returns the launch if that took just one, on these very tensors."""
    if 0 in batch:
        for output in outputs:
            output.zero_()  # a sum over nothing
        return None
    device, real = outputs[0].device, torch.float32 if single else torch.float64
    inputs = [_readable(x, record, device, real) for x, record in zip(operands, computation.inputs)]
    targets = [
        torch.empty_like(y, memory_format=torch.contiguous_format, dtype=y.dtype if output.boolean else real)
        if _needs_temporary(computation, inputs, y, output.shape, real) else y
        for y, output in zip(outputs, computation.outputs)
    ]  # fmt: skip
    launch = None
    if isinstance(computation, Scan) and computation.wrt:
        _scan_backward(computation, single, inputs, targets, batch)
    elif isinstance(computation, Op) and any(summed_axes(computation, targets, batch)):
        _map_and_sum(computation, single, inputs, targets, batch)
    else:
        launch = _forward(computation, single, inputs, targets, batch)
        if (launch.spec.op, single, device) in _settled and not launcher.is_loaded(launch.spec, device):
            run_canonical(computation, single, inputs, outputs, batch)
            return None
        launcher.launch(launch, device)
    for output, target in zip(outputs, targets):
        if output is not target:
            output.copy_(target)
    unchanged = all(a is b or isinstance(b, np.ndarray) for a, b in zip([*operands, *outputs], [*inputs, *targets]))
    return launch if unchanged else None


def _readable(value: Any, record: Dims, device: Any, real: Any) -> Any:
    """One host record travels with the launch; more are uploaded."""
    if isinstance(value, torch.Tensor):
        return value if value.data_ptr() % value.element_size() == 0 else _realigned(value)
    array = np.asarray(value)
    distinct = np.array(array[distinct_part(array.strides)], np.float64)
    if array.size == math.prod(record):
        return np.broadcast_to(distinct, array.shape)
    return torch.from_numpy(distinct).to(device, real).expand(array.shape)


def _realigned(tensor: Any) -> Any:
    return tensor.contiguous().view(-1).view(torch.uint8).clone().view(tensor.dtype).view(tensor.shape)


def _needs_temporary(computation: Computation, inputs: Sequence[Any], y: Any, record: Dims, real: Any) -> bool:
    if computation.reads_results and y.element_size() < real.itemsize:
        return True
    start = y.data_ptr()
    return any(
        x.data_ptr() < start + span(y) and start < x.data_ptr() + span(x)
        and not (x.data_ptr() == start and same_form(x, shape, y, record))
        for x, shape in zip(inputs, computation.inputs)
        if isinstance(x, torch.Tensor)
    )  # fmt: skip


def _forward(
    computation: Computation, single: bool, inputs: Sequence[Any], outputs: Sequence[Any], batch: Dims
) -> Launch:
    if isinstance(computation, Op):
        return Planner(computation, single, [*inputs, *outputs], batch).map()
    return _scan(computation, single, [outputs[0], *inputs, outputs[0]], batch, at_parent=[1])


def _scan(scan: Scan, single: bool, operands: Sequence[Any], batch: Dims, **roles: Any) -> Launch:
    axis = len(batch) + scan.axis
    links = uploaded(operands[0].device, tuple(scan.links.tolist()), torch.int64).view(-1, *[1] * (-1 - scan.axis))
    planner = Planner(scan.step, single, [links, *operands], batch)
    steps = Level(batch[axis], tuple(strides[axis] for strides in planner.strides))
    lanes = planner.levels(set(range(len(batch))) - {axis})
    return planner.launch("scan_backward" if scan.wrt else "scan", [], lanes, [steps], **roles)


@functools.cache
def _identity(shapes: tuple[Dims, ...]) -> Op:
    return trace("sum", lambda *records: records, shapes)


def _sum_into(parts: Sequence[Any], outputs: Sequence[Any], shapes: Sequence[Dims], batch: Dims) -> None:
    _map_and_sum(_identity(tuple(shapes)), False, parts, outputs, batch, in_one_launch=True)


def _map_and_sum(
    op: Op, single: bool, inputs: Sequence[Any], outputs: Sequence[Any], batch: Dims, *, in_one_launch: bool = False
) -> None:
    """No atomics: the order of every sum depends on the shapes alone."""
    axes, device = summed_axes(op, outputs, batch), outputs[0].device
    over = max(axes, key=len)
    others = tuple(k for k, own in enumerate(axes) if own and own != over)
    if others:
        for part in (others, tuple(k for k in range(len(outputs)) if k not in others)):
            _map_and_sum(op.only(part), single, inputs, [outputs[k] for k in part], batch, in_one_launch=in_one_launch)
        return
    planner = Planner(op, single, [*inputs, *outputs], batch)
    kept = set(range(len(batch))) - over
    members, groups = (math.prod(batch[axis] for axis in chosen) for chosen in (over, kept))
    summed = [k for k in range(len(outputs)) if axes[k]]
    in_place = {len(inputs) + k: 0 for k in summed}
    innermost = max((axis for axis, size in enumerate(batch) if size > 1), default=0)
    if members < BLOCK // 4 or (innermost in kept and groups >= BLOCK * BLOCK):
        launcher.launch(
            planner.launch("sum_turns", [], planner.levels(kept), planner.levels(over), apart=in_place), device
        )
        return

    blocks = -(-members // BLOCK)
    turns = blocks if in_one_launch else min(blocks, _MOST_TURNS, max(4, blocks * groups // _PROGRAMS))
    parts = -(-blocks // turns)
    partial, apart = {}, in_place
    if parts > 1:
        reduced = tuple(1 if axis in over else size for axis, size in enumerate(batch))
        real = torch.float32 if single else torch.float64
        partial = {k: outputs[k].new_empty((parts, *reduced, *op.outputs[k].shape), dtype=real) for k in summed}
        apart = {len(inputs) + k: partial[k].stride(0) for k in summed}
        planner = Planner(
            op, single, [*inputs, *(partial[k][0] if k in partial else y for k, y in enumerate(outputs))], batch
        )
    groups_and_lanes = planner.levels(kept), planner.levels(over)
    launcher.launch(planner.launch("sum_lanes", *groups_and_lanes, [], blocks_per_program=turns, apart=apart), device)
    if partial:
        shapes = [op.outputs[k].shape for k in summed]
        _sum_into(list(partial.values()), [outputs[k] for k in summed], shapes, (parts, *reduced))


def _scan_backward(scan: Scan, single: bool, inputs: Sequence[Any], outputs: Sequence[Any], batch: Dims) -> None:
    """From the leaves to the roots, each link adds its share to its parent's cotangent."""
    *operands, result, cotangent = inputs
    real, axis = torch.float32 if single else torch.float64, len(batch) + scan.axis
    running = torch.empty_like(result, dtype=real, memory_format=torch.contiguous_format).copy_(cotangent)
    across = frozenset(a for a, size in enumerate(batch) if a != axis and size > 1)
    blocks = -(-math.prod(batch[a] for a in across) // BLOCK)
    first_gradient = len(operands) + 4
    targets, apart, sums = list(outputs), {}, []
    for k, (axes, output) in enumerate(zip(summed_axes(scan, outputs, batch), scan.outputs)):
        if axes:
            # What every chain shares is summed within each block; what only some share, afterwards.
            shape = (blocks, *(1 if a in axes else n for a, n in enumerate(batch))) if axes == across else batch
            parts = result.new_empty(shape + output.shape, dtype=real)
            targets[k] = parts[0] if axes == across else parts
            apart.update({first_gradient + k: parts.stride(0)} if axes == across else {})
            sums.append(([parts], [outputs[k]], [output.shape], shape))
    roles = {"apart": apart, "adds": [first_gradient - 1], "at_parent": [1, first_gradient - 1]}
    launcher.launch(_scan(scan, single, [result, *operands, running, running, *targets], batch, **roles), result.device)
    for arguments in sums:
        _sum_into(*arguments)


def run_canonical(
    computation: Computation, single: bool, inputs: Sequence[Any], outputs: Sequence[Any], batch: Dims
) -> None:
    """Copy the operands into the one layout that `warmup` compiles, which then stands in for every other."""
    device, real = outputs[0].device, torch.float32 if single else torch.float64
    axis = len(batch) + computation.axis if isinstance(computation, Scan) else None
    flat = (-1,) if axis is None else (-1, batch[axis])

    def ordered(x: Any) -> Any:
        return x if axis is None else x.movedim(axis, len(batch) - 1)

    def staged(x: Any, record: Dims) -> Any:
        tensor = torch.as_tensor(x if isinstance(x, torch.Tensor) else np.array(x)).to(device, real)
        return ordered(tensor.expand(batch + record)).clone(memory_format=torch.contiguous_format).view(flat + record)

    dense = list(map(staged, inputs, computation.inputs))
    shape = tuple(dense[0].shape[: len(flat)])
    results = [
        dense[0].new_empty(shape + o.shape, dtype=torch.bool if o.boolean else real) for o in computation.outputs
    ]
    if isinstance(computation, Scan):
        computation = Scan(computation.chain, -1, computation.parents)
    launch = _forward(computation, single, dense, results, shape)
    launcher.launch(launch, device)
    _settled.add((launch.spec.op, single, device))
    for output, result in zip(outputs, results):
        ordered(output).copy_(result.view(ordered(output).shape))
