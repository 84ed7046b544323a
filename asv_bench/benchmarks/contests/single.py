"""One record at a time, and starting up."""

import functools
import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import smallmat as sm
from call_table import makers

from .. import peers
from ._contest import (
    MATRICES,
    PROJECT,
    Contest,
    Rival,
    arrays,
    as_tensors,
    camera_scene,
    new_process,
    own,
    pair_of,
    panda,
)

FIRST_CALL = "sm.compose(np.eye(4), np.eye(4))"


def _chain(f, a, b):
    for _ in range(20):
        a = f(a, b)
    return a


def _after_dynamo(setup):
    """As in a program that has called torch.compile."""
    import torch

    torch.compile(sm.compose, backend="eager")(torch.eye(4), torch.eye(4))
    return setup()


def _one_call():
    for function, size, make in (("compose", 4, makers.poses), ("matmul", 3, MATRICES[3])):
        plain = Rival("a.dot(b)", "a.dot(b)", 0.3)
        glm = Rival("PyGLM, on its own types", "glm_a * glm_b", None, peers.pyglm, "np.array(result)")
        yield Contest(
            f"one {function} {size}x{size}",
            pair_of(make),
            f"{function}(a, b)",
            [plain, glm],
            is_alone=True,
        )
        setup = functools.partial(_after_dynamo, pair_of(make))
        yield Contest(f"one {function} {size}x{size}, Dynamo loaded", setup, f"{function}(a, b)", [plain])
        rival = Rival("a.dot(b, out)", "a.dot(b, out)", 0.25)
        yield Contest(f"one {function} {size}x{size}, out=", pair_of(make), f"{function}(a, b, out=out)", [rival])
    pair = pair_of(makers.poses)
    yield Contest("one compose, torch", as_tensors(pair), "compose(a, b)", [Rival("torch.mm", "torch.mm(a, b)", 0.45)])
    rival = Rival("torch.mm", "grad(torch.mm(a, b), (a, b), g)", 0.95, None, "peers.without_last_rows(result)")
    with_g = as_tensors(lambda: {**pair(), "g": np.diag([1.0, 1, 1, 0])}, "a", "b")
    yield Contest("one compose and backward", with_g, "grad(compose(a, b), (a, b), g)", [rival])
    rival = rival._replace(expression="grad(chain(torch.mm, a, b), (a, b), g)", goal=1.2)
    yield Contest(
        "20 composes and backward",
        lambda: {**with_g(), "chain": _chain},
        "grad(chain(compose, a, b), (a, b), g)",
        [rival],
    )
    rival = Rival("Pinocchio", "pin.exp6(x).homogeneous", 0.38, peers.pinocchio)
    yield Contest("one se3_exp", lambda: arrays(None, float, x=makers.twists), "se3_exp(x)", [rival])
    rival = Rival("OpenCV", "cv2.projectPoints(points, rvec, tvec, K, dist)", 0.06, peers.opencv, "result[0].ravel()")
    yield Contest("one project, distorted", lambda: camera_scene(None, float), PROJECT, [rival])
    expression = "pin.forwardKinematics(model, data, q) or data.oMi[7].homogeneous"
    rival = Rival("Pinocchio", expression, 0.4, peers.pinocchio_panda, "[x.homogeneous for x in data.oMi][1:]")
    yield Contest("one forward_kinematics", lambda: panda(None, float), "forward_kinematics(origins, axes, q)", [rival])
    lists = Rival("NumPy", "T[:3, :3] @ [1.0, 2.0, 3.0] + T[:3, 3]")
    yield Contest(
        "one transform_points, list", lambda: camera_scene(None, float), "transform_points(T, [1.0, 2.0, 3.0])", [lists]
    )


def _callback(base, t1, q1, t2, q2, point):
    first = sm.pose_from_quat(t1, q1, order="xyzw")
    T = sm.compose(base, first, sm.pose_from_quat(t2, q2, order="xyzw"))
    t, q = sm.pose_to_quat(T, order="xyzw")
    return t.tolist(), q.tolist(), sm.matrix_to_rpy(T).item(2), sm.transform_points(T, point).tolist()


