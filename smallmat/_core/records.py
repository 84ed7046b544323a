"""Annotations that give the shape of one record, for built-in formulas and for users' fused functions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

Dims: TypeAlias = tuple[int, ...]
Pattern: TypeAlias = tuple[int | str, ...]
"""A record's shape. A string is a symbol: a length that is free, but the same wherever it stands in one call."""


_MOST_ELEMENTS = 1024
LONGEST_SIDE = 32


class Record:
    """The shapes that one record may have. The first that fits the end of an argument's shape is taken."""

    # Older pickles lack these.
    sizes: range = range(1, LONGEST_SIDE + 1)
    whole: tuple[Dims, ...] = ()
    hint: str = ""
    mismatch_hint: str = ""
    group: Literal["se2", "sim3"] | None = None
    check: Callable[[str, np.ndarray], None] | None = None
    dtype: type | None = None
    zeros: Literal["pose", "camera"] | None = None

    def __init__(
        self,
        *shapes: Pattern,
        rigid: bool = False,
        sizes: range = sizes,
        whole: tuple[Dims, ...] = whole,
        hint: str = hint,
        mismatch_hint: str = mismatch_hint,
        group: Literal["se2", "sim3"] | None = None,
        check: Callable[[str, np.ndarray], None] | None = None,
        dtype: type | None = None,
        zeros: Literal["pose", "camera"] | None = None,
    ) -> None:
        """
        Args:
            rigid: A pose or a rotation, whose Jacobians are taken in the tangent space.
            sizes: The lengths that a symbol may take.
            whole: Shapes that count as one record only when they are the whole argument, like OpenCV's `(1, 5)`.
            hint: Ends the error about an argument of another shape.
            mismatch_hint: Ends the error about a length that differs from another argument's.
            group: Another Lie group than the rigid ones, in whose tangent space Jacobians are taken.
            check: Given the argument's name and values under `SMALLMAT_CHECK=1`, it raises or warns.
            dtype: `int` for exact whole numbers, or `np.float64` for numbers that keep that type in any call.
            zeros: Which elements must be zero, where `rigid` and `group` do not already say that it is a pose.
        """
        self.shapes, self.rigid, self.sizes, self.whole, self.hint = shapes, rigid, sizes, whole, hint
        self.mismatch_hint, self.group, self.check = mismatch_hint, group, check
        self.dtype, self.zeros = dtype, zeros

    def expects(self, shape: Dims) -> Literal["pose", "camera"] | None:
        """The kind of matrix whose zeros a record of this shape must have."""
        what = self.zeros or ("pose" if self.rigid or self.group == "sim3" else None)
        return what if shape == ((3, 3) if what == "camera" else (4, 4)) else None

    def describe(self, lead: Pattern = ()) -> str:
        """The shapes as an error names them, with the batch axes `lead` spelt out."""
        shapes = " or ".join(f"({', '.join(['...', *map(str, (*lead, *shape))])})" for shape in self.shapes)
        symbols = list(dict.fromkeys(x for shape in self.shapes for x in shape if isinstance(x, str)))
        return shapes + f" with {' and '.join(symbols)} from {self.sizes[0]} to {self.sizes[-1]}" * bool(symbols)

    def __repr__(self) -> str:
        return self.describe()


class Shape(Record):
    """Annotates a record of any fixed shape with up to 1,024 elements, for `fuse`.

    Write `dist: Shape(5)`, or `Annotated[np.ndarray, Shape(5)]` where a type checker reads the code.
    With `dtype=int` it holds exact whole numbers, as int64.

    Examples:
        >>> @smallmat.fuse
        ... def first_row(m: smallmat.Shape(2, 5)) -> smallmat.Shape(5):
        ...     return m[0]
        >>> first_row(np.ones((7, 2, 5))).shape
        (7, 5)
    """

    def __init__(self, *dims: int, dtype: type = float) -> None:
        if dtype not in (int, float):
            raise TypeError(f"Shape: dtype is {dtype!r}, but it takes int or float")
        shape = tuple(map(operator.index, dims))
        if not 1 <= math.prod(max(length, 0) for length in shape) <= _MOST_ELEMENTS:
            raise ValueError(f"Shape: dims are {shape}, but a record takes 1 to {_MOST_ELEMENTS} elements")
        super().__init__(shape, dtype=int if dtype is int else None)


# A type checker must accept both traced values inside a fused function and any kind of array in a call of it.
Pose = Annotated[Any, Record((4, 4), (3, 4), rigid=True)]
Rot3 = Annotated[Any, Record((3, 3), rigid=True)]
Mat3 = Annotated[Any, Record((3, 3))]
Mat4 = Annotated[Any, Record((4, 4))]
Vec2 = Annotated[Any, Record((2,))]
Vec3 = Annotated[Any, Record((3,))]
Vec4 = Annotated[Any, Record((4,))]
Quat = Annotated[Any, Record((4,))]
Pose2 = Annotated[Any, Record((3,), group="se2")]
Sim3 = Annotated[Any, Record((4, 4), (3, 4), group="sim3")]
Twist = Annotated[Any, Record((6,))]
Scalar = Annotated[Any, Record(())]
Int = Annotated[Any, Record((), dtype=int)]

PoseOrRotation = Annotated[Any, Record((4, 4), (3, 4), (3, 3), rigid=True)]
