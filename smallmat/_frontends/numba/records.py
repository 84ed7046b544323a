"""A call on single records: the formula's scalar code is emitted in place, inside the user's function."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from ..._batch.body import Step, kernel_body
from ..._core.records import Dims
from ..._graph.graph import Instruction
from ..._graph.opcodes import ELEMENTARY, Opcode, Type
from ..._graph.routines import Routine
from ...cpu._arithmetic import Value
from ...cpu._deferred import loaded
from ...cpu._matrices import WithMatrices

_TYPES = {Type.BOOL: types.boolean, Type.INT64: types.int64, Type.FLOAT32: types.float32, Type.FLOAT64: types.float64}


@intrinsic
def borrowed(_: object, kind: types.Array) -> tuple[object, Callable[..., Value]]:
    """The same array with no owner, which must `keep` it alive."""

    def codegen(context: BaseContext, builder: ir.IRBuilder, _: object, args: Sequence[Value]) -> Value:
        array = context.make_array(kind)(context, builder, args[0])
        array.meminfo, array.parent = (cgutils.get_null_value(x.type) for x in (array.meminfo, array.parent))
        return array._getvalue()

    return kind(kind), codegen


@intrinsic
def keep(_: object, kind: types.Array) -> tuple[object, Callable[..., Value]]:
    return types.none(kind), lambda context, *_: context.get_dummy_value()


def inlined(routine: Routine, real: Type, dtypes: Sequence[str]) -> Callable[..., object]:
    """An intrinsic of (a tuple of inputs, a tuple of the array outputs) that returns the scalar outputs in `dtypes`."""
    scalars = [getattr(types, own.replace("bool", "boolean")) for x, own in zip(routine.outputs, dtypes) if not x.shape]

    def codegen(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[Value]) -> Value:
        def pointer(kind: types.Array, value: Value, shape: Dims, element: int) -> Value:
            index = [context.get_constant(types.intp, int(i)) for i in np.unravel_index(element, shape)]
            array = context.make_array(kind)(context, builder, value)
            sizes = [context.get_constant(types.intp, size) for size in shape]
            strides = cgutils.unpack_tuple(builder, array.strides, len(shape))
            return cgutils.get_item_pointer2(context, builder, array.data, sizes, strides, kind.layout, index)

        def rule(instruction: Instruction, args: list[Value]) -> Value:
            if instruction.opcode is not Opcode.INPUT:
                return WithMatrices(builder)(instruction, args)
            k, element = instruction.element
            kind, value = inputs[k]
            if isinstance(kind, types.Array):
                address = pointer(kind, value, routine.inputs[k], element)
                kind, value = kind.dtype, context.unpack_value(builder, kind.dtype, address, 1)
            return context.cast(builder, value, kind, _TYPES[instruction.type])

        inputs, outputs = (list(zip(kinds, cgutils.unpack_tuple(builder, x))) for kinds, x in zip(signature.args, args))
        stored = [str(types.unliteral(getattr(kind, "dtype", kind))) for kind, _ in inputs]
        body, found = kernel_body(Step.of(routine), real, stored, ELEMENTARY), list[Value]()
        values = body.graph.values(None, rule)
        for (shape, _), output in zip(routine.outputs, body.results.values()):
            own = _TYPES[body.graph.instructions[output[0]].type]
            if not shape:
                found.append(context.cast(builder, loaded(values[output[0]]), own, scalars[len(found)]))
                continue
            kind, array = outputs.pop(0)
            for element, i in enumerate(output):
                value = context.cast(builder, loaded(values[i]), own, kind.dtype)
                context.pack_value(builder, kind.dtype, value, pointer(kind, array, shape, element), 1)
        return context.make_tuple(builder, types.Tuple(scalars), found)

    return intrinsic(lambda _, inputs, outputs: (types.Tuple(scalars)(inputs, outputs), codegen))
