"""`take`, against the copy that it stands for."""

import random
import threading

import numpy as np
import pytest
from backends import on
from guarded import guarded_copy
from helpers import assert_close, assert_same, native_entry_only, python_path_only, several

import smallmat as sm
from call_table import CALLS

NAMES = ["compose", "transform_points", "project-radtan", "se3_log", "is_pose", "depth_to_points", "accumulate"]


@on("numpy", "cpu", "interpreter", "cuda")
@pytest.mark.parametrize("name", [*NAMES, "forward_kinematics-tree"])
def test_every_argument_may_be_taken(name, backend):
    call, rng = CALLS[name], np.random.default_rng(0)
    arrays = call.arguments(20, np.float32)
    indices = [rng.integers(-20, 20, 45).astype(dtype) for _, dtype in zip(arrays, ["i8", "i4", "i2", "i1"])]
    expected = backend.call(call, *(x[i] for x, i in zip(arrays, indices)))
    for _ in range(2):
        assert_same(
            backend.get(call(*(sm.take(backend.put(x), backend.put(i)) for x, i in zip(arrays, indices)))), expected
        )


@on("numpy", "interpreter", "cuda")
@pytest.mark.parametrize(("axis", "shape"), [(0, ()), (0, (1,)), (1, (50,)), (1, (40, 3)), (-2, (2, 1, 5)), (0, (0,))])
def test_any_axis_and_any_shape_of_indices(axis, shape, backend):
    rng = np.random.default_rng(0)
    points, indices = rng.random((4, 6, 3)), rng.integers(4, size=shape)
    taken = sm.take(backend.put(points), backend.put(indices), axis=axis)
    assert taken.shape == np.take(points, indices, axis).shape
    assert_close(backend.get(sm.cross(taken, [1, 2, 3])), np.cross(np.take(points, indices, axis), [1, 2, 3]))
    assert_same(np.asarray(sm.take(points, indices, axis=axis)), np.take(points, indices, axis))


@on("numpy", "cpu", "interpreter", "cuda")
@pytest.mark.parametrize(("count", "missing"), [(9, 9), (9, -1), (9, 3), (0, 0), (0, -1)])
def test_a_missing_index_is_a_nan_record(count, missing, backend):
    points = np.random.default_rng(0).random((count, 3))
    indices = np.resize([missing, *range(count)], 41)
    expected = np.where(indices == missing, np.nan, np.append(points.sum(1), np.zeros(10))[indices])
    for _ in range(2):
        assert_close(
            backend.get(sm.dot(sm.take(backend.put(points), backend.put(indices), missing=missing), [1, 1, 1])),
            expected,
        )
    assert_close(np.asarray(sm.take(points, indices, missing=missing)).sum(1), expected)


@on("cpu", "interpreter", "cuda")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gradients_are_added_by_index_and_skip_what_is_missing(dtype, backend):
    torch, rng = backend.torch, np.random.default_rng(0)
    T, points = (backend.put(x).requires_grad_() for x in CALLS["transform_points"].arguments(7, dtype))
    cameras, ids = backend.put(rng.integers(7, size=150)), backend.put(rng.integers(-1, 7, size=150))
    weights, present = backend.put(rng.random((150, 3)).astype(dtype)), ids >= 0
    moved = sm.transform_points(sm.take(T, cameras), sm.take(points, ids, missing=-1))
    plain = (T[cameras[present], :3, :3] * points[ids[present], None]).sum(-1) + T[cameras[present], :3, 3]
    expected = torch.autograd.grad(plain, (T, points), weights[present])
    for _ in range(2):
        assert_close(
            backend.get(torch.autograd.grad(moved, (T, points), weights, retain_graph=True)),
            backend.get(expected),
            dtype,
        )


def test_a_result_that_does_not_use_the_missing_record_keeps_its_gradient():
    torch = pytest.importorskip("torch")

    @sm.fuse
    def nearer(x: sm.Scalar, match: sm.Scalar) -> sm.Scalar:
        return sm.where(np.isnan(match), 3 * x, x * match)

    x, matches = torch.ones(2, requires_grad=True), torch.full((1,), 5.0, requires_grad=True)
    nearer(x, sm.take(matches, [0, 1], missing=1)).sum().backward()
    assert (x.grad.tolist(), matches.grad.tolist()) == ([5, 3], [1])


