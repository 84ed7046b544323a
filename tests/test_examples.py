"""The examples, and the reference figures of public data sets."""

import re

import numpy as np
import pose_graph
import pytest
import reproject_colmap
import trajectory_error
import urdf_kinematics
from helpers import ROOT, assert_close, run_python
from textfiles import BadFile

import smallmat as sm

EXAMPLES = ROOT / "examples"


def figures(pattern, text):
    return [float(x) for x in re.findall(pattern, text)]


def test_demo():
    assert re.search(r"smallmat +[\d.]+ ms\nNumPy +[\d.]+ ms", run_python(EXAMPLES / "demo.py"))


def test_trajectory_errors_match_evo(data):
    files = (data / f"tum/freiburg1_xyz-{name}.txt" for name in ("groundtruth", "rgbdslam"))
    printed = run_python(EXAMPLES / "trajectory_error.py", *files)
    assert printed.startswith("785 pairs")
    assert figures(r"RMSE: (\S+)", printed) == pytest.approx(
        [0.0200794183785, 0.00576437084893, 0.353613161045], abs=1e-9
    )


ROWS = ["1.5 1.25 2 3 0 0 0.6 0.8", "2.5 4 5 -6 0 0 0 1"]


@pytest.mark.parametrize(
    "text",
    [
        "# a comment\n\n{}\n\n{}  # another\n".format(*ROWS),
        "\ufeffRun 7\r\ntimestamp,tx,ty,tz,qx,qy,qz,qw\r\n" + "\r\n".join(ROWS).replace(" ", ", "),
        "\n".join(ROWS[::-1]).replace(" ", "\t"),
        "\n".join(ROWS).replace(" ", ";").replace(".", ",") + "\n;;;;;;;",
        "\n".join(ROWS).replace(" ", ","),
        "\n".join('"' + row.replace(" ", '","') + '",' for row in ROWS),
        "# qw qx qy qz t x y z note\n0.8 0 0 0.6 1.5 1.25 2 3 a\n1 0 0 0 2.5 4 5 -6 b",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_trajectories_as_people_save_them(text, encoding, tmp_path):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    times, poses = trajectory_error.read_trajectory(tmp_path / "file")
    assert times.tolist() == [1.5, 2.5]
    assert_close(poses[:, :3, [0, 3]], [[[0.28, 1.25], [0.96, 2], [0, 3]], [[1, 4], [0, 5], [0, -6]]])


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("3 1 2 3 0 0 0", "expected 8"),
        ("#N/A,1,2,3,0,0,0,1", "'#N/A' is not"),
        ("3 1 x 3 0 0 0 1", "'x' is not"),
        ("3 nan 2 3 0 0 0 1", "'nan' is not"),
        ("3 1 2 3 0 0 0 0", "unit"),
        ("3,1,,3,0,0,0,1", "'' is not"),
    ],
)
def test_a_bad_row_is_named(row, problem, tmp_path):
    for rows, number in (([*ROWS, row], 3), ([row, *ROWS], 1)):
        (tmp_path / "file").write_text("\n".join(rows))
        with pytest.raises(BadFile, match=f"line {number}: .*{problem}"):
            trajectory_error.read_trajectory(tmp_path / "file")


def test_colmap_reprojection_matches_opencv(data):
    printed = run_python(EXAMPLES / "reproject_colmap.py", data / "colmap")
    assert printed.startswith("6037 observations")
    assert figures(r"error (\S+)", printed) == pytest.approx([1.15068432773], abs=1e-9)


def test_a_colmap_model_with_an_unobserving_image(tmp_path):
    (tmp_path / "cameras.txt").write_text("1 PINHOLE 640 480 500 400 320 240\n")
    (tmp_path / "points3D.txt").write_text("7 0.2 0.1 1 0 0 0 0\n")
    (tmp_path / "images.txt").write_text("1 1 0 0 0 0 0 0 1 a.jpg\n\n2 1 0 0 0 0 0 1 1 b c.jpg\n5 5 -1 373 264 7\n")
    assert reproject_colmap.reprojection_errors(tmp_path) == pytest.approx([5])


EUROC = (
    (458.654880721, 457.296696463, 367.215803962, 248.37534061),
    "radtan",
    (-0.28340811217, 0.0739590738929, 0.000193595028569, 1.76187114545e-05),
)
TUM_VI = (
    (190.97847715128717, 190.9733070521226, 254.93170605935475, 256.8974428996504),
    "fisheye",
    (0.0034823894022493434, 0.0007150348452162257, -0.0020532361418706202, 0.00020293673591811182),
)


@pytest.mark.parametrize(
    ("camera", "point", "pixel"),
    [
        (EUROC, (0.3, -0.2, 1), (499.906626991, 160.188951495)),
        (EUROC, (-0.7, 0.45, 1), (97.7387746115, 421.162477839)),
        (TUM_VI, (0.3, -0.2, 1), (309.943145987, 220.224142447)),
        (TUM_VI, (3, -2, 0.5), (481.728835466, 105.703449807)),
    ],
)
def test_the_calibrations_of_euroc_and_tum_vi(camera, point, pixel):
    (fx, fy, cx, cy), model, dist = camera
    lens = {"K": [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], "model": model, "dist": dist}
    assert sm.project(point, **lens) == pytest.approx(pixel, abs=1e-8)
    assert sm.unproject(pixel, point[2], **lens) == pytest.approx(point, abs=1e-9)
    image = np.stack(np.meshgrid(np.linspace(0, 2 * cx, 60), np.linspace(0, 2 * cy, 60)), axis=-1)
    rays = sm.pixel_rays(image, **lens)
    assert_close(sm.project(rays, **lens), image)
    assert (rays[0, 0, 2] < 0) == (model == "fisheye") == np.isnan(sm.unproject(image[0, 0], 1, **lens)).all()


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


def test_the_pose_graph_reaches_the_optimum_of_gtsam(data, tmp_path):
    printed = run_python(EXAMPLES / "pose_graph.py", data / "g2o/parking-garage.g2o", "--plot", tmp_path / "plot.png")
    costs = figures(r"cost (\S+)", printed)
    assert costs[0] == pytest.approx(16727.2038962, abs=1e-6) and costs[-1] == pytest.approx(1.268385, rel=1e-5)
    assert "GTSAM" in printed and (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_pose_graph_with_a_missing_vertex(tmp_path):
    (tmp_path / "graph").write_text("VERTEX_SE3:QUAT 0 0 0 0 0 0 0 1\nEDGE_SE3:QUAT 0 1 1 0 0 0 0 0 1" + " 1" * 21)
    with pytest.raises(BadFile, match="line 2: this edge joins a vertex that is not defined"):
        pose_graph.read_graph(tmp_path / "graph")


def test_fitting_a_camera_reaches_the_loss_of_plain_torch():
    pytest.importorskip("torch")
    printed = run_python(EXAMPLES / "fit_camera.py", "--points", 500)
    plain, *ours = figures(r"loss (\S+)", printed)
    assert plain < 0.3 and ours == pytest.approx([plain] * 2, rel=1e-2)
    assert len(figures(r"(\S+) ms per step", printed)) == 3
