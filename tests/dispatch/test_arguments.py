"""The rules on kinds, dtypes, layouts, broadcasting, `out=` and errors."""

import pickle
import tracemalloc

import numpy as np
import oracles
import pytest
from backends import on
from helpers import assert_close, assert_same, native_entry_only, run_python, some_calls

import smallmat as sm
from call_table import CALLS, makers

EYE, K = np.eye(4), np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]])


def poses(*batch):
    return makers.poses(np.random.default_rng(0), int(np.prod(batch))).reshape(*batch, 4, 4)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("f4", "f4", "f4"),
        ("f4", "f8", "f8"),
        ("f2", "f2", "f2"),
        ("f2", "f4", "f4"),
        ("f2", "f8", "f8"),
        ("i8", "f4", "f4"),
        ("u1", "f2", "f2"),
        ("i4", "?", "f8"),
        (">f8", ">f4", "f8"),
        (">f4", ">i4", "f4"),
        (list, "f4", "f4"),
        (tuple, list, "f8"),
    ],
)
def test_dtypes_promote_and_never_narrow(a, b, expected):
    x, y = (kind([1, 0, 1]) if isinstance(kind, type) else np.array([1, 0, 1], kind) for kind in (a, b))
    for _ in range(2):
        assert_same(sm.dot(x, y), np.dtype(expected).type(2))


@pytest.mark.parametrize("s", [1, 1.0, np.float64(1), np.float16(1), np.int8(1), True])
def test_scalars_take_the_dtype_of_the_arrays(s):
    a, b = poses(2).astype(np.float32)
    for _ in range(2):
        result = sm.interpolate(a, b, s)
        assert result.dtype == np.float32
        assert_close(result, b, np.float32)


def layouts_of(points):
    packed = np.zeros(len(points), [("xyz", points.dtype, 3), ("ring", "u2")])
    packed["xyz"] = points
    yield "field of a packed record", packed["xyz"]
    yield "unaligned and read-only", np.frombuffer(b"x" + points.tobytes(), points.dtype, offset=1).reshape(-1, 3)
    yield "reversed", points[::-1, ::-1].copy()[::-1, ::-1]
    yield "transposed", points.T.copy().T
    yield "sliced", np.hstack([points, points])[:, :3]
    yield "unpickled", pickle.loads(pickle.dumps(points))


@pytest.mark.parametrize("count", [3, 100])
def test_any_layout_gives_the_same_bits_from_the_native_entry(count):
    T, points = CALLS["transform_points"].arguments(count)
    expected = sm.transform_points(T[0], points)
    for name, view in layouts_of(points):
        assert_same(sm.transform_points(T[0], view), expected)
        with native_entry_only():
            assert np.array_equal(sm.transform_points(T[0], view), expected), name
    assert_same(sm.transform_points(T[0], points.astype(">f8")), expected)


def test_a_plan_serves_every_batch_size_and_only_the_shapes_it_should():
    sm.transform_points(poses(5), np.ones((5, 40, 3)))
    for clouds, size in ((2, 32), (7, 1000), (3, 77)):
        T, points = poses(clouds), np.random.default_rng(1).random((clouds, size, 3))
        with native_entry_only():
            assert_close(sm.transform_points(T, points), oracles.transform_points(T[:, None], points))
    with pytest.raises(ValueError, match="leading axes"):
        sm.transform_points(poses(5), np.ones((6, 40, 3)))


