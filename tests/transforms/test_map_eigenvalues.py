"""`map_eigenvalues`, against SciPy's matrix functions and torch's matrix exponential."""

import numpy as np
import pytest
import scipy.linalg
from helpers import assert_close

import smallmat as sm


def with_values(*values):
    Q = np.linalg.qr(np.random.default_rng(0).normal(size=(len(values),) * 2))[0]
    return (Q * values) @ Q.T


@pytest.mark.parametrize("values", [(2,), (1, 3), (4, 4, 9), pytest.param((1, 2, 2, 5), marks=pytest.mark.slow)])
def test_values(values):
    m = with_values(*values)
    assert_close(sm.map_eigenvalues(np.sqrt, np.tril(m)), scipy.linalg.sqrtm(m))


def test_the_slope_of_a_root_at_a_repeated_value():
    torch = pytest.importorskip("torch")
    A = torch.diag(torch.tensor([4.0, 4, 9], dtype=torch.float64)).requires_grad_()
    assert torch.autograd.grad(sm.map_eigenvalues(np.sqrt, A)[1, 0], A)[0][1, 0].item() == pytest.approx(0.25)


@pytest.mark.parametrize("gap", [0, 1e-14, 1e-9, 1e-6, 1e-3, 0.5])
@pytest.mark.parametrize("third", [1, 2])
@pytest.mark.slow
def test_two_derivatives_as_values_meet(gap, third):
    torch = pytest.importorskip("torch")
    m, weights = torch.tensor(with_values(1, 1 + gap, third)), torch.arange(9.0, dtype=torch.float64).reshape(3, 3)

    def derivatives(exp):
        def loss(x):
            return (exp(x.tril() + x.tril(-1).T) * weights).sum()

        return torch.func.jacfwd(loss)(m), torch.func.grad(loss)(m), torch.autograd.functional.hessian(loss, m)

    found = derivatives(lambda x: sm.map_eigenvalues(np.exp, x))
    torch.testing.assert_close(found, derivatives(torch.matrix_exp), rtol=1e-6, atol=1e-6)


@pytest.mark.slow
def test_inside_fuse_f_may_use_other_values():
    torch = pytest.importorskip("torch")

    @sm.fuse
    def power(m: sm.Shape(2, 2), p: sm.Scalar) -> sm.Shape(2, 2):
        return sm.map_eigenvalues(lambda w: w**p, m)

    tensors = [
        torch.tensor(x, requires_grad=True) for x in (np.array([2 * np.eye(2), with_values(1, 3)]), np.array(0.7))
    ]
    assert torch.autograd.gradcheck(power, tensors, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(power, tensors)


@pytest.mark.slow
def test_under_compile():
    torch = pytest.importorskip("torch")
    m = torch.tensor(with_values(1, 3))
    compiled = torch.compile(lambda x: sm.map_eigenvalues(np.sqrt, x), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(m) @ compiled(m), m)


@pytest.mark.parametrize("shape", [(3,), (2, 3), (5, 5)])
def test_other_shapes_are_refused(shape):
    with pytest.raises(ValueError, match="n up to 4"):
        sm.map_eigenvalues(np.sqrt, np.ones(shape))


def test_a_constant_that_has_changed_is_not_used_in_silence():
    scale = 2.0

    def f(w):
        return w * scale

    assert_close(sm.map_eigenvalues(f, np.eye(2)), 2 * np.eye(2))
    scale = 3.0
    with pytest.raises((RuntimeError, ValueError, TypeError), match="scale"):
        sm.map_eigenvalues(f, np.eye(2))
