"""The examples about robots."""

import re

import numpy as np
import pytest
import urdf_kinematics
from helpers import ROOT, assert_close, run_python
from textfiles import BadFile

EXAMPLES = ROOT / "examples"


def figures(pattern, text):
    return [float(x) for x in re.findall(pattern, text)]


@pytest.mark.parametrize(
    ("robot", "joints", "link", "position"),
    [
        (
            "panda",
            [f"panda_joint{j}={q}" for j, q in enumerate([0.1, -0.2, 0.3, -1.4, 0.5, 1.6, 0.7], 1)],
            "panda_hand_tcp",
            (0.417470766246, 0.306987004348, 0.728399625486),
        ),
        (
            "anymal_c",
            ["LF_HAA=0.1", "LF_HFE=-0.2", "LF_KFE=0.3"],
            "LF_FOOT",
            (0.470190675789, 0.362509097907, -0.601578421305),
        ),
    ],
)
def test_robots_match_pinocchio(robot, joints, link, position, data):
    path = data / f"urdf/{robot}.urdf"
    row = re.search(rf"^{link} (.*)", run_python(EXAMPLES / "urdf_kinematics.py", path, *joints), re.M)[1]
    assert figures(r"\S+", row) == pytest.approx(position, abs=1e-9)

    pin = pytest.importorskip("pinocchio")
    model, ours = pin.buildModelFromUrdf(str(path)), urdf_kinematics.read_robot(path)
    state, q = model.createData(), np.random.default_rng(0).uniform(-2, 2, model.nq)
    pin.framesForwardKinematics(model, state, q)
    expected = [state.oMf[model.getFrameId(name, pin.FrameType.BODY)].homogeneous for name in ours.links]
    assert_close(ours.poses(dict(zip(model.names[1:], q))), np.array(expected))


def test_a_urdf_that_is_no_tree(tmp_path):
    joint = '<joint name="{0}{1}" type="fixed"><parent link="{0}"/><child link="{1}"/></joint>'
    (tmp_path / "robot.urdf").write_text(f"<robot>{joint.format('a', 'b')}{joint.format('b', 'a')}</robot>")
    with pytest.raises(BadFile, match="one tree"):
        urdf_kinematics.read_robot(tmp_path / "robot.urdf")
