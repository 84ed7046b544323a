"""A user's callable for `fuse`: which of its parameters are arrays, of what shapes, and which are options."""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np

from .._core.records import Record, Shape
from .._dispatch.signature import record_of, result_annotations
from .._formulas import se3
from .._graph.arrays import Symbolic
from .._graph.session import Place
from .paths import is_module
from .results import ARRAY, Nesting, flat, unnested

Shapes: TypeAlias = Sequence[object] | Mapping[str, object]
CONDITION = Record((), hint="it takes one condition for each record")
"""What `bool` annotates."""

_MOST_ARRAYS = 20
_ANNOTATIONS = (
    "annotate it with Pose, Rot3, Mat3, Mat4, Vec2, Vec3, Vec4, Quat, Twist, Scalar, Int, bool or Shape(...), "
    "or give fuse shapes="
)
_Parameter = inspect.Parameter
_ANY_ARGUMENTS = inspect.Signature([_Parameter("args", _Parameter.VAR_POSITIONAL)])


class WrongKind(TypeError):
    """The function cannot be fused for one library's arrays, though it may be for another's."""


def traced_shape(record: Record) -> tuple[int, ...]:
    return tuple(map(int, record.shapes[0]))


def is_pose(record: Record | None) -> bool:
    """Whether it is a pose or a similarity, either of which may come without its last row."""
    return record is not None and record.shapes == ((4, 4), (3, 4))


def completed(value: Symbolic, record: Record | None) -> Symbolic:
    """A pose is always (4, 4) to the user's code, with a constant last row."""
    return se3.join(*se3.split(value)) if is_pose(record) else value


def _record_of(annotation: object) -> Record | None:
    return CONDITION if annotation is bool else record_of(annotation)


def _is_option(annotation: object) -> bool:
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return all(_is_option(member) or member in (bool, type(None)) for member in typing.get_args(annotation))
    return annotation in (int, float, str) or typing.get_origin(annotation) is Literal


def _python_of(f: object) -> object:
    """The function that has a callable's parameters: a module's `forward`, or the Python behind TorchScript."""
    return getattr(f, "forward") if is_module(f) else getattr(f, "__dict__", {}).get("_torchdynamo_inline", f)  # noqa: B009


def _code_of(f: object) -> types.CodeType | None:
    f = _python_of(f)
    if isinstance(f, functools.partial):
        return _code_of(f.func)
    own = inspect.unwrap(f) if callable(f) else f
    return getattr(own, "__code__", None) or getattr(type(own).__call__, "__code__", None)


def _name_of(f: object) -> str:
    if isinstance(f, functools.partial):
        return _name_of(f.func)
    name = None if is_module(f) else getattr(f, "__name__", None) or getattr(f, "name", None)
    return name if isinstance(name, str) else type(f).__name__


