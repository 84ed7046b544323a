"""The megabytes that a call takes beyond its results. tracemalloc sees NumPy's allocator, which makes large arrays."""

import functools
import tracemalloc

import numpy as np

import smallmat as sm

from . import _contest, solvers
from ._contest import Contest, Rival

COUNTS, GROWTH = (10**6, 10**7), "memory: bundle adjustment of 600,000 observations"


def _excess(work):
    work()
    tracemalloc.start()
    try:
        results = work()
        return (tracemalloc.get_traced_memory()[1] - sum(x.nbytes for x in results)) / 1e6
    finally:
        tracemalloc.stop()


@sm.fuse
def _offset(T: sm.Pose, point: sm.Vec3) -> sm.Vec3:
    return sm.transform_points(T, point) - point


@sm.fuse
def _apart(a: sm.Vec3, b: sm.Vec3) -> sm.Scalar:
    return (a - b) @ (a - b)


@sm.fuse
def _smoothed(mean: sm.Vec3, T: sm.Pose, point: sm.Vec3) -> sm.Vec3:
    return 0.9 * mean + 0.1 * sm.transform_points(T, point)


_nearest = sm.reduced(_apart, "min", batch_axis=-1, return_index=True)
_soft = sm.reduced(_apart, "logsumexp", batch_axis=-1)
# These could be tempted to make a copy for each record. The pose is float64 and the points are float32.
_TEMPTING = {
    "scan to the last step": lambda T, points, ids: [sm.scan(_smoothed, state="mean", last=True)(T[0, :3], T, points)],
    "reduced among many points": lambda T, points, ids: _nearest(points[:64, None], points[None]),
    "reduced for many points": lambda T, points, ids: _nearest(points[:, None], points[None, :32]),
    "logsumexp among many points": lambda T, points, ids: [_soft(points[:64, None], points[None])],
    "logsumexp for many points": lambda T, points, ids: [_soft(points[:, None], points[None, :32])],
    "mixed dtypes": lambda T, points, ids: [sm.transform_points(T, points)],
    "take": lambda T, points, ids: [sm.transform_points(T, sm.take(points, ids))],
    "summed": lambda T, points, ids: [sm.summed(_offset)(T, points)],
    "normal_equations": lambda T, points, ids: sm.normal_equations(_offset, wrt="T")(T, sm.take(points, ids))[:2],
}


def _tempting(name, count):
    return functools.partial(_TEMPTING[name], np.eye(4), np.ones((count, 3), np.float32), np.arange(count))


def _on_tensors(is_backward, count):
    import torch

    inputs = torch.eye(4, requires_grad=True), torch.ones(count, 3, requires_grad=True)
    if not is_backward:
        return lambda: [sm.transform_points(*inputs)]
    return functools.partial(torch.autograd.grad, sm.transform_points(*inputs), inputs, inputs[1], retain_graph=True)


CALLS = {
    "transform_points on tensors": functools.partial(_on_tensors, False),
    "its backward pass": functools.partial(_on_tensors, True),
    **{name: functools.partial(_tempting, name) for name in _TEMPTING},
}


def title(name, count):
    return f"memory: {name}, {count:,}"


def _calls():
    def setup(make, count):
        return {"excess": _excess, "work": make(min(count, _contest.MOST_RECORDS))}

    for name, make in CALLS.items():
        for count in COUNTS:
            limit = Rival("a megabyte", "1", 1, as_ours=None, is_slow=count > COUNTS[0])
            yield Contest(
                title(name, count),
                functools.partial(setup, make, count),
                "excess(work)",
                [limit],
                count,
                threads=None,
                is_count=True,
            )


def _least_squares():
    ours, theirs = (f"excess(lambda: [np.array(five_steps(**{model}))])" for model in ("large", "small"))
    rival = Rival("a tenth of the points", theirs, 12, as_ours=None, is_slow=True)
    yield Contest(GROWTH, lambda: {**solvers.growth(), "excess": _excess}, ours, [rival], is_count=True)


GROUPS = [_calls, _least_squares]
