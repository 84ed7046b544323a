"""The methods and hooks of NumPy's arrays, which traced scalars and traced arrays both have.

What each of NumPy's functions means on traced values is written in `_tracing`, which builds on this package. So these
methods reach it through `rules`, which it fills in.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np

from .session import current, is_users

_Method = Callable[..., np.ndarray]
_OBJECT = np.dtype(object)


class Rules:
    ufunc: _Method
    function: Callable[[Callable[..., object], Sequence[object], Mapping[str, object]], object]
    method: Callable[[str, Sequence[object], Mapping[str, object]], object]
    dtype: Callable[..., np.dtype]
    get: _Method
    put: Callable[..., None]


rules = Rules()


def _method(name: str) -> _Method:
    return lambda *args, **kwargs: cast(np.ndarray, rules.method(name, args, kwargs))


class ArrayMethods:
    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> np.ndarray:
        return rules.ufunc(ufunc, method, *inputs, **options)

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        return rules.function(function, args, kwargs)

    @property
    def dtype(self) -> np.dtype:
        """To a user's function, the dtype that the values will have. To NumPy and to us, they are objects."""
        return rules.dtype(self) if current.session is not None and is_users(sys._getframe(1)) else _OBJECT

    all, any, min, max = _method("all"), _method("any"), _method("min"), _method("max")
    argmin, argmax, argsort = _method("argmin"), _method("argmax"), _method("argsort")
    sum, prod, cumsum, cumprod = _method("sum"), _method("prod"), _method("cumsum"), _method("cumprod")
    mean, std, var = _method("mean"), _method("std"), _method("var")
    astype, clip, round = _method("astype"), _method("clip"), _method("round")
    dot, trace, take = _method("dot"), _method("trace"), _method("take")
    reshape, ravel, flatten, squeeze = _method("reshape"), _method("ravel"), _method("flatten"), _method("squeeze")
    copy, diagonal, repeat, swapaxes = _method("copy"), _method("diagonal"), _method("repeat"), _method("swapaxes")
