"""Mistakes that could give a plausible wrong array. Each gives an error, NaN or the right answer, on every path."""

import functools

import numpy as np
import pytest
from backends import on
from helpers import assert_close
from paths import on_paths
from scipy.spatial import transform
from scipy.spatial.transform import Rotation

import smallmat as sm
from call_table import CALLS

POSE = sm.se3_exp([1.0, 2, 3, 0.3, -0.2, 0.5])
K = np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]])
POINTS = np.random.default_rng(0).uniform(1, 2, (100, 3))
TURN = Rotation.from_rotvec([0.7, -1.1, 0.4])


def single(*arrays):
    return [np.asarray(x, np.float32) for x in arrays]


def degrees_off(R):
    return np.degrees((Rotation.from_matrix(R[:3, :3].astype(float)) * TURN.inv()).magnitude())


# JAX passes on the error of a compiled program as a RuntimeError of its own.
def refuses(match):
    return pytest.raises((ValueError, RuntimeError), match=match)


@on_paths()
def test_a_transposed_pose_or_camera_is_refused_after_a_right_one_was_accepted(run):
    assert_close(run(sm.transform_points, POSE, POINTS), POINTS @ POSE[:3, :3].T + POSE[:3, 3])
    with refuses("transposed"):
        run(sm.transform_points, POSE.T.copy(), POINTS)
    assert np.isfinite(run(sm.project, POINTS, K)).all()
    with refuses("transposed"):
        run(sm.project, POINTS, K.T.copy())


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
@pytest.mark.parametrize("count", [1, 5, 100, 100_000])
def test_the_first_and_the_last_pose_of_a_batch_are_checked_before_anything_is_written(count, dtype):
    poses, out = np.tile(np.eye(4, dtype=dtype), (count, 1, 1)), np.zeros((count, 4, 4))
    for end in (0, -1):
        sm.compose(poses, poses, out=out)
        wrong, out[:] = poses.copy(), 7
        wrong[end, 3, 1] = 1
        for pair in ((wrong, poses), (poses, wrong), (poses, wrong[::-1])):
            with pytest.raises(ValueError, match="last row"):
                sm.compose(*pair, out=out)
        assert (out == 7).all()


def test_the_error_names_the_likely_cause():
    projection = np.array([[1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, -0.2], [0, 0, -1, 0]])
    general = np.random.default_rng(0).uniform(1, 2, (4, 4))
    for matrix, cause in ((POSE.T, "looks transposed"), (projection, "a projection"), (general, "general matrix")):
        for form in (matrix, matrix.tolist()):
            with pytest.raises(ValueError, match=cause):
                sm.compose(form, POSE)
    assert_close(sm.compose(general[:3], POSE)[:3], general[:3] @ POSE)


def test_noise_and_nan_in_the_last_row_pass():
    for value in (0.0019, np.nan):
        noisy = POSE.copy()
        noisy[3, :3] = value
        assert_close(sm.invert_pose(noisy), np.linalg.inv(POSE))


def takes_a_pose(x):
    return x.shape[-2:] == (4, 4) and (x[..., 3, :] == (0, 0, 0, 1)).all()


def test_every_function_of_a_pose_refuses_its_transpose():
    reads_the_whole_matrix = ("is_pose", "matmul", "transform_homogeneous", "decompose_projection")
    checked = 0
    for call in CALLS.values():
        arrays = call.arguments(3)
        for k in (
            k for k, x in enumerate(arrays) if takes_a_pose(x) and not call.name.startswith(reads_the_whole_matrix)
        ):
            with pytest.raises(ValueError, match="last row"):
                call(*arrays[:k], arrays[k].swapaxes(-1, -2), *arrays[k + 1 :])
            checked += 1
    assert checked > 30


