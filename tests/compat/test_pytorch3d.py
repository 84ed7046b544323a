"""PyTorch3D is not installed for the tests, so its drop-in module is held to SciPy and to the documented behaviour."""

import functools
import inspect

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from asv_bench.benchmarks import drop_ins

torch = pytest.importorskip("torch")
from smallmat.compat import pytorch3d  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")


def rotation(q):
    return Rotation.from_quat(q, scalar_first=True)


def length(q):
    return np.linalg.norm(q, axis=-1, keepdims=True)


def product(a, b):
    return (rotation(a) * rotation(b)).as_quat(scalar_first=True) * length(a) * length(b)


def standard(q):
    return np.where(q[:, :1] < 0, -q, q)


def row_poses(twists):
    generators = np.zeros((len(twists), 4, 4))
    generators[:, :3, :3], generators[:, 3, :3] = np.cross(twists[:, None, 3:], np.eye(3)), twists[:, :3]
    return expm(generators)


def matrices(w):
    return Rotation.from_rotvec(w).as_matrix()


def rotvecs(R):
    return Rotation.from_matrix(R).as_rotvec()


def extended_arccos(x, bound=0.9999):
    inside = np.clip(x, -bound, bound)
    return np.arccos(inside) - (x - inside) / np.sqrt(1 - bound**2)


def frames(d6):
    q, r = np.linalg.qr(d6.reshape(-1, 2, 3).transpose(0, 2, 1))
    rows = q.transpose(0, 2, 1) * np.sign(np.diagonal(r, 0, 1, 2))[..., None]
    return np.concatenate([rows, np.cross(rows[:, :1], rows[:, 1:])], 1)


ORACLES = {
    "acos_linear_extrapolation(s)": extended_arccos,
    "axis_angle_to_matrix(w)": matrices,
    "axis_angle_to_quaternion(w)": lambda w: Rotation.from_rotvec(w).as_quat(scalar_first=True),
    "euler_angles_to_matrix(w, 'YXZ')": lambda w, seq: Rotation.from_euler(seq, w).as_matrix(),
    "matrix_to_axis_angle(R)": rotvecs,
    "matrix_to_euler_angles(R2, 'ZXZ')": lambda R, seq: Rotation.from_matrix(R).as_euler(seq),
    "matrix_to_quaternion(R)": lambda R: Rotation.from_matrix(R).as_quat(canonical=True, scalar_first=True),
    "matrix_to_rotation_6d(R)": lambda R: R.reshape(-1, 9)[:, :6],
    "quaternion_apply(q, p)": lambda q, p: rotation(q).apply(p) * length(q) ** 2,
    "quaternion_invert(q)": lambda q: q * [1, -1, -1, -1],
    "quaternion_multiply(q, q2)": lambda a, b: standard(product(a, b)),
    "quaternion_raw_multiply(q, q2)": product,
    "quaternion_to_axis_angle(q2)": lambda q: (
        q[:, 1:] / length(q[:, 1:]) * 2 * np.arccos(q[:, :1] / length(q)) * length(q)
    ),
    "quaternion_to_matrix(q)": lambda q: rotation(q).as_matrix(),
    "rotation_6d_to_matrix(ten[:, :6])": frames,
    "se3_exp_map(twist)": row_poses,
    "so3_exp_map(w)": matrices,
    "so3_exponential_map(w)": matrices,
    "so3_log_map(R)": rotvecs,
    "so3_relative_angle(R, R2, True)": lambda a, b, _: np.cos(length(rotvecs(a @ b.transpose(0, 2, 1)))[:, 0]),
    "so3_rotation_angle(R)": lambda R: extended_arccos(np.cos(length(rotvecs(R))[:, 0])),
    "standardize_quaternion(q2)": standard,
}


@functools.cache
def inputs():
    names = drop_ins.inputs(len(drop_ins.ANGLES))
    return {**names, "twist": torch.cat([names["p"], names["w"]], 1)}


def parse(call):
    name, _, arguments = call.partition("(")
    return getattr(pytorch3d, name), eval(f"[{arguments[:-1]}]", dict(inputs()))


def test_every_function_is_listed_and_tested():
    public = {
        name for name, f in inspect.getmembers(pytorch3d, inspect.isfunction) if f.__module__ == pytorch3d.__name__
    }
    tested_below = {"random_quaternions", "random_rotation", "random_rotations", "se3_log_map"}
    tested = tested_below | {call.partition("(")[0] for call in ORACLES}
    assert {name for name in public if name[0] != "_"} == set(pytorch3d.__all__) == tested


@pytest.mark.parametrize("call", ORACLES)
def test_values(call):
    f, args = parse(call)
    expected = ORACLES[call](*(x.numpy() if isinstance(x, torch.Tensor) else x for x in args))
    torch.testing.assert_close(f(*args), torch.tensor(expected), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("call", [pytest.param(x, marks=[pytest.mark.slow] * ("se3" not in x)) for x in ORACLES])
def test_gradients_and_float32(call):
    f, args = parse(call)
    assert torch.autograd.gradcheck(
        f, [x.clone().requires_grad_() if torch.is_tensor(x) else x for x in args], eps=1e-7
    )
    single = f(*(x.float() if torch.is_tensor(x) else x for x in args))
    torch.testing.assert_close(single, f(*args).float(), rtol=2e-4, atol=2e-4)


def test_the_logarithm_of_poses_that_act_on_rows():
    twists = inputs()["twist"][inputs()["w"].norm(dim=1) < np.pi]
    torch.testing.assert_close(pytorch3d.se3_log_map(torch.tensor(row_poses(twists.numpy()))), twists)


def test_gimbal_lock_gives_the_rotation_back():
    R = torch.tensor(Rotation.from_euler("ZXZ", [[0.3, 0, 0.4], [0.3, np.pi, 0.4]]).as_matrix())
    angles = pytorch3d.matrix_to_euler_angles(R, "ZXZ")
    np.testing.assert_allclose(Rotation.from_euler("ZXZ", angles.numpy()).as_matrix(), R, atol=1e-14)


def test_random_rotations_are_the_directions_of_torchs_normal_draws():
    def seeded(f, *args):
        torch.manual_seed(0)
        return f(*args, dtype=torch.float64).numpy()

    draws = seeded(torch.randn, 9, 4)
    np.testing.assert_allclose(seeded(pytorch3d.random_quaternions, 9), standard(draws / length(draws)))
    np.testing.assert_allclose(seeded(pytorch3d.random_rotations, 9), rotation(draws).as_matrix())
    np.testing.assert_allclose(seeded(pytorch3d.random_rotation), rotation(seeded(torch.randn, 4)).as_matrix())


@pytest.mark.parametrize(
    "call",
    [
        "acos_linear_extrapolation(s, (0.5, -0.5))", "acos_linear_extrapolation(s, (-1, 0.5))",
        "euler_angles_to_matrix(w, 'xyz')", "euler_angles_to_matrix(w, 'XXY')", "euler_angles_to_matrix(q, 'XYZ')",
        "matrix_to_quaternion(T)", "quaternion_apply(q, q)", "se3_exp_map(twist[0])", "se3_log_map(T)",
        "so3_exp_map(w[0])", "so3_log_map(R[0])", "so3_rotation_angle(2 * R)",
    ],
)  # fmt: skip
def test_the_documented_value_errors(call):
    f, args = parse(call)
    with pytest.raises(ValueError, match=f"^{f.__name__}: "):
        f(*args)
