"""The native entry under threads that work against each other. Only a free-threaded Python runs them all at once."""

import itertools
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import native_entry_only

import smallmat as sm
from smallmat._core.live import Live
from smallmat._native import table

ROUNDS = 2000 if getattr(sys, "_is_gil_enabled", lambda: True)() else 50_000


def while_meddling(meddle, work):
    """Run `work(k)` on four threads, while a fifth keeps calling `meddle`."""
    done = threading.Event()

    def keep_meddling():
        for step in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            meddle(step)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(5) as executor:
        meddler = executor.submit(keep_meddling)
        try:
            list(executor.map(work, range(4)))
        finally:
            done.set()
            sys.setswitchinterval(interval)
        meddler.result()


@pytest.mark.parametrize("lasting", [0, 64])
def test_plans_may_be_replaced_during_calls(lasting, monkeypatch):
    monkeypatch.setattr(table, "_MOST_LASTING", lasting)

    @sm.fuse
    def doubled(x: sm.Vec3) -> sm.Vec3:
        return 2 * x

    def work(k):
        x = np.arange(3.0 * (k + 1)).reshape(*[1] * k, -1, 3)
        for _ in range(ROUNDS // 4):
            assert (doubled(x) == 2 * x).all()

    while_meddling(lambda step: step % 1000 or doubled._plans.clear(), work)


def test_no_plan_is_lost_when_threads_learn_at_once():
    arrays = [np.ones((*[1] * k, 2, 3)) for k in range(20)]
    while_meddling(id, lambda k: [sm.norm(x) for _ in range(ROUNDS // 100) for x in arrays[k::4]])
    with native_entry_only():
        assert all((sm.norm(x) == np.sqrt(3)).all() for x in arrays)


def test_lists_may_be_changed_during_calls():
    """Every row that the list ever holds has the length 5, and each tree gives the last joint the same pose."""
    rows, parents, steps = [[3.0, 4.0]] * 9, [-1, 0, 1], sm.make_pose(np.eye(3), [[0, 0, 0], [0, 0, 0], [2, 0, 0]])

    def meddle(step):
        rows[:] = [[float(3 + step % 2), float(4 - step % 2)] for _ in range(2 + step % 25)]
        parents[:] = [-1, 0, step % 2]

    def work(_):
        for _ in range(ROUNDS // 4):
            assert (sm.norm(rows) == 5).all()
            assert sm.accumulate(steps, parents=parents)[2, 0, 3] == 2

    for step in (0, 1):
        meddle(step)
        sm.norm(rows), sm.accumulate(steps, parents=parents)
    with native_entry_only():
        while_meddling(meddle, work)


def test_nested_lists_are_read_whole_and_released():
    nested = np.arange(24.0).reshape(2, 2, 2, 3).tolist()
    nested[1][1] = nested[0][1] = nested[0][0]
    assert (sm.dot(nested, [1, 0, 2]) == np.array(nested) @ [1, 0, 2]).all()
    tracemalloc.start()
    with native_entry_only():
        for _ in range(1000):
            found = sm.dot(nested, [1, 0, 2])
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert (found == np.array(nested) @ [1, 0, 2]).all() and grown < 50_000


def test_what_a_module_holds_may_be_replaced_during_calls():
    holder = {"v": np.array([3.0, 4.0])}
    live = Live(holder, "v")

    def work(_):
        for _ in range(ROUNDS):
            assert sm.norm(live) == 5

    sm.norm(live)
    with native_entry_only():
        while_meddling(lambda step: holder.update(v=np.array([3.0 + step % 2, 4.0 - step % 2])), work)
