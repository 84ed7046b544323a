"""Inputs on which other geometry libraries have failed, and their relatives."""

import numpy as np
import oracles
import pytest
from helpers import assert_close, both_dtypes, every_call, several, some_differentiable_calls
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import smallmat as sm
from call_table import CALLS, makers

torch = pytest.importorskip("torch")


def gradient(f, at):
    x = torch.tensor(at, dtype=torch.float64, requires_grad=True)
    (kernel,), plain = torch.autograd.grad(f(x), x), torch.func.grad(f)(x.detach())
    torch.testing.assert_close(kernel, plain)
    return kernel.numpy()


def rz(angle, dtype=np.float64):
    return Rotation.from_euler("z", angle).as_matrix().astype(dtype)


def assert_up_to_sign(actual, expected):
    assert_allclose(actual * np.sign(actual @ expected), expected, atol=1e-6)


def test_gradient_at_the_identity():
    assert_allclose(gradient(lambda w: sm.so3_log(sm.so3_exp(w)).sum(), [0, 0, 0]), [1, 1, 1])


def test_no_guard_zeroes_a_gradient():
    assert_allclose(gradient(lambda w: sm.so3_exp(w)[1, 0], [0, 0, 0]), [0, 0, 1])


def test_second_derivative_at_the_identity():
    def trace(w):
        return sm.so3_exp(w).trace()

    for hessian in (
        torch.autograd.functional.hessian(trace, torch.zeros(3)),
        torch.func.hessian(trace)(torch.zeros(3)),
    ):
        assert_allclose(hessian, -2 * np.eye(3))


