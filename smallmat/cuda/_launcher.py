"""Compiling Triton kernels, and launching them. Where it can, it spares the host Triton's launcher."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import linecache
import re
import struct
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import cast

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel

from .._core.locking import building
from .._graph.opcodes import Type
from ._launch import Job
from ._source import Source, source_of
from ._spec import BLOCK, WARP, Runner, Spec

# The versions in which Triton's own way of launching a kernel is known.
KNOWS_LAUNCH = (3, 6) <= tuple(map(int, re.findall(r"\d+", triton.__version__)[:2])) <= (3, 9)
# With these, that launcher does no more than pass the arguments on, with null scratch pointers.
_PLAIN_METADATA = {
    "backend_name": "cuda",
    "num_ctas": 1,
    "global_scratch_size": 0,
    "profile_scratch_size": 0,
    "launch_cooperative_grid": False,
    "launch_pdl": False,
    "instrumentation_mode": "",
}
# The graph marks its own multiply-adds, as on the CPU.
_OPTIONS = {"num_warps": BLOCK // WARP, "enable_fp_fusion": False}
# CUlaunchConfig: the grid, the block, bytes of shared memory, the stream, and attributes, of which we give none.
_CONFIG = "7IP16x"
_INVALID_VALUE = 1

_runners: dict[Hashable, Runner] = {}

current_device = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
current_stream = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)


def define(source: Source, name: str) -> Callable[..., None]:
    """Triton compiles only Python functions whose source it can find, so the text is run and put in `linecache`."""
    name = "smallmat_" + re.sub(r"\W", "_", name, flags=re.ASCII)
    text = source.text.replace("def kernel(", f"def {name}(", 1)
    filename = f"<smallmat {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    namespace: dict[str, object] = {"tl": tl, "__name__": "smallmat"}
    exec(compile(text, filename, "exec"), namespace)
    return cast(Callable[..., None], namespace[name])


def compile_kernel(specs: Sequence[Spec], target: GPUTarget | None = None) -> CompiledKernel:
    """Compile for the current device, or ahead of time for a `target`."""
    source = source_of(specs)
    hints = {(k,): [["tt.divisibility", 16]] for k, name in enumerate(source.signature) if name in source.aligned}
    function = triton.JITFunction(define(source, specs[0].step.routine.name))
    # With no limit given, ptxas trades a few spills for occupancy, which long formulas and atomics do not need.
    is_light = all(spec.real is Type.FLOAT32 and spec.step.routine.graph.cost < 300 for spec in specs)
    is_light &= all(x is None for spec in specs for x in spec.step.through[spec.step.first_result :])
    options = _OPTIONS if is_light else {**_OPTIONS, "maxnreg": 255}
    return triton.compile(ASTSource(function, source.signature, attrs=hints), target=target, options=options)


@functools.cache
def _launch_kernel() -> Callable[..., int] | None:
    try:
        return ctypes.CDLL("libcuda.so.1").cuLaunchKernelEx
    except (OSError, AttributeError):
        return None


def _direct_launch(kernel: CompiledKernel) -> Callable[[int, int, tuple[float, ...]], int]:
    """A runner that calls the CUDA driver and returns its status. It has one buffer, so its calls must not overlap."""
    formats = [{"fp64": "d", "fp32": "f4x"}.get(kind, "q") for kind in kernel.src.signature.values()]
    count = kernel.asm["ptx"].partition(".entry")[2].partition(")")[0].count(".param ")  # Triton's own stay null.
    first, fill = struct.calcsize(_CONFIG), struct.Struct(_CONFIG + "".join(formats)).pack_into
    buffer = (ctypes.c_uint64 * (first // 8 + count))()
    parameters = (ctypes.c_void_p * count)(*(ctypes.addressof(buffer) + first + 8 * k for k in range(count)))
    launch_kernel = cast(Callable[..., int], _launch_kernel())
    function, shared_bytes = ctypes.c_void_p(kernel.function), kernel.metadata.shared

    def launch(programs: int, stream: int, arguments: tuple[float, ...]) -> int:
        try:
            fill(buffer, 0, programs, 1, 1, BLOCK, 1, 1, shared_bytes, stream, *arguments)
        except OverflowError:  # Some Pythons refuse to round a large number to an infinite float32.
            return _INVALID_VALUE
        return launch_kernel(buffer, function, parameters, None)

    return launch


def runner_of(kernel: CompiledKernel) -> Runner:
    """Triton makes each thread's first launch, which gives the thread its context, and reports any error."""
    _ = kernel.run  # this loads the module, and only then is `function` set
    is_plain = all(getattr(kernel.metadata, name, None) == value for name, value in _PLAIN_METADATA.items())
    local, hooks, can_go_direct = threading.local(), triton.knobs.runtime, KNOWS_LAUNCH and is_plain

    def run(programs: int, stream: int, arguments: tuple[float, ...]) -> None:
        own = local.__dict__
        direct = own.pop("direct", None)  # out of reach of a signal handler or finaliser that launches meanwhile
        is_watched = getattr(hooks.launch_enter_hook, "calls", True) or getattr(hooks.launch_exit_hook, "calls", True)
        if direct is None or is_watched or direct(programs, stream, arguments):
            kernel[programs, 1, 1](*arguments, stream=stream)
            if direct is None and can_go_direct and _launch_kernel():
                direct = _direct_launch(kernel)
        own["direct"] = direct

    return run


def runner_for(specs: Sequence[Spec], index: int) -> Runner:
    """The device must be current."""
    key = (index, *(spec.key for spec in specs))
    runner = _runners.get(key)
    if runner is None:
        with building:
            runner = _runners[key] = _runners.get(key) or runner_of(compile_kernel(specs))
    return runner


def launch(job: Job, device: torch.device) -> None:
    """Raw addresses skip Triton's device check, and its launcher never switches device, so that is done here."""
    if device.index != current_device():
        with torch.cuda.device(device):
            return launch(job, device)
    programs, arguments = job.programs_and_arguments()
    runner_for(job.specs, device.index)(programs, current_stream(device.index), tuple(arguments))
    return None
