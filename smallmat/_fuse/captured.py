"""What a function names from outside itself, found by reading its bytecode and that of its helpers."""

from __future__ import annotations

import collections
import functools
import inspect
import random
import sys
import types
from collections.abc import Container, Hashable, Mapping

import numpy as np

from .._dispatch.frontends import is_instance
from .._dispatch.public import Public
from .._graph.session import Assumption, Place, is_library
from .._tracing.interception import hides_its_code, names_in, python_of_script
from .bytecode import Use, stores_in, uses_in
from .paths import ABSENT, MOST_ITEMS, TABLES, Path, Step, is_module, is_tensor, is_value

_MOST_OBJECTS = 1000  # Only the attributes of this many, the nearest, are followed.
_SOURCES_OF_CHANCE = frozenset({"default_rng", "RandomState", "Random", "SystemRandom", "urandom", "secrets", "rvs"})
# These methods run without being named.
_OPERATORS = frozenset(f"__{x}__" for x in ("call", "getitem", "neg", "add", "sub", "mul", "rmul", "truediv", "matmul"))
_READERS = frozenset({"get", "items", "values", "keys", "index", "count", "copy"})  # These read a whole container.
_NUMBER_TYPES = frozenset({"float", "int", "Number", "Real", "Integral", "Tensor"})
_NUMPYS_TYPES = frozenset({"ndarray", "float32", "float64", "int64"})
_ARRAY_TYPES = _NUMPYS_TYPES | {"Tensor", "float"}
_CONTAINERS = dict, list, set, collections.deque
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GRADIENT_CONTROLS = frozenset({"no_grad", "inference_mode", "set_grad_enabled", "decorate_context"})


def _generator_in(value: object) -> object | None:
    """The random generator that this is, or whose method it is."""
    is_method = isinstance(value, types.MethodType | types.BuiltinMethodType)
    is_method |= type(value).__name__ == "cython_function_or_method"
    owner = getattr(value, "__self__", value) if is_method else value
    is_numpys = any(is_instance(owner, "numpy.random", name) for name in ("RandomState", "Generator"))
    return owner if is_numpys or isinstance(owner, random.Random) else None


def _is_fixed(value: object) -> bool:
    """Whether it is a Python module, or a method that is written in C, which nobody replaces."""
    is_method = inspect.isbuiltin(value) and not isinstance(value.__self__, types.ModuleType | type | None)
    return is_method or inspect.ismodule(value) or isinstance(value, types.MethodWrapperType)


