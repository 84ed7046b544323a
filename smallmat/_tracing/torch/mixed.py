"""Tensors that NumPy's functions take too, for a function that calls both libraries."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..numpy_functions import apply_function
from ..ufuncs import apply_ufunc, unsupported
from .memory import name_of
from .operators import tensors_in
from .tracer import current_tracer

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def through_numpy(rule: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    """Call one of NumPy's rules with traced arrays in place of tensors, and turn what it gives back into tensors."""
    tracer = current_tracer.get()
    if tensors_in(kwargs.get("out")):
        raise unsupported("out= of a NumPy function, among torch's calls,", "use the returned value")

    def for_numpy(value: object) -> object:
        if isinstance(value, torch.dtype):
            return name_of(value) if value.itemsize != 2 else "float32"
        return tracer.as_traced(value)

    return tracer.as_stand_in(rule(*map(for_numpy, args), **{key: for_numpy(value) for key, value in kwargs.items()}))


def _operator(ufunc: np.ufunc) -> Callable[[Tensor, object], object]:
    """torch's operators refuse a NumPy array, but that is a constant like any other."""
    theirs = getattr(torch, ufunc.__name__)
    return lambda x, other: theirs(x, torch.tensor(other) if isinstance(other, np.ndarray) else other)


class Mixed(Tensor):
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> object:
        return through_numpy(apply_ufunc, (ufunc, method, *inputs), options)

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        return through_numpy(lambda *own, **named: apply_function(function, own, named), args, kwargs)

    def astype(self, dtype: DTypeLike | torch.dtype) -> Tensor:
        return self.to(dtype if isinstance(dtype, torch.dtype) else getattr(torch, np.dtype(dtype).name))

    def copy(self) -> Tensor:
        return self.clone()

    __add__, __sub__, __mul__ = _operator(np.add), _operator(np.subtract), _operator(np.multiply)
    __truediv__, __matmul__ = _operator(np.divide), _operator(np.matmul)
