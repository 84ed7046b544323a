"""Matrices that are large enough to run as loops, against NumPy and torch."""

import functools
import pickle

import numpy as np
import pytest
from backends import on
from helpers import assert_close, assert_same, both_dtypes, python_path_only
from paths import on_paths

import smallmat as sm
from smallmat.cpu import _machine as machine


def T(m):
    return m.swapaxes(-1, -2)


def slow(*values):
    return [pytest.param(x, marks=pytest.mark.slow) for x in values]


def general(size, *batch, dtype=float, columns=None):
    """Well conditioned, with its large elements off the diagonal, so that rows must be exchanged."""
    rng = np.random.default_rng([size, columns or 0, *batch])
    m = rng.standard_normal((*batch, size, columns or size)) / size
    return (m if columns else m + np.eye(size)[rng.permutation(size)]).astype(dtype)


def definite(size, *batch, dtype=float):
    m = general(size, *batch)
    return (m @ T(m)).astype(dtype)


def from_lower(m):
    return m.tril() + m.tril(-1).mT


def with_torch(name):
    return lambda *args: getattr(pytest.importorskip("torch").linalg, name)(*args)


# Each is ours, torch's, and what makes the arguments.
CASES = {
    "matmul": (
        sm.matmul,
        lambda a, b: a @ b,
        lambda n, *b: (general(n - 1, *b, columns=n), general(n, *b, columns=n - 2)),
    ),
    "matvec": (
        sm.matvec,
        lambda m, v: (m @ v[..., None])[..., 0],
        lambda n, *b: (general(n, *b), definite(n, *b)[..., 0]),
    ),
    "outer": (
        sm.outer,
        lambda a, b: a[..., None] * b[..., None, :],
        lambda n, *b: (general(n, *b)[..., 0], definite(n, *b)[..., 0]),
    ),
    "covariance": (
        sm.transform_covariance,
        lambda J, C: J @ (C + C.mT) @ J.mT / 2,
        lambda n, *b: (general(n - 1, *b, columns=n), general(n, *b)),
    ),
    "solve": (sm.solve, with_torch("solve"), lambda n, *b: (general(n, *b), definite(n, *b)[..., 0])),
    "solve_matrix": (sm.solve_matrix, with_torch("solve"), lambda n, *b: (general(n, *b), general(n, *b, columns=7))),
    "spd": (
        functools.partial(sm.solve_matrix, assume="spd"),
        lambda m, b: with_torch("solve")(from_lower(m), b),
        lambda n, *b: (definite(n, *b) + np.triu(general(n, *b), 1), general(n, *b, columns=7)),
    ),
    "inv": (sm.inv, with_torch("inv"), lambda n, *b: (general(n, *b),)),
    "det": (sm.det, with_torch("det"), lambda n, *b: (general(n, *b),)),
    "cholesky": (sm.cholesky, lambda m: with_torch("cholesky")(from_lower(m)), lambda n, *b: (definite(n, *b),)),
}
ELIMINATIONS = ["solve", "spd", "inv", "det", "cholesky"]


def expected_of(name, *args):
    torch = pytest.importorskip("torch")
    return CASES[name][1](*(torch.tensor(np.array(x, float)) for x in args)).numpy()


@both_dtypes
@pytest.mark.parametrize("size", [19, *slow(11, 12, 16, 17, 24, 29, 32)])
@pytest.mark.parametrize("name", CASES)
def test_values_are_the_same_for_one_record_a_few_and_many(name, size, dtype):
    f, args = CASES[name][0], [x.astype(dtype) for x in CASES[name][2](size, 35)]
    found = f(*args)
    assert found.dtype == dtype
    assert_close(found, expected_of(name, *args), dtype)
    if size != 19:
        assert_same((f(*[x[5].copy() for x in args]), f(*[x[:3] for x in args])), (found[5], found[:3]))


