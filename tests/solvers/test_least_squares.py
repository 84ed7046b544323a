"""What `least_squares` finds, against known answers and against SciPy."""

import numpy as np
import pytest
from scipy import optimize

import smallmat as sm
from smallmat import Mat3, Pose, Pose2, Rot3, Scalar, Shape, Sim3, Term, Unknown, Vec2, Vec3, least_squares, take

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
K = np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]])


@sm.fuse
def offset(x: Scalar, wanted: Scalar) -> Scalar:
    return x - wanted


@sm.fuse
def difference(a: Scalar, b: Scalar, wanted: Scalar) -> Scalar:
    return b - a - wanted


@sm.fuse
def reprojection(T: Pose, point: Vec3, K: Mat3, pixel: Vec2) -> Vec2:
    return sm.project(point, K, cam_from_world=T) - pixel


@sm.fuse
def two_lines(v: Vec2, wanted: Vec2) -> Vec2:
    return np.array([v[0] + v[1], v[1]]) - wanted


def solved(f, start, *args, **limits):
    x = Unknown(start, **limits)
    solution = least_squares(Term(f, x, *args))
    assert np.all(solution.converged)
    return solution[x]


def test_no_step_gains_by_putting_points_behind_the_camera():
    points = np.array([[-0.5, -0.5, 2], [0.5, -0.5, 2.5], [0.5, 0.5, 3], [-0.5, 0.5, 2.2]])
    pixels, start = sm.project(points, K), sm.se3_exp([0, 0, 10, 0, 0, 0])
    H, g, *_ = sm.normal_equations(reprojection, wrt="T")(start, points, K, pixels)
    undamped = sm.compose(start, sm.se3_exp(np.linalg.solve(H, -g)))
    assert (sm.transform_points(undamped, points)[:, 2] < 0).all()
    solution = least_squares(Term(reprojection, T := Unknown(start), points, K, pixels))
    assert solution.used == 4 and solution.converged and solution.steps < 30
    np.testing.assert_allclose(solution[T], np.eye(4), atol=1e-10)


@sm.fuse
def within(x: Scalar, wanted: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return sm.where((low < x) & (x < high), x - wanted, np.nan)


def test_a_step_may_not_swap_one_invalid_record_for_another():
    """The first record would be lost, and the second gained, on the way to 10."""
    with pytest.warns(RuntimeWarning, match="has not converged"):
        solution = least_squares(Term(within, x := Unknown(0.0), 10, [-9, 5], [1, 20]), max_steps=1000)
    assert 0.99 < solution[x] < 1 and solution.used == 1 and not solution.converged and solution.steps < 1000


@pytest.mark.parametrize("shape", [(), (3, 1)])
def test_a_record_that_becomes_valid_is_not_held_against_a_step(shape):
    wanted, low = (np.reshape(x, (1,) * len(shape[1:]) + (2,)) for x in ([2.0, 20], [-9, 1]))
    solution = least_squares(Term(within, x := Unknown(np.zeros(shape)), wanted, low, 99))
    np.testing.assert_allclose(solution[x], np.full(shape, 11.0))
    assert np.all(solution.used == 2) and np.allclose(solution.cost, 81)


def test_a_problem_with_nothing_held_and_a_record_that_nothing_reaches():
    x = Unknown([0.0, 0, 0, 7])
    solution = least_squares(Term(difference, take(x, [0, 1, 0]), take(x, [1, 2, 2]), [1, 1, 2.3]))
    np.testing.assert_allclose(np.diff(solution[x][:3]), [1.1, 1.1], rtol=1e-12)
    assert solution[x][3] == 7 and abs(solution[x][:3].mean()) < 1e-3
    assert (solution.cost, solution.used, solution.converged) == (pytest.approx(0.015), 3, True)


@pytest.mark.parametrize("start", [1e-12, 0, 3, -1e30])
def test_the_size_of_the_start_does_not_matter(start):
    assert solved(offset, start, 3) == pytest.approx(3, rel=1e-14)


@sm.fuse
def square(x: Scalar, wanted: Scalar) -> Scalar:
    return x * x - wanted


def test_heavy_damping_is_not_taken_for_convergence():
    np.testing.assert_allclose(solved(square, 10.0 ** np.arange(-14, 8), 4), 2, rtol=1e-14)
    np.testing.assert_allclose(solved(square, [0.3, 2, 50], -1), 0, atol=1e-4)


@pytest.mark.parametrize("start", [[0, 0], [1, 1], [1e-12, 5], [-4, 9], [0, 2]])
@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_bound_is_no_clipping(start, is_indexed):
    v = Unknown([start], lower=[0, -np.inf])
    solution = least_squares(Term(two_lines, take(v, [0]) if is_indexed else v, [1, 2]))
    np.testing.assert_allclose(solution[v], [[0, 1.5]], atol=1e-9)


@sm.fuse
def linear(x: Shape(5), row: Shape(5), wanted: Scalar) -> Scalar:
    return row @ x - wanted


def test_bounds_against_scipy():
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(200, 8, 5)) + rng.normal(size=(200, 8, 1)) * 3, rng.normal(size=(200, 8)) * 3
    found = solved(linear, rng.uniform(-0.5, 1, (200, 1, 5)), A, b, lower=-0.5, upper=1)[:, 0]
    expected = [optimize.lsq_linear(*problem, (-0.5, 1), "bvls").x for problem in zip(A, b)]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert (found == -0.5).sum() > 50 and (found == 1).sum() > 50


