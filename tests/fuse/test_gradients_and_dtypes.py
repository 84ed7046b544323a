"""The corners of autograd and of dtypes, in which a fused function agrees with the plain one or is refused."""

import numpy as np
import pytest
import scipy.special
from helpers import assert_close

import smallmat as sm
from smallmat import Int, Scalar, Shape, Vec3

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
X = torch.tensor([[-3.0, 3, 0], [0, 1, 1]])


def batched(f):
    return sm.fuse(f, shapes=[Vec3], batched=True)


class Round(torch.autograd.Function):
    forward, backward = staticmethod(lambda ctx, x: x.round()), staticmethod(lambda ctx, g: g)


class Reverse(torch.autograd.Function):
    forward, backward = staticmethod(lambda ctx, x: x), staticmethod(lambda ctx, g: -g)


class Clip(torch.autograd.Function):
    forward, backward = staticmethod(lambda ctx, x: x.clone()), staticmethod(lambda ctx, g: g.clamp(-1, 1))


LAYER, OTHER, BARE, NORM = nn.Linear(3, 3), nn.Linear(3, 3), nn.Parameter(torch.ones(3)), nn.BatchNorm1d(3).eval()
TABLE = nn.Embedding(3, 3, padding_idx=0)
CODE = {
    "parameters": lambda x: F.linear(x, Round.apply(LAYER.weight), Reverse.apply(LAYER.bias)) * Round.apply(BARE),
    "clipped twice": lambda x: Clip.apply(x) * 3 + Clip.apply(x) * 5,
    "equal elements": lambda x: Clip.apply(torch.cat([x, x], 1)) * 3,
    "padding": lambda x: TABLE(x.argmin(1)) * x + TABLE((x[:, 0] < -1).long()),
    "teacher": lambda x: LAYER(x) - torch.no_grad()(OTHER)(x),
    "flat": lambda x: x.floor() + 0 * BARE,
    "corners": lambda x: F.hardswish(x) + F.hardsigmoid(x) + x[:, :1].clamp(x[:, 1:2], x[:, 2:]),
    "statistics": NORM,
}


@pytest.mark.parametrize("name", CODE)
def test_gradients_are_torchs_own_and_none_where_it_gives_none(name):
    x = X.clone().requires_grad_()
    leaves = [x, BARE, *(p for m in (LAYER, OTHER, TABLE, NORM) for p in m.parameters())]
    results = [f(x) for f in (batched(CODE[name]), CODE[name])]
    torch.testing.assert_close(*[(y, torch.autograd.grad(y.sum(), leaves, allow_unused=True)) for y in results])


def test_each_result_has_its_own_gradients():
    fused = batched(lambda x: (LAYER(x), OTHER(x), x.detach() * 2))
    for _ in range(3):
        used, _, detached = fused(X.clone().requires_grad_())
        assert not detached.requires_grad
        assert torch.autograd.grad(used.sum(), [LAYER.bias, OTHER.bias], allow_unused=True)[1] is None


def test_a_parameter_that_was_frozen_when_a_custom_function_took_it_is_watched():
    layer = nn.Linear(3, 3).requires_grad_(False)
    fused = batched(lambda x: x * Round.apply(layer.bias))
    layer.requires_grad_()
    with pytest.raises(ValueError, match="requires_grad` has changed"):
        fused(X)


def test_clipping_what_records_share_is_refused():
    fused = sm.fuse(lambda x, w: x * Clip.apply(w), shapes=[Vec3, Vec3])
    for call in (lambda: fused(X, X[0]), lambda: fused(X, X[:1]), lambda: batched(lambda x: x * Clip.apply(BARE))(X)):
        with pytest.raises(ValueError, match=r"test_gradients_and_dtypes.py, line \d+\): .*several records share"):
            call()


def test_an_embedding_that_counts_its_rows_is_refused():
    with pytest.raises(TypeError, match="scale_grad_by_freq"):
        sm.fuse(nn.Embedding(3, 2, scale_grad_by_freq=True), shapes=[Int])


BYTES = np.uint8([[250, 3, 100]])


@pytest.mark.parametrize(
    ("f", "shape", "x", "message"),
    [
        (lambda x: x / 255 if x.dtype == torch.uint8 else x.float(), Vec3, torch.tensor(BYTES), "looks at a dtype"),
        (lambda x: x / np.iinfo(x.dtype).max, Shape(3, dtype=int), BYTES, "looks at a dtype"),
        (lambda x: ~x, Shape(3, dtype=int), BYTES, "takes ~"),
        (lambda x: ~x, Shape(3, dtype=int), torch.tensor(BYTES), "takes ~"),
        (lambda x: x * (2 if x.requires_grad else 3), Vec3, X, "whether gradients are needed"),
        (lambda x: x * (2 if torch.is_grad_enabled() else 3), Vec3, X, "whether gradients are needed"),
        (lambda x: scipy.special.expit(x), Vec3, BYTES, "expit cannot be traced"),
        (scipy.special.expit, Vec3, BYTES, "expit cannot be traced"),
    ],
)
def test_an_argument_that_its_stand_in_would_misrepresent_is_refused(f, shape, x, message):
    with pytest.raises(TypeError, match=rf"(?=.*test_gradients_and_dtypes.py, line).*{message}"):
        sm.fuse(f, shapes=[shape])(x)


