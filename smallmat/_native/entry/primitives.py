"""What the native entry needs beyond Numba's own language: pointers, structs and CPython's C API."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .. import structs

WORD = types.int64
_FIELD_TYPES = {
    ctypes.c_int64: WORD,
    ctypes.c_int32: types.int32,
    ctypes.c_uint16: types.uint16,
    ctypes.c_uint8: types.uint8,
}


def typed_intrinsic(signature: Any, codegen: Callable[..., Any]) -> Any:
    """Numba reads the arity off the typing function's own parameters, so that function is written out and evaluated."""
    names = ", ".join(f"a{k}" for k in range(len(signature.args)))
    return intrinsic(eval(f"lambda _, {names}: typed", {"typed": (signature, codegen)}))


def _primitive(result: Any, arity: int, emit: Callable[..., Any]) -> Any:
    """A function of words, given `emit(builder, LLVM result type, *arguments)`."""
    signature = result(*[WORD] * arity)
    return typed_intrinsic(
        signature, lambda context, builder, _, args: emit(builder, context.get_value_type(result), *args)
    )


def _pointer_to(result: Any, size: int) -> Any:
    def emit(builder: Any, kind: Any, address: Any, index: Any) -> Any:
        return builder.inttoptr(builder.add(address, builder.mul(index, index.type(size))), kind)

    return _primitive(result, 2, emit)


def struct_at(struct: Any) -> Any:
    """`(address, index)` -> that element of an array of structs, with its fields as attributes."""
    fields = [(n, {"type": _FIELD_TYPES[t], "offset": getattr(struct, n).offset}) for n, t in struct._fields_]
    return _pointer_to(types.Record(fields, ctypes.sizeof(struct), True), ctypes.sizeof(struct))


def stack_space(size: int) -> Any:
    """`()` -> the address of `size` bytes that live as long as the calling function."""

    def emit(builder: Any, word: Any) -> Any:
        with builder.goto_entry_block():
            return builder.ptrtoint(builder.alloca(word, -(-size // 8)), word)

    return _primitive(WORD, 0, emit)


def calling(arity: int, result: Any = WORD) -> Any:
    """`(address, *words)` -> what the C function there returns."""

    def emit(builder: Any, kind: Any, address: Any, *args: Any) -> Any:
        return builder.call(builder.inttoptr(address, ir.FunctionType(kind, [a.type for a in args]).as_pointer()), args)

    return _primitive(result, arity + 1, emit)


def python_api(name: str, arity: int, result: Any = WORD) -> Any:
    return types.ExternalFunction(name, result(*[WORD] * arity))


def _copy_words(builder: Any, word: Any, target: Any, source: Any, count: Any) -> Any:
    target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in (target, source))
    cgutils.raw_memcpy(builder, target, source, count, 8)
    return word(0)


words, doubles, singles, octets = (
    _primitive(types.CPointer(element), 1, lambda builder, kind, address: builder.inttoptr(address, kind))
    for element in (WORD, types.float64, types.float32, types.uint8)
)
copy_words = _primitive(WORD, 3, _copy_words)

object_at, type_at, callable_at = map(struct_at, (structs.PyObject, structs.PyType, structs.Callable))
array_at, descr_at = map(struct_at, (structs.NdArray, structs.Descr))
tensor_at, managed_at = map(struct_at, (structs.DLTensor, structs.DLManagedTensorVersioned))
runtime_at, signature_at, plan_at = map(struct_at, (structs.Runtime, structs.Signature, structs.Plan))
slot_at, axis_at, product_at, sum_at = map(struct_at, (structs.Slot, structs.Axis, structs.Product, structs.Sum))
view_at, call_at, zero_at, guard_at = map(struct_at, (structs.View, structs.Call, structs.Zero, structs.Guard))
new_scratch = stack_space(8 * (1 + structs.MOST_SLOTS))
call_0, call_1, call_3, call_4, call_8 = map(calling, (0, 1, 3, 4, 8))
call_for_status, call_for_flag, ask_for_flag = calling(2, types.int32), calling(0, types.uint8), calling(1, types.uint8)

incref, decref = python_api("Py_IncRef", 1, types.void), python_api("Py_DecRef", 1, types.void)
new_tuple, set_tuple_item = python_api("PyTuple_New", 1), python_api("PyTuple_SetItem", 3, types.int32)
list_as_tuple, get_list_item = python_api("PyList_AsTuple", 1), python_api("PyList_GetItemRef", 2)
vectorcall = python_api("PyObject_VectorcallDict", 4)  # Python 3.10 does not export PyObject_Vectorcall
get_item = python_api("PyDict_GetItemWithError", 2)  # the reference is borrowed
get_owned_item = python_api("PyDict_GetItemRef", 3, types.int32)
get_attribute = python_api("PyObject_GetAttr", 2)
compare = python_api("PyObject_RichCompareBool", 3, types.int32)
as_double, as_integer = python_api("PyFloat_AsDouble", 1, types.float64), python_api("PyLong_AsLongLong", 1)
from_integer = python_api("PyLong_FromLongLong", 1)
error_occurred, clear_error = python_api("PyErr_Occurred", 0), python_api("PyErr_Clear", 0, types.void)
error_matches, no_memory = python_api("PyErr_ExceptionMatches", 1, types.int32), python_api("PyErr_NoMemory", 0)
allocate, release = python_api("PyMem_RawMalloc", 1), python_api("PyMem_RawFree", 1, types.void)
release_gil, take_gil = python_api("PyEval_SaveThread", 0), python_api("PyEval_RestoreThread", 1, types.void)
