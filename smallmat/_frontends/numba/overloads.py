"""Typing a call inside `@njit`, and writing its body.

Numba knows an array's number of axes but not its shape, so the body branches over the single records that would fit.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import errors
from numba.core.registry import cpu_target
from numba.extending import overload

from ..._batch.body import rounded_inputs
from ..._core.dtypes import INTEGERS, LARGEST_COORDINATE, LARGEST_ROUNDING
from ..._core.records import Dims
from ..._dispatch.call import Call, packed
from ..._dispatch.dispatcher import needs_float64
from ..._dispatch.function import Function, Variant
from ..._dispatch.public import Public, function_of
from ..._dispatch.signature import Parameter
from ..._graph.opcodes import Type
from ..._graph.session import Arrays, tracing_for
from ..._graph.zeros import TOLERANCE, Zeros
from .batches import Forwarded, forwarding
from .caching import stamping
from .records import borrowed, inlined, keep

Kinds = Mapping[str, Any]  # Numba's type of each argument, or the default of one that was left out
_NUMBERS = (types.Float, types.Integer, types.Boolean, float, int)
_IS_LARGE = f"(abs(np.float32({{0}}) - np.float64({{0}})) > {LARGEST_ROUNDING} and abs({{0}}) <= {LARGEST_COORDINATE})"
_MOST_BRANCHES = 8  # beyond this, only the common variants are emitted in place


def _defined(
    name: str, defaults: Mapping[str, object], body: Sequence[str], namespace: dict[str, object]
) -> Callable[..., Any]:
    """Numba reads an overload's own parameters and bytecode, so it has to be written out and run."""
    empty = inspect.Parameter.empty
    parameters = [key if default is empty else f"{key}=_defaults[{key!r}]" for key, default in defaults.items()]
    scope: dict[str, Any] = {**namespace, "_defaults": defaults}
    exec("\n    ".join([f"def _body({', '.join(parameters)}):", *body]), scope)
    scope["_body"].__name__ = scope["_body"].__qualname__ = name
    return scope["_body"]  # type: ignore[no-any-return,unused-ignore]


def _known(kind: Any) -> Any:
    """The value of an argument that has one at compile time, and otherwise its type."""
    if isinstance(kind, types.NoneType):
        return None
    return kind.value if isinstance(kind, types.Omitted) else getattr(kind, "literal_value", kind)


def _fits(name: str, parameter: Parameter, kind: Any, choice: Any) -> bool:
    """Whether an argument could be a batch of such records, or is that option."""
    if parameter.record is None:
        if (parameter.choices is not None or parameter.is_free) and isinstance(kind, types.Type):
            raise errors.TypingError(f"{name}: {parameter.name} must be a constant inside @njit")
        return parameter.choices is None or bool(kind == choice)
    if kind is None or choice is None:
        return kind is choice
    is_shortest = len(choice) == min(map(len, parameter.record.shapes))  # a column would look like a batch
    if isinstance(kind, types.Array):
        return isinstance(kind.dtype, _NUMBERS) and is_shortest and kind.ndim >= len(choice)
    return isinstance(kind, _NUMBERS) and choice == ()


