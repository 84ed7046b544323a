"""The plain torch operations that stand in for kernels, where only some operators and dtypes exist."""

import functools
import importlib.resources
import io
import itertools
import re

import numpy as np
import oracles
import pytest
from helpers import assert_close, both_dtypes, python_path_only, sampled_calls, several

import smallmat as sm
from call_table import CALLS, makers
from smallmat._graph.opcodes import ONLY_WHOLE, Opcode

torch = pytest.importorskip("torch")
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from smallmat._frontends.torch import state  # noqa: E402
from smallmat._frontends.torch.fallback import Torch  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
# These unroll into thousands of operations, and the default exporter takes some 8 ms for each.
LONG = re.compile(r"-(radtan|rational|fisheye)$|^(p3p|essential_5pt|decompose_essential|(inv|det)-4x4|eigh|svd|orthon)")


def in_onnxruntime(f, arrays, dynamo=True, **options):
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")

    class Model(torch.nn.Module):
        def forward(self, *tensors):
            return tuple(several(f(*tensors)))

    model, tensors, file = Model().eval(), tuple(map(torch.tensor, arrays)), io.BytesIO()
    if dynamo:
        names = [f"x{k}" for k in range(len(arrays))]
        file.write(torch.onnx.export(model, tensors, input_names=names, verbose=False).model_proto.SerializeToString())
    else:
        torch.onnx.export(
            model, tensors, file, input_names=[f"x{k}" for k in range(len(arrays))], dynamo=False, **options
        )
    session = runtime.InferenceSession(file.getvalue(), providers=["CPUExecutionProvider"])
    return lambda *others: tuple(session.run(None, {x.name: others[int(x.name[1:])] for x in session.get_inputs()}))


def assert_exports(call, dynamo):
    exported = in_onnxruntime(call, call.arguments(3, np.float32), dynamo)
    arrays = call.arguments(3, np.float32, seed=1)
    assert_close(exported(*arrays), oracles.expected(call, arrays), np.float32)


@sampled_calls("transform_points", among=[name for name in CALLS if not LONG.search(name)])
def test_a_call_exports_to_onnx(call):
    assert_exports(call, dynamo=True)


@sampled_calls("det-3x3", among=[name for name in CALLS if name != "essential_5pt"])
def test_a_traced_call_exports_to_onnx(call):
    assert_exports(call, dynamo=False)


def awkward_pairs(dtype):
    floats = [0.0, -0.0, 1, -1, 0.3, -2.5, 7, 1e-15, -1e20, np.inf, -np.inf, np.nan]
    values = [1, -1, 5, -7, 63, 64, 2**40 + 1, -(2**62) - 3] if dtype == np.int64 else floats
    return list(np.array(list(itertools.product(values, values)), dtype).T.copy())


def operations(dtype):
    """Each rule for this dtype, and NumPy's meaning of it. Lowering keeps the count of a shift below 64."""

    def applied(rule, opcode):
        is_shift = opcode in (Opcode.SHIFT_LEFT, Opcode.SHIFT_RIGHT)
        return lambda a, b: rule(*[a, b & 63 if is_shift else b][: opcode.arity])

    if dtype == np.int64:
        chosen = [*sorted(ONLY_WHOLE), Opcode.FLOOR, Opcode.FMOD, Opcode.ABS]
    else:
        chosen = [opcode for opcode in Torch.rules if opcode.fold and opcode not in ONLY_WHOLE]
    meanings = {Opcode.FLOOR: lambda x: x} if dtype == np.int64 else {}
    return {x: (applied(Torch.rules[x], x), applied(meanings.get(x, x.fold), x)) for x in chosen}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_each_operation_is_right_at_awkward_values(dtype):
    (a, b), rules = awkward_pairs(dtype), operations(dtype)

    def each(a, b):
        return tuple(rule(a, b) for rule, _ in rules.values())

    runs = [[x.numpy() for x in each(torch.tensor(a), torch.tensor(b))]]
    if dtype != np.float64:  # ONNX Runtime has no arctangent for it.
        runs.append(in_onnxruntime(each, [a, b])(a, b))
    for run in runs:
        for found, (opcode, (_, meaning)) in zip(run, rules.items(), strict=True):
            with np.errstate(all="ignore"):
                expected = meaning(a, b)
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(dtype).eps, err_msg=opcode.name)
            else:
                np.testing.assert_array_equal(found, expected, err_msg=opcode.name)


def test_the_derivatives_of_an_angle_on_the_axes_and_the_diagonals():
    points = torch.tensor(list(itertools.product([-2.0, -0.0, 0.0, 1.0, 2.0], repeat=2)), dtype=torch.float64)
    away, angle = points[points.any(1)], Torch.rules[Opcode.ATAN2]
    for derive in (torch.func.grad, lambda f: torch.func.jacrev(torch.func.grad(f))):
        found, expected = (torch.vmap(derive(lambda p, f=f: f(p[0], p[1])))(away) for f in (angle, torch.atan2))
        assert_close(found, expected)
    assert torch.func.grad(lambda p: angle(p[0], p[1]))(torch.zeros(2)).tolist() == [0, 0]


@both_dtypes
def test_exponents_are_exact_on_both_sides_of_every_power_of_two(dtype):
    info, exponent, power = np.finfo(dtype), Torch.rules[Opcode.EXPONENT], Torch.rules[Opcode.POW2]
    powers = np.ldexp(dtype(1), np.arange(info.minexp + 1, info.maxexp))
    x = np.concatenate([powers, np.nextafter(powers, 0), np.nextafter(powers, np.inf), [info.tiny, info.max]])

    def both(x):
        return exponent(x), power(exponent(x))

    for found in (both(torch.tensor(x)), in_onnxruntime(both, [x])(x)):
        np.testing.assert_array_equal(found[0], np.frexp(x)[1] - 1)
        np.testing.assert_array_equal(found[1], np.ldexp(dtype(1), np.frexp(x)[1] - 1))


