"""`iterate` inside `fuse`, against the plain loop that it is outside."""

import numpy as np
import pytest
from backends import on
from helpers import assert_close, assert_same

import smallmat as sm


def search(target, rate, max_steps=30):
    """It converges slowly and stops early, so its derivative is not that of the fixed point."""

    def step(state):
        x, count = state
        error = target - x * x * x
        return (x + rate * error, count + 1), error @ error < 1e-2

    (x, count), done = sm.iterate(step, (target * 0 + 0.5, 0), max_steps=max_steps)
    return x, count, done


@sm.fuse
def fused_search(target: sm.Vec2, rate: sm.Scalar) -> tuple[sm.Vec2, sm.Int, bool]:
    return search(target, rate)


def inputs(n):
    rng = np.random.default_rng(0)
    return rng.uniform(0.2, 2, (n, 2)), rng.uniform(0.01, 0.2, n)


@on("numpy", "cpu", "interpreter", "cuda")
def test_each_record_stops_by_itself(backend):
    target, rate = inputs(37)
    x, count, done = backend.call(fused_search, target, rate)
    expected = [np.array(own) for own in zip(*map(search, target, rate))]
    assert 0 < done.sum() < len(done)
    assert_close(x, expected[0])
    assert_same(count, expected[1])
    assert_same(done, expected[2])
    assert_same(backend.call(fused_search, target[5], rate[5])[0], x[5])


def test_derivatives_are_those_of_the_steps_taken():
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs(6)]
    plain = torch.stack([search(*record)[0] for record in zip(*tensors)])
    expected = torch.autograd.grad((plain**2).sum(), tensors)
    torch.testing.assert_close(torch.autograd.grad((fused_search(*tensors)[0] ** 2).sum(), tensors), expected)
    assert torch.autograd.gradcheck(lambda *x: fused_search(*x)[0], tensors, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(
        lambda *x: fused_search(*x)[0], tensors, check_fwd_over_rev=True, fast_mode=True
    )


def test_a_start_of_constants_takes_the_type_that_the_steps_give():
    @sm.fuse
    def series(x: sm.Scalar) -> sm.Vec2:
        def step(state):
            total, _, n = state
            return (total + x**n, total, n + 1), n == 3

        return np.array(sm.iterate(step, (0, 0, 0), max_steps=10**9)[0][:2])

    assert series(0.5).tolist() == [1.875, 1.75]


def test_loops_nest_and_no_steps_give_the_start():
    @sm.fuse
    def nested(x: sm.Scalar) -> sm.Scalar:
        def outer(y):
            return sm.iterate(lambda z: (z * x, z > 10), y, max_steps=3)[0] + 1, False

        return sm.iterate(outer, x, max_steps=2)[0] + sm.iterate(outer, x, max_steps=0)[0]

    value, slope = sm.jacobian(nested, wrt="x")(1.1)
    assert_close(value, 1.1**7 + 1.1**3 + 1 + 1.1)
    assert_close(slope.item(), 7 * 1.1**6 + 3 * 1.1**2 + 1)


@pytest.mark.parametrize(
    ("step", "max_steps", "words"),
    [
        (lambda x: (x[:1], False), 3, "the state has shapes"),
        (lambda x: (x, x > 0), 3, "one condition"),
        (lambda x: x, 3, "a pair"),
        (lambda x: (x, False), -1, "max_steps"),
        (lambda x: (x, False), 2.5, "max_steps"),
    ],
)
def test_mistakes_are_named_inside_and_outside(step, max_steps, words):
    def f(x: sm.Vec2) -> sm.Vec2:
        return sm.iterate(step, x, max_steps=max_steps)[0]

    for call in (lambda: f(np.ones(2)), lambda: sm.fuse(f)(np.ones(2))):
        with pytest.raises((TypeError, ValueError), match=words):
            call()


@sm.fuse
def root(a: sm.Scalar) -> sm.Scalar:
    return sm.iterate(lambda x: ((x + a / x) / 2, abs(x * x - a) < 1e-12), 1.0, max_steps=10**9)[0]


@pytest.mark.slow
@pytest.mark.parametrize("outer", ["jacfwd", "jacrev"])
@pytest.mark.parametrize("inner", ["jacfwd", "jacrev"])
def test_under_torch_func_the_loop_ends_when_it_is_done(outer, inner):
    torch = pytest.importorskip("torch")
    a = torch.tensor([4.0, 9], dtype=torch.float64)
    second = getattr(torch.func, outer)(getattr(torch.func, inner)(root))
    torch.testing.assert_close(torch.func.vmap(second)(a), -0.25 * a**-1.5)
    found = torch.autograd.functional.jacobian(root, a, vectorize=True)
    torch.testing.assert_close(found, torch.diag(0.5 * a**-0.5))


@pytest.mark.slow
def test_second_derivatives_under_jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        assert_close(np.asarray(jax.jit(jax.hessian(root))(np.float64(4))), -1 / 32, epsilons=1e6)


@pytest.mark.parametrize("change", ["number", "element", "list", "nested"])
def test_a_step_that_changes_something_outside_it_is_refused(change):
    def f(a: sm.Vec2):
        damping, totals, history = 1.0, a * 1, [[]]

        def step(x):
            nonlocal damping
            if change == "number":
                damping *= 0.5
            elif change == "element":
                totals[0] += 1
            else:
                (history[0] if change == "nested" else history).append(1)
            return x + damping, x > 5

        return sm.iterate(step, a[0], max_steps=4)[0] + totals[0] + len(history)

    with pytest.raises(TypeError, match="make that part of the state"):
        sm.fuse(f)([0, 0])
