"""Planar poses."""

import api.test_accuracy_of_rotations as precise
import mpmath as mp
import numpy as np
import pytest
from api.test_accuracy_of_rotations import ANGLES, assert_accurate, exact
from backends import on
from helpers import assert_close, assert_same, both_dtypes

import smallmat as sm


def precise_wrap(x):
    return x - 2 * mp.pi * mp.nint(x / (2 * mp.pi))


def precise_exp(x):
    return np.append(precise.left_jacobian(x * [0, 0, 1])[:2, :2] @ x[:2], precise_wrap(x[2]))


def precise_log(a):
    return np.append(precise.inverse(precise.left_jacobian(a * [0, 0, 1]))[:2, :2] @ a[:2], a[2])


@on("cpu", "cuda")
@both_dtypes
@pytest.mark.parametrize(("ours", "reference"), [(sm.se2_exp, precise_exp), (sm.se2_log, precise_log)])
def test_values_and_derivatives(ours, reference, dtype, backend):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.standard_normal((len(ANGLES), 2)), ANGLES * rng.choice([-1, 1], len(ANGLES))])
    assert_accurate((ours, reference, x), dtype, backend)


@both_dtypes
def test_a_slight_turn(dtype):
    found = sm.se2_exp(np.array([1, 2, 1e-4], dtype))
    np.testing.assert_allclose(found, (0.9998999983, 2.0000499967, 1e-4), rtol=max(1e-10, 2 * np.finfo(dtype).eps))


@on("numpy", "interpreter", "cuda")
@both_dtypes
def test_wrapping(dtype, backend):
    info, pi = np.finfo(dtype), dtype(np.pi)
    inside = np.array([0, 1e-30, -3, pi, -pi], dtype)
    assert_same(backend.call(sm.wrap_angle, inside), inside)

    outside = np.append(np.random.default_rng(0).uniform(-3000, 3000, 50), np.arange(1, 600, 40) * 2 * np.pi)
    expected = np.array([precise_wrap(x) for x in exact(outside.astype(dtype))], float)
    np.testing.assert_allclose(backend.call(sm.wrap_angle, outside.astype(dtype)), expected, rtol=2 * info.eps)

    edges = np.append(np.arange(-99, 100, 2) * np.pi, [np.nextafter(pi, dtype(4)), 1e9, -1e20, info.max]).astype(dtype)
    assert (abs(backend.call(sm.wrap_angle, edges)) <= pi).all()
    assert np.isnan(backend.call(sm.wrap_angle, np.array([np.inf, -np.inf, np.nan], dtype))).all()


def test_wrapping_has_derivative_one_at_the_edges():
    x = np.arange(-9, 10) * np.pi
    assert (sm.jacobian(sm.wrap_angle, wrt="x")(x)[1] == 1).all()


def test_jacobians_are_gtsams():
    gtsam = pytest.importorskip("gtsam")
    a, b = [1, 2, 3.0], [-0.5, 0.7, -2.5]
    for ours, theirs in ((sm.se2_between, gtsam.Pose2.between), (sm.se2_compose, gtsam.Pose2.compose)):
        expected = np.zeros((3, 3), order="F"), np.zeros((3, 3), order="F")
        pose = theirs(gtsam.Pose2(*a), gtsam.Pose2(*b), *expected)
        value, jacobians = sm.jacobian(ours, wrt=("a", "b"))(a, b)
        assert_close((value, *jacobians), ([pose.x(), pose.y(), pose.theta()], *expected))


def test_every_particle_sees_the_whole_scan():
    particles, scan = np.array([[1, 0, 0], [0, 0, np.pi / 2]]), np.array([[1.0, 0], [0, 2]])
    assert_close(sm.se2_transform(particles[:, None], scan), [[[2, 0], [1, 2]], [[0, 1], [-2, 0]]])


def test_matrices_of_the_other_kind_name_the_right_function():
    with pytest.raises(ValueError, match="use pose_to_se2"):
        sm.matrix_to_se2(np.eye(4))
    with pytest.raises(ValueError, match="use matrix_to_se2"):
        sm.pose_to_se2(np.eye(3))


@pytest.mark.parametrize("f", [sm.se2_exp, sm.se2_log])
def test_second_derivatives_at_the_identity(f):
    torch = pytest.importorskip("torch")
    assert torch.autograd.gradgradcheck(f, torch.zeros(3, dtype=torch.float64, requires_grad=True))
