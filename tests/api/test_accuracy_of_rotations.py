"""The rounding errors of rotations, poses and elementary functions, against mpmath."""

import re

import mpmath as mp
import numpy as np
import oracles
import pytest
from accuracy import ANGLES, STEP, assert_accurate, errors, exact, hat, in_epsilons, length, some_then_all
from backends import on
from helpers import both_dtypes

import smallmat as sm
from call_table import makers


def left_jacobian(w):
    angle, W = length(w), hat(w)
    return np.eye(3) + (
        W * ((1 - mp.cos(angle)) / angle**2) + W @ W * ((angle - mp.sin(angle)) / angle**3) if angle else 0
    )


def so3_exp(w):
    return np.eye(3) + hat(w) @ left_jacobian(w)


def pose(R, t):
    return np.vstack([np.column_stack([R, t]), [0, 0, 0, 1]])


def se3_exp(x):
    return pose(so3_exp(x[3:]), left_jacobian(x[3:]) @ x[:3])


def inverse(m):
    return np.array((mp.matrix(m.tolist()) ** -1).tolist())


def nearest(R):
    for _ in range(6):  # Newton's iteration for the polar factor
        R = R @ (3 * np.eye(3) - R.T @ R) / 2
    return R


def so3_log(R):
    R = nearest(R)
    axis = np.array([R[2, 1] - R[1, 2], R[0, 2] - R[2, 0], R[1, 0] - R[0, 1]])
    return axis * (mp.atan2(length(axis), R.trace() - 1) / length(axis)) if any(axis) else axis


def se3_log(T):
    w = so3_log(T[:3, :3])
    return np.append(inverse(left_jacobian(w)) @ T[:3, 3], w)


def quaternion(w):
    return np.append(w * (mp.sin(length(w) / 2) / length(w)), mp.cos(length(w) / 2))


def quat_to_matrix(q):
    return so3_exp(q[:3] * (2 * mp.atan2(length(q[:3]), q[3]) / length(q[:3])))


def slerp(a, b, s):
    a, b = a / length(a), b / length(b)
    angle = max(2 * mp.asin(length(a - b) / 2), STEP**2)
    return (a * mp.sin((1 - s) * angle) + b * mp.sin(s * angle)) / mp.sin(angle)


def rpy_to_matrix(rpy):
    return np.linalg.multi_dot([so3_exp(exact(np.eye(3)[k]) * rpy[k]) for k in (2, 1, 0)])


def matrix_to_rpy(R):
    R = nearest(R)
    return np.array([mp.atan2(R[2, 1], R[2, 2]), -mp.asin(R[2, 0]), mp.atan2(R[1, 0], R[0, 0])])


def gram_schmidt(x):
    a = x[:3] / length(x[:3])
    b = x[3:] - a * (a @ x[3:])
    return np.array([a, b / length(b), hat(a) @ b / length(b)])


def interpolate(a, b, s):
    a, b = (pose(nearest(T[:3, :3]), T[:3, 3]) for T in (a, b))
    return a @ se3_exp(se3_log(inverse(a) @ b) * s)


def inputs():
    rng, count = np.random.default_rng(0), len(ANGLES)
    w = oracles.normalize(rng.standard_normal((count, 3))) * ANGLES[:, None]
    v, s, start = rng.standard_normal((count, 3)), rng.random(count), makers.poses(rng, count)
    R, q = oracles.so3_exp(w), np.array([quaternion(x) for x in exact(w)], float)
    T, q0, tame = oracles.make_pose(R, v), oracles.normalize(rng.standard_normal((count, 4))), ANGLES < 3.11
    return {
        "so3_exp": (sm.so3_exp, so3_exp, w),
        "se3_exp": (sm.se3_exp, se3_exp, np.hstack([v, w])),
        "so3_log": (sm.so3_log, so3_log, R),
        "se3_log": (sm.se3_log, se3_log, T),
        "matrix_to_quat": (lambda R: sm.matrix_to_quat(R, order="xyzw"), lambda R: quaternion(so3_log(R)), R),
        "quat_to_matrix": (lambda q: sm.quat_to_matrix(q, order="xyzw"), quat_to_matrix, 3 * q),
        "slerp": (sm.slerp, slerp, q0[tame], oracles.quat_multiply(q0, q, "xyzw")[tame], s[tame]),
        "interpolate": (
            lambda *x: sm.interpolate(*x, method="screw"),
            interpolate,
            start[tame],
            (start @ T)[tame],
            s[tame],
        ),
        "rpy_to_matrix": (sm.rpy_to_matrix, rpy_to_matrix, w),
        "matrix_to_rpy": (sm.matrix_to_rpy, matrix_to_rpy, oracles.rpy_to_matrix(w * [1, 0.3, 1])),
        "rot6d_to_matrix": (
            lambda x: sm.rot6d_to_matrix(x, layout="rows"),
            gram_schmidt,
            R[:, :2].reshape(-1, 6) + 0.1,
        ),
        "orthonormalize": (sm.orthonormalize, lambda x: nearest(nearest(x.reshape(3, 3))), R + 0.01 * v[:, None]),
        "pose_error-angle": (
            lambda T: sm.pose_error(np.eye(4, dtype=int), T)[1],
            lambda T: length(so3_log(T[:3, :3])),
            T,
        ),
        "normalize": (sm.normalize, lambda w: w / length(w), w),
        "inv": (sm.inv, inverse, makers.invertible(4)(rng, 8) + 0.5),
    }


