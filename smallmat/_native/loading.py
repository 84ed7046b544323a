"""Loading the native entry, once this interpreter's objects are seen to have the layout that it reads."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import time
from typing import TYPE_CHECKING

import numpy as np

from .._core.dtypes import CODES, NUMPY_NAMES
from .._core.locking import building, fork_safe_lock, importing, uninterrupted
from .._core.take import Take
from ..cpu import _machine as machine
from ..cpu._pool import thread_count
from . import structs
from .callable import IS_SUPPORTED
from .capi import ENTRY_KEY, ENTRY_NEEDS, address_of, capsule_pointer, keep_forever, words_at

if TYPE_CHECKING:
    from .building import Child

_NEW_FROM_DESCR, _ARRAY_RETURN = 94, 76  # places in NumPy's C API table, which never change

runtime = structs.Runtime(tuple_items=tuple.__basicsize__, bytes_data=bytes.__basicsize__ - 1)


def _layouts_agree() -> bool:
    probe, items, data = np.empty((3, 5), np.float32)[:, 1:], [0.5, None], b"eight by"
    array, descr = structs.NdArray.from_address(id(probe)), structs.Descr.from_address(id(probe.dtype))
    found = array.type, array.data, array.ndim, array.descr, array.flags, chr(descr.char), chr(descr.byteorder)
    if found != (id(np.ndarray), probe.ctypes.data, 2, id(probe.dtype), probe.flags.num, "f", "="):
        return False
    listed, pair, taken = structs.PyObject.from_address(id(items)), tuple(items), Take(probe, items, ())
    return (
        (words_at(array.shape, 2), words_at(array.strides, 2), descr.number)
        == (probe.shape, probe.strides, probe.dtype.num)
        and listed.size == 2
        and words_at(listed.items, 2) == words_at(id(pair) + runtime.tuple_items, 2) == tuple(map(id, items))
        and ctypes.c_double.from_address(id(items[0]) + 16).value == 0.5
        and ctypes.string_at(id(data) + runtime.bytes_data, 8) == data
        and words_at(id(taken) + 16, 3) == (id(probe), id(items), id(()))
    )


def _fill_runtime() -> None:
    core = sys.modules[f"numpy.{'core' if np.__version__.startswith('1.') else '_core'}._multiarray_umath"]
    table = words_at(capsule_pointer(core._ARRAY_API, None), 100)
    runtime.new_array, runtime.as_scalar = table[_NEW_FROM_DESCR], table[_ARRAY_RETURN]
    if sys.platform == "linux" and getattr(core, "_get_madvise_hugepage", bool)():  # as NumPy is set to
        runtime.advise = address_of(ctypes.CDLL(None).madvise)
    codes = (ctypes.c_int64 * 256)(*(CODES.get(NUMPY_NAMES.get(chr(char), ""), -1) for char in range(256)))
    runtime.codes, runtime.thread_count = (ctypes.addressof(keep_forever(x)) for x in (codes, thread_count))
    for kind in (Exception, np.ndarray, list, float, np.float64, int, bool, Take):
        setattr(runtime, kind.__name__.lower(), id(kind))
    runtime.false, runtime.true = id(False), id(True)
    keep_forever(runtime)


class _Loader:
    """`address` is None while the entry is awaited, and 0 if there will be none."""

    def __init__(self) -> None:
        self.address: int | None = None
        self._child: Child | None = None
        self._lock = fork_safe_lock()

    def advance(self) -> None:
        if self._child is not None and self._child.parent == os.getpid() and not self._child.has_ended():
            return
        with self._lock, uninterrupted():
            if self.address is None:
                self._load()

    def _load(self) -> None:
        if os.environ.get("SMALLMAT_NATIVE") == "0" or not (IS_SUPPORTED and _layouts_agree()):
            self.address = 0
            return
        child = self._child if self._child is not None and self._child.parent == os.getpid() else None
        if child is not None and not child.has_ended():
            return
        with building:
            code = (child and child.result()) or machine.cached_code(ENTRY_KEY)
        if not code:
            with importing():
                from .building import Child, compile_here
            with contextlib.suppress(OSError, RuntimeError):
                if child is None:
                    self._child = Child()
                    return
            code = compile_here()
        _fill_runtime()
        with building:
            self.address = machine.link(ENTRY_KEY, code, ENTRY_NEEDS) if code else 0


_loader = _Loader()


def entry_address(*, wait: bool = False) -> int:
    """0 where only the Python path may be used, or may be for now."""
    while _loader.address is None:
        _loader.advance()
        if not wait:
            break
        time.sleep(0.02 * (_loader.address is None))
    return _loader.address or 0
