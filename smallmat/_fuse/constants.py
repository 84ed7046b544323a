"""Noticing that a constant of a fused function has changed since it was traced."""

from __future__ import annotations

import collections
import ctypes
import functools
import gc
import hashlib
import types
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from .._core.dtypes import CODES, name_of
from .._core.live import Live
from .._native.guards import GuardList
from .paths import MOST_ITEMS, Path, Step, every_module, is_module, is_tensor, is_value

if TYPE_CHECKING:
    from torch import Tensor


StoredConstant: TypeAlias = tuple[str, object, list[tuple[Hashable, bool]], tuple | None, str]
"""A name; the dictionary of some module's parameters; the steps from that module; a tie; and the value's digest."""
_ON_A_DEVICE = "on a device"


class _Object:
    """The fingerprint of an object that has no other. Unlike most objects', its text is the same in any process."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if isinstance(other, _Object) and type(self.value) is type(other.value):
            with suppress(Exception):  # A dataclass that holds arrays cannot be compared.
                return self.value is other.value or (self.value == other.value) is True
        return False

    def __repr__(self) -> str:
        own = self.value
        names = (getattr(own, x, None) for x in ("__name__", "_name_") if hasattr(type(own), x) or callable(own))
        return repr([type(own).__name__, *(name for name in names if isinstance(name, str))])


def _is_on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu and type(tensor).__name__ in ("Tensor", "Parameter") and str(tensor.layout) == "torch.strided"


def _stamp(tensor: Tensor) -> object:
    """This changes when a tensor is written to, and is found without waiting for its device."""
    from .._frontends.torch import private

    return _ON_A_DEVICE, id(tensor), None if tensor.is_inference() else private.version_of(tensor)


def _tensor_values(tensor: Tensor) -> object:
    """Read from memory, since any of torch's operators might be running under a compiler's fake mode."""
    from .._frontends.torch.state import view_of

    if not _is_on_host(tensor):
        return _stamp(tensor)
    view = view_of(tensor)
    if 0 in view.shape or not tensor.untyped_storage().nbytes():
        return view.shape
    low, high = view.extent
    memory, size = ctypes.string_at(low, high - low), tensor.element_size()
    return view.shape, view.dtype, np.ndarray(view.shape, f"V{size}", memory, 0, view.strides).tobytes()


def fingerprint(value: object) -> object:
    """Equal for equal values. The arrays in a list, and the values in a dictionary, have paths of their own."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, value.tobytes()
    if isinstance(value, list | tuple):
        return [None if is_tensor(item) or isinstance(item, np.ndarray) else fingerprint(item) for item in value]
    if is_tensor(value):
        return _tensor_values(cast("Tensor", value))
    if isinstance(value, dict | set | frozenset | collections.deque):
        items = list(map(fingerprint, value)) if len(value) <= MOST_ITEMS else [len(value)]
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
    if isinstance(value, types.MethodType):
        return fingerprint(value.__func__), _Object(value.__self__)
    if isinstance(value, types.FunctionType):  # One that is defined again in the same words is the same.
        code, cells = value.__code__, _Object([(id(x), x) for x in value.__closure__ or ()])
        words = _Object((code.co_code, code.co_names, code.co_consts, id(value.__globals__)))
        defaults = fingerprint([*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()])
        return code.co_name, words, cells, defaults
    return (value if value == value else "nan") if is_value(value) else _Object(value)


def _state_of(path: Path) -> object:
    return fingerprint(path.value) if path.tied is None else path.value is path.tied.fetch()


def _digest(state: object) -> str:
    text = repr(state)
    return _ON_A_DEVICE if _ON_A_DEVICE in text else hashlib.sha256(text.encode()).hexdigest()[:16]


def _is_still(step: Step, owner: object, value: object) -> bool:
    found = step.follow(owner)
    return found is value or (callable(value) and fingerprint(found) == fingerprint(value))


def _is_smallmats(value: object) -> bool:
    """Our own code is taken as fixed, in a method of a `Robot` just as in `smallmat.compose`."""
    return str(getattr(value, "__module__", "")).partition(".")[0] == "smallmat"


def _tables_up_to(owner: object, name: Hashable) -> list[dict[Hashable, object]]:
    """The dictionaries in which Python looks for what a class defines, unless that is a slot or the like."""
    kinds = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
    tables = [vars(owner)] if not isinstance(owner, type) and type(getattr(owner, "__dict__", None)) is dict else []
    for kind in kinds:
        tables += gc.get_referents(vars(kind))  # the dictionary behind the read-only view
        if name in tables[-1]:
            member = tables[-1][name]
            is_plain = isinstance(member, types.FunctionType | property | classmethod | staticmethod)
            return tables if is_plain or not hasattr(member, "__get__") else []  # type: ignore[return-value]
    return []