CASES = inputs()
RIGID = {"so3_log", "se3_log", "matrix_to_quat", "interpolate", "matrix_to_rpy", "pose_error-angle"}


@on("cpu", "cuda")
@both_dtypes
@some_then_all
@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(name, step, dtype, backend):
    assert_accurate(CASES[name], dtype, backend, rigid=name in RIGID, step=step)


def elementary_functions():
    @sm.fuse
    def f(x: sm.Scalar, y: sm.Scalar) -> sm.Shape(5):
        return np.stack([np.sin(x), np.cos(x), np.exp(x), np.log(x), np.arctan2(y, x)])

    return f


@on("numpy", "interpreter", "cuda")
@both_dtypes
def test_elementary_functions_over_their_whole_range(dtype, backend):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    wide = np.exp(rng.uniform(np.log(info.smallest_subnormal), np.log(info.max), 400))
    x = np.concatenate(
        [
            wide,
            rng.uniform(0, 9, 400),
            rng.uniform(0, 750, 200),
            np.arange(1, 4000, 13) * np.pi / 2,
            1 + wide[:50] % 1e-3,
        ]
    )
    x = (x * rng.choice([-1, 1], len(x))).astype(dtype)
    special = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, info.max], dtype)
    x, y = np.append(x, np.repeat(special, 8)), np.append(rng.permutation(x), np.tile(special, 8))
    with np.errstate(all="ignore"):
        X, Y = x.astype(np.longdouble), y.astype(np.longdouble)
        expected = np.stack([np.sin(X), np.cos(X), np.exp(X), np.log(X), np.arctan2(Y, X)], axis=1).astype(dtype)
    found = backend.call(elementary_functions(), x, y)
    np.testing.assert_allclose(found, expected, rtol=3 * info.eps, atol=2 * info.smallest_subnormal)


@both_dtypes
@pytest.mark.parametrize("size", [2, 3, 4])
def test_inverses_lose_only_the_condition_number(size, dtype):
    rng, condition = np.random.default_rng(0), np.finfo(dtype).eps ** -0.6
    U, V = (np.linalg.qr(rng.standard_normal((20, size, size)))[0] for _ in range(2))
    matrices = (U * np.append(1, np.full(size - 1, 1 / condition)) @ V).astype(dtype)
    for m, found, solved in zip(matrices, sm.inv(matrices), sm.solve(matrices, [1] * size)):
        assert in_epsilons(found, inverse(exact(m)), dtype) <= 8 * condition
        assert in_epsilons(solved, inverse(exact(m)).sum(1), dtype) <= 8 * condition


def test_the_page_measures_or_excuses_every_public_function():
    from measure_accuracy import PAGE, cases_by_function

    measured, excused = PAGE.read_text(encoding="utf-8").split("## What is not in the table")
    assert re.findall(r"^\| `([\w.]+)`", measured, re.M) == list(cases_by_function())
    assert {name for name in sm.__all__ if name.islower()} <= {*cases_by_function(), *re.findall(r"`(\w+)`", excused)}


@on("cpu")
@both_dtypes
def test_a_known_error_is_measured(dtype, backend):
    from measure_accuracy import row

    eps, x = float(np.finfo(dtype).eps), np.array([1.0, 4.0])
    case = (lambda x: x * (1 + 20 * eps) + (x - x.detach()) * (300 * eps), lambda x: x, x)
    np.testing.assert_allclose(list(errors(case, dtype, backend)), [[20, 320]] * 2)
    cells, is_within = row("f", [(case, {})], backend)
    assert not is_within and "past its bound" in cells[0]
