"""`estimate_pose` and `estimate_relative_pose`."""

import pickle

import cv2
import numpy as np
import pytest
import reproject_colmap
from helpers import assert_same, both_dtypes
from numpy.testing import assert_allclose
from textfiles import data_lines

import smallmat as sm
from call_table import makers
from call_table.matches import FOCAL, scene

ANGLE = 2 / FOCAL
CAMERA = {"model": "SIMPLE_PINHOLE", "width": 640, "height": 480, "params": [FOCAL, 0, 0]}
KINDS = ("usual", "planar", "distant", "forward")
both_estimators = pytest.mark.parametrize("estimate", [sm.estimate_pose, sm.estimate_relative_pose])


def arguments(estimate, x):
    return x.points if estimate is sm.estimate_pose else x.rays_a, x.rays_b


def run(estimate, x, **options):
    return estimate(*arguments(estimate, x), **{"max_angle": ANGLE, **options})


def assert_no_pose(found):
    assert found[0].shape == (4, 4) and np.isnan(found[0]).all() and found[1].dtype == bool and not found[1].any()


def by_poselib(estimate, x):
    poselib, options = pytest.importorskip("poselib"), {"max_reproj_error": 2.0, "max_epipolar_error": 2.0}
    a, b = x.rays_a[:, :2] * FOCAL, x.rays_b[:, :2] * FOCAL
    if estimate is sm.estimate_pose:
        pose, _ = poselib.estimate_absolute_pose(b, x.points, CAMERA, options)
        return sm.make_pose(pose.R, pose.t)
    pose, _ = poselib.estimate_relative_pose(a, b, CAMERA, CAMERA, options)
    return sm.make_pose(pose.R, sm.normalize(pose.t))


def by_opencv(estimate, x):
    a, b, K = x.rays_a[:, :2] * FOCAL, x.rays_b[:, :2] * FOCAL, np.diag([FOCAL, FOCAL, 1])
    if estimate is sm.estimate_pose:
        _, w, t, _ = cv2.solvePnPRansac(x.points, b, K, None, iterationsCount=1000, reprojectionError=2)
        return sm.make_pose(cv2.Rodrigues(w)[0], t[:, 0])
    E, mask = cv2.findEssentialMat(a, b, K, cv2.USAC_ACCURATE, 0.9999, 2.0)
    _, R, t, _ = cv2.recoverPose(E, a, b, K, mask=mask)
    return sm.make_pose(R, t[:, 0])


