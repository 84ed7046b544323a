"""Allocating the results of a call that has matched a plan, and running its kernel or its handler."""

from __future__ import annotations

import ctypes

from numba import types

from ...cpu._pieces import WORKSPACE_BYTES
from ...cpu._spec import ADDRESS, CHECK_ONLY, ELEMENTS
from .. import structs
from ..structs import ARRAY, DL_CPU
from .matching import SLOT_SIZE
from .primitives import (
    allocate,
    array_at,
    call_1,
    call_3,
    call_4,
    call_8,
    call_at,
    call_for_status,
    decref,
    error_occurred,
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
    sum_at,
    take_gil,
    vectorcall,
    words,
)
from .reading import FRAME, OBJECTS, returned, scratch

DECLINED = -1  # in place of a result: nothing was written, and the Python path must take the call
MANAGED_SIZE = ctypes.sizeof(structs.DLManagedTensorVersioned)
HUGE_PAGE_BYTES, PAGE, MADV_HUGEPAGE = 4 * 2**20, 4096, 14  # from this size NumPy asks for huge pages too


def new_array(runtime_address: int, slot_address: int, frame: int) -> int:
    runtime, slot = runtime_at(runtime_address, 0), slot_at(slot_address, 0)
    incref(slot.value)
    array = call_8(runtime.new_array, runtime.ndarray, slot.value, slot.ndim, frame + 8 * slot.shape, 0, 0, 0, 0)
    if array != 0:
        words(frame)[slot.word] = array_at(array, 0).data
    return array


def new_tensor(runtime_address: int, slot_address: int, frame: int) -> int:
    """One block holds the header, the shape, the strides and the data, so that `free` is the deleter."""
    runtime, slot = runtime_at(runtime_address, 0), slot_at(slot_address, 0)
    shape, ndim, bits = words(frame + 8 * slot.shape), slot.ndim, slot.code & 255
    size, header = bits / 8, MANAGED_SIZE + 16 * ndim
    for k in range(ndim):
        size *= shape[k]
    block = allocate(header + 63 + types.int64(size)) if size < 1e15 else 0
    if block == 0:
        return no_memory()
    managed = managed_at(block, 0)
    managed.major, managed.minor, managed.context, managed.deleter, managed.flags = 1, 0, 0, runtime.free, 0
    managed.device_type, managed.device_id, managed.ndim, managed.byte_offset = DL_CPU, 0, ndim, 0
    managed.type_code, managed.bits, managed.lanes = slot.code >> 8, bits, 1
    words(frame)[slot.word] = managed.data = (block + header + 63) & -64
    managed.shape, managed.strides = block + MANAGED_SIZE, block + MANAGED_SIZE + 8 * ndim
    if runtime.advise != 0 and size >= HUGE_PAGE_BYTES:
        start = (managed.data + PAGE) & -PAGE
        call_3(runtime.advise, start, managed.data + types.int64(size) - start, MADV_HUGEPAGE)
    stride = 1
    for k in range(ndim - 1, -1, -1):
        words(managed.shape)[k], words(managed.strides)[k] = shape[k], stride
        stride *= shape[k] if shape[k] > 0 else 1
    tensor = new_scratch()
    return words(tensor)[0] if call_for_status(runtime.import_tensor, block, tensor) == 0 else 0


def indices_were_good(plan_address: int, address: int) -> bool:
    """Run the kernel on this thread."""
    plan = plan_at(plan_address, 0)
    if call_at(address, 0).records <= plan.most_with_gil:
        return call_1(plan.kernel, address + FRAME) == 0
    thread = release_gil()
    status = call_1(plan.kernel, address + FRAME)
    take_gil(thread)
    return status == 0


def needs_blocks(plan_address: int, frame: int) -> bool:
    plan, staged = plan_at(plan_address, 0), 0
    for k in range(plan.sum_count):
        own = sum_at(plan.sums, k)
        staged += 8 * words(frame)[own.word + ELEMENTS] if own.finisher != 0 and not own.is_indexed else 0
    return staged > WORKSPACE_BYTES


