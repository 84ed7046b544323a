"""The short ways to repeat a call on a GPU. The native entry checks its layouts, alignment and overlap with `out`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..._batch.computation import Computation
from ..._batch.frames import FrameLayout
from ..._core.dtypes import POSITION
from ..._core.views import View, view_of
from ..._dispatch import plans
from ..._dispatch.call import Call, packed
from ...cuda._launch import Launch
from ...cuda._schedule import Repeat, Schedule
from ...cuda._spec import BLOCK
from . import state
from .device_memory import launcher, readable, schedule_for, temporaries
from .native import tensor_code

Claim = Callable[[torch.Tensor], None]
Compute = Callable[[Computation, Sequence[torch.Tensor | np.ndarray], torch.Tensor | None], list[torch.Tensor]]
_MOST_SIZES = 256  # of one pattern, whose schedules are kept


class Made(NamedTuple):
    """A call that has just been made. `inputs` are its `operands` as the kernels read them."""

    computation: Computation
    real: str
    operands: Sequence[torch.Tensor | np.ndarray]
    inputs: Sequence[torch.Tensor | np.ndarray]
    results: Sequence[torch.Tensor]
    sizes: Sequence[int]
    schedule: Schedule


def learn(call: Call, made: Made, claim: Claim | None, without_atomics: Compute | None) -> None:
    """`without_atomics` is given if the call adds up by index, for when torch is told to be deterministic."""
    moved = [x for x, read in zip(made.operands, made.inputs) if isinstance(read, torch.Tensor) and read is not x]
    if any(isinstance(x, torch.Tensor) for x in moved):
        return
    given = [state.view_of(x) if isinstance(x, torch.Tensor) else view_of(x) for x in made.operands]
    (first, *others), count = [launch for job in made.schedule.jobs for launch in job.parts], len(given)
    is_alone = not (others or moved or made.schedule.temporaries or without_atomics)
    if is_alone and not first.spec.mode.startswith("sum"):
        frame_layout, supplied = first.frame_layout, first.views[count : -len(made.results)]
        aligned = {k: x.aligned for k, x in enumerate(first.spec.accesses) if x.could_align}
        views = [*given, *supplied, *map(state.view_of, made.results)]

        def handler_for(shapes: list[int]) -> plans.Handler:
            return _for_one_launch(first, made, shapes, call.pack, claim)
    else:
        supplied = [View(0, (), (), POSITION)] * len(made.computation.parameters)
        views = [*given, *supplied, *map(state.view_of, made.results)]
        frame_layout = _sizes_and_strides(made.computation, views)
        tensors = [k for k, x in enumerate(made.operands) if isinstance(x, torch.Tensor)]
        aligned = {k: views[k].address % 16 == 0 for k in (*tensors, len(views) - 1)}

        def handler_for(shapes: list[int]) -> plans.Handler:
            return _for_any_launches(made, shapes, call.pack, claim, without_atomics)

    plans.learn_launch(call, frame_layout, views, aligned, handler_for, tensor_code)


def _shapes_and_dtypes(made: Made, starts: list[int]) -> list[tuple[slice, torch.dtype]]:
    """Of the results. The entry puts their shapes in the frame."""
    return [(slice(start, start + x.ndim), x.dtype) for start, x in zip(starts, made.results)]


def _hosted(made: Made) -> list[tuple[int, np.dtype]]:
    return [(k, x.dtype) for k, x in enumerate(made.inputs) if isinstance(x, np.ndarray)]


def _elements(hosted: Sequence[tuple[int, np.dtype]], inputs: Sequence[object]) -> list[float]:
    return [x for k, dtype in hosted for x in np.asarray(inputs[k], dtype).ravel().tolist()]


def _for_one_launch(
    launch: Launch, made: Made, shapes: list[int], pack: plans.Handler | None, claim: Claim | None
) -> plans.Handler:
    """For batches of any size, since the entry fills the kernel's frame."""
    gpu, index, count = launcher(), made.results[0].device.index, len(made.inputs)
    run, wanted = gpu.runner_for([launch.spec], index), _shapes_and_dtypes(made, shapes)
    hosted = _hosted(made)
    supplied = [x for view in launch.operands[count:] if isinstance(view, np.ndarray) for x in view.ravel().tolist()]
    first, end = (
        launch.frame_layout.addresses[len(launch.operands) - len(wanted)],
        len(launch.frame_layout.template) - 1,
    )
    after, beside = first + len(wanted), next(k for k, x in enumerate(made.inputs) if isinstance(x, torch.Tensor))

    def for_anything(words: tuple[int, ...], *inputs: torch.Tensor) -> object:
        if gpu.current_device() != index:
            with torch.cuda.device(index):
                return for_anything(words, *inputs)
        if claim is None:
            results = [inputs[beside].new_empty(size=words[shape], dtype=dtype) for shape, dtype in wanted]
        else:
            claim(inputs[-1])
            results = [inputs[-1]]
        values = _elements(hosted, inputs) if hosted else ()
        addresses = [result.data_ptr() for result in results]
        arguments = (*values, *supplied, *words[:first], *addresses, *words[after:end])
        run(words[end] * -(-words[after] // BLOCK), gpu.current_stream(index), arguments)
        return packed(pack, results)

    def for_tensors(words: tuple[int, ...], *inputs: torch.Tensor) -> object:
        """The commonest case: one new result, of the first tensor's dtype."""
        if gpu.current_device() != index:
            return for_anything(words, *inputs)
        result = inputs[0].new_empty(size=words[shape])  # torch parses it sooner by keyword
        arguments = (*words[:first], result.data_ptr(), *words[after:end])
        run(words[end] * -(-words[after] // BLOCK), gpu.current_stream(index), arguments)
        return result

    shape, is_alike = wanted[0][0], [dtype for _, dtype in wanted] == [made.inputs[0].dtype]
    return for_tensors if is_alike and not (hosted or supplied or claim or pack) else for_anything


def _sizes_and_strides(computation: Computation, views: Sequence[View]) -> FrameLayout:
    """A frame that starts with the length of each label, and has no address. Equal frames share a schedule."""
    frame_layout = FrameLayout([1] * len(views))
    for label in range(computation.rank + len(computation.lookups)):
        frame_layout.product([label])
    for k, supplied in enumerate(computation.parameters, len(computation.inputs)):
        if supplied.source == "length":
            frame_layout.address(k)  # It is the length itself.
    for k in {*range(len(computation.inputs)), len(views) - 1}:
        for axis in (axis for axis, size in enumerate(views[k].shape) if size > 1):
            frame_layout.stride(k, axis)
    return frame_layout


def _for_any_launches(
    made: Made, shapes: list[int], pack: plans.Handler | None, claim: Claim | None, without_atomics: Compute | None
) -> plans.Handler:
    """How a sum is shared out depends on its sizes, so each size is planned when it is first seen."""
    gpu, device, computation, real = launcher(), made.results[0].device, made.computation, made.real
    index, count, labels, wanted = device.index, len(made.inputs), len(made.sizes), _shapes_and_dtypes(made, shapes)
    on_host = [(k, x.dtype) for k, x in enumerate(made.operands) if isinstance(x, np.ndarray)]
    hosted, on_device = _hosted(made), [k for k, x in enumerate(made.inputs) if isinstance(x, torch.Tensor)]
    is_sent = any(k in on_device for k, _ in on_host)
    first = next(k for k, x in enumerate(made.operands) if isinstance(x, torch.Tensor))
    known: dict[tuple[int, ...], tuple[Repeat, list[tuple[int, bool]]]] = {}

    def operands_of(given: Sequence[torch.Tensor]) -> list[torch.Tensor | np.ndarray]:
        arrays = {k: np.asarray(given[k], dtype) for k, dtype in on_host}
        return [arrays.get(k, x) for k, x in enumerate(given[:count])]

    def inputs_of(given: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [readable(computation, k, x, real, device) for k, x in enumerate(operands_of(given))]

    def repeat(words: tuple[int, ...], *given: torch.Tensor) -> object:
        if gpu.current_device() != index:
            with torch.cuda.device(index):
                return repeat(words, *given)
        if claim is not None:
            claim(given[-1])
        if without_atomics is not None and torch.are_deterministic_algorithms_enabled():
            lengths = words[computation.rank : labels]  # The entry accepts any number of groups.
            lookups = [x._replace(length=x.length and n) for x, n in zip(computation.lookups, lengths)]
            own = dataclasses.replace(computation, lookups=tuple(lookups))
            return packed(pack, without_atomics(own, operands_of(given), given[-1] if claim else None))
        beside, found = given[first], known.get(words)
        inputs = inputs_of(given) if is_sent or found is None else given
        results = [given[-1]] if claim else [beside.new_empty(size=words[at], dtype=dtype) for at, dtype in wanted]
        if found is None:
            if len(known) >= _MOST_SIZES:
                known.clear()
            schedule = schedule_for(computation, real, inputs, results, words[:labels])
            found = known[words] = schedule.repeat(lambda specs: gpu.runner_for(specs, index)), schedule.temporaries
        launch, blocks = found
        tensors = [inputs[k] for k in on_device] + results + temporaries(blocks, beside)
        launch([x.data_ptr() for x in tensors], _elements(hosted, given) if hosted else (), gpu.current_stream(index))
        return packed(pack, results)

    return repeat
