"""torch.func and torch.compile run our kernels, and give what plain torch operations and finite differences give."""

import contextlib
import itertools
from unittest import mock

import numpy as np
import pytest
from helpers import DIFFERENTIABLE, run_python, sampled_calls, several

import smallmat as sm
from call_table import CALLS

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
func, assert_close = torch.func, torch.testing.assert_close


def direction(x):
    return torch.linspace(-1, 2, x.numel(), dtype=x.dtype).reshape(x.shape)


# Each turns a function of one tensor into another.
TRANSFORMS = {
    "vmap": lambda f: lambda x: func.vmap(f, in_dims=-1)(torch.stack([x, 1.01 * x], -1)),
    "grad": lambda f: func.grad(lambda x: f(x).sin().sum()),
    "jvp": lambda f: lambda x: func.jvp(f, (x,), (direction(x),))[1],
    "jacrev": func.jacrev,
    "jacfwd": func.jacfwd,
}


@contextlib.contextmanager
def by(route):
    from smallmat._frontends.torch import fallback, private

    refused = mock.patch.object(fallback, "run", side_effect=AssertionError("it took plain torch operations"))
    with mock.patch.object(private, "_missing", {"transforms"}) if route == "plain" else refused:
        yield


def of_six(f, arrays):
    """A function of six numbers, which move every argument. It gives three, which depend on every result."""
    starts, generator = [torch.tensor(x) for x in arrays], torch.Generator().manual_seed(0)
    moves = [0.01 * torch.randn(*x.shape, 6, dtype=x.dtype, generator=generator) for x in starts]

    def g(x):
        flat = torch.cat(
            [y.reshape(-1) for y in several(f(*(a + m @ x for a, m in zip(starts, moves)))) if y.is_floating_point()]
        )
        return torch.stack([(flat * direction(flat) ** k).sum() for k in range(3)]) / len(flat)

    return g


def check(f, arrays, names):
    g, x = of_six(f, arrays), torch.zeros(6, dtype=torch.float64)
    for name in names:
        g = TRANSFORMS[name](g)
    with by("kernels"):
        found = g(x)
    with by("plain"):
        assert_close(found, g(x), rtol=1e-7, atol=1e-11)
    if names[-1] == "jvp":
        inner, step = of_six(f, arrays), 1e-4 * direction(x)
        for name in names[:-1]:
            inner = TRANSFORMS[name](inner)
        assert_close(
            found, (inner(x + step) - inner(x - step)) / 2e-4, rtol=1e-4, atol=1e-7 * (1e-2 + found.abs().max())
        )
    return found


def shared(call):
    first, *others = call.arguments(2)
    return [first, *(x[0] for x in others)]


# The reference differentiates plain torch operations twice, which takes minutes for a minimal solver's loops.
PAIRED = [x for x in DIFFERENTIABLE if x not in ("where", "p3p", "essential_5pt", "decompose_essential")]


@sampled_calls("transform_points", "se3_exp", "accumulate-rotations", among=PAIRED)
def test_every_pair_of_transforms(call):
    for names in itertools.product(TRANSFORMS, repeat=2):
        check(call, shared(call), names)


IDS = torch.tensor([1, 0, 1, 2, 0])
OTHERS = {
    "at the identity": (lambda x: sm.so3_log(sm.so3_exp(x) @ sm.so3_exp(x.roll(1))), lambda: [np.zeros(3)]),
    "tree": (CALLS["forward_kinematics-tree"], lambda: shared(CALLS["forward_kinematics-tree"])),
    "image": (lambda d: sm.depth_to_points(d * d, np.eye(3)), lambda: [np.ones((2, 3))]),
    "take": (lambda a, b: sm.cross(sm.take(a, IDS, missing=2), b)[[0, 1, 2, 4]], lambda: [np.eye(3)[:2], np.ones(3)]),
    "groups": (sm.summed(sm.norm, groups=IDS - 1, num_groups=2), lambda: [np.arange(10.0).reshape(5, 2)]),
    "equations": (lambda a, b: tuple(sm.normal_equations(sm.cross, wrt="a")(a, b)), lambda: [np.ones(3), np.eye(3)]),
}


@pytest.mark.parametrize(("f", "make"), OTHERS.values(), ids=OTHERS)
def test_second_derivatives_of_scans_gathers_and_sums(f, make):
    for names in [("vmap", "grad"), ("jacrev", "jacfwd"), ("grad", "jvp"), ("jvp", "jacrev"), ("jacrev", "jacrev")]:
        assert check(f, make(), names).abs().max() > 1e-7


def test_three_levels():
    for f, arrays in ((sm.normalize, [np.arange(3.0)]), (sm.accumulate, [np.arange(27.0).reshape(3, 3, 3) / 9])):
        check(f, arrays, ("grad", "grad", "jvp")), check(f, arrays, ("jvp", "vmap", "grad"))


def test_mapped_indices_a_late_vjp_and_plain_duals():
    points, ids = torch.rand(4, 3, dtype=torch.float64), torch.tensor([[0, 3], [2, 2], [1, 0]])
    with by("kernels"):
        found = func.vmap(func.grad(lambda p, i: sm.norm(sm.take(p, i)).sum()), in_dims=(None, 0))(points, ids)
        (late,) = func.vjp(sm.norm, points)[1](torch.ones(4, dtype=torch.float64))
        with torch.autograd.forward_ad.dual_level():
            dual = sm.norm(torch.autograd.forward_ad.make_dual(points, points))
            assert_close(*torch.autograd.forward_ad.unpack_dual(dual))
    assert_close(late, points / points.norm(dim=1, keepdim=True))
    assert_close(found, torch.nn.functional.one_hot(ids).sum(1)[..., None] * late)


