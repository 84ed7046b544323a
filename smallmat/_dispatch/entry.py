"""The native entry: one C function, compiled by Numba, behind every public function. It knows no op.

It looks for a plan that the general path made for a call like this one, and repeats it. Whatever it has no plan
for, or doubts, goes back to Python untouched. Every address, `PyObject *` included, is an int64 here.
"""

from __future__ import annotations

import ctypes
import sys

from numba import types

from . import structs
from .entry_support import as_c_function, calling, copy_words, doubles, python_api, stack_space, struct_at, words
from .structs import (
    ANY_STRIDE,
    ARRAY,
    DL_CPU,
    DL_PINNED,
    FREE,
    MERGED,
    MOST_SYMBOLS,
    NEEDS_GRADIENT,
    NEWEST_PLAN,
    NUMBER,
    ON_DECLINED,
    ON_UNKNOWN,
    OPTION,
    PER_DEVICE_ID,
    PER_DEVICE_TYPE,
    PER_TYPE_CODE,
    TENSOR,
    WRITEABLE,
)

object_at, array_at, descr_at = map(struct_at, (structs.PyObject, structs.NdArray, structs.Descr))
tensor_at, managed_at = map(struct_at, (structs.DLTensor, structs.DLManagedTensorVersioned))
runtime_at, plan_at, slot_at = map(struct_at, (structs.Runtime, structs.Plan, structs.Slot))
axis_at, view_at = map(struct_at, (structs.Axis, structs.View))
VIEW_SIZE, SLOT_SIZE = ctypes.sizeof(structs.View), ctypes.sizeof(structs.Slot)
MANAGED_SIZE, NUMBER_OFFSET = ctypes.sizeof(structs.DLManagedTensorVersioned), structs.View.number.offset
new_views = stack_space(VIEW_SIZE * structs.MOST_SLOTS)
new_frame = stack_space(8 * structs.MOST_FRAME_WORDS)
new_scratch = stack_space(8 * structs.MOST_AXES)
call_0, call_1, call_8, call_for_status = calling(0), calling(1), calling(8), calling(2, types.int32)

incref, decref = python_api("Py_IncRef", 1, types.void), python_api("Py_DecRef", 1, types.void)
list_item, bytes_address = python_api("PyList_GetItem", 2), python_api("PyBytes_AsString", 1)
new_tuple, set_tuple_item = python_api("PyTuple_New", 1), python_api("PyTuple_SetItem", 3, types.int32)
vectorcall, get_attribute = python_api("PyObject_Vectorcall", 4), python_api("PyObject_GetAttr", 2)
compare = python_api("PyObject_RichCompareBool", 3, types.int32)
as_double, as_integer = python_api("PyFloat_AsDouble", 1, types.float64), python_api("PyLong_AsLongLong", 1)
error_occurred, clear_error = python_api("PyErr_Occurred", 0), python_api("PyErr_Clear", 0, types.void)
error_matches = python_api("PyErr_ExceptionMatches", 1, types.int32)
allocate, no_memory = python_api("PyMem_RawMalloc", 1), python_api("PyErr_NoMemory", 0)
release_gil, take_gil = python_api("PyEval_SaveThread", 0), python_api("PyEval_RestoreThread", 1, types.void)
PY_EQ, SWAPPED = 2, ord(">" if sys.byteorder == "little" else "<")
FLOAT32, FLOAT64 = ord("f"), ord("d")
LOW_ADDRESSES = 2**40  # a tensor with no storage reports its offset as its address


def returned(result: int, expected: int) -> bool:
    """Whether a call's new reference is `expected`. A failed call leaves its error set."""
    decref(result)
    return result == expected


def torch_is_plain(plan_address: int, args: int, count: int, views: int) -> bool:
    """The checks that a DLPack export skips. They may run Python code, so they all come before any export."""
    plan = plan_at(plan_address, 0)
    runtime = runtime_at(plan.runtime, 0)
    guards, guard_count = words(runtime.guards), runtime.mode_guards
    if runtime.tracing_state != 0 and words(call_0(runtime.tracing_state))[0] != 0:  # a shared_ptr, by reference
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
    descr = descr_at(array.descr, 0)
    view.data, view.ndim, view.shape, view.strides, view.scale = array.data, array.ndim, array.shape, array.strides, 1
    view.code = -1 if descr.byteorder == SWAPPED else descr.char + 0
    view.itemsize = 8 if descr.char == FLOAT64 else 4 if descr.char == FLOAT32 else 1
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


