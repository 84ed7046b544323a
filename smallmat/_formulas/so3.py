"""Rotations. Quaternions are xyzw here."""

from math import factorial

import numpy as np

from .._core.records import Quat, Scalar
from .._graph.arrays import Symbolic, norm, traced, where
from .._graph.special import series
from .linear import cross, hat, is_zero, normalize, rescaled, unit
from .solutions import largest_row


def half_angle(squared: Symbolic) -> tuple[Symbolic, Symbolic]:
    """cos(angle / 2) and sin(angle / 2) / angle, smooth in the squared angle.

    The series reach to 1 radian: nearer to zero, the closed forms' derivatives cancel badly.
    """
    angle = np.sqrt(squared)
    cosine = series(squared, [(-1 / 4) ** k / factorial(2 * k) for k in range(9)], 5)
    sine = series(squared, [(-1 / 4) ** k / factorial(2 * k + 1) / 2 for k in range(8)], 5)
    return where(squared < 1, cosine, np.cos(angle / 2)), where(squared < 1, sine, np.sin(angle / 2) * (1 / angle))


def arctan_ratio(squared: Symbolic, x: Symbolic) -> Symbolic:
    """arctan2(y, x) / y, smooth in y squared."""
    y, inverse = np.sqrt(squared), 1 / x
    near = series(squared * inverse * inverse, [(-1) ** k / (2 * k + 1) for k in range(10)], 5) * inverse
    return where(8 * y < x, near, np.arctan2(y, x) / y)


def about(axis: np.ndarray, cosine: Symbolic | float, sine: Symbolic | float) -> Symbolic:
    """The turn about a constant unit axis. About x, y or z, its zeros and ones are constants too."""
    along = np.outer(axis, axis)
    return traced(along) + traced(np.eye(3) - along) * cosine + hat(traced(axis)) * sine


def from_parts(v: Symbolic, w: Symbolic, scale: Symbolic | float = 2) -> Symbolic:
    """The matrix of the quaternion (v, w), where `scale` is 2 over its squared norm."""
    (x, y, z), (sx, sy, sz) = v, v * scale
    return traced(
        [
            [1 - (y * sy + z * sz), x * sy - w * sz, x * sz + w * sy],
            [x * sy + w * sz, 1 - (x * sx + z * sz), y * sz - w * sx],
            [x * sz - w * sy, y * sz + w * sx, 1 - (x * sx + y * sy)],
        ]
    )


def from_moderate_quaternion(q: Symbolic) -> Symbolic:
    return from_parts(q[:3], q[3], 2 / (q @ q))


def from_quaternion(q: Symbolic) -> Symbolic:
    return from_moderate_quaternion(rescaled(q))


def exp_quaternion(rotvec: Symbolic) -> Symbolic:
    cosine, sine_ratio = half_angle(rotvec @ rotvec)
    return np.append(rotvec * sine_ratio, cosine)


def exp(rotvec: Symbolic) -> Symbolic:
    q = exp_quaternion(rotvec)
    return from_parts(q[:3], q[3])


def quaternion_rows(R: Symbolic) -> Symbolic:
    """4 q q', for the quaternion q of a rotation."""
    (x, y, z), outer = np.diagonal(R), traced(np.zeros((4, 4)))
    outer[:3, :3] = R + R.T
    outer[3, :3] = outer[:3, 3] = R[(2, 0, 1), (1, 2, 0)] - R[(1, 2, 0), (2, 0, 1)]
    outer[range(4), range(4)] = [(1 - z) + (x - y), (1 - z) - (x - y), (1 + z) - (x + y), (1 + z) + (x + y)]
    return outer


def scaled_quaternion(R: Symbolic) -> Symbolic:
    """The quaternion of a rotation, of either sign and between 2 and 4 long, by Shepperd's method (1978)."""
    return largest_row(quaternion_rows(R), (3, 0, 1, 2))[0]


def _with_positive_w(q: Symbolic) -> Symbolic:
    return q * where(q[3] < 0, -1, 1)


def to_quaternion(R: Symbolic) -> Symbolic:
    q = _with_positive_w(scaled_quaternion(R))
    return q * (1 / np.sqrt(q @ q))


def log_quaternion(q: Symbolic) -> tuple[Symbolic, Symbolic]:
    """The rotation vector, and (angle / 2) cot(angle / 2), of a quaternion of any moderate length."""
    q = _with_positive_w(q)
    ratio = arctan_ratio(q[:3] @ q[:3], q[3])
    return q[:3] * (2 * ratio), q[3] * ratio


def log_signed_quaternion(q: Symbolic) -> Symbolic:
    """The inverse of `exp_quaternion`, with an angle up to 2 pi. A whole turn is about x."""
    axis = where(is_zero(q[:3]), (1, 0, 0), unit(q[:3]))
    return where(q[3] < 0, axis * (2 * np.arctan2(norm(q[:3]), q[3])), log_quaternion(q)[0])


def log(R: Symbolic) -> Symbolic:
    return log_quaternion(scaled_quaternion(R))[0]


def angle(R: Symbolic) -> Symbolic:
    q = scaled_quaternion(R)
    return 2 * np.arctan2(norm(q[:3]), abs(q[3]))


def conjugate(q: Symbolic) -> Symbolic:
    return q * (-1, -1, -1, 1)


def multiply(a: Symbolic, b: Symbolic) -> Symbolic:
    return np.append(a[3] * b[:3] + b[3] * a[:3] + cross(a[:3], b[:3]), a[3] * b[3] - a[:3] @ b[:3])


def slerp(q0: Quat, q1: Quat, s: Scalar) -> Quat:
    """A turn away from the midpoint, which stays smooth where the two meet."""
    q0, q1 = unit(q0), unit(q1)
    q1 = q1 * where(q0 @ q1 < 0, -1, 1)
    middle, apart = q1 + q0, q1 - q0
    length = np.sqrt(middle @ middle)
    rate = (4 * s - 2) * arctan_ratio(apart @ apart, length)
    cosine, sine_ratio = half_angle(rate * rate * (apart @ apart))
    return middle * (cosine / length) + apart * (rate * sine_ratio)


def gram_schmidt(a: Symbolic, b: Symbolic) -> Symbolic:
    """The rotation whose first two rows span `a` and `b`."""
    first = normalize(a)
    second = normalize(cross(cross(first, rescaled(b)), first))
    return np.stack([first, second, cross(first, second)])
