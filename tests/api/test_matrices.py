"""Products, solves and decompositions, against LAPACK and mpmath on awkward matrices."""

import functools

import mpmath
import numpy as np
import oracles
import pytest
from backends import on
from helpers import assert_close, assert_same, both_dtypes
from scipy import linalg as lapack  # unlike NumPy's, it computes float32 in float32

import smallmat as sm
from call_table import makers

LARGE = [pytest.param(size, marks=pytest.mark.slow) for size in (5, 7, 8, 9, 12, 16, 19)]
spd_solve = functools.partial(sm.solve, assume="spd")


def T(m):
    return m.swapaxes(-1, -2)


def with_values(values, *, symmetric=False):
    rng, size = np.random.default_rng(0), values.shape[-1]
    left, right = np.linalg.qr(rng.standard_normal((2, len(values), size, size)))[0]
    return left * values[:, None] @ (T(left) if symmetric else right)


def awkward(size, dtype, *, symmetric=False):
    """Repeated, nearly repeated, zero, negative and graded values, and matrices that are already diagonal."""
    rng, eps = np.random.default_rng(1), np.finfo(dtype).eps
    values = rng.choice([0, 1, 1, -1, 1 + 4 * eps, 1 + eps**0.5, 0.5, 0.5**0.5, eps**0.5, eps, eps**3], (3000, size))
    grades = 10.0 ** rng.integers(-6, 7, (500, size))
    graded = grades[:, None] * with_values(rng.standard_normal((500, size)), symmetric=symmetric) * grades[..., None]
    simple = [np.zeros((size, size)), np.ones((size, size)), 0.01 + 0.99 * np.eye(size), np.eye(size)[::-1]]
    m = np.concatenate([with_values(values, symmetric=symmetric), graded, values[:200, None] * np.eye(size), simple])
    return ((m + T(m)) / 2 if symmetric else m).astype(dtype)


def assert_within(epsilons, found, expected, scale, dtype):
    """Record by record."""
    error = abs(found - expected).reshape(len(found), -1).max(1)
    assert (error <= epsilons * np.finfo(dtype).eps * scale).all()


def assert_orthonormal(vectors, dtype):
    wide = vectors.astype(np.longdouble)
    assert_within(16, T(wide) @ wide, np.eye(wide.shape[-1]), 1, dtype)


def as_mpmath(m):
    return mpmath.matrix(m.astype(float).tolist())


@on("numpy", "interpreter", "cuda")
@both_dtypes
@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_eigh_is_backward_stable(size, dtype, backend):
    m = awkward(size, dtype, symmetric=True)[:: -30 if hasattr(backend, "torch") else -1]
    values, vectors = backend.call(sm.eigh, np.where(np.tri(size, dtype=bool), m, np.nan))
    expected = np.linalg.eigvalsh(m.astype(float))
    assert (np.diff(values) >= 0).all()
    assert_orthonormal(vectors, dtype)
    assert_within(16, values, expected, abs(expected).max(1), dtype)
    assert_within(16, vectors.astype(np.longdouble) * values[:, None] @ T(vectors), m, abs(expected).max(1), dtype)


@both_dtypes
@pytest.mark.parametrize("size", [2, 3])
def test_svd_is_backward_stable(size, dtype):
    m = awkward(size, dtype)
    (U, S, Vh), expected = sm.svd(m), np.linalg.svd(m.astype(float))[1]
    assert (np.diff(S) <= 0).all() and not np.signbit(S).any()
    assert_orthonormal(U, dtype)
    assert_orthonormal(Vh, dtype)
    assert_within(16, S, expected, expected[:, 0], dtype)
    assert_within(16, U.astype(np.longdouble) * S[:, None] @ Vh, m, expected[:, 0], dtype)


@both_dtypes
def test_the_nearest_rotation_is_proper_and_best_at_every_rank(dtype):
    m = awkward(3, dtype)
    R, (U, S, Vh) = sm.orthonormalize(m).astype(float), np.linalg.svd(m.astype(float))
    assert_orthonormal(R, dtype)
    assert (np.linalg.det(R) > 0).all()
    assert_within(16, (R * m).sum((1, 2)), S[:, 0] + S[:, 1] + S[:, 2] * np.linalg.det(U @ Vh), S[:, 0], dtype)
    assert_close(sm.orthonormalize(np.diag([-18, 8, 2]).astype(dtype)), np.diag([-1, 1, -1]), dtype, 1)


def test_close_eigenvalues_keep_their_digits():
    m = np.ones((3, 3)) + np.diag([0, 2.0**-20, 2.0**-19])
    np.testing.assert_allclose(sm.eigh(m)[0], [4.03070092e-7, 1.50427834e-6, 3.00000095], rtol=4e-9)
    assert sm.eigh(np.diag([1e8, 1e-8, 1.0]))[0].tolist() == [1e-8, 1, 1e8]


