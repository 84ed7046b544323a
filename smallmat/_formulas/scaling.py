"""Exact scaling by powers of two, which keeps intermediate values within the dtype's range."""

import math

import numpy as np

from .._graph.arrays import Symbolic, traced, where
from .._graph.special import binary_exponent, by_precision, power_of_two
from .linear import pairwise_sum


def balance(values: Symbolic) -> tuple[Symbolic, Symbolic]:
    """The factor that brings the largest of the values near to 1, and the factor that takes it back."""
    exponent = binary_exponent(pairwise_sum(abs(np.ravel(values))))
    return power_of_two(-exponent), power_of_two(exponent)


def product(factors: Symbolic) -> Symbolic:
    """It overflows or underflows only if the result does."""
    if len(factors) <= 2:
        return factors.prod()
    exponents = [binary_exponent(abs(x)) for x in factors]
    value = traced(math.prod(x * power_of_two(-exponent) for x, exponent in zip(factors, exponents)))
    total, most = traced(sum(exponents)), by_precision(126, 1022)
    for _ in range(2):  # two factors reach subnormal and infinite results
        part = where(total > most, most, where(total < -most, -most, total))
        value, total = value * power_of_two(part), total - part
    return value
