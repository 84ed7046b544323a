"""Similarities `[sR | t]`. Their last row is never read, and they compose and act as poses do."""

from math import factorial
from typing import Annotated

import numpy as np

from .._core.records import Record, Sim3
from .._graph.arrays import Symbolic, traced, where
from .._graph.special import by_precision, series
from . import se3, so3
from .linear import cross, rescaled

_ScaledTwist = Annotated[Symbolic, Record((7,))]

# Terms of the series of (exp(z) - 1) / z that the value and the derivative need up to |z| = 1.
_SINGLE_TERMS, _DOUBLE_TERMS = 11, 19


def _rotation_and_scale(S: Symbolic) -> tuple[Symbolic, Symbolic]:
    block = S[:3, :3].ravel()
    moderate = rescaled(block)
    R = moderate * (1 / np.sqrt(moderate @ moderate / 3))
    return R.reshape(3, 3), R @ block / 3


def _log_scale(S: Symbolic, scale: Symbolic) -> Symbolic:
    """Near the identity the scale has already lost the digits that matter, so start again from the elements."""
    block, identity = S[:3, :3].ravel(), np.eye(3).ravel()
    excess = (block - identity) @ (block + identity)  # 3 (scale^2 - 1)
    tanh = excess / (6 + excess)
    return where(abs(tanh) < 0.125, tanh * series(tanh * tanh, [1 / (2 * k + 1) for k in range(10)], 5), np.log(scale))


def _integral(squared: Symbolic, log_scale: Symbolic, scale: Symbolic) -> tuple[Symbolic, Symbolic, Symbolic]:
    """The coefficients of I, W and W^2 in the integral of exp(u (log_scale I + W)) from 0 to 1, where W is `hat(w)`.

    `squared` is w . w. The closed forms cancel only where the angle and `log_scale` are both small. There the matrix
    series is summed by Horner's rule, in which W^3 = -squared W keeps it to three coefficients.
    """
    near = traced([0, 0, 0])
    for k in reversed(range(_DOUBLE_TERMS)):
        zeroth, first, second = near
        near = near * log_scale + traced([1 / factorial(k + 1), zeroth - squared * second, first])
        if k == _SINGLE_TERMS:
            near = traced([by_precision(0, x) for x in near])

    along = where(abs(log_scale) < 1, near[0], (scale - 1) / log_scale)  # on the axis, where the turn has no effect
    cosine, sine_ratio = so3.half_angle(squared)
    sinc, versine_ratio = 2 * sine_ratio * cosine, 2 * sine_ratio * sine_ratio  # sin x / x and (1 - cos x) / x^2
    size = log_scale * log_scale + squared
    inverse = 1 / size
    first = (scale * inverse) * (log_scale * sinc - (1 - squared * versine_ratio)) + inverse
    second = (scale * inverse) * (log_scale * versine_ratio - sinc) + along * inverse
    return along, where(size < 1, near[1], first), where(size < 1, near[2], second)


def exp(x: _ScaledTwist) -> Sim3:
    v, w, scale = x[:3], x[3:6], np.exp(x[6])
    along, first, second = _integral(w @ w, x[6], scale)
    swept = cross(w, v)
    return se3.join(so3.exp(w) * scale, along * v + first * swept + second * cross(w, swept))


def log(S: Sim3) -> _ScaledTwist:
    """Across the axis the integral acts as the complex number `along * (real + i angle first)`, which divides out."""
    R, scale = _rotation_and_scale(S)
    w, log_scale, t = so3.log(R), _log_scale(S, scale), S[:3, 3]
    along, first, second = _integral(w @ w, log_scale, scale)
    inverse = 1 / along
    first, second = first * inverse, second * inverse
    real, swept = 1 - (w @ w) * second, cross(w, t)
    across = (first * first - real * second) * cross(w, swept) - first * swept
    across = across * (1 / (real * real + (w @ w) * (first * first)))
    return np.concatenate([(t + across) * inverse, w, traced([log_scale])])


def invert(S: Sim3) -> Sim3:
    R, scale = _rotation_and_scale(S)
    block = R.T * (1 / scale)
    return se3.join(block, -(block @ S[:3, 3]))
