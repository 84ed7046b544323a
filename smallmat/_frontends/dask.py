"""Dask arrays stay lazy: each block of the batch becomes one call, and sums are then added across blocks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import dask.array as da
import numpy as np
from dask.base import tokenize

from .._batch.computation import Computation, Labels
from .._batch.reductions import REDUCTIONS
from .._batch.scan import Scan
from .._core.dtypes import name_of
from .._dispatch.arguments import checked_dtype
from .._dispatch.call import Argument, Call
from .._dispatch.computing import call_for
from .._dispatch.errors import ArgumentError


def read(name: str, value: da.Array) -> Argument:
    if any(size != size for size in value.shape):
        raise ArgumentError(f"{name} has chunks of unknown size; call its `compute_chunk_sizes()` first")
    return Argument(name, value, "dask", value.shape, checked_dtype(name, name_of(value.dtype)))


def default_dtype() -> str:
    return "float64"


def peek(value: object) -> None:
    return None


class _BlockCall:
    """Carries the graph itself, so workers need not have the code of a fused function."""

    def __init__(self, computation: Computation, dtype: str) -> None:
        self.computation, self.dtype, self.__name__ = computation, dtype, computation.name

    def __call__(self, *blocks: object) -> object:
        results = call_for(self.computation, self.dtype)(*blocks)
        return results if isinstance(results, tuple) else (results,)

    def __dask_tokenize__(self) -> str:
        return str(tokenize(self.computation.key, self.dtype))


def _indexed(array: da.Array, labels: Labels, rank: int, spare: Iterator[int]) -> list[object]:
    """The array and its index for `blockwise`. An axis that is no loop has a name of its own, and is one chunk."""
    loops = [label if label is not None and label < rank else None for label in labels]
    index = [next(spare) if label is None else label for label in loops + [None] * (array.ndim - len(loops))]
    return [array.rechunk({axis: -1 for axis, name in enumerate(index) if name >= rank}), tuple(index)]


def _share(results: Sequence[np.ndarray], k: int, shape: tuple[int, ...], labels: Labels, rank: int) -> np.ndarray:
    """One block's part of a result, with an axis for every loop and then the result's other axes."""
    result = results[k] if hasattr(results[k], "ndim") else np.asarray(results[k])
    own = {label: axis for axis, label in enumerate(labels) if label is not None and label < rank}
    ordered = result.transpose([*own.values(), *(axis for axis in range(result.ndim) if axis not in own.values())])
    return ordered.reshape((*(result.shape[own[label]] if label in own else 1 for label in range(rank)), *shape))


def _assembled(
    blocks: da.Array, computation: Computation, k: int, shape: tuple[int, ...], meta: np.ndarray
) -> da.Array:
    labels, rank = computation.results[k].labels, computation.rank
    loops = [axis for axis, label in enumerate(labels) if label is not None and label < rank]
    others = [axis for axis in range(len(shape)) if axis not in loops]
    summed, rest = tuple(label for label in range(rank) if label not in labels), tuple(shape[axis] for axis in others)
    shares = da.blockwise(
        _share,
        tuple(range(rank + len(rest))),
        *(blocks, tuple(range(rank))),
        new_axes=dict(enumerate(rest, rank)),
        adjust_chunks=dict.fromkeys(summed, 1),
        meta=meta.reshape((0,) * (rank + len(rest))) if rank + len(rest) else np.empty((), meta.dtype),
        **{"k": k, "shape": rest, "labels": labels, "rank": rank},
    )
    if summed:
        wide = shares.astype(np.result_type(meta.dtype, np.int64))
        shares = getattr(np, REDUCTIONS[computation.reduction].in_libraries)(wide, summed).astype(meta.dtype)
    return shares.transpose(np.argsort(loops + others).tolist()) if loops + others != sorted(loops + others) else shares


def run(call: Call) -> object:
    if call.out is not None:
        raise call.wrong_out("none, as Dask arrays are lazy")
    sizes, computation, dtype = call.sizes, call.computation.without_supplied(), call.dtype or "float64"
    # The caller may change a NumPy array before the result is computed.
    arrays: list[da.Array] = [x.value if x.kind == "dask" else np.array(x.value) for x in call.arguments]
    arrays += [supplied.array(sizes) for supplied in call.computation.supplied]
    like = next(x.value for x in call.arguments if x.kind == "dask")._meta
    arrays = [x if isinstance(x, da.Array) else da.from_array(x, chunks=-1) for x in arrays]
    for array, labels in zip(arrays, computation.inputs):
        if isinstance(computation, Scan) and computation.label in labels:
            axis = labels.index(computation.label)
            if len(array.chunks[axis]) > 1:
                raise ValueError(
                    f"{call.name}: an argument has {len(array.chunks[axis])} chunks along the scanned axis, "
                    f"but it takes one; pass x.rechunk({{{axis}: -1}})"
                )

    rank, spare = computation.rank, itertools.count(computation.rank)
    pairs = [x for array, labels in zip(arrays, computation.inputs) for x in _indexed(array, labels, rank, spare)]
    on_block = _BlockCall(computation, dtype)
    blocks = da.blockwise(on_block, tuple(range(rank)), *pairs, concatenate=True, meta=np.empty((0,) * rank))
    dtypes = computation.result_dtypes(dtype, ())
    return call.returned(
        [
            _assembled(blocks, computation, k, shape, np.empty_like(like, dtypes[k], shape=(0,)))
            for k, shape in enumerate(computation.result_shapes(sizes))
        ]
    )
