"""From a call's Python objects to views of their numbers."""

from __future__ import annotations

import ctypes
import sys

from numba import types

from ..._core.dtypes import CODES, EXACT_INTEGERS, LARGEST_COORDINATE, LARGEST_ROUNDING, LEAST_MOVED
from .. import structs
from ..structs import (
    DL_CPU,
    DL_PINNED,
    HEADER_BYTES,
    INTEGER,
    IS_FREE_THREADED,
    IS_LARGE,
    NEEDS_GRADIENT,
    PER_DEVICE_ID,
    PER_DEVICE_TYPE,
    REAL,
    SEQUENCE,
    TENSOR,
)
from .primitives import (
    allocate,
    array_at,
    as_double,
    as_integer,
    ask_for_flag,
    call_0,
    call_at,
    call_for_flag,
    call_for_status,
    clear_error,
    compare,
    decref,
    descr_at,
    doubles,
    error_occurred,
    get_attribute,
    get_item,
    get_owned_item,
    incref,
    list_as_tuple,
    new_scratch,
    object_at,
    plan_at,
    runtime_at,
    signature_at,
    slot_at,
    tensor_at,
    type_at,
    vectorcall,
    view_at,
    words,
)

# What follows a `structs.Call` on the stack. The objects have a free place before them.
VIEW_SIZE = ctypes.sizeof(structs.View)
OBJECTS = ctypes.sizeof(structs.Call) + 8
SIZES = OBJECTS + 8 * structs.MOST_SLOTS
VIEWS = SIZES + 8 * structs.MOST_LABELS
FRAME = VIEWS + VIEW_SIZE * structs.MOST_SLOTS
SCRATCH = FRAME + 8 * structs.MOST_FRAME_WORDS
CALL_SIZE = SCRATCH + 8192

NUMBER_OFFSET, MOST_OBJECTS = structs.View.number.offset, structs.MOST_SLOTS
PY_EQ, IS_TUPLE, SWAPPED, USER_DTYPES = 2, 1 << 26, ord(">" if sys.byteorder == "little" else "<"), 256
FLOAT64, INT64 = CODES["float64"], CODES["int64"]
DEEPEST = 8  # nesting of lists


def position_of(signature_address: int, name: int) -> int:
    """A keyword's parameter, or -1. Keywords are nearly always interned."""
    signature = signature_at(signature_address, 0)
    for k in range(signature.count):
        if words(signature.names)[k] == name:
            return k
    for k in range(signature.count):
        own = words(signature.names)[k]
        if own != 0 and object_at(own, 0).type == object_at(name, 0).type and compare(own, name, PY_EQ) == 1:
            return k
    return -1


def scratch(address: int, size: int) -> int:
    """Memory that lasts until the call ends, or 0."""
    call = call_at(address, 0)
    if size <= call.end - call.free:
        call.free += size
        return call.free - size
    block = allocate(16 + size)
    if block == 0:
        return 0
    words(block)[0], call.blocks = call.blocks, block
    return block + 16


def fetch_live(address: int, live: int) -> int:
    """What a module holds now, or 0. It is kept until the call ends, since another thread may replace it."""
    call = call_at(address, 0)
    place = words(live + runtime_at(call.runtime, 0).tuple_items)
    link = scratch(address, 16)
    if link == 0:
        return 0
    if IS_FREE_THREADED:  # A borrowed reference could be freed before it was counted.
        get_owned_item(place[0], place[1], link)
        value = words(link)[0]
    else:
        value = get_item(place[0], place[1])
        incref(value)  # This ignores 0.
    if value == 0:
        clear_error()
        return 0
    words(link)[0], words(link)[1], call.copies = call.copies, value, link
    return value


def gather_objects(signature_address: int, args: int, given: int, keywords: int, address: int) -> bool:
    """One object for each parameter, and then two for each `take`, whose array stands in its place."""
    signature, call, objects = signature_at(signature_address, 0), call_at(address, 0), words(address + OBJECTS)
    runtime, count = runtime_at(signature.runtime, 0), signature.count
    if given > signature.positional:
        return False
    k = 0
    while k < count:
        objects[k] = words(args if k < given else signature.defaults)[k]
        k += 1
    for j in range(object_at(keywords, 0).size if keywords != 0 else 0):
        k = position_of(signature_address, words(keywords + runtime.tuple_items)[j])
        if k < given:
            return False
        objects[k] = words(args)[given + j]
    takes = 0
    for k in range(signature.count):
        if objects[k] == 0:
            return False
        if object_at(objects[k], 0).type == runtime.live:
            objects[k] = fetch_live(address, objects[k])
            if objects[k] == 0:
                return False
        elif object_at(objects[k], 0).type == runtime.take:
            parts = words(objects[k] + HEADER_BYTES)
            if count + 2 > MOST_OBJECTS or parts[0] == 0 or parts[1] == 0 or parts[2] == 0:
                return False
            objects[k], objects[count], objects[count + 1] = parts[0], parts[1], parts[2]
            takes, count = takes | 1 << k, count + 2
    call.count, call.takes = count, takes
    return True


