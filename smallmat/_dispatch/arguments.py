"""Reading whatever a user passes as an array."""

from __future__ import annotations

import collections
import numbers
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .._core.dtypes import CODES, EXACT_INTEGERS, has_large_values, is_moved_by_float32, name_of
from .._core.views import copied
from .._graph.arrays import Traced, is_traced, plain, traced
from .call import Argument
from .errors import ArgumentError, ArgumentTypeError
from .frontends import frontend, is_instance, kind_of

_ENTRY_READS = frozenset({float, int, bool, np.float64})  # inside a list
_DEEPEST = 64


class Weak(np.ndarray):
    """A list as a float64 array, which takes the dtype of the arrays beside it."""


class LargeWeak(Weak):
    """One that holds a number which float32 would spoil. The native entry tells them apart by their type."""


def _as_weak(array: np.ndarray) -> np.ndarray:
    return array.view(LargeWeak if has_large_values(array) else Weak)


def is_scipy_transform(value: object) -> bool:
    return any(is_instance(value, "scipy.spatial.transform", kind) for kind in ("Rotation", "RigidTransform"))


def checked_dtype(name: str, dtype: str) -> str:
    if dtype not in CODES:
        takes = "real numbers, as float16, bfloat16, float32, float64 or integers"
        raise ArgumentTypeError(f"{name} has dtype {dtype}, but it takes {takes}")
    return dtype


def _leaf_types(name: str, items: Sequence[object], depth: int = 0) -> set[type]:
    types = set(map(type, items))
    if _ENTRY_READS.issuperset(types):
        return types
    if depth == _DEEPEST:
        raise ArgumentError(f"{name} is a list that is nested too deeply to be an array")
    rows = [item for item in items if isinstance(item, list | tuple)]
    types = {kind for kind in types if not issubclass(kind, list | tuple)}
    if np.ndarray in types:
        types |= {item.dtype.type for item in items if type(item) is np.ndarray}
    return types.union(*(_leaf_types(name, row, depth + 1) for row in rows))


def _read_sequence(name: str, value: Sequence[object]) -> Argument:
    leaves = _leaf_types(name, value)
    if not all(kind is np.ndarray or issubclass(kind, numbers.Real | np.bool_) for kind in leaves):
        if is_traced(value):
            return _read_traced(name, value)
        raise ArgumentTypeError(f"{name} is a list that holds more than real numbers; stack tensors and arrays first")
    try:
        array: np.ndarray = np.array(value, float)
    except ValueError:
        raise ArgumentError(f"{name} is a ragged list, but it takes a rectangular array") from None
    except OverflowError:
        raise ArgumentError(f"{name} is too large for a float") from None
    array = _as_weak(array)
    is_plain = _ENTRY_READS.issuperset(leaves) and array.size > 0 and array.ndim <= 8
    if any(issubclass(kind, numbers.Integral) for kind in leaves) and (abs(array) >= EXACT_INTEGERS).any():
        exact, is_plain = np.array(value), False
        array = exact if exact.dtype.kind in "iu" else array
    return Argument(
        name, array, "numpy", array.shape, name_of(array.dtype), True, not is_plain, type(array) is LargeWeak
    )


def _read_number(name: str, value: Any) -> Argument:
    if isinstance(value, numbers.Integral) and EXACT_INTEGERS < abs(int(value)) < 2**63:
        return Argument(name, int(value), "numpy", (), "int64", True)
    try:
        is_plain = isinstance(value, float | np.generic) or (isinstance(value, int) and abs(value) < 2**63)
        return Argument(
            name, float(value), "numpy", (), "float64", True, not is_plain, is_moved_by_float32(float(value))
        )
    except OverflowError:
        raise ArgumentError(f"{name} is too large for a float") from None


def _read_traced(name: str, value: object) -> Argument:
    nodes = traced(value)
    return Argument(name, nodes, "traced", nodes.shape, "float64", True)


def _read_array(name: str, array: np.ndarray, is_converted: bool) -> Argument:
    dtype = checked_dtype(name, name_of(array.dtype))
    if not array.dtype.isnative:
        array, is_converted = copied(array, array.dtype.newbyteorder()), True
    return Argument(name, array, "numpy", array.shape, dtype, False, is_converted)


def _refuse_units(name: str, value: Any) -> None:
    if is_instance(value, "pint", "Quantity"):
        raise ArgumentTypeError(f"{name} is a pint quantity; pass its magnitude, such as `x.m_as('radian')`")
    if type(value).__module__.startswith("astropy"):
        for unit in getattr(getattr(value, "unit", None), "bases", ()):
            if unit.physical_type == "angle" and unit != "rad":
                raise ArgumentTypeError(f"{name} is in {value.unit}; pass its magnitude in radians, `x.si.value`")


