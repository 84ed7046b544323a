"""The Python path, which is the specification: it takes every call, and writes every error message."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from .._batch.body import rounded_inputs
from .._batch.computation import Computation
from .._core.dtypes import FLOATS, LONG_INTEGERS, largest, promote, working
from .._core.live import Live
from .._core.records import Record
from .._core.take import Take
from .._graph.opcodes import Type
from .._graph.routines import Routine
from .._graph.session import Arrays, current, tracing_for
from .._native.plans import Example
from .._native.table import Table
from . import checking
from .arguments import is_scipy_transform, plain_option, read, read_indices, read_option, read_whole, result_kind
from .errors import ArgumentError, ArgumentTypeError, named
from .frontends import frontend
from .request import Argument, Pack, Request
from .signature import Parameter, Source, option_key

_MOST_BINDINGS = 512


class Call(NamedTuple):
    """A call's objects, laid out as in a `plans.Example`, with the arrays among them read.

    `takes` maps each argument that was a `take` to the position of its indices, after which come its options.
    """

    objects: list[object]
    arrays: dict[int, Argument]
    takes: dict[int, int]
    is_converted: bool

    def converted(self) -> list[object]:
        """The arguments again, in forms that the native entry reads."""
        objects = [
            self.arrays[k].value if k in self.arrays and self.arrays[k].is_converted else x
            for k, x in enumerate(self.objects)
        ]
        for k, at in self.takes.items():
            objects[k] = Take(objects[k], objects[at], objects[at + 1])  # type: ignore[arg-type]
        return objects[: len(objects) - 2 * len(self.takes)]


class Binding(NamedTuple):
    """What a call's shapes and options decide. The other fields are as in a `plans.Example`."""

    computation: Computation
    sources: tuple[int, ...]
    lengths: Mapping[int, int] = {}
    pack: Pack | None = None
    never: Mapping[int, int] = {}


def needs_float64(routine: Routine, arguments: Sequence[Argument]) -> bool:
    """Whether a float32 call would lose digits that its caller wrote. Integer arrays go by their dtype."""
    large = [k for k, x in enumerate(arguments) if x.is_large or x.dtype in LONG_INTEGERS]
    large = [k for k in large if routine.types[k] is Type.REAL]
    return routine.has_large_constants or bool(large and rounded_inputs(routine).intersection(large))


def _require_matrices(name: str, record: Record, value: object) -> None:
    """Where a vector belongs, the rows of a SciPy object's matrix would pass for a batch."""
    if all(len(shape) != 2 or 1 in shape for shape in record.shapes):
        raise ArgumentTypeError(f"{name} is a {type(value).__name__}, but it takes an array {record}")