@on("cpu", "cuda")
def test_second_derivatives(backend):
    torch = backend.torch
    T, points = (backend.put(x).requires_grad_() for x in CALLS["transform_points"].arguments(3))

    def f(T, points):
        return sm.transform_points(sm.take(T, [0, 2, 2, 1, 0]), sm.take(points, [1, 1, 3, 0, 2], missing=3))[
            [0, 1, 3, 4]
        ]

    assert torch.autograd.gradcheck(f, (T, points), check_forward_ad=True, check_batched_grad=True, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(f, (T, points), nondet_tol=1e-12)


@on("interpreter", "cuda")
def test_on_a_gpu_a_bad_index_is_missing_and_sums_can_be_deterministic(backend):
    torch = backend.torch
    points = backend.put(np.ones((5, 3))).requires_grad_()
    for is_deterministic in (False, True):
        torch.use_deterministic_algorithms(is_deterministic)
        try:
            found = sm.dot(sm.take(points, backend.put(np.array([0, 5, -6, 2**40, 0, -1]))), [1, 2, 3])
            (gradient,) = torch.autograd.grad(found, points, torch.ones_like(found))
        finally:
            torch.use_deterministic_algorithms(False)
        assert_same(backend.get(found), np.array([6, np.nan, np.nan, np.nan, 6, 6]))
        assert backend.get(gradient)[:, 0].tolist() == [2, 0, 0, 0, 1]


@pytest.mark.parametrize("count", [1, 5, 100, 300_000])
@pytest.mark.parametrize(("bad", "dtype"), [(7, "i8"), (-8, "i1"), (-(2**63), "i8"), (2**64 - 1, "u8"), (255, "u1")])
def test_a_bad_index_is_refused_before_anything_is_written(bad, dtype, count, threads):
    threads(2)
    points, indices, out = np.ones((7, 3)), np.zeros(count, dtype), np.zeros((count, 3))
    sm.normalize(sm.take(points, indices), out=out), sm.normalize(sm.take(points, indices))
    indices[-1], out[:] = bad, 0
    for options in ({}, {"out": out}):
        with pytest.raises(IndexError, match=f"normalize: the take for v has the index {bad}, but it takes -7 to 6"):
            sm.normalize(sm.take(points, indices), **options)
    assert not out.any()


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "indices has dtype float64", lambda x: sm.take(x, np.zeros(2))),
        (TypeError, "indices has dtype float64", lambda x: sm.take(x, [0.0])),
        (TypeError, "flatnonzero", lambda x: sm.take(x, np.ones(5, bool))),
        (TypeError, "from a take", lambda x: sm.take(sm.take(x, [0]), [0])),
        (TypeError, "out is a Take", lambda x: sm.normalize(x, out=sm.take(x, range(5)))),
        (TypeError, "missing is 1.5", lambda x: sm.take(x, [0], missing=1.5)),
        (ValueError, "axis is 2", lambda x: sm.take(x, [0], axis=2)),
        (ValueError, "takes a batch axis", lambda x: sm.normalize(sm.take(x, [2, 1, 0], axis=1))),
        (ValueError, "broadcast", lambda x: sm.cross(sm.take(x, [2, 1, 0]), x)),
    ],
)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call(np.ones((5, 3)))


def test_the_array_and_the_indices_are_read_at_each_call_and_may_be_out():
    points, indices = np.arange(300.0).reshape(100, 3), np.arange(100)
    taken = sm.take(points, indices)
    for _ in range(3):
        indices[:] = np.roll(indices, 1)
        expected = np.cross(points[indices], [0, 0, 1])
        assert_same(sm.cross(taken, [0, 0, 1], out=points), expected)


def test_clouds_of_any_size_stay_native():
    sm.norm(sm.take(np.ones((50, 3)), np.arange(51), missing=50))
    with native_entry_only():
        assert np.isnan(sm.norm(sm.take(np.ones((70, 3)), np.arange(71), missing=70))).tolist() == [False] * 70 + [True]


def test_constant_indices_inside_a_fused_function():
    @sm.fuse
    def edges(corners: sm.Shape(3, 3)) -> sm.Shape(3, 3):
        return sm.cross(corners, sm.take(corners, [1, 2, 0]))

    corners = np.random.default_rng(0).random((5, 3, 3))
    assert_close(edges(corners), np.cross(corners, corners[:, [1, 2, 0]]))


