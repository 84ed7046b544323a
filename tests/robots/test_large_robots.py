"""Robots that are too large for one kernel. Their methods loop over the links, and must behave the same."""

from xml.etree import ElementTree

import numpy as np
import pytest
from backends import on
from helpers import assert_close, both_dtypes
from oracles.robots import forward_kinematics
from robot_samples import BRANCHED, FRAMES, chain, mimicking, positions, read
from scipy.spatial.transform import Rotation

import smallmat as sm
from smallmat._robots import kernels

TEXT = mimicking(BRANCHED, "finger", "waist", -1.5, 0.4)
SMALL = read(TEXT)


def everything(robot, q, origins=None):
    poses = (robot.link_poses(q, links, origins=origins) for links in (None, ["g", "b"]))
    jacobians = (robot.jacobian(q, link, frame=x, origins=origins) for link, x in zip("ege", FRAMES))
    return *poses, robot.pose(q, "e", origins=origins), *jacobians


@pytest.fixture
def looping(monkeypatch):
    """The small robot again, treated as a large one."""
    for origins in (None, SMALL.origins):
        everything(SMALL, np.zeros(3), origins)
    monkeypatch.setattr(kernels, "_MOST_COST", 0)
    return read(TEXT)


@on("numpy", "cpu", "interpreter", "cuda")
@both_dtypes
def test_loops_give_what_one_kernel_does(dtype, backend, looping):
    q, origins = positions(SMALL, 3, dtype), (SMALL.origins @ sm.se3_exp(np.full(6, 0.1))).astype(dtype)
    for arrays in ([q], [q, origins]):
        found = backend.call(lambda *given: everything(looping, *given), *arrays)
        assert all(x.dtype == dtype and x.flags.c_contiguous for x in found)
        assert_close(found, everything(SMALL, *(x.astype(float) for x in arrays)), dtype, 32)


def test_loops_keep_the_rules_for_lists_out_and_errors(looping):
    single, out = SMALL.origins.astype(np.float32), np.empty((6, 3))
    assert looping.pose([1, 2, 3], "e", origins=single).dtype == np.float32
    assert looping.pose(np.ones(3, np.float32), "e", origins=single.tolist()).dtype == np.float32
    assert looping.jacobian([1, 2, 3], "e", frame="local", out=out) is out
    assert_close(out, SMALL.jacobian([1, 2, 3], "e", frame="local"))
    with pytest.raises(ValueError, match=r"Robot.pose: q has shape \(2,\)"):
        looping.pose([1, 2], "e")
    with pytest.raises(ValueError, match=r"Robot.pose: origins has shape \(6, 4, 4\)"):
        looping.pose([1, 2, 3], "e", origins=single[1:])


@pytest.mark.slow
def test_loops_have_gradients_and_can_be_compiled(looping):
    torch = pytest.importorskip("torch")
    given = [torch.tensor(x, requires_grad=True) for x in (positions(SMALL, 2), SMALL.origins)]
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")

    def gradients(f, robot):
        return torch.autograd.grad(sum(x.sin().sum() for x in f(robot, *given)), given)

    assert_close(gradients(compiled, looping), gradients(everything, looping))
    assert torch.autograd.gradcheck(lambda *arrays: everything(looping, *arrays), given, fast_mode=True)


def test_loops_inside_fuse(looping):
    @sm.fuse
    def hand(q: sm.Shape(3)) -> tuple[sm.Pose, sm.Shape(6, 3)]:
        return looping.pose(q, "e"), looping.jacobian(q, "e", frame="local")

    assert_close(hand([1, 2, 3]), (SMALL.pose([1, 2, 3], "e"), SMALL.jacobian([1, 2, 3], "e", frame="local")))


@pytest.mark.slow
@pytest.mark.parametrize("library", ["jax.numpy", "dask.array"])
def test_loops_on_other_kinds_of_array(library, looping):
    q = positions(SMALL, 3, np.float32)
    assert_close(everything(looping, pytest.importorskip(library).asarray(q)), everything(SMALL, q), np.float32, 32)


@pytest.mark.slow
def test_loops_can_be_warmed(looping, monkeypatch):
    sm.warmup(looping.link_poses, dtypes="float64")
    monkeypatch.setattr("smallmat.cpu._machine.compile_ir", lambda *args: pytest.fail("it compiled"))
    assert [looping.link_poses(np.ones((*batch, 3))).ndim for batch in [(), (100,)]] == [3, 4]


@pytest.mark.parametrize("joints", [130, pytest.param(1023, marks=pytest.mark.slow)])
def test_a_chain_up_to_the_readers_limit(joints):
    """Pinocchio's memory grows with the cube of the number of joints, so SciPy is the oracle here."""
    robot, tags = read(chain(joints)), ElementTree.fromstring(chain(joints)).findall("joint")
    xyz, rpy, axes = (
        np.array([tag.find(name).get(attribute).split() for tag in tags], float)
        for name, attribute in [("origin", "xyz"), ("origin", "rpy"), ("axis", "xyz")]
    )
    kinds, origins = np.array([tag.get("type") for tag in tags]), np.tile(np.eye(4), (joints, 1, 1))
    origins[:, :3, :3], origins[:, :3, 3] = Rotation.from_euler("xyz", rpy).as_matrix(), xyz
    q, v = positions(robot, 2)
    nearby = np.array([q, q + 1e-7 * v, q - 1e-7 * v]) @ np.eye(joints)[kinds != "fixed"]
    here, ahead, behind = forward_kinematics(origins[None], axes[None], nearby, None, list(kinds == "prismatic"))
    np.testing.assert_allclose(robot.link_poses(q)[1:], here, atol=1e-11)
    for k in (3, joints):
        twist = robot.jacobian(q, str(k), frame="world_aligned") @ v
        assert twist[:3] == pytest.approx((ahead - behind)[k - 1, :3, 3] / 2e-7, rel=1e-5, abs=1e-5)
