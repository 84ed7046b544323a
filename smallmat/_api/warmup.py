"""Compiling ahead of the first call, by making calls."""

from __future__ import annotations

import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from .._batch.describing import describe
from .._batch.scan import Scan
from .._core.dtypes import FLOATS, working
from .._core.live import Live
from .._core.locking import importing, warming
from .._core.views import view_of
from .._dispatch.batch_rules import AlongAxis, Joints
from .._dispatch.function import Function, Variant
from .._dispatch.public import BuiltIn, Public, by_key, function_of
from .._native import loading
from .._native.callable import REQUIRED
from .._robots.robot import Robot, kernels_of
from ..cpu import _kernels as kernels
from ..cpu import _run as cpu
from ..cpu._schedule import FEW_RECORDS

Example = tuple[Callable[..., object], Sequence[object], Mapping[str, object]]
_LENGTHS = (0, 2, FEW_RECORDS + 1)


def built_in_functions() -> list[Public]:
    package = sys.modules["smallmat"]
    return [f for name in package.__all__ if isinstance(f := getattr(package, name), BuiltIn) or hasattr(f, "_kernels")]


def _kernels_of(f: object) -> list[Public]:
    """A function that takes several kernels lists them."""
    f, given = (f.func, f.keywords) if isinstance(f, functools.partial) else (f, {})
    if isinstance(f, types.MethodType) and isinstance(f.__self__, Robot):
        return kernels_of(f.__self__, f.__name__, given)
    if hasattr(f, "_kernels"):
        return list(f._kernels)
    if not isinstance(f, Public):
        raise TypeError(f"warmup: got {f!r}, but it takes smallmat's functions, fused ones and their Jacobians")
    return [f]


def _names(dtypes: object) -> list[str]:
    found = []
    for dtype in dtypes if isinstance(dtypes, Iterable) and not isinstance(dtypes, str) else [dtypes]:
        found.append(np.dtype(dtype).name if isinstance(dtype, (type, np.dtype)) else str(dtype).removeprefix("torch."))
        if found[-1] not in FLOATS:
            raise TypeError(f"warmup: dtypes holds {dtype!r}, but it takes {', '.join(FLOATS)}")
    return list(dict.fromkeys(found))


def _usual_call(f: Public, function: Function, variant: Variant, length: int, zeros: Callable[..., object]) -> Example:
    """Contiguous arrays in the commonest pattern: many points under one pose, or else a record each."""
    keywords, defaults, _, positional = f._call_order
    values = []
    for parameter, choice, default in zip(function.parameters, variant, defaults):
        if parameter.choices:
            values.append(choice)
        elif parameter.record is not None and choice is None:
            values.append(parameter.absent)
        elif parameter.record is None or isinstance(default, (float, Live)):
            values.append(default)
        else:
            shape = function.rule.usual_batch(parameter.name, length) + choice
            values.append(np.zeros(shape, np.int64) if parameter.record.dtype is int else zeros(shape))
    args = [
        x for x, parameter in zip(values[:positional], function.parameters) if x is None or x is not parameter.absent
    ]
    return f, args, {keyword: x for keyword, x in zip(keywords[positional:], values[positional:]) if keyword}


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    loading.entry_address(wait=True)
    if kernels.stand_ins:  # a kernel that one of them stood in for may be about to exist
        cpu.forget()
        for f in [f for group in list(by_key.values()) for f in group]:
            f._plans.discard(kernels.stand_ins)
        kernels.stand_ins.clear()
    warming.is_on = True
    try:
        yield
    finally:
        warming.is_on = False


def _torch_side() -> types.ModuleType:
    with importing():
        from .._frontends.torch import warming
    return warming


