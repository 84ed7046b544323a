"""Batches of one operation."""

import functools

import numpy as np

from call_table import makers

from .. import peers, warp_peers
from ._contest import (
    DTYPES,
    MATRICES,
    MILLIONS,
    PROJECT,
    Contest,
    Rival,
    arrays,
    as_tensors,
    camera_scene,
    compiled,
    own,
    pair_of,
    panda,
    warp,
)


def _scan():
    names = camera_scene(100_000, np.float32)
    return {**names, "scan": np.hstack([names["points"], np.ones((100_000, 1), np.float32)])}


def _looped():
    return {**pair_of(MATRICES[3], 10_000)(), **peers.numba_loops()}


def _jax_panda(names):
    from ..jax_peers import jax, jnp, link_poses

    jitted = jax.jit(jax.vmap(functools.partial(link_poses, peers.PANDA_ORIGINS)))
    return {"jitted": jitted, "jax_q": jnp.asarray(names["q"])}


def _batches():
    for function, size, goal in (("matmul", 4, 1.15), ("compose", 4, 1.15), ("matmul", 3, 1.3)):
        for dtype in DTYPES:
            rivals = [
                Rival(
                    "np.add (floor)",
                    "np.add(a, b, out)",
                    1.6 if (size, dtype) == (3, np.float32) else goal,
                    as_ours=None,
                ),
                Rival("np.matmul", "np.matmul(a, b, out)"),
                Rival("Numba loop", "numba_matmul(a, b, out)", None, peers.numba_matmul),
                warp(warp_peers.matmul),
            ]
            setup = pair_of(makers.poses if function == "compose" else MATRICES[size], 2048, dtype)
            yield Contest(
                f"{function} {size}x{size} {dtype.__name__}, 2,048", setup, f"{function}(a, b, out=out)", rivals, 2048
            )

    cloud = functools.partial(camera_scene, 100_000, np.float32)
    rivals = [
        Rival("cv2.transform", "cv2.transform(points[None], T[:3])", 1, peers.opencv, "result[0]"),
        Rival("NumPy", "points @ T[:3, :3].T + T[:3, 3]"),
        Rival("Numba loop", "numba_transform(T, points)", None, peers.numba_transform),
        warp(warp_peers.transform_points),
    ]
    yield Contest("transform_points, 100,000", cloud, "transform_points(T, points)", rivals, 100_000)
    rival = own("ours, contiguous", "transform_points(T, points)", 3)
    yield Contest("transform_points on scan[:, :3]", _scan, "transform_points(T, scan[:, :3])", [rival], 100_000)
    rivals = [
        Rival("kornia", "geometry.project_points(points, K[None])", 1 / 8, peers.kornia),
        compiled("{}(points, K)", lambda names: peers.plain_project),
        warp(warp_peers.project),
    ]
    yield Contest("project, pinhole, 100,000", as_tensors(cloud), "project(points, K)", rivals, 100_000)
    rival = Rival("OpenCV", "cv2.projectPoints(points, rvec, tvec, K, dist)", 1 / 100, peers.opencv, "result[0][:, 0]")
    loop = Rival("Numba loop", "numba_project(points, K, T, dist)", None, peers.numba_project, is_slow=True)
    yield Contest("project, distorted, 100,000", cloud, PROJECT, [rival, loop], 100_000)
    rival = Rival(
        "OpenCV", "cv2.undistortPoints(x[:, None], K, dist)", 1 / 12, peers.opencv, "np.insert(result[:, 0], 2, 1, 1)"
    )
    setup = lambda: {**cloud(), **arrays(100_000, np.float32, x=makers.pixels)}  # noqa: E731
    yield Contest("unproject, distorted, 100,000", setup, "unproject(x, 1.0, K, dist=dist)", [rival], 100_000)

    inputs = {"so3_exp": makers.rotvecs, "so3_log": makers.rotations, "se3_exp": makers.twists, "se3_log": makers.poses}
    for (name, make), times in zip(inputs.items(), (8, 15, 20, 25)):
        rival = Rival("jitted jaxlie", "jitted(jax_x).block_until_ready()", 1 / times, peers.jaxlie(name))
        rivals = [rival, warp(getattr(warp_peers, name))] if name.startswith("so3") else [rival]
        setup = functools.partial(arrays, 10_000, np.float32, x=make)
        yield Contest(f"{name}, 10,000", setup, f"{name}(x)", rivals, 10_000)
    rival = Rival(
        "pytorch_kinematics",
        "chain.forward_kinematics(q, end_only=False)",
        1 / 25,
        peers.torch_panda,
        "peers.links(result)",
    )
    rivals = [rival, Rival("jitted JAX", "jitted(jax_q).block_until_ready()", None, _jax_panda, is_slow=True)]
    setup = as_tensors(functools.partial(panda, 10_000, np.float32))
    yield Contest("forward_kinematics, 10,000", setup, "forward_kinematics(origins, axes, q)", rivals, 10_000)
    rival = own("ours, one thread", "se3_log(x)", 1 / 1.6, threads=1)
    setup = functools.partial(arrays, 10**6, np.float32, x=makers.poses)
    yield Contest("se3_log, 1,000,000, two threads", setup, "se3_log(x)", [rival], 10**6, threads=2)


