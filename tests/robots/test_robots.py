"""The kinematics of a `Robot`, against Pinocchio and SciPy."""

import functools
import itertools
import pickle

import numpy as np
import pytest
from backends import on
from helpers import ROOT, assert_close, assert_same, both_dtypes
from oracles.robots import forward_kinematics
from robot_samples import (
    BRANCHED,
    FRAMES,
    LIMIT,
    ROBOT,
    Pinocchio,
    inertial,
    joint,
    mimicking,
    positions,
    read,
    sliders,
    urdf,
)

import smallmat as sm


def test_the_order_is_depth_first_with_siblings_as_in_the_file():
    assert ROBOT.link_names == tuple("abcdefg") and ROBOT.joint_names == ("waist", "wrist", "finger", "boom")
    assert ROBOT.lower.tolist() == [-1] * 4 and ROBOT.upper.tolist() == [2] * 4


@on("numpy", "cpu", "interpreter", "cuda")
@both_dtypes
def test_poses_and_jacobians_are_pinocchios(dtype, backend):
    q, theirs = positions(ROBOT, 19, dtype), Pinocchio(BRANCHED, ROBOT)
    expected, found = np.array([theirs.poses(x, ROBOT.link_names) for x in q]), backend.call(ROBOT.link_poses, q)
    assert found.dtype == dtype
    assert_close(found, expected, dtype, 16)
    assert_close(backend.call(ROBOT.pose, q, link="e"), expected[:, 4], dtype, 16)
    for link, frame in zip("geg", FRAMES):
        expected = np.array([theirs.jacobian(x, link, frame) for x in q])
        assert_close(backend.call(ROBOT.jacobian, q, link=link, frame=frame), expected, dtype, 16)


@pytest.mark.parametrize(("name", "link"), [("panda", "panda_rightfinger"), ("anymal_c", "RH_FOOT")])
def test_real_robots(name, link, data):
    path = data / f"urdf/{name}.urdf"
    robot = sm.Robot.from_urdf(path)
    theirs = Pinocchio(path.read_text(), robot, {"panda_finger_joint2": "panda_finger_joint1"})
    (q,) = positions(robot, 1)
    assert_close(robot.link_poses(q), theirs.poses(q, robot.link_names), epsilons=16)
    assert_same(theirs.spread @ robot.lower, theirs.model.lowerPositionLimit)
    for frame in FRAMES:
        assert_close(robot.jacobian(q, link, frame=frame), theirs.jacobian(q, link, frame), epsilons=16)


def test_a_slider_on_a_turntable():
    robot = read(
        urdf(
            "abcd",
            joint("turn", "continuous", "a", "b", '<axis xyz="0 0 1"/>' + LIMIT),
            joint("slide", "prismatic", "b", "c", '<origin xyz="1 0 0"/><limit upper="3"/>'),
            joint("tool", "fixed", "c", "d", '<origin xyz="1 0 0"/>'),
        )
    )
    J = robot.jacobian([np.pi / 2, 0.5], "d", frame="world_aligned")
    assert_close(J.T, [[-2.5, 0, 0, 0, 0, 1], [0, 1, 0, 0, 0, 0]])
    assert robot.lower.tolist() == [-np.inf, 0] and robot.upper.tolist() == [np.inf, 3]


def test_mimic_joints_follow_through_chains():
    assert read(sliders("", "")).link_poses([1])[:, 0, 3].tolist() == [0, 1, 2, 3]
    text = sliders('multiplier="2" offset="10"', 'multiplier="-3" offset="100"')
    assert read(text).link_poses([1])[:, 0, 3].tolist() == [0, 1, 13, 13 + 100 - 3 * 12]
    assert read(text).jacobian([1], "d", frame="local")[:, 0].tolist() == [1 + 2 - 6, 0, 0, 0, 0, 0]
    without_leader = read(text, base="c")
    assert without_leader.joint_names == ("1",) and without_leader.pose([1], "d")[0, 3] == 64


