"""The source of a fused function: its traces so far, and the means to make more."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Hashable, Mapping

from .._dispatch.errors import ArgumentError
from .._dispatch.signature import option_key
from .._graph.session import Arrays, current
from .._native.guards import Guards
from .captured import Captured, is_tensor
from .constants import Constants
from .definition import Definition
from .modules import ModuleTensors
from .results import Trace
from .running import Run

MOST_VALUES = 256
_ANY = ""


class Default:
    """Stands for the default of an option where that cannot be hashed, as a list or an array cannot."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)


def with_hashable_default(parameter: inspect.Parameter) -> inspect.Parameter:
    is_plain = isinstance(parameter.default, Hashable) and not is_tensor(parameter.default)
    return parameter if is_plain else parameter.replace(default=Default(parameter.default))


class Source:
    """A function that was pickled by value may have no `definition`, and then has only the traces that were stored."""

    def __init__(self, name: str, definition: Definition | None, tensors: ModuleTensors) -> None:
        self.name, self.definition, self.tensors = name, definition, tensors
        self.traces: dict[tuple[Hashable, str, str], Trace] = {}
        self.values: dict[Hashable, Mapping[str, object]] = {}  # each set of options so far
        self.constants = Constants()
        self.identity = ""

    def trace(self, options: Mapping[str, object], arrays: Arrays, is_fresh: bool = False) -> Trace:
        key, (library, dtype) = option_key(tuple(options.values())), arrays
        found = self.traces.get((key, library, dtype)) or self.traces.get((key, library, _ANY))
        if found is None and (self.definition is None or self._is_our_own()):
            found = self.traces.get((key, "numpy", dtype)) or self.traces.get((key, "numpy", _ANY))
        if found is None:
            found = self._new_trace(key, options, arrays, is_fresh)
        return found

    def _is_our_own(self) -> bool:
        return self.definition is not None and str(getattr(self.definition.f, "__module__", "")).startswith(
            "smallmat._"
        )

    def _new_trace(self, key: Hashable, options: Mapping[str, object], arrays: Arrays, is_fresh: bool) -> Trace:
        if self.definition is None:
            raise ArgumentError(f"it was pickled before any call with the options {dict(options)}; fuse it again here")
        if key not in self.values and len(self.values) >= MOST_VALUES:
            name = max(options, key=lambda name: len({option_key(x[name]) for x in self.values.values()}))
            raise ArgumentError(
                f"{name} is an option, and each of its values is compiled apart. It has had {MOST_VALUES}, so make it "
                "a Scalar"
            )
        self.verify()
        given = {name: x.value if isinstance(x, Default) else x for name, x in options.items()}
        run = Run(self.definition, given, self.tensors, is_fresh)
        found = run.trace(arrays)
        self.note(run.captured)
        self.values[key] = options
        self.traces[key, arrays.library, _ANY if found.serves_every_dtype else arrays.dtype] = found
        if found.library != arrays.library and found.library == "torch":  # a call with tensors would find the same
            self.traces.setdefault((key, "torch", arrays.dtype), found)
        return found

    def forget_traces_without(self, inputs: int) -> None:
        """Those that were made before the last of the modules' tensors was known."""
        self.traces = {key: x for key, x in self.traces.items() if len(x.routine.inputs) == inputs}

    def note(self, captured: Captured) -> None:
        """Watch its constants, and those of the fused functions that it calls, but not the tensors that are live."""
        inner = {
            k: x for source in captured.fused if isinstance(source, Source) for k, x in source.constants.paths.items()
        }
        live = {id(place.fetch()) for place in self.tensors.places.values()}
        paths = {**inner, **captured.constants}
        self.constants.remember({key: path for key, path in paths.items() if id(path.objects()[-1]) not in live})
        if not self.identity:
            identities = [source.identity for source in captured.fused if isinstance(source, Source)]
            code = [
                (x.co_code, x.co_names, [c for c in x.co_consts if not hasattr(c, "co_code")]) for x in captured.code
            ]
            self.identity = hashlib.sha256(repr((code, identities, self.constants.text())).encode()).hexdigest()

    def verify(self) -> None:
        """Raise if a constant has changed."""
        if self.definition is not None and (name := self.constants.changed()):
            raise self.definition.error(
                ValueError,
                f"`{name}` has changed since it was traced, and the kernel still holds its old value; "
                "make it an argument or an option, or fuse again",
            )

    def guards(self) -> Guards:
        return self.constants.guards()

    def note_inlining(self) -> None:
        """A function that calls this one depends on the dtype if this one does."""
        if current.session is not None and not all(x.serves_every_dtype for x in self.traces.values()):
            current.session.has_seen_dtype = True
