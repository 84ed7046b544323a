"""`summed`, against adding up what the function itself returns."""

import inspect
import itertools
import math
import pickle
import tracemalloc

import numpy as np
import pytest
from backends import on
from helpers import assert_close, assert_same, both_dtypes, native_entry_only, python_path_only

import smallmat as sm
from call_table import CALLS


@sm.fuse
def scaled_and_long(x: sm.Vec3, scale: sm.Scalar) -> tuple[sm.Vec3, bool]:
    return x * scale, x @ x > 1


def inputs(first, second, dtype=np.float64):
    rng = np.random.default_rng(0)
    return rng.standard_normal((*first, 3)).astype(dtype), rng.standard_normal(second).astype(dtype)


def expected_sums(x, scale, axes):
    values, flags = scaled_and_long(x, scale)
    axes = tuple(range(flags.ndim)) if axes is None else tuple(np.atleast_1d(axes).astype(int) % flags.ndim)
    return values.sum(axes, np.float64), flags.sum(axes)


@on("numpy", "cpu", "interpreter", "cuda")
@both_dtypes
@pytest.mark.parametrize(
    ("first", "second", "axes"),
    [
        ((), (), None),
        ((1,), (1,), 0),
        ((5,), (), None),
        ((1003,), (1003,), None),
        ((1, 70), (41, 1), -1),
        ((1, 70), (41, 1), 0),
        ((300, 4), (300, 4), 1),
        ((3, 1, 37), (1, 5, 37), (0, 2)),
        ((3, 1, 37), (1, 5, 1), 1),
        ((2, 1, 3, 1, 4), (1, 5, 1, 2, 1), (1, 2)),
        ((0, 4), (0, 4), 0),
        ((0, 4), (0, 4), 1),
        ((40,), (40,), ()),
    ],
)
def test_sums_along_axes(first, second, axes, dtype, backend):
    x, scale = inputs(first, second, dtype)
    expected = expected_sums(x, scale, axes)
    for _ in range(2):
        total, count = backend.call(sm.summed(scaled_and_long, batch_axis=axes), x, scale)
        assert (total.dtype, count.dtype) == (dtype, np.int64)
        assert_close(total, expected[0], dtype)
        assert_same(count, np.asarray(expected[1]))


@on("numpy", "cpu", "interpreter", "cuda")
@pytest.mark.parametrize(("count", "rows"), [(1, 1), (7, 3), (501, 40), (0, 3), (40, 0)])
def test_sums_by_group(count, rows, backend):
    x, scale = inputs((count,), (count,), np.float32)
    groups = np.random.default_rng(1).integers(-1, rows, count)
    x[groups < 0] = np.nan
    members = groups == np.arange(rows)[:, None]
    values, flags = scaled_and_long(x, scale)
    for _ in range(2):
        total, number = backend.call(sm.summed(scaled_and_long, groups=backend.put(groups), num_groups=rows), x, scale)
        assert_close(total, members @ np.nan_to_num(values.astype(float)), np.float32)
        assert_same(number, members @ flags.astype(np.int64))


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ((700_001,), (), {}),
        ((70_001, 5), (70_001, 5), {"batch_axis": 1}),
        ((1, 50_000), (9, 1), {"batch_axis": 0}),
        ((1, 3000), (300, 1), {"batch_axis": 1}),
        ((3, 1, 40_000), (1, 4, 1), {"batch_axis": 1}),
        ((600_000,), (), {"groups": np.arange(600_000) % 1001, "num_groups": 1001}),
    ],
)
@both_dtypes
def test_large_sums_are_accurate_and_the_same_on_every_path(first, second, options, dtype, threads):
    x, scale = (abs(array) for array in inputs(first, second, dtype))
    f, found = sm.summed(scaled_and_long, **options), []
    for count in (1, 1, 2, 5):
        threads(count)
        found.append(f(x, scale))
    with python_path_only():
        found.append(f(x, scale))
    for other in found[1:]:
        assert_same(other, found[0])
    values = scaled_and_long(x, scale)[0]
    if "groups" in options:
        values, options = np.append(values, np.zeros((600, 3)), 0).reshape(-1, 1001, 3), {"batch_axis": 0}
    exact = np.apply_along_axis(math.fsum, options.get("batch_axis", 0), values)
    np.testing.assert_allclose(found[0][0], exact, rtol=16 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("first", "second"), [((9001, 1), (1, 6)), ((3000, 1, 40), (3000, 7, 1)), ((40, 1, 3000), (1, 9, 3000))]
)
def test_gradients_along_a_short_axis_and_a_long_one(first, second, threads):
    """The short sum is finished in the kernel, so no thread or block may be given only part of it."""
    torch = pytest.importorskip("torch")
    a, b = (torch.tensor(x, requires_grad=True) for x in inputs(first, (*second, 3), np.float32))
    expected = torch.autograd.grad((a.double() * b.double()).sum(), (a, b))
    for count in (1, 5):
        threads(count)
        assert_close(torch.autograd.grad(sm.dot(a, b).sum(), (a, b)), expected, np.float32)


@pytest.mark.parametrize("count", [10**6, 10**7])
def test_no_temporary_for_each_record(count):
    x, ids = np.ones((1000, 3), np.float32), np.zeros(count, np.int32)
    T = np.eye(4, dtype=np.float32)
    for call in (
        lambda: sm.summed(sm.dot)(sm.take(x, ids), x[0]),
        lambda: sm.summed(sm.dot, batch_axis=-1)(sm.take(x, ids.reshape(-1, 4)), x[0]),
        lambda: sm.summed(sm.cross, groups=ids, num_groups=1000)(sm.take(x, ids), x[0]),
        lambda: sm.normal_equations(sm.transform_points, wrt="T", loss="huber")(T, sm.take(x, ids)).H,
    ):
        call()
        tracemalloc.start()
        result, peak = call(), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < result.nbytes + 2**20


