"""What a call on CUDA tensors costs the host, and what it asks of the device. These need no card."""

import functools
import importlib.util
import subprocess
import sys
from pathlib import Path

from ._contest import Contest, Rival

_CALLS = 1000
_COMPOSE = "compose(T, T)"
_ICP = "icp(T, points, take(cloud, point_ids), take(cloud, point_ids))"
_BUNDLE = "bundle(take(cameras, camera_ids), take(cloud, point_ids), K, dist, pixels)"
_SUMS = {
    "summed": "total(T, points, points, points)",
    "covariance": "covariance(points)",
    "align_points": "align_points(points, points)",
    "point-to-plane equations": _ICP,
    "bundle adjustment's blocks": _BUNDLE,
}


@functools.cache
def _stubbed():
    for name in ("torch", "triton"):
        if importlib.util.find_spec(name) is None:
            raise ImportError(name=name)
    command, pipe = [sys.executable, "-m", "asv_bench.stubbed_gpu"], subprocess.PIPE
    process = subprocess.Popen(command, cwd=Path(__file__).parents[3], stdin=pipe, stdout=pipe, text=True, bufsize=1)

    def ask(method, *args):
        print(f"stubbed.{method}(*{args})", file=process.stdin)
        return float(process.stdout.readline())

    return {method: functools.partial(ask, method) for method in ("repeat", "launches", "atomics")}


def _contest(name, ours, rival, theirs, goal, **options):
    rivals = [Rival(rival, theirs, goal, as_ours=None, is_slow=True)]
    return Contest(f"stubbed launch: {name}", _stubbed, ours, rivals, **options)


def _host_time():
    def timed(name, ours, rival, theirs, goal):
        ours, theirs = (f"repeat({call!r}, {_CALLS})" for call in (ours, theirs))
        return _contest(f"{name}, {_CALLS:,} calls", ours, rival, theirs, goal, items=_CALLS)

    for name, call in _SUMS.items():
        yield timed(name, call, "our compose", _COMPOSE, 12)
    shared, each = (f"grad(moved_by_{name}, trained_{name}, points, retain_graph=True)" for name in ("T", "each"))
    yield timed("a shared pose's backward", shared, "a pose for each point", each, 1.5)


def _counts():
    one = f"launches({_COMPOSE!r})"
    for name in ("point-to-plane equations", "bundle adjustment's blocks"):
        yield _contest(f"launches for {name}", f"launches({_SUMS[name]!r})", "our compose", one, 3, is_count=True)
    name, ours = "atomics for each observation, sorted by camera", f"atomics({_BUNDLE!r})"
    yield _contest(name, ours, "one for each element", "6 * 6 + 6 + 3 * 3 + 3", 12 / 54, is_count=True)


GROUPS = [_host_time, _counts]
