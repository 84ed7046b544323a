"""What `fuse` makes of a function as a whole: its parameters, its size, and how it compares with its Python."""

import itertools
import pickle
import warnings

import numpy as np
import pytest
from helpers import assert_close, assert_same

import smallmat as sm
from smallmat import Mat3, Pose, Scalar, Shape, Vec3, Vec4
from smallmat._dispatch import checking


def test_bool_parameters():
    @sm.fuse
    def masked(v: Vec3, seen: bool, forced: bool = False) -> tuple[Vec3, bool]:
        return v * (seen + forced), ~seen

    for f in (masked, pickle.loads(pickle.dumps(masked))):
        assert_same(f(np.ones(3), True, True)[0], np.ones(3))
        values, unseen = f(np.ones((2, 3), np.float32), np.array([True, False]))
        assert_same((values[:, 0], unseen), (np.float32([1, 0]), np.array([False, True])))


def test_stop_gradient_outside_a_fused_function():
    torch, x = pytest.importorskip("torch"), np.ones(2)
    assert sm.stop_gradient(x) is x and sm.stop_gradient([1, 2]).dtype == float
    assert not sm.stop_gradient(torch.ones(2, requires_grad=True)).requires_grad
    assert pickle.loads(pickle.dumps(sm.stop_gradient)) is sm.stop_gradient
    for bad in ("1", None, [torch.ones(2, requires_grad=True)]):
        with pytest.raises(TypeError, match="stop_gradient: x"):
            sm.stop_gradient(bad)


def test_stop_gradient_holds_a_take():
    torch = pytest.importorskip("torch")
    x = torch.ones(2, 3, requires_grad=True)
    sm.dot(sm.stop_gradient(sm.take(x, [1, 1])), x).sum().backward()
    assert_same(x.grad.numpy(), np.ones((2, 3), np.float32))


def test_stop_gradient_under_torch_compile():
    torch = pytest.importorskip("torch")
    x = torch.full((2,), 3.0, requires_grad=True)
    torch.compile(lambda x: sm.stop_gradient(x) * x, backend="eager", fullgraph=True)(x).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_stop_gradient_inside_njit():
    weighted = pytest.importorskip("numba").njit(lambda v: sm.stop_gradient(v[0]) * sm.stop_gradient(v))
    assert_same(weighted(np.array([2.0, 3.0])), np.array([4.0, 6.0]))


def test_a_derivative_rule_survives_pickling():
    @sm.fuse
    def smallest(m: Mat3) -> Scalar:
        return np.tanh(np.linalg.eigh(m)[0][0] % 3)

    m = np.diag([2.0, 1, 3])
    found = sm.jacobian(pickle.loads(pickle.dumps(smallest)), wrt="m")(m)[1]
    assert_close(found.reshape(3, 3), np.diag([0, 1 - np.tanh(1) ** 2, 0]))


def test_a_function_is_the_same_whichever_built_in_it_is_first_to_call():
    def twice(J: Shape(2, 7), C: Shape(7, 7)) -> Shape(2, 2):
        return sm.transform_covariance(J, C * np.eye(7))

    assert pickle.dumps(sm.fuse(twice)) == pickle.dumps(sm.fuse(twice))


def test_a_long_chain():
    def chain(x: Vec4, a: Vec4, b: Vec4) -> Vec4:
        for _ in range(1200):
            x = x * a + b
        return x

    arguments = np.random.default_rng(0).random((3, 9, 4))
    assert_close(sm.fuse(chain)(*arguments), chain(*arguments))


def joseph(P: Shape(15, 15), H: Shape(6, 15), R: Shape(6, 6)) -> Shape(15, 15):
    K = np.linalg.solve(H @ P @ H.T + R, H @ P).T
    A = np.eye(15) - K @ H
    return A @ P @ A.T + K @ R @ K.T


@pytest.mark.filterwarnings("error")
def test_there_is_room_for_a_filter():
    def predict(P: Shape(18, 18), F: Shape(18, 18)) -> Shape(18, 18):
        return F @ P @ F.T

    assert sm.fuse(joseph).__name__ == "joseph" and sm.fuse(predict).__name__ == "predict"


@pytest.mark.slow
def test_a_filter_update():
    rng = np.random.default_rng(0)
    root, H = rng.standard_normal((15, 15)), rng.standard_normal((6, 15))
    assert_close(sm.fuse(joseph)(root @ root.T, H, np.eye(6)), joseph(root @ root.T, H, np.eye(6)))


def test_size_is_judged_by_cost():
    def sines(count):
        def f(x: Scalar) -> Scalar:
            for _ in range(count):
                x = np.sin(x)
            return x

        return f

    assert sm.fuse(sines(700)).__name__ == "f"
    with pytest.raises(ValueError, match="too long to compile; move long loops"):
        sm.fuse(sines(900))


def test_a_call_that_differs_from_its_python_is_reported(monkeypatch):
    monkeypatch.setattr(checking, "ENABLED", True)

    @sm.fuse
    def moved(T: Pose, v: Vec3, far: bool) -> Vec3:
        return (T @ np.append(v, 1))[:3] + 3e4 - 3e4 + far

    T, v = np.eye(4)[:3], np.random.default_rng(0).random((2, 5, 3))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        moved(T, v[:0], True), moved(T, v, True, out=v), moved(T, v, False)
    with pytest.warns(RuntimeWarning, match=r"fuse: moved .* record \[0, 0\] gives .* cancellation"):
        moved(T.astype(np.float32), v.astype(np.float32) / 100, False)


def test_a_function_for_torch_is_compared_on_torch(monkeypatch):
    monkeypatch.setattr(checking, "ENABLED", True)
    torch, scale = pytest.importorskip("torch"), itertools.repeat(2.0).__next__

    @sm.fuse
    def scaled(v: Vec3) -> tuple[Vec3, bool]:
        return v.clamp(min=0) * scale(), v[0]

    v = torch.full((3,), 0.3, dtype=torch.bfloat16, requires_grad=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        scaled(v)
    scale = itertools.repeat(3.0).__next__
    with pytest.warns(RuntimeWarning, match="a constant that is changed"):
        scaled(v)