@pytest.mark.parametrize("name", NAMES[:3])
def test_fuzz_against_guard_pages(name):
    call, rng = CALLS[name], random.Random(0)
    for _ in range(150):
        dtype, count, length = rng.choice(["f4", "f8"]), rng.choice([1, 3, *range(32, 49)]), rng.randrange(2, 9)
        arrays = [guarded_copy(x, rng.random() < 0.5) for x in call.arguments(length, dtype)]
        ids = guarded_copy(np.array(rng.choices([0, -1, -length, length - 1, length], k=count)), rng.random() < 0.5)
        copies = [np.asarray(sm.take(x, ids, missing=length)) for x in arrays]
        with python_path_only():
            assert_same(several(call(*(sm.take(x, ids, missing=length) for x in arrays))), several(call(*copies)))
        assert_same(several(call(*(sm.take(x, ids, missing=length) for x in arrays))), several(call(*copies)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_sums_through_indices_stay_inside_guard_pages(dtype):
    """The sum over neighbours has its rows inside, and the equations prefetch and scatter."""
    rng, equations = np.random.default_rng(0), sm.normal_equations(sm.transform_points, wrt="T")
    for count in range(32, 49):
        arrays = *CALLS["transform_points"].arguments(5, dtype), rng.integers(-5, 5, count, "i4")
        T, points, ids, neighbours = (guarded_copy(x, count % 2) for x in (*arrays, rng.integers(0, 5, (count, 3))))
        neighbours[count // 2, 1] = 5
        taken = sm.take(points, neighbours, missing=5)
        assert_close(sm.summed(sm.norm, batch_axis=1)(taken), np.linalg.norm(taken, axis=2).sum(1), dtype)
        expected = np.zeros((5, 6, 6))
        np.add.at(expected, ids, equations(T[ids], points[ids]).H)
        assert_close(equations(sm.take(T, ids), sm.take(points, ids)).H, expected, dtype)


def test_indices_that_another_thread_changes_never_reach_outside(threads):
    threads(2)
    points, ids, done = guarded_copy(np.ones((64, 3)), True), np.zeros(200_000, np.int64), threading.Event()

    def spoil():
        while not done.is_set():
            for value in (64, 0, 2**50, 63, -65, -64):
                ids[::7] = value

    (thread := threading.Thread(target=spoil)).start()
    try:
        for f in [sm.dot, sm.summed(sm.dot, groups=ids, num_groups=64)] * 40:
            try:
                f(sm.take(points, ids), [1, 1, 1])
            except IndexError as error:
                assert "index" in str(error)
    finally:
        done.set()
        thread.join()
    assert (points == 1).all()


@on("numpy", "cpu", "interpreter", "cuda")
@pytest.mark.parametrize(
    ("shape", "ids", "axis", "shared"),
    [((3, 7), (3, 20), 1, 1), ((2, 3, 5), (2, 3, 4, 2), 2, 2), ((2, 3, 5), (2, 4), 2, 1)],
)
def test_each_cloud_may_have_its_own_indices(shape, ids, axis, shared, backend):
    rng = np.random.default_rng(0)
    X, ids = rng.normal(size=(*shape, 3)), rng.integers(-shape[axis], shape[axis], ids)
    expected = np.array([X[b].take(ids[b], axis - shared) for b in np.ndindex(*shape[:shared])])
    expected = expected.reshape(*shape[:shared], *expected.shape[1:])
    assert np.array_equal(sm.take(X, ids, axis=axis, batch_dims=shared), expected)
    for _ in range(3):
        taken = sm.take(backend.put(X), backend.put(ids), axis=axis, batch_dims=shared)
        assert_close(backend.get(sm.norm(taken)), np.linalg.norm(expected, axis=-1))


@pytest.mark.slow
def test_gradients_reach_each_cloud_through_its_own_indices():
    torch = pytest.importorskip("torch")
    X, ids = torch.randn(2, 4, 3, dtype=torch.float64, requires_grad=True), torch.tensor([[0, 0, 3], [2, 1, 1]])

    def f(X):
        return sm.so3_exp(sm.take(X, ids, axis=1, batch_dims=1))

    assert torch.autograd.gradcheck(f, X, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, X, fast_mode=True)
    expected = sm.so3_exp(X[torch.arange(2)[:, None], ids])
    torch.testing.assert_close(torch.compile(f, fullgraph=True, backend="aot_eager")(X), expected)


def test_shared_axes_must_agree():
    with pytest.raises(ValueError, match="batch_dims=1"):
        sm.take(np.ones((2, 4, 3)), np.zeros((3, 5), int), axis=1, batch_dims=1)
    with pytest.raises(ValueError, match="batch_dims is 1"):
        sm.take(np.ones((2, 4, 3)), np.zeros((2, 5), int), batch_dims=1)


@pytest.mark.slow
def test_the_solver_follows_each_clouds_own_indices():
    @sm.fuse
    def offset(x: sm.Vec3, target: sm.Vec3) -> sm.Vec3:
        return x - target

    ids, targets = np.array([[2, 0, 0], [1, 2, 1]]), np.arange(18.0).reshape(2, 3, 3)
    x = sm.Unknown(np.zeros((2, 3, 3)))
    found = sm.least_squares(sm.Term(offset, sm.take(x, ids, axis=1, batch_dims=1), targets))[x]
    expected = [[[4.5, 5.5, 6.5], [0, 0, 0], [0, 1, 2]], [[0, 0, 0], [12, 13, 14], [12, 13, 14]]]
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_trajectory_refuses_shared_axes():
    poses = sm.take(np.tile(np.eye(4), (2, 3, 1, 1)), [2, 0], axis=1, batch_dims=1)
    with pytest.raises(ValueError, match="T is a take with batch_dims"):
        sm.interpolate_trajectory([0.0, 1.0], poses, 0.5)
