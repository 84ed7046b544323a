"""A call on single records: the formula's scalar code is emitted in place, inside the user's function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..._core.records import Dims
from ..._graph.lowering import for_kernel, with_gaps
from ..._graph.routines import Routine
from ...cpu._arithmetic import Arithmetic, Value, convert
from ...cpu._conversions import exact_parts, gap_between


@intrinsic
def borrowed(_: object, kind: types.Array) -> tuple[object, Callable[..., Value]]:
    """The same array with no owner, which must `keep` it alive."""

    def codegen(context: Any, builder: ir.IRBuilder, _: object, args: Sequence[Value]) -> Value:
        array = context.make_array(kind)(context, builder, args[0])
        array.meminfo, array.parent = (cgutils.get_null_value(x.type) for x in (array.meminfo, array.parent))
        return array._getvalue()

    return kind(kind), codegen


@intrinsic
def keep(_: object, kind: types.Array) -> tuple[object, Callable[..., Value]]:
    return types.none(kind), lambda context, *_: context.get_dummy_value()


def inlined(routine: Routine, single: bool) -> Any:
    """An intrinsic of (a tuple of inputs, a tuple of the array outputs) that returns the scalar outputs."""
    real = types.float32 if single else types.float64
    returned = types.Tuple(
        [types.boolean if output.boolean else real for output in routine.outputs if not output.shape]
    )
    scalars = [k for k, shape in enumerate(routine.inputs) if not shape]
    graph, gaps = with_gaps(for_kernel(routine.graph, single), scalars, scalars, len(routine.inputs))

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[Value]) -> Value:
        def pointer(kind: types.Array, value: Value, shape: Dims, element: int) -> Value:
            index = [context.get_constant(types.intp, int(i)) for i in np.unravel_index(element, shape)]
            array = context.make_array(kind)(context, builder, value)
            sizes = [context.get_constant(types.intp, size) for size in shape]
            strides = cgutils.unpack_tuple(builder, array.strides, len(shape))
            return cgutils.get_item_pointer2(context, builder, array.data, sizes, strides, kind.layout, index)

        def load(k: int, element: int, wanted: types.Type) -> Value:
            kind, value = inputs[k]
            if isinstance(kind, types.Array):
                kind, value = (
                    kind.dtype,
                    context.unpack_value(builder, kind.dtype, pointer(kind, value, routine.inputs[k], element), 1),
                )
            return context.cast(builder, value, kind, wanted)

        def parts(k: int) -> list[Value]:
            kind = getattr(inputs[k][0], "dtype", inputs[k][0])
            wide = (
                types.float64 if not isinstance(kind, types.Integer) else types.int64 if kind.signed else types.uint64
            )
            return exact_parts(builder, load(k, 0, wide), wide.name)

        inputs, outputs = (list(zip(kinds, cgutils.unpack_tuple(builder, x))) for kinds, x in zip(signature.args, args))
        arithmetic, found = Arithmetic(builder, single), []
        loaded = [{e: load(k, e, real) for e in graph.reads(k)} for k in range(len(inputs))]
        loaded += [{0: convert(builder, gap_between(builder, parts(a), parts(b)), arithmetic.real)} for a, b in gaps]
        for output, values in zip(routine.outputs, graph.evaluate(loaded, arithmetic)):
            if not output.shape:
                found.append(values[0])
                continue
            kind, array = outputs.pop(0)
            for element, value in enumerate(values):
                value = context.cast(builder, value, types.boolean if output.boolean else real, kind.dtype)
                context.pack_value(builder, kind.dtype, value, pointer(kind, array, output.shape, element), 1)
        return context.make_tuple(builder, returned, found)

    return intrinsic(lambda _, inputs, outputs: (returned(inputs, outputs), codegen))
