"""smallmat inside torch: autograd, transforms, compilers, and the tensors that a raw read would get wrong."""

import functools
import io
from unittest import mock

import numpy as np
import pytest
from dispatch.test_arguments import peak_bytes
from helpers import (
    DIFFERENTIABLE,
    native_entry_only,
    native_torch,
    posix_only,
    python_path_only,
    run_python,
    sampled_calls,
    several,
    some_calls,
)

import smallmat as sm
from call_table import CALLS
from smallmat._frontends import host

torch = pytest.importorskip("torch")
from torch.autograd import forward_ad  # noqa: E402
from torch.testing import assert_close  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


def tensors(name, count=3, trained=False, dtype=np.float64):
    call = CALLS[name] if isinstance(name, str) else name
    return [torch.from_numpy(x).requires_grad_(trained) for x in call.arguments(count, dtype)]


def floats(call):
    return lambda *args: tuple(x for x in several(call(*args)) if x.is_floating_point())


@pytest.fixture
def pair():
    """Two matrices, for which the native entry has learnt matmul with and without gradients."""
    a, b = tensors("matmul-3x3")
    for _ in range(2):
        sm.matmul(a, b, out=sm.matmul(a, b))
        sm.matmul(a.clone().requires_grad_(), b).backward(b)
    return a, b


@sampled_calls("compose", "project-radtan", "se3_exp", "orthonormalize", "accumulate", among=DIFFERENTIABLE)
def test_gradcheck(call):
    args = tensors(call, 2, trained=True)
    args[0].requires_grad_(call.function is not sm.where)
    checks = {"fast_mode": True, "check_batched_grad": True, "check_undefined_grad": False}
    assert torch.autograd.gradcheck(floats(call), args, check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(floats(call), args, fast_mode=True, check_undefined_grad=False)


@pytest.mark.parametrize("name", ["compose", "se3_log", "reproject_depth", "forward_kinematics-tree", "elementary"])
def test_every_mode_of_gradcheck_with_shared_arguments(name):
    first, *others = tensors(name, 2)
    args = [x.clone().requires_grad_() for x in (first, *(x[0] for x in others))]
    modes = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(
        floats(CALLS[name]), args, check_forward_ad=True, check_batched_forward_grad=True, **modes
    )
    assert torch.autograd.gradgradcheck(floats(CALLS[name]), args, check_fwd_over_rev=True, **modes)


@some_calls
def test_vmap_meta_and_fake_tensors(call):
    args = tensors(call)
    expected = several(call(*args))
    assert_close(several(torch.vmap(call)(*args)), expected)
    with torch._subclasses.FakeTensorMode() as mode:
        fakes = several(call(*map(mode.from_tensor, args)))
    for found in (fakes, several(call(*(x.to("meta") for x in args)))):
        assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected]


def test_func_transforms_agree_with_autograd():
    (x,), (points, _) = tensors("se3_exp", 1), tensors("project")

    def loss(x):
        return sm.project(points, Model.K, cam_from_world=sm.se3_exp(0.1 * x[0])).square().mean()

    for transform in (torch.func.grad, torch.func.jacrev, torch.func.jacfwd):
        assert_close(transform(loss)(x), torch.autograd.functional.jacobian(loss, x))
    assert_close(torch.func.hessian(loss)(x), torch.autograd.functional.hessian(loss, x))


def test_only_the_needed_gradients_are_computed():
    T, points = tensors("transform_points")
    moved = sm.transform_points(T, points.requires_grad_())
    with python_path_only(), mock.patch.object(host, "compute", wraps=host.compute) as compute:
        moved.sum().backward()
    assert [output.shape for output in compute.call_args.args[0].routine.outputs] == [(3,)]


def test_a_shared_gradient_is_accurate_and_the_same_on_any_thread_count(threads):
    points, T = torch.rand(2 * 10**6, 3), torch.eye(4, requires_grad=True)
    moved, cotangent, found = sm.transform_points(T, points), torch.rand(2 * 10**6, 3), []
    for count in (1, 2, 5):
        threads(count)
        found += torch.autograd.grad(moved, T, cotangent, retain_graph=True)
    assert torch.equal(found[0], found[1]) and torch.equal(found[0], found[2])
    assert_close(found[0][:3, :3].double(), cotangent.double().T @ points.double(), rtol=2e-7, atol=0)
    assert not found[0][3].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("clouds", [(), (5,)])
