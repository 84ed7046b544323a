"""The stand-in driver, built and put in the real one's place."""

import ctypes
import os
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

import triton
from triton.backends.nvidia.driver import CudaDriver

from . import executor, ptx

STREAM = 0xABC0
_SET_PARENT_DEATH_SIGNAL = 1


class _Config(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


_Parameters = ctypes.POINTER(ctypes.POINTER(ctypes.c_uint64))
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_Config), ctypes.c_void_p, _Parameters)


class Received(NamedTuple):
    """All that the driver is told in a launch."""

    function: int
    grid: tuple
    block: tuple
    shared_bytes: int
    stream: int
    attribute_count: int
    parameters: tuple


class Device:
    """Launches wait in `pending`. While `errors` has any, each launch fails with the next of them."""

    def __init__(self, folder):
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)  # A sweep must not outlive its test.
        library, source = Path(folder, "libcuda.so.1"), Path(__file__).with_name("libcuda.c")
        subprocess.run(["cc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", source, "-o", library], check=True)
        os.environ["TRITON_LIBCUDA_PATH"] = str(folder)
        self._callback = _Callback(self._receive)
        self.hook = ctypes.c_void_p.in_dll(ctypes.CDLL(library, ctypes.RTLD_GLOBAL), "on_launch")
        self.hook.value = ctypes.cast(self._callback, ctypes.c_void_p).value
        driver = CudaDriver()
        driver.get_current_device = lambda: 0
        driver.get_current_stream = lambda device: STREAM
        driver.get_device_capability = lambda device: (9, 0)
        triton.runtime.driver.set_active(driver)
        self._kernels, self.pending, self.errors = {}, [], []

    def load(self, compiled):
        """Make one of Triton's kernels known, before it is launched."""
        _ = compiled.run  # this loads the module, and only then is `function` set
        self._kernels[compiled.function] = ptx.parse(compiled.asm["ptx"])

    def _receive(self, pointer, function, parameters):
        if self.errors:
            return self.errors.pop(0)
        config, widths = pointer[0], self._kernels[function].parameters.values()
        words = tuple(int.from_bytes(ctypes.string_at(parameters[k], n // 8), "little") for k, n in enumerate(widths))
        sizes = tuple(config.grid), tuple(config.block), config.shared_bytes
        self.pending.append(Received(function, *sizes, config.stream, config.attribute_count, words))
        return 0

    def execute(self, launch, tensors):
        """Any access outside these contiguous tensors raises."""
        memory = [(x.data_ptr(), executor.bytes_at(x.data_ptr(), x.nbytes)) for x in tensors if x.numel()]
        for program in range(launch.grid[0]):
            self.execute_program(launch, program, memory)

    def execute_program(self, launch, program, memory):
        kernel = self._kernels[launch.function]
        executor.Block(kernel, program, launch.block[0], launch.shared_bytes, launch.parameters, memory).run()

    def synchronize(self, *tensors):
        while self.pending:
            self.execute(self.pending.pop(0), tensors)
