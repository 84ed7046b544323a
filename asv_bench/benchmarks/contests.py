"""Our calls beside their peers. `make compare` and the asv suite both run this table.

A contender is an expression, timed as written in the namespace of its contest, so that no wrapper is timed with it.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import smallmat as sm

from . import calls, peers


class Rival(NamedTuple):
    name: str
    expression: str
    goal: float | None = None  # the most that our time may be, over the rival's
    setup: Callable[[dict], dict] | None = None  # more names, given the contest's; ImportError skips the rival
    as_ours: str | None = "result"  # its result in our form, or None for a floor that computes something else
    threads: int | None = None  # where it differs from the contest's


class Contest(NamedTuple):
    name: str
    setup: Callable[[], dict]
    expression: str
    rivals: list[Rival]
    items: int = 1
    threads: int | None = 1  # None for all cores

    def namespace(self):
        return {"np": np, "peers": peers, **{name: getattr(sm, name) for name in sm.__all__}, **self.setup()}


def _arrays(count, dtype, **makers):
    """With no count, single records. Large batches repeat a block, which is quicker to make."""
    rng = np.random.default_rng(0)
    if count is None:
        return {name: make(rng, 1)[0].astype(dtype) for name, make in makers.items()}
    blocks = {name: make(rng, min(count, 100_000)).astype(dtype) for name, make in makers.items()}
    return {name: np.resize(block, (count, *block.shape[1:])) for name, block in blocks.items()}


def _pair(make, count=None, dtype=np.float64):
    def setup():
        names = _arrays(count, dtype, a=make, b=make)
        return {**names, "out": np.empty_like(names["a"])}

    return setup


def _tensors(setup, *trained, device="cpu"):
    def wrapped():
        import torch

        if device == "cuda" and not torch.cuda.is_available():
            raise ImportError("no CUDA device", name="a CUDA device")
        names = {k: torch.from_numpy(x).to(device) if isinstance(x, np.ndarray) else x for k, x in setup().items()}
        for name in trained:
            names[name].requires_grad_()
        return {**names, "torch": torch, "grad": torch.autograd.grad, "on_gpu": device == "cuda"}

    return wrapped


def _camera(count, dtype):
    shared = _arrays(None, dtype, T=calls.small_poses, K=calls.cameras, dist=calls.radtan[5])
    return {**shared, **_arrays(count, dtype, points=calls.ahead)}


def _scan():
    names = _camera(100_000, np.float32)
    return {**names, "scan": np.hstack([names["points"], np.ones((100_000, 1), np.float32)])}


def _panda(count, dtype):
    robot = {"origins": peers.PANDA_ORIGINS.astype(dtype), "axes": np.tile([0, 0, 1], (7, 1)).astype(dtype)}
    return {**robot, **_arrays(count, dtype, q=calls.normal(7))}


def _depth_warp():
    K = np.tile(np.float32([[370, 0, 320], [0, 370, 96], [0, 0, 1]]), (4, 1, 1))
    names = _arrays(
        4, np.float32, depth=calls.uniform(2, 40, 192, 640), T=calls.small_poses, g=calls.normal(192, 640, 2)
    )
    return {**names, "K": K}


def _edges(count, dtype):
    names = _arrays(count, dtype, Z=calls.small_poses, a=calls.small_poses, b=calls.mild_poses)
    return {**names, "residual": calls.residual, "linearise": sm.jacobian(calls.residual, wrt=("a", "b"))}


def _looped():
    return {**_pair(_MATRICES[3], 10_000)(), **peers.numba_loops()}


_MATRICES = {n: calls.normal(n, n) for n in (3, 4)}
_DTYPES = (np.float32, np.float64)
_MILLIONS = 10_000_000


def _one_call():
    for function, size, make in (("compose", 4, calls.poses), ("matmul", 3, _MATRICES[3])):
        glm = Rival("PyGLM, on its own types", "glm_a * glm_b", None, peers.pyglm, "np.array(result)")
        yield Contest(
            f"one {function} {size}x{size}",
            _pair(make),
            f"{function}(a, b)",
            [Rival("a.dot(b)", "a.dot(b)", 0.45), glm],
        )
        rival = Rival("a.dot(b, out)", "a.dot(b, out)", 0.40)
        yield Contest(f"one {function} {size}x{size}, out=", _pair(make), f"{function}(a, b, out=out)", [rival])
    pair = _pair(calls.poses)
    yield Contest("one compose, torch", _tensors(pair), "compose(a, b)", [Rival("torch.mm", "torch.mm(a, b)", 0.6)])
    rival = Rival("torch.mm", "grad(torch.mm(a, b), (a, b), g)", 1.5, None, "peers.without_last_rows(result)")
    with_g = _tensors(lambda: {**pair(), "g": np.diag([1.0, 1, 1, 0])}, "a", "b")
    yield Contest("one compose and backward", with_g, "grad(compose(a, b), (a, b), g)", [rival])
    rival = Rival("Pinocchio", "pin.exp6(x).homogeneous", 0.5, peers.pinocchio)
    yield Contest("one se3_exp", lambda: _arrays(None, float, x=calls.twists), "se3_exp(x)", [rival])
    rival = Rival("OpenCV", "cv2.projectPoints(points, rvec, tvec, K, dist)", 0.1, peers.opencv, "result[0].ravel()")
    yield Contest("one project, distorted", lambda: _camera(None, float), _PROJECT, [rival])
    expression = "pin.forwardKinematics(model, data, q) or data.oMi[7].homogeneous"
    rival = Rival("Pinocchio", expression, 0.5, peers.pinocchio_panda, "[x.homogeneous for x in data.oMi][1:]")
    yield Contest(
        "one forward_kinematics", lambda: _panda(None, float), "forward_kinematics(origins, axes, q)", [rival]
    )
    lists = Rival("NumPy", "T[:3, :3] @ [1.0, 2.0, 3.0] + T[:3, 3]")
    yield Contest(
        "one transform_points, list", lambda: _camera(None, float), "transform_points(T, [1.0, 2.0, 3.0])", [lists]
    )


_PROJECT = "project(points, K, cam_from_world=T, dist=dist)"


def _batches():
    for function, size, goal in (("matmul", 4, 1.5), ("compose", 4, 1.5), ("matmul", 3, 2.5)):
        for dtype in _DTYPES:
            rivals = [
                Rival("np.add (floor)", "np.add(a, b, out)", goal, as_ours=None),
                Rival("np.matmul", "np.matmul(a, b, out)"),
                Rival("Numba loop", "numba_matmul(a, b, out)", None, peers.numba_matmul),
            ]
            setup = _pair(calls.poses if function == "compose" else _MATRICES[size], 2048, dtype)
            yield Contest(
                f"{function} {size}x{size} {dtype.__name__}, 2,048", setup, f"{function}(a, b, out=out)", rivals, 2048
            )

    cloud = functools.partial(_camera, 100_000, np.float32)
    rivals = [
        Rival("cv2.transform", "cv2.transform(points[None], T[:3])", 1.2, peers.opencv, "result[0]"),
        Rival("NumPy", "points @ T[:3, :3].T + T[:3, 3]"),
        Rival("Numba loop", "numba_transform(T, points)", None, peers.numba_transform),
    ]
    yield Contest("transform_points, 100,000", cloud, "transform_points(T, points)", rivals, 100_000)
    rival = Rival("ours, contiguous", "transform_points(T, points)", 3)
    yield Contest("transform_points on scan[:, :3]", _scan, "transform_points(T, scan[:, :3])", [rival], 100_000)
    rivals = [
        Rival("kornia", "geometry.project_points(points, K[None])", 1 / 8, peers.kornia),
        Rival("torch.compile", "compiled(points, K)", None, peers.compiled(peers.plain_project)),
    ]
    yield Contest("project, pinhole, 100,000", _tensors(cloud), "project(points, K)", rivals, 100_000)
    rival = Rival("OpenCV", "cv2.projectPoints(points, rvec, tvec, K, dist)", 1 / 100, peers.opencv, "result[0][:, 0]")
    yield Contest("project, distorted, 100,000", cloud, _PROJECT, [rival], 100_000)
    rival = Rival(
        "OpenCV", "cv2.undistortPoints(x[:, None], K, dist)", None, peers.opencv, "np.insert(result[:, 0], 2, 1, 1)"
    )
    setup = lambda: {**cloud(), **_arrays(100_000, np.float32, x=calls.pixels)}  # noqa: E731
    yield Contest("unproject, distorted, 100,000", setup, "unproject(x, 1.0, K, dist=dist)", [rival], 100_000)

    inputs = {"so3_exp": calls.rotvecs, "so3_log": calls.rotations, "se3_exp": calls.twists, "se3_log": calls.poses}
    for name, make in inputs.items():
        rival = Rival("jitted jaxlie", "jitted(jax_x).block_until_ready()", 1 / 8, peers.jaxlie(name))
        yield Contest(
            f"{name}, 10,000", functools.partial(_arrays, 10_000, np.float32, x=make), f"{name}(x)", [rival], 10_000
        )
    rival = Rival(
        "pytorch_kinematics",
        "chain.forward_kinematics(q, end_only=False)",
        1 / 25,
        peers.torch_panda,
        "peers.links(result)",
    )
    setup = _tensors(functools.partial(_panda, 10_000, np.float32))
    yield Contest("forward_kinematics, 10,000", setup, "forward_kinematics(origins, axes, q)", [rival], 10_000)
    rival = Rival("ours, one thread", "se3_log(x)", 1 / 1.6, threads=1)
    setup = functools.partial(_arrays, 10**6, np.float32, x=calls.poses)
    yield Contest("se3_log, 1,000,000, two threads", setup, "se3_log(x)", [rival], 10**6, threads=2)


def _training():
    def cotangent():  # none for the last row, which compose does not compute
        g = np.random.default_rng(1).standard_normal((10_000, 4, 4)).astype(np.float32)
        return {**_pair(calls.poses, 10_000, np.float32)(), "g": g * np.float32([[1], [1], [1], [0]])}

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
        "compose and backward, 10,000", _tensors(cotangent, "a", "b"), "grad(compose(a, b), (a, b), g)", rivals, 10_000
    )
    plain = "grad(points @ T[:3, :3].T + T[:3, 3], (T, points), points)"
    yield Contest(
        "transform_points and backward, 1,000",
        _tensors(functools.partial(_camera, 1000, np.float32), "T", "points"),
        "grad(transform_points(T, points), (T, points), points)",
        [Rival("plain torch", plain)],
        1000,
    )
    setup = _tensors(functools.partial(_arrays, 10_000, np.float32, x=calls.rotvecs, g=calls.normal(3, 3)), "x")
    rival = Rival("RoMa", "grad(roma.rotvec_to_rotmat(x), x, g)", 1 / 10, peers.roma)
    yield Contest("so3_exp and backward, 10,000", setup, "grad(so3_exp(x), x, g)", [rival], 10_000)
    rival = Rival(
        "kornia",
        "grad(warp(depth, K, T), (depth, T), g)",
        1 / 10,
        peers.kornia,
        "(result[0], *peers.without_last_rows(result[1:]))",
    )
    expression = "grad(reproject_depth(depth, K, T)[0], (depth, T), g)"
    yield Contest(
        "reproject_depth and backward", _tensors(_depth_warp, "depth", "T"), expression, [rival], 4 * 192 * 640
    )


def _fusion():
    rival = Rival("three calls", "se3_log(between(Z, between(a, b)))", 1 / 1.8)
    yield Contest("fused residual, one edge", lambda: _edges(None, float), "residual(Z, a, b)", [rival])
    rival = Rival("vmap(jacrev)", "torch_linearise(Z, a, b)", 1 / 20, peers.torch_linearise)
    yield Contest(
        "residual and Jacobians, 10,000",
        _tensors(lambda: _edges(10_000, np.float32)),
        "linearise(Z, a, b)",
        [rival],
        10_000,
    )


def _ten_million_products():
    """A loop's time per product does not depend on its length, so the loops are shorter."""
    rivals = [
        Rival("np.dot inside Numba", "numba_dot_loop(a, b, out)", 1 / 10),
        Rival("ours from Python", "[matmul(x, y) for x, y in zip(a, b)]"),
        Rival("numpy.dot", "[np.dot(x, y) for x, y in zip(a, b)]"),
        Rival("torch.mm", "[torch.mm(x, y) for x, y in zip(torch_a, torch_b)]", None, peers.as_torch),
    ]
    yield Contest("3x3 products, looped inside Numba", _looped, "numba_smallmat_loop(a, b, out)", rivals, 10_000)
    rivals = [
        Rival("torch.bmm", "torch.bmm(a, b)", 1 / 4),
        Rival("np.matmul", "np.matmul(a.numpy(), b.numpy())"),
        Rival("torch.compile", "compiled(a, b)", None, peers.compiled(peers.plain_matmul)),
        Rival("jitted JAX", "jitted(jax_a, jax_b).block_until_ready()", None, peers.jax_matmul),
    ]
    pair = _pair(_MATRICES[3], _MILLIONS, np.float32)
    yield Contest("3x3 products, ten million", _tensors(pair), "matmul(a, b)", rivals, _MILLIONS, threads=None)
    rivals = [rivals[0]._replace(goal=None), *rivals[2:]]
    yield Contest("gpu: 3x3 products, ten million", _tensors(pair, device="cuda"), "matmul(a, b)", rivals, _MILLIONS)