def test_a_single_record_is_not_mistaken_for_one_that_came_before():
    a, b = CALLS["matmul-4x4"].arguments(1)
    a, b, out = a[0], b[0], np.zeros((4, 4))
    for options in ({}, {"out": out}):
        sm.matmul(a, b, **options)
        with native_entry_only():
            assert_close(sm.matmul(b, a, **options), b @ a)
        for other in (a.T, a[::-1], a.astype("f4"), a.astype(">f8"), a.view(np.int64) % 7):
            assert_close(sm.matmul(other, b, **options), other @ b)
    assert_close(sm.matmul(a, b, out=out.T), a @ b)
    for shift in range(-17, 18):
        memory = np.arange(60.0)
        first, out = (memory[start : start + 16].reshape(4, 4) for start in (20, 20 + shift))
        expected = first @ b
        assert_close(sm.matmul(first, b, out=out), expected)
    with pytest.raises(ValueError, match="out is read-only"):
        sm.matmul(a, b, out=np.frombuffer(bytes(128)).reshape(4, 4))
    with pytest.raises(ValueError, match="k = 8"):
        sm.matmul(a.reshape(2, 8), b)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_subclasses_come_back_plain():
    assert type(sm.compose(np.matrix(EYE), poses(2))) is np.ndarray


@some_calls
def test_the_last_row_of_a_pose_is_never_read(call):
    records = {p.name: p.record for p in call.function._dispatcher.parameters}
    arrays = call.arguments(33)
    is_pose = [records[name].rigid and x.shape[-2:] == (4, 4) for name, x in zip(call.makers, arrays)]
    spoiled = [x * [[1], [1], [1], [np.nan]] if pose else x for x, pose in zip(arrays, is_pose)]
    assert_same(call(*spoiled), call(*arrays))
    assert_same(call(*(x[..., :3, :] if pose else x for x, pose in zip(arrays, is_pose))), call(*arrays))


@pytest.mark.parametrize("count", [3, 4, 5, 6, 8])
def test_compose_takes_any_number_of_factors(count):
    factors, out = poses(count), np.empty((4, 4))
    assert sm.compose(*factors, out=out) is out
    assert_close(out, np.linalg.multi_dot(list(factors)))


@on("numpy", "cpu", "cuda")
@pytest.mark.parametrize(
    ("pose_batch", "point_batch", "aligned"),
    [
        ((), (5, 2), ()),
        ((5,), (5,), (5,)),
        ((5,), (5, 5), (5, 1)),
        ((2,), (2, 3, 40), (2, 1, 1)),
        ((2, 1), (40,), (2, 1)),
        ((2, 1), (1, 40), (2, 1)),
        ((2, 3), (), (2, 3)),
        ((1,), (2, 3), (1, 1)),
        ((2, 1, 3, 1, 2), (1, 4, 1, 9, 1), (2, 1, 3, 1, 2)),
    ],
)
def test_poses_line_up_with_the_leading_axes(pose_batch, point_batch, aligned, backend):
    T, points = poses(*pose_batch), np.random.default_rng(1).random((*point_batch, 3))
    for _ in range(2):
        assert_close(
            backend.call(sm.transform_points, T, points), oracles.transform_points(T.reshape(*aligned, 4, 4), points)
        )


@pytest.mark.parametrize("shape", [(1, 5), (5, 1)])
def test_opencv_rows_and_columns_of_coefficients(shape):
    points, dist = np.array([[0.3, -0.2, 1]] * 5), np.array(makers.RADTAN[:5])
    for _ in range(2):
        assert_same(sm.project(points[0], K, dist=dist.reshape(shape)), sm.project(points[0], K, dist=dist))
        assert_same(sm.project(points, K, dist=dist.reshape(shape)), sm.project(points, K, dist=dist))


ROBOT = np.tile(EYE, (2, 1, 1)), np.ones((2, 3)), np.zeros(2)


