"""Fused torch code has the values, dtypes and gradients that it has eagerly."""

import copy
import pickle

import numpy as np
import pytest
from backends import on

import smallmat as sm
from smallmat import Mat3, Scalar, Vec3

torch = pytest.importorskip("torch")
F = torch.nn.functional
POINTS = [[1.0, 2, 2], [0.3, -1.7, 0.6], [-0.4, 0.2, 2.5]]


def outcome(f, x, others=()):
    x = x.clone().requires_grad_()
    y = f(x.clone())
    weights = torch.linspace(1, 2, y.numel(), dtype=y.dtype).reshape(y.shape)
    return y, torch.autograd.grad(y, [x, *others], weights, materialize_grads=True)


def assert_as_eager(f, fused=None, others=(), dtype=torch.float64):
    x, fused = torch.tensor(POINTS, dtype=dtype), fused or sm.fuse(f, shapes=[Vec3])
    torch.testing.assert_close(
        outcome(fused, x, others), outcome(lambda x: torch.stack([f(v.clone()) for v in x]), x, others)
    )


def in_no_grad(e):
    with torch.no_grad():
        return 1 / (1 + e @ e)


@pytest.mark.parametrize(
    "weight",
    [
        in_no_grad,
        torch.no_grad()(lambda e: 1 / (1 + e @ e)),
        lambda e: 1 / (1 + e.data @ e.data),
        lambda e: (1 / (1 + e @ e)).detach(),
        lambda e: e.new_tensor([1 / (1 + e @ e)])[0],
        lambda e: 1 / (1 + sum(x * x for x in e.tolist())),
        lambda e: 1 / (1 + (e @ e).item()),
    ],
    ids=["with", "decorator", "data", "detach", "new_tensor", "tolist", "item"],
)
def test_a_value_that_torch_holds_fixed_gets_no_gradient(weight):
    e = torch.tensor(POINTS[0], requires_grad=True)
    sm.fuse(lambda e: weight(e) * (e @ e), shapes=[Vec3])(e).backward()
    torch.testing.assert_close(e.grad, torch.tensor([0.2, 0.4, 0.4]))


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Clipped(torch.autograd.Function):
    """Its backward pass is not linear, and uses an argument and a result."""

    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(y, product := (x * y).sum(-1))
        return product, x.exp()

    @staticmethod
    def backward(ctx, first, second):
        y, product = ctx.saved_tensors
        return (first[..., None] * y).clamp(-1, 1) + second, (first * product)[..., None].expand(y.shape)


def with_two_results(x):
    product, grown = Clipped.apply(x, x.sin())
    return product[..., None] * grown


@pytest.mark.parametrize("f", [lambda x: StraightThrough.apply(3 * x) * x, with_two_results], ids=["rounds", "clips"])
@pytest.mark.parametrize("batched", [False, True])
def test_a_custom_backward_pass_is_used(f, batched):
    assert_as_eager(f, sm.fuse(f, shapes=[Vec3], batched=batched))


def test_a_custom_backward_pass_serves_jacobians_on_numpy():
    values, slopes = sm.jacobian(sm.fuse(lambda x: StraightThrough.apply(x), shapes=[Scalar]), wrt="x")(np.array([1.7]))
    assert (values.item(), slopes.item()) == (2, 1)


def test_casts_mean_what_they_say():
    def sagitta(p):
        p = p.double()
        return ((p @ p + 1).sqrt() - 1).float()

    def pixel(p):
        return 1000 * p.float()[:2] / p[2] + 960

    found = sm.fuse(sagitta, shapes=[Vec3])(torch.tensor([1e-4, 0, 0]))
    torch.testing.assert_close(found, torch.tensor(5e-9), rtol=1e-6, atol=0)
    p = torch.tensor(POINTS[1], dtype=torch.bfloat16)
    torch.testing.assert_close(sm.fuse(pixel, shapes=[Vec3])(p), pixel(p))


@pytest.mark.parametrize("new", [torch.zeros_like, lambda p: torch.zeros(3, dtype=p.dtype)], ids=["like", "dtype"])
def test_a_wide_tensor_that_is_filled_stays_wide(new):
    def f(p):
        wide = new(p.double())
        wide[:] = 1 + 1e-9 * p.double()
        return wide - 1

    p = torch.tensor(POINTS[0])
    torch.testing.assert_close(sm.fuse(f, shapes=[Vec3])(p), f(p), rtol=1e-6, atol=0)


