"""The element types that kernels read and write, by name, and the rules for mixing them."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

FLOATS = ("float64", "float32", "float16", "bfloat16")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
POSITION = "position"
"""The type of an operand that has no memory: its value is its address."""

_DLPACK_KINDS = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}
ITEMSIZE = {name: int(name.lstrip("abfilnotu") or 8) // 8 for name in (*FLOATS, *INTEGERS, "bool")}
CODES = {name: _DLPACK_KINDS[name.rstrip("0123456789")] << 8 | 8 * size for name, size in ITEMSIZE.items()}
"""How native code names each: DLPack's type code and number of bits."""
ITEMSIZE[POSITION] = 1

NUMPY_NAMES = {char: np.dtype(char).name for char in "?bBhHiIlLqQefd"}
EXACT_INTEGERS = 2**53  # beyond this, a Python integer is passed as int64
LARGEST_ROUNDING, LEAST_MOVED, LARGEST_COORDINATE = 1e-3, 2.0**15, 1e19
LONG_INTEGERS = ("int32", "uint32", "int64", "uint64")  # which float32 may not hold

_LARGEST = {
    "float64": float(np.finfo(np.float64).max),
    "float32": float(np.finfo(np.float32).max),
    "float16": 65520 - 2.0**-8,
    "bfloat16": 2.0**128 - 2.0**119 - 2.0**104,
}


def name_of(dtype: np.dtype) -> str:
    """`dtype.name` takes microseconds, and other libraries reuse NumPy's type characters."""
    return (dtype.isbuiltin != 2 and NUMPY_NAMES.get(dtype.char)) or dtype.name


def promote(dtypes: Iterable[str]) -> str | None:
    """The float dtype of a call whose arrays have these, or None if none is a float."""
    floats = set(dtypes).intersection(FLOATS)
    if len(floats) > 1:
        return "float64" if "float64" in floats else "float32"
    return floats.pop() if floats else None


def working(dtype: str) -> str:
    """The dtype in which a call of this dtype computes."""
    return "float64" if dtype == "float64" else "float32"


def is_moved_by_float32(value: float) -> bool:
    """Whether float32 would spoil a number such as a map coordinate. One past 1e19 only stands for infinity."""
    return LEAST_MOVED < abs(value) <= LARGEST_COORDINATE and abs(float(np.float32(value)) - value) > LARGEST_ROUNDING


def has_large_values(array: np.ndarray) -> bool:
    return any(map(is_moved_by_float32, array[abs(array) > LEAST_MOVED].tolist()))


def largest(real: str, result: str) -> float:
    """The largest number of the working dtype `real` that is still finite as a `result`."""
    return min(_LARGEST[real], _LARGEST.get(result, np.inf))