@pytest.mark.parametrize(
    ("name", "size"),
    [("solve", 17), ("matmul", 13), *(pytest.param(x, n, marks=pytest.mark.slow) for x in CASES for n in (19, 32))],
)
def test_derivatives_against_torch(name, size):
    torch, (ours, theirs, make) = pytest.importorskip("torch"), CASES[name]
    args = tuple(torch.tensor(x, requires_grad=True) for x in make(size, 2))
    tangents, weights = tuple(map(torch.randn_like, args)), torch.randn_like(theirs(*args))

    def derivatives(f):
        first = torch.autograd.grad((f(*args) * weights).sum(), args, create_graph=True)
        if size != 19:
            return tuple(x.detach() for x in first)
        second = torch.autograd.grad(sum((g * t).sum() for g, t in zip(first, tangents)), args, materialize_grads=True)
        return tuple(x.detach() for x in (*first, *second, torch.func.jvp(f, args, tangents)[1]))

    assert_close(derivatives(ours), derivatives(theirs), epsilons=2000)


@pytest.mark.slow
@on_paths()
@pytest.mark.parametrize("name", ["matmul", "solve"])
def test_every_kind_of_array(name, run):
    args = CASES[name][2](18, 3)
    assert_close(run(CASES[name][0], *args), expected_of(name, *args))


@pytest.mark.slow
@on("interpreter", "cuda")
@pytest.mark.parametrize(("name", "size"), [("matmul", 12), ("inv", 11), *((name, 26) for name in CASES)])
def test_a_gpu_writes_them_out_or_leaves_them_to_torch(name, size, backend):
    args = CASES[name][2](size, 3)
    assert_close(backend.call(CASES[name][0], *args), expected_of(name, *args))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["matmul", *ELIMINATIONS])
def test_plain_torch_operations_and_their_gradients(name, monkeypatch):
    torch, (ours, theirs, make) = pytest.importorskip("torch"), CASES[name]
    from smallmat._frontends.torch import state

    monkeypatch.setattr(state, "route_for", lambda tensors: state.Route.FALLBACK)
    args = [torch.tensor(x, requires_grad=True) for x in make({"det": 11, "inv": 11}.get(name, 18), 2)]
    with python_path_only():
        found, expected = (
            (y.detach(), *torch.autograd.grad(y.sin().sum(), args)) for y in (ours(*args), theirs(*args))
        )
    assert_close(found, expected, epsilons=2000)


@pytest.mark.slow
@pytest.mark.parametrize("features", ["+sse2", "+avx,+avx2,+fma,+avx512f"])
def test_other_widths_of_vector(features, monkeypatch):
    """The code is laid out for those features, and compiled for this processor."""
    from smallmat.cpu import _emit as emit

    kernel_module, size = emit.kernel_module, 21 + len(features) % 2
    monkeypatch.setattr(emit, "kernel_module", lambda *x: kernel_module(*x[:2], x[2]._replace(features=features)))
    monkeypatch.setattr(machine, "_toolchain", lambda: None)
    for name in ("matmul", *ELIMINATIONS):
        args = [x.astype(np.float32) for x in CASES[name][2](size, 35)]
        assert_close(CASES[name][0](*args), expected_of(name, *args), np.float32)


def test_layouts_lookups_and_writing_in_place():
    a, b, picks = general(12, 40), general(12, 40, columns=12), np.arange(40) % 3
    assert_close(sm.matmul(T(a), b[::-1, ::-1]), T(a) @ b[::-1, ::-1])
    assert_close(sm.matmul(a.astype(np.float16), sm.take(b, picks)), a.astype(np.float16) @ b[picks])
    expected = a @ a
    assert sm.matmul(a, a, out=a) is a
    assert_close(a, expected)


@pytest.mark.slow
@pytest.mark.parametrize("batch", [(3,), (40,), (40, 5)])
def test_the_gradient_of_a_shared_matrix_is_a_sum(batch):
    torch = pytest.importorskip("torch")
    a, b = torch.tensor(general(12, *batch[:-1], 1), requires_grad=True), torch.tensor(general(12, *batch))
    assert_close(*(torch.autograd.grad(f(a, b).sin().sum(), a) for f in (sm.matmul, torch.matmul)))