def _gpu():
    def contest(name, setup, expression, record_bytes, plain):
        floor = Rival(
            "copy of as many bytes", "target.copy_(source)", 1 / 0.85, peers.device_copy(record_bytes * _MILLIONS), None
        )
        return Contest(
            f"gpu: {name}", _tensors(setup, device="cuda"), expression, [floor, Rival("plain torch", plain)], _MILLIONS
        )

    for size, make in _MATRICES.items():
        yield contest(
            f"matmul {size}x{size}", _pair(make, _MILLIONS, np.float32), "matmul(a, b)", 12 * size**2, "a @ b"
        )
    yield contest("compose", _pair(calls.poses, _MILLIONS, np.float32), "compose(a, b)", 192, "a @ b")
    cloud = functools.partial(_camera, _MILLIONS, np.float32)
    yield contest("transform_points", cloud, "transform_points(T, points)", 24, "points @ T[:3, :3].T + T[:3, 3]")
    yield contest("project", cloud, "project(points, K)", 20, "peers.plain_project(points, K)")
    pair = _tensors(_pair(calls.poses, None, np.float32), device="cuda")
    yield Contest("gpu: one compose", pair, "compose(a, b)", [Rival("torch.mm", "torch.mm(a, b)", 0.8)])
    looped = [Rival("torch.mm", "[torch.mm(x, y) for x, y in zip(a, b)]")]
    pair = _tensors(_pair(_MATRICES[3], 10_000), device="cuda")
    yield Contest("gpu: 3x3 products, looped", pair, "[matmul(x, y) for x, y in zip(a, b)]", looped, 10_000)


