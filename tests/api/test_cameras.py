"""Cameras: published calibrations, and inputs on which other libraries have failed."""

import numpy as np
import oracles
import pytest
from backends import on
from helpers import assert_close, both_dtypes, run_python
from numpy.testing import assert_allclose

import smallmat as sm
from call_table import makers

K = np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]])


def test_a_batched_camera_belongs_to_its_cloud():
    rng = np.random.default_rng(0)
    pixels, depth, cameras = rng.random((4, 4, 2)), 1 + rng.random((4, 4)), makers.cameras(rng, 4)
    assert_close(sm.unproject(pixels, depth, cameras), oracles.unproject(pixels, depth, cameras[:, None]))


@pytest.mark.parametrize("dist", [None, makers.RADTAN])
def test_points_behind_the_camera(dist):
    pixels, valid = sm.project([[-0.01, -0.01, -1], [1, 2, 0], [0, 0, np.inf]], K, dist=dist, return_valid=True)
    assert np.isnan(pixels).all() and not valid.any()
    turned = sm.se3_exp([0, 0, 0, 0, np.pi, 0])
    assert not sm.reproject_depth(np.ones((2, 2)), K, turned)[2].any()


@both_dtypes
def test_strong_undistortion_converges(dtype):
    camera = np.array([[100, 0, 4], [0, 100, 3], [0, 0, 1]], dtype)
    assert_allclose(sm.unproject([304, 3], 1, camera, dist=[0.5, 0, 0, 0, 0]), [1.45616425, 0, 1], rtol=3e-7)


def test_distortion_that_folds_back():
    dist = [-0.3, 0, 0, 0, 0]
    assert not sm.project([1.8, 0, 1], K, dist=dist, return_valid=True)[1]
    assert not sm.unproject([720, 240], 1, K, dist=dist, return_valid=True)[1]
    assert not sm.pixel_rays([720, 240], K, dist=dist, return_valid=True)[1]


@both_dtypes
@pytest.mark.parametrize(("model", "count"), [("radtan", 4), ("radtan", 5), ("radtan", 8), ("fisheye", 4)])
def test_random_lenses_are_valid_and_invertible_exactly_up_to_their_fold(model, count, dtype):
    rng, Polynomial = np.random.default_rng(count), np.polynomial.Polynomial
    dist = (rng.standard_normal((300, count)) * 10 ** rng.uniform(-3, 0, (300, count))).astype(dtype)
    if model == "radtan":
        dist[:, 2:4] = 0
    if count == 8:  # test_lenses.py has the poles that a zero cancels
        gaps = [abs(np.roots([1, *d[:2], d[4]])[:, None] / np.roots([1, *d[5:]]) - 1).min() for d in dist]
        dist = dist[np.array(gaps) > 0.12]
    folds = []
    for d in dist.astype(float):
        above, below = ([1, *d], [1]) if model == "fisheye" else ([1, *d[:2], *d[4:5]], [1, *d[5:]])
        above, below = (Polynomial(c)(Polynomial([0, 0, 1])) for c in (above, below))
        above = above * Polynomial([0, 1])
        roots = np.append((above.deriv() * below - above * below.deriv()).roots(), below.roots())
        folds.append(
            min([*roots[(abs(roots.imag) < 1e-9) & (roots.real > 0)].real, np.pi if model == "fisheye" else np.inf])
        )
    folds = np.array(folds)[:, None]
    radii = np.minimum(folds, 20) * [0.01, 0.3, 0.6, 0.9, 0.97, 1.01, 1.5, 4]
    radii = np.minimum(radii, 3.1) if model == "fisheye" else radii
    side, ahead = (np.sin(radii), np.cos(radii)) if model == "fisheye" else (radii, 1 + 0 * radii)
    points = np.stack([0.6 * side, -0.8 * side, ahead], -1).astype(dtype)
    pixels, valid = sm.project(points, np.eye(3, dtype=dtype), dist=dist, model=model, return_valid=True)
    assert (valid == (radii < folds)).all()
    rays = sm.pixel_rays(pixels, np.eye(3, dtype=dtype), dist=dist, model=model)
    assert_allclose(rays[valid], oracles.normalize(points)[valid], atol=2e3 * np.finfo(dtype).eps)


