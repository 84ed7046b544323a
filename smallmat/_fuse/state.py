"""Finding and undoing what a traced function stores in the user's own objects."""

from __future__ import annotations

import collections
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np

from .._graph.arrays import is_traced
from .._graph.session import Untraceable, current, is_library
from .captured import Captured
from .constants import fingerprint
from .paths import ABSENT, MOST_ITEMS, is_module, is_value
from .results import Trace

_MOST_OBJECTS = 20_000  # Only this many, the nearest, are watched.
_SEQUENCES = list, collections.deque, set


class Variables(NamedTuple):
    """The global variables of some code, which lead to too much else to be followed."""

    names: dict[str, object]


def _contents(owner: object) -> Mapping[Hashable, object]:
    """What can be assigned in an object. What is only ever replaced as a whole has the key None."""
    if isinstance(owner, Variables | types.ModuleType | type):
        return dict(owner.names if isinstance(owner, Variables) else vars(owner))  # type: ignore[return-value]
    if isinstance(owner, types.CellType):
        with suppress(ValueError):  # a variable that has no value yet
            return {"cell_contents": owner.cell_contents}
    if isinstance(owner, dict):
        return dict(dict.items(owner)) if len(owner) <= MOST_ITEMS else {}
    if isinstance(owner, _SEQUENCES):
        return {None: tuple(owner)} if len(owner) <= MOST_ITEMS else {}
    if isinstance(owner, np.ndarray):
        return {None: owner.copy()} if owner.size <= MOST_ITEMS and owner.flags.writeable else {}
    slots = (x for kind in type(owner).__mro__[:-1] if not is_library(kind.__module__) for x in vars(kind).values())
    return {x.__name__: getattr(owner, x.__name__, ABSENT) for x in slots if type(x) is types.MemberDescriptorType}


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, Variables | types.ModuleType | type) or is_value(value):
        return ()
    if isinstance(value, (dict, tuple, *_SEQUENCES)):
        return () if len(value) > MOST_ITEMS else list(dict.values(value) if isinstance(value, dict) else value)
    is_open = is_module(value) or not is_library(value.__class__.__module__) or type(value) is types.SimpleNamespace
    return [*_contents(value).values(), getattr(value, "__dict__", None) if is_open else None]


def _reached(roots: Iterable[object]) -> Iterator[object]:
    pending, seen = collections.deque(roots), dict[int, object]()
    while pending and len(seen) < _MOST_OBJECTS:
        if id(value := pending.popleft()) not in seen:
            seen[id(value)] = value
            yield value
            pending.extend(_parts(value))


def _is_same(old: object, new: object) -> bool:
    if type(old) is type(new) and isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
        return old.tobytes() == new.tobytes()
    if type(old) is tuple and type(new) is tuple:
        return len(old) == len(new) and all(a is b for a, b in zip(old, new))
    return old is new or (type(old) is type(new) and isinstance(old, int | float | str) and old == new)


class Change(NamedTuple):
    owner: object
    key: Hashable
    old: object
    new: object

    def holds(self, is_stand_in: Callable[[object], bool]) -> bool:
        return any(map(is_stand_in, _reached([self.new])))

    @property
    def is_derived_weight(self) -> bool:
        """torch's `prune` and `weight_norm` work a weight out afresh before each call, and keep it on the module."""
        hooks = self.owner.get("_forward_pre_hooks", {}) if isinstance(self.owner, dict) else {}
        own = (vars(x) for x in hooks.values() if type(x).__module__.startswith("torch.nn.utils"))
        return any(self.key in (x.get("name"), x.get("_tensor_name")) for x in own)

    def assign(self, value: object) -> None:
        owner = self.owner.names if isinstance(self.owner, Variables) else self.owner
        if isinstance(owner, dict):
            owner.pop(self.key, None) if value is ABSENT else owner.__setitem__(self.key, value)
        elif isinstance(owner, np.ndarray):
            owner[...] = value
        elif isinstance(owner, _SEQUENCES) and isinstance(value, tuple):
            owner.clear()
            owner.update(value) if isinstance(owner, set) else owner.extend(value)
        else:
            delattr(owner, str(self.key)) if value is ABSENT else setattr(owner, str(self.key), value)


