"""Annotations that give the shape of one record, for built-in formulas and for users' fused functions."""

from __future__ import annotations

import operator
from typing import Annotated, Any, Literal, TypeAlias

Array: TypeAlias = Any
"""A NumPy array, a torch tensor, another DLPack array, a Dask array, or nested lists of numbers."""

Role = Literal[
    "points",  # the argument that others line up with
    "image",  # the same, with pixels as its last two axes
    "depths",  # usually one for each of the points
    "stamps",  # likewise, and the epoch is subtracted from them before any cast
    "epoch",
    "steps",  # has a joint axis
    "coefficients",  # a vector that may also come as OpenCV's row or column
]

_MOST_ELEMENTS = 256


class Record:
    """The shapes that one record may have, and the part that the argument plays.

    `rigid` marks poses and rotations, whose Jacobians are taken in the tangent space.
    """

    def __init__(
        self,
        *shapes: tuple[int, ...],
        rigid: bool = False,
        role: Role | None = None,
    ) -> None:
        self.shapes, self.rigid, self.role = shapes, rigid, role
        self.ndim = len(shapes[0])

    def __repr__(self) -> str:
        lead = {"image": ["H", "W"], "steps": ["J"]}.get(self.role or "", [])
        return " or ".join(f"({', '.join(['...', *lead, *map(str, shape)])})" for shape in self.shapes)


class Shape(Record):
    """Annotates a record of any small fixed shape, for `fuse`.

    Write `dist: Shape(5)`, or `Annotated[np.ndarray, Shape(5)]` where a type checker reads the code.

    Examples:
        >>> @smallmat.fuse
        ... def first_row(m: smallmat.Shape(2, 5)) -> smallmat.Shape(5):
        ...     return m[0]
        >>> first_row(np.ones((7, 2, 5))).shape
        (7, 5)
    """

    def __init__(self, *dims: int) -> None:
        shape, size = tuple(map(operator.index, dims)), 1
        for length in shape:
            size *= max(length, 0)
        if not 1 <= size <= _MOST_ELEMENTS:
            raise ValueError(f"Shape: dims are {shape}, but a record takes 1 to {_MOST_ELEMENTS} elements")
        super().__init__(shape)


Pose = Annotated[Array, Record((4, 4), (3, 4), rigid=True)]
Rot3 = Annotated[Array, Record((3, 3), rigid=True)]
Mat3 = Annotated[Array, Record((3, 3))]
Mat4 = Annotated[Array, Record((4, 4))]
Vec2 = Annotated[Array, Record((2,))]
Vec3 = Annotated[Array, Record((3,))]
Vec4 = Annotated[Array, Record((4,))]
Quat = Annotated[Array, Record((4,))]
Twist = Annotated[Array, Record((6,))]
Scalar = Annotated[Array, Record(())]

PoseOrRotation = Annotated[Array, Record((4, 4), (3, 4), (3, 3), rigid=True)]
Points = Annotated[Array, Record((3,), role="points")]
