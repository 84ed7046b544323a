"""Each lens model against its maker's library, and where it is valid."""

import functools

import cv2
import numpy as np
import oracles
import pytest
from helpers import assert_close, both_dtypes
from numpy.testing import assert_allclose

import smallmat as sm
from call_table import makers

K = np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]])
THIN_PRISM = [0.2, 0.1, 0.001, -0.002, -0.1, 0.04, 0.003, -0.004]
TILTED = [*makers.RADTAN, 0.01, -0.003, -0.01, 0.002, 0.02, -0.03]
PANORAMA = [[320 / np.pi, 0, 319.5], [0, 320 / np.pi, 159.5], [0, 0, 1]]


def by_opencv(points, dist, camera=K):
    arrays = (np.array(x, float) for x in (points, np.zeros(3), np.zeros(3), camera, dist))
    return cv2.projectPoints(*arrays)[0][:, 0]


def by_colmap(name, params, points):
    camera = pytest.importorskip("pycolmap").Camera(model=name, width=640, height=480, params=params)
    return camera.img_from_cam(points)


def by_gtsam(points, dist):
    gtsam = pytest.importorskip("gtsam")
    camera = gtsam.Cal3Unified(500, 500, 0, 320, 240, *dist[1:], dist[0])
    return np.array([camera.uncalibrate(point[:2] / point[2]) for point in points])


def double_sphere(points, dist):
    """The second sphere is COLMAP's extended unified model, with a beta of 1."""
    moved = oracles.normalize(points) + np.array([0, 0, dist[0]])
    return by_colmap("EUCM", [500, 500, 320, 240, dist[1], 1], moved)


def colmap(name, *more):
    return lambda points, dist: by_colmap(name, [500, 500, 320, 240, *dist, *more], points)


def panorama(points, dist):
    return by_colmap("EQUIRECTANGULAR", [1000 * np.pi, 500 * np.pi], points) + K[:2, 2] - np.pi * np.array([500, 250])


LENSES = {
    "prism": ("radtan", TILTED[:12], by_opencv),
    "tilted": ("radtan", TILTED, by_opencv),
    "fisheye": ("fisheye", [0.02, -0.01, 0.004, -1e-3, 2e-3, 1e-3], colmap("RAD_TAN_THIN_PRISM_FISHEYE", *[0] * 6)),
    "thin_prism_fisheye": ("thin_prism_fisheye", THIN_PRISM, colmap("THIN_PRISM_FISHEYE")),
    "double_sphere": ("double_sphere", [-0.2, 0.6], double_sphere),
    "unified": ("unified", [1.5, -0.2, 0.07, 0.002, -0.001], by_gtsam),
    "equirectangular": ("equirectangular", [], panorama),
}
NEW_CODE = [name for name in LENSES if name != "prism"]  # the tilted lens has all of its code


def lens(name, dtype=np.float64):
    model, dist, _ = LENSES[name]
    return {"K": K.astype(dtype), "dist": np.array(dist, dtype), "model": model}


@pytest.mark.parametrize(
    ("name", "backend", "dtype"),
    [
        *((name, "numpy", np.float64) for name in LENSES),
        *(pytest.param(name, "interpreter", np.float32, marks=pytest.mark.triton) for name in NEW_CODE),
        *(pytest.param(name, "cuda", np.float32, marks=pytest.mark.gpu) for name in NEW_CODE),
    ],
    indirect=["backend"],
)
def test_both_directions(name, backend, dtype):
    (model, dist, reference), points = LENSES[name], makers.ahead(np.random.default_rng(0), 30).astype(dtype)
    pixels = reference(points.astype(float), dist)
    options = {"model": model, "dist": backend.put(np.array(dist, dtype))}
    assert_close(backend.call(sm.project, points, K.astype(dtype), **options), pixels, dtype, 8)
    rays = backend.call(sm.pixel_rays, pixels.astype(dtype), K.astype(dtype), **options)
    assert_close(rays, oracles.normalize(points), dtype, 16)