@both_dtypes
@pytest.mark.parametrize("size", [1, 3, 6, *LARGE])
def test_solves_and_determinants_are_as_accurate_as_lapack(size, dtype):
    rng, eps = np.random.default_rng(2), np.finfo(dtype).eps
    values = eps ** rng.uniform(0, 0.6, (30, size))
    m, spd, v = (x.astype(dtype) for x in (with_values(values), with_values(values, symmetric=True), values[::-1]))
    spd, grades = np.tril(spd) + T(np.tril(spd, -1)), dtype(2) ** rng.integers(-8, 9, (30, size, 1)).astype(dtype)

    def worst(results, exact):
        errors = [
            mpmath.mnorm(as_mpmath(np.reshape(x, (e.rows, e.cols))) - e, 1) / mpmath.mnorm(e, 1)
            for x, e in zip(results, exact)
        ]
        return np.exp(np.log(np.maximum(np.array(errors, float), eps)).mean())  # single records differ by luck

    with mpmath.workdps(50):
        for ours, theirs, exact, args in [
            (sm.solve, lambda a, b: lapack.lu_solve(lapack.lu_factor(a), b), mpmath.lu_solve, (m * grades, v)),
            (spd_solve, lambda a, b: lapack.cho_solve(lapack.cho_factor(a), b), mpmath.lu_solve, (spd, v)),
            (sm.inv, lambda a: lapack.lu_solve(lapack.lu_factor(a), np.eye(size, dtype=dtype)), mpmath.inverse, (m,)),
            (sm.det, lapack.det, lambda a: mpmath.matrix([mpmath.det(a)]), (m * dtype(eps**-0.25),)),
            (sm.cholesky, lambda a: lapack.cholesky(a, lower=True), mpmath.cholesky, (spd,)),
        ]:
            expected = [exact(*map(as_mpmath, record)) for record in zip(*args)]
            assert worst(ours(*args), expected) <= 4 * worst([theirs(*record) for record in zip(*args)], expected)


def test_determinants_of_nearly_singular_and_singular_matrices():
    assert sm.det(np.float32(10000 + np.eye(3))) == pytest.approx(30001, rel=1e-3)
    assert (sm.det(with_values(np.tile([1, 1e-5, 1e-5], (2000, 1)), symmetric=True).astype(np.float32)) > 0).all()
    singular = sm.det([[[49, 2, 3], [49, 2, 3], [1, 5, 7]], [[0, 1, 2], [0, 3, 4], [0, 5, 7]], np.zeros((3, 3))])
    assert singular.tolist() == [0, 0, 0] and not np.signbit(singular).any()
    assert np.isnan(sm.det([[0, 1, 2], [np.nan, 3, 4], [0, 5, 7]]))
    diagonals = np.float32([[1e30, 1e30, 1e-30], [1e-30, 1e-30, 1e30], [1e30, -1e30, 1], [1e-30, 1e-30, 1e-30]])
    np.testing.assert_allclose(sm.det(diagonals[:, None] * np.eye(3, dtype="f")), [1e30, 1e-30, -np.inf, 0], rtol=1e-6)


@pytest.mark.parametrize("size", [2, 3, 4, 6, 11])
def test_the_gradient_of_a_determinant_is_the_cofactors_at_every_rank(size):
    rng = np.random.default_rng(0)
    m = np.stack([rng.integers(-2, 3, (size, r)) @ rng.integers(-2, 3, (r, size)) for r in [*range(size + 1)] * 4])
    m = np.concatenate([m, m * (np.arange(size) > 0), m * (np.arange(size) != 1)]).astype(float)
    expected = np.empty_like(m)
    for r, c in np.ndindex(size, size):
        expected[:, r, c] = (-1) ** (r + c) * np.linalg.det(np.delete(np.delete(m, r, 1), c, 2))
    singular = np.linalg.svd(m)[1]
    moved_by_rounding = np.finfo(float).eps * np.maximum(singular[:, 0] * singular[:, :-2].prod(1), 1)
    errors = abs(sm.jacobian(sm.det, wrt="m")(m)[1].reshape(m.shape) - expected.round()).max((1, 2))
    assert (errors <= 16 * moved_by_rounding).all()


