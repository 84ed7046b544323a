"""The conditional of fused functions, and what keeps a value from their gradients."""

import functools
import sys
from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np

from .._core.arrays import Array, ArrayLike
from .._core.locking import cached_property
from .._core.records import Scalar
from .._core.take import Take
from .._dispatch.arguments import read
from .._dispatch.errors import ArgumentError, ArgumentTypeError, named
from .._dispatch.public import exposes
from .._graph import arrays

__all__ = ["stop_gradient", "where"]

_F = TypeVar("_F", bound=Callable[..., object])


def _where(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    return arrays.where(condition, a, b)


@exposes(_where)
def where(
    condition: ArrayLike[Array], a: ArrayLike[Array], b: ArrayLike[Array], *, out: ArrayLike[Array] | None = None
) -> Array:
    """`a` where `condition` holds and `b` elsewhere, elementwise: the `if` of fused functions.

    Inside a fused function, the arm not taken never reaches a value or a gradient, even if it is NaN.

    Examples:
        >>> @smallmat.fuse
        ... def sinc(x: smallmat.Scalar) -> smallmat.Scalar:
        ...     return smallmat.where(x == 0, 1, np.sin(x) / x)
        >>> sinc([0, np.pi / 2]).round(3)
        array([1.   , 0.637])
    """


class _IdentityInNjit:
    """Numba asks an unknown object for its type. A plain function could not answer without importing Numba first."""

    __name__: str

    def __init__(self, f: Callable[..., object]) -> None:
        functools.update_wrapper(self, f)
        self._f, self.__module__ = f, "smallmat"  # pickles must not name a private module

    def __call__(self, x: object) -> object:
        return self._f(x)

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return f"<smallmat.{self.__name__}>"

    @cached_property
    def _numba_type_(self) -> object:
        numba = sys.modules["numba"]
        self._compiled = numba.njit(lambda x: x)  # its type refers to it only weakly
        return numba.typeof(self._compiled)


def _identity_in_njit(f: _F) -> _F:
    return cast(_F, _IdentityInNjit(f))


@_identity_in_njit
def stop_gradient(x: ArrayLike[Array]) -> Array:
    """`x`, as a constant to every derivative. Inside a fused function, it holds a weight or a scale fixed.

    Outside one, it detaches a tensor, a JAX value or a `take` of one, and copies nothing.

    Examples:
        >>> @smallmat.fuse
        ... def weighted(x: smallmat.Scalar) -> smallmat.Scalar:
        ...     return smallmat.stop_gradient(x) * x
        >>> smallmat.jacobian(weighted, wrt="x")(3.0)[1]
        array([[3.]])
    """
    if arrays.is_traced(x):
        return arrays.stop_gradient(x)
    if isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ())):
        return sys.modules["torch"].detach(x)
    if isinstance(x, getattr(sys.modules.get("jax"), "Array", ())):
        return sys.modules["jax"].lax.stop_gradient(x)
    if isinstance(x, Take):
        return cast(Array, Take(stop_gradient(cast(np.ndarray, x._array)), x._indices, x._options))
    if hasattr(x, "shape"):
        return cast(Array, x)
    try:
        return cast(Array, np.asarray(read("x", x).value, float)[()])
    except (ArgumentError, ArgumentTypeError) as error:
        raise named("stop_gradient", error) from None