@on("numpy", "cpu", "interpreter", "cuda")
@pytest.mark.parametrize("rows", [5, 50])
def test_out_is_overwritten_whatever_its_layout_or_overlap(rows, backend):
    x, _ = inputs((rows, 40), ())
    f, expected = sm.summed(sm.cross, batch_axis=0), np.cross(x, [1, 2, 3]).sum(0)
    for make, _ in itertools.product([lambda: np.ones((40, 3)), lambda: np.ones((3, 40), np.float32).T], range(2)):
        out = backend.put(make())
        assert f(backend.put(x), [1, 2, 3], out=out) is out
        assert_close(backend.get(out), expected, np.float32)
    own = backend.put(x.copy())
    assert_close(backend.get(f(own, [1, 2, 3], out=own[0])), expected)


@on("cpu", "cuda")
@pytest.mark.parametrize("options", [{}, {"batch_axis": ()}, {"groups": [1, -1, 1, 0, 3], "num_groups": 4}])
def test_derivatives(options, backend):
    torch, f = backend.torch, sm.summed(sm.transform_points, **options)
    T, points = CALLS["transform_points"].arguments(5)
    arguments = [backend.put(x).requires_grad_() for x in (T[0], points)]
    assert torch.autograd.gradcheck(f, arguments, check_forward_ad=True, check_batched_grad=True, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(f, arguments, nondet_tol=1e-12)


def test_half_types_are_summed_in_float32_and_nan_propagates():
    x = np.ones((100_000, 3), np.float16)
    assert_same(sm.summed(sm.dot)(x, x), np.float32(300_000))
    x[77] = np.nan
    assert np.isnan(sm.summed(sm.dot)(x, x))


def test_images_jacobians_and_built_in_options():
    depth, K = np.random.default_rng(0).random((2, 30, 50)) + 1, [[50, 0, 25], [0, 50, 15], [0, 0, 1]]
    assert_close(sm.summed(sm.depth_to_points, batch_axis=(1, 2))(depth, K), sm.depth_to_points(depth, K).sum((1, 2)))
    points, f = sm.depth_to_points(depth, K)[0, 0], sm.jacobian(sm.project, wrt="points")
    (pixels, valid), (J, nothing) = f(points, K, return_valid=True)
    (total, count), (summed_J, also_nothing) = sm.summed(f)(points, K, return_valid=True)
    assert_close((total, summed_J), (pixels.sum(0), J.sum(0)))
    assert count == valid.sum() and nothing is also_nothing is None


def test_any_number_of_groups_stays_native():
    sm.summed(sm.norm, groups=np.zeros(50, int), num_groups=7)(np.ones((50, 4)))
    with native_entry_only():
        assert sm.summed(sm.norm, groups=np.full(60, 2), num_groups=3)(np.ones((60, 4))).tolist() == [0, 0, 120]


@pytest.mark.parametrize("options", [{"batch_axis": -1}, {"groups": [0, 1], "num_groups": 2}])
def test_it_keeps_the_signature_and_pickles_by_public_names(options):
    f = sm.summed(sm.cross, **options)
    assert list(inspect.signature(f).parameters) == ["a", "b", "out"] and b"smallmat._" not in pickle.dumps(f)
    assert_same(pickle.loads(pickle.dumps(f))(np.eye(3)[:2], [1, 2, 3]), f(np.eye(3)[:2], [1, 2, 3]))


def inside_fuse(x):
    def f(v: sm.Shape(5, 3)) -> sm.Scalar:
        return sm.summed(sm.norm)(v)

    sm.fuse(f)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "per-record", lambda x: sm.summed(sm.summed(sm.norm))),
        (TypeError, "per-record", lambda x: sm.summed(sm.accumulate)),
        (TypeError, "per-record", lambda x: sm.summed(math.sin)),
        (TypeError, "per-record", lambda x: sm.jacobian(sm.summed(sm.norm), wrt="v")),
        (TypeError, "inside a fused function", inside_fuse),
        (TypeError, "both groups and num_groups", lambda x: sm.summed(sm.norm, groups=[0])),
        (TypeError, "batch_axis is 0.5", lambda x: sm.summed(sm.norm, batch_axis=0.5)),
        (TypeError, "groups has dtype float64", lambda x: sm.summed(sm.norm, groups=np.zeros(5), num_groups=1)(x)),
        (ValueError, "the batch is", lambda x: sm.summed(sm.norm, batch_axis=1)(x)),
        (ValueError, "each axis", lambda x: sm.summed(sm.norm, batch_axis=(0, -1))(x)),
        (ValueError, "one id for each record", lambda x: sm.summed(sm.norm, groups=[0], num_groups=1)(x)),
        (ValueError, "one axis", lambda x: sm.summed(sm.norm, groups=[0], num_groups=1)(x[None])),
        (IndexError, "groups has the index -2", lambda x: sm.summed(sm.norm, groups=[-2] * 5, num_groups=3)(x)),
        (IndexError, "groups has the index 3", lambda x: sm.summed(sm.norm, groups=[3] * 5, num_groups=3)(x)),
    ],
)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call(np.ones((5, 3)))
