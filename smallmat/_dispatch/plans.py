"""Teaching the native entry a call that the general path has just made."""

from __future__ import annotations

import ctypes
import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._native import loading as native
from .._native import structs
from .._native.structs import ANY_STRIDE, ARRAY, FREE, MERGED, NEWEST_PLAN, NUMBER, OPTION, TENSOR, Axis, Slot
from ..cpu import _pieces as pieces
from ..cpu._kernels import Kernel, kernel_for
from ..cpu._nest import FEW_RECORDS, Nest
from ..cpu._spec import ADDRESS, LOOP_STRIDES, LOOPS, RECORD_STRIDES
from .arguments import Weak
from .request import Constant, Request

_MOST_PLANS = 24  # per function
_GIL_NANOSECONDS = 20_000  # below this, getting the GIL back could cost more than the kernel
_UNLIMITED = 2**40  # records; few enough that no size in bytes overflows
_UNUSED_WORD = structs.MOST_FRAME_WORDS - 1
TensorCode = Callable[[Any], int | None]


class _Plan(bytes):
    """A `structs.Plan`, with references to all that it points to."""

    owned: list[Any]
    depth: int


def _slot_for(value: Any, is_array: bool, tensor_code: TensorCode | None) -> Slot | None:
    """What the entry must find in an argument, apart from its axes. None if it cannot read this one."""
    slot = Slot(type=id(type(value)), word=_UNUSED_WORD)
    if not is_array:
        slot.kind, slot.value = OPTION, id(value)
        items = value if type(value) is tuple else (value,)
        return slot if all(type(item) in (type(None), bool, int, str) for item in items) else None
    if type(value) in (float, int) or (isinstance(value, np.generic) and isinstance(value, numbers.Real)):
        slot.kind, slot.code = NUMBER, ord("d")
        return slot
    if type(value) in (np.ndarray, Weak):
        slot.kind, slot.code, slot.ndim = ARRAY, ord(value.dtype.char), value.ndim
        return slot if value.dtype.char in "fd?" and value.dtype.isnative else None
    code = tensor_code(value) if tensor_code else None
    if code is None:
        return None
    slot.kind, slot.code, slot.ndim = TENSOR, code, value.ndim
    return slot


def _argument_slots(request: Request, tensor_code: TensorCode | None) -> list[Slot] | None:
    last = len(request.args) - 1
    slots = [
        _slot_for(value, k in request.arguments or (k == last and value is not None), tensor_code)
        for k, value in enumerate(request.args)
    ]
    return None if any(slot is None for slot in slots) else [slot for slot in slots if slot is not None]


def _install(
    request: Request, plan: structs.Plan, slots: list[Slot], axes: dict[int, list[Axis]], frame: list[int], *owned: Any
) -> None:
    if request.plans is None or len(slots) > structs.MOST_SLOTS or len(frame) >= structs.MOST_FRAME_WORDS:
        return
    if plan.result_count > structs.MOST_AXES or any(slot.ndim > structs.MOST_AXES for slot in slots):
        return
    axis_arrays = {k: (Axis * len(rules))(*rules) for k, rules in axes.items()}
    shapes = {k: (ctypes.c_int64 * len(rules))(*(axis.size for axis in rules)) for k, rules in axes.items()}
    for k in axes:
        slots[k].axes, slots[k].shape = ctypes.addressof(axis_arrays[k]), ctypes.addressof(shapes[k])
    slot_array, frame_array = (Slot * len(slots))(*slots), (ctypes.c_int64 * len(frame))(*frame)
    plan.runtime, plan.slots = ctypes.addressof(native.runtime), ctypes.addressof(slot_array)
    plan.frame, plan.frame_length = ctypes.addressof(frame_array), len(frame)
    plan.has_tensors = any(slot.kind == TENSOR for slot in slots)

    older = request.plans[NEWEST_PLAN]
    # A full list starts afresh, and calls in use are soon learnt again.
    depth = getattr(older, "depth", 0) % _MOST_PLANS
    older = older if depth else None
    plan.next = native.address_of(ctypes.c_char_p(older))
    options = [value for value, slot in zip(request.args, slots) if slot.kind == OPTION]
    newest = _Plan(bytes(plan))
    newest.owned = [older, axis_arrays, shapes, slot_array, frame_array, options, *map(type, request.args), *owned]
    newest.depth = depth + 1
    request.plans[NEWEST_PLAN] = newest