class _Typing:
    def __init__(self, public: Public, function: Function, kinds: Kinds) -> None:
        self.public, self.function, self.name = public, function, function.name
        self.kinds = {key: _known(kind) for key, kind in kinds.items()}
        self.has_out = self.kinds.get("out") is not None
        self.namespace: dict[str, object] = {"np": np, "_borrowed": borrowed, "_keep": keep, "_stamp": stamping(public)}

    def _admits(self, variant: Mapping[str, Any]) -> bool:
        return all(_fits(self.name, p, self.kinds[p.name], variant[p.name]) for p in self.function.parameters)

    def _call(self, variant: Variant) -> Call:
        """For arrays of these types, whose batch axes have length 1, or 2 where they are an image's or a chain's."""
        args: list[object] = []
        for parameter, choice in zip(self.function.parameters, variant):
            kind = self.kinds[parameter.name]
            if parameter.record is not None and isinstance(kind, types.Array):
                shape = (1,) * kind.ndim + (2,) * len(self.function.rule.lead(parameter.name)) + choice
                args.append(np.zeros(shape[len(shape) - kind.ndim :], kind.dtype.name))
            elif parameter.record is not None:
                args.append(parameter.absent if choice is None else 0.0 if isinstance(kind, types.Float) else 0)
            elif parameter.is_free:
                args.append(kind)
            else:  # an axis changes no type, and the first is always one
                args.append(kind if parameter.choices else 0 if isinstance(kind, int | types.Integer) else None)
        try:
            return self.function.check(self.function.read([*args, None]))
        except (TypeError, ValueError) as error:
            raise errors.TypingError(str(error)) from None

    def _nested(self, call: Call, results: Sequence[str]) -> str:
        def code(value: object) -> str:
            if not isinstance(value, tuple):
                return "None" if value is None else next(names)
            items = "".join(f"{code(item)}, " for item in value)
            self.namespace[type(value).__name__] = type(value)
            return f"({items})" if type(value) is tuple else f"{type(value).__name__}({items})"

        names, shapes = iter(results), call.computation.result_shapes(call.sizes)
        dtypes = call.computation.result_dtypes(call.dtype or "float64", ())
        return "None" if self.has_out else code(packed(call.pack, list(map(np.zeros, shapes, dtypes))))

    def _check(self, zeros: Zeros, name: str, shape: Dims) -> list[str]:
        places = [", ".join(map(str, np.unravel_index(element, shape))) for element in zeros.elements]
        tests = " or ".join(f"abs(float({name}[{place}])) > {TOLERANCE}" for place in places)
        return [f"if {tests}:", f"    raise ValueError({f'{self.name}: {zeros.static_complaint}'!r})"]

    def _branch(self, k: int, variant: Variant, call: Call) -> list[str]:
        with tracing_for(Arrays("numpy", dtype := call.dtype or "float64")):
            routine = self.function.routine(variant)
        arrays = [(p.name, x) for p, x in zip(self.function.parameters, variant) if p.record and x is not None]
        dtypes, results, made = call.computation.result_dtypes(dtype, ()), list[str](), list[str]()
        lines = [line for zeros in routine.zeros for line in self._check(zeros, *arrays[zeros.operand])]
        for at, (output, own) in enumerate(zip(routine.outputs, dtypes)):
            if output.shape:
                made.append("out" if self.has_out else f"_result{at}")
                lines += (
                    [] if self.has_out else [f"_result{at} = np.empty({output.shape}, np.{own}{'_' * output.boolean})"]
                )
            results.append(made[-1] if output.shape else f"_scalars[{at - len(made)}]")

        def kernel(real: str) -> str:
            self.namespace[f"_kernel{k}_{real}"] = inlined(routine, Type(real), dtypes)
            return f"_kernel{k}_{real}(({''.join(f'{x}, ' for x, _ in arrays)}), ({''.join(f'{x}, ' for x in made)}))"

        real = "float64" if needs_float64(routine, call.arguments) else dtype
        numbers = [
            j for j, (name, _) in enumerate(arrays) if real == "float32" and isinstance(self.kinds[name], _NUMBERS)
        ]
        # Whether float32 would spoil a number is known only when the call is made.
        large = [_IS_LARGE.format(arrays[j][0]) for j in numbers if j in rounded_inputs(routine)]
        lines.append(
            f"_scalars = {kernel('float64')} if {' or '.join(large)} else {kernel(real)}"
            if large
            else f"_scalars = {kernel(real)}"
        )
        if self.has_out:
            arrays.append(("out", routine.outputs[0].shape))
            lines += [] if made else ["out[()] = _scalars[0]"]
        tests = [f"{name}.shape[{axis}] == {size}" for name, shape in arrays for axis, size in enumerate(shape)]
        return [
            f"{'el' * bool(k)}if {' and '.join(tests) or True}:",
            *(f"    {x}" for x in [*lines, f"_returned = {self._nested(call, results)}"]),
        ]

    def _forward(self, call: Call) -> list[str]:
        _, defaults, _, positional = self.public._call_order
        names = [(k, name) for k, name in enumerate([*self.function.names, "out"]) if name in self.kinds]
        passed = [
            (k, name) for k, name in names if self.kinds[name] is not None or (k < positional and defaults[k] is None)
        ]
        shapes = [] if self.has_out else call.computation.result_shapes(call.sizes)
        forwarded = Forwarded(
            self.public, tuple(name for k, name in passed if k >= positional), tuple(map(len, shapes))
        )
        self.namespace["_forward"] = forwarding(forwarded, call.computation.result_dtypes(call.dtype or "float64", ()))
        results = [f"_results[{k}]" for k in range(len(shapes))]
        return [
            f"_results = _forward(({''.join(f'{name}, ' for _, name in passed)}))",
            f"_returned = {self._nested(call, results)}",
        ]

    def _check_out(self, call: Call) -> None:
        out, (first, *others) = self.kinds["out"], call.computation.results
        wanted = {"bool": types.Boolean, "int64": types.Integer}.get(str(first.dtype), types.Float)
        is_like = isinstance(out, types.Array) and out.ndim == len(call.computation.result_shapes(call.sizes)[0])
        if others or not (is_like and out.mutable and isinstance(out.dtype, wanted)):
            raise errors.TypingError(f"{self.name}: out is {out}, but it takes a writeable array like the one result")

    def _on_borrowed_arrays(self, lines: list[str]) -> list[str]:
        """Counting references in each branch would cost a small call three times its arithmetic."""
        arrays = [name for name, kind in self.kinds.items() if isinstance(kind, types.Array)]
        start = [line for name in arrays for line in (f"_own_{name} = {name}", f"{name} = _borrowed({name})")]
        end = [f"_keep(_own_{name})" for name in arrays]
        return [*start, *lines, *end, "return _own_out" if self.has_out else "return _returned"]

    def body(self) -> list[str]:
        function = self.function
        takes = ", ".join(f"{p.name} {p.record or p.choices}" for p in function.parameters if p.record or p.choices)
        variants = list(itertools.islice(function.variants(self._admits, self.kinds), _MOST_BRANCHES + 1))
        if not variants:
            raise errors.TypingError(f"{self.name}: inside @njit it takes arrays or numbers: {takes}")
        call = self._call(variants[0])
        if self.has_out:
            self._check_out(call)
        if call.computation.rank or any(result.dtype in INTEGERS for result in call.computation.results):
            return self._on_borrowed_arrays(self._forward(call))
        has_others = len(variants) > _MOST_BRANCHES or function.has_symbols
        if has_others:
            variants = list(function.variants(lambda x: self._admits(x) and function.warm(x), self.kinds))
        lines = [line for k, variant in enumerate(variants) for line in self._branch(k, variant, self._call(variant))]
        complaint = f"{self.name}: an array has the wrong shape; it takes {takes}, and an out like the result"
        otherwise = self._forward(call) if has_others else [f"raise ValueError({complaint!r})"]
        return self._on_borrowed_arrays([*lines, "else:", *(f"    {x}" for x in otherwise)] if lines else otherwise)


