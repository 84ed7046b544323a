"""Guards for work that must not be left half done, by a fork or by Ctrl-C."""

import contextlib
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    def cached_property(getter: Callable[..., object]) -> functools.cached_property:
        """Without the lock that it has before Python 3.12, which a fork could leave held."""
        descriptor = functools.cached_property(getter)
        descriptor.lock = contextlib.nullcontext()
        return descriptor


def fork_safe_lock() -> contextlib.AbstractContextManager[bool]:
    """A lock that a fork waits for. One made later is taken first."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


planning = fork_safe_lock()
"""Held to change a function's table of plans. No other lock is taken meanwhile."""

building = fork_safe_lock()
"""Held to compile or to import on demand. Numba may ask for it while holding its own, so never the other way round."""


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C until the block ends."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived: list[FrameType | None] = []
    try:
        signal.signal(signal.SIGINT, lambda _, frame: arrived.append(frame))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            handler(signal.SIGINT, arrived[0])


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """For an import on demand. Python cannot finish importing a package that was interrupted halfway."""
    with building, uninterrupted():
        yield


class _Warming(threading.local):
    is_on = False


warming = _Warming()
"""On in a thread that is inside `warmup`, where each layout gets a kernel of its own and never a stand-in."""
