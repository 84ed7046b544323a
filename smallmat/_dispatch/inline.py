"""Calls inside a formula that is being traced: the callee's graph becomes part of the caller's."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._graph.arrays import plain, traced
from .._graph.ops import Op
from .request import Constant, Request, pack


def run(request: Request) -> Any:
    if request.out is not None:
        raise TypeError(f"{request.name}: out cannot be used inside a fused function; use the returned value")
    computation, batch = request.binding.computation, request.binding.batch
    operands = request.binding.operands(lambda k: plain(request.arguments[k].value), Constant.array)
    operands = [np.broadcast_to(operand, (*batch, *shape)) for operand, shape in zip(operands, computation.inputs)]
    results = [np.empty((*batch, *output.shape), object) for output in computation.outputs]
    for index in np.ndindex(*batch):
        records = [operand[index] for operand in operands]
        if isinstance(computation, Op):
            values = computation.inline(*records)
        else:
            at = list(index)
            at[computation.axis] = parent = computation.parent_of(batch[computation.axis])[index[computation.axis]]
            values = computation.chain.local.inline(*records)
            if parent >= 0:
                values = computation.chain.combine.inline(results[0][tuple(at)], *values)
        for result, value in zip(results, values):
            result[index] = value
    return pack([traced(result) for result in results])
