"""The kinds of array that the conformance tests run on. Triton's kernels also run on CPU tensors, without a GPU."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from helpers import forget_plans

CANARY = 0x5A
IS_SIMULATING = "SMALLMAT_TEST_SIMULATOR" in os.environ
_SHORTHANDS = {"interpreter": pytest.mark.triton, "simulator": pytest.mark.simulator, "cuda": pytest.mark.gpu}


def on(*names):
    """Whatever runs in Triton's interpreter also runs on the stand-in driver, in a process of its own."""
    names += ("simulator",) * (IS_SIMULATING and "interpreter" in names)
    return pytest.mark.parametrize(
        "backend", [pytest.param(n, marks=_SHORTHANDS.get(n, ())) for n in names], indirect=True
    )


class Numpy:
    def put(self, array):
        return array

    def get(self, result):
        return tuple(map(self.get, result)) if isinstance(result, tuple) else self.to_numpy(result)

    def to_numpy(self, value):
        assert isinstance(value, np.ndarray | np.generic)
        return np.asarray(value)

    def call(self, function, *arrays, **options):
        return self.get(function(*map(self.put, arrays), **options))

    def finish(self):
        pass


class Torch(Numpy):
    def __init__(self, device="cpu"):
        self.torch, self.device = pytest.importorskip("torch"), device

    def put(self, array):
        """With the same strides, where torch allows them."""
        array = np.asarray(array)
        if min(array.strides, default=0) < 0 or not array.size:
            return self.torch.from_numpy(array.copy()).to(self.device)
        strides = [stride // array.itemsize for stride in array.strides]
        length = 1 + sum((size - 1) * stride for size, stride in zip(array.shape, strides))
        memory = np.lib.stride_tricks.as_strided(array, (length,), (array.itemsize,)).copy()
        return self.torch.from_numpy(memory).to(self.device).as_strided(array.shape, strides)

    def to_numpy(self, value):
        assert value.device.type == self.device
        return value.detach().cpu().numpy()


class WithoutGpu(Torch):
    """Sends CPU tensors to the GPU back end, whose launches go to `self.launch`. Results lie between canaries."""

    repeats = False  # whether the native entry learns to repeat launches

    def __init__(self, monkeypatch):
        super().__init__()
        from smallmat._frontends.torch import device, direct, state
        from smallmat.cuda import _launcher as launcher

        self.blocks, self.storages = [], []
        allocate, view_of = device.allocate, state.view_of

        def on_host(computation, operands, dtype, out, call, claim):
            return device.compute(computation, operands, dtype, out, call if self.repeats else None, claim)

        monkeypatch.setattr(direct, "on_host", on_host)
        monkeypatch.setattr(device, "allocate", lambda *args: list(map(self.guarded, allocate(*args))))
        monkeypatch.setattr(state, "view_of", lambda x: self.storages.append(x.untyped_storage()) or view_of(x))
        monkeypatch.setattr(launcher, "launch", self.launch)
        forget_plans()  # or the native entry would run CPU kernels

    def memory_at(self, address, dtype, size=None):
        """The tensor from an address to the end of its storage, or of so many bytes."""
        dtype = getattr(self.torch, "uint8" if dtype == "bool" else dtype)
        for storage in reversed(self.storages):
            if 0 <= (start := address - storage.data_ptr()) < storage.nbytes():
                count = (size or storage.nbytes() - start) // dtype.itemsize
                return self.torch.empty(0, dtype=dtype).set_(storage, start // dtype.itemsize, (count,))
        return self.torch.empty(0, dtype=dtype)

    def pointers(self, job):
        """The dtype of each of the kernel's arguments that is a pointer, by position."""
        from smallmat.cuda._source import source_of

        signature = source_of(job.specs).signature.values()
        dtypes = (x.dtype for spec in job.specs for x in spec.accesses if not x.hosted and x.dtype != "position")
        return {k: next(dtypes) for k, kind in enumerate(signature) if "*" in kind}

    def guarded(self, tensor):
        block = self.torch.full((tensor.nbytes + 8192,), CANARY, dtype=self.torch.uint8)
        self.blocks.append(block)
        return block[4096:-4096].view(tensor.dtype).view(tensor.shape).data

    def finish(self):
        forget_plans()
        assert all((block[:4096] == CANARY).all() and (block[-4096:] == CANARY).all() for block in self.blocks)


class Interpreter(WithoutGpu):
    def __init__(self, monkeypatch):
        super().__init__(monkeypatch)
        from triton.runtime.interpreter import InterpretedFunction

        from asv_bench.stubbed_gpu import mend_the_interpreter

        self.interpreted = InterpretedFunction
        mend_the_interpreter(monkeypatch.setattr)

    def launch(self, job, device):
        from smallmat.cuda._launcher import define
        from smallmat.cuda._source import source_of

        programs, values = job.programs_and_arguments()
        for k, dtype in self.pointers(job).items():
            values[k] = self.memory_at(values[k], dtype)
        with np.errstate(all="ignore"):
            self.interpreted(define(source_of(job.specs), job.specs[0].step.routine.name))[(programs,)](*values)


class Recorder(WithoutGpu):
    """Collects the launches, and runs nothing."""

    def __init__(self, monkeypatch):
        super().__init__(monkeypatch)
        self.launches = []

    def launch(self, job, device):
        self.launches.append(job)


class Simulator(WithoutGpu):
    """The compiled PTX, on a stand-in driver. Triton's launcher and ours both make every launch, and must agree."""

    gpu, index = None, 0

    def __init__(self, monkeypatch):
        from simulator.device import STREAM, Device

        from smallmat.cuda import _launcher as launcher

        self.real_launch = launcher.launch
        super().__init__(monkeypatch)
        Simulator.gpu = Simulator.gpu or Device(tempfile.mkdtemp(dir=os.environ["SMALLMAT_TEST_FOLDER"]))
        runner_of, compile_kernel = launcher.runner_of, launcher.compile_kernel

        def compile_in_time(specs):
            """Triton's coalescing pass is quadratic, and would spend many minutes on the minimal solvers' kernels."""
            with monkeypatch.context() as patch:
                if len(specs[0].step.routine.graph.instructions) > 3000:
                    patch.setattr("triton._C.libtriton.passes.ttgpuir.add_coalesce", lambda manager: None)
                return compile_kernel(specs)

        monkeypatch.setattr(launcher, "compile_kernel", compile_in_time)
        monkeypatch.setattr(launcher, "runner_of", lambda kernel: self.gpu.load(kernel) or runner_of(kernel))
        monkeypatch.setattr(launcher, "current_device", lambda: self.index)
        monkeypatch.setattr(launcher, "current_stream", lambda index: STREAM)

    def received(self, job):
        """What the driver is told, and whether by Triton."""
        from triton.compiler import CompiledKernel

        with mock.patch.object(CompiledKernel, "launch_metadata", return_value=None) as called_by_triton:
            self.real_launch(job, self.torch.device("cuda", 0))
        return self.gpu.pending.pop(), called_by_triton.called

    def launch(self, job, device):
        with ThreadPoolExecutor(1) as new_thread:
            first, second = new_thread.map(self.received, [job, job])
        assert (first[1], second) == (True, (first[0], False))
        values = job.programs_and_arguments()[1]
        # A summed result may be the first of many partial sums.
        plain = (x for part in job.parts for x, how in zip(part.views, part.spec.accesses) if not how.summed)
        sizes = dict(sorted((x.address, x.extent[1] - x.address) for x in plain))
        reachable = [self.memory_at(values[k], dtype, sizes.get(values[k])) for k, dtype in self.pointers(job).items()]
        self.gpu.execute(first[0], reachable)


def make(name, monkeypatch):
    kinds = {"interpreter": Interpreter, "simulator": Simulator, "recorder": Recorder}
    return kinds[name](monkeypatch) if name in kinds else Numpy() if name == "numpy" else Torch(name)
