"""Gradients and Jacobians."""

import functools

import numpy as np

import smallmat as sm
from call_table import makers
from call_table.fused import residual

from .. import peers
from ._contest import Contest, Rival, arrays, as_tensors, camera_scene, compiled, own, pair_of, plain_and_compiled


def _depth_warp():
    K = np.tile(np.float32([[370, 0, 320], [0, 370, 96], [0, 0, 1]]), (4, 1, 1))
    names = arrays(
        4, np.float32, depth=makers.uniform(2, 40, 192, 640), T=makers.small_poses, g=makers.normal(192, 640, 2)
    )
    return {**names, "K": K}


def _photometric():
    """The whole loss, on smooth images. Most of its time is `grid_sample`'s, whoever finds the coordinates."""
    import torch

    def loss(pixels, image):
        grid = (pixels + 0.5) * torch.tensor([2 / 640, 2 / 192]) - 1
        rebuilt = torch.nn.functional.grid_sample(image, grid, padding_mode="border", align_corners=False)
        return (rebuilt - image).square().mean()

    rows, columns = np.indices((192, 640))
    waves = [np.cos(rows * np.pi / 191 * k) * np.cos(columns * np.pi / 639 * k) for k in (1, 2, 3)]
    return {**_depth_warp(), "image": np.tile(np.float32(waves), (4, 1, 1, 1)), "loss": loss}


def _torch_warp(names):
    """With one 3x4 matrix for each image, applied element by element, which is what compiles to the quickest code."""
    torch = names["torch"]

    def warp(depth, K, T):
        M = (K @ torch.cat([T[:, :3, :3] @ torch.linalg.inv(K), T[:, :3, 3:]], -1))[..., None, None]
        rows, columns = (torch.arange(n, dtype=depth.dtype) for n in depth.shape[1:])
        x, y, z = (depth * (a * columns + (b * rows[:, None] + c)) + t for a, b, c, t in M.movedim(0, 2))
        return torch.stack([x / z, y / z], -1)

    return warp


def _torch_loss(names):
    warp, loss = _torch_warp(names), names["loss"]
    return lambda depth, K, T, image: loss(warp(depth, K, T), image)


def _edges(count, dtype):
    names = arrays(count, dtype, Z=makers.small_poses, a=makers.small_poses, b=makers.mild_poses)
    return {**names, "residual": residual, "linearise": sm.jacobian(residual, wrt=("a", "b"))}


def _training():
    def cotangent():  # none for the last row, which compose does not compute
        g = np.random.default_rng(1).standard_normal((10_000, 4, 4)).astype(np.float32)
        return {**pair_of(makers.poses, 10_000, np.float32)(), "g": g * np.float32([[1], [1], [1], [0]])}

    rivals = [
        Rival("torch.bmm", "grad(torch.bmm(a, b), (a, b), g)", 1 / 10, None, "peers.without_last_rows(result)"),
        compiled(
            "grad({}(a, b), (a, b), g)", lambda names: peers.plain_matmul, as_ours="peers.without_last_rows(result)"
        ),
    ]
    yield Contest(
        "compose and backward, 10,000",
        as_tensors(cotangent, "a", "b"),
        "grad(compose(a, b), (a, b), g)",
        rivals,
        10_000,
    )
    plain = "grad(points @ T[:3, :3].T + T[:3, 3], (T, points), points)"
    yield Contest(
        "transform_points and backward, 1,000",
        as_tensors(functools.partial(camera_scene, 1000, np.float32), "T", "points"),
        "grad(transform_points(T, points), (T, points), points)",
        [Rival("plain torch", plain)],
        1000,
    )
    setup = as_tensors(functools.partial(arrays, 10_000, np.float32, x=makers.rotvecs, g=makers.normal(3, 3)), "x")
    step = "grad({}(x), x, g)"
    rivals = [
        Rival("RoMa", step.format("roma.rotvec_to_rotmat"), 1 / 10, peers.roma),
        compiled(step, lambda names: peers.roma(names)["roma"].rotvec_to_rotmat),
    ]
    yield Contest("so3_exp and backward, 10,000", setup, step.format("so3_exp"), rivals, 10_000)


def _depth_warps():
    as_ours, step = "(result[0], *peers.without_last_rows(result[1:]))", "grad({}(depth, K, T), (depth, T), g)"
    rivals = [
        Rival("kornia", step.format("warp"), 1 / 22, peers.kornia, as_ours),
        *plain_and_compiled(step, _torch_warp, is_slow=True),
    ]
    ours = "grad(reproject_depth(depth, K, T)[0], (depth, T), g)"
    yield Contest("reproject_depth and backward", as_tensors(_depth_warp, "depth", "T"), ours, rivals, 4 * 192 * 640)
    rivals = [
        Rival("kornia", "grad(loss(warp(depth, K, T), image), (depth, T))", None, peers.kornia, as_ours, is_slow=True),
        *plain_and_compiled("grad({}(depth, K, T, image), (depth, T))", _torch_loss, is_slow=True),
    ]
    ours = "grad(loss(reproject_depth(depth, K, T)[0], image), (depth, T))"
    yield Contest("photometric loss and backward", as_tensors(_photometric, "depth", "T"), ours, rivals)


def _fusion():
    rival = own("three calls", "se3_log(between(Z, between(a, b)))", 1 / 1.8)
    yield Contest("fused residual, one edge", lambda: _edges(None, float), "residual(Z, a, b)", [rival])
    rivals = [Rival("vmap(jacrev)", "torch_linearise(Z, a, b)", 1 / 20, peers.torch_linearise, is_slow=True)]
    yield Contest(
        "residual and Jacobians, 10,000",
        as_tensors(lambda: _edges(10_000, np.float32)),
        "linearise(Z, a, b)",
        rivals,
        10_000,
    )


GROUPS = [_training, _depth_warps, _fusion]