def test_a_question_that_changes_no_value_is_harmless():
    torch.testing.assert_close(batched(lambda x: 2 * (x.clone() if x.requires_grad else x))(X), 2 * X)


@pytest.mark.parametrize("x", [X, X.numpy()], ids=["torch", "numpy"])
def test_a_python_number_does_not_pass_for_an_array(x):
    with pytest.raises(TypeError, match="a is a Python number"):
        sm.fuse(lambda x, a: x * (2 if isinstance(a, float) else a), shapes=[Vec3, Scalar])(x, 1.0)


@pytest.mark.parametrize("kind", [torch.tensor, np.array])
def test_arguments_keep_their_dtypes_unless_the_result_is_annotated(kind):
    def f(x, t):
        return x * 2, t + 1, x > 0.1, x * t[:, None]

    def annotated(x: Vec3, t: Scalar) -> Vec3:
        return x * 2

    x, t, fused = (
        kind(np.full((2, 3), 0.1, np.float32)),
        kind(np.zeros(2)),
        sm.fuse(f, shapes=[Vec3, Scalar], batched=True),
    )
    for given in (x, x, x, x * t[:, None]):
        torch.testing.assert_close(fused(given, t), f(given, t))
    assert sm.fuse(annotated)(x, t).dtype == t.dtype


def test_autocast_is_not_silently_ignored():
    product, pointwise = batched(LAYER), batched(lambda x: x * 2)
    for _ in range(3):
        product(X)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(pointwise(X), X * 2)
        with pytest.raises(TypeError, match=r"autocast\('cpu', enabled=False\)"):
            product(X)
        with torch.autocast("cpu", enabled=False):
            torch.testing.assert_close(product(X), LAYER(X))


def test_our_where_hides_the_unused_arm_from_torch_code_too():
    @sm.fuse
    def sinc(x: sm.Scalar):
        y = sm.where(x == 0, 1, torch.sin(x) / x)
        with torch.no_grad():
            y += 2
        return y

    x = torch.tensor([0, np.pi], dtype=torch.float64, requires_grad=True)
    assert_close(
        (sinc(x).detach(), *torch.autograd.grad(sinc(x).sum(), x)), (np.array([3, 2]), np.array([0, -1 / np.pi]))
    )


@pytest.mark.parametrize("size", [3, pytest.param(18, marks=pytest.mark.slow)])
def test_a_log_determinant_stays_within_range(size):
    m = torch.eye(size)[[1, 0, *range(2, size)]] + 0.1 * torch.eye(size)
    m = torch.stack([m * 1e-20, m * 1e20, torch.eye(size)]).requires_grad_()
    fused = sm.fuse(lambda m: torch.linalg.slogdet(m), shapes=[sm.Shape(size, size)])
    found, expected = ((*y, *torch.autograd.grad(y[1].sum(), m)) for y in (fused(m), torch.linalg.slogdet(m)))
    torch.testing.assert_close(found, expected)
    assert [x.item() for x in fused(torch.ones(size, size))] == [0, -np.inf]
    assert_close(
        tuple(sm.fuse(lambda m: np.linalg.slogdet(m), shapes=[sm.Shape(3, 3)])(-1e-200 * np.eye(3))),
        (-1, 3 * np.log(1e-200)),
    )


def test_factorisations_report_the_pivot_that_failed():
    def infos(m):
        return torch.linalg.inv_ex(m).info, torch.linalg.solve_ex(m, m).info, torch.linalg.cholesky_ex(m).info

    m = torch.diag_embed(torch.tensor([[1.0, 2, 3], [1, 0, 1], [1, 1, -1], [0, 0, 0]]))
    found = sm.fuse(infos, shapes=[sm.Shape(3, 3)], batched=True)(m)
    assert [x.tolist() for x in found] == [x.tolist() for x in infos(m)] == [[0, 2, 0, 1], [0, 2, 0, 1], [0, 2, 3, 1]]


def test_code_that_runs_in_only_some_dtypes_waits_for_a_call():
    a, b = torch.rand(3, 3), torch.rand(3, 3, dtype=torch.float64)
    for f in (lambda a, b: a.float() @ a + b, lambda a, b: torch.mm(a.double(), b).float() @ a + b @ b.double()):
        torch.testing.assert_close(sm.fuse(f, shapes=[sm.Mat3, sm.Mat3])(a, b), f(a, b), rtol=1e-5, atol=1e-5)
    with pytest.raises(RuntimeError, match="dtype"):
        sm.fuse(lambda a: a.float() @ a, shapes=[sm.Mat3])(b)
