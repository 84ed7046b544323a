"""Calls that NumPy would not hand to a traced value.

`np.array([a, b])` and `np.sum([a, b])` consult none of their arguments' hooks. So what is traced is a copy of the
user's function, in which the names of NumPy's functions give stand-ins, and the names of helpers give copies in turn.
Neither NumPy nor the user's own objects are changed, so no other thread can tell.
"""

from __future__ import annotations

import builtins
import enum
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias, TypeVar, cast

import numpy as np

from .._graph.arrays import Traced, is_traced, traced
from .._graph.nodes import Node
from .._graph.protocols import rules
from .._graph.session import current, is_library
from .numpy_functions import FUNCTIONS, apply_function

_MAKERS = ("zeros", "empty", "ones", "full", "eye")
_NOT_FORWARDED = frozenset(
    f"__{name}__"
    for name in ("class", "del", "getattr", "getattribute", "init", "init_subclass", "new", "setattr", "subclasshook")
)
_LONGEST_SEARCHED = 1000  # A longer container holds data, and not helpers.
_Value = TypeVar("_Value")
_Dispatcher = type(np.sum)
_Writable: TypeAlias = dict | list | types.CellType
_Rule = Callable[[Sequence[object], Mapping[str, object]], object]


def _has_tensors(value: object) -> bool:
    """Whether it holds a stand-in tensor or one of torch's dtypes. They go by name, so torch need not be imported."""
    if isinstance(value, list | tuple):
        return any(map(_has_tensors, value))
    return type(value).__name__ in ("Mixed", "dtype") and not isinstance(value, np.dtype)


class _StandIn:
    """Stands for one of NumPy's functions, and calls `rule` in its place if any argument holds a traced value."""

    def __init__(self, function: Callable[..., object], rule: _Rule, makes: bool = False) -> None:
        self._function, self._rule, self._makes = function, rule, makes

    def __getattr__(self, name: str) -> object:
        member = getattr(self._function, name)
        return _StandIn(member, _on_traced(member)) if name in ("reduce", "accumulate", "outer") else member

    def __eq__(self, other: object) -> bool:
        return self._function == other

    def __hash__(self) -> int:
        return hash(self._function)

    def __call__(self, *args: object, **kwargs: object) -> object:
        values = [*args, *kwargs.values()]
        if _has_tensors(values):
            from .torch.mixed import through_numpy

            return through_numpy(lambda *own, **named: self._rule(own, named), args, kwargs)
        like_traced = self._makes and any(isinstance(x, np.dtype) and (x.metadata or x.kind == "O") for x in values)
        return self._rule(args, kwargs) if like_traced or is_traced(values) else self._function(*args, **kwargs)


def _on_traced(ufunc: Callable[..., object]) -> _Rule:
    return lambda args, kwargs: ufunc(
        *(traced(x) if type(x) in (list, tuple, np.ndarray) and is_traced(x) else x for x in args), **kwargs
    )


