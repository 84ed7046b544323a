"""Arrays set against pages that fault, so that any access past either end kills the process."""

import ctypes
import mmap
import sys

import numpy as np


def _forbid(address, size):
    pages = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if sys.platform == "win32":
        no_access = 1
        assert ctypes.windll.kernel32.VirtualProtect(*pages, no_access, ctypes.byref(ctypes.c_ulong()))
    else:
        assert ctypes.CDLL(None).mprotect(*pages, 0) == 0


def against_a_guard_page(shape, strides, dtype, at_end):
    """An array with these strides in elements, whose lowest or highest byte touches a guard page. Gaps hold 0x5A."""
    dtype, page = np.dtype(dtype), mmap.PAGESIZE
    extents = [stride * dtype.itemsize * max(size - 1, 0) for size, stride in zip(shape, strides)]
    span = sum(map(abs, extents)) + dtype.itemsize
    usable = -(-span // page) * page
    memory = np.frombuffer(mmap.mmap(-1, usable + 2 * page), np.uint8)
    for start in (0, page + usable):
        _forbid(memory.ctypes.data + start, page)
    inside = memory[page:-page]
    inside[:] = 0x5A
    offset = (usable - span if at_end else 0) - sum(min(extent, 0) for extent in extents)
    return np.ndarray(shape, dtype, inside, offset, [stride * dtype.itemsize for stride in strides]), inside


def strides_for(shape, order, steps, pads):
    """Axes nest in `order`, outermost first; each is sliced with a step, from an axis longer by a pad."""
    strides, size = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = size * steps[axis]
        size *= max(shape[axis], 1) * abs(steps[axis]) + pads[axis]
    return strides


def guarded_copy(array, at_end, pad=0):
    ndim = array.ndim
    strides = strides_for(array.shape, range(ndim), [1] * ndim, [0] * (ndim - 1) + [pad])
    copy, _ = against_a_guard_page(array.shape, strides, array.dtype, at_end)
    copy[...] = array
    return copy
