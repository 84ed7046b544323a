"""Fused NumPy code gives what it gives eagerly, or is refused with its line."""

import os
import pickle
import random
import threading

import numpy as np
import pytest
from helpers import assert_close, assert_same
from numpy import array, nan_to_num

import smallmat as sm
from smallmat import Int, Mat3, Scalar, Shape, Vec3
from smallmat._dispatch import checking

T0 = 1_700_000_000_000_000_000


def halved(v):
    i = v.astype(int)
    i[:] = i / 2
    return i


def voxel(p):
    i = np.floor(p * 512).astype(np.int64)
    return (i[0] * 512 + i[1]) * 512 + i[2]


def on_the_diagonal(v):
    m = np.outer(v, v)
    np.einsum("ii->i", m)[:] += 1
    return m


class Cleaner:
    def clean(self, v):
        return nan_to_num(array([v[0] * np.nan, v[1]]))


def closure_over(clean):
    return lambda v: clean(array([v[0] * np.nan, v[1]]))


CODE = {
    "halved": halved,
    "powers": lambda v: (2.0**v).astype(int),
    "voxel": voxel,
    "hash": lambda v: (v * 1000).astype(np.int32) * 73856093,
    "widened again": lambda v: (v * 1000).astype(np.int32).astype(np.int64) * 73856093,
    "int32 summed": lambda v: (v * 7e8).astype(np.int32).sum() // 2**20,
    "int32 kept": lambda v: np.maximum(v.astype(np.int32) % 3, 1),
    "conditions counted": lambda v: (v > 1) - 1,
    "bits": lambda v: (np.argmax(v) & 1) + (~(v > 1).astype(int) << 2),
    "widened": lambda v: (v.astype(np.float64) * 1e-9 + 1) - 1,
    "dtype": lambda v: v * np.finfo(v.dtype).eps.item(),
    "power of zero": lambda v: v**0,
    "type of an element": lambda v: v * (2 if isinstance(v[0], float) else 3),
    "exact type": lambda v: v * (2 if type(v) is np.ndarray else 3) + (type(v[:2] + 1).__name__ == "ndarray"),
    "exact type of an element": lambda v: v * (2 if type(v[0]) is np.float32 else 3) + (type(v[0] > 0) is np.bool_),
    "exact type of an object": lambda v, own=Cleaner(): v * (type(own) is Cleaner and isinstance(float, type)),  # noqa: B008
    "einsum's view": on_the_diagonal,
    "method": Cleaner().clean,
    "closure": closure_over(nan_to_num),
}


@pytest.mark.parametrize("name", CODE)
def test_values_and_dtypes(name):
    fused = sm.fuse(CODE[name], shapes=[Vec3])
    for dtype in (np.float32, np.float64):
        points = np.array([[1, 2, 3], [0.7, 0.9, 0.3]], dtype)
        expected = np.array([CODE[name](v) for v in points])
        assert fused(points).dtype == expected.dtype
        np.testing.assert_allclose(fused(points), expected, rtol=1e-6 * (expected.dtype.kind == "f"))


def test_time_stamps_lose_no_digits():
    @sm.fuse
    def aged(t: Int, t0: Int, p: Vec3) -> tuple[Vec3, bool, Int]:
        return (t - T0) * 1e-9 * p, t > t0, t + 1

    t = T0 + np.array([30 * 10**9, 1, 0])
    for _ in range(2):
        moved, is_later, following = aged(t, T0, np.ones(3, np.float32))
        assert_close(moved[:, 0], np.float32([30, 1e-9, 0]), np.float32)
        assert_same((is_later, following), (t > T0, t + 1))
    with pytest.raises(TypeError, match="aged: t "):
        aged(t * 1.0, T0, np.ones(3))


def caught(v):
    try:
        return v / max(v[0], 1)
    except Exception:
        return v


RNG, TABLE = np.random.default_rng(0), np.zeros((4096, 3))