def _stand_in(value: object) -> _StandIn | None:
    if isinstance(value, np.ufunc):
        return _StandIn(value, _on_traced(value))
    if not isinstance(value, _Dispatcher | types.BuiltinFunctionType | types.FunctionType):
        return None
    function: Callable[..., object] = value
    name = function.__name__
    if not (isinstance(value, _Dispatcher) or (name in FUNCTIONS and vars(np).get(name) is value)):
        return None

    def rule(args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        return apply_function(function, args, {key: x for key, x in kwargs.items() if key != "like"})

    return _StandIn(function, rule, name in _MAKERS)


def nested_code(code: types.CodeType) -> list[types.CodeType]:
    """The code itself, and that of the functions and comprehensions inside it."""
    return [code, *(inner for x in code.co_consts if isinstance(x, types.CodeType) for inner in nested_code(x))]


def names_in(code: types.CodeType) -> set[str]:
    return {name for inner in nested_code(code) for name in inner.co_names}


def _contents(cells: Iterable[types.CellType]) -> Iterator[object]:
    for cell in cells:
        with suppress(ValueError):  # a variable that has no value yet
            yield cell.cell_contents


def _items(holder: _Writable) -> list[object]:
    if isinstance(holder, dict):
        return [x for pair in holder.items() for x in pair]
    return list(holder if isinstance(holder, list) else _contents([holder]))


def _is_users_class(kind: type) -> bool:
    """Enums and exceptions go by their identity, and a class with a library's base has methods that we cannot see."""
    ours = [base for base in kind.__mro__ if base.__module__ not in ("builtins", "abc", "typing")]
    is_special = issubclass(kind, enum.Enum | BaseException | dict | list | str | int | float)
    return bool(ours) and not is_special and not any(is_library(base.__module__) for base in ours)


def hides_its_code(value: object) -> bool:
    """Whether it is, or is of, a class of the user's that gets no proxy, so that its methods run as they are."""
    kind = value if isinstance(value, type) else type(value)
    has_methods = any(isinstance(x, types.FunctionType | staticmethod) for x in vars(kind).values())
    return has_methods and not is_library(kind.__module__) and not _is_users_class(kind)


def _parts(value: object) -> Iterable[object]:
    """What the code that has this value can reach through it."""
    if isinstance(value, types.FunctionType):
        if is_library(value.__globals__.get("__name__")):
            return _contents(value.__closure__ or ()) if hasattr(value, "__wrapped__") else ()
        names = names_in(value.__code__)
        named = [value.__globals__[name] for name in names & value.__globals__.keys()]
        imported = [np] if names & {"numpy", "isinstance", "type"} else []  # These need the copy's own builtins.
        return [*named, *imported, *_contents(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, property):
        return (value.fget,)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if type(value) in (list, tuple, dict) and isinstance(value, list | tuple | dict):
        return () if len(value) > _LONGEST_SEARCHED else value.values() if isinstance(value, dict) else value
    if isinstance(value, type):
        return [x for base in value.__mro__ for x in vars(base).values()] if _is_users_class(value) else ()
    if type(value) is types.SimpleNamespace or _is_users_class(type(value)):
        return [type(value), *getattr(value, "__dict__", {}).values()]
    return ()


def python_of_script(value: object) -> types.FunctionType | None:
    """What a TorchScript function was compiled from. The compiled one hides its backward pass, and may even crash."""
    return vars(value).get("_torchdynamo_inline") if type(value).__name__ == "ScriptFunction" else None


def _is_watched(module: object) -> bool:
    """Whether it is NumPy, or a Python module of the user's."""
    name = getattr(module, "__name__", None) if isinstance(module, types.ModuleType) else "builtins"
    return name in ("numpy", "numpy.linalg") or not is_library(name)


def _reaches_numpy(root: object) -> bool:
    """Whether code that has this object could get at something that needs a stand-in. Only then is it copied."""
    pending, seen = [root], {}
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            if _is_watched(value) or _stand_in(value) or python_of_script(value):
                return True
            pending.extend(_parts(value))
    return False


class _Type(type):
    """Stands for `type`, and gives the class of what a stand-in or a copy stands for."""

    copies: Copies

    def __new__(cls, value: object, *rest: object) -> type:
        if rest or current.session is None:
            return type(value, *rest)
        if isinstance(value, Node):
            current.session.assume("arrays")
            return rules.dtype(value).type
        if isinstance(value, Traced):
            return np.ndarray
        if type(value).__name__ == "Mixed":
            return sys.modules["torch"].Tensor
        return cls.copies.of(type(cls.copies.original(value)))


def _is_instance(value: object, kind: type) -> bool:
    """A traced number answers as NumPy's scalar of its dtype does."""
    if not isinstance(value, Node) or current.session is None:
        return isinstance(value, type if isinstance(kind, type) and issubclass(kind, _Type) else kind)
    scalar = rules.dtype(value).type(0)
    if isinstance(scalar, kind) != isinstance(scalar.item(), kind):
        current.session.assume("arrays")
    return isinstance(scalar, kind)


class _Globals(dict[str, object]):
    """A module's variables as a copied function sees them. Python stores straight into it, so those are passed on."""

    def __init__(self, real: dict[str, object], copies: Copies) -> None:
        super().__init__({name: value for name, value in real.items() if name.startswith("__")})
        self["__builtins__"] = {
            **vars(builtins),
            "__import__": lambda *args: copies.of(builtins.__import__(*args)),
            "isinstance": _is_instance,
            "type": type("type", (_Type,), {"copies": copies}),
        }
        self._real, self._copies = real, copies

    def pass_on(self) -> None:
        for name in [name for name in self if not name.startswith("__")]:
            self._real[name] = self._copies.original(self.pop(name))

    def __missing__(self, name: str) -> object:
        self.pass_on()
        return self._copies.of(self._real[name])


class Copies:
    """The copies and proxies of one trace."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[object, object]] = {}  # by the original's id: that, and what stands for it
        self._originals: dict[int, object] = {}
        self._globals: dict[int, _Globals] = {}
        self._cells: dict[int, types.CellType] = {}  # Functions that share a variable also share its copy.
        self._writable: dict[int, tuple[_Writable, _Writable, list[object]]] = {}  # each with its copy's first items

    def __enter__(self) -> Copies:
        return self

    def __exit__(self, *error: object) -> None:
        for variables in self._globals.values():
            variables.pass_on()
        for original, copy, before in self._writable.values():
            if list(map(id, _items(copy))) != list(map(id, before)):
                self._pass_on(original, copy)

    def _pass_on(self, original: _Writable, copy: _Writable) -> None:
        """What the function wrote to a copy belongs in the original, where `fuse` looks for stored state."""
        items = list(map(self.original, _items(copy)))
        if isinstance(original, dict):
            original.clear()
            original.update(zip(items[::2], items[1::2]))
        elif isinstance(original, list):
            original[:] = items
        elif items:
            original.cell_contents = items[0]

    def original(self, value: object) -> object:
        return self._originals.get(id(value), value)

    def of(self, value: _Value) -> _Value:
        """What a copied function sees in place of this value, which is mostly the value itself."""
        if id(value) in self._originals:
            return value
        if type(value) is np.ndarray:
            return traced(value) if is_traced(value) else value
        if id(value) not in self._made:
            self._made[id(value)] = value, value  # A container may hold itself.
            if _reaches_numpy(value):
                self._remember(value, _stand_in(value) or self._copy(value))
        return cast(_Value, self._made[id(value)][1])

    def _remember(self, value: object, copy: object) -> None:
        self._made[id(value)], self._originals[id(copy)] = (value, copy), value
        if isinstance(value, _Writable) and isinstance(copy, _Writable):
            self._writable[id(value)] = value, copy, _items(copy)

    def _copy(self, value: object) -> object:
        if python := python_of_script(value):
            return self._function(python)
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.MethodType):
            return types.MethodType(self.of(value.__func__), self.of(value.__self__))
        if isinstance(value, functools.partial):
            keywords = {key: self.of(x) for key, x in value.keywords.items()}
            return functools.partial(self.of(value.func), *map(self.of, value.args), **keywords)
        if isinstance(value, dict):
            return {key: self.of(x) for key, x in value.items()}
        if type(value) in (list, tuple) and isinstance(value, list | tuple):
            return type(value)(map(self.of, value))
        return self._proxy(value)

    def _function(self, f: types.FunctionType) -> types.FunctionType:
        variables = f.__globals__
        if not is_library(variables.get("__name__")):
            variables = self._globals.setdefault(id(variables), _Globals(variables, self))
        own = f.__closure__ or ()
        new = [x for x in own if id(x) not in self._cells and any(map(_reaches_numpy, _contents([x])))]
        self._cells.update((id(cell), types.CellType()) for cell in new)
        cells = tuple(self._cells.get(id(cell), cell) for cell in own)
        copy = types.FunctionType(f.__code__, variables, f.__name__, None, cells)
        self._remember(f, copy)  # This comes before its variables are copied, since it may be one of them.
        for cell in new:
            self._cells[id(cell)].cell_contents = self.of(cell.cell_contents)
            self._remember(cell, self._cells[id(cell)])
        copy.__defaults__ = f.__defaults__ and tuple(map(self.of, f.__defaults__))
        copy.__kwdefaults__ = f.__kwdefaults__ and {key: self.of(x) for key, x in f.__kwdefaults__.items()}
        copy.__dict__ = f.__dict__
        return copy

    def _proxy(self, target: object) -> object:
        """A module, a class or an instance whose attributes, methods and operators give copies."""

        def attribute(proxy: object, name: str) -> object:
            member = None if isinstance(target, type) else inspect.getattr_static(type(target), name, None)
            if type(member) is property and member.fget:
                return self.of(member.fget)(proxy)
            return type(target) if name == "__class__" else self.of(getattr(target, name))

        def forwarded(name: str) -> Callable[..., object]:
            def method(proxy: object, *args: object, **kwargs: object) -> object:
                own = self.of(getattr(type(target), name))
                is_copy = id(own) in self._originals
                given = (proxy, *args) if is_copy else (target, *map(self.original, args))
                return self.of(own(*given, **kwargs))

            return method

        members = {name: getattr(type(target), name, None) for name in dir(type(target)) if name.startswith("__")}
        methods: dict[str, object] = {
            name: forwarded(name) for name, member in members.items() if callable(member) and name not in _NOT_FORWARDED
        }
        methods |= {name: members[name] for name in ("__dataclass_fields__", "__array_priority__") if name in members}
        methods["__getattribute__"] = attribute
        methods["__setattr__"] = lambda _, name, value: setattr(target, name, self.original(value))
        return type(type(target).__name__, (), methods)()