def test_the_native_entry_sums_a_shared_gradient_as_the_python_path_does(clouds, dtype):
    native_torch()
    T, generator = torch.randn(*clouds, 3, 4, dtype=dtype, requires_grad=True), torch.Generator().manual_seed(0)
    for size in (1000, 33, 3, 6, 100_000, 517):
        points = torch.randn(*clouds, size, 3, dtype=dtype, generator=generator, requires_grad=True)
        moved = sm.transform_points(T, points)
        backward = functools.partial(torch.autograd.grad, moved, (T, points), points.detach(), retain_graph=True)
        with python_path_only():
            expected = backward()
        backward()
        with native_entry_only():
            assert_close(backward(), expected, rtol=0, atol=0)
        assert_close(expected[0][..., :3, :3], points.mT @ points, rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize(
    ("pose_batch", "point_batch"), [((), (10**6,)), ((50_000,), (50_000, 4)), ((3, 1), (200_000,)), ((6000, 1), (40,))]
)
def test_a_backward_pass_takes_its_gradients_and_little_more(pose_batch, point_batch):
    T, points = torch.randn(*pose_batch, 3, 4, requires_grad=True), torch.randn(*point_batch, 3, requires_grad=True)
    moved = sm.transform_points(T, points)
    cotangent = torch.randn_like(moved)
    assert peak_bytes(lambda: torch.autograd.grad(moved, (T, points), cotangent, retain_graph=True)) < 2**20
    wide = (T[:, None] if len(pose_batch) == 1 else T).double()
    plain = (wide[..., :3, :3] * points[..., None, :]).sum(-1) + wide[..., :3, 3]
    assert_close(*(torch.autograd.grad(y, (T, points), cotangent) for y in (moved, plain)), rtol=1e-4, atol=1e-3)


def test_a_plan_from_a_small_backward_pass_never_holds_many_sums():
    for count in (500, 30_000):
        T, points = torch.randn(count, 3, 4, requires_grad=True), torch.randn(count, 2, 3)
        moved = sm.transform_points(T, points)
        assert peak_bytes(functools.partial(torch.autograd.grad, moved, T, points, retain_graph=True)) < 2**20


@pytest.mark.parametrize("name", ["accumulate", "forward_kinematics-tree"])
def test_a_scan_backward_works_in_blocks(name):
    *robot, moving = tensors(name, 20_000, trained=True)
    args = [*(x[0] for x in robot), moving]
    result = CALLS[name](*args)
    cotangent = torch.randn_like(result)
    assert peak_bytes(lambda: torch.autograd.grad(result, args, cotangent, retain_graph=True)) < 2**20
    assert_close(
        *(torch.autograd.grad(result, args, cotangent, retain_graph=True, create_graph=x) for x in (False, True))
    )


def test_numpy_constants_are_copied_for_the_backward_pass():
    for _ in range(2):
        m, v = np.eye(3), torch.ones(3, requires_grad=True)
        result = sm.matvec(m, v)
        m[:] = 5
        assert torch.autograd.grad(result.sum(), v)[0].tolist() == [1, 1, 1]


def test_integers_alone_take_the_default_dtype():
    for dtype in (torch.float64, torch.float32):
        torch.set_default_dtype(dtype)
        assert sm.dot(torch.tensor([1, 2]), [3, 4]).dtype == dtype


def test_plain_tensors_and_parameters_take_the_native_entry(pair):
    native_torch()
    a, b = pair
    parameter = torch.nn.Parameter(a)
    with torch.no_grad():
        sm.matmul(parameter, b)
    with native_entry_only():
        assert_close(sm.matmul(a, b), a @ b)
        assert sm.matmul(a.clone().requires_grad_(), b).requires_grad
        with torch.no_grad():
            assert not sm.matmul(parameter, b).requires_grad
        with torch.inference_mode():
            assert sm.matmul(a.clone(), b).is_inference()
        with torch.device("meta"):
            result = sm.matmul(a, b)
    assert_close(result, a @ b)


def test_forward_mode_keeps_its_tangent(pair):
    a, b = pair
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(sm.matmul(forward_ad.make_dual(a, b), b)).tangent, b @ b)
    assert_close(torch.func.jvp(lambda x: sm.matmul(x, b), (a,), (b,))[1], b @ b)


