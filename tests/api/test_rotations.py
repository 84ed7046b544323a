"""Euler angles, quaternions from rotation vectors, and rotations that are given by directions."""

import itertools

import api.test_accuracy_of_rotations as precise
import mpmath as mp
import numpy as np
import oracles
import pytest
from api.test_accuracy_of_rotations import ANGLES, assert_accurate, exact, length
from backends import on
from helpers import assert_close, assert_same, both_dtypes
from scipy.spatial.transform import Rotation

import smallmat as sm
from call_table import makers

SEQUENCES = [
    "".join(axes) for letters in ("xyz", "XYZ") for axes in itertools.product(letters, repeat=3)
    if axes[0] != axes[1] != axes[2]
]  # fmt: skip


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize("seq", SEQUENCES)
def test_every_sequence_is_scipys(seq):
    angles = np.random.default_rng(0).uniform(-180, 180, (8, 3))
    angles[:2, 1] = (0, 180) if seq[0] == seq[2] else (-90, 90)
    expected = Rotation.from_euler(seq, angles, degrees=True)
    assert_close(sm.euler_to_matrix(angles, seq=seq, degrees=True), expected.as_matrix())
    assert_close(sm.matrix_to_euler(expected.as_matrix(), seq=seq, degrees=True), expected.as_euler(seq, degrees=True))


@both_dtypes
@pytest.mark.parametrize(("angles", "expected"), [((50, -90, 20), (70, -90, 0)), ((50, 90, 20), (30, 90, 0))])
def test_in_gimbal_lock_the_third_angle_is_zero(angles, expected, dtype):
    R = sm.euler_to_matrix(np.array(angles, dtype), seq="ZYX", degrees=True)
    assert_close(sm.matrix_to_euler(R, seq="ZYX", degrees=True), list(expected), dtype, 8)


@both_dtypes
@pytest.mark.parametrize(("seq", "lock"), [("ZYX", np.pi / 2), ("zxz", 0), ("zxz", np.pi)])
def test_near_gimbal_lock_the_angles_rebuild_the_rotation(seq, lock, dtype):
    angles = np.random.default_rng(0).uniform(-3, 3, (33, 3))
    angles[:, 1] = lock - np.logspace(-17, -1, 33)
    R = oracles.euler_to_matrix(angles, seq)
    assert_close(oracles.euler_to_matrix(sm.matrix_to_euler(R.astype(dtype), seq=seq), seq), R, dtype, 20)


@pytest.mark.parametrize("seq", ["xxy", "xYz", "xy", "rpy", None])
def test_a_bad_sequence_is_named(seq):
    with pytest.raises(ValueError, match=f"seq is {seq!r}"):
        sm.euler_to_matrix([0.0, 0, 0], seq=seq)


@pytest.mark.parametrize(
    ("f", "options"),
    [
        (sm.so3_log, {}),
        (sm.matrix_to_quat, {"order": "xyzw"}),
        (sm.matrix_to_rpy, {}),
        (sm.matrix_to_euler, {"seq": "ZYX"}),
        (sm.matrix_to_rot6d, {"layout": "interleaved"}),
        (sm.rotation_angle, {}),
    ],
)
def test_a_pose_stands_for_its_rotation(f, options):
    T = makers.poses(np.random.default_rng(0), 3)
    for pose in (T, T[:, :3]):
        assert_same(f(pose, **options), f(T[:, :3, :3], **options))


def test_the_angle_between_two():
    a, b = makers.poses(np.random.default_rng(0), 6).reshape(2, 3, 4, 4)
    assert_close(sm.rotation_angle(a, b[:, :3, :3]), oracles.rotation_angle(a, b))


def test_opencv_columns():
    rvec, tvec = np.random.default_rng(0).standard_normal((2, 3, 3))  # three vectors each, which is not a column
    expected = oracles.make_pose(oracles.so3_exp(rvec), tvec)
    assert_close(sm.make_pose(sm.so3_exp(rvec), tvec), expected)
    assert_close(sm.make_pose(sm.so3_exp(rvec[..., None]), tvec[..., None]), expected)
    assert_close(sm.make_pose(sm.so3_exp(rvec[0, :, None]), tvec[0, :, None]), expected[0])


@pytest.mark.parametrize(
    ("f", "more", "names"),
    [
        (sm.invert_pose, (), "transpose.*se2_invert"),
        (sm.between, (np.eye(3),), "compose.*se2_between"),
        (sm.interpolate, (np.eye(3), 0.5), "slerp.*se2_to_pose"),
        (sm.pose_error, (np.eye(3),), "rotation_angle.*se2_between"),
        (sm.transform_points, (np.ones(3),), "transform_vectors.*se2_transform"),
    ],
)
def test_a_3x3_in_place_of_a_pose_names_the_right_functions(f, more, names):
    with pytest.raises(ValueError, match=names):
        f(np.eye(3), *more)


def test_quaternions_are_continuous_past_a_half_turn():
    rotvecs = np.outer([0, 1e-9, 3, np.pi, 3.3, 6.2], [0.6, 0, -0.8])
    q = sm.rotvec_to_quat(rotvecs, order="wxyz")
    assert_close(q[:, 0], np.cos(np.linalg.norm(rotvecs, axis=1) / 2))
    assert_close(sm.quat_to_rotvec(q, order="wxyz", shortest=False), rotvecs)
    assert_close(sm.quat_to_rotvec(q[4:], order="wxyz"), Rotation.from_rotvec(rotvecs[4:]).as_rotvec())
    assert np.linalg.norm(sm.quat_to_rotvec([-1.0, 0, 0, 0], order="wxyz", shortest=False)) == 2 * np.pi
    for shortest in (True, False):
        assert np.isnan(sm.quat_to_rotvec(np.zeros(4), order="wxyz", shortest=shortest)).all()


