"""What a function names from outside itself, found by reading its bytecode and that of its helpers."""

from __future__ import annotations

import collections
import dis
import functools
import inspect
import numbers
import random
import sys
import types
from collections.abc import Container, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._core.live import Live
from .._dispatch.frontends import is_instance
from .._dispatch.public import Public
from .._graph.session import Assumption, Place, is_library
from .._tracing.interception import names_in, python_of_script

_ABSENT = object()
MOST_ITEMS = 4096  # of a list or a dictionary whose items are looked at
_MOST_OBJECTS = 1000  # whose attributes are looked at, from the nearest on
_SOURCES_OF_CHANCE = frozenset({"default_rng", "RandomState", "Random", "SystemRandom", "urandom", "secrets", "rvs"})
# These methods run without being named.
_OPERATORS = frozenset(f"__{x}__" for x in ("call", "getitem", "neg", "add", "sub", "mul", "rmul", "truediv", "matmul"))
_READERS = frozenset({"get", "items", "values", "keys", "index", "count", "copy"})  # which read a whole container
_NUMBER_TYPES = frozenset({"float", "int", "Number", "Real", "Integral", "Tensor"})
_ARRAY_TYPES = frozenset({"ndarray", "Tensor", "float", "float32", "float64", "int64"})
_CONTAINERS = dict, list, set, collections.deque
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_TABLES = ("_parameters", "_buffers", "_modules")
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
            return owner if isinstance(owner, dict) and type(owner).__getitem__ is dict.__getitem__ else None
        own = {} if isinstance(owner, type) else getattr(owner, "__dict__", {})
        tables = [own.get(name, {}) for name in _TABLES] if is_module(owner) else []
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
    """How a value is reached from an object that never changes, such as a module's variables or a closure's cell.

    A second name for a tensor that is read at each call is `tied` to the place where it is read.
    """

    name: str
    root: object
    steps: tuple[Step, ...] = ()
    tied: Live | None = None

    def then(self, step: Step) -> Path:
        name = f"{self.name}.{step.key}" if step.is_attribute else f"{self.name}[{step.key!r}]"
        return Path(name, self.root, (*self.steps, step))

    @property
    def key(self) -> Hashable:
        return id(self.root), self.steps

    @property
    def parent(self) -> Path:
        """The path to the object whose attribute this is."""
        return self._replace(name=self.name.rpartition(".")[0], steps=self.steps[:-1])

    @property
    def value(self) -> object:
        return self.objects()[-1]

    @property
    def place(self) -> Live | None:
        """The entry of a dictionary in which the value lies, if there is one."""
        holder = self.steps[-1].holder(self.parent.value) if self.steps else None
        return None if holder is None else Live(holder, self.steps[-1].key)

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

    @property
    def last(self) -> Hashable:
        return [self.name, *(step.key for step in self.steps if step.is_attribute)][-1]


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
            elif two.opname == "STORE_SUBSCR" and one.opname.startswith("LOAD"):
                steps.append(Step(None, False))
                is_stored = True
            else:
                break
        *bare, name = first.argval if isinstance(first.argval, tuple) else (first.argval,)
        uses += [_Use(x, False, (), line, False) for x in bare]
        uses.append(_Use(name, "GLOBAL" in first.opname or "NAME" in first.opname, tuple(steps), line, is_stored))
    for inner in (x for x in code.co_consts if isinstance(x, types.CodeType)):
        uses += [use for use in _uses(inner) if use.is_global or use.name in inner.co_freevars]
    return tuple(uses)


_SUBSCRIPTS = (("BINARY_SUBSCR", ""), ("BINARY_OP", "[]"))


@functools.lru_cache(4096)
def _stores(code: types.CodeType) -> list[tuple[Hashable, int]]:
    """The globals, attributes and constant keys that it may assign, each with its line."""
    found: list[tuple[Hashable, int]] = []
    starts, line, keys = dict(dis.findlinestarts(code)), code.co_firstlineno, list[str]()
    for x in dis.get_instructions(code):
        line, keys = (starts[x.offset], []) if starts.get(x.offset) else (line, keys)
        if x.opname == "LOAD_CONST" and isinstance(x.argval, str):
            keys.append(x.argval)
        elif x.opname in ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR"):
            found += [(name, line) for name in (keys if x.opname == "STORE_SUBSCR" else [x.argval])]
    return found + [x for inner in code.co_consts if isinstance(inner, types.CodeType) for x in _stores(inner)]


