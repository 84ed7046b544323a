"""Whole problems of least squares, from the input arrays to the answer. Final costs or poses are compared."""

import functools
import importlib
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import smallmat as sm
from smallmat import Mat3, Pose, Vec2, Vec3

from . import _contest
from ._contest import Contest, Rival, new_process, on_one_openmp_thread
from ._data_sets import _folder, colmap_model
from .jobs import reprojection

_TOLERANCE = 1e-6  # the least share of the cost that a step must gain, on both sides. It is Ceres's default.
_K = np.array([[800.0, 0, 512], [0, 800, 384], [0, 0, 1]])


def _example(name):
    with mock.patch("sys.path", [str(Path(__file__).parents[3] / "examples"), *sys.path]):
        return importlib.import_module(name)


def _rival(name, goal, setup, tolerance, *comparison):
    """Solvers stop in slightly different places, so their results are compared more loosely than those of formulas."""
    return Rival(name, "theirs()", goal, setup, *comparison, tolerance=tolerance, is_slow=True)


def _pose_graph(name):
    example = _example("pose_graph")
    graph = example.read_graph(_folder("g2o") / f"{name}.g2o")
    return {"graph": graph, "optimise": functools.partial(example.optimise, tolerance=_TOLERANCE)}


def _gtsam(names):
    """Gauss-Newton, which is its faster optimiser on these graphs. The graph is built beforehand."""
    import gtsam

    graph, factors, values, swap = names["graph"], gtsam.NonlinearFactorGraph(), gtsam.Values(), [3, 4, 5, 0, 1, 2]
    for k, pose in enumerate(graph.poses):
        values.insert(k, gtsam.Pose3(pose))
    for a, b, measured, weight in zip(*graph.ends.tolist(), graph.measured, graph.weights):
        noise = gtsam.noiseModel.Gaussian.Information((weight.T @ weight)[np.ix_(swap, swap)])
        factors.add(gtsam.BetweenFactorPose3(a, b, gtsam.Pose3(measured), noise))
    factors.add(gtsam.PriorFactorPose3(0, values.atPose3(0), gtsam.noiseModel.Isotropic.Sigma(6, 1e-3)))
    options = gtsam.GaussNewtonParams()
    options.setRelativeErrorTol(_TOLERANCE)
    options.setAbsoluteErrorTol(0)

    def theirs():
        optimiser = gtsam.GaussNewtonOptimizer(factors, values, options)
        optimiser.optimize()
        return optimiser.error()

    return {"theirs": theirs}


def adjust(poses, points, K, dist, image_ids, point_ids, pixels, **options):
    poses, points = sm.Unknown(poses), sm.Unknown(points)
    term = sm.Term(reprojection, sm.take(poses, image_ids), sm.take(points, point_ids), K, dist, pixels, loss="huber")
    return sm.least_squares(term, tolerance=_TOLERANCE, **options)


def ring_of_cameras(points, cameras=100, views=6):
    """Each point is seen by a few cameras from anywhere on the ring, so that every camera is tied to every other."""
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, cameras, endpoint=False)
    eyes = np.column_stack([8 * np.cos(angles), 8 * np.sin(angles), rng.uniform(0, 3, cameras)])
    scene = {"poses": sm.invert_pose(sm.look_at(eyes, [0, 0, 0], [0, 0, 1])), "points": rng.uniform(-2, 2, (points, 3))}
    image_ids, point_ids = np.nonzero(rng.permuted(np.tile(np.arange(cameras)[:, None] < views, points), axis=0))
    lens = {"K": _K, "dist": np.array([0.01, 0, 0, 0])}
    pixels = reprojection(scene["poses"][image_ids], scene["points"][point_ids], *lens.values(), [0, 0])
    noise = rng.normal(0, 0.5, pixels.shape) * np.where(rng.random((len(pixels), 1)) < 0.02, 20, 1)
    return {**scene, **lens, "image_ids": image_ids, "point_ids": point_ids, "pixels": pixels + noise}


