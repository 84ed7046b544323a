"""The conditional of fused functions."""

from .._core.arrays import Array, ArrayLike
from .._core.records import Scalar
from .._dispatch.public import exposes
from .._graph import arrays

__all__ = ["where"]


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