def test_a_pose_is_checked_through_take_fuse_sums_and_njit():
    import numba

    @sm.fuse
    def moved(T: sm.Pose, point: sm.Vec3) -> sm.Vec3:
        return T[:3, :3] @ point + T[:3, 3]

    @numba.njit
    def compiled(T, point):
        return sm.transform_points(T, point)

    calls = (
        lambda T: sm.transform_points(sm.take(T[None], [0] * 100), POINTS),
        lambda T: moved(T, POINTS),
        lambda T: sm.scan(sm.compose, state="a")(T, POSE[None]),
        lambda T: sm.jacobian(moved, wrt="point")(T, POINTS),
        lambda T: sm.summed(moved)(T, POINTS),
        lambda T: sm.normal_equations(moved, wrt="T")(T, POINTS),
        lambda T: compiled(T, POINTS[0]),
        lambda T: compiled(T, POINTS),
    )
    for call in calls:
        call(POSE)
        with pytest.raises(ValueError, match="last row"):
            call(POSE.T.copy())


@on_paths("native", "python", "torch", "jit")
def test_solve_refuses_what_numpy_would_read_as_matrices(run):
    m, rows = K + np.eye(3), POINTS[:4]
    assert_close(run(sm.solve, m, rows), np.linalg.solve(m, rows.T).T)
    with pytest.raises(ValueError, match=r"solve_matrix\(m, v\).*solve\(m\[..., None, :, :\], v\)"):
        run(sm.solve, m, rows[:3])
    assert_close(run(sm.solve, m[None], rows[:3]), np.linalg.solve(m, rows[:3].T).T)


def test_a_depth_with_a_channel_axis_is_refused_whatever_came_before():
    pixels, depth = POINTS[:, :2], POINTS[:, 2:]
    assert sm.unproject(pixels, depth[:, 0], K).shape == (100, 3)
    assert sm.unproject(pixels[None], depth, K).shape == (100, 100, 3)
    with pytest.raises(ValueError, match=r"depth\[..., 0\]"):
        sm.unproject(pixels, depth, K)
    assert sm.depth_to_points(np.ones((6, 8, 2)), K).shape == (6, 8, 2, 3)
    for shape in ((6, 8, 1), (2, 6, 8, 1)):
        for call in (lambda d: sm.depth_to_points(d, K), lambda d: sm.reproject_depth(d, K, POSE)):
            with pytest.raises(ValueError, match=r"depth\[..., 0\]"):
                call(np.ones(shape))


def road():
    x = np.linspace(0, 1000, 101)
    src = Rotation.from_rotvec([0.3, 0.9, -0.5]).apply(np.stack([x, 0.3 * np.sin(x / 50), 0 * x], 1))
    src, dst = single(src, TURN.apply(src))
    best = Rotation.align_vectors(*(x - x.mean(0, dtype=float) for x in (dst, src)))[0]
    return src, dst, best


def check_road(run):
    src, dst, best = road()
    T = run(sm.align_points, src, dst)
    assert T.dtype == np.float32
    assert np.degrees((Rotation.from_matrix(T[:3, :3].astype(float)) * best.inv()).magnitude()) < 0.001


@on_paths()
def test_float32_fits_keep_the_thin_direction(run):
    check_road(run)
    src = Rotation.from_rotvec([0.3, 0.9, -0.5]).as_matrix()[:2]
    R = run(lambda a, b, w: sm.fit_rotation(a, b, weights=w), *single(src, TURN.apply(src), [1e6, 1]))
    assert degrees_off(R) < 0.001


@on("interpreter", "cuda")
def test_float32_fits_keep_the_thin_direction_in_triton(backend):
    check_road(backend.call)


def test_a_fit_has_its_gradients_under_jax_with_32_bits():
    jax = pytest.importorskip("jax")
    src, dst = POINTS[:8], TURN.apply(POINTS[:8]) + 0.1 * POINTS[8:16]

    def loss(src, dst):
        return (sm.align_points(src, dst, scale=True) * np.arange(16, dtype=np.float32).reshape(4, 4)).sum()

    with jax.enable_x64(True):
        expected = np.asarray(jax.grad(loss)(src, dst))
    src, dst = map(jax.numpy.asarray, single(src, dst))
    mapped = jax.jit(jax.vmap(jax.grad(loss), 1))(src[:, None], dst[:, None])[0]
    for found in (jax.grad(loss)(src, dst), jax.jit(jax.jacfwd(loss))(src, dst), mapped):
        assert found.dtype == np.float32
        assert_close(found, expected, np.float32)


