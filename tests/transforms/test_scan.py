"""`scan`, against a Python loop over the same step."""

import pickle
import tracemalloc

import numpy as np
import pytest
from backends import on
from helpers import assert_close, assert_same, both_dtypes, native_entry_only, several

import smallmat as sm


@sm.fuse
def pendulum(x: sm.Vec2, energy: sm.Scalar, push: sm.Scalar, dt: sm.Scalar) -> tuple[sm.Vec2, sm.Scalar, sm.Vec3, bool]:
    speed = x[1] + dt * (push - np.sin(x[0]))
    angle = x[0] + dt * speed
    return np.array([angle, speed]), energy + push * speed * dt, np.array([np.cos(angle), push, energy]), speed > 0


STATES = ("x", "energy")


def looped(x, energy, push, dt, axis=-1, stack=np.stack):
    found = []
    for t in range(push.shape[axis]):
        at = (slice(None),) * (axis % push.ndim) + (t,)
        found.append(pendulum(x, energy, push[at], dt[at] if dt.ndim else dt))
        x, energy = found[-1][:2]
    return tuple(stack(own, axis % push.ndim) for own in zip(*found))


def inputs(batch, axis=-1, dtype=np.float64, shared=False):
    rng = np.random.default_rng(0)
    rest = () if shared else tuple(np.delete(batch, axis))
    arrays = (
        rng.normal(size=(*rest, 2)),
        rng.normal(size=rest),
        rng.normal(size=batch),
        rng.uniform(0, 0.2, () if shared else batch),
    )
    return [np.asarray(x, dtype) for x in arrays]


@on("numpy", "cpu", "interpreter", "cuda")
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("batch", "axis", "shared", "dtype"),
    [
        ((7,), 0, False, "f8"),
        ((37, 5), -1, False, "f4"),
        pytest.param((6, 19), 0, True, "f8", marks=pytest.mark.slow),
        pytest.param((2, 4, 3), 1, False, "f8", marks=pytest.mark.slow),
        pytest.param((3, 1), 1, True, "f8", marks=pytest.mark.slow),
    ],
)
def test_it_is_the_loop(batch, axis, shared, dtype, last, backend):
    arrays = inputs(batch, axis, dtype, shared)
    expected = [x.take(-1, axis % len(batch)) if last else x for x in looped(*arrays, axis)]
    for _ in range(2):
        found = backend.call(sm.scan(pendulum, state=STATES, batch_axis=axis, last=last), *arrays)
        for own, right in zip(found, expected, strict=True):
            assert own.dtype == right.dtype
            assert_close(own, right, dtype)


@on("numpy", "cpu")
def test_over_no_steps_the_last_state_is_the_start(backend):
    arrays = inputs((3, 0))
    x, energy, other, _ = backend.call(sm.scan(pendulum, state=STATES, last=True), *arrays)
    assert_same(x, arrays[0])
    assert_same(energy, arrays[1])
    assert np.isnan(other).all()
    assert backend.call(sm.scan(pendulum, state=STATES), *arrays)[0].shape == (3, 0, 2)


@pytest.mark.parametrize("rows", [3, 4])
@pytest.mark.slow
def test_a_built_in_function_is_a_step(rows):
    poses = sm.se3_exp(np.random.default_rng(0).normal(size=(5, 9, 6)))
    found = sm.scan(sm.compose, state="a")(poses[:, 0, :rows], poses[:, 1:])
    assert_close(found, sm.accumulate(poses)[:, 1:])


def test_whole_numbers_are_carried_exactly():
    @sm.fuse
    def clock(now: sm.Int, tick: sm.Int) -> sm.Int:
        return now + tick

    assert sm.scan(clock, state="now")(2**60, np.arange(5)).tolist() == (2**60 + np.arange(5).cumsum()).tolist()


@pytest.mark.slow
def test_steps_may_be_takes():
    x, energy, push, dt = inputs((3, 6))
    order = np.array([5, 0, 0, 2])
    found = sm.scan(pendulum, state=STATES)(x, energy, sm.take(push, order, axis=1), dt[:, order])
    assert_close(found[0], looped(x, energy, push[:, order], dt[:, order])[0])


@both_dtypes
@pytest.mark.slow
def test_the_bits_do_not_depend_on_threads_or_neighbours(dtype):
    arrays, f, before = (
        inputs((4001, 40), dtype=dtype),
        sm.scan(pendulum, state=STATES, last=True),
        sm.get_num_threads(),
    )
    together = f(*arrays)[0]
    try:
        sm.set_num_threads(1)
        assert_same(f(*arrays)[0], together)
    finally:
        sm.set_num_threads(before)
    assert_same(f(*(x[-1] for x in arrays))[0], together[-1])


def test_a_repeated_call_is_native_and_last_stores_no_steps():
    arrays, f = inputs((200_000,), shared=True), sm.scan(pendulum, state=STATES, last=True)
    expected = [f(*arrays) for _ in range(3)][-1]
    tracemalloc.start()
    try:
        with native_entry_only():
            assert_same(f(*arrays)[0], expected[0])
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.slow
def test_first_and_second_derivatives(last, shared):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs((2, 3), shared=shared)]

    def f(*arrays):
        return sm.scan(pendulum, state=STATES, last=last)(*arrays)[:3]

    assert torch.autograd.gradcheck(f, tensors, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, tensors, check_fwd_over_rev=True, fast_mode=True)


def loss(x, energy, push, dt):
    found = sm.scan(pendulum, state=STATES)(x, energy, push, dt)
    return (found[0] ** 2).sum() + found[2].sum()


