"""Similarities."""

import api.test_accuracy_of_rotations as precise
import mpmath as mp
import numpy as np
import oracles
import pytest
from api.test_accuracy_of_rotations import assert_accurate, exact, in_epsilons, length
from backends import on
from helpers import assert_close, both_dtypes

import smallmat as sm


def integral(w, log_scale):
    """Of exp(u (log_scale + hat(w))) over [0, 1], from its eigenvalues."""
    angle = length(w)
    along, across = (mp.expm1(z) / z if z else mp.mpf(1) for z in (log_scale, mp.mpc(log_scale, angle)))
    W = precise.hat(w / angle if angle else w)
    return np.eye(3) * along + W * across.imag + W @ W * (along - across.real)


def precise_exp(x):
    return precise.pose(precise.so3_exp(x[3:6]) * mp.exp(x[6]), integral(x[3:6], x[6]) @ x[:3])


def precise_log(S):
    scale = length(S[:3, :3]) / mp.sqrt(3)
    w = precise.so3_log(S[:3, :3] / scale)
    return np.concatenate([precise.inverse(integral(w, mp.log(scale))) @ S[:3, 3], w, [mp.log(scale)]])


def tangents(angles, log_scales):
    """Every pair of them, and pairs on both sides of the circle at which the series ends."""
    rng = np.random.default_rng(0)
    pairs = [(angle, log_scale) for angle in angles for log_scale in log_scales]
    pairs += [(r * np.sin(phase), r * np.cos(phase)) for r in (1 - 1e-6, 1 + 1e-6) for phase in (0.3, 1.5, 2.5)]
    angle, log_scale = np.array(pairs).T
    v, axes = rng.standard_normal((2, len(pairs), 3))
    return np.column_stack([v, oracles.normalize(axes) * angle[:, None], log_scale])


FEW = tangents([1e-12, 1e-3, 3.1], [0, -1e-9, 0.1256, -0.1257, 0.999999, -1.000001, 4])
MANY = tangents(precise.ANGLES, [0, 1e-12, -1e-6, 1e-3, 0.1256, -0.1257, 0.5, -0.999999, 1.000001, -4, 9])


@on("cpu", "cuda")
@both_dtypes
@pytest.mark.parametrize("x", [pytest.param(FEW, id="few"), pytest.param(MANY, id="many", marks=pytest.mark.slow)])
def test_values_and_derivatives(x, dtype, backend):
    assert_accurate((sm.sim3_exp, precise_exp, x), dtype, backend)
    assert_accurate(
        (sm.sim3_log, precise_log, np.array([precise_exp(row) for row in exact(x)], float)), dtype, backend, rigid=True
    )


@both_dtypes
def test_the_logarithm_keeps_its_digits_near_the_identity(dtype):
    S = oracles.sim3_exp(np.outer(np.logspace(-12, 0, 13), [1, 2, -1, 0.3, -0.2, 0.1, 1])).astype(dtype)
    for matrix, found in zip(S, sm.sim3_log(S)):
        assert in_epsilons(found, precise_log(exact(matrix)), dtype) <= 8


@both_dtypes
def test_a_slight_turn_with_a_real_change_of_scale(dtype):
    t = sm.sim3_exp(np.array([1, 2, 3, 0, 0, 1e-4, 0.5], dtype))[:3, 3]
    np.testing.assert_allclose(t, (1.2973020275, 2.5949553337, 3.8923276242), rtol=max(1e-10, 4 * np.finfo(dtype).eps))


@both_dtypes
def test_scales_whose_squares_are_out_of_range(dtype):
    extreme = 0.9 * np.log(np.finfo(dtype).max)
    x = np.array([[1, 2, 3, 0.3, -0.2, 0.1, sign * extreme] for sign in (-1, 1)], dtype)
    S = sm.sim3_exp(x)
    np.testing.assert_allclose(sm.sim3_log(S), x, rtol=50 * np.finfo(dtype).eps)
    assert_close(sm.sim3_compose(S, sm.sim3_invert(S))[:, :3, :3], [np.eye(3)] * 2, dtype, 8)


def test_jacobians_are_in_the_tangent_space():
    x = np.array([1, 2, 3, 0.3, -0.2, 0.1, 0.7])
    S, of_exp = sm.jacobian(sm.sim3_exp, wrt="x")(x)
    moved = [oracles.sim3_log(S @ oracles.sim3_exp(step * np.eye(7))) for step in (1e-5, -1e-5)]
    expected = (moved[0] - moved[1]).T / 2e-5
    np.testing.assert_allclose(sm.jacobian(sm.sim3_log, wrt="S")(S)[1], expected, atol=1e-8)
    np.testing.assert_allclose(of_exp @ expected, np.eye(7), atol=1e-8)


@pytest.mark.parametrize(("f", "at"), [(sm.sim3_exp, np.zeros(7)), (sm.sim3_log, np.eye(4))])
def test_second_derivatives_at_the_identity(f, at):
    torch = pytest.importorskip("torch")
    assert torch.autograd.gradgradcheck(f, torch.tensor(at, requires_grad=True), fast_mode=True)


@pytest.mark.parametrize("rows", [3, 4])
def test_a_fused_function_sees_the_last_row(rows):
    @sm.fuse
    def total(S: sm.Sim3) -> sm.Scalar:
        return S.sum()

    S = sm.sim3_exp([1, 2, 3, 0.3, -0.2, 0.1, 0.7])
    assert_close(total(S[:rows]), S.sum())