@pytest.mark.slow
def test_a_singular_or_indefinite_matrix_spoils_only_its_own_record():
    torch, m = pytest.importorskip("torch"), definite(20, 4)
    m[1, 7], m[2, 19, 19] = 0, -1
    m[1, :, 7] = 0
    assert np.isfinite(sm.inv(m)).all((1, 2)).tolist() == [True, False, True, True] and sm.det(m)[1] == 0
    x = torch.tensor(m, requires_grad=True)
    for f in (sm.cholesky, lambda m: sm.solve(m, np.ones(20), assume="spd")):
        assert f(x)[1:3].isnan().all() and f(x)[[0, 3]].isfinite().all()
        (gradient,) = torch.autograd.grad(f(x).sum(), x)
        assert not gradient[1:3].any() and gradient[[0, 3]].isfinite().all() and gradient[0].any()


def test_rows_that_where_drops_may_hold_nan():
    @sm.fuse
    def masked(a: sm.Shape(11, 11), b: sm.Shape(11, 11), is_valid: sm.Shape(11)) -> sm.Scalar:
        return sm.where(is_valid[:, None] > 0, a @ b, 0).sum()

    torch, is_valid = pytest.importorskip("torch"), np.arange(11) != 4
    a, b = np.where(is_valid[:, None], general(11), np.nan), torch.tensor(general(11), requires_grad=True)
    masked(a, b, is_valid).backward()
    assert_close(b.grad, np.nansum(a, 0)[:, None] * np.ones(11))


def filter_inputs(size, *batch):
    H = general(size, *batch)[..., :12, :].copy()
    return (
        general(size, *batch, columns=1),
        definite(size, *batch),
        general(size, *batch),
        H,
        general(12, *batch, columns=1),
    )


def filter_step(x, P, F, H, z):
    x, P = F @ x, F @ P @ F.T + 0.1 * P
    K = np.linalg.solve(H @ P @ H.T, H @ P).T
    return x + K @ (z - H @ x), P - K @ H @ P


def shapes_of(size):
    return dict(zip("xPFHz", (x.shape for x in filter_inputs(size))))


@pytest.mark.parametrize("size", [18, *slow(24, 32)])
def test_a_fused_filter_and_its_pickle(size):
    fused, args = sm.fuse(filter_step, shapes=shapes_of(size)), filter_inputs(size, 35)
    assert_close(fused(*args), tuple(map(np.stack, zip(*map(filter_step, *args)))))
    assert_same(pickle.loads(pickle.dumps(fused))(*args), fused(*args))


@pytest.mark.slow
def test_batched_torch_code_with_a_shared_matrix():
    torch = pytest.importorskip("torch")
    shared = torch.tensor(general(12))

    def f(a, b):
        return torch.linalg.solve(a @ shared, torch.bmm(b, a.mT)).sin()

    args = [torch.tensor(x, requires_grad=True) for x in (general(12, 5), definite(12, 5))]
    fused = sm.fuse(f, shapes={"a": (12, 12), "b": (12, 12)}, batched=True)
    assert_close(*((y.detach(), *torch.autograd.grad(y.sum(), args)) for y in (fused(*args), f(*args))))


@pytest.mark.slow
def test_beside_much_other_arithmetic_and_inside_loops():
    def mostly_scalars(m, v):
        for _ in range(8):
            v = np.sin(v) + np.cos(v[::-1])
        return np.linalg.solve(m * v[0], v), (m @ m.T - m)[::-1]

    @sm.fuse
    def power(m: sm.Shape(11, 11), count: sm.Scalar) -> sm.Shape(11, 11):
        return sm.iterate(lambda x: ((x[0] @ m, x[1] + 1), x[1] + 2 >= count), (m, 0.0), max_steps=5)[0][0]

    @sm.fuse
    def step(total: sm.Shape(11, 11), m: sm.Shape(11, 11)) -> sm.Shape(11, 11):
        return m @ total

    m, v = general(12, 37), definite(12, 37)[:, 0]
    found = sm.fuse(mostly_scalars, shapes={"m": (12, 12), "v": (12,)})(m, v)
    assert_close(found, tuple(map(np.stack, zip(*map(mostly_scalars, m, v)))))
    m, counts = general(11, 37), 2 + np.arange(37) % 3
    assert_close(power(m, counts), np.stack(list(map(np.linalg.matrix_power, m, counts))))
    assert_close(sm.scan(step, state="total")(np.eye(11), m[:4])[-1], m[3] @ m[2] @ m[1] @ m[0])