def test_whole_numbers_are_exact_and_keep_their_dtype():
    def voxel(p):
        i = (p * 512).floor().long()
        return (i[:, 0] * 512 + i[:, 1]) * 512 + i[:, 2], i.int() * 73856093, (p * 255).to(torch.uint8), i.short()

    p = torch.rand(99, 3, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(sm.fuse(voxel, shapes=[Vec3], batched=True)(p), voxel(p), rtol=0, atol=0)


def test_a_function_may_look_at_what_it_is_given():
    def f(v):
        return v * (2 if isinstance(v, torch.Tensor) else 3) + (v.dtype == torch.float64) + v.std()

    fused = sm.fuse(f, shapes=[Vec3])
    for v in (torch.tensor(POINTS[0]), torch.tensor(POINTS[0]).double(), np.array(POINTS[0])):
        torch.testing.assert_close(fused(v), f(v))


@pytest.mark.parametrize("sin", [torch.sin, np.sin], ids=["torch", "mixed"])
def test_a_function_may_ask_for_the_exact_type(sin):
    fused = sm.fuse(lambda x: sin(torch.abs(x)) * (2 if type(x) is torch.Tensor else 3), shapes=[Scalar])
    x = torch.ones(2, requires_grad=True)
    for _ in range(3):
        torch.testing.assert_close(fused(x), 2 * x.sin())
    with pytest.raises(TypeError, match="x is a Parameter"):
        fused(torch.nn.Parameter(x))
    with pytest.raises(TypeError, match="x is a Python number"):
        fused(1.0)


@pytest.mark.parametrize("is_array", [lambda x: type(x) is np.ndarray, lambda x: type(x).__module__ == "numpy"])
def test_a_module_that_asks_for_numpys_exact_type_refuses_its_arrays(is_array):
    class Scale(torch.nn.Module):
        def forward(self, x):
            return x * (2 if is_array(x) else 3)

    fused = sm.fuse(Scale(), shapes=[Vec3])
    assert fused(torch.ones(3)).tolist() == [3, 3, 3]
    with pytest.raises(TypeError, match=rf"line {is_array.__code__.co_firstlineno}\): .*write isinstance"):
        fused(np.ones(3))


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    "converted",
    [
        lambda x: torch.from_numpy(x) / 255,
        lambda x: torch.tensor(x, dtype=torch.float32),
        lambda x: torch.from_numpy(x / 255 if x.max() > 1 else x),
    ],
)
def test_a_conversion_that_only_numpys_arrays_get_is_never_skipped(converted, batched):
    fused = sm.fuse(lambda x: torch.sin(x if torch.is_tensor(x) else converted(x)), shapes=[Vec3], batched=batched)
    torch.testing.assert_close(fused(torch.ones(2, 3)), torch.ones(2, 3).sin())
    with pytest.raises(TypeError, match="treats NumPy's arrays and tensors differently"):
        fused(np.ones((2, 3)))


def test_nor_is_it_for_an_array_beside_a_tensor():
    fused = sm.fuse(lambda x, k: x.mul(k if torch.is_tensor(k) else torch.from_numpy(k) / 2), shapes=[Vec3, Vec3])
    assert fused(torch.ones(3), torch.ones(3)).tolist() == [1, 1, 1]
    for k in (np.ones(3), [1, 1, 1]):
        with pytest.raises(TypeError, match="k is read as a tensor"):
            fused(torch.ones(3), k)


@pytest.mark.parametrize("converted", [lambda x: x.numpy() / 255, lambda x: x.clamp(max=10).numpy()])
def test_nor_is_one_that_only_tensors_get(converted):
    fused = sm.fuse(lambda x: np.cross(converted(x) if torch.is_tensor(x) else x, [1, 0, 0]), shapes=[Vec3])
    assert fused(np.ones(3)).tolist() == [0, 1, -1]
    with pytest.raises(TypeError, match="treats NumPy's arrays and tensors differently"):
        fused(torch.ones(3))


@pytest.mark.filterwarnings("ignore:__array_wrap__")
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.cross(x.detach().cpu().numpy() if torch.is_tensor(x) else x, [1, 0, 0]),
        lambda x: np.sqrt(x.var(-1) + 1e-5),
    ],
)
def test_numpy_code_that_runs_on_tensors_means_what_it_does_on_them(f):
    fused, x = sm.fuse(f, shapes=[Vec3]), torch.tensor([1, 20, 300], dtype=torch.float64)
    for given in (x, x.numpy()):
        np.testing.assert_allclose(fused(given), f(given))


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_the_row_at_a_traced_index_is_a_view(convert):
    def f(x):
        y, k = x * 1, x[:, 0].argmax()
        row, part, copy = y[k], y[k][1:], y[k] * 1
        y[:, 1] *= 10
        y[k], y[0] = y[0] * 1, y[k] * 1
        return row, part, copy

    x = convert([[1.0, 2], [3, 4]])
    for found, expected in zip(sm.fuse(f, shapes=[sm.Shape(2, 2)])(x), f(x), strict=True):
        assert found.tolist() == expected.tolist()


