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


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("intel", 553.995796, 45.0042331),
        ("parking-garage", 16727.2038962, 1.2683848),
        pytest.param("sphere2500", 2611315.42361, 1351.40193, marks=pytest.mark.slow),
        pytest.param("torus3D", 4801230.35, 24235.2738, marks=pytest.mark.slow),
    ],
)
def test_a_pose_graph_reaches_the_optimum_of_gtsam(name, first, last, data, run, tmp_path):
    costs = figures(r"cost (\S+)", run(pose_graph, data / f"g2o/{name}.g2o", "--plot", tmp_path / "plot.png"))
    assert [costs[0], costs[-1]] == pytest.approx([first, last], rel=1e-8) and len(costs) < 9
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def upper(*diagonal):
    return " ".join(map(str, np.diag(diagonal)[np.triu_indices(len(diagonal))]))


def graph_of(folder, *lines):
    (folder / "graph").write_text("\n".join(lines))
    return pose_graph.read_graph(folder / "graph")


def optimised(graph):
    poses, solution = pose_graph.optimise(graph, pose_graph.chordal_start(graph))
    assert solution.converged
    return poses, solution.cost


def two_poses(folder, *more, ids=(3, 5), information=(1,) * 6):
    """An edge that is 0.1 rad and 2 m off."""
    edge = f"EDGE_SE3:QUAT {ids[0]} {ids[1]} 0 0 2 0 0 {np.sin(0.05)} {np.cos(0.05)} {upper(*information)}"
    return graph_of(folder, *(f"VERTEX_SE3:QUAT {k} 0 0 0 0 0 0 1" for k in ids), edge, *more)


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
    assert sm.so3_log(optimised(two_poses(tmp_path, *more))[0])[:, 2] == pytest.approx(yaws)


def test_ids_as_gtsam_writes_them_stay_distinct(tmp_path):
    graph = two_poses(tmp_path, "FIX 8646911284551352321", ids=(8646911284551352320, 8646911284551352321))
    assert graph.ends.tolist() == [[0], [1]] and graph.is_held.tolist() == [False, True]


def test_an_edge_that_measures_only_a_translation(tmp_path):
    poses, cost = optimised(two_poses(tmp_path, information=(1, 1, 1, 0, 0, 0)))
    assert cost < 1e-25 and poses[1, :3, 3] == pytest.approx([0, 0, 2])


def ring(folder, is_planar):
    """Eight exact edges. The start has drifted by 0.6 rad at each, so it is nearer to going round twice."""
    edge, start = [1, 0, np.pi / 4], [[0, 0, 0]]
    for _ in range(7):
        start.append(sm.se2_compose(start[-1], [1, 0, np.pi / 4 + 0.6]))
    kind, information = ("SE2", upper(1, 1, 1)) if is_planar else ("SE3:QUAT", upper(*[1] * 6))

    def text(x, y, yaw):
        return f"{x} {y} {yaw}" if is_planar else f"{x} {y} 0 0 0 {np.sin(yaw / 2)} {np.cos(yaw / 2)}"

    edges = [f"EDGE_{kind} {k} {(k + 1) % 8} {text(*edge)} {information}" for k in range(8)]
    return graph_of(folder, *(f"VERTEX_{kind} {k} {text(*pose)}" for k, pose in enumerate(start)), *edges)


@pytest.mark.parametrize("is_planar", [False, True])
def test_the_chordal_start_avoids_a_false_minimum(is_planar, tmp_path):
    graph = ring(tmp_path, is_planar)
    assert optimised(graph)[1] < 1e-25 and pose_graph.optimise(graph, graph.poses)[1].cost > 1


