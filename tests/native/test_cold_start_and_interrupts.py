"""A cold start, Ctrl-C, and whatever else could leave a process worse off than before."""

import functools
import os
import shutil
import tracemalloc

import numpy as np
import pytest
from helpers import ROOT, assert_close, assert_same, posix_only, run_python

import smallmat as sm
from call_table import makers
from smallmat.cpu import _cache as cache


def test_a_cold_process_never_waits_for_numba_and_goes_native_by_itself(tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder under it
    run_python(
        """
        import os, sys, time, numpy as np, smallmat as sm
        a = np.arange(16.0).reshape(4, 4)
        assert (sm.matmul(a, a) == a @ a).all() and not sm.matmul._plans
        while not sm.matmul._plans:
            assert (sm.matmul(a, a) == a @ a).all()
            time.sleep(0.05)
        assert (sm.matmul(a, a) == a @ a).all() and "numba" not in sys.modules
        assert not any("smallmat" in type(finder).__module__ for finder in sys.meta_path)
        """,
        SMALLMAT_CACHE_DIR=str(tmp_path / "file/cache"),
        NUMBA_DISABLE_JIT="1",
    )


@pytest.mark.slow
def test_with_no_child_the_entry_is_built_in_place_beside_other_numba_work(tmp_path):
    run_python(
        """
        import sys, threading, numba, numpy as np, smallmat as sm
        sys.frozen = True
        jitted = numba.njit(lambda v: sm.cross(v, v))
        other = threading.Thread(target=lambda: [numba.cfunc("f8(f8)")(lambda x: x), jitted(np.ones(3))])
        other.start()
        assert sm.dot([1, 2], [3, 4]) == 11 and sm.dot._plans
        other.join()
        assert jitted.signatures
        """,
        SMALLMAT_CACHE_DIR=str(tmp_path),
        timeout=200,
    )


@pytest.mark.parametrize("call", [1, 40, 300, 1500, 4000, 9000, 20_000, 40_000])
def test_ctrl_c_anywhere_in_the_first_call_leaves_a_working_library(call, tmp_path):
    """The signal is sent from the nth Python call, and the cache has all but the kernel."""
    shutil.copytree(
        cache.folder(), tmp_path, dirs_exist_ok=True, ignore=lambda _, names: [x for x in names if x.endswith("part")]
    )
    run_python(
        f"""
        import inspect, itertools, signal, sys, numpy as np, smallmat as sm

        @sm.fuse
        def f(x: sm.Vec3) -> sm.Vec3:
            return np.sin(x) + {call}.5

        def interrupt(frame, event, _, calls=itertools.count(1)):
            # A generator may be running only to be finalised, and then Python drops any exception.
            if event == "call" and next(calls) >= {call} and not frame.f_code.co_flags & inspect.CO_GENERATOR:
                sys.setprofile(None)
                signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
        sys.setprofile(interrupt)
        try:
            f(np.zeros((100, 3)))
            sys.exit("it was not interrupted")
        except KeyboardInterrupt:
            sys.setprofile(None)
        assert (f(np.zeros((100, 3))) == {call}.5).all() and f._plans
        """,
        SMALLMAT_CACHE_DIR=str(tmp_path),
    )


@posix_only
def test_repeated_interrupts_while_waiting_leave_no_task_running():
    run_python("""
        import signal, threading, time
        from smallmat.cpu import _pool as pool
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pool.set_num_threads(2)
        started, finished = threading.Event(), []

        def task():
            if threading.current_thread() is threading.main_thread():
                return started.wait()
            started.set()
            for _ in range(3):
                time.sleep(0.05)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.05)
            finished.append(True)

        try:
            pool.run_all([task, task])
        except KeyboardInterrupt:
            assert finished
        else:
            raise SystemExit("the interrupt was lost")
    """)


@pytest.mark.parametrize("size", [0, 64, 639])
def test_a_learnt_call_notices_a_shrunken_storage(size):
    torch = pytest.importorskip("torch")
    for position in range(3):
        a, b, out = tensors = [torch.ones(10, 4, 4) for _ in range(3)]
        sm.matmul(a, b, out=out), sm.matmul(a, b, out=out)
        tensors[position].untyped_storage().resize_(size)
        with pytest.raises(ValueError, match="storage has been freed or shrunk"):
            sm.matmul(a, b, out=out)


@pytest.mark.parametrize("bad", [[-1.0, 0.0], (-1, False), np.array([-1.0, 0])])
def test_an_option_that_only_equals_a_valid_one_is_still_refused(bad):
    robot = np.eye(4)[None].repeat(2, 0), np.ones((2, 3)), np.ones(2)
    for good in ([-1, 0], (-1, 0), np.array([-1, 0])) * 2:
        sm.forward_kinematics(*robot, parents=good)
    with pytest.raises(ValueError, match="takes an integer"):
        sm.forward_kinematics(*robot, parents=bad)
    sm.accumulate(robot[0], axis=0), sm.accumulate(robot[0], axis=0)
    with pytest.raises(ValueError, match="axis is"):
        sm.accumulate(robot[0], axis=False)


def test_a_shared_gradient_has_the_same_bits_after_other_layouts():
    torch = pytest.importorskip("torch")
    T, wide = torch.eye(4, requires_grad=True), torch.rand(31, 40, 3)

    def gradient(points):
        return torch.autograd.grad(sm.transform_points(T, points), T, points)[0].numpy()

    whole = wide[:, :32].contiguous()
    before = gradient(whole)
    gradient(wide[:, :32]), gradient(wide[:, :32])
    assert_same(gradient(whole), before)


def test_a_long_product_takes_two_results_of_memory_and_no_recursion():
    poses = makers.poses(np.random.default_rng(0), 5000)
    assert_close(sm.compose(*poses), functools.reduce(np.matmul, poses), epsilons=1e6)
    sm.compose(*[poses] * 31)
    tracemalloc.start()
    sm.compose(*[poses] * 31)
    assert tracemalloc.get_traced_memory()[1] < 2.1 * poses.nbytes
    tracemalloc.stop()


def test_njit_needs_no_installed_package():
    code = "import numba, numpy as np, smallmat as sm; print(numba.njit(lambda v: sm.dot(v, v))(np.ones(3)))"
    assert (
        "entry-points" not in (ROOT / "pyproject.toml").read_text()
        and run_python(code, PYTHONPATH=os.fspath(ROOT)) == "3.0\n"
    )


def test_scans_that_combine_differently_are_different_computations():
    from smallmat._dispatch.batch_rules import AlongAxis
    from smallmat._dispatch.public import kernel

    def own(x: sm.Scalar, axis: int) -> sm.Scalar:
        return x

    scans = [kernel(AlongAxis(combine))(own) for combine in (np.add, np.multiply)]
    assert len({scan._checked_call(([2.0, 3.0], 0), {}).computation.key for scan in scans}) == 2
    assert [scan([2, 3], 0).tolist() for scan in scans] == [[2, 5], [2, 6]]