@pytest.mark.slow
def test_inside_njit():
    numba, m, b = pytest.importorskip("numba"), general(13), general(13, columns=13)
    assert_same(numba.njit(lambda m, b: sm.solve_matrix(m, sm.matmul(b, m)))(m, b), sm.solve_matrix(m, sm.matmul(b, m)))


@pytest.mark.parametrize("size", [10, *slow(17)])
def test_a_loop_may_hold_them_or_use_one_from_outside(size):
    def f(m):
        square = m @ m
        return sm.iterate(lambda x: (np.linalg.solve(square, m @ x) * 0.5, False), square, max_steps=2)[0]

    m = general(size, 3)
    assert_close(sm.fuse(f, shapes=[sm.Shape(size, size)])(m), np.broadcast_to(np.eye(size) / 4, m.shape))


@pytest.mark.slow
def test_the_gradient_through_a_loop_beside_them():
    torch = pytest.importorskip("torch")
    fused = sm.fuse(lambda m: sm.iterate(lambda x: (m @ x, False), m, max_steps=2)[0] @ m, shapes=[sm.Shape(10, 10)])
    m = torch.tensor(general(10), requires_grad=True)
    assert_close(*(torch.autograd.grad(y.sin().sum(), m) for y in (fused(m), m @ m @ m @ m)))


STEPS = [
    "{0} @ {1}",
    "{0}.T @ {1}[::-1] - {1}",
    "0.5 * {0} + {1}.T * {1}[0, 1]",
    "np.where({0}[0, 0] > {1}[1, 1], {0}, -{1}[:, ::-1])",
    "np.where({0} > {1}, {0}, 1.0) / 9",
    "np.tril({0}) + np.eye(11) * {1}[2]",
    "np.linalg.solve({0} / 9 + 2 * np.eye(11), {1})",
    "np.concatenate([{0}[1:, 1:] @ {1}[:-1], {1}[:1]])",
    "({0}.astype(np.float32) @ {1}.astype(np.float32)).astype(float)",
    "{0} * sum(np.sin(k * {1}[k]) + np.cos({0}[k] + k) + np.exp({1}[:, k] / 9) for k in range(5)) / 15",
    "sm.iterate(lambda x: ({0} @ x - x.T, x[0, 0] > 0), {1}, max_steps=2)[0]",
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_random_programs_with_shared_looked_up_and_summed_matrices(seed):
    rng, names, lines = np.random.default_rng(seed), ["a", "b"], ["def f(a, b):"]
    for step in [STEPS[0], *rng.choice(STEPS, 3)]:
        lines.append(f"    v{len(names)} = " + step.format(*rng.permutation([names[-1], rng.choice(names)])))
        names.append(f"v{len(names)}")
    exec("\n".join([*lines, f"    return {names[-1]}, {names[-2]}[1:]"]), scope := {"np": np, "sm": sm})
    fused, count = sm.fuse(scope["f"], shapes=[sm.Shape(11, 11)] * 2), [37, 37, 3][seed % 3]
    a, b, picks = general(11, count) / 2, general(11, count, columns=11), rng.integers(count, size=count)
    given, each = [(b, b), (b[0], [b[0]] * count), (sm.take(b, picks), b[picks]), (T(b), T(b))][seed % 4]
    expected = tuple(map(np.stack, zip(*map(scope["f"], a, each))))
    if seed >= 12:
        fused, expected = sm.summed(fused), tuple(x.sum(0) for x in expected)
    assert_close(fused(a, given), expected, np.float32 if "float32" in "".join(lines) else np.float64, 2000)