@pytest.mark.parametrize("name", NEW_CODE)
def test_gradients(name):
    torch = pytest.importorskip("torch")
    model, dist, _ = LENSES[name]
    inputs = [[0.6, -0.4, 1], [0.3, 0.2], *[dist] * bool(dist)]

    def both(point, pixel, dist=None):
        options = {"K": np.eye(3), "dist": dist, "model": model}
        return sm.project(point, **options), sm.pixel_rays(pixel, **options)

    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in inputs]
    assert torch.autograd.gradcheck(both, tensors)
    invalid = [(x.detach() * np.nan).requires_grad_() for x in tensors[:2]] + tensors[2:]
    assert not any(gradient.any() for gradient in torch.autograd.grad(torch.cat(both(*invalid)).sum(), invalid))


@pytest.mark.parametrize("name", NEW_CODE)
def test_what_is_not_finite_is_invalid(name):
    odd = [np.nan, np.inf, -np.inf]
    points = np.array([np.zeros(3), *(np.where(axis, x, 1) for axis in np.eye(3) for x in odd)] * 3)
    assert np.isnan(sm.project(points, **lens(name))).all()
    assert np.isnan(sm.pixel_rays(np.resize(points[1:7, :2], (30, 2)), **lens(name))).all()
    for k in range(len(LENSES[name][1])):
        broken = lens(name)
        broken["dist"][k] = np.inf
        assert np.isnan(sm.project(np.ones((30, 3)), **broken)).all()
        assert np.isnan(sm.pixel_rays(np.ones((30, 2)), **broken)).all()


@pytest.mark.parametrize(
    ("point", "pixel", "model", "dist", "camera"),
    [
        ((0.6, 0, 1), (619.7545, 240), None, [-3.999, 0, 0, 0, 0, -4, 0, 0], K),
        ((0.2, 0.1, 1), (421.16127, 290.23187), None, [0.1, *[0] * 7, 0.01, 0, -0.01, 0, 0.02, -0.01], K),
        ((0.2, 0.1, 1), (418.37952, 289.18976), "fisheye", [-0.0021745, 0.0376055, -0.0364043, 0.0059369, 0], K),
        ((1, 0, -0.2), (585.5423437, 256), "double_sphere", [-0.2, 0.6], [[160, 0, 256], [0, 160, 256], [0, 0, 1]]),
        (
            (1, 1, -0.2),
            (703.3536854, 705.9277827),
            "unified",
            [1.5, 0, 0, 0, 0],
            [[400, -5, 500], [0, 400, 500], [0, 0, 1]],
        ),
        ((0.6, -0.4, 1), (602.33310432, 51.32256016), "thin_prism_fisheye", THIN_PRISM, K),
        ((0.01, 0, -1), (638.48144, 159.5), "equirectangular", None, PANORAMA),
        ((-0.01, 0, -1), (0.51856, 159.5), "equirectangular", None, PANORAMA),
    ],
)
def test_known_pixels(point, pixel, model, dist, camera):
    found = sm.project(point, camera, dist=dist, model=model)
    assert found == pytest.approx(pixel, abs=5e-5)
    assert_close(sm.pixel_rays(found, camera, dist=dist, model=model), oracles.normalize(np.array(point)))


def directions(angles, azimuths):
    return np.stack([np.sin(angles) * np.cos(azimuths), np.sin(angles) * np.sin(azimuths), np.cos(angles)], -1)


@pytest.mark.parametrize(
    ("model", "dist", "fold"),
    [
        ("double_sphere", [-0.2, 0.6], 123.237),
        ("double_sphere", [0, 0.25], np.degrees(np.arccos(-1 / 3))),
        ("unified", [1.5, 0, 0, 0, 0], np.degrees(np.arccos(-1 / 1.5))),
        ("unified", [0.5, 0, 0, 0, 0], 120),
    ],
)
def test_spheres_are_valid_up_to_their_fold(model, dist, fold):
    points = directions(np.radians([fold - 1e-3, fold + 1e-3, 179]), 1)
    assert np.isfinite(sm.project(points, K, dist=dist, model=model)[:, 0]).tolist() == [True, False, False]


