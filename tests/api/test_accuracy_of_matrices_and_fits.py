"""The rounding errors of products, factorisations, fits, camera geometry and robots, against mpmath."""

import functools
import io
import itertools

import api.test_accuracy_of_rotations as precise
import mpmath as mp
import numpy as np
import oracles
import pytest
from accuracy import ANGLES, STABLE_BOUND, assert_accurate, exact, hat, length
from api.test_accuracy_of_rotations import inverse, pose
from api.test_planar import precise_wrap
from backends import on
from helpers import both_dtypes

import smallmat as sm
from asv_bench.benchmarks import peers
from call_table import CALLS, makers
from call_table.makers import normal, several
from call_table.matrices import spread

torch = pytest.importorskip("torch")
COUNT = 20
CASES = {}  # each with its options


def add(name, ours, reference, *arguments, **options):
    """An argument is a batch, or a maker of one."""
    rng, count = np.random.default_rng(0), next((len(x) for x in arguments if not callable(x)), COUNT)
    CASES[name] = (ours, reference, *(x(rng, count) if callable(x) else x for x in arguments)), options


def add_call(name, reference, part=None, **options):
    """A row of the call table, on that row's own inputs. `part` picks one of several results."""
    call = CALLS[name]
    ours = call if part is None else lambda *arrays: call(*arrays)[part]
    add(name if part is None else f"{name}-result {part}", ours, reference, *call.makers.values(), **options)


def full(T):
    return pose(T[:3, :3], T[:3, 3])


def invert(T):
    return pose(T[:3, :3].T, -T[:3, :3].T @ T[:3, 3])


def moved(T, point):
    return T[:3] @ np.append(point, 1)


def divided(x):
    return x[:-1] / x[-1]


def unit(x):
    return x / length(x)


def as_matrix(m):
    return mp.matrix(m.tolist())


def as_array(m):
    return np.array(m.tolist())


def symmetric(m):
    return (m + m.swapaxes(-1, -2)) / 2


def signs(rows):
    return np.array([[mp.sign(max(row, key=abs))] for row in rows])


def eigh(m):
    values, vectors = map(as_array, mp.eigsy(as_matrix(symmetric(m))))
    return values[:, 0], vectors * signs(vectors.T).T


def svd(m):
    U, S, Vh = map(as_array, mp.svd_r(as_matrix(m)))
    return U * signs(Vh).T, S[:, 0], Vh * signs(Vh)


def nearest_rotation(m):
    U, _, Vh = svd(m)
    return U * [1, 1, mp.det(as_matrix(U @ Vh))] @ Vh


def products():
    for size in (2, 3, 4, 6):
        m, v = normal(size, size), normal(size)
        add(f"matmul-{size}x{size}", sm.matmul, np.dot, m, m, terms=np.dot)
        add(f"matvec-{size}x{size}", sm.matvec, np.dot, m, v, terms=np.dot)
    add_call("dot", np.dot, terms=np.dot)
    add_call("cross", lambda a, b: hat(a) @ b, terms=lambda a, b: abs(hat(a)) @ b)
    add_call("transform_covariance", lambda J, C: J @ symmetric(C) @ J.T, terms=lambda J, C: J @ C @ J.T)
    add_call("outer", np.outer)
    add_call("hat", hat)
    add_call("vee", lambda m: (m - m.T)[[2, 0, 1], [1, 2, 0]] / 2)
    add_call("norm", length)