def rosenbrock(v: Vec2) -> Vec2:
    return np.array([10 * (v[1] - v[0] ** 2), 1 - v[0]])


def badly_scaled(v: Vec2) -> Vec3:
    return np.array([v[0] - 1e6, v[1] - 2e-6, v[0] * v[1] - 2])


def jennrich(v: Vec2) -> Shape(10):
    k = np.arange(1, 11)
    return 2 + 2 * k - np.exp(k * v[0]) - np.exp(k * v[1])


def freudenstein(v: Vec2) -> Vec2:
    return np.array([-13 + v[0] + ((5 - v[1]) * v[1] - 2) * v[1], -29 + v[0] + ((v[1] + 1) * v[1] - 14) * v[1]])


def powell(v: Shape(4)) -> Shape(4):
    return np.array([v[0] + 10 * v[1], 5**0.5 * (v[2] - v[3]), (v[1] - 2 * v[2]) ** 2, 10**0.5 * (v[0] - v[3]) ** 2])


def steep(v: Vec2) -> Vec2:
    return np.array([np.exp(v[0]) - 2, v[0] + v[1]])


def brown_dennis(v: Shape(4)) -> Shape(20):
    t = np.arange(1, 21) / 5
    return (v[0] + t * v[1] - np.exp(t)) ** 2 + (v[2] + v[3] * np.sin(t) - np.cos(t)) ** 2


@pytest.mark.parametrize(
    ("f", "start"),
    [
        (rosenbrock, [-1.2, 1]),
        (badly_scaled, [1, 1]),
        (jennrich, [0.3, 0.4]),
        (freudenstein, [0.5, -2]),
        (powell, [3, -1, 0, 1]),
        (steep, [40, 1]),
        (brown_dennis, [25, 5, -5, -1]),
    ],
)
def test_hard_problems_against_minpack(f, start):
    """All but `steep` are from Moré, Garbow and Hillstrom (1981)."""
    solution = least_squares(Term(sm.fuse(f), Unknown(start)), max_steps=150)
    assert solution.converged
    assert solution.cost == pytest.approx(optimize.least_squares(f, start, method="lm").cost, rel=1e-6, abs=1e-20)


@sm.fuse
def decay(p: Vec3, t: Scalar, y: Scalar) -> Scalar:
    return p[0] * np.exp(-p[1] * t) + p[2] - y


