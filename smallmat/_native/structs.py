"""The C structs that the native entry reads: CPython's, NumPy's, DLPack's and its own. Pointers are plain words."""

from __future__ import annotations

import sys
from ctypes import Structure, c_int32, c_int64, c_uint8, c_uint16

IS_FREE_THREADED = "free-threading" in sys.version
# What every Python object starts with. Without the GIL, its references are counted in two places.
_HEADER = "thread own_references shared_references type" if IS_FREE_THREADED else "references type"
HEADER_BYTES = 8 * len(_HEADER.split())


def _words(names: str) -> list[tuple[str, type[c_int64]]]:
    return [(name, c_int64) for name in names.split()]


class PyObject(Structure):
    """`size` is that of a list or a tuple, and `items` a list's."""

    _fields_ = _words(f"{_HEADER} size items")


class PyType(Structure):
    _fields_ = _words(
        f"{_HEADER} size name basicsize itemsize dealloc vectorcall_offset getattr setattr as_async repr "
        "as_number as_sequence as_mapping hash call str getattro setattro as_buffer flags"
    )


class PyTypeSpec(Structure):
    _fields_ = (("name", c_int64), *((name, c_int32) for name in ("basicsize", "itemsize", "flags")), *_words("slots"))


class Callable(Structure):
    """An instance of `callable.NativeCallable`."""

    _fields_ = _words(f"{_HEADER} vectorcall signature")


class NdArray(Structure):
    _fields_ = (
        *_words(f"{_HEADER} data"),
        ("ndim", c_int32),
        *_words("shape strides base descr"),
        ("flags", c_int32),
    )


class Descr(Structure):
    _fields_ = (
        *_words(f"{_HEADER} scalar_type"),
        *((name, c_uint8) for name in ("kind", "char", "byteorder")),
        ("number", c_int32),
    )


_DL_TENSOR: tuple[tuple[str, type], ...] = (
    ("data", c_int64),
    *((name, c_int32) for name in ("device_type", "device_id", "ndim")),
    ("type_code", c_uint8),
    ("bits", c_uint8),
    ("lanes", c_uint16),
    *_words("shape strides byte_offset"),
)


class DLTensor(Structure):
    _fields_ = _DL_TENSOR


class DLManagedTensorVersioned(Structure):
    _fields_ = (("major", c_int32), ("minor", c_int32), *_words("context deleter flags"), *_DL_TENSOR)


class DLPackExchangeAPI(Structure):
    _fields_ = (
        ("major", c_int32),
        ("minor", c_int32),
        *_words("previous allocator managed_from_object managed_to_object dltensor_from_object current_stream"),
    )


class Runtime(Structure):
    """What all plans share: Python's and NumPy's part, and then torch's.

    `codes` gives the dtype code of each NumPy type character. `guards` points to pairs of (callable, the object it
    returns when all is plain). The first `mode_guards` are always asked, and the rest only if a tensor has autograd
    state. The `_word` fields say where torch keeps the parts of a tensor and of its storage. From `tracing_state` to
    `is_observed` are C++ functions of torch, which stand in for slower Python ones where they were found. While a
    profiler observes, `profile(function)` gives an object that lasts as long as the call.
    """

    _fields_ = _words(
        "thread_count exception false true ndarray list float float64 int bool take live tuple_items bytes_data codes "
        "new_array as_scalar advise export_tensor import_tensor free guards mode_guards all_guards "
        "impl_word keys_word autograd_word storage_word data_word bytes_word negative_key requires_grad grad_enabled "
        "harmless_mode transform_key tracing_state dispatch_modes has_function_mode includes_key impl_requires_grad "
        "is_observed profile"
    )


class Signature(Structure):
    """A callable's `count` parameters, of which the first `positional` may be passed without their names.

    `names` and `defaults` have 0 for none. `holder` is a list of the plans, as bytes that hold their addresses, and
    the function that gets every other call. `last` is the number of the plan that was used last, at time `clock`.
    """

    _fields_ = _words("runtime count positional names defaults holder last clock")