def read(name: str, value: Any) -> Argument:
    if type(value) is np.ndarray and value.dtype.kind != "O":
        return _read_array(name, value, False)
    if kind := kind_of(value):
        return frontend(kind).read(name, value)
    if isinstance(value, float | numbers.Real | np.bool_) or is_instance(value, "torch", "SymFloat"):
        return _read_number(name, value)
    if isinstance(value, Argument):  # A front end has read it already.
        return value._replace(name=name)
    if isinstance(value, list | tuple):
        return _read_sequence(name, value)
    if isinstance(value, range | collections.deque):
        return _read_sequence(name, list(value))._replace(is_converted=True)
    if isinstance(value, Weak):
        return Argument(name, value, "numpy", value.shape, name_of(value.dtype), True, False, type(value) is LargeWeak)
    if is_scipy_transform(value):  # Like a list, it has no dtype that its owner chose.
        matrices = read(name, value.as_matrix())
        is_own = matrices.kind == "numpy"
        return (read(name, _as_weak(matrices.value)) if is_own else matrices)._replace(is_converted=True)
    if is_traced(value) or isinstance(value, Traced):
        return _read_traced(name, value)
    if is_instance(value, "numpy.ma", "MaskedArray") or is_instance(value, "astropy.utils.masked", "Masked"):
        raise ArgumentTypeError(f"{name} is a masked array, but it takes a plain one; pass `.filled(np.nan)`")
    if is_instance(value, "torch.fx", "Proxy"):
        raise ArgumentTypeError(f"{name} is a torch.fx Proxy, which has no shape; trace with make_fx or torch.export")
    _refuse_units(name, value)
    if isinstance(value, np.ndarray):  # the entry cannot see a unit, so it must not learn a type that has one
        return _read_array(name, np.asarray(value), hasattr(value, "unit"))
    if hasattr(type(value), "__dlpack__"):
        return frontend("dlpack").read(name, value)
    return read_foreign(name, value)


def read_foreign(name: str, value: Any) -> Argument:
    """Anything else that NumPy makes an array of numbers from."""
    # NumPy would first ask for two other attributes, and xarray and pandas are slow to say that they lack them.
    array = np.asarray(value.__array__() if hasattr(type(value), "__array__") else value)
    if array.dtype.kind in "OSU" and not hasattr(value, "__array__"):
        takes = "an array, a tensor or a list of real numbers"
        raise ArgumentTypeError(f"{name} is a {type(value).__name__}, but it takes {takes}")
    return _read_array(name, array, True)


def read_indices(name: str, value: object) -> Argument:
    if isinstance(value, list | tuple | range | numbers.Integral | np.bool_):
        listed = read(name, value)
        if listed.kind == "numpy":
            array = np.asarray(value)
            return _integers(_read_array(name, array if array.size else array.astype(np.int64), True))
    return _integers(read(name, value))


def read_whole(name: str, value: object) -> Argument:
    if not is_traced(value):
        return read_indices(name, value)
    if any(x.type.is_float and not isinstance(x.detail, int) for x in plain(traced(value)).flat):
        raise ArgumentTypeError(f"{name} is a traced float, but it takes integers; cast it first")
    return read(name, value)


def _integers(argument: Argument) -> Argument:
    if "int" not in argument.dtype:
        hint = "; for a mask, pass `np.flatnonzero(mask)`" if argument.dtype == "bool" else ""
        found = "is traced" if argument.kind == "traced" else f"has dtype {argument.dtype}"
        raise ArgumentTypeError(f"{argument.name} {found}, but it takes integers{hint}")
    return argument


def read_option(name: str, value: Any) -> object:
    """An option of a fused function is part of its kernel, so it must be a value that cannot change."""
    for symbolic, kind in (("SymFloat", float), ("SymInt", int), ("SymBool", bool)):
        if is_instance(value, "torch", symbolic):  # torch then guards on its value
            return kind(value)
    if isinstance(value, tuple):
        items = [read_option(name, item) for item in value]
        return value if all(a is b for a, b in zip(items, value)) else getattr(value, "_make", tuple)(items)
    if not isinstance(value, Hashable) or (hasattr(value, "shape") and not isinstance(value, np.generic | np.dtype)):
        raise ArgumentTypeError(
            f"{name} is a {type(value).__name__}, but it is an option, so it takes a hashable value such as a number "
            "or a tuple; to pass an array, give the parameter a shape"
        )
    return value


def plain_option(value: Any) -> object:
    """An option in the Python types that the entry compares, which is itself if it has them."""
    if is_instance(value, "torch", "SymInt"):  # torch then guards on its value
        return int(value)
    if isinstance(value, range) or (hasattr(value, "tolist") and not isinstance(value, np.bool_)):
        value = value.tolist() if hasattr(value, "tolist") else list(value)
    elif isinstance(value, list | tuple) and (type(value) not in (list, tuple) or any(_with_tolist(value))):
        value = [item.tolist() if hasattr(item, "tolist") else item for item in value]
    return value


def _with_tolist(items: Iterable[object]) -> Iterator[bool]:
    return (hasattr(item, "tolist") for item in items)


def result_kind(arguments: Iterable[Argument]) -> str:
    kinds = {argument.kind for argument in arguments} - {"numpy"}
    if "torch" in kinds and kinds <= {"torch", "dlpack", "jax"}:
        return "torch"
    if len(kinds) > 1:
        raise ArgumentTypeError(f"the arguments mix {' and '.join(sorted(kinds))} arrays; convert them to one kind")
    return kinds.pop() if kinds else "numpy"
