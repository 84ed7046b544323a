"""A user's function for `fuse`: checking its annotations, and tracing it."""

from __future__ import annotations

import inspect
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

from .._core.records import Record
from .._dispatch.signature import record_of, result_annotations
from .._formulas import se3
from .._graph import arrays
from .._graph.graph import Graph, replay
from .._graph.nodes import building_with, condition, node_limit
from .._graph.opcodes import Opcode
from .._graph.routines import Routine, trace
from .._tracing.dialect import one_dialect
from .._tracing.interception import intercepting, with_stand_ins
from .._tracing.literal import LiteralBuilder
from .._tracing.torch_functions import without_tensors

_MOST_QUIET_COST = 20_000  # what compiles in seconds
_MOST_OPERATIONS = 20_000  # of those that cost more
_MOST_RECORDED = 200_000  # this only ends a runaway loop, so it leaves room for values that are never used
_SHRINK = "move long loops into batch axes, or split it into several fused functions"
_ANNOTATIONS = "annotate it with Pose, Rot3, Mat3, Mat4, Vec2, Vec3, Vec4, Quat, Twist, Scalar, bool or Shape(...)"


def traced_shape(record: Record) -> tuple[int, ...]:
    return tuple(map(int, record.shapes[0]))


def is_pose(record: Record | None) -> bool:
    """Or a similarity: either may come without its last row."""
    return record is not None and record.shapes == ((4, 4), (3, 4))


def completed(value: Any, record: Record | None) -> Any:
    """A pose is always (4, 4) to the user's code, with a constant last row."""
    return se3.join(*se3.split(value)) if is_pose(record) else value


def _record_of(annotation: object) -> Record | None:
    return Record(()) if annotation is bool else record_of(annotation)


def _compiled_cost(graph: Graph) -> int:
    """Roughly how many instructions the kernel has, where a product and the sum that takes it are one."""
    steps = graph.instructions
    uses = Counter(arg for step in steps for arg in step.args)
    sums = (step for step in steps if step.opcode in (Opcode.ADD, Opcode.SUB))
    return graph.cost - sum(any(steps[i].opcode is Opcode.MUL and uses[i] == 1 for i in step.args) for step in sums)


class Definition:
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
        self.results = list(map(_record_of, self.returns))
        if not self.results or None in self.results:
            raise self.error(TypeError, f"the result has no shape annotation; {_ANNOTATIONS}, or a tuple[...] of them")

    def error(self, kind: type[Exception], message: str, line: int | None = None) -> Exception:
        return kind(
            f"fuse: {self.f.__name__} ({self.code.co_filename}, line {line or self.code.co_firstlineno}): {message}"
        )

    def _input(self, parameter: inspect.Parameter) -> Record:
        if parameter.name == "out" or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise self.error(TypeError, f"it cannot take `{parameter.name}`; name each array, and none of them `out`")
        record = _record_of(parameter.annotation)
        if record is None:
            raise self.error(TypeError, f"parameter `{parameter.name}` has no shape annotation; {_ANNOTATIONS}")
        return record

    def _formula(self, *records: Any) -> tuple[Any, ...]:
        values = {
            name: condition(value) if parameter.annotation is bool else completed(value, record)
            for (name, parameter), value, record in zip(self.signature.parameters.items(), records, self.inputs)
        }
        bound = inspect.BoundArguments(self.signature, values)
        inputs = [node for value in records for node in arrays.plain(value).flat]
        with intercepting(), one_dialect(), building_with(LiteralBuilder(inputs)):
            returned = without_tensors(with_stand_ins(self.f)(*bound.args, **bound.kwargs))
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
            results.append(condition(value) if annotation is bool else completed(value, record))
        return tuple(results)

    def trace(self) -> Routine:
        try:
            with node_limit(_MOST_RECORDED):
                routine = trace(self.f.__name__, self._formula, list(map(traced_shape, self.inputs)))
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code is self.code]
            # NumPy reports a failed conversion to float as its own error, with ours as the cause.
            cause = error.__cause__ if "traced value" in str(error.__cause__) else error
            kind = next(kind for kind in (TypeError, ValueError, IndexError, AttributeError) if isinstance(cause, kind))
            remedy = "; for constants[x] write np.take(constants, x, axis)" if "valid indices" in str(cause) else ""
            raise self.error(kind, f"{cause}{remedy}", lines[-1] if lines else None) from error
        self._judge_size(routine.graph)
        return routine

    def _judge_size(self, graph: Graph) -> None:
        if graph.cost <= _MOST_QUIET_COST:
            return
        graph = graph.rewrite(replay)
        if (cost := _compiled_cost(graph)) <= _MOST_QUIET_COST:
            return
        size = f"it takes about {cost} instructions, and more than {_MOST_QUIET_COST}"
        if sum(step.opcode.cost > 0 for step in graph.instructions) > _MOST_OPERATIONS:
            raise self.error(ValueError, f"{size} take too long to compile; {_SHRINK}")
        warning = self.error(RuntimeWarning, f"{size} may take minutes to compile; {_SHRINK}")
        warnings.warn(str(warning), RuntimeWarning, stacklevel=4)
