"""Dispatchers for formulas and for ready-made computations."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._core.records import Record
from .._graph.ops import Computation, Op, trace
from .arguments import Argument
from .broadcasting import Split, align_leading, broadcast, require_all_or_no_axes, split
from .dispatcher import Dispatcher, dynamo_twin
from .request import Binding, Constant
from .signature import ArgumentError, Parameter, parameters_of, record_of, result_annotations
from .timestamps import rebased

Variant = tuple[Any, ...]  # per parameter: a record shape, an option's value, or None

by_key: weakref.WeakValueDictionary[str, Function] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Function(Dispatcher):
    """A formula, traced once for each combination of record shapes and options.

    A last parameter `supplied` takes what the call itself supplies: a pixel's column and row, or a step's flag.
    `strict` is the broadcasting of fused functions.
    """

    def __init__(
        self,
        name: str,
        formula: Callable[..., Any],
        parameters: Sequence[Parameter] | None = None,
        results: Sequence[Record | None] | None = None,
        *,
        strict: bool = False,
    ) -> None:
        parameters = parameters or parameters_of(formula)
        super().__init__(name, parameters)
        self.formula, self.strict = formula, strict
        self.results = results or [record_of(x) for x in result_annotations(formula.__annotations__.get("return"))]
        self.roles: dict[str, int] = {}
        self.role_of: dict[str, str] = {}
        self.warm: Any = None
        self._ops: dict[Variant, Op] = {}
        self.key = f"{name}#{next(_numbers)}"
        by_key[self.key] = self
        self.call._torchdynamo_inline = dynamo_twin(self.key)
        self.call.function = self

    def prepare(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if "stamps" not in self.roles:
            return args
        at = self.roles["stamps"], self.roles["epoch"]
        times = rebased(self.name, args[at[0]], args[at[1]], args[self.roles["points"]])
        return args if times is None else tuple(times[at.index(k)] if k in at else x for k, x in enumerate(args))

    def op(self, variant: Variant) -> Op:
        if variant not in self._ops:
            given = [k for k, p in enumerate(self.parameters) if p.record is not None and variant[k] is not None]

            def formula(*records: Any) -> Any:
                args = list(variant)
                for k, record in zip(given, records):
                    args[k] = record
                return self.formula(*args, *([records[len(given) :]] if supplied else []))

            supplied = 2 if "image" in self.roles else 1 if "steps" in self.roles else 0
            shapes = [variant[k] for k in given] + [()] * supplied
            self._ops[variant] = trace(self.name, formula, shapes)
        return self._ops[variant]

    def variants(self) -> Iterator[Variant]:
        """Every valid one."""
        symbols = {
            x: p.record.sizes
            for p in self.parameters
            if p.record
            for s in p.record.shapes
            for x in s
            if isinstance(x, str)
        }
        lengths = itertools.product(*([n for n in sizes if n <= 4] for sizes in symbols.values()))
        for variant in dict.fromkeys(
            tuple(
                tuple(dict(zip(symbols, chosen)).get(x, x) for x in v) if isinstance(v, tuple) else v for v in pattern
            )
            for chosen in lengths
            for pattern in itertools.product(*(parameter.variants for parameter in self.parameters))
        ):
            if self.warm and not self.warm(dict(zip(self.names, variant))):
                continue
            with contextlib.suppress(ArgumentError):
                self.op(variant)
                yield variant

    def computations(self) -> Iterator[Computation]:
        return map(self.op, self.variants())

    def split(self, args: Sequence[Any], arguments: dict[int, Argument]) -> tuple[list[Split], Variant]:
        splits, variant, symbols = list[Split](), list[Any](), dict[str, tuple[int, str]]()
        for k, ((name, record, _, choices), value) in enumerate(zip(self.parameters, args)):
            if k in arguments and record is not None:
                splits.append(split(name, record, arguments[k].shape, self.role_of.get(name), symbols))
                variant.append(splits[-1].record)
            elif choices is None:
                variant.append(None)
            elif isinstance(value, str | bool | np.bool_ | None) and value in choices:
                variant.append(choices[choices.index(value)])
            else:
                raise ArgumentError(f"{name} is {value!r}, but it takes {' or '.join(map(repr, choices))}")
        return splits, tuple(variant)

    def bind(self, args: Sequence[Any], arguments: dict[int, Argument]) -> Binding:
        splits, variant = self.split(args, arguments)
        op = self.op(variant)
        if self.strict:
            require_all_or_no_axes(splits)
        if self.roles.keys() & {"points", "image"}:
            batch, appended = align_leading(splits)
        else:
            batch, appended = broadcast(splits), [0] * len(splits)
        sources: list[int | Constant] = list(arguments)
        indices = [
            (..., *[None] * count, *[slice(None)] * len(part.record)) if count else part.squeeze
            for part, count in zip(splits, appended)
        ]
        if "image" in self.roles:
            sources += [Constant(batch[-1]), Constant(batch[-2])]
            indices += [None, (..., None)]
        return Binding(op, tuple(sources), tuple(indices), batch)


class ComputationCall(Dispatcher):
    """A computation on operands that NumPy's rule lines up, with its result dtype fixed."""

    def __init__(self, computation: Computation, dtype: str) -> None:
        parameters = [Parameter(f"input {k}", Record(shape)) for k, shape in enumerate(computation.inputs)]
        super().__init__(computation.name, parameters)
        self.computation, self._dtype = computation, dtype

    def dtype(self, arguments: dict[int, Argument]) -> str:
        return self._dtype

    def bind(self, args: Sequence[Any], arguments: dict[int, Argument]) -> Binding:
        splits = [split(p.name, p.record, arguments[k].shape) for k, p in enumerate(self.parameters) if p.record]
        return Binding(self.computation, tuple(arguments), (None,) * len(splits), broadcast(splits))


_computation_calls: dict[tuple[str, str], ComputationCall] = {}


def call_for(computation: Computation, dtype: str) -> Any:
    """A function of (the operands, out), with a native entry of its own."""
    key = computation.key, dtype
    if key not in _computation_calls:
        _computation_calls[key] = ComputationCall(computation, dtype)
    return _computation_calls[key].call
