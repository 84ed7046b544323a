"""Every ordinary form of an argument gives the right value, and stays with the native entry."""

import array
import collections
import copy
import hashlib
import inspect
import itertools
import pickle
import pydoc
import random
import threading
import tracemalloc
import typing

import numpy as np
import pytest
from guarded import guarded_copy
from helpers import (
    assert_close,
    assert_same,
    both_dtypes,
    native_entry_only,
    native_torch,
    python_path_only,
    run_python,
)

import smallmat as sm
from call_table import makers
from smallmat._native import table

Point = collections.namedtuple("Point", "x y z")
T, POINTS = makers.poses(np.random.default_rng(0), 1)[0], np.arange(6.0).reshape(2, 3)
INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]


def moved(points):
    return np.asarray(points, float) @ T[:3, :3].T + T[:3, 3]


def on_both_paths(call):
    """Its result, which must be the same from the Python path and, the next time, from the native entry."""
    with python_path_only():
        expected = call()
    call()
    with native_entry_only():
        found = call()
    assert_same(*(x.detach().float().numpy() if hasattr(x, "detach") else x for x in (found, expected)))
    return found


@pytest.mark.parametrize(
    "points",
    [
        [1.0, 2.0, 3.0],
        (1, True, 2.5),
        Point(1, 2, 3),
        [Point(1, 2, 3), [4, 5, np.float64(6)]],
        POINTS.reshape(1, 2, 1, 3).tolist(),
        np.random.default_rng(0).random((3000, 3)).tolist(),
        POINTS.view(type("Subclass", (np.ndarray,), {})),
        np.ones((0, 3)),
        np.ones((5, 0, 3)),
        np.ones((2, 3, 4, 5, 6, 3))[::-1, :2, :3, :4],
        *(POINTS.astype(dtype) for dtype in ("i4", "u1", "?", "f2")),
    ],
    ids=lambda x: f"{type(x).__name__}{np.shape(x)}{getattr(x, 'dtype', '')}",
)
def test_ordinary_forms_stay_native(points):
    assert_close(on_both_paths(lambda: sm.transform_points(T, points)), moved(points))


def test_keywords_numbers_memory_maps_and_crops_stay_native(tmp_path):
    depth, K = np.memmap(tmp_path / "depth", np.uint16, "w+", shape=(40, 50)), [[500, 0, 320], [0, 500, 240], [0, 0, 1]]
    depth[:] = 7
    keywords = {"".join("fill"): np.float32(2), "depth": depth[3:36, 4:40]}  # a keyword that is not interned
    assert (on_both_paths(lambda: sm.depth_to_points(K=K, **keywords))[..., 2] == 7).all()
    with native_entry_only():
        assert sm.depth_to_points(depth[:39, 1:], K, fill=np.float32(0)).shape == (39, 49, 3)


@pytest.mark.parametrize("stored", [*INTEGERS, "f2"])
@both_dtypes
def test_every_dtype_is_read_as_numpy_casts_it_and_within_its_array(stored, dtype):
    rng, one = np.random.default_rng(0), np.ones((), dtype)

    @sm.fuse
    def scaled(v: sm.Vec3, factor: sm.Scalar) -> sm.Vec3:
        return v * factor

    for count, at_end in itertools.product([2, *range(32, 41)], (False, True)):
        bits = rng.integers(256, size=count * 3 * np.dtype(stored).itemsize, dtype=np.uint8)
        x = guarded_copy((bits % 2 if stored == "?" else bits).view(stored).reshape(count, 3), at_end)
        assert_same(on_both_paths(lambda x=x: scaled(x, one)), x.astype(dtype))