def test_a_mimic_joints_offset_is_part_of_its_origin():
    robot = read(mimicking(BRANCHED, "finger", "wrist", -2, 0.3))
    assert_close(robot.link_poses([1, 0.5, 2]), ROBOT.link_poses([1, 0.5, 0.3 - 1, 2]))
    assert_close(robot.origins[4], np.linalg.solve(*robot.link_poses(np.zeros(3), ["d", "e"])))


def moved_origins(robot):
    return robot.origins @ sm.se3_exp(np.random.default_rng(1).normal(0, 0.1, (len(robot.link_names), 6)))


@on("numpy", "cpu", "interpreter", "cuda")
@both_dtypes
def test_poses_and_jacobians_with_other_origins(dtype, backend):
    """This needs no Pinocchio, and nor do the tests of the dynamics that run on every kind of array."""
    axes = [[1, 0, 0], [0, 0, -1], [1, 0, 0], [2, -1, 2], [1, 0, 0], [0, 0.6, 0.8], [1, 0, 0]]
    q, origins = positions(ROBOT, 5, dtype), moved_origins(ROBOT).astype(dtype)

    def by_scipy(q):
        tree = {"parents": (-1, 0, 1, 2, 3, 1, 5), "prismatic": [k == 5 for k in range(7)]}
        return forward_kinematics(origins[None], np.tile(axes, (5, 1, 1)), q @ np.eye(7)[[1, 3, 4, 5]], **tree)

    expected, exact = by_scipy(q.astype(float)), q.astype(float)
    found = backend.call(lambda q, T: ROBOT.link_poses(q, ["g", "a", "e", "g"], origins=T), q, origins)
    assert found.dtype == dtype
    assert_close(found, expected[:, [6, 0, 4, 6]], dtype, 16)
    assert_close(backend.call(lambda q, T: ROBOT.pose(q, "e", origins=T), q, origins[:, :3]), expected[:, 4], dtype, 16)
    slopes = np.stack([(by_scipy(exact + h) - by_scipy(exact - h))[:, 6, :3, 3] / 2e-5 for h in 1e-5 * np.eye(4)], -1)
    J = backend.call(lambda q, T: ROBOT.jacobian(q, "g", frame="world_aligned", origins=T), q, origins)
    np.testing.assert_allclose(J[:, :3], slopes, atol=1e-8 if dtype == np.float64 else 1e-5)


def test_a_robots_own_origins_change_nothing_and_others_broadcast():
    q, other = positions(ROBOT, 3), read(BRANCHED.replace('"0 1 0"', '"0 2 0"'))
    assert ROBOT.origins.shape == (7, 4, 4) and not ROBOT.origins.flags.writeable
    both = ROBOT.pose(q, "g", origins=np.stack([ROBOT.origins, other.origins])[:, None])
    assert_close(both, np.stack([ROBOT.pose(q, "g"), other.pose(q, "g")]))


def test_a_transposed_origin_is_refused_after_good_calls_too():
    q, origins = positions(ROBOT, 3), ROBOT.origins.copy()
    for _ in range(3):
        ROBOT.pose(q, "g", origins=origins)
    origins[6] = origins[6].T.copy()
    with pytest.raises(ValueError, match="origins has 1 among the first three of its last row"):
        ROBOT.pose(q, "g", origins=origins)


def test_gradients_by_the_origins():
    torch = pytest.importorskip("torch")
    q, origins = (torch.tensor(x, requires_grad=True) for x in (positions(ROBOT, 2), moved_origins(ROBOT)))

    def both(q, origins):
        return ROBOT.pose(q, "e", origins=origins), ROBOT.jacobian(q, "g", frame="local", origins=origins)

    assert torch.autograd.gradcheck(both, (q, origins), fast_mode=True)