def test_constants_and_parameters_inside_a_transform(pair):
    a, b = pair
    trained = a.clone().requires_grad_()
    assert_close(torch.func.grad(lambda x: (x * sm.matmul(a, b)).sum())(a), a @ b)
    torch.vmap(lambda x: x * sm.matmul(trained, b))(torch.ones(2)).sum().backward()
    assert_close(trained.grad, 2 * torch.ones_like(b) @ b.mT)


def test_negative_bit_zero_and_expanded_tensors(pair):
    a, b = pair
    assert_close(sm.matmul(torch._neg_view(a), b), -a @ b)
    assert_close(sm.matmul(torch.complex(a, a).conj().imag, b), -a @ b)
    zeros = torch._efficientzerotensor(4, 3, 3, dtype=a.dtype)
    assert not sm.matmul(zeros[:3], b).any() and not sm.matmul(zeros[1:], b).any()
    assert_close(sm.matmul(a[:1].expand(3, 3, 3), b), a[:1] @ b)
    out = torch._neg_view(torch.empty_like(a))
    assert_close(sm.matmul(a, b, out=out), a @ b)


@pytest.mark.parametrize(
    "after", [lambda y: y.sgn().sum(), lambda y: y.sum(), lambda y: torch.complex(0 * y, y).conj().imag.square().sum()]
)
def test_odd_tensors_that_autograd_hands_to_backward(after, pair):
    a, b = pair
    a.requires_grad_()
    assert_close(*(torch.autograd.grad(after(f(a, b)), a) for f in (sm.matmul, torch.matmul)))


def test_an_unaligned_tensor(pair):
    a, b = pair
    unaligned = torch.frombuffer(bytearray(b"x" + a.numpy().tobytes()), dtype=a.dtype, offset=1).view(a.shape)
    assert_close(sm.matmul(unaligned, b), a @ b)


@pytest.mark.parametrize("start", [0, 1])
def test_freed_storage_is_an_error(start, pair):
    a, b = pair
    freed = torch.ones(4, 3, 3, dtype=a.dtype)[start : start + 3]
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage has been freed"):
        sm.matmul(freed, b)
    with pytest.raises(ValueError, match="storage has been freed"):
        sm.matmul(a, b, out=freed)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_tensors_of_the_wrong_sort(pair):
    a, b = pair
    for bad in (a.to_sparse(), torch.nested.as_nested_tensor(list(a)), a.to(torch.complex128), list(a)):
        with pytest.raises(TypeError, match="matmul: a "):
            sm.matmul(bad, b)
    with pytest.raises(ValueError, match="b is on meta, but it takes a's device, cpu"):
        sm.matmul(a, b.to("meta"))
    with pytest.raises(TypeError, match="out is a ndarray"):
        sm.matmul(a, b, out=np.zeros((3, 3, 3)))
    with pytest.raises(TypeError, match="out is a Tensor"):
        sm.matmul(a.numpy(), b.numpy(), out=a)


def test_subclasses(pair):
    from torch.testing._internal.two_tensor import TwoTensor

    class Tagged(torch.Tensor):
        pass

    a, b = pair
    result = sm.matmul(a.requires_grad_().as_subclass(Tagged), b)
    assert type(result) is Tagged
    assert_close(*(torch.autograd.grad(y.as_subclass(torch.Tensor).sum(), a) for y in (result, a @ b)))
    both = sm.matmul(TwoTensor(a.detach(), b), b)
    assert_close((both.a, both.b), (a @ b, b @ b))
    assert_close(torch.func.functionalize(sm.matmul)(a, b), a @ b)