@both_dtypes
def test_a_matrix_that_is_not_positive_definite_spoils_its_own_record(dtype):
    m = np.tile(np.eye(6, dtype=dtype), (5, 1, 1))
    m[1, 2, 3] = m[1, 3, 2] = 2
    m[2, 5, 5], m[3, 0, 0] = 0, -1
    D = np.diag([1e8] * 3 + [1e-4] * 3)
    m[4] = D @ (1 + np.eye(6)) @ D
    L, x = sm.cholesky(m), spd_solve(m, np.ones(6, dtype))
    assert np.isnan(L[1:4]).all() and np.isnan(x[1:4]).all()
    assert_same((L[0], x[0]), (m[0], np.ones(6, dtype)))
    np.testing.assert_allclose(L[4], D @ np.linalg.cholesky(1 + np.eye(6)), rtol=8 * np.finfo(dtype).eps)
    np.testing.assert_allclose(x[4], np.linalg.solve(1 + np.eye(6), 1 / D.diagonal()) / D.diagonal(), rtol=1e-5)


@both_dtypes
def test_scaling_a_matrix_scales_its_answer_over_the_whole_range(dtype):
    info, m, v = np.finfo(dtype), np.array([[4, 1, 2], [1, 5, 3], [2, 3, 6]], dtype), np.array([3, 4, 0], dtype)
    close = functools.partial(assert_close, dtype=dtype, epsilons=16)
    for scale in map(
        dtype, (info.tiny / 8, info.tiny, info.tiny**0.5, 2.0 ** (info.maxexp // 2), 2.0 ** (info.maxexp - 4))
    ):
        (values, vectors), (U, S, Vh) = sm.eigh(m * scale), sm.svd(m * scale)
        close((values / scale, vectors, U, S / scale, Vh), (*sm.eigh(m), *sm.svd(m)))
        close(sm.orthonormalize(m[::-1] * scale), sm.orthonormalize(m[::-1]))
        close((sm.solve(m * scale, v * scale), spd_solve(m * scale, v * scale)), (sm.solve(m, v),) * 2)
        close(sm.cholesky(m * scale) / np.sqrt(scale), sm.cholesky(m))
        close(sm.norm(v * scale) / scale, 5)


def test_what_is_not_finite_gives_nan_and_ends():
    for f, size in ((sm.eigh, 2), (sm.eigh, 3), (sm.eigh, 4), (sm.svd, 2), (sm.svd, 3)):
        m = np.tile(np.eye(size), (2, 1, 1))
        m[:, -1, 0] = np.nan, np.inf
        assert all(np.isnan(result).reshape(2, -1).any(1).all() for result in f(m))


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (2, 6, 5), (6, 7, 6), (1, 16, 16), (16, 1, 3), (9, 9, 9)])
@both_dtypes
def test_rectangular_products(m, k, n, dtype):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((19, m, k)).astype(dtype), rng.standard_normal((19, k, n)).astype(dtype)
    assert_close(sm.matmul(a, b), a.astype(float) @ b, dtype, 8)
    assert_same(sm.matmul(a[3], b[3]), sm.matmul(a, b)[3])
    assert_close(sm.matvec(a, b[..., 0]), oracles.matvec(a.astype(float), b[..., 0]), dtype, 8)


@pytest.mark.parametrize("count", [2, 9])
def test_the_last_records_of_a_long_formula_stay_within_their_arrays(count):
    m = makers.invertible(8)(np.random.default_rng(0), count + 1).astype(np.float32)
    expected, last = np.linalg.inv(m[:-1].astype(float)), m[-1].copy()
    sm.inv(m[:-1], out=m[:-1])
    assert_close(m[:-1], expected, np.float32)
    assert_same(m[-1], last)


def test_the_gradient_of_a_product_with_long_rows():
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    a, b, g = (torch.tensor(rng.random((9, *shape)), requires_grad=True) for shape in ((6, 5), (5, 7), (6, 7)))
    assert_close(*(torch.autograd.grad(product, (a, b), g) for product in (sm.matmul(a, b), a @ b)))


def test_twists_and_their_covariances():
    rng = np.random.default_rng(0)
    J, C, twist = sm.adjoint(makers.poses(rng, 9)), with_values(rng.random((9, 6)), symmetric=True), rng.random((9, 6))
    moved = sm.transform_covariance(J, C)
    assert_same(moved, T(moved))
    assert_close(moved, J @ C @ T(J))
    assert_close(sm.matvec(J, twist), oracles.matvec(J, twist))
    assert_close(sm.solve_matrix(J, C[..., :2]), np.linalg.solve(J, C[..., :2]))
    assert_close((sm.norm(twist), sm.dot(twist, twist)), (oracles.norm(twist), oracles.norm(twist) ** 2))