@sm.fuse
def distance(a: sm.Vec3, b: sm.Vec3) -> sm.Scalar:
    return sm.norm(a - b)


def over_batches(points, others, ids, poses, times):
    """The ways in which records meet, which the call table leaves out."""
    return (
        sm.summed(distance)(points, others),
        sm.summed(distance, groups=ids, num_groups=4)(points, others),
        sm.norm(sm.take(points, ids)),
        *sm.reduced(distance, "min", batch_axis=1, return_index=True)(points[:, None], others[None]),
        *several(sm.covariance(points)),
        sm.interpolate_trajectory(times, poses, times[1:] - 0.25),
    )


def batches(seed):
    rng = np.random.default_rng(seed)
    points, others, poses = (make(rng, 6).astype(np.float32) for make in (makers.vec3, makers.vec3, makers.mild_poses))
    return [points, others, rng.integers(0, 4, 6), poses, np.cumsum(rng.uniform(0.5, 1, 6), dtype=np.float32)]


@pytest.mark.slow
def test_sums_lookups_and_searches_export_to_onnx():
    exported = in_onnxruntime(over_batches, batches(0))
    assert_close(exported(*batches(1)), over_batches(*batches(1)), np.float32)


@functools.cache
def operators_that_mps_lacks():
    """By torch's own table: those with a kernel for the CPU and none for MPS, in any overload."""
    table = importlib.resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    devices = {}
    for entry in table.read_text("utf-8").split("\n- func: ")[1:]:
        keys = ", ".join(re.findall(r"^    ([\w, ]+):", entry, re.MULTILINE)).split(", ")
        devices.setdefault(re.match(r"\w+", entry)[0], set()).update(keys)
    return {name for name, keys in devices.items() if "CPU" in keys and "MPS" not in keys}


class AsOnMps(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        assert operator.overloadpacket.__name__ not in operators_that_mps_lacks(), f"MPS lacks {operator}"
        assert getattr(result, "dtype", None) != torch.float64, f"{operator} gave float64"
        return result


@pytest.fixture
def on_mps(monkeypatch):
    """Calls a function on CPU tensors that pass for Apple's, and refuses what those could not do."""
    monkeypatch.setattr(torch.Tensor, "is_mps", True, raising=False)
    monkeypatch.setattr(state, "route_for", lambda tensors: state.Route.FALLBACK)
    monkeypatch.setattr(state, "has_values", lambda tensor: True)

    def call(f, arrays):
        tensors = list(map(torch.tensor, arrays))
        with python_path_only(), AsOnMps():
            return tuple(several(f(*tensors)))

    return call


def test_the_stand_in_for_mps_refuses_what_it_lacks(on_mps):
    for f, message in ((torch.frexp, "MPS lacks aten.frexp"), (torch.Tensor.double, "gave float64")):
        with pytest.raises(AssertionError, match=message):
            on_mps(f, [np.ones(2, np.float32)])


@sampled_calls("det-3x3", "orthonormalize", "elementary", "forward_kinematics")
def test_a_call_needs_only_what_mps_has(call, on_mps):
    arrays = call.arguments(3, np.float32)
    assert_close(on_mps(call, arrays), oracles.expected(call, arrays), np.float32)


def test_other_operations_need_only_what_mps_has(on_mps):
    assert_close(on_mps(over_batches, batches(0)), over_batches(*batches(0)), np.float32)
    for dtype in (np.float32, np.int64):
        for rule, _ in operations(dtype).values():
            on_mps(rule, awkward_pairs(dtype))


def test_a_float64_array_beside_an_mps_tensor_is_named(on_mps):
    points, K = [np.ones((5, 3), np.float32)], np.eye(3)
    with pytest.raises(TypeError, match="project: K is float64, but beside tensors on MPS it takes float32"):
        on_mps(functools.partial(sm.project, K=K), points)
    for narrow in (K.astype(np.float32), K.tolist()):
        assert on_mps(functools.partial(sm.project, K=narrow), points)[0].tolist() == [[1, 1]] * 5


def test_the_older_exporter_adds_up_groups_and_keeps_nan():
    def f(points, ids):
        least = sm.reduced(sm.norm, "min", batch_axis=0, return_index=True)(points)
        return sm.summed(sm.norm, groups=ids, num_groups=2)(points), *least

    points, ids = np.float32([[2, 0], [1, 0], [4, 0], [8, 0]]), np.array([0, 0, 1, 1])
    exported = in_onnxruntime(f, (points, ids), False, dynamic_axes={"x0": [0], "x1": [0]})
    assert [x.tolist() for x in exported(points, ids)] == [[3, 12], 1, 1]
    points[2] = np.nan
    np.testing.assert_equal(exported(points[:3], ids[:3]), ([3, np.nan], np.nan, 2))


def test_a_traced_trajectory_refuses_another_number_of_poses():
    def trajectory(count):
        return np.arange(count, dtype="f4"), np.tile(np.eye(4, dtype="f4"), (count, 1, 1)), np.float32([2.5])

    exported = in_onnxruntime(sm.interpolate_trajectory, trajectory(4), False, dynamic_axes={"x0": [0], "x1": [0]})
    traced = torch.jit.trace(lambda *x: sm.interpolate_trajectory(*x), tuple(map(torch.tensor, trajectory(4))))
    for run in (exported, lambda *x: (traced(*map(torch.tensor, x)),)):
        assert_close(run(*trajectory(4))[0], np.eye(4)[None], np.float32)
        with pytest.raises(Exception, match="shape"):
            run(*trajectory(10))
