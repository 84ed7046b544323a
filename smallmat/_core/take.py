"""An array read through indices, with nothing copied."""

from __future__ import annotations

import sys
from typing import Literal, TypeAlias

import numpy as np

_Missing: TypeAlias = int | Literal["length"] | None
TakeOptions: TypeAlias = tuple[int, _Missing] | tuple[int, _Missing, int]
"""The axis, counted from 0, the missing index, and `batch_dims` unless that is 0."""


def shape_of(value: object) -> tuple[int, ...]:
    return tuple(value.shape if hasattr(value, "shape") else np.shape(value))  # type: ignore[call-overload]


class Take:
    """What `smallmat.take` returns."""

    __slots__ = ("_array", "_indices", "_options")  # the native entry reads them in this order

    def __init__(self, array: object, indices: object, options: TakeOptions) -> None:
        self._array, self._indices, self._options = array, indices, options

    @property
    def _batch_dims(self) -> int:
        return sum(self._options[2:])

    def _misfit(self) -> str:
        """Why the shapes do not suit the options, if they do not."""
        own, indices, axis, shared = shape_of(self._array), shape_of(self._indices), self._options[0], self._batch_dims
        if axis >= len(own):
            return f"it is taken along axis {axis}, but array has shape {own}"
        if not 0 <= shared <= min(axis, len(indices)):
            most = min(axis, len(indices))
            return f"batch_dims is {shared}, but with axis {axis} and indices of shape {indices} it takes 0 to {most}"
        if own[:shared] != indices[:shared]:
            return (
                f"indices has shape {indices}, but with batch_dims={shared} it starts as array's does, {own[:shared]}"
            )
        return ""

    @property
    def shape(self) -> tuple[int, ...]:
        own, axis = shape_of(self._array), self._options[0]
        return (*own[:axis], *shape_of(self._indices)[self._batch_dims :], *own[axis + 1 :])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("take: it cannot become an array without a copy")
        array, indices, (axis, missing, *_) = np.asarray(self._array), np.asarray(self._indices), self._options
        if shared := self._batch_dims:
            parts = [
                np.asarray(Take(array[k], indices[k], (axis - shared, missing)))
                for k in np.ndindex(*array.shape[:shared])
            ]
            return np.array(parts, dtype).reshape(self.shape)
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
