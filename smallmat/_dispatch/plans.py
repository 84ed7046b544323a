"""Teaching the native entry a call that the Python path has just checked."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from .._batch.frames import FrameLayout
from .._core.dtypes import CODES, EXACT_INTEGERS, ITEMSIZE, NUMPY_NAMES, has_large_values
from .._core.views import LENGTH_CLASSES, View, length_class
from .._native import structs
from .._native.capi import Owner, words_at
from .._native.structs import (
    ANY_STEP,
    ARRAY,
    INTEGER,
    LENGTH,
    OPTION,
    REAL,
    RECORD,
    SEQUENCE,
    TENSOR,
    UNUSED_WORD,
    Axis,
    Slot,
)
from ..cpu import _pieces as pieces
from ..cpu._run import Job
from ..cpu._schedule import FEW_RECORDS, Schedule
from .call import Call
from .signature import option_key

_GIL_NANOSECONDS = 20_000  # below this, getting the GIL back could cost more than the kernel
_UNLIMITED = 2**40  # records; few enough that no size in bytes overflows
TensorCode = Callable[[object], int | None]
Handler = Callable[..., object]
Identity = tuple[type, int, object]


def _array_kind(value: object, tensor_code: TensorCode | None) -> tuple[int, int] | None:
    """The slot's kind and code, or None if the entry cannot read this."""
    if isinstance(value, np.ndarray):
        is_plain = value.dtype.isbuiltin != 2 and value.dtype.isnative and value.dtype.char in NUMPY_NAMES
        return (ARRAY, CODES[NUMPY_NAMES[value.dtype.char]]) if is_plain else None
    if isinstance(value, int | np.integer) and abs(int(value)) > EXACT_INTEGERS:
        return INTEGER, CODES["int64"]
    if isinstance(value, int | np.integer | float | np.floating | np.bool_ | list | tuple):
        kind = SEQUENCE if isinstance(value, list | tuple) else INTEGER if isinstance(value, int | np.integer) else REAL
        return kind, CODES["float64"] + structs.IS_LARGE * has_large_values(np.array(value, float))
    code = tensor_code(value) if tensor_code else None
    return None if code is None else (TENSOR, code)


def _identify(call: Call, tensor_code: TensorCode | None, free_lengths: bool) -> tuple[Identity, ...] | None:
    """For each object: its type, its slot's kind, and its code or, for an option, its value."""
    found: list[Identity] = []
    for k, value in enumerate(call.objects):
        if k in call.binding.sources or (k == call.out_at and value is not None):
            kind = _array_kind(value, tensor_code)
            if kind is None:
                return None
            found.append((type(value), *kind))
        elif free_lengths and k in call.binding.lengths:
            found.append((type(value), LENGTH, call.binding.lengths[k]))
        else:
            found.append((type(value), OPTION, tuple(value) if type(value) is list else value))
    return tuple(found)