EUROC = (
    (458.654880721, 457.296696463, 367.215803962, 248.37534061),
    "radtan",
    (-0.28340811217, 0.0739590738929, 0.000193595028569, 1.76187114545e-05),
)
TUM_VI = (
    (190.97847715128717, 190.9733070521226, 254.93170605935475, 256.8974428996504),
    "fisheye",
    (0.0034823894022493434, 0.0007150348452162257, -0.0020532361418706202, 0.00020293673591811182),
)


@pytest.mark.parametrize(
    ("camera", "point", "pixel"),
    [
        (EUROC, (0.3, -0.2, 1), (499.906626991, 160.188951495)),
        (EUROC, (-0.7, 0.45, 1), (97.7387746115, 421.162477839)),
        (TUM_VI, (0.3, -0.2, 1), (309.943145987, 220.224142447)),
        (TUM_VI, (3, -2, 0.5), (481.728835466, 105.703449807)),
    ],
)
def test_the_calibrations_of_euroc_and_tum_vi(camera, point, pixel):
    (fx, fy, cx, cy), model, dist = camera
    lens = {"K": [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], "model": model, "dist": dist}
    assert sm.project(point, **lens) == pytest.approx(pixel, abs=1e-8)
    assert sm.unproject(pixel, point[2], **lens) == pytest.approx(point, abs=1e-9)
    image = np.stack(np.meshgrid(np.linspace(0, 2 * cx, 60), np.linspace(0, 2 * cy, 60)), axis=-1)
    rays = sm.pixel_rays(image, **lens)
    assert_allclose(sm.project(rays, **lens), image, rtol=0, atol=16 * np.finfo(float).eps * image.max())
    assert (rays[0, 0, 2] < 0) == (model == "fisheye") == np.isnan(sm.unproject(image[0, 0], 1, **lens)).all()


@on("numpy", "cpu", "interpreter", "cuda")
def test_depth_and_rays_in_the_world(backend):
    T = makers.small_poses(np.random.default_rng(0), 1)[0]
    seen, camera = np.array([[0.2, 0.1, 2], [0, 0, -1]]), backend.put(K)
    points, world_from_cam = oracles.transform_points(T, seen), backend.put(T)
    options = {"cam_from_world": backend.put(np.linalg.inv(T)), "fill": -1.0, "return_depth": True}
    pixels, depth, valid = backend.call(sm.project, points, K, **options, return_valid=True)
    assert_close((pixels, depth, valid), ([[370, 265], [-1, -1]], [2, -1], [True, False]))
    assert len(backend.call(sm.project, points, K, **options)) == 2
    ray = backend.get(sm.pixel_rays(backend.put(pixels[0]), camera, world_from_cam=world_from_cam))
    assert_close(ray, oracles.normalize(points[0] - T[:3, 3]))


@on("numpy", "cpu", "interpreter", "cuda")
@pytest.mark.parametrize("shape", [(0,), (1, 0), (0, 1)])
def test_an_empty_dist_is_none(shape, backend):
    for _ in range(2):
        pixels = sm.project(backend.put([[0.2, 0.1, 1]]), backend.put(K), dist=backend.put(np.empty(shape)))
        assert backend.get(pixels).tolist() == [[420, 290]]
    assert sm.project([0.2, 0.1, 1], K, dist=[]).tolist() == [420, 290]


@on("cpu", "cuda")
def test_validity_is_judged_after_the_cast(backend):
    points = backend.put(np.array([[2, 0, 0.01], [0.2, 0.1, 1]], np.float16)).requires_grad_()
    camera = backend.put(K.astype(np.float16))
    pixels, valid = sm.project(points, camera, fill=0.0, return_valid=True)
    assert pixels.tolist() == [[0, 0], [420, 290]] and valid.tolist() == [False, True]
    (gradient,) = backend.torch.autograd.grad(pixels.sum(), points)
    assert not gradient[0].any() and gradient[1].all()

    half, far = K.astype(np.float16), np.float16(6e4)
    assert not sm.unproject(np.float16([1000, 240]), far, half, return_valid=True)[1]
    assert not sm.reproject_depth(np.full((1, 1), far), half, sm.se3_exp([0, 0, far, 0, 0, 0]).astype("f2"))[2].any()


