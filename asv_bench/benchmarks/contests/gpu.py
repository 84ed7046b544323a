"""On a CUDA device."""

import functools

import numpy as np

import smallmat as sm
from call_table import makers

from .. import peers
from ._contest import (
    MATRICES,
    MILLIONS,
    Contest,
    Rival,
    arrays,
    as_tensors,
    camera_scene,
    own,
    pair_of,
    plain_and_compiled,
)
from .jobs import _point_to_plane, reprojection
from .matrices import _definite
from .models import _gaussians, _torch_splat


def _copy(record_bytes, share, count=MILLIONS):
    """The goal is a share of its bandwidth."""
    setup = peers.device_copy(record_bytes * count)
    return Rival("copy of as many bytes", "target.copy_(source)", 1 / share, setup, None)


def _streams():
    def contest(name, setup, expression, record_bytes, plain):
        rivals = [_copy(record_bytes, 0.95), Rival("plain torch", plain)]
        return Contest(f"gpu: {name}", as_tensors(setup, device="cuda"), expression, rivals, MILLIONS)

    for size, make in MATRICES.items():
        yield contest(
            f"matmul {size}x{size}", pair_of(make, MILLIONS, np.float32), "matmul(a, b)", 12 * size**2, "a @ b"
        )
    yield contest("compose", pair_of(makers.poses, MILLIONS, np.float32), "compose(a, b)", 192, "a @ b")
    cloud = functools.partial(camera_scene, MILLIONS, np.float32)
    yield contest("transform_points", cloud, "transform_points(T, points)", 24, "points @ T[:3, :3].T + T[:3, 3]")
    yield contest("project", cloud, "project(points, K)", 20, "peers.plain_project(points, K)")


def _single_calls():
    pair = as_tensors(pair_of(makers.poses, None, np.float32), device="cuda")
    yield Contest("gpu: one compose", pair, "compose(a, b)", [Rival("torch.mm", "torch.mm(a, b)", 0.7)])
    looped = [Rival("torch.mm", "[torch.mm(x, y) for x, y in zip(a, b)]")]
    pair = as_tensors(pair_of(MATRICES[3], 10_000), device="cuda")
    yield Contest("gpu: 3x3 products, looped", pair, "[matmul(x, y) for x, y in zip(a, b)]", looped, 10_000)


def _decompositions():
    """Both sides find the vectors too, whose signs are arbitrary. torch takes parts, as cuSOLVER limits a batch."""
    setup = as_tensors(lambda: arrays(10**6, np.float32, m=_definite(3)), device="cuda")
    for name, values in (("eigh", 0), ("svd", 1)):
        theirs = f"torch.cat([torch.linalg.{name}(part)[{values}] for part in m.split(25_000)])"
        rivals = [Rival("torch.linalg", theirs, 1 / 20)]
        yield Contest(f"gpu: {name} 3x3, 1,000,000", setup, f"{name}(m)[{values}]", rivals, 10**6)


def _matched_clouds():
    """As between two scans of one sensor, each match lies near the point's own place in the order."""
    clouds = arrays(MILLIONS, np.float64, src=makers.ahead, dst=makers.ahead, normals=makers.normal(3))
    count = len(clouds["src"])
    nearest = (np.arange(count) + np.random.default_rng(0).integers(-64, 64, count)) % count
    equations = sm.normal_equations(_point_to_plane, wrt="T")
    return {**clouds, **arrays(None, np.float64, T=makers.small_poses), "nearest": nearest, "equations": equations}


def _torch_point_to_plane(names):
    torch = names["torch"]

    def plain(T, src, dst, normals, nearest):
        R, n = T[:3, :3], normals[nearest]
        r, turned = (n * (src @ R.T + T[:3, 3] - dst[nearest])).sum(1), n @ R
        J = torch.cat([turned, torch.linalg.cross(src, turned)], 1)
        return J.T @ J, J.T @ r, r @ r / 2, len(r)

    return {"plain": plain}


