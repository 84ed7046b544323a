"""`normal_equations`, against GTSAM's linearised factors and its robust losses."""

import numpy as np
import pytest
from backends import on
from helpers import assert_close, assert_same, native_entry_only

import smallmat as sm
from call_table import makers

K = np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]])
LOSSES = {None: None, "huber": "Huber", "cauchy": "Cauchy", "geman_mcclure": "GemanMcClure", "tukey": "Tukey"}
TO_GTSAM = [3, 4, 5, 0, 1, 2]  # its twists start with the rotation


@sm.fuse
def reprojection(world_from_cam: sm.Pose, point: sm.Vec3, pixel: sm.Vec2) -> sm.Vec2:
    return sm.project(point, K, cam_from_world=sm.invert_pose(world_from_cam)) - pixel


def scene(count=60):
    rng = np.random.default_rng(0)
    poses, points = sm.se3_exp(0.1 * rng.standard_normal((3, 6))), rng.standard_normal((20, 3)) + np.array([0, 0, 8])
    cameras, ids = np.divmod(rng.permutation(60)[:count], 20)
    pixels = reprojection(poses[cameras], points[ids], np.zeros(2)) + 2 * rng.standard_normal((count, 2))
    return poses, points, cameras, ids, pixels


def by_gtsam(poses, points, cameras, ids, pixels, loss, scale):
    gtsam = pytest.importorskip("gtsam")
    noise = gtsam.noiseModel.Unit.Create(2)
    if loss:
        noise = gtsam.noiseModel.Robust.Create(getattr(gtsam.noiseModel.mEstimator, LOSSES[loss]).Create(scale), noise)
    graph, values, calibration = gtsam.NonlinearFactorGraph(), gtsam.Values(), gtsam.Cal3_S2(500, 500, 0, 320, 240)
    for key, value in enumerate([*map(gtsam.Pose3, poses), *points]):
        values.insert(key, value)
    for camera, point, pixel in zip(cameras, ids, pixels):
        graph.add(gtsam.GenericProjectionFactorCal3_S2(pixel, noise, camera, len(poses) + point, calibration))
    order = gtsam.Ordering()
    for key in range(values.size()):
        order.push_back(key)
    H, downhill = graph.linearize(values).hessian(order)
    ours = [*(6 * k + e for k in range(len(poses)) for e in TO_GTSAM), *range(6 * len(poses), len(H))]
    return H[np.ix_(ours, ours)], -downhill[ours], graph.error(values)


@on("numpy", "cpu", "interpreter", "cuda")
@pytest.mark.parametrize("loss", LOSSES)
def test_bundle_adjustment_blocks_against_gtsam(loss, backend):
    poses, points, cameras, ids, pixels = arrays = scene()
    their_H, *expected = by_gtsam(*arrays, loss, 2.5)
    lengths = np.sqrt(np.maximum(their_H.diagonal(), 1))
    terms = np.outer(lengths, lengths)  # a bound on what was added up in each entry, some of which cancel
    equations = sm.normal_equations(
        reprojection, wrt=("world_from_cam", "point"), loss=loss, loss_scale=2.5 if loss else 1
    )
    taken = sm.take(backend.put(poses), backend.put(cameras)), sm.take(backend.put(points), backend.put(ids))
    for _ in range(2):
        H, g, cost, used = backend.get(tuple(equations(*taken, backend.put(pixels))))
        dense = np.zeros((78, 78))
        for k, block in enumerate(H[0][0]):
            dense[6 * k : 6 * k + 6, 6 * k : 6 * k + 6] = block
        for k, block in enumerate(H[1][1]):
            dense[18 + 3 * k : 21 + 3 * k, 18 + 3 * k : 21 + 3 * k] = block
        for camera, point, upper, lower in zip(6 * cameras, 18 + 3 * ids, H[0][1], H[1][0]):
            dense[camera : camera + 6, point : point + 3], dense[point : point + 3, camera : camera + 6] = upper, lower
        assert_close((dense / terms, np.append(*g), cost), (their_H / terms, *expected), epsilons=5000)
        assert (used.dtype, used.shape, used) == (np.int64, (), 60)