@pytest.mark.parametrize("features", [None, ""])
def test_half_types_are_rounded_once_and_to_even(features):
    pytest.importorskip("torch")
    """With the processor's own conversions, and without."""
    run_python(
        """
        import numpy as np, torch, smallmat as sm
        same = lambda x, **out: sm.where(True, x, x, **out)
        every = np.arange(2**16, dtype=np.uint16).view(np.float16)
        np.testing.assert_array_equal(same(every, out=np.empty(2**16, np.float32)), every)
        finite = np.sort(every[np.isfinite(every)].astype(float))
        ties = np.concatenate([(finite[1:] + finite[:-1]) / 2, [65520, -65520, 1e300, np.inf, np.nan]])
        for wide in (ties, ties * (1 + 1e-12), ties * (1 - 1e-12), ties[:7], ties.astype(np.float32)):
            np.testing.assert_array_equal(same(wide, out=np.empty(len(wide), np.float16)), wide.astype(np.float16))
        x = torch.randint(-(2**31), 2**31, (50_001,), dtype=torch.int32)
        x = torch.cat([x, x & -65536 | 32768]).view(torch.float32)
        found = same(x, out=torch.empty(len(x), dtype=torch.bfloat16))
        torch.testing.assert_close(same(found), x.bfloat16(), rtol=0, atol=0, equal_nan=True)
        """,
        **({} if features is None else {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "SMALLMAT_NATIVE": "0"}),
    )


@pytest.mark.parametrize("dtype", ["i2", "f2"])
def test_no_dtype_takes_a_temporary(dtype):
    points, pose = np.ones((10**6, 3), dtype), T.astype("f2")
    sm.transform_points(pose, points)
    tracemalloc.start()
    result, peak = sm.transform_points(pose, points), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + 2**16


def test_tensors_of_every_kind_and_size_stay_native_with_their_gradients():
    torch = native_torch()
    pose = torch.tensor(T, dtype=torch.float32, requires_grad=True)
    for dtype in (torch.bfloat16, torch.float16, torch.int32, torch.bool):
        points = torch.ones(40, 3, dtype=dtype)
        on_both_paths(lambda points=points: torch.autograd.grad(sm.transform_points(pose, points).sum(), pose)[0])

    def step(count):
        chain = sm.accumulate(pose.expand(count, 3, 4, 4))
        return torch.autograd.grad(sm.transform_points(chain[:, -1], torch.ones(count, count, 3)).square().sum(), pose)

    step(33)
    with native_entry_only():
        for count in (34, 47, 300):
            step(count)
        with torch.device("cpu"):
            step(35)


def test_time_stamps_keep_their_digits_in_every_form():
    @sm.fuse
    def late(point: sm.Vec3, s: sm.Scalar, ref: sm.Scalar) -> sm.Vec3:
        return sm.deskew(point, s, [1, 0, 0, 0, 0, 0], ref=ref)

    start, points = 1_700_000_000_000_000_000, np.zeros((40, 3), np.float32)
    for ref in (start, np.int64(start), float(start), np.array(start, np.uint64)):
        assert on_both_paths(lambda ref=ref: late(points, start + np.arange(40), ref))[:, 0].tolist() == list(range(40))
    assert late(points[:2], [start, start + 1], start)[:, 0].tolist() == [0, 1]


def test_ragged_and_changing_lists_are_errors_or_values_and_never_a_crash():
    rng, endless = random.Random(0), []
    endless.append(endless)
    oddities = [[], [1], [1, 2, 3, 4], 7, None, "1", [[1, 2, 3]], endless, (1, 2, 1j), [1, 2, 10**400], [1, 2, [3]]]
    for _ in range(300):
        rows = [[[1.0, 2, 3] for _ in range(rng.choice([2, 400]))] for _ in range(2)]
        rows[1] = rows[0].copy()
        assert_close(sm.transform_points(T, rows), moved(rows))
        rows[rng.randrange(2)][rng.choice([0, -1])] = rng.choice(oddities)
        with pytest.raises((ValueError, TypeError), match="transform_points: points"):
            sm.transform_points(T, rows)

    rows, done = [[1.0, 1.0, 1.0]] * 20_000, threading.Event()

    def change():
        while not done.is_set():
            rows[2:] = [[1.0] * 3] * rng.choice([1, 30_000])

    (thread := threading.Thread(target=change)).start()
    try:
        assert all((sm.dot(rows, [1, 2, 3]) == 6).all() for _ in range(200))
    finally:
        done.set()
        thread.join()


