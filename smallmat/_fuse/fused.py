"""Users' own per-record functions, traced into one kernel."""

from __future__ import annotations

import functools
import hashlib
import inspect
import re
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from types import FrameType

from .._core.records import Record
from .._dispatch.batch_rules import AllOrNone
from .._dispatch.function import Form, Function, Variant
from .._dispatch.public import Public
from .._dispatch.signature import Parameter
from .._graph.arrays import Symbolic
from .._graph.session import Arrays, current
from . import pickling
from .captured import Captured
from .comparison import compare_call
from .definition import Definition, Shapes, WrongKind, completed
from .modules import ModuleTensors
from .results import Trace
from .source import Source, with_hashable_default

_KEYWORD = inspect.Parameter.KEYWORD_ONLY


class Fused(Public):
    """`records` has the parameters that are arrays, and the rest are options. The source's tensors follow them all."""

    _dispatcher: Function

    def __init__(
        self,
        source: Source,
        signature: inspect.Signature,
        records: Mapping[str, Record],
        results: Sequence[Record | None],
    ) -> None:
        tensors = source.tensors
        tensors.is_fixed = True
        parameters = [Parameter(name, records.get(name), source=source) for name in signature.parameters]
        parameters += [Parameter(name, x.record, title=x.title, source=source) for name, x in tensors.items()]

        def trace_for(args: Sequence[object]) -> Trace:
            return source.trace({p.name: x for p, x in zip(parameters, args) if p.record is None}, current.arrays)

        def formula(*args: Symbolic) -> tuple[Symbolic, ...]:
            arrays = [completed(x, p.record) for p, x in zip(parameters, args) if p.record is not None]
            return tuple(trace_for(args).routine.inline(*arrays))

        def form(variant: Variant) -> Form:
            trace = trace_for(variant)
            return Form(None if trace.nesting.is_plain else trace.nesting, trace.dtypes)

        self._source, self._own_signature, self._records = source, signature, records
        self._dispatcher = Function(
            source.name,
            formula,
            AllOrNone(),
            parameters,
            results,
            form=form,
            links=lambda variant: trace_for(variant).links,
        )
        out = [inspect.Parameter("out", _KEYWORD, default=None)] * (len(results) == 1)
        hidden = [inspect.Parameter(name, _KEYWORD, default=x.place) for name, x in tensors.items()]
        self.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *out])
        self._signature = signature.replace(parameters=[*signature.parameters.values(), *hidden, *out])
        self._hidden, self._watch = tuple((name, x.place) for name, x in tensors.items()), source.watch()
        self.__name__ = self.__qualname__ = source.name
        super().__init__(f"{source.name}:{self._identity()}")

    def _identity(self) -> str:
        """The same in any process, unless an option or a module could set it apart from another with the same code."""
        source, parameters = self._source, self._own_signature.parameters
        if source.tensors or len(self._records) < len(parameters):
            return uuid.uuid4().hex
        defaults = [getattr(p.default, "tolist", lambda p=p: p.default)() for p in parameters.values()]
        records = [x and (x.shapes, x.rigid, x.group) for x in (*self._records.values(), *self._dispatcher.results)]
        traces = [(x.routine.key, x.dtypes, x.nesting, x.links) for x in source.traces.values()]
        meaning = repr((source.identity, traces, records, list(parameters), defaults))
        return hashlib.sha256(meaning.encode()).hexdigest()[:24]

    def __repr__(self) -> str:
        return f"<fused function {self.__qualname__}>"

    def __reduce__(self) -> str | tuple[object, ...]:
        """By name where that can be imported, like any function; otherwise the graphs themselves."""
        if self.__module__ != "__main__" and getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self:
            return self.__qualname__
        stored = pickling.as_data(self._source, self._own_signature, self._records, self._dispatcher.results)
        return _restore_fused, (pickling.PICKLE_FORMAT, stored)


def _restore_fused(version: int, stored: pickling.Stored) -> Fused:
    """Pickles name this function, so it must stay importable from here."""
    if version > pickling.PICKLE_FORMAT:
        raise ValueError(f"this fused function was pickled in format {version} by a newer smallmat; upgrade to load it")
    return Fused(*pickling.from_data(stored))


def _first_arrays(captured: Captured) -> Arrays:
    """The kind that is traced at once, so that mistakes show where `fuse` is called. Others wait for a call."""
    if not (captured.names_torch and "torch" in sys.modules):
        return Arrays()
    return Arrays("torch", str(sys.modules["torch"].get_default_dtype()).removeprefix("torch."))


def fused(f: Callable[..., object], shapes: Shapes | None, batched: bool, caller: FrameType) -> Fused:
    if isinstance(f, Fused) and shapes is None:
        return f
    if not callable(f) or isinstance(f, type):
        raise TypeError(f"fuse: f is a {type(f).__name__}, but it takes a function, a method or a torch module")
    definition = Definition(f, shapes, batched, caller)
    own = definition.signature.parameters
    parameters = [with_hashable_default(p) if name in definition.options else p for name, p in own.items()]
    defaults = {p.name: p.default for p in parameters if p.name in definition.options}
    source, results = Source(definition.name, definition, ModuleTensors()), definition.results or [None]
    captured = Captured(definition.f, {})
    if not any(x is inspect.Parameter.empty for x in defaults.values()):
        try:
            first = source.trace(defaults, _first_arrays(captured), is_fresh=True)
            results = definition.results or [None] * (1 if defaults else len(first.dtypes))
        except Exception as error:
            # A default of None may only say that the caller must give a value, and the arrays were only a guess.
            is_about_dtypes = isinstance(error, RuntimeError) and re.search("dtype|scalar type", str(error))
            if not (is_about_dtypes or isinstance(error, WrongKind) or any(x is None for x in defaults.values())):
                raise
    if not source.traces:
        source.note(captured)
    if defaults:
        source.tensors.add_all_named(captured)
        source.forget_traces_without(len(definition.records) + len(source.tensors))
    made = Fused(source, definition.signature.replace(parameters=parameters), definition.records, results)
    if inspect.isfunction(f := definition.f):
        made.__module__, made.__qualname__, made.__doc__ = f.__module__, f.__qualname__, f.__doc__
    made.__dict__["__wrapped__"] = f
    made._dispatcher.after_call = functools.partial(compare_call, definition)
    return made


_restore_fused.__module__ = "smallmat._fuse"
