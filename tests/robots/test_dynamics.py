"""The dynamics of a `Robot`, against Pinocchio, a closed form and Lagrange's equations."""

import numpy as np
import pytest
from backends import on
from helpers import assert_close, assert_same, both_dtypes
from robot_samples import (
    BRANCHED,
    INERTIAS,
    ROBOT,
    Pinocchio,
    chain,
    inertial,
    joint,
    mimicking,
    positions,
    read,
    urdf,
)
from scipy.spatial.transform import Rotation

import smallmat as sm


def states(robot, count, dtype=np.float64):
    return [positions(robot, count, dtype, seed) for seed in range(3)]


def assert_agree(robot, theirs):
    q, v, a = states(robot, 3)
    torques, M = np.array([*map(theirs.inverse_dynamics, q, v, a)]), robot.mass_matrix(q)
    assert_close(robot.inverse_dynamics(q, v, a), torques)
    assert_close(M, np.array([*map(theirs.mass_matrix, q)]), epsilons=50)
    assert_same(M, M.swapaxes(1, 2))
    np.testing.assert_allclose(robot.forward_dynamics(q, v, torques), a, rtol=0, atol=1e-10)


def test_sliding_joints_and_turned_inertias_are_as_in_pinocchio():
    theirs, (q, v, tau) = Pinocchio(BRANCHED, ROBOT), states(ROBOT, 1)
    assert_agree(ROBOT, theirs)
    theirs.model.gravity.linear = gravity = np.array([1.0, -2, 3])
    expected = theirs.spread.T @ theirs.pin.aba(
        theirs.model, theirs.state, *(theirs.spread @ x[0] for x in (q, v, tau))
    )
    assert_close(ROBOT.forward_dynamics(q[0], v[0], tau[0], gravity=gravity), expected)


@pytest.mark.parametrize(
    ("follower", "leader"),
    [("finger", "waist"), ("boom", "wrist"), pytest.param("waist", "boom", marks=pytest.mark.slow)],
)
def test_a_mimic_joint_adds_to_its_leader(follower, leader):
    """The leader is above the follower, on another branch, or below it. Pinocchio's origin takes the offset."""
    robot = read(mimicking(BRANCHED, follower, leader, -1.5, 0.4))
    theirs = Pinocchio(BRANCHED, robot, {follower: leader})
    k = theirs.model.getJointId(follower)
    theirs.spread[k - 1] *= -1.5
    theirs.pin.forwardKinematics(theirs.model, theirs.state, np.full(4, 0.4))
    theirs.model.jointPlacements[k] = theirs.state.liMi[k].copy()
    assert_agree(robot, theirs)


@pytest.mark.parametrize("name", ["panda", pytest.param("anymal_c", marks=pytest.mark.slow)])
def test_real_robots_move_as_in_pinocchio(name, data):
    robot = sm.Robot.from_urdf(path := data / f"urdf/{name}.urdf")
    assert_agree(robot, Pinocchio(path.read_text(), robot, {"panda_finger_joint2": "panda_finger_joint1"}))


def test_the_pandas_fingers_ride_along_on_its_arm(data):
    arm = sm.Robot.from_urdf(data / "urdf/panda.urdf", tip="panda_link7")
    torques = arm.inverse_dynamics([0.1, -0.2, 0.3, -1.4, 0.5, 1.6, 0.7], [0.5] * 7, [1] * 7)
    by_pinocchio = [1.67995925, -18.613882209, 0.050517014, 19.339813247, 1.340331979, 2.453452128, -0.010669658]
    assert torques == pytest.approx(by_pinocchio, abs=1e-8)


def test_what_a_tip_cuts_off_is_held_at_zero():
    arm, (q, v, a) = read(BRANCHED, tip="d"), states(ROBOT, 1)
    held = ROBOT.inverse_dynamics(*(x[0] * [1, 1, 0, 0] for x in (q, v, a)))
    assert_close(arm.inverse_dynamics(q[0, :2], v[0, :2], a[0, :2]), held[:2])


PENDULUM = urdf(
    {"a": "", "b": inertial(2, (1, 0, 0)), "c": inertial(3, (0.5, 0, 0))},
    joint("shoulder", "continuous", "a", "b", '<axis xyz="0 -1 0"/>'),
    joint("elbow", "continuous", "b", "c", '<origin xyz="1 0 0"/><axis xyz="0 -1 0"/>'),
)


