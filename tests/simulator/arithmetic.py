"""PTX's arithmetic, on an array with a value for each thread."""

import operator

import numpy as np


def _divide(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _bit_field(value, start, length):
    length = length.astype("i8")
    field = (value.astype("i8") >> start.astype("i8")) & ((1 << length) - 1)
    return field - ((field >> (length - 1)) << length) if value.dtype.kind == "i" else field


def _truth_table(a, b, c, table):
    rows = (row for row in range(8) if int(table[0]) >> row & 1)
    return sum((a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) for row in rows)


def _permute_bytes(low, high, choices):
    """The top bit of a choice asks for the byte's sign in every bit."""
    source, result = np.stack([low, high], 1).view("u1"), np.zeros((len(low), 4), "u1")
    for k in range(4):
        chosen = source[np.arange(len(low)), choices >> 4 * k & 7]
        result[:, k] = np.where(choices >> 4 * k & 8, (chosen >> 7) * 255, chosen)
    return result.view("u4")[:, 0]


def high_product(a, b):
    return np.array([int(x) * int(y) >> 8 * a.itemsize for x, y in zip(a, b)], a.dtype)


RULES = {
    "cvta": np.copy,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "mad": lambda a, b, c: a * b + c,
    "fma": lambda a, b, c: a.astype(np.longdouble) * b + c,
    "div": _divide,
    "rem": np.fmod,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.fmin,
    "max": np.fmax,
    "copysign": lambda sign, size: np.copysign(size, sign),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "bfe": _bit_field,
    "lop3": _truth_table,
    "prmt": _permute_bytes,
}
ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def compare(relation, a, b):
    """A relation that ends in u also holds where either side is NaN."""
    is_unordered = (a != a) | (b != b)
    if relation in ("nan", "num"):
        return is_unordered == (relation == "nan")
    holds = getattr(operator, relation[:2])(a, b) & ~is_unordered
    return holds | is_unordered if relation.endswith("u") else holds


def to_bfloat16(value):
    """The bits, rounded to the nearest even."""
    bits = value.view("u4")
    return np.where(np.isnan(value), 0x7FFF, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
