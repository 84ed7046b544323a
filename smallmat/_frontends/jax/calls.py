"""The front end for calls in which some argument is a JAX array."""

from __future__ import annotations

import jax
import numpy as np

from ..._batch.body import rounded_inputs
from ..._core.dtypes import FLOATS, LARGEST_COORDINATE, has_large_values, name_of, working
from ..._dispatch.arguments import checked_dtype
from ..._dispatch.call import Argument, Call
from ..._dispatch.computing import call_for
from .primitive import allowing_float64, apply

_LARGEST_ROUNDING_OF_TIMES = 1e-4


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


def _constant(argument: Argument, is_time: bool, dtype: str) -> np.ndarray:
    """In 32 bits unless JAX has 64 turned on, or the constant holds coordinates that need them."""
    array = np.asarray(argument.value)
    narrow = array.astype(
        jax.dtypes.canonicalize_dtype(array.dtype if argument.dtype != "bfloat16" else working(dtype))
    )
    if argument.dtype not in FLOATS and not np.array_equal(narrow, array):
        raise ValueError(f"{argument.name} holds integers that do not fit 32 bits; turn on jax_enable_x64")
    if argument.dtype != "float64" or narrow.dtype == array.dtype:
        return narrow
    # JAX has already rounded the traced times that a time stamp would be compared with.
    finite = abs(array) < LARGEST_COORDINATE
    if is_time and not np.allclose(narrow[finite], array[finite], rtol=0, atol=_LARGEST_ROUNDING_OF_TIMES):
        raise ValueError(
            f"{argument.name} holds numbers that float32 would round; subtract an origin, or turn on jax_enable_x64"
        )
    return array if has_large_values(array) else narrow


def run(call: Call) -> object:
    if call.out is not None:
        raise call.wrong_out("none, as JAX arrays are immutable")
    computation, dtype = call.computation, call.dtype or default_dtype()
    if dtype == "float64" != default_dtype():
        raise TypeError(f"{call.name}: the result is float64, which jax would narrow; pass float32 arrays")
    own = [x.value for x in call.arguments if x.kind == "jax"]
    if not all(map(_is_in_host_memory, own)):
        rounded = rounded_inputs(computation.routine)
        operands = [
            x.value if x.kind == "jax" else _constant(x, not record and k not in rounded, dtype)
            for k, (x, record) in enumerate(zip(call.arguments, computation.records))
        ]
        results = apply(dtype, computation, operands)
    else:  # Through JAX, every new shape would have to be compiled.
        found = call_for(computation, dtype)(*[np.asarray(x.value) for x in call.arguments])
        arrays, device = found if type(found) is tuple else (found,), next((x.device for x in own if x.committed), None)
        with allowing_float64(x.dtype for x in arrays):
            results = [jax.device_put(x, device, may_alias=True) for x in arrays]
    return call.returned(results if call.is_private else list(map(_as_jax_would, results)))


def _as_jax_would(result: jax.Array) -> jax.Array:
    """Without 64 bits turned on, float64 only passes from one of our kernels to the next."""
    return result.astype(np.float32) if result.dtype == "float64" != default_dtype() else result