@pytest.mark.parametrize("align_corners", [False, True])
def test_normalized_pixels_are_grid_samples(align_corners):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    depth, camera, T = torch.tensor(rng.uniform(1, 2, (1, 6, 9))), [[9, 0, 4], [0, 8, 3], [0, 0, 1]], np.eye(4)
    depth[0, 0, 0], T[2, 3] = 0, 1  # stepping back keeps every pixel inside the image
    pixels, *rest = sm.reproject_depth(depth, camera, T, fill=2.0)
    grid, *same = sm.reproject_depth(depth, camera, T, fill=2.0, normalized=True, align_corners=align_corners)
    coordinates = torch.tensor(np.array(np.meshgrid(np.arange(9.0), np.arange(6.0))))[None]
    sampled = torch.nn.functional.grid_sample(coordinates, grid, align_corners=align_corners)
    assert_close((sampled.permute(0, 2, 3, 1), *same), (pixels, *rest))


@both_dtypes
def test_a_projection_matrix_of_any_scale_and_sign(dtype):
    pose, skewed = sm.make_pose([[0, -1, 0], [1, 0, 0], [0, 0, 1]], [1, 2, 3]), K + np.diag([7, 0], 1)
    scales = np.array([-1e-9, 1, np.finfo(dtype).tiny * 1e3, np.finfo(dtype).max / -1e4], float)
    for camera, found in zip(*sm.decompose_projection((scales[:, None, None] * (skewed @ pose[:3])).astype(dtype))):
        assert_close((camera, found), (skewed, pose), dtype, 8)
        assert camera[2].tolist() == [0, 0, 1] and camera[1, 0] == 0
    assert_close(sm.decompose_projection(sm.make_pose(K, [0, 0, 0]).astype(dtype)), (K, np.eye(4)), dtype, 8)
    for singular in (np.zeros((3, 4), dtype), np.diag([0, 1, 1, 1]).astype(dtype)):
        assert all(np.isnan(x[:3]).all() for x in sm.decompose_projection(singular))


@pytest.mark.parametrize(
    ("camera", "options", "message"),
    [
        (np.eye(4), {}, "K has shape .*decompose_projection"),
        (np.eye(3, 4), {}, "K has shape .*decompose_projection"),
        (K, {"dist": np.zeros(7)}, r"dist has shape \(7,\)"),
        (K, {"dist": np.zeros(6)}, "6 coefficients, so it takes model='fisheye'"),
        (K, {"dist": np.zeros(2)}, "2 coefficients, so it takes model='double_sphere'"),
        (K, {"dist": np.zeros(4), "model": "unified"}, "'unified' takes 5"),
        (K, {"dist": np.zeros(5), "model": "equirectangular"}, "'equirectangular' takes none"),
    ],
)
def test_a_bad_camera_is_named(camera, options, message):
    with pytest.raises(ValueError, match=message):
        sm.project([0.0, 0, 1], camera, **options)


def test_the_checking_mode_looks_at_every_camera():
    code = """
        import warnings, numpy as np, smallmat as sm
        K = np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]])
        warnings.showwarning = lambda message, *_: print(message)
        for camera in (K, np.stack([K, K.T, K]), K / 2):
            try:
                sm.project([0, 0, 1], camera)
            except ValueError as error:
                print("error", error)
        """
    transposed, scaled = run_python(code, SMALLMAT_CHECK="1").splitlines()
    assert transposed.startswith("error project: K[1] is not upper triangular") and "does not end in 1" in scaled


def test_the_error_for_a_depth_with_a_channel_says_to_drop_it():
    with pytest.raises(ValueError, match=r"pass depth\[\.\.\., 0\]"):
        sm.unproject(np.ones((2, 5, 2)), np.ones((2, 5, 1)), np.eye(3))
