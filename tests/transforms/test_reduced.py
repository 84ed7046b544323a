"""`reduced`, against reducing the table that the function itself returns."""

import pickle
import tracemalloc

import numpy as np
import pytest
from backends import on
from helpers import assert_close, assert_same
from scipy.special import logsumexp

import smallmat as sm

PEERS = {"min": np.min, "max": np.max, "logsumexp": logsumexp}


@sm.fuse
def distance2(a: sm.Vec3, b: sm.Vec3) -> sm.Scalar:
    return (a - b) @ (a - b)


def pairs(n, m, dtype=np.float64):
    rng = np.random.default_rng(0)
    return rng.normal(size=(2, n, 1, 3)).astype(dtype), rng.normal(size=(2, 1, m, 3)).astype(dtype)


@on("numpy", "cpu", "interpreter", "cuda")
@pytest.mark.parametrize(
    ("how", "axes", "dtype"),
    [
        ("min", -1, "f4"),
        ("min", 1, "f8"),
        ("max", None, "f4"),
        ("max", (0, 2), "f8"),
        ("logsumexp", -1, "f4"),
        ("logsumexp", None, "f8"),
    ],
)
@pytest.mark.slow
def test_values(how, axes, dtype, backend):
    a, b = pairs(21, 37, dtype)
    for _ in range(2):
        found = backend.call(sm.reduced(distance2, how, batch_axis=axes), a, b)
        assert found.dtype == dtype
        assert_close(found, PEERS[how](distance2(a, b), axes), dtype)


@on("numpy", "cpu", "interpreter", "cuda")
@pytest.mark.parametrize(("how", "axis"), [("min", -1), pytest.param("max", 1, marks=pytest.mark.slow)])
def test_the_first_of_equal_values_wins_and_nan_propagates(how, axis, backend):
    a, b = (x.round() for x in pairs(45, 70))
    a[0, 3], b[1, 0, 5] = np.nan, np.nan
    values, positions = backend.call(sm.reduced(distance2, how, batch_axis=axis, return_index=True), a, b)
    assert_same(values, PEERS[how](distance2(a, b), axis))
    assert_same(positions, getattr(np, "arg" + how)(distance2(a, b), axis))


def test_the_nearest_point_far_from_the_origin():
    points = np.array([[4096, 4096, 0], [4096.5, 4096, 0]], np.float32)
    value, index = sm.reduced(distance2, "min", batch_axis=0, return_index=True)(
        points, np.float32([4096.375, 4096, 0])
    )
    assert (index, np.sqrt(value)) == (1, 0.125)


@pytest.mark.parametrize("x", [[1000, 1000], [-np.inf, -np.inf], [-np.inf, 3], [np.inf, 0], [np.nan, 1]])
def test_logsumexp_does_not_overflow(x):
    @sm.fuse
    def same(x: sm.Scalar) -> sm.Scalar:
        return x

    np.testing.assert_allclose(sm.reduced(same, "logsumexp")(np.array(x, float)), logsumexp(x))


def test_no_table_is_stored_and_threads_change_no_bits():
    (a, b), before = pairs(1500, 1500, np.float32), sm.get_num_threads()
    f = sm.reduced(distance2, "logsumexp", batch_axis=1)
    expected = f(a, b)
    tracemalloc.start()
    try:
        sm.set_num_threads(1)
        assert_same(f(a, b), expected)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
        sm.set_num_threads(before)


@pytest.mark.parametrize(("how", "axes"), [("min", -1), ("max", (1, 2)), ("logsumexp", 1)])
@pytest.mark.slow
def test_first_and_second_derivatives(how, axes):
    torch = pytest.importorskip("torch")
    tensors, f = [torch.tensor(x, requires_grad=True) for x in pairs(3, 4)], sm.reduced(distance2, how, batch_axis=axes)
    assert torch.autograd.gradcheck(f, tensors, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, tensors, check_fwd_over_rev=True, fast_mode=True)


def chamfer(a, b):
    return sum(sm.reduced(distance2, "min", batch_axis=axis)(a, b).sum() for axis in (-1, -2))


def expected_gradients(a, b):
    """torch's `min` along an axis also gives the first of equal values the whole gradient."""
    torch = pytest.importorskip("torch")
    a, b = (torch.tensor(x, requires_grad=True) for x in (a, b))
    table = ((a - b) ** 2).sum(-1)
    return torch.autograd.grad(table.min(-1)[0].sum() + table.min(-2)[0].sum(), (a, b))


@on("cpu", "interpreter", "cuda")
def test_the_first_of_equal_values_gets_the_gradient(backend):
    arrays = [x.round() for x in pairs(20, 30)]
    tensors = [backend.put(x).requires_grad_() for x in arrays]
    for own, right in zip(backend.torch.autograd.grad(chamfer(*tensors), tensors), expected_gradients(*arrays)):
        assert_same(backend.get(own), right.numpy())


@pytest.mark.slow
def test_under_torch_func_and_compile():
    torch, arrays = pytest.importorskip("torch"), pairs(5, 6)
    tensors, expected = [torch.tensor(x, requires_grad=True) for x in arrays], expected_gradients(*arrays)
    torch.testing.assert_close(torch.func.vmap(torch.func.grad(chamfer, (0, 1)))(*tensors), expected)
    compiled = torch.compile(chamfer, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(compiled(*tensors), tensors), expected)