@pytest.mark.parametrize("loss", [None, "huber", "cauchy"])
def test_separate_problems_against_scipy(loss):
    rng, t = np.random.default_rng(0), np.linspace(0, 4, 40)
    truth = rng.uniform(0.5, 3, (6, 1, 3))
    y = decay(truth, t[None], 0) + 0.05 * rng.standard_t(2, (6, 40))
    y[4, ::2] = y[5] = np.nan
    p, options = Unknown(np.ones((6, 1, 3))), {"loss": loss, "loss_scale": 0.1} if loss else {}
    solution = least_squares(Term(decay, p, t[None], y, **options))
    assert solution.used.T.tolist() == [[40, 40, 40, 40, 20, 0]] and solution.converged.T.tolist() == [[1] * 5 + [0]]
    assert np.isnan(solution.cost[5]) and solution.steps[5] == 0 and (solution[p][5] == 1).all()
    for k in range(5):
        known = np.isfinite(y[k])
        theirs = optimize.least_squares(
            decay, np.ones(3), loss=loss or "linear", f_scale=0.1, args=(t[known], y[k, known])
        )
        assert solution.cost[k, 0] == pytest.approx(theirs.cost, rel=1e-6)
        alone = least_squares(Term(decay, Unknown(np.ones(3)), t, y[k], **options))
        assert (alone.steps, alone.cost) == (solution.steps[k, 0], pytest.approx(solution.cost[k, 0], rel=1e-12))


@sm.fuse
def wide(a: Shape(9), b: Shape(9), row: Shape(18), wanted: Scalar) -> Scalar:
    return row[:9] @ a + row[9:] @ b - wanted


@pytest.mark.parametrize("batch", [pytest.param((), marks=pytest.mark.slow), (3,), (0,)])
def test_several_unknowns_too_large_for_one_kernel(batch):
    rng, axis = np.random.default_rng(0), (1,) * len(batch)
    A, truth = rng.normal(size=(*batch, 30, 18)), rng.normal(size=(*batch, *axis, 18))
    truth[..., 17] = 0
    a, b = (Unknown(np.zeros((*batch, *axis, 9)), locked=np.arange(9) == k) for k in (-1, 8))
    solution = least_squares(Term(wide, a, b, A, (A * truth).sum(-1)))
    np.testing.assert_allclose(np.concatenate([solution[a], solution[b]], -1), truth, atol=1e-12)
    assert np.shape(solution.cost) == (*batch, *axis) and (solution[b][..., 8] == 0).all()


def moving(annotation, act):
    def miss(x, point, wanted):
        return act(x, point) - wanted

    size = 2 if annotation is Pose2 else 3
    miss.__annotations__ = {"x": annotation, "point": Shape(size), "wanted": Shape(size), "return": Shape(size)}
    return sm.fuse(miss), size


@pytest.mark.parametrize(
    ("annotation", "act", "exp", "n"),
    [
        (Pose, sm.transform_points, lambda x: sm.se3_exp(x)[..., :3, :], 6),
        (Rot3, sm.matvec, sm.so3_exp, 3),
        (Pose2, sm.se2_transform, sm.se2_exp, 3),
        pytest.param(Sim3, sm.sim3_transform, sm.sim3_exp, 7, marks=pytest.mark.slow),
    ],
)
def test_a_group_moves_in_its_tangent_space(annotation, act, exp, n):
    rng, (miss, size) = np.random.default_rng(0), moving(annotation, act)
    truth, start = exp(rng.normal(0, 0.4, (2, 4, 1, n)))
    points = rng.normal(size=(1, 10, size))
    found = solved(miss, start, points, miss(truth, points, np.zeros(size)), held=[-1])
    np.testing.assert_allclose(found[:3], truth[:3], atol=1e-12)
    assert (found[3] == start[3]).all()


def test_an_exact_answer_with_zeros_in_it_is_reached_in_a_few_steps():
    """Those elements could go on shrinking for ever, long after the others have run out of digits."""
    miss = moving(Pose, sm.transform_points)[0]
    assert least_squares(Term(miss, Unknown(np.eye(4)), np.eye(3), np.eye(3) + np.array([2, 0, 0]))).steps < 6


@sm.fuse
def lopsided(v: Vec2, weight: Scalar, far: Scalar) -> Vec2:
    return np.array([weight * (v[0] - far), v[1] ** 3 - 8])


@pytest.mark.parametrize(("weight", "far"), [(1e14, 5e6), (1e-18, 1e18)])
def test_a_large_weight_or_value_does_not_pass_other_steps_off_as_rounding(weight, far):
    assert solved(lopsided, [far, 9], weight, far)[1] == pytest.approx(2, rel=1e-9)