def disturbed(model):
    return model | dict(
        zip(("poses", "points"), _example("bundle_adjust").disturbed(model["poses"], model["points"], 0.05))
    )


def _bundle(make):
    return {"model": disturbed(make()), "adjust": adjust}


def _ceres(names):
    """With its dense Schur solver, which is the quicker here, and the gauge fixed, without which it does not converge.

    Ceres writes its answer into the model, so each run starts with a copy.
    """
    import pycolmap

    pycolmap.logging.minloglevel = int(pycolmap.logging.ERROR)
    model, start, config = names["model"], pycolmap.Reconstruction(), pycolmap.BundleAdjustmentConfig()
    (f, _, cx), (_, _, cy), _ = model["K"]
    lens = {
        "model": "SIMPLE_RADIAL",
        "width": int(2 * cx),
        "height": int(2 * cy),
        "params": [f, cx, cy, model["dist"][0]],
    }
    start.add_camera_with_trivial_rig(pycolmap.Camera(camera_id=1, **lens))
    tracks = [pycolmap.Track() for _ in model["points"]]
    for k, pose in enumerate(model["poses"]):
        is_seen = model["image_ids"] == k
        image = pycolmap.Image(name=str(k), keypoints=model["pixels"][is_seen], camera_id=1, image_id=k + 1)
        start.add_image_with_trivial_frame(image, pycolmap.Rigid3d(pose[:3]))
        config.add_image(k + 1)
        for place, point in enumerate(model["point_ids"][is_seen]):
            tracks[point].add_element(k + 1, place)
    for point, track in zip(model["points"], tracks):
        start.add_point3D(point, track)
    options = pycolmap.BundleAdjustmentOptions(
        refine_focal_length=False, refine_extra_params=False, print_summary=False
    )
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    options.ceres.max_num_images_direct_dense_cpu_solver = len(model["poses"])
    options.ceres.loss_function_type = pycolmap.LossFunctionType.HUBER
    options.ceres.solver_options.function_tolerance, options.ceres.solver_options.num_threads = _TOLERANCE, 1

    def theirs():
        copy = pycolmap.Reconstruction(start)  # the adjuster does not keep it alive
        return pycolmap.create_default_ceres_bundle_adjuster(options, config, copy).solve().ceres_summary.final_cost

    return {"theirs": theirs}