def _register(public: Public, function: Function) -> types.Function:
    """Numba takes keywords only as ordinary parameters, and cannot have one beside `*more`."""
    own, defaults = public._signature.parameters, dict[str, object]()
    for name in [*function.names, *["out"] * ("out" in own)]:
        is_factor = name in function.names and function.parameters[function.names.index(name)].absent is not None
        default = None if is_factor or name not in own else own[name].default
        is_late = default is inspect.Parameter.empty and any(x is not default for x in defaults.values())
        defaults[name] = None if is_late else default

    def implementation(kinds: Kinds) -> Callable[..., Any]:
        typing = _Typing(public, function, kinds)
        return _defined(function.name, defaults, ["_stamp()", *typing.body()], typing.namespace)

    kinds = ", ".join(f"{name!r}: {name}" for name in defaults)
    typer = _defined(function.name, defaults, [f"return _choose({{{kinds}}})"], {"_choose": implementation})
    stand_in = _defined(function.name, defaults, ["pass"], {})
    # Only inlining at this level lets Numba drop the reference counting of views such as a[i].
    overload(stand_in, prefer_literal=True, inline="always", strict=False)(typer)
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(stand_in)


def _refuse(f: Callable[..., object]) -> None:
    advice = (
        "index the array, as in `x[indices]`" if f.__name__ == "take" else "call it outside, and pass its result in"
    )

    def typer(*args: object, **kwargs: object) -> None:
        raise errors.TypingError(f"{f.__name__}: it cannot be called inside @njit; {advice}")

    overload(f, strict=False)(typer)


@functools.cache
def _refuse_python_functions() -> None:
    """Numba would say that smallmat has no such attribute."""
    package = sys.modules["smallmat"]
    for name in package.__all__:
        if inspect.isfunction(f := vars(package).get(name)):
            _refuse(f)
    cpu_target.typing_context.refresh()


def type_of(public: Public) -> types.Function | None:
    _refuse_python_functions()
    function = function_of(public)
    if function is not None and "_numba_type" not in vars(public):
        vars(public)["_numba_type"] = _register(public, function)
    return vars(public).get("_numba_type")