def learn_handler(request: Request, handler: Callable[..., Any], tensor_code: TensorCode, *, fix_strides: bool) -> None:
    """Have calls with exactly these shapes go straight to `handler(*args)`."""
    slots = _argument_slots(request, tensor_code) if request.plans is not None else None
    if slots is None:
        return
    axes = {}
    for k, (slot, value) in enumerate(zip(slots, request.args)):
        if slot.kind in (ARRAY, TENSOR):
            strides = value.strides if slot.kind == ARRAY else [s * value.element_size() for s in value.stride()]
            axes[k] = [
                Axis(n, 0, 0, s if fix_strides else ANY_STRIDE, _UNUSED_WORD) for n, s in zip(value.shape, strides)
            ]
    if request.out is None or slots[-1].kind == OPTION or _is_nested(axes[len(slots) - 1]):
        plan = structs.Plan(handler=id(handler), fewer_than=_UNLIMITED)
        _install(request, plan, slots, axes, [1] * LOOPS, handler)


def _is_nested(axes: Sequence[Axis]) -> bool:
    """The entry takes an `out` only if its strides are positive and shrink from axis to axis."""
    strides = [axis.stride for axis in axes if axis.size != 1]
    return strides == sorted(strides, reverse=True) and min(strides, default=1) > 0


class _Rules:
    """How the axes of a nest's operands may vary while its kernel stays right."""

    def __init__(self, request: Request, nest: Nest) -> None:
        self.nest, self.batch = nest, request.binding.batch
        self.kernel = kernel_for(nest.spec)
        self.spec = self.kernel.spec
        self.loop_of = {axis: loop for loop, level in enumerate(nest.levels) for axis in level.axes}
        sources = request.binding.sources
        self.first_input = len(nest.arrays) - len(sources) - len(request.binding.computation.outputs)
        constants = [k for k, source in enumerate(sources, self.first_input) if isinstance(source, Constant)]
        self.constants = constants + [0] * nest.spec.is_scan  # a scan's first operand is its links
        fixed = [*self.constants, *nest.adds]  # sums keep their size too, so as to fit the general path's workspace
        free = [a for a, loop in self.loop_of.items() if not any(nest.levels[loop].strides[k] for k in fixed)]
        self.symbols = {axis: symbol for symbol, axis in enumerate(free[: structs.MOST_SYMBOLS])}

    def frame(self) -> list[int]:
        sizes = [1] * LOOPS
        for axis, loop in self.loop_of.items():
            sizes[loop] *= 1 if axis in self.symbols else self.batch[axis]
        return self.nest.frame(self.nest.addresses, sizes)

    def axes(self, k: int, shape: Sequence[int]) -> list[Axis]:
        """The rules for operand `k`, whose argument has this shape: they differ only by axes of length 1."""
        array, layout, at = self.nest.arrays[k], self.spec.layouts[k], self.kernel.offsets[k]
        own = array.ndim - len(self.spec.shapes[k])
        rules = []
        for position, (size, stride) in enumerate(zip(array.shape, array.strides)):
            axis = len(self.batch) - own + position
            if size == 1:
                continue
            if position >= own:
                expected = ANY_STRIDE if layout.strides is None else stride
                rules.append(Axis(size, 0, 0, expected, at + RECORD_STRIDES + position - own))
                continue
            loop, word = self.loop_of[axis], _UNUSED_WORD
            if stride == 0 or axis != self.nest.levels[loop].axes[-1]:
                expected = MERGED if stride else 0
            else:
                expected = stride if loop == LOOPS - 1 and layout.step is not None else ANY_STRIDE
                word = at + LOOP_STRIDES + loop
            rules.append(Axis(FREE if axis in self.symbols else size, self.symbols.get(axis, 0), loop, expected, word))
        remaining = iter(rules)
        return [Axis(1, 0, 0, ANY_STRIDE, _UNUSED_WORD) if size == 1 else next(remaining) for size in shape]