@pytest.mark.parametrize(
    ("pose_batch", "point_batch", "H_batch", "cross_batch"),
    [((), (50,), (), (50,)), ((4, 1), (4, 50), (4, 1), (4, 50)), ((4, 1), (1, 50), (4, 1), (4, 50)), ((), (), (), ())],
)
def test_blocks_are_added_as_the_gradient_would_be(pose_batch, point_batch, H_batch, cross_batch):
    rng = np.random.default_rng(0)
    T = sm.se3_exp(0.1 * rng.standard_normal((*pose_batch, 6)))
    arguments = T, rng.random((*point_batch, 3)) + np.array([0, 0, 5]), rng.random(2)
    r, (J, by_point) = sm.jacobian(reprojection, wrt=("world_from_cam", "point"))(*arguments)
    H, g, cost, used = sm.normal_equations(reprojection, wrt="world_from_cam")(*arguments)

    def summed(x, ndim):
        return x.reshape(*H_batch, -1, *x.shape[x.ndim - ndim :]).sum(-1 - ndim)

    transposed = J.swapaxes(-1, -2)
    assert_close(
        (H, g, cost), (summed(transposed @ J, 2), summed(sm.matvec(transposed, r), 1), summed(r * r, 1).sum(-1) / 2)
    )
    assert_same(H, H.swapaxes(-1, -2))
    assert used.shape == H_batch and used.sum() == r.size // 2
    both = sm.normal_equations(reprojection, wrt=("world_from_cam", "point"))(*arguments)
    assert_close(both.H[0][1], transposed @ by_point)
    assert both.H[0][1].shape[:-2] == both.cost.shape == cross_batch and np.shares_memory(both.H[0][1], both.H[1][0])


def test_a_built_in_function_lines_up_by_its_own_rule():
    T, points = makers.poses(np.random.default_rng(0), 4), np.random.default_rng(1).random((4, 4, 3))
    H = sm.normal_equations(sm.transform_points, wrt="T")(T, points).H
    assert_close(H, np.stack([sm.normal_equations(sm.transform_points, wrt="T")(*pair).H for pair in zip(T, points)]))


@on("numpy", "cpu", "interpreter", "cuda")
def test_records_that_are_not_finite_are_left_out(backend):
    poses, points, cameras, ids, pixels = scene()
    points[ids[0]], pixels[1], ids[2] = (0, 0, -5), np.inf, 20
    kept = (ids != ids[0]) & (np.arange(60) > 2)
    equations = sm.normal_equations(reprojection, wrt="point", loss="cauchy")

    def run(rows):
        taken = sm.take(backend.put(points), backend.put(ids[rows]), missing=20)
        return backend.get(tuple(equations(backend.put(poses[cameras[rows]]), taken, backend.put(pixels[rows]))))

    assert_close(run(slice(None)), run(kept))
    assert run(slice(None))[3] == kept.sum()


@on("cpu", "cuda")
@pytest.mark.parametrize("loss", ["huber", "tukey"])
def test_derivatives_flow_through_the_weights(loss, backend):
    @sm.fuse
    def distance(centre: sm.Vec2, point: sm.Vec2) -> sm.Scalar:
        return sm.norm(point - centre) - 1

    def f(centre, points, scale):
        return sm.normal_equations(distance, wrt="centre", loss=loss, loss_scale=scale)(
            centre, sm.take(points, [0, 1, 2, 3, -1], missing=-1)
        )[:3]

    values = [[0.0, 0], [[1, 0], [0.3, 1.2], [2, 3], [0.1, 0.4]], 0.8]
    arguments = [backend.put(np.array(x)).requires_grad_() for x in values]
    assert backend.torch.autograd.gradcheck(f, arguments, nondet_tol=1e-12)
    assert backend.torch.autograd.gradgradcheck(f, arguments, nondet_tol=1e-12, atol=1e-4)


def test_a_bad_scale_in_an_array_gives_nan():
    equations = sm.normal_equations(sm.norm, wrt="v", loss="huber", loss_scale=np.array(-1.0))
    assert np.isnan(equations([3, 4]).cost)


def test_a_new_scale_is_only_another_argument():
    poses, points, _, ids, pixels = scene()
    sm.normal_equations(reprojection, wrt="world_from_cam", loss="huber", loss_scale=1.0)(poses[0], points[ids], pixels)
    with native_entry_only():
        equations = sm.normal_equations(reprojection, wrt="world_from_cam", loss="huber", loss_scale=1e9)
        robust = equations(poses[0], points[ids], pixels)
    assert_close(
        tuple(robust), tuple(sm.normal_equations(reprojection, wrt="world_from_cam")(poses[0], points[ids], pixels))
    )


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "loss is 'l1'", lambda: sm.normal_equations(reprojection, wrt="point", loss="l1")),
        (ValueError, "loss_scale is 0", lambda: sm.normal_equations(reprojection, wrt="point", loss_scale=0)),
        (ValueError, "wrt is 'T'", lambda: sm.normal_equations(reprojection, wrt="T")),
        (TypeError, "wrt is 0", lambda: sm.normal_equations(reprojection, wrt=0)),
        (TypeError, "2 results", lambda: sm.normal_equations(sm.pose_error, wrt="a")),
        (TypeError, "a scalar or a vector", lambda: sm.normal_equations(sm.invert_pose, wrt="T")(np.eye(4))),
        (TypeError, "per-record", lambda: sm.normal_equations(sm.jacobian(sm.norm, wrt="v"), wrt="v")),
    ],
)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()
