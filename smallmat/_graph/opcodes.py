"""The table of scalar operations. Graphs are made of these, and a back end has a rule for each that it meets."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable

import numpy as np


class Type(str, enum.Enum):
    """The type of a value. Pickles store these names. Mixed operands take whichever of their types is listed last."""

    BOOL = "bool"
    INT64 = "int64"
    FLOAT32 = "float32"
    REAL = "real"  # the float in which the call computes, so that one graph serves both precisions
    FLOAT64 = "float64"

    @property
    def is_float(self) -> bool:
        return self is not Type.BOOL and self is not Type.INT64

    def __repr__(self) -> str:
        return repr(self.value)


class Stage(enum.Enum):
    """Which graphs may hold an operation."""

    TRACED = enum.auto()  # lowering replaces it
    ALWAYS = enum.auto()
    LOWERED = enum.auto()  # lowering makes it, so it needs no derivative


class Gives(enum.Enum):
    NUMBER = enum.auto()  # which has a rule in `derivatives.PARTIALS`, or is handled beside them
    STEP = enum.auto()  # a number whose derivative is zero
    BOOLEAN = enum.auto()
    SEVERAL = enum.auto()  # numbers, which `ITEM` picks from


class Opcode(str, enum.Enum):
    """Pickles store these names, so none may change. `fold` computes the operation on constants."""

    arity: int | None
    gives: Gives
    cost: int
    fold: Callable[..., object] | None
    stage: Stage

    def __new__(
        cls,
        name: str,
        arity: int | None = None,
        gives: Gives = Gives.NUMBER,
        cost: int = 1,
        fold: Callable[..., object] | None = None,
        stage: Stage = Stage.ALWAYS,
    ) -> Opcode:
        opcode = str.__new__(cls, name)
        opcode._value_, opcode.arity, opcode.gives, opcode.cost, opcode.fold, opcode.stage = (
            name,
            arity,
            gives,
            cost,
            fold,
            stage,
        )
        return opcode

    def __repr__(self) -> str:
        return repr(self.value)

    INPUT = "input", 0, Gives.NUMBER, 0  # detail: (operand, element)
    LOAD = "load", 2, Gives.NUMBER, 0, None, Stage.LOWERED  # an input at (position, whether that is present)
    CONST = "const", 0, Gives.STEP, 0  # detail: the value
    FLAG = "flag", 0, Gives.BOOLEAN, 0  # detail: the value
    SINGLE = "single", 0, Gives.BOOLEAN, 0, None, Stage.TRACED  # whether the kernel computes in float32
    LARGEST = "largest", 0, Gives.STEP, 0, None, Stage.TRACED  # the most that is finite in the result's dtype

    ADD = "add", 2, Gives.NUMBER, 1, operator.add
    SUB = "sub", 2, Gives.NUMBER, 1, operator.sub
    MUL = "mul", 2, Gives.NUMBER, 1, operator.mul
    DIV = "div", 2, Gives.NUMBER, 4, operator.truediv
    FMOD = "fmod", 2, Gives.NUMBER, 60, np.fmod  # C's remainder, which has the sign of the dividend
    NEG = "neg", 1, Gives.NUMBER, 1, operator.neg
    ABS = "abs", 1, Gives.NUMBER, 1, operator.abs
    SQRT = "sqrt", 1, Gives.NUMBER, 6, np.sqrt
    SIN = "sin", 1, Gives.NUMBER, 25, np.sin
    COS = "cos", 1, Gives.NUMBER, 25, np.cos
    ATAN2 = "atan2", 2, Gives.NUMBER, 25, np.arctan2
    EXP = "exp", 1, Gives.NUMBER, 25, np.exp
    LOG = "log", 1, Gives.NUMBER, 25, np.log
    SERIES = "series", 1, Gives.NUMBER, 8, None, Stage.TRACED  # detail: the coefficients for float32 and for float64
    COPYSIGN = "copysign", 2, Gives.NUMBER, 1, np.copysign
    SELECT = "select", 3
    CAST = "cast", 1  # to the instruction's own type; a float becomes whole by truncation

    # These take whole numbers alone. Dividing by zero gives 0, and a shift by 64 or more loses every bit.
    QUOTIENT = "quotient", 2, Gives.STEP, 30, lambda a, b: (a - np.fmod(a, b)) // b
    BIT_AND = "bit_and", 2, Gives.STEP, 1, operator.and_
    BIT_OR = "bit_or", 2, Gives.STEP, 1, operator.or_
    BIT_XOR = "bit_xor", 2, Gives.STEP, 1, operator.xor
    SHIFT_LEFT = "shift_left", 2, Gives.STEP, 1, operator.lshift
    SHIFT_RIGHT = "shift_right", 2, Gives.STEP, 1, operator.rshift

    FLOOR = "floor", 1, Gives.STEP, 1, np.floor
    POW2 = "pow2", 1, Gives.STEP, 2  # 2**x, for a whole x that gives a normal number
    EXPONENT = "exponent", 1, Gives.STEP, 3  # floor(log2(x)), for a positive normal x
    STOP = "stop", 1, Gives.STEP, 0, operator.pos, Stage.TRACED  # the value, without its derivative

    LT = "lt", 2, Gives.BOOLEAN, 1, operator.lt
    LE = "le", 2, Gives.BOOLEAN, 1, operator.le
    EQ = "eq", 2, Gives.BOOLEAN, 1, operator.eq
    AND = "and", 2, Gives.BOOLEAN
    OR = "or", 2, Gives.BOOLEAN
    NOT = "not", 1, Gives.BOOLEAN

    LOOP = "loop", None, Gives.SEVERAL  # detail: a `Loop`
    RULED = "ruled", None, Gives.SEVERAL, 0, None, Stage.TRACED  # detail: a `Derivative`
    MATRIX = "matrix", None, Gives.SEVERAL  # detail: the fields of a `MatrixOperation`
    ITEM = "item", 1, Gives.NUMBER, 0  # detail: which one

    FMA = "fma", 3, Gives.NUMBER, 1, None, Stage.LOWERED
    LIBM = "libm", 3, Gives.NUMBER, 1, None, Stage.LOWERED  # (needed, x, usual): the C library's `detail` where needed
    GATE = "gate", 2, Gives.NUMBER, 1, None, Stage.LOWERED  # (live, x): x, for an autodiff that must mask it elsewhere
    FLAT = "flat", 1, Gives.NUMBER, 1, None, Stage.LOWERED  # x**3.5, whose fourth derivative at 0 is its first non-zero


ELEMENTARY = frozenset({Opcode.SIN, Opcode.COS, Opcode.ATAN2, Opcode.EXP, Opcode.LOG})
ONLY_WHOLE = frozenset(
    {Opcode.QUOTIENT, Opcode.BIT_AND, Opcode.BIT_OR, Opcode.BIT_XOR, Opcode.SHIFT_LEFT, Opcode.SHIFT_RIGHT}
)
KEEP_WHOLE = ONLY_WHOLE | {
    Opcode(name) for name in ("add", "sub", "mul", "fmod", "neg", "abs", "floor", "stop", "lt", "le", "eq")
}
"""Any other operation first makes its whole numbers `REAL`."""
COMMUTATIVE = frozenset({Opcode.ADD, Opcode.MUL})
LOGICAL = frozenset({Opcode.AND, Opcode.OR, Opcode.NOT})
