"""Elements that a formula never reads but expects to be zero, such as the start of a pose's last row.

Anything else there means that the matrix is transposed, or is another kind of matrix. A routine remembers which of its
inputs' elements these are, through any depth of inlining, and the front ends look at them before a call.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from .nodes import Node
from .opcodes import Opcode

What: TypeAlias = Literal["pose", "camera"]
TOLERANCE = 0.002  # above the noise that an inverse in half precision or a printed matrix has there
ELEMENTS: dict[What, tuple[int, ...]] = {"pose": (12, 13, 14), "camera": (3, 6, 7)}

_PLACES = {"pose": "among the first three of its last row", "camera": "below its diagonal"}
_ANY_CAUSE = "it is transposed, a projection or a general matrix"
_CAUSES = {
    "pose": (
        "it looks transposed, as PyTorch3D's matrices are; transpose it",
        "it looks like a projection; use transform_homogeneous or matmul",
        "it is a general matrix and not a pose; use matmul or transform_homogeneous, or pass only `[..., :3, :]`",
    ),
    "camera": (
        "it looks transposed, with cx and cy in its last row; transpose it",
        "it is a general matrix; for a projection matrix use decompose_projection",
    ),
}


class Zeros(NamedTuple):
    operand: int
    elements: tuple[int, ...]
    name: str  # of the parameter that these values reach
    what: What

    @property
    def static_complaint(self) -> str:
        """For code that cannot put the values into words."""
        return f"{self.name} is not zero {_PLACES[self.what]}: {_ANY_CAUSE}"

    def complaint(self, record: np.ndarray) -> str | None:
        """What is wrong with one record of the operand, if anything is. NaN passes."""
        values, causes = [record.item(e) for e in self.elements], _CAUSES[self.what]
        if not any(abs(value) > TOLERANCE for value in values):
            return None
        if self.elements != ELEMENTS[self.what]:
            cause = _ANY_CAUSE
        elif self.what == "camera":
            cause = causes[bool(np.triu(record, 1).any())]
        else:
            is_transposed = np.allclose(record[:, 3], (0, 0, 0, 1), 0, TOLERANCE)
            cause = causes[0 if is_transposed else 1 if abs(record[3, 3]) <= TOLERANCE else 2]
        return _complaint(values, self.name, self.what, cause)


def _complaint(values: Sequence[float], name: str, what: What, cause: str) -> str | None:
    found = next((value for value in values if abs(value) > TOLERANCE), None)
    return None if found is None else f"{name} has {found:.4g} {_PLACES[what]}, but it takes 0 there: {cause}"


class _Collecting(threading.local):
    inputs: frozenset[Node] = frozenset()
    found: dict[tuple[int, tuple[int, ...]], Zeros]


_collecting = _Collecting()


@contextlib.contextmanager
def collecting(inputs: Sequence[Sequence[Node]]) -> Iterator[dict[tuple[int, tuple[int, ...]], Zeros]]:
    """Gathers what is expected of these placeholders."""
    before = dict(vars(_collecting))
    _collecting.inputs, _collecting.found = frozenset(node for operand in inputs for node in operand), {}
    try:
        yield _collecting.found
    finally:
        _collecting.inputs = frozenset()
        vars(_collecting).update(before)


def expect(nodes: Sequence[Node], name: str, what: What) -> None:
    """A constant is checked at once, and an input at each call. A value that is computed cannot be."""
    constants = [node.value for node in nodes if node.opcode is Opcode.CONST]
    if complaint := _complaint(constants, name, what, _ANY_CAUSE):
        raise ValueError(complaint)
    places = [node.detail for node in nodes if node in _collecting.inputs and isinstance(node.detail, tuple)]
    for operand in {place[0] for place in places}:
        assert isinstance(operand, int)
        elements = tuple([e for k, e, *_ in places if k == operand and isinstance(e, int)])
        _collecting.found.setdefault((operand, elements), Zeros(operand, elements, name, what))
