"""On a CUDA device."""

import functools

import numpy as np

from .. import makers, peers
from ._contest import (
    MATRICES,
    MILLIONS,
    Contest,
    Rival,
    as_tensors,
    camera_scene,
    pair_of,
)


def _gpu():
    def contest(name, setup, expression, record_bytes, plain):
        floor = Rival(
            "copy of as many bytes", "target.copy_(source)", 1 / 0.85, peers.device_copy(record_bytes * MILLIONS), None
        )
        return Contest(
            f"gpu: {name}", as_tensors(setup, device="cuda"), expression, [floor, Rival("plain torch", plain)], MILLIONS
        )

    for size, make in MATRICES.items():
        yield contest(
            f"matmul {size}x{size}", pair_of(make, MILLIONS, np.float32), "matmul(a, b)", 12 * size**2, "a @ b"
        )
    yield contest("compose", pair_of(makers.poses, MILLIONS, np.float32), "compose(a, b)", 192, "a @ b")
    cloud = functools.partial(camera_scene, MILLIONS, np.float32)
    yield contest("transform_points", cloud, "transform_points(T, points)", 24, "points @ T[:3, :3].T + T[:3, 3]")
    yield contest("project", cloud, "project(points, K)", 20, "peers.plain_project(points, K)")
    pair = as_tensors(pair_of(makers.poses, None, np.float32), device="cuda")
    yield Contest("gpu: one compose", pair, "compose(a, b)", [Rival("torch.mm", "torch.mm(a, b)", 0.8)])
    looped = [Rival("torch.mm", "[torch.mm(x, y) for x, y in zip(a, b)]")]
    pair = as_tensors(pair_of(MATRICES[3], 10_000), device="cuda")
    yield Contest("gpu: 3x3 products, looped", pair, "[matmul(x, y) for x, y in zip(a, b)]", looped, 10_000)


GROUPS = [_gpu]
