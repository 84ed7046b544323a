"""What the array back end needs of a library. An adapter adds what its library spells in its own way."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from .._graph.opcodes import Opcode

if TYPE_CHECKING:
    import jax
    import torch

Array: TypeAlias = "torch.Tensor | jax.Array"
Arrays: TypeAlias = "list[torch.Tensor | jax.Array]"

_OPERATORS = {
    **{Opcode(name): getattr(operator, name) for name in ("add", "sub", "mul", "neg", "lt", "le", "eq")},
    **dict.fromkeys((Opcode.AND, Opcode.BIT_AND), operator.and_),
    **dict.fromkeys((Opcode.OR, Opcode.BIT_OR), operator.or_),
    Opcode.NOT: operator.invert,
    Opcode.BIT_XOR: operator.xor,
    Opcode.SHIFT_LEFT: operator.lshift,
    Opcode.SHIFT_RIGHT: operator.rshift,
    Opcode.DIV: operator.truediv,
}
_FUNCTIONS = ("abs", "sqrt", "sin", "cos", "atan2", "exp", "log", "floor", "fmod", "copysign")


def common_rules(xp: ModuleType) -> dict[Opcode, Callable[..., Array]]:
    return {**_OPERATORS, **{Opcode(name): getattr(xp, name) for name in _FUNCTIONS}, Opcode.SELECT: xp.where}


class Library:
    """`xp` has `where`, `stack`, `squeeze`, `broadcast_shapes` and the reductions."""

    xp: ModuleType
    rules: dict[Opcode, Callable[..., Array]]
    is_differentiated: bool  # the library's own autodiff goes through these operations

    def constant(self, value: float | np.ndarray, dtype: str) -> Array:
        raise NotImplementedError

    def cast(self, array: Array, dtype: str) -> Array:
        raise NotImplementedError

    def arange(self, length: int) -> Array:
        raise NotImplementedError

    def expand(self, array: Array, shape: Sequence[int]) -> Array:
        raise NotImplementedError

    def unsqueeze(self, array: Array, axis: int) -> Array:
        raise NotImplementedError

    def move_axis(self, array: Array, source: int, destination: int) -> Array:
        raise NotImplementedError

    def unbind(self, array: Array, axis: int) -> Sequence[Array]:
        raise NotImplementedError

    def add_at(self, rows: int, positions: Array, values: Array) -> Array:
        """So many rows, each with the sum of the values that have its position."""
        raise NotImplementedError

    def repeat(
        self, step: Callable[[Array, Arrays], tuple[Array, Arrays]], done: Array, values: Arrays, limit: int
    ) -> Arrays:
        """`done, values = step(done, values)` until every record is done, at most `limit` times."""
        raise NotImplementedError

    def length_of(self, array: Array, axis: int) -> tuple[Array, int]:
        """The array, and a length that the operations are about to depend on."""
        return array, array.shape[axis]

    def scan(
        self, step: Callable[[Arrays, Arrays], tuple[Arrays, Arrays]], carried: Arrays, rows: Arrays, reverse: bool
    ) -> Arrays:
        """The stacked results of `carried, results = step(carried, row)` along the first axis of the `rows`."""
        given, found = list(zip(*(self.unbind(x, 0) for x in rows))), []
        for row in given[::-1] if reverse else given:
            carried, results = step(carried, list(row))
            found.append(results)
        return [self.xp.stack(own[::-1] if reverse else own) for own in zip(*found)]