@pytest.mark.parametrize(
    ("error", "message", "f", "args", "options"),
    [
        (ValueError, r"compose: b has shape \(4,\), but it takes \(\.\.\., 4, 4\)", sm.compose, (EYE, EYE[0]), {}),
        (ValueError, r"compose: b has records of shape \(3, 3\).*make_pose", sm.compose, (EYE, np.eye(3)), {}),
        (ValueError, r"compose: more\[0\] has records", sm.compose, (EYE, EYE, np.eye(3)), {}),
        (
            ValueError,
            r"compose: a has shape \(2, 4, 4\).*b has shape \(3, 4, 4\)",
            sm.compose,
            (poses(2), poses(3)),
            {},
        ),
        (ValueError, r"matmul: b has records of shape \(3, 3\)", sm.matmul, (EYE, np.eye(3)), {}),
        (ValueError, r"matmul: a has shape \(33, 33\)", sm.matmul, (np.eye(33), np.eye(33)), {}),
        (ValueError, r"T\[:, None\]", sm.transform_points, (poses(2), np.ones((5, 3))), {}),
        (ValueError, r"T\[:, None\]", sm.transform_points, (poses(2), np.ones((1, 5, 3))), {}),
        (ValueError, r"depth has shape \(3,\).*H, W", sm.depth_to_points, (np.ones(3), K), {}),
        (ValueError, "project: dist has 4 coefficients", sm.project, (EYE[0, :3], K), {"dist": np.zeros(4)}),
        (ValueError, "'fisheye' takes 4", sm.project, (EYE[0, :3], K), {"dist": np.zeros(8), "model": "fisheye"}),
        (ValueError, "project: model is 'kb4'", sm.project, (EYE[0, :3], K), {"model": "kb4"}),
        (ValueError, "order is 'XYZW', but it takes 'xyzw' or 'wxyz'", sm.quat_to_matrix, (EYE[0],), {"order": "XYZW"}),
        (ValueError, "accumulate: axis is -1", sm.accumulate, (poses(2),), {"axis": -1}),
        (ValueError, "accumulate: axis is -3", sm.accumulate, (EYE,), {}),
        (ValueError, r"parents\[1\] is 1", sm.forward_kinematics, ROBOT, {"parents": [-1, 1]}),
        (ValueError, r"parents\[0\] is -1.0", sm.forward_kinematics, ROBOT, {"parents": [-1.0, 0.5]}),
        (ValueError, "prismatic is .* 2 joints", sm.forward_kinematics, ROBOT, {"prismatic": [True]}),
        (
            ValueError,
            r"q has shape \(1,\), but it takes 2 joints",
            sm.forward_kinematics,
            (*ROBOT[:2], np.zeros(1)),
            {},
        ),
        (ValueError, "ragged", sm.compose, (EYE, [[1, 2], [3]]), {}),
        (ValueError, "too large", sm.interpolate, (EYE, EYE, 10**400), {}),
        (TypeError, "compose: a has dtype complex128", sm.compose, (EYE + 0j, EYE), {}),
        (TypeError, "compose: b has dtype object", sm.compose, (EYE, EYE.astype(object)), {}),
        (TypeError, "compose: b is a masked array", sm.compose, (EYE, np.ma.array(EYE)), {}),
        (TypeError, "compose: a factor is None", sm.compose, (EYE, None), {}),
        (TypeError, "compose: a factor is None", sm.compose, (EYE, EYE, EYE, None, EYE), {}),
        (TypeError, "compose: b is a str", sm.compose, (EYE, "eye"), {}),
        (TypeError, "more than real numbers", sm.compose, (EYE, [["1"] * 4] * 4), {}),
        (TypeError, "more than real numbers", sm.compose, (EYE, [np.ma.array(EYE)]), {}),
        (TypeError, "several arrays", sm.project, (EYE[0, :3], K), {"return_valid": True}),
    ],
)
def test_errors_say_what_is_wrong_and_leave_out_alone(error, message, f, args, options):
    out = np.full((4, 4), 7.0)
    with pytest.raises(error, match=message):
        f(*args, **options, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("error", "message", "out"),
    [
        (ValueError, r"out has shape \(4, 4\)", np.zeros((4, 4))),
        (ValueError, r"out has shape \(1, 40, 4, 4\)", np.zeros((1, 40, 4, 4))),
        (ValueError, "out is read-only", np.frombuffer(bytes(5120)).reshape(40, 4, 4)),
        (ValueError, "overlaps itself", np.broadcast_arrays(np.zeros((4, 4)), poses(40))[0]),
        (ValueError, "overlaps itself", np.lib.stride_tricks.as_strided(np.zeros(999), (40, 4, 4), (64, 32, 8))),
        (TypeError, "out has dtype int64", np.zeros((40, 4, 4), np.int64)),
        (TypeError, "out is a list", np.zeros((40, 4, 4)).tolist()),
        (TypeError, "out is a MaskedArray", np.ma.zeros((40, 4, 4))),
    ],
)
def test_a_bad_out_is_refused_even_after_a_good_one(error, message, out):
    sm.invert_pose(poses(40), out=np.zeros((40, 4, 4)))
    with pytest.raises(error, match=message):
        sm.invert_pose(poses(40), out=out)
    assert not np.any(out)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f8"])
