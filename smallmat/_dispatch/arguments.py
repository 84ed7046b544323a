"""Recognising arguments, and the rules on kinds and dtypes. No framework is imported to recognise its arrays."""

from __future__ import annotations

import numbers
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._graph.arrays import Traced, is_traced, traced

FLOATS = ("float64", "float32", "float16", "bfloat16")
_NUMPY_FLOATS = {"d": "float64", "f": "float32", "e": "float16"}
_NUMBERS = frozenset({float, int, np.float64, np.float32})
_TAKES = "real numbers, as float16, bfloat16, float32, float64 or integers"


class Weak(np.ndarray):
    """A list as a float64 array, which takes the dtype of the arrays beside it."""


class Argument(NamedTuple):
    value: Any
    kind: str  # "number", "numpy", "torch", "dlpack", "dask" or "traced"
    shape: tuple[int, ...]
    dtype: str | None  # None where it takes the others' float dtype


def _is_plain(items: Sequence[Any]) -> bool:
    if _NUMBERS.issuperset(map(type, items)):
        return True
    for item in items:
        if isinstance(item, (list, tuple)):
            if not _is_plain(item):
                return False
        elif not (item.dtype.kind in "fiub" if type(item) is np.ndarray else isinstance(item, numbers.Real | np.bool_)):
            return False
    return True


def weak_array(value: Sequence[Any]) -> Weak | None:
    """Nested sequences of plain numbers and NumPy arrays as an array, and None for anything else."""
    try:
        return np.array(value, float).view(Weak) if _is_plain(value) else None
    except (ValueError, OverflowError, RecursionError):
        return None


def _float_name(what: str, dtype: Any) -> str | None:
    if dtype.char in _NUMPY_FLOATS:
        return _NUMPY_FLOATS[dtype.char]
    if dtype.kind in "iub":
        return None
    if dtype.name == "bfloat16":
        return "bfloat16"
    raise TypeError(f"{what} has dtype {dtype}, but it takes {_TAKES}")


def _read_tensor(what: str, tensor: Any, torch: Any) -> Argument:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{what} is a sparse or nested tensor, but it takes a dense one")
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in FLOATS and not dtype.startswith(("int", "uint", "bool")):
        raise TypeError(f"{what} has dtype {dtype}, but it takes {_TAKES}")
    shape = tuple(tensor.shape)
    if shape and isinstance(shape[0], torch.Tensor):  # torch.jit.trace
        with warnings.catch_warnings(action="ignore"):
            shape = tuple(map(int, shape))
    return Argument(tensor, "torch", shape, dtype if dtype in FLOATS else None)


def _is_instance(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def read(what: str, value: Any) -> Argument:
    """`what` names the function and the argument, for errors."""
    if type(value) is np.ndarray and value.dtype != object:
        return Argument(value, "numpy", value.shape, _float_name(what, value.dtype))
    if _is_instance(value, "torch", "Tensor"):
        return _read_tensor(what, value, sys.modules["torch"])
    if isinstance(value, numbers.Real | np.bool_) or _is_instance(value, "torch", "SymFloat"):
        try:
            return Argument(float(value), "number", (), None)
        except OverflowError:
            raise ValueError(f"{what} is too large for a float") from None
    if isinstance(value, list | tuple) and (array := weak_array(value)) is not None:
        value = array
    if type(value) is Weak:
        return Argument(value.view(np.ndarray), "numpy", value.shape, None)
    if is_traced(value) or isinstance(value, Traced):
        value = traced(value)
        return Argument(value, "traced", value.shape, None)
    if isinstance(value, list | tuple):
        if all(issubclass(leaf, numbers.Real) for leaf in _types_in(value)):
            raise ValueError(f"{what} is a ragged list, but it takes a rectangular array")
        raise TypeError(f"{what} is a list that holds more than real numbers; stack tensors and arrays first")
    if _is_instance(value, "numpy.ma", "MaskedArray"):
        raise TypeError(f"{what} is a masked array, but it takes a plain one; pass `.filled(np.nan)`")
    if _is_instance(value, "jax.core", "Tracer"):
        raise TypeError(f"{what} is a JAX tracer, but it takes a concrete array; call it outside jit, grad and vmap")
    if _is_instance(value, "dask.array", "Array"):
        if any(size != size for size in value.shape):
            raise ValueError(f"{what} has chunks of unknown size; call its `compute_chunk_sizes()` first")
        return Argument(value, "dask", value.shape, _float_name(what, value.dtype))
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__") and hasattr(value, "shape"):
        dtype = value.dtype if isinstance(value.dtype, np.dtype) else np.from_dlpack(value).dtype
        return Argument(value, "dlpack", tuple(value.shape), _float_name(what, dtype))
    if hasattr(value, "__array__"):
        value = np.asarray(value)
        return Argument(value, "numpy", value.shape, _float_name(what, value.dtype))
    raise TypeError(f"{what} is a {type(value).__name__}, but it takes an array, a tensor or a list of real numbers")


def _types_in(items: Iterable[Any]) -> list[type]:
    found: set[type] = set()
    for item in items:
        if isinstance(item, list | tuple):
            found.update(_types_in(item))
        else:
            found.add(item.dtype.type if type(item) is np.ndarray else type(item))
    return list(found)


def promote(arguments: Iterable[Argument]) -> str | None:
    dtypes = {argument.dtype for argument in arguments} - {None}
    if len(dtypes) > 1:
        return "float64" if "float64" in dtypes else "float32"
    return dtypes.pop() if dtypes else None


def result_kind(function: str, arguments: Iterable[Argument]) -> str:
    kinds = {argument.kind for argument in arguments} - {"number", "numpy"}
    if kinds == {"torch", "dlpack"}:
        return "torch"
    if len(kinds) > 1:
        raise TypeError(f"{function}: the arguments mix {' and '.join(sorted(kinds))} arrays; convert them to one kind")
    return kinds.pop() if kinds else "numpy"