def test_the_corner_of_a_double_sphere_has_no_ray():
    camera = [[160, 0, 256], [0, 160, 256], [0, 0, 1]]
    assert np.isnan(sm.pixel_rays([0, 0], camera, dist=[-0.2, 0.6], model="double_sphere")).all()


def test_the_poles_and_the_seam_of_a_panorama():
    points = np.array([[0.0, -1, 0], [0, 1, 0], [0, 0, -1]])
    pixels, J = sm.jacobian(sm.project, wrt="points")(points, PANORAMA, model="equirectangular")
    assert_close(pixels, [[319.5, -0.5], [319.5, 319.5], [639.5, 159.5]])
    assert np.isfinite(J).all()
    assert_close(sm.pixel_rays(pixels, PANORAMA, model="equirectangular"), points)
    assert np.isnan(sm.pixel_rays([[640, 100], [100, -1]], PANORAMA, model="equirectangular")).all()


def test_tangential_terms_move_the_fold():
    dist, step = [-0.3, 0, 0.002, 0.001, 0], 1e-6
    assert np.isnan(sm.project([0, -1.0531, 1], K, dist=dist)).all()
    points = directions(*np.meshgrid(np.arctan(np.linspace(1.04, 1.07, 40)), np.arange(12) / 2)).reshape(-1, 3)
    J = [by_opencv(points + step * axis, dist) - by_opencv(points - step * axis, dist) for axis in np.eye(3)[:2]]
    is_upright = np.linalg.det(np.stack(J, -1)) > 0
    assert 0.3 < is_upright.mean() < 0.7
    assert (np.isfinite(sm.project(points, K, dist=dist)[:, 0]) == is_upright).all()


def random_coefficients(rng, count, small):
    dist = rng.standard_normal((400, count)) * 10 ** rng.uniform(-3, 0, (400, count))
    dist[:, small] *= 0.03
    return dist


def near_folds(rng):
    """Radial distortions that all but stop growing, so that the tangential terms fold them on one side only."""
    dist = random_coefficients(rng, 5, [2, 3])
    dist[:, [0, 1, 4]] = np.column_stack([np.full(400, -2 / 3), rng.uniform(0.2, 0.21, 400), np.zeros(400)])
    return dist


def cancelling_pairs(rng):
    dist = random_coefficients(rng, 8, [2, 3])
    for row in dist:
        poles, gaps = rng.normal(0, 2, 3) + 0j, rng.standard_normal(3) * 10 ** rng.uniform(-5, -1, 3)
        if rng.random() < 0.5:
            poles[1:], gaps[2] = poles[1] + 10 ** rng.uniform(-3, 0) * np.array([1j, -1j]), gaps[1]
        row[[0, 1, 4]], row[5:] = np.poly(poles * (1 + gaps)).real[1:], np.poly(poles).real[1:]
    return dist


RANDOM_LENSES = {
    "radtan": ("radtan", lambda rng: random_coefficients(rng, 5, [2, 3])),
    "near folds": ("radtan", near_folds),
    "cancelling pairs": ("radtan", cancelling_pairs),
    "tilted": ("radtan", lambda rng: random_coefficients(rng, 14, [2, 3, *range(8, 14)])),
    "thin prism": ("thin_prism_fisheye", lambda rng: random_coefficients(rng, 8, [2, 3, 6, 7])),
    "unified": (
        "unified",
        lambda rng: random_coefficients(rng, 5, [3, 4]) + np.outer(rng.random(400), [3, 0, 0, 0, 0]),
    ),
    "double sphere": ("double_sphere", lambda rng: rng.uniform([-0.9, 0], [1.5, 1], (400, 2))),
}


def assert_round_trip(points, tolerance, **camera):
    pixels = sm.project(points, **camera)
    rays, valid = sm.pixel_rays(pixels, **camera), np.isfinite(pixels[..., 0])
    returned = np.isfinite(rays[..., 0])
    assert_allclose(rays[returned], points[returned], rtol=0, atol=tolerance)
    assert valid.mean() > 0.3 and returned.sum() > 0.97 * valid.sum()


