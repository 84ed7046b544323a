"""An array read through indices, with nothing copied."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np


def shape_of(value: Any) -> tuple[int, ...]:
    return tuple(value.shape if hasattr(value, "shape") else np.shape(value))


class Take:
    """What `smallmat.take` returns. Its options are the axis, from 0, and the missing index, "length" or None."""

    __slots__ = ("_array", "_indices", "_options")  # the native entry reads them in this order

    def __init__(self, array: Any, indices: Any, options: tuple[Any, ...]) -> None:
        self._array, self._indices, self._options = array, indices, options

    @property
    def shape(self) -> tuple[int, ...]:
        own, axis = shape_of(self._array), self._options[0]
        return (*own[:axis], *shape_of(self._indices), *own[axis + 1 :])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("take: it cannot become an array without a copy")
        array, indices, (axis, missing) = np.asarray(self._array), np.asarray(self._indices), self._options
        indices = indices.astype(np.int64) if indices.dtype.kind not in "iu" else indices
        present = indices != (array.shape[axis] if missing == "length" else missing) if missing is not None else True
        if indices.dtype.kind == "u" and np.any(present & (indices > sys.maxsize)):  # NumPy would wrap it round
            raise IndexError(f"take: the index {indices.max()} is out of range")
        if missing is None:
            return np.asarray(np.take(array, indices.astype(np.int64), axis), dtype)
        result = np.full(self.shape, np.nan, array.dtype if array.dtype.kind == "f" else np.float64)
        result[(*[slice(None)] * axis, present)] = np.take(array, indices[present].astype(np.int64), axis)
        return np.asarray(result, dtype)

    def __repr__(self) -> str:
        return f"<take of shape {self.shape}>"
