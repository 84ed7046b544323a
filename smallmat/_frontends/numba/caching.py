"""Keeping `@njit(cache=True)` from running a formula that has changed since it was cached.

Numba looks only at the file of the cached function itself. But it pickles the environment of every function that was
linked into it, and takes an `OSError` while unpickling for a missing entry. So each of our functions gets an
environment, which holds a stamp that fails to unpickle once it is out of date.
"""

from __future__ import annotations

import functools
import hashlib
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.environment import Environment
from numba.extending import intrinsic

from ..._dispatch.public import Public, by_key
from ...cpu._arithmetic import Value
from ...cpu._cache import source_digest


@functools.cache
def _version() -> bytes | None:
    return source_digest(leaving_out=())


def _globals_of(module: str) -> dict[str, object]:
    found = sys.modules.get(module)
    return object.__getattribute__(found, "__dict__") if issubclass(type(found), ModuleType) else {}  # even a lazy one


class _Stamp:
    """Pickles as smallmat's version, a function's key, and the global variables through which code may reach it."""

    def __init__(self, key: str) -> None:
        self._key = key

    def __reduce__(self) -> tuple[object, ...]:
        same = set(map(id, by_key.get(self._key, ())))
        variables = [
            (module, name)
            for module in list(sys.modules)
            for name, value in list(_globals_of(module).items())
            if id(value) in same
        ]
        return _if_current, (_version(), self._key, variables)


def _if_current(version: bytes | None, key: str, variables: list[tuple[str, str]]) -> _Stamp:
    same = set(map(id, by_key.get(key, ())))
    values = {id(_globals_of(module)[name]) for module, name in variables if name in _globals_of(module)}
    if not (version and version == _version() and same and values <= same):
        raise FileNotFoundError(f"the cached code is for another version of {key}")
    return _Stamp(key)


def stamping(public: Public) -> Callable[[], None]:
    """An intrinsic that runs no code, and ties whatever calls it to the present meaning of this function."""
    name = f"_ZN08NumbaEnv_smallmat_{hashlib.sha256(public._key.encode()).hexdigest()}"
    environment = Environment.from_fndesc(SimpleNamespace(env_name=name, lookup_globals=globals))
    environment.consts[:] = [_Stamp(public._key)]

    def codegen(context: BaseContext, builder: ir.IRBuilder, *_: object) -> Value:
        context.declare_env_global(builder.module, environment.env_name)
        return context.get_dummy_value()

    return intrinsic(lambda _: (types.none(), codegen))