class Producer:
    """The least that DLPack asks for."""

    def __dlpack__(self, **options):
        return POINTS.__dlpack__(**options)

    def __dlpack_device__(self):
        return POINTS.__dlpack_device__()


@pytest.mark.parametrize(
    "make",
    [
        lambda: array.array("d", [1, 2, 3]),
        lambda: memoryview(POINTS),
        lambda: range(3),
        lambda: collections.deque(POINTS),
        lambda: list(POINTS.astype("f4")),
        lambda: pytest.importorskip("PIL.Image").fromarray(POINTS.astype(np.uint16)),
        lambda: pytest.importorskip("pandas").DataFrame(POINTS, columns=["x", "y", "unit"]),
        lambda: pytest.importorskip("xarray").DataArray(POINTS),
        lambda: pytest.importorskip("pyarrow").Tensor.from_numpy(POINTS),
        lambda: pytest.importorskip("pyarrow").array([1.0, 2, 3]),
        lambda: POINTS * pytest.importorskip("astropy.units").m,
        lambda: POINTS * pytest.importorskip("astropy.units").rad,
        Producer,
    ],
)
def test_whatever_numpy_reads_gives_numpy(make):
    for points in (make(), make()):
        result = sm.transform_points(T, points)
        assert type(result) is np.ndarray
        assert_close(result, moved(POINTS if isinstance(points, Producer) else points))


def test_units_that_would_be_lost_are_refused_even_after_radians():
    units, pint = pytest.importorskip("astropy.units"), pytest.importorskip("pint")
    sm.so3_exp([0, 0, 1] * units.rad), sm.so3_exp([0, 0, 1] * units.rad)
    for value in (
        [0, 0, 90] * units.deg,
        [0, 0, 90] * units.deg / units.s,
        pint.UnitRegistry().Quantity(np.ones(3), "degree"),
    ):
        with pytest.raises(TypeError, match=r"so3_exp: rotvec is .* magnitude"):
            sm.so3_exp(value)


def test_a_public_function_still_looks_like_a_function():
    f = sm.transform_points
    assert list(inspect.signature(f).parameters) == list(typing.get_type_hints(f))[:-1] == ["T", "points", "out"]
    assert "def transform_points(" in inspect.getsource(f) and f.__doc__[:30] in pydoc.render_doc(f)
    assert pickle.loads(pickle.dumps(f)) is copy.deepcopy(f) is f and inspect.isroutine(f)
    assert_same(T.view(type("Pose", (np.ndarray,), {"move": f})).move(POINTS), f.__call__(T, points=POINTS))
    for args, keywords in [((T,), {}), ((T, POINTS, None), {}), ((T, POINTS), {"T": T}), ((T, POINTS), {"into": None})]:
        with pytest.raises(TypeError, match=r"transform_points\(\)"):
            f(*args, **keywords)


def test_plans_are_evicted_one_at_a_time(monkeypatch):
    monkeypatch.setattr(table, "MOST_PLANS", 4)
    sm.normalize._plans.clear()
    for ndim in range(12):
        sm.normalize(np.ones(3)), sm.normalize(np.ones((1,) * ndim + (2, 3)))
        with native_entry_only():
            sm.normalize(np.ones(3))
    assert len(sm.normalize._plans) == 4


