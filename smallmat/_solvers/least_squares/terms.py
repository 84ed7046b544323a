"""How a user states a problem: its unknowns, and the terms of its cost."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NoReturn

import numpy as np

from ..._core.arrays import Array, ArrayLike
from ..._core.placeholder import Placeholder
from ..._core.take import Take
from ..._formulas.losses import Loss
from ..._transforms.normal_equations import check_loss, residual_of
from .workspace import argument, on_host


def _first(is_wrong: np.ndarray) -> str:
    return f" at {list(map(int, np.argwhere(is_wrong)[0]))}" if is_wrong.ndim else ""


def _bound(name: str, value: object, absent: float, shape: tuple[int, ...]) -> np.ndarray:
    bound = np.array(on_host(argument("Unknown", name, absent if value is None else value).value), float)
    if bound.ndim > len(shape) or any(n not in (1, whole) for n, whole in zip(bound.shape[::-1], shape[::-1])):
        raise ValueError(f"Unknown: {name} has shape {bound.shape}, but it takes one that broadcasts to {shape}")
    if (is_wrong := np.isnan(bound) | (bound == -absent)).any():
        raise ValueError(f"Unknown: {name} is {bound[is_wrong][0]}{_first(is_wrong)}, but it takes numbers or {absent}")
    return np.broadcast_to(bound, shape)


def _held(value: object, shape: tuple[int, ...]) -> np.ndarray:
    """`held` as a mask, or as indices that are in range."""
    held = np.array(on_host([] if value is None else value))
    if held.dtype == bool:
        return held
    if held.size and held.dtype.kind not in "iu":
        raise TypeError(f"Unknown: held has dtype {held.dtype}, but it takes integer indices or a mask of booleans")
    length = shape[0] if shape else 0
    if (is_wrong := (held < -length) | (held >= length)).any():
        raise IndexError(f"Unknown: held has the index {held[is_wrong][0]}, but start has shape {shape}")
    return held.astype(np.int64)


class Unknown(Placeholder, Generic[Array]):
    """An array whose values `least_squares` is to find. It stands in a `Term` wherever an array does, or in a `take`.

    It moves as the annotation of its parameter says, in the n directions that `jacobian` gives it. So a pose stays a
    pose, and its six directions are those of a twist in its own axes.

    Args:
        start: The first guess. It is copied, and the answer has its kind and dtype.
        held: The records that stay put, as indices along the first axis or as a mask of the batch's shape.
        locked: The directions in which records do not move, as a mask of shape `(n,)` or `(*batch, n)`.
        lower: The least value of each element, for an unknown that is not a pose, a rotation or a similarity. It
            broadcasts to the shape of `start`. A start beyond a bound is moved onto it.
        upper: The greatest value of each element.

    Examples:
        >>> point = smallmat.Unknown([1.0, 1.0, 1.0], locked=[False, False, True], lower=0)
        >>> @smallmat.fuse
        ... def miss(point: smallmat.Vec3, wanted: smallmat.Vec3) -> smallmat.Vec3:
        ...     return point - wanted
        >>> smallmat.least_squares(smallmat.Term(miss, point, [2, -2, 2]))[point].round(6)
        array([2., 0., 1.])
    """

    def __init__(
        self,
        start: ArrayLike[Array],
        *,
        held: ArrayLike[object] | None = None,
        locked: ArrayLike[object] | None = None,
        lower: ArrayLike[object] | None = None,
        upper: ArrayLike[object] | None = None,
    ) -> None:
        self._start = argument("Unknown", "start", np.asarray(start) if isinstance(start, np.floating) else start)
        self._limits = {name: x for name, x in (("lower", lower), ("upper", upper)) if x is not None}
        self._values = values = np.array(on_host(self._start.value), float, order="C")
        self.shape = values.shape
        if not np.isfinite(values).all():
            is_wrong = ~np.isfinite(values)
            raise ValueError(f"Unknown: start is {values[is_wrong][0]}{_first(is_wrong)}, but it takes finite numbers")
        self._held = _held(held, self.shape)
        self._locked = None if locked is None else np.array(on_host(locked))
        if self._locked is not None and self._locked.dtype != bool:
            raise TypeError(f"Unknown: locked has dtype {self._locked.dtype}, but it takes a mask of booleans")
        self._bounds = None
        if self._limits:
            self._bounds = _bound("lower", lower, -np.inf, self.shape), _bound("upper", upper, np.inf, self.shape)
            if (is_wrong := np.greater(*self._bounds)).any():
                raise ValueError(f"Unknown: lower is above upper{_first(is_wrong)}")

    def __array__(self, dtype: object = None, copy: bool | None = None) -> NoReturn:
        raise TypeError("an Unknown has no values, and stands only in a Term; its answer is `solution[unknown]`")

    def __repr__(self) -> str:
        return f"<Unknown of shape {self.shape}>"


def unknown_in(arg: object) -> Unknown | None:
    array = arg._array if isinstance(arg, Take) else arg
    return array if isinstance(array, Unknown) else None


class Term:
    """A residual with its arguments. It adds `rho(|r|)` to the cost for each record that is valid.

    Args:
        f: A fused or built-in per-record function with one result, a scalar or a vector.
        *args: Its arguments, in order. At least one is an `Unknown`, or a `take` from one.
        loss: As for `normal_equations`. Without one, `rho(e) = e^2 / 2`.
        loss_scale: Its parameter, in the units of `r`.

    Examples:
        >>> @smallmat.fuse
        ... def miss(x: smallmat.Scalar, reading: smallmat.Scalar) -> smallmat.Scalar:
        ...     return x - reading
        >>> x = smallmat.Unknown(0.0)
        >>> term = smallmat.Term(miss, x, [0.9, 1.0, 1.1, 50.0], loss="tukey", loss_scale=5)
        >>> smallmat.least_squares(term)[x].round(4).item()
        1.0
    """

    def __init__(
        self, f: Callable[..., object], *args: object, loss: Loss | None = None, loss_scale: float = 1.0
    ) -> None:
        function = residual_of("Term", f)
        self._f, self._args, self._function, self._loss, self._loss_scale = f, args, function, loss, loss_scale
        self._positions = [k for k, arg in enumerate(args) if unknown_in(arg) is not None]
        if not self._positions:
            raise TypeError(f"Term: no argument of {function.name} is an Unknown, but it takes at least one")
        if len(args) > len(function.parameters):
            raise TypeError(f"Term: {function.name} takes {len(function.parameters)} arguments, but got {len(args)}")
        for k in self._positions:
            if function.parameters[k].record is None:
                raise TypeError(f"Term: {function.names[k]} of {function.name} is an option, so it cannot be unknown")
        check_loss("Term", loss, loss_scale)

    def __repr__(self) -> str:
        return f"<Term of {self._function.name}>"
