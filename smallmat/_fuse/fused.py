"""Users' own per-record functions, traced into one kernel."""

from __future__ import annotations

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, overload

from .._core.records import Record
from .._dispatch.batch_rules import AllOrNone
from .._dispatch.function import Function
from .._dispatch.public import Public
from .._dispatch.signature import Parameter
from .._graph.arrays import Symbolic
from .._graph.opcodes import Type
from .._graph.routines import Output, Routine
from .comparison import compare_call
from .definition import Definition, completed, traced_shape
from .pickling import PICKLE_FORMAT, graph_as_data, graph_from_data

_Parameters = ParamSpec("_Parameters")
_Returned = TypeVar("_Returned", covariant=True)


class FusedFunction(Protocol, Generic[_Parameters, _Returned]):
    """To a type checker, a fused function keeps its parameters. No signature can add a keyword to them."""

    __name__: str

    @overload
    def __call__(self, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Returned: ...

    @overload
    def __call__(self, *args: object, out: object, **kwargs: object) -> _Returned: ...


class Fused(Public):
    _dispatcher: Function

    def __init__(
        self, routine: Routine, signature: inspect.Signature, inputs: Sequence[Record], results: Sequence[Record | None]
    ) -> None:
        def formula(*records: Symbolic) -> tuple[Symbolic, ...]:
            return tuple(routine.inline(*map(completed, records, inputs)))

        parameters = [Parameter(name, record) for name, record in zip(signature.parameters, inputs)]
        self._routine, self._dispatcher = routine, Function(routine.name, formula, AllOrNone(), parameters, results)
        out = [inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)] * (len(results) == 1)
        self._signature = self.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *out])
        self.__name__ = self.__qualname__ = routine.name
        defaults = [getattr(p.default, "tolist", lambda p=p: p.default)() for p in signature.parameters.values()]
        meaning = repr((routine.key, self._records(), list(signature.parameters), defaults))
        super().__init__(f"{routine.name}:{hashlib.sha256(meaning.encode()).hexdigest()[:24]}")

    def __repr__(self) -> str:
        return f"<fused function {self.__qualname__}>"

    def _records(self) -> dict[str, object]:
        function = self._dispatcher
        inputs = [parameter.record for parameter in function.parameters if parameter.record]
        return {
            "inputs": [(record.shapes, record.rigid) for record in inputs],
            "outputs": [
                (o.shape, o.boolean, bool(r and r.rigid)) for o, r in zip(self._routine.outputs, function.results)
            ],
            "groups": [record and record.group for record in (*inputs, *function.results)],
        }

    def __reduce__(self) -> str | tuple[object, ...]:
        """By name where that can be imported, like any function; otherwise the graph itself."""
        if self.__module__ != "__main__" and getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self:
            return self.__qualname__
        parameters = [self._signature.parameters[name] for name in self._dispatcher.names]
        stored = {
            "name": self.__name__,
            "graph": graph_as_data(self._routine.graph),
            "parameters": [(p.name, p.kind.name, () if p.default is p.empty else (p.default,)) for p in parameters],
            **self._records(),
        }
        return _restore_fused, (PICKLE_FORMAT, stored)


def _restore_fused(version: int, stored: dict[str, Any]) -> Fused:
    """Pickles name this function, so it must stay importable from here."""
    if version > PICKLE_FORMAT:
        raise ValueError(f"this fused function was pickled in format {version} by a newer smallmat; upgrade to load it")
    groups = iter(stored.get("groups", ()))  # which format 1 lacks
    inputs = [Record(*shapes, rigid=rigid, group=next(groups, None)) for shapes, rigid in stored["inputs"]]
    results = [Record(shape, rigid=rigid, group=next(groups, None)) for shape, _, rigid in stored["outputs"]]
    outputs = [Output(shape, Type.BOOL if boolean else Type.REAL) for shape, boolean, _ in stored["outputs"]]
    routine = Routine(stored["name"], graph_from_data(*stored["graph"]), list(map(traced_shape, inputs)), outputs)
    kinds = inspect.Parameter
    parameters = [
        kinds(name, getattr(kinds, kind), default=(*default, kinds.empty)[0])
        for name, kind, default in stored["parameters"]
    ]
    return Fused(routine, inspect.Signature(parameters), inputs, results)


def fuse(f: Callable[_Parameters, _Returned]) -> FusedFunction[_Parameters, _Returned]:
    """Turn a function of single records into one kernel, with all that a built-in function has.

    Annotate each parameter and the result with its shape. `f` runs once, here and now, on traced values, so the
    constants that it captures are read at this moment. Each argument of the result has no batch axes or all of them.

    A record has up to 1,024 elements. Loops are unrolled, and the whole may come to 20,000 instructions.

    Examples:
        >>> from smallmat import Pose, Twist
        >>> @smallmat.fuse
        ... def residual(measured: Pose, a: Pose, b: Pose) -> Twist:
        ...     return smallmat.se3_log(smallmat.between(measured, smallmat.between(a, b)))
        >>> residual(np.eye(4), np.eye(4), smallmat.se3_exp(np.ones((100, 6)))).shape
        (100, 6)
    """
    if isinstance(f, Fused):
        return f
    if not inspect.isfunction(f):
        raise TypeError(f"fuse: f is a {type(f).__name__}, but it takes a Python function")
    definition = Definition(f, dict(sys._getframe(1).f_locals))
    fused = Fused(definition.trace(), definition.signature, definition.inputs, definition.results)
    fused.__module__, fused.__qualname__, fused.__doc__ = f.__module__, f.__qualname__, f.__doc__
    fused.__dict__["__wrapped__"] = f
    fused._dispatcher.after_call = functools.partial(compare_call, definition)
    return fused


_restore_fused.__module__ = "smallmat._fuse"
