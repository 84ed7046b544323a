"""The examples about robots."""

import re

import numpy as np
import pytest
import urdf_kinematics
from helpers import ROOT, run_python
from textfiles import BadFile

import smallmat as sm

EXAMPLES = ROOT / "examples"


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
def test_link_positions_match_pinocchio(robot, joints, link, position, data):
    printed = run_python(EXAMPLES / "urdf_kinematics.py", data / f"urdf/{robot}.urdf", *joints)
    row = re.search(rf"^{link} (.*)", printed, re.M)[1]
    assert list(map(float, row.split())) == pytest.approx(position, abs=1e-9)


def test_a_missing_or_bad_urdf_is_named(tmp_path):
    (tmp_path / "empty.urdf").touch()
    for name in ("missing.urdf", "empty.urdf"):
        with pytest.raises(BadFile, match=name):
            urdf_kinematics.read_robot(tmp_path / name)


def test_inverse_kinematics_reaches_the_target_for_pinocchio(data):
    pin, path = pytest.importorskip("pinocchio"), data / "urdf/panda.urdf"
    printed = run_python(EXAMPLES / "inverse_kinematics.py", path, "panda_hand_tcp")
    assert int(re.match(r"(\d+) of 4096 seeds", printed)[1]) > 1000
    model = pin.buildModelFromUrdf(str(path))
    state, q = model.createData(), np.array([*map(float, re.findall(r"=(\S+)", printed)), 0, 0])
    assert (model.lowerPositionLimit <= q).all() and (q <= model.upperPositionLimit).all()
    pin.framesForwardKinematics(model, state, q)
    target = sm.make_pose(np.diag([1.0, -1, -1]), [0.4, 0.2, 0.4])
    np.testing.assert_allclose(state.oMf[model.getFrameId("panda_hand_tcp")].homogeneous, target, atol=2e-9)


@pytest.fixture(scope="module")
def preintegration():
    pytest.importorskip("matplotlib")
    from docs.draw import run_page

    return run_page(ROOT / "docs/recipes/preintegration.md")


@pytest.mark.parametrize("steps", [1, 2, 7, 1000])
def test_preintegrating_a_quarter_turn_is_exact_in_any_number_of_steps(steps, preintegration):
    readings = np.tile([1.0, 0, 0], (steps, 1)), np.tile([0, 0, np.pi / 2], (steps, 1))
    R, v, p, _ = preintegration["preintegrate"](*preintegration["start"], *readings, 1 / steps)
    np.testing.assert_allclose(R, [[0, -1, 0], [1, 0, 0], [0, 0, 1]], atol=1e-12)
    np.testing.assert_allclose(v, [2 / np.pi, 2 / np.pi, 0], atol=1e-12)
    np.testing.assert_allclose(p, [4 / np.pi**2, 2 / np.pi - 4 / np.pi**2, 0], atol=1e-12)
