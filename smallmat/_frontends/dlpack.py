"""Arrays of other libraries, such as JAX and CuPy. Results come back as the same kind."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import numpy as np

from .._core.locking import lazy
from .._dispatch import host
from .._dispatch.request import Request, pack
from .._native.structs import DL_CPU, DL_PINNED


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0].replace("jaxlib", "jax")


def is_on_host(value: Any) -> bool:
    return value.__dlpack_device__()[0] in (DL_CPU, DL_PINNED)


def to_numpy(value: Any) -> np.ndarray:
    return np.asarray(value) if str(value.dtype) == "bfloat16" else np.from_dlpack(value)  # NumPy's DLPack lacks it


def _suits_torch(value: Any) -> bool:
    """torch aborts the process on a negative stride, and DLPack cannot describe a fractional one."""
    return all(stride >= 0 and stride % value.dtype.itemsize == 0 for stride in getattr(value, "strides", None) or ())


def to_torch(value: Any) -> Any:
    # Passing the object, not a capsule, makes torch do the stream handshake.
    return lazy("_frontends.torch.state").torch.from_dlpack(value if _suits_torch(value) else value.copy())


def _like(example: Any, array: Any, name: str) -> Any:
    module = (
        example.__array_namespace__() if hasattr(example, "__array_namespace__") else sys.modules[_library(example)]
    )
    dtype = str(array.dtype).removeprefix("torch.")
    if isinstance(array, np.ndarray) and (_library(example) == "jax" or dtype == "bfloat16"):
        result = module.asarray(array, device=example.device)
    else:
        result = module.from_dlpack(array)
    if dtype == "float64" and str(result.dtype).endswith("float32"):
        raise TypeError(f"{name}: the result is float64, which {_library(example)} would narrow; pass float32 arrays")
    return result


def run(request: Request) -> Any:
    foreign = {k: x.value for k, x in request.arguments.items() if x.kind == "dlpack"}
    first, example = next(iter(foreign.items()))
    out = request.out
    if out is not None and (_library(example) == "jax" or _library(out) != _library(example)):
        raise request.wrong_out("none, as JAX arrays are immutable" if _library(example) == "jax" else "their own kind")
    for name, value in [*((request.names[k], x) for k, x in foreign.items()), ("out", example if out is None else out)]:
        if _library(value) != _library(example):
            raise TypeError(
                f"{request.name}: {name} is a {_library(value)} array, but it takes {request.names[first]}'s kind"
            )
        if value.__dlpack_device__() != example.__dlpack_device__():
            raise ValueError(
                f"{request.name}: {name} is on {value.device}, but it takes {request.names[first]}'s device"
            )

    def converted(convert: Any, kind: str) -> Request:
        arguments = {
            k: x._replace(value=convert(x.value), kind=kind) if k in foreign else x
            for k, x in request.arguments.items()
        }
        args = (*request.args[:-1], None if out is None else convert(out))
        return request._replace(arguments=arguments, args=args, plans=None, dtype=request.dtype or "float64")

    with _own_stream(example):
        if is_on_host(example):
            result = host.run(converted(to_numpy, "numpy"))
        else:
            on_device = converted(to_torch, "torch")
            result = lazy("_frontends.torch.calls").run(on_device)
            if out is not None and not _suits_torch(out):
                out[...] = _like(example, on_device.out, request.name)
        if out is not None:
            return out
        results = result if isinstance(result, tuple) else (result,)
        return pack([_like(example, np.asarray(x) if is_on_host(example) else x, request.name) for x in results])


@contextlib.contextmanager
def _own_stream(example: Any) -> Any:
    """The handshake orders work but not lifetimes: an input must not be reused while our kernel reads it."""
    if is_on_host(example):
        yield
        return
    cuda, device = lazy("_frontends.torch.state").torch.cuda, example.__dlpack_device__()[1]
    if _library(example) != "cupy":
        with cuda.device(device):
            yield
            cuda.current_stream().synchronize()
        return
    with example.device:
        pointer = sys.modules["cupy"].cuda.get_current_stream().ptr
        with cuda.stream(cuda.ExternalStream(pointer, device) if pointer else cuda.default_stream(device)):
            yield