@pytest.mark.parametrize("name", RANDOM_LENSES)
def test_a_valid_point_never_comes_back_as_another_ray(name):
    (model, make), rng = RANDOM_LENSES[name], np.random.default_rng(0)
    points = directions(*rng.uniform(0, [1.5 if model == "radtan" else 3.1, 7], (400, 500, 2)).transpose(2, 0, 1))
    assert_round_trip(points, 1e-8, K=K, dist=make(rng), model=model)


def assert_covers_the_image(camera, dist, size, least):
    """Where OpenCV's undistortion converges, ours is nearly always the same, and its points do give their pixels."""
    dtype, pixels = dist.dtype, np.stack(np.meshgrid(*(np.linspace(0, n - 1, 70) for n in size)), -1).reshape(-1, 2)
    points = sm.unproject(pixels.astype(dtype), 1, camera, dist=dist)
    valid = np.isfinite(points[:, 0])
    assert_allclose(by_opencv(points[valid], dist, camera), pixels[valid], atol=2e5 * np.finfo(dtype).eps + 1e-6)
    undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
    options = {"R": np.eye(3), "P": np.eye(3), "criteria": (cv2.TERM_CRITERIA_COUNT, 50, 0)}
    theirs = oracles.homogeneous(undistort(pixels[:, None], camera.astype(float), dist.astype(float), **options)[:, 0])
    converged = abs(by_opencv(theirs, dist, camera) - pixels).max(1) < 1e-4
    assert (abs(points - theirs).max(1) < 1e-4)[converged].mean() > least
    return points, valid


@both_dtypes
def test_the_factory_calibration_of_an_oak_d(dtype):
    camera = np.array([[196.50531, 0, 126.86713], [0, 196.50531, 125.84787], [0, 0, 1]], dtype)
    dist = [-4.8608289, 17.2819767, 0.00020376, 0.0010251, -25.1722507, -4.9436474, 17.5144253, -25.29076]
    points, valid = assert_covers_the_image(camera, np.array(dist, dtype), (250, 250), 0.99)
    assert valid.mean() > 0.99 and points[0] == pytest.approx([-0.645, -0.639, 1], abs=5e-4)


@functools.cache
def calibration(seed):
    """What OpenCV's rational model makes of noisy views of a chessboard through a mild lens."""
    rng = np.random.default_rng(seed)
    dist = rng.uniform([-0.25, 0, -1e-3, -1e-3], [0.1, 0.08, 1e-3, 1e-3])
    board, views = np.array([(x - 4, y - 2.5, 0) for x in range(9) for y in range(6)], np.float32) / 10, []
    while len(views) < 8:
        pose = rng.normal(0, 0.35, 3), rng.uniform([-0.4, -0.4, 0.8], [0.4, 0.4, 1.6])
        corners = cv2.projectPoints(board, *pose, K, dist)[0]
        if ((corners > 0) & (corners < (640, 480))).all():
            views.append((corners + rng.normal(0, 0.2, corners.shape)).astype(np.float32))
    return cv2.calibrateCamera([board] * 8, views, (640, 480), None, None, flags=cv2.CALIB_RATIONAL_MODEL)[1:3]


@both_dtypes
@pytest.mark.parametrize(
    "seeds", [range(16), pytest.param(range(16, 130), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_calibrations_that_opencv_fits(seeds, dtype):
    points = directions(*np.random.default_rng(0).uniform(0, [0.7, 7], (5000, 2)).T).astype(dtype)
    with_poles = 0
    for seed in seeds:
        camera, dist = (x.astype(dtype) for x in calibration(seed))
        assert_covers_the_image(camera, dist, (640, 480), 0.95)
        assert_round_trip(points, 1e-8 + 1e4 * np.finfo(dtype).eps, K=camera, dist=dist)
        with_poles += any(pole.imag == 0 and pole.real > 1 / 0.6 for pole in np.roots([1, *dist[0, 5:8]]))
    assert with_poles, "none has a pole inside its image"
