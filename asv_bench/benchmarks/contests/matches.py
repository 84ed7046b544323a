"""Poses from matches of which many are wrong, against PoseLib."""

import functools

import numpy as np

import smallmat as sm
from call_table.matches import FOCAL, scene

from ._contest import Contest, Rival, new_process

_SCENES = 16  # since both the work and the error in one scene are partly luck
_PIXELS = 2.0
_CAMERA = {"model": "SIMPLE_PINHOLE", "width": 640, "height": 480, "params": [FOCAL, 0, 0]}
# By default PoseLib draws three times the samples that its confidence needs, and at least 1,000. These make it quicker.
_OPTIONS = {"max_reproj_error": _PIXELS, "max_epipolar_error": _PIXELS, "min_iterations": 0, "dyn_num_trials_mult": 1.0}
_FIVE_PAIRS = "*np.ones((2, 40, 5, 3))"
_FIRST_CALLS = {
    "essential_5pt": f"sm.essential_5pt({_FIVE_PAIRS})",
    "the gradient of essential_5pt": (
        "def f(a: sm.Shape(5, 3), b: sm.Shape(5, 3), g: sm.Shape(10, 3, 3)) -> sm.Scalar:\n"
        "    return (sm.essential_5pt(a, b) * g).sum()\n"
        f"sm.jacobian(sm.fuse(f), wrt=('a', 'b'))({_FIVE_PAIRS}, np.ones((40, 10, 3, 3)))"
    ),
    "p3p's Jacobian": "sm.jacobian(sm.p3p, wrt='rays')(*np.ones((2, 40, 3, 3)))",
    "estimate_relative_pose": (
        "a = np.random.default_rng(0).random((200, 3)) + [0, 0, 2]\n"
        "sm.estimate_relative_pose(a, a + [1, 0, 0], max_angle=0.004)"
    ),
}


def _scenes(count, share):
    return {"scenes": [scene(seed, count, share) for seed in range(_SCENES)], "angle": _PIXELS / FOCAL}


def _poselib(names, is_relative):
    import poselib

    scenes = names["scenes"]
    pixels = [[np.ascontiguousarray(rays[:, :2] * FOCAL) for rays in (x.rays_a, x.rays_b)] for x in scenes]
    camera = poselib.Camera(_CAMERA["model"], _CAMERA["params"], _CAMERA["width"], _CAMERA["height"])

    def theirs():
        if is_relative:
            return [poselib.estimate_relative_pose(a, b, camera, camera, _OPTIONS) for a, b in pixels]
        return [poselib.estimate_absolute_pose(b, x.points, camera, _OPTIONS) for x, (_, b) in zip(scenes, pixels)]

    def share_alike(found, ours):
        """The share of matches that both judge alike. Poses differ by a part of the noise: ours must be as true."""
        poses = [sm.make_pose(x.R, sm.normalize(x.t) if is_relative else x.t) for x, _ in found]
        errors = [np.mean(abs(np.array(x) - [s.b_from_a for s in scenes])) for x in ([T for T, _ in ours], poses)]
        if not errors[0] < 1.15 * errors[1] < 0.01:
            raise AssertionError(f"our mean error is {errors[0]:.3g}, and PoseLib's is {errors[1]:.3g}")
        return np.mean([mask == info["inliers"] for (_, mask), (_, info) in zip(ours, found)])

    return {"theirs": theirs, "share_alike": share_alike}


def _estimators():
    for function, first, count, share, goal in (
        ("estimate_pose", "points", 200, 0.5, 0.35),
        ("estimate_pose", "points", 2000, 0.3, 0.4),
        ("estimate_relative_pose", "rays_a", 1000, 0.6, 0.5),
        ("estimate_relative_pose", "rays_a", 1000, 0.35, 0.5),
    ):
        ours = f"[{function}(x.{first}, x.rays_b, max_angle=angle) for x in scenes]"
        setup = functools.partial(_poselib, is_relative=first == "rays_a")
        rivals = [Rival("PoseLib", "theirs()", goal, setup, "share_alike(result, ours)", "1.0", tolerance=0.01)]
        name = f"{function}, {count:,} matches, {share:.0%} right"
        yield Contest(name, functools.partial(_scenes, count, share), ours, rivals, _SCENES)


def _first_calls():
    for name, code in _FIRST_CALLS.items():
        yield new_process(f"first call, {name}", code)


GROUPS = [_estimators, _first_calls]
