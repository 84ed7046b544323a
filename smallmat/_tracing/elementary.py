"""Functions of traced scalars, composed from the graph's operations, with NumPy's values at zeros, inf and NaN."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from .._graph.graph import with_tangents
from .._graph.nodes import Node, apply, build, cast, common_type, constant, number, select
from .._graph.opcodes import Opcode, Type
from .._graph.special import binary_exponent, epsilon, power_of_two, series

sqrt, sin, cos, exp, log, floor, fmod, arctan2, copysign, held = (
    functools.partial(apply, Opcode(name))
    for name in ("sqrt", "sin", "cos", "exp", "log", "floor", "fmod", "atan2", "copysign", "stop")
)
_Unary = Callable[[Node], Node]
_MOST_SQUARINGS = 2**20
_HALVES = {"float16": (10, -14, 65504.0), "bfloat16": (7, -126, 2.0**128 - 2.0**120)}  # bits, least exponent, most


def are_whole(*nodes: Node) -> bool:
    """Whether arithmetic on these gives an integer. Python's own integers count, but conditions alone do not."""
    numbers = [x for x in nodes if not x.is_boolean]
    return bool(numbers) and all(
        x.type is Type.INT64 or (x.opcode is Opcode.CONST and type(x.detail) is int) for x in numbers
    )


def whole(x: Node | int) -> Node:
    return cast(x, Type.INT64)


def wrapped(x: Node, bits: int, is_signed: bool) -> Node:
    """As an integer type of fewer than 64 bits holds it."""
    half = 2 ** (bits - 1) * is_signed
    return build(Opcode.SUB, build(Opcode.BIT_AND, build(Opcode.ADD, whole(x), half), 2**bits - 1), half)


def _with_slope(slope: Callable[[Node, Node], Node]) -> Callable[[_Unary], _Unary]:
    """The derivative is `slope(x, y)`, whatever branches the value takes."""

    def decorate(f: _Unary) -> _Unary:
        return lambda x: with_tangents([x], [f(x)], lambda x, y, dx: [slope(*x, *y) * dx[0]])[0]

    return decorate


def minimum(a: Node, b: Node) -> Node:
    return select((a < b) | (a != a), a, b)


def maximum(a: Node, b: Node) -> Node:
    return select((a > b) | (a != a), a, b)


def sign(x: Node) -> Node:
    if x.type is Type.INT64:
        return select(x > 0, whole(1), select(x < 0, whole(-1), 0))
    return select(x > 0, constant(1.0, x.type), select(x < 0, -1.0, select(x == 0, 0.0, math.nan)))


def trunc(x: Node) -> Node:
    return x if x.type is Type.INT64 else held(copysign(floor(abs(x)), x))


def _is_odd(x: Node) -> Node:
    return x - 2 * floor(x * 0.5) == 1


def rint(x: Node) -> Node:
    below = floor(abs(x))
    rest = abs(x) - below
    return held(copysign(below + select((rest > 0.5) | ((rest == 0.5) & _is_odd(below)), 1, 0), x))


def rounded(x: Node, decimals: int) -> Node:
    scale = 10.0 ** abs(decimals)
    if x.type is Type.INT64:
        return x if decimals >= 0 else whole(rint(cast(x, Type.FLOAT64) / scale) * scale)
    return rint(x * scale) / scale if decimals >= 0 else rint(x / scale) * scale


def narrowed(x: Node, dtype: str) -> Node:
    """Rounded to a half type, which no node has."""
    bits, least, most = _HALVES[dtype]
    size = cast(abs(x), Type.REAL)
    step = power_of_two(maximum(binary_exponent(size), number(least + 7 * (dtype == "bfloat16"))) - bits)
    value = rint(x / step) * step
    value = cast(select(abs(value) > constant(most, Type.FLOAT32), value * math.inf, value), x.type)
    return with_tangents([x], [value], lambda x, y, dx: dx)[0]


