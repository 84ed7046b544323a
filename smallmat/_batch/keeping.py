"""Caches of what is worked out for computations, which never keep a routine, and so its machine code, alive."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from .computation import Computation

_Kept = TypeVar("_Kept")
_MOST = 1024  # for each routine


class KeptOnRoutine(Generic[_Kept]):
    """`functools.lru_cache` for a function of a computation and more, with a cache on each computation's routine."""

    def __init__(self, function: Callable[..., _Kept]) -> None:
        self._function, self._name = function, f"_{function.__module__}.{function.__qualname__}"
        self._caches: weakref.WeakValueDictionary[int, functools._lru_cache_wrapper[_Kept]]
        self._caches = weakref.WeakValueDictionary()

    def __call__(self, computation: Computation, *args: Hashable) -> _Kept:
        own = vars(computation.routine)
        if self._name not in own:
            cache = own.setdefault(self._name, functools.lru_cache(_MOST)(self._function))
            self._caches[id(cache)] = cache
        return own[self._name](computation, *args)

    def clear(self) -> None:
        for cache in list(self._caches.values()):
            cache.cache_clear()