class _Draft:
    """A plan whose labels are free within the `bounds`, which are (least, fewer than)."""

    def __init__(self, call: Call, identities: Sequence[Identity], bounds: Mapping[int, tuple[int, int]]) -> None:
        computation, sizes = call.computation, call.sizes
        self.call, self.computation, self.sizes, self.bounds = call, computation, sizes, bounds
        self.owner, self.products, self.frame = Owner(identities), list[tuple[int, int]](), list[int]()
        self.is_learnable = True
        self.given = dict(enumerate(call.binding.sources))  # the object that each operand is, if it is one
        self.given |= {} if call.out is None else {len(computation.operands) - 1: call.out_at}
        self.slots = [Slot(type=id(kind), kind=role, word=UNUSED_WORD) for kind, role, _ in identities]
        for slot, (_, role, detail) in zip(self.slots, identities):
            slot.value, slot.code = (
                (id(detail), 0) if role == OPTION else (detail, 0) if role == LENGTH else (0, detail)
            )
            if role == LENGTH:
                slot.axes = self.owner.array([self._axis(0, slot.value, sizes[slot.value])], Axis)
        self.plan = structs.Plan(
            count=len(self.slots),
            takes=sum(1 << k for k in call.takes),
            out=-1 if call.out is None else call.out_at,
            has_tensors=any(slot.kind == TENSOR for slot in self.slots),
            rank=computation.rank,
            labels=len(sizes),
            sizes=self.owner.array([-1 if label in bounds else size for label, size in enumerate(sizes)]),
            fewer_than=_UNLIMITED,
        )

    def _axis(self, position: int, label: int | None, size: int) -> Axis:
        if label is None or label not in self.bounds:
            return Axis(position, -1, size, 0, ANY_STEP, UNUSED_WORD)
        return Axis(position, label, *self.bounds[label], ANY_STEP, UNUSED_WORD, self.call.binding.never.get(label, 0))

    def _axes(self, operand: int, shape: Sequence[int]) -> list[Axis]:
        labels = self.computation.operands[operand]
        return [self._axis(axis, labels[axis] if axis < len(labels) else None, n) for axis, n in enumerate(shape)]

    def require_shape(self, position: int, operand: int, shape: Sequence[int]) -> None:
        slot = self.slots[position]
        slot.ndim, slot.axes = len(shape), self.owner.array(self._axes(operand, shape), Axis)

    def wire(self, frame_layout: FrameLayout, views: Sequence[View]) -> None:
        """Require each operand's layout, and have the entry fill the frame as `frame_layout` does."""
        computation, call = self.computation, self.call
        self.frame = frame_layout.fill(views, [1 if label in self.bounds else n for label, n in enumerate(self.sizes)])
        self.products = [(label, word) for label, word in frame_layout.products if label in self.bounds]
        for k, supplied in enumerate(computation.parameters, len(computation.inputs)):
            if supplied.source == "length":
                self._set_product(frame_layout.addresses[k], [supplied.label], 1)
        for k, position in self.given.items():
            self._require_layout(self.slots[position], k, views[k], frame_layout)
            if call.out is not None and position != call.out_at:
                self.slots[position].may_be_out = computation.may_overwrite(k, views[k], views[-1])
        first = len(views) - len(computation.results)
        for k, axis, word in frame_layout.strides:
            if k >= first and call.out is None:  # a new result is contiguous
                labels = computation.operands[k]
                within = math.prod(views[k].shape[max(len(labels), axis + 1) :])
                self._set_product(word, labels[axis + 1 :], frame_layout.units[k] * within)

    def _set_product(self, word: int, labels: Sequence[int | None], factor: int) -> None:
        free = [label for label in labels if label is not None and label in self.bounds]
        self.frame[word] = factor * math.prod(self.sizes[x] for x in labels if x is not None and x not in free)
        self.products += [(label, word) for label in free]

    def _require_layout(self, slot: Slot, operand: int, view: View, frame_layout: FrameLayout) -> None:
        axes, steps = self._axes(operand, view.shape), view.steps
        words = {axis: word for k, axis, word in frame_layout.strides if k == operand}
        for axis, step in steps:
            axes[axis].step, axes[axis].word = step, words.get(axis, UNUSED_WORD)
        ordered = [x for x in axes if x.step == ANY_STEP] + [axes[axis] for axis, _ in steps]
        slot.ndim, slot.axes = len(axes), self.owner.array(ordered, Axis)
        slot.word, slot.unit = frame_layout.addresses.get(operand, UNUSED_WORD), frame_layout.units[operand]
        self._require_zeros(slot, operand, view)
        is_one = not slot.zero_count or math.prod(view.shape) == math.prod(self.computation.records[operand])
        if slot.kind == ARRAY and view.is_contiguous and all(axis.label < 0 for axis in axes) and is_one:
            slot.kind, slot.shape = RECORD, self.owner.array(list(view.shape))
            slot.span = math.prod(view.shape) * ITEMSIZE[view.dtype]

    def _require_zeros(self, slot: Slot, operand: int, view: View) -> None:
        """A device's memory cannot be read here."""
        elements = [e for zeros in self.computation.routine.zeros if zeros.operand == operand for e in zeros.elements]
        if elements and (slot.kind != TENSOR or slot.code < structs.PER_DEVICE_TYPE):
            self.is_learnable &= len(self.computation.records[operand]) == 2
            places = [(*divmod(e, view.shape[-1]), e * ITEMSIZE[view.dtype]) for e in elements] if view.shape else []
            slot.zeros, slot.zero_count = self.owner.array(places, structs.Zero), len(places)

    def add_shape(self, operand: int) -> int:
        """Put a result's shape at the end of the frame, and say where."""
        start = len(self.frame)
        for label in self.computation.operands[operand]:
            self.frame.append(1)
            self._set_product(len(self.frame) - 1, [label], 1)
        self.frame += self.computation.records[operand]
        return start

    def hand_to(self, handler: Handler, selection: Sequence[int]) -> None:
        self.plan.handler = self.owner.pointer(handler)
        self.plan.selection, self.plan.selection_count = self.owner.array(list(selection)), len(selection)

    def install(self, key: Hashable) -> None:
        plan, owner = self.plan, self.owner
        fits = (
            len(self.slots) <= structs.MOST_SLOTS
            and len(self.frame) <= UNUSED_WORD
            and plan.labels <= structs.MOST_LABELS
        )
        if not (fits and self.is_learnable):
            return
        plan.slots, plan.result_count = owner.array(self.slots, Slot), len(self.slots) - plan.count
        plan.frame, plan.frame_length = owner.array(self.frame), len(self.frame)
        plan.products, plan.product_count = owner.array(self.products, structs.Product), len(self.products)
        assert self.call.table is not None
        self.call.table.add(key, plan, owner)


