"""A computation as ordinary torch operations: for saved programs, for other devices, and wherever all else fails."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch

from ..._arrays import evaluation
from ..._arrays.library import Arrays, Library, common_rules
from ..._batch.computation import Computation
from ..._core.dtypes import working
from ..._graph.opcodes import Opcode, Type
from . import private, state
from .state import Operand


def _atan2(y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """With derivative 0 at the origin, as in the kernels."""
    away = (x != 0) | (y != 0)
    return torch.where(away, torch.atan2(y, torch.where(away, x, 1)), torch.atan2(y.detach(), x.detach()))


def _detached(x: torch.Tensor) -> torch.Tensor:
    """`is_grads_batched` has no rule for `detach`."""
    if not (private.has("kernels") and private.is_legacy_batched(x)):
        return x.detach()
    with torch.no_grad():
        return x.clone()


def _are_all_done(done: torch.Tensor) -> bool:
    """Transforms wrap real values, but a loop that is being recorded cannot end early, and so runs to its limit."""
    if not (private.has("kernels") and private.has("transforms")):
        return False
    while private.is_wrapped(done):
        done = private.unwrap(done)
    with private.without_transforms():
        return state.has_values(done) and bool(done.all())


class Torch(Library):
    """`is_grads_batched` has rules for few view operations, so this keeps to unbind, expand and reshape."""

    xp, is_differentiated = torch, True
    rules = common_rules(torch) | {
        Opcode.ATAN2: _atan2,
        Opcode.QUOTIENT: functools.partial(torch.div, rounding_mode="trunc"),
        Opcode.STOP: _detached,
        Opcode.POW2: lambda x: torch.exp2(x.detach()),
        Opcode.EXPONENT: lambda x: (torch.frexp(x.detach())[1] - 1).to(x.dtype),
        Opcode.GATE: lambda live, x: torch.where(live, x, 1),
    }

    def __init__(self, like: torch.Tensor) -> None:
        self._like = like

    def _dtype(self, name: str) -> torch.dtype:
        return getattr(torch, "float32" if name == "float64" and self._like.is_mps else name)

    def constant(self, value: float | np.ndarray, dtype: str) -> torch.Tensor:
        own = self._dtype(dtype)
        with np.errstate(over="ignore"):
            array = np.array(value, state.dtype_name(own))
        if isinstance(value, np.ndarray):
            return torch.tensor(array, dtype=own, device=self._like.device)
        return torch.full((), array.item(), dtype=own, device=self._like.device)

    def cast(self, array: torch.Tensor, dtype: str) -> torch.Tensor:
        return array.to(self._dtype(dtype))

    def arange(self, length: int) -> torch.Tensor:
        return torch.arange(length, device=self._like.device)

    def expand(self, array: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        return array.expand(shape)

    def unsqueeze(self, array: torch.Tensor, axis: int) -> torch.Tensor:
        return array.unsqueeze(axis)

    def move_axis(self, array: torch.Tensor, source: int, destination: int) -> torch.Tensor:
        return array.movedim([source], [destination])  # `is_grads_batched` knows no other spelling.

    def unbind(self, array: torch.Tensor, axis: int) -> Sequence[torch.Tensor]:
        return array.unbind(axis)

    def add_at(self, rows: int, positions: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return values.new_zeros((rows, *values.shape[1:])).index_add(0, positions, values)

    def repeat(
        self,
        step: Callable[[torch.Tensor, Arrays], tuple[torch.Tensor, Arrays]],
        done: torch.Tensor,
        values: Arrays,
        limit: int,
    ) -> Arrays:
        for _ in range(limit):
            done, values = step(done, values)
            if _are_all_done(done):
                break
        return values

    def length_of(self, array: torch.Tensor, axis: int) -> tuple[torch.Tensor, int]:
        length = int(array.shape[axis])
        if torch.jit.is_tracing():  # a replay at another length must fail
            array = array.unflatten(axis, (1, length)).squeeze(axis)
        return array, length


def as_tensors(computation: Computation, operands: Sequence[Operand], dtype: str) -> list[torch.Tensor]:
    """Numbers and NumPy arrays as tensors beside the others. Scalars, which may be time stamps, keep their digits."""
    library = Torch(state.first_tensor(operands))

    def as_tensor(k: int, value: np.ndarray | float) -> torch.Tensor:
        is_rounded = computation.records[k] and computation.routine.types[k] is Type.REAL
        exact = "int64" if np.asarray(value).dtype.kind in "iu" else "float64"
        return library.constant(value, working(dtype) if is_rounded else exact)

    return [x if isinstance(x, torch.Tensor) else as_tensor(k, x) for k, x in enumerate(operands)]


def run(computation: Computation, operands: Sequence[Operand], dtype: str) -> list[torch.Tensor]:
    state.check_zeros_once(computation, operands)
    tensors = as_tensors(computation, operands, dtype)

    def evaluate(own: Computation, inputs: Sequence[torch.Tensor]) -> Arrays:
        return evaluation.run(Torch(tensors[0]), own, dtype, inputs)

    return evaluate(computation, tensors) if tensors[0].is_cpu else list(computation.run_leniently(evaluate, tensors))
