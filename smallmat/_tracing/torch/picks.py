"""Tensors such as `x[mask]`, whose length depends on traced values.

Such a tensor keeps a row for every element of the mask. That is right for as long as each row is used on its own, and
ends up in `y[mask] = ...` with the same mask. Any other use is refused.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from torch import Tensor

from ..._graph.session import Untraceable
from ..ufuncs import unsupported
from .memory import Memory, address
from .rules import POINTWISE, REDUCTIONS

_Result = TypeVar("_Result")
_ADD_AXIS = ("unsqueeze", "stack")
_ON_AN_AXIS = (*_ADD_AXIS, *REDUCTIONS, "select", "slice", "unbind", "cat")


def refusal() -> Untraceable:
    return unsupported("this use of x[mask], whose shape depends on the values,", "use torch.where(mask, a, b)")


def _serials(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(node.serial for node in mask.flat)


def _is_shared(tensor: Tensor, ndim: int) -> bool:
    """Whether it broadcasts to every row of a picked tensor with this many axes."""
    return tensor.ndim < ndim or (tensor.ndim == ndim and len(tensor) == 1)


class Picks:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._masks: dict[int, tuple[int, ...]] = {}

    def __contains__(self, tensor: object) -> bool:
        return bool(self._masks) and isinstance(tensor, Tensor) and address(tensor) in self._masks

    def mask_among(self, indices: object) -> int | None:
        """The position of a traced mask, which must be the only tensor among an operator's indices."""
        assert isinstance(indices, list | tuple)
        given = [k for k, x in enumerate(indices) if x is not None]
        masks = [k for k in given if indices[k].element_size() == 1 and not self._memory.is_constant(indices[k])]
        if masks and (len(given) > 1 or indices[masks[0]] in self):
            raise refusal()
        return masks[0] if masks else None

    def pick(self, rows: Tensor, mask: np.ndarray, axis: int) -> Tensor:
        if axis:
            raise refusal()
        self._masks[address(rows)] = _serials(mask)
        return rows

    def check_values(self, values: Tensor, mask: np.ndarray, ndim: int) -> None:
        """What is assigned through a mask must have been picked by it, or else be the same for every row."""
        if values in self:
            fits = self._masks[address(values)] == _serials(mask) and values.ndim == ndim
        else:
            fits = _is_shared(values, ndim)
        if not fits:
            raise refusal()

    def check_write(self, target: Tensor, values: Tensor) -> None:
        if values in self and target not in self:
            raise refusal()

    def carry(self, name: str, args: Sequence[object], inputs: Sequence[Tensor], result: _Result) -> _Result:
        """Mark an operator's result as picked if its inputs were, or refuse one that does not keep the rows apart."""
        picked = [x for x in inputs if x in self]
        if not picked:
            return result
        mask, ndim = self._masks[address(picked[0])], picked[0].ndim
        if name in POINTWISE or name.endswith("_like") or name in ("detach", "alias"):
            is_apart = all(x.ndim == ndim if x in self else _is_shared(x, ndim) for x in inputs)
        elif name in _ON_AN_AXIS and len(picked) == len(inputs):
            given = args[2:3] if "norm" in name else args[1:2]
            axes = np.array(given[0] if given and given[0] is not None else 0, ndmin=1)
            is_apart = bool(axes.size and all(axes % (ndim + (name in _ADD_AXIS))))
        else:
            is_apart = False
        if not is_apart or any(self._masks[address(x)] != mask for x in picked):
            raise refusal()
        for tensor in result if isinstance(result, list | tuple) else [result]:
            assert isinstance(tensor, Tensor)
            self._masks[address(tensor)] = mask
        return result
