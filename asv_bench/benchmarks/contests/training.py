"""Gradients and Jacobians."""

import functools

import numpy as np

import smallmat as sm
from call_table import makers
from call_table.fused import residual

from .. import peers
from ._contest import Contest, Rival, arrays, as_tensors, camera_scene, pair_of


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


def _edges(count, dtype):
    names = arrays(count, dtype, Z=makers.small_poses, a=makers.small_poses, b=makers.mild_poses)
    return {**names, "residual": residual, "linearise": sm.jacobian(residual, wrt=("a", "b"))}


def _training():
    def cotangent():  # none for the last row, which compose does not compute
        g = np.random.default_rng(1).standard_normal((10_000, 4, 4)).astype(np.float32)
        return {**pair_of(makers.poses, 10_000, np.float32)(), "g": g * np.float32([[1], [1], [1], [0]])}

    rivals = [
        Rival("torch.bmm", "grad(torch.bmm(a, b), (a, b), g)", 1 / 10, None, "peers.without_last_rows(result)"),
        Rival(
            "torch.compile",
            "grad(compiled(a, b), (a, b), g)",
            None,
            peers.compiled(peers.plain_matmul),
            "peers.without_last_rows(result)",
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
    rival = Rival("RoMa", "grad(roma.rotvec_to_rotmat(x), x, g)", 1 / 10, peers.roma)
    yield Contest("so3_exp and backward, 10,000", setup, "grad(so3_exp(x), x, g)", [rival], 10_000)
    rival = Rival(
        "kornia",
        "grad(warp(depth, K, T), (depth, T), g)",
        1 / 22,
        peers.kornia,
        "(result[0], *peers.without_last_rows(result[1:]))",
    )
    expression = "grad(reproject_depth(depth, K, T)[0], (depth, T), g)"
    yield Contest(
        "reproject_depth and backward", as_tensors(_depth_warp, "depth", "T"), expression, [rival], 4 * 192 * 640
    )
    rival = rival._replace(expression="grad(loss(warp(depth, K, T), image), (depth, T))", goal=None, is_slow=True)
    expression = "grad(loss(reproject_depth(depth, K, T)[0], image), (depth, T))"
    yield Contest("photometric loss and backward", as_tensors(_photometric, "depth", "T"), expression, [rival])


def _fusion():
    rival = Rival("three calls", "se3_log(between(Z, between(a, b)))", 1 / 1.8)
    yield Contest("fused residual, one edge", lambda: _edges(None, float), "residual(Z, a, b)", [rival])
    rival = Rival("vmap(jacrev)", "torch_linearise(Z, a, b)", 1 / 20, peers.torch_linearise)
    yield Contest(
        "residual and Jacobians, 10,000",
        as_tensors(lambda: _edges(10_000, np.float32)),
        "linearise(Z, a, b)",
        [rival],
        10_000,
    )


GROUPS = [_training, _fusion]
