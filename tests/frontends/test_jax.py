"""JAX arrays and transforms, through XLA's custom call and as jax.numpy."""

import functools
from unittest import mock

import numpy as np
import oracles
import pytest
from helpers import DIFFERENTIABLE, assert_close, assert_same, run_python, sampled_calls, several

import smallmat as sm
from call_table import CALLS

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture(params=["kernels", "jax.numpy"])
def lowering(request):
    from smallmat._frontends.jax import ffi

    jax.clear_caches()
    with jax.enable_x64(True), mock.patch.object(ffi, "is_known", ffi.is_known if request.param == "kernels" else bool):
        yield request.param


@pytest.mark.parametrize("name", ["compose", "pose_error", "project-radtan"])
def test_arrays_come_back_as_arrays(name):
    first, *others = arrays = CALLS[name].arguments(5, np.float32)
    result = CALLS[name](jnp.asarray(first), *others)
    assert all(isinstance(x, jax.Array) and not x.committed for x in several(result))
    assert_close(result, oracles.expected(CALLS[name], arrays), np.float32)


def test_dtypes_and_errors():
    x = jnp.ones(3)
    for f in (sm.dot, jax.jit(sm.dot)):
        assert f(x.astype("bfloat16"), x.astype(int)).dtype == "bfloat16"
    assert jax.jit(sm.wrap_angle)(7).dtype == jax.jit(lambda v: sm.cross(v, [1, 2, 3]))(x).dtype == np.float32
    with pytest.raises(TypeError, match="immutable"):
        sm.normalize(x, out=x)
    with pytest.raises(TypeError, match="float64, which jax would narrow"):
        sm.dot(x, np.ones(3))
    with pytest.raises(ValueError, match="has shape"):
        jax.jit(sm.cross)(x, x[:2])


def test_an_array_beside_a_tensor_is_a_constant():
    torch = pytest.importorskip("torch")
    v = torch.ones(3, requires_grad=True)
    assert torch.autograd.grad(sm.dot(v, jnp.arange(3.0)), v)[0].tolist() == [0, 1, 2]


def check_derivatives(f, arrays, order):
    """Forward and reverse mode, in every nesting to that order, against finite differences."""
    from jax.test_util import check_grads

    def floats(*args):
        return [x for x in several(f(*args)) if jnp.issubdtype(x.dtype, jnp.floating)]

    check_grads(jax.jit(floats), tuple(map(jnp.asarray, arrays)), order, eps=1e-6, atol=1e-4, rtol=1e-4)


@sampled_calls(
    "transform_points", "se3_log", "pixel_rays-fisheye", "depth_to_points", "accumulate", among=DIFFERENTIABLE
)
def test_jit_vmap_and_derivatives(call, lowering):
    arrays, f = call.arguments(3), functools.partial(call)
    assert ("custom_call @smallmat" in jax.jit(f).lower(*arrays).as_text()) == (lowering == "kernels")
    for transform in (jax.jit, lambda g: jax.jit(jax.vmap(g))):
        assert_close(transform(f)(*arrays), oracles.expected(call, arrays))
    if call.function is not sm.where and (lowering == "kernels" or call.name == "transform_points"):
        check_derivatives(call, [arrays[0], *(x[0] for x in arrays[1:])], 1)


def test_gathers_sums_and_second_derivatives(lowering):
    T, points = CALLS["transform_points"].arguments(4)
    ids, groups = jnp.array([3, 0, 0, 4, 1]), np.array([1, 0, 1, -1, 1])

    def f(T, points):
        return sm.summed(sm.transform_points, groups=groups, num_groups=2)(T, sm.take(points, ids, missing=4))

    moved = oracles.transform_points(T[0], points)
    assert_close(jax.jit(f)(T[0], points), np.stack([moved[0], moved[[3, 0, 1]].sum(0)]))
    check_derivatives(f, [T[0], points], 2)
    check_derivatives(
        functools.partial(sm.accumulate, parents=[-1, 0, 0, 1]), [T[:, :3, :3]], 2 if lowering == "kernels" else 1
    )
    count = jax.jit(lambda T, i: sm.summed(sm.is_pose)(sm.take(T, i)))(T, ids)  # 4 is out of range, and so missing
    assert (count, count.dtype) == (4, np.int64)
    assert jax.jit(sm.summed(sm.norm))(points[:0]) == 0


