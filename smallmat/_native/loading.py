"""Loading the native entry, once this interpreter's objects are seen to have the layout that it reads."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.locking import building, lazy
from ..cpu._pool import thread_count
from . import structs

_METH_FASTCALL = 0x80
_NEW_FROM_DESCR, _ARRAY_RETURN = 94, 76  # places in NumPy's C API table, which never change
_PYTHON_SYMBOLS = (
    "Py_IncRef", "Py_DecRef", "PyList_GetItem", "PyBytes_AsString", "PyTuple_New", "PyTuple_SetItem",
    "PyObject_Vectorcall", "PyObject_GetAttr", "PyObject_RichCompareBool", "PyFloat_AsDouble", "PyLong_AsLongLong",
    "PyErr_Occurred", "PyErr_Clear", "PyErr_ExceptionMatches", "PyErr_NoMemory", "PyMem_RawMalloc",
    "PyLong_FromLongLong", "PyEval_SaveThread", "PyEval_RestoreThread",
)  # fmt: skip

runtime = structs.Runtime()


def _api(name: str, result: Any, *args: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *args)((name, ctypes.pythonapi))


def keep_forever(value: Any) -> Any:
    """Native code may use `value` until the very end of the process."""
    _api("Py_IncRef", None, ctypes.py_object)(value)
    return value


def capsule_pointer(capsule: Any, name: bytes | None) -> int:
    return int(_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(capsule, name))


def address_of(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


def words_at(address: int, count: int) -> tuple[int, ...]:
    return struct.unpack(f"{count}q", ctypes.string_at(address, 8 * count))


def _layouts_agree() -> bool:
    if sys.implementation.name != "cpython" or object.__basicsize__ != ctypes.sizeof(structs.PyObject):
        return False
    if ctypes.sizeof(ctypes.c_void_p) != 8:
        return False
    probe = np.empty((3, 5), np.float32)[:, 1:]
    array, descr = structs.NdArray.from_address(id(probe)), structs.Descr.from_address(id(probe.dtype))
    found = array.type, array.data, array.ndim, array.descr, array.flags, chr(descr.char), chr(descr.byteorder)
    if found != (id(np.ndarray), probe.ctypes.data, 2, id(probe.dtype), probe.flags.num, "f", "="):
        return False
    return (words_at(array.shape, 2), words_at(array.strides, 2)) == (probe.shape, probe.strides)


def _entry_ir(name: str) -> str:
    return str(lazy("cpu._machine").optimised(lazy("_native.entry.compiling").llvm_ir(name), name))


@functools.cache
def _method() -> structs.PyMethodDef | None:
    if os.environ.get("SMALLMAT_NATIVE") == "0" or not _layouts_agree():
        return None
    may_compile = os.environ.get("NUMBA_DISABLE_JIT", "0") in ("", "0")
    address = lazy("cpu._machine").load("entry", _entry_ir if may_compile else None, _PYTHON_SYMBOLS)
    if address is None:
        return None
    core = sys.modules["numpy._core._multiarray_umath"]
    table = words_at(capsule_pointer(core._ARRAY_API, None), 100)
    runtime.thread_count = ctypes.addressof(keep_forever(thread_count))
    runtime.exception, runtime.ndarray = id(Exception), id(np.ndarray)
    runtime.new_array, runtime.as_scalar = table[_NEW_FROM_DESCR], table[_ARRAY_RETURN]
    if sys.platform == "linux" and getattr(core, "_get_madvise_hugepage", bool)():  # as NumPy is set to
        runtime.advise = address_of(ctypes.CDLL(None).madvise)
    keep_forever(runtime)
    name = keep_forever(ctypes.create_string_buffer(b"entry"))
    return keep_forever(structs.PyMethodDef(ctypes.addressof(name), address, _METH_FASTCALL, 0))


def make_entry(holder: list[Any]) -> Callable[..., Any] | None:
    """A builtin function bound to a dispatcher's plans, or None where only the general path may be used."""
    with building:
        method = _method()
    if method is None:
        return None
    new_function = _api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return new_function(ctypes.addressof(method), holder, None)


def knows_torch() -> bool:
    return runtime.export_tensor != 0