class Dispatcher:
    """Its calls have one argument for each parameter, and then `out`."""

    is_private = False

    def __init__(self, name: str, parameters: Sequence[Parameter]) -> None:
        self.name, self.parameters = name, parameters
        self.names = [parameter.name for parameter in parameters]
        self.source = next((parameter.source for parameter in parameters if parameter.source), None)
        self.after_call: Callable[[Call, Request, object], None] | None = None  # asked under SMALLMAT_CHECK
        self._bindings: dict[Hashable, Binding] = {}

    def bind(self, call: Call) -> Binding:
        raise NotImplementedError

    def dtype(self, computation: Computation, arguments: Sequence[Argument]) -> str | None:
        """A parameter of a fixed type has no say in it."""
        return promote(
            [x.dtype for x, own in zip(arguments, computation.routine.types) if own is Type.REAL and not x.is_weak]
        )

    def in_precision(
        self, computation: Computation, arguments: Sequence[Argument], dtype: str, out: object
    ) -> Computation:
        """The computation for a call of this dtype."""
        if computation.routine.taking_largest(len(arguments)) is not computation.routine:
            result = str(getattr(out, "dtype", dtype if computation.results[0].dtype == "call" else working(dtype)))
            computation = computation.with_largest(largest(working(dtype), result.removeprefix("torch.")))
        computation = computation if dtype == working(dtype) else computation.rounded()
        indices = {lookup.operand for lookup in computation.lookups}
        numbers = [x._replace(dtype="float32") if k in indices else x for k, x in enumerate(arguments)]
        return (
            computation.in_float64()
            if dtype != "float64" and needs_float64(computation.routine, numbers)
            else computation
        )

    def read(self, args: Sequence[object]) -> Call:
        objects, arrays, takes, is_converted = list(args), {}, {}, False
        try:
            for k, ((name, record, optional, _, absent, is_index, title, source), value) in enumerate(
                zip(self.parameters, args)
            ):
                name = title or name
                reading = read_whole if record is not None and record.dtype is int else read
                if type(value) is Live:
                    objects[k] = value = value.fetch()
                if record is None and source is not None:
                    objects[k] = read_option(name, value)
                elif record is None:
                    objects[k] = plain_option(value)
                    is_converted |= objects[k] is not value
                elif is_index:
                    arrays[k] = read_indices(name, value)
                elif type(value) is Take:
                    takes[k], objects[k], arrays[k] = len(objects), value._array, reading(name, value._array)
                    arrays[len(objects)] = read_indices(f"the take for {name}", value._indices)
                    objects += value._indices, value._options
                elif not (optional and value is absent):
                    arrays[k] = reading(name, value)
                    if arrays[k].is_converted and is_scipy_transform(value):
                        _require_matrices(name, record, value)
        except (ArgumentError, ArgumentTypeError) as error:
            raise named(self.name, error) from None
        return Call(objects, arrays, takes, is_converted or any(x.is_converted for x in arrays.values()))

    def _binding(self, call: Call) -> Binding:
        # Options go by their text, since -1.0 == -1 and only one of them is valid.
        key: tuple[object, ...] = tuple(
            [
                call.arrays[k].shape if k in call.arrays else repr(x)
                for k, x in enumerate(call.objects)
                if k != len(self.names)
            ]
        )
        key += (tuple(call.takes),)
        if self.source is not None:
            options = [x for x, parameter in zip(call.objects, self.parameters) if parameter.is_free]
            key += (current.arrays, option_key(tuple(options)))
        try:
            return self._bindings[key]
        except TypeError:  # symbolic sizes
            return self.bind(call)
        except KeyError:
            pass
        if len(self._bindings) >= _MOST_BINDINGS:
            self._bindings = {}
        return self._bindings.setdefault(key, self.bind(call))

    def arrays_of(self, call: Call) -> Arrays:
        """What a user's code is traced for. Inside another trace, that is whatever the other is for."""
        kind = result_kind(call.arrays.values())
        if kind == "traced":
            return current.arrays
        given = [(p, call.arrays[k]) for k, p in enumerate(self.parameters) if k in call.arrays]
        floats = {p.name: x for p, x in given if p.record and not (p.record.dtype or x.is_weak) and x.dtype in FLOATS}
        dtype = promote([x.dtype for x in floats.values()]) or frontend(kind).default_dtype()
        keeps = self.source is not None and self.source.keeps_dtypes and all(x.kind == kind for x in floats.values())
        narrower = tuple([(name, x.dtype) for name, x in floats.items() if keeps and x.dtype != dtype])
        return Arrays("torch" if kind == "torch" else "numpy", dtype, narrower)

    def _binding_for_source(self, source: Source, call: Call, table: Table | None) -> Binding:
        source.verify()
        with tracing_for(self.arrays_of(call)):
            binding = self._binding(call)
        own = (k for k, p in enumerate(self.parameters) if p.source and not p.title and k in call.arrays)
        source.admit([(call.arrays[k], record) for k in own if (record := self.parameters[k].record)])
        source.note_inlining()
        if table is not None:
            table.guard(source.guards())
        return binding

    def request(self, call: Call, table: Table | None = None) -> tuple[str, Request]:
        """The front end for a call, and what to ask of it. With a table, the native entry is to learn the call."""
        try:
            binding = self._binding(call) if self.source is None else self._binding_for_source(self.source, call, table)
            computation, sources, lengths, pack, never = binding
            kind = result_kind(call.arrays.values())
        except (ArgumentError, ArgumentTypeError) as error:
            raise named(self.name, error) from None
        arguments, out = [call.arrays[k] for k in sources], call.objects[len(self.names)]
        if out is not None and len(computation.results) > 1:
            raise TypeError(f"{self.name}: out was given, but this call returns several arrays")
        dtype = self.dtype(computation, arguments)
        if kind != "traced":
            computation = self.in_precision(computation, arguments, dtype or frontend(kind).default_dtype(), out)
        example = None
        if table is not None:
            takes = sum(1 << k for k in call.takes)
            example = Example(
                table, call.objects, takes, None if out is None else len(self.names), sources, lengths, pack, never
            )
        return kind, Request(self.name, computation, arguments, dtype, out, pack, example, self.is_private)

    def run(self, call: Call, table: Table | None = None) -> object:
        kind, request = self.request(call, table)
        if not checking.ENABLED:
            return frontend(kind).run(request)
        for k, parameter in enumerate(self.parameters):
            if k in call.arrays and parameter.record is not None:
                checking.check(f"{self.name}: {parameter.name}", parameter.record, call.arrays[k])
        result = frontend(kind).run(request)
        if self.after_call is not None:
            self.after_call(call, request, result)
        return result