def test_out_invalidates_what_autograd_saved(pair):
    a, b = pair
    weight, saved = torch.ones_like(a, requires_grad=True), a.clone()
    loss = (weight * saved).sum()
    sm.matmul(a, b, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_outs_that_are_refused(pair):
    a, b = pair
    with torch.inference_mode():
        inference = torch.zeros_like(a)
        sm.matmul(a, b, out=inference.clone())
    for message, first, out in [
        ("needs a gradient", a.clone().requires_grad_(), torch.zeros_like(a)),
        ("out requires grad", a, torch.zeros_like(a, requires_grad=True)),
        ("broadcast", a, torch.zeros_like(a[0]).expand(3, 3, 3)),
        ("inference tensor", a, inference),
    ]:
        with pytest.raises(ValueError, match=message):
            sm.matmul(first, b, out=out)
        assert not out.any()
    with torch.no_grad(), pytest.raises(ValueError, match="out requires grad"):
        sm.matmul(a, b, out=torch.zeros_like(a, requires_grad=True))


def test_the_callers_tensors_stay_resizable():
    a, out = torch.ones(2, 7, 2), torch.ones(2, 7)
    sm.dot(a, a, out=out)
    assert a.resize_(999).numel() == out.resize_(999).numel() == 999


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    from torch.utils.checkpoint import checkpoint

    (x,) = tensors("se3_exp", trained=True)
    checkpoint(lambda x: sm.accumulate(sm.se3_exp(x)), x, use_reentrant=reentrant).sum().backward()
    assert_close(x.grad, torch.autograd.grad(sm.accumulate(sm.se3_exp(x)).sum(), x)[0])


class Model(torch.nn.Module):
    K = np.array([[9.0, 0, 2], [0, 8, 1], [0, 0, 1]])

    def forward(self, twist, depth):
        T = sm.compose(sm.se3_exp(0.1 * twist), np.eye(4), sm.se3_exp([0, 0, 0.1, 0, 0, 0]))
        pixels, _, valid = sm.reproject_depth(depth, self.K, T)
        call = CALLS["forward_kinematics-tree"]
        links = sm.forward_kinematics(T[:, None].expand(-1, 4, 4, 4), [[0, 0, 1]] * 4, twist[:, :4], **call.options)
        return pixels * valid[..., None], links


def model_inputs(count, height=3):
    return torch.randn(count, 6, dtype=torch.float64, requires_grad=True), 2 + torch.rand(
        count, height, 5, dtype=torch.float64
    )


def assert_same_values_and_gradients(f, args):
    found, expected = f(*args), Model()(*args)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y[0].sum() + y[1].square().sum(), args[0]) for y in (found, expected)))


@pytest.mark.parametrize("backend_name", ["aot_eager", "inductor"])
def test_compile_with_dynamic_shapes_and_no_graph_break(backend_name):
    torch._dynamo.reset()
    compiled = torch.compile(Model(), fullgraph=True, dynamic=True, backend=backend_name)
    assert_same_values_and_gradients(compiled, model_inputs(7, 9))
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_same_values_and_gradients(compiled, model_inputs(11, 8))


@some_calls
def test_every_function_compiles(call):
    torch._dynamo.reset()
    args = tensors(call)
    keywords = {} if call.function is sm.compose else {**dict(zip(call.makers, args)), **call.options}
    compiled = torch.compile(call.function, fullgraph=True, backend="aot_eager")
    assert_close(compiled(*([] if keywords else args), **keywords), call(*args), rtol=0, atol=0)


def test_out_jacobians_and_transforms_under_compile(pair):
    a, b = pair
    linearise = sm.jacobian(sm.matmul, wrt="a")

    def f(a, out):
        sm.matmul(a, b, out=out)
        return linearise(a, b)[1], torch.func.grad(lambda x: sm.det(x).sum())(a)

    out = torch.zeros_like(a)
    assert_close(torch.compile(f, fullgraph=True, backend="aot_eager")(a, out), f(a, torch.zeros_like(a)))
    assert_close(out, a @ b)


@pytest.mark.parametrize(
    "imports",
    ["smallmat, torch", *(pytest.param(f"{x}, smallmat", marks=pytest.mark.slow) for x in ("torch", "torch._dynamo"))],
)
def test_compile_after_eager_use_in_either_import_order(imports):
    run_python(f"""
        import {imports}
        a = torch.randn(3, 4)
        eager = [smallmat.compose(a, a) for _ in range(3)][-1]
        for f in (smallmat.compose, lambda a, b: smallmat.compose(a, b)):
            assert torch.equal(torch.compile(f, fullgraph=True, backend="aot_eager")(a, a), eager)
    """)


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx(mode):
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = make_fx(lambda *args: Model()(*args), tracing_mode=mode)(*model_inputs(7))
    assert "smallmat.apply" in graph.code
    assert_same_values_and_gradients(graph, model_inputs(7))
    with pytest.raises(RuntimeError, match="no forward mode"):
        torch.func.jvp(graph, model_inputs(7), model_inputs(7))


needs_jit_trace = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no jit.trace")


def test_make_fx_sees_a_call_that_the_native_entry_knows(pair):
    from torch.fx.experimental.proxy_tensor import make_fx

    a, b = pair
    assert_close(make_fx(lambda a, b: sm.matmul(a, b))(a, b)(b, a), b @ a)


