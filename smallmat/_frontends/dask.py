"""Dask arrays stay lazy: each block of the batch becomes one call."""

from __future__ import annotations

from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize

from .._dispatch.function import call_for
from .._dispatch.request import Constant, Request
from .._graph.ops import Computation, Scan


class _BlockCall:
    """Carries the graph itself, so workers need not have the code of a fused function."""

    def __init__(self, computation: Computation, dtype: str) -> None:
        self.computation, self.dtype, self.__name__ = computation, dtype, computation.name

    def __call__(self, *blocks: Any) -> Any:
        return call_for(self.computation, self.dtype)(*blocks, None)

    def __dask_tokenize__(self) -> str:
        return tokenize(self.computation.key, self.dtype)


def run(request: Request) -> Any:
    if request.out is not None:
        raise request.wrong_out("none, as Dask arrays are lazy")
    computation, batch, dtype = request.binding.computation, request.binding.batch, request.dtype or "float64"

    def own(k: int) -> Any:  # the caller may change a NumPy array before the result is computed
        argument = request.arguments[k]
        return argument.value if argument.kind == "dask" else np.array(argument.value)

    operands = request.binding.operands(own, Constant.array)
    operands = [x if isinstance(x, da.Array) else da.from_array(x, chunks=-1) for x in operands]
    if isinstance(computation, Scan):
        for operand, record in zip(operands, computation.inputs):
            axis = operand.ndim - len(record) + computation.axis
            if len(operand.chunks[axis]) > 1:
                raise ValueError(
                    f"{request.name}: an argument has {len(operand.chunks[axis])} chunks along the scanned axis, "
                    f"but it takes one; pass x.rechunk({{{axis}: -1}})"
                )

    # Index labels: the batch axes are shared, and each record axis has a label, and a chunk, of its own.
    labels = iter(range(len(batch), 2**31))
    pairs: list[Any] = []
    for operand, record in zip(operands, computation.inputs):
        own_axes = operand.ndim - len(record)
        whole = operand.rechunk(dict.fromkeys(range(own_axes, operand.ndim), -1)) if record else operand
        pairs += [whole, (*range(len(batch) - own_axes, len(batch)), *(next(labels) for _ in record))]
    call = _BlockCall(computation, dtype)
    tuples = da.blockwise(call, tuple(range(len(batch))), *pairs, concatenate=True, meta=np.empty((0,) * len(batch)))

    results = []
    for k, output in enumerate(computation.outputs):
        new_axes = {next(labels): size for size in output.shape}
        meta = np.empty((0,) * (len(batch) + len(new_axes)), bool if output.boolean else dtype)
        index = tuple(range(len(batch)))
        results.append(da.blockwise(_result, (*index, *new_axes), tuples, index, new_axes=new_axes, meta=meta, k=k))
    return results[0] if len(results) == 1 else tuple(results)


def _result(results: Any, k: int) -> Any:
    return np.asarray(results[k] if isinstance(results, tuple) else results)