def truncated_quotient(a: Node, b: Node) -> Node:
    return apply(Opcode.QUOTIENT, a, b) if are_whole(a, b) else trunc(a / b)


def _falls_short(rest: Node, b: Node) -> Node:
    """Whether C's division of integers rounded up, where Python's rounds down."""
    return ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))


def remainder(a: Node, b: Node) -> Node:
    if are_whole(a, b):
        rest = fmod(whole(a), b)
        return select(_falls_short(rest, b), rest + b, rest)
    side = held(copysign(1, b))
    rest = fmod(a, b) * side
    return (rest + select(rest < 0, abs(b), 0)) * side


def floor_divide(a: Node, b: Node) -> Node:
    if are_whole(a, b):
        return truncated_quotient(a, b) - whole(_falls_short(fmod(whole(a), b), b))
    rest = fmod(a, b)
    quotient = rint((a - rest) / b) - select(rest * copysign(1, b) < 0, 1, 0)
    return held(select(b == 0, a / b, copysign(quotient, a / b)))


def _whole_power(base: Node, exponent: int) -> Node:
    result = None
    while exponent:
        if exponent & 1:
            result = base if result is None else result * base
        base, exponent = base * base, exponent >> 1
    return constant(1, base.type) if result is None else result


def _by_squaring(base: Node, exponent: Node) -> Node:
    """For a whole exponent from 0 to 63. It is exact wherever the result can be."""
    powers = [base]
    while len(powers) < 6:
        powers.append(powers[-1] * powers[-1])
    result = constant(1, base.type)
    for bit in reversed(range(6)):
        is_set = exponent >= 2**bit
        result, exponent = select(is_set, result * powers[bit], result), select(is_set, exponent - 2**bit, exponent)
    return result


def power(x: Node, y: Node) -> Node:
    if are_whole(x, y) and not (y.opcode is Opcode.CONST and y.value < 0):
        return _whole_power(whole(x), int(y.value)) if y.opcode is Opcode.CONST else _by_squaring(whole(x), whole(y))
    common = common_type([x, y, number(0.5)])
    x, y = cast(x, common), cast(y, common)
    if y.opcode is Opcode.CONST and (2 * y.value).is_integer() and abs(y.value) < _MOST_SQUARINGS:
        count, half = divmod(int(2 * abs(y.value)), 2)
        result = _whole_power(x, count) if count else constant(1.0, common)
        if half:
            result = select(x == 0, 0, select(x == -math.inf, math.inf, result * sqrt(x))) if count else sqrt(x)
        return 1 / result if y.value < 0 else result
    exponent = y * log(abs(x))
    is_one = (y == 0) | (x == 1) | ((x == -1) & (y == y))
    size = exp(select(is_one & (exponent != exponent), 0, exponent))
    size = select(x == 0, held(size), size)
    if y.opcode is not Opcode.CONST:  # 2.0 ** 3 must not fall just short of 8, or a cast would make it 7
        exact = _by_squaring(abs(x), abs(y))
        exact = select((floor(y) == y) & (abs(y) < 64) & (exact < math.inf), select(y < 0, 1 / exact, exact), size)
        (size,) = with_tangents([size], [exact], lambda x, y, dx: dx)
    value = select((copysign(1, x) < 0) & _is_odd(y), -size, size)
    return select((x < 0) & (x > -math.inf) & (floor(y) != y), math.nan, select((x == 0) & (y == 1), x, value))


def hypot(a: Node, b: Node) -> Node:
    exponent = binary_exponent(abs(a) + abs(b))
    x, y = a * power_of_two(-exponent), b * power_of_two(-exponent)
    value = select((a == 0) & (b == 0), 0, build(Opcode.SQRT, x * x + y * y) * power_of_two(exponent))
    return select((abs(a) == math.inf) | (abs(b) == math.inf), math.inf, value)


