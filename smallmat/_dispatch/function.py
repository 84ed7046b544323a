"""The dispatcher of a formula, which is traced once for each combination of record shapes and options."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from .._batch.computation import Computation, Result
from .._batch.lookups import Lookup, with_lookups
from .._core.records import Dims, Record
from .._core.take import Take, TakeOptions
from .._graph import zeros
from .._graph.arrays import Symbolic
from .._graph.nodes import building_with
from .._graph.opcodes import Type
from .._graph.routines import Routine, trace
from .._graph.session import current
from .batch_rules import BatchRule
from .call import Binding, Call, Pack, Variant
from .dispatcher import Dispatcher
from .errors import ArgumentError
from .shapes import Split, Symbols, split
from .signature import Parameter, option_key, parameters_of, record_of, require, result_annotations

Warm = Callable[[Mapping[str, Any]], bool]
Links = tuple[tuple[int, ...], ...]
_SHORT_SYMBOL = 4


class Form(NamedTuple):
    """How a user's function returns its results. A dtype is None where the type of the result's nodes says it."""

    pack: Pack | None
    dtypes: Sequence[str | None]


class Function(Dispatcher):
    """`results` annotates the formula's results. `warm` says which of the variants `warmup` compiles."""

    def __init__(
        self,
        name: str,
        formula: Callable[..., object],
        rule: BatchRule | None = None,
        parameters: Sequence[Parameter] | None = None,
        results: Sequence[Record | None] | None = None,
        warm: Warm | None = None,
        form: Callable[[Variant], Form] | None = None,
        links: Callable[[Variant], Links] | None = None,
    ) -> None:
        super().__init__(name, parameters or parameters_of(formula))
        self.formula, self.rule, self.warm = formula, rule or BatchRule(), warm or (lambda variant: True)
        self.results = results or [record_of(x) for x in result_annotations(formula.__annotations__.get("return"))]
        self._form, self._links = form, links
        self._routines: dict[Hashable, Routine] = {}

    def routine(self, variant: Variant) -> Routine:
        key = variant if self.source is None else (option_key(variant), current.arrays)
        if key not in self._routines:
            given = [k for k, p in enumerate(self.parameters) if p.record and not p.is_index and variant[k] is not None]

            def formula(*records: Symbolic) -> object:
                args = list(variant)
                for k, record in zip(given, records):
                    args[k] = record
                    _expect_zeros(self.parameters[k], record)
                return self.formula(*args, *([records[len(given) :]] if self.rule.supplied else []))

            shapes = [variant[k] for k in given] + [()] * self.rule.supplied
            with building_with(None):  # A formula is the same whether or not a user's function is first to call it.
                routine = trace(self.name, formula, shapes, [type_of(self.parameters[k].record) for k in given])
            self._routines.setdefault(key, routine)
        return self._routines[key]

    @property
    def has_symbols(self) -> bool:
        return any(isinstance(x, str) for p in self.parameters if p.record for shape in p.record.shapes for x in shape)

    def variants(self, admits: Warm, given: Mapping[str, object] = {}) -> Iterator[Variant]:
        """Every valid one that is admitted, and in which symbols are short. A fused function's options are `given`."""
        choices = [(given[p.name],) if p.is_free else p.variants for p in self.parameters]
        records = [p.record for p in self.parameters if p.record]
        symbols = {
            x: record.sizes for record in records for shape in record.shapes for x in shape if isinstance(x, str)
        }
        lengths = itertools.product(*([n for n in sizes if n <= _SHORT_SYMBOL] for sizes in symbols.values()))
        for variant in dict.fromkeys(
            tuple(
                tuple(dict(zip(symbols, chosen)).get(x, x) for x in v) if isinstance(v, tuple) else v for v in pattern
            )
            for chosen in lengths
            for pattern in itertools.product(*choices)
        ):
            if admits(dict(zip(self.names, variant))):
                with contextlib.suppress(ArgumentError):
                    self.routine(variant)
                    yield variant

    def _split(self, call: Call) -> tuple[dict[int, Split], Variant]:
        splits, variant, symbols = dict[int, Split](), list[Any](), Symbols()
        for k, (parameter, value) in enumerate(zip(self.parameters, call.objects)):
            name, choices = parameter.title or parameter.name, parameter.choices
            if k in call.arrays and parameter.record is not None and not parameter.is_index:
                is_batch = k in call.takes and bool(call.arrays[call.takes[k]].shape)
                splits[k] = split(name, parameter.record, _shape(call, k), self.rule.lead(name), symbols, is_batch)
                variant.append(splits[k].record)
            elif choices is None:
                variant.append(value if parameter.is_free else None)
            elif isinstance(value, str | bool | np.bool_ | None) and value in choices:
                variant.append(choices[choices.index(value)])
            else:
                raise ArgumentError(f"{name} is {value!r}, but it takes {' or '.join(map(repr, choices))}")
        return splits, tuple(variant)

    def line_up(self, call: Call) -> Binding:
        """A binding whose computation has no results yet."""
        splits, variant = self._split(call)
        routine = self.routine(variant)  # Its complaints come before those about batch axes.
        try:
            batch, starts = self.rule.place(list(splits.values()))
        except ArgumentError as error:
            raise _about_shared_axes(call) or error from None
        spans = [self.rule.labels(part, start, batch) for part, start in zip(splits.values(), starts)]
        if self.source is not None:
            self.source.admit_sharing(routine, spans, batch)
        inputs, sources, lookups = list(spans), list(splits), list[Lookup]()
        for j, (k, part) in enumerate(splits.items()):
            if k in call.takes:
                indices, taken = call.arrays[call.takes[k]], _take(call, k)
                (axis, missing, *_), shared = taken._options, taken._batch_dims
                end = axis + len(indices.shape) - shared
                require(end <= len(part.batch), f"{part.name} is taken along axis {axis}, but it takes a batch axis")
                inputs[j] = (*spans[j][:axis], len(batch) + len(lookups), *spans[j][end:])
                lookups.append(Lookup(len(inputs), missing, True, indices.name))
                inputs.append(spans[j][:shared] + spans[j][axis:end])
                sources.append(call.takes[k])
        computation = Computation(routine, len(batch), tuple(inputs), (), tuple(lookups), links=self.links(variant))
        return Binding(computation, tuple(sources), variant, batch, list(splits.values()), starts, spans)

    def pack(self, variant: Variant) -> Pack | None:
        """What makes the return value from the results, if they are not returned as they are."""
        return self._form(variant).pack if self._form else None

    def links(self, variant: Variant) -> Links:
        """As in a `Computation`."""
        return self._links(variant) if self._links else ()

    def assemble(self, call: Call, binding: Binding, results: Sequence[Result], needed: Sequence[int] = ()) -> Binding:
        """The binding with these results. A record adds nothing to them where a lookup that is `needed` is absent."""
        begun, splits = binding.computation, binding.splits
        may_miss = tuple(lookup.missing is not None for lookup in begun.lookups)
        through = tuple(map(begun.lookup_of, begun.inputs[: len(splits)]))
        routine = with_lookups(begun.routine, may_miss, through, tuple(needed))
        mapped = dataclasses.replace(begun, routine=routine, results=tuple(results))
        return binding._replace(
            computation=self.rule.complete(mapped, splits, dict(zip(self.names, call.objects))).interned(),
            pack=self.pack(binding.variant),
            never=self.rule.never(splits, begun.rank),
        )

    def bind(self, call: Call) -> Binding:
        binding = self.line_up(call)
        every, outputs = tuple(range(len(binding.batch))), binding.computation.routine.outputs
        dtypes = self._form(binding.variant).dtypes if self._form else [None] * len(outputs)
        results = [Result(every, dtype) if dtype else Result.of(every, x) for x, dtype in zip(outputs, dtypes)]
        return self.assemble(call, binding, results)


