"""The source of a fused function: its traces so far, and the means to make more."""

from __future__ import annotations

import hashlib
import inspect
import sys
import types
from collections.abc import Hashable, Mapping, Sequence

from .._batch.computation import Labels
from .._core.records import Dims, Record
from .._dispatch.call import Argument
from .._dispatch.errors import ArgumentError
from .._dispatch.signature import option_key
from .._graph.routines import Routine
from .._graph.session import Arrays, Assumption, Place, Untraceable, current
from .._native.guards import Guards
from . import assumptions
from .attempts import Attempts
from .captured import Captured
from .constants import Constants
from .definition import Definition
from .modules import ModuleTensors
from .paths import Path, is_tensor
from .results import Trace

MOST_VALUES = 256
_ANY = ""  # This stands for the dtype of a trace that serves them all.


class Default:
    """Stands for the default of an option where that cannot be hashed, as a list or an array cannot."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)

    @staticmethod
    def unwrap(option: object) -> object:
        return option.value if isinstance(option, Default) else option


def with_hashable_default(parameter: inspect.Parameter) -> inspect.Parameter:
    is_plain = isinstance(parameter.default, Hashable) and not is_tensor(parameter.default)
    return parameter if is_plain else parameter.replace(default=Default(parameter.default))


def _dtypes(arrays: Arrays) -> str:
    return " ".join([arrays.dtype, *map(":".join, arrays.narrower)])


class Source:
    """A function that was pickled by value may have no `definition`, and then has only the traces that were stored."""

    def __init__(self, name: str, definition: Definition | None, tensors: ModuleTensors) -> None:
        self.name, self.definition, self.tensors = name, definition, tensors
        self.traces: dict[tuple[Hashable, str, str], Trace] = {}  # by options, library and dtypes
        self.values: dict[Hashable, Mapping[str, object]] = {}  # each set of options so far
        self.constants = Constants()
        self.assumptions: dict[Assumption, Sequence[Place]] = {}
        self.place = definition.place if definition else Place("", 0)
        self.keeps_dtypes = definition is not None and not definition.results
        self.identity = ""  # a digest of the code and the constants

    def trace(self, options: Mapping[str, object], arrays: Arrays, is_fresh: bool = False) -> Trace:
        key, dtypes = option_key(tuple(options.values())), _dtypes(arrays)
        # Our own formulas mean the same on every kind of array, and a pickle cannot be traced again.
        is_ours = self.definition is None or self.definition.is_ours
        for library in (arrays.library, "numpy") if is_ours else (arrays.library,):
            for served in (dtypes,) if arrays.narrower else (dtypes, _ANY):
                if found := self.traces.get((key, library, served)):
                    return found
        return self._new_trace(key, options, arrays, is_fresh)

    def _new_trace(self, key: Hashable, options: Mapping[str, object], arrays: Arrays, is_fresh: bool) -> Trace:
        if self.definition is None:
            what = f"the dtypes {_dtypes(arrays)}" if key in self.values else f"the options {dict(options)}"
            raise ArgumentError(f"it was pickled before any call with {what}; fuse it again here")
        if key not in self.values and len(self.values) >= MOST_VALUES:
            name = max(options, key=lambda name: len({option_key(x[name]) for x in self.values.values()}))
            raise ArgumentError(
                f"{name} is an option, and each of its values is compiled apart. It has had {MOST_VALUES}, so make it "
                "a Scalar"
            )
        self.verify()
        attempts = Attempts(self.definition, {k: Default.unwrap(x) for k, x in options.items()}, self.tensors, is_fresh)
        try:
            found = attempts.trace(arrays)
        except RuntimeError:
            if not arrays.narrower:
                raise
            # torch refuses this mixture of dtypes, so they are promoted to one, as for a built-in function.
            found = attempts.trace(arrays._replace(narrower=()))
        self.assumptions = {**attempts.assumptions, **self.assumptions}
        self.note(attempts.captured)
        self.values[key] = options
        served = _ANY if found.serves_every_dtype and not arrays.narrower else _dtypes(arrays)
        self.traces[key, arrays.library, served] = found
        if found.library == "torch":  # A call with tensors would find the same.
            self.traces.setdefault((key, "torch", _dtypes(arrays)), found)
        return found

    def forget_traces_without(self, inputs: int) -> None:
        """Drop the traces that were made before the last of the modules' tensors was known."""
        self.traces = {key: x for key, x in self.traces.items() if len(x.routine.inputs) == inputs}

    def note(self, captured: Captured) -> None:
        """Watch its constants, and those of the fused functions that it calls, but not the tensors that are live."""
        inner = [source for source in captured.fused if isinstance(source, Source)]
        inherited = {key: path for source in inner for key, path in source.constants.paths.items()}
        live = {id(x.place.fetch()): x.place for x in self.tensors.values()}
        paths: dict[Hashable, Path] = {}
        for key, path in {**inherited, **captured.constants, **captured.tensors}.items():
            if (place := live.get(id(path.value))) is None:
                if key not in captured.tensors:
                    paths[key] = path
            elif path.steps and not (path.place and path.place.holder is place.holder and path.place.key == place.key):
                paths[key] = path._replace(tied=place)
        self.constants.remember(paths)
        if not self.identity:
            codes = (f.__code__ for f in captured.functions)
            code = [(x.co_code, x.co_names, [c for c in x.co_consts if not inspect.iscode(c)]) for x in codes]
            meaning = code, [source.identity for source in inner], self.constants.text()
            self.identity = hashlib.sha256(repr(meaning).encode()).hexdigest()

    def _error(self, kind: type[Exception], message: str, places: Sequence[Place] = ()) -> Exception:
        if self.definition is not None:
            return self.definition.error(kind, message, places)
        return kind(f"fuse: {self.name} ({self.place.file}, line {self.place.line}): {message}")

    def _complaint(self) -> Exception | None:
        name = self.constants.changed()
        advice = "and the kernel still holds its old value; make it an argument or an option, or fuse again"
        return self._error(ValueError, f"`{name}` has changed since it was traced, {advice}") if name else None

    def verify(self) -> None:
        """Raise if a constant has changed."""
        if error := self._complaint():
            raise error

    def watch(self) -> types.ModuleType:
        """Its `complaint` says what has changed. Dynamo reads a module's attribute anew before each compiled call."""

        def attribute(name: str) -> str:
            if name != "complaint":
                raise AttributeError(name)
            return str(self._complaint() or "")

        module = types.ModuleType("constants")
        vars(module)["__getattr__"] = attribute
        return module

    def admit(self, arguments: Sequence[tuple[Argument, Record]]) -> None:
        """Raise if some argument is not as the traces assumed."""
        has_tensors = any(argument.kind == "torch" for argument, _ in arguments)
        for assumption, places in self.assumptions.items():
            for argument, record in arguments:
                if message := assumptions.complaint(assumption, argument, record, has_tensors):
                    raise self._error(TypeError, message, places)

    def admit_sharing(self, routine: Routine, spans: Sequence[Labels], batch: Dims) -> None:
        places = self.assumptions.get("own records")
        if places is not None and assumptions.shares_nonlinear_backward(routine, spans, batch):
            raise self._error(ValueError, assumptions.SHARED, places)

    def guards(self) -> Guards:
        guards = self.constants.guards()
        if "no autocast" in self.assumptions and "torch" in sys.modules:
            from .._frontends.torch import private

            guards.asking(private.is_any_autocast_enabled, False)
        return guards.finished()

    def note_inlining(self) -> None:
        """A function that calls this one depends on the dtype if this one does, and assumes what it does."""
        if current.session is None:
            return
        if "own records" in self.assumptions:  # Two calls with the same arguments would be merged.
            raise Untraceable(f"{self.name} has a backward pass that is not linear; call its plain function here")
        for assumption in self.assumptions:
            current.session.assume(assumption)
        current.session.has_seen_dtype |= not all(x.serves_every_dtype for x in self.traces.values())
