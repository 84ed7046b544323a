"""The examples, and the reference figures of public data sets."""

import re

import pose_graph
import pytest
import trajectory_error
from helpers import ROOT, assert_close, run_python
from textfiles import BadFile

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


def test_the_pose_graph_reaches_the_optimum_of_gtsam(data, tmp_path):
    printed = run_python(EXAMPLES / "pose_graph.py", data / "g2o/parking-garage.g2o", "--plot", tmp_path / "plot.png")
    costs = figures(r"cost (\S+)", printed)
    assert costs[0] == pytest.approx(16727.2038962, abs=1e-6) and costs[-1] == pytest.approx(1.268385, rel=1e-5)
    assert "GTSAM" in printed and (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_pose_graph_with_a_missing_vertex(tmp_path):
    (tmp_path / "graph").write_text("VERTEX_SE3:QUAT 0 0 0 0 0 0 0 1\nEDGE_SE3:QUAT 0 1 1 0 0 0 0 0 1" + " 1" * 21)
    with pytest.raises(BadFile, match="line 2: this edge joins a vertex that is not defined"):
        pose_graph.read_graph(tmp_path / "graph")