def _about_shared_axes(call: Call) -> ArgumentError | None:
    """Indices for each of several clouds give an axis too many, and the usual advice would pair all the clouds."""
    for k, at in call.takes.items():
        array, indices, axis = call.arrays[k], call.arrays[at], _take(call, k)._options[0]
        could_share = 0 < axis < len(indices.shape) and array.shape[:axis] == indices.shape[:axis]
        if could_share and not _take(call, k)._batch_dims:
            return ArgumentError(
                f"{array.name} is a take of shape {_shape(call, k)}, which does not line up with the other arguments; "
                f"if each of its {array.shape[:axis]} has its own indices, give take batch_dims={axis}"
            )
    return None


def type_of(record: Record | None) -> Type:
    return Type.REAL if record is None or record.dtype is None else Type.INT64 if record.dtype is int else Type.FLOAT64


def _expect_zeros(parameter: Parameter, value: Symbolic) -> None:
    what = parameter.record and parameter.record.expects(value.shape)
    if what:
        zeros.expect([value.flat[e] for e in zeros.ELEMENTS[what]], parameter.title or parameter.name, what)


def _take(call: Call, k: int) -> Take:
    """Argument k, with the arguments that were read in place of its arrays."""
    at = call.takes[k]
    return Take(call.arrays[k], call.arrays[at], cast(TakeOptions, call.objects[at + 1]))


def _shape(call: Call, k: int) -> Dims:
    shape = call.arrays[k].shape
    if k not in call.takes:
        return shape
    taken = _take(call, k)
    require(not taken._misfit(), f"the take for {call.arrays[k].name} no longer fits: {taken._misfit()}")
    return taken.shape
