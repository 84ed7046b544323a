"""Small linear algebra against NumPy, and the first calls that take the longest to compile."""

import functools

import numpy as np

from call_table import makers

from .. import peers, warp_peers
from ._contest import DTYPES, Contest, Rival, arrays, warp

_FIRST_CALLS = {
    "svd's Jacobian": (30, "sm.jacobian(sm.svd, wrt='m')(np.ones((9, 3, 3)))"),
    "inv 16x16": (30, "sm.inv(np.ones((9, 16, 16)))"),
    "the gradient of inv 16x16": (
        30,
        "def f(m: sm.Shape(16, 16), g: sm.Shape(16, 16)) -> sm.Scalar: return (sm.inv(m) * g).sum()\n"
        "sm.jacobian(sm.fuse(f), wrt='m')(*np.ones((2, 9, 16, 16)))",
    ),
    "the largest fuse": (
        300,
        "def f(F: sm.Shape(21, 21), P: sm.Shape(21, 21)) -> sm.Shape(21, 21): return F @ P @ F.T\n"
        "sm.fuse(f)(*np.ones((2, 9, 21, 21)))",
    ),
}


def _definite(size):
    def make(rng, count):
        root = makers.normal(size, size)(rng, count)
        return root @ root.swapaxes(1, 2) + np.eye(size)

    return make


def _signed_like(ours, theirs):
    """Each vector's sign is arbitrary."""
    return tuple(map(np.copysign, theirs, ours))


def _system(size, count, dtype):
    square = makers.normal(size, size)
    names = arrays(count, dtype, m=_definite(size), a=square, b=square, v=makers.normal(size))
    return {**names, "column": names["v"][..., None], "signed_like": _signed_like}


def _decompositions():
    for dtype, eigh_goal, svd_goal in zip(DTYPES, (25, 10), (25, 12)):
        setup = functools.partial(_system, 3, 20_000, dtype)
        for name, call, goal in (("eigh", "eigh(m)", eigh_goal), ("svd", "svd(a)", svd_goal)):
            rival = Rival("NumPy", f"np.linalg.{call}", 1 / goal, as_ours=f"signed_like({call}, result)")
            # Warp's float32 factors can be too rough to compare. The same kernel is checked in float64.
            as_ours = f"rebuilt(result, {call})" if dtype == np.float64 else None
            rivals = [rival, warp(warp_peers.decomposition(name), as_ours)]
            yield Contest(f"{name} 3x3 {dtype.__name__}, 20,000", setup, call, rivals, 20_000)
    for name, count, goal, right in (("one solve 6x6", None, 10, "v"), ("solve 6x6, 20,000", 20_000, 20, "column")):
        rival = Rival("NumPy", f"np.linalg.solve(m, {right})", 1 / goal)
        yield Contest(name, functools.partial(_system, 6, count, float), "solve(m, v)", [rival], count or 1)


def _each_size():
    """The manual shows only the worst size of each."""
    calls = {
        "matmul(a, b)": "a @ b",
        "solve(m, v)": "np.linalg.solve(m, column)",
        "cholesky(m)": "np.linalg.cholesky(m)",
    }
    for ours, theirs in calls.items():
        for size in range(1, 17):
            what = f"{ours.partition('(')[0]} {size}x{size}"
            for name, count in ((f"one {what}", None), (f"{what}, 10,000", 10_000)):
                setup = functools.partial(_system, size, count, float)
                yield Contest(f"each size: {name}", setup, ours, [Rival("NumPy", theirs, 1)], count or 1)


def first_call(name):
    return f"import numpy as np, smallmat, smallmat as sm\n{_FIRST_CALLS[name][1]}"


def _first_calls():
    for name, (goal, _) in _FIRST_CALLS.items():
        rival = Rival("import numpy", "python('import numpy')", goal, as_ours=None)
        yield Contest(f"first call, {name}", peers.processes, f"python({first_call(name)!r}, warm=False)", [rival])


GROUPS = [_decompositions, _each_size, _first_calls]