@pytest.mark.parametrize("name", ["between", "accumulate"])
@pytest.mark.parametrize("computed", [np.float32, np.float64])
def test_out_is_cast_once_and_takes_no_part_in_promotion(name, computed, dtype):
    arrays = CALLS[name].arguments(40, computed)
    expected = CALLS[name](*arrays).astype(dtype)
    for _ in range(2):
        assert_same(CALLS[name](*arrays, out=np.empty_like(expected)), expected)


def test_a_result_too_large_raises_memory_error():
    def call(rows, columns):
        return sm.compose(np.broadcast_to(EYE, (rows, 1, 4, 4)), np.broadcast_to(EYE, (columns, 4, 4)))

    call(8, 8)
    for size in (2**19 - 1, 2**24, 2**40):
        with pytest.raises(MemoryError):
            call(size * 2**4, size)


def peak_bytes(work):
    work()
    tracemalloc.start()
    try:
        result = work()
        return tracemalloc.get_traced_memory()[1] - sum(
            x.nbytes for x in (result if isinstance(result, tuple) else [result])
        )
    finally:
        tracemalloc.stop()


def test_views_and_broadcast_arguments_are_never_copied():
    scan, T = np.ones((10**6, 4), np.float32), poses(1000)
    assert peak_bytes(lambda: sm.transform_points(EYE, scan[:, :3])) < 2**20
    assert peak_bytes(lambda: sm.transform_points(T[:, None], scan[:1000, :3])) < 2**20
    assert (
        peak_bytes(lambda: sm.transform_points(np.broadcast_to(np.eye(4, dtype=int), (10**6, 4, 4)), scan[:, :3]))
        < 2**20
    )
    assert peak_bytes(lambda: sm.depth_to_points(scan.reshape(2000, 2000), K)) < 2**20


def test_functions_pickle_by_their_public_name():
    assert pickle.loads(pickle.dumps(sm.compose)) is sm.compose
    assert b"_poses" not in pickle.dumps(sm.compose)


def test_check_mode_names_the_record_and_the_cause():
    printed = run_python(
        """
        import numpy as np, smallmat as sm
        good = sm.se3_exp([1, 2, 3, 0.1, 0.2, 0.3])
        projective, mirrored = good.copy(), good * [-1, 1, 1, 1]
        projective[3, 2] = 0.5
        for bad in (good.T, good * [2, 2, 2, 1], projective, mirrored, good.round(3), good * np.nan):
            try:
                sm.compose(good, [good, good, bad])
                print("fine")
            except ValueError as error:
                print(error)
        print(sm.is_pose(2 * good), sm.is_pose(sm.orthonormalize(2 * good)))
        """,
        SMALLMAT_CHECK="1",
    ).splitlines()
    for line, cause in zip(printed, ("transposed", "scaled", "projective", "reflection")):
        assert line.startswith("compose: b[2] is not rigid") and cause in line
    assert printed[4:] == ["fine", "fine", "False True"]
