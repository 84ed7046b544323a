"""Whether a call's arguments are what a plan was made for. Those that are go into the kernel's frame."""

from __future__ import annotations

import ctypes
import sys

from .. import structs
from ..structs import (
    ANY_STRIDE,
    ARRAY,
    C_CONTIGUOUS,
    DL_CPU,
    DL_PINNED,
    FREE,
    MERGED,
    MOST_SYMBOLS,
    NEEDS_GRADIENT,
    NUMBER,
    OPTION,
    PER_DEVICE_ID,
    PER_DEVICE_TYPE,
    PER_TYPE_CODE,
    TENSOR,
    WRITEABLE,
)
from .primitives import (
    array_at,
    as_double,
    as_integer,
    axis_at,
    call_0,
    call_for_flag,
    call_for_status,
    clear_error,
    compare,
    copy_words,
    decref,
    descr_at,
    doubles,
    error_occurred,
    get_attribute,
    new_scratch,
    object_at,
    plan_at,
    runtime_at,
    slot_at,
    tensor_at,
    vectorcall,
    view_at,
    words,
)

VIEW_SIZE, SLOT_SIZE = ctypes.sizeof(structs.View), ctypes.sizeof(structs.Slot)
NUMBER_OFFSET = structs.View.number.offset
PY_EQ, SWAPPED = 2, ord(">" if sys.byteorder == "little" else "<")
FLOAT32, FLOAT64 = ord("f"), ord("d")
LOW_ADDRESSES = 2**40  # a tensor with no storage reports its offset as its address


def has_types_and_options(slots: int, args: int, count: int) -> bool:
    for k in range(count):
        slot, arg = slot_at(slots, k), words(args)[k]
        if object_at(arg, 0).type != slot.type:
            return False
        if slot.kind == OPTION and arg != slot.value and compare(arg, slot.value, PY_EQ) != 1:
            clear_error()
            return False
    return True


def code_of(address: int) -> int:
    descr = descr_at(array_at(address, 0).descr, 0)
    return -1 if descr.byteorder == SWAPPED else descr.char + 0


def fit_exactly(plan_address: int, args: int, count: int, frame: int) -> bool:
    """For an exact plan, which needs no views."""
    plan = plan_at(plan_address, 0)
    out_span, out = slot_at(plan.slots, count - 1).span, 0
    if out_span:
        out = array_at(words(args)[count - 1], 0).data
        if not array_at(words(args)[count - 1], 0).flags & WRITEABLE:
            return False
    copy_words(frame, plan.frame, plan.frame_length)
    for k in range(count):
        slot, array = slot_at(plan.slots, k), array_at(words(args)[k], 0)
        if slot.kind == ARRAY:
            if code_of(words(args)[k]) != slot.code or array.ndim != slot.ndim or not array.flags & C_CONTIGUOUS:
                return False
            for axis in range(slot.ndim):
                if words(array.shape)[axis] != words(slot.shape)[axis]:
                    return False
            if -slot.span < array.data - out < out_span and not (slot.may_be_out and array.data == out):
                return False
            words(frame)[slot.word] = array.data
    return True


def returned(result: int, expected: int) -> bool:
    """Whether a call's new reference is `expected`. A failed call leaves its error set."""
    decref(result)
    return result == expected


def torch_is_plain(plan_address: int, args: int, count: int, views: int) -> bool:
    """The checks that a DLPack export skips. They may run Python code, so they all come before any export."""
    plan = plan_at(plan_address, 0)
    runtime = runtime_at(plan.runtime, 0)
    guards, guard_count = words(runtime.guards), runtime.mode_guards
    if runtime.tracing_state != 0 and (
        words(call_0(runtime.tracing_state))[0] != 0  # a shared_ptr, by reference
        or call_0(runtime.dispatch_modes) != 0
        or call_for_flag(runtime.has_function_mode) != 0
    ):
        return False
    for k in range(count):
        if slot_at(plan.slots, k).kind == TENSOR:
            tensor, no_gradient = words(args)[k], True
            fields = words(words(tensor)[runtime.impl_word])
            if fields[runtime.keys_word] & runtime.negative_key:
                return False
            if fields[runtime.autograd_word] != 0:
                guard_count = runtime.all_guards
                no_gradient = returned(get_attribute(tensor, runtime.requires_grad), runtime.false)
                if error_occurred():
                    return False
                no_gradient = no_gradient or returned(vectorcall(runtime.grad_enabled, 0, 0, 0), runtime.false)
            view_at(views, k).code = 0 if no_gradient else NEEDS_GRADIENT
    for k in range(guard_count):  # noqa: SIM110 (Numba has no all() without its runtime)
        if not returned(vectorcall(guards[2 * k], 0, 0, 0), guards[2 * k + 1]):
            return False
    return True


def view_array(view_address: int, address: int) -> int:
    view, array = view_at(view_address, 0), array_at(address, 0)
    view.data, view.ndim, view.shape, view.strides, view.scale = array.data, array.ndim, array.shape, array.strides, 1
    view.code = code_of(address)
    view.itemsize = 8 if view.code == FLOAT64 else 4 if view.code == FLOAT32 else 1
    return 0