def expm1(x: Node) -> Node:
    return select(abs(x) < 0.5, x * series(x, [1 / math.factorial(k + 1) for k in range(16)], 9), exp(x) - 1)


@_with_slope(lambda x, y: 1 / (1 + x))
def log1p(x: Node) -> Node:
    total = 1 + x
    lost = select((total > 0) & (total < math.inf), (x - (total - 1)) / total, 0)
    return copysign(log(total) + lost, x)


def logarithm(base: float) -> _Unary:
    """Whole at the powers of the base, so that its floor is right there."""

    @_with_slope(lambda x, y: (1 / math.log(base)) / x)
    def in_base(x: Node) -> Node:
        value = log(x) * (1 / math.log(base))
        return select(abs(value - rint(value)) <= 2 * epsilon() * abs(value), rint(value), value)

    return in_base


def logaddexp(a: Node, b: Node) -> Node:
    high, low = select(a > b, a, b), select(a > b, b, a)
    return high + log1p(exp(select((a == b) & (abs(a) == math.inf), 0, low - high)))


def sigmoid(x: Node) -> Node:
    small = exp(select(x < 0, x, -x))
    return select(x < 0, small, 1) / (1 + small)


def cosh(x: Node) -> Node:
    up, down = exp(x * 0.5), exp(x * -0.5)  # halves, since exp overflows before cosh does
    return (0.5 * up) * up + (0.5 * down) * down


@_with_slope(lambda x, y: cosh(x))
def sinh(x: Node) -> Node:
    grown = expm1(abs(x))
    return copysign(select(abs(x) > 20, cosh(x), 0.5 * (grown + grown / (grown + 1))), x)


@_with_slope(lambda x, y: 1 - y * y)
def tanh(x: Node) -> Node:
    shrunk = expm1(-2 * abs(x))
    return copysign(shrunk / (2 + shrunk), x)


def _inverse_hyperbolic(size: Node, moderate: Node) -> Node:
    return select(size > 2.0**28, log(size) + math.log(2), log1p(moderate))


@_with_slope(lambda x, y: 1 / hypot(x, number(1)))
def arcsinh(x: Node) -> Node:
    return copysign(_inverse_hyperbolic(abs(x), abs(x) + x * x / (1 + sqrt(1 + x * x))), x)


@_with_slope(lambda x, y: 1 / (sqrt(x - 1) * sqrt(x + 1)))
def arccosh(x: Node) -> Node:
    return _inverse_hyperbolic(x, (x - 1) + sqrt(x - 1) * sqrt(x + 1))


@_with_slope(lambda x, y: 1 / ((1 - x) * (1 + x)))
def arctanh(x: Node) -> Node:
    return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)


@_with_slope(lambda x, y: 1 / (3 * y * y))
def cbrt(x: Node) -> Node:
    rough = exp(log(abs(x)) * (1 / 3))
    polished = rough + (abs(x) / (rough * rough) - rough) * (1 / 3)
    return copysign(select((x == 0) | (abs(x) == math.inf), x, polished), x)


def sinc(x: Node) -> Node:
    angle = x * math.pi
    near = series(angle * angle, [(-1) ** k / math.factorial(2 * k + 1) for k in range(10)], 6)
    return select(abs(angle) < 1, near, sin(angle) / angle)


def erf(x: Node) -> Node:
    """Abramowitz and Stegun's series 7.1.6, whose terms are all positive. Past 6 the value rounds to 1."""
    near, squared = select(abs(x) > 6, 6, abs(x)), select(abs(x) > 6, 36, x * x)
    total = number(1.0)
    for n in reversed(range(1, 100)):
        total = 1 + total * (squared * (2 / (2 * n + 1)))
    value = copysign(minimum(near * total * exp(-squared) * (2 / math.sqrt(math.pi)), number(1.0)), x)
    return with_tangents([x], [value], lambda x, y, dx: [exp(-x[0] * x[0]) * (2 / math.sqrt(math.pi)) * dx[0]])[0]