def test_per_sample_gradients_and_hessians_at_the_identity():
    def loss(x, point):
        return (sm.transform_points(sm.se3_exp(x), point) ** 2).sum() / 2

    points = np.arange(12, dtype=np.float32).reshape(4, 3)
    found = jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(jnp.zeros(6), points)
    assert_close(found, np.hstack([points, 0 * points]), np.float32)
    expected = np.block([[np.eye(3), -sm.hat(points[1]) / 2], [sm.hat(points[1]) / 2, np.zeros((3, 3))]])
    assert_close(jax.hessian(loss)(jnp.zeros(6), points[1]), expected, np.float32)


def test_a_long_batch_and_a_loop(threads):
    threads(2)
    (x,) = CALLS["se3_exp"].arguments(300_000, np.float32)
    assert_same(np.asarray(jax.jit(sm.se3_exp)(x)), sm.se3_exp(x))
    steps = sm.se3_exp(x[:50])
    final, _ = jax.lax.scan(lambda T, step: (sm.compose(T, step), None), jnp.eye(4), steps)
    assert_close(final, sm.accumulate(steps)[-1], np.float32)


def test_an_index_out_of_range_counts_as_missing():
    points, ids = jnp.array([[3.0, 4, 0], [0, 0, 2]]), jnp.array([1, 9, -3])
    lengths = jax.jit(lambda p, i: sm.norm(sm.take(p, i)))
    np.testing.assert_array_equal(lengths(points, ids), [2, np.nan, np.nan])
    assert jax.grad(lambda p: jnp.nansum(lengths(p, ids)))(points).tolist() == [[0, 0, 0], [0, 0, 1]]
    by_group = jax.jit(lambda g: sm.summed(sm.norm, groups=g, num_groups=2)(points))
    assert by_group(jnp.array([1, -1])).tolist() == [0, 5] and jnp.isnan(by_group(jnp.array([1, 7]))).all()


def test_time_stamps_are_not_rounded_in_silence():
    T = sm.make_pose(jnp.eye(3), jnp.array([[0.0, 0, 0], [8, 0, 0]]))
    for halfway in (
        lambda T, start: sm.interpolate_trajectory([start, start + 1], T, start + 0.5)[0, 3],
        lambda T, start: sm.deskew(T[0, :3, 3], start + 0.5, [8, 0, 0, 0, 0, 0], ref=start)[0],
    ):
        jitted = jax.jit(halfway, static_argnums=1)
        assert halfway(T, 1.7e9) == 4 and jitted(T, 0.1) == pytest.approx(4)
        with pytest.raises(ValueError, match="subtract an origin"):
            jitted(T, 1.7e9)


def test_sharded_and_committed_arrays_and_the_compilation_cache(tmp_path):
    code = """
        import sys, numpy as np, smallmat as sm
        sm.norm([3, 4])
        assert "jax" not in sys.modules
        import jax
        x = np.arange(24, dtype=np.float32).reshape(8, 3)
        halves = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), jax.P("rows"))
        by_shard = jax.shard_map(sm.norm, mesh=halves.mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
        for f in (sm.norm, jax.jit(sm.norm), by_shard):
            np.testing.assert_array_equal(f(jax.device_put(x, halves)), sm.norm(x))
        plain = lambda T, p: p @ T[:3, :3].T + T[:3, 3]
        gradients = lambda f, p: jax.jit(jax.grad(lambda T, p: (f(T, p) ** 2).sum(), (0, 1)))(jax.numpy.eye(4), p)
        specs = {"in_specs": (jax.P(), jax.P("rows")), "out_specs": jax.P("rows")}
        moved = jax.shard_map(sm.transform_points, mesh=halves.mesh, **specs)
        found, wanted = gradients(moved, x), gradients(plain, x)
        with jax.set_mesh(jax.make_mesh((2,), ("rows",))):
            found += gradients(sm.transform_points, jax.device_put(x, jax.P("rows")))
        for a, b in zip(found, 2 * wanted, strict=True):
            np.testing.assert_array_equal(a, b)
        assert sm.norm(jax.device_put(x, jax.devices()[1])).device == jax.devices()[1]
    """
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    for _ in range(2):
        run_python(code, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu", **cache)
