"""Any other call: the compiled code hands its arrays to the public function, and so to the same kernels and threads.

That takes the GIL, which a long kernel gives up again while it runs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from ...cpu._arithmetic import Value


def leaves(nested: object) -> Iterator[np.ndarray]:
    if isinstance(nested, tuple):
        for item in nested:
            yield from leaves(item)
    elif nested is not None:
        yield cast(np.ndarray, nested)


class Forwarded(NamedTuple):
    """A call whose last arguments are these keywords. Numba cannot check the axes of what comes back, so this does."""

    function: Callable[..., object]
    keywords: tuple[str, ...]
    ndims: tuple[int, ...]

    def __call__(self, *args: object) -> tuple[object, ...]:
        count = len(args) - len(self.keywords)
        returned = self.function(*args[:count], **dict(zip(self.keywords, args[count:])))
        results = tuple(leaves(returned)) if self.ndims else ()
        if tuple([x.ndim for x in results]) != self.ndims:
            raise ValueError(f"{self.function!r}: inside @njit, a vector cannot be a row or a column; pass `v.ravel()`")
        return tuple([x if x.ndim else x.item() for x in results])


def forwarding(call: Forwarded, dtypes: Sequence[str]) -> Callable[..., object]:
    """An intrinsic from a tuple of arguments, with arrays borrowed, to that of the results, or to () with an `out`."""
    scalars = [types.boolean if dtype == "bool" else getattr(types, dtype) for dtype in dtypes]
    returned = types.Tuple([types.Array(x, ndim, "C") if ndim else x for x, ndim in zip(scalars, call.ndims)])

    def codegen(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[Value]) -> Value:
        python = context.get_python_api(builder)
        gil = python.gil_ensure()

        def boxed(kind: types.Type, value: Value) -> Value:
            if not isinstance(kind, types.Array):
                context.nrt.incref(builder, kind, value)
                return python.from_native_value(kind, value, context.get_env_manager(builder))
            dtype = python.unserialize(python.serialize_object(np.dtype(kind.dtype.name)))
            lent = python.nrt_adapt_ndarray_to_python(kind, value, dtype)
            python.decref(dtype)
            return lent

        objects = [boxed(*pair) for pair in zip(signature.args[0], cgutils.unpack_tuple(builder, args[0]))]
        function = python.unserialize(python.serialize_object(call))
        results = python.call_function_objargs(function, objects)
        for owned in (function, *objects):
            python.decref(owned)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, results)):
            python.gil_release(gil)
            # Python's own error is passed on. Unless the block looks like a `raise`, Numba counts references in loops.
            context.call_conv.set_static_user_exc(builder, RuntimeError)
            context.call_conv.return_exc(builder)
        native = python.to_native_value(returned, results).value
        python.decref(results)
        python.gil_release(gil)
        return native

    return intrinsic(lambda _, arguments: (returned(arguments), codegen))
