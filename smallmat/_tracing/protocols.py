"""The hooks and methods through which NumPy, torch and Python reach the rules for traced values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from .._core.records import Values
from .._graph.arrays import Symbolic, Traced, plain, traced
from .._graph.nodes import Node
from . import indexing, torch_functions
from .dialect import note_shared, note_torch
from .numpy_functions import FUNCTIONS, apply_function, checked_call
from .torch_functions import without_tensors
from .ufuncs import RULES, apply_ufunc, unsupported

_Method = Callable[..., object]
_REDUCTIONS = ("sum", "prod", "mean", "std", "var", "min", "max", "argmin", "argmax", "all", "any")
_NUMPY_METHODS = (*_REDUCTIONS, "cumsum", "cumprod", "clip", "round", "dot", "trace", "take", "astype")
_MOVING_METHODS = ("reshape", "ravel", "flatten", "squeeze", "diagonal", "swapaxes", "repeat", "copy")
_TORCH_KEYWORDS = frozenset({"dim", "keepdim", "unbiased", "start_dim", "end_dim", "dim0", "dim1", "dim2"})
_NOT_METHODS = ("where", "stack", "cat", "concat", "concatenate", "hstack", "vstack", "einsum", "tensor", "as_tensor",
                "zeros", "empty", "ones", "full", "eye")  # fmt: skip


class _Size(int):
    """NumPy's attribute, and torch's method."""

    lengths: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> tuple[int, ...] | int:
        return self.lengths if dim is None else self.lengths[dim]


def _size(x: Symbolic) -> _Size:
    size = _Size(math.prod(x.shape))
    size.lengths = x.shape
    return size


def _torch_call(name: str, args: Sequence[Values], kwargs: dict[str, Values]) -> Values:
    if name not in RULES:  # NumPy itself calls methods of these names, on a plain array of objects
        note_torch()
    return torch_functions.call(name, args, kwargs)


def _torch_method(name: str) -> _Method:
    return lambda *args, **kwargs: _torch_call(name, args, kwargs)


def _shared_method(name: str) -> _Method:
    """What both libraries have means what NumPy means, unless only torch takes these arguments."""

    def method(x: Symbolic, *args: Values, **kwargs: Values) -> object:
        flattens_some = name == "flatten" and args and isinstance(args[0], int)
        has_flag = name in _REDUCTIONS and any(isinstance(value, bool) for value in args[:2])  # as in x.sum(-1, True)
        if flattens_some or has_flag or not _TORCH_KEYWORDS.isdisjoint(kwargs):
            return _torch_call(name, (x, *args), kwargs)
        note_shared(name, args, kwargs)
        if name in FUNCTIONS:
            return checked_call(f".{name}", FUNCTIONS[name], (x, *without_tensors(args)), kwargs)
        moved = getattr(plain(x), name)(*args, **kwargs)
        return moved.view(Traced) if moved.ndim else moved[()]

    return method


def _transpose(x: Traced, *axes: Values, **dims: int) -> Symbolic:
    if dims or (len(axes) == 2 and x.ndim > 2):
        return torch_functions.call("transpose", (x, *axes), dims)
    if len(axes) == x.ndim == 2 and [axis % 2 for axis in axes] == [0, 1]:
        raise unsupported(f".transpose{axes}, which swaps the axes in torch but not in NumPy,", "write .mT")
    return np.ndarray.transpose(x, *axes)


def _view(x: Traced, *args: Values, **kwargs: Values) -> Symbolic:
    if args and isinstance(args[0], int | tuple | list):
        return _torch_call("view", (x, *args), kwargs)
    if kwargs or (args and not (isinstance(args[0], type) and issubclass(args[0], np.ndarray))):
        raise unsupported(".view of another dtype", "use astype")
    return np.ndarray.view(x, *args)


def _array_ufunc(_: object, ufunc: np.ufunc, method: str, *inputs: Values, **options: Values) -> Symbolic:
    return apply_ufunc(ufunc, method, *without_tensors(inputs), **options)


def _array_function(
    _: object, function: _Method, types: object, args: Sequence[Values], kwargs: dict[str, Values]
) -> object:
    return apply_function(function, args, kwargs)


def _torch_function(
    _: type, function: _Method, types: object, args: Sequence[Values] = (), kwargs: dict[str, Values] | None = None
) -> object:
    if not function.__name__.startswith("__"):
        note_torch()
    return torch_functions.call(function.__name__, args, kwargs or {})


def _index_scalar(x: Node, key: Values) -> Symbolic:
    return traced(plain(x)[key])


def _iterate_scalar(_: Node) -> NoReturn:
    raise TypeError("a traced scalar is not iterable")


def install() -> None:
    both: dict[str, object] = {
        **{
            name: _torch_method(name)
            for name in torch_functions.FUNCTIONS
            if not (name.startswith(("_", "linalg_")) or name in _NOT_METHODS or hasattr(np.ndarray, name))
        },
        **{name: _shared_method(name) for name in (*_NUMPY_METHODS, *_MOVING_METHODS)},
        "where": lambda x, condition, other: _torch_call("where", (condition, x, other), {}),
        "size": property(_size),
        "device": "cpu",
        "__array_ufunc__": _array_ufunc,
        "__array_function__": _array_function,
        "__torch_function__": classmethod(_torch_function),
    }
    arrays = {
        "__getitem__": lambda x, key: indexing.get(x, without_tensors(key)),
        "__setitem__": lambda x, key, value: indexing.put(x, without_tensors(key), without_tensors(value)),
        "fill": lambda x, value: indexing.put(x, ..., value),
        "sort": lambda x, axis=-1: indexing.put(x, ..., np.sort(x, axis)),
        "mT": property(lambda x: x.swapaxes(-1, -2)),
        "transpose": _transpose,
        "view": _view,
    }
    scalars = {
        # NumPy applies a ufunc to a plain array of objects by calling each one's method of that name.
        **{name: lambda *args, rule=rule: rule(*map(traced, args)) for name, rule in RULES.items()},
        "__getitem__": _index_scalar,
        "__iter__": _iterate_scalar,
        "__deepcopy__": lambda x, memo: x,
        "__round__": lambda x, digits=0: np.round(x, digits),
        "view": _torch_method("view"),
        "dtype": np.dtype(object),
        "T": property(lambda x: x),
    }
    for kind, members in ((Traced, both | arrays), (Node, scalars | both)):
        for name, member in members.items():
            setattr(kind, name, member)
