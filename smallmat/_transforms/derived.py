"""What the functions that `jacobian`, `summed`, `scan` and their like return have in common."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from .._core.live import Live
from .._dispatch.errors import integer
from .._dispatch.function import Function
from .._dispatch.public import Public, by_key, function_of
from .._frontends.table import call_while_compiling


class Derived(Public):
    """What a transform made of a function. It pickles as the call `again(origin)`, which makes it once more.

    It has the origin's parameters, and by keyword any more that its function has.
    """

    _dispatcher: Function

    def __init__(
        self, function: Function, origin: Public, again: functools.partial[Any], *, has_out: bool = False
    ) -> None:
        own, keyword = origin._signature.parameters, inspect.Parameter.KEYWORD_ONLY
        more = [name for name in function.names if name not in origin._dispatcher.names] + ["out"] * has_out
        parameters = [p for p in own.values() if p.name != "out"] + [
            inspect.Parameter(x, keyword, default=None) for x in more
        ]
        self._signature = inspect.Signature(parameters)
        shown = {*own, "out"} - dict(origin._hidden).keys()
        self.__signature__ = inspect.Signature([p for p in parameters if p.name in shown])
        self._dispatcher, self._origin, self._again = function, origin, again
        self._hidden, self._watch = origin._hidden, origin._watch
        self.__name__ = self.__qualname__ = function.name
        super().__init__(f"{again.func.__name__}({origin._key}, {again.keywords}, {more})")

    def __reduce__(self) -> tuple[object, ...]:
        return self._again, (self._origin,)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._again.keywords.items() if value is not None)
        return f"<{self._again.func.__name__}({self._origin.__name__}{options})>"


class WhileCompiling:
    """Stands for a derived function that was asked for inside `torch.compile`."""

    def __init__(self, key: str, hidden: tuple[tuple[str, Live], ...] = (), watch: object = None) -> None:
        self._key, self._hidden, self._watch = key, hidden, watch

    __call__ = call_while_compiling


_derivations: dict[str, Callable[..., Derived]] = {}


def _key_of_derived(name: str, origin: str, options: tuple[Hashable, ...]) -> str:
    return _derivations[name](next(iter(by_key[origin])), *options)._key


_key_of_derived._dynamo_marked_constant = True  # type: ignore[attr-defined]


def derivation(derive: Callable[..., Derived]) -> Callable[..., Derived]:
    """Keep the result on the function that it was made from, since people call a transform inside their loops."""
    name = derive.__name__

    def cached(f: object, *options: Hashable) -> Derived:
        made: dict[Hashable, Derived] = vars(f).setdefault("_derived", {}) if isinstance(f, Public) else {}
        key = name, *options
        return made.get(key) or made.setdefault(key, derive(f, *options))

    def while_compiling(f: Public, *options: Hashable) -> WhileCompiling:
        return WhileCompiling(_key_of_derived(name, f._key, options), f._hidden, f._watch)

    cached._torchdynamo_inline, _derivations[name] = while_compiling, cached  # type: ignore[attr-defined]
    return cached


class _WithMore(functools.partial[object]):
    func: Derived

    def __reduce__(self) -> tuple[object, ...]:
        options = {name.removeprefix("_"): value for name, value in self.keywords.items()}
        return functools.partial(self.func._again, **options), (self.func._origin,)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.func)

    def __repr__(self) -> str:
        return repr(self.func)


def with_more(f: Derived, **more: object) -> Callable[..., Any]:
    """`f` with the arguments that it has beyond its origin's. Each is named as the transform's option, after a `_`."""
    return _WithMore(f, **more)


with_more._torchdynamo_inline = lambda f, **more: functools.partial(f, **more)  # type: ignore[attr-defined]


def per_record(transform: str, f: object, accepted: type[Function] = Function) -> Function:
    function = function_of(f)
    if function is None or type(function) not in (Function, accepted) or not function.rule.is_per_record:
        takes = "a fused or built-in per-record function; see smallmat.fuse"
        raise TypeError(f"{transform}: f is {f!r}, but it takes {takes}")
    return function


def as_axes(transform: str, batch_axis: int | Sequence[int] | None) -> tuple[int, ...] | None:
    axes = batch_axis if isinstance(batch_axis, (tuple, list)) else [batch_axis]
    return None if batch_axis is None else tuple([integer(transform, "batch_axis", axis) for axis in axes])


def as_names(transform: str, wrt: str | Iterable[str], option: str = "wrt") -> str | tuple[str, ...]:
    if not isinstance(wrt, Iterable) or (isinstance(wrt, (set, frozenset)) and len(wrt) > 1):  # A set has no order.
        raise TypeError(f"{transform}: {option} is {wrt!r}, but it takes a parameter's name, or a tuple of them")
    return wrt if isinstance(wrt, str) else tuple(wrt)


def names_in(transform: str, function: Function, wrt: str | tuple[str, ...], option: str = "wrt") -> tuple[str, ...]:
    arrays = [parameter.name for parameter in function.parameters if parameter.record is not None]
    names = (wrt,) if isinstance(wrt, str) else wrt
    if not names or len(set(names)) < len(names) or not set(names) <= set(arrays):
        raise ValueError(f"{transform}: {option} is {wrt!r}, but it takes one or more distinct names from {arrays}")
    return names