def steady(address: int, value: int) -> int:
    """Without the GIL another thread may change a list, so this gives a tuple of it, or False if memory has run out."""
    call = call_at(address, 0)
    if not IS_FREE_THREADED or object_at(value, 0).type != runtime_at(call.runtime, 0).list:
        return value
    link = scratch(address, 16)
    copy = list_as_tuple(value) if link != 0 else 0
    if copy == 0:
        clear_error()
        return runtime_at(call.runtime, 0).false
    words(link)[0], words(link)[1], call.copies = call.copies, copy, link
    return copy


def items_of(runtime_address: int, value: int) -> int:
    """Where the items of a list or a tuple are, or 0."""
    runtime, kind = runtime_at(runtime_address, 0), object_at(value, 0).type
    if kind == runtime.list:
        return object_at(value, 0).items
    return value + runtime.tuple_items if type_at(kind, 0).flags & IS_TUPLE else 0


def read_numbers(runtime_address: int, items: int, count: int, target: int) -> bool:
    runtime = runtime_at(runtime_address, 0)
    for k in range(count):
        item = words(items)[k]
        kind = object_at(item, 0).type
        if kind == runtime.float or kind == runtime.float64:
            doubles(target)[k] = doubles(item + HEADER_BYTES)[0]
        elif kind == runtime.int or kind == runtime.bool:
            whole = as_integer(item)
            if not -EXACT_INTEGERS <= whole <= EXACT_INTEGERS or (whole == -1 and error_occurred() != 0):
                return False
            doubles(target)[k] = whole
        else:
            return False
    return True


def code_of_doubles(data: int, count: int) -> int:
    """`dtypes.is_moved_by_float32` is the rule."""
    for k in range(count):
        value = abs(doubles(data)[k])
        if LEAST_MOVED < value <= LARGEST_COORDINATE and abs(types.float32(value) - value) > LARGEST_ROUNDING:
            return FLOAT64 + IS_LARGE
    return FLOAT64


def view_sequence(address: int, view_address: int, value: int) -> bool:
    """Copy nested lists and tuples of numbers. No Python code runs meanwhile, so they cannot change."""
    runtime, view, shape = call_at(address, 0).runtime, view_at(view_address, 0), scratch(address, 40 * DEEPEST)
    if shape == 0:
        return False
    sizes, strides, at = words(shape), words(shape + 8 * DEEPEST), words(shape + 16 * DEEPEST)
    given, rows = words(shape + 24 * DEEPEST), words(shape + 32 * DEEPEST)  # at each depth, as found and as read
    ndim, elements, first = 0, 1, steady(address, value)
    while items_of(runtime, first) != 0:
        size = object_at(first, 0).size
        if ndim == DEEPEST or size == 0 or elements * 1.0 * size > 2.0**32:
            return False
        sizes[ndim], at[ndim], given[ndim], rows[ndim] = size, 0, 0, first
        ndim, elements, first = ndim + 1, elements * size, steady(address, words(items_of(runtime, first))[0])
    data, stride = scratch(address, 8 * elements), 8
    if data == 0 or ndim == 0:
        return False
    for axis in range(ndim - 1, -1, -1):
        strides[axis], stride = stride, stride * sizes[axis]
    view.data, view.code, view.ndim, view.scale = data, FLOAT64, ndim, 1
    view.shape, view.strides = shape, shape + 8 * DEEPEST
    while data < view.data + 8 * elements:
        items = items_of(runtime, rows[0])
        for axis in range(1, ndim):
            row = words(items)[at[axis - 1]]
            if IS_FREE_THREADED:
                if row != given[axis]:
                    given[axis], rows[axis] = row, steady(address, row)
                row = rows[axis]
            items = items_of(runtime, row)
            if items == 0 or object_at(row, 0).size != sizes[axis]:
                return False
        if not read_numbers(runtime, items, sizes[ndim - 1], data):
            return False
        data, axis = data + 8 * sizes[ndim - 1], ndim - 2
        while axis > 0 and at[axis] == sizes[axis] - 1:
            at[axis], axis = 0, axis - 1
        at[axis if axis > 0 else 0] += 1
    view.code = code_of_doubles(view.data, elements)
    return True


