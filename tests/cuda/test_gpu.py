"""What only a real GPU shows. The conformance tests also run on it, under the same marker."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import oracles
import pytest
from helpers import assert_close, run_python, several
from whole_calls import scene, whole_calls

import smallmat as sm
from call_table import CALLS

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu


def on_gpu(name, count):
    return [torch.from_numpy(x).cuda() for x in CALLS[name].arguments(count, np.float32)]


def kernels_run_by(work):
    work()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
        torch.cuda.synchronize()
    return [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]


@pytest.mark.parametrize("name", ["compose", "project-radtan", "reproject_depth", "forward_kinematics-tree"])
def test_a_call_is_one_kernel_with_no_copy_and_no_sync(name):
    tensors = on_gpu(name, 1000)
    assert kernels_run_by(lambda: CALLS[name](*tensors)) == ["smallmat_" + name.partition("-")[0]]
    torch.cuda.set_sync_debug_mode("error")
    try:
        CALLS[name](*tensors)
        CALLS[name](*(x[:999] for x in tensors))
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_work_is_ordered_on_the_current_stream():
    a, b = on_gpu("compose", 1000)
    for _ in range(3):
        late = torch.zeros_like(a)
        torch.cuda.synchronize()
        with torch.cuda.stream(side := torch.cuda.Stream()):
            torch.cuda._sleep(50_000_000)
            result = sm.compose(late.copy_(a), b)
        side.synchronize()
        torch.testing.assert_close(result, a @ b)


def test_graph_capture_forward_and_backward():
    depth, K, T, _ = on_gpu("reproject_depth", 50)
    host_K = K[0].cpu().numpy()

    def step(depth, T):
        pixels, _, _ = sm.reproject_depth(depth, host_K, T)
        return pixels, *torch.autograd.grad(pixels.square().sum(), (depth, T))

    inputs = depth.clone().requires_grad_(), T[0].clone().requires_grad_()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        step(*inputs)
    side.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = step(*inputs)
    inputs[0].data.mul_(2)
    graph.replay()
    torch.testing.assert_close(captured, step((2 * depth).requires_grad_(), T[0].requires_grad_()), rtol=0, atol=0)


@whole_calls
def test_graph_capture_of_a_call_that_has_run_once(call):
    inputs, others = ([torch.from_numpy(x) for x in scene(seed)] for seed in range(2))
    inputs = [x.cuda() for x in inputs]
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        call(*inputs)
    side.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = several(call(*inputs))
    for x, other in zip(inputs, others):
        x.copy_(other)
    graph.replay()
    for found, expected in zip(captured, several(call(*others)), strict=True):
        assert_close(found.cpu(), expected, np.float32, 2000)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_torch_compile(mode):
    K = np.float32([[500, 0, 320], [0, 500, 240], [0, 0, 1]])

    def loss(twist, points):
        return sm.project(points, K, cam_from_world=sm.se3_exp(twist), fill=0.0).square().mean()

    points, _ = on_gpu("project", 1000)
    twist, compiled = (
        torch.full((6,), 0.01, device="cuda", requires_grad=True),
        torch.compile(loss, fullgraph=True, mode=mode),
    )
    for _ in range(3):
        found, expected = (torch.autograd.grad(f(twist, points), twist)[0].clone() for f in (compiled, loss))
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("name", ["accumulate", "forward_kinematics-tree"])
def test_scans_in_graphs_that_torch_compile_captures(name):
    """The table of parents is uploaded during the warm-up, and must not come from the graph's memory pool."""
    call, tensors = CALLS[name], on_gpu(name, 70)
    compiled = torch.compile(lambda *tensors: call(*tensors).square(), fullgraph=True, mode="reduce-overhead")
    for step in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        given = [x.roll(step, 0).requires_grad_() for x in tensors]
        found = compiled(*given)
        found = [x.clone() for x in (found, *torch.autograd.grad(found.sum(), given))]
        expected = call(*given).square()
        torch.testing.assert_close(found, [expected, *torch.autograd.grad(expected.sum(), given)], rtol=1e-4, atol=1e-3)


def test_each_thread_launches_with_its_own_arguments():
    a, b = on_gpu("compose", 300)

    def work(count):
        return [sm.compose(a[:count], b[:count]) for _ in range(200)]

    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(work, range(290, 298)):
            torch.testing.assert_close(torch.stack(results), (a @ b)[: len(results[0])].expand(200, -1, 4, 4))


def test_a_repeated_launch_goes_straight_to_the_driver():
    from triton.compiler import CompiledKernel

    a, b = on_gpu("compose", 300)
    sm.compose(a, b)
    with mock.patch.object(CompiledKernel, "launch_metadata", side_effect=AssertionError("Triton launched it")):
        torch.testing.assert_close(sm.compose(b, a), b @ a)