@on("numpy", "cpu", "interpreter", "cuda")
@both_dtypes
def test_a_double_pendulum_follows_its_closed_form(dtype, backend):
    robot = read(PENDULUM)
    given = states(robot, 19, dtype)
    (q, v, a), one = (x.astype(float).T for x in given), np.ones(19)
    coupling, h, outer = 1.5 * np.cos(q[1]), 1.5 * np.sin(q[1]), 1.5 * 9.81 * np.cos(q[0] + q[1])
    M = np.array([[5.75 + 2 * coupling, 0.75 + coupling], [0.75 + coupling, 0.75 * one]]).T
    bias = [-h * v[1] * (2 * v[0] + v[1]) + 5 * 9.81 * np.cos(q[0]) + outer, h * v[0] ** 2 + outer]
    torques = np.einsum("nij,jn->ni", M, a) + np.transpose(bias)
    assert_close(backend.call(robot.mass_matrix, given[0]), M, dtype, 16)
    assert_close(backend.call(robot.inverse_dynamics, *given), torques, dtype, 32)
    found = backend.call(robot.forward_dynamics, *given[:2], torques.astype(dtype))
    assert found.dtype == dtype
    assert_close(found, a.T, dtype, 400)


@on("numpy", "interpreter", "cuda")
def test_the_torques_satisfy_lagranges_equations(backend):
    """The energies come from the links' poses and Jacobians, which share no arithmetic with the dynamics."""

    def mass_matrix_and_potential(q):
        M, potential = 0, 0
        for link, (mass, centre, rpy, tensor) in INERTIAS.items():
            J, R = ROBOT.jacobian(q, link, frame="local"), Rotation.from_euler("xyz", rpy).as_matrix()
            linear, angular = J[:3] + np.cross(J[3:].T, centre).T, R.T @ J[3:]
            M = M + mass * linear.T @ linear + angular.T @ tensor @ angular
            potential += mass * 9.81 * (ROBOT.pose(q, link) @ [*centre, 1])[2]
        return M, potential

    (q,), (v,), (a,) = states(ROBOT, 1)
    ahead, behind = (zip(*[mass_matrix_and_potential(q + h) for h in step * np.eye(4)]) for step in (1e-5, -1e-5))
    dM, weight = ((np.array(x) - y) / 2e-5 for x, y in zip(ahead, behind))
    M = mass_matrix_and_potential(q)[0]
    torques = M @ a + np.tensordot(v, dM, 1) @ v - dM @ v @ v / 2 + weight
    assert_close(backend.call(ROBOT.mass_matrix, q), M)
    np.testing.assert_allclose(backend.call(ROBOT.inverse_dynamics, q, v, a), torques, atol=1e-6)
    np.testing.assert_allclose(backend.call(ROBOT.forward_dynamics, q, v, torques), a, atol=1e-5)


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_gradients_reach_gravity_too(order):
    torch, robot = pytest.importorskip("torch"), read(PENDULUM)
    given = [torch.tensor(x, requires_grad=True) for x in (*states(robot, 2), np.array([1.0, 2, 3]))]

    def everything(q, v, a, g):
        return (
            robot.inverse_dynamics(q, v, a, gravity=g),
            robot.forward_dynamics(q, v, a, gravity=g),
            robot.mass_matrix(q),
        )

    assert torch.autograd.gradcheck(everything, given, check_forward_ad=order == 2, fast_mode=True)
    assert order == 1 or torch.autograd.gradgradcheck(everything, given, fast_mode=True)


def test_inside_fuse_the_derivatives_are_pinocchios():
    robot, (q, v, tau) = read(BRANCHED), (x[0] for x in states(ROBOT, 1))
    theirs = Pinocchio(BRANCHED, robot)

    @sm.fuse
    def accelerations(q: sm.Shape(4), v: sm.Shape(4), tau: sm.Shape(4)) -> sm.Shape(4):
        return robot.forward_dynamics(q, v, tau)

    slopes = theirs.pin.computeABADerivatives(theirs.model, theirs.state, *(theirs.spread @ x for x in (q, v, tau)))
    found = sm.jacobian(accelerations, wrt=("q", "v", "tau"))(q, v, tau)[1]
    assert_close(tuple(found), tuple(theirs.spread.T @ x @ theirs.spread for x in slopes), epsilons=2000)


