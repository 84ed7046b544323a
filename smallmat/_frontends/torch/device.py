"""Tensors on a GPU: their memory for the CUDA back end, and the short way to repeat a launch."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import numpy as np
import torch

from ..._arrays.evaluation import Evaluation
from ..._batch.computation import Computation, Result
from ..._core.dtypes import name_of, working
from ..._core.locking import importing
from ..._core.records import Dims
from ..._core.views import View, copied, distinct_part
from ..._dispatch.request import packed
from ..._graph.opcodes import Type
from ..._native import plans
from ...cuda import _launches as schedule
from ...cuda._spec import BLOCK, Launch
from . import fallback, state
from .native import tensor_code

Claim = Callable[[torch.Tensor], None]


@functools.cache
def launcher() -> ModuleType:
    with importing():
        from ...cuda import _launcher
    return _launcher


@functools.cache
def _constant(device: torch.device, values: tuple[float, ...], dtype: str) -> torch.Tensor:
    """Uploaded once and kept, since plans and captured graphs point to it."""
    # A new thread is outside inference mode, and outside the memory pool of any CUDA graph that is being warmed up.
    with ThreadPoolExecutor(1) as outside:
        return outside.submit(torch.tensor, values, dtype=getattr(torch, dtype), device=device).result()


class _Memory:
    """Temporaries come from torch's allocator, which orders their reuse by stream."""

    def __init__(self, device: torch.device) -> None:
        self._device, self.tensors = device, list[torch.Tensor]()

    def keep(self, tensor: torch.Tensor) -> View:
        self.tensors.append(tensor)
        return state.view_of(tensor)

    def new(self, shape: Dims, dtype: str, *, zeroed: bool = False) -> View:
        return self.keep(
            (torch.zeros if zeroed else torch.empty)(shape, dtype=getattr(torch, dtype), device=self._device)
        )

    def constant(self, values: tuple[float, ...], dtype: str) -> View:
        return state.view_of(_constant(self._device, values, dtype))

    def readable(
        self, computation: Computation, k: int, value: torch.Tensor | np.ndarray, real: str
    ) -> View | np.ndarray:
        """One host record travels with the launch; more are uploaded, and so are indices and time stamps."""
        if isinstance(value, torch.Tensor):
            if value.data_ptr() % value.element_size() == 0:
                return state.view_of(value)
            return self.keep(value.contiguous().view(-1).view(torch.uint8).clone().view(value.dtype).view(value.shape))
        if schedule.travels_with_launch(computation, k, value.shape, name_of(value.dtype)):
            return copied(value, np.dtype(np.float64))
        is_rounded = computation.records[k] and computation.routine.types[k] is Type.REAL
        dtype = real if is_rounded or value.dtype.kind not in "iuf" else value.dtype
        return self.keep(torch.from_numpy(np.array(distinct_part(value), dtype)).to(self._device).expand(value.shape))


def allocate(computation: Computation, operands: Sequence[torch.Tensor | np.ndarray], dtype: str) -> list[torch.Tensor]:
    beside, sizes = state.first_tensor(operands), computation.sizes([x.shape for x in operands])
    dtypes = computation.result_dtypes(dtype, [state.dtype_name(x.dtype) for x in operands])
    return [
        beside.new_empty(shape, dtype=getattr(torch, own))
        for shape, own in zip(computation.result_shapes(sizes), dtypes)
    ]


def compute(
    computation: Computation,
    operands: Sequence[torch.Tensor | np.ndarray],
    dtype: str,
    out: torch.Tensor | None,
    example: plans.Example | None,
    claim: Claim | None,
) -> list[torch.Tensor]:
    state.check_zeros_once(computation, operands)
    if computation.has_groups:  # a bad id spoils the sums in further launches, so there is no one launch to learn
        results = computation.run_leniently(lambda own, inputs: _compute(own, inputs, dtype), operands)
        return list(results) if out is None else [out.copy_(results[0])]
    return _compute(computation, operands, dtype, out, example, claim)


