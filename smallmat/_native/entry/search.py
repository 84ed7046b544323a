"""Finding the plan for a call. At most one fits, so the order of the search changes nothing but its speed."""

from __future__ import annotations

from ..structs import FALLBACK, GUARDS, IS_FREE_THREADED, LASTING_PLANS, PLANS, SAME_BYTES, SAME_ITEM, SAME_WORD
from .matching import DIFFERS, FITS, SLOT_SIZE, fit, fit_record
from .primitives import (
    call_1,
    call_4,
    call_at,
    callable_at,
    clear_error,
    copy_words,
    decref,
    error_matches,
    error_occurred,
    get_item,
    get_list_item,
    guard_at,
    incref,
    new_scratch,
    object_at,
    octets,
    plan_at,
    release,
    runtime_at,
    signature_at,
    slot_at,
    stack_space,
    type_at,
    vectorcall,
    words,
)
from .reading import CALL_SIZE, FRAME, SCRATCH, gather_objects, returned
from .running import DECLINED, new_array, run_handler, run_kernel

COUNT_BITS = 2**63 - 1  # the top bit of a vectorcall's count is a flag
new_call = stack_space(CALL_SIZE)


def search(function: int, signature_address: int, table: int, address: int) -> int:
    """Programs are loops, so it first tries the plan that followed the last one before, and then the recent ones."""
    signature, count = signature_at(signature_address, 0), object_at(table, 0).size >> 4
    if count == 0:
        return DECLINED
    plans = words(table + runtime_at(signature.runtime, 0).bytes_data)
    before = signature.last  # Other threads write this and the successor, so each is read once.
    last = plan_at(plans[before if before < count else 0], 0)
    successor = last.successor
    k, tried = successor if successor < count else 0, 0
    while True:
        outcome = fit(plans[k], address)
        if outcome != DIFFERS or tried == count:
            break
        k, tried = plans[count + tried], tried + 1
    if outcome != FITS:
        if error_occurred() and not error_matches(runtime_at(signature.runtime, 0).exception):
            return 0  # such as KeyboardInterrupt
        clear_error()
        return DECLINED
    if not IS_FREE_THREADED:  # Two threads that swapped at once could lose a plan.
        for place in range(count + tried - 1, count, -1):
            plans[place], plans[place - 1] = plans[place - 1], plans[place]
    plan = plan_at(plans[k], 0)
    if k != before or k != successor:  # Threads that repeat one call write nothing that they share.
        signature.clock += 1
        last.successor, signature.last, plan.used_at = k, k, signature.clock
    profiled = 0
    if call_at(address, 0).is_observed and plan.frame_length != 0:  # autograd's handler makes a call of its own
        argument = new_scratch()
        words(argument)[0] = function
        profiled = vectorcall(runtime_at(signature.runtime, 0).profile, argument, 1, 0)
        if profiled == 0:
            return 0
    result = run_kernel(plans[k], address) if plan.handler == 0 else run_handler(plans[k], address)
    if profiled != 0:
        decref(profiled)
    return result


def search_held(function: int, signature_address: int, address: int) -> int:
    """The table owns the plans, and another thread may replace it during the call."""
    signature = signature_at(signature_address, 0)
    table = words(object_at(signature.holder, 0).items)[LASTING_PLANS if IS_FREE_THREADED else PLANS]
    is_counted = not IS_FREE_THREADED or table == runtime_at(signature.runtime, 0).false
    if not IS_FREE_THREADED:
        incref(table)
    elif is_counted:
        table = get_list_item(signature.holder, PLANS)
    result = search(function, signature_address, table, address)
    if is_counted:
        decref(table)
    return result


def has_same_bytes(a: int, b: int, size: int) -> bool:
    differs, k = 0, 0
    while k + 8 <= size:
        differs, k = differs | (words(a + k)[0] ^ words(b + k)[0]), k + 8
    while k < size:
        differs, k = differs | (octets(a)[k] != octets(b)[k]), k + 1
    return differs == 0


