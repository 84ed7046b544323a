"""What a function names from outside itself, found by reading its bytecode and that of its helpers."""

from __future__ import annotations

import dis
import functools
import inspect
import numbers
import random
import sys
import types
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from .._dispatch.frontends import is_instance
from .._dispatch.public import Public
from .._graph.session import Place, is_library
from .._tracing.interception import python_of_script

_ABSENT = object()
_MOST_ITEMS = 4096  # of a list or a dictionary whose items are looked at
_MOST_OBJECTS = 1000  # whose attributes are looked at, from the nearest on
_SOURCES_OF_CHANCE = frozenset({"default_rng", "RandomState", "Random", "SystemRandom", "urandom", "secrets", "rvs"})
# These methods run without being named.
_OPERATORS = frozenset(f"__{x}__" for x in ("call", "getitem", "neg", "add", "sub", "mul", "rmul", "truediv", "matmul"))
_GRADIENT_CONTROLS = frozenset({"no_grad", "inference_mode", "set_grad_enabled", "decorate_context"})


def is_module(value: object) -> bool:
    return is_instance(value, "torch.nn", "Module")


def is_tensor(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


class Step(NamedTuple):
    """From an object to its attribute or to its item."""

    key: Hashable
    is_attribute: bool

    def holder(self, owner: object) -> dict[Hashable, object] | None:
        """The dictionary in which the value lies, if there is one."""
        if not self.is_attribute:
            return owner if type(owner) is dict else None
        own = {} if isinstance(owner, type) else getattr(owner, "__dict__", {})
        tables = [own.get(name, {}) for name in ("_parameters", "_buffers", "_modules")] if is_module(owner) else []
        return next((table for table in (own, *tables) if isinstance(table, dict) and self.key in table), None)

    def follow(self, owner: object) -> object:
        """The value, without running any of the user's own code, or else `_ABSENT`."""
        if (holder := self.holder(owner)) is not None:
            return holder.get(self.key, _ABSENT)
        try:
            if not self.is_attribute:
                return owner[self.key] if isinstance(owner, list | tuple | dict) else _ABSENT  # type: ignore[call-overload]
            member = inspect.getattr_static(owner, str(self.key), _ABSENT)
            if isinstance(member, property | functools.cached_property) and not isinstance(owner, type):
                return types.MethodType(member.fget if isinstance(member, property) else member.func, owner)  # type: ignore[arg-type]
            is_lazy = member is _ABSENT and not (isinstance(owner, dict) or owner is np)
            return _ABSENT if is_lazy else getattr(owner, str(self.key))
        except (AttributeError, LookupError, TypeError, ValueError):
            return _ABSENT


class Path(NamedTuple):
    """How a value is reached from an object that never changes, such as a module's variables or a closure's cell."""

    name: str
    root: object
    steps: tuple[Step, ...] = ()

    def then(self, step: Step) -> Path:
        name = f"{self.name}.{step.key}" if step.is_attribute else f"{self.name}[{step.key!r}]"
        return Path(name, self.root, (*self.steps, step))

    def objects(self) -> list[object]:
        """The root, and what each step leads to."""
        found = [self.root]
        for step in self.steps:
            found.append(step.follow(found[-1]))
        return found


class _Use(NamedTuple):
    """A name with the attributes and constant subscripts that follow it, as in `config.cameras["left"].K`."""

    name: str
    is_global: bool
    steps: tuple[Step, ...]
    line: int
    is_stored: bool


@functools.lru_cache(4096)
def _uses(code: types.CodeType) -> tuple[_Use, ...]:
    """With those of the functions and comprehensions inside it."""
    uses: list[_Use] = []
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    starts, line, at = dict(dis.findlinestarts(code)), code.co_firstlineno, 0
    while at < len(instructions):
        first, steps, at = instructions[at], list[Step](), at + 1
        line = starts.get(first.offset) or line
        if not any(kind in first.opname for kind in ("_GLOBAL", "_DEREF", "LOAD_FAST", "LOAD_NAME")):
            continue
        is_stored = first.opname in ("STORE_GLOBAL", "STORE_DEREF")
        while at + 1 < len(instructions) and not is_stored:
            one, two = instructions[at : at + 2]
            if one.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
                steps.append(Step(one.argval, True))
                at, is_stored = at + 1, one.opname == "STORE_ATTR"
            elif one.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and (two.opname, two.argrepr) in _SUBSCRIPTS:
                steps.append(Step(one.argval if isinstance(one.argval, int | str) else None, False))
                at += 2
            else:
                break
        *bare, name = first.argval if isinstance(first.argval, tuple) else (first.argval,)
        uses += [_Use(x, False, (), line, False) for x in bare]
        uses.append(_Use(name, "GLOBAL" in first.opname or "NAME" in first.opname, tuple(steps), line, is_stored))
    for inner in (x for x in code.co_consts if isinstance(x, types.CodeType)):
        uses += [use for use in _uses(inner) if use.is_global or use.name in inner.co_freevars]
    return tuple(uses)


_SUBSCRIPTS = (("BINARY_SUBSCR", ""), ("BINARY_OP", "[]"))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in (x for x in code.co_consts if isinstance(x, types.CodeType)):
        yield from _names_in(inner)


def is_value(value: object) -> bool:
    return value is None or isinstance(value, numbers.Number | str | np.ndarray | np.generic) or is_tensor(value)


def _generator_in(value: object) -> object | None:
    owner = (
        getattr(value, "__self__", value) if isinstance(value, types.MethodType | types.BuiltinMethodType) else value
    )
    owner = getattr(value, "__self__", owner) if type(value).__name__ == "cython_function_or_method" else owner
    is_numpys = any(is_instance(owner, "numpy.random", name) for name in ("RandomState", "Generator"))
    return owner if is_numpys or isinstance(owner, random.Random) else None


class Captured:
    """All that a callable and its helpers name.

    `constants` has each number, string, array and tensor, and each torch module, since that must stay the same one.
    `owners` says where each tensor of those modules lies, and `generators` where each source of random numbers is used.
    """

    def __init__(self, f: object, options: Mapping[str, object]) -> None:
        self.constants: dict[Hashable, Path] = {}
        self.owners: dict[int, tuple[str, dict[Hashable, object], Hashable]] = {}
        self.generators: dict[int, tuple[object, Place]] = {}
        self.code: list[types.CodeType] = []
        self.fused: list[object] = []  # the sources of the fused functions that it calls
        self.names_torch = self.names_numpy = self.names_script = self.controls_gradients = False
        self.chance: Place | None = None  # where it may make a generator of its own

        self._visited: dict[Hashable, object] = {}
        self._stored: set[tuple[int, Hashable]] = set()
        self._attributes: set[str] = set()
        self._packages: set[str] = set()
        self._passed_on: list[tuple[Path, object]] = []
        self._place = Place("", 0)
        self._visit(Path(getattr(f, "__name__", "self"), f), f, {name: Path(name, x) for name, x in options.items()})
        self._follow_objects()
        self.constants = {key: path for key, path in self.constants.items() if not self._is_stored(path)}

    def _is_opaque(self, module: object) -> bool:
        """Whether its code is left unread: a library's, or an installed package's that knows nothing of arrays."""
        own, package = getattr(sys.modules.get(str(module)), "__dict__", {}), str(module).partition(".")[0]
        if not is_library(module) and package not in self._packages:
            imported = (getattr(x, "__name__", "") for x in own.values() if isinstance(x, types.ModuleType))
            if "-packages" not in str(own.get("__file__")) or not {"numpy", "torch"}.isdisjoint(imported):
                self._packages.add(package)
        return package not in self._packages

    def _is_stored(self, path: Path) -> bool:
        """Something that the function itself assigns, such as a counter or a cache, is no constant."""
        return any((id(owner), step.key) in self._stored for owner, step in zip(path.objects(), path.steps))

    def _follow_objects(self) -> None:
        """An object that is passed on gets other names, so each attribute that any of the code reads is followed."""
        done, count = set[tuple[int, str]](), -1
        while count != len(done):
            count = len(done)
            for path, value in self._passed_on[:_MOST_OBJECTS]:
                for name in sorted(self._attributes.intersection(dir(value)) | _OPERATORS):
                    if (id(value), name) not in done and (name in _OPERATORS or not name.startswith("__")):
                        done.add((id(value), name))
                        self._visit(path.then(Step(name, True)), Step(name, True).follow(value))

    def _visit(self, path: Path, value: object, given: Mapping[str, Path] = {}) -> None:
        if value is _ABSENT:
            return
        if is_value(value) or is_module(value) or isinstance(value, list | tuple):
            self._keep(path, value)
        key = (id(value.__func__), id(value.__self__)) if isinstance(value, types.MethodType) else id(value)
        if key in self._visited or is_value(value):
            return
        self._visited[key] = value
        origin = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
        self.names_torch |= str(origin).partition(".")[0] == "torch" or str(origin).startswith("smallmat.compat")
        self.names_numpy |= str(origin).startswith("numpy")
        if generator := _generator_in(value):
            self.generators.setdefault(id(generator), (generator, self._place))
        elif isinstance(value, types.FunctionType):
            self._read(value, given)
        elif isinstance(value, types.MethodType) and isinstance(value.__func__, types.FunctionType):
            owner = path._replace(name=path.name.rpartition(".")[0], steps=path.steps[:-1])
            is_reached = path.steps and owner.objects()[-1] is value.__self__
            first = dict.fromkeys(
                value.__func__.__code__.co_varnames[:1], owner if is_reached else Path("self", value.__self__)
            )
            self._read(value.__func__, {**given, **first})
        elif isinstance(value, functools.partial):
            names = getattr(getattr(value.func, "__code__", None), "co_varnames", ())
            bound = {**dict(zip(names[isinstance(value.func, types.MethodType) :], value.args)), **value.keywords}
            self._visit(Path(path.name, value.func), value.func, {**{k: Path(k, x) for k, x in bound.items()}, **given})
        elif is_module(value):
            self._visit_module(path, value, given)
        elif isinstance(value, list | tuple | dict):
            keys = list(value) if isinstance(value, dict) else range(len(value))
            for step in (Step(key, False) for key in keys if len(value) <= _MOST_ITEMS):
                if isinstance(value, dict) or not is_value(item := step.follow(value)) or getattr(item, "shape", None):
                    self._visit(path.then(step), step.follow(value))
        elif isinstance(value, type):
            self._visit_class(path, value)
        elif isinstance(value, Public):
            if "_dispatcher" in vars(value) and value._dispatcher.source is not None:
                self.fused.append(value._dispatcher.source)
        elif not isinstance(value, types.ModuleType):
            self._visit_object(path, value)

    def _keep(self, path: Path, value: object) -> None:
        objects = path.objects()
        self.names_numpy |= isinstance(value, np.ndarray)
        self.names_torch |= is_tensor(value) or is_module(value)
        if path.steps and is_tensor(value) and is_module(objects[-2]):
            holder = path.steps[-1].holder(objects[-2])
            if holder is not None and holder is not vars(objects[-2]):
                self.owners.setdefault(id(value), (path.name, holder, path.steps[-1].key))
                path = path._replace(name=path.name.rpartition(".")[0], steps=path.steps[:-1])
        self.constants.setdefault((id(path.root), path.steps), path)

    def _visit_module(self, path: Path, module: object, given: Mapping[str, Path]) -> None:
        names = [name for table in ("_parameters", "_buffers", "_modules") for name in vars(module)[table].keys()]  # noqa: SIM118 (TorchScript's are no dicts)
        self._visit(path.then(Step("forward", True)), Step("forward", True).follow(module), given)
        for step in (Step(name, True) for name in names):
            self._visit(path.then(step), step.follow(module))

    def _visit_class(self, path: Path, kind: type) -> None:
        if issubclass(kind, getattr(sys.modules.get("torch.autograd"), "Function", ())):
            self.names_torch = self.controls_gradients = True
            self._attributes.update(("forward", "backward", "setup_context"))
        if not self._is_opaque(kind.__module__):
            self._visit(path, inspect.getattr_static(kind, "__init__"))
            self._passed_on.append((path, kind))

    def _visit_object(self, path: Path, value: object) -> None:
        """A decorator, such as TorchScript's, keeps the Python that it wraps."""
        own = getattr(value, "__dict__", {})
        self.names_script |= python_of_script(value) is not None
        for inner in (own[name] for name in ("__wrapped__", "_torchdynamo_inline") if name in own):
            self._visit(Path(path.name, inner), inner)
        if not self._is_opaque(type(value).__module__) or type(value).__name__.endswith("Namespace"):
            self._passed_on.append((path, value))

    def _read(self, f: types.FunctionType, given: Mapping[str, Path]) -> None:
        code, module = f.__code__, str(f.__globals__.get("__name__"))
        self.controls_gradients |= code.co_name in _GRADIENT_CONTROLS
        if self._is_opaque(module) and not (module.startswith("torch.nn.modules") and code.co_name == "forward"):
            self.names_torch |= module.startswith("torch")
            if hasattr(f, "__wrapped__"):
                self._visit(Path(f.__name__, f.__wrapped__), f.__wrapped__, given)
            for path in (path for path in given.values() if inspect.isfunction(path.root) and not path.steps):
                self._visit(path, path.root)  # A user's function that a library's is given, and will call.
            return
        self.code.append(code)
        names = set(_names_in(code))
        self._attributes |= names
        self.controls_gradients |= bool(names & _GRADIENT_CONTROLS)
        self.names_torch |= "torch" in names
        self.names_numpy |= bool(names & {"numpy", "astype", "copy"})
        defaults = {
            **dict(zip(code.co_varnames[: code.co_argcount][::-1], (f.__defaults__ or ())[::-1])),
            **(f.__kwdefaults__ or {}),
        }
        local = {name: Path(name, value) for name, value in defaults.items() if value is not None} | dict(given)
        for name, cell in zip(code.co_freevars, f.__closure__ or ()):
            local[name] = Path(name, cell, (Step("cell_contents", True),))
        for use in _uses(code):
            self._place = Place(code.co_filename, use.line)
            if _SOURCES_OF_CHANCE.intersection([use.name, *(step.key for step in use.steps)]):
                self.chance = self.chance or self._place
            if use.is_global and not is_library(module):
                self._follow(Path(use.name, f.__globals__, (Step(use.name, False),)), use)
            elif not use.is_global and use.name in local:
                self._follow(local[use.name], use)

    def _follow(self, path: Path, use: _Use) -> None:
        """To the last thing that is named, or to the first value on the way, as for `K.T`."""
        value = path.objects()[-1]
        if use.is_stored and not use.steps:
            self._stored.update((id(path.root), step.key) for step in path.steps)
            return
        for k, step in enumerate(use.steps, 1):
            if is_value(value) or _generator_in(value):
                break
            if use.is_stored and k == len(use.steps):
                self._stored.add((id(value), step.key))
                return
            following = step.follow(value)
            if isinstance(value, types.ModuleType) and is_library(value.__name__):
                self.names_torch |= value.__name__.startswith("torch")
                self.names_numpy |= value is np
                if is_value(following):  # such as np.pi
                    return
            if following is _ABSENT or (isinstance(value, dict) and step.key in ("get", "items", "values")):
                break
            if isinstance(value, type) and not is_library(value.__module__):
                self._visit(path, value)
            path, value = path.then(step), following
        self._visit(path, value)