def test_a_shared_gradient_is_accurate_reproducible_and_small():
    points, T = torch.rand(10**7, 3, device="cuda"), torch.eye(4, device="cuda", requires_grad=True)
    moved, cotangent = sm.transform_points(T, points), torch.rand_like(points)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    first, second = (torch.autograd.grad(moved, T, cotangent, retain_graph=True)[0] for _ in range(2))
    assert torch.cuda.max_memory_allocated() - before < 2**20
    assert torch.equal(first, second)
    torch.testing.assert_close(first[:3, :3].double(), cotangent.double().T @ points.double(), rtol=3e-7, atol=0)


def test_points_shared_by_a_few_dozen_poses():
    T, points = on_gpu("transform_points", 20_000)
    (gradient,) = torch.autograd.grad(sm.transform_points(T[:40, None], points.requires_grad_()).sum(), points)
    torch.testing.assert_close(gradient, T[:40, :3, :3].sum((0, 1)).expand(20_000, 3))


def test_more_than_two_billion_elements():
    if torch.cuda.mem_get_info()[0] < 20 * 2**30:
        pytest.skip("needs 20 GB of free GPU memory")
    (few,) = on_gpu("invert_pose", 1000)
    T = few.repeat(140_000, 1, 1)
    assert T.numel() > 2**31
    assert torch.equal(sm.invert_pose(T)[-1000:], sm.invert_pose(few))
    del T
    vectors = torch.ones(2**31 + 9, 2, dtype=torch.float16, device="cuda")
    assert (sm.dot(vectors, vectors)[-999:] == 2).all()


def test_tensors_on_different_devices():
    with pytest.raises(ValueError, match="compose: b is on cpu, but it takes a's device, cuda:0"):
        sm.compose(torch.eye(4, device="cuda"), torch.eye(4))


def test_pinned_tensors_are_host_memory():
    pinned = torch.eye(4).pin_memory()
    for _ in range(2):
        assert torch.equal(sm.compose(pinned, pinned), torch.eye(4))


def test_a_repeated_call_notices_another_alignment():
    a, b = on_gpu("compose", 300)
    shifted = torch.cat([a.new_zeros(1), a.ravel()])[1:].view_as(a)
    for first in (a, a, shifted, shifted, a):
        torch.testing.assert_close(sm.compose(first, b), a @ b)


def test_tf32_and_autocast_never_round_a_pose():
    T = torch.eye(4, device="cuda")
    T[0, 3] = 1000.25
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cuda", torch.bfloat16):
            assert sm.compose(T, T)[0, 3] == torch.vmap(sm.compose)(T[None], T[None])[0, 0, 3] == 2000.5
    finally:
        torch.set_float32_matmul_precision("highest")


def test_cupy_arrays_on_their_own_stream():
    cupy = pytest.importorskip("cupy")
    a, b = CALLS["compose"].arguments(1000)
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)):
        with stream:
            x, y, out = cupy.asarray(a), cupy.asarray(b), cupy.zeros_like(cupy.asarray(a))
            result = sm.compose(x[::-1], y[::-1])
            assert isinstance(result, cupy.ndarray)
            assert_close(result.get()[::-1], a @ b)
            sm.compose(x, y, out=out[::-1])
            assert_close(out.get()[::-1], a @ b)
            assert sm.compose(x, b[0], out=out) is out
            assert_close(out.get(), a @ b[0])


def test_jax_arrays():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX with CUDA")
    (twists,) = CALLS["se3_exp"].arguments(1000, np.float32)
    result = sm.se3_exp(jax.numpy.asarray(twists) * 1)
    assert isinstance(result, jax.Array) and result.device.platform == "gpu"
    assert_close(result, oracles.se3_exp(twists.astype(float)), np.float32)


def test_warmup_compiles_the_usual_calls_and_leaves_others_their_own_kernels():
    run_python("""
        import torch, smallmat as sm
        from unittest import mock
        from smallmat.cuda import _launcher as launcher
        T, points = sm.se3_exp(torch.randn(6)), torch.randn(5000, 4)
        sm.warmup(sm.transform_points, dtypes=[torch.float32], device="cuda")
        with mock.patch.object(launcher, "compile_kernel", wraps=launcher.compile_kernel) as compiling:
            for pick, count in ((lambda p: p[:, :3].contiguous(), 0), (lambda p: p[:, :3], 1)):
                found = sm.transform_points(T.cuda(), pick(points.cuda()))
                torch.testing.assert_close(found.cpu(), sm.transform_points(T, pick(points)))
                assert compiling.call_count == count
    """)


def test_without_triton_plain_torch_gives_the_answer():
    run_python("""
        import sys, torch, pytest, smallmat as sm
        sys.modules["triton"] = None
        x = torch.randn(9, 6)
        with pytest.warns(RuntimeWarning, match="cannot use Triton"):
            torch.testing.assert_close(sm.se3_exp(x.cuda()).cpu(), sm.se3_exp(x))
    """)
