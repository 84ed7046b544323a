"""The real launcher and the compiled PTX, on a stand-in driver. test_triton.py runs these in a process of their own."""

import ctypes
import itertools

import numpy as np
import oracles
import pytest
from backends import Torch, on
from helpers import assert_close, native_entry_only
from test_conformance import gradients, strided

import smallmat as sm
from asv_bench.benchmarks.calls import CALLS
from smallmat.cuda import _launcher as launcher
from smallmat.cuda import _planning as planning
from smallmat.cuda._spec import STYLES, Style

pytestmark = on("simulator")
# Not forward_kinematics: the executor has no real barriers, which a loop around sin's branches needs.
NAMES = ["compose", "matmul-3x3", "transform_points", "project-radtan", "se3_exp", "so3_log", "accumulate"]


@pytest.mark.parametrize("name", [*NAMES, "reproject_depth", "pixel_rays-fisheye"])
def test_values(name, backend):
    arrays = CALLS[name].arguments(131, np.float32)
    assert_close(backend.call(CALLS[name], *arrays), oracles.expected(CALLS[name], arrays), np.float32)


def test_float64_strides_and_host_constants(backend):
    T, points = CALLS["transform_points"].arguments(131)
    result = sm.transform_points(T[0], backend.put(strided(points)))
    assert_close(backend.get(result), oracles.transform_points(T[0], points))


@pytest.mark.parametrize("style", list(itertools.product(STYLES, STYLES)), ids="-".join)
def test_every_style(style, backend, monkeypatch):
    monkeypatch.setattr(planning, "style", Style(*style))
    T, points = CALLS["transform_points"].arguments(131, np.float32)
    assert_close(backend.call(sm.make_pose, T[:, :3, :3], points), oracles.make_pose(T[:, :3, :3], points), np.float32)
    assert_close(backend.call(sm.invert_pose, T), oracles.invert_pose(T), np.float32)


def test_summed_gradient(backend):
    T, points = CALLS["transform_points"].arguments(700, np.float32)
    found, _ = gradients(sm.transform_points, [T[0], points], backend)
    expected, _ = gradients(lambda T, p: p @ T[:3, :3].T + T[:3, 3], [T[0], points], Torch())
    assert_close(found, expected, np.float32)


def test_unknown_triton_versions_take_the_public_launcher(backend, monkeypatch):
    monkeypatch.setattr(launcher, "KNOWS_RUN", False)
    monkeypatch.setattr(launcher, "_runners", {})
    a, b = CALLS["compose"].arguments(5, np.float32)
    assert_close(backend.call(sm.compose, a, b), a @ b, np.float32)


def test_each_launch_takes_the_current_stream(backend, monkeypatch):
    import simulated_gpu

    streams, record = [], backend.gpu._record
    callback = simulated_gpu._LAUNCH(lambda *args: streams.append(args[3]) or record(*args))
    hook = ctypes.c_void_p.in_dll(backend.gpu._driver, "on_launch")
    before, hook.value = hook.value, ctypes.cast(callback, ctypes.c_void_p).value
    try:
        for stream in (0x100, 0x200):
            monkeypatch.setattr(launcher, "current_stream", lambda index, stream=stream: stream)
            backend.call(sm.invert_pose, np.eye(4))
    finally:
        hook.value = before
    assert streams == [0x100, 0x200]


def test_the_native_entry_repeats_a_launch(backend, monkeypatch):
    torch, backend.repeats = backend.torch, True
    monkeypatch.setattr(backend, "guarded", lambda tensor: tensor)
    a, b = map(backend.put, CALLS["matmul-4x4"].arguments(5, np.float32))
    shifted, memory = torch.cat([a.new_zeros(1), a.ravel()])[1:].view(a.shape), torch.cat([a, a])
    sm.matmul(a, b, out=sm.matmul(a, b))

    def repeated(*args, **options):
        with monkeypatch.context() as patch, native_entry_only():
            patch.setattr(backend, "index", None)  # that of a CPU tensor's device
            result = sm.matmul(*args, **options)
        backend.gpu.synchronize(*args, result)
        return result

    assert_close(repeated(b, a), b @ a, np.float32)
    assert_close(repeated(memory, memory), memory @ memory, np.float32)
    assert_close(repeated(a, b, out=torch.empty_like(a)), a @ b, np.float32)
    assert_close(repeated(same := a.clone(), b, out=same), a @ b, np.float32)
    for doubtful in (lambda: repeated(shifted, b), lambda: repeated(memory[:5], b, out=memory[1:6])):
        with pytest.raises(AssertionError, match="took the Python path"):
            doubtful()


def test_offsets_past_32_bits(backend, monkeypatch):
    """Only the last program runs, so only its part of these tensors needs to exist."""
    import ptx_executor

    count, jobs = 2**28 + 5, []
    monkeypatch.setattr(launcher, "launch", lambda job, device: jobs.append(job))
    (T,) = CALLS["invert_pose"].arguments(133, np.float32)
    backend.call(sm.invert_pose, T)
    kernel, result = launcher.compile_kernel(jobs[0].spec), np.zeros((5, 4, 4), np.float32)
    programs, bases = count // 128 + 1, (2**40, 2**44)
    memory = [(base + 2**28 * 64, x.reshape(-1).view("u1")) for base, x in zip(bases, (T[:5], result))]
    assert jobs[0].programs_and_arguments()[1][2:] == [133, 1, 1, 133]
    arguments = [*bases, count, 1, 1, count]
    ptx_executor.run(kernel.asm["ptx"], [programs - 1], 128, kernel.metadata.shared, arguments, memory)
    assert_close(result, oracles.invert_pose(T[:5]), np.float32)
