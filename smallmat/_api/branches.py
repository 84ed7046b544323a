"""The conditional of fused functions, and what keeps a value from their gradients."""

import sys
from typing import cast

import numpy as np

from .._core.arrays import Array, ArrayLike
from .._core.records import Scalar
from .._dispatch.public import exposes
from .._graph import arrays

__all__ = ["stop_gradient", "where"]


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


def stop_gradient(x: ArrayLike[Array]) -> Array:
    """`x`, as a constant to every derivative. Inside a fused function, it holds a weight or a scale fixed.

    Outside one, it detaches a tensor or a JAX value, and copies nothing.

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
    return cast(Array, x if hasattr(x, "shape") else np.asarray(x).astype(float, casting="same_kind")[()])


stop_gradient.__module__ = "smallmat"  # pickles must not name a private module