def test_a_built_in_function_lines_an_unknown_up_by_its_own_rule():
    points = np.random.default_rng(0).normal(size=(3, 3, 3))
    points[1, 0] = np.nan
    poses = Unknown(np.tile(np.eye(4), (3, 1, 1)), locked=[False] * 3 + [True] * 3)
    solution = least_squares(Term(sm.transform_points, poses, points))
    np.testing.assert_allclose(solution[poses], sm.make_pose(np.eye(3), -np.nanmean(points, 1)), atol=1e-12)
    assert solution.used.tolist() == [3, 2, 3]


def test_progress_and_the_limit_on_steps():
    seen, term = [], Term(sm.fuse(rosenbrock), Unknown([-1.2, 1]))
    solution = least_squares(term, callback=lambda *x: seen.append(x))
    steps, costs = zip(*seen)
    assert steps == tuple(range(1, solution.steps + 1)) and sorted(costs)[::-1] == list(costs)
    assert costs[-1] == solution.cost
    with pytest.warns(RuntimeWarning, match="has not converged after 3 steps") as caught:
        short = least_squares(term, max_steps=3)
    assert (short.steps, short.converged, short.cost, caught[0].filename) == (3, False, costs[2], __file__)
    noisy = Term(sm.fuse(jennrich), Unknown([0.3, 0.4]))
    assert least_squares(noisy, tolerance=0.01).steps < least_squares(noisy).steps
    assert least_squares(noisy, tolerance=0).converged


def test_a_term_with_no_valid_record():
    x = Unknown(1.0)
    assert least_squares(Term(offset, x, np.nan), Term(offset, x, np.empty(0)), Term(offset, x, [2, 4])).cost == 1
    with pytest.warns(RuntimeWarning, match="no valid record"):
        solution = least_squares(Term(offset, x, [np.nan, np.inf]))
    assert np.isnan(solution.cost) and (solution[x], solution.used, solution.converged) == (1, 0, False)


def test_a_cost_that_overflows_is_no_minimum():
    with pytest.warns(RuntimeWarning, match="the cost is inf at the start"):
        assert not least_squares(Term(offset, Unknown(1e200), 3)).converged


def test_a_numpy_scalar_keeps_its_dtype():
    assert type(solved(offset, np.float32(1), 3)) is np.float32


def pose_term(**limits):
    return Term(reprojection, Unknown(np.tile(np.eye(4), (2, 1, 1)), **limits), [0, 0, 1], K, [0, 0])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Unknown([0, np.nan]), ValueError, r"start is nan at \[1\]"),
        (lambda: Unknown("text"), TypeError, "Unknown: start is a str"),
        (lambda: Unknown([0, 0], lower=[0, 2], upper=1), ValueError, r"lower is above upper at \[1\]"),
        (lambda: Unknown([0, 0], lower=np.nan), ValueError, "lower is nan"),
        (lambda: Unknown([0, 0], upper=[1, 1, 1]), ValueError, r"upper has shape \(3,\)"),
        (lambda: Unknown([0, 0], held=[2]), IndexError, "held has the index 2"),
        (lambda: Unknown([0, 0], held=[0.0]), TypeError, "integer indices or a mask"),
        (lambda: Unknown([0, 0], locked=[0, 1]), TypeError, "mask of booleans"),
        (lambda: pose_term(held=[True]), ValueError, r"held of T of reprojection is a mask of shape \(1,\)"),
        (lambda: pose_term(locked=[True] * 16), ValueError, r"takes \(6,\)"),
        (lambda: pose_term(lower=0), ValueError, "is a pose, so it cannot have lower or upper"),
        (lambda: Term(two_lines, Unknown([0, 0], held=[0]), [1, 2]), ValueError, "use locked"),
        (lambda: Term(two_lines, Unknown([0, 0, 0]), [1, 2]), ValueError, r"two_lines: v has shape \(3,\)"),
        (lambda: Term(two_lines, Unknown([0, 0])), TypeError, "missing a required argument: 'wanted'"),
        (lambda: Term(two_lines, [0, 0], [1, 2]), TypeError, "no argument of two_lines is an Unknown"),
        (lambda: Term(rosenbrock, Unknown([0, 0])), TypeError, "see smallmat.fuse"),
        (lambda: Term(offset, Unknown(0), 1, loss="square"), ValueError, "loss is 'square'"),
        (lambda: Term(offset, take(Unknown([0, 0]), [0, 2]), 1), IndexError, "take from x of offset, index 2"),
        (lambda: Term(offset, Unknown(0), take([1, 2], [0, 2])), IndexError, "2"),
        (lambda: Term(offset, sm.norm(Unknown([0, 0])), 1), TypeError, "stands only in a Term"),
        (lambda: Term(moving(Rot3, sm.matvec)[0], x := Unknown(np.eye(3)), x, x), TypeError, "a rotation as x of"),
        (lambda: [pose_term()], TypeError, r"pass \*terms"),
    ],
)
def test_bad_input_is_refused_before_any_step(make, error, message):
    with pytest.raises(error, match=message):
        least_squares(make(), callback=lambda *_: pytest.fail("it took a step"))


