"""Calls inside @njit: single records emitted in place, and everything else through the public function."""

import numba
import numpy as np
import oracles
import pytest
from helpers import assert_close, assert_same, run_python, sampled_calls, several

import smallmat as sm
from call_table import CALLS


@sampled_calls(
    "compose", "project-radtan", "is_pose", "pose_to_quat", "det-3x3", "residual", "accumulate", "depth_to_points"
)
def test_one_record_and_a_batch(call):
    names = ", ".join(call.makers)
    options = "".join(f", {key}={value!r}" for key, value in call.options.items())
    arguments = names if call.function is sm.compose else ", ".join(f"{key}={key}" for key in call.makers)
    jitted = numba.njit(eval(f"lambda {names}: f({arguments}{options})", {"f": call.function}))
    arrays = call.arguments(40)
    assert_close(several(jitted(*(x[0] for x in arrays))), tuple(x[0] for x in several(oracles.expected(call, arrays))))
    assert_same(jitted(*arrays), call(*arrays))


def test_out_views_dtypes_and_errors():
    @numba.njit
    def in_place(a, b):
        for n in range(len(a)):
            sm.matmul(a[n].T, b[n], out=a[n])
        return sm.matvec(a[0], b[0, 0] + 0)

    for size in (2, 4, 7):
        a, b = np.random.default_rng(0).random((2, 5, size, size), np.float32)
        expected = a.swapaxes(1, 2) @ b
        assert_close(in_place(a, b), expected[0] @ b[0, 0], np.float32)
        assert_close(a, expected, np.float32)
    with pytest.raises(ValueError, match="matmul: b has records of shape"):
        in_place(a, b[:, :3, :3])
    assert_close(a, expected, np.float32)
    with pytest.raises(ValueError, match="invert_pose: an array has the wrong shape"):
        numba.njit(lambda T: sm.invert_pose(T))(a[0])
    with pytest.raises(numba.TypingError, match="takes arrays or numbers"):
        numba.njit(lambda T: sm.invert_pose(T))(a[0, 0])


def test_jacobians_sums_and_time_stamps():
    linearise, total = sm.jacobian(sm.transform_points, wrt=("T", "points")), sm.summed(sm.dot)
    equations = sm.normal_equations(sm.transform_points, wrt="T")

    @numba.njit(nogil=True)
    def work(T, points, stamp):
        moved, (by_pose, _) = linearise(T, points[0])
        late = sm.deskew(points[0], stamp + 3, T[0, :3].repeat(2), ref=stamp)
        return moved, by_pose, linearise(T, points)[1][1], total(points, points), equations(T, points).H, late

    (T, *_), points = CALLS["transform_points"].arguments(50, np.float32)
    moved, (by_pose, by_points) = linearise(T, points)
    late = sm.deskew(points[0], 3, T[0, :3].repeat(2), ref=0)
    expected = moved[0], by_pose[0], by_points, total(points, points), equations(T, points).H, late
    assert_close(work(T, points, 1_700_000_000_000_000_000), expected, np.float32)


@pytest.mark.parametrize("imports", ["numba, smallmat", "smallmat, numba"])
def test_njit_with_out_allocates_nothing_in_either_import_order(imports):
    run_python(
        f"""
        import {imports}, numpy as np
        from numba.core.runtime import rtsys

        @numba.njit
        def chain(T, step, count):
            for _ in range(count):
                smallmat.compose(T, step, out=T)

        T, step, allocations = np.eye(4), smallmat.se3_exp([1, 0, 0, 0, 0, 0]), []
        for count in (1, 1, 1000):
            chain(T, step, count)
            allocations.append(rtsys.get_allocation_stats().alloc)
        assert T[0, 3] == 1002 and allocations[2] - allocations[1] == allocations[1] - allocations[0]
        """,
        NUMBA_NRT_STATS="1",
    )