def growth():
    count = min(100_000, _contest.MOST_RECORDS)
    large, small = (disturbed(ring_of_cameras(points)) for points in (count, count // 10))

    def five_steps(**model):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            return adjust(**model, max_steps=5).cost

    return {"large": large, "small": small, "five_steps": five_steps}


@sm.fuse
def _pinhole(T: Pose, point: Vec3, K: Mat3, pixel: Vec2) -> Vec2:
    return sm.project(point, K, cam_from_world=T) - pixel


def _separate_poses(count=1000, matches=100):
    rng = np.random.default_rng(0)
    truth, ahead = sm.se3_exp(rng.normal(0, 0.5, (count, 6))), rng.uniform([-2, -2, 3], [2, 2, 8], (count, matches, 3))
    points, pixels = sm.transform_points(sm.invert_pose(truth), ahead), sm.project(ahead, _K)
    pixels += rng.normal(0, 0.5, pixels.shape)

    def refine(starts, points, pixels):
        poses = sm.Unknown(starts[:, None])
        return sm.least_squares(sm.Term(_pinhole, poses, points, _K, pixels))[poses][:, 0]

    starts = sm.compose(sm.se3_exp(rng.normal(0, 0.05, (count, 6))), truth)
    return {"given": (starts, points, pixels), "refine": refine}


def _opencv(names):
    import cv2

    starts, points, pixels = names["given"]
    turns, shifts = sm.so3_log(starts)[..., None], starts[:, :3, 3:]

    def theirs():
        return [
            cv2.solvePnPRefineLM(*x, _K, None, w.copy(), t.copy()) for *x, w, t in zip(points, pixels, turns, shifts)
        ]

    def as_poses(found):
        return sm.make_pose(sm.so3_exp(np.array(found)[:, 0, :, 0]), np.array(found)[:, 1, :, 0])

    def costs(poses):
        """A list, so that each is compared by itself."""
        return list(np.sum(_pinhole(poses[:, None], points, _K, pixels) ** 2, axis=(1, 2)))

    return {"cv2": cv2, "theirs": theirs, "as_poses": as_poses, "costs": costs}


def _raw_scans(voxel):
    example = _example("register_scans")

    @on_one_openmp_thread
    def gicp(source, target):
        scans = example.Scan(source, voxel), example.Scan(target, voxel)
        return example.register(*scans, example.METHODS["GICP"], 1.0, show=len)

    clouds = [example.read_points(_folder("lidar") / f"{name}.ply") for name in ("source", "target")]
    return {"clouds": clouds, "gicp": gicp, "voxel": voxel, "neighbours": example.NEIGHBOURS}


def _small_gicp(names):
    import small_gicp

    def theirs():
        options = {"downsampling_resolution": names["voxel"], "num_neighbors": names["neighbours"]}
        (source, _), (target, tree) = (small_gicp.preprocess_points(cloud, **options) for cloud in names["clouds"])
        return small_gicp.align(target, source, tree, max_correspondence_distance=1.0).T_target_source

    return {"theirs": theirs}


_FIRST_GRAPH = """
@sm.fuse
def residual(measured: sm.Pose, a: sm.Pose, b: sm.Pose) -> sm.Twist:
    return sm.se3_log(sm.between(measured, sm.between(a, b)))

a = np.arange(500)
b, turn = (a + 1) % len(a), sm.se3_exp([0.1, 0, 0, 0, 0, 2 * np.pi / len(a)])
poses = sm.Unknown(sm.se3_exp(a[:, None] * [0.1, 0, 0, 0, 0, 0.0125]), held=[0])
edges = sm.Term(residual, np.tile(turn, (len(a), 1, 1)), sm.take(poses, a), sm.take(poses, b))
assert sm.least_squares(edges).converged
"""


def _solvers():
    for title, name, goal in (("parking garage", "parking-garage", 0.35), ("sphere", "sphere2500", 0.5)):
        ours = "optimise(graph, graph.poses)[1].cost"
        rival = _rival("GTSAM", goal, _gtsam, 1e-5)
        yield Contest(f"pose graph, {title}", functools.partial(_pose_graph, name), ours, [rival])
    ring = functools.partial(ring_of_cameras, 10_000)
    for title, make, goal in (("COLMAP", colmap_model, 0.2), ("100 cameras", ring, 0.15)):
        rival = _rival("Ceres", goal, _ceres, 1e-4)
        yield Contest(f"bundle adjustment, {title}", functools.partial(_bundle, make), "adjust(**model).cost", [rival])
    rival = Rival("a tenth of the points", "five_steps(**small)", 15, as_ours=None, is_slow=True)
    yield Contest("five steps of bundle adjustment, 600,000 observations", growth, "five_steps(**large)", [rival])
    rival = _rival("OpenCV", 0.1, _opencv, _TOLERANCE, "costs(as_poses(result))", "costs(ours)")
    yield Contest("1,000 camera poses from 100 matches each", _separate_poses, "refine(*given)", [rival])
    for centimetres in (25, 5):
        rival = _rival("small_gicp", 0.85, _small_gicp, 2e-3)
        setup = functools.partial(_raw_scans, centimetres / 100)
        yield Contest(f"GICP from raw scans, {centimetres} cm voxels", setup, "gicp(*clouds)", [rival])
    for state, goal in (("warm", 6), ("empty", 80)):
        yield new_process(f"first pose graph, {state} cache", _FIRST_GRAPH, goal, warm=state == "warm")


GROUPS = [_solvers]
