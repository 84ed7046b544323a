"""A function of a scalar, made into one of a symmetric matrix."""

import functools
from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np

from .._core.arrays import Array, ArrayLike
from .._core.records import Shape
from .._dispatch.arguments import read
from .._dispatch.public import Public
from .._formulas import matrix_functions
from .._graph.arrays import Symbolic, traced
from .._graph.nodes import Node
from .._graph.session import current
from .._transforms.derived import WhileCompiling
from .fuse import fuse

_Scalar = TypeVar("_Scalar")
_LARGEST = 4


def _side(shape: tuple[int, ...]) -> int:
    if len(shape) < 2 or shape[-1] != shape[-2] or not 1 <= shape[-1] <= _LARGEST:
        raise ValueError(
            f"map_eigenvalues: m has shape {tuple(shape)}, but it takes (..., n, n) with n up to {_LARGEST}"
        )
    return shape[-1]


def _refuse_mixing(f: Callable[[Symbolic], object]) -> None:
    """A function of all the eigenvalues, such as `w / w.max()`, also runs on one, but then means something else."""
    try:
        with np.errstate(all="ignore"):
            firsts = np.array([np.asarray(f(np.array([0.7, other])), float)[0] for other in (0.7, 1e-9, 1e9)])
    except Exception:  # It was written for one number or for tensors. If it is at fault, tracing will say so.
        return
    if not np.allclose(firsts, firsts[0], equal_nan=True):
        raise ValueError("map_eigenvalues: f mixes the values that it is given, but it gets each eigenvalue alone")


@functools.lru_cache(maxsize=64)
def _fused(f: Callable[[Symbolic], object], n: int) -> Public:
    _refuse_mixing(f)
    return cast(Public, fuse(functools.partial(map_eigenvalues, f), shapes=[Shape(n, n)]))


def map_eigenvalues(f: Callable[[_Scalar], object], m: ArrayLike[Array]) -> Array:
    """`V @ diag(f(w)) @ V.T`, where `w, V = eigh(m)`: the square root, logarithm or clamp of a symmetric matrix.

    Its first and second derivatives are right at repeated eigenvalues too, where those through `eigh` are NaN.

    Args:
        f: A function of one eigenvalue, written as for `fuse`. It is traced once, so define it outside your loop.
            Rounding can make a zero eigenvalue negative, so the root of a singular matrix needs `np.maximum(x, 0)`.
        m: `(..., n, n)`, with n up to 4. Only the lower triangle is read.

    Examples:
        >>> smallmat.map_eigenvalues(np.sqrt, [[5, 4], [4, 5]]).round(9)
        array([[2., 1.],
               [1., 2.]])
    """
    if not callable(f):
        raise TypeError(f"map_eigenvalues: f is a {type(f).__name__}, but it takes a function of one scalar")
    if (session := current.session) is None:
        return cast(Array, _fused(f, _side(read("map_eigenvalues: m", m).shape))(m))

    def on_traced(x: Node) -> object:
        return session.as_traced(f(cast(_Scalar, session.as_stand_in(x))))

    matrices = traced(session.as_traced(m))
    n = _side(matrices.shape)
    found = [matrix_functions.map_eigenvalues(on_traced, x * 1.0) for x in matrices.reshape(-1, n, n)]
    return cast(Array, session.as_stand_in(traced(found).reshape(matrices.shape)))


def _key_of_fused(f: Callable[[Symbolic], object], n: int) -> str:
    return _fused(f, n)._key


_key_of_fused._dynamo_marked_constant = True  # type: ignore[attr-defined]
map_eigenvalues._torchdynamo_inline = lambda f, m: WhileCompiling(_key_of_fused(f, _side(m.shape)))(m)  # type: ignore[attr-defined]