@on_paths("native", "python", "torch", "compile", "jax", "jit")
def test_map_coordinates_keep_their_digits_beside_float32(run):
    def shift(by):
        return sm.make_pose(np.eye(3), [0, -by, 0]).astype(np.float32)

    run(lambda T: sm.transform_points(T, [0, 5.2, 0]), shift(5))
    found = run(lambda T: sm.transform_points(T, [0, 5000000.2, 0]), shift(5e6))
    assert found.dtype == np.float32 and abs(found[1] - 0.2) < 1e-6
    assert run(sm.transform_points, shift(2e9), np.array([0, 2000000010, 0], np.int32))[1] == 10
    square = np.array([[0, 0, 0], [10, 0, 0], [0, 10, 0], [10, 10, 0]]) + np.array([7 * 10**8, 2 * 10**9, 300])
    assert run(sm.covariance, square.astype(np.int32))[1].diagonal().tolist() == [25, 25, 0]


def test_a_numpy_scalar_keeps_its_digits_under_torch_compile():
    torch = pytest.importorskip("torch")

    @sm.fuse
    def from_origin(northing: sm.Scalar, origin: sm.Vec2) -> sm.Scalar:
        return 2 * (northing * 0.5 - origin[1] * 0.5)

    def step(origin, northing):
        return from_origin(northing, origin)

    for run in (step, torch.compile(step, backend="aot_eager", fullgraph=True)):
        found = run(torch.tensor([0, 5e6]), np.float64(5000000.2))
        assert found.dtype == torch.float32 and abs(found - 0.2) < 1e-6


@on_paths("native", "python", "autograd", "compile", "jit", "dask")
def test_a_fit_to_nothing_or_with_a_negative_weight_is_nan(run):
    def fits(points, R, weights):
        return (
            sm.align_points(points, points, weights=weights)[:3],
            sm.fit_rotation(points, points, weights=weights),
            sm.mean_rotation(R, weights=weights),
            *sm.covariance(points, weights=weights),
        )

    R = sm.so3_exp(POINTS[:4])
    assert all(np.isfinite(x).all() for x in run(fits, POINTS[:4], R, np.ones(4)))
    for weights in ([], [0.0] * 4, [2.0, 2, 2, -1]):
        assert all(np.isnan(x).all() for x in run(fits, POINTS[: len(weights)], R[: len(weights)], np.array(weights)))


def test_equations_that_used_no_record_have_no_cost():
    equations = sm.normal_equations(sm.transform_points, wrt="T")
    assert equations(POSE, POINTS).cost > 0
    for T, points in ((POSE * np.nan, POINTS), (POSE, POINTS[:0])):
        found = equations(T, points)
        assert found.used == 0 and np.isnan(found.cost)
    with pytest.raises(ValueError, match="loss"):
        sm.normal_equations(sm.transform_points, wrt="T", loss_scale=2.0)


@on_paths("native", "torch", "jit")
@pytest.mark.parametrize("focal", [(0, 0), (500, 0), (0, 500)])
def test_a_camera_with_no_focal_length_makes_every_record_invalid(run, focal):
    def validity(points, K, T):
        return (
            sm.project(points, K, return_valid=True)[1],
            sm.pixel_rays(points[:, :2], K, return_valid=True)[1],
            sm.unproject(points[:, :2], points[:, 2], K, return_valid=True)[1],
            sm.reproject_depth(points, K, T)[-1],
        )

    assert not any(valid.any() for valid in run(validity, POINTS, np.diag([*focal, 1.0]), np.eye(4)))


