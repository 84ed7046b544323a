"""Allocating the results of a call that has matched a plan, and running its kernel."""

from __future__ import annotations

import ctypes

from .. import structs
from ..structs import ARRAY, DL_CPU, FREE
from .matching import SLOT_SIZE, VIEW_SIZE, fit, view_array
from .primitives import (
    allocate,
    array_at,
    axis_at,
    call_1,
    call_3,
    call_8,
    call_for_status,
    copy_words,
    decref,
    doubles,
    error_occurred,
    floats,
    from_integer,
    incref,
    managed_at,
    new_scratch,
    new_tuple,
    no_memory,
    plan_at,
    release_gil,
    runtime_at,
    set_tuple_item,
    slot_at,
    stack_space,
    take_gil,
    vectorcall,
    view_at,
    words,
)

MANAGED_SIZE = ctypes.sizeof(structs.DLManagedTensorVersioned)
HUGE_PAGE_BYTES, PAGE, MADV_HUGEPAGE = 4 * 2**20, 4096, 14  # from this size NumPy asks for huge pages too
new_objects = stack_space(8 * (1 + structs.MOST_SLOTS))


def new_array(runtime_address: int, slot_address: int, shape: int) -> int:
    runtime, slot = runtime_at(runtime_address, 0), slot_at(slot_address, 0)
    incref(slot.value)
    return call_8(runtime.new_array, runtime.ndarray, slot.value, slot.ndim, shape, 0, 0, 0, 0)


def new_tensor(runtime_address: int, slot_address: int, shape: int, view_address: int) -> int:
    """One block holds the header, the shape, the strides and the data, so that `free` is the deleter."""
    runtime, slot, view = runtime_at(runtime_address, 0), slot_at(slot_address, 0), view_at(view_address, 0)
    ndim, bits, elements = slot.ndim, slot.code & 255, 1
    for k in range(ndim):
        elements *= words(shape)[k]
    itemsize, header = 8 if slot.is_sum else bits >> 3, MANAGED_SIZE + 16 * ndim
    block = allocate(header + 63 + elements * itemsize)
    if block == 0:
        return no_memory()
    managed = managed_at(block, 0)
    managed.major, managed.minor, managed.context, managed.deleter, managed.flags = 1, 0, 0, runtime.free, 0
    managed.device_type, managed.device_id, managed.ndim, managed.byte_offset = DL_CPU, 0, ndim, 0
    managed.type_code, managed.bits, managed.lanes = slot.code >> 8, bits, 1
    view.data = managed.data = (block + header + 63) & -64
    view.shape = managed.shape = block + MANAGED_SIZE
    view.strides = managed.strides = view.shape + 8 * ndim
    view.code, view.ndim, view.scale, view.itemsize = slot.code, ndim, itemsize, itemsize
    view.low, view.high = view.data, view.data + elements * itemsize
    if runtime.advise != 0 and elements * itemsize >= HUGE_PAGE_BYTES:
        start = (view.low + PAGE) & -PAGE
        call_3(runtime.advise, start, view.high - start, MADV_HUGEPAGE)
    for k in range(elements if slot.is_sum else 0):
        doubles(view.data)[k] = 0
    stride = 1
    for k in range(ndim - 1, -1, -1):
        words(view.shape)[k], words(view.strides)[k] = words(shape)[k], stride
        stride *= words(shape)[k]
    tensor = new_scratch()
    return words(tensor)[0] if call_for_status(runtime.import_tensor, block, tensor) == 0 else 0


def new_result(runtime_address: int, slot_address: int, view_address: int, symbols: int, frame: int) -> int:
    """A result, entered in the frame."""
    slot, shape = slot_at(slot_address, 0), new_scratch()
    for k in range(slot.ndim):
        axis = axis_at(slot.axes, k)
        words(shape)[k] = words(symbols)[axis.symbol] if axis.size == FREE else axis.size
    if slot.kind == ARRAY:
        result = new_array(runtime_address, slot_address, shape)
        if result != 0:
            view_array(view_address, result)
    else:
        result = new_tensor(runtime_address, slot_address, shape, view_address)
    if slot.span:
        words(frame)[slot.word] = view_at(view_address, 0).data
    elif result != 0:
        fit(slot_address, view_address, symbols, frame, False)
    return result


def narrow_sum(view_address: int) -> int:
    """From float64 to float32, in place."""
    view = view_at(view_address, 0)
    for k in range((view.high - view.low) >> 3):
        floats(view.data)[k] = doubles(view.data)[k]
    return 0


def run_kernel(plan_address: int, frame: int, objects: int, count: int) -> bool:
    """`objects` has a free place, and then the `count` objects whose memory the kernel uses."""
    plan = plan_at(plan_address, 0)
    records = words(frame)[0] * words(frame)[1] * words(frame)[2]
    if records <= plan.most_with_gil:
        call_1(plan.kernel, frame)
    elif records <= plan.most_unthreaded or words(runtime_at(plan.runtime, 0).thread_count)[0] == 1:
        thread = release_gil()
        call_1(plan.kernel, frame)
        take_gil(thread)
    else:
        words(objects)[0] = from_integer(frame)
        done = 0 if words(objects)[0] == 0 else vectorcall(plan.run_threaded, objects, 1 + count, 0)
        decref(words(objects)[0])
        decref(done)
        return done != 0
    return True


def as_returned(plan_address: int, slot_address: int, result: int) -> int:
    slot, runtime = slot_at(slot_address, 0), runtime_at(plan_at(plan_address, 0).runtime, 0)
    return call_1(runtime.as_scalar, result) if slot.kind == ARRAY and slot.ndim == 0 else result


def execute_exactly(plan_address: int, args: int, count: int, frame: int) -> int:
    plan, result = plan_at(plan_address, 0), words(args)[count - 1]
    if plan.result_count == 0:
        call_1(plan.kernel, frame)
        incref(result)
        return result
    slot = plan.slots + count * SLOT_SIZE
    result = new_array(plan.runtime, slot, slot_at(slot, 0).shape)
    if result == 0:
        return 0
    words(frame)[slot_at(slot, 0).word] = array_at(result, 0).data
    call_1(plan.kernel, frame)
    return as_returned(plan_address, slot, result)


def execute(plan_address: int, args: int, count: int, views: int, symbols: int, frame: int) -> int:
    plan, objects = plan_at(plan_address, 0), new_objects()
    if plan.claim_out != 0:
        claimed = vectorcall(plan.claim_out, args + 8 * (count - 1), 1, 0)
        if claimed == 0:
            return 0
        decref(claimed)
    copy_words(objects + 8, args, count)
    results, total, made = words(objects + 8), count + plan.result_count, count
    while made < total:
        results[made] = new_result(
            plan.runtime, plan.slots + made * SLOT_SIZE, views + made * VIEW_SIZE, symbols, frame
        )
        if results[made] == 0:
            break
        made += 1
    succeeded = made == total and run_kernel(plan_address, frame, objects, total)
    several = new_tuple(plan.result_count) if succeeded and plan.result_count > 1 else 0
    if not succeeded or (plan.result_count > 1 and several == 0):
        for k in range(count, made):
            decref(results[k])
        return 0

    for k in range(count, total):
        slot = slot_at(plan.slots, k)
        if slot.is_sum and slot.code & 255 == 32:
            narrow_sum(views + k * VIEW_SIZE)
        result = as_returned(plan_address, plan.slots + k * SLOT_SIZE, results[k])
        if several == 0:
            return result
        set_tuple_item(several, k - count, result)
    if several == 0:
        incref(results[count - 1])
        return results[count - 1]
    if error_occurred():
        decref(several)
        return 0
    return several