def _rotated(q, v):
    x, y, z, w = q
    a, b, c = v
    u, s, t = 2 * (y * c - z * b), 2 * (z * a - x * c), 2 * (x * b - y * a)
    return a + w * u + y * t - z * s, b + w * s + z * u - x * t, c + w * t + x * s - y * u


def _joined(t1, q1, t2, q2):
    (x, y, z, w), (a, b, c, d), moved = q1, q2, _rotated(q1, t2)
    q = (
        w * a + x * d + y * c - z * b,
        w * b - x * c + y * d + z * a,
        w * c + x * b - y * a + z * d,
        w * d - x * a - y * b - z * c,
    )
    return (t1[0] + moved[0], t1[1] + moved[1], t1[2] + moved[2]), q


def _unit(q):
    x, y, z, w = q
    scale = 1 / math.sqrt(x * x + y * y + z * z + w * w)
    return x * scale, y * scale, z * scale, w * scale


def _plain_callback(base, t1, q1, t2, q2, point):
    t, q = _joined(*_joined(*base, t1, _unit(q1)), t2, _unit(q2))
    x, y, z, w = q = q if q[3] >= 0 else (-q[0], -q[1], -q[2], -q[3])
    moved, yaw = _rotated(q, point), math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    return t, q, yaw, (t[0] + moved[0], t[1] + moved[1], t[2] + moved[2])


def _ros_callback():
    def setup():
        T = makers.poses(np.random.default_rng(0), 3)
        base, first, second = (tuple(tuple(x.tolist()) for x in sm.pose_to_quat(pose, order="xyzw")) for pose in T)
        return {
            "T": T[0],
            "base": base,
            "message": (*first, *second, (1.0, 2.0, 3.0)),
            "ours": _callback,
            "plain": _plain_callback,
        }

    yield Contest(
        "a callback on tuples", setup, "ours(T, *message)", [Rival("plain Python", "plain(base, *message)", 0.8)]
    )


def _trajectory_query():
    def setup():
        rng = np.random.default_rng(0)
        times, T = 1.7e9 + np.cumsum(rng.uniform(0.005, 0.015, 1000)), makers.poses(rng, 1000)
        query = float(times[617] + 0.002)
        fraction = float((query - times[617]) / (times[618] - times[617]))
        return {"times": times, "T": T, "query": query, "a": T[617], "b": T[618], "fraction": fraction}

    rival = own("interpolate, given the two poses", "interpolate(a, b, fraction)", 10)
    yield Contest("one query among 1,000 poses", setup, "interpolate_trajectory(times, T, query)", [rival])


def _composing_on(threads, a, b):
    def work(_):
        own_a, own_b, compose = a.copy(), b.copy(), sm.compose
        for _ in range(200_000 // threads):
            product = compose(own_a, own_b)
        return product

    with ThreadPoolExecutor(threads) as executor:
        return list(executor.map(work, range(threads)))[-1]


def _free_threaded():
    def setup():
        if getattr(sys, "_is_gil_enabled", lambda: True)():
            raise ImportError("threads take turns here", name="a free-threaded Python")
        return {**pair_of(makers.poses)(), "on": _composing_on}

    yield Contest("one compose, free-threaded", setup, "compose(a, b)", [Rival("a.dot(b)", "a.dot(b)", 0.7)])
    yield Contest("single composes on two threads", setup, "on(2, a, b)", [own("one thread", "on(1, a, b)", 1 / 1.6)])


def _start_up():
    for state, goal in (("warm", 1.6), ("empty", 3)):
        yield new_process(f"start-up, {state} cache", FIRST_CALL, goal, warm=state == "warm")


GROUPS = [_one_call, _ros_callback, _trajectory_query, _free_threaded, _start_up]