@pytest.mark.slow
def test_under_jax():
    jax, arrays = pytest.importorskip("jax"), pairs(5, 6, np.float32)
    gradient, inputs = jax.grad(chamfer, (0, 1)), list(map(jax.numpy.asarray, arrays))
    for f in (gradient, jax.jit(gradient), jax.jit(jax.vmap(gradient))):
        for own, right in zip(f(*inputs), expected_gradients(*arrays)):
            assert_close(np.asarray(own), right.numpy(), np.float32)
    assert_close(np.asarray(jax.jit(sm.reduced(distance2, "logsumexp"))(*inputs)), logsumexp(distance2(*arrays)), "f4")


@pytest.mark.slow
def test_across_dask_chunks():
    da, (a, b) = pytest.importorskip("dask.array"), (x.round() for x in pairs(9, 20))
    chunked, table = (da.from_array(a, (1, 4, 1, 3)), da.from_array(b, (1, 1, 7, 3))), distance2(a, b)
    values, positions = sm.reduced(distance2, "min", batch_axis=-1, return_index=True)(*chunked)
    assert_same(values.compute(), table.min(-1))
    assert_same(positions.compute(), table.argmin(-1))
    assert_close(sm.reduced(distance2, "logsumexp")(*chunked).compute(), logsumexp(table))


@sm.fuse
def rough(a: sm.Vec3, b: sm.Vec3) -> sm.Scalar:
    return np.sin(sm.so3_exp(b) @ a) @ (a * b + 0.3) + a @ b


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("f", [distance2, pytest.param(rough, marks=pytest.mark.slow)])
def test_between_two_large_clouds(f, axis):
    a, b = pairs(75, 131, np.float32)
    values, positions = sm.reduced(f, "max", batch_axis=axis, return_index=True)(a, b)
    assert_same(values, f(a, b).max(axis))
    assert_same(positions, f(a, b).argmax(axis))
    assert_close(sm.summed(f, batch_axis=axis)(a, b), f(a, b).sum(axis, np.float64), np.float32)


@pytest.mark.slow
@pytest.mark.parametrize("f", [distance2, rough])
def test_where_jax_has_no_kernels(f, monkeypatch):
    jax, (a, b) = pytest.importorskip("jax"), pairs(50, 60, np.float32)
    monkeypatch.setattr("smallmat._frontends.jax.ffi.is_known", bool)
    jax.clear_caches()
    values, positions = jax.jit(sm.reduced(f, "min", batch_axis=-1, return_index=True))(a, b)
    jax.clear_caches()
    assert_close(np.asarray(values), f(a, b).min(-1), np.float32)
    assert np.array_equal(positions, f(a, b).argmin(-1))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["min", "logsumexp"])
def test_the_parameters_of_a_torch_module_get_gradients(how):
    torch = pytest.importorskip("torch")

    class Metric(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.tensor([1.0, 2, 3]))

        def forward(self, a, b, power=2):
            return (self.scale * (a - b).abs() ** power).sum(-1)

    metric, (a, b) = Metric().double(), map(torch.tensor, pairs(5, 6))
    found = sm.reduced(sm.fuse(metric, shapes=(sm.Vec3, sm.Vec3)), how, batch_axis=-1)(a, b, power=3)
    expected = (torch.amin if how == "min" else torch.logsumexp)(metric(a, b, 3), -1)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), metric.scale) for y in (found, expected)))


def test_it_pickles():
    f = sm.reduced(distance2, "max", batch_axis=1, return_index=True)
    assert_same(pickle.loads(pickle.dumps(f))(*pairs(3, 4))[1], f(*pairs(3, 4))[1])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: sm.reduced(distance2, "sum"), ValueError, "use summed"),
        (lambda: sm.reduced(distance2, "min", return_index=True), ValueError, "one batch_axis"),
        (lambda: sm.reduced(distance2, "min", batch_axis=-1)(*pairs(3, 0)), ValueError, "empty"),
        (lambda: sm.reduced(distance2, "min", batch_axis=3)(*pairs(3, 4)), ValueError, "batch_axis"),
        (lambda: sm.reduced(sm.so3_exp, "min")(np.ones((4, 3))), TypeError, "scalar"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("chunks", [(0, 4), (1, 0, 3), (4, 0)])
def test_an_empty_chunk_adds_nothing(chunks):
    da = pytest.importorskip("dask.array")
    x = da.from_array(np.array([-1003.0, -1002, -1000, -1001]), (chunks,))
    shifted = sm.fuse(lambda a, b: a + b, shapes=[sm.Scalar] * 2)
    for how, by, wanted in (("max", 0, (-1000, 2)), ("min", 2000, (997, 0))):
        assert da.compute(*sm.reduced(shifted, how, batch_axis=0, return_index=True)(x, by)) == wanted
    assert sm.reduced(shifted, "logsumexp")(x, 0).compute() == pytest.approx(np.logaddexp.reduce(x.compute()))


def test_logsumexp_of_a_float32_call_that_computes_in_float64():
    torch = pytest.importorskip("torch")

    @sm.fuse
    def shifted(by: sm.Scalar, x: sm.Scalar):
        return by + x

    x = torch.tensor([0.0, 1, 2], requires_grad=True)
    found = sm.reduced(shifted, "logsumexp")(5e10 + 0.2, x)
    assert found.dtype == torch.float32 and found == np.float32(5e10)
    torch.testing.assert_close(torch.autograd.grad(found, x)[0], x.softmax(0))
