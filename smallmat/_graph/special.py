"""Series, and the elementary functions as polynomials that run on every lane of a vector at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeVar, cast

import numpy as np

from .arrays import Symbolic
from .graph import iterate
from .nodes import SINGLE, Node, build, lift, select
from .opcodes import Opcode

_Term = TypeVar("_Term", Node, np.ndarray)

LARGEST = cast(Symbolic, Node(Opcode.LARGEST))
"""The largest value that is still finite once it is cast to the dtype of the call's result."""


def by_precision(single: float, double: float) -> Symbolic:
    return cast(Symbolic, select(SINGLE, single, double))


def epsilon() -> Symbolic:
    return by_precision(2.0**-23, 2.0**-52)


def _like(_: _Term, node: Node) -> _Term:
    """Formulas annotate a traced scalar as they do an array."""
    return node  # type: ignore[return-value,unused-ignore]


def binary_exponent(size: _Term) -> _Term:
    """floor(log2(size)), kept within the range in which both it and its negative give a normal power of two."""
    least, most, own = select(SINGLE, 2.0**-126, 2.0**-1022), select(SINGLE, 2.0**126, 2.0**1022), lift(size)
    own = select(own > least, own, least)
    return _like(size, build(Opcode.EXPONENT, select(own < most, own, most)))


def power_of_two(exponent: _Term) -> _Term:
    return _like(exponent, build(Opcode.POW2, lift(exponent)))


def polynomial(x: _Term, coefficients: Sequence[float] | np.ndarray) -> _Term:
    """The sum of `coefficients[k] * x**k`."""
    if len(coefficients) > 6:  # two chains of half the length run side by side
        even, odd = (polynomial(x * x, coefficients[start::2]) for start in (2, 1))
        return coefficients[0] + x * (odd + x * even)
    total = cast(_Term, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def series(x: _Term, coefficients: Sequence[float], single_terms: int) -> _Term:
    """A power series of which float32 needs only the first terms.

    It stays one node until the precision is known, so its derivative is another series and no partial sum is kept.
    """
    return _like(x, build(Opcode.SERIES, lift(x), detail=(tuple(coefficients[:single_terms]), tuple(coefficients))))


def _nearest_integer(x: Node, single: bool) -> Node:
    shift = 1.5 * 2.0 ** (23 if single else 52)
    return (x + shift) - shift


# pi/2 in parts so short that their products with the quadrant are exact, with or without FMA.
_HALF_PI = {
    True: (1.5703125, 4.837512969970703e-4, 7.549533620476723e-8, 2.5633440682570896e-12),
    False: (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32),
}


def _sine(opcode: Opcode, x: Node, single: bool) -> Node:
    quadrant = _nearest_integer(x * (2 / math.pi), single)
    r = x
    for part in _HALF_PI[single]:
        r = r - quadrant * part
    r2, terms = r * r, 5 if single else 9
    sine = r + (r * r2) * polynomial(r2, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, terms)])
    cosine = polynomial(r2, [(-1) ** k / math.factorial(2 * k) for k in range(terms + single)])
    turn = quadrant - 4 * _nearest_integer(quadrant * 0.25 - 0.375, single)  # 0, 1, 2 or 3
    odd = abs(turn - 2) == 1
    if opcode is Opcode.SIN:
        value, negative = select(odd, cosine, sine), turn > 1.5
    else:
        value, negative = select(odd, sine, cosine), abs(turn - 1.5) < 1
    too_large = abs(x) > (2.0**12 if single else 2.0**20)
    return Node(Opcode.LIBM, (too_large, x, select(negative, -value, value)), opcode.value)