def test_such_a_view_of_a_constant_does_not_lose_a_later_gradient():
    def f(x, uses_view=False):
        y, k = torch.zeros(3), x.argmax()
        picked = y[k]
        y[k] = y[k] + x.sum()
        return picked if uses_view else y

    fused, x = sm.fuse(f, shapes=[Vec3]), torch.arange(3.0)
    assert fused(x).tolist() == [0, 0, 3]
    with pytest.raises(TypeError, match="clone it, or pick it again"):
        fused(x, True)


def test_a_module_may_ask_for_an_instance_of_numpys_type():
    class Scale(torch.nn.Module):
        def forward(self, x):
            return x * (2 if isinstance(x, np.ndarray) else 3)

    fused = sm.fuse(Scale(), shapes=[Vec3])
    assert (fused(np.ones(3))[0], fused(torch.ones(3))[0]) == (2, 3)


def test_a_write_through_unbind_is_seen():
    def f(v: Vec3) -> Vec3:
        x, _, _ = v.unbind(-1)
        x *= 2
        return v

    assert sm.fuse(f, shapes=[Vec3])(torch.tensor(POINTS[0])).tolist() == [2, 2, 2]


@torch.jit.script
def scripted(v):
    return v * torch.tensor([1.0, 2.0, 3.0], dtype=v.dtype) + v.norm()


def filled(v):
    result = torch.zeros(2, 3, dtype=v.dtype).to(v.device)
    result[0], result[1, 1:] = v, v[:2] * 2
    return result


def masked(v):
    small, v = v.abs() < 1, v.clone()
    v[small] = v[small] * 3
    return v


CODE = {
    "ties": lambda v: torch.maximum(v[1], v[2]) + v.amax() + v.clamp(max=2).sum(),
    "script": scripted,
    "script as a helper": lambda v: scripted(v) + 1,
    "filled": filled,
    "masked": masked,
    "functional": lambda v: (
        F.pad(F.silu(v), (1, 2)) * F.smooth_l1_loss(v, 1 - v) + F.cosine_similarity(v, v + 1, dim=0)
    ),
    "in place": lambda v: v.clone().mul_(2).clamp_(-1, 3).view_as(v).sort(stable=True)[0] + v.logsumexp(0),
    "transposed": lambda v: v.outer(v + 1).transpose(-2, -1) * (2 if v.requires_grad else 3),
    "one hot": lambda v: F.one_hot(v.argmax(), 3) * v,
    "ours": lambda v: sm.where(v > 0, sm.so3_exp(v) @ v, sm.stop_gradient(v) * v),
}


@pytest.mark.parametrize("name", CODE)
def test_torchs_own_code_runs(name):
    assert_as_eager(CODE[name])


def test_the_drop_in_modules_work_inside():
    from smallmat.compat import roma

    assert_as_eager(lambda v: roma.rotmat_to_rotvec(roma.rotvec_to_rotmat(v / 2)) * v)


def test_a_function_may_mix_numpy_and_torch():
    fused = sm.fuse(lambda v: np.sin(torch.clamp(v, 0)) @ np.diag([1.0, 2, 3]), shapes=[Vec3])
    assert_as_eager(lambda v: v.clamp(0).sin() * torch.tensor([1, 2, 3]), fused)


def test_loops_and_matrix_functions_take_tensors():
    def f(v):
        def newton(state):
            x, count = state
            return ((x + (v @ v) / x) / 2, count + 1), torch.abs(x * x - v @ v) < 1e-6

        (root, count), _ = sm.iterate(newton, (torch.ones((), dtype=v.dtype), 0), max_steps=50)
        return count * root * sm.map_eigenvalues(torch.log1p, torch.outer(v, v) + torch.diag(v.abs()))

    assert_as_eager(f)


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)
        self.register_buffer("scale", torch.ones(3))

    def forward(self, v):
        return torch.tanh(self.linear(v)) * self.scale


def new_head(seed):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        head = Head()
        head.scale.uniform_(1, 2)
    return head