def view_number(view_address: int, value: int, kind: int) -> bool:
    view = view_at(view_address, 0)
    view.data, view.code, view.ndim = view_address + NUMBER_OFFSET, FLOAT64, 0
    if kind == REAL:
        doubles(view.data)[0] = as_double(value)
        view.code = code_of_doubles(view.data, 1)
        return doubles(view.data)[0] != -1 or error_occurred() == 0
    whole = as_integer(value)
    if -EXACT_INTEGERS <= whole <= EXACT_INTEGERS:
        doubles(view.data)[0] = whole
        view.code = code_of_doubles(view.data, 1)
    else:
        view.code, view.number = INT64, whole
    return whole != -1 or error_occurred() == 0


def code_of(runtime_address: int, array: int) -> int:
    descr = descr_at(array_at(array, 0).descr, 0)
    is_plain = descr.byteorder != SWAPPED and descr.number < USER_DTYPES
    return words(runtime_at(runtime_address, 0).codes)[descr.char] if is_plain else -1


def returned(result: int, expected: int) -> bool:
    """Whether a call's new reference is `expected`. A failed call leaves its error set."""
    decref(result)
    return result == expected


def torch_is_plain(plan_address: int, address: int) -> bool:
    """The checks that a DLPack export skips. They may run Python code, so they all come before any view is made."""
    plan, runtime = plan_at(plan_address, 0), runtime_at(call_at(address, 0).runtime, 0)
    guards, guard_count = words(runtime.guards), runtime.mode_guards
    if runtime.tracing_state != 0:
        if words(call_0(runtime.tracing_state))[0] != 0 or call_0(runtime.dispatch_modes) != 0:  # a shared_ptr first
            return False
        if ask_for_flag(runtime.includes_key, runtime.transform_key) != 0:
            return False
        call_at(address, 0).is_observed = call_for_flag(runtime.is_observed)
        has_mode = call_for_flag(runtime.has_function_mode) != 0
        if has_mode and not returned(vectorcall(runtime.harmless_mode, 0, 0, 0), runtime.true):
            return False
    for k in range(plan.count):
        if slot_at(plan.slots, k).kind == TENSOR:
            tensor, no_gradient = words(address + OBJECTS)[k], True
            impl = words(tensor)[runtime.impl_word]
            fields, ask = words(impl), runtime.impl_requires_grad
            if fields[runtime.keys_word] & runtime.negative_key:
                return False
            has_state = fields[runtime.autograd_word] != 0  # as even `torch.tensor(...)` gives it
            guard_count = runtime.all_guards if has_state else guard_count
            if has_state and (ask == 0 or ask_for_flag(ask, impl) != 0):
                no_gradient = returned(get_attribute(tensor, runtime.requires_grad), runtime.false)
                if error_occurred():
                    return False
                no_gradient = no_gradient or returned(vectorcall(runtime.grad_enabled, 0, 0, 0), runtime.false)
            view_at(address + VIEWS, k).code = 0 if no_gradient else NEEDS_GRADIENT
    for k in range(guard_count):  # noqa: SIM110 (Numba has no all() without its runtime)
        if not returned(vectorcall(guards[2 * k], 0, 0, 0), guards[2 * k + 1]):
            return False
    return True


def view_tensor(runtime_address: int, view_address: int, value: int) -> bool:
    runtime, view, exported = runtime_at(runtime_address, 0), view_at(view_address, 0), new_scratch()
    storage = words(words(value)[runtime.impl_word])[runtime.storage_word]
    if storage == 0 or call_for_status(runtime.export_tensor, value, exported) != 0:
        return False
    tensor = tensor_at(exported, 0)
    view.data, view.ndim, view.scale = tensor.data + tensor.byte_offset, tensor.ndim, tensor.bits >> 3
    view.shape, view.strides, view.floor = tensor.shape, tensor.strides, words(storage)[runtime.data_word]
    view.ceiling = view.floor + words(storage)[runtime.bytes_word] if view.floor != 0 else -1
    # It already says whether the tensor needs a gradient.
    view.code += tensor.bits + (tensor.type_code << 8)
    if tensor.device_type != DL_CPU and tensor.device_type != DL_PINNED:
        view.code += tensor.device_type * PER_DEVICE_TYPE + tensor.device_id * PER_DEVICE_ID
    return view.ndim == 0 or view.strides != 0


def describe(address: int, k: int, kind: int) -> bool:
    """Fill in the view of an object. False means that the Python path must look at this call."""
    runtime, value, view_address = (
        call_at(address, 0).runtime,
        words(address + OBJECTS)[k],
        address + VIEWS + k * VIEW_SIZE,
    )
    view, array = view_at(view_address, 0), array_at(value, 0)
    view.ceiling = 0
    if kind == TENSOR:
        return view_tensor(runtime, view_address, value)
    if kind == SEQUENCE:
        return view_sequence(address, view_address, value)
    if kind <= INTEGER:
        return view_number(view_address, value, kind)
    view.data, view.ndim, view.shape, view.strides, view.scale = array.data, array.ndim, array.shape, array.strides, 1
    view.code = code_of(runtime, value)
    return True