def factorisations():
    """The matrices are well conditioned and their values distinct, so that the error is the method's own."""
    stable = functools.partial(add, bound=STABLE_BOUND)
    for size in (2, 3, 4, 6):
        m, name = makers.invertible(size), f"{size}x{size}"
        definite = lambda rng, n, size=size: symmetric(makers.near(2 * np.eye(size), 0.45)(rng, n))  # noqa: E731
        stable(f"inv-{name}", sm.inv, inverse, m)
        stable(f"det-{name}", sm.det, lambda m: mp.det(as_matrix(m)), m)
        for f, right in ((sm.solve, normal(size)), (sm.solve_matrix, normal(size, 2))):
            stable(f"{f.__name__}-{name}", f, lambda m, b: inverse(m) @ b, m, right)
            ours = lambda m, b, f=f: f(symmetric(m), b, assume="spd")  # noqa: E731
            stable(f"{f.__name__}-spd {name}", ours, lambda m, b: inverse(symmetric(m)) @ b, definite, right)
        reference = lambda m: as_array(mp.cholesky(as_matrix(symmetric(m))))  # noqa: E731
        stable(f"cholesky-{name}", lambda m: sm.cholesky(symmetric(m)), reference, definite)

    def turned(size, is_symmetric):
        rng = np.random.default_rng(0)
        left, right = np.linalg.qr(rng.standard_normal((2, COUNT, size, size)))[0]
        return symmetric(left @ spread(size)(rng, COUNT) @ left.swapaxes(1, 2)) if is_symmetric else (
            left @ spread(size)(rng, COUNT) @ right
        )  # fmt: skip

    for size, k in itertools.product((2, 3, 4), range(2)):
        ours = lambda m, k=k: sm.eigh(symmetric(m))[k]  # noqa: E731
        stable(f"eigh-{size}x{size} result {k}", ours, lambda m, k=k: eigh(m)[k], turned(size, True))
    for size, k in itertools.product((2, 3), range(3)):
        ours = lambda m, k=k: sm.svd(m)[k]  # noqa: E731
        stable(f"svd-{size}x{size} result {k}", ours, lambda m, k=k: svd(m)[k], turned(size, False))


def linear_blend(a, b, s):
    first, last = precise.nearest(a[:3, :3]), precise.nearest(b[:3, :3])
    return pose(first @ precise.so3_exp(precise.so3_log(first.T @ last) * s), a[:3, 3] * (1 - s) + b[:3, 3] * s)


def along_trajectories(a, b, query):
    times = np.array([1, 4], int)
    return torch.stack([sm.interpolate_trajectory(times, torch.stack(x[:2]), x[2]) for x in zip(a, b, query)])


def adjoint(T):
    R = T[:3, :3]
    return np.block([[R, hat(T[:3, 3]) @ R], [0 * R, R]])


def poses():
    add_call("compose", lambda a, b: full(a) @ full(b))
    add_call("compose-rotations", lambda a, b, c: a @ b @ c)
    add_call("invert_pose", invert)
    add_call("between", lambda a, b: invert(a) @ full(b))
    add_call("make_pose", pose)
    add_call("transform_points", moved, terms=moved)
    add_call("transform_vectors", lambda T, v: T[:3, :3] @ v)
    add_call("transform_homogeneous", lambda M, p: divided(M @ np.append(p, 1)))
    add_call("accumulate", lambda T: np.array(list(itertools.accumulate(map(full, T), np.dot))))
    add_call("adjoint", adjoint)
    add_call("pose_error", lambda a, b: length(b[:3, 3] - a[:3, 3]), 0, rigid=True)
    add_call("sim3_compose", lambda a, b: full(a) @ full(b))
    add_call("sim3_invert", lambda S: inverse(full(S)), rigid=True)
    add_call("sim3_transform", moved, terms=moved)

    a, b, s = precise.CASES["interpolate"][2:]
    add("interpolate-linear", sm.interpolate, linear_blend, a, b, s, rigid=True)
    reference = lambda a, b, query: linear_blend(a, b, (query - 1) / 3)  # noqa: E731
    add("interpolate_trajectory", along_trajectories, reference, a, b, 1 + 3 * s, rigid=True)
    reference = lambda point, s, motion: moved(precise.se3_exp(motion * s), point)  # noqa: E731
    ours, motion = functools.partial(sm.deskew, ref=0), precise.CASES["se3_exp"][2]
    add("deskew", ours, reference, makers.vec3, makers.uniform(0.9, 1.1), motion)


def hamilton(a, b):
    return np.append(b[:3] * a[3] + a[:3] * b[3] + hat(a[:3]) @ b[:3], a[3] * b[3] - a[:3] @ b[:3])


def euler_to_matrix(seq, angles):
    turns = [precise.so3_exp(exact(np.eye(3)["xyz".index(axis)]) * x) for axis, x in zip(seq.lower(), angles)]
    return np.linalg.multi_dot(turns if seq.isupper() else turns[::-1])


