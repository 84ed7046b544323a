"""A step of an inertial filter, and the error of a trajectory."""

import functools

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.transform import Rotation

import smallmat as sm
from call_table import makers
from smallmat import Rot3, Shape, Vec3

from ._contest import Contest, Rival

_DT, _GRAVITY, _FIX_NOISE = 0.01, np.array([0, 0, -9.81]), 0.04 * np.eye(3)


def _model(states):
    """The part of the transition that never changes, the process noise, and the error's rows that are not the attitude.

    The error state is position, velocity, attitude, and the biases of the accelerometer and the gyroscope. With 18
    states, gravity is estimated too.
    """
    steady = np.eye(18)
    steady[:3, 3:6], steady[6:9, 12:15], steady[3:6, 15:] = _DT * np.eye(3), -_DT * np.eye(3), _DT * np.eye(3)
    noise = np.diag(np.repeat([0, 1e-4, 1e-6, 1e-8, 1e-10, 0], 3)[:states])
    return steady[:states, :states].copy(), noise, np.delete(np.arange(states // 3), 2)


def _filter_step(x, R, P, accel, gyro, fix):
    (p, v, accel_bias, gyro_bias, *gravity), (steady, noise, linear) = x, _model(len(P))
    force, turn = accel - accel_bias, sm.so3_exp((gyro - gyro_bias) * _DT)
    a = R @ force + (gravity[0] if gravity else _GRAVITY)
    x = np.stack([p + v * _DT + a * (_DT**2 / 2), v + a * _DT, *x[2:]])
    F = steady.astype(object)
    F[3:6, 6:9], F[3:6, 9:12], F[6:9, 6:9] = R @ sm.hat(force * -_DT), R * -_DT, turn.T
    P = sm.transform_covariance(F, P) + noise

    gain = sm.solve_matrix(P[:3, :3] + _FIX_NOISE, P[:3], assume="spd").T
    error = (gain @ (fix - x[0])).reshape(-1, 3)
    return x + error[linear], R @ turn @ sm.so3_exp(error[2]), P - gain @ P[:3]


def _numpy_filter(names):
    """With scalars for the rotations, `dot` for the products, and LAPACK called directly: NumPy's least overhead."""
    from math import cos, hypot, sin

    F, noise, linear = _model(names["states"])

    def exp(w):
        x, y, z = w.tolist()
        angle = hypot(x, y, z) or 1e-300
        s, w = sin(angle / 2) / angle, cos(angle / 2)
        x, y, z = s * x, s * y, s * z
        return np.array(
            [
                [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
                [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
                [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
            ]
        )

    def step(x, R, P, accel, gyro, fix):
        force, turn = accel - x[2], exp((gyro - x[3]) * _DT)
        change, x = (R.dot(force) + (x[4] if len(x) > 4 else _GRAVITY)) * _DT, x.copy()
        x[0] += (x[1] + change / 2) * _DT
        x[1] += change
        (i, j, k), scaled = force.tolist(), R * -_DT
        F[3:6, 6:9], F[3:6, 9:12], F[6:9, 6:9] = scaled.dot([[0, -k, j], [k, 0, -i], [-j, i, 0]]), scaled, turn.T
        P = F.dot(P).dot(F.T) + noise

        gain = lapack.dposv(P[:3, :3] + _FIX_NOISE, P[:3])[1].T
        error = gain.dot(fix - x[0]).reshape(-1, 3)
        return x + error.take(linear, 0), R.dot(turn).dot(exp(error[2])), P - gain.dot(P[:3])

    return {"by_numpy": step}


def _numba_filter(names):
    """As plain loops, which skip the zeros of the transition."""
    import numba

    steady, noise, _ = _model(names["states"])

    @numba.njit(fastmath=True)
    def product(a, b):
        c = np.zeros((a.shape[0], b.shape[1]))
        for i in range(a.shape[0]):
            for k in range(a.shape[1]):
                if a[i, k] != 0:
                    for j in range(b.shape[1]):
                        c[i, j] += a[i, k] * b[k, j]
        return c

    @numba.njit
    def hat(v):
        return np.array(((0.0, -v[2], v[1]), (v[2], 0.0, -v[0]), (-v[1], v[0], 0.0)), np.float64)

    @numba.njit
    def exp(w):
        angle, W = np.sqrt(w[0] ** 2 + w[1] ** 2 + w[2] ** 2) + 1e-300, hat(w)
        return np.eye(3) + np.sin(angle) / angle * W + 2 * (np.sin(angle / 2) / angle) ** 2 * product(W, W)

    @numba.njit
    def step(x, R, P, accel, gyro, fix):
        force, turn = accel - x[2], exp((gyro - x[3]) * _DT)
        gravity = x[4] if len(x) > 4 else _GRAVITY
        change, x, F = (product(R, force.reshape(3, 1))[:, 0] + gravity) * _DT, x.copy(), steady.copy()
        for i in range(3):
            x[0, i] += (x[1, i] + change[i] / 2) * _DT
            x[1, i] += change[i]
        turned = product(R, hat(force))
        for i in range(3):
            for j in range(3):
                F[3 + i, 6 + j], F[3 + i, 9 + j], F[6 + i, 6 + j] = -_DT * turned[i, j], -_DT * R[i, j], turn[j, i]
        P = product(F, product(F, P).T.copy()) + noise
        gain = product(np.linalg.inv(P[:3, :3] + _FIX_NOISE), P[:3]).T.copy()
        error = product(gain, (fix - x[0]).reshape(3, 1)).reshape(-1, 3)
        for i in range(len(x)):
            for j in range(3):
                x[i, j] += error[i + (i > 1), j]
        return x, product(product(R, turn), exp(error[2])), P - product(gain, P[:3])

    return {"by_numba": step}


def _filter(states):
    rng = np.random.default_rng(0)
    root, x = rng.standard_normal((states, states)) / 10, rng.standard_normal((states // 3 - 1, 3))
    given = x, makers.rotations(rng, 1)[0], root @ root.T, *rng.standard_normal((3, 3))
    step = sm.fuse(_filter_step, shapes=[Shape(*x.shape), Rot3, Shape(states, states), Vec3, Vec3, Vec3])
    return {"given": given, "states": states, "step": step}


def _rms(x):
    return np.sqrt(np.vdot(x, x) / len(x))


def _trajectory_error(truth, estimate):
    """The absolute error after a rigid alignment, and the relative errors of successive poses."""
    src, dst = estimate[:, :3, 3], truth[:, :3, 3]
    misses = sm.transform_points(sm.align_points(src, dst), src) - dst
    distances, angles = sm.pose_error(sm.between(truth[:-1], truth[1:]), sm.between(estimate[:-1], estimate[1:]))
    return _rms(misses), _rms(distances), _rms(angles)


def _numpy_trajectory_error(truth, estimate):
    src, dst = (T[:, :3, 3].T.copy() for T in (estimate, truth))
    src, dst = src - src.mean(1, keepdims=True), dst - dst.mean(1, keepdims=True)
    U, _, Vh = np.linalg.svd(dst @ src.T)
    U[:, 2] *= np.linalg.det(U @ Vh)

    def steps(T):
        back = np.ascontiguousarray(T[:-1, :3, :3].swapaxes(1, 2))
        return back @ T[1:, :3, :3], np.einsum("nij,nj->ni", back, T[1:, :3, 3] - T[:-1, :3, 3])

    (true_turns, true_moves), (turns, moves) = steps(truth), steps(estimate)
    gaps = turns - true_turns
    angles = 2 * np.arcsin(np.sqrt(np.einsum("nij,nij->n", gaps, gaps) / 8))
    return _rms((U @ Vh @ src - dst).T), _rms(moves - true_moves), _rms(angles)


def _scipy_trajectory_error(truth, estimate):
    src, dst = (T[:, :3, 3] - T[:, :3, 3].mean(0) for T in (estimate, truth))

    def steps(T):
        R = Rotation.from_matrix(T[:, :3, :3], assume_valid=True)
        back = R[:-1].inv()
        return back * R[1:], back.apply(np.diff(T[:, :3, 3], axis=0))

    (true_turns, true_moves), (turns, moves) = steps(truth), steps(estimate)
    misses = Rotation.align_vectors(dst, src)[0].apply(src) - dst
    return _rms(misses), _rms(moves - true_moves), _rms((true_turns.inv() * turns).magnitude())


def _trajectories():
    rng = np.random.default_rng(0)
    steps = makers.small_poses(rng, 10_000)
    return {
        "truth": sm.accumulate(steps),
        "estimate": makers.poses(rng, 1) @ sm.accumulate(steps @ makers.poses(rng, len(steps), 0.005)),
        "errors": _trajectory_error,
        "by_numpy": _numpy_trajectory_error,
        "by_scipy": _scipy_trajectory_error,
    }


def _navigation():
    rivals = [
        Rival("Numba loops", "by_numba(*given)", 1, _numba_filter, is_slow=True),
        Rival("NumPy", "by_numpy(*given)", 1, _numpy_filter),
    ]
    yield Contest("error-state filter, one step", functools.partial(_filter, 15), "step(*given)", rivals)
    rivals = [rival._replace(is_slow=True) for rival in rivals]
    yield Contest("error-state filter, 18 states", functools.partial(_filter, 18), "step(*given)", rivals)
    rivals = [Rival("NumPy", "by_numpy(truth, estimate)"), Rival("SciPy", "by_scipy(truth, estimate)")]
    yield Contest("trajectory error, 10,000 poses", _trajectories, "errors(truth, estimate)", rivals, 10_000)


GROUPS = [_navigation]
