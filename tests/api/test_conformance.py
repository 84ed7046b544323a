"""Every function against its oracle, on every back end."""

import numpy as np
import oracles
import pytest
from backends import on
from helpers import (
    DIFFERENTIABLE,
    assert_close,
    assert_same,
    both_dtypes,
    every_call,
    native_entry_only,
    python_path_only,
    several,
    some_calls,
)

import smallmat as sm
from call_table import CALLS, makers
from smallmat._api.warmup import built_in_functions


def test_the_table_has_every_function():
    """The fits and trajectories take several kernels, and have tests of their own."""
    public = {f.__name__ for f in built_in_functions() if not hasattr(f, "_kernels")}
    assert public <= {call.function.__name__ for call in CALLS.values()}


@on("numpy", "cpu", "interpreter", "cuda")
@both_dtypes
@every_call
def test_values(call, dtype, backend):
    arrays = call.arguments(131, dtype)
    results = backend.call(call, *arrays)
    assert all(x.dtype in (dtype, bool) and x.flags.c_contiguous for x in several(results))
    assert_close(results, oracles.expected(call, arrays), dtype)


@both_dtypes
@every_call
def test_the_native_entry_repeats_the_python_path(call, dtype):
    arrays = call.arguments(131, dtype)
    with python_path_only():
        expected = call(*arrays)
    call(*arrays)
    with native_entry_only():
        assert_same(call(*arrays), expected)


@on("numpy", "cpu", "cuda")
@some_calls
def test_single_records_and_empty_batches(call, backend):
    arrays = call.arguments(1)
    expected = tuple(x[0] for x in several(oracles.expected(call, arrays)))
    for _ in range(2):  # the native entry takes the second call
        assert_close(several(backend.call(call, *(x[0, ...] for x in arrays))), expected)
    empty = backend.call(call, *(x[:0] for x in arrays))
    assert [x.shape for x in several(empty)] == [(0, *x.shape) for x in expected]


def strided(array):
    """Every other element along every axis, in reverse axis order in memory."""
    wide = np.full([2 * size for size in array.shape], np.nan, array.dtype, order="F")
    view = wide[(slice(None, None, 2),) * array.ndim]
    view[...] = array
    return view


@on("numpy", "interpreter", "cuda")
@some_calls
def test_strided_and_shared_arguments_and_out(call, backend):
    first, *others = call.arguments(35, np.float32)
    others = [np.broadcast_to(x[0], x.shape) for x in others]
    expected = oracles.expected(call, [first, *others])
    arguments = [backend.put(x) for x in (strided(first), *others)]
    if isinstance(expected, tuple):
        assert_close(backend.get(call(*arguments)), expected, np.float32)
        return
    for _ in range(2):
        block = backend.put(np.ones((37, *expected.shape[1:], 2), bool if expected.dtype == bool else np.float32))
        out = block[1:-1, ..., 0]
        assert call(*arguments, out=out) is out
        assert_close(backend.get(out), expected, np.float32)
        out[...] = 1
        assert (backend.get(block) == 1).all()


@on("numpy", "cuda")
@every_call
def test_nan_and_inf_stay_in_their_own_record(call, backend):
    arrays = call.arguments(131, np.float32)
    clean = several(backend.call(call, *arrays))
    spoiled = np.arange(len(arrays)) * 9 + 2
    for array, record in zip(arrays, spoiled):
        array[record], array[record + 1] = np.nan, np.inf
    kept = np.setdiff1d(np.arange(131), [*spoiled, *spoiled + 1])
    assert_same(tuple(x[kept] for x in several(backend.call(call, *arrays))), tuple(x[kept] for x in clean))


def gradients(call, arrays, backend):
    """Of a fixed random weighting of the results, and that weighting as a function of NumPy arrays."""
    tensors = [backend.put(x).requires_grad_() for x in arrays]
    results = [x for x in several(call(*tensors)) if x.is_floating_point()]
    weights = [np.random.default_rng(100 + k).standard_normal(x.shape) for k, x in enumerate(results)]
    cotangents = [backend.put(w).to(x.dtype) for w, x in zip(weights, results)]
    found = backend.get(backend.torch.autograd.grad(results, tensors, cotangents))
    return found, lambda *values: sum((w * x).sum() for w, x in zip(weights, several(call(*values))))


