"""The Python path, which is the specification: it takes every call, and writes every error message."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from .._batch.body import rounded_inputs
from .._batch.computation import Computation
from .._core.dtypes import FLOATS, LONG_INTEGERS, largest, promote, working
from .._core.live import Live
from .._core.records import Record
from .._core.take import Take
from .._graph.opcodes import Type
from .._graph.routines import Routine
from .._graph.session import Arrays, current, tracing_for
from .._native.table import Table
from . import checking
from .arguments import is_scipy_transform, plain_option, read, read_indices, read_option, read_whole, result_kind
from .call import Argument, Binding, Call
from .errors import ArgumentError, ArgumentTypeError, named
from .frontends import frontend
from .signature import Parameter, Source, option_key

_MOST_BINDINGS = 512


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
        self.after_call: Callable[[Call, object], None] | None = None  # asked under SMALLMAT_CHECK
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
        call = Call(self.name, args)
        objects, arrays, takes = call.objects, call.arrays, call.takes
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
                    call.is_converted |= objects[k] is not value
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
        call.is_converted |= any(x.is_converted for x in arrays.values())
        return call

    def _binding(self, call: Call) -> Binding:
        # Options go by their text, since -1.0 == -1 and only one of them is valid.
        key: tuple[object, ...] = tuple(
            [
                call.arrays[k].shape if k in call.arrays else repr(x)
                for k, x in enumerate(call.objects)
                if k != call.out_at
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

    def check(self, call: Call, table: Table | None = None) -> Call:
        """Complete the call. With a table, the native entry is to learn it."""
        try:
            binding = self._binding(call) if self.source is None else self._binding_for_source(self.source, call, table)
            call.kind = result_kind(call.arrays.values())
        except (ArgumentError, ArgumentTypeError) as error:
            raise named(self.name, error) from None
        computation, arguments = binding.computation, [call.arrays[k] for k in binding.sources]
        if call.out is not None and len(computation.results) > 1:
            raise TypeError(f"{self.name}: out was given, but this call returns several arrays")
        call.dtype = self.dtype(computation, arguments)
        if call.kind != "traced":
            dtype = call.dtype or frontend(call.kind).default_dtype()
            computation = self.in_precision(computation, arguments, dtype, call.out)
        call.binding, call.computation, call.arguments, call.pack = binding, computation, arguments, binding.pack
        call.table, call.is_private = table, self.is_private
        return call

    def run(self, call: Call, table: Table | None = None) -> object:
        run = frontend(self.check(call, table).kind).run
        if not checking.ENABLED:
            return run(call)
        for k, parameter in enumerate(self.parameters):
            if k in call.arrays and parameter.record is not None:
                checking.check(f"{self.name}: {parameter.name}", parameter.record, call.arrays[k])
        result = run(call)
        if self.after_call is not None:
            self.after_call(call, result)
        return result
