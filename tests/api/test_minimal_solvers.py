"""`p3p`, `essential_5pt`, `decompose_essential` and `epipolar_error`, beyond their rows of the call table."""

import numpy as np
import oracles
import pytest
from helpers import both_dtypes
from numpy.testing import assert_allclose

import smallmat as sm
from call_table import makers

SCENES = {  # the centre and the half widths of a box of points, in a camera's axes
    "usual": ([0, 0, 4], 1.5),
    "distant": ([0, 0, 30], 10),
    "planar": ([0, 0, 4], [2, 2, 0]),
    "all around": ([0, 0, 0], 3),
}


def problems(scene, size, count=2000):
    """Poses, points in the axes of one camera, and those points in the axes of the other."""
    rng = np.random.default_rng(0)
    T, a = makers.poses(rng, count, 1), makers.several(makers.near(*SCENES[scene]), size)(rng, count)
    return T, a, oracles.transform_points(T.repeat(size, 0), a.reshape(-1, 3)).reshape(a.shape)


def essential_of(T):
    return oracles.hat(T[:, :3, 3]) @ T[:, :3, :3] / (np.linalg.norm(T[:, :3, 3], axis=1) * 2**0.5)[:, None, None]


def nearest(solutions, truth):
    """The distance to the nearest solution, and inf where there is none."""
    return np.nan_to_num(abs(solutions - truth[..., None, :, :]).max((-2, -1)), nan=np.inf).min(-1)


def many(x, dtype=np.float64):
    """One problem as a batch, for which the kernel is already compiled."""
    return np.tile(np.asarray(x, dtype), (40, 1, 1))


def assert_solutions_come_first(solutions):
    is_solution = np.isfinite(solutions).all((2, 3))
    assert np.isnan(solutions[~is_solution]).all()
    assert (is_solution[:, :-1] >= is_solution[:, 1:]).all()


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize(("dtype", "tolerance", "share"), [(np.float64, 1e-6, 0.999), (np.float32, 1e-2, 0.98)])
def test_p3p_finds_the_true_pose_and_only_solutions(scene, dtype, tolerance, share):
    T, rays, points = problems(scene, 3)
    found = sm.p3p(points.astype(dtype), rays.astype(dtype))
    assert (nearest(found, np.linalg.inv(T)) < tolerance).mean() >= share
    assert_solutions_come_first(found)
    seen = points[:, None] @ found[..., :3, :3].swapaxes(2, 3) + found[..., None, :3, 3]
    assert np.nanmax(abs(sm.normalize(seen) - sm.normalize(rays)[:, None])) < tolerance
    assert not (np.diff(np.linalg.norm(seen[:, :, 0], axis=-1)) < -tolerance).any()


@both_dtypes
@pytest.mark.parametrize(
    ("points", "t"),
    [
        ([[0, 0, 0], [2, 0, 0], [0, 2, 0]], [0, 0, 4]),  # a double root
        ([[-1, 0, 4], [1, 0, 5], [0, 0, 7]], [0, 0, 0]),  # the camera is in the triangle's plane
        ([[1, 0, 0], [-0.5, 0.75**0.5, 0], [-0.5, -(0.75**0.5), 0]], [0, 0, 3]),
        ([[0, 1, 0], [-1, 0, 0], [1, 0, 0]], [0, 0, 3]),
        (np.eye(3), [0, 0, 0]),  # rays at right angles
    ],
)
def test_p3p_on_special_triangles_in_every_order(points, t, dtype):
    for order in ([0, 1, 2], [1, 2, 0], [2, 0, 1], [0, 2, 1], [1, 0, 2], [2, 1, 0]):
        corners = np.array(points)[order]
        found = sm.p3p(many(corners, dtype), many(corners + t, dtype))[0]
        assert nearest(found, sm.make_pose(np.eye(3), t)) < 30 * np.finfo(dtype).eps ** 0.5


@both_dtypes
def test_degenerate_problems_have_no_solution(dtype):
    line, triangle = np.outer([1, 2, 4], [0.1, 0.2, 0.7]) + 0.3, np.eye(3) + 1
    for points, rays in ((line, line + 1), (triangle[[0, 1, 1]], triangle), (triangle, triangle * [[0], [1], [1]])):
        assert np.isnan(sm.p3p(many(points, dtype), many(rays, dtype))).all()
    _, a, b = problems("usual", 5, 40)
    assert np.isnan(sm.essential_5pt(*(np.take(x, [0, 1, 2, 3, 0], 1).astype(dtype) for x in (a, b)))).all()
    for E in (np.zeros((3, 3)), np.eye(3), np.ones((3, 3)), np.full((3, 3), np.nan)):
        assert np.isnan(sm.decompose_essential(many(E, dtype))).all()


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_lengths_do_not_matter(scale):
    _, a, b = problems("usual", 5, 40)
    E = sm.essential_5pt(a, b)
    assert_allclose(sm.essential_5pt(a * scale, b / scale), E, atol=1e-9)
    assert_allclose(sm.decompose_essential(E[:, 0] * scale), sm.decompose_essential(E[:, 0] * 1), atol=1e-12)
    points, rays = a[:, :3] * 1, b[:, :3] * 1
    assert_allclose(sm.p3p(points * scale, rays / scale)[..., :3, 3] / scale, sm.p3p(points, rays)[..., :3, 3], 1e-7)


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize(("dtype", "tolerance", "share"), [(np.float64, 1e-6, 0.99), (np.float32, 1e-2, 0.8)])
def test_five_points_find_the_true_matrix_and_only_solutions(scene, dtype, tolerance, share):
    T, a, b = problems(scene, 5)
    found, truth = sm.essential_5pt(a.astype(dtype), b.astype(dtype)), essential_of(T)
    assert (np.minimum(nearest(found, truth), nearest(found, -truth)) < tolerance).mean() >= share
    assert_solutions_come_first(found)
    residuals = ((sm.normalize(b)[:, None] @ found) * sm.normalize(a)[:, None]).sum(-1)
    assert np.nanmax(abs(residuals)) < 100 * np.finfo(dtype).eps ** 0.75
    values = np.linalg.svd(found[np.isfinite(found[..., 0, 0])], compute_uv=False)
    assert abs(values - [0.5**0.5, 0.5**0.5, 0]).max() < 100 * np.finfo(dtype).eps ** 0.75