def _settle(f: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> None:
    """Compile this call, and the general kernels that stand in for others. Map coordinates need one in float64."""
    f(*args, **kwargs)
    call = describe(f, args, dict(kwargs))
    for computation in [call.computation, *[call.computation.in_float64()] * (call.real == "float32")]:
        kernels.settle(cpu.plan(computation, call.real, call.inputs, call.results, call.sizes).schedule.spec)


def _warm(f: Public, dtypes: Sequence[str], device: object, backward: bool) -> None:
    function, on_host = function_of(f), str(device) == "cpu"
    assert function is not None
    defaults = dict(zip(function.names, f._call_order.defaults))
    if needed := [p.name for p in function.parameters if p.is_free and defaults[p.name] is REQUIRED]:
        raise TypeError(f"warmup: the option {needed[0]} of {function.name} has no default; give a call in `calls`")
    for variant in function.variants(function.warm, defaults):
        for dtype in dtypes:
            own = working(dtype) if dtype == "bfloat16" else dtype  # which NumPy lacks
            for length in _LENGTHS * on_host:
                _, args, kwargs = _usual_call(f, function, variant, length, functools.partial(np.zeros, dtype=own))
                _settle(f, args, kwargs)
                if isinstance(function.rule, (AlongAxis, Joints)) and length:
                    # Their option `parents` makes a tree, which has another kernel than a chain.
                    call, given = describe(f, args, dict(kwargs)), f._signature.bind(*args, **kwargs)
                    given.arguments["parents"] = (-1,) * call.sizes[cast(Scan, call.computation).label]
                    _settle(f, given.args, given.kwargs)
            if backward or not on_host or "torch" in sys.modules:
                for length in _LENGTHS if on_host else _LENGTHS[1:]:  # A GPU is seldom given one point.
                    usual = functools.partial(_usual_call, f, function, variant, length)
                    _torch_side().warm_usual(usual, dtype, device, backward)


def warm_each(
    functions: Sequence[Callable[..., object]], dtypes: object, device: object, backward: bool
) -> Iterator[Callable[..., object]]:
    """Yields each function once it is ready."""
    names, parts = _names(dtypes), [_kernels_of(f) for f in functions]
    if str(device).partition(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f"warmup: device is {device!r}, but it takes 'cpu' or a CUDA device")
    if str(device).startswith("cuda") and not _torch_side().torch.cuda.is_available():
        raise ValueError(f"warmup: device is {device!r}, but torch sees no CUDA device")
    for f, own in zip(functions, parts):
        with _compiling():
            for part in own:
                _warm(part, names, "cpu" if str(device).startswith("cpu") else device, backward)
        yield f


def _scratch_like(out: Any) -> object:
    """Scratch memory with the same shape, dtype and strides."""
    if not isinstance(out, np.ndarray):
        return out.new_empty_strided(out.shape, out.stride()) if hasattr(out, "new_empty_strided") else out
    low, high = view_of(out).extent
    return np.ndarray.__new__(
        type(out), out.shape, out.dtype, bytearray(high - low), out.ctypes.data - low, out.strides
    )


def warmup(
    *functions: Callable[..., object],
    dtypes: object = ("float32", "float64"),
    device: object = "cpu",
    backward: bool = False,
    calls: Iterable[Example] = (),
) -> None:
    """Compile `functions`, so that no later call of them compiles. With no functions and no calls, all built-in ones.

    That holds for every option, layout, batch size and dtype of argument. Contiguous batches get their vector kernels
    here, and a layout that has none by then takes a general, slower kernel. Matrices past 4x4, the rarer lenses,
    `take`, sums and particular layouts are warmed through `calls`.

    Args:
        functions: Built-in or fused functions, or their Jacobians, or methods of a `Robot`. A method is compiled for
            every link and frame, unless a `functools.partial` picks them by keyword. Its `origins` need `calls`.
        dtypes: NumPy or torch dtypes, or their names. Lists and integers alone compute in float64.
        device: "cpu", or a CUDA device. That has no general kernel, so a layout that was not warmed still compiles.
        backward: Also compile the gradients of `calls`, and of each function's commonest call: contiguous arrays that
            all need one, with many points under one pose. Any other backward pass may still compile.
        calls: Triples `(f, args, kwargs)`. Each is called, with scratch memory in place of any `out`.

    Examples:
        >>> smallmat.warmup(smallmat.adjoint, dtypes=[np.float64])
        >>> scan = np.zeros((1000, 4), np.float32)
        >>> smallmat.warmup(calls=[(smallmat.transform_points, (np.eye(4, dtype=np.float32), scan[:, :3]), {})])
    """
    examples = list(calls)
    for example in examples:
        if not (
            isinstance(example, Sequence)
            and len(example) == 3
            and callable(example[0])
            and isinstance(example[2], Mapping)
        ):
            raise TypeError(f"warmup: calls holds a {type(example).__name__}, but it takes triples (f, args, kwargs)")
    for _ in warm_each(functions or ([] if examples else built_in_functions()), dtypes, device, backward):
        pass
    with _compiling():
        for f, args, kwargs in examples:
            kwargs = {name: _scratch_like(value) if name == "out" else value for name, value in kwargs.items()}
            if backward:
                _torch_side().differentiate(f, args, kwargs)
            else:
                f(*args, **kwargs)
