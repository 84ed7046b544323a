"""The launchers, on the stand-in driver. test_triton.py runs these in a process of their own."""

import itertools

import numpy as np
import oracles
import pytest
from api.test_conformance import strided
from backends import on
from helpers import assert_close, native_entry_only

import smallmat as sm
from call_table import CALLS
from smallmat.cuda import _launch as planning
from smallmat.cuda import _launcher as launcher
from smallmat.cuda._spec import STYLES, Style

pytestmark = on("simulator")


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


@pytest.fixture
def job(backend, monkeypatch):
    """A launch that has not been made, of a kernel that has not been loaded."""
    jobs = []
    monkeypatch.setattr(launcher, "_runners", {})
    monkeypatch.setattr(launcher, "launch", lambda job, device: jobs.append(job))
    backend.call(sm.invert_pose, *CALLS["invert_pose"].arguments(133, np.float32))
    return jobs[0]


def by_triton(backend, job, count):
    return [backend.received(job)[1] for _ in range(count)]


def test_an_unknown_version_of_triton_makes_every_launch(backend, job, monkeypatch):
    monkeypatch.setattr(launcher, "KNOWS_LAUNCH", False)
    assert by_triton(backend, job, 2) == [True, True]


@pytest.mark.parametrize("name", ["num_ctas", "global_scratch_size", "profile_scratch_size", "launch_pdl", "new"])
def test_triton_launches_a_kernel_that_asks_for_more(name, backend, job, monkeypatch):
    monkeypatch.setitem(launcher._PLAIN_METADATA, name, 64)
    assert by_triton(backend, job, 2) == [True, True]


@pytest.mark.parametrize("name", ["launch_enter_hook", "launch_exit_hook"])
def test_triton_launches_while_a_profiler_watches(name, backend, job):
    seen, hooks = [], getattr(launcher.triton.knobs.runtime, name)
    assert by_triton(backend, job, 2) == [True, False]
    hooks.add(seen.append)
    try:
        assert by_triton(backend, job, 2) == [True, True] and len(seen) == 2
    finally:
        hooks.remove(seen.append)
    assert by_triton(backend, job, 1) == [False]


def test_triton_takes_over_when_the_driver_refuses(backend, job):
    first, _ = backend.received(job)
    backend.gpu.errors[:] = [1]
    assert backend.received(job) == (first, True)
    backend.gpu.errors[:] = [1, 1]
    with pytest.raises(RuntimeError, match="refused by the stand-in driver"):
        backend.received(job)


def test_each_launch_takes_the_current_stream(backend, job, monkeypatch):
    for stream in (0x100, 0x7F00_0000_0200, 0x300):
        monkeypatch.setattr(launcher, "current_stream", lambda index, stream=stream: stream)
        assert backend.received(job)[0].stream == stream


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


def test_offsets_past_32_bits(backend, job):
    """Only the last program runs, so only its part of these tensors needs to exist."""
    (T,), result = CALLS["invert_pose"].arguments(5, np.float32), np.zeros((5, 4, 4), np.float32)
    (launch, _), count, bases = backend.received(job), 2**28 + 5, (2**40, 2**44)
    memory = [(base + 2**28 * 64, x.reshape(-1).view("u1")) for base, x in zip(bases, (T, result))]
    assert launch.parameters[2:6] == (133, 1, 1, 133)
    backend.gpu.execute_program(launch._replace(parameters=(*bases, count, 1, 1, count, 0, 0)), count // 128, memory)
    assert_close(result, oracles.invert_pose(T), np.float32)


@pytest.mark.parametrize(("shift", "size", "fault"), [(0, -16, "out of bounds"), (4, 16, "misaligned")])
def test_the_executor_notices_a_bad_access(shift, size, fault, backend, job):
    launch, _ = backend.received(job)
    launch = launch._replace(parameters=(4096 + shift, 4096, *launch.parameters[2:]))
    with pytest.raises(MemoryError, match=fault):
        backend.gpu.execute_program(launch, 1, [(4096, np.zeros(133 * 64 + size, "u1"))])
