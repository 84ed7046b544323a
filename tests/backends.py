"""The kinds of array that the conformance tests run on. Triton's kernels also run on CPU tensors, without a GPU."""

import os
import sys

import numpy as np
import pytest

CANARY = 0x5A
_SHORTHANDS = {"interpreter": pytest.mark.triton, "simulator": pytest.mark.triton, "cuda": pytest.mark.gpu}


def on(*names):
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

    def check_canaries(self):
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
        from smallmat._dispatch import function
        from smallmat._frontends.torch import direct as torch_direct
        from smallmat.cuda import _launcher as launcher
        from smallmat.cuda import _run as run

        self.blocks = []

        def on_host(computation, operands, batch, dtype, out):
            results = (
                [out]
                if out is not None
                else torch_direct.allocate(computation, operands, batch, getattr(self.torch, dtype))
            )
            results = results if out is not None else list(map(self.guarded, results))
            launch = run.run(computation, dtype != "float64", operands, results, batch)
            return results, launch if self.repeats else None

        monkeypatch.setattr(torch_direct, "_on_host", on_host)
        monkeypatch.setattr(launcher, "launch", self.launch)
        # Forget what the native entry has learnt, or it would run CPU kernels.
        monkeypatch.setattr(function, "_computation_calls", {})
        for known in list(function.by_key.values()):
            known.forget()

    def guarded(self, tensor):
        block = self.torch.full((tensor.nbytes + 8192,), CANARY, dtype=self.torch.uint8)
        self.blocks.append(block)
        return block[4096:-4096].view(tensor.dtype).view(tensor.shape).data

    def check_canaries(self):
        assert all((block[:4096] == CANARY).all() and (block[-4096:] == CANARY).all() for block in self.blocks)


class Interpreter(WithoutGpu):
    def __init__(self, monkeypatch):
        super().__init__(monkeypatch)
        import triton.language as tl
        from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder

        self.interpreted = InterpretedFunction
        # tl.sum is a Triton function, and interpreting a call to one patches the language for good.
        monkeypatch.setattr(tl, "sum", lambda x, axis: tl.reduce(x, axis, tl.standard._sum_combine))
        binary_op = InterpreterBuilder.binary_op

        def typed(*args):  # it labels a comparison with its operands' type, and then cannot broadcast one
            result = binary_op(*args)
            return type(result)(result.data, tl.int1) if result.data.dtype == bool else result

        monkeypatch.setattr(InterpreterBuilder, "binary_op", typed)

    def launch(self, job, device):
        from smallmat.cuda._launcher import define
        from smallmat.cuda._source import Source

        def arguments(x):
            if isinstance(x, np.ndarray):
                return x.ravel().tolist()
            return [x.detach().view(self.torch.uint8) if x.dtype == self.torch.bool else x.detach()]

        values = [value for x in job.operands for value in arguments(x)]
        with np.errstate(all="ignore"):
            self.interpreted(define(Source(job.spec), job.spec.op.name))[(job.programs,)](*values, *job.integers)


class Recorder(WithoutGpu):
    """Collects the launches, and runs nothing."""

    def __init__(self, monkeypatch):
        super().__init__(monkeypatch)
        self.launches = []

    def launch(self, job, device):
        self.launches.append(job)


class Simulator(WithoutGpu):
    """Our launcher and Triton's, on a stand-in driver that executes the compiled PTX and checks every access."""

    gpu, index = None, 0

    def __init__(self, monkeypatch):
        from smallmat.cuda import _launcher as launcher

        self.real_launch = launcher.launch
        super().__init__(monkeypatch)
        sys.path.append(os.environ["SMALLMAT_GPU_SIMULATOR"])
        import simulated_gpu

        Simulator.gpu = Simulator.gpu or simulated_gpu.SimulatedGpu()
        runner_of = launcher.runner_of
        monkeypatch.setattr(launcher, "runner_of", lambda kernel: self.gpu.load(kernel) or runner_of(kernel))
        monkeypatch.setattr(launcher, "current_device", lambda: self.index)
        monkeypatch.setattr(launcher, "current_stream", lambda index: simulated_gpu.STREAM)

    def launch(self, job, device):
        self.real_launch(job, self.torch.device("cuda", 0))
        tensors = [(x.detach(), how) for x, how in zip(job.operands, job.spec.accesses) if how.dtype != "value"]
        with np.errstate(all="ignore"):
            self.gpu.synchronize(*(self.reachable(*pair) for pair in tensors))

    @staticmethod
    def reachable(tensor, access):
        from smallmat.cuda._planning import span

        partial_sums = access.summed and tensor.storage_offset() == 0  # it is the first of many
        size = tensor.untyped_storage().nbytes() if partial_sums else span(tensor)
        return tensor.as_strided((size // tensor.element_size(),), (1,))


def make(name, monkeypatch):
    kinds = {"interpreter": Interpreter, "simulator": Simulator, "recorder": Recorder}
    return kinds[name](monkeypatch) if name in kinds else Numpy() if name == "numpy" else Torch(name)
