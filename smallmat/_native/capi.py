"""CPython's C API and raw memory, through ctypes."""

from __future__ import annotations

import ctypes
import struct
from typing import Any, TypeVar

from .structs import IS_FREE_THREADED

_Kept = TypeVar("_Kept")
ENTRY_KEY = "entry"  # in the cache
ENTRY_NEEDS = (
    "Py_IncRef", "Py_DecRef", "PyTuple_New", "PyTuple_SetItem", "PyObject_VectorcallDict", "PyObject_GetAttr",
    "PyObject_RichCompareBool", "PyFloat_AsDouble", "PyLong_AsLongLong", "PyLong_FromLongLong", "PyErr_Occurred",
    "PyErr_Clear", "PyErr_ExceptionMatches", "PyErr_NoMemory", "PyMem_RawMalloc", "PyMem_RawFree",
    "PyEval_SaveThread", "PyEval_RestoreThread", "PyDict_GetItemWithError",
    *("PyList_AsTuple", "PyList_GetItemRef", "PyDict_GetItemRef") * IS_FREE_THREADED,
)  # fmt: skip


class Unavailable(Exception):
    """There can be no native entry in this process, for the reason given."""


def python_function(name: str, result: Any, *args: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *args)((name, ctypes.pythonapi))


def keep_forever(value: _Kept) -> _Kept:
    """Native code may use `value` until the very end of the process."""
    python_function("Py_IncRef", None, ctypes.py_object)(value)
    return value


def capsule_pointer(capsule: object, name: bytes | None) -> int:
    return int(
        python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(capsule, name)
    )


def address_of(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


def words_at(address: int, count: int) -> tuple[int, ...]:
    return struct.unpack(f"{count}q", ctypes.string_at(address, 8 * count))


class Owner(list[object]):
    """Keeps alive whatever a struct points to."""

    def pointer(self, value: object) -> int:
        """The address of a Python object, or 0 for None."""
        self.append(value)
        return 0 if value is None else id(value)

    def array(self, items: list[Any], kind: Any = ctypes.c_int64) -> int:
        array = (kind * len(items))(*items)
        self.append(array)
        return ctypes.addressof(array)