def guards_pass(signature_address: int) -> bool:
    """Whether the constants of a fused function are surely as they were when the Python path last compared them."""
    signature, holds = signature_at(signature_address, 0), True
    runtime = runtime_at(signature.runtime, 0)
    if IS_FREE_THREADED:
        guards = get_list_item(signature.holder, GUARDS)
    else:
        guards = words(object_at(signature.holder, 0).items)[GUARDS]
        incref(guards)  # A guard may run Python, which may replace them.
    for k in range(object_at(guards, 0).size >> 5 if guards != runtime.false else 0):
        guard = guard_at(guards + runtime.bytes_data, k)
        if guard.kind == SAME_WORD:
            holds = words(guard.subject)[0] == guard.expected
        elif guard.kind == SAME_ITEM:
            holds = get_item(guard.subject, guard.key) == guard.expected
        elif guard.kind == SAME_BYTES:
            holds = has_same_bytes(guard.subject, guard.expected, guard.key)
        else:
            holds = returned(vectorcall(guard.subject, 0, 0, 0), guard.expected)
        if not holds:
            clear_error()
            break
    decref(guards)
    return holds


def repeat_on_records(signature_address: int, args: int, given: int, address: int) -> int:
    """The commonest call is the last one again, on single records with no keyword. It needs none of the search."""
    signature = signature_at(signature_address, 0)
    table = words(object_at(signature.holder, 0).items)[PLANS]
    if signature.last >= object_at(table, 0).size >> 4:
        return DECLINED
    plan = plan_at(words(table + runtime_at(signature.runtime, 0).bytes_data)[signature.last], 0)
    if plan.records_given != given:
        return DECLINED
    k = given
    while k < signature.count:
        if slot_at(plan.slots, k).value != words(signature.defaults)[k]:
            return DECLINED
        k += 1
    copy_words(address + FRAME, plan.frame, plan.frame_length)
    k = 0
    while k < given:
        slot, value = plan.slots + k * SLOT_SIZE, words(args)[k]
        if object_at(value, 0).type != slot_at(slot, 0).type or not fit_record(slot, value, address, k):
            return DECLINED
        k += 1
    incref(table)
    result = new_array(signature.runtime, plan.slots + plan.count * SLOT_SIZE, address + FRAME)
    if result != 0:
        call_1(plan.kernel, address + FRAME)
    decref(table)
    return result


def entry(function: int, args: int, flagged_count: int, keywords: int) -> int:
    """A vectorcall function."""
    signature_address, address = callable_at(function, 0).signature, new_call()
    signature, call, result = signature_at(signature_address, 0), call_at(address, 0), DECLINED + 0
    holder = words(object_at(signature.holder, 0).items)
    call.runtime, call.described, call.is_guarded, call.is_observed = signature.runtime, 0, False, False
    call.free, call.end, call.blocks, call.copies = address + SCRATCH, address + CALL_SIZE, 0, 0
    is_unchanged = holder[GUARDS] == runtime_at(signature.runtime, 0).false or guards_pass(signature_address)
    given = flagged_count & COUNT_BITS
    if is_unchanged and keywords == 0 and 0 < given <= signature.positional and not IS_FREE_THREADED:
        result = repeat_on_records(signature_address, args, given, address)
    if is_unchanged and result == DECLINED and gather_objects(signature_address, args, given, keywords, address):
        result = search_held(function, signature_address, address)
    while call.copies != 0:
        decref(words(call.copies)[1])
        call.copies = words(call.copies)[0]
    while call.blocks != 0:
        block, call.blocks = call.blocks, words(call.blocks)[0]
        release(block)
    if result != DECLINED:
        return result
    method = holder[FALLBACK]  # a bound method, and so it has a vectorcall function of its own
    own = words(method + type_at(object_at(method, 0).type, 0).vectorcall_offset)[0]
    return call_4(own, method, args, flagged_count, keywords)
