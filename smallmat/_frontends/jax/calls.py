"""The front end for calls in which some argument is a JAX array."""

from __future__ import annotations

import jax
import numpy as np

from ..._core.dtypes import FLOATS, has_large_values, name_of, working
from ..._dispatch.arguments import checked_dtype
from ..._dispatch.computing import call_for
from ..._dispatch.request import Argument, Request
from .primitive import apply


def read(name: str, value: jax.Array) -> Argument:
    dtype = name_of(value.dtype) if isinstance(value.dtype, np.dtype) else str(value.dtype)
    is_number = isinstance(value, jax.core.Tracer) and value.weak_type and not value.shape  # as `jit` passes one on
    return Argument(name, value, "jax", tuple(value.shape), checked_dtype(name, dtype), is_number)


def default_dtype() -> str:
    return str(jax.dtypes.canonicalize_dtype(np.float64))


def peek(value: jax.Array) -> np.ndarray | None:
    return None if isinstance(value, jax.core.Tracer) else np.asarray(value, np.float64)


def _is_in_host_memory(value: jax.Array) -> bool:
    return not isinstance(value, jax.core.Tracer) and [device.platform for device in value.sharding.device_set] == [
        "cpu"
    ]


def _constant(argument: Argument, dtype: str) -> np.ndarray:
    """Scalars may be indices or time stamps, and keep as many digits as JAX allows."""
    array = np.asarray(argument.value)
    narrow = array.astype(
        jax.dtypes.canonicalize_dtype(array.dtype if argument.dtype != "bfloat16" else working(dtype))
    )
    if argument.dtype not in FLOATS and not np.array_equal(narrow, array):
        raise ValueError(f"{argument.name} holds integers that do not fit 32 bits; turn on jax_enable_x64")
    if argument.dtype == "float64" and narrow.dtype != array.dtype and has_large_values(array):
        raise ValueError(
            f"{argument.name} holds numbers that float32 would round; subtract an origin, or turn on jax_enable_x64"
        )
    return narrow


def run(request: Request) -> object:
    if request.out is not None:
        raise request.wrong_out("none, as JAX arrays are immutable")
    computation, dtype = request.computation, request.dtype or default_dtype()
    if dtype == "float64" != default_dtype():
        raise TypeError(f"{request.name}: the result is float64, which jax would narrow; pass float32 arrays")
    own = [x.value for x in request.arguments if x.kind == "jax"]
    if not all(map(_is_in_host_memory, own)):
        operands = [x.value if x.kind == "jax" else _constant(x, dtype) for x in request.arguments]
        return request.returned(apply(dtype, computation, operands))
    # Through JAX, every new shape would have to be compiled.
    found = call_for(computation, dtype)(*[np.asarray(x.value) for x in request.arguments])
    device = next((x.device for x in own if x.committed), None)
    return request.returned(
        [jax.device_put(x, device, may_alias=True) for x in (found if type(found) is tuple else (found,))]
    )
