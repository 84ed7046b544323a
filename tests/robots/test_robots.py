"""`Robot`: its kinematics against Pinocchio, and the URDF files that it reads and refuses."""

import io
import pickle

import numpy as np
import pytest
from backends import on
from helpers import ROOT, assert_close, assert_same, both_dtypes

import smallmat as sm

FRAMES = ("local", "world_aligned", "world")


def joint(name, kind, parent, child, inside=""):
    return f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>{inside}</joint>'


def urdf(links, *joints):
    return '<robot name="r">' + "".join(f'<link name="{name}"/>' for name in links) + "".join(joints) + "</robot>"


def read(text, **links):
    return sm.Robot.from_urdf(io.StringIO(text), **links)


LIMIT = '<limit lower="-1" upper="2" effort="1" velocity="1"/>'
# A child comes before its parent, and siblings are not in the order of their names.
BRANCHED = urdf(
    "gfedcba",
    joint("wrist", "revolute", "c", "d", '<origin xyz="0 .3 .1" rpy="1 -2 .4"/><axis xyz="2 -1 2"/>' + LIMIT),
    joint("waist", "revolute", "a", "b", '<origin xyz=".1 .2 .3" rpy="0 0 .5"/><axis xyz="0 0 -1"/>' + LIMIT),
    joint("mount", "fixed", "b", "c", '<origin xyz=".5 0 0" rpy="1.5707963267948966 0 .2"/>'),
    joint("boom", "prismatic", "b", "f", '<origin rpy=".3 .2 .1"/><axis xyz="0 .6 .8"/>' + LIMIT),
    joint("finger", "revolute", "d", "e", '<origin xyz="0 0 .2"/>' + LIMIT),
    joint("camera", "fixed", "f", "g", '<origin xyz="0 1 0"/>'),
)
ROBOT = read(BRANCHED)


class Pinocchio:
    """Takes our `q`, and gives our columns. `mimics` maps a joint to its leader."""

    def __init__(self, text, robot, mimics=None):
        self.pin = pytest.importorskip("pinocchio")
        self.model = self.pin.buildModelFromXML(text)
        self.state = self.model.createData()
        leaders = [(mimics or {}).get(name, name) for name in self.model.names[1:]]
        self.spread = np.array([[leader == name for name in robot.joint_names] for leader in leaders], float)

    def frame(self, link):
        return self.model.getFrameId(link, self.pin.FrameType.BODY)

    def poses(self, q, links):
        self.pin.framesForwardKinematics(self.model, self.state, self.spread @ q)
        return np.array([self.state.oMf[self.frame(link)].homogeneous for link in links])

    def jacobian(self, q, link, frame):
        reference = getattr(self.pin, {"world_aligned": "LOCAL_WORLD_ALIGNED"}.get(frame, frame.upper()))
        J = self.pin.computeFrameJacobian(self.model, self.state, self.spread @ q, self.frame(link), reference)
        return J @ self.spread


def positions(robot, count, dtype=np.float64):
    return np.random.default_rng(0).uniform(-3, 3, (count, len(robot.joint_names))).astype(dtype)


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
    assert robot.lower.tolist() == [-np.inf] * 2 and robot.upper.tolist() == [np.inf, 3]


def sliders(second, third):
    mimics = ("", f'<mimic joint="1" {second}/>', f'<mimic joint="2" {third}/>')
    return urdf("abcd", *(joint(k + 1, "prismatic", *"abcd"[k : k + 2], mimic) for k, mimic in enumerate(mimics)))


def test_mimic_joints_follow_through_chains():
    assert read(sliders("", "")).link_poses([1])[:, 0, 3].tolist() == [0, 1, 2, 3]
    text = sliders('multiplier="2" offset="10"', 'multiplier="-3" offset="100"')
    assert read(text).link_poses([1])[:, 0, 3].tolist() == [0, 1, 13, 13 + 100 - 3 * 12]
    assert read(text).jacobian([1], "d", frame="local")[:, 0].tolist() == [1 + 2 - 6, 0, 0, 0, 0, 0]
    without_leader = read(text, base="c")
    assert without_leader.joint_names == ("1",) and without_leader.pose([1], "d")[0, 3] == 64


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
    assert len(caught) == 1 and caught[0].filename == __file__ and rig.joint_names == ()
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
        return robot.link_poses(q), robot.pose(q, "g"), robot.jacobian(q, link="g", frame="local")

    compiled, q = torch.compile(everything, fullgraph=True, backend="aot_eager"), torch.tensor(positions(ROBOT, 2))
    for text in (BRANCHED, BRANCHED.replace('"0 1 0"', '"0 2 0"')):
        assert_close(compiled(read(text), q), everything(read(text), q))


