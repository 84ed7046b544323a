"""Small linear algebra against NumPy, and the first calls that take the longest to compile.

With `EVERY_SIZE=1`, the sizes above 16 are all raced, as those up to 16 always are.
"""

import functools
import os

import numpy as np
from scipy.linalg import lapack

from call_table import makers

from .. import warp_peers
from ._contest import DTYPES, Contest, Rival, arrays, new_process, warp

_SIZES = range(1, 33) if os.environ.get("EVERY_SIZE") else [*range(1, 17), 18, 24, 32]
# `einsum` is written out, where `@` would run as loops, so this comes near the limit on instructions.
LARGEST_FUSE = (
    "def f(F: sm.Shape(21, 21), P: sm.Shape(21, 21)) -> sm.Shape(21, 21):\n"
    "    return np.einsum('ij,jk,lk->il', F, P, F)\n"
    "sm.fuse(f)(*np.ones((2, 9, 21, 21)))"
)
_GRADIENT_OF_INV = (
    "def f(m: sm.Shape({0}, {0}), g: sm.Shape({0}, {0})) -> sm.Scalar: return (sm.inv(m) * g).sum()\n"
    "sm.jacobian(sm.fuse(f), wrt='m')(*np.ones((2, 9, {0}, {0})))"
)


def _definite(size):
    def make(rng, count):
        root = makers.normal(size, size)(rng, count)
        return root @ root.swapaxes(1, 2) + np.eye(size)

    return make


def _signed_like(ours, theirs):
    """The sign of each whole vector is arbitrary. That of a right singular vector follows the left one's."""
    if len(ours) == 2:
        return theirs[0], theirs[1] * np.sign((ours[1] * theirs[1]).sum(1))[:, None]
    signs = np.sign((ours[0] * theirs[0]).sum(1))
    return theirs[0] * signs[:, None], theirs[1], theirs[2] * signs[..., None]


@functools.lru_cache(maxsize=2)  # Contests in a row share their inputs.
def _system(size, count, dtype):
    square = makers.normal(size, size)
    names = arrays(count, dtype, m=_definite(size), a=square, b=square, v=makers.normal(size))
    return {**names, "column": names["v"][..., None], "signed_like": _signed_like, "lapack": lapack}


def _decompositions():
    for dtype, eigh_goal, svd_goal in zip(DTYPES, (25, 10), (25, 12)):
        setup = functools.partial(_system, 3, 20_000, dtype)
        for name, call, goal, theirs, ours in (
            ("eigh", "eigh(m)", eigh_goal, "result[1], *result", "ours[1], *ours"),
            ("svd", "svd(a)", svd_goal, "*result", "*ours[:2], ours[2].swapaxes(1, 2)"),
        ):
            rival = Rival("NumPy", f"np.linalg.{call}", 1 / goal, as_ours="signed_like(ours, result)")
            rough = warp(
                warp_peers.decomposition(name),
                as_ours=f"rebuilt({theirs})",
                our_part=f"rebuilt({ours})",
                tolerance=0.01 if dtype == np.float32 else None,  # Warp takes few sweeps in float32.
            )
            yield Contest(f"{name} 3x3 {dtype.__name__}, 20,000", setup, call, [rival, rough], 20_000)
    for name, count, goal, right in (("one solve 6x6", None, 10, "v"), ("solve 6x6, 20,000", 20_000, 20, "column")):
        rivals = [Rival("NumPy", f"np.linalg.solve(m, {right})", 1 / goal)]
        rivals += [] if count else [Rival("SciPy's LAPACK", "lapack.dgesv(m, v)[2]")]
        yield Contest(name, functools.partial(_system, 6, count, float), "solve(m, v)", rivals, count or 1)


def _each_size():
    """The manual shows only the worst size of each. For one record, `dot` and LAPACK's wrappers are the quickest."""
    for size in _SIZES:
        for ours, goal, many, one, direct in (
            ("matmul(a, b)", 1.1, "a @ b", "a.dot(b)", None),
            ("solve(m, v)", 0.5, "np.linalg.solve(m, column)", "np.linalg.solve(m, v)", "lapack.dgesv(m, v)[2]"),
            ("cholesky(m)", 0.5, "np.linalg.cholesky(m)", "np.linalg.cholesky(m)", "lapack.dpotrf(m, 1)[0]"),
        ):
            what = f"{ours.partition('(')[0]} {size}x{size}"
            singly = [Rival("NumPy", one, goal), *([Rival("SciPy's LAPACK", direct)] if direct else [])]
            for name, count, rivals in (
                (f"one {what}", None, singly),
                (f"{what}, 10,000", 10_000, [Rival("NumPy", many, goal)]),
            ):
                yield Contest(
                    f"each size: {name}", functools.partial(_system, size, count, float), ours, rivals, count or 1
                )


def _first_calls():
    yield new_process("first call, svd's Jacobian", "sm.jacobian(sm.svd, wrt='m')(np.ones((9, 3, 3)))")
    for size in (16, 32):
        yield new_process(f"first call, inv {size}x{size}", f"sm.inv(np.ones((9, {size}, {size})))")
        yield new_process(f"first call, the gradient of inv {size}x{size}", _GRADIENT_OF_INV.format(size))
    yield new_process("first call, the largest fuse", LARGEST_FUSE, 300)


GROUPS = [_decompositions, _each_size, _first_calls]