def describe(plan_address: int, args: int, count: int, views: int) -> bool:
    """Fill in a view of each argument. False means that the general path must look at this call."""
    plan = plan_at(plan_address, 0)
    if plan.has_tensors and not torch_is_plain(plan_address, args, count, views):
        return False
    runtime, scratch = runtime_at(plan.runtime, 0), new_scratch()
    for k in range(count):
        kind, arg, view = slot_at(plan.slots, k).kind, words(args)[k], view_at(views, k)
        if kind == ARRAY:
            view_array(views + k * VIEW_SIZE, arg)
            if k == count - 1 and not array_at(arg, 0).flags & WRITEABLE:
                return False
        elif kind == NUMBER:
            view.data, view.code, view.ndim, view.itemsize = views + k * VIEW_SIZE + NUMBER_OFFSET, FLOAT64, 0, 8
            doubles(view.data)[0] = as_double(arg)
            if error_occurred():
                return False
        elif kind == TENSOR:
            if call_for_status(runtime.export_tensor, arg, scratch) != 0:
                return False
            tensor = tensor_at(scratch, 0)
            view.data, view.itemsize = tensor.data + tensor.byte_offset, tensor.bits >> 3
            view.ndim, view.shape, view.strides, view.scale = tensor.ndim, tensor.shape, tensor.strides, view.itemsize
            view.code += tensor.bits + tensor.type_code * PER_TYPE_CODE
            if tensor.device_type != DL_CPU and tensor.device_type != DL_PINNED:
                view.code += tensor.device_type * PER_DEVICE_TYPE + tensor.device_id * PER_DEVICE_ID
            if tensor.data == 0 or (view.ndim > 0 and view.strides == 0):
                return False
            if view.data < LOW_ADDRESSES:
                offset = vectorcall(runtime.storage_offset, args + 8 * k, 1, 0)
                has_storage = offset != 0 and as_integer(offset) * view.itemsize != view.data
                decref(offset)
                if not has_storage:
                    return False
    return True


def fit(slot_address: int, view_address: int, symbols: int, frame_address: int, is_written: bool) -> bool:
    """Check a view against its slot, and enter it in the frame."""
    slot, view, frame = slot_at(slot_address, 0), view_at(view_address, 0), words(frame_address)
    if view.code != slot.code or view.ndim != slot.ndim:
        return False
    frame[slot.word] = view.data
    if slot.span:
        view.low, view.high, differs = view.data, view.data + slot.span, False
        for k in range(view.ndim):
            axis, size = axis_at(slot.axes, k), words(view.shape)[k]
            differs |= (size != axis.size) | ((size > 1) & (words(view.strides)[k] * view.scale != axis.stride))
        return not differs
    low, high, continuation = view.data, view.data + view.itemsize, 0
    k = view.ndim
    while k > 0:
        k -= 1
        axis, size, stride = axis_at(slot.axes, k), words(view.shape)[k], words(view.strides)[k] * view.scale
        if axis.size != FREE:
            if size != axis.size:
                return False
        elif words(symbols)[axis.symbol] == 0:
            if size < 2 or size * 1.0 * frame[axis.loop] > 1e15:
                return False
            words(symbols)[axis.symbol] = size
            frame[axis.loop] *= size
        elif size != words(symbols)[axis.symbol]:
            return False
        if size > 1:
            if axis.stride != ANY_STRIDE and stride != (continuation if axis.stride == MERGED else axis.stride):
                return False
            if is_written and stride < high - low:
                return False
            frame[axis.word], continuation = stride, stride * size
            low += continuation - stride if stride < 0 else 0
            high += continuation - stride if stride > 0 else 0
    view.low, view.high = low, high
    return True


def fit_all(plan_address: int, count: int, views: int, symbols: int, frame: int) -> bool:
    plan = plan_at(plan_address, 0)
    copy_words(frame, plan.frame, plan.frame_length)
    for k in range(MOST_SYMBOLS):
        words(symbols)[k] = 0
    for k in range(count):
        slot = plan.slots + k * SLOT_SIZE
        if slot_at(slot, 0).kind != OPTION and not fit(slot, views + k * VIEW_SIZE, symbols, frame, k == count - 1):
            return False
    records = words(frame)[0] * 1.0 * words(frame)[1] * words(frame)[2]
    return plan.fewest <= records < plan.fewer_than


def out_is_safe(slots: int, views: int, count: int) -> bool:
    """Whether each input is either clear of `out`, or exactly `out`."""
    out = view_at(views, count - 1)
    for k in range(count - 1):
        slot, view = slot_at(slots, k), view_at(views, k)
        if slot.kind != OPTION and view.low < out.high and out.low < view.high:
            if not slot.may_be_out or view.data != out.data:
                return False
            for axis in range(view.ndim):
                if words(view.strides)[axis] * view.scale != words(out.strides)[axis] * out.scale:
                    return False
    return True