@on("cpu", "interpreter", "cuda")
@pytest.mark.parametrize("shared", [False, True], ids=["each", "shared"])
@pytest.mark.parametrize("call", [CALLS[name] for name in DIFFERENTIABLE], ids=DIFFERENTIABLE)
def test_gradients_against_finite_differences(call, shared, backend):
    arrays = call.arguments(37, np.float32)
    if shared:
        arrays[1:] = [x[:1] for x in arrays[1:]]
    dtype = np.float32 if shared else np.float64
    found, loss = gradients(call, [x.astype(dtype) for x in arrays], backend)
    rng, arrays = np.random.default_rng(1), [x.astype(np.float64) for x in arrays]
    for k, gradient in enumerate(found):
        assert (gradient.shape, gradient.dtype) == (arrays[k].shape, dtype)
        if call.function is sm.where and k == 0:
            assert not gradient.any()
            continue
        direction = rng.standard_normal(gradient.shape)
        ahead, behind = (loss(*arrays[:k], arrays[k] + h * direction, *arrays[k + 1 :]) for h in (1e-6, -1e-6))
        scale = np.abs(gradient * direction).sum() + 1e-3
        assert abs((gradient * direction).sum() - (ahead - behind) / 2e-6) <= (1e-4 if shared else 1e-6) * scale


@on("cpu", "interpreter", "cuda")
@pytest.mark.parametrize(
    ("pose_batch", "point_batch"),
    [
        ((), (1500,)),
        ((3,), (3, 700)),
        ((40,), (40, 3)),
        ((2, 1), (150,)),
        ((40, 1), (1, 33)),
        ((2, 1, 3), (2, 5, 3)),
        ((70,), ()),
    ],
)
def test_summed_gradients(pose_batch, point_batch, backend):
    rng = np.random.default_rng(0)
    T, points = rng.standard_normal((*pose_batch, 4, 4)), rng.standard_normal((*point_batch, 3))
    T[..., 3, :3] = 0
    found, _ = gradients(sm.transform_points, [T, points], backend)

    def plain(T, points):
        T = T[:, None] if len(pose_batch) == 1 and len(point_batch) == 2 else T
        return (T[..., :3, :3] * points[..., None, :]).sum(-1) + T[..., :3, 3]

    assert_close(found, gradients(plain, [T, points], backend)[0])


@on("cpu", "interpreter", "cuda")
@pytest.mark.parametrize("robots", [(), (3, 1)])
@pytest.mark.slow
def test_a_shared_robot_sums_its_gradient(robots, backend):
    call = CALLS["forward_kinematics-tree"]
    origins, axes, q = (x.reshape(3, 50, *x.shape[1:]) for x in call.arguments(150))
    few = [x[:, :1] if robots else x[0, 0] for x in (origins, axes)]
    each = gradients(call, [*(np.broadcast_to(x, y.shape).copy() for x, y in zip(few, (origins, axes))), q], backend)[0]
    summed = [x.sum(1, keepdims=True) if robots else x.sum((0, 1)) for x in each[:2]]
    assert_close(gradients(call, [*few, q], backend)[0], (*summed, each[2]))


@on("numpy", "cpu", "interpreter", "cuda")
@pytest.mark.parametrize("axis", [0, 1, -3])
def test_accumulate_along_any_axis(axis, backend):
    T = makers.poses(np.random.default_rng(0), 60).reshape(3, 4, 5, 4, 4)
    moved = np.moveaxis(T, axis, 2)
    expected = np.moveaxis(oracles.accumulate(moved.reshape(-1, *moved.shape[2:])).reshape(moved.shape), 2, axis)
    for _ in range(2):
        assert_close(backend.call(sm.accumulate, T, axis=axis), expected)
        in_place = backend.put(T.copy())
        assert_close(backend.get(sm.accumulate(in_place, axis=axis, out=in_place)), expected)


