"""The public face of `fuse`. Its tracers are imported at the first use, which keeps other programs' start short."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, ParamSpec, Protocol, TypeVar, overload

from .._core.locking import importing

if TYPE_CHECKING:
    from .._fuse.definition import Shapes

_Parameters = ParamSpec("_Parameters")
_Returned = TypeVar("_Returned", covariant=True)


class FusedFunction(Protocol, Generic[_Parameters, _Returned]):
    """To a type checker, a fused function keeps its parameters. No signature can add a keyword to them."""

    __name__: str

    @overload
    def __call__(self, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Returned: ...

    @overload
    def __call__(self, *args: object, out: object, **kwargs: object) -> _Returned: ...


class _Decorator(Protocol):
    def __call__(self, f: Callable[_Parameters, _Returned], /) -> FusedFunction[_Parameters, _Returned]: ...


@overload
def fuse(
    f: Callable[_Parameters, _Returned], *, shapes: Shapes | None = None, batched: bool = False
) -> FusedFunction[_Parameters, _Returned]: ...


@overload
def fuse(*, shapes: Shapes | None = None, batched: bool = False) -> _Decorator: ...


def fuse(f: Callable[..., object] | None = None, *, shapes: Shapes | None = None, batched: bool = False) -> object:
    """Turn a function of single records, written for NumPy or torch, into one kernel with all that a built-in has.

    The fused function gives the values, dtypes and gradients that `f` gives, or `fuse` raises an error that names the
    line. Each of its arguments has no batch axes or all of them. A record has up to 1,024 elements, and since Python's
    loops are written out, the whole may come to 20,000 instructions.

    Args:
        f: A function, a method, a `partial`, a `torch.nn.Module` or a TorchScript function. Without it, `fuse` returns
            a decorator.
        shapes: In place of annotations, the shapes of the first parameters, or of some by name. The other parameters
            are options: Python values, for each of which `f` is traced again.
        batched: `f` is written for arrays with one leading batch axis, as most torch code is.

    Examples:
        >>> from smallmat import Pose, Twist
        >>> @smallmat.fuse
        ... def residual(measured: Pose, a: Pose, b: Pose) -> Twist:
        ...     return smallmat.se3_log(smallmat.between(measured, smallmat.between(a, b)))
        >>> residual(np.eye(4), np.eye(4), smallmat.se3_exp(np.ones((100, 6)))).shape
        (100, 6)
        >>> def height(points, up=2):
        ...     return points[:, up]
        >>> smallmat.fuse(height, shapes=[smallmat.Vec3], batched=True)(np.eye(3), up=1)
        array([0., 1., 0.])
    """
    with importing():
        from .._fuse.fused import fused
    if f is None:
        return lambda f: fused(f, shapes, batched, sys._getframe(1))
    return fused(f, shapes, batched, sys._getframe(1))