@pytest.mark.parametrize(
    ("f", "shapes", "message"),
    [
        (sm.matmul, [(33, 3), (3, 3)], "from 1 to 32.*np.matmul"),
        (sm.matmul, [(2, 3), (2, 3)], "k = 3"),
        (sm.solve, [(33, 33), (33,)], "from 1 to 32.*np.linalg.solve"),
        (sm.solve, [(3, 3), (3, 1)], "n = 3"),
        (sm.cholesky, [(3, 4)], "n = 3"),
        (sm.eigh, [(5, 5)], "from 1 to 4.*np.linalg.eigh"),
        (sm.svd, [(4, 4)], "from 2 to 3.*np.linalg.svd"),
        *((f, [(3, 1)], r"v\[\.\.\., 0\]") for f in (sm.norm, sm.normalize)),
        *((f, [(3, 1), (3, 1)], r"v\[\.\.\., 0\]") for f in (sm.dot, sm.outer)),
        (functools.partial(sm.solve, assume="pos"), [(3, 3), (3,)], "'general' or 'spd'"),
    ],
)
def test_an_error_names_the_limit_and_what_to_call(f, shapes, message):
    with pytest.raises(ValueError, match=message):
        f(*map(np.ones, shapes))


@pytest.mark.parametrize(
    ("f", "size"),
    [
        *((sm.eigh, size) for size in (2, 3, 4)),
        *((sm.svd, size) for size in (2, 3)),
        *((sm.det, size) for size in (3, 5)),
        *((f, 3) for f in (sm.inv, sm.cholesky, sm.orthonormalize)),
        (lambda m: sm.solve(m, m[0] ** 2), 3),
        (lambda m: spd_solve(m, m[0] ** 2), 3),
        (lambda m: sm.norm(m[0]), 3),
    ],
)
def test_first_and_second_derivatives(f, size):
    torch = pytest.importorskip("torch")
    m = torch.tensor(with_values(np.arange(1.0, size + 1)[None], symmetric=True)[0], requires_grad=True)
    assert torch.autograd.gradcheck(f, m) and torch.autograd.gradgradcheck(f, m, fast_mode=True)


@both_dtypes
def test_gradients_at_repeated_and_zero_values(dtype):
    torch = pytest.importorskip("torch")
    m = np.stack([np.zeros((3, 3)), np.eye(3), 0.01 + 0.99 * np.eye(3), np.ones((3, 3))]).astype(dtype)
    for f, k in ((sm.eigh, 0), (sm.svd, 1)):
        x = torch.tensor(m, requires_grad=True)
        (of_values,) = torch.autograd.grad(f(x)[k].square().sum(), x)
        assert_close(of_values, 2 * m if k else 2 * (np.tril(m) + np.tril(m, -1)), dtype)
        (of_vectors,) = torch.autograd.grad((f(x)[1 - k] * torch.arange(9).reshape(3, 3)).sum(), x)
        assert of_vectors.isnan().flatten(1).any(1).all()

    # What is well defined there still has its own gradient: an isolated vector, and the polar factor.
    x, weights = torch.tensor(m[2], requires_grad=True), torch.tensor(np.arange(9.0).reshape(3, 3).astype(dtype))
    (found,) = torch.autograd.grad(sm.eigh(x)[1][:, 2] @ weights[0], x)
    whole = np.outer([-1, 0, 1], np.ones(3)) / (0.03 * 3**0.5)
    assert_close(found, np.tril(whole + whole.T) - np.diag(whole.diagonal()), dtype, 1000)
    x = torch.tensor(m[1], requires_grad=True)
    U, _, Vh = sm.svd(x)
    assert_close(torch.autograd.grad((U @ Vh * weights).sum(), x)[0], (weights - weights.T) / 2, dtype)


def test_the_nearest_rotation_has_a_gradient_wherever_it_is_determined():
    from smallmat._formulas.procrustes import nearest

    @sm.fuse
    def first_column(m: sm.Mat3) -> sm.Vec3:
        return nearest(m)[:, 0]

    for m in (np.eye(3), np.diag([3.0, 1, 0]), np.diag([3.0, 2, -1]), np.outer([1.0, 2, 2], [1, 0, 0])):
        for scale in (1e-200, 1, 1e200):
            step = np.outer([1, -2, 4], [1, 0, 0]) * 1e-6
            change = oracles.orthonormalize(np.stack([m + step, m - step]))[..., 0]
            J = sm.jacobian(first_column, wrt="m")(m * scale)[1] * scale
            np.testing.assert_allclose(J @ step.ravel(), (change[0] - change[1]) / 2, atol=1e-13)
    assert not sm.jacobian(first_column, wrt="m")(np.zeros((3, 3)))[1].any()
    assert not sm.jacobian(sm.orthonormalize, wrt="x")(np.ones((3, 3)))[1].any()
