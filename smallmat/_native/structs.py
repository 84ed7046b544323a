"""The C structs that the native entry reads: CPython's, NumPy's, DLPack's and its own. Pointers are plain words."""

from __future__ import annotations

from ctypes import Structure, c_int32, c_int64, c_uint8, c_uint16
from typing import Any


def _words(names: str) -> list[Any]:
    return [(name, c_int64) for name in names.split()]


class PyObject(Structure):
    _fields_ = _words("references type")


class PyMethodDef(Structure):
    _fields_ = _words("name function flags doc")


class NdArray(Structure):
    _fields_ = [
        *_words("references type data"),
        ("ndim", c_int32),
        *_words("shape strides base descr"),
        ("flags", c_int32),
    ]


class Descr(Structure):
    _fields_ = [*_words("references type scalar_type"), *((name, c_uint8) for name in ("kind", "char", "byteorder"))]


_DL_TENSOR = [
    ("data", c_int64),
    *((name, c_int32) for name in ("device_type", "device_id", "ndim")),
    ("type_code", c_uint8),
    ("bits", c_uint8),
    ("lanes", c_uint16),
    *_words("shape strides byte_offset"),
]


class DLTensor(Structure):
    _fields_ = _DL_TENSOR


class DLManagedTensorVersioned(Structure):
    _fields_ = [("major", c_int32), ("minor", c_int32), *_words("context deleter flags"), *_DL_TENSOR]


class DLPackExchangeAPI(Structure):
    _fields_ = [
        ("major", c_int32),
        ("minor", c_int32),
        *_words("previous allocator managed_from_object managed_to_object dltensor_from_object current_stream"),
    ]


class Runtime(Structure):
    """What all plans share.

    `guards` points to pairs of (callable, the object it returns when all is plain). The first `mode_guards` are always
    asked, and the rest only if a tensor has autograd state. The `_word` fields say where torch keeps a tensor's parts.
    The last three are C++ functions of torch, which stand in for the mode guards where they were found.
    """

    _fields_ = _words(
        "thread_count exception ndarray new_array as_scalar advise export_tensor import_tensor free guards mode_guards "
        "all_guards impl_word keys_word autograd_word negative_key storage_offset requires_grad grad_enabled false "
        "tracing_state dispatch_modes has_function_mode"
    )


class Plan(Structure):
    """A call that the general path has checked, generalised over batch sizes.

    `slots` describes the arguments, `out`, and then the results. A plan with a `handler` calls that, not a kernel.
    It matches from `fewest` to fewer than `fewer_than` records, and is run for up to `most`. Past `most_unthreaded`,
    `run_threaded(the frame's address, *arguments, *results)` runs the kernel. An exact plan is the commonest and
    simplest sort: a short call on contiguous NumPy arrays of fixed shapes, with one result.
    """

    _fields_ = _words(
        "next runtime slots result_count is_exact has_tensors handler claim_out kernel run_threaded frame frame_length "
        "fewest fewer_than most most_unthreaded most_with_gil"
    )


class Slot(Structure):
    """`value` is an option's value or a result's NumPy dtype; `word` is where its address goes in the frame.

    `span` is its length in bytes if it is C-contiguous and its `shape` is fixed, and otherwise 0. A result that
    `is_sum` starts at zero, and is float64 while the kernel runs.
    """

    _fields_ = _words("type kind value code ndim axes shape span word may_be_out is_sum")


class Axis(Structure):
    """An axis has a fixed `size`, or else shares it with others of its `symbol` and lengthens a `loop`."""

    _fields_ = _words("size symbol loop stride word")


class View(Structure):
    """An argument of the call under way. `scale` turns its strides into bytes, and `low` to `high` is its memory."""

    _fields_ = _words("data code ndim shape strides scale itemsize low high number")


OPTION, NUMBER, ARRAY, TENSOR = range(4)  # Slot.kind
FREE = -1  # Axis.size
ANY_STRIDE, MERGED = -(2**62), 1 - 2**62  # Axis.stride; a merged axis continues the next one
MOST_SLOTS, MOST_SYMBOLS, MOST_AXES, MOST_FRAME_WORDS = 24, 8, 16, 384

C_CONTIGUOUS, WRITEABLE = 0x1, 0x400  # NdArray.flags
DL_CPU, DL_PINNED, DL_FLOAT, DL_BFLOAT, DL_BOOL = 1, 3, 2, 4, 6
# A tensor's code is its bits, plus these times its type code, device type, device id and need of a gradient.
PER_TYPE_CODE, PER_DEVICE_TYPE, PER_DEVICE_ID, NEEDS_GRADIENT = 2**8, 2**16, 2**24, 2**48
# The list that an entry is bound to holds the newest plan, and where calls go that are unknown or declined.
NEWEST_PLAN, ON_UNKNOWN, ON_DECLINED = range(3)
NO_PLAN = bytes(Plan())  # matches nothing