@on_paths("compile", "vmap", "jit")
def test_times_out_of_order_and_bad_groups_never_give_numbers(run):
    def attempt(*args):
        try:
            return run(*args)
        except (IndexError, ValueError):
            return np.nan

    poses, query = sm.se3_exp(np.tile(POINTS[:4], 2)), np.array([0.5, 1.5])
    assert np.isfinite(run(sm.interpolate_trajectory, np.array([0.0, 1, 2, 3]), poses, query)).all()
    assert np.isnan(attempt(sm.interpolate_trajectory, np.array([0.0, 2, 1, 3]), poses, query)).all()

    def totals(points, ids):
        return sm.summed(sm.norm, groups=ids, num_groups=2)(points)

    assert np.isfinite(run(totals, POINTS[:3], np.array([0, 1, -1]))).all()
    assert np.isnan(attempt(totals, POINTS[:3], np.array([0, 1, 2]))).all()


@pytest.mark.parametrize("dynamic", [None, True])
def test_the_number_of_groups_may_change_under_torch_compile(dynamic):
    torch = pytest.importorskip("torch")
    torch.compiler.reset()

    @torch.compile(backend="aot_eager", fullgraph=True, dynamic=dynamic)
    def totals(points, ids, n):
        return sm.summed(sm.norm, groups=ids, num_groups=n)(points)

    for n in (3, 5, 6):
        ids = np.arange(100) % n
        assert_close(totals(torch.tensor(POINTS), torch.tensor(ids), n), np.bincount(ids, np.hypot.reduce(POINTS, 1)))


def test_a_derivative_through_repeated_values_is_right_or_nan():
    torch = pytest.importorskip("torch")

    def root(A):
        w, V = sm.eigh(A)
        return (V * w.sqrt() @ V.T)[1, 0]

    def rebuilt(A):
        U, S, Vh = sm.svd(A)
        return (U * S @ Vh).sum()

    def polar(A):
        U, _, Vh = sm.svd(A)
        return (U @ Vh)[1, 0]

    A, eye = torch.diag(torch.tensor([4.0, 4, 9], dtype=torch.float64)), torch.eye(3, dtype=torch.float64)
    for derivative in (torch.func.grad, torch.func.jacfwd):
        assert derivative(root)(A)[1, 0].nan_to_num(0.25) == pytest.approx(0.25)
        assert_close(derivative(rebuilt)(eye).nan_to_num(1), np.ones((3, 3)))
    assert_close(torch.func.grad(lambda A: (sm.eigh(A)[0] ** 2).sum())(A), 2 * A)
    assert torch.func.grad(lambda A: sm.eigh(A)[1][:, 2].prod() + sm.eigh(A)[1][0, 2] * sm.eigh(A)[1][2, 2])(A)[
        2, 0
    ] == pytest.approx(0.2)
    assert_close(torch.func.grad(polar)(eye), [[0, -0.5, 0], [0.5, 0, 0], [0, 0, 0]])


def test_scipys_rotations_and_a_chain_of_one_are_accepted():
    assert_close(sm.so3_log(TURN), TURN.as_rotvec())
    assert_close(sm.transform_vectors(Rotation.concatenate([TURN] * 100), POINTS), TURN.apply(POINTS))
    assert_close(sm.compose(POSE), POSE)
    assert_close(sm.compose(POSE[:3]), POSE)
    if hasattr(transform, "RigidTransform"):
        assert_close(sm.compose(transform.RigidTransform.from_matrix(POSE), POSE), POSE @ POSE)


def test_errors_that_a_newcomer_meets_say_what_to_do():
    import numba

    with pytest.raises(ValueError, match="list parents first"):
        sm.accumulate(np.stack([POSE] * 3), parents=(1, -1, 0))
    with pytest.raises(numba.TypingError, match=r"take.*index"):
        numba.njit(lambda x, ids: sm.norm(sm.take(x, ids)))(POINTS, np.arange(3))