def assert_proper(R, dtype):
    assert_close(R @ R.swapaxes(-1, -2), np.broadcast_to(np.eye(3), R.shape), dtype, 12)
    assert (np.linalg.det(R) > 0).all()


def nearly_opposite(dtype):
    """Pairs of vectors of many lengths, from well apart to exactly opposite."""
    rng = np.random.default_rng(0)
    u = np.vstack([rng.standard_normal((60, 3)), np.eye(3), -np.eye(3)])
    v = np.append(np.logspace(-20, 0, 50), np.zeros(16))[:, None] * rng.standard_normal(u.shape) - u
    return ((x * 10 ** rng.uniform(-25, 25, (len(x), 1))).astype(dtype) for x in (u, v))


@both_dtypes
def test_the_shortest_arc_between_opposite_directions(dtype):
    u, v = nearly_opposite(dtype)
    R = sm.shortest_arc(u, v)
    assert_proper(R, dtype)
    assert_close(oracles.matvec(R, oracles.normalize(u.astype(float))), oracles.normalize(v.astype(float)), dtype, 8)

    almost, exactly = sm.shortest_arc(np.array([1, 0, 0], dtype), [[-1, 1e-9, 0], [-1, 0, 0]])
    np.testing.assert_allclose(almost, [[-1, -1e-9, 0], [1e-9, -1, 0], [0, 0, 1]], rtol=8 * np.finfo(dtype).eps)
    assert exactly[0, 0] == exactly.trace() == -1
    assert np.isnan(sm.shortest_arc(np.zeros(3, dtype), [1, 0, 0])).all()


@both_dtypes
def test_looking_along_up(dtype):
    target, up = nearly_opposite(dtype)
    up[0] = 0
    R = sm.look_at([0, 0, 0], target, up)[:, :3, :3]
    assert_proper(R, dtype)
    assert_close(R[..., 2], oracles.normalize(target.astype(float)), dtype, 4)

    T = sm.look_at(np.array([0, 0, 5], dtype), [0, 0, 0], [0, 0, 1])
    assert_proper(T[:3, :3], dtype)
    assert T[:, 2:].T.tolist() == [[0, 0, -1, 0], [0, 0, 5, 1]]


def precise_arc(u, v):
    normal = precise.hat(u) @ v
    return precise.so3_exp(normal * (mp.atan2(length(normal), u @ v) / length(normal)) if any(normal) else normal)


def precise_look_at(eye, target, up):
    z, minus_y, x = precise.gram_schmidt(np.append(target - eye, up))
    return precise.pose(np.column_stack([x, -minus_y, z]), eye)


def precise_zxz(R):
    R = precise.nearest(R)
    return np.array([mp.atan2(R[0, 2], -R[1, 2]), mp.acos(R[2, 2]), mp.atan2(R[2, 0], R[2, 1])])


def precise_rotvec(q):
    return q[:3] * (2 * mp.atan2(length(q[:3]), q[3]) / length(q[:3]))


def accuracy_cases():
    rng = np.random.default_rng(0)
    axes, u, eye = rng.standard_normal((3, len(ANGLES), 3))
    w = oracles.normalize(np.cross(axes, u)) * ANGLES[:, None]
    q, R = np.array([precise.quaternion(x) for x in exact(w)], float), oracles.so3_exp(w)
    apart = ANGLES < 2.8  # nearer to opposite, the inputs cancel
    unlocked = oracles.euler_to_matrix(w * [1, 0.3, 1] + [0, 1.5, 0], "ZXZ")
    return {
        "rotvec_to_quat": (lambda w: sm.rotvec_to_quat(w, order="xyzw"), precise.quaternion, w),
        "quat_to_rotvec": (lambda q: sm.quat_to_rotvec(q, order="xyzw"), precise_rotvec, 3 * q),
        "the long way": (lambda q: sm.quat_to_rotvec(q, order="xyzw", shortest=False), precise_rotvec, -q),
        "rotation_angle": (sm.rotation_angle, lambda R: length(precise.so3_log(R)), R),
        "matrix_to_euler": (lambda R: sm.matrix_to_euler(R, seq="ZXZ"), precise_zxz, unlocked),
        "shortest_arc": (sm.shortest_arc, precise_arc, u[apart], 3 * oracles.matvec(R, u)[apart]),
        "look_at": (sm.look_at, precise_look_at, eye[:9], (eye + u)[:9], (np.cross(axes, u) + 0.3 * u)[:9]),
    }


CASES = accuracy_cases()


@on("cpu", "cuda")
@both_dtypes
@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(name, dtype, backend):
    assert_accurate(CASES[name], dtype, backend, rigid=name in ("rotation_angle", "matrix_to_euler"))


@pytest.mark.parametrize(
    ("f", "at"),
    [
        (lambda w: sm.rotvec_to_quat(w, order="xyzw"), [0, 0, 0]),
        (lambda q: sm.quat_to_rotvec(q, order="xyzw", shortest=False), [0, 0, 0, 1]),
        (lambda x: sm.matrix_to_euler(sm.euler_to_matrix(x, seq="ZYX"), seq="ZYX"), [0, 0, 0]),
        (lambda v: sm.shortest_arc([0, 0, 1], v), [0, 0, 1]),
    ],
)
def test_second_derivatives_at_the_identity(f, at):
    torch = pytest.importorskip("torch")
    assert torch.autograd.gradgradcheck(f, torch.tensor(at, dtype=torch.float64, requires_grad=True))
