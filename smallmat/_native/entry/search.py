"""Finding the plan for a call, newest first."""

from __future__ import annotations

from .. import structs
from ..structs import NEWEST_PLAN, ON_DECLINED, ON_UNKNOWN
from .matching import VIEW_SIZE, describe, fit_all, fit_exactly, has_types_and_options, out_is_safe
from .primitives import (
    bytes_address,
    clear_error,
    decref,
    error_matches,
    error_occurred,
    incref,
    list_item,
    new_scratch,
    plan_at,
    runtime_at,
    stack_space,
    vectorcall,
    words,
)
from .running import execute, execute_exactly

new_views = stack_space(VIEW_SIZE * structs.MOST_SLOTS)
new_frame = stack_space(8 * structs.MOST_FRAME_WORDS)


def search(holder: int, link: int, args: int, count: int) -> int:
    views, symbols, frame = new_views(), new_scratch(), new_frame()
    described, fallback = False, ON_UNKNOWN + 0
    address = bytes_address(link)
    while address != 0:
        plan, current = plan_at(address, 0), address
        address = plan.next
        if plan.slots == 0 or not has_types_and_options(plan.slots, args, count):
            continue
        if plan.is_exact:
            if fit_exactly(current, args, count, frame):
                return execute_exactly(current, args, count, frame)
            continue
        if not described and not describe(current, args, count, views):
            if error_occurred() and not error_matches(runtime_at(plan.runtime, 0).exception):
                return 0  # such as KeyboardInterrupt
            clear_error()
            fallback = ON_DECLINED
            break
        described = True
        if not fit_all(current, count, views, symbols, frame):
            continue
        if plan.handler != 0:
            return vectorcall(plan.handler, args, count, 0)
        records = words(frame)[0] * words(frame)[1] * words(frame)[2]
        if records > plan.most or (plan.result_count == 0 and not out_is_safe(plan.slots, views, count)):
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