@on("numpy", "cpu", "interpreter", "cuda")
@pytest.mark.parametrize("count", [5, 300])
def test_out_may_overlap_an_input(count, backend):
    a, b = CALLS["compose"].arguments(count)
    for views in (
        lambda x: (x, x),
        lambda x: (x[:-1], x[1:]),
        lambda x: (x[1:], x[:-1]),
        lambda x: (x[0], x),
        lambda x: (x.swapaxes(1, 2), x),
    ):
        source, target = views(a)
        expected = source @ b[: len(target)]
        for overlap in (False, False, True, True):  # the native entry learns the call while it is safe
            source, target = views(backend.put(a.copy()))
            target = target if overlap else views(backend.put(a.copy()))[1]
            assert_close(backend.get(sm.matmul(source, backend.put(b[: len(target)]), out=target)), expected)


@on("cpu", "interpreter", "cuda")
@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_types_compute_in_float32(name, backend):
    torch, half = backend.torch, getattr(backend.torch, name)
    for call in (CALLS["se3_exp"], CALLS["accumulate"]):
        x = backend.put(call.arguments(40, np.float32)[0]).to(half).requires_grad_()
        wide = x.detach().float().requires_grad_()
        result, exact = call(x), call(wide)
        assert result.dtype == half
        torch.testing.assert_close(result, exact.to(half))
        (gradient,), (expected,) = (torch.autograd.grad(y.sum(), source) for y, source in ((result, x), (exact, wide)))
        assert gradient.dtype == half
        torch.testing.assert_close(gradient.float(), expected, rtol=0.02, atol=0.05)
    assert sm.compose(x, x.to(torch.float16 if name == "bfloat16" else torch.bfloat16)).dtype == torch.float32


@on("cpu", "interpreter", "cuda")
def test_host_constants_and_integers_beside_tensors(backend):
    points, K = CALLS["project"].arguments(40)
    expected = oracles.project(points, np.broadcast_to(K[0], K.shape))
    single = backend.put(points.astype(np.float32))
    for _ in range(2):
        assert_close(backend.get(sm.project(backend.put(points), K[0])), expected)
        assert_close(backend.get(sm.project(backend.put(points), K)), oracles.project(points, K))
        assert backend.get(sm.project(single, K[0])).dtype == np.float64
        assert backend.get(sm.project(single, K[0].tolist())).dtype == np.float32
        assert backend.get(sm.project(-backend.put(points), K[0], fill=0.1))[0, 0] == 0.1
    depth = np.arange(1, 301, dtype=np.int16).reshape(2, 150)
    assert_close(
        backend.get(sm.depth_to_points(backend.put(depth), K[0])),
        oracles.depth_to_points(depth[None], K[:1], np.eye(4)[None])[0],
    )


@on("cpu", "interpreter", "cuda")
@pytest.mark.parametrize("name", [name for name in CALLS if name.startswith(("project", "unproject", "pixel_rays"))])
def test_invalid_records_get_fill_and_send_back_no_gradient(name, backend):
    call = CALLS[name]
    call = call._replace(options={**call.options, "fill": 7.0, "return_valid": True})
    arrays = [x if key in ("points", "pixels", "depth") else x[0] for key, x in zip(call.makers, call.arguments(40))]
    arrays[0][:4] = [[np.nan], [np.inf], [-np.inf], [np.nan]]
    if name.startswith("project"):
        arrays[0][3] = (0, 0, 0) if "fisheye" in name else (0.1, 0.1, -3)
    elif name.startswith("unproject"):
        arrays[0][3], arrays[1][3] = 100, 0
    values, valid = backend.call(call, *arrays)
    assert valid.tolist() == [False] * 4 + [True] * 36
    assert (values[:4] == 7).all()

    tensors = [backend.put(x).requires_grad_() for x in arrays]
    cotangent = backend.put(np.where(valid[:, None], 1, np.nan) * np.ones_like(values))
    found = backend.get(backend.torch.autograd.grad(call(*tensors)[0], tensors, cotangent))
    clean = [x[4:] if len(x) == 40 else x for x in tensors]
    assert_close(found, backend.get(backend.torch.autograd.grad(call(*clean)[0].sum(), tensors)))
    assert not found[0][:4].any()
