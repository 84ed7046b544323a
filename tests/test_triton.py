"""The Triton kernels without a GPU: compiled ahead of time, and launched on a stand-in driver.

Their values in Triton's interpreter are checked with the other back ends', in test_conformance.py.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from backends import on
from helpers import ROOT, python_environment, run_python, sampled_calls, several
from test_conformance import gradients

import smallmat as sm
from asv_bench.benchmarks.calls import CALLS

pytestmark = pytest.mark.triton


def compiled(job, capability=90):
    from triton.backends.compiler import GPUTarget

    from smallmat.cuda._launcher import compile_kernel

    return compile_kernel(job.spec, GPUTarget("cuda", capability, 32))


def spilled_bytes(kernel, folder):
    import triton

    def report(tool, *args):
        command = [Path(triton.__file__).parent / "backends/nvidia/bin" / tool, *args]
        return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    (folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    if re.search(r"STACK:(\d+)", report("cuobjdump", "-res-usage", "kernel.cubin"))[1] == "0":
        return 0
    # The stack also serves the range reduction of sin and cos, so ask the assembler what is on it.
    (folder / "kernel.ptx").write_text(kernel.asm["ptx"])
    architecture = re.search(r"\.target (\w+)", kernel.asm["ptx"])[1]
    logs = (
        report(tool, "-v", "--fmad=false", "-arch", architecture, "kernel.ptx") for tool in ("ptxas", "ptxas-blackwell")
    )
    return sum(map(int, next(filter(None, (re.findall(r"(\d+) bytes spill", log) for log in logs)))))


@on("recorder")
@sampled_calls("compose", "project-radtan", "se3_log", "forward_kinematics-tree", "eigh")
def test_compiles_without_spills(call, backend, tmp_path):
    """Forward and backward, in float32 for sm_80 and in float64, which needs twice the registers, for sm_90."""
    for dtype, capability in ((np.float32, 80), (np.float64, 90)):
        tensors = [backend.put(x).requires_grad_() for x in call.arguments(256, dtype)]
        results = [x for x in several(call(*tensors)) if x.requires_grad]
        backend.torch.autograd.backward(results, [backend.torch.ones_like(x) for x in results])
        assert len(backend.launches) == 1 + bool(results)
        while backend.launches:
            assert spilled_bytes(compiled(backend.launches.pop(), capability), tmp_path) == 0


@on("recorder")
@pytest.mark.parametrize("name", ["matmul-4x4", "compose", "quat_multiply"])
def test_loads_and_stores_are_wide_where_the_layout_allows(name, backend):
    call = CALLS[name]
    arrays = call.arguments(256, np.float32)
    call(*map(backend.put, arrays))
    call(*(backend.put(np.append(np.float32(0), x))[1:].view(x.shape) for x in arrays))
    aligned, shifted = (re.findall(r"(?:ld|st)\.global\S*", compiled(job).asm["ptx"]) for job in backend.launches)
    assert aligned and all(".v4." in access for access in aligned)
    assert not any(".v4." in access for access in shifted if access.startswith("ld"))


@on("recorder")
def test_a_shared_gradient_takes_two_launches_and_no_atomics(backend):
    gradients(sm.transform_points, [np.eye(4, dtype=np.float32), np.ones((10**6, 3), np.float32)], backend)
    _, partial, total = backend.launches
    assert total.views[0].extent[1] - total.views[0].address < 2**20
    assert total.programs_and_arguments()[0] == 16  # one for each element of the pose
    assert not any(re.search(r"\b(atom|red)\.", compiled(job).asm["ptx"]) for job in (partial, total))


@on("interpreter")
def test_the_interpreter_leaves_the_compiler_working(backend, monkeypatch):
    import triton

    jobs, interpret = [], backend.launch
    monkeypatch.setattr(
        "smallmat.cuda._launcher.launch", lambda job, device: jobs.append(job) or interpret(job, device)
    )
    gradients(sm.transform_points, [np.eye(4), np.ones((200, 3))], backend)
    monkeypatch.undo()
    monkeypatch.setattr(triton.knobs.compilation, "always_compile", True)
    assert "shfl" in compiled(jobs[-1]).asm["ptx"]  # it holds a sum


def test_without_triton_there_is_one_warning():
    printed = run_python("""
        import sys, warnings
        sys.modules["triton"] = None
        from smallmat.cuda._support import has_triton
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            print(has_triton(), has_triton(), len(caught), caught[0].message)
    """)
    assert printed.startswith("False False 1 smallmat cannot use Triton")


def test_on_the_stand_in_driver():
    if "SMALLMAT_GPU_SIMULATOR" not in os.environ:
        pytest.skip("set SMALLMAT_GPU_SIMULATOR to the folder of the stand-in CUDA driver")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).with_name("simulated.py")],
        cwd=ROOT,
        env=python_environment(TRITON_CACHE_DIR=os.environ["SMALLMAT_TEST_FOLDER"] + "/simulator"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout[-6000:] + done.stderr
