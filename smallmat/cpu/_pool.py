"""A small pool of worker threads. OpenMP is out: it hangs forked workers and shares its thread count with torch."""

from __future__ import annotations

import contextlib
import ctypes
import math
import operator
import os
import queue
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path


def _container_quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """The tightest CPU quota of this process's control group and those above it, in cores."""
    folders = {root, root / "cpu"}
    with contextlib.suppress(OSError, ValueError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers == "" or "cpu" in controllers.split(","):
                group = Path(path.lstrip("/"))
                folders.update((root / "cpu" if controllers else root) / part for part in (group, *group.parents))
    quotas = [math.inf]
    for folder in folders:
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # "max" is no number, and means no quota
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                quotas.append(quota / period if quota > 0 else math.inf)
    return min(quotas)


def _default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return max(1, int(min(cores, _container_quota(), int(asked) if asked.isdecimal() and int(asked) else cores)))


thread_count = ctypes.c_int64(_default_threads())  # the native entry reads it too
_MOST_THREADS = 1024


def set_num_threads(n: int) -> None:
    """Set how many threads a large CPU batch is split over. Results do not depend on it, and torch's count is kept.

    Examples:
        >>> before = smallmat.get_num_threads()
        >>> smallmat.set_num_threads(1)
        >>> smallmat.get_num_threads()
        1
        >>> smallmat.set_num_threads(before)
    """
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"set_num_threads: n is a {type(n).__name__}, but it takes an integer")
    if not 1 <= n <= _MOST_THREADS:
        raise ValueError(f"set_num_threads: n is {n}, but it takes 1 to {_MOST_THREADS}")
    thread_count.value = operator.index(n)


def get_num_threads() -> int:
    """How many threads a large CPU batch is split over.

    It starts as the least of the CPU affinity, the container's quota and `OMP_NUM_THREADS`.

    Examples:
        >>> smallmat.get_num_threads() >= 1
        True
    """
    return thread_count.value


class _Job:
    """Tasks that the caller and any idle workers take in turn."""

    def __init__(self, tasks: Sequence[Callable[[], bool]]) -> None:
        self.tasks = list(reversed(tasks))
        self.results: list[bool] = []
        self.errors: list[BaseException] = []
        self.helpers: list[threading.Lock] = []

    def work(self) -> None:
        while True:
            try:
                task = self.tasks.pop()
            except IndexError:
                return
            self.results.append(task())

    def help(self) -> None:
        busy = threading.Lock()
        with busy:
            self.helpers.append(busy)  # before taking a task, so that the caller waits for it
            try:
                self.work()
            except BaseException as error:
                self.errors.append(error)
            self.helpers.remove(busy)

    def finish(self) -> None:
        """Drop the tasks that nobody has taken, and wait for the others however often Ctrl-C is pressed."""
        while self.tasks or self.helpers:
            try:
                self.tasks.clear()
                for busy in self.helpers[:1]:
                    with busy:
                        pass
            except BaseException as error:
                self.errors.append(error)


_jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
_workers: list[threading.Thread] = []


def _serve(jobs: queue.SimpleQueue[_Job]) -> None:
    while True:
        jobs.get().help()


def _forget_workers() -> None:
    global _jobs
    _jobs = queue.SimpleQueue()
    _workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


def run_all(tasks: Sequence[Callable[[], bool]]) -> list[bool]:
    """What the tasks return, in any order, from up to `get_num_threads()` threads. None runs once this has ended."""
    job = _Job(tasks)
    helpers = 0 if sys.is_finalizing() else min(thread_count.value, len(tasks)) - 1
    try:
        with contextlib.suppress(RuntimeError):  # no new threads at exit, or beyond a limit: manage with fewer
            while len(_workers) < helpers:
                worker = threading.Thread(target=_serve, args=(_jobs,), name="smallmat", daemon=True)
                worker.start()
                _workers.append(worker)
        for _ in range(min(helpers, len(_workers))):
            _jobs.put(job)
        job.work()
        job.finish()
    finally:
        job.finish()  # Ctrl-C may have arrived on the way into the first
    if job.errors:
        raise job.errors[0]
    return job.results