@pytest.mark.parametrize(
    ("f", "offset", "message"),
    [
        (lambda v: v + np.random.normal(size=3), 0, "draws random numbers"),
        (lambda v: v + random.random(), 0, "draws random numbers"),
        (lambda v: v + RNG.random(), 0, "draws random numbers"),
        (lambda v: v + np.random.default_rng().random(), 0, "draws random numbers"),
        (lambda v: {0: 1.0, 2: 3.0}.get(np.argmax(v), 0.0), 0, "cannot be a key"),
        (lambda v: np.argmax(v) in {0, 2}, 0, "cannot be a key"),
        (lambda v: v * (v.__class__ is np.ndarray), 0, r"write type\(v\)"),
        (caught, 2, "caught this error"),
        (lambda v: TABLE[v[0].astype(int)], 0, r"smallmat.take\(table, indices\)"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(f, offset, message):
    with pytest.raises((TypeError, IndexError), match=rf"line {f.__code__.co_firstlineno + offset}\): .*{message}"):
        sm.fuse(f, shapes=[Vec3])


def test_a_python_number_is_refused_where_its_type_is_asked_for():
    fused = sm.fuse(lambda x: x * (2 if type(x) is float else 3), shapes=[Scalar])
    assert fused(np.ones(1)) == 3
    with pytest.raises(TypeError, match="x is a Python number"):
        fused(1.0)


def test_the_advice_for_jax_code_is_right():
    jnp = pytest.importorskip("jax.numpy")
    with pytest.raises(TypeError, match=r"write np\.sin for jnp\.sin"):
        sm.fuse(lambda x: jnp.sin(x), shapes=[Scalar])


def test_the_advice_for_indices_of_each_cloud_is_right():
    clouds, ids = np.zeros((2, 5, 3)), np.zeros((2, 4), int)
    with pytest.raises(ValueError, match="batch_dims"):
        sm.fuse(lambda a, b: a - b, shapes=[Vec3, Vec3])(clouds[:, :4], sm.take(clouds, ids, axis=1))


@pytest.mark.slow
def test_a_minimal_solver_works_inside():
    rng = np.random.default_rng(0)
    a = rng.standard_normal((3, 5, 3))
    b = sm.transform_points(sm.se3_exp(rng.random(6)), a)
    first = sm.fuse(lambda a, b: sm.essential_5pt(a, b)[0], shapes=[Shape(5, 3)] * 2)(a, b)
    np.testing.assert_allclose(np.einsum("nki,nij,nkj->nk", b, first, a), 0, atol=1e-9)
    np.testing.assert_allclose(first, sm.essential_5pt(a, b)[:, 0], atol=1e-9)


def test_no_other_thread_can_tell_that_a_trace_is_under_way():
    cloudpickle, before, seen = pytest.importorskip("cloudpickle"), dict(vars(np)), []

    def look():
        seen.append(
            (
                all(vars(np)[k] is x for k, x in before.items()),
                type(np),
                pickle.loads(cloudpickle.dumps(lambda x: np.sum(x)))([1, 2]),
            )
        )

    thread = threading.Thread(target=look)

    def f(v):
        thread.start(), thread.join()
        raise KeyboardInterrupt(np.sum([v[0], v[1]]))

    with pytest.raises(KeyboardInterrupt):
        sm.fuse(f, shapes=[Vec3])
    look()
    assert seen == [(True, type(pickle), 3)] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_nor_can_a_process_that_another_thread_forks_meanwhile():
    before, statuses = dict(vars(np)), []

    def fork():
        if not (child := os.fork()):
            try:
                is_plain = all(vars(np)[k] is x for k, x in before.items()) and np.array([1.0, 2]).dtype == float
                os._exit(0 if is_plain and sm.fuse(lambda v: v[0], shapes=[Vec3]).__name__ == "<lambda>" else 1)
            finally:
                os._exit(2)
        statuses.append(os.waitpid(child, 0)[1])

    thread = threading.Thread(target=fork)

    def f(v):
        thread.start(), thread.join()
        raise KeyboardInterrupt(np.sum([v[0], v[1]]))

    with pytest.raises(KeyboardInterrupt):
        sm.fuse(f, shapes=[Vec3])
    assert statuses == [0]


def test_a_check_that_cannot_compare_says_so(monkeypatch):
    def inverse(m: Mat3):
        return np.linalg.inv(m)

    monkeypatch.setattr(checking, "ENABLED", True)
    with pytest.warns(RuntimeWarning, match="could not be compared, since the Python raises LinAlgError"):
        sm.fuse(inverse)(np.zeros((3, 3)))


@pytest.mark.parametrize(
    "key",
    [
        lambda i: ([0, 2], i),
        lambda i: (i, slice(None), i[::-1]),
        lambda i: (1, slice(None), i),
        lambda i: (Ellipsis, i, -1),
        lambda i: (np.arange(3)[:, None], i),
    ],
)
def test_traced_indices_beside_others(key):
    def f(x: sm.Shape(3, 4, 5), i: sm.Shape(2, dtype=int)):
        y = x.copy()
        y[key(i)] = 2 * x[key(i)] + 1
        return x[key(i)], y

    x, i = np.random.default_rng(0).random((3, 4, 5)), np.array([2, -3])
    for found, expected in zip(sm.fuse(f)(x, i), f(x, i), strict=True):
        np.testing.assert_allclose(found, expected, strict=True)
