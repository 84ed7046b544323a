"""The objects that users call: a signature in front of a dispatcher, with the native entry as their `__call__`."""

from __future__ import annotations

import functools
import inspect
import itertools
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from .._batch.describing import Described
from .._core.dtypes import working
from .._core.live import Live
from .._core.locking import cached_property
from .._core.views import contiguous_view
from .._native import loading
from .._native.callable import REQUIRED, NativeCallable
from .._native.table import Table
from . import checking
from .batch_rules import BatchRule
from .call import Call
from .dispatcher import Dispatcher
from .frontends import frontend
from .function import Function, Warm
from .signature import parameters_of

_Stub = TypeVar("_Stub", bound=Callable[..., object])
NO_FACTOR: Any = type("NoFactor", (), {"__repr__": lambda _: "absent"})()  # None would hide a mistake

by_key: weakref.WeakValueDictionary[str, weakref.WeakSet[Public]] = weakref.WeakValueDictionary()
"""Every public object, under a name that means the same function in any process."""


class _CallOrder(NamedTuple):
    """The keyword and the default of each of a dispatcher's parameters, and of `out`."""

    keywords: list[str | None]
    defaults: tuple[object, ...]
    required: int  # how many must be passed by position for no keyword to be needed
    positional: int


class Public(NativeCallable):
    """`_key` is its name in `by_key`. A subclass may make `_dispatcher` and `_signature` when they are first needed."""

    _dispatcher: Dispatcher
    _signature: inspect.Signature
    _hidden: tuple[tuple[str, Live], ...] = ()  # the keyword of each tensor that a fused function reads from a module
    _watch: object = None  # through which `torch.compile` notices that a fused function's constant has changed
    __name__: str
    __qualname__: str

    def __init__(self, key: str) -> None:
        self._key = key
        self._plans = Table(self._python_path)
        self._equals = by_key.setdefault(key, weakref.WeakSet())
        self._equals.add(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self(*args, **kwargs) if self._go_native() else self._python_path(*args, **kwargs)

    @property
    def _numba_type_(self) -> object:
        """Numba asks this of any object that it does not know."""
        return cast(Any, frontend("numba")).type_of(self)

    @cached_property
    def _call_order(self) -> _CallOrder:
        own = self._signature.parameters
        named = [own.get(name) for name in (*self._dispatcher.names, "out")]
        absent = [*(parameter.absent for parameter in self._dispatcher.parameters), None]
        defaults = tuple(
            x if p is None or x is NO_FACTOR else REQUIRED if p.default is p.empty else p.default
            for p, x in zip(named, absent)
        )
        by_position = [
            (p is not None and p.kind is not p.KEYWORD_ONLY) or x is NO_FACTOR for p, x in zip(named, absent)
        ]
        keywords = [None if p is None or p.kind is p.POSITIONAL_ONLY else p.name for p in named]
        required = max((k + 1 for k, default in enumerate(defaults) if default is REQUIRED), default=0)
        return _CallOrder(keywords, defaults, required, sum(by_position))

    def _go_native(self, wait: bool = False) -> bool:
        entry = self._can_connect and not checking.ENABLED and loading.entry_address(wait=wait)
        if entry:
            keywords, defaults, _, positional = self._call_order
            self._connect(entry, loading.runtime, self._plans.holder, list(zip(keywords, defaults)), positional)
        return bool(entry)

    def _in_order(self, args: Sequence[object], kwargs: dict[str, object]) -> list[object]:
        """One argument for each of the dispatcher's parameters, and then `out`."""
        if kwargs or not self._call_order.required <= len(args) <= self._call_order.positional:
            try:
                self._signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self._dispatcher.name}() {error}") from None
            if len(args) > self._call_order.positional:
                raise TypeError(f"{self._dispatcher.name}() takes at most {self._call_order.positional} factors")
        ordered = [*args, *self._call_order.defaults[len(args) :]]
        for keyword, value in kwargs.items():
            ordered[self._call_order.keywords.index(keyword)] = value
        return ordered

    def _checked_call(self, args: Sequence[object], kwargs: dict[str, object]) -> Call:
        return self._dispatcher.check(self._dispatcher.read(self._in_order(args, kwargs)))

    def _describe(self, args: Sequence[object], kwargs: dict[str, object]) -> Described:
        call = self._checked_call(args, kwargs)
        if call.kind not in ("numpy", "torch"):
            raise TypeError(f"source: the arguments are {call.kind} arrays, but it takes NumPy arrays and tensors")
        computation, dtype = call.computation, call.dtype or frontend(call.kind).default_dtype()
        inputs = [frontend(x.kind).view(x.value) for x in call.arguments]
        dtypes = computation.result_dtypes(dtype, ())
        results = list(map(contiguous_view, computation.result_shapes(call.sizes), dtypes))
        results = results if call.out is None else [frontend(call.kind).view(call.out)]
        constants = [k for k, x in enumerate(call.arguments) if x.is_weak or x.kind != call.kind]
        return Described(computation, working(dtype), inputs, results, constants)

    def _python_path(self, /, *args: object, **kwargs: object) -> object:
        call = self._dispatcher.read(self._in_order(args, kwargs))
        if "_native" not in vars(self):
            return self._dispatcher.run(call)
        if not call.is_converted:
            return self._dispatcher.run(call, self._plans)
        keywords, _, _, positional = self._call_order
        converted = call.converted()
        named = {keyword: x for keyword, x in zip(keywords[positional:], converted[positional:]) if keyword}
        return self(*[x for x in converted[:positional] if x is not NO_FACTOR], **named)