class Captured:
    """All that a callable and its helpers name from outside themselves. Objects are keyed by their ids."""

    def __init__(self, f: object, options: Mapping[str, object]) -> None:
        self.constants: dict[Hashable, Path] = {}  # every number, array, helper and torch module
        self.tensors: dict[Hashable, Path] = {}  # every name of a parameter or a buffer of those modules
        self.reached: dict[int, object] = {}  # each object on the way to any of these
        self.variables: dict[int, dict[str, object]] = {}  # the globals of the code
        self.functions: list[types.FunctionType] = []  # the callable's own code, and its helpers
        self.fused: list[object] = []  # the sources of the fused functions that it calls

        self.stores: dict[Hashable, Place] = {}  # where each name is assigned
        self.generators: dict[int, tuple[object, Place]] = {}  # where each random generator is used
        self.chance: Place | None = None  # where it may make a generator of its own
        self.questions: dict[Assumption, Place] = {}  # where it may ask something that no stand-in would notice
        self.refusal: str | None = None  # why it cannot be fused, if that is plain already
        self.exact_test: Place | None = None  # where it asks `type` for one of NumPy's classes, perhaps in no copy
        self.names_torch = self.names_numpy = self.names_script = self.controls_gradients = False

        self._visited: dict[Hashable, object] = {}
        self._stored: set[tuple[int, Hashable]] = set()
        self._attributes: set[str] = set()
        self._packages: set[str] = set()
        self._passed_on: list[tuple[Path, object]] = []
        self._place = Place("", 0)
        self._visit(Path(getattr(f, "__name__", "self"), f), f, {name: Path(name, x) for name, x in options.items()})
        self._follow_objects()
        self.constants = {key: path for key, path in self.constants.items() if not self._is_stored(path)}
        if not any(is_module(x) or hides_its_code(x) for x in (*self._visited.values(), *self.reached.values())):
            self.exact_test = None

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

    def path_to(self, tensor: object) -> Path | None:
        """The first name of a module's tensor."""
        return next((path for path in self.tensors.values() if path.value is tensor), None)

    def forget(self, owner: object, key: Hashable) -> None:
        """Stop counting an entry of a dictionary as a constant, since the function turns out to assign it."""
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
                        self._visit_step(path, value, Step(name, True))

    def _visit(self, path: Path, value: object, given: Mapping[str, Path] = {}) -> None:
        """Keep a value and all that it leads to. If it is callable, `given` has the arguments that are known."""
        if value is ABSENT:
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
            is_reached = path.steps and path.parent.value is value.__self__
            owner = path.parent if is_reached else Path("self", value.__self__)
            first = dict.fromkeys(value.__func__.__code__.co_varnames[:1], owner)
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
                    self._visit_step(path, value, step)
        elif isinstance(value, type):
            self._visit_class(path, value)
        elif isinstance(value, Public):
            if "_dispatcher" in vars(value) and value._dispatcher.source is not None:
                self.fused.append(value._dispatcher.source)
        elif not isinstance(value, types.ModuleType):
            self._visit_object(path, value)

    def _visit_step(self, path: Path, owner: object, step: Step, given: Mapping[str, Path] = {}) -> None:
        self._visit(path.then(step), step.follow(owner), given)

    def _keep(self, path: Path, value: object) -> None:
        """Count it as a constant, unless it cannot change or is part of a library."""
        objects = path.objects()
        self.reached.update((id(x), x) for x in (*objects[1:], value))
        self.names_numpy |= isinstance(value, np.ndarray)
        self.names_torch |= is_tensor(value) or is_module(value)
        is_librarys = any(isinstance(x, types.ModuleType) and is_library(x.__name__) for x in objects[:-1])
        is_fixed = not path.steps and not (is_value(value) or isinstance(value, (tuple, *_CONTAINERS)))
        if is_fixed or _is_fixed(value) or (is_librarys and not is_value(value)):
            return
        is_modules = path.steps and is_tensor(value) and is_module(objects[-2])
        if is_modules and path.place and path.place.holder is not vars(objects[-2]):
            self.tensors.setdefault(path.key, path)
            path = path.parent  # The tensor is read at each call, so only its module must stay the same.
        self.constants.setdefault(path.key, path)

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
            for name in TABLES:
                self._keep(path.then(Step(name, True)), own[name])
        self._visit_step(path, module, Step("forward", True), given)
        for name in [name for table in TABLES for name in own[table]]:
            self._visit_step(path, module, Step(name, True))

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
                self._visit_step(path, value, step)

    def _read(self, f: types.FunctionType, given: Mapping[str, Path]) -> None:
        """Visit all that a function's code names."""
        code, module = f.__code__, str(f.__globals__.get("__name__"))
        self.controls_gradients |= code.co_name in _GRADIENT_CONTROLS
        if self._is_opaque(module) and not (module.startswith("torch.nn.modules") and code.co_name == "forward"):
            self.names_torch |= module.startswith("torch")
            if hasattr(f, "__wrapped__"):
                self._visit(Path(f.__name__, f.__wrapped__), f.__wrapped__, given)
            for path in (path for path in given.values() if inspect.isfunction(path.root) and not path.steps):
                self._visit(path, path.root)  # The library will call this function of the user's.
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
        self.stores = {name: Place(code.co_filename, line) for name, line in stores_in(code)} | self.stores
        uses = uses_in(code)
        for k, use in enumerate(uses):
            self._place = Place(code.co_filename, use.line)
            self._note_questions(code, k, local)
            if _SOURCES_OF_CHANCE.intersection([use.name, *(step.key for step in use.steps)]):
                self.chance = self.chance or self._place
            if use.is_global and not is_library(module):
                self._follow(Path(use.name, f.__globals__, (Step(use.name, False),)), use)
            elif not use.is_global and use.name in local:
                self._follow(local[use.name], use)

    def _note_questions(self, code: types.CodeType, k: int, captured: Container[str]) -> None:
        """Whether use k asks about gradients, or about the class of a value, going by the names that stand near it."""
        uses = uses_in(code)
        use = uses[k]
        if use.last in ("is_grad_enabled", "is_inference_mode_enabled"):
            self.questions.setdefault("gradients", self._place)
        is_call = use.last in ("isinstance", "is_tensor") or (use.last == "type" and not use.steps)
        subject, *after = uses[k + is_call : k + is_call + 3] or [use]
        if not (is_call or use.last == "__class__") or subject.name in captured:
            return
        is_exact = use.last in ("type", "__class__")
        classes = {x.last for x in (*uses[k - is_exact : k], *after) if x.line == use.line or not is_exact}
        if use.last == "is_tensor" or classes & _NUMBER_TYPES:
            self.questions.setdefault("arrays", self._place)
        if "Parameter" in classes or (is_exact and "Tensor" in classes):
            self.questions.setdefault("tensors", self._place)
        names_numpys = classes & _NUMPYS_TYPES or not {"numpy", "ndarray"}.isdisjoint(code.co_consts)
        if use.last == "is_tensor" or "Tensor" in classes or names_numpys:
            self.questions.setdefault("one kind", self._place)
        if is_exact and names_numpys:
            self.exact_test = self._place
        if use.last == "__class__" and classes & _ARRAY_TYPES:
            self.refusal = f"`{use.name}.__class__` would give the class of a stand-in; write type({use.name})"

    def _follow(self, path: Path, use: Use) -> None:
        """Visit the last thing that a use names, or else the first value on the way, which for `K.T` is `K`."""
        value = path.value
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
            if following is ABSENT or (isinstance(value, _CONTAINERS) and step.is_attribute and step.key in _READERS):
                break
            if callable(following) and self._is_black_box(value):
                self._visit(path, value)
            if isinstance(value, type) and not is_library(value.__module__):
                self._visit(path, value)
            path, value = path.then(step), following
        self._visit(path, value)