def test_autograd_outside_a_transform_and_no_grad_inside_one():
    x = torch.rand(5, 3, dtype=torch.float64, requires_grad=True)

    def partly_constant(v):
        with torch.no_grad():
            constant = sm.norm(v)
        return constant * sm.dot(v, v)

    with by("kernels"):
        assert torch.autograd.gradcheck(func.vmap(func.grad(sm.norm)), x)
        assert torch.autograd.gradcheck(lambda v: func.jvp(sm.normalize, (v,), (v.flip(0),))[1], x)
        assert_close(func.grad(partly_constant)(x[0]), 2 * x[0].norm() * x[0])


def test_transforms_under_compile_use_the_operator():
    graphs, (x,) = [], map(torch.tensor, CALLS["orthonormalize"].arguments(2))

    def f(x):
        return func.jvp(sm.orthonormalize, (x,), (x.flip(0),))[1], func.vmap(func.grad(lambda m: sm.det(m)))(x)

    from torch._dynamo.backends.common import aot_autograd

    backend = aot_autograd(fw_compiler=lambda graph, _: graphs.append(graph) or graph)
    assert_close(torch.compile(f, fullgraph=True, backend=backend)(x), f(x))
    assert graphs[0].code.count("smallmat.apply") == 3 and len(graphs[0].graph.nodes) < 40


CHECKPOINTED = """
    import sys, torch, smallmat as sm
    from torch.utils.checkpoint import checkpoint
    from torch._inductor.utils import run_and_get_code

    @sm.fuse
    def f(x: sm.Twist) -> sm.Pose:
        return sm.se3_exp(x * float(sys.argv[1]))

    def model(x):
        return checkpoint(torch.vmap(f), x, use_reentrant=False)

    def step(run):
        y = run(x)
        return y, *torch.autograd.grad(y, x, y)

    x = torch.rand(5, 6, requires_grad=True)
    compiled = torch.compile(model, fullgraph=True)
    torch.testing.assert_close(step(compiled), step(model))
    with torch.profiler.profile() as profile:
        step(compiled)
    assert not any("smallmat::apply" in event.name for event in profile.events())
    print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"])
"""


@pytest.mark.slow
def test_compiled_graphs_are_direct_and_right_in_later_processes():
    hits = [run_python(CHECKPOINTED, factor).split()[-1] for factor in (1, 1, 2)]
    assert [count != "0" for count in hits] == [False, True, False]


def test_eager_calls_inside_a_compiled_step():
    run_python("""
        import smallmat as sm, torch
        x = torch.rand(7, 3, requires_grad=True)
        y = sm.normalize(x).sum()
        uncompiled = torch.compiler.disable(lambda v: sm.cross(v, [0, 0, 1]), recursive=False)

        @torch.compile(backend="eager")
        def step():
            y.backward()
            return uncompiled(x.grad) + 1

        torch.testing.assert_close(step(), sm.cross(torch.autograd.grad(sm.normalize(x).sum(), x)[0], [0, 0, 1]) + 1)
    """)


def test_symbolic_tracing_says_what_to_use():
    with pytest.raises(TypeError, match="make_fx"):
        torch.fx.symbolic_trace(lambda x: sm.normalize(x))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_forward_mode_below_a_dispatch_mode():
    x, v = torch.tensor([[3.0, 4, 0]]), torch.tensor([[5.0, 0, 1]])
    assert torch.func.linearize(sm.norm, x)[1](v).tolist() == pytest.approx([3])


def test_forward_mode_in_inference_mode():
    x = torch.tensor([3.0, 4, 0])
    with torch.inference_mode():
        try:
            func.jacfwd(torch.linalg.vector_norm)(x)
        except RuntimeError:
            pytest.skip("this torch cannot do it for its own functions")
        assert func.jacfwd(sm.norm)(x).tolist() == pytest.approx([0.6, 0.8, 0])


@pytest.mark.parametrize("make", [torch.tensor, torch.from_numpy])
def test_a_constant_result_belongs_to_the_transform_however_often_it_was_computed(make):
    twist = make(np.float32([0, 0, 0, 0, 0, 1]))

    def placed(t):
        T = sm.se3_exp(twist)
        T[:3, 3] = t
        return T.sum()

    for _ in range(3):
        sm.se3_exp(twist)
        assert torch.func.grad(placed)(torch.ones(3)).tolist() == [1, 1, 1]
        assert torch.func.functionalize(placed)(torch.ones(3)) == placed(torch.ones(3))


def test_the_fallback_gives_three_derivatives_of_a_factorisation_and_no_wrong_fourth():
    m = torch.tensor([[2.0, 0.3], [0.3, 1.0]], dtype=torch.float64, requires_grad=True)

    def derivatives(f):
        found = [f(m)]
        for _ in range(4):
            found.append(torch.autograd.grad(found[-1], m, create_graph=True)[0][0, 0])
        return torch.stack(found).detach()

    exact = derivatives(lambda m: (m.trace() + torch.hypot(m[0, 0] - m[1, 1], 2 * m[1, 0])) / 2)
    assert_close(derivatives(lambda m: sm.eigh(m)[0][1]), exact)
    exported = derivatives(torch.jit.trace(lambda m: sm.eigh(m)[0][1], m))
    assert_close(exported[:4], exact[:4])
    assert not exported[4].isfinite()