@pytest.mark.parametrize("t", np.eye(3))
def test_five_points_for_a_motion_along_an_axis(t):
    _, a, _ = problems("usual", 5)
    found, truth = sm.essential_5pt(a, a + t), sm.hat(t) / 2**0.5
    assert (np.minimum(nearest(found, truth), nearest(found, -truth)) < 1e-6).mean() > 0.98


def test_the_solvers_find_what_poselib_finds():
    poselib = pytest.importorskip("poselib")
    _, a, b = problems("usual", 5, 300)
    a, b, points = sm.normalize(a), sm.normalize(b), a[:, :3] * 1
    gaps = [
        nearest(ours, sm.make_pose(pose.R, pose.t))
        for ours, *problem in zip(sm.p3p(points, b[:, :3] * 1), b[:, :3], points)
        for pose in poselib.p3p(*problem)
    ]
    assert len(gaps) > 400 and max(gaps) < 1e-6
    gaps = [
        min(nearest(ours, sign * E / np.linalg.norm(E)) for sign in (1, -1))
        for ours, *problem in zip(sm.essential_5pt(a, b), a, b)
        for E in poselib.essential_matrix_5pt(*problem)
    ]
    assert len(gaps) > 1000 and np.mean(np.less(gaps, 1e-3)) > 0.99


@pytest.mark.parametrize(("solver", "size"), [(sm.p3p, 3), (sm.essential_5pt, 5)])
def test_absent_solutions_do_not_spoil_a_gradient(solver, size):
    torch = pytest.importorskip("torch")
    _, *arrays = problems("usual", size, 37)
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    found = solver(*tensors)
    assert found.isnan().any()
    gradients = torch.autograd.grad(found, tensors, 2 * found.detach() - 1)  # NaN for the absent ones
    steps = np.random.default_rng(1).normal(0, 1e-8, np.shape(arrays))
    ahead, behind = (np.nansum((solver(*(arrays + x)) - 0.5) ** 2, axis=(1, 2, 3)) for x in (steps, -steps))
    assert_allclose(
        (np.array([x.numpy() for x in gradients]) * steps).sum((0, 2, 3)), (ahead - behind) / 2, 1e-3, 1e-11
    )


def test_an_exact_essential_matrix_has_a_pose_and_a_derivative():
    """Its two singular values are equal, where an SVD has no derivative."""
    torch = pytest.importorskip("torch")
    T, _, _ = problems("usual", 1, 37)
    T[0] = sm.make_pose(np.eye(3), [1, 0, 0])
    E, T[:, :3, 3] = torch.tensor(essential_of(T), requires_grad=True), sm.normalize(T[:, :3, 3])
    found = sm.decompose_essential(E)
    assert nearest(found.detach().numpy(), T).max() < 1e-14
    weights, step = (np.random.default_rng(k).normal(size=x.shape) for k, x in enumerate((found, E)))
    ahead, behind = (oracles.decompose_essential(E.detach().numpy() + h * step) for h in (1e-6, -1e-6))
    (gradient,) = torch.autograd.grad(found, E, torch.tensor(weights))
    assert_allclose((gradient.numpy() * step).sum((1, 2)), ((ahead - behind) * weights).sum((1, 2, 3)) / 2e-6, 1e-6)


def test_the_epipolar_error_is_the_least_turn_of_both_rays():
    T, a, b = problems("all around", 1, 50)
    a, b = sm.normalize(a[:, 0]), sm.normalize(b[:, 0] + np.random.default_rng(1).normal(0, 1e-5, (50, 3)))
    # The best plane through the baseline leaves the least singular value of the rays' parts across it.
    across = np.cross(sm.normalize(T[:, :3, 3])[:, None], np.stack([sm.matvec(T[:, :3, :3], a), b], axis=1))
    assert_allclose(abs(sm.epipolar_error(T, a, b)), np.linalg.svd(across, compute_uv=False)[:, 1], rtol=1e-3)
    assert sm.epipolar_error(sm.make_pose(np.eye(3), [0, 0, 1]), [0, 0, 1], [0, 0, 2]) == 0
    assert np.isnan(sm.epipolar_error(np.eye(4), [0, 0, 1], [0, 1, 1]))


def test_more_matches_are_sent_to_the_estimators():
    with pytest.raises(ValueError, match=r"p3p: points has shape \(4, 3\).*estimate_pose"):
        sm.p3p(np.ones((4, 3)), np.ones((4, 3)))
    with pytest.raises(ValueError, match=r"essential_5pt: rays_a has shape \(8, 3\).*estimate_relative_pose"):
        sm.essential_5pt(np.ones((8, 3)), np.ones((8, 3)))