def _observations(count):
    """Sorted by camera, with 2,000 in each image and five of each point."""
    names = camera_scene(count, np.float64) | arrays(count, np.float64, pixels=makers.normal(2))
    count = len(names["pixels"])
    names |= arrays(count // 2000, np.float64, poses=makers.small_poses)
    ids = {"image_ids": np.arange(count) // 2000, "point_ids": np.random.default_rng(0).permutation(count) // 5}
    equations = sm.normal_equations(reprojection, wrt=("T", "point"))
    return names | ids | {"points": names["points"][: count // 5], "dist": names["dist"][:4], "equations": equations}


def _torch_blocks(names):
    """From our Jacobians, which it stores."""
    linearised = sm.jacobian(reprojection, wrt=("T", "point"))

    def blocks(poses, points, K, dist, pixels, image_ids, point_ids):
        r, (A, B) = linearised(poses[image_ids], points[point_ids], K, dist, pixels)
        (U, u), (V, v) = (
            [
                J.new_zeros(len(owners), *x.shape[1:]).index_add_(0, ids, x)
                for x in (J.mT @ J, (J * r[..., None]).sum(1))
            ]
            for J, owners, ids in ((A, poses, image_ids), (B, points, point_ids))
        )
        W = A.mT @ B
        return ((U, W), (W.mT, V)), (u, v), r.square().sum() / 2, len(r)

    return {"blocks": blocks}


def _sums_by_index():
    def setup(is_sorted):
        names = arrays(MILLIONS, np.float32, a=makers.normal(3), b=makers.normal(3))
        ids = np.random.default_rng(0).integers(10_000, size=len(names["a"]))
        return names | {"ids": np.sort(ids) if is_sorted else ids}

    theirs = Rival("index_add_", "a.new_zeros(10_000, 3).index_add_(0, ids, torch.linalg.cross(a, b))")
    for order in ("sorted", "shuffled"):
        scene = as_tensors(functools.partial(setup, order == "sorted"), device="cuda")
        ours = "summed(cross, groups=ids, num_groups=10_000)(a, b)"
        yield Contest(f"gpu: sums by {order} index", scene, ours, [theirs], MILLIONS)


def _odometry():
    steps = arrays(10_000 * 200, np.float32, steps=makers.normal(3))["steps"].reshape(-1, 200, 3) / 100

    def looped(pose, steps):
        for step in steps.unbind(1):
            pose = sm.se2_compose(pose, step)
        return pose

    drive = sm.scan(sm.se2_compose, state="a", last=True)
    return {"start": np.zeros(3, np.float32), "steps": steps, "drive": drive, "looped": looped}


def _scans():
    step, scene = "grad({}(start, steps).square().sum(), steps)", as_tensors(_odometry, "steps", device="cuda")
    rivals = [own("a loop of our steps", step.format("looped"))]
    yield Contest("gpu: scan and backward, 10,000 of 200 steps", scene, step.format("drive"), rivals, 10_000 * 200)


def _jobs():
    count, theirs = 2_000_000, "blocks(poses, points, K, dist, pixels, image_ids, point_ids)"
    yield Contest(
        "gpu: bundle adjustment's blocks, float64, 2,000,000",
        as_tensors(functools.partial(_observations, count), device="cuda"),
        "equations(take(poses, image_ids), take(points, point_ids), K, dist, pixels)",
        # An observation reads two indices, a pixel and a point, and writes a 6x3 block.
        [_copy(8 * (2 + 2 + 3 + 18), 0.4, count), Rival("index_add_", theirs, None, _torch_blocks)],
        count,
    )
    yield Contest(
        "gpu: point-to-plane equations, float64",
        as_tensors(_matched_clouds, device="cuda"),
        "equations(T, src, take(dst, nearest), take(normals, nearest))",
        [_copy(80, 0.8), Rival("plain torch", "plain(T, src, dst, normals, nearest)", None, _torch_point_to_plane)],
        MILLIONS,
    )
    step = "grad({}(mean, q, scale, T, K), (mean, q, scale), (g_pixel, g_conic, g_depth))"
    setup, rivals = (
        as_tensors(_gaussians, "mean", "q", "scale", device="cuda"),
        plain_and_compiled(step, _torch_splat, 0.5),
    )
    yield Contest("gpu: splatting and backward, 100,000", setup, step.format("splat"), rivals, 100_000)


GROUPS = [_streams, _single_calls, _decompositions, _sums_by_index, _scans, _jobs]