@pytest.mark.parametrize("peer", [by_poselib, by_opencv])
@pytest.mark.parametrize("seeds", [12, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KINDS)
@both_estimators
def test_as_accurate_as_the_peers(estimate, kind, seeds, peer):
    errors = []
    for x in (scene(seed, 200, 0.6, kind) for seed in range(seeds)):
        pose, inliers = run(estimate, x)
        assert inliers[x.is_right].mean() > 0.97 and inliers[~x.is_right].mean() < 0.07
        errors.append([np.linalg.norm(T - x.b_from_a) for T in (pose, peer(estimate, x))])
    if kind == "planar" and estimate is sm.estimate_relative_pose:  # a second pose may fit as well as the true one
        assert sum(ours < 0.1 for ours, _ in errors) >= seeds / 2
        errors = [pair for pair in errors if max(pair) < 0.1]
    ours, theirs = np.mean(errors, axis=0)
    assert ours < (1.05 if seeds == 100 else 1.2) * theirs


@both_estimators
@both_dtypes
def test_a_fisheye_that_sees_behind_itself(estimate, dtype):
    rng, K, lens = np.random.default_rng(0), np.diag([190.0, 190, 1]), {"dist": [0.003, 0, 0, 0], "model": "fisheye"}
    for T in makers.poses(rng, 5):
        T[:3, 3] = sm.normalize(T[:3, 3])
        points = sm.normalize(rng.normal(size=(300, 3))) * rng.uniform(3, 6, (300, 1))
        pixels = [
            sm.project(x, K, **lens) + rng.normal(0, 0.2, (300, 2)) for x in (points, sm.transform_points(T, points))
        ]
        a, b = (sm.pixel_rays(x, K, **lens) for x in pixels)
        b[:120] = b[119::-1]
        first = points if estimate is sm.estimate_pose else a
        pose, inliers = estimate(first.astype(dtype), b.astype(dtype), max_angle=1 / 190)
        assert pose.dtype == dtype and inliers[b[:, 2] < 0].sum() > 50 and inliers[:120].sum() < 4
        assert_allclose(pose, T, atol=0.005)


@both_estimators
def test_the_mask_is_that_of_the_pose(estimate):
    x = scene(0, 500, 0.7, noise=1)
    pose, inliers = run(estimate, x)
    assert sm.is_pose(pose) and 0.7 < inliers[x.is_right].mean() < 0.99
    if estimate is sm.estimate_pose:
        cosines = sm.dot(sm.normalize(sm.transform_points(pose, x.points)), sm.normalize(x.rays_b))
        assert (inliers == (cosines > np.cos(ANGLE))).all()
    else:
        is_close = abs(sm.epipolar_error(pose, x.rays_a, x.rays_b)) < ANGLE
        assert (inliers <= is_close).all() and (inliers == is_close)[x.is_right].all()
        assert_allclose(np.linalg.norm(pose[:3, 3]), 1)


@both_estimators
def test_a_ray_that_points_away_is_no_inlier(estimate):
    x = scene(0, 100, 1, noise=0)
    x.rays_b[:20] *= -1
    pose, inliers = run(estimate, x)
    assert inliers.tolist() == [False] * 20 + [True] * 80
    assert_allclose(pose, x.b_from_a, atol=1e-10)


@pytest.mark.parametrize("kind", ["usual", "distant", "forward"])
@pytest.mark.parametrize(("count", "share"), [(20, 1), (100, 1), (300, 0.7)])
def test_rays_that_all_point_away_give_no_pose(kind, count, share):
    for x in (scene(seed, count, share, kind) for seed in range(3)):
        assert_no_pose(sm.estimate_pose(x.points, -x.rays_b, max_angle=ANGLE, max_trials=3000))


@pytest.mark.parametrize("chosen", [(21, 30, 0.4), (36, 100, 0.4), (16, 30, 1, "distant"), (48, 100, 0.4, "forward")])
def test_nor_does_a_handful_of_them_that_happens_to_fit(chosen):
    x = scene(*chosen)
    assert_no_pose(sm.estimate_pose(x.points, -x.rays_b, max_angle=ANGLE))


@pytest.mark.parametrize("kind", KINDS)
def test_a_few_right_matches_are_not_taken_for_a_mirror_image(kind):
    for x in (scene(seed, 100, 1, kind) for seed in range(5)):
        x.rays_b[:80] = x.rays_b[79::-1]
        assert run(sm.estimate_pose, x)[1][80:].mean() > 0.9
        assert sm.estimate_pose(x.points[60:90], x.rays_b[60:90], max_angle=ANGLE)[1][20:].mean() >= 0.9


def test_a_square_seen_from_above():
    square, T = np.array([[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]]), np.diag([1.0, -1, -1, 1])
    T[2, 3] = 5
    pose, inliers = sm.estimate_pose(square, sm.transform_points(T, square), max_angle=ANGLE)
    assert inliers.all()
    assert_allclose(pose, T, atol=1e-9)


def test_map_coordinates_cost_no_precision():
    x, offset = scene(0, 200, 0.5), np.array([5e5, 4e6, 0])
    near, inliers = run(sm.estimate_pose, x)
    far, same = run(sm.estimate_pose, x._replace(points=x.points + offset))
    assert (inliers == same).all()
    assert_allclose(sm.invert_pose(far)[:3, 3] - offset, sm.invert_pose(near)[:3, 3], atol=1e-7)
    assert_allclose(far[:3, :3], near[:3, :3], atol=1e-8)


@pytest.mark.parametrize("max_angle", [1e-5, 1e-3, 2e-2])
@pytest.mark.parametrize("width", [3, 50])
def test_nine_distant_points(width, max_angle):
    for seed in range(5):
        points = makers.near([0, 0, 114], [width, width, 14])(np.random.default_rng(seed), 9)
        pose, inliers = sm.estimate_relative_pose(points, np.add(points, [1, 0, 0]), max_angle=max_angle)
        assert inliers.all()
        assert_allclose(pose, sm.make_pose(np.eye(3), [1, 0, 0]), atol=1e-6)


def test_a_plane_gives_a_pose_that_fits_every_match():
    for x in (scene(seed, 50, 1, "planar", noise=0) for seed in range(10)):
        pose, inliers = run(sm.estimate_relative_pose, x)
        assert inliers.all() and abs(sm.epipolar_error(pose, x.rays_a, x.rays_b)).max() < 1e-10


@pytest.mark.parametrize(("count", "share", "noise"), [(30, 1, 0), (8, 1, 0.5), (300, 0.6, 0.5), (1000, 0.9, 2)])
@pytest.mark.parametrize(
    ("estimate", "kind"),
    [(sm.estimate_pose, "line"), (sm.estimate_relative_pose, "line"), (sm.estimate_relative_pose, "rotation")],
)
def test_a_line_or_a_pure_rotation_gives_no_pose(estimate, kind, count, share, noise):
    for seed in range(5):
        assert_no_pose(run(estimate, scene(seed, count, share, kind, noise), max_trials=1000))


def test_a_line_of_points_that_are_not_exact_gives_no_pose():
    for seed in range(5):
        x = scene(seed, 300, 0.6, "line")
        rng = np.random.default_rng(seed)
        points = x.points + rng.normal(size=(300, 3)) * np.where(x.is_right, 0.003, 1)[:, None]
        assert_no_pose(run(sm.estimate_pose, x._replace(points=points)))


@both_estimators
def test_too_little_evidence_gives_no_pose(estimate):
    first, second = arguments(estimate, scene(0, 100, 1, noise=0))
    size = 3 if estimate is sm.estimate_pose else 5
    for chosen in (np.arange(0), np.arange(1), np.arange(size), np.arange(60) % size, np.zeros(40, int)):
        assert_no_pose(estimate(first[chosen], second[chosen], max_angle=ANGLE, max_trials=1000))
    assert estimate(first[: size + 1], second[: size + 1], max_angle=ANGLE)[1].all()
    for rays in (second * np.nan, second * 0, second * 0 + second[0]):
        assert_no_pose(estimate(first, rays, max_angle=ANGLE, max_trials=1000))
    for seed, count in enumerate((10, 30, 100, 1000)):
        assert_no_pose(run(estimate, scene(seed, count, 0), max_trials=3000))


@both_estimators
def test_invalid_matches_are_left_out(estimate):
    first, second = arguments(estimate, scene(0, 2000, 0.7))
    first[200:1000, 1], second[1000:1900, 0], second[1900:1950], first[1950:] = np.nan, np.nan, 0, np.inf
    pose, inliers = estimate(first[::-1], second[::-1], max_angle=ANGLE)
    assert not inliers[:1800].any()
    assert_same((pose, inliers[1800:]), estimate(first[199::-1], second[199::-1], max_angle=ANGLE))


@both_estimators
def test_the_seed_alone_decides_the_answer(estimate, threads):
    x = scene(0, 3000, 0.4)
    threads(1)
    found = run(estimate, x, seed=7)
    threads(2)
    assert_same(run(estimate, x, seed=7), found)
    assert (run(estimate, x, seed=8)[0] != found[0]).any()


@pytest.mark.parametrize(("estimate", "share"), [(sm.estimate_pose, 0.1), (sm.estimate_relative_pose, 0.3)])
def test_confidence_and_max_trials(estimate, share):
    def successes(**options):
        scenes = (scene(seed, 300, share) for seed in range(15))
        return sum(abs(run(estimate, x, **options)[0] - x.b_from_a).max() < 0.05 for x in scenes)

    assert successes() == 15 and successes(confidence=0.9) >= 12 and successes(max_trials=32) < 8
    assert run(estimate, scene(0, 50, 1, noise=0), confidence=1, max_trials=300)[1].all()


@both_estimators
def test_kinds_and_dtypes(estimate):
    torch = pytest.importorskip("torch")
    a, b = (x.astype(np.float32) for x in arguments(estimate, scene(0, 100, 0.7)))
    pose, inliers = estimate(a, b, max_angle=ANGLE)
    tensor = torch.tensor(a, requires_grad=True)
    with pytest.raises(ValueError, match=r"needs a gradient.*detach"):
        estimate(tensor, b, max_angle=ANGLE)
    with torch.no_grad():
        assert_same(tuple(x.numpy() for x in estimate(tensor, b, max_angle=ANGLE)), (pose, inliers))
    with pytest.raises(TypeError, match="outside vmap"):
        torch.vmap(lambda x: estimate(x, b, max_angle=ANGLE))(tensor.detach()[None])
    assert_same(estimate(a, b.tolist(), max_angle=np.float64(ANGLE)), (pose, inliers))
    assert estimate(a, b.astype(float), max_angle=ANGLE)[0].dtype == np.float64
    assert pickle.loads(pickle.dumps(estimate)) is estimate


def test_inside_torch_compile():
    torch = pytest.importorskip("torch")
    points, rays = map(torch.tensor, arguments(sm.estimate_pose, scene(0, 100, 0.7)))

    def doubled(points, rays):
        return 2 * sm.estimate_pose(points, 2 * rays, max_angle=ANGLE)[0]

    assert torch.equal(torch.compile(doubled, backend="eager")(points, rays), doubled(points, rays))


@both_estimators
@pytest.mark.parametrize(
    ("shapes", "options", "error", "message"),
    [
        ([(9, 3), (9, 2)], {}, ValueError, r"has shape \(9, 2\), but it takes \(N, 3\); for pixels, use pixel_rays"),
        ([(2, 9, 3), (2, 9, 3)], {}, ValueError, "once for each problem"),
        ([(9, 3), (1, 3)], {}, ValueError, "one for each of"),
        ([(3,), (3,)], {}, ValueError, r"takes \(N, 3\)$"),
        *((None, {"max_angle": x}, ValueError, "focal length") for x in (0, -1, 2.0, np.nan)),
        *((None, {"confidence": x}, ValueError, "confidence is") for x in (0, 99, np.nan)),
        (None, {"max_angle": "0.1"}, TypeError, "takes a number"),
        (None, {"max_trials": 0}, ValueError, "max_trials is 0"),
        (None, {"max_trials": 1e5}, TypeError, "takes an integer"),
        (None, {"seed": None}, TypeError, "takes an integer"),
        (None, {"seed": -1}, ValueError, "seed is -1"),
    ],
)
def test_errors(estimate, shapes, options, error, message):
    with pytest.raises(error, match=f"^{estimate.__name__}: .*{message}"):
        estimate(*map(np.ones, shapes or [(9, 3)] * 2), **{"max_angle": ANGLE, **options})


@pytest.fixture
def colmap(data):
    """Each image's pose, its points' ids, the points, and their rays. Then the angle of four pixels."""
    folder = data / "colmap"
    points = {x[0]: x[1:] for x in (line.numbers(line.fields[:4], 4) for line in data_lines(folder / "points3D.txt"))}
    cameras = {float(line.fields[0]): list(map(float, line.fields[4:])) for line in data_lines(folder / "cameras.txt")}
    images = []
    for _, pose, camera, seen in reproject_colmap.read_images(folder / "images.txt"):
        f, cx, cy, k = cameras[camera]
        rays = sm.pixel_rays(seen[:, :2], [[f, 0, cx], [0, f, cy], [0, 0, 1]], dist=[k, 0, 0, 0, 0])
        images.append((pose, seen[:, 2], np.array([points[i] for i in seen[:, 2]]), rays))
    return images, 4 / f


def half_shuffled(rays):
    chosen = np.random.default_rng(0).permutation(len(rays))[: len(rays) // 2]
    rays = rays.copy()
    rays[chosen] = rays[np.roll(chosen, 1)]
    return rays


def test_every_image_of_a_real_model_with_half_its_matches_shuffled(colmap):
    images, angle = colmap
    assert len(images) == 8
    for truth, _, points, rays in images:
        pose, inliers = sm.estimate_pose(points, half_shuffled(rays), max_angle=angle)
        turn, depth = sm.between(truth, pose), np.median(sm.transform_points(truth, points)[:, 2])
        assert 0.48 < inliers.mean() < 0.52 and sm.rotation_angle(turn[:3, :3]) < 2e-3
        assert np.linalg.norm(turn[:3, 3]) < 2e-3 * depth


def test_pairs_of_a_real_model_with_half_their_matches_shuffled(colmap):
    (images, angle), errors = colmap, []
    for k, (a_from_world, ids_a, _, rays_a) in enumerate(images):
        for b_from_world, ids_b, _, rays_b in images[:k]:
            _, in_a, in_b = np.intersect1d(ids_a, ids_b, return_indices=True)
            if len(in_a) >= 200:
                pose, _ = sm.estimate_relative_pose(rays_a[in_a], half_shuffled(rays_b[in_b]), max_angle=angle)
                truth = sm.compose(b_from_world, sm.invert_pose(a_from_world))
                errors.append(abs(pose - sm.make_pose(truth[:3, :3], sm.normalize(truth[:3, 3]))).max())
    assert len(errors) >= 7 and np.max(errors) < 0.05


def two_views(points, b_from_a, rng):
    seen = (points, sm.transform_points(b_from_a, points))
    return [x / x[:, 2:] + rng.normal(0, 0.5 / FOCAL, x.shape) * [1, 1, 0] for x in seen]


def box(rng, count):
    return rng.uniform([-2, -2, 4], [2, 2, 8], (count, 3))


@pytest.mark.parametrize(("right", "shared"), [(100, 100), (50, 60)])
def test_many_matches_of_one_pixel_do_not_outvote_the_right_ones(right, shared):
    truth = sm.se3_exp([1, 0, 0.2, 0, -0.15, 0])
    for rng in map(np.random.default_rng, range(10)):
        a, b = two_views(box(rng, right + shared), truth, rng)
        b[:shared] = b[0]
        pose, inliers = sm.estimate_relative_pose(a, b, max_angle=ANGLE)
        assert pose[:3, 3] @ sm.normalize(truth[:3, 3]) > 0.99 and inliers[shared:].mean() > 0.9


@both_estimators
@pytest.mark.parametrize("copies", [2, 3])
def test_wrong_matches_that_nearly_repeat_give_no_pose(estimate, copies):
    for rng in map(np.random.default_rng, range(10)):
        points, wrong = (np.tile(box(rng, 30), (copies, 1)) for _ in range(2))
        a, b = (two_views(x, np.eye(4), rng)[0] for x in (points, wrong))
        assert_no_pose(estimate(points if estimate is sm.estimate_pose else a, b, max_angle=ANGLE, max_trials=3000))


def test_a_few_points_off_a_plane_decide_between_its_two_poses():
    truth = sm.se3_exp([0.5, 0, -0.5, 0, -0.1, 0])
    for rng in map(np.random.default_rng, range(30)):
        points = box(rng, 1000)
        points[20:, 2] = 6 + 0.3 * points[20:, 0]
        pose, _ = sm.estimate_relative_pose(*two_views(points, truth, rng), max_angle=ANGLE)
        assert pose[:3, 3] @ sm.normalize(truth[:3, 3]) > 0.99
