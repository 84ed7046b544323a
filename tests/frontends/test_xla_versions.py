"""Which versions of XLA's foreign function interface run our kernels."""

import functools
import warnings

import numpy as np
import pytest

import smallmat as sm

jax = pytest.importorskip("jax")
X = np.arange(12, dtype=np.float32).reshape(4, 3)


def runs_a_kernel(f, expected):
    jitted = jax.jit(lambda x: f(x, x[::-1]))
    np.testing.assert_array_equal(jitted(X), expected)
    return "custom_call @smallmat" in jitted.lower(X).as_text()


def test_the_installed_jax_runs_our_kernels():
    assert runs_a_kernel(sm.cross, np.cross(X, X[::-1]))
    assert runs_a_kernel(sm.summed(sm.dot), np.sum(X * X[::-1]))


@pytest.mark.parametrize("version", [(0, 99), (1, 3), ()])
def test_an_unknown_version_warns_once(version, monkeypatch):
    from smallmat._frontends.jax import ffi

    monkeypatch.setattr(ffi, "_version", lambda: version)
    monkeypatch.setattr(ffi, "is_known", functools.cache(ffi.is_known.__wrapped__))
    jax.clear_caches()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert not runs_a_kernel(sm.cross, np.cross(X, X[::-1]))
        assert not runs_a_kernel(sm.dot, np.sum(X * X[::-1], 1))
    jax.clear_caches()
    assert len(caught) == 1 and "does not know the foreign function interface" in str(caught[0].message)