@pytest.mark.parametrize(
    ("method", "picked", "arrays", "calls"),
    [
        ("pose", {}, 1, [{"link": "a"}, {"link": "b"}]),
        ("jacobian", {"link": "b"}, 1, [{"link": "b", "frame": frame} for frame in FRAMES]),
        ("link_poses", {}, 1, [{}]),
        ("link_poses", {"links": ["b"]}, 1, [{"links": ["b"]}]),
        ("mass_matrix", {}, 1, [{}]),
        ("inverse_dynamics", {}, 3, [{}]),
        ("forward_dynamics", {}, 3, [{}, {"gravity": np.ones(3)}]),
    ],
)
def test_after_warmup_no_call_compiles(method, picked, arrays, calls, monkeypatch):
    f = getattr(read(urdf({"a": "", "b": inertial(1, (0, 1, 0))}, joint("j", "continuous", "a", "b"))), method)
    sm.warmup(functools.partial(f, **picked) if picked else f, dtypes="float64")
    monkeypatch.setattr("smallmat.cpu._machine.compile_ir", lambda *args: pytest.fail("it compiled"))
    for options, q in itertools.product(calls, (np.ones(1), np.ones((100, 1)), np.ones((50, 3))[:, :1])):
        assert np.isfinite(f(*[q] * arrays, **options)).all()


def test_part_of_a_robot():
    (q,), arm = positions(ROBOT, 1), read(BRANCHED, base="b", tip="e")
    assert arm.link_names == tuple("bcde") and arm.joint_names == ("wrist", "finger")
    assert_close(arm.pose(q[1:3], "e"), np.linalg.solve(*ROBOT.link_poses(q)[[1, 4]]))
    assert read(BRANCHED, base="f").link_names == ("f", "g")


def test_only_a_links_own_chain_is_computed():
    q = np.array([0.1, np.nan, np.nan, 0.2])
    assert np.isfinite(ROBOT.pose(q, "g")).all() and np.isfinite(ROBOT.jacobian(q, "g", frame="local")).all()


def test_floating_and_planar_joints_are_held_with_one_warning():
    text = urdf("abc", joint("free", "floating", "a", "b", '<origin xyz="1 2 3"/>'), joint("flat", "planar", "b", "c"))
    with pytest.warns(UserWarning, match="held at zero: free, flat") as caught:
        rig = read(text)
    assert len(caught) == 1 and caught[0].filename == read.__code__.co_filename and rig.joint_names == ()
    assert rig.pose([], "c")[:3, 3].tolist() == [1, 2, 3]
    assert rig.jacobian(np.zeros((5, 0)), "c", frame="world").shape == (5, 6, 0)
    with pytest.raises(ValueError, match=r"q has shape \(1,\)"):
        rig.link_poses([0.0])


def test_gradients_and_out():
    torch = pytest.importorskip("torch")
    q = torch.tensor(positions(ROBOT, 2), requires_grad=True)
    assert torch.autograd.gradcheck(lambda q: (ROBOT.link_poses(q), ROBOT.jacobian(q, "g", frame="local")), q)
    q, out = positions(ROBOT, 2), np.empty((2, 4, 4))
    assert ROBOT.pose(q, "e", out=out) is out
    assert_same(out, ROBOT.pose(q, "e"))


def test_inside_fuse_the_derivative_of_a_pose_is_the_local_jacobian():
    robot = read(BRANCHED)  # its kernels are first made while another function is being traced

    @sm.fuse
    def hand(q: sm.Shape(4)) -> tuple[sm.Pose, sm.Shape(6, 4), sm.Pose]:
        return robot.pose(q, "e"), robot.jacobian(q, "e", frame="local"), robot.link_poses(q)[4]

    (T, J, same), (derivative, _, _) = sm.jacobian(hand, wrt="q")(positions(robot, 1)[0])
    assert_close((J, same), (derivative, T))