def _bounds(call: Call, is_wired: bool) -> dict[int, tuple[int, int]]:
    """Of each free label. Where the entry fills a frame, objects may give lengths that the computation fixes."""
    computation, sizes = call.computation, call.sizes
    fixed = set(computation.fixed_sizes) - set(call.binding.lengths.values() if is_wired else ())
    ends = dict(zip(LENGTH_CLASSES, (*LENGTH_CLASSES[1:], _UNLIMITED)))
    by_class = is_wired and sum(size > 1 for size in sizes[: computation.rank]) > 1  # only to choose among loops
    return {
        label: (length_class(size), ends[length_class(size)])
        if by_class and label < computation.rank
        else (2, _UNLIMITED)
        for label, size in enumerate(sizes)
        if size > 1 and label not in fixed
    }


def _begin(
    call: Call, tensor_code: TensorCode | None, *, is_wired: bool, variety: Hashable
) -> tuple[_Draft, Hashable] | None:
    """A draft and its key, unless the call cannot be learnt or has been. `variety` is the rest of that key."""
    if call.table is None or (identities := _identify(call, tensor_code, is_wired)) is None:
        return None
    computation, sizes, bounds = call.computation, call.sizes, _bounds(call, is_wired)
    key = (
        identities,
        tuple(option_key(detail) for _, _, detail in identities if isinstance(detail, tuple | float)),
        tuple(call.takes),
        computation.routine,
        computation.results,
        computation.inputs,
        variety,
        *map(bounds.get, range(len(sizes)), sizes),
    )
    return None if key in call.table else (_Draft(call, identities, bounds), key)


def learn_handler(call: Call, handler: Handler, tensor_code: TensorCode) -> None:
    """Have calls like this one, of any batch size and layout, go straight to `handler(*inputs)`."""
    if begun := _begin(call, tensor_code, is_wired=False, variety=None):
        draft, key = begun
        for k, position in enumerate(call.binding.sources):
            draft.require_shape(position, k, call.arguments[k].shape)
        draft.hand_to(handler, call.binding.sources)
        draft.install(key)


