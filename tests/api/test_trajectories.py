"""`interpolate_trajectory`, against SciPy and known answers."""

import datetime

import numpy as np
import pytest
from backends import on
from helpers import assert_close, assert_same, both_dtypes, native_entry_only, several
from scipy.spatial.transform import Rotation, Slerp

import smallmat as sm
from call_table import makers

everywhere = on("numpy", "cpu", "interpreter", "cuda")


def line(*x):
    return sm.make_pose(np.eye(3), np.outer(x, [1, 0, 0]))


@everywhere
def test_trajectories_against_scipy(backend):
    rng = np.random.default_rng(0)
    times, T, query = np.cumsum(rng.random(30) + 0.1), makers.poses(rng, 30), rng.uniform(1, 14, (5, 9))
    found = backend.call(sm.interpolate_trajectory, times, T, query).reshape(-1, 4, 4)
    assert_close(found[:, :3, :3], Slerp(times, Rotation.from_matrix(T[:, :3, :3]))(query.ravel()).as_matrix())
    assert_close(found[:, :3, 3], np.transpose([np.interp(query.ravel(), times, x) for x in T[:, :3, 3].T]))


@everywhere
@both_dtypes
def test_nanosecond_stamps_lose_no_digits(dtype, backend):
    start, T = 1_700_000_000_000_000_000, line(0, 100, 200).astype(dtype)
    found = backend.call(
        sm.interpolate_trajectory, start + np.array([0, 100, 200]), T, start + np.array([-1, 0, 25, 200, 201])
    )
    assert_close(found[:, 0, 3], np.array([np.nan, 0, 25, 200, np.nan]), dtype)
    assert found.dtype == dtype


@on("numpy", "cpu")
@pytest.mark.parametrize(
    ("times", "query", "options", "expected"),
    [
        ([0, 1, 1, 2], [0.5, 1, 1.5], {}, [10, 20, 25]),
        ([0, 0, 1, 1], [-1, 0, 0.5, 1, 2], {"extrapolate": True}, [-10, 10, 20, 30, 50]),
        ([5, 5, 5, 5], [4, 5, 6], {}, [np.nan, 30, np.nan]),
        ([0, 1, 5, 6], [1, 1.5, 5, 5.5, np.nan], {"max_gap": 1}, [10, np.nan, 20, 25, np.nan]),
        ([0.0, 0.5, 1.5, 2.5], [0, 1, 2, 3], {}, [0, 15, 25, np.nan]),
        ([0, 1, 2, 3], [np.inf, np.nan], {"extrapolate": True}, [np.nan, np.nan]),
        ([7], 7, {}, 0),
        ([-8 * 10**18, 8 * 10**18], [0], {}, [np.nan]),
    ],
)
def test_repeats_gaps_and_ends(times, query, options, expected, backend):
    T = line(0, 10, 20, 30)[: len(times)]
    found, valid = backend.call(
        sm.interpolate_trajectory, np.array(times), T, np.array(query), return_valid=True, **options
    )
    assert_close(found[..., 0, 3], np.array(expected))
    assert_same(valid, ~np.isnan(found).all((-1, -2)))


@both_dtypes
@pytest.mark.parametrize("start", [0.0, 1.7e9, 0, 1_700_000_000_000_000_000])
def test_one_query_needs_no_python_path_and_agrees_with_a_batch(start, dtype):
    times, T = start + np.array([0, 4, 8, 40, 44]), makers.poses(np.random.default_rng(0), 5).astype(dtype)
    queries = [start + x for x in (-1, 0, 1, 4, 5.5, 8, 20, 40, 43, 44, 45, np.nan, np.inf)] + [np.int64(start + 3)]
    for options in ({}, {"max_gap": 10, "extrapolate": True, "return_valid": True}):
        for query in queries:
            expected = several(sm.interpolate_trajectory(times, T, np.array([query]), **options))
            sm.interpolate_trajectory(times, T, query, **options)
            with native_entry_only():
                found = several(sm.interpolate_trajectory(times, T, query, **options))
            assert_close(found, tuple(x[0] for x in expected), dtype)
            assert found[0].dtype == sm.interpolate_trajectory(times, sm.take(T, range(5)), query).dtype


@pytest.mark.parametrize("method", ["linear", "screw"])
def test_a_dropout_leaves_the_samples_beside_it(method):
    times, T, query = np.arange(4.0), line(0, 10, 20, 30), [0.5, 1, 1.5, 2, 2.5, 3]
    T[2], expected = np.nan, np.array([5, 10, np.nan, np.nan, np.nan, 30])
    found = sm.interpolate_trajectory(times, T[:, :3], query, method=method)
    assert_close(found[:, 0, 3], expected)
    assert_same(found[[1, 5]], T[[1, 3]])
    assert_close(np.stack([sm.interpolate_trajectory(times, T, x, method=method) for x in query]), found)


