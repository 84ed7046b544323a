"""Repeated calls, on the stand-in driver and on tensors that claim to be on a GPU."""

import contextlib
from unittest import mock

import numpy as np
import pytest
from backends import on
from helpers import assert_close, python_path_only, several
from simulator.executor import bytes_at
from whole_calls import scene, whole_calls

import smallmat as sm
from smallmat._frontends.torch import device
from smallmat.cuda import _launcher as launcher

torch = pytest.importorskip("torch")
pytestmark = on("simulator")

# Each of these reads a tensor's values on the host, or makes a tensor of the host's values.
WAITS_OR_UPLOADS = {"aten::_local_scalar_dense", "aten::nonzero", "aten::resolve_conj", "aten::lift_fresh"}


@pytest.fixture(autouse=True)
def card(backend, monkeypatch):
    """A repeated launch is executed at once. Its bounds were checked when the Python path made it."""
    runner_for, anywhere = launcher.runner_for, [(4096, bytes_at(4096, 2**48))]

    def executing(specs, index):
        def run(*args):
            runner_for(specs, 0)(*args)
            launch = backend.gpu.pending.pop()
            for program in range(launch.grid[0]):
                backend.gpu.execute_program(launch, program, anywhere)

        return run if index is None else runner_for(specs, index)

    monkeypatch.setattr(launcher, "runner_for", executing)
    monkeypatch.setattr(backend, "index", mock.ANY)
    monkeypatch.setattr(backend, "guarded", lambda tensor: tensor)
    for name, value in (("is_cpu", False), ("is_cuda", True), ("__dlpack_device__", lambda _: (0, 0))):
        monkeypatch.setattr(torch.Tensor, name, value, raising=False)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)


@contextlib.contextmanager
def never_waiting_or_uploading():
    with torch.autograd.profiler.profile() as profile:
        yield
    assert not [event.name for event in profile.function_events if event.name in WAITS_OR_UPLOADS]


def never_planned_in_full():
    return mock.patch.object(device, "compute", side_effect=AssertionError("it took the Python path"))


@pytest.mark.parametrize(
    "slip",
    [bool, torch.Tensor.tolist, torch.Tensor.numpy, lambda x: x[[0]], lambda x: x[x > 0], lambda x: torch.tensor(1)],
)
def test_a_wait_or_an_upload_would_be_seen(slip):
    x = torch.ones(1)
    with pytest.raises(AssertionError), never_waiting_or_uploading():
        slip(x)


@whole_calls
def test_a_call_that_has_run_once_neither_waits_nor_uploads(call, backend):
    first, second = ([backend.put(x) for x in scene(seed)] for seed in range(2))
    call(*first)
    with never_waiting_or_uploading():
        with never_planned_in_full():
            found = several(call(*second))
        with python_path_only():
            expected = several(call(*second))
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
    assert all(x.isfinite().any() for x in found)


@pytest.mark.slow
def test_a_repeated_sum_takes_other_sizes_strides_and_groups(backend):
    _, points, ids = scene(0, 700)

    def check(count, width, groups):
        x = np.pad(points[:count], [(0, 0), (0, width - 3)])[:, :3]
        own, squares = ids[:count] % groups, (x.astype(float) ** 2).sum(1)
        assert_close(backend.call(sm.summed(sm.dot), x, x), squares.sum(), np.float32)
        by_group = sm.summed(sm.dot, groups=backend.put(own), num_groups=groups)
        assert_close(backend.call(by_group, x, x), np.bincount(own, squares, groups), np.float32)

    check(100, 20, 7)
    with never_planned_in_full():
        check(700, 20, 7), check(100, 30, 4)
    torch.use_deterministic_algorithms(True)
    try:
        with mock.patch.object(device, "_without_atomics", wraps=device._without_atomics) as sorting:
            check(100, 20, 3)
    finally:
        torch.use_deterministic_algorithms(False)
    assert sorting.called


def test_a_last_row_is_checked_at_the_first_call_of_each_pattern_outside_a_capture(backend, monkeypatch):
    @sm.fuse
    def height(T: sm.Pose) -> sm.Scalar:
        return sm.transform_points(T, [0, 0, 0])[2]

    right = backend.put(np.tile(sm.make_pose(np.eye(3), [1, 2, 3]), (5, 1, 1)))
    wrong = right.mT.contiguous()
    with monkeypatch.context() as capture, never_waiting_or_uploading():
        capture.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        height(wrong)
    assert not len(height._plans)  # or no later call would be checked
    for _ in range(2):
        with pytest.raises(ValueError, match="transposed"):
            height(wrong)
    assert height(right).tolist() == [3] * 5
    with python_path_only(), never_waiting_or_uploading():
        height(right[:3]), height(wrong)
    with pytest.raises(ValueError, match="transposed"):
        height(wrong[0])


@pytest.mark.slow
def test_warmup_compiles_the_usual_calls_and_leaves_others_their_own_kernels(backend, monkeypatch):
    monkeypatch.setattr(launcher, "_runners", {})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "zeros", lambda shape, device, zeros=torch.zeros, **more: zeros(shape, **more))
    sm.warmup(sm.transform_points, dtypes=["float32"], device="cuda")
    warmed, (T, points, _) = len(launcher._runners), map(backend.put, scene(0, 1100))
    sm.transform_points(T[0], points)
    assert len(launcher._runners) == warmed == 2  # for poses of three rows and of four
    sm.transform_points(T[0].numpy(), T[:, 0, :3])
    assert len(launcher._runners) == warmed + 1


def test_a_host_pose_is_checked_at_every_call(backend):
    T, points = np.float32(sm.make_pose(np.eye(3), [1, 2, 3])), backend.put(np.zeros((5, 3), np.float32))
    sm.transform_points(T, points)
    with never_planned_in_full():
        assert sm.transform_points(T, points)[0].tolist() == [1, 2, 3]
    for column in range(3):
        wrong = T.copy()
        wrong[3, column] = 1
        with pytest.raises(ValueError, match="last row"):
            sm.transform_points(wrong, points)


def test_times_out_of_order_and_a_bad_group_give_nan(backend):
    poses = backend.put(sm.make_pose(np.eye(3), [[0, 0, 0], [8, 0, 0], [16, 0, 0]]))
    for times, x in (([0.0, 1, 2], 4), ([0.0, 2, 1], np.nan), ([0.0, 1, np.nan], np.nan)):
        found = sm.interpolate_trajectory(backend.put(times), poses, backend.put([0.5, 0.5]))
        assert_close(found[:, 0, 3], [x, x])
    for ids, totals in (([1, -1, 1], [0, 16]), ([1, 2, 1], [np.nan] * 2), ([1, -2, 1], [np.nan] * 2)):
        assert_close(sm.summed(sm.norm, groups=backend.put(ids), num_groups=2)(poses[:, :3, 3]), totals)