# Chebyshev fits of (atan(t) / t - 1) / t^2 in t^2, for |t| <= tan(pi / 8).
_ARCTANGENT = {
    True: (-0.33333331746431516, 0.19999537099824088, -0.14263838476131002, 0.10742466849090755,
           -0.06447741047112404),
    False: (-0.3333333333333333, 0.19999999999995438, -0.14285714284649173, 0.11111111013860688,
            -0.0909090452147169, 0.07692181876036845, -0.06664492945806264, 0.05857988350245762,
            -0.05084610357631765, 0.03920743321261196, -0.019147248964611768),
}  # fmt: skip


def _arctangent(y: Node, x: Node, single: bool) -> Node:
    steep = abs(y) > abs(x)
    low, high = select(steep, abs(x), abs(y)), select(steep, abs(y), abs(x))
    shifted = low > high * math.tan(math.pi / 8)
    half = select(high > 1, 0.5, 1)  # the sum below must not overflow
    t = select(shifted, low * half - high * half, low) / select(shifted, low * half + high * half, high)
    angle = t + (t * t * t) * polynomial(t * t, _ARCTANGENT[single]) + select(shifted, math.pi / 4, 0)
    angle = select(low == high, select(high == 0, 0, math.pi / 4), angle)
    angle = select(steep, math.pi / 2 - angle, angle)
    angle = select(build(Opcode.COPYSIGN, 1.0, x) < 0, math.pi - angle, angle)
    return build(Opcode.COPYSIGN, angle, y)


_LOG_TWO = {True: (0.693359375, -2.1219444005469057e-4), False: (0.6931471803691238, 1.9082149292705877e-10)}


def _exponential(x: Node, single: bool) -> Node:
    reach = 110 if single else 760
    x = select(x > reach, reach, select(x < -reach, -reach, x))
    k = _nearest_integer(x * (1 / math.log(2)), single)
    r = x - k * _LOG_TWO[single][0] - k * _LOG_TWO[single][1]
    value = polynomial(r, [1 / math.factorial(n) for n in range(8 if single else 14)])
    k = select(k == k, k, 0)
    half = _nearest_integer(k * 0.5, single)  # two factors reach subnormal and infinite results
    return value * build(Opcode.POW2, half) * build(Opcode.POW2, k - half)


def _logarithm(x: Node, single: bool) -> Node:
    small, large = x < 2.0**-100, x > 2.0**100
    scaled = x * select(small, 2.0**60, select(large, 2.0**-60, 1))
    k = build(Opcode.EXPONENT, scaled * math.sqrt(2))
    m = scaled * build(Opcode.POW2, -k)  # within a factor sqrt(2) of 1
    s = (m - 1) / (m + 1)
    k = k + select(small, -60, select(large, 60, 0))
    value = s * polynomial(s * s, [2 / (2 * n + 1) for n in range(5 if single else 11)])
    value = value + k * _LOG_TWO[single][1] + k * _LOG_TWO[single][0]
    return select(x > 0, select(x < math.inf, value, x), select(x == 0, -math.inf, math.nan))


def _remainder(a: Node, b: Node) -> Node:
    """Long division in binary, in which every subtraction is exact."""

    def step(rest: Node, multiple: Node) -> tuple[list[Node], Node]:
        is_large, is_small = multiple > rest, multiple + multiple <= rest
        rest = select(is_large | is_small, rest, rest - multiple)
        return [rest, multiple * select(is_large, 0.5, select(is_small, 2, 1))], ~(rest >= abs(b))

    start = select((abs(a) < math.inf) & (abs(b) > 0), abs(a), math.nan)
    return build(Opcode.COPYSIGN, iterate(step, [start, abs(b)], limit=3 * 2100)[0], a)


def expand(opcode: Opcode, args: list[Node], single: bool) -> Node:
    """An elementary function in terms of arithmetic."""
    if opcode in (Opcode.SIN, Opcode.COS):
        return _sine(opcode, args[0], single)
    if opcode is Opcode.FMOD:
        return _remainder(*args)
    if opcode is Opcode.ATAN2:
        return _arctangent(args[0], args[1], single)
    return (_exponential if opcode is Opcode.EXP else _logarithm)(args[0], single)