class Snapshot:
    """A record of what some objects hold, and of all that they lead to, from which to find what has changed since."""

    def __init__(self, roots: Iterable[object]) -> None:
        own = (x for x in _reached(roots) if x is not sys.modules and not _is_librarys(x))
        self._before = [(x, _contents(x)) for x in own if isinstance(x, np.ndarray) or not is_value(x)]

    def changes(self) -> list[Change]:
        found = []
        for owner, before in self._before:
            now = _contents(owner)
            pairs = ((key, before.get(key, ABSENT), now.get(key, ABSENT)) for key in {**before, **now})
            found += [Change(owner, key, old, new) for key, old, new in pairs if not _is_same(old, new)]
        return found


def _is_librarys(value: object) -> bool:
    is_namespace = isinstance(value, types.ModuleType | type)
    return is_namespace and is_library(getattr(value, "__module__" if isinstance(value, type) else "__name__"))


def _is_stand_in(value: object) -> bool:
    assert current.session is not None
    return current.session.is_stand_in(value) or (not isinstance(value, list | tuple) and is_traced(value))


def _tidied(snapshot: Snapshot) -> tuple[list[Change], list[Change]]:
    """The changes that left stand-ins behind, which are undone, and the rest."""
    left, rest = list[Change](), list[Change]()
    for change in snapshot.changes():
        (left if change.holds(_is_stand_in) else rest).append(change)
    _undo(left)
    return left, rest


def _undo(changes: Iterable[Change]) -> None:
    for change in changes:
        change.assign(change.old)


def _own(changes: Iterable[Change], captured: Captured) -> list[Change]:
    """The changes that the function's code accounts for. Another thread may have made the others."""
    in_place = np.ndarray, types.CellType
    return [x for x in changes if x.key in captured.stores or x.is_derived_weight or isinstance(x.owner, in_place)]


def _refusal(change: Change, captured: Captured) -> Untraceable:
    name = f"`{change.key}`" if isinstance(change.key, str) and change.key != "cell_contents" else "a value"
    error = Untraceable(
        f"it stores {name} outside itself, which a kernel cannot do; return it, and pass the old one in"
    )
    error.places = [captured.stores[change.key]] if change.key in captured.stores else []
    return error


def _roots(captured: Captured) -> list[object]:
    return [*map(Variables, captured.variables.values()), *captured.reached.values()]


@contextmanager
def restoring(captured: Captured) -> Iterator[None]:
    """For a run on real arrays that the user did not ask for. What the function's code assigns is put back."""
    before = Snapshot(_roots(captured))
    try:
        yield
    finally:
        _undo(_own(before.changes(), captured))


def without_state(run: Callable[[], Trace], captured: Captured, is_void: Callable[[], bool]) -> Trace:
    """A kernel stores nothing, so neither may the function, apart from filling a cache.

    `is_void` says that tracing will start again.
    """
    roots = _roots(captured)
    before = Snapshot(roots)
    try:
        found = run()
    except BaseException:
        _undo(_own(_tidied(before)[1], captured))
        raise
    left, rest = _tidied(before)
    for change in (x for x in left if x.is_derived_weight):
        captured.forget(change.owner, change.key)
    state = [x for x in left if not x.is_derived_weight]
    if rest and not (state or is_void()):
        # A second run shows whether anything that the first stored is read, or is changed again.
        before, is_same = Snapshot(roots), False
        try:
            with suppress(Exception):
                is_same = run().routine.key == found.routine.key or is_void()
        finally:
            state = [x for x in _own(_tidied(before)[1], captured) if fingerprint(x.old) != fingerprint(x.new)]
        if not (state or is_same or captured.generators or captured.chance):
            state = rest
    if state or is_void():
        _undo(_own(rest, captured))
    if state:
        raise _refusal(state[0], captured)
    return found
