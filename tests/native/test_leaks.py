"""No path keeps memory or references. `SMALLMAT_LEAK_CALLS` sets the number of calls on every path."""

import contextlib
import gc
import os
import sys
import tracemalloc

import numpy as np
import pytest
from helpers import run_python

import smallmat as sm
from smallmat.cpu import _pieces as pieces

torch = pytest.importorskip("torch")
# The interpreter's attribute cache holds up to 4,096 of the names that C code looks up.
forget_attribute_names = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache


def paths():
    """The objects to watch, and each path with the number of calls that takes about half a second."""
    a = np.eye(4, dtype=np.float32)  # np.zeros of NumPy 2.0 itself keeps a reference to float64
    out, frozen, K = a.copy(), np.broadcast_to(a, (4, 4)), np.eye(3)
    t, t_out, trained = torch.eye(4), torch.eye(4), torch.eye(4, requires_grad=True)
    zero, v, fill, cloud = torch._efficientzerotensor(4, 4), np.ones(3), 0.125, torch.ones(40, 3)
    many, vast = np.ones((2000, 6)), np.broadcast_to(np.ones(6), (2**39, 6))
    moved = sm.transform_points(trained, cloud)

    def failing(f, *args, **options):
        with contextlib.suppress(ValueError, MemoryError, IndexError):
            f(*args, **options)

    sm.set_num_threads(2)
    sm.warmup(calls=[(sm.det, [a], {})])
    pieces.THREADED_NANOSECONDS, pieces._PIECE_NANOSECONDS = 10_000, 5000  # so that threaded calls can be short
    rows, ragged, ids = many[:400, :3].tolist(), [*many[:400, :3].tolist(), [1.0]], np.array([0, 5, 2000])

    watched = a, out, frozen, K, t, t_out, trained, zero, v, fill, cloud, many, vast, rows, ids, a.dtype, False, None
    return watched, {
        "array": (lambda: sm.compose(a, a), 100_000),
        "out": (lambda: sm.compose(a, a, out=out), 100_000),
        "scalar result": (lambda: sm.det(a), 100_000),
        "several results": (lambda: sm.project(v, K, fill=fill, return_valid=True), 50_000),
        "threaded": (lambda: sm.se3_exp(many), 2000),
        "tensor": (lambda: sm.compose(t, t), 30_000),
        "tensor out": (lambda: sm.compose(t, t, out=t_out), 10_000),
        "list": (lambda: sm.dot(v, [1, 2, 3]), 10_000),
        "long list": (lambda: sm.dot(v, rows), 1000),
        "ragged list": (lambda: failing(sm.dot, v, ragged), 100),
        "packed results": (lambda: sm.jacobian(sm.dot, wrt=("a", "b"))(v, v), 10_000),
        "autograd": (lambda: torch.autograd.grad(sm.compose(trained, t), trained, t), 1000),
        "summed gradient": (lambda: torch.autograd.grad(moved, trained, cloud, retain_graph=True), 1000),
        "Python path": (lambda: sm.compose(zero, t), 1000),
        "bad shape": (lambda: failing(sm.compose, a, v), 1000),
        "bad out": (lambda: failing(sm.compose, a, a, out=frozen), 1000),
        "no memory": (lambda: failing(sm.se3_exp, vast), 1000),
    }


@pytest.mark.slow
def test_no_path_leaks_memory_or_references():
    # The counts are those of the whole process, so no other test's threads or garbage may be in it.
    run_python("import native.test_leaks as m; m.check()", timeout=None if "SMALLMAT_LEAK_CALLS" in os.environ else 300)


def check():
    watched, work_of = paths()
    for name, (work, count) in work_of.items():
        count, snapshots = int(os.environ.get("SMALLMAT_LEAK_CALLS", count)), []
        tracemalloc.start()
        for repeats in (1000, count):  # the first round fills the interpreter's free lists
            for _ in range(repeats):
                work()
            forget_attribute_names()
            gc.collect()
            snapshots.append([tracemalloc.get_traced_memory()[0], *map(sys.getrefcount, watched)])
        tracemalloc.stop()
        grown, *references = np.diff(snapshots, axis=0)[0]
        print(f"{name}: {count} calls, {grown} bytes, {max(map(abs, references))} references", flush=True)
        assert grown < 16_000 and max(map(abs, references)) < 500, name
