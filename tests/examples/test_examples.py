"""The examples, and the reference figures of public data sets."""

import re

import bundle_adjust
import numpy as np
import pose_graph
import pytest
import trajectory_error
from helpers import ROOT, assert_close, run_python
from textfiles import BadFile

import smallmat as sm

EXAMPLES = ROOT / "examples"


def figures(pattern, text):
    return [float(x) for x in re.findall(pattern, text)]


@pytest.fixture
def run(monkeypatch, capsys):
    """What an example prints. In this process, its imports cost nothing."""

    def printed(example, *args):
        monkeypatch.setattr("sys.argv", [example.__name__, *map(str, args)])
        example.main()
        return capsys.readouterr().out

    return printed


def test_demo():
    assert re.search(r"smallmat +[\d.]+ ms\nNumPy +[\d.]+ ms", run_python(EXAMPLES / "demo.py"))


def test_trajectory_errors_match_evo(data):
    files = (data / f"tum/freiburg1_xyz-{name}.txt" for name in ("groundtruth", "rgbdslam"))
    printed = run_python(EXAMPLES / "trajectory_error.py", *files)
    assert printed.startswith("785 pairs")
    assert figures(r"RMSE: (\S+)", printed) == pytest.approx(
        [0.0200794183785, 0.00576437084893, 0.353613161045, 0.0134700888497, 0.0133893849042], abs=1e-9
    )
    assert figures(r"scale (\S+)", printed) == pytest.approx([1.00800138993], abs=1e-9)


@pytest.mark.parametrize("order", [1, -1])
def test_poses_are_paired_from_the_shorter_trajectory(order, run, tmp_path):
    times = np.arange(400) / 200
    table = np.column_stack([times, times, np.sin(times), times**2, np.tile([0, 0, 0, 1], (400, 1))])
    np.savetxt(tmp_path / "slow", table[::20])
    np.savetxt(tmp_path / "fast", table)
    printed = run(trajectory_error, *[tmp_path / "slow", tmp_path / "fast"][::order])
    assert printed.startswith("20 pairs") and figures(r"RMSE: (\S+)", printed) == pytest.approx([0] * 5, abs=1e-12)


EUROC = "#timestamp [ns], p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z []"
RATES = "".join(f", {name}_{axis} [m s^-1]" for name in ("v_RS_R", "b_w_RS_S", "b_a_RS_S") for axis in "xyz")


@pytest.mark.parametrize(
    ("text", "times"),
    [
        (EUROC + "\n1500000000,1.25,2,3,0.8,0,0,0.6", [1.5]),
        (EUROC + RATES + "\n1500000000,1.25,2,3,0.8,0,0,0.6" + ",7" * 9, [1.5]),
        ("1403636579500000000,1.25,2,3,0.8,0,0,0.6" + ",7" * 9, [1403636579.5]),
        (
            "%time,position.x,position.y,position.z,rotation.w,rotation.x,rotation.y,rotation.z\n1,1.25,2,3,.8,0,0,.6",
            [1],
        ),
        ("0.28 -0.96 0 1.25 0.96 0.28 0 2 0 0 1 3", None),
    ],
)
def test_other_data_sets_trajectories(text, times, tmp_path):
    (tmp_path / "file").write_text(text)
    found, poses = trajectory_error.read_trajectory(tmp_path / "file")
    assert found is None if times is None else found.tolist() == times
    assert_close(poses[0, :3], [[0.28, -0.96, 0, 1.25], [0.96, 0.28, 0, 2], [0, 0, 1, 3]])


@pytest.mark.parametrize(
    ("text", "problem"),
    [("# when a b c rw rx ry rz\n1 0 0 0 1 0 0 0", "not in TUM's order"), ("1 " * 12, "these are no pose")],
)
def test_columns_are_not_guessed(text, problem, tmp_path):
    (tmp_path / "file").write_text(text)
    with pytest.raises(BadFile, match=f"line 1: .*{problem}"):
        trajectory_error.read_trajectory(tmp_path / "file")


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


