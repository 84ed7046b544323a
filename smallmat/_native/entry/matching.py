"""Whether a call is what a plan was made for. As it is found to be, it goes into the kernel's frame."""

from __future__ import annotations

import ctypes

from numba import types

from ..._core.dtypes import CODES
from ..._core.views import CONTINUES, LONGEST_EXACT, OTHER
from ..._graph.zeros import TOLERANCE
from .. import structs
from ..structs import ANY_STEP, C_CONTIGUOUS, HEADER_BYTES, LENGTH, ON_16_BYTES, OPTION, RECORD, TENSOR, WRITEABLE
from .primitives import (
    array_at,
    as_integer,
    axis_at,
    call_at,
    clear_error,
    compare,
    copy_words,
    doubles,
    object_at,
    octets,
    plan_at,
    product_at,
    runtime_at,
    singles,
    slot_at,
    view_at,
    words,
    zero_at,
)
from .reading import FRAME, OBJECTS, PY_EQ, SIZES, VIEW_SIZE, VIEWS, code_of, describe, items_of, steady, torch_is_plain

SLOT_SIZE, AXIS_SIZE = ctypes.sizeof(structs.Slot), ctypes.sizeof(structs.Axis)
FLOAT32, FLOAT64 = CODES["float32"], CODES["float64"]
FITS, DIFFERS, UNREADABLE = range(3)


def is_same(runtime: int, a: int, b: int) -> bool:
    """Of the same type too, since -1.0 == -1 and True == 1. Floats go by their bits, since -0.0 == 0.0."""
    kind = object_at(a, 0).type
    if a == b or kind != object_at(b, 0).type:
        return a == b
    if kind == runtime_at(runtime, 0).float or kind == runtime_at(runtime, 0).float64:
        return words(a + HEADER_BYTES)[0] == words(b + HEADER_BYTES)[0]
    return compare(a, b, PY_EQ) == 1


def is_same_option(address: int, given: int, wanted: int) -> bool:
    runtime, value = call_at(address, 0).runtime, steady(address, given)
    wanted_items, items = items_of(runtime, wanted), items_of(runtime, value)
    if wanted_items == 0:
        return is_same(runtime, value, wanted)
    if items == 0 or object_at(value, 0).size != object_at(wanted, 0).size:
        return False
    for k in range(object_at(wanted, 0).size):  # noqa: SIM110 (Numba has no all() without its runtime)
        if not is_same(runtime, words(items)[k], words(wanted_items)[k]):
            return False
    return True


def has_types_and_options(plan_address: int, address: int) -> bool:
    plan, call = plan_at(plan_address, 0), call_at(address, 0)
    if plan.takes != call.takes:
        return False
    for k in range(plan.count):
        slot, value = slot_at(plan.slots, k), words(address + OBJECTS)[k]
        if object_at(value, 0).type != slot.type:
            return False
        if slot.kind == OPTION and value != slot.value and not is_same_option(address, value, slot.value):
            return False
    return True


def fit_length(axis_address: int, size: int, sizes: int) -> bool:
    axis = axis_at(axis_address, 0)
    if axis.label < 0:
        return size == axis.least
    if words(sizes)[axis.label] >= 0:
        return size == words(sizes)[axis.label]
    words(sizes)[axis.label] = size
    return axis.least <= size < axis.fewer_than and size != axis.never


def is_zero(element: int, code: int) -> bool:
    """Near enough, or NaN. In a rarer dtype only a plain zero passes, and the Python path judges any other."""
    if code == FLOAT64:
        return not abs(doubles(element)[0]) > TOLERANCE
    if code == FLOAT32:
        return not abs(singles(element)[0]) > TOLERANCE
    bits = 0
    for k in range((code & 255) >> 3):
        bits |= octets(element)[k]
    return bits == 0


def has_zeros(slot_address: int, view_address: int) -> bool:
    """In the first record and in the last."""
    slot, view = slot_at(slot_address, 0), view_at(view_address, 0)
    strides, last, code = words(view.strides), 0, view.code & 65535
    for axis in range(view.ndim - 2):
        last += (words(view.shape)[axis] - 1) * strides[axis] * view.scale
    for k in range(slot.zero_count):
        zero = zero_at(slot.zeros, k)
        element = view.data + (zero.row * strides[view.ndim - 2] + zero.column * strides[view.ndim - 1]) * view.scale
        if not (is_zero(element, code) and is_zero(element + last, code)):
            return False
    return True


def fit_record(slot_address: int, value: int, address: int, k: int) -> bool:
    """The commonest slot needs no view, only its extent."""
    slot, array, view = slot_at(slot_address, 0), array_at(value, 0), view_at(address + VIEWS, k)
    if (
        array.ndim != slot.ndim
        or not array.flags & C_CONTIGUOUS
        or code_of(call_at(address, 0).runtime, value) != slot.code
    ):
        return False
    axis = 0
    while axis < slot.ndim:
        if words(array.shape)[axis] != words(slot.shape)[axis]:
            return False
        axis += 1
    k = 0
    while k < slot.zero_count:
        if not is_zero(array.data + zero_at(slot.zeros, k).offset, slot.code):
            return False
        k += 1
    words(address + FRAME)[slot.word] = view.low = array.data
    view.high = array.data + slot.span
    return True