def _sizes():
    rivals = [
        Rival("a + b (floor)", "a + b", 2, as_ours=None),
        Rival("np.matmul", "a @ b"),
        Rival("torch.bmm", "torch.bmm(torch_a, torch_b)", None, peers.as_torch),
    ]
    for power in range(23):
        setup = _pair(calls.poses, 2**power, np.float32)
        yield Contest(f"sizes: compose, 2^{power}", setup, "compose(a, b)", rivals, 2**power, threads=None)


def _start_up():
    for state, goal in (("warm", 1.8), ("empty", 30)):
        rival = Rival("import numpy", "python('import numpy')", goal, as_ours=None)
        yield Contest(
            f"start-up, {state} cache", peers.processes, f"python(FIRST_CALL, warm={state == 'warm'})", [rival]
        )


_GROUPS = (_one_call, _batches, _training, _fusion, _ten_million_products, _gpu, _sizes, _start_up)
CONTESTS = {contest.name: contest for group in _GROUPS for contest in group()}
ALL_CORES = sm.get_num_threads()


def use_threads(count, namespace):
    count = count or ALL_CORES
    sm.set_num_threads(count)
    if "torch" in namespace:
        namespace["torch"].set_num_threads(count)
    with contextlib.suppress(KeyError):
        namespace["cv2"].setNumThreads(count)
