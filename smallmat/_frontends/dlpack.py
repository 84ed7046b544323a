"""Arrays of other libraries, such as CuPy. Results come back as the same kind where the library can make one."""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from .._core.dtypes import name_of
from .._core.locking import importing
from .._dispatch import arguments
from .._dispatch.call import Argument, Call
from .._dispatch.frontends import frontend
from .._native.structs import DL_CPU, DL_MANAGED, DL_PINNED
from . import host

_LEGACY_STREAM = 1  # CUDA's other handle, beside 0, for the stream that torch calls its default


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _maker(value: Any) -> ModuleType | None:
    module = value.__array_namespace__() if hasattr(value, "__array_namespace__") else sys.modules.get(_library(value))
    return module if hasattr(module, "from_dlpack") and hasattr(value, "shape") and hasattr(value, "dtype") else None


def _torch() -> ModuleType:
    with importing():
        import torch
    return torch


def is_on_host(value: Any) -> bool:
    return value.__dlpack_device__()[0] in (DL_CPU, DL_PINNED)


def to_numpy(value: Any) -> np.ndarray:
    is_bfloat = str(getattr(value, "dtype", "")) == "bfloat16"  # which NumPy's DLPack lacks
    return np.asarray(value) if is_bfloat else np.from_dlpack(value)


def _suits_torch(value: Any) -> bool:
    """torch aborts the process on a negative stride, and DLPack cannot describe a fractional one."""
    return all(stride >= 0 and stride % value.dtype.itemsize == 0 for stride in getattr(value, "strides", None) or ())


def to_torch(value: Any) -> Any:
    if value.__dlpack_device__()[0] == DL_MANAGED:  # which torch refuses under that name
        return _torch().as_tensor(
            value if _suits_torch(value) else value.copy(), device=f"cuda:{value.__dlpack_device__()[1]}"
        )
    # Passing the object, not a capsule, makes torch do the stream handshake.
    return _torch().from_dlpack(value if _suits_torch(value) else value.copy())


def read(name: str, value: Any) -> Argument:
    if _maker(value) is None and hasattr(value, "__array__") and not hasattr(value, "__cuda_array_interface__"):
        return arguments.read_foreign(name, value)
    if _maker(value) is None:
        return arguments.read(name, (to_numpy if is_on_host(value) else to_torch)(value))._replace(is_converted=True)
    dtype = value.dtype if isinstance(value.dtype, np.dtype) else np.from_dlpack(value).dtype
    return Argument(name, value, "dlpack", tuple(value.shape), arguments.checked_dtype(name, name_of(dtype)))


def default_dtype() -> str:
    return "float64"


def peek(value: Any) -> np.ndarray:
    return np.asarray(value.get() if hasattr(value, "get") else value, np.float64)


def _like(example: Any, array: Any, name: str) -> Any:
    module, dtype = _maker(example), str(array.dtype).removeprefix("torch.")
    assert module is not None
    if isinstance(array, np.ndarray) and dtype == "bfloat16":
        result = module.asarray(array, device=example.device)
    elif _library(example) == "cupy":
        # The result was made on CuPy's own stream, so it needs no handshake, and torch refuses one with the
        # per-thread default stream. A capsule has none.
        result = module.from_dlpack(_torch().to_dlpack(array))
    else:
        result = module.from_dlpack(array)
    if dtype == "float64" and str(result.dtype).endswith("float32"):
        raise TypeError(f"{name}: the result is float64, which {_library(example)} would narrow; pass float32 arrays")
    return result


def run(call: Call) -> object:
    foreign = [(x.name, x.value) for x in call.arguments if x.kind == "dlpack"]
    (first, example), out = foreign[0], call.out
    if out is not None and _library(out) != _library(example):
        raise call.wrong_out("their own kind")
    for name, value in [*foreign, ("out", example if out is None else out)]:
        if _library(value) != _library(example):
            raise TypeError(f"{call.name}: {name} is a {_library(value)} array, but it takes {first}'s kind")
        if value.__dlpack_device__() != example.__dlpack_device__():
            raise ValueError(f"{call.name}: {name} is on {value.device}, but it takes {first}'s device")

    def converted(convert: Callable[[Any], Any], kind: str) -> Call:
        own = copy.copy(call)
        own.arguments = [
            x._replace(value=convert(x.value), kind=kind) if x.kind == "dlpack" else x for x in own.arguments
        ]
        own.dtype = own.dtype or "float64"
        own.out = None if out is None else convert(out)
        own.pack, own.table = tuple, None
        return own

    with _own_stream(example):
        own = converted(to_numpy, "numpy") if is_on_host(example) else converted(to_torch, "torch")
        results: Any = host.run(own) if is_on_host(example) else frontend("torch").run(own)
        if out is None:
            arrays = map(np.asarray, results) if is_on_host(example) else results
            return call.returned([_like(example, array, call.name) for array in arrays])
        if not (is_on_host(example) or _suits_torch(out)):
            out[...] = _like(example, own.out, call.name)
        return out


@contextlib.contextmanager
def _own_stream(example: Any) -> Iterator[None]:
    """The handshake orders work but not lifetimes: an input must not be reused while our kernel reads it."""
    if is_on_host(example):
        yield
        return
    cuda, device = _torch().cuda, example.__dlpack_device__()[1]
    if _library(example) != "cupy":
        with cuda.device(device):
            yield
            cuda.current_stream().synchronize()
        return
    with example.device:
        pointer = sys.modules["cupy"].cuda.get_current_stream().ptr
        own = cuda.ExternalStream(pointer, device) if pointer > _LEGACY_STREAM else cuda.default_stream(device)
        with cuda.stream(own):
            yield
