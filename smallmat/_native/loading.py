"""Loading the native entry, once this interpreter's objects are seen to have the layout that it reads."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import time
import warnings
from typing import TYPE_CHECKING

import numpy as np

from .._core.dtypes import CODES, NUMPY_NAMES
from .._core.live import Live
from .._core.locking import building, fork_safe_lock, importing, uninterrupted
from .._core.take import Take
from ..cpu import _cache as cache
from ..cpu import _machine as machine
from ..cpu._pool import thread_count
from . import structs
from .callable import IS_SUPPORTED
from .capi import ENTRY_KEY, ENTRY_NEEDS, Unavailable, address_of, capsule_pointer, keep_forever, words_at

if TYPE_CHECKING:
    from .building import Child

_NEW_FROM_DESCR, _ARRAY_RETURN = 94, 76  # places in NumPy's C API table, which never change
_POLL_SECONDS = 0.02
_PATIENCE_SECONDS = 120  # with another process's compiler, which may have been suspended
_MOST_CHILDREN = 3

runtime = structs.Runtime(tuple_items=tuple.__basicsize__, bytes_data=bytes.__basicsize__ - 1)


def _layouts_agree() -> bool:
    probe, items, data = np.empty((3, 5), np.float32)[:, 1:], [0.5, None], b"eight by"
    array, descr = structs.NdArray.from_address(id(probe)), structs.Descr.from_address(id(probe.dtype))
    found = array.type, array.data, array.ndim, array.descr, array.flags, chr(descr.char), chr(descr.byteorder)
    if found != (id(np.ndarray), probe.ctypes.data, 2, id(probe.dtype), probe.flags.num, "f", "="):
        return False
    listed, pair, taken = structs.PyObject.from_address(id(items)), tuple(items), Take(probe, items, (0, None))
    return (
        (words_at(array.shape, 2), words_at(array.strides, 2), descr.number)
        == (probe.shape, probe.strides, probe.dtype.num)
        and listed.size == 2
        and words_at(listed.items, 2) == words_at(id(pair) + runtime.tuple_items, 2) == tuple(map(id, items))
        and ctypes.c_double.from_address(id(items[0]) + structs.HEADER_BYTES).value == 0.5
        and ctypes.string_at(id(data) + runtime.bytes_data, 8) == data
        and words_at(id(taken) + structs.HEADER_BYTES, 3) == (id(probe), id(items), id(taken._options))
    )


def _fill_runtime() -> None:
    core = machine.numpy_core()
    table = words_at(capsule_pointer(core._ARRAY_API, None), 100)
    runtime.new_array, runtime.as_scalar = table[_NEW_FROM_DESCR], table[_ARRAY_RETURN]
    if sys.platform == "linux" and getattr(core, "_get_madvise_hugepage", bool)():  # as NumPy is set to
        runtime.advise = address_of(ctypes.CDLL(None).madvise)
    codes = (ctypes.c_int64 * 256)(*(CODES.get(NUMPY_NAMES.get(chr(char), ""), -1) for char in range(256)))
    runtime.codes, runtime.thread_count = (ctypes.addressof(keep_forever(x)) for x in (codes, thread_count))
    for kind in (Exception, np.ndarray, list, float, np.float64, int, bool, Take, Live):
        setattr(runtime, kind.__name__.lower(), id(kind))
    runtime.false, runtime.true = id(False), id(True)
    keep_forever(runtime)


class _Loader:
    """Finds the entry, or has it built. `address` is None while it is awaited, and 0 if there will be none."""

    def __init__(self) -> None:
        self.address: int | None = None
        self._child: Child | None = None
        self._killed = 0
        self._first_look: float | None = None
        self._next_look = -float("inf")
        self._lock = fork_safe_lock()

    def advance(self) -> None:
        """Take the next step, which waits for no other process."""
        if time.monotonic() < self._next_look:
            return
        with self._lock, uninterrupted():
            try:
                if self.address is None:
                    self.address = self._load()
            except Exception as error:  # The entry only saves time, so nothing that befalls it may fail a call.
                self.address = 0
                cause = error if isinstance(error, Unavailable) else repr(error)
                message = f"smallmat has no native entry, so small calls will be slower, with the same results: {cause}"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
            self._next_look = time.monotonic() + _POLL_SECONDS

    def _load(self) -> int | None:
        if os.environ.get("SMALLMAT_NATIVE") == "0" or not IS_SUPPORTED:
            return 0
        if self._first_look is None:
            if not _layouts_agree():
                raise Unavailable("this Python or NumPy lays out its objects in an unknown way")
            _fill_runtime()
            self._first_look = time.monotonic()
        code = None
        if self._child is not None and self._child.parent == os.getpid():
            if not self._child.has_ended():
                return None
            code, self._child = self._child.result(), None
            self._killed += code is None
        if code is None:
            with building:
                code = machine.cached_code(ENTRY_KEY)
        code = code or self._build(is_patient=time.monotonic() < self._first_look + _PATIENCE_SECONDS)
        if code is None:
            return None
        with building:
            return machine.link(ENTRY_KEY, code, ENTRY_NEEDS)

    def _build(self, is_patient: bool) -> bytes | None:
        """The code if it had to be compiled in this process, and None if another one is at work on it."""
        with importing():
            from .building import Child, compile_here, has_interpreter
        if self._killed == _MOST_CHILDREN:
            raise Unavailable(f"the process that compiles it was killed {_MOST_CHILDREN} times, perhaps for its memory")
        if has_interpreter():
            with contextlib.suppress(OSError, RuntimeError), cache.claim(machine.symbol_for(ENTRY_KEY)) as claim:
                if not (claim.is_taken and is_patient):
                    self._child = Child(claim.file)
                return None
        return compile_here()


_loader = _Loader()


def entry_address(*, wait: bool = False) -> int:
    """0 where only the Python path may be used, or may be for now."""
    while _loader.address is None:
        _loader.advance()
        if not wait:
            break
        time.sleep(_POLL_SECONDS * (_loader.address is None))
    return _loader.address or 0