def test_torch_compile_takes_a_robot_that_has_never_been_called():
    torch = pytest.importorskip("torch")

    def everything(robot, q):
        moved = robot.link_poses(q, ["e", "a"], origins=origins), robot.pose(q, "g", origins=origins)
        dynamics = robot.forward_dynamics(q, q, q), robot.inverse_dynamics(q, q, q, gravity=[0, 1, 0])
        plain = robot.link_poses(q), robot.pose(q, "g"), robot.jacobian(q, link="g", frame="local")
        return *plain, *moved, *dynamics, robot.mass_matrix(q)

    origins = torch.tensor(moved_origins(ROBOT))
    compiled, q = torch.compile(everything, fullgraph=True, backend="aot_eager"), torch.tensor(positions(ROBOT, 2))
    for text in (BRANCHED, BRANCHED.replace('"0 1 0"', '"0 2 0"')):
        assert_close(compiled(read(text), q), everything(read(text), q))


def test_pickles():
    (q,) = positions(ROBOT, 1)
    expected = ROBOT.link_poses(q)
    old, new = ((ROOT / f"tests/released/robot_format_{k}.pickle").read_bytes() for k in (1, 2))
    for stored in (pickle.dumps(ROBOT), new, old, pickle.dumps(pickle.loads(old))):
        robot = pickle.loads(stored)
        assert b"smallmat." not in stored and b"numpy" not in stored
        assert (robot.link_names, robot.joint_names) == (ROBOT.link_names, ROBOT.joint_names)
        assert_close((robot.link_poses(q), robot.lower, robot.upper), (expected, ROBOT.lower, ROBOT.upper))
        assert_close(robot.origins, ROBOT.origins)
    assert_close(pickle.loads(new).inverse_dynamics(q, q, q), ROBOT.inverse_dynamics(q, q, q))
    with pytest.raises(ValueError, match=r"Robot\.mass_matrix: it was pickled without inertias"):
        robot.mass_matrix(q)
    with pytest.raises(ValueError, match="format 3 by a newer"):
        robot.__setstate__({"format": 3})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: read(BRANCHED, base="z"), "base is 'z', but its links are g, f"),
        (lambda: read(BRANCHED, base="f", tip="e"), "tip 'e' is not below base 'f'"),
        (lambda: ROBOT.pose(np.zeros(4), "waist"), "link is 'waist', but it takes one of a, b"),
        (lambda: ROBOT.pose(np.zeros(4), ()), r"link is \(\)"),
        (lambda: ROBOT.jacobian(np.zeros(4), "e", frame="base"), "frame is 'base', but it takes 'local'"),
        (lambda: ROBOT.link_poses(np.zeros(4), "e"), "links is 'e', but it takes a list"),
        (lambda: ROBOT.link_poses(np.zeros(4), []), "one or more names"),
        (lambda: ROBOT.link_poses(np.zeros(4), ["e", ["z"]]), r"Robot.link_poses: links holds \['z'\], but"),
        (lambda: ROBOT.pose(np.zeros(4), "e", origins=ROBOT.origins[1:]), r"origins has shape \(6, 4, 4\), but"),
        (lambda: ROBOT.pose(np.zeros(4), "e", origins=ROBOT.origins.swapaxes(1, 2)), "origins has .* transposed"),
        (lambda: ROBOT.pose(np.zeros(3), "e"), r"Robot.pose: q has shape \(3,\), but it takes \(..., 4\)"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_text_for_a_path_and_a_list_for_a_name_are_explained():
    text = urdf("ab", joint("j", "continuous", "a", "b"))
    with pytest.raises(ValueError, match=r"pass io\.StringIO"):
        sm.Robot.from_urdf(text)
    with pytest.raises(ValueError, match=r"link is .*, but it takes one of a, b"):
        read(text).pose([0], ["a", "b"])
    with pytest.raises(ValueError, match=r"frame is .*, but it takes 'local'"):
        read(text).jacobian([0], "b", frame=["local"])