def test_the_pose_graph_reaches_the_optimum_of_gtsam(data, run, tmp_path):
    printed = run(pose_graph, data / "g2o/parking-garage.g2o", "--plot", tmp_path / "plot.png")
    costs = figures(r"cost (\S+)", printed)
    assert costs[0] == pytest.approx(16727.2038962, abs=1e-6) and costs[-1] == pytest.approx(1.268385, rel=1e-5)
    assert "GTSAM" in printed and (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_sphere_reaches_the_optimum_of_gtsam(data):
    costs = [cost for _, cost in pose_graph.optimise(pose_graph.read_graph(data / "g2o/sphere2500.g2o"))]
    assert len(costs) == 7 and costs[::6] == pytest.approx([2611315.42361, 1351.40193], rel=1e-8)


def two_poses(folder, *more):
    """An edge that is 0.1 rad off, with identity information."""
    information = " ".join(map(str, np.eye(6)[np.triu_indices(6)]))
    lines = [f"VERTEX_SE3:QUAT {k} 0 0 0 0 0 0 1" for k in (3, 5)]
    lines.append(f"EDGE_SE3:QUAT 3 5 0 0 0 0 0 {np.sin(0.05)} {np.cos(0.05)} {information}")
    (folder / "graph").write_text("\n".join([*lines, *more]))
    return pose_graph.read_graph(folder / "graph")


@pytest.mark.parametrize(
    ("more", "yaws"),
    [
        ([], [0, 0.1]),
        (["FIX 5"], [-0.1, 0]),
        (["FIX 3 5"], [0, 0]),
        (["FIX 5", "FIX 9", "VERTEX_SE3:QUAT 9 0 0 0 0 0 0 1"], [-0.1, 0, 0]),
    ],
)
def test_the_poses_on_fix_lines_are_held(more, yaws, tmp_path):
    steps = list(pose_graph.optimise(two_poses(tmp_path, *more)))
    assert steps[0][1] == pytest.approx(0.01) and sm.so3_log(steps[-1][0])[:, 2] == pytest.approx(yaws)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("EDGE_SE3:QUAT 3 1 1 0 0 0 0 0 1" + " 1" * 21, "line 4: this edge joins a vertex that is not defined"),
        ("FIX 4", "line 4: vertex 4 is not defined"),
        ("VERTEX_SE3:QUAT 9 0 0 0 0 0 0 1", "not connected to a pose that is held"),
    ],
)
def test_a_bad_pose_graph(line, problem, tmp_path):
    with pytest.raises(BadFile, match=problem):
        two_poses(tmp_path, line)


@pytest.fixture
def register_scans():
    pytest.importorskip("plyfile")
    return __import__("register_scans")


def test_both_registrations_reach_the_published_pose(register_scans, data, run, tmp_path):
    printed = run(register_scans, data / "lidar/source.ply", data / "lidar/target.ply", "--plot", tmp_path / "plot.png")
    poses = np.reshape(figures(r"-?\d\.\d{6}", printed), (2, 4, 4))
    distance, angle = sm.pose_error(poses, np.loadtxt(data / "lidar/T_target_source.txt"))
    assert distance.max() < 0.03 and np.degrees(angle).max() < 0.4
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("properties", "rows", "problem"),
    [
        ("xy", ["1 2"], "x, y and z"),
        ("xyz", ["1 2"], "early end-of-line"),
        ("xyz", ["1 2 3", "0 0 0"], "only 1 voxels"),
    ],
)
def test_a_bad_scan(properties, rows, problem, register_scans, tmp_path):
    header = ["ply", "format ascii 1.0", f"element vertex {len(rows)}", *(f"property float {x}" for x in properties)]
    (tmp_path / "scan").write_text("\n".join([*header, "end_header", *rows]))
    with pytest.raises(BadFile, match=problem):
        register_scans.Scan(tmp_path / "scan", 0.05)


def test_bundle_adjustment_reaches_the_cost_of_gtsam(data, run):
    gtsam = pytest.importorskip("gtsam")
    poses, points, seen = bundle_adjust.read_model(data / "colmap")
    poses, points = bundle_adjust.disturbed(poses, points, 0.05)
    graph, values, noise = gtsam.NonlinearFactorGraph(), gtsam.Values(), gtsam.noiseModel
    huber = noise.Robust.Create(noise.mEstimator.Huber.Create(1), noise.Unit.Create(2))
    lens = gtsam.Cal3DS2(2332.47, 2332.47, 0, 2028, 1520, 0.00400066, 0)
    for key, value in enumerate([*map(gtsam.Pose3, np.linalg.inv(poses)), *points]):
        values.insert(key, value)
    for image, point, pixel in zip(seen.images, len(poses) + seen.points, seen.pixels):
        graph.add(gtsam.GenericProjectionFactorCal3DS2(pixel, huber, image, point, lens))
    reached = graph.error(gtsam.LevenbergMarquardtOptimizer(graph, values).optimize())

    saved, first, *_, last = figures(r"cost (\S+)", run(bundle_adjust, data / "colmap"))
    assert first == pytest.approx(graph.error(values), rel=1e-9) and first > 50 * saved
    assert reached * (1 - 1e-3) < last <= reached < saved
