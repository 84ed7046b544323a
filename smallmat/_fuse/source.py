"""The source of a fused function: its traces so far, and the means to make more."""

from __future__ import annotations

import hashlib
import inspect
import sys
import types
from collections.abc import Hashable, Mapping, Sequence

from .._batch.computation import Labels
from .._core.records import Dims, Record
from .._dispatch.errors import ArgumentError
from .._dispatch.request import Argument
from .._dispatch.signature import option_key
from .._graph.routines import Routine
from .._graph.session import Arrays, Assumption, Place, Untraceable, current
from .._native.guards import Guards
from . import assumptions
from .captured import Captured, Path, is_tensor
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


def _dtypes(arrays: Arrays) -> str:
    return " ".join([arrays.dtype, *map(":".join, arrays.narrower)])


class Source:
    """A function that was pickled by value may have no `definition`, and then has only the traces that were stored."""

    def __init__(self, name: str, definition: Definition | None, tensors: ModuleTensors) -> None:
        self.name, self.definition, self.tensors = name, definition, tensors
        self.traces: dict[tuple[Hashable, str, str], Trace] = {}
        self.values: dict[Hashable, Mapping[str, object]] = {}  # each set of options so far
        self.constants = Constants()
        self.assumptions: dict[Assumption, Sequence[Place]] = {}
        self.place = definition.place if definition else Place("", 0)
        self.keeps_dtypes = definition is not None and not definition.results
        self.identity = ""

    def trace(self, options: Mapping[str, object], arrays: Arrays, is_fresh: bool = False) -> Trace:
        key, library, dtype = option_key(tuple(options.values())), arrays.library, _dtypes(arrays)
        usual = dtype if arrays.narrower else _ANY
        found = self.traces.get((key, library, dtype)) or self.traces.get((key, library, usual))
        if found is None and (self.definition is None or self._is_our_own()):
            found = self.traces.get((key, "numpy", dtype)) or self.traces.get((key, "numpy", usual))
        if found is None:
            found = self._new_trace(key, options, arrays, is_fresh)
        return found

    def _is_our_own(self) -> bool:
        return self.definition is not None and str(getattr(self.definition.f, "__module__", "")).startswith(
            "smallmat._"
        )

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
        given = {name: x.value if isinstance(x, Default) else x for name, x in options.items()}
        run = Run(self.definition, given, self.tensors, is_fresh)
        try:
            found = run.trace(arrays)
        except RuntimeError:
            if not arrays.narrower:
                raise
            found = run.trace(
                arrays._replace(narrower=())
            )  # torch refuses the mixture, so it is promoted, as ours are.
        self.assumptions = {**run.assumptions, **self.assumptions}
        self.note(run.captured)
        self.values[key] = options
        self.traces[
            key, arrays.library, _ANY if found.serves_every_dtype and not arrays.narrower else _dtypes(arrays)
        ] = found
        if found.library != arrays.library and found.library == "torch":  # a call with tensors would find the same
            self.traces.setdefault((key, "torch", _dtypes(arrays)), found)
        return found

    def forget_traces_without(self, inputs: int) -> None:
        """Those that were made before the last of the modules' tensors was known."""
        self.traces = {key: x for key, x in self.traces.items() if len(x.routine.inputs) == inputs}

    def note(self, captured: Captured) -> None:
        """Watch its constants, and those of the fused functions that it calls, but not the tensors that are live."""
        inner = {
            k: x for source in captured.fused if isinstance(source, Source) for k, x in source.constants.paths.items()
        }
        live = {id(place.fetch()): place for place in self.tensors.places.values()}
        paths: dict[Hashable, Path] = {}
        for key, path in {**inner, **captured.constants, **captured.tensors}.items():
            *owners, value = path.objects()
            if (place := live.get(id(value))) is None:
                if key not in captured.tensors:
                    paths[key] = path
            elif path.steps and not (
                path.steps[-1].holder(owners[-1]) is place.holder and path.steps[-1].key == place.key
            ):
                paths[key] = path._replace(tied=place)
        self.constants.remember(paths)
        if not self.identity:
            identities = [source.identity for source in captured.fused if isinstance(source, Source)]
            code = [
                (x.co_code, x.co_names, [c for c in x.co_consts if not hasattr(c, "co_code")])
                for x in (f.__code__ for f in captured.functions)
            ]
            self.identity = hashlib.sha256(repr((code, identities, self.constants.text())).encode()).hexdigest()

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
        for message, places in assumptions.untrue(self.assumptions, arguments):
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
        if current.session is not None:
            if "own records" in self.assumptions:  # Two calls with the same arguments would be merged.
                raise Untraceable(f"{self.name} has a backward pass that is not linear; call its plain function here")
            for assumption in self.assumptions:
                current.session.assume(assumption)
        if current.session is not None and not all(x.serves_every_dtype for x in self.traces.values()):
            current.session.has_seen_dtype = True