def rotations():
    def xyzw(f):
        return functools.partial(f, order="xyzw")

    q, w, T = (precise.CASES[name][2] for name in ("quat_to_matrix", "so3_exp", "se3_log"))
    add("quat_multiply", xyzw(sm.quat_multiply), hamilton, q, makers.quats)
    add("quat_conjugate", xyzw(sm.quat_conjugate), lambda q: q * [-1, -1, -1, 1], q)
    add("quat_rotate", xyzw(sm.quat_rotate), lambda q, v: precise.quat_to_matrix(q) @ v, q, makers.vec3)
    add("pose_from_quat", xyzw(sm.pose_from_quat), lambda t, q: pose(precise.quat_to_matrix(q), t), makers.vec3, q)
    reference = lambda T: precise.quaternion(precise.so3_log(T[:3, :3]))  # noqa: E731
    add("pose_to_quat", lambda T: xyzw(sm.pose_to_quat)(T)[1], reference, T, rigid=True)
    add_call("matrix_to_rot6d-rows", lambda R: R[:2].ravel())
    for seq in ("ZYX", "zxz"):
        ours = functools.partial(sm.euler_to_matrix, seq=seq)
        add(f"euler_to_matrix-{seq}", ours, functools.partial(euler_to_matrix, seq), w)


def se2_to_matrix(a):
    return np.array([[mp.cos(a[2]), -mp.sin(a[2]), a[0]], [mp.sin(a[2]), mp.cos(a[2]), a[1]], [0, 0, 1]])


def matrix_to_se2(m):
    return np.append(m[:2, 2], mp.atan2(m[1, 0] - m[0, 1], m[0, 0] + m[1, 1]))


def planar():
    add("wrap_angle", sm.wrap_angle, precise_wrap, np.concatenate([ANGLES, ANGLES - 7, 100 * ANGLES]))
    add_call("se2_compose", lambda a, b: matrix_to_se2(se2_to_matrix(a) @ se2_to_matrix(b)), terms=np.add)
    add_call("se2_between", lambda a, b: matrix_to_se2(inverse(se2_to_matrix(a)) @ se2_to_matrix(b)), terms=np.add)
    add_call("se2_invert", lambda a: matrix_to_se2(inverse(se2_to_matrix(a))))
    add_call("se2_transform", lambda a, p: se2_to_matrix(a)[:2] @ np.append(p, 1), terms=lambda a, p: a[:2] + p)
    add_call("se2_to_matrix", se2_to_matrix)
    add_call("matrix_to_se2", matrix_to_se2)
    add_call("se2_to_pose", lambda a: pose(precise.so3_exp(a * [0, 0, 1]), a * [1, 1, 0]))
    add_call("pose_to_se2", lambda T: np.append(T[:2, 3], mp.atan2(T[1, 0], T[0, 0])))


def intrinsics(K):
    return np.triu(K) * [[1], [1], [0]] + np.diag([0, 0, 1])


def unproject(pixel, depth, K, T):
    return moved(T, inverse(intrinsics(K)) @ np.append(pixel, 1) * depth)


def depth_to_points(depth, K, T):
    rays = inverse(intrinsics(K))
    return np.array([[moved(T, rays @ [u, v, 1] * z) for u, z in enumerate(row)] for v, row in enumerate(depth)])


def warped(depth, K, T, K_dst):
    seen = depth_to_points(depth, K, T) @ intrinsics(K_dst).T
    return seen[..., :2] / seen[..., 2:]


def decompose_projection(P):
    P = P * mp.sign(mp.det(as_matrix(P[:, :3])))
    K = as_array(mp.cholesky(as_matrix(symmetric(P[::-1, :3] @ P[::-1, :3].T))))[::-1, ::-1]
    return K / K[2, 2], full(inverse(K) @ P)


def cameras():
    ours = lambda p, K, T: sm.project(p, K, cam_from_world=T)  # noqa: E731
    reference = lambda p, K, T: divided(intrinsics(K) @ moved(T, p))  # noqa: E731
    add("project-pinhole", ours, reference, makers.ahead, makers.skewed_cameras, makers.small_poses)
    add_call("unproject", unproject)
    add_call("pixel_rays", lambda pixel, K: unit(unproject(pixel, 1, K, np.eye(4))), 0)
    add_call("depth_to_points", depth_to_points)
    add_call("reproject_depth", warped, 0)
    for k in range(2):
        add_call("decompose_projection", lambda P, k=k: decompose_projection(P)[k], k, bound=STABLE_BOUND)