class Plan(Structure):
    """A call that the Python path has checked, generalised over batch sizes.

    There is one of the `slots` for each of its `count` objects, and then for each result. `takes` has a bit for each
    argument that is a `take`, and `out` is that argument's position, or -1. `sizes` has each label's length, or -1
    where it is free. It matches from `fewest` to fewer than `fewer_than` records.

    A `handler` is called in place of a kernel, with the objects in `selection`, after the frame as a tuple if there is
    one. Past `most_unsplit` records, `run_large(the frame's address, *objects, *results)` runs the kernel.

    `records_given` is not 0 if so many single records come first, the rest are options, and one new array is made.
    """

    _fields_ = _words(
        "slots count takes out result_count has_tensors rank labels sizes fewest fewer_than "
        "frame frame_length products product_count sums sum_count kernel checks_first most_with_gil most_unsplit "
        "run_large claim_out pack handler selection selection_count successor used_at records_given"
    )


class Slot(Structure):
    """What the entry must find in one object, and where that goes in the frame.

    `value` is an option's value, a length's label or a result's NumPy dtype. A record's `shape` points to its lengths
    and its `span` is its bytes, while a result's `shape` is a word of the frame. Strides count `unit` for an element;
    with no unit, the memory is not used. `zeros` points to the elements that it checks.
    """

    _fields_ = _words("type kind value code ndim axes shape span word unit alignment may_be_out zeros zero_count")


class Zero(Structure):
    """An element that must be zero in the first and the last record. `offset` is for a contiguous record, in bytes."""

    _fields_ = _words("row column offset")


class Axis(Structure):
    """Axes come in the order of their steps. One with no `label` has the length `least`. None has `never`."""

    _fields_ = _words("position label least fewer_than step word never")


class Guard(Structure):
    """A word at an address, the item of a dictionary at `key`, so many bytes at an address, or a function's answer."""

    _fields_ = _words("kind subject key expected")


class Product(Structure):
    _fields_ = _words("label word")


class Sum(Structure):
    """`word` starts an operand's block. Without a `finisher` it is summed in place."""

    _fields_ = _words("word finisher is_indexed start")


class View(Structure):
    """An object of the call under way. `scale` turns its strides into bytes.

    Its elements lie from `low` to `high`, which must be within `floor` and `ceiling` if there is one.
    """

    _fields_ = _words("data code ndim shape strides scale low high floor ceiling number")


class Call(Structure):
    """The call under way. `described` has a bit for each object whose view is filled in.

    Scratch memory comes from `free` up to `end`, and then from a chain of `blocks`. `copies` is a chain of the
    tuples that were made of its lists.
    """

    _fields_ = _words("runtime count takes records described is_guarded is_observed free end blocks copies")


OPTION, LENGTH, REAL, INTEGER, SEQUENCE, RECORD, ARRAY, TENSOR = range(8)  # Slot.kind; a record is a fixed ndarray
ANY_ADDRESS, ON_16_BYTES, OFF_16_BYTES = range(3)  # Slot.alignment
ANY_STEP = -3  # Axis.step
MOST_SLOTS, MOST_LABELS, MOST_FRAME_WORDS = 62, 32, 768
UNUSED_WORD = MOST_FRAME_WORDS - 1
SAME_WORD, SAME_ITEM, SAME_BYTES, ASKS = range(4)  # Guard.kind
PLANS, FALLBACK, LASTING_PLANS, GUARDS = range(4)  # in a signature's holder

C_CONTIGUOUS, WRITEABLE = 0x1, 0x400  # NdArray.flags
DL_CPU, DL_PINNED, DL_MANAGED = 1, 3, 13
# A tensor's code is its dtype's, plus these times its device type, device id and need of a gradient.
PER_DEVICE_TYPE, PER_DEVICE_ID, NEEDS_GRADIENT = 2**16, 2**24, 2**48
IS_LARGE = 2**49  # added to the code of a number or a list that float32 would spoil
