"""Calls that NumPy and torch would not hand to a traced value.

`np.array([a, b])`, `np.sum([a, b])` and `torch.eye(3, dtype=x.dtype)` consult none of their arguments' hooks. So while
a user's function is traced, looking such a function up in its module gives a stand-in, in the tracing thread alone.
"""

from __future__ import annotations

import functools
import sys
import threading
import types
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from .._core.locking import patching
from .._core.records import Values
from .._graph.arrays import is_traced, traced
from . import torch_functions
from .numpy_functions import FUNCTIONS, apply_function

_TORCH_MAKERS = ("tensor", "as_tensor", "zeros", "empty", "ones", "full", "eye")
_TORCH_STAND_INS = (*_TORCH_MAKERS, "clamp", "clip")  # older torch refuses a traced bound beside a plain number
_NUMPY_MAKERS = ("zeros", "empty", "ones", "full", "eye")
_LIBRARIES = ("smallmat", "numpy", "torch")
_DEEPEST_HELPER = 4
_Dispatcher = type(np.sum)

_tracing: Counter[int] = Counter()  # how many traces each thread is inside
_classes: dict[types.ModuleType, type] = {}


class _StandIn:
    def __init__(self, function: Callable[..., object], rule: Callable[..., object], makes: bool = False) -> None:
        self._function, self._rule, self._makes = function, rule, makes

    def __getattr__(self, name: str) -> object:
        member = getattr(self._function, name)
        return _StandIn(member, _on_traced(member)) if name in ("reduce", "accumulate", "outer") else member

    def __eq__(self, other: object) -> bool:
        return self._function == other

    def __hash__(self) -> int:
        return hash(self._function)

    def __call__(self, *args: Values, **kwargs: Values) -> object:
        values = [*args, *kwargs.values()]
        like_traced = self._makes and any(isinstance(x, np.dtype) and x.kind == "O" for x in values)
        return self._rule(args, kwargs) if like_traced or is_traced(values) else self._function(*args, **kwargs)


def _on_traced(ufunc: Callable[..., object]) -> Callable[..., object]:
    return lambda args, kwargs: ufunc(
        *(traced(x) if type(x) in (list, tuple, np.ndarray) and is_traced(x) else x for x in args), **kwargs
    )


def _numpy_call(function: Callable[..., object], args: tuple[Values, ...], kwargs: dict[str, Values]) -> object:
    return apply_function(function, args, {key: value for key, value in kwargs.items() if key != "like"})


def stand_in(value: Values) -> object:
    """For a function that needs one, and otherwise the value itself."""
    if isinstance(value, np.ufunc):
        return _StandIn(value, _on_traced(value))
    if not isinstance(value, _Dispatcher | types.BuiltinFunctionType | types.FunctionType):
        return value
    name: str = value.__name__
    function: Callable[..., object] = value
    if isinstance(value, _Dispatcher) or (name in FUNCTIONS and vars(np).get(name) is value):
        return _StandIn(function, functools.partial(_numpy_call, function), name in _NUMPY_MAKERS)
    if name in _TORCH_STAND_INS and vars(sys.modules.get("torch", np)).get(name) is value:
        return _StandIn(function, functools.partial(torch_functions.call, name), name in _TORCH_MAKERS)
    return value


def _look_up(module: types.ModuleType, name: str) -> object:
    value = types.ModuleType.__getattribute__(module, name)
    if name.startswith("_") or not _tracing.get(threading.get_ident()):
        return value
    caller = sys._getframe(1)
    imports = caller.f_code.co_name == "<module>"  # which would keep the stand-in for good
    return value if imports or caller.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES else stand_in(value)


@functools.cache
def _watching(base: type) -> type:
    return type(base.__name__, (base,), {"__getattribute__": _look_up})


@contextmanager
def intercepting() -> Iterator[None]:
    with patching:
        _tracing[threading.get_ident()] += 1
        for module in filter(None, map(sys.modules.get, ("numpy", "numpy.linalg", "torch"))):
            if module not in _classes:
                _classes[module] = type(module)
                module.__class__ = _watching(_classes[module])
    try:
        yield
    finally:
        with patching:
            _tracing.subtract([threading.get_ident()])
            while _classes and not _tracing.total():
                module, module.__class__ = _classes.popitem()


def _global_names(code: types.CodeType) -> set[str]:
    inner = (_global_names(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return set(code.co_names).union(*inner)


def with_stand_ins(f: Values, callers: tuple[object, ...] = ()) -> Values:
    """`f`, or a copy of it if it or its helpers call functions by bare names, as after `from numpy import array`."""
    if not isinstance(f, types.FunctionType) or (f.__module__ or "").partition(".")[0] in _LIBRARIES:
        return stand_in(f)
    if f in callers or len(callers) > _DEEPEST_HELPER:
        return f
    named = {name: f.__globals__[name] for name in _global_names(f.__code__) & f.__globals__.keys()}
    replaced = {name: new for name, old in named.items() if (new := with_stand_ins(old, (*callers, f))) is not old}
    if not replaced:
        return f
    copy = types.FunctionType(f.__code__, f.__globals__ | replaced, f.__name__, f.__defaults__, f.__closure__)
    copy.__kwdefaults__ = f.__kwdefaults__
    return functools.update_wrapper(copy, f)
