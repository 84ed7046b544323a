"""Compiling Triton kernels, and launching them without Triton's per-call argument binding."""

from __future__ import annotations

import hashlib
import linecache
import re
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from triton.compiler import ASTSource

from .._core.locking import building
from ._source import Source
from ._spec import BLOCK, Launch, Spec

# CompiledKernel.run is undocumented; these are the versions in which its arguments are known.
KNOWS_RUN = (3, 6) <= tuple(map(int, re.findall(r"\d+", triton.__version__)[:2])) <= (3, 9)
# The graph marks its own multiply-adds, as on the CPU.
_OPTIONS = {"num_warps": BLOCK // 32, "enable_fp_fusion": False}

Runner = Callable[..., Any]  # (programs, stream, *addresses and numbers)
_runners: dict[tuple[Spec, int], Runner] = {}

current_device = torch.cuda.current_device
current_stream = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)


def define(source: Source, name: str) -> Any:
    """Triton compiles only Python functions whose source it can find, so the text is run and put in `linecache`."""
    name = "smallmat_" + re.sub(r"\W", "_", name, flags=re.ASCII)
    text = source.text.replace("def kernel(", f"def {name}(", 1)
    filename = f"<smallmat {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    namespace: dict[str, Any] = {"tl": tl, "__name__": "smallmat"}
    exec(compile(text, filename, "exec"), namespace)
    return namespace[name]


def compile_kernel(spec: Spec, target: Any = None) -> Any:
    """For the current device, or ahead of time for a `GPUTarget`."""
    source = Source(spec)
    hints = {(position,): [["tt.divisibility", 16]] for position in source.aligned}
    function = triton.JITFunction(define(source, spec.op.name))
    # With no limit given, ptxas trades a few spills for occupancy, which long formulas do not need.
    options = _OPTIONS if spec.single and spec.op.graph.cost < 300 else {**_OPTIONS, "maxnreg": 255}
    return triton.compile(ASTSource(function, source.signature, attrs=hints), target=target, options=options)


def runner_of(kernel: Any) -> Runner:
    run = kernel.run  # this loads the module, and only then is `function` set
    function, metadata = kernel.function, kernel.packed_metadata

    def direct(programs: int, stream: int, *args: Any, _keep_alive: Any = kernel) -> None:
        run(programs, 1, 1, stream, function, metadata, None, None, None, *args)

    def public(programs: int, stream: int, *args: Any) -> None:
        kernel[programs, 1, 1](*args, stream=stream)

    return direct if KNOWS_RUN else public


def runner_for(spec: Spec, index: int) -> Runner:
    """The device must be current."""
    runner = _runners.get((spec, index))
    if runner is None:
        with building:
            runner = _runners.setdefault((spec, index), runner_of(compile_kernel(spec)))
    return runner


def is_loaded(spec: Spec, device: torch.device) -> bool:
    return (spec, device.index) in _runners


def launch(job: Launch, device: torch.device) -> None:
    """Raw addresses skip Triton's device check, and its launcher never switches device, so that is done here."""
    if device.index != current_device():
        with torch.cuda.device(device):
            return launch(job, device)
    programs, arguments = job.programs_and_arguments()
    runner_for(job.spec, device.index)(programs, current_stream(device.index), *arguments)
    return None