def test_every_call_shows_in_torchs_profiler():
    torch = pytest.importorskip("torch")
    T = torch.eye(4)
    for _ in range(2):
        sm.compose(T, T)
    with torch.no_grad(), torch.profiler.profile() as profile:
        for _ in range(3):
            sm.compose(T, T)
    assert sum(event.name == "smallmat::compose" for event in profile.events()) == 3


def test_the_second_derivative_of_a_singular_determinant_is_right_or_nan():
    torch = pytest.importorskip("torch")
    for diagonal in ([0.0, 1, 2, 3, 4], [1.0, 2, 3, 4, 0]):
        m, k = torch.diag(torch.tensor(diagonal, requires_grad=True)), diagonal.index(0)
        (cofactors,) = torch.autograd.grad(sm.det(m), m, create_graph=True)
        assert cofactors[k, k] == 24
        for row, column in ((k, 2), (2, k)):
            (second,) = torch.autograd.grad(cofactors[row, column], m, retain_graph=True)
            assert second[column, row].nan_to_num(-24 / diagonal[2]) == -24 / diagonal[2]


def test_the_values_of_svd_may_weigh_its_vectors_even_where_their_cotangent_is_zero():
    torch = pytest.importorskip("torch")

    def rebuilt(A):
        U, S, Vh = sm.svd(A)
        return (U * S @ Vh)[0, 1]

    def polar(A):
        U, _, Vh = sm.svd(A)
        return (U @ Vh)[0, 1]

    eye = torch.eye(2, dtype=torch.float64, requires_grad=True)
    compiled = functools.partial(torch.compile, backend="aot_eager")
    for run in (lambda f: f, compiled, lambda f: lambda A: torch.vmap(f)(A[None])[0]):
        assert torch.autograd.grad(run(rebuilt)(eye), eye)[0][0, 1].nan_to_num(1) == 1
        assert torch.autograd.grad(run(polar)(eye), eye)[0][0, 1] == 0.5
    hessian = torch.autograd.functional.hessian(lambda A: sm.svd(A)[1].square().sum(), eye)
    assert hessian.reshape(4, 4).diagonal().nan_to_num(2).tolist() == [2] * 4


def test_neighbours_of_those_mistakes_give_no_plausible_array():
    assert np.isnan(sm.matrix_to_se2(sm.se2_to_matrix([1, 2, 0.3]).T)).all()
    pixels, depth = np.ones((2, 4, 5, 2)), np.ones((2, 1, 4, 5))
    assert sm.unproject(pixels[None], depth, K).shape == (2, 2, 4, 5, 3)
    assert sm.unproject(pixels[0], depth, K).shape == (2, 1, 4, 5, 3)
    with pytest.raises(ValueError, match=r"depth\[:, 0\]"):
        sm.unproject(pixels, depth, K)
    for call in (sm.so3_exp, sm.se2_invert, lambda x: sm.transform_points(POSE, x)):
        with pytest.raises(TypeError, match="is a Rotation"):
            call(TURN)
    with pytest.raises(ValueError, match="each eigenvalue alone"):
        sm.map_eigenvalues(lambda w: np.maximum(w, 0.6 * np.max(w)), K)
    assert sm.transform_vectors(TURN, POINTS.astype(np.float32)).dtype == np.float32


def test_map_eigenvalues_notices_a_constant_that_has_changed():
    def clamp(x):
        return np.maximum(x, least)

    least = 1.0
    assert_close(sm.map_eigenvalues(clamp, np.diag([0.0, 2])), np.diag([1, 2]))
    least = 3.0
    with pytest.raises((ValueError, RuntimeError), match="least"):
        sm.map_eigenvalues(clamp, np.diag([0.0, 2]))


@on_paths("native", "torch", "jit")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fit_has_the_dtype_of_its_points(run, dtype):
    def fits(points, R):
        return (
            sm.align_points(points, points),
            sm.fit_rotation(points, points),
            sm.mean_rotation(R),
            *sm.covariance(points),
        )

    assert {x.dtype.type for x in run(fits, POINTS.astype(dtype), sm.so3_exp(POINTS).astype(dtype))} == {dtype}