def is_value(value: object) -> bool:
    return value is None or isinstance(value, numbers.Number | str | np.ndarray | np.generic) or is_tensor(value)


def _generator_in(value: object) -> object | None:
    owner = (
        getattr(value, "__self__", value) if isinstance(value, types.MethodType | types.BuiltinMethodType) else value
    )
    owner = getattr(value, "__self__", owner) if type(value).__name__ == "cython_function_or_method" else owner
    is_numpys = any(is_instance(owner, "numpy.random", name) for name in ("RandomState", "Generator"))
    return owner if is_numpys or isinstance(owner, random.Random) else None


def _is_fixed(value: object) -> bool:
    """Whether it is a Python module, or a method that is written in C, which nobody replaces."""
    is_method = inspect.isbuiltin(value) and not isinstance(value.__self__, types.ModuleType | type | None)
    return is_method or inspect.ismodule(value) or isinstance(value, types.MethodWrapperType)


class Captured:
    """All that a callable and its helpers name.

    `constants` has each of them, be it a number, a helper or a torch module. `owners` says where each tensor of those
    modules lies, `tensors` has every name of one, and `generators` says where each source of random numbers is used.
    """

    def __init__(self, f: object, options: Mapping[str, object]) -> None:
        self.constants: dict[Hashable, Path] = {}
        self.owners: dict[int, tuple[str, dict[Hashable, object], Hashable]] = {}
        self.tensors: dict[Hashable, Path] = {}
        self.reached: dict[int, object] = {}  # each object on the way to any of them
        self.variables: dict[int, dict[str, object]] = {}  # the globals of the code
        self.stores: dict[Hashable, Place] = {}  # where each name is assigned
        self.refusal: str | None = None
        self.questions: dict[Assumption, Place] = {}  # where it may ask something that a tensor cannot notice
        self.generators: dict[int, tuple[object, Place]] = {}
        self.functions: list[types.FunctionType] = []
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

    def _is_black_box(self, value: object) -> bool:
        """Whether it is an object, such as a `Robot`, whose methods are left unread, so that it counts as a whole."""
        is_plain = is_module(value) or isinstance(value, (types.ModuleType, type, types.SimpleNamespace, *_CONTAINERS))
        return not is_plain and self._is_opaque(type(value).__module__)

    def _is_stored(self, path: Path) -> bool:
        """Something that the function itself assigns, such as a counter or a cache, is no constant."""
        *owners, value = path.objects()
        is_filled = isinstance(value, dict) and (id(value), None) in self._stored
        return is_filled or any((id(owner), step.key) in self._stored for owner, step in zip(owners, path.steps))

    def forget(self, owner: object, key: Hashable) -> None:
        """For an entry of a dictionary that the function turns out to assign."""
        self.constants = {
            k: path
            for k, path in self.constants.items()
            if not any(step.key == key and step.holder(x) is owner for x, step in zip(path.objects(), path.steps))
        }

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
            for step in (Step(key, False) for key in keys if len(value) <= MOST_ITEMS):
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
        self.reached.update((id(x), x) for x in (*objects[1:], value))
        self.names_numpy |= isinstance(value, np.ndarray)
        self.names_torch |= is_tensor(value) or is_module(value)
        is_librarys = any(isinstance(x, types.ModuleType) and is_library(x.__name__) for x in objects[:-1])
        is_fixed = not path.steps and not (is_value(value) or isinstance(value, (tuple, *_CONTAINERS)))
        if is_fixed or _is_fixed(value) or (is_librarys and not is_value(value)):
            return
        if path.steps and is_tensor(value) and is_module(objects[-2]):
            holder = path.steps[-1].holder(objects[-2])
            if holder is not None and holder is not vars(objects[-2]):
                self.owners.setdefault(id(value), (path.name, holder, path.steps[-1].key))
                self.tensors.setdefault((id(path.root), path.steps), path)
                path = path._replace(name=path.name.rpartition(".")[0], steps=path.steps[:-1])
        self.constants.setdefault((id(path.root), path.steps), path)

    def _visit_module(self, path: Path, module: object, given: Mapping[str, Path]) -> None:
        if is_instance(module, "torch.jit", "ScriptModule"):
            if getattr(module, "state_dict")():  # noqa: B009
                self.refusal = f"`{path.name}` is a TorchScript module, which hides its tensors; fuse its original"
            return
        own, everywhere = vars(module), vars(sys.modules["torch.nn.modules.module"])
        if any(own[name] or everywhere[f"_global{name}"] for name in _HOOKS if "backward" in name):
            self.refusal = f"`{path.name}` has a backward hook, which no kernel can run; use an autograd.Function"
        for name in _HOOKS:
            self._visit(path.then(Step(name, True)), own[name])
            self._visit(Path(f"torch's global{name}", everywhere[f"_global{name}"]), everywhere[f"_global{name}"])
        if hasattr(module, "__len__"):  # a container, such as Sequential, which uses all that it holds
            for name in _TABLES:
                self._keep(path.then(Step(name, True)), own[name])
        names = [name for table in _TABLES for name in own[table]]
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
        elif type(value).__module__.startswith(("torch.distributions", "scipy.")):
            for step in (Step(name, True) for name, x in own.items() if not (callable(x) or _generator_in(x))):
                self._visit(path.then(step), step.follow(value))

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
        self.functions.append(f)
        names = names_in(code)
        self._attributes |= names | {x for x in code.co_consts if isinstance(x, str) and "getattr" in names}
        if not is_library(module):
            self.variables[id(f.__globals__)] = f.__globals__
        self.reached.update((id(cell), cell) for cell in f.__closure__ or ())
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
        self.stores = {name: Place(code.co_filename, line) for name, line in _stores(code)} | self.stores
        uses = _uses(code)
        for k, use in enumerate(uses):
            self._place = Place(code.co_filename, use.line)
            self._note_questions(uses, k, local)
            if _SOURCES_OF_CHANCE.intersection([use.name, *(step.key for step in use.steps)]):
                self.chance = self.chance or self._place
            if use.is_global and not is_library(module):
                self._follow(Path(use.name, f.__globals__, (Step(use.name, False),)), use)
            elif not use.is_global and use.name in local:
                self._follow(local[use.name], use)

    def _note_questions(self, uses: Sequence[_Use], k: int, captured: Container[str]) -> None:
        """Whether use k asks about gradients, or about the class of a value, going by the names that stand near it."""
        use = uses[k]
        if use.last in ("is_grad_enabled", "is_inference_mode_enabled"):
            self.questions.setdefault("gradients", self._place)
        is_call = use.last in ("isinstance", "is_tensor", "type")
        subject, *after = uses[k + is_call : k + is_call + 3] or [use]
        if not (is_call or use.last == "__class__") or subject.name in captured:
            return
        is_exact = use.last in ("type", "__class__")
        classes = {x.last for x in (*uses[k - is_exact : k], *after) if x.line == use.line or not is_exact}
        if use.last == "is_tensor" or classes & _NUMBER_TYPES:
            self.questions.setdefault("arrays", self._place)
        if "Parameter" in classes or (is_exact and "Tensor" in classes):
            self.questions.setdefault("tensors", self._place)
        if use.last == "__class__" and classes & _ARRAY_TYPES:
            self.refusal = f"`{use.name}.__class__` would give the class of a stand-in; write type({use.name})"

    def _follow(self, path: Path, use: _Use) -> None:
        """To the last thing that is named, or to the first value on the way, as for `K.T`."""
        value = path.objects()[-1]
        if use.is_stored and not use.steps:
            self._keep(path, value)  # No later call will assign it, so it must keep the value that tracing leaves.
            return
        for k, step in enumerate(use.steps, 1):
            if is_value(value) or _generator_in(value):
                break
            self.reached[id(value)] = value
            if (use.is_stored and k == len(use.steps)) or step.key == "setdefault":
                self._stored.add((id(value), step.key if use.is_stored else None))
                return
            following = step.follow(value)
            if isinstance(value, types.ModuleType) and is_library(value.__name__):
                self.names_torch |= value.__name__.startswith("torch")
                self.names_numpy |= value is np
                if is_value(following):  # such as np.pi
                    return
            if following is _ABSENT or (isinstance(value, _CONTAINERS) and step.is_attribute and step.key in _READERS):
                break
            if callable(following) and self._is_black_box(value):
                self._visit(path, value)
            if isinstance(value, type) and not is_library(value.__module__):
                self._visit(path, value)
            path, value = path.then(step), following
        self._visit(path, value)