def test_a_pose_graph_that_does_not_converge_is_an_error(run, tmp_path):
    ring(tmp_path, True)
    with pytest.raises(BadFile, match="has not converged after 1 steps"), pytest.warns(RuntimeWarning):
        run(pose_graph, tmp_path / "graph", "--max-steps", 1, "--plot", tmp_path / "plot.png")
    assert not (tmp_path / "plot.png").exists()


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("EDGE_SE3:QUAT 3 1 1 0 0 0 0 0 1" + " 1" * 21, "line 4: vertex 1 is not defined"),
        (f"EDGE_SE3:QUAT 3 5 1 0 0 0 0 0 1 {upper(1, 1, 1, 1, 1, -1)}", "line 4: .* negative eigenvalue"),
        ("FIX 4", "line 4: vertex 4 is not defined"),
        ("VERTEX_SE3:QUAT 5 0 0 0 0 0 0 1", "line 4: vertex 5 is defined twice"),
        ("VERTEX_SE3:QUAT 9 0 0 0 0 0 0 1", "not connected to a pose that is held"),
        ("VERTEX_SE2 9 0 0 0", "line 1: expected VERTEX_SE2"),
    ],
)
def test_a_bad_pose_graph(line, problem, tmp_path):
    with pytest.raises(BadFile, match=problem):
        two_poses(tmp_path, line)


@pytest.fixture
def register_scans():
    pytest.importorskip("plyfile")
    pytest.importorskip("pykdtree")
    return __import__("register_scans")


def test_both_registrations_reach_the_published_pose(register_scans, data, run, tmp_path):
    printed = run(register_scans, data / "lidar/source.ply", data / "lidar/target.ply", "--plot", tmp_path / "plot.png")
    poses = np.reshape(figures(r"-?\d\.\d{12}", re.sub("step .*", "", printed)), (2, 4, 4))
    distance, angle = sm.pose_error(poses, np.loadtxt(data / "lidar/T_target_source.txt"))
    assert distance.max() < 0.03 and np.degrees(angle).max() < 0.4
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("properties", "rows", "problem"),
    [
        ("xy", ["1 2"], "x, y and z"),
        ("xyz", ["1 2"], "early end-of-line"),
        ("xyz", ["1 2 3", "0 0 0"], "only 1 voxels"),
        ("xyz", ["0 0 0"], "only 0 voxels"),
    ],
)
def test_a_bad_scan(properties, rows, problem, register_scans, tmp_path):
    header = ["ply", "format ascii 1.0", f"element vertex {len(rows)}", *(f"property float {x}" for x in properties)]
    (tmp_path / "scan").write_text("\n".join([*header, "end_header", *rows]))
    with pytest.raises(BadFile, match=problem):
        register_scans.Scan(register_scans.read_points(tmp_path / "scan"), 0.05)


@pytest.mark.parametrize(
    ("xs", "voxel", "means"),
    [
        ([-0.75, -0.25, 0.25, -0.0], 1, [-0.5, 0.125]),
        ([0, 2**15, 2**26], 1 / 64, [0, 2**15, 2**26]),
        ([-1e30, 0.25, 0.75, 1.5], 1, [-1e30, 0.5, 1.5]),
    ],
)
@pytest.mark.parametrize("direction", [(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1)])
def test_thinning_keeps_voxels_apart(xs, voxel, means, direction, register_scans):
    assert register_scans.thinned(np.outer(xs, direction), voxel).tolist() == np.outer(means, direction).tolist()


def test_bundle_adjustment_reaches_the_cost_and_the_calibration_of_ceres(data, run):
    pycolmap = pytest.importorskip("pycolmap")
    model, config = pycolmap.Reconstruction(data / "colmap"), pycolmap.BundleAdjustmentConfig()
    for image in model.images:
        config.add_image(image)
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    options = pycolmap.BundleAdjustmentOptions(print_summary=False)
    options.ceres.loss_function_type = pycolmap.LossFunctionType.HUBER
    reached = pycolmap.create_default_ceres_bundle_adjuster(options, config, model).solve().ceres_summary.final_cost

    printed = run(bundle_adjust, data / "colmap")
    assert figures(r"cost (\S+)", printed)[-1] == pytest.approx(reached, rel=1e-4) and "used 6037" in printed
    ((before, after),) = re.findall(r"focal length (\S+) -> (\S+),", printed)
    (camera,) = model.cameras.values()
    assert abs(float(after) - camera.focal_length) < 0.2 * abs(float(before) - camera.focal_length)
