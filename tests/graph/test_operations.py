"""Every kind of operation, on every back end, against NumPy."""

import functools
import itertools

import numpy as np
import pytest
from backends import on
from helpers import assert_same, both_dtypes

import smallmat as sm
from smallmat._dispatch.public import kernel
from smallmat._graph.nodes import build
from smallmat._graph.opcodes import KEEP_WHOLE, Opcode, Stage


def exact(a, b):
    """Each of these is rounded once, if at all."""
    logic = (a < b) & ~(a == b), (a <= b) | (b != b)
    signs = -a, abs(a), np.copysign(a, b), np.where(logic[0], a, b), np.where(logic[1], a, b)
    return np.stack([a + b, a - b, a * b, a / b, np.fmod(a, b), a % b, np.sqrt(a), np.floor(a), *signs], -1)


def elementary(a, b):
    return np.stack([np.sin(a), np.cos(a), np.arctan2(a, b), np.exp(a), np.log(a)], -1)


def whole(a, b):
    """NumPy's own functions fold the operations on arrays."""
    is_traced, opcodes = (
        not isinstance(a, np.ndarray | np.generic),
        sorted(KEEP_WHOLE - {"floor", "stop", "lt", "le", "eq"}),
    )
    return np.stack([(functools.partial(build, x) if is_traced else x.fold)(*(a, b)[: x.arity]) for x in opcodes], -1)


def fused(f, dtype=float):
    record = sm.Shape(dtype=dtype)

    def formula(a: record, b: record):
        return f(a, b)

    return kernel()(formula)


FLOATS = [0.0, -0.0, 1.0, 0.1, -2.5, 3.0, 2 * np.pi, 1e-7, 80.25, 1e9, -1e20, np.inf, -np.inf, np.nan]
INTEGERS = [0, 1, -1, 3, -7, 63, 64, 2**40 + 1, 2**63 - 1, -(2**63)]


def pairs(values, dtype):
    return np.array(list(itertools.product(values, values)), dtype).T.copy()


def check_floats(run, dtype):
    a, b = pairs(FLOATS, dtype)
    with np.errstate(all="ignore"):
        found, expected = run(fused(exact), a, b), exact(a, b)
        assert_same(found, expected)
        assert_same(*(np.signbit(x[expected == 0]) for x in (found, expected)))
        a = np.where(abs(a) < 1e4, a, a * 0 + 2)  # Huge angles have tests of their own.
        found = run(fused(elementary), a, b)
        np.testing.assert_allclose(found, elementary(a, b), rtol=4 * np.finfo(dtype).eps)


def check_integers(run):
    a, b = pairs(INTEGERS, np.int64)
    with np.errstate(all="ignore"):
        assert_same(run(fused(whole, int), a, b), whole(a, b))


@on("numpy", "cpu", "interpreter", "cuda")
@both_dtypes
def test_operations_on_floats(dtype, backend):
    check_floats(backend.call, dtype)


@on("numpy", "cpu", "interpreter", "cuda")
def test_operations_on_integers(backend):
    check_integers(backend.call)


@on("cpu")
def test_operations_in_plain_torch(backend, monkeypatch):
    monkeypatch.setattr("smallmat._frontends.torch.state.has_kernels", lambda tensor: False)
    check_floats(backend.call, np.float32), check_floats(backend.call, np.float64), check_integers(backend.call)


@pytest.mark.slow
def test_operations_in_plain_jax(monkeypatch):
    jax = pytest.importorskip("jax")
    monkeypatch.setattr("smallmat._frontends.jax.ffi.is_known", lambda: False)

    def run(f, *arrays):
        return np.asarray(jax.jit(f)(*arrays))

    with jax.enable_x64(True):
        check_floats(run, np.float32), check_floats(run, np.float64), check_integers(run)


def test_these_are_all_the_operations():
    """Lowering makes powers of two and exponents of the elementary functions. Loops and matrices have other tests."""
    traced = (exact, float), (elementary, float), (whole, int)
    calls = [fused(f, dtype)._checked_call([np.ones(2, dtype)] * 2, {}) for f, dtype in traced]
    seen = {x.opcode for call in calls for x in call.computation.routine.graph.everywhere()}
    untested = {opcode for opcode in Opcode if opcode.stage is Stage.ALWAYS} - seen
    assert untested <= {"pow2", "exponent", "loop", "matrix", "item", "flag", "cast"}