@pytest.mark.parametrize("options", [{"max_steps": -1}, {"max_steps": 1.5}, {"tolerance": np.nan}, {"callback": 1}])
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match=f"least_squares: {next(iter(options))} is"):
        least_squares(pose_term(), **options)


def test_a_solution_knows_only_its_own_unknowns():
    with pytest.raises(KeyError, match="not an Unknown of the terms"):
        least_squares(Term(offset, Unknown(0), 1))[Unknown(0)]


@sm.fuse
def eight_columns(x: Shape(8), a: Shape(8), b: Scalar) -> Scalar:
    return x @ a - b


@pytest.mark.parametrize("columns", ["powers", "exponentials", "correlated"])
def test_bounds_on_columns_that_are_nearly_alike(columns):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 40)[:, None]
    correlated = rng.normal(size=(40, 8)) + 1000 * rng.normal(size=(40, 1))
    A = {"powers": t ** np.arange(8), "exponentials": np.exp(-t * np.arange(1, 9)), "correlated": correlated}[columns]
    b = rng.uniform(-0.3, 1, (100, 8)) @ A.T + rng.normal(0, 0.01, (100, 40))
    solution = least_squares(Term(eight_columns, Unknown(np.zeros((100, 1, 8)), lower=0, upper=0.7), A[None], b))
    best = [optimize.lsq_linear(A, own, (0, 0.7), method="bvls", tol=1e-14).cost for own in b]
    assert solution.converged.all() and (solution.cost[:, 0] < np.multiply(best, 1 + 1e-6)).all()


@pytest.mark.parametrize("outlier", [1e10, 3.4e38])
def test_one_huge_outlier_does_not_end_the_search(outlier):
    points = np.random.default_rng(0).uniform([-2, -2, 4], [2, 2, 8], (50, 3))
    pixels, T = sm.project(points, K), Unknown(sm.se3_exp([0.5, 0.5, -0.5, 0.3, 0.3, -0.2]))
    pixels[0] = outlier
    solution = least_squares(Term(reprojection, T, points, K, pixels, loss="huber"))
    assert solution.converged and abs(solution[T] - np.eye(4)).max() < 0.005


def test_a_cost_that_is_flat_because_no_record_has_weight_has_not_converged():
    with pytest.warns(RuntimeWarning, match="none has weight"):
        assert not least_squares(Term(offset, Unknown(10.0), [0.1, -0.2], loss="tukey")).converged


def test_the_start_of_a_pose_is_one():
    points, truth = np.random.default_rng(0).uniform([-2, -2, 4], [2, 2, 8], (50, 3)), sm.se3_exp([0.1] * 6)
    pixels = sm.project(points, K, cam_from_world=truth)
    np.testing.assert_allclose(solved(reprojection, truth.round(2), points, K, pixels), truth, atol=1e-9)
    for start in (np.zeros((4, 4)), np.diag([1.0, -1, 1, 1]), np.diag([2.0, 2, 2, 1])):
        with pytest.raises(ValueError, match="is not a pose"):
            solved(reprojection, start, points, K, pixels)