def _ten_million_products():
    """A loop's time per product does not depend on its length, so the loops are shorter."""
    rivals = [
        Rival("np.dot inside Numba", "numba_dot_loop(a, b, out)", 1 / 10),
        own("ours from Python", "[matmul(x, y) for x, y in zip(a, b)]"),
        Rival("numpy.dot", "[np.dot(x, y) for x, y in zip(a, b)]"),
        Rival("torch.mm", "[torch.mm(x, y) for x, y in zip(torch_a, torch_b)]", None, peers.as_torch),
    ]
    yield Contest("3x3 products, looped inside Numba", _looped, "numba_smallmat_loop(a, b, out)", rivals, 10_000)
    setup = lambda: {**camera_scene(100_000, np.float32), **peers.numba_batch()}  # noqa: E731
    rival = own("ours from Python", "transform_points(T, points)", 1.1)
    yield Contest("transform_points inside Numba, 100,000", setup, "numba_batch(T, points)", [rival], 100_000)
    rivals = [
        Rival("torch.bmm", "torch.bmm(a, b)", 1 / 8),
        Rival("np.matmul", "np.matmul(a.numpy(), b.numpy())"),
        compiled("{}(a, b)", lambda names: peers.plain_matmul),
        Rival("jitted JAX", "jitted(jax_a, jax_b).block_until_ready()", None, peers.jax_matmul),
    ]
    pair = pair_of(MATRICES[3], MILLIONS, np.float32)
    loop = "numba_matmul(a.numpy(), b.numpy(), np.empty(a.shape, np.float32))"
    loop = Rival("parallel Numba loop", loop, None, functools.partial(peers.numba_matmul, parallel=True), is_slow=True)
    yield Contest(
        "3x3 products, ten million", as_tensors(pair), "matmul(a, b)", [*rivals, loop], MILLIONS, threads=None
    )
    rivals = [rivals[0]._replace(goal=None), *rivals[2:]]
    yield Contest("gpu: 3x3 products, ten million", as_tensors(pair, device="cuda"), "matmul(a, b)", rivals, MILLIONS)


def _sizes():
    rivals = [
        Rival("a + b (floor)", "a + b", 2, as_ours=None),
        Rival("np.matmul", "a @ b"),
        Rival("torch.bmm", "torch.bmm(torch_a, torch_b)", None, peers.as_torch),
    ]
    for power in range(23):
        setup = pair_of(makers.poses, 2**power, np.float32)
        yield Contest(f"sizes: compose, 2^{power}", setup, "compose(a, b)", rivals, 2**power, threads=None)


def _numpy_particles(particles, steps, scan):
    """With complex numbers, which is NumPy's quickest way to turn points in a plane."""
    x, y, heading = particles.T
    position = x + 1j * y + np.exp(1j * heading) * (steps[:, 0] + 1j * steps[:, 1])
    heading = (heading + steps[:, 2] + np.pi) % (2 * np.pi) - np.pi
    hits = np.exp(1j * heading)[:, None] * scan.view(complex).T
    hits += position[:, None]
    return np.column_stack([position.real, position.imag, heading]), hits[..., None].view(float)


def _particle_filter():
    def setup():
        particles = arrays(2000, float, particles=makers.uniform(-3, 3, 3), steps=makers.normal(3, scale=0.1))
        return {**particles, **arrays(60, float, scan=makers.normal(2)), "numpy_particles": _numpy_particles}

    ours = "(lambda moved: (moved, se2_transform(moved[:, None], scan)))(se2_compose(particles, steps))"
    rival = Rival("NumPy", "numpy_particles(particles, steps, scan)", 1 / 5)
    yield Contest("particle filter, 2,000 poses and 60 beams", setup, ours, [rival], 2000)


GROUPS = [_batches, _particle_filter, _ten_million_products, _sizes]