def test_arguments_broadcast_and_out_is_written():
    (q, v, a), out = states(ROBOT, 3), np.empty((2, 3, 4))
    assert ROBOT.inverse_dynamics(q, v[0], a, gravity=[[[0, 0, -9.81]], [[0, 0, 0]]], out=out) is out
    assert_close(out[0], ROBOT.inverse_dynamics(q, v[0], a))
    assert_close(out[0] - out[1], ROBOT.inverse_dynamics(q, 0 * v, 0 * a))
    with pytest.raises(ValueError, match=r"Robot.forward_dynamics: tau has shape \(3,\), but it takes \(..., 4\)"):
        ROBOT.forward_dynamics(q, v, np.zeros(3))


def two_joints(first, second, between):
    slanted = '<axis xyz="1 2 2"/>'
    joints = joint("one", "continuous", "a", "b", slanted), joint("two", "continuous", "b", "c", between + slanted)
    return read(urdf({"a": "", "b": first, "c": second}, *joints))


OFF_THE_AXIS, APART = inertial(1, (1, 0, 0)), '<origin xyz="0 0 1"/>'


@pytest.mark.parametrize(
    ("robot", "names"),
    [
        (("", "", APART), "'one', 'two'"),
        ((OFF_THE_AXIS, "", APART), "'two'"),
        ((OFF_THE_AXIS, inertial(1, (0.1, 0.2, 0.2)), APART), "'two'"),
        (("", OFF_THE_AXIS, ""), "'one'"),
    ],
    ids=["no inertias", "an empty link", "a point on the axis", "two joints on one axis"],
)
def test_forward_dynamics_names_a_joint_that_moves_no_mass(robot, names):
    with pytest.raises(ValueError, match=f"Robot.forward_dynamics: no mass resists {names}, but"):
        two_joints(*robot).forward_dynamics(*np.ones((3, 2)))


def test_a_very_light_link_on_a_heavy_one_is_no_error():
    robot, (q, v, a) = two_joints(inertial(1e6, (1, 0, 0)), inertial(1e-9, (1e-3, 0, 0)), APART), np.ones((3, 2))
    assert robot.forward_dynamics(q, v, robot.inverse_dynamics(q, v, a)) == pytest.approx(a)


@pytest.mark.parametrize(
    ("good", "bad", "fault"),
    [
        ('value="3"', 'value="3,5"', "<mass value='3,5'>"),
        ('value="3"', 'value="-3"', "negative mass"),
        ('value="3"', 'value="${m}"', "run xacro"),
        ('<mass value="3"/>', "", "no <mass value"),
        ('ixx="0"', 'ixx="-1"', "negative moment"),
        ('ixy="0"', "", "no <inertia ixy"),
        ("inertial>", "Inertial>", "has <Inertial> in <link>"),
        ("inertial>", "extras>", "has <inertia> in <extras>"),
        ('xyz="0.5 0 0"', 'XYZ="0.5 0 0"', "link 'c' has XYZ="),
    ],
)
def test_a_malformed_inertial_fails_only_the_dynamics(good, bad, fault):
    for tip in ("b", "c"):
        robot = read(PENDULUM.replace(good, bad), tip=tip)
        q = np.zeros(len(robot.joint_names))
        assert_same(robot.pose(q, "b"), np.eye(4))
        with pytest.raises(ValueError, match=f"Robot.inverse_dynamics: its URDF .*{fault}"):
            robot.inverse_dynamics(q, q, q)


@pytest.mark.parametrize(
    ("joints", "method", "message"),
    [
        (45, "inverse_dynamics", "41 moving joints, but it takes 1 to 40"),
        (21, "forward_dynamics", "171 pairs .* up to 160"),
        (0, "inverse_dynamics", "0 moving joints"),
    ],
)
def test_a_robot_past_the_limits_is_refused(joints, method, message):
    robot = read(chain(joints))
    with pytest.raises(ValueError, match=message):
        getattr(robot, method)(*states(robot, 1))


@pytest.mark.slow
def test_the_longest_chain_within_the_limits():
    robot = read(chain(20))
    assert len(robot.joint_names) == 18
    theirs, (q, v, a) = Pinocchio(chain(20), robot), (x[0] for x in states(robot, 1))
    assert robot.forward_dynamics(q, v, theirs.inverse_dynamics(q, v, a)) == pytest.approx(a, abs=1e-9)
