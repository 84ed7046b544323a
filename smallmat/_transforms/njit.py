"""Calls on single records inside a user's `@numba.njit`: the formula's scalar code is emitted in place.

Numba knows an array's number of axes but not its shape, so a call branches over the shapes that would fit.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils, errors
from numba.extending import intrinsic, overload, typeof_impl

from .._dispatch.forwarding import forwarder
from .._dispatch.function import Function, Variant
from .._dispatch.scans import ScanFunction
from .._dispatch.signature import Parameter
from .._graph.lowering import for_kernel
from .._graph.ops import Op
from ..cpu._arithmetic import Arithmetic
from .fuse import Fused
from .warmup import built_in_functions

_NUMBERS = (types.Float, types.Integer, types.Boolean)
_EXTRA_FACTORS = ("c", "d")  # compose's *more, which Numba cannot combine with a keyword


def _kernel(op: Op, single: bool) -> Any:
    """An intrinsic of (a tuple of inputs, a tuple of the array outputs) that returns the scalar outputs."""
    real = types.float32 if single else types.float64
    scalars = types.Tuple([types.boolean if output.boolean else real for output in op.outputs if not output.shape])
    graph = for_kernel(op.graph, single)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def pointer(kind: Any, value: Any, shape: tuple[int, ...], element: int) -> Any:
            index = [context.get_constant(types.intp, int(i)) for i in np.unravel_index(element, shape)]
            array = context.make_array(kind)(context, builder, value)
            sizes = [context.get_constant(types.intp, size) for size in shape]
            strides = cgutils.unpack_tuple(builder, array.strides, len(shape))
            return cgutils.get_item_pointer2(context, builder, array.data, sizes, strides, kind.layout, index)

        def load(kind: Any, value: Any, shape: tuple[int, ...], element: int) -> Any:
            if isinstance(kind, types.Array):
                value, kind = (
                    context.unpack_value(builder, kind.dtype, pointer(kind, value, shape, element), 1),
                    kind.dtype,
                )
            return context.cast(builder, value, kind, real)

        inputs, outputs = (zip(kinds, cgutils.unpack_tuple(builder, arg)) for kinds, arg in zip(signature.args, args))
        loaded = [{e: load(*x, op.inputs[k], e) for e in graph.reads(k)} for k, x in enumerate(inputs)]
        returned = []
        for output, values in zip(op.outputs, graph.evaluate(loaded, Arithmetic(builder, single))):
            if not output.shape:
                returned.append(values[0])
                continue
            kind, array = next(outputs)
            for element, value in enumerate(values):
                value = context.cast(builder, value, types.boolean if output.boolean else real, kind.dtype)
                context.pack_value(builder, kind.dtype, value, pointer(kind, array, output.shape, element), 1)
        return context.make_tuple(builder, scalars, returned)

    return intrinsic(lambda _, inputs, outputs: (scalars(inputs, outputs), codegen))


def _is_absent(kind: Any) -> bool:
    return kind is None or isinstance(kind, types.NoneType) or (isinstance(kind, types.Omitted) and kind.value is None)


def _fits(name: str, parameter: Parameter, kind: Any, choice: Any) -> bool:
    if _is_absent(kind):
        return choice is None
    if isinstance(kind, types.Omitted):
        kind = kind.value
    if parameter.record is None:
        if isinstance(kind, types.Type) and not isinstance(kind, types.Literal):
            raise errors.TypingError(f"{name}: {parameter.name} must be a constant inside @njit")
        return bool(getattr(kind, "literal_value", kind) == choice)
    if isinstance(kind, types.Array):
        return isinstance(kind.dtype, _NUMBERS) and choice is not None and kind.ndim == len(choice)
    return isinstance(kind, (*_NUMBERS, float, int)) and choice == ()


def _candidates(functions: Sequence[Function], kinds: dict[str, Any]) -> Iterator[tuple[Function, Variant]]:
    for function in functions:
        if all(_is_absent(kind) for name, kind in kinds.items() if name not in (*function.names, "out")):
            for variant in function.variants():
                if all(_fits(function.name, p, kinds[p.name], x) for p, x in zip(function.parameters, variant)):
                    yield function, variant


def _branch(k: int, function: Function, variant: Variant, kinds: dict[str, Any]) -> list[str]:
    op, has_out = function.op(variant), not _is_absent(kinds.get("out"))
    arrays = [(p.name, shape) for p, shape in zip(function.parameters, variant) if p.record and shape is not None]
    inputs = [name for name, _ in arrays]
    if "stamps" in function.roles:
        stamps, epoch = function.names[function.roles["stamps"]], function.names[function.roles["epoch"]]
        wide = "np.int64" if all(isinstance(kinds[name], types.Integer) for name in (stamps, epoch)) else "np.float64"
        inputs = [{stamps: f"{wide}({stamps}) - {wide}({epoch})", epoch: "0"}.get(name, name) for name in inputs]
    lines, results, made = list[str](), list[str](), list[str]()
    for at, output in enumerate(op.outputs):
        if not output.shape:
            results.append(f"_scalars[{at - len(made)}]")
            continue
        made.append("out" if has_out else f"_result{at}")
        results.append(made[-1])
        lines += (
            [] if has_out else [f"_result{at} = np.empty({output.shape}, {'np.bool_' if output.boolean else '_real'})"]
        )
    lines.append(f"_scalars = _kernel{k}(({', '.join(inputs)},), ({''.join(name + ', ' for name in made)}))")
    if has_out:
        arrays.append(("out", op.outputs[0].shape))
        lines += [] if made else ["out[()] = _scalars[0]"]
    tests = [f"{name}.shape[{axis}] == {size}" for name, shape in arrays for axis, size in enumerate(shape)]
    returned = "out" if has_out else ", ".join(results)
    return [f"if {' and '.join(tests) or True}:", *(f"    {line}" for line in [*lines, f"return {returned}"])]


def _implementation(public: Any, signature: inspect.Signature, kinds: dict[str, Any]) -> Any:
    name, functions = public.__name__, public._functions
    if isinstance(functions[0], ScanFunction) or "image" in functions[0].roles:
        raise errors.TypingError(f"{name} works on whole batches, so call it outside @njit")
    found = list(_candidates(functions, kinds))
    takes = ", ".join(
        f"{p.name} {p.record or p.choices}".replace("..., ", "").replace("...", "") for p in functions[0].parameters
    )
    if not found:
        raise errors.TypingError(f"{name}: inside @njit it takes single records, as arrays or numbers: {takes}")
    if not _is_absent(out := kinds.get("out")):
        found = [(f, v) for f, v in found if _suits_out(f.op(v), out)]
        if not found:
            raise errors.TypingError(f"{name}: out is {out}, but it takes a writeable float array like the one result")
    dtypes = {kind.dtype for key, kind in kinds.items() if key != "out" and isinstance(kind, types.Array)}
    single = types.float32 in dtypes and types.float64 not in dtypes

    namespace = {"np": np, "_real": np.float32 if single else np.float64}
    lines = []
    for k, (function, variant) in enumerate(found):
        namespace[f"_kernel{k}"] = _kernel(function.op(variant), single)
        lines += _branch(k, function, variant, kinds)
    lines.append(
        f"raise ValueError({f'{name}: an array has the wrong shape; it takes {takes}, and an out like the result'!r})"
    )
    return forwarder(signature, name, lines, namespace)


def _suits_out(op: Op, out: Any) -> bool:
    if len(op.outputs) > 1 or not isinstance(out, types.Array) or not out.mutable:
        return False
    return out.ndim == len(op.outputs[0].shape) and isinstance(
        out.dtype, types.Boolean if op.outputs[0].boolean else types.Float
    )


def _register(public: Any, target: Any) -> None:
    """Numba takes keywords only as ordinary parameters, and wants the same signature twice."""
    parameters, plain = [], inspect.Parameter.POSITIONAL_OR_KEYWORD
    for p in inspect.signature(public).parameters.values():
        if p.kind == p.VAR_POSITIONAL:
            parameters += [inspect.Parameter(name, plain, default=None) for name in _EXTRA_FACTORS]
        else:
            late = p.default is p.empty and any(q.default is not q.empty for q in parameters)
            parameters.append(inspect.Parameter(p.name, plain, default=None if late else p.default))
    signature = inspect.Signature(parameters)
    namespace = {"_choose": lambda kinds: _implementation(public, signature, kinds)}
    kinds = ", ".join(f"{name!r}: {name}" for name in signature.parameters)
    typer = forwarder(signature, public.__name__, [f"return _choose({{{kinds}}})"], namespace)
    # Only inlining at this level lets Numba drop the reference counting of views such as a[i].
    overload(target, prefer_literal=True, inline="always", strict=False)(typer)


@typeof_impl.register(Fused)
def _type_of_fused(fused: Fused, context: Any) -> Any:
    """Fused functions are made at any time, so each is registered when Numba first meets it."""
    from numba.core.registry import cpu_target

    if "_numba_type" not in vars(fused):
        _register(fused, fused.func)
        cpu_target.typing_context.refresh()
        vars(fused)["_numba_type"] = cpu_target.typing_context.resolve_value_type(fused.func)
    return vars(fused)["_numba_type"]


for _public in built_in_functions():
    _register(_public, _public)
