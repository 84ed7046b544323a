"""Fits of whole sets, against NumPy, SciPy and known answers."""

import numpy as np
import pytest
from backends import on
from helpers import assert_close, assert_same, both_dtypes
from scipy.spatial.transform import Rotation

import smallmat as sm
from call_table import makers

everywhere = on("numpy", "cpu", "interpreter", "cuda")
AXES = np.concatenate([np.eye(3), -np.eye(3)])


def clouds(count=41, dtype=np.float64):
    rng = np.random.default_rng(0)
    src = rng.standard_normal((2, count, 3))
    dst = 1.3 * sm.transform_points(makers.poses(rng, 2), src) + 0.1 * rng.standard_normal(src.shape)
    return [x.astype(dtype) for x in (src, dst, rng.random((2, count)))]


def weighted(backend, f, *arrays, **options):
    return backend.get(f(*map(backend.put, arrays[:-1]), weights=backend.put(arrays[-1]), **options))


@everywhere
@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_covariance_against_numpy(size, backend):
    points, weights = np.random.default_rng(0).random((2, 45, size)), np.random.default_rng(1).random(45)
    mean, C = weighted(backend, sm.covariance, points, weights)
    assert_close(mean, np.average(points, 1, weights))
    assert_close(C, np.reshape([np.cov(x.T, aweights=weights, bias=True) for x in points], C.shape))
    assert_same(C, C.swapaxes(1, 2))


@both_dtypes
def test_neighbourhoods_far_from_the_origin_keep_their_precision(dtype):
    rng = np.random.default_rng(0)
    cloud, neighbours = (
        (rng.random((100, 3)) + 0.01 / np.finfo(dtype).eps ** 0.75).astype(dtype),
        rng.integers(100, size=(70, 20)),
    )
    near = cloud.astype(np.float64) - cloud[0]
    assert_close(
        sm.covariance(sm.take(cloud, neighbours))[1],
        np.array([np.cov(x.T, bias=True) for x in near[neighbours]]),
        dtype,
        16,
    )
    R = sm.align_points(cloud, cloud[:, [1, 2, 0]])[:3, :3]
    assert_close(R, np.eye(3)[[1, 2, 0]], dtype, 16)


@everywhere
@both_dtypes
def test_alignments_against_scipy(dtype, backend):
    arrays = clouds(dtype=dtype)
    rigid, scaled = (weighted(backend, sm.align_points, *arrays, scale=scale) for scale in (False, True))
    for a, b, w, T, S, R in zip(
        *(x.astype(float) for x in arrays), rigid, scaled, weighted(backend, sm.fit_rotation, *arrays)
    ):
        assert_close(R, Rotation.align_vectors(b, a, w)[0].as_matrix(), dtype)
        middle_a, middle_b = np.average(a, 0, w), np.average(b, 0, w)
        best = Rotation.align_vectors(b - middle_b, a - middle_a, w)[0].as_matrix()
        scale = w @ (((a - middle_a) @ best.T) * (b - middle_b)).sum(1) / (w @ ((a - middle_a) ** 2).sum(1))
        for found, linear in ((T, best), (S, scale * best)):
            assert_close(found, np.block([[linear, (middle_b - linear @ middle_a)[:, None]], [np.eye(4)[3:]]]), dtype)
    assert rigid.dtype == dtype


def test_alignments_that_are_mirrored_or_not_unique():
    src = AXES * [3, 2, 1]
    assert_close(sm.align_points(src, src * [-1, 1, 1]), np.diag([-1, 1, -1, 1]))
    assert_close(sm.align_points(src, src * [-1, 1, 1], scale=True), np.diag([-6 / 7, 6 / 7, -6 / 7, 1]))
    for a, b in ((AXES[[0, 3]], AXES[[1, 4]]), (AXES[:1], AXES[1:2]), (0 * AXES, 0 * AXES + 1)):
        for scale in (False, True):
            T = sm.align_points(a, b, scale=scale)
            assert sm.is_pose(T)
            assert_close(sm.transform_points(T, a), b)


def test_mean_rotation():
    yaws = sm.so3_exp(np.radians([[0, 0, 170], [0, 0, -170]]))
    assert_close(sm.mean_rotation(yaws), np.diag([-1, -1, 1]))
    assert np.degrees(sm.so3_log(sm.mean_rotation(yaws, weights=[3, 1]))[2]) == pytest.approx(174.9616312, abs=1e-7)
    poses, weights = makers.poses(np.random.default_rng(0), 40), np.arange(40.0)
    assert_close(
        sm.mean_rotation(poses, weights=weights), Rotation.from_matrix(poses[:, :3, :3]).mean(weights).as_matrix()
    )


def views(count=5, dtype=np.float64):
    rng = np.random.default_rng(0)
    poses, points = makers.poses(rng, 7 * count).reshape(7, count, 4, 4), 9 * rng.standard_normal((7, 1, 3))
    rays = (
        sm.transform_points(sm.invert_pose(poses), points) + 0.05 * rng.standard_normal((7, count, 3))
    ) * rng.random((7, count, 1))
    return [x.astype(dtype) for x in (poses, rays, rng.random((7, count)))]