def test_pickles():
    (q,) = positions(ROBOT, 1)
    expected = ROBOT.link_poses(q)
    for stored in (pickle.dumps(ROBOT), (ROOT / "tests/released/robot_format_1.pickle").read_bytes()):
        robot = pickle.loads(stored)
        assert b"smallmat." not in stored and b"numpy" not in stored
        assert (robot.link_names, robot.joint_names) == (ROBOT.link_names, ROBOT.joint_names)
        assert_close((robot.link_poses(q), robot.lower, robot.upper), (expected, ROBOT.lower, ROBOT.upper))
    with pytest.raises(ValueError, match="format 2 by a newer"):
        robot.__setstate__({"format": 2})


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + BRANCHED.encode(),
        ('<?xml version="1.0" encoding="UTF-16"?>' + BRANCHED).encode("utf-16"),
        ('\n <?xml version="1.0" encoding="windows-1252"?><!-- 90° -->' + BRANCHED).encode("cp1252"),
        BRANCHED.replace("><", ">\r\n\t<").replace(".1 .2", " 1e-1\r\n+.2").encode(),
        BRANCHED.replace("<robot", '<robot xmlns="urn:urdf" xmlns:xacro="urn:xacro"').encode(),
        BRANCHED.replace("</robot>", "<gazebo><sensor:camera file='$(find x)'/></gazebo></robot>").encode(),
        BRANCHED.replace("</robot>", "<transmission><joint name='waist'/></transmission></robot>").encode(),
        BRANCHED.replace('rpy="0 0 .5"', f'quat_xyzw="0 0 {np.sin(0.25)} {np.cos(0.25)}"').encode(),
    ],
    ids=["bom", "utf-16", "code page", "spacing", "namespaces", "gazebo", "transmission", "quaternion"],
)
def test_files_as_people_save_them(saved, tmp_path):
    (tmp_path / "robot.urdf").write_bytes(saved)
    (q,) = positions(ROBOT, 1)
    assert_close(sm.Robot.from_urdf(tmp_path / "robot.urdf").pose(q, "g"), ROBOT.pose(q, "g"))


BAD_FILES = {
    "not well-formed XML .*line 1": BRANCHED[:-3],
    "starts with <sdf>": "<sdf/>",
    "no <link>": "<robot/>",
    "<xacro:include>.*run xacro": BRANCHED.replace("</robot>", '<xacro:include filename="x"/></robot>'),
    r"\{pi\}.*run xacro": BRANCHED.replace("0 0 .5", "0 0 ${pi}"),
    "entity 'x'": '<!DOCTYPE robot [<!ENTITY x "y">]>' + BRANCHED,
    "'waist' has <origin rpy='0 0 0,5'>": BRANCHED.replace("0 0 .5", "0 0 0,5"),
    "'waist' has <origin rpy='0 0 nan'>": BRANCHED.replace("0 0 .5", "0 0 nan"),
    "'waist' has <origin rpy='0 .5'>": BRANCHED.replace("0 0 .5", "0 .5"),
    "'waist' has a zero <axis": BRANCHED.replace("0 0 -1", "0 0 0"),
    "'boom' has type 'screw'": BRANCHED.replace("prismatic", "screw"),
    "'boom' has no <child link": BRANCHED.replace('<child link="f"/>', ""),
    "'boom' names the unknown link 'z'": BRANCHED.replace('<child link="f"/>', '<child link="z"/>'),
    "two joints are named 'boom'": BRANCHED.replace("wrist", "boom"),
    "two links are named 'a'": urdf("aa"),
    "no joint connects the links 'a' and 'b'": urdf("ab"),
    "cycle above link 'b'": urdf("abc", joint(1, "fixed", "b", "c"), joint(2, "fixed", "c", "b")),
    "'b' is the child of two joints": urdf("ab", joint(1, "fixed", "a", "b"), joint(2, "fixed", "a", "b")),
    "'2' mimics the unknown joint '9'": sliders("", "").replace('joint="1"', 'joint="9"'),
    "'2' mimics itself": sliders("", "").replace('joint="1"', 'joint="3"'),
    "more than 1024 links": urdf(range(1025)),
}


@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(fault, tmp_path):
    (tmp_path / "bad.urdf").write_text(BAD_FILES[fault])
    with pytest.raises(ValueError, match=f"bad.urdf: .*{fault}"):
        sm.Robot.from_urdf(tmp_path / "bad.urdf")


def test_a_huge_file_is_not_read_to_its_end():
    huge = io.BytesIO(bytes(2**25))
    with pytest.raises(ValueError, match="larger than 16 MiB"):
        sm.Robot.from_urdf(huge)
    assert huge.tell() == 2**24 + 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: read(BRANCHED, base="z"), "base is 'z', but its links are g, f"),
        (lambda: read(BRANCHED, base="f", tip="e"), "tip 'e' is not below base 'f'"),
        (lambda: ROBOT.pose(np.zeros(4), "waist"), "link is 'waist', but it takes one of a, b"),
        (lambda: ROBOT.pose(np.zeros(4), ()), r"link is \(\)"),
        (lambda: ROBOT.jacobian(np.zeros(4), "e", frame="base"), "frame is 'base', but it takes 'local'"),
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