@needs_jit_trace
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_a_traced_take_reads_the_indices_of_each_call():
    points = torch.tensor([[3.0, 4, 0], [0, 0, 2]])
    traced = torch.jit.trace(lambda p, i: sm.norm(sm.take(p, i)), (points, torch.tensor([0, 1])))
    assert traced(points, torch.tensor([-1, 0])).tolist() == [2, 5]


@needs_jit_trace
def test_jit_trace_sees_a_call_that_the_native_entry_knows(pair):
    a, b = pair
    assert_close(torch.jit.trace(lambda a, b: sm.matmul(a, b), (a, b))(b, a), b @ a)


@needs_jit_trace
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_jit_trace():
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(Model(), model_inputs(7)), file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    assert "smallmat::" not in str(loaded.graph)
    assert_same_values_and_gradients(loaded, model_inputs(9))
    traced = torch.jit.trace(lambda T: sm.accumulate(T), torch.randn(5, 3, 4))
    with pytest.raises(RuntimeError):  # a scan's length is fixed, and never silently cut
        traced(torch.randn(6, 3, 4))


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    class Small(torch.nn.Module):
        def forward(self, twist, points):
            return sm.transform_points(sm.se3_exp(twist), points)

    batch, args = torch.export.Dim("batch"), lambda count: (torch.randn(count, 6), torch.randn(count, 7, 3))
    program = torch.export.export(Small(), args(5), dynamic_shapes=({0: batch}, {0: batch}), strict=strict)
    assert "ops.smallmat" not in program.graph_module.code
    other = args(9)
    assert_close(program.module()(*other), Small()(*other))


@pytest.mark.parametrize("name", ["transform_points", "pose_to_quat", "accumulate"])
def test_opcheck(name):
    from smallmat._frontends.torch import library as torch_library

    first, *others = tensors(name)
    operands = [x.clone().requires_grad_() for x in (first, *(x[0] for x in others))]
    computation = CALLS[name].function._checked_call(operands, CALLS[name].options).computation
    results = torch.library.opcheck(torch_library.apply, (torch_library.text_of(computation), "float64", operands))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("hide", "grad_fn"),
    [
        ("del torch._C._len_torch_dispatch_stack", "not"),
        ("del torch._C._dispatch_keys", ""),
        ("torch.Tensor.__dlpack_c_exchange_api__ = None", ""),
    ],
)
@pytest.mark.slow
def test_missing_private_names_select_a_slower_correct_path(hide, grad_fn):
    run_python(f"""
        import torch
        {hide}
        import smallmat as sm
        from smallmat._native import loading as native
        a, b = torch.randn(5, 3, 3, requires_grad=True), torch.randn(3, 3)
        for _ in range(2):
            result = sm.matmul(a, b)
            torch.testing.assert_close(result, a @ b)
            torch.testing.assert_close(torch.autograd.grad(result.sum(), a), torch.autograd.grad((a @ b).sum(), a))
            torch.testing.assert_close(sm.matmul(torch._neg_view(b), b), -b @ b)
        assert not native.runtime.export_tensor and {grad_fn} "matmulBackward" == result.grad_fn.name()
    """)


@posix_only
@pytest.mark.slow
def test_each_private_name_may_be_missing():
    """torch needs these names itself, so each is hidden from smallmat alone, in a child of its own."""
    from smallmat._frontends.torch import private

    run_python(f"""
        import operator, os, torch
        import smallmat as sm
        a, b, real = torch.randn(5, 3, 3, requires_grad=True), torch.randn(3, 3), operator.attrgetter
        sm._native.loading.entry_address(wait=True)
        expected = torch.autograd.grad((a @ b).sum(), a)[0]
        torch.func.grad(torch.sum)(a)

        def check(hidden):
            operator.attrgetter = lambda name: real("no_such_name" if name == hidden else name)
            for _ in range(2):
                torch.testing.assert_close(torch.autograd.grad(sm.matmul(a, b).sum(), a)[0], expected)
                torch.testing.assert_close(torch.func.grad(lambda a: sm.matmul(a, b).sum())(a), expected)
                torch.testing.assert_close(sm.matmul(torch._neg_view(b), b), -b @ b)
            from smallmat._frontends.torch import private
            assert not private.has(private.NAMES[hidden])

        for name in {list(private.NAMES)}:
            if not os.fork():
                check(name)
                os._exit(0)
            assert os.wait()[1] == 0, name
    """)
