"""The conditional of fused functions."""

from .._core.records import Array, Scalar
from .._dispatch.function import exposes, operation
from .._graph import arrays


@operation
def _where(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    return arrays.where(condition, a, b)


@exposes(_where)
def where(condition: Array, a: Array, b: Array, *, out: Array | None = None) -> Array:
    """`a` where `condition` holds and `b` elsewhere, elementwise: the `if` of fused functions.

    Inside a fused function, the arm not taken never reaches a value or a gradient, even if it is NaN.

    Examples:
        >>> @smallmat.fuse
        ... def sinc(x: smallmat.Scalar) -> smallmat.Scalar:
        ...     return smallmat.where(x == 0, 1, np.sin(x) / x)
        >>> sinc([0, np.pi / 2]).round(3)
        array([1.   , 0.637])
    """
    return _where(condition, a, b, out)