def _run_threaded(kernel: Kernel, nanoseconds_per_record: float, frame_address: int, *owners: Any) -> None:
    frame = native.words_at(frame_address, kernel.offsets[-1])
    pieces.run_on_threads(kernel, frame, math.prod(frame[:LOOPS]) * nanoseconds_per_record, owners)


def learn_kernel(
    request: Request,
    nest: Nest,
    results: Sequence[Any],
    tensor_code: TensorCode | None = None,
    claim_out: Callable[[Any], Any] | None = None,
) -> None:
    """Have calls like this one, of any batch size, run the nest's kernel without coming back to Python."""
    slots = _argument_slots(request, tensor_code) if request.plans is not None else None
    if slots is None or len(nest.levels) > LOOPS or (nest.adds and tensor_code is None):
        return
    rules, axes = _Rules(request, nest), {}
    owned: list[Any] = [nest.arrays[k] for k in rules.constants]

    def place(position: int, operand: int, shape: Sequence[int]) -> None:
        slot, array = slots[position], nest.arrays[operand]
        slot.word, axes[position] = rules.kernel.offsets[operand] + ADDRESS, rules.axes(operand, shape)
        slot.may_be_out = form(operand) == form(-1) and slot.ndim == array.ndim
        if array.flags.c_contiguous and all(x.size == 1 or (x.size > 1 and x.stride > 0) for x in axes[position]):
            slot.span = array.nbytes

    def form(k: int) -> tuple[Any, ...]:
        return nest.arrays[k].shape, nest.arrays[k].dtype, rules.spec.shapes[k]

    for k, source in enumerate(request.binding.sources, rules.first_input):
        if not isinstance(source, Constant):
            place(source, k, request.arguments[source].shape)
    for k, result in enumerate(results, len(nest.arrays) - len(results)):
        array = nest.arrays[k]
        if request.out is None:
            kind, code = (TENSOR, tensor_code(result)) if tensor_code else (ARRAY, ord(array.dtype.char))
            slots.append(Slot(kind=kind, value=id(array.dtype), code=code, ndim=array.ndim, is_sum=k in nest.adds))
            owned.append(array.dtype)
        elif not _is_nested([Axis(size=size, stride=stride) for size, stride in zip(array.shape, array.strides)]):
            return
        place(len(slots) - 1, k, array.shape)

    plan, run_threaded = _kernel_plan(rules.kernel, nest)
    plan.result_count, plan.claim_out = len(slots) - len(request.args), id(claim_out) if claim_out else 0
    is_fixed = all(slot.kind == OPTION or (slot.kind == ARRAY and slot.span) for slot in slots)
    plan.is_exact = is_fixed and len(results) == 1 and nest.count <= plan.most_with_gil
    _install(request, plan, slots, axes, rules.frame(), claim_out, run_threaded, owned)


def _kernel_plan(kernel: Kernel, nest: Nest) -> tuple[structs.Plan, Callable[..., None]]:
    """The batch sizes at which a kernel is run, and how."""
    each = nest.nanoseconds / nest.count
    run_threaded = functools.partial(_run_threaded, kernel, each)
    plan = structs.Plan(
        kernel=kernel.address,
        run_threaded=id(run_threaded),
        fewer_than=FEW_RECORDS if nest.count < FEW_RECORDS else _UNLIMITED,
        most=_UNLIMITED,
        most_unthreaded=int(pieces.THREADED_NANOSECONDS / each),
        most_with_gil=int(_GIL_NANOSECONDS / each),
    )
    if nest.adds:  # a sum must round as on the general path, which takes another kernel for few and parts for many
        plan.fewest, plan.most = FEW_RECORDS * (nest.count >= FEW_RECORDS), plan.most_unthreaded - 1
    return plan, run_threaded
