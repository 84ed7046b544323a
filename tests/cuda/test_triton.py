"""The Triton kernels without a GPU: compiled ahead of time, and launched on a stand-in driver.

Their values in Triton's interpreter are checked with the other back ends', in test_conformance.py.
"""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from api.test_conformance import gradients
from backends import on
from helpers import ROOT, python_environment, run_python, sampled_calls, several

import smallmat as sm
from call_table import CALLS

pytestmark = pytest.mark.triton


def compiled(job, capability=90):
    from triton.backends.compiler import GPUTarget

    from smallmat.cuda._launcher import compile_kernel

    return compile_kernel(job.specs, GPUTarget("cuda", capability, 32))


def for_orin(kernel, folder):
    """A kernel for sm_80, compiled again for sm_87. The first stages are the slowest, and are the same for both."""
    import triton
    from triton.backends.compiler import GPUTarget

    (folder / "kernel.ttgir").write_text(kernel.asm["ttgir"].replace("cuda:80", "cuda:87"))
    options = {name: getattr(kernel.metadata, name) for name in ("enable_fp_fusion", "maxnreg")}
    return triton.compile(str(folder / "kernel.ttgir"), GPUTarget("cuda", 87, 32), options)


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


def assert_compiles_without_spills(function, arguments, backend, folder):
    """Forward and backward. Float64, which needs twice the registers, is for sm_90; sm_87 is the Jetson Orin."""
    for dtype, capability in ((np.float32, 80), (np.float64, 90)):
        tensors = [backend.put(x).requires_grad_() for x in arguments(dtype)]
        results = [x for x in several(function(*tensors)) if x.requires_grad]
        backend.torch.autograd.backward(results, [backend.torch.ones_like(x) for x in results])
        assert len(backend.launches) >= 1 + bool(results)
        for job in backend.launches:
            kernel = compiled(job, capability)
            assert spilled_bytes(kernel, folder) == 0
            assert capability != 80 or spilled_bytes(for_orin(kernel, folder), folder) == 0
        backend.launches.clear()


@on("recorder")
@sampled_calls(among=("compose", "project-radtan", "accumulate"))
def test_sm_80_and_sm_87_share_their_first_stages(call, backend, tmp_path):
    gradients(call, call.arguments(256, np.float32), backend)
    for job in backend.launches:
        kernel, whole = compiled(job, 80), compiled(job, 87)
        assert whole.asm["ttgir"] == kernel.asm["ttgir"].replace("cuda:80", "cuda:87")
        assert ".target sm_87" in for_orin(kernel, tmp_path).asm["ptx"]


@on("recorder")
@sampled_calls("compose", "project-radtan", "accumulate", "eigh")
def test_compiles_without_spills(call, backend, tmp_path, request):
    if call.name == "essential_5pt":
        pytest.skip("it holds a 10x20 matrix, so it must spill, and takes minutes to compile six times")
    reason = "its gradient keeps every step of a long formula, as gpu.md says"
    request.applymarker(
        pytest.mark.xfail(call.name in ("sim3_log", "p3p"), reason=reason, raises=AssertionError, strict=True)
    )
    assert_compiles_without_spills(call, functools.partial(call.arguments, 256), backend, tmp_path)


@sm.fuse
def miss(T: sm.Pose, src: sm.Vec3, dst: sm.Vec3) -> sm.Vec3:
    return sm.transform_points(T, src) - dst


IDS = np.arange(2000) % 7
WHOLE_BATCHES = {
    "take": lambda T, p: sm.transform_points(sm.take(T, IDS), p),
    "summed": lambda T, p: sm.summed(miss)(T, p, p),
    "normal_equations": lambda T, p: sm.normal_equations(miss, wrt="T", loss="huber")(T[0], p, sm.take(p, IDS))[:3],
    "sums by index": lambda T, p: sm.normal_equations(miss, wrt="T")(sm.take(T, IDS), p, p)[:3],
    "covariance": lambda T, p: sm.covariance(sm.take(p, IDS.reshape(100, 20))),
    "align_points": lambda T, p: sm.align_points(p, T[:, :3, 3], scale=True),
    "fit_rotation": lambda T, p: sm.fit_rotation(p, T[:, :3, 3]),
    "mean_rotation": lambda T, p: sm.mean_rotation(T),
    "triangulate": lambda T, p: sm.triangulate(T[:4], p.view(-1, 4, 3)),
    "interpolate_trajectory": lambda T, p: sm.interpolate_trajectory(np.arange(2000), T, IDS + 0.5),
}