class Definition:
    """`records` has the parameters that are arrays, and `signature` the options too. Errors name a file and a line."""

    def __init__(
        self, f: Callable[..., object], shapes: Shapes | None, batched: bool, caller: types.FrameType | None
    ) -> None:
        self.f, self.name, self.batched = f, _name_of(f), batched
        self.is_ours = str(getattr(f, "__module__", "")).startswith("smallmat._")
        code = _code_of(f)
        self.caller = Place(caller.f_code.co_filename, caller.f_lineno) if caller else Place("", 0)
        self.place = Place(code.co_filename, code.co_firstlineno) if code else self.caller
        if isinstance(shapes, str) or not isinstance(shapes, Sequence | Mapping | None):
            raise self.error(TypeError, f"shapes is {shapes!r}, but it takes a sequence of shapes or a mapping by name")
        own = self._own_signature(shapes is not None, dict(caller.f_locals) if caller else {})
        parameters = self._parameters(own, shapes)
        self.signature = inspect.Signature(parameters, return_annotation=own.return_annotation)
        given = shapes if isinstance(shapes, Mapping) else dict(zip(self.signature.parameters, shapes or ()))
        if unknown := [name for name in given if name not in self.signature.parameters]:
            names = ", ".join(self.signature.parameters)
            raise self.error(TypeError, f"shapes names `{unknown[0]}`, but the parameters are {names}")
        found = {p.name: self._record(p, given, shapes is not None) for p in parameters}
        self.records = {name: record for name, record in found.items() if record is not None}
        self.options = [name for name, record in found.items() if record is None]
        if not 1 <= len(self.records) <= _MOST_ARRAYS:
            raise self.error(
                TypeError, f"it has {len(self.records)} array parameters, but it takes 1 to {_MOST_ARRAYS}"
            )
        self.results = list(map(_record_of, result_annotations(own.return_annotation)))
        self.results = self.results if any(self.results) else []

    def error(self, kind: type[Exception], message: str, places: Sequence[Place] = ()) -> Exception:
        """`places` are the user's lines that were running, from the outermost to the innermost."""
        own = [place for place in places if place.file == self.place.file]
        file, line = own[-1] if own else self.place
        deeper = f" (in {places[-1].file}, line {places[-1].line})" if own and places[-1] != own[-1] else ""
        fused_at = f" (fused in {self.caller.file}, line {self.caller.line})" * (self.caller.file not in (file, ""))
        return kind(f"fuse: {self.name} ({file}, line {line}): {message}{deeper}{fused_at}")

    def call(self, f: Callable[..., object], values: Mapping[str, object]) -> tuple[Nesting, list[object]]:
        """Call the function, or a copy of it, and take the arrays out of what it returns.

        Where the annotation says that a result is one array, a list or a tuple stands for that array.
        """
        bound = inspect.BoundArguments(self.signature, {name: values[name] for name in self.signature.parameters})
        returned, count = f(*bound.args, **bound.kwargs), len(self.results)
        if count == 1:
            return ARRAY, [returned]
        if count:
            if not isinstance(returned, tuple) or len(returned) != count:
                raise ValueError(f"it must return a tuple of {count} results, as annotated")
            return flat(count), list(returned)
        arrays: list[object] = []
        nesting = unnested(returned, arrays)
        if not arrays:
            raise ValueError("it returns no array")
        return nesting, arrays

    def _own_signature(self, has_shapes: bool, names: dict[str, object]) -> inspect.Signature:
        f = _python_of(self.f)
        if isinstance(f, np.ufunc):  # Its keywords cannot all be passed at once.
            return _ANY_ARGUMENTS
        try:
            return inspect.signature(f, eval_str=True, locals=names)  # type: ignore[arg-type]
        except (NameError, AttributeError) as error:
            if has_shapes:
                return inspect.signature(f)  # type: ignore[arg-type]
            message = f"an annotation cannot be resolved ({error}); import it where f is defined"
            raise self.error(TypeError, message) from None
        except ValueError:  # It is compiled, so only TorchScript can say what it takes.
            schema = getattr(f, "schema", None)
            if schema is None:
                return _ANY_ARGUMENTS
            defaults = {
                x.name: x.default_value if x.has_default_value() else _Parameter.empty for x in schema.arguments
            }
            kind = _Parameter.POSITIONAL_OR_KEYWORD
            return inspect.Signature([_Parameter(k, kind, default=x) for k, x in defaults.items() if k != "self"])

    def _parameters(self, own: inspect.Signature, shapes: Shapes | None) -> list[inspect.Parameter]:
        """With `shapes`, `*args` stands for as many arrays as are left over."""
        parameters: list[inspect.Parameter] = []
        count = len(shapes) if isinstance(shapes, Sequence) else 0
        for p in own.parameters.values():
            is_unused = p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) or p.name == "out"
            is_needed = p.name == "out" and (p.default is p.empty or len(parameters) < count)
            if is_needed or (is_unused and shapes is None):
                raise self.error(TypeError, f"it cannot take `{p.name}`; name each array, and none of them `out`")
            if p.kind is p.VAR_POSITIONAL:
                more = range(len(parameters), count)
                parameters = [x.replace(kind=p.POSITIONAL_ONLY) if more else x for x in parameters]
                parameters += [_Parameter(f"{p.name}_{k}", p.POSITIONAL_ONLY) for k in more]
            elif not is_unused:
                follows_out = "out" in list(own.parameters)[: len(parameters) + 1]
                parameters.append(p.replace(kind=p.KEYWORD_ONLY) if follows_out else p)
        if count > len(parameters):
            raise self.error(TypeError, f"shapes has {count} entries, but there are {len(parameters)} parameters")
        return parameters

    def _record(self, parameter: inspect.Parameter, given: Mapping[str, object], has_shapes: bool) -> Record | None:
        """None for an option."""
        name, annotation = parameter.name, given.get(parameter.name, parameter.annotation)
        if name in given and isinstance(annotation, tuple) and all(isinstance(length, int) for length in annotation):
            return Shape(*annotation)
        record = record_of(annotation) if has_shapes and name not in given else _record_of(annotation)
        if record is not None or _is_option(annotation) or (name in given and annotation is None):
            return record
        if name in given:
            raise self.error(TypeError, f"the shape of `{name}` is {annotation!r}, but it takes one such as Vec3")
        if not has_shapes and parameter.default is parameter.empty:
            raise self.error(TypeError, f"parameter `{name}` has no shape annotation; {_ANNOTATIONS}")
        return None