def learn_launch(
    call: Call,
    frame_layout: FrameLayout,
    views: Sequence[View],
    aligned: Mapping[int, bool],
    handler_for: Callable[[list[int]], Handler],
    tensor_code: TensorCode,
) -> None:
    """Have calls like this one go to `handler(frame, *inputs, out)`, made from where each result's shape is.

    An operand's alignment is part of the device's kernel if it is in `aligned`.
    """
    computation = call.computation
    variety = tuple((x.dtype, x.steps) for x in views), tuple(aligned.values())
    if begun := _begin(call, tensor_code, is_wired=True, variety=variety):
        draft, key = begun
        draft.wire(frame_layout, views)
        for k, position in draft.given.items():
            if k in aligned:
                draft.slots[position].alignment = structs.ON_16_BYTES if aligned[k] else structs.OFF_16_BYTES
        shapes = [draft.add_shape(k) for k in range(len(views) - len(computation.results), len(views))]
        draft.hand_to(handler_for(shapes), list(draft.given.values()))
        draft.plan.fewer_than = 2**30  # so that a lane's index fits 32 bits
        draft.install(key)


def _run_large(schedule: Schedule, frame_address: int, *owners: object) -> bool:
    return pieces.run_frame(schedule, words_at(frame_address, len(schedule.frame_layout.template)), owners)


def learn_kernel(call: Call, job: Job, tensor_code: TensorCode | None = None, claim_out: Handler | None = None) -> None:
    """Have calls laid out like this job run its kernel without coming back to Python. Results are tensors if any is."""
    schedule, views, sizes = job
    computation = schedule.key.computation
    first, is_empty = len(views) - len(computation.results), 0 in sizes[: computation.rank]
    if 0 in sizes[computation.rank :] or (is_empty and any(0 not in x.shape for x in views[first:])):
        return
    variety = None if is_empty else (schedule.key.walks, schedule.is_few)
    if not (begun := _begin(call, tensor_code, is_wired=True, variety=variety)):
        return
    draft, key = begun
    if is_empty:
        for k, position in draft.given.items():
            draft.require_shape(position, k, views[k].shape)
    else:
        draft.wire(schedule.frame_layout, views)
        _set_kernel(draft.plan, draft.owner, schedule, checks_first=call.out is not None)
    for k, view in enumerate(views[first:] if call.out is None else (), first):
        slot = Slot(kind=TENSOR if tensor_code else ARRAY, code=CODES[view.dtype], ndim=len(view.shape))
        slot.shape, slot.word = draft.add_shape(k), UNUSED_WORD if is_empty else schedule.frame_layout.addresses[k]
        if not tensor_code:
            slot.value = draft.owner.pointer(np.dtype(view.dtype))
        draft.slots.append(slot)
    draft.plan.claim_out, draft.plan.pack = draft.owner.pointer(claim_out), draft.owner.pointer(call.pack)
    kinds, count = [slot.kind for slot in draft.slots], len(call.arguments)
    is_short = draft.plan.most_with_gil > 0 and not (schedule.sums or call.takes or call.pack or sizes)
    if is_short and kinds == [*[RECORD] * count, *[OPTION] * (len(call.objects) - count), ARRAY] and views[-1].shape:
        draft.plan.records_given = count
    draft.install(key)


def _set_kernel(plan: structs.Plan, owner: Owner, schedule: Schedule, checks_first: bool) -> None:
    each = schedule.nanoseconds_per_record
    plan.kernel, plan.run_large = schedule.kernel.address, owner.pointer(functools.partial(_run_large, schedule))
    plan.checks_first = checks_first and bool(schedule.spec.step.lookups)
    plan.fewest, plan.fewer_than = (0, FEW_RECORDS) if schedule.is_few else (FEW_RECORDS, _UNLIMITED)
    plan.most_with_gil = int(_GIL_NANOSECONDS / each)
    plan.most_unsplit = int((pieces.SPLIT_SUM_NANOSECONDS if schedule.sums else pieces.THREADED_NANOSECONDS) / each) - 1
    sums = [
        (schedule.offsets[x.operand], 0 if x.is_in_place else x.finisher.address, x.is_indexed, x.start)
        for x in schedule.sums
    ]
    plan.sums, plan.sum_count = owner.array(sums, structs.Sum), len(sums)