@on("recorder")
@pytest.mark.parametrize("name", [pytest.param(x, marks=[pytest.mark.slow] * (x != "take")) for x in WHOLE_BATCHES])
def test_whole_batches_compile_without_spills(name, backend, tmp_path):
    arguments = functools.partial(CALLS["transform_points"].arguments, 2000)
    assert_compiles_without_spills(WHOLE_BATCHES[name], arguments, backend, tmp_path)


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
    parts = total.parts[0].views[0]
    assert parts.extent[1] - parts.address < 2**20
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


@pytest.mark.slow
def test_the_tests_and_benchmarks_for_a_card_need_only_what_is_listed():
    recipe = subprocess.run(["make", "-n", "test-gpu", "GPU_PROCESSES=1"], cwd=ROOT, capture_output=True, text=True)
    files = re.findall(r"tests/\S+\.py", recipe.stdout)
    collecting = """
        import importlib.metadata as metadata, os, re, sys, pytest
        def with_needs(name, found):
            if name not in found and name in installed:
                found.add(name)
                for need in (x for x in metadata.requires(name) or () if "extra ==" not in x):
                    with_needs(plain(re.match(r"[\\w.-]+", need)[0]), found)
            return found
        def plain(name):
            return name.lower().replace("_", "-")
        installed, allowed = {plain(x.name) for x in metadata.distributions()}, set()
        for name in sys.argv[2].split():
            with_needs(name, allowed)
        for module, owners in metadata.packages_distributions().items():
            if not allowed & set(map(plain, owners)):
                sys.modules.setdefault(module, None)
        os.chdir(sys.argv[1])
        import asv_bench.compare, asv_bench.gpu_styles
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        sys.exit(pytest.main(["-q", "--collect-only", "-p", "no:cacheprovider", "-m", "gpu", *sys.argv[3:]]))
    """
    listed = "smallmat torch triton opencv-python-headless mpmath hypothesis pytest pytest-xdist"
    found = run_python(collecting, ROOT, listed, *files)
    everywhere = run_python("import sys, pytest; pytest.main(['-q', '--co', '-m', 'gpu', sys.argv[1]])", ROOT / "tests")
    assert found.count("::") == everywhere.count("::") > 1000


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


SIMULATED = {
    "launches": ["cuda/simulated_launches.py", "cuda/simulated_repeats.py", "-m", "simulator and not slow"],
    "sample": [
        *("api/test_conformance.py", "transforms/test_take.py", "-k"),
        "test_values and float32 and (accumulate or se3_log) or half_types or added_by_index",
    ],
    "other repeats": ["cuda/simulated_repeats.py", "-m", "simulator and slow"],
    # The executor lacks the instructions of libdevice's sine of a huge angle.
    "as interpreted": ["-m", "simulator and not slow", "-k", "not over_their_whole_range"],
    "other values": ["-m", "simulator and slow", "api/test_conformance.py", "-k", "test_values and float32"],
    "other gradients": ["-m", "simulator and slow", "api/test_conformance.py", "-k", "finite_differences and each"],
}


@pytest.mark.parametrize("part", [pytest.param(x, marks=[pytest.mark.slow] * (k > 1)) for k, x in enumerate(SIMULATED)])
def test_on_the_stand_in_driver(part):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "simulator", *SIMULATED[part]],
        cwd=Path(__file__).parents[1],
        env=python_environment(
            SMALLMAT_TEST_SIMULATOR="1", TRITON_CACHE_DIR=os.environ["SMALLMAT_TEST_FOLDER"] + "/simulator"
        ),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
