"""Launching a kernel that Triton has loaded by calling the CUDA driver, which spares the host Triton's launcher."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import NamedTuple

from ._spec import BLOCK

# CUlaunchConfig: the grid, the block, bytes of shared memory, the stream, and attributes, of which we give none.
_CONFIG = "7IP16x"
_INVALID_VALUE = 1


class Loaded(NamedTuple):
    """`formats` has a `struct` format for each argument, padded to 8 bytes. `unused` further parameters are null."""

    function: int
    shared_bytes: int
    formats: list[str]
    unused: int


@functools.cache
def _launch_kernel() -> Callable[..., int] | None:
    try:
        return ctypes.CDLL("libcuda.so.1").cuLaunchKernelEx
    except (OSError, AttributeError):
        return None


def direct_launch(kernel: Loaded) -> Callable[[int, int, tuple[float, ...]], int] | None:
    """`(programs, stream, arguments)` -> the driver's status. It has one buffer, so its calls must not overlap."""
    launch_kernel, layout = _launch_kernel(), struct.Struct(_CONFIG + "".join(kernel.formats))
    if launch_kernel is None:
        return None
    first, count = struct.calcsize(_CONFIG), len(kernel.formats) + kernel.unused
    buffer = (ctypes.c_uint64 * (first // 8 + count))()
    parameters = (ctypes.c_void_p * count)(*(ctypes.addressof(buffer) + first + 8 * k for k in range(count)))
    fill, function, shared_bytes = layout.pack_into, ctypes.c_void_p(kernel.function), kernel.shared_bytes

    def launch(programs: int, stream: int, arguments: tuple[float, ...]) -> int:
        try:
            fill(buffer, 0, programs, 1, 1, BLOCK, 1, 1, shared_bytes, stream, *arguments)
        except OverflowError:  # Some Pythons refuse to round a large number to an infinite float32.
            return _INVALID_VALUE
        return launch_kernel(buffer, function, parameters, None)

    return launch