def _guard_step(guards: GuardList, step: Step, owner: object, value: object) -> None:
    if (holder := step.holder(owner)) is not None:
        guards.item(holder, step.key)
    elif isinstance(owner, types.CellType):
        guards.cell(owner, value)
    elif type(owner) is list:
        guards.list(owner)
    elif step.is_attribute and (tables := _tables_up_to(owner, step.key)):
        for table in tables[:1] if _is_smallmats(type(owner)) else tables:
            guards.item(table, step.key)
    elif not isinstance(owner, tuple):
        guards.asking(functools.partial(_is_still, step, owner, value), about=(id(owner), step))


def _guard_value(guards: GuardList, value: object) -> None:
    if isinstance(value, types.MethodType) and _is_smallmats(value):
        return
    if isinstance(value, np.ndarray) and name_of(value.dtype) in CODES:
        guards.array(value)
    elif type(value) is list:
        guards.list(value)
    elif isinstance(value, dict):
        guards.length(value)
        for key in list(value) if len(value) <= MOST_ITEMS else ():
            guards.item(value, key)
    elif isinstance(f := getattr(value, "__func__", value) if callable(value) else None, types.FunctionType):
        guards.pointers(f, [x for x in (f.__code__, f.__defaults__, f.__kwdefaults__) if x])
        if f.__kwdefaults__:
            _guard_value(guards, f.__kwdefaults__)
    elif is_tensor(value) or isinstance(value, np.ndarray | list | set | collections.deque):
        if is_tensor(value) and _is_on_host(tensor := cast("Tensor", value)):
            from .._frontends.torch.state import view_of

            if guards.tensor(tensor, tensor.untyped_storage(), view_of(tensor)):
                return
        expected = fingerprint(value)
        guards.asking(lambda: fingerprint(value) == expected)
    for item in value if isinstance(value, list | tuple) else ():
        if isinstance(item, list | tuple):
            _guard_value(guards, item)


class Constants:
    """Each constant that a function names, with the value that its traces were made with."""

    def __init__(self) -> None:
        self.paths: dict[Hashable, Path] = {}
        self._expected: dict[Hashable, object] = {}
        self.stored: Sequence[StoredConstant] = ()  # those of a copy, whose modules are not whole until it is called

    def remember(self, more: Mapping[Hashable, Path]) -> None:
        """Note every value afresh, since the latest trace may itself have changed some, as by filling a cache."""
        paths = {**self.paths, **more}
        self._expected = {key: _state_of(path) for key, path in paths.items()}
        self.paths = paths

    def changed(self) -> str | None:
        """The name of a constant that has changed, if any has."""
        if self.stored and (name := self._adopt()):
            return name
        expected = self._expected
        return next((x.name for key, x in self.paths.items() if _state_of(x) != expected[key]), None)

    def as_data(self) -> list[StoredConstant]:
        """The constants that lie in a torch module, which may be copied together with the function."""
        stored: list[StoredConstant] = []
        for key, path in self.paths.items():
            objects = path.objects()
            if (at := next((k for k, x in enumerate(objects[:-1]) if is_module(x)), None)) is not None:
                steps, tied = [(x.key, x.is_attribute) for x in path.steps[at:]], path.tied and tuple(path.tied)
                stored.append((path.name, vars(objects[at])["_parameters"], steps, tied, _digest(self._expected[key])))
        return stored

    def _adopt(self) -> str | None:
        """Find the modules that were copied too, and watch their constants. Or else name one that differs."""
        modules = {id(vars(x).get("_parameters")): x for x in every_module()}
        paths: dict[Hashable, Path] = {}
        for name, parameters, steps, tied, digest in self.stored:
            if id(parameters) in modules:
                path = Path(name, modules[id(parameters)], tuple(Step(*x) for x in steps))
                path = path._replace(tied=Live(*tied)) if tied else path
                if (found := _digest(_state_of(path))) != digest and _ON_A_DEVICE not in (found, digest):
                    return name
                paths[path.key] = path
        self.remember(paths)
        self.stored = ()
        return None

    def text(self) -> str:
        return repr(list(self._expected.values()))

    def guards(self) -> GuardList:
        """Guard the objects that the names have now, which may be new ones with the same values."""
        guards = GuardList()
        for path in self.paths.values():
            found = path.objects()
            for step, owner, value in zip(path.steps, found, found[1:]):
                _guard_step(guards, step, owner, value)
            if path.tied is None:
                _guard_value(guards, found[-1])
            else:
                guards.item(cast("dict[Hashable, object]", path.tied.holder), path.tied.key)
        return guards