def run_sums(plan_address: int, address: int) -> bool:
    plan, frame, results = plan_at(plan_address, 0), words(address + FRAME), words(new_scratch())
    for k in range(plan.sum_count):
        own = sum_at(plan.sums, k)
        results[k] = frame[own.word + ADDRESS]
        if own.finisher != 0:
            frame[own.word + ADDRESS] = scratch(address, 8 * frame[own.word + ELEMENTS])
        if frame[own.word + ADDRESS] == 0:
            return False
        totals, start = words(frame[own.word + ADDRESS]), own.start
        for element in range(frame[own.word + ELEMENTS]):
            totals[element] = start
    succeeded = indices_were_good(plan_address, address)
    for k in range(plan.sum_count):
        own = sum_at(plan.sums, k)
        if own.finisher != 0:
            call_4(own.finisher, results[k], frame[own.word + ADDRESS], frame[own.word + ELEMENTS], 1)
    return succeeded


def run(plan_address: int, address: int) -> bool:
    plan, call = plan_at(plan_address, 0), call_at(address, 0)
    runtime = runtime_at(call.runtime, 0)
    if call.records > plan.most_unsplit and (plan.sum_count != 0 or words(runtime.thread_count)[0] > 1):
        first = words(address + OBJECTS - 8)
        first[0] = from_integer(address + FRAME)
        count = 1 + plan.count + plan.result_count
        done = 0 if first[0] == 0 else vectorcall(plan.run_large, address + OBJECTS - 8, count, 0)
        decref(first[0])
        return returned(done, runtime.true)
    return run_sums(plan_address, address) if plan.sum_count != 0 else indices_were_good(plan_address, address)


def as_tuple(items: int, count: int) -> int:
    """Takes over the references, of which 0 is a failure."""
    several, is_whole = new_tuple(count), True
    for k in range(count):
        is_whole &= words(items)[k] != 0
        if several == 0:
            decref(words(items)[k])
        else:
            set_tuple_item(several, k, words(items)[k])
    if not is_whole:
        decref(several)
    return several if is_whole else 0


def return_value(plan_address: int, address: int) -> int:
    plan, runtime = plan_at(plan_address, 0), runtime_at(call_at(address, 0).runtime, 0)
    results = address + OBJECTS + 8 * plan.count
    if plan.result_count == 0:
        incref(words(address + OBJECTS)[plan.out])
        return words(address + OBJECTS)[plan.out]
    for k in range(plan.result_count):
        slot = slot_at(plan.slots, plan.count + k)
        if slot.kind == ARRAY and slot.ndim == 0:
            words(results)[k] = call_1(runtime.as_scalar, words(results)[k])
    if plan.result_count == 1 and plan.pack == 0:
        return words(results)[0]
    words(results)[0] = several = as_tuple(results, plan.result_count)
    if several == 0 or plan.pack == 0:
        return several
    packed = vectorcall(plan.pack, results, 1, 0)
    decref(several)
    return packed


def run_kernel(plan_address: int, address: int) -> int:
    plan, runtime, frame = plan_at(plan_address, 0), call_at(address, 0).runtime, address + FRAME
    if plan.sum_count != 0 and needs_blocks(plan_address, frame):
        return DECLINED
    if plan.checks_first:
        words(frame)[CHECK_ONLY] = True
        if not indices_were_good(plan_address, address):
            return DECLINED
        words(frame)[CHECK_ONLY] = False
    if plan.claim_out != 0 and returned(vectorcall(plan.claim_out, address + OBJECTS + 8 * plan.out, 1, 0), 0):
        return 0
    objects, made, total = words(address + OBJECTS), plan.count, plan.count + plan.result_count
    while made < total:
        slot = plan.slots + made * SLOT_SIZE
        is_array = slot_at(slot, 0).kind == ARRAY
        objects[made] = new_array(runtime, slot, frame) if is_array else new_tensor(runtime, slot, frame)
        if objects[made] == 0:
            break
        made += 1
    if made == total and (plan.kernel == 0 or run(plan_address, address)):
        return return_value(plan_address, address)
    for k in range(plan.count, made):
        decref(objects[k])
    return 0 if error_occurred() else DECLINED


def run_handler(plan_address: int, address: int) -> int:
    plan, args, frame = plan_at(plan_address, 0), new_scratch(), address + FRAME
    for k in range(plan.selection_count):
        words(args)[1 + k] = words(address + OBJECTS)[words(plan.selection)[k]]
    if plan.frame_length == 0:
        return vectorcall(plan.handler, args + 8, plan.selection_count, 0)
    for k in range(plan.frame_length):
        words(frame)[k] = from_integer(words(frame)[k])
    words(args)[0] = as_tuple(frame, plan.frame_length)
    result = 0 if words(args)[0] == 0 else vectorcall(plan.handler, args, 1 + plan.selection_count, 0)
    decref(words(args)[0])
    return result