@everywhere
def test_triangulation_against_least_squares(backend):
    arrays = views()
    for poses, rays, weights, found in zip(*arrays, weighted(backend, sm.triangulate, *arrays)):
        directions = np.einsum("vij,vj->vi", poses[:, :3, :3], rays / np.linalg.norm(rays, axis=1)[:, None])
        across = np.sqrt(weights)[:, None, None] * (np.eye(3) - directions[:, :, None] * directions[:, None])
        expected = np.linalg.lstsq(across.reshape(-1, 3), (across @ poses[:, :3, 3:]).ravel(), rcond=None)[0]
        assert_close(found, expected, epsilons=2000)


@both_dtypes
def test_triangulation_knows_what_is_invalid_and_keeps_a_narrow_baseline(dtype):
    K, cameras = (
        np.array([[500, 0, 320], [0, 500, 240], [0, 0, 1]], dtype),
        sm.make_pose(np.eye(3, dtype=dtype), [[0, 0, 0], [1, 0, 0]]),
    )
    pixels = [[[420, 290], [320, 290]], [[420, 290], [420, 290]], [[320, 290], [420, 290]], [[np.nan, 0], [0, 0]]]
    points, valid = sm.triangulate(cameras, sm.pixel_rays(pixels, K), fill=-1, return_valid=True)
    assert valid.tolist() == [True, False, False, False]
    assert_close(points, np.array([[1, 0.5, 5], *[[-1] * 3] * 3]), dtype)
    assert not sm.triangulate(cameras[:1], [[0, 0, 1]], return_valid=True)[1]
    far = np.array([600, 300, 1000], dtype)
    np.testing.assert_allclose(sm.triangulate(cameras, far - cameras[:, :3, 3]), far, rtol=5000 * np.finfo(dtype).eps)


FITS = {
    "covariance": (sm.covariance, lambda: clouds(6)[1:], {}),
    "align_points": (sm.align_points, lambda: clouds(6), {"scale": True}),
    "fit_rotation": (sm.fit_rotation, lambda: clouds(6), {}),
    "mean_rotation": (sm.mean_rotation, lambda: [views(6)[0][:2, :, :3, :3].copy(), clouds(6)[2]], {}),
    "triangulate": (sm.triangulate, lambda: [x[:1] for x in views(6)], {}),
}


@pytest.mark.parametrize(("f", "make", "options"), FITS.values(), ids=FITS)
def test_weight_zero_hides_nan_from_values_and_gradients(f, make, options):
    torch = pytest.importorskip("torch")
    *arrays, weights = make()
    expected = f(*(x[:, 1:] for x in arrays), weights=weights[:, 1:], **options)
    arrays[0][:, 0], weights[:, 0] = np.nan, 0
    assert_close(f(*arrays, weights=weights, **options), expected)
    tensors = [torch.tensor(x, requires_grad=True) for x in (*arrays, weights)]
    found = f(*tensors[:-1], weights=tensors[-1], **options)
    gradients = torch.autograd.grad(found[-1].sum(), tensors)
    assert all(x.isfinite().all() for x in gradients) and not gradients[0][:, 0].any()
    with pytest.raises(ValueError, match=rf"{f.__name__}: weights has shape \(1,\), but it takes 6"):
        f(*arrays, weights=[1], **options)


@on("cpu", "cuda")
@pytest.mark.parametrize(("f", "make", "options"), FITS.values(), ids=FITS)
def test_derivatives(f, make, options, backend):
    tensors = [backend.put(x[0, :4]).requires_grad_() for x in make()]

    def call(*tensors):
        return f(*tensors[:-1], weights=tensors[-1], **options)

    assert backend.torch.autograd.gradcheck(call, tensors, fast_mode=True)
    assert backend.torch.autograd.gradgradcheck(call, tensors, fast_mode=True)


def test_the_gradient_of_a_symmetric_alignment():
    torch = pytest.importorskip("torch")
    assert torch.autograd.gradcheck(sm.align_points, [torch.tensor(AXES, requires_grad=True) for _ in range(2)])


def test_a_fit_of_a_fixed_size_fuses():
    @sm.fuse
    def fit(src: sm.Shape(3, 3), dst: sm.Shape(3, 3)) -> sm.Pose:
        return sm.align_points(src, dst)

    src, dst, _ = clouds(3)
    assert_close(fit(src, dst), sm.align_points(src, dst))


@everywhere
def test_accumulate_over_a_tree(backend):
    rng = np.random.default_rng(0)
    parents, T = [int(rng.integers(-1, j)) for j in range(40)], makers.poses(rng, 40 * 9).reshape(9, 40, 4, 4)
    expected = T.copy()
    for j, parent in enumerate(parents):
        expected[:, j] = T[:, j] if parent < 0 else expected[:, parent] @ T[:, j]
    for _ in range(2):
        assert_close(backend.call(sm.accumulate, T, parents=parents), expected)


def test_the_gradient_over_a_tree():
    torch = pytest.importorskip("torch")
    R = torch.tensor(makers.poses(np.random.default_rng(0), 9)[:, :3, :3], requires_grad=True)
    assert torch.autograd.gradcheck(lambda R: sm.accumulate(R, parents=[-1, 0, 0, 1, 1, -1, 2, 4, 4]), R)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_points_that_coincide_keep_their_scale(dtype):
    rng = np.random.default_rng(0)
    dst, weights = rng.normal(size=(50, 7, 3)).astype(dtype), rng.uniform(size=(50, 7)).astype(dtype)
    fit = sm.align_points(np.full_like(dst, 0.1), dst, weights=weights, scale=True)
    np.testing.assert_allclose(np.linalg.det(fit), 1, rtol=1e-5)