def test_one_query_notices_any_change_to_the_times():
    times, T = np.arange(100.0), line(*range(100))
    assert sm.interpolate_trajectory(times, T, 1.5)[0, 3] == 1.5
    times[2] = 1
    assert sm.interpolate_trajectory(times, T, 1)[0, 3] == 2
    times[2] = 2
    for times[90] in (0, np.nan):
        with pytest.raises(ValueError, match="not ascending"):
            sm.interpolate_trajectory(times, T, 1.5)


def test_dates_lists_and_takes():
    times, T = np.array(["2026-01-01T00:00:00", "2026-01-01T00:00:02", "2026-01-01T00:00:09"], "M8[s]"), line(0, 2, 9)
    query = np.array(["2026-01-01T00:00:00.000000001", "2026-01-01T00:00:03", "NaT"], "M8[ns]")
    for max_gap in (2, np.timedelta64(2000, "ms"), datetime.timedelta(seconds=2)):
        found = sm.interpolate_trajectory(times, T, query, max_gap=max_gap, extrapolate=True)
        np.testing.assert_allclose(found[:, 0, 3], [1e-9, np.nan, np.nan])
    found = sm.interpolate_trajectory([1.7e9, 1.7e9 + 1], sm.take(T.astype("f4"), [2, 0]), 1.7e9 + 0.25)
    assert (found.dtype, found[0, 3]) == (np.float32, 6.75)


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_pandas_times_keep_their_nanoseconds(zone):
    pd = pytest.importorskip("pandas")
    start = pd.Timestamp("2026-01-01 00:00:00.000000001", tz=zone)
    times, poses = start + pd.to_timedelta([0, 100], "ns"), sm.make_pose(np.eye(3), [[0, 0, 0], [8, 0, 0]])
    query, gap = start + pd.Timedelta(25, "ns"), pd.Timedelta(100, "ns")
    assert sm.interpolate_trajectory(times, poses, query, max_gap=gap)[0, 3] == 2


def test_datetimes_in_different_zones():
    zones = [datetime.timezone(datetime.timedelta(hours=hours)) for hours in (4, 0, 3)]
    start, end, query = (datetime.datetime(2026, 1, 1, tzinfo=zone) for zone in zones)
    assert sm.interpolate_trajectory([start, end], sm.make_pose(np.eye(3), [[0, 0, 0], [8, 0, 0]]), query)[0, 3] == 2


def test_lists_of_datetimes():
    start, middle, end = (datetime.datetime(2026, 1, 1, microsecond=k) for k in (0, 1, 4))
    assert sm.interpolate_trajectory([start, end], line(0, 8), middle)[0, 3] == 2


def test_a_bad_gap_or_rotations_in_place_of_poses():
    for max_gap in (-1, np.nan):
        with pytest.raises(ValueError, match="max_gap is"):
            sm.interpolate_trajectory([0, 1], line(0, 1), 0.5, max_gap=max_gap)
    with pytest.raises(ValueError, match=r"T has shape \(2, 3, 3\)"):
        sm.interpolate_trajectory([0, 1], line(0, 1)[:, :3, :3], 0.5)


def test_the_derivatives_of_a_trajectory():
    torch = pytest.importorskip("torch")
    values = np.array([0.0, 1, 3]), makers.poses(np.random.default_rng(0), 3), np.array([0.2, 2.5, 0.7])
    assert torch.autograd.gradcheck(
        sm.interpolate_trajectory, [torch.tensor(x, requires_grad=True) for x in values], fast_mode=True
    )


@pytest.mark.parametrize(
    ("error", "message", "times", "query"),
    [
        (ValueError, "not ascending", [1, 0], 0),
        (ValueError, "not ascending", [0, np.nan], 0),
        (ValueError, "one pose for each time", [0, 1, 2], 0),
        (ValueError, r"takes \(N,\)", [[0, 1]], 0),
        (ValueError, "query mixes floats with integers", [2**60, 2**60 + 100], [2**60 + 50, np.nan]),
        (TypeError, "mix dates", [0, 1], np.datetime64("2026")),
        (TypeError, "query is a str", [0, 1], "noon"),
    ],
)
def test_trajectory_errors(error, message, times, query):
    with pytest.raises(error, match=f"interpolate_trajectory: .*{message}"):
        sm.interpolate_trajectory(times, line(0, 1), query)