def new_result(runtime_address: int, slot_address: int, symbols: int, view_address: int) -> int:
    runtime, slot, view = runtime_at(runtime_address, 0), slot_at(slot_address, 0), view_at(view_address, 0)
    ndim, shape, elements = slot.ndim, new_scratch(), 1
    for k in range(ndim):
        axis = axis_at(slot.axes, k)
        words(shape)[k] = words(symbols)[axis.symbol] if axis.size == FREE else axis.size
        elements *= words(shape)[k]
    if slot.kind == ARRAY:
        incref(slot.value)
        array = call_8(runtime.new_array, runtime.ndarray, slot.value, ndim, shape, 0, 0, 0, 0)
        if array != 0:
            view_array(view_address, array)
        return array

    # One block holds the header, the shape, the strides and the data, so that `free` is the deleter.
    itemsize, header = (slot.code & 255) >> 3, MANAGED_SIZE + 16 * ndim
    block = allocate(header + 63 + elements * itemsize)
    if block == 0:
        return no_memory()
    managed = managed_at(block, 0)
    managed.major, managed.minor, managed.context, managed.deleter, managed.flags = 1, 0, 0, runtime.free, 0
    managed.device_type, managed.device_id, managed.ndim, managed.byte_offset = DL_CPU, 0, ndim, 0
    managed.type_code, managed.bits, managed.lanes = slot.code >> 8, 8 * itemsize, 1
    view.data = managed.data = (block + header + 63) & -64
    view.shape = managed.shape = block + MANAGED_SIZE
    view.strides = managed.strides = view.shape + 8 * ndim
    view.code, view.ndim, view.scale, view.itemsize = slot.code, ndim, itemsize, itemsize
    for k in range(ndim):
        elements //= words(shape)[k]
        words(view.shape)[k], words(view.strides)[k] = words(shape)[k], elements
    return words(shape)[0] if call_for_status(runtime.import_tensor, block, shape) == 0 else 0


def execute(plan_address: int, args: int, count: int, views: int, symbols: int, frame: int) -> int:
    plan = plan_at(plan_address, 0)
    runtime = runtime_at(plan.runtime, 0)
    result = words(args)[count - 1]
    if plan.claim_out != 0:
        claimed = vectorcall(plan.claim_out, args + 8 * (count - 1), 1, 0)
        if claimed == 0:
            return 0
        decref(claimed)
    if plan.result_count == 0:
        incref(result)
    elif plan.result_count > 1:
        result = new_tuple(plan.result_count)
        if result == 0:
            return 0
    made = new_scratch()
    for k in range(plan.result_count):
        slot = plan.slots + (count + k) * SLOT_SIZE
        words(made)[k] = new_result(plan.runtime, slot, symbols, views)
        if words(made)[k] == 0:
            for earlier in range(k):
                decref(words(made)[earlier])
            decref(result if plan.result_count > 1 else 0)
            return 0
        if slot_at(slot, 0).span:
            words(frame)[slot_at(slot, 0).word] = view_at(views, 0).data
        else:
            fit(slot, views, symbols, frame, False)

    holds_gil = words(frame)[0] * words(frame)[1] * words(frame)[2] <= plan.most_with_gil
    thread = 0 if holds_gil else release_gil()
    call_1(plan.kernel, frame)
    if not holds_gil:
        take_gil(thread)

    for k in range(plan.result_count):
        item, result_slot = words(made)[k], slot_at(plan.slots, count + k)
        if result_slot.kind == ARRAY and result_slot.ndim == 0:
            item = call_1(runtime.as_scalar, item)
        if plan.result_count == 1:
            return item
        set_tuple_item(result, k, item)
    if plan.result_count > 1 and error_occurred():
        decref(result)
        return 0
    return result


def has_types_and_options(slots: int, args: int, count: int) -> bool:
    for k in range(count):
        slot, arg = slot_at(slots, k), words(args)[k]
        if object_at(arg, 0).type != slot.type:
            return False
        if slot.kind == OPTION and arg != slot.value and compare(arg, slot.value, PY_EQ) != 1:
            clear_error()
            return False
    return True


def search(holder: int, link: int, args: int, count: int) -> int:
    views, symbols, frame = new_views(), new_scratch(), new_frame()
    described, fallback = False, ON_UNKNOWN + 0
    address = bytes_address(link)
    while address != 0:
        plan, current = plan_at(address, 0), address
        address = plan.next
        if plan.slots == 0 or not has_types_and_options(plan.slots, args, count):
            continue
        if not described and not describe(current, args, count, views):
            if error_occurred() and not error_matches(runtime_at(plan.runtime, 0).exception):
                return 0  # such as KeyboardInterrupt
            clear_error()
            fallback = ON_DECLINED
            break
        described, fits = True, True
        copy_words(frame, plan.frame, plan.frame_length)
        for k in range(MOST_SYMBOLS):
            words(symbols)[k] = 0
        for k in range(count):
            if fits and slot_at(plan.slots, k).kind != OPTION:
                fits = fit(plan.slots + k * SLOT_SIZE, views + k * VIEW_SIZE, symbols, frame, k == count - 1)
        records = words(frame)[0] * 1.0 * words(frame)[1] * words(frame)[2]
        if not fits or records >= plan.fewer_than:
            continue
        if plan.handler != 0:
            return vectorcall(plan.handler, args, count, 0)
        has_threads = words(runtime_at(plan.runtime, 0).thread_count)[0] > 1
        too_many = records > (plan.most_unthreaded if has_threads else plan.most)
        if too_many or (plan.result_count == 0 and not out_is_safe(plan.slots, views, count)):
            fallback = ON_DECLINED
            break
        return execute(current, args, count, views, symbols, frame)
    return vectorcall(list_item(holder, fallback), args, count, 0)


def entry(holder: int, args: int, count: int) -> int:
    """A METH_FASTCALL function."""
    newest = list_item(holder, NEWEST_PLAN)
    incref(newest)  # it owns the older plans, and another thread may replace it meanwhile
    result = search(holder, newest, args, count)
    decref(newest)
    return result


def llvm_ir(name: str) -> str:
    callees_first = [returned, torch_is_plain, view_array, describe, fit, out_is_safe, new_result, execute]
    return as_c_function([*callees_first, has_types_and_options, search, entry], name)