def centred(points, weights):
    mean = weights @ points / weights.sum()
    return mean, points - mean


def covariance(points, weights):
    offsets = centred(points, weights)[1]
    return offsets.T * weights @ offsets / weights.sum()


def align_points(src, dst, weights, scale):
    (src_mean, src), (dst_mean, dst) = centred(src, weights), centred(dst, weights)
    moments = dst.T * weights @ src
    R = nearest_rotation(moments)
    R = R * ((R * moments).sum() / (weights @ src**2).sum() if scale else 1)
    return pose(R, dst_mean - R @ src_mean)


def triangulate(T, rays, weights):
    across = [(np.eye(3) - np.outer(d, d)) * w for d, w in zip((unit(x[:3, :3] @ r) for x, r in zip(T, rays)), weights)]
    return inverse(sum(across)) @ sum(m @ x[:3, 3] for m, x in zip(across, T))


def fits():
    def weighted(f, **options):
        return lambda *arrays: f(*arrays[:-1], weights=arrays[-1], **options)

    rng, stable = np.random.default_rng(0), functools.partial(add, bound=STABLE_BOUND)
    src, weights, T = normal(8, 3)(rng, COUNT), makers.uniform(0.5, 2, 8), makers.poses(rng, COUNT)
    dst = oracles.transform_points(T[:, None], src) + normal(8, 3, scale=0.1)(rng, COUNT)
    mean = lambda *x: weighted(sm.covariance)(*x)[0]  # noqa: E731
    add("covariance-mean", mean, lambda *x: centred(*x)[0], src, weights, terms=lambda *x: centred(*x)[0])
    add("covariance-matrix", lambda *x: weighted(sm.covariance)(*x)[1], covariance, src + 100, weights)
    for name, scale in (("rigid", False), ("scaled", True)):
        reference = functools.partial(align_points, scale=scale)
        stable(f"align_points-{name}", weighted(sm.align_points, scale=scale), reference, src, dst, weights)
    stable("fit_rotation", weighted(sm.fit_rotation), lambda a, b, w: nearest_rotation(b.T * w @ a), src, dst, weights)
    R = T[:, None, :3, :3] @ several(makers.mild_poses, 4)(rng, COUNT)[..., :3, :3]
    stable("mean_rotation", sm.mean_rotation, lambda R: nearest_rotation(R.sum(0)), R)
    views = several(makers.poses, 3)(rng, COUNT) * [1, 1, 1, 3]
    views[..., 3, 3] = 1
    rays = oracles.transform_points(np.linalg.inv(views), makers.near([1, 1, 1], 0.3)(rng, COUNT)[:, None])
    stable("triangulate", weighted(sm.triangulate), triangulate, views, rays + 0.01, makers.uniform(0.5, 2, 3))


def forward_kinematics(origins, axes, q):
    motions = [full(T) @ pose(precise.so3_exp(unit(axis) * x), [0, 0, 0]) for T, axis, x in zip(origins, axes, q)]
    return np.array(list(itertools.accumulate(motions, np.dot)))


def panda_links(q):
    return forward_kinematics(exact(peers.PANDA_ORIGINS), exact([[0, 0, 1]] * 7), q)


def panda_jacobian(q):
    links = panda_links(q)
    return np.array([np.append(hat(T[:3, 2]) @ (links[-1, :3, 3] - T[:3, 3]), T[:3, 2]) for T in links]).T


def robots():
    robot, q = sm.Robot.from_urdf(io.StringIO(peers.PANDA_URDF)), makers.uniform(-3, 3, 7)
    add_call("forward_kinematics", forward_kinematics)
    add("Robot.link_poses", lambda q: robot.link_poses(q)[:, 1:], panda_links, q)
    add("Robot.pose", lambda q: robot.pose(q, "link7"), lambda q: panda_links(q)[-1], q)
    add("Robot.jacobian", lambda q: robot.jacobian(q, "link7", frame="world_aligned"), panda_jacobian, q)


for topic in (products, factorisations, poses, rotations, planar, cameras, fits, robots):
    topic()


@pytest.mark.slow
@on("cpu")
@both_dtypes
@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(name, dtype, backend):
    case, options = CASES[name]
    assert_accurate(case, dtype, backend, **options)