class BuiltIn(Public):
    """One of smallmat's own functions. Nothing is worked out until it is called, so that importing stays quick."""

    __wrapped__: Callable[..., object]

    def __init__(
        self, stub: Callable[..., object], formula: Callable[..., object], rule: BatchRule | None, warm: Warm | None
    ) -> None:
        functools.update_wrapper(self, stub)
        self.__annotations__ = stub.__annotations__  # From Python 3.14, `update_wrapper` leaves these.
        self.__module__ = stub.__module__ if "compat" in stub.__module__ else "smallmat"
        self._definition = formula, rule, warm
        super().__init__(f"{stub.__module__}.{stub.__qualname__}")

    @cached_property
    def _signature(self) -> inspect.Signature:  # type: ignore[override]
        return inspect.signature(self.__wrapped__)

    @property
    def __signature__(self) -> inspect.Signature:
        return self._signature

    @cached_property
    def _dispatcher(self) -> Function:  # type: ignore[override]
        formula, rule, warm = self._definition
        named = self._signature.parameters
        more = (f"more[{k}]" for k in itertools.count())
        parameters = [p if p.name in named else p._replace(title=next(more)) for p in parameters_of(formula)]
        if "more" in named:
            parameters = [p._replace(absent=NO_FACTOR) if p.optional else p for p in parameters]
        function = Function(self.__name__, formula, rule, parameters, warm=warm)
        function.is_private = isinstance(self, _Private)
        return function

    def _python_path(self, /, *args: object, **kwargs: object) -> object:
        """More factors than the formula has go into it a few at a time."""
        most = self._call_order.positional
        has_more = self._call_order.defaults[most - 1] is NO_FACTOR
        if has_more and any(factor is None for factor in args[1:]):
            raise TypeError(f"{self.__name__}: a factor is None, but it takes an array; pass a result array as out=")
        if len(args) <= most or not has_more:
            return super()._python_path(*args, **kwargs)
        product, last = args[0], len(args) - 1 - (len(args) - 2) % (most - 1)
        for start in range(1, last, most - 1):
            product = self(product, *args[start : start + most - 1])
        return self(product, *args[last:], **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., object]:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<function {self.__module__}.{self.__name__}>"


class _Private(BuiltIn):
    @cached_property
    def _signature(self) -> inspect.Signature:  # type: ignore[override]
        out = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)
        return inspect.Signature([*inspect.signature(self.__wrapped__).parameters.values(), out])


def exposes(
    formula: Callable[..., object], rule: BatchRule | None = None, *, warm: Warm | None = None
) -> Callable[[_Stub], _Stub]:
    """Make a public function of a signature with a docstring, and the formula that has the same parameters.

    Those that only the formula has stand for the signature's `*more`.
    """

    def publish(stub: _Stub) -> _Stub:
        return cast(_Stub, BuiltIn(stub, formula, rule, warm))

    return publish


def function_of(f: object) -> Function | None:
    """The function behind a built-in or fused one, or behind what a transform made of one."""
    return f._dispatcher if isinstance(f, Public) and isinstance(f._dispatcher, Function) else None


def kernel(
    rule: BatchRule | None = None, *, warm: Warm | None = None
) -> Callable[[Callable[..., object]], Callable[..., Any]]:
    """Make a private function, which also takes `out`, of a formula alone."""
    return lambda formula: _Private(formula, formula, rule, warm)


def made_of(*kernels: Callable[..., object]) -> Callable[[_Stub], _Stub]:
    """Make a public function of a Python one that calls these kernels. Their errors are in its name."""

    def publish(function: _Stub) -> _Stub:
        for kernel in kernels:
            kernel.__name__ = function.__name__
        vars(function)["_kernels"], function.__module__ = kernels, "smallmat"
        return function

    return publish
