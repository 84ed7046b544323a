"""Threads, forks, exit and interrupts."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from helpers import assert_close, assert_same, native_entry_only, posix_only, python_path_only, run_python

import smallmat as sm
from call_table import CALLS
from smallmat.cpu import _pool as pool


@pytest.mark.parametrize(
    "name", ["se3_exp", "compose", "forward_kinematics-tree", "reproject_depth", "unproject-radtan"]
)
def test_results_do_not_depend_on_the_thread_count(name, threads):
    arrays = [np.resize(x, (250_001, *x.shape[1:])) for x in CALLS[name].arguments(999, np.float32)]
    threads(1)
    expected = CALLS[name](*arrays)
    for count in (2, 7):
        threads(count)
        for path in (native_entry_only, python_path_only):
            with path(), mock.patch.object(pool, "run_all", wraps=pool.run_all) as run_all:
                assert_same(CALLS[name](*arrays), expected)
            assert len(run_all.call_args.args[0]) >= count


@pytest.mark.parametrize(
    "batch", [(3, 100_003), (100_003, 3), (37, 41, 131), (2, 3, 41, 43, 47), (5, 7, 19, 23, 29)], ids=str
)
def test_the_pieces_of_any_nest_cover_it(batch, threads):
    """Axes that alternate between two arguments cannot be merged into one loop."""
    rng = np.random.default_rng(0)
    a, b = (rng.random([n if k % 2 == side else 1 for k, n in enumerate(batch)] + [3]) for side in (0, 1))
    threads(3)
    for _ in range(2):
        assert_close(sm.cross(a, b, out=np.full((*batch, 3), np.nan)), np.cross(a, b))


def test_bad_thread_counts():
    for error, count in ((ValueError, 0), (TypeError, 1.5), (TypeError, True)):
        with pytest.raises(error, match="set_num_threads: n is"):
            sm.set_num_threads(count)


def test_the_default_thread_count():
    code = "import smallmat; print(smallmat.get_num_threads())"
    assert run_python(code, OMP_NUM_THREADS="1") == "1\n"
    if sys.platform == "linux":
        pinned = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);" + code
        assert run_python(pinned, OMP_NUM_THREADS="") == "1\n"


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000"}, np.inf),
        ({"cpu.max": "250000 100000"}, 2.5),
        ({"pod/cpu.max": "100000 100000", "pod/task/cpu.max": "max 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, np.inf),
    ],
)
def test_container_quotas(files, cores, tmp_path):
    for name, text in {**files, "membership": "0::/pod/task"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert pool._container_quota(tmp_path, tmp_path / "membership") == cores


def test_torch_keeps_its_thread_count(threads):
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads()
    threads(before + 1)
    sm.se3_exp(torch.zeros(200_000, 6))
    assert torch.get_num_threads() == before


def test_many_python_threads_learning_and_calling():
    a, b = CALLS["matmul-3x3"].arguments(40_000)
    expected = a @ b

    def work(seed):
        rng = np.random.default_rng(seed)
        for count in rng.choice([1, 6, 5000, 40_000], 150, p=[0.4, 0.5, 0.08, 0.02]):
            shape = (*[1] * rng.integers(15), count, 3, 3)  # more kinds of call than the entry keeps plans for
            assert_close(sm.matmul(a[:count].reshape(shape), b[:count]), expected[:count].reshape(shape))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as executor:
            list(executor.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


@posix_only
def test_forking_while_another_thread_compiles():
    run_python(
        """
        import os, random, threading, numpy as np, smallmat as sm

        def compile_something_new():
            constant = random.SystemRandom().random()
            def f(x: sm.Scalar) -> sm.Scalar:
                return np.sin(x) + constant
            assert (sm.fuse(f)(np.zeros(500_000)) == constant).all()

        def keep_compiling():
            while not done:
                compile_something_new()

        done = False
        sm.set_num_threads(3)
        (thread := threading.Thread(target=keep_compiling)).start()
        try:
            for _ in range(8):
                if (child := os.fork()) == 0:
                    compile_something_new()
                    os._exit(0)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done = True
        """,
        timeout=90,
    )


@posix_only
@pytest.mark.parametrize("place", ["interception._reaches_numpy", "graph.hashlib.sha256"], ids=["tracing", "hashing"])
def test_forking_while_another_thread_is_held_up(place):
    run_python(
        f"""
        import os, signal, threading, time, numpy as np, smallmat as sm
        from smallmat._graph import graph
        from smallmat._tracing import interception

        def fuse_and_call():
            def f(x: sm.Scalar) -> sm.Scalar:
                return x + 1
            assert sm.fuse(f)(1.0) == 2

        def slowly(*args):
            if not arrived.is_set():
                arrived.set()
                time.sleep(0.5)
            return original(*args)

        fuse_and_call()
        arrived, original, {place} = threading.Event(), {place}, slowly
        threading.Thread(target=fuse_and_call).start()
        assert arrived.wait(30)
        if (child := os.fork()) == 0:
            signal.alarm(20)
            fuse_and_call()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        """,
        SMALLMAT_NATIVE="0",
    )


def test_spawned_processes():
    with multiprocessing.get_context("spawn").Pool(1) as workers:
        assert workers.apply(sm.cross, ([1, 0, 0], [0, 1, 0])).tolist() == [0, 0, 1]


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork")
def test_data_loader_workers(threads):
    torch = pytest.importorskip("torch")
    threads(2)
    twists = [torch.randn(count, 6) for count in (3, 3, 100_000, 3)]
    expected = list(map(sm.se3_exp, twists))
    loader = torch.utils.data.DataLoader(
        twists, None, collate_fn=sm.se3_exp, num_workers=2, timeout=60, multiprocessing_context="fork"
    )
    assert all(torch.equal(*pair) for pair in zip(loader, expected, strict=True))


def test_calls_during_interpreter_exit():
    printed = run_python("""
        import atexit, threading, numpy as np, smallmat as sm
        x = np.zeros((300_000, 6))
        sm.set_num_threads(2)
        def forever():
            while True:
                sm.se3_exp(x), sm.se3_exp(x[:2000])
        atexit.register(lambda: print(sm.se3_exp(x)[-1, 0, 0]))
        sm.se3_exp(x)
        threading.Thread(target=forever, daemon=True).start()
    """)
    assert printed == "1.0\n"


@posix_only
def test_an_interrupt_leaves_no_worker_writing():
    run_python("""
        import signal, time, numpy as np, smallmat as sm
        sm.set_num_threads(3)
        x, out = np.broadcast_to(np.eye(3) + 0.3, (2_000_000, 3, 3)).copy(), np.zeros((2_000_000, 3, 3))
        sm.orthonormalize(x[:50_000], out=out[:50_000])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            while True:
                sm.orthonormalize(x, out=out)
        except KeyboardInterrupt:
            out[:] = 7
        time.sleep(0.3)
        assert (out == 7).all() and sm.orthonormalize(x[:50_000])[-1, 0, 0] == 1
    """)