def fit_view(slot_address: int, view_address: int, address: int, is_written: bool) -> bool:
    """The steps are found as `View.steps` finds them."""
    slot, view, frame = slot_at(slot_address, 0), view_at(view_address, 0), words(address + FRAME)
    if view.code != slot.code or view.ndim != slot.ndim:
        return False
    itemsize = (view.code & 255) >> 3
    shift = (itemsize >> 1) - (itemsize >> 3)
    low, high, reach, shorter, earlier = view.data, view.data + itemsize, itemsize, -1, 0
    for k in range(view.ndim):
        axis = axis_at(slot.axes, k)
        size = words(view.shape)[axis.position]
        if not fit_length(slot.axes + k * AXIS_SIZE, size, address + SIZES):
            return False
        if axis.step != ANY_STEP:
            stride = words(view.strides)[axis.position] * view.scale
            is_exact = 0 <= stride <= LONGEST_EXACT * itemsize and stride & (itemsize - 1) == 0
            step, distance = (
                CONTINUES if stride == reach else stride >> shift if is_exact else OTHER,
                stride if stride > 0 else -stride,
            )
            is_in_order = distance > shorter or (distance == shorter and axis.position < earlier)
            if step != axis.step or not is_in_order or (is_written and distance < high - low):
                return False
            frame[axis.word], shorter, earlier = stride * slot.unit >> shift, distance, axis.position
            reach = stride * size if stride != 0 else reach
            low += stride * (size - 1) if stride < 0 else 0
            high += stride * (size - 1) if stride > 0 else 0
    frame[slot.word], view.low, view.high = view.data, low, high
    if slot.alignment and (view.data & (itemsize - 1) != 0 or (view.data & 15 == 0) != (slot.alignment == ON_16_BYTES)):
        return False
    if not (slot.unit == 0 or view.ceiling == 0 or (view.floor <= low and high <= view.ceiling)):
        return False
    return slot.zero_count == 0 or has_zeros(slot_address, view_address)


def records_of(plan_address: int, address: int) -> int:
    """-1 if there are so many that their number might overflow."""
    records, label = 1.0, 0
    while label < plan_at(plan_address, 0).rank:
        records, label = records * words(address + SIZES)[label], label + 1
    return types.int64(records) if records < 1e15 else -1


def out_is_safe(plan_address: int, address: int) -> bool:
    """`Computation.needs_temporary` is the rule: each input is either clear of `out`, or exactly `out`."""
    plan = plan_at(plan_address, 0)
    out, out_slot = view_at(address + VIEWS, plan.out), slot_at(plan.slots, plan.out)
    if out_slot.kind != TENSOR and not array_at(words(address + OBJECTS)[plan.out], 0).flags & WRITEABLE:
        return False
    for k in range(plan.count):
        slot, view = slot_at(plan.slots, k), view_at(address + VIEWS, k)
        if slot.unit and k != plan.out and view.low < out.high and out.low < view.high:
            if not slot.may_be_out or view.low != out.low or view.high != out.high:
                return False
            for axis in range(0 if slot.kind == RECORD or out_slot.kind == RECORD else view.ndim):
                differs = words(view.strides)[axis] * view.scale != words(out.strides)[axis] * out.scale
                if differs and words(view.shape)[axis] > 1:
                    return False
    return True


def fit(plan_address: int, address: int) -> int:
    plan, call, frame = plan_at(plan_address, 0), call_at(address, 0), words(address + FRAME)
    if not has_types_and_options(plan_address, address):
        return DIFFERS
    if plan.has_tensors and not call.is_guarded:
        call.is_guarded = True
        if not torch_is_plain(plan_address, address):
            return UNREADABLE
    copy_words(address + FRAME, plan.frame, plan.frame_length)
    if plan.labels:
        copy_words(address + SIZES, plan.sizes, plan.labels)
    for k in range(plan.count):
        slot_address = plan.slots + k * SLOT_SIZE
        kind = slot_at(slot_address, 0).kind
        if kind == RECORD:
            if not fit_record(slot_address, words(address + OBJECTS)[k], address, k):
                return DIFFERS
        elif kind == LENGTH:
            size = as_integer(words(address + OBJECTS)[k])
            clear_error()
            if not fit_length(slot_at(slot_address, 0).axes, size, address + SIZES):
                return DIFFERS
        elif kind != OPTION:
            if not (call.described >> k & 1 or describe(address, k, kind)):
                return UNREADABLE
            call.described |= 1 << k
            if not fit_view(slot_address, address + VIEWS + k * VIEW_SIZE, address, k == plan.out):
                return DIFFERS
    call.records = records_of(plan_address, address)
    if not plan.fewest <= call.records < plan.fewer_than:
        return DIFFERS
    for k in range(plan.product_count):
        product = product_at(plan.products, k)
        frame[product.word] *= words(address + SIZES)[product.label]
    return FITS if plan.out < 0 or out_is_safe(plan_address, address) else UNREADABLE
