"""Calls on tensors that are on a GPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch

from ..._arrays.evaluation import Evaluation
from ..._batch.computation import Computation, Result
from ..._core.dtypes import working
from ..._dispatch.call import Call
from ...cuda._support import can_write_out
from . import fallback, repeating, state
from .device_memory import launcher, readable, schedule_for, temporaries


def allocate(computation: Computation, operands: Sequence[torch.Tensor | np.ndarray], dtype: str) -> list[torch.Tensor]:
    beside, sizes = state.first_tensor(operands), computation.sizes([x.shape for x in operands])
    dtypes = computation.result_dtypes(dtype, [state.dtype_name(x.dtype) for x in operands])
    return [
        beside.new_empty(shape, dtype=getattr(torch, own))
        for shape, own in zip(computation.result_shapes(sizes), dtypes)
    ]


def compute(
    computation: Computation,
    operands: Sequence[torch.Tensor | np.ndarray],
    dtype: str,
    out: torch.Tensor | None = None,
    call: Call | None = None,
    claim: repeating.Claim | None = None,
) -> list[torch.Tensor]:
    def without_atomics(
        own: Computation, given: Sequence[torch.Tensor | np.ndarray], out: torch.Tensor | None
    ) -> list[torch.Tensor]:
        results = own.run_leniently(lambda part, inputs: _without_atomics(part, inputs, dtype), given)
        return list(results) if out is None else [out.copy_(results[0])]

    if not can_write_out(computation.routine.graph):
        return fallback.run(computation, operands, dtype, out, is_differentiated=False)
    state.check_zeros_once(computation, operands)
    beside, real, sizes = state.first_tensor(operands), working(dtype), computation.sizes([x.shape for x in operands])
    is_empty = 0 in sizes[: computation.rank]
    scatters = any(computation.lookup_of(result.labels) is not None for result in computation.results)
    if scatters and not is_empty and torch.are_deterministic_algorithms_enabled():
        return without_atomics(computation, operands, out)
    results = allocate(computation, operands, dtype) if out is None else [out]
    if is_empty:
        return [result.zero_() for result in results]  # a sum over nothing
    inputs = [readable(computation, k, x, real, beside.device) for k, x in enumerate(operands)]
    tensors = {k: x for k, x in enumerate(inputs) if isinstance(x, torch.Tensor)}
    views = {k: state.view_of(x) for k, x in tensors.items()}
    if out is not None and computation.needs_temporary(views, state.view_of(out), sizes):
        temporary = torch.empty_like(out, memory_format=torch.contiguous_format)
        return [out.copy_(compute(computation, operands, dtype, temporary)[0])]
    schedule = schedule_for(computation, real, inputs, results, sizes)
    regions = [*tensors.values(), *results, *temporaries(schedule.temporaries, beside)]
    for job in schedule.at([state.view_of(x).address for x in regions]):
        launcher().launch(job, beside.device)
    # A call that is learnt is not checked again, and during a capture this one was not.
    if call is not None and 0 not in sizes and (not computation.routine.zeros or state.has_values(beside)):
        made = repeating.Made(computation, real, operands, inputs, results, sizes, schedule)
        repeating.learn(call, made, claim, without_atomics if scatters else None)
    return results


def _without_atomics(
    computation: Computation, operands: Sequence[torch.Tensor | np.ndarray], dtype: str
) -> list[torch.Tensor]:
    """Sums by index are left to torch, which sorts them, at the price of a value for each record."""
    indexed = [k for k, result in enumerate(computation.results) if computation.lookup_of(result.labels) is not None]
    if not indexed:
        return compute(computation, operands, dtype)
    every, tensors = tuple(range(computation.rank)), fallback.as_tensors(computation, operands, dtype)
    each = [
        Result.of(every, computation.routine.outputs[k], "working") if k in indexed else x
        for k, x in enumerate(computation.results)
    ]
    evaluation = Evaluation(fallback.Torch(tensors[0]), computation, dtype, tensors)
    results = allocate(computation, operands, dtype)
    for k, found in enumerate(compute(dataclasses.replace(computation, results=tuple(each)), operands, dtype)):
        results[k].copy_(
            evaluation.reduced(k, found.double() if found.is_floating_point() else found) if k in indexed else found
        )
    return results
