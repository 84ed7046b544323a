"""Users' own per-record functions, traced into one kernel."""

from __future__ import annotations

import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from .._core.records import Record
from .._dispatch.forwarding import forwarder
from .._dispatch.function import Function
from .._dispatch.signature import Parameter, record_of, result_annotations
from .._formulas import se3
from .._graph import arrays
from .._graph.graph import Graph, Instruction, Loop
from .._graph.kinds import Kind
from .._graph.nodes import condition as as_condition
from .._graph.nodes import node_limit
from .._graph.ops import Op, Output, trace

MOST_OPERATIONS = 20_000
_PICKLE_FORMAT = 1
_ANNOTATIONS = "annotate it with Pose, Rot3, Mat3, Mat4, Vec2, Vec3, Vec4, Quat, Twist, Scalar or Shape(...)"


def _traced_shape(record: Record) -> tuple[int, ...]:
    return tuple(map(int, record.shapes[0]))


def _is_pose(record: Record | None) -> bool:
    return record is not None and record.rigid and record.shapes[0] == (4, 4)


def _completed(value: Any, record: Record | None) -> Any:
    """A pose is always (4, 4) to the user's code, with a constant last row."""
    return se3.join(*se3.split(value)) if _is_pose(record) else value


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
            return tuple(op.inline(*map(_completed, records, inputs)))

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
            "graph": _graph_as_data(self._op.graph),
            "parameters": [(p.name, p.kind.name, () if p.default is p.empty else (p.default,)) for p in parameters],
            "inputs": [(p.record.shapes, p.record.rigid) for p in function.parameters if p.record],
            "outputs": [(o.shape, o.boolean, bool(r and r.rigid)) for o, r in zip(self._op.outputs, function.results)],
        }
        return _restore_fused, (_PICKLE_FORMAT, stored)


def _graph_as_data(graph: Graph) -> tuple[Any, ...]:
    steps = [(k.value, a, (_graph_as_data(d.body), d.limit) if k == "loop" else d) for k, a, d in graph.instructions]
    return steps, graph.outputs


def _graph_from_data(steps: Any, outputs: Any) -> Graph:
    return Graph(
        [Instruction(Kind(k), a, Loop(_graph_from_data(*d[0]), d[1]) if k == "loop" else d) for k, a, d in steps],
        outputs,
    )


def _restore_fused(version: int, stored: dict[str, Any]) -> Fused:
    """Pickles name this function, so it must stay importable from here."""
    if version != _PICKLE_FORMAT:
        raise ValueError(f"this fused function was pickled in format {version} by a newer smallmat; upgrade to load it")
    inputs = [Record(*shapes, rigid=rigid) for shapes, rigid in stored["inputs"]]
    outputs = [Output(shape, boolean) for shape, boolean, _ in stored["outputs"]]
    op = Op(stored["name"], _graph_from_data(*stored["graph"]), list(map(_traced_shape, inputs)), outputs)
    kinds = inspect.Parameter
    parameters = [
        kinds(name, getattr(kinds, kind), default=(*default, kinds.empty)[0])
        for name, kind, default in stored["parameters"]
    ]
    results = [Record(shape, rigid=rigid) for shape, _, rigid in stored["outputs"]]
    return Fused._make(op, inspect.Signature(parameters), inputs, results)


class _Definition:
    """A user's function, checked and traced. Errors name its file and line."""

    def __init__(self, f: Callable[..., Any], caller_locals: dict[str, Any]) -> None:
        self.f, self.code = f, inspect.unwrap(f).__code__
        try:
            self.signature = inspect.signature(f, eval_str=True, locals=caller_locals)
        except NameError as error:
            raise self.error(
                TypeError, f"an annotation cannot be resolved ({error}); import it where f is defined"
            ) from None
        self.inputs = [self._input(parameter) for parameter in self.signature.parameters.values()]
        if not 1 <= len(self.inputs) <= 20:
            raise self.error(TypeError, f"it has {len(self.inputs)} parameters, but it takes 1 to 20")
        self.returns = result_annotations(self.signature.return_annotation)
        self.results = [Record(()) if annotation is bool else record_of(annotation) for annotation in self.returns]
        if not self.results or None in self.results:
            raise self.error(TypeError, f"the result has no shape annotation; {_ANNOTATIONS}, or a tuple[...] of them")

    def error(self, kind: type[Exception], message: str, line: int | None = None) -> Exception:
        return kind(
            f"fuse: {self.f.__name__} ({self.code.co_filename}, line {line or self.code.co_firstlineno}): {message}"
        )

    def _input(self, parameter: inspect.Parameter) -> Record:
        if parameter.name == "out" or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise self.error(TypeError, f"it cannot take `{parameter.name}`; name each array, and none of them `out`")
        record = record_of(parameter.annotation)
        if record is None:
            raise self.error(TypeError, f"parameter `{parameter.name}` has no shape annotation; {_ANNOTATIONS}")
        return record

    def _formula(self, *records: Any) -> tuple[Any, ...]:
        values = dict(zip(self.signature.parameters, map(_completed, records, self.inputs)))
        bound = inspect.BoundArguments(self.signature, values)
        returned = self.f(*bound.args, **bound.kwargs)
        returned = returned if len(self.results) > 1 else (returned,)
        if not isinstance(returned, tuple) or len(returned) != len(self.results):
            raise ValueError(f"it must return a tuple of {len(self.results)} results, as annotated")
        results = []
        for value, record, annotation in zip(map(arrays.traced, returned), self.results, self.returns):
            assert record is not None
            if value.shape not in record.shapes:
                raise ValueError(
                    f"a result has shape {value.shape}, but its annotation takes {record.shapes[0]}; change one"
                )
            results.append(as_condition(value) if annotation is bool else _completed(value, record))
        return tuple(results)

    def trace(self) -> Op:
        try:
            with node_limit(MOST_OPERATIONS):
                return trace(self.f.__name__, self._formula, list(map(_traced_shape, self.inputs)))
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code is self.code]
            # NumPy reports a failed conversion to float as its own error, with ours as the cause.
            cause = error.__cause__ if "traced value" in str(error.__cause__) else error
            kind = next(kind for kind in (TypeError, ValueError, IndexError, AttributeError) if isinstance(cause, kind))
            raise self.error(kind, str(cause), lines[-1] if lines else None) from error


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
    definition = _Definition(f, dict(sys._getframe(1).f_locals))
    fused = Fused._make(definition.trace(), definition.signature, definition.inputs, definition.results)
    fused.__module__, fused.__qualname__, fused.__doc__ = f.__module__, f.__qualname__, f.__doc__
    fused.__dict__["__wrapped__"] = f
    return fused


_restore_fused.__module__ = "smallmat._fuse"
