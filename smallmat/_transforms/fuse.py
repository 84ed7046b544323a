"""Users' own per-record functions, traced into one kernel."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

from .._core.records import Record
from .._dispatch.forwarding import forwarder
from .._dispatch.function import Function
from .._dispatch.signature import Parameter
from .._graph.ops import Op, Output
from .definition import Definition, completed, traced_shape
from .pickling import PICKLE_FORMAT, graph_as_data, graph_from_data


class Fused(functools.partial):
    """A fused function. As a `partial` it is called with no frame of its own, yet can say how it pickles."""

    _functions: tuple[Function]
    _op: Op
    __name__: str
    __qualname__: str
    __signature__: inspect.Signature

    @classmethod
    def _make(
        cls, op: Op, signature: inspect.Signature, inputs: Sequence[Record], results: Sequence[Record | None]
    ) -> Fused:
        def formula(*records: Any) -> Any:
            return tuple(op.inline(*map(completed, records, inputs)))

        parameters = [Parameter(name, record) for name, record in zip(signature.parameters, inputs)]
        function = Function(op.name, formula, parameters, results, strict=True)
        names = ", ".join(signature.parameters)
        if len(results) == 1:
            out = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)
            signature = signature.replace(parameters=[*signature.parameters.values(), out])
        function.home["_smallmat_call"] = function.call
        body = [f"return _smallmat_call({names}, {'out' if len(results) == 1 else None})"]
        fused = cls(forwarder(signature, op.name, body, function.home))
        fused._functions, fused._op, fused.__signature__ = (function,), op, signature
        fused.__name__ = fused.__qualname__ = op.name
        return fused

    def __repr__(self) -> str:
        return f"<fused function {self.__qualname__}>"

    def __reduce__(self) -> Any:
        """By name where that can be imported, like any function; otherwise the graph itself."""
        if self.__module__ != "__main__" and getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self:
            return self.__qualname__
        (function,) = self._functions
        parameters = [self.__signature__.parameters[name] for name in function.names]
        stored = {
            "name": self.__name__,
            "graph": graph_as_data(self._op.graph),
            "parameters": [(p.name, p.kind.name, () if p.default is p.empty else (p.default,)) for p in parameters],
            "inputs": [(p.record.shapes, p.record.rigid) for p in function.parameters if p.record],
            "outputs": [(o.shape, o.boolean, bool(r and r.rigid)) for o, r in zip(self._op.outputs, function.results)],
        }
        return _restore_fused, (PICKLE_FORMAT, stored)


def _restore_fused(version: int, stored: dict[str, Any]) -> Fused:
    """Pickles name this function, so it must stay importable from here."""
    if version > PICKLE_FORMAT:
        raise ValueError(f"this fused function was pickled in format {version} by a newer smallmat; upgrade to load it")
    inputs = [Record(*shapes, rigid=rigid) for shapes, rigid in stored["inputs"]]
    outputs = [Output(shape, boolean) for shape, boolean, _ in stored["outputs"]]
    op = Op(stored["name"], graph_from_data(*stored["graph"]), list(map(traced_shape, inputs)), outputs)
    kinds = inspect.Parameter
    parameters = [
        kinds(name, getattr(kinds, kind), default=(*default, kinds.empty)[0])
        for name, kind, default in stored["parameters"]
    ]
    results = [Record(shape, rigid=rigid) for shape, _, rigid in stored["outputs"]]
    return Fused._make(op, inspect.Signature(parameters), inputs, results)


def fuse(f: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a function of single records into one kernel, with all that a built-in function has.

    Annotate each parameter and the result with its shape. `f` runs once, here and now, on traced values, so the
    constants that it captures are read at this moment. Each argument of the result has no batch axes or all of them.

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
    fused = Fused._make(definition.trace(), definition.signature, definition.inputs, definition.results)
    fused.__module__, fused.__qualname__, fused.__doc__ = f.__module__, f.__qualname__, f.__doc__
    fused.__dict__["__wrapped__"] = f
    return fused


_restore_fused.__module__ = "smallmat._fuse"
