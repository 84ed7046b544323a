"""What the methods and hooks of traced values do."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence

import numpy as np

from .._core.dtypes import working
from .._graph.arrays import Symbolic, Traced, plain, traced
from .._graph.nodes import Node
from .._graph.opcodes import Type
from .._graph.protocols import rules
from .._graph.session import current, is_users
from . import indexing
from .numpy_functions import FUNCTIONS, apply_function, checked_call
from .ufuncs import apply_ufunc, narrow_dtype, type_of


def _method(name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    if "dim" in kwargs or "keepdim" in kwargs:  # NumPy refuses these too, so the function is tried on tensors next.
        raise TypeError(f"NumPy's .{name} takes axis= and keepdims=, where torch's takes dim= and keepdim=")
    if name in FUNCTIONS:
        return checked_call(f".{name}", FUNCTIONS[name], args, kwargs)
    moved = getattr(plain(args[0]), name)(*args[1:], **kwargs)
    return moved.view(Traced) if moved.ndim else moved[()]


def _get(x: Symbolic, key: object) -> Symbolic:
    return traced(plain(x)[key]) if isinstance(x, Node) else indexing.get(x, key)


def _dtype(x: Symbolic) -> np.dtype:
    """The dtype that the values will have. It is marked, so that `np.zeros(3, x.dtype)` can be told from a constant."""
    assert current.session is not None
    type, own = type_of(x), current.arrays.dtype
    current.session.has_seen_dtype |= type is Type.REAL
    if type in (Type.REAL, Type.INT64) and is_users(sys._getframe(2)):
        current.session.assume("floats" if type is Type.REAL else "int64")
    name = narrow_dtype(x) or (type.value if type is not Type.REAL else working(own) if own == "bfloat16" else own)
    return np.dtype(name, metadata={"traced": type.value})


rules.ufunc, rules.function, rules.method = apply_ufunc, apply_function, _method
rules.dtype, rules.get, rules.put = _dtype, _get, indexing.put