@pytest.mark.parametrize(
    "reach", [lambda m: m, lambda m: m.forward, lambda m: lambda v: m(v)], ids=["module", "method", "closure"]
)
def test_a_modules_tensors_are_read_at_each_call(reach):
    head = new_head(0)
    fused = sm.fuse(reach(head), shapes=[Vec3], batched=True)
    changes = [
        lambda: None,
        lambda: torch.optim.SGD(head.parameters(), lr=1).step(),
        lambda: head.load_state_dict(new_head(1).state_dict()),
        lambda: head.load_state_dict(new_head(2).state_dict(), assign=True),
        head.double,
    ]
    for change in changes:
        change()
        assert_as_eager(head, fused, list(head.parameters()), head.scale.dtype)
        fused(torch.ones(3, dtype=head.scale.dtype)).sum().backward()


def test_a_network_that_is_switched_to_training_is_an_error():
    network = torch.nn.Sequential(new_head(0), torch.nn.BatchNorm1d(3), torch.nn.Dropout()).eval()
    fused = sm.fuse(network, shapes=[Vec3], batched=True)
    sm.warmup(fused, dtypes=["float32"])
    network[1].running_mean += 1
    assert_as_eager(lambda v: network(v[None])[0], fused, list(network.parameters()), torch.float32)
    network.train()
    with pytest.raises(ValueError, match="training` has changed"):
        fused(torch.ones(3))


@on("cpu", "interpreter")
def test_integers_and_casts_on_each_back_end(backend):
    def f(t, p):
        return t - 1, (p * 1000).int() * 73856093, (p.abs() * 50).to(torch.uint8), p.double() * 1e-9 + 1, p.half()

    t, p = 2**62 + np.arange(3), np.float32(POINTS)
    found = backend.call(sm.fuse(f, shapes=[sm.Int, Vec3]), t, p)
    torch.testing.assert_close(tuple(map(torch.tensor, found)), f(torch.tensor(t), torch.tensor(p)), rtol=1e-15, atol=0)


def test_a_copy_of_a_model_uses_its_own_tensors():
    head = new_head(0)
    head.fast = sm.fuse(head.forward, shapes=[Vec3])
    for other in (copy.deepcopy(head), pickle.loads(pickle.dumps(head))):
        other.load_state_dict(new_head(1).state_dict())
        assert_as_eager(other, other.fast, list(other.parameters()), torch.float32)


def test_under_torch_compile_and_torch_func():
    head = new_head(0)
    fused = sm.fuse(lambda v, gain=1.0: gain * head(v), shapes=[Vec3])
    compiled = torch.compile(lambda v: fused(v, 2.0) + 1, backend="aot_eager", fullgraph=True)
    for seed in (1, 2):
        head.load_state_dict(new_head(seed).state_dict(), assign=True)
        assert_as_eager(lambda v: 2 * head(v) + 1, compiled, list(head.parameters()), torch.float32)
    x = torch.tensor(POINTS)
    slopes = (torch.vmap(torch.func.jacrev(f))(x) for f in (lambda v: fused(v, 3.0), lambda v: 3 * head(v)))
    torch.testing.assert_close(*slopes)


def test_a_captured_tensor_that_changes_is_an_error():
    K = torch.eye(3)
    fused = sm.fuse(lambda m: K @ m, shapes=[Mat3])
    for _ in range(3):
        assert fused(torch.eye(3))[0, 0] == 1
    K.data[0, 0] = 2
    with pytest.raises(ValueError, match="`K` has changed"):
        fused(torch.eye(3))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x + torch.randn(3), "draws random numbers"),
        (lambda x: torch.erfc(x), "aten::erfc cannot be traced"),
        (lambda x: F.dropout(x), "draws random numbers"),
        (lambda x: x - torch.mean(x, 0), "one record depends on another"),
        (lambda x: torch.sin(x) / len(x), "depends on how many records"),
        (lambda x: x + torch.arange(len(x))[:, None], "or on its place"),
        (lambda x: torch.sum(x), "keeps the batch as its first axis"),
    ],
)
def test_what_no_kernel_could_do_is_refused(f, message):
    with pytest.raises((TypeError, ValueError), match=rf"line {f.__code__.co_firstlineno}\): .*{message}"):
        sm.fuse(f, shapes=[Vec3], batched=True)


def test_a_write_with_gradients_through_a_detached_alias_is_refused():
    def f(p):
        doubled = 2 * p
        doubled.detach()[:2] = p[1:]
        return doubled

    with pytest.raises(TypeError, match="clone the tensor first"):
        sm.fuse(f, shapes=[Vec3])(torch.ones(3))
