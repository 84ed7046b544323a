"""What the functions that `jacobian`, `summed` and `normal_equations` return have in common."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import TypeVar

from .._dispatch.function import Function
from .._dispatch.public import Public, function_of

_Made = TypeVar("_Made")


class Derived(Public):
    """`transform(origin, **options)` made it, and makes it again when it is unpickled.

    It has the origin's parameters, and by keyword any more that its function has.
    """

    _dispatcher: Function

    def __init__(
        self,
        function: Function,
        origin: Public,
        title: str,
        transform: Callable[..., object],
        *,
        has_out: bool = False,
        **options: object,
    ) -> None:
        own, keyword = origin._signature.parameters, inspect.Parameter.KEYWORD_ONLY
        more = [name for name in function.names if name not in origin._dispatcher.names] + ["out"] * has_out
        parameters = [p for p in own.values() if p.name != "out"] + [
            inspect.Parameter(x, keyword, default=None) for x in more
        ]
        self._signature = inspect.Signature(parameters)
        self.__signature__ = inspect.Signature([p for p in parameters if p.name in own or p.name == "out"])
        self._dispatcher, self._title, self._origin = (
            function,
            title,
            (functools.partial(transform, **options), (origin,)),
        )
        self.__name__ = self.__qualname__ = function.name
        super().__init__(f"{transform.__name__}({origin._key}, {options})")

    def __reduce__(self) -> tuple[object, ...]:
        return self._origin

    def __repr__(self) -> str:
        return f"<{self._title}>"


def derivation(derive: Callable[..., _Made]) -> Callable[..., _Made]:
    """Keep the result on the function that it was made from, since people call a transform inside their loops."""

    @functools.wraps(derive)
    def cached(f: object, *options: Hashable) -> _Made:
        made = vars(f).setdefault("_derived", {}) if isinstance(f, Public) else {}
        key = derive, *options
        return made.get(key) or made.setdefault(key, derive(f, *options))  # type: ignore[no-any-return,unused-ignore]

    return cached


def per_record(transform: str, f: object, accepted: type[Function] = Function) -> Function:
    function = function_of(f)
    if function is None or type(function) not in (Function, accepted) or not function.rule.is_per_record:
        takes = "a fused or built-in per-record function; see smallmat.fuse"
        raise TypeError(f"{transform}: f is {f!r}, but it takes {takes}")
    return function


def names_in(transform: str, function: Function, wrt: str | tuple[str, ...]) -> tuple[str, ...]:
    arrays = [parameter.name for parameter in function.parameters if parameter.record is not None]
    names = (wrt,) if isinstance(wrt, str) else wrt
    if not names or len(set(names)) < len(names) or not set(names) <= set(arrays):
        raise ValueError(f"{transform}: wrt is {wrt!r}, but it takes one or more distinct names from {arrays}")
    return names