def _compute(
    computation: Computation,
    operands: Sequence[torch.Tensor | np.ndarray],
    dtype: str,
    out: torch.Tensor | None = None,
    example: plans.Example | None = None,
    claim: Claim | None = None,
) -> list[torch.Tensor]:
    device, real = state.first_tensor(operands).device, working(dtype)
    sizes = computation.sizes([x.shape for x in operands])
    results = allocate(computation, operands, dtype) if out is None else [out]
    if 0 in sizes[: computation.rank]:
        return [result.zero_() for result in results]  # a sum over nothing
    scatters = any(computation.lookup_of(result.labels) is not None for result in computation.results)
    if scatters and torch.are_deterministic_algorithms_enabled():
        return _without_atomics(computation, operands, dtype, results)
    memory = _Memory(device)
    inputs = [memory.readable(computation, k, x, real) for k, x in enumerate(operands)]
    targets = [state.view_of(result) for result in results]
    on_device = {k: view for k, view in enumerate(inputs) if isinstance(view, View)}
    if out is not None and computation.needs_temporary(on_device, targets[0], sizes):
        temporary = torch.empty_like(out, memory_format=torch.contiguous_format)
        return [out.copy_(_compute(computation, operands, dtype, temporary)[0])]
    launches = list(schedule.launches(computation, real, inputs, targets, sizes, memory))
    for launch in launches:
        launcher().launch(launch, device)
    if example is not None and not memory.tensors and [x.spec.mode for x in launches] in (["map"], ["scan"]):
        _learn(example, computation, launches[0], results, claim)
    return results


def _without_atomics(
    computation: Computation, operands: Sequence[torch.Tensor | np.ndarray], dtype: str, results: list[torch.Tensor]
) -> list[torch.Tensor]:
    """Sums by index are left to torch, which sorts them, at the price of a value for each record."""
    every, tensors = tuple(range(computation.rank)), fallback.as_tensors(computation, operands, dtype)
    indexed = [k for k, result in enumerate(computation.results) if computation.lookup_of(result.labels) is not None]
    each = [
        Result.of(every, computation.routine.outputs[k], "working") if k in indexed else x
        for k, x in enumerate(computation.results)
    ]
    evaluation = Evaluation(fallback.Torch(tensors[0]), computation.lenient(), dtype, tensors)
    for k, found in enumerate(_compute(dataclasses.replace(computation, results=tuple(each)), operands, dtype)):
        results[k].copy_(
            evaluation.reduced(k, found.double() if found.is_floating_point() else found) if k in indexed else found
        )
    return results


def _learn(
    example: plans.Example, computation: Computation, launch: Launch, results: list[torch.Tensor], claim: Claim | None
) -> None:
    """The entry fills the frame, and checks the layouts, the alignment and any overlap with `out`."""
    device, accesses, count = results[0].device, launch.spec.accesses, len(computation.inputs)
    hosted = [k for k in range(count) if accesses[k].dtype == "value"]
    supplied = [x for view in launch.operands[count:] if isinstance(view, np.ndarray) for x in view.ravel().tolist()]
    first, end = launch.frame_layout.addresses[len(accesses) - len(results)], launch.argument_count
    after, forms = first + len(results), [(x.ndim, x.dtype) for x in results]
    beside = next(k for k in range(count) if k not in hosted)
    index, pack, gpu = device.index, example.pack, launcher()

    def handler_for(shapes: list[int]) -> Callable[..., object]:
        run = gpu.runner_for(launch.spec, index)
        wanted = [(slice(start, start + ndim), dtype) for start, (ndim, dtype) in zip(shapes, forms)]

        def for_anything(words: tuple[int, ...], *inputs: torch.Tensor) -> object:
            if gpu.current_device() != index:
                with torch.cuda.device(index):
                    return for_anything(words, *inputs)
            if claim is None:
                made = [inputs[beside].new_empty(words[shape], dtype=dtype) for shape, dtype in wanted]
            else:
                claim(inputs[-1])
                made = [inputs[-1]]
            values = [x for k in hosted for x in np.asarray(inputs[k], float).ravel().tolist()] if hosted else ()
            addresses = [result.data_ptr() for result in made]
            arguments = (*values, *supplied, *words[:first], *addresses, *words[after:end])
            run(words[end] * -(-words[after] // BLOCK), gpu.current_stream(index), arguments)
            return packed(pack, made)

        def for_tensors(words: tuple[int, ...], *inputs: torch.Tensor) -> object:
            """The commonest case: one new result, of the first tensor's dtype."""
            if gpu.current_device() != index:
                return for_anything(words, *inputs)
            made = inputs[0].new_empty(words[shape])
            arguments = (*words[:first], made.data_ptr(), *words[after:end])
            run(words[end] * -(-words[after] // BLOCK), gpu.current_stream(index), arguments)
            return made

        shape, is_alike = wanted[0][0], [x.dtype for x in accesses[-len(results) :]] == [accesses[0].dtype]
        return for_tensors if is_alike and not (hosted or supplied or claim or pack) else for_anything

    aligned = {k: x.aligned for k, x in enumerate(accesses) if x.could_align}
    plans.learn_launch(
        example,
        plans.Launch(computation, launch.frame_layout, launch.views, launch.sizes, aligned),
        handler_for,
        tensor_code,
    )
