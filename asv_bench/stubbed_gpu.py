"""The GPU back end on CPU tensors, with every launch stubbed. It shows the host's share of a call, and needs no card.

The stubs would spoil any other call, so this is a process of its own. It answers each line, which is an expression.
"""

import ctypes
import sys
import timeit
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

import smallmat as sm
from call_table import makers
from smallmat._frontends.torch import device, direct
from smallmat._native.loading import entry_address
from smallmat.cuda import _launcher as launcher
from smallmat.cuda._source import source_of

from .benchmarks.contests._contest import arrays, camera_scene
from .benchmarks.contests.jobs import _point_to_plane, reprojection

_PER_CAMERA = 600
_DTYPES = {"*fp32": torch.float32, "*fp64": torch.float64, "*i64": torch.int64}


def mend_the_interpreter(set_attribute):
    """So that it runs our kernels beside the compiler."""
    # These are Triton functions, and interpreting a call to one patches the language for good.
    for name, combine in (("sum", "_sum_combine"), ("min", "_elementwise_min"), ("max", "_elementwise_max")):
        own = getattr(tl.standard, combine)
        set_attribute(tl, name, lambda x, axis, combine=own: tl.reduce(x, axis, combine))
    binary_op = interpreter.InterpreterBuilder.binary_op

    def typed(*args):  # It labels a comparison with its operands' type, and then cannot broadcast one.
        result = binary_op(*args)
        return type(result)(result.data, tl.int1) if result.data.dtype == bool else result

    set_attribute(interpreter.InterpreterBuilder, "binary_op", typed)


def _scene(cameras):
    """Each point has about five observations, and they are sorted by camera."""
    count, rng = cameras * _PER_CAMERA, np.random.default_rng(0)
    names = camera_scene(count, np.float32) | arrays(
        count, np.float32, each=makers.small_poses, pixels=makers.normal(2)
    )
    names |= {"camera_ids": np.arange(count) // _PER_CAMERA, "point_ids": rng.integers(count // 5, size=count)}
    names = {name: torch.from_numpy(x) for name, x in names.items()}
    names |= {"cameras": names["each"][:cameras], "cloud": names["points"][: count // 5], "dist": names["dist"][:4]}
    for name in ("T", "each"):
        pose = names[f"trained_{name}"] = names[name].clone().requires_grad_()
        names[f"moved_by_{name}"] = sm.transform_points(pose, names["points"])
    return names | {
        **{name: getattr(sm, name) for name in sm.__all__},
        "grad": torch.autograd.grad,
        "total": sm.summed(_point_to_plane),
        "icp": sm.normal_equations(_point_to_plane, wrt="T"),
        "bundle": sm.normal_equations(reprojection, wrt=("T", "point"), loss="huber"),
    }


class Stubbed:
    def __init__(self):
        entry_address(wait=True)
        direct.on_host, self._launched = device.compute, 0
        launcher.current_device, launcher.current_stream = type(None), hash  # Like torch's, they are C functions.
        launcher.runner_for = lambda specs, index: self._count
        self._names, self._timers = _scene(20), {}

    def _count(self, programs, stream, arguments):
        self._launched += 1

    def repeat(self, call, times):
        if call not in self._timers:
            self._timers[call] = timeit.Timer(call, globals=self._names)
        return self._timers[call].timeit(times)

    def launches(self, call):
        """Ours, and those in which torch fills memory with zeros."""
        self.repeat(call, 2)
        self._launched = 0

        def fill(*args, **options):
            self._launched += 1
            return torch._C.TensorBase.new_zeros(*args, **options)

        with mock.patch.object(torch.Tensor, "new_zeros", fill):
            self.repeat(call, 1)
        return self._launched

    def atomics(self, call):
        """For each record. They are counted as Triton's interpreter makes them."""
        counts, names, builder = [], _scene(5), interpreter.InterpreterBuilder
        stub, atomic = launcher.runner_for, builder.create_atomic_rmw

        def counting(self, operation, pointer, value, mask, *args):
            counts.append(mask.data.sum())
            return atomic(self, operation, pointer, value, mask, *args)

        mend_the_interpreter(setattr)
        launcher.runner_for, builder.create_atomic_rmw = _interpreting, counting
        try:
            for f in (names["bundle"].func, names["icp"]):
                f._plans.clear()
            with np.errstate(all="ignore"):
                eval(call, names)
        finally:
            launcher.runner_for, builder.create_atomic_rmw = stub, atomic
            for f in (names["bundle"].func, names["icp"]):
                f._plans.clear()
        return float(sum(counts) / len(names["points"]))


def _interpreting(specs, index):
    source = source_of(specs)

    def run(programs, stream, arguments):
        values = [
            torch.frombuffer((ctypes.c_char * 8).from_address(x), dtype=_DTYPES[kind]) if kind in _DTYPES else x
            for x, kind in zip(arguments, source.signature.values())
        ]
        interpreter.InterpretedFunction(launcher.define(source, "counted"))[(programs,)](*values)

    return run


if __name__ == "__main__":
    stubbed = Stubbed()
    for line in sys.stdin:
        print(eval(line, {"stubbed": stubbed}), flush=True)