def test_warmed_calls_are_native_the_first_time_and_write_nothing():
    native_torch()
    run_python("""
        import numpy as np, torch, smallmat as sm
        from helpers import native_entry_only
        from smallmat.cpu import _machine as machine

        scan, T, ids = np.ones((100, 4)), torch.eye(4, requires_grad=True), torch.zeros(50, dtype=torch.int64)
        sm.warmup(sm.transform_points, sm.cross, dtypes=["float32", "float64"], backward=True)
        moved = sm.transform_points, [2 * np.eye(4), scan[:, :3]], {"out": scan[:, :3]}
        taken = sm.transform_points, [T, sm.take(torch.ones(9, 3), ids)], {}
        sm.warmup(calls=[moved, taken], backward=True)
        assert (scan == 1).all() and T.grad is None
        machine.compile_ir = None
        with native_entry_only():
            sm.cross(np.ones((5000, 3)), np.ones((5000, 3))), sm.cross(np.ones(3), np.ones(3))
            sm.transform_points(T, torch.ones(77, 3, requires_grad=True)).sum().backward()
            moved[0](*moved[1], **moved[2]), taken[0](*taken[1]).sum().backward()
    """)


def one_of_many_calls(seed):
    """The bits of a call and of its gradients, in a shape, layout, dtype and grad mode that the seed picks."""
    import torch

    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    clouds, size = rng.choice([1, 2, 5, 9, 33]), rng.choice([1, 3, 8, 31, 32, 70])
    dtype = rng.choice([torch.float32] * 5 + [torch.float64])
    points = torch.randn(clouds, size + 2, 3, generator=generator, dtype=dtype)
    points = rng.choice(
        [lambda x: x, lambda x: x[:, 2:], lambda x: x[:, 2:].contiguous(), lambda x: x[:1].expand_as(x)]
    )(points)
    poses = torch.randn(*rng.choice([(), (clouds,)]), 3, 4, generator=generator, dtype=dtype)
    trained = [x.requires_grad_() for x in rng.choice([[], [poses], [poses, points]])]
    with torch.set_grad_enabled(rng.random() < 0.8):
        result = (
            sm.transform_points(poses, points) if rng.random() < 0.8 else sm.summed(sm.transform_points)(poses, points)
        )
    gradients = torch.autograd.grad(result, trained, result.detach()) if result.requires_grad else ()
    return hashlib.sha256(b"".join(x.detach().numpy().tobytes() for x in (result, *gradients))).hexdigest()


@pytest.mark.slow
def test_no_sequence_of_calls_changes_the_bits_of_one():
    pytest.importorskip("torch")
    code = "import native.test_forms_of_arguments as m; print(*map(m.one_of_many_calls, reversed(range(150))))"
    expected = run_python(code, SMALLMAT_NATIVE="0").split()[::-1]
    for seed in random.Random(0).choices(range(150), k=900):
        assert one_of_many_calls(seed) == expected[seed], seed


def test_the_source_of_a_kernel():
    from call_table.fused import residual

    assert "x double>" in sm.cpu.source(residual, np.ones((99, 4, 4)), T, b=T)
    assert "x float>" not in sm.cpu.source(sm.cross, np.ones(3, "f4"), [1, 2, 3])
    grouped = sm.summed(sm.norm, groups=[0, 1], num_groups=2)
    assert "tl.atomic_add" in sm.cuda.source(grouped, POINTS) and "define" in sm.cpu.source(grouped, POINTS)
    assert sm.cpu.__all__ == sm.cuda.__all__ == ["source"]
    with pytest.raises(TypeError, match="source: f is"):
        sm.cpu.source(np.dot, POINTS, POINTS)


def test_options_that_are_equal_but_of_other_types_each_get_a_plan():
    joints = np.tile(np.eye(4), (2, 1, 1)), np.eye(3)[:2], np.ones(2)
    wanted = [sm.forward_kinematics(*joints, prismatic=flags) for flags in ([True, False], [1, 0])]
    with native_entry_only():
        found = [sm.forward_kinematics(*joints, prismatic=flags) for flags in ([True, False], [1, 0])]
    np.testing.assert_array_equal(found, wanted[::-1])


def test_inspect_sees_the_arguments():
    assert inspect.getfullargspec(sm.matrix_to_quat).kwonlyargs == ["order", "out"]