@pytest.mark.parametrize(
    ("f", "size"),
    [
        (sm.se3_exp, 6),
        (lambda x: sm.se3_log(sm.se3_exp(x)), 6),
        (lambda x: sm.so3_log(torch.eye(3) + x.view(3, 3)), 9),
        (lambda x: sm.orthonormalize(torch.eye(3) + x.view(3, 3)), 9),
        (lambda x: sm.matrix_to_quat(sm.so3_exp(x), order="xyzw"), 3),
        (lambda x: sm.slerp(x[:4] + 0.5, x[4:8] + 0.5, x[8] + 0.3), 9),
        (lambda x: sm.interpolate(np.eye(4), sm.se3_exp(x[:6]), x[6] + 0.3, method="screw"), 7),
        (lambda x: sm.deskew([1.0, 2, 3], x[6], x[:6], ref=0.0), 7),
    ],
)
def test_first_and_second_derivatives_at_singular_points(f, size):
    x = torch.zeros(size, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(f, x, fast_mode=True) and torch.autograd.gradgradcheck(f, x, fast_mode=True)
    weighted = lambda x: (f(x) * f(x).detach().cos()).sum()  # noqa: E731
    torch.testing.assert_close(
        torch.func.jacrev(torch.func.grad(weighted))(x), torch.autograd.functional.hessian(weighted, x)
    )


def test_norms_have_derivative_zero_at_zero():
    assert not gradient(lambda x: sum(sm.pose_error(np.eye(4), sm.se3_exp(x))), [0] * 6).any()
    assert not gradient(lambda x: sm.normalize(x).sum(), [0] * 3).any()


def test_half_turns():
    assert_up_to_sign(sm.so3_log([[-1, 0, 0], [0, 0, 1], [0, 1, 0]]), [0, 2.221441, 2.221441])
    assert_up_to_sign(
        sm.so3_log(np.array([[-6, -2, 3], [-2, -3, -6], [3, -6, 2]]) / 7), [0.839626, -1.679252, 2.518878]
    )
    turns = np.vstack(
        [Rotation.create_group("O").as_rotvec(), np.pi * oracles.normalize(makers.vec3(np.random.default_rng(0), 50))]
    )
    T = oracles.make_pose(oracles.so3_exp(turns), np.ones(3))
    assert_close(sm.se3_exp(sm.se3_log(T)), T)
    assert_close(sm.pose_from_quat(*sm.pose_to_quat(T, order="xyzw"), order="xyzw"), T)
    assert_close(sm.interpolate(np.eye(4), T, 1, method="screw"), T)
    assert_close(sm.pose_error(np.eye(4), T)[1], np.linalg.norm(turns, axis=1))


@pytest.mark.parametrize(("angle", "dtype"), [(1e-8, np.float64), (1e-4, np.float32)])
def test_small_angles_survive(angle, dtype):
    assert_allclose(sm.so3_log(rz(angle, dtype)), [0, 0, angle], rtol=1e-6)
    assert_allclose(
        sm.pose_error(np.eye(4, dtype=dtype), sm.make_pose(rz(angle, dtype), [0, 0, 0]))[1], angle, rtol=1e-6
    )


def test_small_angle_terms_of_exp():
    assert_allclose(sm.se3_exp(np.float32([100, 0, 0, 0, 0, 2e-4]))[:3, 3], [100, 0.01, 0], rtol=1e-6)


def test_gradient_of_exp():
    expected = [0.983450, -0.039489, 0.151568, 0.016550, 0.039489, -0.151568]
    assert_allclose(gradient(lambda x: sm.se3_exp(x)[0, 3], [0.2, 0.3, 0.1] * 2), expected, atol=1e-6)


def test_quaternion_order_is_never_guessed():
    assert_allclose(
        sm.quat_rotate([0, 0, 0.3826834, 0.9238795], [1, 0, 0], order="xyzw"), [0.707107, 0.707107, 0], atol=1e-6
    )
    for call in CALLS.values():
        if "order" in call.options:
            with pytest.raises(TypeError, match="order"):
                call._replace(options={})(*call.arguments(1))


def test_no_silent_narrowing():
    T = sm.make_pose(np.eye(3), [5000000.123, 0, 0])
    for origin in (np.zeros(3, np.float32), torch.zeros(3)):
        assert sm.transform_points(T, origin)[0].item() == 5000000.123


@every_call
@pytest.mark.parametrize("count", [2, 3, 4, 6])
def test_batches_as_long_as_a_record(call, count):
    arrays = call.arguments(count)
    assert_close(call(*arrays), oracles.expected(call, arrays))


def test_hamilton_products():
    i, j, k, one = np.eye(4)
    assert_allclose(sm.quat_multiply([i, i, i], [i, j, k], order="xyzw"), [-one, k, -j])


def test_slices_read_only_input_and_empty_batches():
    assert sm.transform_points(np.eye(4), np.arange(8.0).reshape(2, 4)[:, :3]).tolist() == [[0, 1, 2], [4, 5, 6]]
    assert sm.transform_points(np.eye(4), np.frombuffer(np.arange(3.0).tobytes())).tolist() == [0, 1, 2]
    assert sm.transform_points(np.zeros((0, 4, 4)), np.zeros((0, 5, 3))).shape == (0, 5, 3)
    assert sm.accumulate(np.zeros((0, 4, 4))).shape == (0, 4, 4)


@some_differentiable_calls
def test_an_empty_batch_gives_a_shared_argument_zero_gradient(call):
    first, *others = (torch.from_numpy(x).requires_grad_() for x in call.arguments(1))
    gradients = torch.autograd.grad(several(call(first[:0], *others))[0].sum(), [first, *others])
    assert not any(g.any() for g in gradients)


def test_slerp_between_equal_rotations():
    q = Rotation.from_euler("x", 0.3).as_quat()
    for other in (q, -q):
        assert_up_to_sign(sm.slerp(q, other, 0.5), [0.149438, 0, 0, 0.988771])


def test_drift_is_removed():
    drifted = sm.accumulate(np.broadcast_to(rz(0.01, np.float32), (100_000, 3, 3)))[-1]
    assert abs(np.linalg.det(drifted) - 1) > 1e-4
    assert_allclose(np.linalg.det(sm.orthonormalize(drifted)), 1, atol=1e-6)


@both_dtypes
def test_the_nearest_rotation_to_any_matrix(dtype):
    rng = np.random.default_rng(0)
    awkward = [
        np.zeros((3, 3)),
        -np.eye(3),
        np.diag([1, 1, -1]),
        np.diag([1, 0, 0]),
        np.ones((3, 3)),
        np.diag([2, 1, 0]),
    ]
    m = np.concatenate([rng.standard_normal((2000, 3, 3)), awkward, -makers.rotations(rng, 200)]).astype(dtype)
    for scale in (1, 1e-30, 1e30):
        R = sm.orthonormalize(m * dtype(scale))
        assert_close(R @ R.swapaxes(1, 2), np.broadcast_to(np.eye(3), R.shape), dtype, 16)
        assert (np.linalg.det(R) > 0).all()
        assert_close((R * m).sum((1, 2)), (oracles.orthonormalize(m.astype(float)) * m).sum((1, 2)), dtype, 16)


def test_a_rounded_rotation_is_accepted():
    assert_allclose(sm.so3_log([[0.866, -0.5, 0], [0.5, 0.866, 0], [0, 0, 1]]), [0, 0, 0.5236], atol=1e-4)


@pytest.mark.parametrize("pitch", [np.pi / 2, -np.pi / 2, np.pi / 2 - 1e-9])
def test_gimbal_lock(pitch):
    R = sm.rpy_to_matrix([0.3, pitch, -0.7])
    for matrix in (R, R.round(12)):
        assert_allclose(sm.rpy_to_matrix(sm.matrix_to_rpy(matrix)), matrix, atol=1e-11)


def test_autocast_never_rounds_a_pose():
    T = sm.make_pose(torch.eye(3), [1000.25, 0, 0])
    with torch.autocast("cpu", torch.bfloat16):
        for f in (sm.compose, torch.vmap(sm.compose)):
            assert f(torch.eye(4)[None], T[None].requires_grad_())[0, 0, 3] == 1000.25


def test_deskew_to_the_right_instant():
    assert_allclose(sm.deskew([10, 0, 0], 0, [1, 0, 0, 0, 0, 0.1], ref=0.5), [9.487711, -0.487294, 0], atol=1e-6)


START = 1_700_000_000_000_000_001


@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("s", "ref", "elapsed"),
    [
        (np.array([START, START + 3]), START + 1, [-1, 2]),
        (np.array([START, START + 3], np.uint64), np.uint64(START + 1), [-1, 2]),
        (np.array([0, 3], np.uint32), 0.5, [-0.5, 2.5]),
        ([START, START + 3], np.array([START, START + 1]), [0, 2]),
        (torch.tensor([START, START + 3]), START + 1, [-1, 2]),
        (np.array([START, START + 3]), torch.tensor(START + 1), [-1, 2]),
        (START, START + 2, [-2, -2]),
        ([1.7e9, 1.7e9 + 0.25], 1.7e9 + 0.5, [-0.5, -0.25]),
    ],
)
def test_time_stamps_keep_their_precision(s, ref, elapsed, dtype, kind):
    for _ in range(2):
        moved = np.asarray(sm.deskew(kind(np.zeros((2, 3), dtype)), s, [1, 0, 0, 0, 0, 0], ref=ref))
        assert moved.dtype == dtype and moved[:, 0].tolist() == elapsed


def test_degenerate_values_stay_quiet():
    assert np.isnan(sm.quat_to_matrix([0, 0, 0, 0], order="xyzw")).all()
    assert np.isnan(sm.slerp([0, 0, 0, 0], [0, 0, 0, 1], 0.5)).all()
    assert not np.isfinite(sm.inv([[1, 2], [2, 4]])).any()
    assert not sm.cross([0.1, 0.7, 0.3], [0.1, 0.7, 0.3]).any()
    origins = makers.poses(np.random.default_rng(0), 2)
    assert_close(sm.forward_kinematics(origins, np.zeros((2, 3)), [np.nan, 5]), sm.accumulate(origins))


@both_dtypes
def test_huge_and_tiny_vectors_normalise(dtype):
    info = np.finfo(dtype)
    for scale in (info.smallest_subnormal, info.tiny, np.sqrt(info.tiny), np.sqrt(info.max), info.max / 8):
        assert_close(sm.normalize(np.array([3, 4], dtype) * scale), [0.6, 0.8], dtype, 2)
        assert_close(
            sm.quat_rotate(np.array([0, 0, 1, 1], dtype) * scale, [1, 0, 0], order="xyzw"), [0, 1, 0], dtype, 4
        )
