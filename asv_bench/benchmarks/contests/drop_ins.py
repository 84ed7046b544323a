"""The drop-in modules against the libraries that they replace.

A sample runs by default. `EVERY_DROP_IN=1 python -m asv_bench.compare drop-in --seconds 0.2` races every function.
"""

import functools
import os
import re

from .. import drop_ins, peers
from . import _contest
from ._contest import Contest, Rival

_SAMPLE = {
    "rotmat_to_rotvec", "quat_product", "special_procrustes", "unitquat_slerp", "rigid_points_registration",
    "quaternion_to_rotation_matrix", "rotation_matrix_to_quaternion", "transform_points", "project_points",
    "depth_to_3d",
}  # fmt: skip
_NO_GRADIENT = ("identity_", "is_", "random_", "normal_transform_")


def _setup(peer, count, requires_grad):
    names = drop_ins.inputs(min(count, _contest.MOST_RECORDS), "float32", requires_grad)
    torch = names["torch"]
    ones = functools.cache(torch.ones)

    def backward(result, *sources):
        results = drop_ins.parts(result)
        cotangents = [ones(x.shape) for x in results]
        return results, torch.autograd.grad(results, sources, cotangents, materialize_grads=True)

    def along_the_sphere(result, gradients):
        return result, [g - u * (g * u).sum(-1, True) for g, u in zip(gradients, (names["u"], names["u2"]))]

    modules = dict(zip(("ours", "theirs"), drop_ins.modules(peer)))
    return {**names, **modules, "backward": backward, "along_the_sphere": along_the_sphere}


def _race(peer, call, count, backward, goal):
    name, _, arguments = call.partition("(")
    sources = ", ".join(dict.fromkeys(re.findall(r'(?<!")\b(?!None|True)[A-Za-z]\w*\b(?!\()', arguments)))
    ours, theirs = (f"backward({x}.{call}, {sources})" if backward else f"{x}.{call}" for x in ("ours", "theirs"))
    rival = Rival(peer, theirs, goal, is_slow=True, **(peers.roma_comparison(name) if backward else {}))
    if name.startswith("random_"):
        rival = rival._replace(as_ours="result.shape", our_part="ours.shape")
    elif backward and name.startswith("unitquat_slerp"):  # Ours normalises its ends, and theirs does not.
        rival = rival._replace(as_ours="along_the_sphere(*result)", our_part="along_the_sphere(*ours)")
    title = f"drop-in {name}{' and backward' * backward}, {count:,}"
    return Contest(title, functools.partial(_setup, peer, count, backward), ours, [rival], count)


def _drop_ins():
    every = "EVERY_DROP_IN" in os.environ
    for peer, calls in drop_ins.CALLS.items():
        for call in calls:
            is_sampled, has_gradient = call.partition("(")[0] in _SAMPLE, not call.startswith(_NO_GRADIENT)
            if every:
                yield _race(peer, call, 1, False, 1)
            if is_sampled or (every and has_gradient):
                yield _race(peer, call, 1, True, 1)
                yield _race(peer, call, 10_000, True, 1 / 5 if is_sampled else None)


GROUPS = [_drop_ins]
