"""Fused functions and their Jacobians."""

import inspect
import math
import pickle
from pathlib import Path
from typing import Annotated

import numpy as np
import oracles
import pytest
from helpers import assert_close, assert_same

import smallmat as sm
from call_table import CALLS
from call_table.fused import residual
from smallmat import Mat3, Pose, Rot3, Scalar, Shape, Vec3


def kitchen_sink(
    T: Pose, v: Vec3, k: Annotated[np.ndarray, Shape(5)], *, gain: "Scalar" = 2.0
) -> tuple[Mat3, Scalar, bool]:
    R, mixed = (T @ T)[:3, :3].T, np.zeros_like(v)
    mixed[1:] = np.cross(v, k[:3])[:2] ** 2
    mixed += np.clip(v, -0.5, 0.5) - np.where(v > 0, v, k[::2]) + np.array([1, 2, 3]) / (1 + abs(v))
    corners = sm.transform_points(T, np.stack([v, mixed, [0, 0, 1]]))
    size = np.linalg.norm(corners, axis=1).max() + np.sum(k) * np.tan(0.1 * v[0]) + np.mean(v) + np.arccos(np.sin(v[2]))
    return gain * R + np.outer(mixed, v) @ corners, size + abs(k[0]) ** 1.5, (v[0] > 0) & ~(v > k[:3]).all()


def test_a_fused_function_computes_what_its_python_does():
    fused, (T, v), k = sm.fuse(kitchen_sink), CALLS["transform_points"].arguments(40), np.linspace(-1, 1, 5)
    expected = tuple(map(np.array, zip(*(kitchen_sink(*record, k) for record in zip(T, v)))))
    assert_close(fused(T[:, :3], v, k), expected)
    assert_close(fused(T, k=k, v=v, gain=1.0)[0][0], kitchen_sink(T[0], v[0], k, gain=1.0)[0])
    assert fused(T, v, k)[2].dtype == bool
    assert list(inspect.signature(fused).parameters) == ["T", "v", "k", "gain"]


def test_fused_functions_call_each_other_and_scans():
    origins, axes, q = CALLS["forward_kinematics"].arguments(5)

    @sm.fuse
    def reach(q: Shape(4), goal: Pose) -> Scalar:
        return np.linalg.norm(residual(np.eye(4), sm.forward_kinematics(origins[0], axes[0], q)[-1], goal))

    tips = sm.forward_kinematics(origins[0], axes[0], q)[:, -1]
    assert_close(reach(q, np.eye(4)), np.linalg.norm(oracles.residual(np.eye(4), tips, np.eye(4)), axis=1))


def test_each_argument_has_no_batch_axes_or_all():
    T = np.tile(np.eye(4), (3, 3, 1, 1))
    assert residual(np.eye(4), T[:, :1], T[:1]).shape == (3, 3, 6)
    with pytest.raises(ValueError, match=r"residual: a has shape \(3, 4, 4\).*a\[:, None\].*a\[None\]"):
        residual(np.eye(4), T[0], T)


def test_fusing_again_after_an_edit_gets_a_new_kernel():
    scale = np.array([1.0, 2, 3])

    def scaled(v: Vec3) -> Vec3:
        return scale * v

    before = sm.fuse(scaled)
    assert before(np.ones(3)).tolist() == [1, 2, 3]
    scale *= 2
    assert sm.fuse(scaled)(np.ones(3)).tolist() == [2, 4, 6]


def test_the_arm_not_taken_never_reaches_a_gradient():
    @sm.fuse
    def guarded(x: Scalar) -> Scalar:
        root = np.sqrt(x)
        return sm.where(x > 4, root, sm.where(x > 0, np.log(root), 3 * x))

    assert_close(sm.jacobian(guarded, wrt="x")([-1, 0, 1, 16])[1].ravel(), [3, 3, 0.5, 0.125])


def branches(x: Scalar) -> Scalar:
    y = 2 * x
    return y if y > 0 else x


def uses_math(x: Scalar) -> Scalar:
    return math.sin(x)


def uses_qr(m: Mat3) -> Mat3:
    return np.linalg.qr(m)[1]


def uses_spacing(v: Vec3) -> Vec3:
    return np.spacing(v)


def fills_floats(v: Vec3) -> Vec3:
    result = np.zeros(3)
    result[0] = v[0]
    return result


def wrong_shape(v: Vec3) -> Pose:
    return v


def no_parameter_annotation(v) -> Vec3:
    return v


def endless(x: Scalar) -> Scalar:
    while True:
        x = np.sin(x)


@pytest.mark.parametrize(
    ("f", "error", "offset", "message"),
    [
        (branches, TypeError, 2, "use smallmat.where"),
        (uses_math, TypeError, 1, "use NumPy's functions"),
        (uses_qr, TypeError, 1, "np.linalg.qr cannot be traced; use"),
        (uses_spacing, TypeError, 1, "np.spacing cannot be traced; use"),
        (fills_floats, TypeError, 2, "np.stack"),
        (wrong_shape, ValueError, 0, r"shape \(3,\), but its annotation takes \(4, 4\)"),
        (no_parameter_annotation, TypeError, 0, "`v` has no shape annotation; annotate"),
        (endless, ValueError, 2, "more than 2000 scalar operations"),
    ],
)
def test_mistakes_name_the_line_and_the_remedy(f, error, offset, message, monkeypatch):
    monkeypatch.setattr("smallmat._fuse.running._MOST_RECORDED", 2000)
    with pytest.raises(error, match=rf"test_fuse.py, line {f.__code__.co_firstlineno + offset}\): .*{message}"):
        sm.fuse(f)


def nearest_times(x: Mat3, s: Scalar = 2.0) -> tuple[Rot3, Vec3]:
    return sm.orthonormalize(x), s * x[0]


def test_pickling_by_name_and_by_value():
    assert pickle.loads(pickle.dumps(residual)) is residual
    fused, (x,) = sm.fuse(nearest_times), CALLS["orthonormalize"].arguments(3)
    assert_same(pickle.loads(pickle.dumps(fused))(x), fused(x))
    linearise = sm.jacobian(fused, wrt="x")
    assert_same(pickle.loads(pickle.dumps(linearise))(x)[1], linearise(x)[1])


def test_a_pickle_of_format_1_opens():
    fused, (x,) = (
        pickle.loads((Path(__file__).parents[1] / "released/fused_format_1.pickle").read_bytes()),
        CALLS["orthonormalize"].arguments(3),
    )
    assert_close(fused(x), (oracles.orthonormalize(x), 2 * x[:, 0]))
    assert sm.jacobian(fused, wrt="s")(x)[1][0].shape == (3, 3, 1)