@on("interpreter", "cuda")
@pytest.mark.slow
def test_gradients_on_the_gpu(backend):
    torch, arrays = backend.torch, inputs((5, 6))
    tensors = [backend.put(x).requires_grad_() for x in arrays]
    found = looped(*tensors, stack=torch.stack)
    expected = torch.autograd.grad((found[0] ** 2).sum() + found[2].sum(), tensors)
    torch.testing.assert_close(torch.autograd.grad(loss(*tensors), tensors), expected)


@pytest.mark.slow
def test_under_torch_func_and_compile():
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs((3, 4))]
    expected = torch.autograd.grad(loss(*tensors), tensors)
    torch.testing.assert_close(torch.func.vmap(torch.func.grad(loss, (0, 1, 2, 3)))(*tensors), expected)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(compiled(*tensors), tensors), expected)


@pytest.mark.slow
def test_under_jax():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    arrays = inputs((3, 4), dtype=np.float32)
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    expected = torch.autograd.grad(loss(*tensors), tensors)
    gradient = jax.grad(loss, (0, 1, 2, 3))
    for f in (jax.jit(gradient), jax.jit(jax.vmap(gradient))):
        for own, right in zip(f(*map(jax.numpy.asarray, arrays)), expected):
            assert_close(np.asarray(own), right.numpy(), np.float32)


@pytest.mark.slow
def test_dask_needs_time_in_one_chunk():
    da = pytest.importorskip("dask.array")
    x, energy, push, dt = inputs((6, 8))
    for last in (False, True):
        f = sm.scan(pendulum, state=STATES, last=last)
        assert_close(f(x, energy, da.from_array(push, (4, 8)), dt)[0].compute(), f(x, energy, push, dt)[0])
    with pytest.raises(ValueError, match="chunk"):
        f(x, energy, da.from_array(push, (6, 4)), dt)


@pytest.mark.slow
def test_a_torch_module_is_a_step_whose_parameters_get_gradients():
    torch = pytest.importorskip("torch")

    class Cell(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([[0.5, -1], [0.3, 0.8]]))

        def forward(self, h, x, gain=1.0):
            return torch.tanh(self.weight @ h + gain * x)

    cell, h, xs = Cell(), torch.zeros(2), torch.linspace(-1, 1, 10).reshape(5, 2)
    found = sm.scan(sm.fuse(cell, shapes=(sm.Vec2, sm.Vec2)), state="h", last=True)(h, xs, gain=2.0)
    for x in xs:
        h = cell(h, x, 2.0)
    torch.testing.assert_close(found, h)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), cell.weight) for y in (found, h)))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_results_have_the_dtypes_of_the_step(dtype):
    torch = pytest.importorskip("torch")

    @sm.fuse
    def step(x: sm.Scalar, u: sm.Scalar):
        return (x.float() + u).to(u.dtype), u.float(), u.double(), u > 0

    u = torch.ones(3, dtype=getattr(torch, dtype))
    found = sm.scan(step, state="x")(u[0], u)
    assert [y.dtype for y in found] == [y.dtype for y in step(u, u)]
    assert found[0].tolist() == [2, 3, 4]


def test_it_pickles():
    arrays, f = inputs((3, 4)), sm.scan(pendulum, state=STATES, batch_axis=1, last=True)
    assert_same(several(pickle.loads(pickle.dumps(f))(*arrays))[0], f(*arrays)[0])


@sm.fuse
def halved(n: sm.Int, x: sm.Scalar) -> sm.Scalar:
    return n * x / 2


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: sm.scan(pendulum, state="y"), ValueError, "state is 'y'"),
        (lambda: sm.scan(len, state="obj"), TypeError, "fused or built-in"),
        (lambda: sm.scan(pendulum, state=("energy", "x"))(*inputs((3,))), ValueError, "the state energy has records"),
        (lambda: sm.scan(halved, state="n")(1, np.ones(3)), TypeError, "the state n is int64"),
        (lambda: sm.scan(pendulum, state=STATES, batch_axis=2)(*inputs((3, 4))), ValueError, "batch_axis"),
        (lambda: sm.scan(pendulum, state=STATES)(np.ones(2), 0, 1, 1), ValueError, "batch"),
        (lambda: sm.scan(pendulum, state=STATES)(np.ones((4, 2)), 0, np.ones((3, 4)), 1), ValueError, "x has"),
        (lambda: sm.scan(pendulum, state=STATES)(np.ones((3, 4, 2)), 0, np.ones((3, 4)), 1), ValueError, "x has"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize(("dtype", "start", "move"), [("float32", 5000000.2, 0.125), ("bfloat16", 1.0, 2.0**-12)])
def test_a_gradient_does_not_start_from_rounded_states(dtype, start, move):
    torch = pytest.importorskip("torch")

    @sm.fuse
    def step(x: sm.Scalar, dx: sm.Scalar, goal: sm.Scalar):
        return x + dx, (x + dx - goal) ** 2

    dx = torch.full((3,), move, dtype=getattr(torch, dtype), requires_grad=True)
    (found,) = torch.autograd.grad(sm.scan(step, state="x")(start, dx, start)[1].sum(), dx)
    assert found.tolist() == pytest.approx([12 * move, 10 * move, 6 * move])


def test_states_in_no_order_and_a_pose_that_becomes_a_general_matrix_are_refused():
    @sm.fuse
    def product(a: sm.Pose, b: sm.Mat4):
        return a @ b, b

    with pytest.raises(TypeError, match="a tuple of them"):
        sm.scan(product, state={"a", "b"})
    with pytest.raises(TypeError, match="general matrix"):
        sm.scan(product, state="a")(np.eye(4), np.ones((2, 4, 4)))
